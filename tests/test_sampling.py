"""The samplers have the right laws, in float32 too, down to events that no sample would show."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

import klx
from klx._kernels import sampling
from klx._kernels.betas import beta_odds, threefry

DRAWS = 200_000


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(sampler, count, *parameters):
    keys = jax.random.split(jax.random.key(0, impl="philox4x32"), count)
    return jax.vmap(lambda key: sampler(key, *parameters))(keys)


def sample(sampler, *parameters):
    return np.asarray(_sample(sampler, DRAWS, *(jnp.asarray(p, float) for p in parameters)), float)


def gamma(key, shape):
    return sampling.any_gammas(key, shape[None])[0]


def assert_law(draws, law):
    """A chi-squared test on cells that reach into both tails."""
    tails = np.geomspace(2e-4, 0.02, 6)
    edges = np.unique(law.ppf([*tails, *np.linspace(0.05, 0.95, 19), *(1 - tails)]))
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = len(draws) * np.diff(law.cdf(edges), prepend=0, append=1)
    assert np.isfinite(draws).all()
    assert stats.chisquare(seen, expected).pvalue > 1e-3


def test_normals():
    draws = sample(lambda key: sampling.normals(key, 2))
    assert_law(draws.ravel(), stats.norm())
    assert_law((draws**2).sum(axis=1), stats.chi2(2))
    assert_law(sample(sampling.normal), stats.norm())


@pytest.mark.parametrize("shape", [0.2, 1, 1.5, 4, 30, 1e3, 1e6, 1e8])
def test_gamma(shape):
    assert_law(sample(gamma, shape), stats.gamma(shape))


@pytest.mark.parametrize("count", [4, 35])
@pytest.mark.slow
def test_many_gammas_are_independent(count):
    shapes = np.resize([1, 1, 2.5, 100], count)
    draws = np.asarray(_sample(sampling.gammas, 400_000 // count, jnp.asarray(shapes)), float)
    assert_law(special.gammainc(shapes, draws).ravel(), stats.uniform())
    assert_law(draws[:, shapes == 1].sum(axis=1), stats.gamma((shapes == 1).sum()))


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 3), (18_001, 2_000), (1, 1e6), (0.2, 0.9)])
def test_beta(a, b):
    assert_law(sample(sampling.beta, a, b), stats.beta(a, b))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_thompson_odds_are_independent_beta_draws(x64):
    successes, failures = np.array([[0, 0, 3, 0.4, 90, 18_000, 2], [0, 1, 0, 2.6, 10, 2_000, 1e6]])
    with jax.enable_x64(x64):
        odds = sample(beta_odds, 1 + successes, 1 + failures)
    for column, a, b in zip(odds.T, 1 + successes, 1 + failures, strict=True):
        assert_law(column / (1 + column), stats.beta(a, b))
    uniforms = special.betainc(1 + successes, 1 + failures, (odds / (1 + odds))[:50_000])
    assert_law((special.ndtri(uniforms) ** 2).sum(axis=1), stats.chi2(len(successes)))


def test_beta_of_tiny_shapes_is_a_coin():
    draws = sample(sampling.beta, 1e-9, 3e-9)
    assert abs(draws.mean() - 0.25) < 4 * np.sqrt(0.25 * 0.75 / DRAWS)


@pytest.mark.parametrize("mean", [0.01, 0.7, 3, 9.99, 10, 14.5, 200, 1e4 + 0.5, 1e6])
def test_poisson(mean):
    draws = sample(sampling.poisson, mean)
    assert (draws % 1 == 0).all()
    assert_law(draws, stats.poisson(mean))
    assert abs(draws.mean() - mean) < 4 * np.sqrt(mean / DRAWS)


@pytest.mark.slow
def test_float64(float64):
    for mean in (3, 25):
        assert_law(sample(sampling.poisson, mean), stats.poisson(mean))
    assert_law(sample(gamma, 1.5), stats.gamma(1.5))
    # At these sizes both laws are normal to within 1e-5.
    for size in (1e9, 1e13):
        for sampler in (sampling.poisson, gamma):
            assert_law(sample(sampler, size), stats.norm(size, size**0.5))


def test_a_draw_depends_on_its_key_alone():
    keys = jax.random.split(jax.random.key(3), 500)

    @jax.jit
    def draw(keys, shapes, means):
        gammas, counts = (
            jax.vmap(sampling.gammas)(keys, shapes),
            jax.vmap(sampling.poisson)(keys, means),
        )
        return gammas[::2], counts[::2]

    shapes, means = np.ones((500, 4)), np.resize([3.0, 3, 20, 20], 500)
    before = draw(keys, shapes, means)
    shapes[1::2], means[1::2] = 1e4, 1e5
    jax.tree.map(np.testing.assert_array_equal, draw(keys, shapes, means), before)


def test_nan_goes_through():
    for sampler in (gamma, sampling.poisson):
        assert np.isnan(sample(sampler, np.nan)).all()
    assert (sample(sampling.poisson, 0) == 0).all()


@pytest.mark.parametrize(
    ("mean", "count", "side"),
    [(1e-10, 0, "above"), (1e-5, 1, "above"), (9.5, 40, "above"), (9.9, 0, "below")],
)
def test_rare_counts_are_not_rounded_away(mean, count, side):
    chance = stats.poisson(mean).sf(count) if side == "above" else stats.poisson(mean).cdf(count)
    words = np.array([0.999 * chance * 2**64, 1.001 * chance * 2**64], np.uint64)
    words = words if side == "above" else ~words
    draws = invert(np.uint32(words >> 32), np.uint32(words), jnp.full(2, mean))
    assert draws.tolist() == ([count + 1, count] if side == "above" else [count, count + 1])


invert = jax.jit(sampling._invert_poisson)


def test_the_poisson_hat_covers_the_law(float64):
    means = np.concatenate([np.arange(10, 60, 0.13), np.geomspace(60, 1e7, 100)])[:, None]
    edges = np.linspace(1e-4, 0.5, 3000)[None]
    for side in (-1, 1):
        offset, hat = map(np.asarray, jax.jit(sampling._poisson_hat)(means, edges, side))
        assert (stats.poisson.pmf(np.floor(means + offset), means) <= hat).all()


@pytest.mark.parametrize(("x64", "mean", "tolerance"), [(False, 1e6, 1e-5), (True, 1e13, 1e-13)])
def test_acceptance_tests_do_not_cancel(x64, mean, tolerance):
    z = np.array([-5.0, -1, 0.5, 6])
    counts = np.floor(mean + z * mean**0.5)
    with mpmath.workdps(60):
        size = mpmath.mpf(mean)
        chances = [size**k * mpmath.exp(-size) / mpmath.factorial(k) for k in map(int, counts)]
        d = size - mpmath.mpf(1) / 3
        cubes = [(1 + x / mpmath.sqrt(9 * d)) ** 3 for x in z]
        limits = [x**2 / 2 + d * (1 - v + mpmath.log(v)) for x, v in zip(z, cubes, strict=True)]
    limits = np.exp(np.array(limits, float))
    with jax.enable_x64(x64):
        ours = jax.jit(sampling.poisson_chance)(jnp.asarray(counts), jnp.asarray(mean))
        u = np.minimum(limits * np.array([[1 - tolerance / 20], [1 + tolerance / 20]]), 2)
        below, above = jax.jit(sampling._try_gamma)(z[None], u, mean)
        assert (below > 0).all() and (above == -1).all()
    np.testing.assert_allclose(ours, np.array(chances, float), rtol=tolerance)


def test_beta_arms():
    arms = klx.arms.Beta([2, 0.5], [5, 1.5])
    np.testing.assert_allclose(arms.means, [2 / 7, 1 / 4])
    assert isinstance(arms.family, klx.families.Bernoulli)
    draws = _sample(lambda key: arms.draw(jnp.int32(1), key), 50_000)
    assert_law(np.asarray(draws, float), stats.beta(0.5, 1.5))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([1, 0], [1, 1], "a shape must be between"),
        ([1, 1], [1, np.nan], "a shape must be between"),
        ([1, 1], [1, 1, 1], "must match"),
        ([1], [1], "from 2 to"),
    ],
)
def test_bad_beta_arms_are_refused(a, b, message):
    with pytest.raises(klx.InputError, match=message):
        klx.arms.Beta(a, b)


def test_threefry_is_that_of_jax():
    words = np.random.default_rng(0).integers(0, 2**32, (4, 8), dtype=np.uint32)
    for column in words.T:
        key, count = jnp.asarray(column[:2]), jnp.asarray(column[2:])
        np.testing.assert_array_equal(threefry(tuple(key), *count), threefry_2x32(key, count))
