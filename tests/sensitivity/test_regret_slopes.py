"""Slopes by paired runs, against exact secants."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow

import klx
from klx.engines.problem import make_problem
from klx.engines.rounds import record_runs
from klx.sensitivity import regret_slopes
from klx.sensitivity.parameters import Parameters, Settings, secant_ends
from klx.unlucky.runs import with_luck

KEY = jax.random.key(0)
TWO, PRIOR = klx.arms.Bernoulli([0.9, 0.8]), klx.arms.BernoulliPrior(2)
WIDE = klx.arms.Bernoulli([0.7, 0.5])
THREE = klx.formula("a * log(t / n^e) + b", a=1.0, b=1.0, e=1.0)
small = pytest.mark.usefixtures("unoptimised")


def c_log_t(c):
    return klx.formula("c * log(t)", c=c)


def loss(g, arms=TWO, horizon=30, runs=256, **settings):
    return klx.expected_regret(klx.policies.kl_ucb(g), arms, KEY, horizon, runs, **settings)


def vector(tree):
    return np.array(jax.tree.leaves(tree), float)


def exact(values, horizon):
    g = jax.tree.structure(THREE).unflatten(values)
    return klx.exact(klx.policies.kl_ucb(g), PRIOR, horizon).mean_regret[-1]


# The secants over c = 0.9 to 1.1 at T = 200, by exact enumeration.
@pytest.mark.parametrize(("arms", "secant"), [(TWO, 0.791), slow(PRIOR, 1.584)])
@pytest.mark.slow
def test_one_constant_has_the_exact_secant(arms, secant):
    out = regret_slopes(klx.policies.kl_ucb(c_log_t(1.0)), arms, KEY, 200, 50_000)
    assert vector((out.low, out.high)) == pytest.approx([0.9, 1.1])
    assert vector(out.stderr) < 0.03 * secant
    assert abs(vector(out.slope) - secant) < 3 * vector(out.stderr)


@pytest.mark.slow
@pytest.mark.long
def test_three_constants_have_their_exact_expectations():
    given = klx.policies.kl_ucb(THREE), PRIOR, KEY, 40, 400_000
    out = regret_slopes(*given)
    low, high, here = vector(out.low), vector(out.high), vector(THREE)
    signs = np.array(list(itertools.product([-1, 1], repeat=3)))
    regrets = np.array([exact(corner, 40) for corner in np.where(signs > 0, high, low)])
    truth = regrets @ signs / 4 / (high - low)
    assert (abs(vector(out.slope) - truth) < 3 * vector(out.stderr)).all()
    assert (vector(out.stderr) < 0.05 * abs(truth)).all()

    out = regret_slopes(*given, method="One at a time")
    ends = [[exact(row, 40) for row in np.where(np.eye(3), end, here)] for end in (low, high)]
    truth = np.diff(ends, axis=0)[0] / (high - low)
    assert (abs(vector(out.slope) - truth) < 3 * vector(out.stderr)).all()


@pytest.mark.slow
@pytest.mark.long
def test_reported_errors_match_the_spread_over_seeds():
    def slopes(key):
        out = regret_slopes(klx.policies.kl_ucb(THREE), PRIOR, key, 40, 500)
        return out.slope, out.stderr

    slopes, errors = map(vector, jax.jit(jax.vmap(slopes))(jax.random.split(KEY, 400)))
    # A spread over 400 seeds is itself known to 3.5%.
    assert slopes.std(1, ddof=1) == pytest.approx(np.sqrt((errors**2).mean(1)), rel=0.12)


@small
@pytest.mark.slow
def test_the_value_is_the_simulation_and_the_gradient_is_its_secant():
    def simulated(c):
        """The weighted mean of 256 plain runs and 256 unlucky ones, by hand."""
        run_ids = np.r_[:256, 2**31 : 2**31 + 256].astype(np.int32)
        problem = make_problem(klx.policies.kl_ucb(c_log_t(c)), TWO, KEY, 30, 256, [])
        problem = with_luck(problem._replace(run_ids=run_ids))
        regrets = record_runs(klx.Recorder(), problem).values.regret[:, -1]
        plain, unlucky, kept, weights = np.reshape((regrets, problem.luck.weights[:, 0]), (4, 256))
        usual = plain[kept == 1].mean()
        return float(usual + (weights * (unlucky - usual)).mean())

    def closing_over(c):
        return loss(lambda t, n: c * jnp.log(t))

    secant = (simulated(2.2) - simulated(1.8)) / 0.4
    value, slope = jax.value_and_grad(lambda c: loss(c_log_t(c)))(2.0)
    assert secant != 0
    assert vector((value, slope)) == pytest.approx([simulated(2.0), secant], rel=1e-3)
    batch = jax.vmap(jax.grad(jax.jit(closing_over)))(jnp.array([2.0, 0.5]))
    expected = [secant, (simulated(0.55) - simulated(0.45)) / 0.1]
    assert np.asarray(batch) == pytest.approx(expected, rel=1e-3)
    wider = jax.grad(lambda c: loss(c_log_t(c), scale=0.2))(2.0)
    assert wider == pytest.approx((simulated(2.4) - simulated(1.6)) / 0.8, rel=1e-3)


@small
@pytest.mark.slow
def test_only_what_is_differentiated_is_moved():
    def of_b(b):
        return loss(klx.formula(THREE.text, a=1.0, b=b, e=1.0), half_widths={"b": 0.5})

    assert jax.grad(of_b)(1.0) == pytest.approx(float(of_b(1.5) - of_b(0.5)), rel=1e-3)


DICE = klx.arms.Discrete([0, 5, 10], [[0.2, 0.3, 0.5], [0.3, 0.4, 0.3]])


@small
@pytest.mark.parametrize(
    "arms",
    [klx.arms.Gaussian([1, 0], 4), klx.arms.Poisson([3, 2]), klx.arms.Exponential([2, 1]), DICE],
    ids=lambda arms: type(arms).__name__,
)
@pytest.mark.slow
def test_every_family_and_the_empirical_policy_have_slopes(arms):
    def policy(c):
        if arms is DICE:
            return klx.policies.rescaled(klx.policies.empirical_kl_ucb(c_log_t(c)), 0, 10)
        return klx.policies.kl_ucb(c_log_t(c), arms.family)

    low, high = (klx.expected_regret(policy(c), arms, KEY, 30, 256) for c in (1.8, 2.2))
    assert high > low
    slope = regret_slopes(policy(2.0), arms, KEY, 30, 256).slope
    assert vector(slope) == pytest.approx(float(high - low) / 0.4, rel=1e-3)


@small
@pytest.mark.parametrize(
    ("text", "c", "low", "high"),
    [
        ("1e6 * c * log(t)", 1e-6, 0.9e-6, 1.1e-6),
        ("c * log(t) / 1e6", 1e6, 0.9e6, 1.1e6),
        ("log(t) + c", 0, -0.1, 0.1),
        ("(c - 1000) * log(t)", 1001, 1000.9, 1001.1),
        ("exp(100 * c)", 0, -np.log(1.1) / 100, np.log(1.1) / 100),
        ("2 + sqrt(c)", 0, 0, 0.04),
        ("2 + sqrt(1 - c)", 1, 0.96, 1),
        ("c * log(t) / log(t)", 0, -0.01, 0.01),
        ("log(t) + 0 * c", 5, 4.5, 5.5),
    ],
)
def test_a_step_suits_the_constant_whatever_its_size_or_range(text, c, low, high):
    ends = secant_ends(Parameters.of(klx.policies.kl_ucb(klx.formula(text, c=c))), 2, 200, 0.1)
    assert vector(ends).ravel() == pytest.approx([low, high], abs=2e-3 * (high - low))


@klx.pytree
class Biased(klx.policies.IndexPolicy):
    bias: float = klx.setting(low=-1, high=0)


def forgetful(memory):
    return klx.policies.discounted(klx.policies.thompson(), 1 - 1 / memory)


@small
@pytest.mark.parametrize(
    ("source", "low", "high"),
    [
        (klx.policies.epsilon_greedy(0.0), [0], [0.1]),
        (klx.policies.epsilon_greedy(0.5), [0.45], [0.55]),
        (klx.policies.epsilon_greedy(1.0), [0.9], [1]),
        (klx.policies.discounted(klx.policies.ucb_v(), 0.99), [0.989], [0.991]),
        (klx.policies.discounted(klx.policies.ucb_v(), 0.2), [0.18], [0.22]),
        (klx.policies.discounted(klx.policies.ucb_v(), 1), [0.9995], [1]),
        (klx.policies.bayes_ucb(prior=(0.5, 2)), [0.5, 1.8], [0.55, 2.2]),
        (Biased(0), [-0.1], [0]),
        (Settings({"epsilon": 0.0}, klx.policies.epsilon_greedy), [0], [0.1]),
        (Settings({"memory": 50.0}, forgetful), [45], [55]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_secant_stays_in_the_declared_range(source, low, high):
    ends = secant_ends(Parameters.of(source), 2, 200, 0.1)
    assert vector(ends) == pytest.approx(np.array([low, high]), abs=1e-5)


@small
def test_a_constant_of_g_keeps_to_its_range_even_if_its_half_width_is_given():
    for rho, wanted in ((0.0, (0, 0.25)), (1.0, (0.75, 1))):
        parameters = Parameters.of(klx.policies.ocucb_n(rho=rho))
        ends = secant_ends(parameters, 2, 200, 0.1, parameters.half_widths({"rho": 0.25}))
        assert tuple(parameters.by_name(end)["rho"] for end in ends) == wanted


@small
@pytest.mark.parametrize(("epsilon", "low", "high"), [(0.0, 0.0, 0.1), slow(1.0, 0.9, 1.0)])
@pytest.mark.slow
def test_the_slope_at_an_end_of_a_range_is_the_exact_secant_inside_it(epsilon, low, high):
    greedy, arms = klx.policies.epsilon_greedy, klx.arms.Bernoulli([0.9, 0.5])
    found = regret_slopes(greedy(epsilon), arms, KEY, 60, 40_000)
    below, above = (klx.exact(greedy(x), arms, 60).mean_regret[-1] for x in (low, high))
    slope, stderr = vector((found.slope, found.stderr))
    assert abs(slope - (above - below) / 0.1) < 4 * stderr < 1
    assert epsilon or (above - below) / 0.1 == pytest.approx(1.48, abs=0.005)


def bonus(c):
    return klx.policies.index(lambda mean, n, t: mean + c * jnp.log(t) / n)


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (bonus, 0.5),
        slow(klx.policies.moss, 1.0),
        slow(lambda v: klx.policies.kl_ucb("log(t)", klx.families.Gaussian(v)), 0.05),
        slow(klx.policies.epsilon_greedy, 0.4),
        slow(
            lambda c: klx.policies.kl_ucb(klx.formula("c * log(t / sum_arms(min(n, n_j)))", c=c)),
            2.0,
        ),
    ],
)
@pytest.mark.slow
def test_a_slope_in_any_number_is_the_secant_of_exact(make, value, unoptimised):
    def slope(key):
        return jax.grad(lambda x: klx.expected_regret(make(x), WIDE, key, 30, 4096))(value)

    found = klx.Estimate.of(jax.jit(lambda x: jax.lax.map(slope, x))(jax.random.split(KEY, 30)))
    low, high = (klx.exact(make(share * value), WIDE, 30).mean_regret[-1] for share in (0.9, 1.1))
    assert abs(found.mean - (high - low) / (0.2 * value)) < 4 * found.stderr < 0.3 * abs(found.mean)


@pytest.mark.slow
def test_the_memory_of_a_gradient_does_not_grow_with_the_horizon():
    def shapes(horizon):
        program = jax.make_jaxpr(jax.grad(lambda g: loss(g, horizon=horizon)))(THREE)
        return set(re.findall(r"\w+\[[\d,]*\]", str(program)))

    assert shapes(100) == shapes(9000)
    assert shapes(10**5) == shapes(10**6)  # these take strides, which is another program


@pytest.mark.parametrize(
    "function",
    [
        lambda x: loss("log(t)", klx.arms.Beta(jnp.stack([x, 0.3]), 1)),
        lambda x: loss("log(t)", klx.environments.Environment(klx.arms.Poisson(jnp.stack([x, 1])))),
        lambda x: loss(c_log_t(1.0), scale=x),
        lambda x: regret_slopes(klx.policies.kl_ucb(c_log_t(x)), TWO, KEY, 30).regret,
        jax.grad(lambda x: loss(c_log_t(x))),
    ],
    ids=["beta arms", "an environment", "scale", "regret_slopes", "second derivative"],
)
def test_a_slope_that_is_not_known_raises(function):
    with pytest.raises(klx.InputError):
        jax.make_jaxpr(jax.grad(function))(0.5)


@pytest.mark.parametrize(
    ("g", "settings", "cause"),
    [
        ("log(t)", {}, "no constants"),
        (THREE, {"scale": 0}, "scale"),
        (THREE, {"method": "last-splt"}, "did you mean 'last-split'"),
        (THREE, {"half_widths": {"z": 1}}, "unknown constant"),
        (THREE, {"half_widths": -1}, "positive"),
        (THREE, {"half_widths": [1, 2]}, "pytree like g"),
        (THREE, {"half_widths": 0.1, "method": "last-split"}, "no half_widths"),
        (klx.formula("log(c)", c=-1), {}, "NaN"),
    ],
)
def test_bad_settings_are_refused(g, settings, cause):
    with pytest.raises(klx.InputError, match=cause):
        regret_slopes(klx.policies.kl_ucb(g), TWO, KEY, 30, **settings)
