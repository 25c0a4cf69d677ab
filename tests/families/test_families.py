"""The families against 60-digit arithmetic."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import klx
from klx import families as f
from klx._numerics import decay, log1p

mp.mp.dps = 60


def xlog(x, y):
    return x * mp.log(x / y) if x else mp.mpf(0)


def binomial(trials):
    return lambda p, q: xlog(p, q) + xlog(trials - p, trials - q)


def gamma(shape):
    return lambda p, q: shape * (p / q - 1 - mp.log(p / q))


def negative_binomial(r):
    return lambda p, q: xlog(p, q) - xlog(r + p, r + q)


CHANCES = [1e-7, 1e-5, 1e-3, 0.03, 0.2, 0.5, 0.7, 0.9, 0.99, 1 - 1e-4, 1 - 1e-7]
SIZES = [1e-7, 1e-4, 0.02, 0.4, 1, 7, 300, 2e4, 1e6]
RADII = [1e-12, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.6, 1.5, 4, 12, 50]
FAMILIES = {
    "bernoulli": (f.Bernoulli(), binomial(1), CHANCES),
    "binomial": (f.Binomial(8), binomial(8), [8 * p for p in CHANCES]),
    "poisson": (f.Poisson(), lambda p, q: q - p + xlog(p, q), SIZES),
    "exponential": (f.Exponential(), gamma(1), SIZES),
    "gamma": (f.Gamma(0.5), gamma(0.5), SIZES),
    "negative-binomial": (f.NegativeBinomial(2.5), negative_binomial(2.5), SIZES),
    "gaussian": (f.Gaussian(4), lambda p, q: (p - q) ** 2 / 8, SIZES),
}
every_family = pytest.mark.parametrize("name", FAMILIES)


@functools.cache
def truth(name, mean, radius, side):
    """The bound, and its condition number in the mean and the radius together."""
    family, kl, _ = FAMILIES[name]
    mean, radius, top = mp.mpf(mean), mp.mpf(radius), float(family.mean_range[1])
    if name == "gaussian":
        bound = mean + side * mp.sqrt(8 * radius)
        return bound, (abs(mean) + mp.sqrt(2 * radius)) / abs(bound)
    if side > 0 and top < math.inf:
        place, reach = (lambda x: top - (top - mean) * mp.exp(-x)), 100
    else:
        place, reach = (lambda x: mean * mp.exp(side * x)), 1e10
    if kl(mean, place(reach)) < radius:
        return place(reach), 1
    low, high = -30.0, math.log(reach)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if kl(mean, place(math.exp(middle))) < radius else (low, middle)
    x0, x1 = mp.exp(low), mp.exp(high)
    f0 = kl(mean, place(x0)) - radius
    for _ in range(4):
        f1 = kl(mean, place(x1)) - radius
        if f1 != f0:
            x0, f0, x1 = x1, f1, x1 - f1 * (x1 - x0) / (f1 - f0)
    bound, h = place(x1), mp.mpf(10) ** -25
    if top - bound < 1e-20:
        return bound, 1
    in_q = (kl(mean, bound) - kl(mean, bound * (1 - h))) / h
    in_p = (kl(mean, bound) - kl(mean * (1 - h), bound)) / h
    return bound, (abs(in_p) + radius) / abs(in_q)


def at(method, first, second, dtype=float):
    """Call a family's method at one fixed shape, so that the tests share what they compile."""
    first, second = np.broadcast_arrays(np.asarray(first, dtype), np.asarray(second, dtype))
    found = method(np.resize(first, 160), np.resize(second, 160))
    return np.asarray(found)[: first.size].reshape(first.shape)


def grid(means, dtype):
    """Means and radii that both dtypes hold exactly."""
    return np.array(list(itertools.product(means, RADII)), np.float32).astype(dtype).T


@every_family
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-6), (np.float64, 1e-13)])
def test_bounds_match_mpmath(name, dtype, tolerance):
    family, _, means = FAMILIES[name]
    means, radii = grid(means, dtype)
    with jax.enable_x64(dtype is np.float64):
        found = {
            1: at(family.upper, means, radii, dtype),
            -1: at(family.lower, means, radii, dtype),
        }
    info = np.finfo(dtype)
    for side, bounds in found.items():
        assert bounds.dtype == dtype
        for mean, radius, got in zip(means.tolist(), radii.tolist(), bounds.tolist(), strict=True):
            bound, condition = truth(name, mean, radius, side)
            if abs(bound) > float(info.max):
                assert got == math.inf
            elif abs(bound) < float(info.tiny):
                assert abs(got) <= info.tiny
            else:
                assert abs(got / bound - 1) <= tolerance * max(1, condition), (mean, radius, side)


@every_family
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kl_has_no_cancellation(name, dtype):
    family, kl, means = FAMILIES[name]
    pairs = [(p, p * (1 - step)) for p in means for step in (1e-6, 1e-3, 0.1, 0.39, 0.41, 0.99)]
    p, q = np.array(pairs + [pair[::-1] for pair in pairs], dtype).T
    with jax.enable_x64(dtype is np.float64):
        got = at(family.kl, p, q, dtype)
    expected = [
        float(kl(mp.mpf(a), mp.mpf(b))) for a, b in zip(p.tolist(), q.tolist(), strict=True)
    ]
    np.testing.assert_allclose(got, expected, rtol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: at(f.Bernoulli().lower, 0.9, 0.2), 0.621608451152106),
        (lambda: at(f.Poisson().lower, 1, 0.5), 0.301709562684336),
        (lambda: at(f.Exponential().lower, 1, 0.5), 0.424146368775139),
        (lambda: at(f.Bernoulli().upper, 0.5, 0.1), 0.712878631455824),
        (lambda: at(f.Bernoulli().upper, 0.5, 5e-7), 0.500499999875),
        (lambda: at(f.Bernoulli().upper, 0, 1e-5), -math.expm1(-1e-5)),
        (lambda: at(f.Gaussian(4).upper, -3, 0.5), -1),
        (lambda: at(f.Poisson().upper, 1, 0.5), 2.3576766739459),
        (lambda: at(f.Exponential().upper, 1, 0.5), 3.31444582366868),
        (lambda: at(f.NegativeBinomial(1).kl, 1, 2), 0.117783035656383),
        (lambda: at(f.Exponential().kl, 1, 2), 0.193147180559945),
        (lambda: at(f.Bernoulli().kl, 0, 0.5), math.log(2)),
        (lambda: jax.grad(f.Bernoulli().kl, 1)(0.0, 0.5), 2),
        (lambda: at(f.Bernoulli().kl, 0, 0), 0),
        (lambda: at(f.Bernoulli().kl, 0.5, 1), math.inf),
        (lambda: at(f.Bernoulli().kl, 0, 1), math.inf),
        (lambda: at(f.Bernoulli().kl, 0, math.nan), math.nan),
        (lambda: at(f.Bernoulli().upper, math.nan, 0.1), math.nan),
        (lambda: jax.grad(f.Bernoulli().upper, 1)(0.5, 0.1), 0.961499455674445),
        (lambda: jax.grad(f.Bernoulli().upper, 0)(0.5, 0.1), 0.874393537712231),
    ],
)
def test_known_values(compute, expected, float64):
    np.testing.assert_allclose(compute(), expected, rtol=1e-12)


def test_float32_kl_of_close_means():
    assert at(f.Bernoulli().kl, 0.5, 0.5 + 2**-13, np.float32) == pytest.approx(
        2.98023233e-8, rel=1e-6
    )


@every_family
def test_the_ends_of_the_ranges(name):
    family, single = FAMILIES[name][0], functools.partial(at, dtype=np.float32)
    low, high = map(float, family.mean_range)
    means = np.array([mean for mean in (low, 0.25, high) if math.isfinite(mean)])
    for bound, end in ((family.upper, high), (family.lower, low)):
        np.testing.assert_array_equal(single(bound, means, 0), means)
        np.testing.assert_array_equal(single(bound, means, math.inf), end)
        assert not np.isnan(single(bound, means, 0.3)).any()
        assert np.isnan(single(bound, [0.25, 0.25, math.nan], [-1, math.nan, 0])).all()
        assert low == -math.inf or np.isnan(single(bound, low - 0.1, 0.3))
    kl = single(family.kl, means[:, None], means)
    assert (kl >= 0).all()
    np.testing.assert_array_equal(np.diag(kl), 0)


@every_family
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_infinite_slopes_give_no_nan(name):
    family = FAMILIES[name][0]
    means = jnp.array([x for x in (*family.mean_range, 0.25) if math.isfinite(x)], float)
    points = jnp.array(list(itertools.product(means.tolist(), [0.0, 0.3])))

    @jax.jit
    @jax.vmap
    def derivatives(point):
        def bounds(x):
            return jnp.array([family.upper(*x), family.lower(*x)])

        still = jax.jvp(bounds, (point,), (jnp.zeros(2),))[1]
        return still, jax.jacrev(bounds)(point)

    still, slopes = derivatives(points)
    np.testing.assert_array_equal(still, 0)
    assert not np.isnan(slopes).any()
    in_mean, in_radius = slopes[-2].T  # at (0.25, 0)
    np.testing.assert_array_equal(in_mean, 1)
    assert in_radius[0] > 1e15 and in_radius[1] < -1e15


@every_family
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_two_orders_of_derivative(name, float64):
    family, kl, _ = FAMILIES[name]
    point = jnp.array([0.3, 0.2])

    def outputs(x):
        return jnp.array([family.upper(*x), family.lower(*x), family.kl(*x)])

    def with_slopes(x):
        slopes, values = jax.jacrev(lambda x: (outputs(x),) * 2, has_aux=True)(x)
        return slopes, (values, slopes)

    curvatures, (values, slopes) = jax.jit(jax.jacfwd(with_slopes, has_aux=True))(point)
    curvatures, slopes = np.asarray(curvatures), np.asarray(slopes)

    def bound(start):
        return lambda mean, radius: mp.findroot(
            lambda q: kl(mean, q) - radius, (start, start + 1e-9)
        )

    upper, lower, _ = values.tolist()
    for i, function in enumerate((bound(upper), bound(lower), kl)):
        first = [mp.diff(function, (0.3, 0.2), order) for order in ((1, 0), (0, 1))]
        second = [
            mp.diff(function, (0.3, 0.2), order) for order in ((2, 0), (1, 1), (1, 1), (0, 2))
        ]
        np.testing.assert_allclose(slopes[i], np.array(first, float), rtol=1e-11)
        np.testing.assert_allclose(curvatures[i].ravel(), np.array(second, float), 1e-9, 1e-12)
    assert family.variance_at(0.3) == pytest.approx(1 / mp.diff(kl, (0.3, 0.3), (0, 2)), rel=1e-12)


@pytest.mark.parametrize(
    ("name", "b", "interval"),
    [
        ("bernoulli", lambda x: jnp.log(1 + jnp.exp(x)), (-math.inf, math.inf)),
        ("poisson", jnp.exp, (-math.inf, math.inf)),
        ("exponential", lambda x: -jnp.log(-x), (-math.inf, 0)),
        ("gaussian", lambda x: 2 * x**2, (-math.inf, math.inf)),
    ],
)
@pytest.mark.slow
def test_family_from_a_log_partition(name, b, interval, float64, request):
    made, (known, kl, _) = f.LogPartition(b, interval), FAMILIES[name]
    means, radii = grid([1e-3, 0.2, 0.5, 0.99], np.float64)
    means, radii = means[radii < 5], radii[radii < 5]
    upper, lower = at(known.upper, means, radii), at(known.lower, means, radii)
    others = [0.3 + 1e-9, 0.31, 0.9]
    expected = [float(kl(mp.mpf(0.3), mp.mpf(q))) for q in others]
    request.getfixturevalue("unoptimised")
    np.testing.assert_allclose(made.upper(means, radii), upper, rtol=1e-8)
    np.testing.assert_allclose(made.lower(means, radii), lower, rtol=1e-8, atol=1e-300)
    np.testing.assert_allclose(made.kl(0.3, np.array(others)), expected, rtol=1e-10)


@pytest.mark.slow
def test_log_partition_edges_and_derivatives(float64):
    made, known = f.LogPartition(jax.nn.softplus), f.Bernoulli()
    means = np.array([0, 1, 1.5, math.nan])
    np.testing.assert_allclose(made.upper(means, 0.3), known.upper(means, 0.3), rtol=1e-8)
    got, expected = (
        jax.hessian(lambda x, g=g: g.upper(*x))(jnp.array([0.3, 0.2])) for g in (made, known)
    )
    np.testing.assert_allclose(got, expected, rtol=1e-8)


def test_a_family_that_gives_only_its_kl(float64):
    @klx.pytree
    class Mine(f.Family):
        mean_range = (0.0, math.inf)

        def kl(self, p, q):
            return q - p + p * jnp.log(p / q)

    assert Mine().upper(1, 0.5) == pytest.approx(2.3576766739459, rel=1e-12)
    assert Mine().lower(1, 0.5) == pytest.approx(0.301709562684336, rel=1e-12)
    assert Mine().variance_at(3) == pytest.approx(3)
    assert jax.grad(Mine().upper, 1)(1.0, 0.5) == pytest.approx(2.3576766739459 / 1.3576766739459)


def test_random_bounds_solve_their_equation_in_both_dtypes():
    rng = np.random.default_rng(0)
    means = (1 / (1 + np.exp(rng.uniform(-16, 16, 200_000)))).astype(np.float32)
    radii = np.exp(rng.uniform(-27, 4, 200_000)).astype(np.float32)
    single = f.Bernoulli().upper(means, radii)
    with jax.enable_x64():
        double = np.asarray(f.Bernoulli().upper(means.astype(float), radii.astype(float)))
        back = np.asarray(f.Bernoulli().kl(means.astype(float), double))
    np.testing.assert_allclose(single, double, rtol=1e-6)
    clear = (double - means > 1e-5 * double) & (double < 1 - 1e-5)
    np.testing.assert_allclose(back[clear], radii[clear], rtol=1e-9)
    assert (single >= means).all() and (single <= 1).all()


@pytest.mark.parametrize("make", [f.Gaussian, f.Gamma, f.Binomial, f.NegativeBinomial])
@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "2"])
def test_bad_parameters_are_refused(make, value):
    with pytest.raises(klx.InputError):
        make(value)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_vectorised_logarithm_and_exponential(float64, dtype):
    info = np.finfo(dtype)
    x = np.concatenate([np.geomspace(info.tiny, info.max / 16, 20_000), np.linspace(0, 9, 20_000)])
    x = np.append(x, [math.inf, math.nan]).astype(dtype)
    true = x.astype(float)
    np.testing.assert_allclose(jax.jit(log1p)(x), np.log1p(true), rtol=2.25 * info.eps)
    kept, lost = jax.jit(decay)(x)
    assert kept.dtype == lost.dtype == dtype
    np.testing.assert_allclose(lost, -np.expm1(-true), rtol=2 * info.eps)
    condition = np.clip(np.nan_to_num(true), 1, 1000)
    assert np.isclose(
        kept, np.exp(-true), 2 * info.eps * condition, 2 * info.tiny, equal_nan=True
    ).all()
