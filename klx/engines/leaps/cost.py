"""A rough count of the steps that a run will take, from a model that draws nothing.

A rival is pulled until its bonus has shrunk to its gap. Each time its index then climbs back to the
leader's, the leaps shorten as the two approach: the steps for such a crossing grow with the
logarithm of the distance. A step is one leap, and a survey counts as several.
"""

from typing import Any

import numpy as np

from klx._capabilities import offered
from klx.arms import Arms
from klx.checks.promises import FAMILY_OF_LAW
from klx.engines.leaps.lanes import survey_in_leaps
from klx.exploration.intervals import Interval
from klx.policies.optimistic import KLUCB


def steps_per_run(policy: KLUCB, arms: Arms, horizon: int) -> tuple[float, str]:
    """The steps, and in words the chief cause of their being many."""
    law = offered(arms, "reward_law")
    g = _Exploration(policy.g, horizon, len(arms))
    *others, best = np.sort(np.asarray(arms.means, float))
    rivals = np.array(others)
    # Rows are times, and columns are rivals.
    t = np.geomspace(len(arms), horizon, 32)[:, None]
    middle = (rivals + best) / 2
    with np.errstate(all="ignore"):
        assumed = 2 * np.asarray(policy.family.variance_at(middle), float)
        variance = np.asarray(FAMILY_OF_LAW[law].variance_at(middle), float)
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
        risk = best * (1 - best) if law == "bernoulli" else best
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


class _Exploration:
    """g and its bounds, in NumPy."""

    def __init__(self, g: Any, horizon: int, arms: int) -> None:
        self.g, self.fixed = g, (float(horizon), float(arms))

    def __call__(self, t: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.fmax(self.range(Interval(t, t), Interval(n, n)).high, 0 * t * n)

    def range(self, t: Interval, n: Interval) -> Interval:
        return Interval(*map(np.asarray, self.g.value_range(t, n, *self.fixed)))


def _rival_pulls(
    g: _Exploration, t: np.ndarray, squared_gaps: np.ndarray, assumed: np.ndarray
) -> np.ndarray:
    """For each time and rival, the first count at which its bonus is below its gap."""
    counts = (t / 2) ** np.linspace(0, 1, 96)
    radii = np.minimum.accumulate(g(t, counts) / counts, axis=1)
    ahead = (radii[:, None, :] * assumed[:, None] >= squared_gaps[:, None]).sum(axis=2)
    pulls = np.take_along_axis(counts, np.minimum(ahead, counts.shape[1] - 1), axis=1)
    return np.maximum.accumulate(pulls, axis=0)


def _longest_window(g: _Exploration, horizon: int, rival: float, own: float) -> float:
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
