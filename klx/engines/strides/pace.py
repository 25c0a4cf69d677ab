"""Which problems get strides, and the sizes that suit each device."""

import dataclasses

import jax
from jax.typing import ArrayLike

from klx._pytree import pytree, static
from klx._runtime.driver import VECTOR
from klx.arms import Arms
from klx.arms.laws import Law, kind_of
from klx.engines.boxes import why_not_boxed
from klx.environments.base import Environment, as_arms, is_plain
from klx.exploration.intervals import why_unbounded
from klx.families.series import has_series
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import kl_index_of

# Below these, strides are too short to save time.
LEAST_HORIZON = 10_000
_ROUNDS_FOR_EACH_ARM = 500
# A job with fewer rounds in all takes about a second without strides, and they take several to
# compile. A long horizon is slow however few the runs are, so it always gets them.
_LEAST_ROUNDS = 10**8
_LONG_HORIZON = 100_000
# From this many rounds for each arm, most bursts of 32 would be taken whole.
_LONG_STRIDES = 40_000


@pytree
class Pace:
    """How to stride. All but `used_lanes` is structure, and so has a program of its own.

    Attributes:
        burst: The rewards that a cycle draws, if there is no table.
        turn: The cycles that a group of runs plays before the next group is chosen.
        groups: A group is this share of the block; but it has at least `least_lanes` lanes.
        survey_cost: The time of a cycle without its draws, in rounds.
        draw_cost: The time of a draw, as a share of what it is on a CPU.
        table_runs: With a table, its number of runs: lane i plays its run i mod this. Else 0.
        table_pulls: The rewards of each arm that the table holds, which is at least the horizon.
        used_lanes: If it is given, the lanes after so many are padding, and take no strides.
    """

    burst: int = static(default=32)
    turn: int = static(default=8)
    groups: int = static(default=4)
    least_lanes: int = static(default=128)
    survey_cost: float = static(default=5.0)
    draw_cost: float = static(default=1.0)
    table_runs: int = static(default=0)
    table_pulls: int = static(default=0)
    used_lanes: ArrayLike | None = None

    def group_of(self, lanes: int) -> int:
        """The lanes in a group, for a block of so many."""
        return min(lanes, max(self.least_lanes, lanes // (self.groups * VECTOR) * VECTOR))

    def cycle_cost(self, arms: Arms | Environment) -> float:
        """The time of a cycle, in rounds of the one-solve path, on these arms."""
        draws = 0 if self.table_runs else self.burst * (kind_of(arms) or Law).draw_cost
        return self.survey_cost + self.draw_cost * draws

    def with_table(self, runs: int, pulls: int, used_lanes: ArrayLike | None = None) -> "Pace":
        return dataclasses.replace(self, table_runs=runs, table_pulls=pulls, used_lanes=used_lanes)


def pace_for(horizon: int, arms: int, platform: str = "") -> Pace | None:
    """The pace for a problem of this size; or None, if it is too short to gain from strides."""
    if horizon < max(LEAST_HORIZON, _ROUNDS_FOR_EACH_ARM * arms):
        return None
    if (platform or jax.default_backend()) == "cpu":
        return Pace(burst=64 if horizon >= _LONG_STRIDES * arms else 32)
    # From the compiler's count of bytes in `experiments/count_for_h100.py`, and never timed.
    return Pace(burst=64, turn=16, least_lanes=2**16, survey_cost=1.5, draw_cost=0.05)


def pace_of(
    policy: AnyPolicy, arms: Arms | Environment, horizon: int, rounds: float, platform: str = ""
) -> Pace | None:
    """Return the pace for a job of so many rounds in all; or None, if it should take no strides."""
    is_large = horizon >= _LONG_HORIZON or rounds >= _LEAST_ROUNDS
    pace = pace_for(horizon, len(arms), platform) if is_large else None
    return pace if pace and takes_strides(policy, arms) else None


def takes_strides(policy: AnyPolicy, arms: Arms | Environment) -> bool:
    """Say whether the arms are plain, and the policy's index can be bounded over some rounds."""
    if not is_plain(arms):
        return False
    policy = suited(policy, as_arms(arms))
    if (index := kl_index_of(policy)) and has_series(family := index.family):
        has_floor = family.upper_at_score and (family.sublinear_upper or family.shifted_upper)
        return bool(has_floor) and not why_unbounded(index.g)
    return not why_not_boxed(policy, len(arms))
