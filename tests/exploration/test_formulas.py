import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klx
from klx import exploration
from klx.exploration.calling import dependencies, evaluate
from klx.exploration.parser import parse

VALUES = {"t": 100.0, "n": 8.0, "T": 1000.0, "K": 2.0}
LOG = math.log(100)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(t)", LOG),
        ("  LN( t )\n", LOG),
        ("log(t) + 3*log(log(t))", LOG + 3 * math.log(LOG)),
        ("2*n^2", 128),
        ("-n^2", -64),
        ("2^3^2", 512),
        ("n**-1", 0.125),
        ("log(t)²", LOG**2),
        ("t − 2 × n", 84),
        ("log+(n/t)", 0),
        ("log+ (t/n)", math.log(12.5)),
        ("log⁺(t/n) - logp(t/n) + log_+(1)", 0),
        ("T/K/n", 62.5),
        ("max(1, n, 3) + min(t, 1e1)", 18),
        ("log(e) + cos(pi)", 0),
        ("where(t < 50, 1, 2) + (n >= 8)", 3),
        ("1 if t > n else 2", 1),
        ("floor(log2(t)) + ceil(log10(n)) + abs(-1)", 8),
        ("where(sqrt(-t) < 1, 1, 2)", math.nan),
        ("9^9^9^9", math.inf),
    ],
)
def test_what_a_mathematician_types(text, expected):
    np.testing.assert_allclose(parse(text).evaluate(VALUES, np), expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("log(t", "never closed"),
        ("log(t))", "unmatched"),
        ("", "empty"),
        ("2 log t", r"2\*log\(t\)"),
        ("2log(t)", r"2\*log\(t\)"),
        ("0,5*log(t)", "a point for decimals"),
        ("lnp(t)", "unknown function"),
        ("t.__class__", "not allowed"),
        ("__import__('os')", "unknown function"),
        ("lgo(t)", "did you mean 'log'"),
        ("log", "is a function"),
        ("log(t, 2)", "takes 1"),
        ("log(t) # + n", "not arithmetic"),
        ("[t][0]", "not allowed"),
        ("(lambda: t)()", "not allowed"),
        ("t % 2", "not allowed"),
        ("'t'", "not allowed"),
        ("1j * t", "not allowed"),
        ("True", "not allowed"),
        ("t\0", "null"),
        ("c * log(t)", "no value for 'c'"),
        ("log(N)", "no value for 'N'"),
        ("1" + "0" * 400, "too large"),
        ("-" * 1500 + "t", "deep"),
        ("(" * 900 + "t" + ")" * 900, "nested"),
        ("t+" * 500_000 + "t", "2,000 characters"),
        (None, "must be text"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_formulas_get_one_line(text, cause):
    with pytest.raises(klx.InputError, match=cause) as caught:
        klx.formula(text)
    assert str(caught.value).isprintable() and len(str(caught.value)) < 250


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ({"c": 1, "t": 2}, "reserved"),
        ({"c": 1, "log": 2}, "reserved"),
        ({"c": 1, "d": 2}, "not in the formula"),
        ({"c": math.nan}, "finite"),
        ({"c": "1"}, "numeric"),
    ],
)
def test_bad_constants(constants, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.formula("c * log(t)", **constants)


def test_random_text_is_parsed_or_refused():
    pieces = [*"tn()+-*/^,.<2 ", "log", "log+", "max(", "e", "if", "else", "1e", "[", "'", "\\"]
    rng, parsed = random.Random(0), 0
    for _ in range(5000):
        try:
            tree = parse("".join(rng.choices(pieces, k=rng.randint(1, 6))))
            parsed += np.ndim(tree.evaluate(VALUES, np)) == 0
        except klx.InputError:
            pass
    assert parsed > 100


def test_constants_are_leaves_with_any_free_name():
    g = klx.formula("text * log(t / n^e)", text=2, e=1)
    assert jax.tree.leaves(g) == [1.0, 2.0]
    slopes = jax.jit(jax.grad(lambda g: g(100, 8)))(g).constants
    assert slopes["text"] == pytest.approx(math.log(12.5))
    assert slopes["e"] == pytest.approx(-2 * math.log(8))


def test_named_functions():
    x = 1000 / 16
    named = [
        (exploration.log_t(), LOG),
        (exploration.log_t(3), LOG + 3 * math.log(LOG)),
        (exploration.log_ratio(), math.log(12.5)),
        (exploration.log_budget(), math.log(x)),
        (exploration.plus_plus(), math.log(x * (1 + math.log(x) ** 2))),
    ]
    for g, expected in named:
        assert g(**VALUES) == pytest.approx(expected)
    assert exploration.log_t(3)(2, 1) == pytest.approx(math.log(3) + 3 * math.log(math.log(3)))
    assert exploration.plus_plus()(900, 600, 1000, 2) == 0


@pytest.mark.parametrize(
    ("g", "expected", "reads"),
    [
        (lambda t, n: t - n, 92, "tn"),
        (lambda n, t: t - n, 92, "tn"),
        (lambda **given: given["t"] - given["n"], 92, "tn"),
        (lambda t, n, T, K: T / K - n, 492, "nTK"),
        (lambda t, *, K, c=3: c * K, 6, "K"),
        (lambda t: t, 100, "t"),
        (lambda t, n: 2, 2, ""),
        (lambda t, n: n - t, 0, "tn"),
        (jax.jit(lambda t, n: t / n), 12.5, "tn"),
        (jax.tree_util.Partial(lambda c, t, n: c * n, 2.0), 16, "n"),
        (klx.formula("K * n"), 16, "nK"),
    ],
)
def test_any_callable_is_a_g(g, expected, reads):
    np.testing.assert_array_equal(evaluate(g, 100, jnp.array([8, 8]), 1000, 2), [expected] * 2)
    assert dependencies(g) == set(reads)


def test_a_whole_quotient_is_whole_under_jit():
    multiples = 15.0 * np.arange(1, 2000)
    for g in (klx.formula("t / 15"), klx.formula("t / c", c=15)):
        np.testing.assert_array_equal(jax.jit(lambda g, t: g(t, 1))(g, multiples), multiples / 15)
