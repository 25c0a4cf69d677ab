"""Each arm's moments over the last rounds, at a cost per round that no length changes.

Nothing is ever subtracted from a sum, since a large reward would leave its rounding behind. Time is
cut into cycles of the window's length, as in a queue made of two stacks. When a cycle ends, one
pass backwards gives each of its rewards a *tail*: the sums of the same arm's later rewards in that
cycle. When the reward leaves the window, its tail is what remains.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import fold, lanes_last, one_hot, pick
from klx._kernels.moments import Moments, added, moved_squares
from klx._numerics import Sum

_State = TypeVar("_State")


class Pulls(NamedTuple):
    """Arms and their rewards. An arm of -1 marks an empty place."""

    arms: Array
    rewards: Array


class Tail(NamedTuple):
    total: Array
    squares: Array


class Window(NamedTuple):
    """The rounds that are remembered. Each has as many places as a round can have rewards."""

    length: Array
    slot: Array  # the number of the current round within its cycle; -1 before the first round
    filled: Array  # the rewards of the current round; it stays above `places` after an overflow
    current: Pulls  # (places,)
    ring: Pulls  # (room × places,)
    tails: Tail  # (room × places,)
    old: tuple[Array, Array, Tail]  # the pulls, origins and sums that remain of the last cycle
    new: Moments  # of the current cycle

    @property
    def places(self) -> int:
        return len(self.current.arms)


def empty_window(arms: int, length: Array, room: int, places: int) -> Window:
    """Make a window of `length` rounds, which is at most `room`."""

    def nothing(size: int) -> Pulls:
        return Pulls(jnp.full(size, -1, jnp.int32), jnp.zeros(size))

    pulls, zeros, size = jnp.zeros(arms, jnp.int32), jnp.zeros(arms), room * places
    return Window(
        length=jnp.clip(length, 1, room),
        slot=jnp.int32(-1),
        filled=jnp.int32(0),
        current=nothing(places),
        ring=nothing(size),
        tails=Tail(jnp.zeros(size), jnp.zeros(size)),
        old=(pulls, zeros, Tail(zeros, zeros)),
        new=Moments(pulls, Sum(zeros, zeros), zeros, Sum(zeros, zeros)),
    )


@lanes_last
def pushed(window: Window, arm: Array, reward: Array, opens_round: Array) -> tuple[Window, Pulls]:
    """Add a reward, or none if the arm is -1. Also give the pulls that have left the window."""
    # A round is written to the ring one call late, so that every read follows the write.
    # Otherwise XLA would copy the whole ring in every round.
    here = _indices(window, window.slot)
    ring = jax.tree.map(
        lambda rows, new: rows.at[here].set(new, mode="promise_in_bounds", unique_indices=True),
        window.ring,
        window.current,
    )
    slot = window.slot + opens_round
    is_over = slot >= window.length
    window = _next_cycle(window._replace(ring=ring, slot=jnp.where(is_over, 0, slot)), is_over)

    here = _indices(window, window.slot)
    leaving, tails = jax.tree.map(
        lambda rows: rows.at[here].get(mode="promise_in_bounds"), (ring, window.tails)
    )
    leaving = leaving._replace(arms=jnp.where(opens_round[None], leaving.arms, -1))
    old = fold(_without, window.old, (leaving.arms, tails))

    filled = jnp.where(opens_round & (window.filled <= window.places), 0, window.filled)
    is_free = one_hot(filled, window.places)
    current = Pulls(
        jnp.where(is_free, arm[None], jnp.where(opens_round[None], -1, window.current.arms)),
        jnp.where(is_free, reward[None], window.current.rewards),
    )
    new = added(window.new, arm, reward)
    return window._replace(filled=filled + (arm >= 0), current=current, old=old, new=new), leaving


@lanes_last
def moments_in(old: tuple[Array, Array, Tail], new: Moments) -> Moments:
    """Join what remains of the last cycle to the current one."""
    pulls, old_origin, (total, squares) = old
    origin = jnp.where(new.pulls > 0, new.origin, old_origin)
    squares = moved_squares(pulls.astype(total.dtype), total, squares, old_origin, origin)
    sums = Sum(new.sums.total + total, new.sums.error)
    return Moments(
        new.pulls + pulls, sums, origin, Sum(new.squares.total + squares, new.squares.error)
    )


def without_rings(state: _State) -> _State:
    """Drop from a state the long arrays of any window, which only `update` reads."""

    def is_window(part: object) -> bool:
        return isinstance(part, Window)

    return jax.tree.map(
        lambda x: x._replace(ring=None, tails=None) if is_window(x) else x, state, is_leaf=is_window
    )


def _indices(window: Window, slot: Array) -> tuple[Array, ...]:
    """Index the places of one round, in each lane."""
    place, *lanes = jnp.indices(window.current.arms.shape, jnp.int32, sparse=True)
    first = jnp.clip(slot * window.places, 0, len(window.ring.arms) - window.places)
    return first[None] + place, *lanes


def _without(old: tuple[Array, Array, Tail], row: tuple[Array, Tail]) -> tuple[Array, Array, Tail]:
    (pulls, origin, sums), (arm, tail) = old, row
    own = one_hot(arm, len(pulls))
    return pulls - own, origin, jax.tree.map(lambda x, y: jnp.where(own, x[None], y), tail, sums)


def _next_cycle(window: Window, is_over: Array) -> Window:
    """In the lanes whose cycle is over, work out its tails, and make it the old cycle."""

    end = jnp.max(jnp.where(is_over, window.length, 0)) * window.places
    nothing = jax.tree.map(jnp.zeros_like, window.new)

    def backwards(tails: Array, read: Callable[[Moments], Sum]) -> tuple[Moments, Array]:
        def step(carry: tuple[Array, Moments, Array]) -> tuple[Array, Moments, Array]:
            place, later, tails = carry[0] - 1, *carry[1:]
            arm, reward, tail = (
                lax.dynamic_index_in_dim(rows, place, 0, False) for rows in (*window.ring, tails)
            )
            tail = jnp.where(is_over, pick(read(later).total, arm), tail)
            tails = lax.dynamic_update_index_in_dim(tails, tail, place, 0)
            return place, added(later, arm, reward), tails

        return lax.while_loop(lambda x: x[0] > 0, step, (end, nothing, tails))[1:]

    # Two passes, so that XLA can drop the second for a policy that reads no variance.
    first, totals = backwards(window.tails.total, lambda x: x.sums)
    second, squares = backwards(window.tails.squares, lambda x: x.squares)
    old, new = jax.tree.map(
        lambda then, otherwise: jnp.where(is_over[None], then, otherwise),
        ((first.pulls, second.origin, Tail(first.sums.total, second.squares.total)), nothing),
        (window.old, window.new),
    )
    return window._replace(tails=Tail(totals, squares), old=old, new=new)
