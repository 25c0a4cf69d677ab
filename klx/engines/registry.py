"""The engines that a sweep can use. Their names stand here, and nowhere else."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from klx._errors import InputError
from klx.engines import leaps, rounds
from klx.engines.problem import MAX_HORIZON, Problem, check_players, check_problem
from klx.engines.result import Result
from klx.policies.base import AnyPolicy


class Engine(NamedTuple):
    """A way to play runs.

    Attributes:
        admit: Of (policy, arms, horizon, runs), the cost of one run, in plain rounds. If the engine
            does not serve the problem, it raises an `InputError` that says why.
        play: Plays one block of runs.
        traceable: Whether `play` is pure JAX, for any device. Else the host drives it, in float64.
        paired: Whether its runs have the rewards of `simulate`, so that policies are paired.
        trial_horizon: A horizon at which a trial shows the seconds that a unit of its cost takes.
        failure: What has happened to a cell whose runs failed.
    """

    admit: Callable[[AnyPolicy, Any, int, int], float]
    play: Callable[[Problem], Result]
    traceable: bool
    paired: bool
    trial_horizon: int
    failure: str


def _admit_rounds(policy: AnyPolicy, arms: Any, horizon: int, runs: int) -> float:
    return check_problem(policy, arms, horizon)


_NAN = "a NaN stopped {failed:,} of its {runs:,} runs"
_UNFINISHED = "leaps could not finish its runs"
ENGINES = {
    "rounds": Engine(_admit_rounds, rounds.play, True, True, 2000, _NAN),
    "leaps": Engine(leaps.check_leap, leaps.play, False, False, 10**5, _UNFINISHED),
}


def choose_engine(asked: str, policy: AnyPolicy, arms: Any, horizon: int) -> tuple[str, str]:
    """The engine that is asked for, or the best if that is "auto"; and why that one is slow.

    The choice ignores the number of runs, so that runs can be added later.
    """
    if asked != "auto" or horizon <= leaps.LEAP_HORIZON:
        return "rounds" if asked == "auto" else asked, ""
    check_players(policy, arms, horizon)
    try:
        pays = horizon > MAX_HORIZON or leaps.check_leap(policy, arms, horizon, 1) < horizon
    except InputError as error:
        return "rounds", str(error)
    return ("leaps", "") if pays else ("rounds", "leaps would be no faster")


def pairing(engines: Iterable[str]) -> str:
    """Say whether the differences between cells that these engines played are paired."""
    apart = sorted(name for name in set(engines) if name and not ENGINES[name].paired)
    return f"paired unless either {' or '.join(apart)}" if apart else "paired"
