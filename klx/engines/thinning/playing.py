"""Play a block of runs by thinning.

Each run has its own clock, as in strides. A *turn* gathers a group of runs that are alike: either
all in ordinary rounds, or all in waits. How the work is cut up changes only its cost.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from klx._kernels.lanes import any_lane, one_hot, pick, settled
from klx._numerics import Sum, select
from klx._random import random_words
from klx.engines.block import Block
from klx.engines.counts import Counts, Runs, kept_of
from klx.engines.recorders import Kept, Recorder
from klx.engines.strides.pace import Pace
from klx.engines.strides.pool import furthest_behind, put_back
from klx.engines.thinning.waits import Thinned, Wait, drawn_arm, next_wait
from klx.environments.streams import Streams
from klx.policies.posterior import Thompson, ThompsonState
from klx.policies.statistics import Statistics

# Bursts, or ordinary rounds, go on until the runs have stood idle for so many of them on average.
_BURST_PATIENCE, _ROUND_PATIENCE = 0.6, 3
# A turn ends early once under this share of its runs can go on.
_BUSY_SHARE = 0.8


class _Lanes(NamedTuple):
    counts: Counts
    wait: Wait
    reached: Array  # how many of the times each run has reached

    @property
    def are_ordinary(self) -> Array:
        return self.wait.leader < 0


# The pulls and the sums at the kept times, each (lanes, times, arms).
_Kept = tuple[Array, Array]


def play_thinning(block: Block, recorder: Recorder, times: Array, pace: Pace) -> Kept:
    """Play a block to each of the times."""
    runs, width = Runs(block), pace.group_of(block.lanes)

    def are_playing(lanes: _Lanes) -> Array:
        return lanes.counts.ok & (lanes.reached < len(times))

    def turn(state: tuple[_Lanes, _Kept]) -> tuple[_Lanes, _Kept]:
        pool, playing = state[0], are_playing(state[0])
        count = (playing & pool.are_ordinary).sum()
        is_ordinary = (count >= width) | (2 * count >= playing.sum())
        behind = 4 + jnp.log((times[-1] + 1.0) / (pool.counts.t + 1.0))
        behind = jnp.where(playing, jnp.where(pool.are_ordinary == is_ordinary, behind, 2), 0)
        places = furthest_behind(settled(behind), width)

        lanes = jax.tree.map(lambda leaf: leaf[..., places], pool)
        stop = times[jnp.minimum(lanes.reached, len(times) - 1)]
        lanes = _play_turn(Runs(block.take(places)), pace, lanes, stop, is_ordinary)

        # Every run writes, but only one that has reached the time moves on from that place.
        def keep(kept: Array, new: Array) -> Array:
            return kept.at[places, lanes.reached].set(new.T, unique_indices=True, mode="drop")

        kept = jax.tree.map(keep, state[1], (lanes.counts.pulls, lanes.counts.sums.total))
        lanes = lanes._replace(reached=lanes.reached + (lanes.counts.t == stop))
        return put_back(pool, places, lanes), kept

    def read(pulls: Array, totals: Array) -> tuple[object, Array]:
        return runs.read(recorder, last.counts._replace(pulls=pulls.T, sums=Sum(*[totals.T] * 2)))

    zeros, shape = jnp.zeros(block.lanes, jnp.int32), (block.lanes, len(times), runs.arms)
    first = _Lanes(runs.start()._replace(t=zeros), Wait.ordinary(zeros), zeros)
    start = first, (jnp.zeros(shape, jnp.int32), jnp.zeros(shape))
    last, kept = lax.while_loop(lambda state: any_lane(are_playing(state[0])), turn, start)
    return kept_of(last.counts, jax.vmap(read, 1)(*kept))


def by_rounds(block: Block) -> Block:
    """The block whose runs in the plain loop are those that this one has by thinning."""
    return block._replace(policy=Thinned(cast(Thompson, block.policy)))


def _play_turn(runs: Runs, pace: Pace, first: _Lanes, stop: Array, is_ordinary: Array) -> _Lanes:
    """Play cycles: cross the waits by bursts, play the rounds that draw, and draw new waits."""

    def cycle(state: tuple[Array, _Lanes]) -> tuple[Array, _Lanes]:
        now, wait, reached = state[1]

        def burst(now: Counts, ready: Array) -> Counts:
            most = jnp.where(ready, jnp.minimum(wait.end - 1, stop) - now.t, 0)
            return _burst(runs, now, wait, most, pace.burst)

        def draw(now: Counts, ready: Array) -> Counts:
            return select(ready, runs.pull(now, runs.block.each(_drawn_arm, now, wait))[0], now)

        def holds(now: Counts) -> Array:
            return wait.holds(now.t, now.pulls, now.sums.total)

        def ready_to(draws: bool) -> Callable[[Counts], Array]:
            return lambda now: playing(now) & holds(now) & (wait.draws_at(now.t) == draws)

        # Waits get no burst in an ordinary turn, and ordinary rounds one step in any other.
        count = playing(now).sum()
        now = _repeat(burst, ready_to(False), now, count, ~is_ordinary * _BURST_PATIENCE)
        now = _repeat(draw, ready_to(True), now, count, is_ordinary * _ROUND_PATIENCE + 1e-9)
        wait = select(holds(now), wait, runs.block.each(_next_wait, now))
        return state[0] + 1, _Lanes(now, wait, reached)

    def playing(now: Counts) -> Array:
        return now.ok & (now.t < stop)

    def busy(lanes: _Lanes) -> Array:
        return (playing(lanes.counts) & (lanes.are_ordinary == is_ordinary)).sum()

    def goes_on(state: tuple[Array, _Lanes]) -> Array:
        return any_lane((state[0] < pace.turn) & (busy(state[1]) > _BUSY_SHARE * busy(first)))

    return lax.while_loop(goes_on, cycle, (jnp.int32(0), first))[1]


def _repeat(
    step: Callable[[Counts, Array], Counts],
    are_ready: Callable[[Counts], Array],
    start: Counts,
    playing: Array,
    patience: ArrayLike,
) -> Counts:
    """Take steps in the lanes that are ready, until those playing have idled for long enough."""

    def once(state: tuple[Counts, Array, Array]) -> tuple[Counts, Array, Array]:
        ready = are_ready(now := step(*state[:2]))
        return now, ready, state[2] + playing - ready.sum()

    def goes_on(state: tuple[Counts, Array, Array]) -> Array:
        return any_lane(state[1] & (state[2] < patience * playing))

    return lax.while_loop(goes_on, once, (start, are_ready(start), jnp.zeros_like(playing)))[0]


def _next_wait(policy: Thompson, _: object, streams: Streams, now: Counts) -> Wait:
    return next_wait(policy, _state(streams, now))


def _drawn_arm(policy: Thompson, _: object, streams: Streams, now: Counts, wait: Wait) -> Array:
    return drawn_arm(policy, _state(streams, now), wait, streams.for_round(now.t))


def _state(streams: Streams, now: Counts) -> ThompsonState:
    """The policy's state in one run. It reads neither the horizon nor the squares."""
    statistics = Statistics(now.t, now.t, now.pulls, now.sums, now.sums.total, now.sums)
    return ThompsonState(statistics, random_words(streams.for_policy()))


def _burst(runs: Runs, now: Counts, wait: Wait, most: Array, burst: int) -> Counts:
    """Pull each leader until its mean is below its floor, but at most so many times."""
    arm = jnp.maximum(wait.leader, 0)
    earlier, start = jax.tree.map(lambda x: settled(pick(x, arm)), (now.pulls, now.sums))
    draw = jax.vmap(lambda more: runs.reward(arm, earlier + more))
    rewards = settled(draw(jnp.arange(burst, dtype=jnp.int32)))

    def added(sums: Sum, reward: Array, where: Array | bool = True) -> Sum:
        if runs.is_binary:
            return Sum(sums.total + jnp.where(where, reward, 0), sums.error)
        return sums.add(reward, where)

    # This is the very test of `Wait.holds`, so that it rounds alike wherever a burst begins.
    sums, taken, n = start, jnp.full_like(wait.floor, burst), earlier.astype(float)
    for place, reward in enumerate(rewards[:-1], 1):
        sums = added(sums, reward)
        taken = jnp.minimum(taken, jnp.where(sums.total >= wait.floor * (n + place), burst, place))
    sums, taken = start, settled(jnp.minimum(taken, most))
    for place, reward in enumerate(rewards):
        sums = added(sums, reward, place < taken)
    leads, taken = one_hot(arm, runs.arms), taken.astype(jnp.int32)
    sums = select(leads, jax.tree.map(settled, sums), now.sums)
    return Counts(now.t + taken, now.pulls + jnp.where(leads, taken, 0), sums, now.ok)
