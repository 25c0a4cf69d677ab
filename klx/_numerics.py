"""Small pieces of floating-point care that several layers share."""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._pytree import pytree

_Arguments = ParamSpec("_Arguments")
_Tree = TypeVar("_Tree")


def tolerant(function: Callable[_Arguments, _Tree]) -> Callable[_Arguments, _Tree]:
    """Hide a function's inner steps from JAX's debugging flags and from NumPy's warnings.

    klx's formulas broadcast across ranks, and meet NaN and infinity in branches that they drop.
    """

    @functools.wraps(function)
    @np.errstate(all="ignore")
    def call(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Tree:
        with jax.debug_nans(False), jax.debug_infs(False), jax.numpy_rank_promotion("allow"):
            result = function(*arguments, **named)
        watched = jax.debug_nans.value or jax.debug_infs.value
        return jax.tree.map(jnp.copy, result) if watched else result

    return call


def broadcast_floats(*values: ArrayLike) -> list[Array]:
    """Return the values as arrays of one floating dtype and one shape."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.result_type(float, *arrays)
    return jnp.broadcast_arrays(*(array.astype(dtype) for array in arrays))


def select(flag: ArrayLike, then: _Tree, otherwise: _Tree) -> _Tree:
    """`jnp.where` on every leaf of two pytrees."""
    return jax.tree.map(functools.partial(jnp.where, flag), then, otherwise)


def steep(like: Array) -> float:
    """Return the number that stands for an infinite slope: 9e18 in float32, 7e153 in float64.

    It is finite so that a zero tangent or cotangent times it is 0, where infinity would give NaN.
    """
    return float(jnp.finfo(like.dtype).tiny) ** -0.5


def log1p(x: Array) -> Array:
    """log(1 + x) for x >= 0. On a CPU, XLA's own is twice the work, and scalar in float64."""
    info = jnp.finfo(x.dtype)
    capped = jnp.minimum(x, 2.0 ** (info.maxexp - 3))
    # 1 + x = 2^k (1 + f), with 1 + f within a factor √2 of 1.
    bits = lax.bitcast_convert_type((1 + capped) * math.sqrt(2), f"int{info.bits}")
    k = (bits >> info.nmant) - (info.maxexp - 1)
    scale = _halved(k, x.dtype)
    f = capped * scale + (scale - 1)
    twice = f / (1 + f / 2)  # log(1 + f) = 2 atanh(twice / 2); the half alone could underflow
    tail = atanh_tail(twice / 2, terms=4 if info.bits <= 32 else 10)
    return jnp.where(x == jnp.inf, x, k.astype(x.dtype) * math.log(2) + twice * (1 + tail))


def decay(u: Array) -> tuple[Array, Array]:
    """exp(-u) and 1 - exp(-u) for u >= 0, from one short series where XLA's `expm1` has two."""
    info = jnp.finfo(u.dtype)
    capped = jnp.minimum(u, -info.minexp * math.log(2))
    k = jnp.floor(capped * (1 / math.log(2)) + 0.5)
    rest, excess = k * math.log(2) - capped, jnp.zeros_like(u)
    for power in range(7 if info.bits <= 32 else 13, 0, -1):
        excess = (excess + 1 / math.factorial(power)) * rest
    scale = _halved(k.astype(f"int{info.bits}"), u.dtype)
    return scale + scale * excess, (1 - scale) - scale * excess


def inverse_expm1(u: Array) -> Array:
    """1 / (exp(u) - 1) for u >= 0."""
    kept, lost = decay(u)
    return kept / lost


def _halved(times: Array, dtype: np.dtype) -> Array:
    """2^-times, written straight into a float's exponent."""
    info = jnp.finfo(dtype)
    return lax.bitcast_convert_type((info.maxexp - 1 - times) << info.nmant, dtype)


def atanh_tail(v: Array, terms: int) -> Array:
    """atanh(v) / v - 1, by that many terms of its series."""
    tail = jnp.zeros_like(v)
    for k in range(terms, 0, -1):
        tail = (tail + 1 / (2 * k + 1)) * (v * v)
    return tail


@pytree
class Sum:
    """A running sum that does not drift: `error` keeps what rounding dropped (Kahan)."""

    total: Array
    error: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Sum":
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def less(self, n: Array, x: Array) -> Array:
        """The sum less n x, with no rounding of the product: each factor is cut in two (Dekker)."""
        info = jnp.finfo(x.dtype)
        n_top, x_top = (lax.reduce_precision(y, info.nexp, (info.nmant - 1) // 2) for y in (n, x))
        rest = self.total - n_top * x_top - n_top * (x - x_top) - (n - n_top) * x_top
        return rest - (n - n_top) * (x - x_top) - self.error

    def add(self, term: ArrayLike, where: ArrayLike = True) -> "Sum":
        corrected = term - self.error
        total = self.total + corrected
        error = (total - self.total) - corrected
        return Sum(jnp.where(where, total, self.total), jnp.where(where, error, self.error))
