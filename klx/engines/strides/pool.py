"""Play a block of runs by strides where they pay, and round by round elsewhere.

Each run has its own clock. In each *turn*, the group of runs that are furthest behind plays a few
cycles, so that lanes stay busy however much the runs' strides differ.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import any_lane, one_hot, pick, settled
from klx._numerics import Sum, select
from klx.engines import one_solve
from klx.engines.block import Block
from klx.engines.counts import Counts, Runs, in_first_lane, kept_of
from klx.engines.recorders import Kept, Recorder
from klx.engines.strides.pace import Pace
from klx.engines.strides.rewards import LONGEST, Burst, Leader, Row, Table, table_of
from klx.engines.strides.survey import ByBox, ByFloor, Striding

# Strides are not tried before this many rounds for each arm, nor over fewer rounds than this.
_SHORTEST = 128
# After strides have failed to pay, rounds are played for this many times the time that was lost;
# but strides grow longer with t, so they are tried again by the time that it has doubled.
_BACK_OFF = 16
_GRADES = 32
_Tree = TypeVar("_Tree")


class Progress(NamedTuple):
    """How a block has been played so far."""

    rounds: Array  # one at a time
    turns: Array
    retry: Array  # the time at which strides are next tried


def play_strides(
    block: Block, recorder: Recorder, times: Array, pace: Pace
) -> tuple[Kept, Progress]:
    """Play a block to each of the times."""
    policy = in_first_lane(block.policy, block.policy_axes)
    way = ByFloor if one_solve.serves(policy, block.environment) else ByBox
    runs, table, times = way(block), None, jnp.asarray(times, jnp.int32)
    if pace.table_runs:
        table = table_of(way(block.take(jnp.arange(pace.table_runs))), pace.table_pulls)

    def advance(now: Counts, progress: Progress, stop: Array) -> tuple[Counts, Progress]:
        """Try strides, if it is time to. Then play by rounds until it is time again."""
        is_time = (now.t >= progress.retry) & (stop - now.t >= _SHORTEST)
        # Strides that fail are played again by rounds, so they go at most half as far again.
        goal = jnp.where(stop - now.t > now.t // 2 + _SHORTEST, now.t + now.t // 2, stop)
        goal = jnp.where(is_time, goal, now.t)
        now, turns = stride_until(runs, pace, table, now, goal)
        pause = jnp.clip(_BACK_OFF * turn_cost(runs, pace) * turns, now.t / 8, now.t)
        later = now.t + jnp.minimum(pause.astype(jnp.int32), times[-1] - now.t)
        retry = jnp.where(now.t < goal, later, progress.retry)
        end = jnp.where(now.t < retry, jnp.minimum(retry, stop), jnp.where(is_time, now.t, stop))
        progress = Progress(progress.rounds + end - now.t, progress.turns + turns, retry)
        return runs.rounds_until(now, end), progress

    def until(
        state: tuple[Counts, Progress], stop: Array
    ) -> tuple[tuple[Counts, Progress], tuple[object, Array]]:
        state = lax.while_loop(lambda x: x[0].t < stop, lambda x: advance(*x, stop), state)
        return state, runs.read(recorder, state[0])

    first = runs.start(), Progress(*map(jnp.int32, (0, 0, _SHORTEST * runs.arms)))
    (last, progress), read = lax.scan(until, first, times)
    return kept_of(last, read), progress


class _Striders(NamedTuple):
    counts: Counts
    reach: Array  # from which the survey guesses its next window


def stride_until(
    runs: Striding, pace: Pace, table: Table | None, start: Counts, stop: Array
) -> tuple[Counts, Array]:
    """The runs at `stop`, or as they were if strides do not pay; and the turns that were played."""
    lanes, span = runs.block.lanes, (stop - start.t).astype(float)
    width, longest = pace.group_of(lanes), LONGEST if table else pace.burst
    cost = turn_cost(runs, pace)

    def left(now: Counts) -> Array:
        return jnp.where(now.ok, stop - now.t, 0).astype(float)

    def cycle(group: Striding, places: Array, striders: _Striders) -> _Striders:
        now, reach = striders
        now = group.single_rounds(now, stop)
        chosen, certify = group.survey(now)
        arm, ok = jnp.maximum(chosen, 0), now.ok & ((chosen >= 0) | (now.t == stop))
        kept = now.pulls.astype(float), now.sums, now.squares
        leader = Leader(*jax.tree.map(lambda x: settled(pick(x, arm)), kept))
        row = places % max(pace.table_runs, 1) * runs.arms + arm
        rewards = Row(table, row, leader) if table else Burst(group, arm, leader, pace.burst)
        box = certify(rewards.range, reach, jnp.minimum(left(now), longest))
        taken, sums, squares = rewards.stride(box)
        taken, leads = taken.astype(jnp.int32), one_hot(arm, runs.arms)
        sums, squares = select(leads, (sums, squares), (now.sums, now.squares))
        sums = Sum(sums.total, now.sums.error) if runs.is_binary else sums
        pulls = now.pulls + jnp.where(leads, taken, 0)
        return _Striders(Counts(now.t + taken, pulls, sums, ok, squares), box.reach)

    @jax.named_scope("cycles")
    def play(group: Striding, places: Array, striders: _Striders) -> _Striders:
        return lax.fori_loop(0, pace.turn, lambda _, x: cycle(group, places, x), striders)

    def turn(state: tuple[_Striders, Array]) -> tuple[_Striders, Array]:
        pool, turns = state
        if width == lanes:
            return play(runs, jnp.arange(lanes, dtype=jnp.int32), pool), turns + 1
        places = furthest_behind(left(pool.counts), width)
        before = jax.tree.map(lambda leaf: leaf[..., places], pool)
        after = play(type(runs)(runs.block.take(places)), places, before)
        return put_back(pool, places, after), turns + 1

    def goes_on(state: tuple[_Striders, Array]) -> Array:
        """Whether, at the speed so far, the rest would cost less than all the span by rounds."""
        rest, turns = left(state[0].counts), state[1]
        # A run is often slow for a while, so the slowest counts only once much has been spent.
        spent = turns * cost
        ahead = jnp.where(spent > span, rest.max(), rest.mean())
        is_slow = spent * ahead > span * (span - ahead)
        return any_lane(rest > 0) & ~any_lane(is_slow & (turns * width >= lanes))

    is_used = jnp.arange(lanes) < (lanes if pace.used_lanes is None else pace.used_lanes)
    first = _Striders(start._replace(t=jnp.where(is_used, start.t, stop)), runs.first_reach())
    with jax.named_scope("turns"):
        (end, _), turns = lax.while_loop(goes_on, turn, (first, jnp.int32(0)))
    arrived = ~any_lane(left(end) > 0) & (turns > 0)
    return select(arrived, end._replace(t=stop), start), turns


def furthest_behind(left: Array, count: int) -> Array:
    """So many lanes with the most rounds left, to a 32nd of their range: a sort would be slow."""
    least, lanes = left.min(), jnp.arange(len(left), dtype=jnp.int32)
    grades = settled(jnp.ceil((left - least) * (_GRADES / jnp.maximum(left.max() - least, 1))))
    above = (grades > jnp.arange(_GRADES + 1)[:, None]).sum(1, dtype=jnp.int32)
    last = (above > count).sum()  # the grade that is taken only in part
    whole, part = jnp.cumsum(jnp.stack([grades > last, grades == last]), 1, jnp.int32)
    ranks = jnp.select([grades > last, grades == last], [whole - 1, whole[-1] + part - 1], count)
    return lanes[:count].at[ranks].set(lanes, mode="drop")


def put_back(pool: _Tree, places: Array, group: _Tree) -> _Tree:
    """The pool, with a group's lanes at these places."""

    def put(leaf: Array, new: Array) -> Array:
        return leaf.at[..., places].set(new, unique_indices=True, mode="promise_in_bounds")

    return jax.tree.map(put, pool, group)


def turn_cost(runs: Runs, pace: Pace) -> float:
    """The time of a turn, in rounds of the whole block."""
    share = pace.group_of(runs.block.lanes) / runs.block.lanes
    return share * pace.turn * pace.cycle_cost(runs.block.environment.arms)
