"""Helpers for lists of test cases."""

import pytest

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
