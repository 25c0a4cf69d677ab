"""A ring that keeps the last entries of a stream, on the first axis of each of its arrays."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import lanes_last

# The longest window or delay. A block of runs is narrowed to hold its rings.
LONGEST = 100_000
_Tree = TypeVar("_Tree")


def room_for(count: float) -> int:
    """A power of two above the count, so that near counts share a compiled program."""
    return max(2 ** int(count).bit_length(), 8)


def empty(like: _Tree, room: int) -> _Tree:
    """A ring of zeros, whose entries have these shapes and dtypes."""
    return jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), like)


def pushed(ring: _Tree, entry: _Tree, count: Array | int, age: Array) -> tuple[_Tree, _Tree]:
    """The ring with the entry that follows `count` others, and the entry `age` before that one."""
    last = len(jax.tree.leaves(ring)[0]) - 1
    ring = jax.tree.map(lambda rows, new: put(rows, count & last, new), ring, entry)
    # Read from the ring as it is after the writing, or XLA would copy it whole in every round.
    return ring, jax.tree.map(lambda rows: _get(rows, (count - age) & last), ring)


def _by_lanes(plain: Callable[..., Array], scattered: Callable[..., Array]) -> Callable[..., Array]:
    """`plain`, which under `vmap` keeps the lanes last; `scattered` if their places differ."""
    wrapped = jax.custom_batching.custom_vmap(plain)

    @wrapped.def_vmap
    def rule(
        size: int, batched: list[bool], rows: Array, place: Array, *new: Array
    ) -> tuple[Array, bool]:
        if batched[1]:
            axes = [0 if has_lanes else None for has_lanes in batched]
            return jax.vmap(lanes_last(scattered), axes)(rows, place, *new), True
        arrays = zip((rows, *new), batched[::2], strict=True)
        rows, *last = (
            jnp.moveaxis(x if has_lanes else jax.lax.broadcast(x, (size,)), 0, -1)
            for x, has_lanes in arrays
        )
        return jnp.moveaxis(wrapped(rows, place, *last), -1, 0), True

    return wrapped


def _along(rows: Array, place: Array) -> tuple[Array, ...]:
    """The indices of one row's entries, where `place` has the lanes' axes alone."""
    return place, *jnp.indices(rows.shape[1:], sparse=True)


_SAFE: Any = {"mode": "promise_in_bounds", "unique_indices": True, "wrap_negative_indices": False}
put = _by_lanes(
    lambda rows, place, new: jax.lax.dynamic_update_index_in_dim(rows, new, place, 0),
    lambda rows, place, new: rows.at[_along(rows, place)].set(new, **_SAFE),
)
_get = _by_lanes(
    lambda rows, place: jax.lax.dynamic_index_in_dim(rows, place, keepdims=False),
    lambda rows, place: rows.at[_along(rows, place)].get(**_SAFE),
)


@lanes_last
def entries(rows: Array, places: Array) -> Array:
    """rows[places], in each lane. The rows hold single numbers, and the places have any shape."""
    lanes = jnp.indices(places.shape, sparse=True)[places.ndim - (rows.ndim - 1) :]
    return rows.at[places, *lanes].get(mode="promise_in_bounds", wrap_negative_indices=False)
