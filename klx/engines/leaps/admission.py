"""Which problems can be leapt over, and at what cost.

The cost comes from a model that draws nothing. A rival is pulled until its bonus has shrunk to its
gap. Each time its index then climbs back to the leader's, the leaps shorten as the two approach:
the steps for such a crossing grow with the logarithm of the distance. A step is one leap, and a
survey counts as several.
"""

import functools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from klx._checks import whole_number
from klx._errors import InputError
from klx._kernels.intervals import Interval
from klx._runtime.dispatch import Effort, host_device, in_float64, require_host
from klx._runtime.programs import Program
from klx.arms import Arms
from klx.arms.base import has_own_gaps
from klx.arms.laws import Bernoulli, Law, law_of
from klx.engines.boxes import reads_variance, why_not_boxed
from klx.engines.leaps.lanes import box_for, has_floor, statistics_of, survey_in_leaps
from klx.engines.problem import MAX_RUNS, check_players, check_precision
from klx.engines.thinning import admission as thinning
from klx.environments import Environment
from klx.environments.base import as_arms
from klx.exploration.calling import Exploration
from klx.exploration.intervals import range_of
from klx.policies.base import AnyPolicy, suited
from klx.policies.indexed import IndexPolicy
from klx.policies.optimistic import KLUCB, kl_index_of, kl_ucb
from klx.policies.posterior import Thompson
from klx.policies.statistics import Statistics

# Here one pull still moves the leader's index by some hundreds of float64 roundings.
MAX_HORIZON = 10**13
MAX_ARMS = 1000
# Steps, as `steps_per_run` counts them: seconds of one core for a run, and days for them all.
MAX_RUN_STEPS = 5e7
MAX_STEPS = 2e12
# Up to this horizon, rounds cost little more than leaps, and give paired differences.
LEAP_HORIZON = 10**6
# A step takes about as long as this many rounds of `simulate`.
_ROUNDS_PER_STEP = 10
# Boxes cost more than a floor does, and are shorter.
_BOX_IN_SURVEYS = 3
_PIECE = 4096


def check_leap(policy: AnyPolicy, arms: Arms | Environment, horizon: int, runs: int) -> float:
    """Raise `InputError` if `leap` cannot certify this problem, or would never finish it.

    Otherwise return a rough cost of one run, in rounds of `simulate`. Leaping pays where that is
    below the horizon.

    >>> import klx
    >>> check_leap(klx.policies.kl_ucb(), klx.arms.Bernoulli([0.9, 0.8]), 10**12, 256) < 10**7
    True
    """
    horizon = whole_number(horizon, "the horizon of leaps", 1, MAX_HORIZON)
    runs = whole_number(runs, "runs", 1, MAX_RUNS)
    require_host("leap", (policy, arms))
    with jax.enable_x64(), jax.default_device(host_device("leaping")):
        check_players(policy, arms, horizon)
        check_precision(policy, arms, horizon)
        policy = suited(policy, as_arms(arms))
        if cause := _why_not_arms(arms) or _why_not_policy(policy, arms):
            raise InputError(f"cannot leap: {cause}")
        played, law = as_played(policy, arms)
        if isinstance(played, Thompson):
            steps, cause = _thinned_steps(law, horizon), "the best arms are too close"
        else:
            steps, cause = steps_per_run(played, law, horizon)
    if steps > MAX_RUN_STEPS:
        raise InputError(
            f"leaps to {horizon:,} would take about {steps:.0e} steps a run, and the limit is "
            f"{MAX_RUN_STEPS:.0e}: {cause}; choose a shorter horizon"
        )
    if steps * runs > MAX_STEPS:
        raise InputError(
            f"leaps to {horizon:,} would take about {steps * runs:.0e} steps in all, and the limit "
            f"is {MAX_STEPS:.0e}: ask for at most {int(MAX_STEPS / steps):,} runs at a time"
        )
    return _ROUNDS_PER_STEP * steps


def _why_not_arms(arms: Arms | Environment) -> str | None:
    if (law := law_of(arms)) is None or not law.sums_at_once:
        return (
            "a certificate needs rewards that are never negative, fixed means, and sums that can "
            "be drawn at once: Bernoulli, Poisson or exponential arms that are not clipped, and "
            f"not {type(arms).__name__} arms like these"
        )
    if has_own_gaps(as_arms(arms)):
        return f"leaps count gaps in the means, and {type(arms).__name__} arms define others"
    if len(arms) > MAX_ARMS:
        return f"the limit is {MAX_ARMS:,} arms, and these are {len(arms):,}"
    return None


def _why_not_policy(policy: AnyPolicy, arms: Arms | Environment) -> str | None:
    policy, law = as_played(policy, arms)
    if isinstance(policy, Thompson):
        is_served = thinning.serves(policy, law)
        return None if is_served else "Thompson sampling leaps only in the Bernoulli family and law"
    if has_floor(policy):
        return None
    if cause := why_not_boxed(policy, len(law)):
        return cause
    if not isinstance(law, Bernoulli) and reads_variance(policy, len(law)):
        return "the index reads the variance, which a sum of rewards gives only on Bernoulli arms"
    return None


def as_played(policy: AnyPolicy, arms: Arms | Environment) -> tuple[IndexPolicy | Thompson, Law]:
    """Return the policy and the built-in arms that an admitted problem is declared to be."""
    policy, law = suited(policy, as_arms(arms)), law_of(arms)
    assert law is not None
    if (index := kl_index_of(policy)) and not index.unit:
        return KLUCB(index.g, index.family), law
    return cast(IndexPolicy | Thompson, policy), law


def _thinned_steps(arms: Law, horizon: int) -> float:
    """The steps of Thompson sampling: a few surveys for each pull of a rival, and the leaps."""
    *others, best = np.sort(np.asarray(arms.means, float))
    rivals, log_t = np.array(others), np.log(horizon)
    kl = special.rel_entr(rivals, best) + special.rel_entr(1 - rivals, 1 - best)
    pulls = 1 + log_t / np.maximum(kl, log_t / horizon)
    # A floor lies near enough to the mean that each rival's chance changes little.
    leaps = 5 * log_t * (pulls * (best - rivals)).max()
    per_survey = _BOX_IN_SURVEYS * survey_in_leaps(len(arms))
    return float(leaps + per_survey * min(4 * pulls.sum() + 100, horizon))


def steps_per_run(policy: IndexPolicy, arms: Law, horizon: int) -> tuple[float, str]:
    """The steps, and in words the chief cause of their being many."""
    assert arms.natural_family is not None
    # Any other index is taken to drift as kl-UCB's does, at its own numbers of pulls.
    model = policy if has_floor(policy) else kl_ucb(family=arms.natural_family)
    g = _Bounds(model.g, horizon, len(arms))
    *others, best = np.sort(np.asarray(arms.means, float))
    rivals = np.array(others)
    # Rows are times, and columns are rivals.
    t = np.geomspace(len(arms), horizon, 32)[:, None]
    middle = (rivals + best) / 2
    with np.errstate(all="ignore"):
        assumed = 2 * np.asarray(model.family.variance_at(middle), float)
        variance = np.asarray(arms.natural_family.variance_at(middle), float)
        if model is policy:
            n, window = _rival_pulls(g, t, (best - rivals) ** 2, assumed), np.zeros(())
        else:
            n, window = map(np.asarray, _try_boxes(*in_float64((policy, arms)), t[:, 0]))
        own = np.maximum(t - n.sum(axis=1, keepdims=True), t / len(arms))
        bonus, pulled = np.sqrt(assumed * g(t, n) / n), np.diff(n, axis=0, prepend=0)
        # A crossing ends when the rival's total falls to a new low, by about this much.
        drop = np.minimum(np.sqrt(variance), middle)
        crossings = pulled * np.fmin(bonus / drop, 1)
        # In units of the leader's total: the distance to the next crossing, the drift towards it
        # in a round, and the loss in a round that a leap must allow for.
        distance = drop * own / n
        drift = bonus / (2 * np.maximum(g(t, n), 1)) + np.sqrt(assumed * g(t, own) / own) / 2
        risk = best * (1 - best) if isinstance(arms, Bernoulli) else best
        x = drift * distance / variance
        leaps = crossings * risk / drift * (np.log1p(x) + x * np.log1p(1 / x))
        surveys = crossings * (2 + 2 * np.fmax(np.log1p(distance / best), 0))
        # Where g jitters, the last part of each approach can only be walked.
        low, high = g.range((t, t + 16), (own, own + 16))
        walked = crossings * np.sqrt(assumed * own) * (np.sqrt(high) - np.sqrt(low)) / drift / 16
    leaps, surveys, walked = (
        np.minimum(np.nansum(steps, axis=1), t[:, 0]).sum() for steps in (leaps, surveys, walked)
    )
    forced = walked + horizon / (window or _longest_window(g, horizon, n[-1, -1], own[-1, 0]))
    per_survey = survey_in_leaps(len(arms)) * (1 if model is policy else _BOX_IN_SURVEYS)
    steps = float(min(leaps + per_survey * (surveys + forced), (per_survey + 1) * horizon))
    if per_survey * forced > steps / 2:
        return steps, "interval arithmetic bounds this index only over a few rounds"
    if n[-1, -1] > horizon / 100:
        return steps, "the best arms stay too close for this index, so the lead keeps changing"
    return steps, "the lead changes too often, or is too small beside the rewards"


class _Bounds:
    """g and its bounds, for NumPy arrays of any shape, by one compiled program."""

    def __init__(self, g: Exploration, horizon: int, arms: int) -> None:
        self.g, self.fixed = in_float64(g), (float(horizon), float(arms))

    def __call__(self, t: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.fmax(self.range((t, t), (n, n))[1], 0)

    def range(self, t: tuple[np.ndarray, ...], n: tuple[np.ndarray, ...]) -> np.ndarray:
        ends = np.stack(np.broadcast_arrays(*t, *n))
        flat = ends.reshape(4, -1)
        padded = np.pad(flat, [(0, 0), (0, -flat.shape[1] % _PIECE)], "edge")
        pieces = np.hsplit(padded, padded.shape[1] // _PIECE)
        found = (_range_of(self.g, Interval(*x[:2]), Interval(*x[2:]), *self.fixed) for x in pieces)
        return np.hstack(list(map(np.asarray, found)))[:, : flat.shape[1]].reshape(
            2, *ends.shape[1:]
        )


_range_of = Program(jax.vmap(range_of, (None, 0, 0, None, None)), Effort.LEAST)


@functools.partial(Program, effort=Effort.LEAST)
def _try_boxes(policy: IndexPolicy, arms: Law, times: Array) -> tuple[Array, Array]:
    """Where every arm has paid its mean, give the rivals' pulls at each time, the worst first.

    Give also the mean window of the boxes at the last time, once the rivals are well behind.
    """
    order = jnp.argsort(arms.means)
    rivals, best = order[:-1], order[-1]
    leads, horizon = jnp.arange(len(arms)) == best, times[-1]

    def state_at(t: Array, n: Array) -> Statistics:
        pulls = jnp.where(leads, jnp.maximum(t - jnp.where(leads, 0, n).sum(), t / len(arms)), n)
        return statistics_of(pulls, pulls * arms.means, horizon)

    def pulls_at(t: Array) -> Array:
        counts = (t / 2) ** jnp.linspace(0, 1, 96)
        indices = jax.vmap(lambda n: policy.indices(state_at(t, n)))(counts)
        is_behind = indices < indices[:, best, None]
        return jnp.where(is_behind, counts[:, None], counts[-1]).min(0)

    def widen(reach: Array, _: None) -> tuple[Array, Array]:
        box = box_for(policy, arms, late, best, reach, horizon / 100)
        return box.reach, jnp.where(box.floor < jnp.inf, box.window, 1)

    pulls = lax.cummax(lax.map(pulls_at, times))
    late = state_at(horizon, jnp.minimum(2 * pulls[-1], horizon / len(arms)))
    windows = lax.scan(widen, jnp.zeros(()), length=128)[1][64:]
    # A rival that is never behind is a tie, whose cost the model counts.
    is_tied = pulls[-1, rivals[-1]] > horizon / 100
    return pulls[:, rivals], jnp.where(is_tied, horizon, windows.mean())


def _rival_pulls(
    g: _Bounds, t: np.ndarray, squared_gaps: np.ndarray, assumed: np.ndarray
) -> np.ndarray:
    """For each time and rival, the first count at which its bonus is below its gap."""
    counts = (t / 2) ** np.linspace(0, 1, 96)
    radii = np.minimum.accumulate(g(t, counts) / counts, axis=1)
    ahead = (radii[:, None, :] * assumed[:, None] >= squared_gaps[:, None]).sum(axis=2)
    pulls = np.take_along_axis(counts, np.minimum(ahead, counts.shape[1] - 1), axis=1)
    return np.maximum.accumulate(pulls, axis=0)


def _longest_window(g: _Bounds, horizon: int, rival: float, own: float) -> float:
    """The longest window, late in a run, over which the bounds on g are near its true range."""
    t = np.floor(0.7 * horizon)
    own, rival = np.maximum(np.floor(own - 0.3 * horizon), 1), np.floor(rival)
    lengths = np.floor(np.geomspace(1, max(horizon / 100, 1), 24))
    steps = np.floor(lengths[:, None] * np.linspace(0, 1, 64))
    times = t, t + lengths
    with np.errstate(all="ignore"):
        most, least = g(t + steps, rival).max(axis=1), g(t + steps, own + steps).min(axis=1)
        tight = g.range(times, (rival, rival))[1] <= 1.1 * most + 0.5
        tight &= g.range(times, (own, own + lengths))[0] >= 0.9 * least - 0.5
    return float(lengths[tight].max(initial=1))
