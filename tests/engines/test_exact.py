"""`exact` against recursions and quadrature, and what it refuses."""

import functools
import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_array_equal
from scipy import stats

import klx
from klx import policies
from klx.arms import Bernoulli, BernoulliPrior, BetaPrior
from klx.environments import Batched, Delayed
from klx.policies import Statistics

KEY, TWO, WIDE = jax.random.key(0), Bernoulli([0.9, 0.8]), Bernoulli([0.9, 0.5])


def test_known_laws():
    short = klx.exact(policies.kl_ucb(), TWO, 20)
    mean = short.final_law @ np.arange(21)
    assert mean == pytest.approx(7.188055512937, abs=1e-11)
    assert short.mean_pulls[-1] == pytest.approx([20 - mean, mean])
    assert short.mean_regret[-1] == pytest.approx(0.1 * mean, rel=1e-12)
    spread = math.sqrt(short.final_law @ (np.arange(21) - mean) ** 2)
    assert spread == pytest.approx(5.526646568697, abs=1e-11)
    for policy, pulls in [
        (policies.kl_ucb(), 23.742782716032),
        (policies.kl_ucb_plus_plus(), 29.118564347053),
    ]:
        assert klx.exact(policy, TWO, 100).mean_pulls[-1, 1] == pytest.approx(pulls, abs=1e-10)
    assert short.mean_regret.dtype == np.float64 and not short.stderr.any()
    assert not jax.config.jax_enable_x64


def test_ties_are_split_and_sure_arms_are_learnt():
    equal = klx.exact(policies.kl_ucb(), Bernoulli([0.5, 0.5]), 20)
    assert equal.mean_pulls[-1, 1] == pytest.approx(10, abs=1e-12)
    assert not equal.mean_regret.any()
    assert klx.exact(policies.kl_ucb(), Bernoulli([1, 0]), 100).mean_pulls[-1].tolist() == [99, 1]


def test_bayes_regret_against_a_recursion_and_quadrature():
    horizon = 9

    def regret(means):
        @functools.cache
        def onward(pulls, wins):
            t = sum(pulls)
            if t == horizon:
                return 0
            if t < 2:
                best = [t]
            else:
                ucb = [
                    s / n + math.sqrt(math.log(t) / (2 * n))
                    for n, s in zip(pulls, wins, strict=True)
                ]
                best = [arm for arm in (0, 1) if ucb[arm] == max(ucb)]
            total = 0
            for arm in best:
                more = (pulls[0] + 1 - arm, pulls[1] + arm)
                total += max(means) - means[arm] + (1 - means[arm]) * onward(more, wins)
                total += means[arm] * onward(more, (wins[0] + 1 - arm, wins[1] + arm))
            return total / len(best)

        return onward((0, 0), (0, 0))

    got = klx.exact(policies.ucb(), Bernoulli([0.3, 0.65]), horizon).mean_regret[-1]
    assert got == pytest.approx(regret((0.3, 0.65)), rel=1e-12)
    # Regret is a polynomial on each side of the diagonal, so Gauss's rule is exact there.
    nodes, weights = np.polynomial.legendre.leggauss(7)
    rule = list(zip((nodes + 1) / 2, weights / 2, strict=True))
    bayes = sum(2 * v * w * x * regret((x, x * y)) for x, v in rule for y, w in rule)
    got = klx.exact(policies.ucb(), BernoulliPrior(2), horizon).mean_regret[-1]
    assert got == pytest.approx(bayes, rel=1e-12)


@pytest.mark.parametrize(
    ("policy", "arms", "horizon", "cause"),
    [
        (policies.kl_ucb(), TWO, 501, "500"),
        (policies.kl_ucb(), Bernoulli([0.1, 0.2, 0.3]), 20, "two Bernoulli arms"),
        (policies.ucb(), klx.arms.Poisson([1, 2]), 20, "two Bernoulli arms"),
        (policies.rescaled(policies.ucb(), 0, 10), TWO, 20, "counts and sums"),
        (policies.kl_ucb("sqrt(20 - t)"), TWO, 30, "NaN at t = 21"),
        (policies.ucb(), Delayed(TWO, 21), 30, "too many states"),
        (policies.ucb(), Batched(Delayed(TWO, 1), 2), 30, "too many states"),
        (policies.index(lambda mean: mean / mean), TWO, 20, "NaN"),
    ],
)
def test_refusals(policy, arms, horizon, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.exact(policy, arms, horizon)


@klx.pytree
class HalfUniform(policies.IndexPolicy):
    def indices(self, state):
        return state.mean

    def select(self, state, key):
        coin, other, tie = jax.random.split(key, 3)
        explore = (state.t >= 2) & jax.random.bernoulli(coin)
        return jnp.where(explore, jax.random.randint(other, (), 0, 2), super().select(state, tie))


@klx.pytree
class Declared(HalfUniform):
    def choice_chances(self, state):
        greedy = super().choice_chances(state)
        return jnp.where(state.t >= 2, greedy / 2 + 1 / 4, greedy)


def test_exact_does_not_ignore_an_overridden_select():
    with pytest.raises(klx.InputError, match=r"choice_chances.*klx.simulate"):
        klx.exact(HalfUniform(), WIDE, 40)
    assert klx.exact(Declared(), WIDE, 40).mean_regret[-1] == pytest.approx(4.627287, abs=1e-6)


KLUCB = type(policies.kl_ucb())


@klx.pytree
class Halving(KLUCB):
    def update(self, state, arm, reward):
        return super().update(state, arm, reward / 2)


@klx.pytree
class HeadStart(KLUCB):
    def init(self, arms, horizon):
        return Statistics.of_coins([2] * arms, [1] * arms, horizon)


@klx.pytree
class Harmless(KLUCB):
    def update(self, state, arm, reward):
        return state.add(arm, reward)


@pytest.mark.parametrize("kind", [Halving, HeadStart])
def test_exact_and_leaps_refuse_other_states(kind):
    with pytest.raises(klx.InputError, match="counts and sums"):
        klx.exact(kind(None, None), WIDE, 10)
    with pytest.raises(klx.InputError, match="cannot leap"):
        klx.leap(kind(None, None), WIDE, KEY, 100)


def test_exact_serves_an_update_that_only_counts():
    truth = klx.exact(policies.kl_ucb(), WIDE, 10).mean_regret
    assert_array_equal(klx.exact(Harmless(None, None), WIDE, 10).mean_regret, truth)


@klx.pytree
class Steady(Bernoulli):
    def draw(self, arm, key):
        return jnp.asarray(self.means)[arm]


def test_a_subclass_of_arms_is_not_taken_for_its_base_class():
    steady = Steady([0.6, 0.5])
    for refused in (
        lambda: klx.exact(policies.kl_ucb(), steady, 10),
        lambda: klx.leap(policies.kl_ucb(), steady, KEY, 10),
        lambda: klx.theory.burnetas_katehakis(steady),
    ):
        with pytest.raises(klx.InputError, match="Bernoulli"):
            refused()
    assert policies.empirical_kl_ucb().suited_to(steady).points is None


def quadrature_of_regret(policy, late, a, b, horizon):
    """Regret is a polynomial on each side of the diagonal, and so is a whole Beta's density."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    rule = list(zip((nodes + 1) / 2, weights / 2, strict=True))
    return sum(
        v
        * w
        * x
        * stats.beta.pdf(means, a, b).prod()
        * klx.exact(policy, late(Bernoulli(means)), horizon).mean_regret[-1]
        for x, v in rule
        for y, w in rule
        for means in ([x, x * y], [x * y, x])
    )


@pytest.mark.parametrize(
    "late", [lambda x: x, slow(lambda x: Delayed(x, 1)), slow(lambda x: Batched(x, 2))]
)
def test_any_beta_prior_against_quadrature(late):
    a, b = [2, 1], [2, 3]
    found = klx.exact(policies.ucb(), late(BetaPrior(2, a, b)), 6).mean_regret[-1]
    assert found == pytest.approx(quadrature_of_regret(policies.ucb(), late, a, b, 6), rel=1e-11)


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (0.01, 0.02), (1, 10_000), (4e5, 1e5)])
def test_the_first_rounds_of_a_sharp_or_singular_prior_cost_its_mean_distance(a, b):
    with mpmath.workdps(40):
        distance = 4 * mpmath.beta(a + b, a + b) / ((a + b) * mpmath.beta(a, a) * mpmath.beta(b, b))
    found = klx.exact(policies.ucb(), BetaPrior(2, a, b), 2).mean_regret[-1]
    assert found == pytest.approx(float(distance), rel=1e-9)
