"""Tuning, the worst case and the yardstick, against exact regrets."""

import functools
import itertools
from collections.abc import Callable
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from cases import slow

import klx
from klx.sensitivity import bayes_optimal_regret, worst_case

KEY = jax.random.key(0)
PRIOR = klx.arms.BernoulliPrior(2)
small = pytest.mark.usefixtures("unoptimised")


def c_log_t(c):
    return klx.policies.kl_ucb(klx.formula("c * log(t)", c=c))


def exact(policy, arms, horizon):
    return klx.exact(policy, arms, horizon).mean_regret[-1]


def test_the_bayes_optimal_value_is_the_published_one():
    assert 40 - bayes_optimal_regret(60) == pytest.approx(38.562343246635564, abs=1e-12)


@pytest.mark.parametrize("horizon", [2, 3, 8])
def test_the_bayes_optimal_value_is_that_of_a_plain_recursion(horizon):
    @functools.cache
    def to_come(arms, forced):
        def pull(a):
            (wins, n), other = arms[a], arms[1 - a]
            won, lost = (to_come((other, (wins + x, n + 1)), max(forced - 1, 0)) for x in (1, 0))
            return lost + Fraction(wins + 1, n + 2) * (1 + won - lost)

        done = arms[0][1] + arms[1][1] == horizon
        return 0 if done else pull(0) if forced else max(pull(0), pull(1))

    for forced in (0, 2):
        truth = Fraction(2 * horizon, 3) - to_come(((0, 0), (0, 0)), forced)
        found = bayes_optimal_regret(horizon, each_arm_first=bool(forced))
        assert found == pytest.approx(float(truth), abs=1e-12)


@small
@pytest.mark.slow
@pytest.mark.long
def test_a_tuned_table_beats_every_multiple_of_log_t():
    start = klx.policies.kl_ucb(klx.exploration.Table.over(20, knots=5))
    tuned = klx.tune(start, PRIOR, KEY, 20, 1024, steps=60, test_runs=8192, worst=False)
    regret, best = exact(tuned.policy, PRIOR, 20), bayes_optimal_regret(20, each_arm_first=True)
    assert tuned.method == "last-split"
    assert best < regret < min(exact(c_log_t(c), PRIOR, 20) for c in np.arange(1, 21) / 20)
    assert abs(tuned.regret - regret) < 3 * tuned.stderr


@small
@pytest.mark.slow
def test_tuning_for_a_set_lowers_its_largest_regret():
    instances = [klx.arms.Bernoulli([0.9, 0.5]), klx.arms.Bernoulli([0.4, 0.02])]

    def largest(policy):
        return max(exact(policy, arms, 40) for arms in instances)

    tuned = klx.tune(c_log_t(2), instances, KEY, 40, 1024, steps=100, test_runs=1024, worst=False)
    assert largest(tuned.policy) < 1.02 * min(largest(c_log_t(c)) for c in np.arange(1, 13) / 10)
    assert tuned.regret == max(tuned.by_instance).mean


@small
@pytest.mark.slow
def test_an_optimiser_that_overshoots_never_leaves_g_undefined():
    policy = klx.policies.kl_ucb(klx.formula("sqrt(a) * log(t) + 1000 * b", a=4.0, b=0.002))
    settings = {"steps": 4, "test_runs": 1024, "worst": False}
    tuned = klx.tune(policy, PRIOR, KEY, 20, 512, optimiser=optax.adam(2.0), **settings)
    assert tuned.g.constants["a"] >= 0 and tuned.g.constants["b"] != 0.002
    assert np.isfinite(tuned.history).all()


@small
@pytest.mark.slow
def test_an_optimiser_that_asks_for_values_serves():
    search = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(3))
    tuned = klx.tune(
        c_log_t(2), PRIOR, KEY, 20, 512, steps=4, optimiser=search, test_runs=1024, worst=False
    )
    assert exact(tuned.policy, PRIOR, 20) < 0.95 * exact(c_log_t(2), PRIOR, 20)


@klx.pytree
class Bonus(klx.policies.IndexPolicy):
    """Gives the second arm a bonus. That arm is the worse, so the less it is given the better."""

    c: float
    shape: Callable = klx.static(default=jnp.positive)

    def indices(self, state):
        return state.mean + self.shape(self.c) * jnp.arange(2)


@klx.pytree
class Bounded(Bonus):
    c: float = klx.setting(low=-0.25)


@small
@pytest.mark.parametrize(
    ("policy", "least", "most"),
    [
        (klx.policies.epsilon_greedy(0.0), 0, 0),
        slow(Bonus(2.0), -np.inf, -1),
        slow(Bounded(2.0), -0.25, -0.2),
        slow(Bonus(2.0, jnp.sqrt), 0, 0.04),
        slow(Bonus(2.0, jax.nn.relu), 0, 0.04),
    ],
    ids=["epsilon", "any sign", "bounded", "NaN below 0", "no effect below 0"],
)
@pytest.mark.slow
def test_a_tuned_number_stays_in_its_range_and_crosses_zero_if_that_does(policy, least, most):
    is_own = isinstance(policy, Bonus)
    arms = klx.arms.Gaussian([1, 0]) if is_own else klx.arms.Bernoulli([1, 0.25])
    tuned = klx.tune(policy, arms, KEY, 20, 512, steps=60, test_runs=1024, worst=False)
    (number,) = tuned.numbers.values()
    assert least <= number <= most and tuned.regret <= tuned.initial_regret


@pytest.mark.slow
def test_the_search_finds_the_top_of_an_exact_grid():
    def regret(means):
        return exact(c_log_t(1), klx.arms.Bernoulli(np.clip(means, 0, 1)), 30)

    top = max(itertools.combinations(np.linspace(1, 0, 9), 2), key=regret)
    most = max(regret(np.add(top, x)) for x in itertools.product(np.arange(-2, 3) / 30, repeat=2))
    found = worst_case(c_log_t(1), 2, KEY, 30)
    assert regret(found.arms.means) > 0.98 * most
    assert abs(found.regret - regret(found.arms.means)) < 3 * found.stderr
    assert found.ratio == pytest.approx(found.regret / np.sqrt(60))


@small
@pytest.mark.parametrize(
    ("arms", "gap"),
    [(klx.arms.Gaussian([5, 4, 2]), 3), (klx.arms.Discrete([-1, 0, 3], np.eye(3)), 4)],
)
@pytest.mark.slow
def test_a_policy_that_never_learns_is_worst_at_the_widest_gaps(arms, gap):
    found = worst_case(klx.policies.index(lambda n: -n), arms, KEY, 6, runs=16)
    assert found.regret == pytest.approx(4 * gap)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: klx.tune(klx.policies.kl_ucb(), PRIOR, KEY, 20), "no constants"),
        (lambda: klx.tune(c_log_t(1), [], KEY, 20), "number of instances"),
        (lambda: klx.tune(c_log_t(1), [0.9, 0.8], KEY, 20), "arms must be"),
        (lambda: klx.tune(klx.policies.cp_ucb(), PRIOR, KEY, 20), "no other numbers"),
        (lambda: klx.tune(klx.policies.ucb_v(), PRIOR, KEY, 20), "index = .* has no constants"),
        (lambda: klx.tune(klx.policies.moss(), PRIOR, KEY, 20, method="last-split"), "g alone"),
        (lambda: klx.tune(c_log_t(1), PRIOR, KEY, 20, optimiser=optax.adam), "optimiser"),
        (lambda: klx.tune(c_log_t(1), PRIOR, KEY, 20, steps=0), "steps"),
        (lambda: worst_case(c_log_t(1), 1, KEY, 20), "number of arms"),
        (lambda: worst_case(c_log_t(1), 2, KEY, 20, between=(0, 2)), r"lie in \[0, 1\]"),
        (lambda: worst_case(c_log_t(1), 2, KEY, 20, between=(1, 0)), "rising"),
        (lambda: bayes_optimal_regret(10**4), "between 2 and 500"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(klx.InputError, match=cause):
        call()
