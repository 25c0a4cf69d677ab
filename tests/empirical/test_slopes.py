"""Derivatives against differences of the values, inside the ball and on its boundary."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from klx import empirical

pytestmark = pytest.mark.usefixtures("unoptimised")

VALUES = np.array([0.1, 0.35, 0.6, 0.9])
WEIGHTS = np.array([2.0, 3.0, 4.0, 1.0])


def packed(function, unseen=0):
    """Make one function of a vector: the values, the weights (the last may be 0), the number."""
    keep = np.arange(4) < 4 - unseen

    def call(x):
        result = function(x[:4], x[4:8] * keep, x[8])
        return jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(result)])

    return call


# In each row the first numbers give an interior optimum and the last one a boundary optimum.
@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (packed(empirical.upper), [0.001, 0.05, 1.5]),
        (packed(empirical.max_kl, unseen=1), [0.001, 0.02, 1.5]),
        (packed(empirical.kinf), [0.2, 0.5, 0.6, 0.95]),
    ],
    ids=["upper", "max_kl", "kinf"],
)
@pytest.mark.slow
def test_first_and_second_derivatives(function, numbers):
    points = np.array([[*VALUES, *WEIGHTS, number] for number in numbers])
    step = 2e-7
    moved = points[:, None] + step * np.concatenate([np.zeros((1, 9)), np.eye(9), -np.eye(9)])

    def derivatives(x):
        def with_value(x):
            slopes, value = jax.jacrev(lambda x: (function(x),) * 2, has_aux=True)(x)
            return slopes[0], (value, slopes)

        return jax.jacfwd(with_value, has_aux=True)(x)

    with jax.enable_x64():
        results = jax.jit(jax.vmap(derivatives))(moved.reshape(-1, 9))
    curvature, values, slopes = (
        np.reshape(np.asarray(x), (*moved.shape[:2], *x.shape[1:]))
        for x in jax.tree.leaves(results)
    )

    def differences(samples):
        return np.moveaxis(samples[:, 1:10] - samples[:, 10:], 1, -1) / (2 * step)

    np.testing.assert_allclose(slopes[:, 0], differences(values), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(curvature[:, 0], differences(slopes[:, :, 0]), rtol=1e-5, atol=1e-6)


def test_slopes_on_two_points_are_those_of_the_bernoulli_bound():
    def bound(mean, radius):
        return empirical.upper(jnp.array([0.0, 1.0]), jnp.stack([1 - mean, mean]), radius)

    slopes = jax.jit(jax.vmap(jax.grad(bound, (0, 1))))
    in_mean, in_radius = slopes(jnp.array([0.5, 0.5, 0, 1]), jnp.array([0.1, 1e-6, 0.1, 0.1]))
    np.testing.assert_allclose(in_mean[:2], [0.874393537712231, 1], rtol=1e-4)
    expected = [0.961499455674445, 1e3 / np.sqrt(8), np.exp(-0.1), 0]
    np.testing.assert_allclose(in_radius, expected, rtol=1e-4, atol=1e-20)


@pytest.mark.slow
def test_slopes_are_finite_at_every_edge():
    laws = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1e6], [1e6, 1, 1]]
    weights, number = np.repeat(laws, 5, 0), np.tile([0, 1e-9, 0.5, 0.999, 200], len(laws))

    def everything(*arguments):
        value, q = empirical.max_kl(*arguments)
        return jnp.stack([empirical.upper(*arguments), empirical.kinf(*arguments), value, q[0]])

    slopes = jax.jit(jax.vmap(jax.jacrev(everything, (0, 1, 2)), (None, 0, 0)))
    in_values, in_weights, in_number = slopes(np.array([0, 0.5, 1]), weights, number)
    assert all(np.isfinite(slope).all() for slope in (in_values, in_weights, in_number))
    # Moving every value by the same amount moves the maximum as much.
    np.testing.assert_allclose(in_values[:, 2].sum(1), 1, rtol=1e-4)
    # At radius 0 the bound is the mean.
    p = weights / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(in_values[::5, 0], p[::5], atol=1e-6)
