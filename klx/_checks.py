"""Refusals of bad input, made on the host in one line that names the cause."""

import difflib
import numbers
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NoReturn, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from klx._errors import InputError

# Floats as a leaf holds them: in NumPy's float64 if the host can see them, and else traced.
Floats = np.ndarray | jax.Array
_Tree = TypeVar("_Tree")


def is_traced(tree: object) -> bool:
    """Say whether any leaf is a tracer, whose value the host cannot see."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def library_for(tree: object) -> ModuleType:
    """Choose JAX for traced numbers, and else NumPy, which keeps their float64 digits."""
    return jax.numpy if is_traced(tree) else np


def as_floats(value: object, what: str) -> Floats:
    """Return numbers as one floating leaf, so that 2 and 2.0 share a trace.

    Concrete numbers stay on the host in float64: they keep their digits whatever JAX's dtype is
    when they are used.
    """
    if is_traced(value):
        return jax.numpy.asarray(value, dtype=float)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} must be numbers in rows of equal length") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numeric, not {quote(value)}")
    return array.astype(np.float64)[()]


def require(value: object, holds: Callable[[np.ndarray], ArrayLike], rule: str) -> None:
    """Refuse a concrete array unless `holds` is true of every entry; traced arrays pass."""
    if is_traced(value):
        return
    array = np.asarray(value)
    broken = ~np.asarray(holds(array))
    if broken.any():
        raise InputError(f"{rule}, but got {array[broken].flat[0]:.15g}")


def positive(value: object, what: str) -> Floats:
    """Return `as_floats(value)`, refusing entries that are not positive and finite."""
    floats = as_floats(value, what)
    require(floats, lambda x: np.isfinite(x) & (x > 0), f"{what} must be positive and finite")
    return floats


def whole_number(value: object, what: str, least: int, most: int) -> int:
    """Return a count as an int: 1e4 will do, 2.5 and a tracer will not."""
    if is_traced(value):
        raise InputError(f"{what} fixes array shapes, so it cannot be traced: make it static")
    number = value.item() if isinstance(value, Floats) and value.shape == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or number % 1 != 0:
        raise InputError(f"{what} must be a whole number, not {quote(value)}")
    count = int(number)  # type: ignore[call-overload]
    if not least <= count <= most:
        shown = f"{count:,}" if abs(count) < 10**18 else "a number of over 18 digits"
        raise InputError(f"{what} must be between {least:,} and {most:,}, but got {shown}")
    return count


def quote(value: object, width: int = 60) -> str:
    """Quote a user's text for a message: short, on one line, control characters escaped."""
    text = " ".join(repr(value).split())
    return text if len(text) <= width else text[: width - 3] + "..."


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that is not known, suggesting the nearest that is."""
    names = list(known)
    nearest = difflib.get_close_matches(name[:100], names, n=1, cutoff=0.5)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {quote(name)}: {advice}")


@jax.custom_jvp
def no_gradient(tree: _Tree) -> _Tree:
    """Return the tree as it is, but raise if it is differentiated."""
    return tree


@no_gradient.defjvp
def _refuse_gradient(*_: object) -> NoReturn:
    raise InputError(
        "regret is a step function of a policy's numbers and of the rewards, so differentiating a "
        "run would give 0: klx.expected_regret has slopes in the fields of a policy and of arms"
    )


def traced_count(value: object, what: str) -> Floats:
    """Return traced numbers as int32, with -1 for any that is not whole. They have no slope."""

    def refuse(*_: object) -> NoReturn:
        raise InputError(f"regret has no slope in {what}, a whole number: sweep it in a grid")

    held = jax.custom_jvp(lambda x: x)
    held.defjvp(refuse)
    counts = held(jax.numpy.asarray(value))
    return jax.numpy.where(counts % 1 == 0, counts.astype(np.int32), -1)
