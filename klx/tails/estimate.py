"""The chance that regret exceeds each of some levels, and the mean regret, from weighted runs."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import as_floats, require, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import host_device, require_host
from klx._runtime.driver import Progress, even_width
from klx.arms.base import Arms, is_prior, require_mean_regret
from klx.engines.leaps.admission import MAX_HORIZON
from klx.engines.problem import MAX_RUNS, Problem, check_key
from klx.engines.registry import ENGINES, choose_engine
from klx.environments.base import Environment, as_arms, as_environment, is_changing, laws_in
from klx.policies.base import AnyPolicy, sized
from klx.tails import mixture
from klx.tails.mixture import Runs
from klx.tails.playing import lanes_of, leap, play
from klx.tails.tilts import tilted_part, tilts_of

MOST_LEVELS, LEAST_RUNS, MOST_RUNS = 100, 100, 10**8
# With fewer effective runs than this, a chance may be wrong by orders of magnitude.
ENOUGH = 25
_PILOTS, _LARGEST_PILOT, _LEAST_HITS = 3, 8192, 30
# The likelihood ratios of one pilot, which bound its memory.
_MOST_RATIOS = 2**25


@dataclasses.dataclass(frozen=True)
class Tail:
    """What `tail` found, as NumPy arrays in float64.

    Attributes:
        above: (levels,), the levels of regret, in the order given.
        chance: (levels,), the chance that regret exceeds each; NaN if too few runs did.
        stderr: (levels,), its standard error, raised to allow for its own uncertainty.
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
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 20_000,
    above: ArrayLike | Sequence[float] = (),
    *,
    progress: Progress | None = None,
) -> Tail:
    """Estimate the chance that regret exceeds each level, however small, with no bias.

    Some runs are played on arms whose first rewards are made unlucky or lucky on purpose, and each
    run is weighted by how much likelier that made it. Up to 30% of the runs are pilots, which
    choose that mixture and are not in the estimate. If too few runs exceed a level, it warns and
    gives NaN. It leaps where `mean_regret` would, and runs on the host.

    Args:
        policy: Any policy.
        arms: Up to 100 Bernoulli, Gaussian, Poisson, exponential or discrete arms, or any that
            have `cumulant` and `tilted`; or a prior on them, or an environment.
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
    key = check_key(key)
    found = estimate(policy, arms, key, *admit(policy, arms, horizon, runs, above), progress)
    for line in warnings_after(found.above, found.chance, found.effective_runs):
        warnings.warn(line, stacklevel=2)
    return found


def admit(
    policy: AnyPolicy, arms: Arms | Environment, horizon: int, runs: int, above: object
) -> tuple[int, int, np.ndarray, bool]:
    """Validate the problem, and return its horizon, runs, levels and whether it leaps; or raise."""
    horizon = whole_number(horizon, "the horizon", 1, MAX_HORIZON)
    runs = whole_number(runs, "runs", LEAST_RUNS, min(MOST_RUNS, MAX_RUNS))
    engine = choose_engine("auto", policy, arms, horizon)[0]
    ENGINES[engine].admit(policy, arms, horizon, runs)
    require_mean_regret(laws_in(arms)[0], "the tail of regret")
    tilted_part(arms)
    levels = np.atleast_1d(as_floats(above, "the levels in `above`"))
    if levels.ndim > 1 or len(levels) > MOST_LEVELS:
        raise InputError(f"`above` must be a list of at most {MOST_LEVELS} levels of regret")
    require(levels, lambda x: (x >= 0) & (x < np.inf), "a level of regret must be at least 0")
    return horizon, runs, levels, engine == "leaps"


def warnings_after(above: np.ndarray, chance: np.ndarray, effective_runs: np.ndarray) -> list[str]:
    """Say of each chance that could not be estimated why not."""
    return [
        f"too few runs had a regret above {level:g} for its chance to be known "
        f"({count:.0f} effective runs, of the {ENOUGH} needed): add runs"
        for level, x, count in zip(above, chance, effective_runs, strict=True)
        if np.isnan(x)
    ]


def estimate(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int,
    above: np.ndarray,
    leaps: bool,
    progress: Progress | None = None,
) -> Tail:
    """Do what `tail` does, without its checks and warnings."""
    with _precision(leaps):
        policy, tilts = sized(policy, as_arms(arms), horizon), tilts_of(arms, horizon, leaps)
    bars, possible = _bars(arms, tilts.means, horizon, above)
    size = min(runs // 10, _LARGEST_PILOT, _MOST_RATIOS // tilts.theta.size)
    problem = Problem(policy, arms, key, np.arange(size), np.array([horizon]), horizon)
    plays = horizon * as_environment(arms).width
    guesses = [mixture.first_guess(tilts, x / plays) for x in (*bars[possible], 0)]
    shares, regrets, weights = np.stack(guesses), [], []
    pilots: list[Runs] = []
    for batch in _batches(runs, size, 0 if leaps else lanes_of(problem, tilts.theta.size)):
        run_ids, grains = np.array(batch, np.int32), mixture.in_grains(shares)
        with _precision(leaps):
            played = (leap if leaps else play)(problem, run_ids, tilts, grains)
        if len(pilots) < _PILOTS:
            pilots.append(played)
            pooled = Runs(*map(np.concatenate, zip(*pilots, strict=True)))
            centre = np.average(pooled.regret, weights=pooled.weight)
            worths = [_beyond(pooled.regret, x) for x in bars[possible]]
            aims = zip(guesses, [*worths, abs(pooled.regret - centre)], strict=True)
            shares = np.stack([mixture.fitted(tilts, x, pooled, worth) for x, worth in aims])
        else:
            regrets.append(played.regret[: runs - batch.start])
            weights.append(played.weight[: runs - batch.start])
        if progress:
            progress(min(batch.stop, runs), runs)

    regret, weight = np.concatenate(regrets), np.concatenate(weights)
    chance, stderr, count = np.zeros(len(above)), np.zeros(len(above)), np.full(len(above), np.inf)
    for level in np.flatnonzero(possible):
        terms = np.sort(weight * (regret > bars[level]))
        count[level], (mean, error) = mixture.effective(terms), _mean_of(terms)
        # One heavy run widens the error. To void the chance for it would keep only the low ones.
        is_known = max(count[level], mixture.effective(terms[:-1])) >= ENOUGH and error < mean
        chance[level], stderr[level] = (mean, error) if is_known else (np.nan, np.nan)
    # The weights have the mean 1, so taking the pilots' mean out first adds no bias.
    rest, error = _mean_of(weight * (regret - centre))
    return Tail(above, np.minimum(chance, 1), stderr, count, float(centre + rest), error)


@contextlib.contextmanager
def _precision(leaps: bool) -> Iterator[None]:
    """Work in float64 on the host, if the runs leap."""
    with contextlib.ExitStack() as stack:
        if leaps:
            stack.enter_context(jax.enable_x64())
            stack.enter_context(jax.default_device(host_device("leaping")))
        yield


def _batches(runs: int, pilot: int, lanes: int) -> list[range]:
    """Cut the runs into the pilots and the rest. The last batch may pass the end.

    The batches have one size, and so one program, unless the device has more lanes than any pilot
    can fill. The pilots do not depend on the device, since they decide how the rest are drawn.
    """
    first = _PILOTS * pilot
    size = even_width(runs - first, lanes) if lanes > _LARGEST_PILOT else pilot
    starts = [*range(0, first, pilot), *range(first, runs + size, size)]
    return [range(*ends) for ends in itertools.pairwise(starts)]


def _mean_of(terms: np.ndarray) -> tuple[float, float]:
    """Return the mean, and its standard error plus twice the standard error of that.

    Where a few heavy runs decide the error, a sample that lacks some has too low an error just when
    it has too low a mean. The plain error then gives intervals that miss too often.
    """
    mean, stderr = Estimate.of(terms)
    squares = ((terms - mean) / (stderr or 1)) ** 2
    allowance = squares.std() / (squares.mean() or 1) / len(terms) ** 0.5
    return float(mean), float(stderr * (1 + allowance))


def _bars(
    arms: Arms | Environment, means: np.ndarray, horizon: int, above: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Raise each level by as much as rounding can raise a regret, and say if a run can pass it."""
    environment, gaps = as_environment(arms), np.diff(np.unique(means))
    is_fixed = not is_changing(arms) and not is_prior(laws_in(arms)[0])
    # Each pull of a worse arm adds the rounding of its gap.
    most = horizon * environment.width
    pulls = np.minimum(above / gaps.min(initial=np.inf), most) if is_fixed else most
    bars = above + jnp.finfo(jnp.result_type(float)).eps * (abs(means).max() * pulls + 4 * above)
    is_bounded = is_fixed or np.isfinite(environment.support).all()
    return bars, bars < (environment.largest_gap * horizon if is_bounded else np.inf)


def _beyond(regret: np.ndarray, bar: float) -> np.ndarray:
    """Mark the runs past a level; or, if they are few, those that came nearest."""
    nearest = np.sort(regret)[-_LEAST_HITS:][0]
    return regret > bar if nearest > bar else regret >= nearest
