"""The least and greatest values of a formula while t and n range over intervals.

The true range always lies inside the one returned, which may be wider. If the formula may be NaN
or divide by 0 in the box, both ends are NaN. Everything works entry by entry, in NumPy or in JAX.
"""

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from klx._checks import Floats
from klx.exploration.parser import Expression


class Interval(NamedTuple):
    low: Floats
    high: Floats


def range_of(
    tree: Expression, t: Interval, n: Interval, points: Mapping[str, object], xp: ModuleType
) -> Interval:
    """Bounds on max(g, 0), which is what a policy uses. `points` has the other names' values."""
    if tree.has_sum:
        return Interval(*[xp.nan * (t.low + n.low)] * 2)
    with np.errstate(all="ignore"):
        low, high = _enclose(tree, {"t": t, "n": n}, points, xp)
    return Interval(xp.maximum(low, 0.0), xp.maximum(high, 0.0))


def _enclose(
    tree: Expression, ranges: Mapping[str, Interval], points: Mapping[str, object], xp: ModuleType
) -> Interval:
    if not tree.names & ranges.keys():
        value = xp.asarray(tree.evaluate(points, xp), float)
        return Interval(value, value)
    if tree.op == "name":
        return ranges[str(tree.value)]
    parts = [_enclose(part, ranges, points, xp) for part in tree.arguments]
    names = [str(place) for place in range(len(parts))]
    alone = Expression(tree.op, tuple(Expression("name", value=name) for name in names))

    def apply(*values: Floats) -> Floats:
        return xp.asarray(alone.evaluate(dict(zip(names, values, strict=True)), xp), float)

    low, high = RULES[tree.op](xp, apply, *parts)
    # Only a range with both infinities can hide inf - inf or 0 × inf between its corners.
    unknown = ~(low <= high) | ((low == -math.inf) & (high == math.inf))
    return Interval(xp.where(unknown, xp.nan, low), xp.where(unknown, xp.nan, high))


_Apply = Callable[..., Floats]


def _hull(xp: ModuleType, *values: Floats) -> Interval:
    return Interval(functools.reduce(xp.minimum, values), functools.reduce(xp.maximum, values))


def _nearest_zero(xp: ModuleType, x: Interval) -> Floats:
    return xp.minimum(xp.maximum(x.low, 0.0), x.high)


def _unless(xp: ModuleType, unknown: Floats, bounds: Interval) -> Interval:
    return Interval(xp.where(unknown, xp.nan, bounds.low), bounds.high)


def _meets_zero(x: Interval) -> Floats:
    return (x.low <= 0) & (x.high >= 0)


def _monotone(*directions: int) -> Callable[..., Interval]:
    """The rule for an operation that rises (1) or falls (-1) with each of its arguments."""

    def rule(xp: ModuleType, apply: _Apply, *parts: Interval) -> Interval:
        ends = [part[::direction] for part, direction in zip(parts, directions, strict=True)]
        return Interval(*(apply(*corner) for corner in zip(*ends, strict=True)))

    return rule


def _corners(xp: ModuleType, apply: _Apply, x: Interval, y: Interval) -> Interval:
    return _hull(xp, *(apply(first, second) for first in x for second in y))


def _quotient(xp: ModuleType, apply: _Apply, x: Interval, y: Interval) -> Interval:
    return _unless(xp, _meets_zero(y), _corners(xp, apply, x, y))


def _power(xp: ModuleType, apply: _Apply, x: Interval, y: Interval) -> Interval:
    bounds = _hull(xp, *_corners(xp, apply, x, y), apply(_nearest_zero(xp, x), y.low))
    # A negative base needs one whole exponent, and a negative exponent has a pole at 0.
    return _unless(xp, ((x.low < 0) & (y.low < y.high)) | ((y.low < 0) & _meets_zero(x)), bounds)


def _absolute(xp: ModuleType, apply: _Apply, x: Interval) -> Interval:
    return _hull(xp, apply(x.low), apply(x.high), apply(_nearest_zero(xp, x)))


def _wave(crest: float) -> Callable[..., Interval]:
    """The rule for a sine or a cosine that is 1 at `crest`."""

    def rule(xp: ModuleType, apply: _Apply, x: Interval) -> Interval:
        low, high = _hull(xp, apply(x.low), apply(x.high))
        first, last = ((end - crest) / math.tau for end in x)
        rounding = max(4 * float(xp.finfo(low.dtype).eps), 1e-15) * (
            1 + xp.abs(first) + xp.abs(last)
        )

        def meets(turn: float) -> Floats:
            return (xp.ceil(first - turn - rounding) <= last - turn + rounding) & (low <= high)

        return Interval(xp.where(meets(0.5), -1.0, low), xp.where(meets(0.0), 1.0, high))

    return rule


def _choice(xp: ModuleType, apply: _Apply, test: Interval, x: Interval, y: Interval) -> Interval:
    either, undecided = _hull(xp, *x, *y), _meets_zero(test) & (test.low < test.high)
    return Interval(
        *(
            xp.where(undecided, both, apply(test.low, if_true, if_false))
            for both, if_true, if_false in zip(either, x, y, strict=True)
        )
    )


_RISING = ("log", "logp", "log2", "log10", "log1p", "exp", "sqrt", "floor", "ceil", "tanh")

# For each operation of the parser: its range, from the operation and its arguments' ranges.
RULES: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys(_RISING, _monotone(1)),
    **dict.fromkeys(("+", "min", "max"), _monotone(1, 1)),
    **dict.fromkeys(("-", ">", ">="), _monotone(1, -1)),
    **dict.fromkeys(("<", "<="), _monotone(-1, 1)),
    "negative": _monotone(-1),
    "*": _corners,
    "/": _quotient,
    "^": _power,
    "abs": _absolute,
    "sin": _wave(math.pi / 2),
    "cos": _wave(0.0),
    "where": _choice,
}
