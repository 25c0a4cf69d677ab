"""The parameters of a user's function are matched by name."""

import jax.numpy as jnp
import pytest

import klx


@pytest.mark.parametrize(
    ("g", "name"),
    [
        (lambda t, c: c * jnp.log(t), "c"),
        (lambda t, n, k: k * jnp.log(t), "k"),
        (lambda time, count: time - count, "time"),
        (lambda c, **given: c * given["t"], "c"),
        (lambda *given: given[0], "given"),
        (lambda t, /: t, "t"),
    ],
)
def test_a_parameter_that_would_be_given_nothing_is_refused(g, name):
    with pytest.raises(klx.InputError, match=f"nothing is given to its parameter '{name}'"):
        klx.policies.kl_ucb(g)


def test_a_constant_that_could_be_another_arms_pulls_is_refused():
    assert klx.formula("n_j * sum_arms", n_j=2, sum_arms=3)(1, 1) == 6
    with pytest.raises(klx.InputError, match="n_j is each arm's pulls inside a sum"):
        klx.formula("n_j * sum_arms(n_j)", n_j=2)


def test_parameters_come_in_any_order_and_others_may_have_defaults():
    for g in (lambda K, t: t, lambda t, n, c=1: c, lambda t, *others: t, lambda: 1.0):
        assert klx.policies.kl_ucb(g).g.func is g
