"""Interval arithmetic never misses a value, or a NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import long, random_text, slow

import klx
from klx import families, policies
from klx._kernels.intervals import Interval, enclose
from klx.engines import boxes
from klx.exploration import parser
from klx.exploration.intervals import range_of, why_unbounded

LEAVES = ["t", "n", "t", "n", "(t - 9)", "(5 - n)", "K", "0", "0.5", "3", "(-2)"]


def bounds(text, t, n):
    with jax.enable_x64():
        return np.array(
            range_of(klx.formula(text), *(Interval(*jnp.array(x)) for x in (t, n)), 100.0, 2.0)
        )


def test_every_operation_of_the_parser_has_a_rule():
    rng = np.random.default_rng(0)
    text = " + ".join(random_text(rng, 1, ["t", "n"], name) for name in parser._ACTIONS)
    assert not why_unbounded(klx.formula(text))
    assert why_unbounded(jax.tree_util.Partial(lambda t: t % 2)) == "rem"


@pytest.mark.parametrize("count", [slow(150), long(1500)])
def test_random_formulas_stay_inside_their_bounds(count):
    rng, known = np.random.default_rng(0), []
    for _ in range(count):
        tree = parser.parse(text := f"t * 0 + {random_text(rng, 3, LEAVES)}")
        start, width = rng.integers(1, 14, (2, 60, 1, 1)) * 1.0, rng.integers(0, 6, (2, 60, 1, 1))
        t = start[0] + np.minimum(np.arange(6)[:, None], width[0])
        n = start[1] + np.minimum(np.arange(6)[None], width[1])
        box = {"t": Interval(start[0], t[:, -1:]), "n": Interval(start[1], n[..., -1:]), "K": 2.0}
        with jax.enable_x64(), np.errstate(all="ignore"):
            low, high = np.array(enclose(tree.evaluate, box))
            point = {"t": t, "n": n, "K": 2.0}
            own, true = np.array(tree.evaluate(point)), tree.evaluate(point, np)
            inside = (low <= own) & (own <= high)
            inside &= np.isclose(true.clip(low, high), true, rtol=1e-12, atol=0)
        assert (inside | np.isnan(low) & np.isnan(high)).all(), text
        known.append(np.mean(~np.isnan(low)))
    assert np.mean(known) > 0.75


@pytest.mark.parametrize("family", [families.Bernoulli(), families.Exponential()], ids=repr)
@pytest.mark.slow
def test_the_indices_along_a_leaders_path_stay_inside_their_box(family):
    texts = [
        "upper(mean, log(t) / n)",
        "lower(mean, 1 / sqrt(n))",
        "n * kl(mean, best_mean)",
        "kl(mean, 0.5) - kl(0.4, best_mean)",
        "variance * max_arms(variance_j) / sum_arms(n_j * mean_j)",
    ]
    rng = np.random.default_rng(0)
    first, later = rng.random((200, 30)) ** 2, rng.random((200, 12)) ** 2

    @jax.jit
    @jax.vmap
    def values_and_bounds(first, later):
        def pay(state, pull):
            return state._added(*pull), state

        state = policies.Statistics.empty(3, 100)
        state = jax.lax.scan(pay, state, (jnp.arange(30) % 3, first))[0]
        path = jax.lax.scan(pay, state, (jnp.zeros(12, int), later))[1]
        floor = jax.vmap(lambda x: x.mean[0])(path).min()
        box = state, jnp.arange(3) == 0, jnp.array(11.0), floor, Interval(later.min(), later.max())
        each = [policies.index(text, family) for text in texts]
        return [(jax.vmap(x.indices)(path), boxes._bounds(x, *box)) for x in each]

    for text, (values, (low, high)) in zip(texts, values_and_bounds(first, later), strict=True):
        assert ((low[:, None] <= values) & (values <= high[:, None])).all(), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(t)", (np.log(10), np.log(20))),
        ("log+(t / n)", (np.log(2), np.log(5))),
        ("T / (K * n)", (10, 12.5)),
        ("(t - 12)^2", (0, 64)),
        ("2 + sin(t)", (1, 3)),
        ("2 + cos(n)", (2 + np.cos(4), 2 + np.cos(5))),
        ("where(n < 3, log(-t), 7)", (7, 7)),
        ("where(t < 15, 1, 7)", (1, 7)),
        ("n - t", (0, 0)),
        ("log(t - 15)", (np.nan, np.nan)),
        ("1 / (t - 15)", (np.nan, np.nan)),
    ],
)
def test_bounds_are_tight_when_each_variable_appears_once(text, expected):
    np.testing.assert_allclose(bounds(text, (10.0, 20.0), (4.0, 5.0)), expected, rtol=1e-13)
