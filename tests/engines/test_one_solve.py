"""The one-solve path against the plain one, on the same rewards."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow

import klx
from klx import arms, families, policies
from klx.engines.one_solve import serves
from klx.engines.problem import Problem
from klx.engines.registry import play
from klx.families.series import score, series_holds, series_order

KEY = jax.random.key(1)
TWO = arms.Bernoulli([0.9, 0.8])
TEN = arms.Bernoulli([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3)

# One formula for each thing that the one-solve path can know of g. The plain path plays their sum.
OF_T = "a * log(t) + jump * (t > 100) * (t < 150) - fall * t"
OF_N = "b * log+(T / (K * n))"
OF_BOTH = "c * log+(t / n) * (1 + wave * sin(t))"
CASES = [
    (OF_T, {"a": 1, "jump": 0, "fall": 0}),
    (OF_T, {"a": 1, "jump": 20, "fall": 0.02}),
    (OF_N, {"b": 1}),
    (OF_BOTH, {"c": 1, "wave": 0}),
    (OF_BOTH, {"c": 2, "wave": 0.3}),
]
one_solve, plain = jax.jit(play), jax.jit(functools.partial(play, engine="plain"))


def pulls(path, policy, problem, runs=1000, horizon=400):
    out = path(Problem(policy, problem, KEY, np.arange(runs), np.array([1, 120, horizon]), horizon))
    assert out.ok
    return np.asarray(out.pulls), np.asarray(out.realised_regret)


def assert_same_runs(first, second):
    same = (first[0] == second[0]).all(axis=(1, 2))
    assert same.mean() >= 0.999
    np.testing.assert_allclose(first[1][same], second[1][same], atol=2e-3)


@pytest.mark.parametrize("problem", [TWO, slow(TEN)], ids=["two", "ten"])
@pytest.mark.parametrize(("text", "constants"), CASES)
@pytest.mark.slow
def test_same_pulls_in_float64(problem, text, constants, float64):
    nothing = dict.fromkeys(["a", "jump", "fall", "b", "c", "wave"], 0)
    general = klx.formula(f"{OF_T} + {OF_N} + {OF_BOTH}", **nothing | constants)
    policy = policies.kl_ucb(klx.formula(text, **constants))
    assert serves(policy, problem)
    assert_same_runs(
        pulls(one_solve, policy, problem), pulls(plain, policies.kl_ucb(general), problem)
    )


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        (policies.kl_ucb(), TEN),
        slow(policies.kl_ucb_plus(families.Gaussian(2)), arms.Gaussian([0, -0.3, 0.2], 2)),
        slow(policies.rescaled(policies.kl_ucb(), -1, 10), arms.Exponential([5, 4, 3], clip=10)),
    ],
    ids=["bernoulli", "gaussian", "rescaled"],
)
@pytest.mark.slow
def test_same_pulls_in_float32(policy, problem):
    assert_same_runs(pulls(one_solve, policy, problem, 3000), pulls(plain, policy, problem, 3000))


@pytest.mark.slow
def test_each_run_may_have_its_own_constants():
    def policy(c):
        return policies.kl_ucb(klx.formula("c * log(t)", c=c))

    each = pulls(jax.jit(functools.partial(play, policy_axes=-1)), policy([0.3, 2] * 500), TWO)[0]
    np.testing.assert_array_equal(each[0::2], pulls(one_solve, policy(0.3), TWO)[0][0::2])
    np.testing.assert_array_equal(each[1::2], pulls(one_solve, policy(2), TWO)[0][1::2])


@pytest.mark.parametrize("x64", [False, slow(True)])
@pytest.mark.parametrize(
    "family",
    [
        families.Bernoulli(),
        families.Binomial(3),
        families.Poisson(),
        families.Gamma(2),
        families.NegativeBinomial(2),
        families.Gaussian(2),
    ],
    ids=lambda family: type(family).__name__,
)
def test_a_series_that_holds_is_right_to_rounding_and_orders_as_the_bound(family, x64):
    rng, count = np.random.default_rng(0), 100_000
    n = np.exp(rng.uniform(0, 13, count)).round()
    total = (n * rng.beta(0.3, 0.3, count)).round().clip(0.5, n - 0.5)
    g = np.exp(rng.uniform(-8, 4, count))
    step = rng.choice([-1, 1], count) * np.exp(rng.uniform(-6, -0.5, count))

    @jax.jit
    def compare(total, n, g, step):
        series = family.score_series(total, n, g, series_order())
        extrapolated = sum(term * step**power for power, term in enumerate(series))
        solved = score(family, total, n, g * (1 + step))
        # The gamma score is the logarithm of the bound, so its errors are already relative.
        error = abs(extrapolated - solved) / (abs(solved) + isinstance(family, families.Gamma))
        bounds = family.upper(total / n, g * (1 + step) / n)
        return error / jnp.finfo(error.dtype).eps, series_holds(step, series), solved, bounds

    with jax.enable_x64(x64):
        error, holds, scores, bounds = map(np.asarray, compare(total, n, g, step))
    assert 0.05 < holds.mean() < 0.9
    assert error[holds].max() < 8
    rising = bounds[np.argsort(scores)]
    assert (rising[1:] >= rising[:-1] * (1 - 100 * np.finfo(bounds.dtype).eps)).all()
