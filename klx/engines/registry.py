"""The engines: what each serves, what it costs, and which one plays a problem."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from klx._capabilities import overrides
from klx._errors import InputError
from klx._numerics import tolerant
from klx.arms import Arms
from klx.engines import exact, leaps, one_solve
from klx.engines.block import Block
from klx.engines.counts import in_first_lane
from klx.engines.loop import play_plain, state_size
from klx.engines.problem import MAX_HORIZON, Problem, check_players, check_problem
from klx.engines.recorders import Recorded, Recorder
from klx.engines.result import Result
from klx.engines.strides.pace import Pace, pace_of, takes_strides
from klx.engines.strides.pool import play_strides
from klx.engines.strides.rewards import table_bytes
from klx.engines.thinning import admission as thinning
from klx.engines.thinning.admission import Thinning
from klx.engines.thinning.playing import by_rounds, play_thinning
from klx.environments import Environment
from klx.policies.base import AnyPolicy

# What a sweep needs to size its chunks is offered here too, so that it knows no single engine.
__all__ = ["ENGINES", "Engine", "Pace", "Thinning", "pace_of", "state_size", "table_bytes"]


class Engine(NamedTuple):
    """A way to find the regret of runs.

    Attributes:
        admit: Of (policy, arms, horizon, runs), the cost of one run, in plain rounds. If the engine
            does not serve the problem, it raises an `InputError` that says why.
        play: Plays one block of runs.
        traceable: Whether `play` is pure JAX, for any device. Else the host drives it, in float64.
        paired: Whether a difference of two policies is free of the noise of unshared rewards.
        trial_horizon: A horizon at which a trial shows the seconds that a unit of its cost takes.
        failure: What has happened to a cell whose runs failed.
        sampled: Whether `play` gives runs. Else it gives their exact means, and reads no key.
    """

    admit: Callable[[AnyPolicy, Arms | Environment, int, int], float]
    play: Callable[..., Result | exact.ExactResult]
    traceable: bool
    paired: bool
    trial_horizon: int
    failure: str
    sampled: bool = True


# The engines that draw every reward, and so give the same runs, the fastest first. Each has a test
# of whether it serves a policy on some arms, and in words what it needs.
_BY_ROUNDS: dict[str, tuple[Callable[[AnyPolicy, Arms | Environment], bool], str]] = {
    "strides": (takes_strides, "an index that can be bounded ahead, and no environment"),
    "one-solve": (one_solve.serves, "kl-UCB, UCB or MOSS, and no environment"),
    "plain": (lambda policy, arms: True, ""),
}


@tolerant
def record_block(
    recorder: Recorder, problem: Problem, policy_axes: int | None = None, engine: str = "rounds"
) -> Recorded:
    """Play one block by an engine that draws every reward. "rounds" is the fastest that serves.

    It thins only if the problem's pace says so, as thinning gives other runs than the rest do.
    All of the problem may be traced. `policy_axes` is -1 for the policy's numbers that have a last
    axis over the runs.
    """
    block, times = Block.of(problem, policy_axes), jnp.asarray(problem.times, jnp.int32)
    if isinstance(problem.pace, Thinning) and thinning.serves(block.policy, block.environment):
        engine = "thinning" if engine == "rounds" else engine
    if overrides(recorder, Recorder, "start", "add", "is_over"):
        block = by_rounds(block) if engine == "thinning" else block
        engine = "plain"  # no other shows a recorder each round
    elif engine == "rounds":
        players = in_first_lane(block.policy, policy_axes), block.environment
        names = [name for name in _BY_ROUNDS if problem.pace or name != "strides"]
        engine = next(name for name in names if _BY_ROUNDS[name][0](*players))
    if engine == "thinning":
        kept = play_thinning(block, recorder, times, problem.pace or Thinning.on())
    elif engine == "strides":
        kept, _ = play_strides(block, recorder, times, problem.pace or Pace())
    elif engine == "one-solve":
        kept = one_solve.play_one_solve(block, recorder, times)
    else:
        kept = play_plain(block, recorder, times)
    ok = kept.ok & block.each(lambda _, environment, __: environment._is_valid())
    ok &= problem.precise

    def by_run(leaf: Array) -> Array:
        is_real = jnp.issubdtype(leaf.dtype, jnp.floating)
        return jnp.moveaxis(jnp.where(ok, leaf, jnp.nan) if is_real else leaf, -1, 0)

    return Recorded(times, jax.tree.map(by_run, kept.readings), ok, kept.over.T)


def play(problem: Problem, policy_axes: int | None = None, engine: str = "rounds") -> Result:
    """Do what `simulate` does for one block, without its checks."""
    return Result._of(*record_block(Recorder(), problem, policy_axes, engine))


def _by_rounds(
    name: str, serves: Callable[[AnyPolicy, Arms | Environment], bool], needs: str
) -> Engine:
    def admit(policy: AnyPolicy, arms: Arms | Environment, horizon: int, runs: int) -> float:
        horizon = check_problem(policy, arms, horizon)
        if not serves(policy, arms):
            raise InputError(f"the engine {name} needs {needs}: use the engine rounds")
        return horizon

    failure = "a NaN stopped {failed:,} of its {runs:,} runs"
    return Engine(admit, functools.partial(play, engine=name), True, True, 2000, failure)


_UNFINISHED = "leaps could not finish its runs"
ENGINES = {
    "rounds": _by_rounds("rounds", *_BY_ROUNDS["plain"]),
    **{name: _by_rounds(name, *terms) for name, terms in _BY_ROUNDS.items()},
    "thinning": _by_rounds("thinning", thinning.serves, thinning.NEEDS),
    "leaps": Engine(leaps.check_leap, leaps.play, False, False, 10**5, _UNFINISHED),
    "exact": Engine(exact.admit, exact.play, False, True, 60, "exact could not finish it", False),
}


def choose_engine(
    asked: str, policy: AnyPolicy, arms: Arms | Environment, horizon: int
) -> tuple[str, str]:
    """Return the engine asked for, or the best if that is "auto"; and why that one is slow.

    The choice ignores the number of runs, so that runs can be added later.
    """
    if asked != "auto":
        return asked, ""
    drawing = "thinning" if thinning.is_thinned(policy, arms, horizon) else "rounds"
    if horizon <= leaps.LEAP_HORIZON:
        return drawing, ""
    check_players(policy, arms, horizon)
    try:
        pays = horizon > MAX_HORIZON or leaps.check_leap(policy, arms, horizon, 1) < horizon
    except InputError as error:
        return drawing, str(error)
    return ("leaps", "") if pays else (drawing, "leaps would be no faster")
