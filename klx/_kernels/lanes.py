"""Operations over the arms of a run, in forms that stay vectorised across runs on a CPU.

Arms lie on the first axis. Any further axes are runs ("lanes"), whether a caller puts them there
or `vmap` does.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Up to this many arms, a chain of selects beats a gather, and a loop over arms is unrolled.
FEW_ARMS = 16

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., object])


def pick(values: ArrayLike, arm: Array) -> Array:
    """values[arm], in each lane."""
    values = jnp.asarray(values)
    if len(values) > FEW_ARMS:
        return jnp.take_along_axis(values, arm[None], 0)[0] if jnp.ndim(arm) else values[arm]
    picked = values[0]
    for other in range(1, len(values)):
        picked = jnp.where(arm == other, values[other], picked)
    return picked


def one_hot(arm: Array, arms: int) -> Array:
    """True at the arm and false at the others, in each lane: `where` on it replaces a scatter."""
    arm = jnp.asarray(arm, jnp.int32)
    return lax.broadcasted_iota(jnp.int32, (arms, *arm.shape), 0) == arm[None]


def lanes_last(function: _Function) -> _Function:
    """Have `vmap` call a function once, with the lanes as a last axis on every array.

    The function must accept such axes, and close over no traced value. Left to itself, `vmap` moves
    the lanes to the front whenever a run's scalar meets its arms, and a CPU is then left to
    vectorise over a handful of arms.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: list[object], *arguments: object) -> tuple[object, object]:
        def to_last(x: Array, has_lanes: bool) -> Array:
            return jnp.moveaxis(x if has_lanes else lax.broadcast(x, (size,)), 0, -1)

        results = wrapped(*jax.tree.map(to_last, arguments, tuple(batched)))
        in_front = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)
        return in_front, jax.tree.map(lambda _: True, results)

    return cast(_Function, wrapped)


@lanes_last
def count_pull(pulls: Array, arm: Array) -> Array:
    """The counts after one more pull of the arm."""
    return pulls + one_hot(arm, len(pulls))


def fold(step: Callable[..., _Value], start: _Value, rows: object) -> _Value:
    """Carry a value through `step(value, row)` for each arm's row in turn."""
    return lax.scan(lambda value, row: (step(value, row), None), start, rows, unroll=FEW_ARMS)[0]


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether the flag is set anywhere, in any lane of any enclosing `vmap`.

    A `cond` or `while_loop` on the result stays a true branch, where `vmap` would run both sides.
    """
    return jnp.any(flag)


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_lane(flag), False


def settled(value: Array) -> Array:
    """The same value, computed once. Whole numbers must be exact in JAX's float dtype.

    On a CPU, XLA copies a chain of cheap operations into each of its users, and into each arm's row
    of them: a generator's output can be computed fifty times a round. It never copies a division,
    and cannot see that this one is by 1. `lax.optimization_barrier` is dropped before that stage.
    """
    real = value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(float)
    return (real / jnp.where(jnp.isnan(real), 2, 1).astype(real.dtype)).astype(value.dtype)
