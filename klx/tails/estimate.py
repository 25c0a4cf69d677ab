"""The chance that regret exceeds each of some levels, and the mean regret, from weighted runs."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from jax import Array

from klx._checks import as_floats, require, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import require_host
from klx._runtime.driver import Progress
from klx.arms import Arms
from klx.engines.problem import MAX_RUNS, Problem, check_key, check_problem
from klx.policies.base import AnyPolicy, suited
from klx.tails import mixture
from klx.tails.mixture import Runs
from klx.tails.playing import as_typed, play
from klx.tails.tilts import require_tiltable, tilts_of

MOST_LEVELS, LEAST_RUNS, MOST_RUNS = 100, 100, 10**8
# With fewer effective runs than this, a standard error is itself too uncertain to be given.
ENOUGH = 25
_PILOTS, _LARGEST_BATCH, _LEAST_HITS = 3, 8192, 30


@dataclasses.dataclass(frozen=True)
class Tail:
    """What `tail` found, as NumPy arrays in float64.

    Attributes:
        above: (levels,), the levels of regret, in the order given.
        chance: (levels,), the chance that regret exceeds each; NaN if no run did.
        stderr: (levels,), its standard error; NaN if too few runs are behind it.
        effective_runs: (levels,), the number of equally weighted runs that those past the level
            are worth. It is infinite for a level that no run can exceed.
        mean_regret: The mean regret at the horizon, from the same weights.
        mean_stderr: Its standard error.
    """

    above: np.ndarray
    chance: np.ndarray
    stderr: np.ndarray
    effective_runs: np.ndarray
    mean_regret: float
    mean_stderr: float


def tail(
    policy: AnyPolicy,
    arms: Arms,
    key: Array,
    horizon: int,
    runs: int = 20_000,
    above: Any = (),
    *,
    progress: Progress | None = None,
) -> Tail:
    """Estimate the chance that regret exceeds each level, however small, with no bias.

    Some runs are played on arms whose first rewards are made unlucky or lucky on purpose, and each
    run is weighted by how much likelier that made it. Up to 30% of the runs are pilots, which
    choose that mixture and are not in the estimate. It warns of a level that too few runs reach.
    It runs on the host.

    Args:
        policy: Any policy.
        arms: Up to 100 Bernoulli, Gaussian, Poisson, exponential or discrete arms.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of runs, with the pilots. It is at least 100.
        above: Up to 100 levels of regret. With none, all the runs serve the mean regret.
        progress: A function that is called as `progress(done, total)` after each batch of runs.

    Returns:
        A `Tail`, with the chances, their errors and the mean regret.

    Examples:
        >>> import jax, klx
        >>> arms, key = klx.arms.Bernoulli([0.8, 0.4]), jax.random.key(0)
        >>> found = tail(klx.policies.kl_ucb("2.5 * log(t)"), arms, key, 120, 10_000, above=[41.4])
        >>> print(f"{np.log10(found.chance[0]):.1f}")
        -7.6

    References:
        L. Fan and P. W. Glynn, "The Fragility of Optimized Bandit Algorithms", Operations Research,
        2024. arXiv:2109.13595.
    """
    require_host("tail", (policy, arms, key, above))
    check_key(key)
    found = estimate(policy, arms, key, *admit(policy, arms, horizon, runs, above), progress)
    for doubt in warnings_after(found.above, found.chance, found.effective_runs):
        warnings.warn(doubt, stacklevel=2)
    return found


def admit(
    policy: AnyPolicy, arms: Any, horizon: Any, runs: Any, above: Any
) -> tuple[int, int, Any]:
    """The horizon, the runs and the levels, unless the problem cannot be served."""
    horizon = check_problem(policy, arms, horizon)
    require_tiltable(arms)
    levels = np.atleast_1d(as_floats(above, "the levels in `above`"))
    if levels.ndim > 1 or len(levels) > MOST_LEVELS:
        raise InputError(f"`above` must be a list of at most {MOST_LEVELS} levels of regret")
    require(levels, lambda x: (x >= 0) & (x < np.inf), "a level of regret must be at least 0")
    return horizon, whole_number(runs, "runs", LEAST_RUNS, min(MOST_RUNS, MAX_RUNS)), levels


def warnings_after(above: np.ndarray, chance: np.ndarray, effective_runs: np.ndarray) -> list[str]:
    """A line for each level whose chance has no error."""
    return [
        f"the chance of a regret above {level:g} rests on {count:.0f} effective runs, too few for "
        "an error: add runs"
        if count
        else f"no run had a regret above {level:g}, so its chance is not known"
        for level, count in zip(above, effective_runs, strict=True)
        if count < ENOUGH
    ]


def estimate(
    policy: AnyPolicy,
    arms: Arms,
    key: Array,
    horizon: int,
    runs: int,
    above: np.ndarray,
    progress: Progress | None = None,
) -> Tail:
    """`tail`, without its checks."""
    means, tilts = np.asarray(arms.means, float), tilts_of(arms, horizon)
    # A regret that equals a level does not exceed it, however the gaps round.
    bars = above * (1 + 1e-9)
    possible = bars < np.ptp(as_typed(means)) * horizon
    guess, size = mixture.first_guess(tilts, means), min(runs // 10, _LARGEST_BATCH)
    problem = Problem(suited(policy, arms), arms, key, None, np.array([horizon]), horizon)
    shares, regrets, weights = np.stack([guess] * (possible.sum() + 1)), [], []
    pilots: list[Runs] = []
    for first in range(0, runs, size):
        # Every batch has one size, so that one program plays them all.
        batch = problem._replace(run_ids=np.arange(first, first + size, dtype=np.int32))
        played = play(batch, tilts, mixture.in_grains(shares))
        if len(pilots) < _PILOTS:
            pilots.append(played)
            pooled = Runs(*map(np.concatenate, zip(*pilots, strict=True)))
            centre = np.average(pooled.regret, weights=pooled.weight)
            worths = [
                *(_beyond(pooled.regret, x) for x in bars[possible]),
                abs(pooled.regret - centre),
            ]
            shares = np.stack([mixture.fitted(tilts, guess, pooled, worth) for worth in worths])
        else:
            regrets.append(played.regret[: runs - first])
            weights.append(played.weight[: runs - first])
        if progress:
            progress(min(first + size, runs), runs)

    regret, weight = np.concatenate(regrets), np.concatenate(weights)
    rows = [
        _chance(weight * (regret > x)) if on else (0, 0, np.inf)
        for x, on in zip(bars, possible, strict=True)
    ]
    # The weights have the mean 1, so taking the pilots' mean out first adds no bias.
    rest = Estimate.of(weight * (regret - centre))
    columns = np.reshape(np.array(rows, float), (-1, 3)).T
    return Tail(
        above, columns[0], columns[1], columns[2], float(centre + rest.mean), float(rest.stderr)
    )


def _beyond(regret: np.ndarray, bar: float) -> np.ndarray:
    """The runs past a level; or, if they are few, those that came nearest."""
    nearest = np.sort(regret)[-_LEAST_HITS:][0]
    return regret > bar if nearest > bar else regret >= nearest


def _chance(terms: np.ndarray) -> tuple[float, float, float]:
    (chance, stderr), count = Estimate.of(terms), mixture.effective(terms)
    return min(chance, 1) if count else np.nan, stderr if count >= ENOUGH else np.nan, count


checked = admit


def doubts(above: np.ndarray, effective_runs: np.ndarray) -> list[str]:
    return warnings_after(above, effective_runs, effective_runs)
