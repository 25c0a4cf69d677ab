"""Play runs that end at very different times: a lane whose run is over takes the next one."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import any_lane
from klx._kernels.over_arms import if_any
from klx._numerics import select
from klx.engines.block import Block

# Steps between two changes of runs.
_STRETCH = 32
# With fewer runs to a lane than this, most lanes would wait for the last long runs.
_RUNS_A_LANE = 32

State = TypeVar("State")
Result = TypeVar("Result")


def relay(
    block: Block,
    start: Callable[[Block], State],
    step: Callable[[Block, State], tuple[State, Array, Result]],
    most_lanes: int,
) -> Result:
    """Return the result of each of a block's runs, of which only some are in flight at a time.

    `step` gives the next state, whether each lane's run is over, and its result if so. It may be
    called a few times more on a run that is over, and what it then gives is dropped.
    """
    runs = block.lanes
    # A lane that waits costs a CPU as much as one that plays, and an accelerator next to nothing.
    wanted = max(runs // _RUNS_A_LANE // 32 * 32, 128) if jax.default_backend() == "cpu" else runs
    lanes = min(wanted, most_lanes // 32 * 32, runs)

    def in_flight(places: Array) -> Block:
        # A lane that has no run left has a place past the end.
        return block.take(jnp.minimum(places, runs - 1))

    def stretch(now: tuple[Array, Array, State, Result]) -> tuple[Array, Array, State, Result]:
        places, started, state, results = now
        own = in_flight(places)

        def one_step(_: Array, last: tuple[State, Array, Result]) -> tuple[State, Array, Result]:
            state, is_over, result = step(own, last[0])
            return state, last[1] | is_over, select(last[1], last[2], result)

        state, is_over, result = lax.fori_loop(
            0, _STRETCH, one_step, (state, places >= runs, blank)
        )
        done, turn = jnp.where(is_over, places, runs), jnp.cumsum(is_over, dtype=jnp.int32)
        results = jax.tree.map(
            lambda kept, x: kept.at[..., done].set(x, mode="drop"), results, result
        )
        places = jnp.where(is_over, jnp.minimum(started + turn - 1, runs), places)
        # The state may hold a long delay's rewards, so it is copied only if a run starts.
        is_new = is_over & (places < runs)
        state = if_any(is_new, lambda: select(is_new, start(in_flight(places)), state), state)
        return places, jnp.minimum(started + turn[-1], runs), state, results

    places = jnp.arange(lanes, dtype=jnp.int32)
    state = start(in_flight(places))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: step(in_flight(places), state)[2]))
    results = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], runs), x.dtype), blank)
    first = places, jnp.int32(lanes), state, results
    return lax.while_loop(lambda now: any_lane(now[0] < runs), stretch, first)[-1]
