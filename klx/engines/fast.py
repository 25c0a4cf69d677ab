"""The fast path of the index policies: strides where they pay, and one solve a round elsewhere."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from klx.engines.block import Block
from klx.engines.indexed import Counts, Indexed
from klx.engines.one_solve import rounds_until
from klx.engines.recorders import Recorder
from klx.engines.strides.pace import Pace
from klx.engines.strides.pool import stride_until, turn_cost
from klx.engines.strides.table import table_of

# Strides are not tried before this many rounds for each arm, nor over fewer rounds than this.
_SHORTEST = 128
# After strides have failed to pay, rounds are played for this many times the time that was lost;
# but strides grow longer with t, so they are tried again by the time that it has doubled.
_BACK_OFF = 16


class Effort(NamedTuple):
    """How a block was played."""

    rounds: Array  # one at a time
    turns: Array
    retry: Array  # the time at which strides are next tried


def play_fast(
    block: Block, recorder: Recorder, times: Array, pace: Pace | None
) -> tuple[Any, Array, Effort]:
    """What `play_plain` returns, for plain arms and a recorder that reads only accounts."""
    runs, table, times = Indexed(block), None, jnp.asarray(times, jnp.int32)
    if pace and pace.table_runs:
        table = table_of(Indexed(block.take(jnp.arange(pace.table_runs))), pace.table_pulls)

    def advance(now: Counts, effort: Effort, stop: Array) -> tuple[Counts, Effort]:
        """Try strides, if it is time to. Then play by rounds until it is time again."""
        assert pace
        is_time = (now.t >= effort.retry) & (stop - now.t >= _SHORTEST)
        # Strides that fail are played again by rounds, so they go at most half as far again.
        goal = jnp.where(stop - now.t > now.t // 2 + _SHORTEST, now.t + now.t // 2, stop)
        goal = jnp.where(is_time, goal, now.t)
        now, turns = stride_until(runs, pace, table, now, goal)
        pause = jnp.clip(_BACK_OFF * turn_cost(runs, pace) * turns, now.t / 8, now.t)
        later = now.t + jnp.minimum(pause.astype(jnp.int32), times[-1] - now.t)
        retry = jnp.where(now.t < goal, later, effort.retry)
        end = jnp.where(now.t < retry, jnp.minimum(retry, stop), jnp.where(is_time, now.t, stop))
        effort = Effort(effort.rounds + end - now.t, effort.turns + turns, retry)
        return rounds_until(runs, now, end), effort

    def stretch(state: tuple[Counts, Effort], stop: Array) -> tuple[Any, Any]:
        if pace:
            state = lax.while_loop(lambda x: x[0].t < stop, lambda x: advance(*x, stop), state)
        else:
            state = rounds_until(runs, state[0], stop), state[1]._replace(rounds=stop)
        return state, runs.read(recorder, state[0])

    first = runs.start(), Effort(*map(jnp.int32, (0, 0, _SHORTEST * runs.arms)))
    (now, effort), (readings, realised) = lax.scan(stretch, first, times)
    return readings, now.ok & jnp.isfinite(realised[-1]), effort
