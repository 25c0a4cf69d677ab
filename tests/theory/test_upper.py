"""The bounds are loose, so each is checked twice: against its formula, and against real play."""

import jax
import numpy as np
import pytest
from numpy import e, log, pi, sqrt
from policies.definitions import bernoulli_kl, exponential_kl

import klx
from klx import InputError, arms, families, policies, theory

THREE = arms.Bernoulli([0.8, 0.3, 0.1])
TIMES = np.array([10_000, 50_000])


def play(policy, instance=THREE):
    """To the last of the times, in the shapes that the policies' own tests compile."""
    return klx.simulate(policy, instance, jax.random.key(0), TIMES[-1], runs=64, at=[])


def assert_holds(bound, result):
    np.testing.assert_array_equal(bound[:, 0], TIMES)
    pulls, bound = np.asarray(result.mean_pulls)[-1, 1:], np.asarray(bound)[-1, 1:]
    assert (pulls < bound).all() and (bound < TIMES[-1] / 2).all()


@pytest.mark.slow
def test_ucb_and_ucb1():
    bound = theory.ucb1_pulls(THREE, TIMES)
    np.testing.assert_allclose(bound[:, 1], 32 * log(TIMES) + 1 + pi**2 / 3, rtol=1e-6)
    assert_holds(bound, play(policies.ucb1()))

    rate = play(policies.ucb()).mean_regret[-1] / log(TIMES[-1])
    assert 0.8 < rate / theory.ucb_constant(THREE) < 1.1


@pytest.mark.parametrize(
    ("instance", "d", "slope", "variance"),
    [
        (THREE, bernoulli_kl(0.3, 0.8), log(0.3 * 0.2 / (0.7 * 0.8)), 0.25),
        (arms.Bernoulli([0.9, 0.8, 0.5]), bernoulli_kl(0.8, 0.9), log(4 / 9), 0.16),
        (arms.Beta([9, 8, 1], [1, 2, 1]), bernoulli_kl(0.8, 0.9), log(4 / 9), 0.25),
        (arms.Gaussian([1, -1, 0], 3), 4 / 6, -2 / 3, 3),
        (arms.Exponential([2, 1, 1]), exponential_kl(1, 2), 1 / 2 - 1, 4),
    ],
)
def test_the_formula_for_kl_ucb(instance, d, slope, variance):
    expected = (
        log(TIMES) / d
        + 2 * sqrt(2 * pi * variance * slope**2 / d**3) * sqrt(log(TIMES) + 3 * log(log(TIMES)))
        + (4 * e + 3 / d) * log(log(TIMES))
        + 8 * variance * (slope / d) ** 2
        + 6
    )
    np.testing.assert_allclose(theory.kl_ucb_pulls(instance, TIMES)[:, 1], expected, rtol=1e-5)


@pytest.mark.slow
def test_kl_ucb():
    result = play(policies.kl_ucb(klx.exploration.log_t(c=3)))
    assert_holds(theory.kl_ucb_pulls(THREE, TIMES), result)


@pytest.mark.parametrize(
    ("instance", "kl", "variance", "span"),
    [(THREE, bernoulli_kl, 0.25, 1), (arms.Exponential([3, 0.5, 0.5]), exponential_kl, 9, 2.5)],
    ids=["Bernoulli", "exponential"],
)
@pytest.mark.slow
def test_kl_ucb_plus_plus(instance, kl, variance, span):
    (best, other, _), x = instance.means, TIMES / 3
    delta = (best - other) / 4
    expected = log(x * (1 + log(x) ** 2)) / kl(other + delta, best - delta)
    expected += (16 * e**2 + 2) * 6 * variance / delta**2 + 1
    at_delta = theory.kl_ucb_plus_plus_pulls(instance, TIMES, delta=delta)
    np.testing.assert_allclose(at_delta[:, 1], expected, rtol=1e-5)
    bound = theory.kl_ucb_plus_plus_pulls(instance, TIMES)
    assert (bound <= at_delta).all()

    given = None if span == 1 else (other, best)
    minimax = theory.kl_ucb_plus_plus_regret(3, TIMES, instance.family, given)
    np.testing.assert_allclose(minimax, 76 * sqrt(variance * 3 * TIMES) + 3 * span, rtol=1e-6)

    result = play(policies.kl_ucb_plus_plus(instance.family), instance)
    assert_holds(bound, result)
    assert result.mean_regret[-1] < minimax[-1]


@pytest.mark.parametrize(
    ("policy", "bound", "value"),
    [
        (policies.kl_ucb_plus_plus, theory.kl_ucb_plus_plus_regret, 38 * sqrt(150_000) + 3),
        (policies.kl_ucb_switch, theory.kl_ucb_switch_regret, 23 * sqrt(150_000) + 2),
    ],
)
@pytest.mark.slow
def test_minimax_bounds_at_hard_gaps(policy, bound, value):
    assert bound(3, TIMES[-1]) == pytest.approx(value)
    # At the first gap the bound is below the regret of a policy that fails to learn.
    for gap in (0.5, 0.01):
        assert play(policy(), arms.Bernoulli([0.5, 0.5 - gap, 0.5 - gap])).mean_regret[-1] < value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.ucb_constant(arms.Gaussian([0, 1])), "needs rewards in"),
        (lambda: theory.ucb1_pulls(arms.Poisson([0, 1]), 100), "needs rewards in"),
        (lambda: theory.ucb1_pulls(THREE, np.nan), "horizon must be at least 3"),
        (lambda: theory.kl_ucb_pulls(arms.Bernoulli([0.9, 0.8]), 2), "horizon must be at least 3"),
        (lambda: theory.kl_ucb_pulls(arms.Bernoulli([1, 0.5]), 100), "strictly inside"),
        (lambda: theory.kl_ucb_plus_plus_pulls(THREE, [593, 1e4]), "no δ is allowed, but got 593"),
        (lambda: theory.kl_ucb_plus_plus_pulls(THREE, TIMES, delta=0.17), "third of the gap"),
        (lambda: theory.kl_ucb_plus_plus_pulls(THREE, TIMES, delta=0.02), "third of the gap"),
        (lambda: theory.kl_ucb_plus_plus_pulls(THREE, TIMES, mean_range=(0, 0.5)), "mean_range"),
        (lambda: theory.kl_ucb_plus_plus_regret(2, 100, families.Poisson()), "give mean_range"),
        (lambda: theory.kl_ucb_plus_plus_regret(2, 100, mean_range=(0, 2)), "range of the"),
        (lambda: theory.kl_ucb_plus_plus_regret(2, 100, mean_range=(1, 0)), "precede"),
        (lambda: theory.kl_ucb_plus_plus_regret(2, 100, mean_range=0.5), "a pair"),
        (lambda: theory.kl_ucb_pulls(THREE, 100, families.Poisson()), "own family, Bernoulli"),
        (lambda: theory.kl_ucb_pulls(arms.Gaussian([0, 1], 4), 9, families.Gaussian()), "variance"),
        (lambda: theory.kl_ucb_switch_regret(1, 100), "number of arms"),
        (lambda: theory.kl_ucb_switch_regret(10, 5), "at least 10"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_traced_horizon_outside_the_theorem_gives_nan():
    bound = jax.jit(lambda T: theory.kl_ucb_plus_plus_pulls(THREE, T))(np.array([593.0, 595.0]))
    assert np.isnan(bound[:, 1]).tolist() == [True, False]
