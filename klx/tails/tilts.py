"""Tilted laws, under which an arm's first rewards look like those of a worse or a better arm.

A *tilt* multiplies the chance of each of an arm's first L rewards x by exp(θ (x - mean) - ψ(θ)),
where ψ is the cumulant. Each moves the sum of those rewards by some number of standard deviations.

A policy's own draws are tilted too. It is asked several times for its choice, and one answer is
picked at random, which leaves the law of its choice as it was. In the first L rounds, a tilt
multiplies the chance of each answer but the worst by exp(θ). The arms and this pick are the
*sources* of chance.
"""

from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from klx._checks import Floats
from klx._errors import InputError
from klx._pytree import pytree
from klx._runtime.programs import small_program
from klx.arms.base import Arms, is_prior
from klx.arms.laws import Discrete, law_of, tiltable
from klx.engines.block import environment_of_run
from klx.engines.leaps.lanes import TILT_LENGTHS
from klx.environments.base import Environment, as_environment, is_changing, laws_in
from klx.environments.streams import Streams
from klx.unlucky.tilts import ladder

MOST_ARMS, MOST_VALUES = 100, 64
SHIFTS = np.array([-7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5])
# A longer run can be ruined only by a rarer start.
_LEAP_SHIFTS = np.r_[-12:-7, SHIFTS]
# The θ of the pick, for each unit of shift.
PICK_STEP = 0.6
_RUNGS = np.linspace(-14, 9.2, 720)
_EXAMPLES = 9


@pytree
class Groups:
    """Discrete arms with many values, which are drawn in two steps so that a tilt stays small.

    The first step draws a group of neighbouring values, and is tilted. The second draws a member.
    """

    centres: Discrete
    members: Discrete  # with a row for each arm and group; it pays a place in the group
    values: Floats  # (groups, places)

    @classmethod
    def of(cls, law: Discrete) -> "Groups":
        order, size = np.argsort(law.values), -(-len(law.values) // MOST_VALUES)
        spare = -len(order) % size
        values = np.pad(law.values[order], (0, spare), "edge").reshape(-1, size)
        chances = np.pad(law.quadrature()[1][:, order], ((0, 0), (0, spare))).reshape(-1, size)
        totals = chances.sum(1, keepdims=True)
        members = np.divide(chances, totals, np.full_like(chances, 1 / size), where=totals > 0)
        # Any centres are valid that rise. The last term keeps them apart in float32.
        centres = (values.mean(1) - values.min()) / (np.ptp(values) or 1)
        centres = Discrete(centres + 1e-5 * np.arange(len(values)), totals.reshape(len(law), -1))
        return cls(centres, Discrete(np.arange(size), members), values)

    def member(self, streams: Streams, arm: Array, k: Array, centre: Array) -> Array:
        """Draw an arm's k-th reward from the group that has this centre."""
        group = (self.centres.values < centre).sum()
        place = streams.reward(self.members, arm * len(self.values) + group, ~k)
        return self.values[group, place.astype(int)]


class Tilts(NamedTuple):
    """A tilt for each length and shift; and, first of all, the one that changes nothing."""

    lengths: np.ndarray  # (lengths,), at most √2 apart; or 2, for leaps
    place: np.ndarray  # (tilts,), of each one's length
    shift: np.ndarray  # (tilts,)
    theta: np.ndarray  # (tilts, sources)
    means: np.ndarray  # (arms,), in the first round of a typical run, the best first
    groups: Groups | None


def tilted_part(arms: Arms | Environment) -> tuple[list[Arms], Groups | None]:
    """Return the laws that are tilted in the first round of some runs, and any groups; or raise."""
    is_drawn = any(map(is_prior, laws_in(arms)))
    examples = [laws_in(arms)[0]]
    if is_drawn or is_changing(arms):
        drawn = (_first_arms(as_environment(arms), run) for run in range(_EXAMPLES**is_drawn))
        examples = jax.tree.map(lambda x: np.asarray(x, float), list(drawn))
    if tiltable(first := examples[0]) is None:
        raise InputError(
            f"the tail needs a law that can be tilted, and {type(first).__name__} arms have no "
            "`cumulant` and `tilted`: for a chance that is not rare, give a sweep `thresholds`"
        )
    if len(first) > MOST_ARMS:
        raise InputError(f"the tail serves up to {MOST_ARMS} arms, and these are {len(first):,}")
    if not isinstance(law := law_of(first), Discrete) or len(law.values) <= MOST_VALUES:
        return examples, None
    if is_drawn or is_changing(arms):
        raise InputError(
            f"tilting over {MOST_VALUES} distinct rewards anew in each run or round would cost too "
            "much: round them, or give fixed arms"
        )
    return examples, Groups.of(law)


@jax.jit
def _first_arms(environment: Environment, run: Array) -> Arms:
    streams = Streams.of(jax.random.key(0), run)
    return environment_of_run(environment.until(2**30), streams).arms_at(jax.numpy.int32(0))


def tilts_of(arms: Arms | Environment, horizon: int, leaps: bool = False) -> Tilts:
    if leaps:
        lengths, shifts = TILT_LENGTHS[: horizon.bit_length()], _LEAP_SHIFTS
    else:
        steps = np.arange(0, horizon.bit_length() + 1, 1 / 4)
        # A few rewards more or less matter most where they are few.
        steps = steps[(steps < 5) | (steps % 0.5 == 0)]
        lengths = np.unique(np.minimum(np.round(2**steps), horizon)).astype(np.int32)
        shifts = SHIFTS
    place = np.r_[0, np.arange(len(lengths)).repeat(len(shifts))]
    shift = np.r_[0, np.tile(shifts, len(lengths))]
    examples, groups = tilted_part(arms)
    laws = [groups.centres if groups else cast(Arms, tiltable(example)) for example in examples]
    theta = np.median([_thetas(law, shift, lengths[place]) for law in laws], axis=0)
    means = np.median([-np.sort(-np.asarray(example.means, float)) for example in examples], axis=0)
    return Tilts(lengths, place, shift, np.c_[theta, PICK_STEP * shift], means, groups)


def _thetas(law: Arms, shift: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Find each arm's θ at which the tilted law's kl to its own is nearest shift² / (2 length)."""
    theta = np.zeros((len(shift), len(law)))
    for side in (-1, 1):
        (log_theta, _, kl), own = jax.device_get(_ladder(law, side, _RUNGS)), shift * side > 0
        for arm in np.flatnonzero(law.variances):
            is_valid = np.isfinite(kl[:, arm])
            rungs, cost = log_theta[is_valid, arm], kl[is_valid, arm]
            # Where the law has an end, a tilt stops just short of paying that end every time.
            most = np.maximum(cost[-1] - 0.25 / length[own], cost[-1] / 2)
            wanted = np.minimum(shift[own] ** 2 / (2 * length[own]), most)
            theta[own, arm] = side * np.exp(np.interp(wanted, cost, rungs))
    return theta


_ladder = small_program(ladder)
