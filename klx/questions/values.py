"""Check the plain values of a spec's keys: numbers, counts and lists."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx.specs.syntax import Numbers


def is_list(value: object) -> bool:
    is_vector = isinstance(value, np.ndarray | jax.Array) and value.ndim > 0
    return is_vector or isinstance(value, list | tuple | range)


def listed(value: Any) -> Sequence[object]:
    """Return a list as it is, and put anything else in one."""
    return value if is_list(value) else [value]


def real(value: object, what: str) -> float:
    """Return a finite number, which may be given as text such as "1/20", or raise."""
    if isinstance(value, str):
        value = Numbers.one(value, what).at({})
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ()
    number = np.asarray(value).item() if is_scalar else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not abs(number) < 1e300:
        raise InputError(f"{what} must be a finite number, not {quote(value)}")
    return float(number)


def count(value: object, what: str, least: int, most: int = 10**18) -> int:
    """Return a whole number in a range, which may be given as text, or raise."""
    return whole_number(real(value, what) if isinstance(value, str) else value, what, least, most)
