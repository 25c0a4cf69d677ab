"""K_inf, the bounds and MaxKL against solvers that share nothing with them."""

import functools

import jax
import mpmath
import numpy as np
import pytest
from scipy import optimize, special

from klx import empirical

POINTS = 8
PRECISIONS = pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-5), (True, 1e-9)])


@functools.cache
def hard_laws(count, seed=0):
    """Laws whose values crowd at either end and whose weights span 12 decades, exact in float32."""
    rng = np.random.default_rng(seed)
    shape = (count, POINTS)
    crowded = 10 ** rng.uniform(-7, 0, shape)
    kinds = [rng.random(shape), crowded, 1 - crowded, np.linspace(0, 1, POINTS)]
    values = np.choose(rng.integers(0, 4, (count, 1)), kinds)
    values[:, -1] = 1
    weights = 10 ** (-rng.random(shape) * rng.choice([1, 3, 7, 12], (count, 1)))
    weights *= rng.random(shape) < rng.choice([0.3, 0.6, 1], (count, 1))
    weights[:, 0] += 10 ** rng.uniform(-8, 0, count)
    radius = 10 ** rng.uniform(-10, 1.7, count)
    own = (values * weights).sum(1) / weights.sum(1)
    mean = np.minimum(own + (1 - own) * rng.beta(0.3, 0.3, count), 1 - 1e-7)
    return tuple(x.astype(np.float32).astype(float) for x in (values, weights, radius, mean))


def bisect(too_low, low, high, steps):
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (middle, high) if too_low(middle) else (low, middle)
    return low


def support(values, weights):
    total = mpmath.fsum(weights)
    return [(mpmath.mpf(x), w / total) for x, w in zip(values, weights, strict=True) if w]


def slow_kinf(values, weights, mean):
    """Maximise the concave E log(1 - λ (X - mean)) by bisection on its slope."""
    law = support(values, weights)

    def rising(lam):
        return sum(p * (mean - x) / (1 - lam * (x - mean)) for x, p in law) > 0

    lam = bisect(rising, mpmath.mpf(0), 1 / (1 - mpmath.mpf(mean)), 64)
    return float(sum(p * mpmath.log(1 - lam * (x - mean)) for x, p in law))


def slow_upper(values, weights, radius):
    """Minimise the convex w - exp(E log(w - X) - radius) by bisection in log(w - 1).

    An error in the place of a minimum is squared in its value, so few steps will do.
    """
    law = [(1 - x, p) for x, p in support(values, weights)]

    def level(above):
        return mpmath.exp(sum(p * mpmath.log(above + gap) for gap, p in law) - radius)

    def falling(log_above):
        above = mpmath.exp(log_above)
        return level(above) * sum(p / (above + gap) for gap, p in law) > 1

    above = mpmath.exp(bisect(falling, mpmath.mpf(-200), mpmath.mpf(20), 34))
    return float(1 + above - level(above))


@functools.cache
def forty_digits():
    laws = list(zip(*hard_laws(150), strict=True))
    with mpmath.workdps(40):
        return (
            [slow_upper(x, w, d) for x, w, d, _ in laws],
            [1 - slow_upper([1 - mpmath.mpf(v) for v in x], w, d) for x, w, d, _ in laws],
            [slow_kinf(x, w, mean) for x, w, _, mean in laws],
        )


@PRECISIONS
@pytest.mark.slow
def test_bounds_and_kinf_agree_with_forty_digits(x64, tolerance):
    values, weights, radius, mean = hard_laws(150)
    upper, lower, kinf = forty_digits()
    close = functools.partial(np.testing.assert_allclose, rtol=0, atol=tolerance)
    with jax.enable_x64(x64):
        close(empirical.upper(values, weights, radius), upper)
        close(empirical.lower(values, weights, radius), lower)
        close(empirical.kinf(values, weights, mean), kinf)
        # Small bounds keep their relative accuracy.
        np.testing.assert_allclose(empirical.upper(values, weights, radius), upper, rtol=tolerance)


def slow_max_kl(values, p, radius):
    """Bisect on the divergence of the tilt, many laws at once, in extended precision."""
    gaps = (values.max(1, keepdims=True) - values).astype(np.longdouble)

    def tilt(log_above):
        distance = np.exp(log_above) + gaps
        level = np.exp((p * np.log(distance)).sum(1, keepdims=True) - radius[:, None])
        return p * level / distance, level

    low, high = (np.full((len(p), 1), end, np.longdouble) for end in (-150, 20))
    for _ in range(50):
        middle = (low + high) / 2
        too_heavy = tilt(middle)[0].sum(1, keepdims=True) > 1
        low, high = np.where(too_heavy, middle, low), np.where(too_heavy, high, middle)
    q = tilt(high)[0]
    return (values.max(1) - (q * gaps).sum(1)).astype(float), np.where(gaps > 0, q, 0).astype(float)


@functools.cache
def many_maxima():
    values, weights, radius, _ = hard_laws(4000, seed=1)
    p = weights.astype(np.longdouble)
    return slow_max_kl(values, p / p.sum(1, keepdims=True), radius)


@PRECISIONS
def test_max_kl_and_its_maximiser_on_many_hard_laws(x64, tolerance):
    values, weights, radius, _ = hard_laws(4000, seed=1)
    best, below_top = many_maxima()
    with jax.enable_x64(x64):
        value, q = map(np.asarray, empirical.max_kl(values, weights, radius))
    assert 500 < np.sum((weights[:, -1] == 0) & (q[:, -1] > 0)) < 3000  # boundary and interior
    np.testing.assert_allclose(value, best, rtol=0, atol=tolerance)
    np.testing.assert_allclose(np.where(values < 1, q, 0), below_top, rtol=0, atol=tolerance)
    np.testing.assert_allclose(q.sum(1), 1, rtol=tolerance)
    assert q.min() >= 0


@pytest.mark.usefixtures("unoptimised")
def test_kinf_inverts_upper_on_many_hard_laws():
    values, weights, radius, _ = hard_laws(4000, seed=1)
    best, _ = many_maxima()
    clear = best < 1 - 1e-4
    with jax.enable_x64():
        back = np.asarray(empirical.kinf(values, weights, best))
    np.testing.assert_allclose(back[clear], radius[clear], rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("unoptimised")
def test_max_kl_solves_the_primal_problem(seed):
    """A general optimiser over the simplex: this checks the duality too."""
    rng = np.random.default_rng(seed)
    values, p = rng.normal(100, 3, 5), rng.dirichlet(np.ones(5))
    if seed % 2:
        p[values.argmax()] = 0
    p, radius = p / p.sum(), 0.02 * 2**seed
    found = optimize.minimize(
        lambda q: -q @ (values - 100),
        0.99 * p + 0.002,
        method="SLSQP",
        bounds=[(1e-12, 1)] * 5,
        constraints=[
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {"type": "ineq", "fun": lambda q: radius - special.rel_entr(p, q).sum()},
        ],
        options={"ftol": 1e-13},
    )
    with jax.enable_x64():
        value, q = empirical.max_kl(values, p, radius)
    assert float(value) == pytest.approx(100 - found.fun, abs=1e-7)
    np.testing.assert_allclose(q, found.x, atol=1e-5)


@PRECISIONS
@pytest.mark.usefixtures("unoptimised")
def test_known_values(x64, tolerance):
    rows = [
        ([1, 0], [3, 0], 0.1, 1),
        ([0.5, 0], [3, 0], 0.1, 0.547581290982020),
        ([0.5, 0.5], [3, 1], 0.1, 0.547581290982020),
        ([0, 1], [1, 1], 0.1, 0.712878631455824),
        ([0.5, 1], [0, 1], 0.1, 1),
        ([0, 1], [1, 1], 5e-7, 0.500499999875),
        ([0, 1], [1, 0], 1e-5, -np.expm1(-1e-5)),
        ([0.2, 0.7], [1, 3], 0, 0.575),
        ([0.2, 0.7], [1, 3], np.inf, 1),
        ([0, 1], [1, 3], np.inf, 1),
    ]
    values, weights, radius, bounds = zip(*rows, strict=True)
    means = [0.9, 0.8, 0.3, -np.inf, 1, 1.5, np.inf]
    with jax.enable_x64(x64):
        np.testing.assert_allclose(empirical.upper(values, weights, radius), bounds, rtol=tolerance)
        np.testing.assert_allclose(
            empirical.kinf([0, 1], [0.2, 0.8], means),
            [0.0444030075868823, 0, 0, 0, np.inf, np.inf, np.inf],
            atol=tolerance / 100,
        )
        assert empirical.kinf([0, 1], [0, 1], [1] * 6 + [1.5]).tolist() == [0] * 6 + [np.inf]


@pytest.mark.usefixtures("unoptimised")
def test_values_constant_on_the_support():
    values = [[2, 2, 2, 2], [2, 2, 2, 0], [2, 2, 5, 5], [0, 0, 0, 0], [2e30, 2e30, 5e30, 5e30]]
    value, q = empirical.max_kl(values, [1, 3, 0, 0], np.log(2))
    np.testing.assert_allclose(value, [2, 2, 3.5, 0, 3.5e30], rtol=1e-6)
    stays, spills = [0.25, 0.75, 0, 0], [0.125, 0.375, 0.25, 0.25]
    np.testing.assert_allclose(q, [stays, stays, spills, stays, spills], atol=1e-6)
