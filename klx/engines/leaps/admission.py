"""Which problems can be leapt over, and at what cost.

The cost comes from a model that draws nothing. A rival is pulled until its bonus has shrunk to its
gap. Each time its index then climbs back to the leader's, the leaps shorten as the two approach:
the steps for such a crossing grow with the logarithm of the distance. A step is one leap, and a
survey counts as several.
"""

import jax
import numpy as np

from klx._capabilities import offered
from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._runtime.dispatch import host_device, require_host
from klx.arms import Arms
from klx.arms.laws import Bernoulli, Law, law_of
from klx.engines.leaps.lanes import survey_in_leaps
from klx.engines.problem import MAX_RUNS, check_players, check_precision
from klx.environments import Environment
from klx.environments.base import as_arms
from klx.exploration.calling import Exploration, reads_all_arms
from klx.exploration.intervals import Interval
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import KLUCB, kl_index_of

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
        if cause := _why_not_arms(arms) or _why_not_policy(policy):
            raise InputError(f"cannot leap: {cause}")
        steps, cause = steps_per_run(*as_played(policy, arms), horizon)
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
    if len(arms) > MAX_ARMS:
        return f"the limit is {MAX_ARMS:,} arms, and these are {len(arms):,}"
    return None


def _why_not_policy(policy: AnyPolicy) -> str | None:
    index = kl_index_of(policy)
    if isinstance(policy, KLUCB) and reads_all_arms(policy.g):
        return "a g with sum_arms changes with the other arms' pulls, and cannot be bounded ahead"
    if index is None or index.unit:
        return (
            "only the index sup{q : n kl(mean, q) <= g} can be bounded ahead (kl-UCB with any "
            f"formula, UCB, MOSS), not that of {type(policy).__name__.lstrip('_')}"
        )
    if not offered(index.g, "value_range"):
        return (
            "only a g written as a klx.formula, or one that offers value_range, can be bounded "
            f"ahead, not {quote(index.g, 40)}"
        )
    if not index.family.sublinear_upper:
        name = type(index.family).__name__
        return f"the certificate is proved for the built-in closed-form families, not for {name}"
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(index.family)):
        return "each constant of the family must be one number, the same for every arm"
    return None


def as_played(policy: AnyPolicy, arms: Arms | Environment) -> tuple[KLUCB, Law]:
    """Return the kl-UCB and the built-in arms that an admitted problem is declared to be."""
    index, law = kl_index_of(suited(policy, as_arms(arms))), law_of(arms)
    assert index is not None and law is not None
    return KLUCB(index.g, index.family), law


def steps_per_run(policy: KLUCB, arms: Law, horizon: int) -> tuple[float, str]:
    """The steps, and in words the chief cause of their being many."""
    assert arms.natural_family is not None
    g = _Bounds(policy.g, horizon, len(arms))
    *others, best = np.sort(np.asarray(arms.means, float))
    rivals = np.array(others)
    # Rows are times, and columns are rivals.
    t = np.geomspace(len(arms), horizon, 32)[:, None]
    middle = (rivals + best) / 2
    with np.errstate(all="ignore"):
        assumed = 2 * np.asarray(policy.family.variance_at(middle), float)
        variance = np.asarray(arms.natural_family.variance_at(middle), float)
        n = _rival_pulls(g, t, (best - rivals) ** 2, assumed)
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
        low, high = g.range(Interval(t, t + 16), Interval(own, own + 16))
        walked = crossings * np.sqrt(assumed * own) * (np.sqrt(high) - np.sqrt(low)) / drift / 16
    leaps, surveys, walked = (
        np.minimum(np.nansum(steps, axis=1), t[:, 0]).sum() for steps in (leaps, surveys, walked)
    )
    forced = walked + horizon / _longest_window(g, horizon, n[-1, -1], own[-1, 0])
    per_survey = survey_in_leaps(len(arms))
    steps = float(min(leaps + per_survey * (surveys + forced), (per_survey + 1) * horizon))
    if per_survey * forced > steps / 2:
        return steps, "interval arithmetic bounds this g only over a few rounds"
    if n[-1, -1] > horizon / 100:
        return steps, "the best arms stay too close for this g, so the lead keeps changing"
    return steps, "the lead changes too often, or is too small beside the rewards"


class _Bounds:
    """g and its bounds, in NumPy."""

    def __init__(self, g: Exploration, horizon: int, arms: int) -> None:
        self.value_range, self.fixed = offered(g, "value_range"), (float(horizon), float(arms))

    def __call__(self, t: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.fmax(self.range(Interval(t, t), Interval(n, n)).high, 0 * t * n)

    def range(self, t: Interval, n: Interval) -> Interval:
        return Interval(*map(np.asarray, self.value_range(t, n, *self.fixed)))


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
    times = Interval(t, t + lengths)
    with np.errstate(all="ignore"):
        most, least = g(t + steps, rival).max(axis=1), g(t + steps, own + steps).min(axis=1)
        tight = g.range(times, Interval(rival, rival)).high <= 1.1 * most + 0.5
        tight &= g.range(times, Interval(own, own + lengths)).low >= 0.9 * least - 0.5
    return float(lengths[tight].max(initial=1))
