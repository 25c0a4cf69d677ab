"""Helpers for lists of test cases, and truths that several folders share."""

import numpy as np
import pytest
from scipy import stats

from klx.exploration import parser


def slow(*values, id=None):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


def long(*values, id=None):
    """A case that only `make test-long` runs."""
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.long], id=id)


def random_text(rng, depth, leaves, operation=None):
    """A random formula, with any operation of the parser."""
    if depth == 0:
        return rng.choice(leaves)
    operation = operation or rng.choice(sorted(parser._ACTIONS))
    parts = [random_text(rng, rng.integers(depth), leaves) for _ in range(3)]
    if operation in parser.FUNCTIONS:
        return f"{operation}({', '.join(parts[: parser.FUNCTIONS[operation][0]])})"
    return f"(-{parts[0]})" if operation == "negative" else f"({parts[0]} {operation} {parts[1]})"


def first_passage(c, best, second, horizon):
    """The chance that the best arm's index, with g = c log+(T / 2n), falls below the other mean."""
    alive, lost = np.ones(1), 0.0
    for n in range(1, 20_000):
        alive = np.convolve(alive, [1 - best, best])
        mean = np.arange(n + 1) / n
        kl = stats.entropy([mean, 1 - mean], [[second], [1 - second]])
        is_lost = (mean < second) & (n * kl > c * np.log(horizon / 2 / n))
        lost, alive = lost + alive[is_lost].sum(), np.where(is_lost, 0, alive)
        if n * stats.entropy([second, 1 - second], [best, 1 - best]) > 50:
            return lost
