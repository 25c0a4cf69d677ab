"""Keys, and random words and uniforms straight from a key's generator."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_Value = TypeVar("_Value")
_THREEFRY = "threefry2x32"


def key_of(seed: int) -> Array:
    """Return the key of a seed, whichever generator JAX has been told to use by default."""
    return jax.random.key(seed, impl=_THREEFRY)


def portable(key: Array | np.ndarray) -> Array:
    """Return a typed key whose draws depend neither on the device nor on `vmap`.

    Those of an RBG key do. It begins with the Threefry key of its seed, which takes its place.
    """
    if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if jax.random.key_impl(key) not in ("rbg", "unsafe_rbg"):
            return jnp.asarray(key)
        key = jax.random.key_data(key)
    return jax.random.wrap_key_data(jnp.asarray(key[:2]), impl=_THREEFRY)


def random_bits(key: Array, count: int) -> Array:
    """Draw uint32 words as `jax.random.bits` does by default, whatever JAX's settings."""
    if jax.random.key_impl(key) != _THREEFRY:
        return jax.random.bits(key, (count,), jnp.uint32)
    # Threefry's `bits` would change with jax_threefry_partitionable.
    return jnp.bitwise_xor(*jax.vmap(random_words, (None, 0))(key, jnp.arange(count)))


def random_words(key: Array, index: ArrayLike = 0) -> tuple[Array, Array]:
    """Two random uint32 words for one run of the generator; each index gives fresh ones."""
    data = jax.random.key_data(jax.random.fold_in(key, index))
    return data[0], data[-1]


def uniform(key: Array, index: ArrayLike = 0) -> Array:
    """A uniform draw in (0, 1), from 64 bits: even in float32, P(U < 1e-10) is 1e-10.

    Float32 and float64 draw the same number, but for rounding.
    """
    return uniform_from(*random_words(key, index))


def uniform_from(high: Array, low: Array) -> Array:
    """The uniform whose binary digits are those of two words."""
    value = (high.astype(float) + (low.astype(float) + 0.5) * 2.0**-32) * 2.0**-32
    return jnp.minimum(value, 1 - jnp.finfo(value.dtype).epsneg)


def call_with_key(function: Callable[..., _Value], *arguments: Any) -> _Value:
    """Call a user's function, whose last argument is a Philox key.

    `jax.random.poisson` takes only Threefry keys, so a function that uses it gets one of the same
    words. Every other function keeps the draws of Philox. An error with another cause comes again.
    """
    try:
        return function(*arguments)
    except NotImplementedError:
        key = jax.random.wrap_key_data(jax.random.key_data(arguments[-1]), impl=_THREEFRY)
    return function(*arguments[:-1], key)
