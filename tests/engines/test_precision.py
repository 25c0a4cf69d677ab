"""Numbers that float32, or even float64, would turn into another problem."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx import arms, families, policies

KEY = jax.random.key(0)
TWO = arms.Bernoulli([0.9, 0.5])


def test_bounds_for_one_family_refuse_numbers_for_each_arm():
    problem = arms.Gaussian([1, 0], [9, 1])
    largest = klx.theory.kl_ucb_pulls(arms.Gaussian([1, 0], 9), 1000)
    assert_array_equal(klx.theory.kl_ucb_pulls(problem, 1000), largest)
    with pytest.raises(klx.InputError, match="one Gaussian family for all the arms"):
        klx.theory.kl_ucb_pulls(problem, 1000, problem.family)


OVERFLOWING = [
    policies.kl_ucb("exp(2*t)/n"),
    policies.kl_ucb("log(1 + exp(2*t))"),
    policies.kl_ucb(lambda t, n: jnp.exp(100 * t) / n),
    policies.dmed("exp(2*t)"),
    policies.rescaled(policies.empirical_kl_ucb("exp(2*t)/n"), 0, 1),
    policies.index(lambda mean, n, t: mean - jnp.exp(2 * t) * n),
]


@pytest.mark.parametrize("policy", OVERFLOWING)
def test_overflow_in_float32_is_refused(policy):
    with pytest.raises(klx.PrecisionError, match="overflows"):
        klx.simulate(policy, TWO, KEY, 80)


def test_a_g_that_dwarfs_bernoulli_means_is_refused_in_float32():
    with pytest.raises(klx.PrecisionError, match="dwarfs the means"):
        klx.simulate(policies.kl_ucb("1e-5 * exp(1.2 * t) / n"), TWO, KEY, 40)
    for policy in (policies.kl_ucb("t"), policies.ucb(c=1e8)):
        assert klx.engines.problem.check_problem(policy, TWO, 10**6) == 10**6


@pytest.mark.slow
def test_what_overflows_float32_is_right_in_float64(float64):
    problem = arms.Bernoulli([0.6, 0.45])
    assert klx.exact(OVERFLOWING[0], problem, 80).mean_regret[-1] == pytest.approx(5.525, abs=5e-4)
    for engine in (lambda *x: klx.simulate(*x[:2], KEY, x[2]), klx.exact):
        with pytest.raises(klx.InputError, match=r"overflows.*even in float64"):
            engine(OVERFLOWING[0], problem, 400)


@pytest.mark.parametrize(
    "g",
    [
        "min(exp(2*t), 5)",
        "log(t) + 1/exp(t)",
        "where(n < 5, 1/0, log(t))",
        "floor(log10(t)) + sin(t)",
        lambda t, n: jnp.where(n < 5, jnp.inf, jax.nn.softplus(t)),
    ],
)
def test_harmless_overflow_and_an_infinity_that_is_meant_pass(g):
    assert klx.engines.problem.check_problem(policies.kl_ucb(g), TWO, 1000) == 1000


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        (policies.kl_ucb("(1e9 + log(t)) - 1e9 + 0*n"), TWO),
        (policies.kl_ucb(klx.formula("c * log(t)", c=1e-50)), TWO),
        (policies.kl_ucb(family=families.Gaussian(1e40)), TWO),
        (policies.ucb(), arms.Discrete([1e7, 1e7 + 0.3, 1e7 + 16], [[0, 0, 1], [0.5, 0.5, 0]])),
    ],
)
def test_numbers_that_float32_loses_are_refused(policy, problem):
    with pytest.raises(klx.PrecisionError):
        klx.simulate(policy, problem, KEY, 100)


@pytest.mark.slow
def test_traced_problems_past_float32_are_not_ok(unoptimised):
    @jax.jit
    def on_gaussians(variance):
        problem = arms.Gaussian([1e6 + 0.1, 1e6], variance)
        return klx.simulate(policies.ucb(), problem, KEY, 300, 8, at=[])

    @jax.vmap
    def with_rate(c):
        policy = policies.kl_ucb(klx.formula("exp(c*t)/n", c=c))
        return klx.simulate(policy, TWO, KEY, 80, 8, at=[]).ok

    out = on_gaussians(1.0)
    assert not out.ok
    assert np.isnan(out.regret).all()
    assert with_rate(jnp.array([0.1, 2.0])).tolist() == [True, False]


@pytest.mark.slow
def test_regret_scales_with_the_rewards(float64):
    def final(arms):
        cell = klx.sweep({"arms": arms, "horizon": 200, "runs": 200}).isel(policy=0)
        return np.array([cell.plain_regret[-1], cell.final_regret, cell.final_stderr])

    usual, tiny = final("exponential:2,1"), 1e300 * final("exponential:2e-300,1e-300")
    assert_allclose(final("exponential:2e-100,1e-100"), 1e-100 * usual, 1e-6)
    # Here a variance underflows, so no tilt is found, and the unlucky starts are all narrow.
    assert_allclose(tiny[0], usual[0], 1e-9)
    assert 0 < abs(tiny[1] - usual[1]) < 3 * tiny[2] < usual[1] / 4
    with pytest.raises(klx.InputError, match="a gap is below"):
        final("exponential:2e-310,1e-310")


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_standard_errors_neither_overflow_nor_underflow(scale):
    regret = jnp.array([[1.0], [2.0], [6.0]]) * scale
    result = klx.engines.result.Result(np.array([1]), None, regret, regret, True)
    assert_allclose(result.stderr, [scale * np.sqrt(7 / 3)], rtol=1e-6)


def test_exponential_arms_can_be_replaced():
    problem = arms.Exponential([1.0, 2.0], clip=5)
    assert dataclasses.replace(problem, means=[3, 4]).scales.tolist() == [3, 4]
    assert dataclasses.replace(problem, clip=None).means.tolist() == [1, 2]
