"""How the parameters of a user's function are matched."""

import warnings

import jax.numpy as jnp
import pytest

from klx import policies


@pytest.mark.parametrize(
    ("g", "words"),
    [
        (lambda t, n, k: k * jnp.log(t), "k is given T, the horizon"),
        (lambda t, n, c: c * jnp.log(t), "c is given T, the horizon"),
        (lambda n, x: x / n, "n is given t, the rounds played"),
    ],
)
def test_a_parameter_that_expects_something_else_is_named(g, words):
    with pytest.warns(UserWarning, match=words):
        policies.kl_ucb(g)


def test_plain_parameters_bring_no_warning():
    with warnings.catch_warnings(action="error"):
        for g in (lambda a, b: a, lambda K, t: t, lambda t, n, horizon, k: t, lambda t, n, c=1: c):
            assert policies.kl_ucb(g).g.func is g
