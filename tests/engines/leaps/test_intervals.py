"""Interval arithmetic never misses a value, or a NaN."""

import numpy as np
import pytest

import klx
from klx.exploration import parser
from klx.exploration.intervals import RULES


def bounds(text, t, n):
    return klx.formula(text).value_range(t, n, 100.0, 2.0)


def random_text(rng, depth):
    if depth == 0:
        return rng.choice(["t", "n", "t", "n", "(t - 9)", "(5 - n)", "K", "0", "0.5", "3", "(-2)"])
    operation = rng.choice(sorted(RULES))
    parts = [random_text(rng, rng.integers(depth)) for _ in range(3)]
    if operation in parser.FUNCTIONS:
        return f"{operation}({', '.join(parts[: parser.FUNCTIONS[operation][0]])})"
    return f"(-{parts[0]})" if operation == "negative" else f"({parts[0]} {operation} {parts[1]})"


def test_every_operation_of_the_parser_has_a_rule():
    assert RULES.keys() == parser._ACTIONS.keys()


def test_random_formulas_stay_inside_their_bounds():
    rng, known = np.random.default_rng(0), []
    for _ in range(1500):
        text = f"{rng.choice(['', '40 +', '40 -'])} {random_text(rng, 3)}"
        start, width = rng.integers(1, 14, (2, 20, 1, 1)) * 1.0, rng.integers(0, 6, (2, 20, 1, 1))
        low, high = bounds(text, *np.stack([start, start + width], axis=1))
        t = start[0] + np.minimum(np.arange(6)[:, None], width[0])
        n = start[1] + np.minimum(np.arange(6)[None], width[1])
        values = np.maximum(parser.parse(text).evaluate({"t": t, "n": n, "K": 2.0}, np), 0 * t * n)
        inside = (low * (1 - 1e-12) <= values) & (values <= high * (1 + 1e-12))
        assert (inside | (np.isnan(low) & np.isnan(high))).all(), text
        known.append(np.mean(~np.isnan(low)))
    assert np.mean(known) > 0.75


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
    np.testing.assert_allclose(bounds(text, (10.0, 20.0), (4.0, 5.0)), expected, rtol=1e-14)
