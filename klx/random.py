"""Beta, gamma and Dirichlet draws, for policies that need some in every round.

They are called as those of `jax.random` are, and have the same laws, but they are many times faster
when runs are played side by side. They give other numbers for the same key, and have no gradient.
A parameter that is negative or not finite is refused; if it is traced, its draw is NaN.
"""

from collections.abc import Sequence
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from klx._checks import as_floats, require
from klx._errors import InputError
from klx._kernels import sampling
from klx._kernels.betas import beta_odds
from klx._kernels.over_arms import largest, once, total
from klx._pytree import Range
from klx._random import portable

__all__ = ["beta", "dirichlet", "gamma"]


def beta(
    key: Array,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Draw from Beta(a, b), whose mean is a / (a + b).

    Args:
        key: One JAX random key.
        a: The first parameter.
        b: The second parameter.
        shape: The shape of the result, to which a and b must broadcast. By default it is theirs.
        dtype: The result's floating dtype. By default it is JAX's.

    Returns:
        Independent draws.

    Examples:
        >>> draws = beta(jax.random.key(0), jnp.array([900, 2]), jnp.array([100, 800]))
        >>> print(*(f"{x:.1f}" for x in draws))
        0.9 0.0
    """
    shape = jnp.broadcast_shapes(jnp.shape(a), jnp.shape(b)) if shape is None else shape
    draws = _betas(portable(key), _parameter(a, "a", shape), _parameter(b, "b", shape))
    return jnp.asarray(draws, dtype)


def gamma(
    key: Array, a: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Draw from the gamma law with the mean a and the scale 1.

    Args:
        key: One JAX random key.
        a: The law's shape parameter. Where it is 0, so is the draw.
        shape: The shape of the result, to which a must broadcast. By default it is that of a.
        dtype: The result's floating dtype. By default it is JAX's.

    Returns:
        Independent draws.

    Examples:
        >>> print(f"{gamma(jax.random.key(0), 3.0, (10_000,)).mean():.1f}")
        3.0
    """
    a = _parameter(a, "a", jnp.shape(a) if shape is None else shape)
    return jnp.asarray(_gammas(portable(key), a), dtype)


def dirichlet(
    key: Array, alpha: ArrayLike, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Draw weights that sum to 1 from the Dirichlet law, whose mean is alpha / sum(alpha).

    Args:
        key: One JAX random key.
        alpha: The concentrations, on the last axis. Where one is 0, so is the weight.
        shape: The shape of the result without its last axis. By default it is that of alpha.
        dtype: The result's floating dtype. By default it is JAX's.

    Returns:
        Independent vectors of weights, on the last axis.

    Examples:
        >>> print(*(f"{x:.1f}" for x in dirichlet(jax.random.key(0), jnp.array([7e3, 0, 3e3]))))
        0.7 0.0 0.3
    """
    if not jnp.ndim(alpha):
        raise InputError("alpha must have an axis of concentrations, but it is one number")
    *own, size = jnp.shape(alpha)
    alpha = _parameter(alpha, "alpha", (*(own if shape is None else shape), size))
    return jnp.asarray(_weights(portable(key), alpha), dtype)


def _parameter(value: ArrayLike, name: str, shape: Sequence[int]) -> Array:
    floats, allowed = as_floats(value, name), Range(0)
    require(floats, allowed.holds, f"{name} must be {allowed}")
    floats = _without_gradient(jnp.asarray(floats, float))
    return jnp.broadcast_to(jnp.where(allowed.holds(floats), floats, jnp.nan), shape)


@jax.custom_jvp
def _without_gradient(value: Array) -> Array:
    return value


@_without_gradient.defjvp
def _refuse_gradient(*_: object) -> NoReturn:
    raise InputError("the draws of klx.random have no gradient: use those of jax.random")


@jax.jit
def _betas(key: Array, a: Array, b: Array) -> Array:
    if not a.size:
        return a
    shape, a, b = a.shape, a.ravel(), b.ravel()
    top, bottom = sampling.log_shrinkage(key, jnp.concatenate([a, b])).reshape(2, -1)
    odds = beta_odds(key, a + (a < 1), b + (b < 1)) * jnp.exp(top - bottom)
    return jnp.where(odds < 1, odds / (1 + odds), 1 - 1 / (1 + odds)).reshape(shape)


@jax.jit
def _gammas(key: Array, a: Array) -> Array:
    return sampling.any_gammas(key, a.ravel()).reshape(a.shape) if a.size else a


@jax.jit
def _weights(key: Array, alpha: Array) -> Array:
    if not alpha.size:
        return alpha
    alpha = jnp.moveaxis(alpha, -1, 0)
    draws = sampling.gammas(key, (alpha + (alpha < 1)).ravel()).reshape(alpha.shape)
    # Tiny concentrations give gamma draws that underflow, but only their ratios matter.
    logs = sampling.log_shrinkage(key, alpha.ravel()).reshape(alpha.shape)
    draws = once(draws * jnp.exp(logs - largest(logs)[None]))
    return jnp.moveaxis(draws / total(draws)[None], 0, -1)
