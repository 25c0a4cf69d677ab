"""`klx.random` has SciPy's laws, and is called as `jax.random` is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import klx.random
from klx.random import beta, dirichlet, gamma

DRAWS = 40_000
KEY = jax.random.key(0)
SMALL, LARGE = [0.2, 0.5, 0.9, 0.99], [30, 1e3, 2e4, 1e6]
PARAMETERS = {"small": SMALL, "large": LARGE, "mixed": [0.3, 1, 2.5, 1e3]}


def assert_independent_uniforms(u):
    """Each column is uniform, and no two are related."""
    assert min(stats.kstest(column, "uniform").pvalue for column in u.T) > 1e-4
    z = special.ndtri(u.clip(1e-9, 1 - 1e-9))
    for scores in (z, z**2):
        related = np.corrcoef(np.hstack([scores[1:], scores[:-1]]).T)
        assert abs(related - np.eye(len(related))).max() < 4.5 / len(u) ** 0.5


def drawn(sampler, *parameters):
    return np.asarray(sampler(KEY, *map(np.asarray, parameters), (DRAWS, 4)), float)


@pytest.mark.parametrize("size", PARAMETERS)
def test_gamma(size):
    a = PARAMETERS[size]
    assert_independent_uniforms(special.gammainc(a, drawn(gamma, a)))


@pytest.mark.parametrize(
    ("a", "b"),
    [(SMALL, [0.5, 0.5, 0.6, 3]), (LARGE, LARGE[::-1]), ([0.3, 1, 1e3, 1], [1e6, 1, 0.8, 7])],
)
def test_beta(a, b):
    assert_independent_uniforms(special.betainc(a, b, drawn(beta, a, b)))


@pytest.mark.parametrize("size", PARAMETERS)
def test_dirichlet(size):
    alpha = np.array(PARAMETERS[size])
    weights = np.asarray(dirichlet(KEY, alpha, (DRAWS,)), float)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)
    # Each weight's share of itself and the later ones is an independent beta draw.
    shares, later = weights / weights[:, ::-1].cumsum(1)[:, ::-1], alpha.sum() - alpha.cumsum()
    assert_independent_uniforms(special.betainc(alpha, later, shares)[:, :-1])


def test_tiny_parameters_give_coins():
    tiny, error = np.full(4, 1e-9), 4 * (0.25 * 0.75 / DRAWS) ** 0.5
    np.testing.assert_allclose(drawn(beta, tiny, 3 * tiny).mean(0), 0.25, atol=error)
    np.testing.assert_allclose(np.mean(dirichlet(KEY, tiny, (DRAWS,)), 0), 0.25, atol=error)


def test_a_parameter_of_zero_gives_zero():
    a = np.array([0, 2, 0, 0.5])
    for draws in drawn(gamma, a), drawn(beta, a, np.ones(4)), dirichlet(KEY, a, (DRAWS,)):
        assert ((draws > 0) == (a > 0)[None]).all()


@pytest.mark.parametrize("impl", ["threefry2x32", "philox4x32"])
@pytest.mark.slow
def test_a_draw_under_vmap_is_that_of_its_key(impl):
    keys, a = jax.random.split(jax.random.key(1, impl=impl), DRAWS), jnp.array([0.5, 1, 40])
    betas = jax.vmap(lambda key: beta(key, a, 2))(keys)
    weights = jax.vmap(lambda key: dirichlet(key, a))(keys)
    np.testing.assert_allclose(betas[7], beta(keys[7], a, 2), rtol=1e-5)
    np.testing.assert_allclose(weights[7], dirichlet(keys[7], a), rtol=1e-5)
    assert_independent_uniforms(special.betainc(np.asarray(a), 2, np.asarray(betas, float)))


@pytest.mark.parametrize("name", klx.random.__all__)
def test_shapes_and_dtypes_are_those_of_jax(name):
    def result(module, key, a, **options):
        parameters = (a, np.ones(np.shape(a)[-1:])) if name == "beta" else (a,)
        out = jax.eval_shape(lambda: getattr(module, name)(key, *parameters, **options))
        return out.shape, out.dtype

    calls = [(np.ones((2, 3)), {}), (np.ones(3), {"shape": (5, 3), "dtype": float})]
    calls += [(np.ones((0, 3)), {}), *[(2, {})] * (name != "dirichlet")]
    for a, options in calls:
        assert result(klx.random, KEY, a, **options) == result(jax.random, KEY, a, **options)
    assert result(klx.random, jax.random.PRNGKey(0), np.ones(3))[0] == (3,)


def test_bad_parameters_are_refused_or_give_nan():
    bad = np.array([-0.5, -2, np.nan, np.inf])
    for value in bad:
        with pytest.raises(klx.InputError, match="b must be at least 0 and finite"):
            beta(KEY, 1, value)
    with pytest.raises(klx.InputError, match="one number"):
        dirichlet(KEY, 1.0)
    assert np.isnan(jax.jit(lambda a: beta(KEY, a, 1))(bad)).all()
    with pytest.raises(klx.InputError, match="no gradient"):
        jax.grad(lambda a: gamma(KEY, a))(2.0)
