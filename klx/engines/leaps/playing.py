"""The host's part: keep every lane supplied with a run, and gather the results."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from klx._errors import InputError
from klx._runtime.dispatch import compiler_options, host_device, in_float64, require_host
from klx._runtime.driver import even_width, over_blocks
from klx._runtime.threads import cores, is_abandoned
from klx.arms import Arms
from klx.engines.leaps.admission import MAX_RUN_STEPS, as_played, check_leap
from klx.engines.leaps.lanes import TILT_LENGTHS, Course, Lanes, Records, advance, restart
from klx.engines.problem import Problem, Times, check_key, checkpoints, run_numbers
from klx.engines.result import Result
from klx.environments import Environment
from klx.environments.base import as_arms, regret_of
from klx.policies.base import AnyPolicy

# One width for any number of runs, so that a run is always played by the same machine code.
_LANES = 32
# In a block. Its lanes stand idle only while its last runs end.
_MOST_RUNS = 64 * _LANES

_advance = jax.jit(advance, donate_argnames="records", compiler_options=compiler_options("cpu"))


def leap(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    at: Times = None,
    first_run: int = 0,
) -> Result:
    """Do what `simulate` does, but skip the stretches in which one arm is certain to be pulled.

    The runs have the law of `simulate`'s, but other rewards. Where one arm is best, the cost grows
    as a power of log(horizon). It runs on all the host's cores, in float64 whatever JAX's setting.
    Run r depends on the key, r and the times in `at`, and not on the other runs. A problem that it
    cannot serve is refused with the reason.

    Args:
        policy: An index policy that can be bounded ahead; or, on Bernoulli arms, `thompson`.
        arms: Bernoulli, Poisson or exponential arms.
        key: A JAX random key.
        horizon: The number of rounds in a run, at most 10¹³.
        runs: The number of runs.
        at: The times to keep, beside the horizon. By default there are ten in each factor of ten.
        first_run: The number of the first run, with which a call continues an earlier one.

    Returns:
        A `Result` of NumPy arrays, whose `pulls` are 64-bit counts of shape (runs, times, arms).

    Examples:
        >>> import klx
        >>> arms = klx.arms.Bernoulli([0.9, 0.8])
        >>> far = leap(klx.policies.kl_ucb(), arms, jax.random.key(0), horizon=10**12, runs=4)
        >>> far.pulls[:, -1].sum(axis=1)
        array([1000000000000, 1000000000000, 1000000000000, 1000000000000])
    """
    check_leap(policy, arms, horizon, runs)
    key = check_key(key)
    require_host("leap", (key, first_run))
    times = checkpoints(int(horizon), at)
    run_ids = run_numbers(runs, first_run, len(times) * 8 * (len(arms) + 2))
    return play(Problem(policy, arms, key, run_ids, times, horizon))


class Leapt(NamedTuple):
    """What is kept of each run. `Lanes` says what the last two hold, here with the runs first."""

    pulls: np.ndarray
    rewards: np.ndarray
    first_pulls: np.ndarray
    first_totals: np.ndarray


def play(problem: Problem) -> Result:
    """Do what `leap` does, without its checks. The times may repeat."""
    return result_of(problem, play_watching(problem, np.zeros(1, np.int32)))


def result_of(problem: Problem, leapt: Leapt) -> Result:
    pulls, rewards, *_ = leapt
    means = np.asarray(as_arms(problem.arms).means, np.float64)
    realised = problem.times * means.max() - rewards
    return Result(problem.times, pulls, regret_of(pulls, means), realised, np.True_)


def play_watching(problem: Problem, watched: np.ndarray) -> Leapt:
    """Play on this thread's share of the cores, and record the first rewards of some arms."""
    times, kept = np.unique(problem.times, return_inverse=True)
    # Padding lets most calls share one compilation, and gives finished runs a place to write to.
    padded = np.full(max(256, 2 ** len(times).bit_length()), np.inf)
    padded[: len(times)] = times
    policy, arms = in_float64(as_played(problem.policy, problem.arms))
    course = Course(policy, arms, padded, padded[len(times) - 1], watched)
    run_ids, runs, host = np.asarray(problem.run_ids), len(problem.run_ids), host_device("leaping")
    lengths, theta = in_float64((problem.luck or (np.zeros(runs), np.zeros((runs, 1))))[:2])
    tilted_means = arms.tilted(theta).means

    def play_block(block: range) -> Leapt:
        shape, firsts = (len(block), len(kept)), (len(block), len(watched), len(TILT_LENGTHS))
        pulls = np.empty((*shape, len(arms)), np.int64)
        found = Leapt(pulls, np.empty(shape), np.empty(firsts), np.empty(firsts))
        given = run_ids[block], np.asarray(lengths)[block], tilted_means[block]
        with jax.enable_x64(), jax.default_device(host):
            for ended, new in _play(jax.device_put(course), problem.key, *given):
                found.pulls[ended], found.rewards[ended] = new.pulls[:, kept], new.rewards[:, kept]
                found.first_pulls[ended], found.first_totals[ended] = new[2:]
        return found

    play_block(range(0))  # compiles once, where each thread would do so for itself
    return over_blocks(play_block, runs, even_width(runs, _MOST_RUNS, cores(), _LANES), cores())


def _play(
    course: Course, key: Array, numbers: np.ndarray, *tilts: np.ndarray
) -> Iterator[tuple[np.ndarray, Leapt]]:
    """Play the runs of these numbers. As they end, yield their places and what is kept of them."""
    places, lanes, waiting = np.full(_LANES, -1), None, iter(range(len(numbers)))
    shape = _LANES, len(course.times)
    records = jax.device_put(Records(np.zeros((*shape, len(course.arms))), np.zeros(shape)))
    # An empty lane has the place -1, which is this padding.
    tilts = tuple(np.concatenate([x, np.zeros((1, *x.shape[1:]))]).T for x in tilts)
    while not is_abandoned():
        fresh = np.full(_LANES, -1)
        for lane, place in zip(np.flatnonzero(places < 0), waiting, strict=False):
            places[lane], fresh[lane] = place, numbers[place]
        if lanes is None or (fresh >= 0).any():
            lanes = restart(course, lanes, key, fresh, *(x[..., places] for x in tilts))
        elif (places < 0).all():
            return
        lanes, records = _advance(course, lanes, records)
        _refuse_failures(course, lanes, np.append(numbers, -1)[places])
        ended = (places >= 0) & ~np.asarray(lanes.playing)
        if ended.any():
            firsts = (np.moveaxis(np.asarray(x), -1, 0) for x in lanes[-2:])
            yield places[ended], Leapt(*(np.asarray(x)[ended] for x in (*records, *firsts)))
            places[ended] = -1


def _refuse_failures(course: Course, lanes: Lanes, runs: np.ndarray) -> None:
    t = np.asarray(lanes.pulls).sum(axis=0)
    stuck = ~np.asarray(lanes.playing) & (t < float(course.horizon))
    failures = {
        "met a NaN in an index": stuck,
        "met a sum of rewards that overflows": ~np.isfinite(lanes.totals).all(axis=0),
        "had taken far more steps than the limit, as its leaps stay short,": (
            np.asarray(lanes.stretch.steps) > 10 * MAX_RUN_STEPS
        ),
    }
    for cause, failed in failures.items():
        for lane in np.flatnonzero(failed & (runs >= 0)):
            raise InputError(f"run {runs[lane]} {cause} at t = {t[lane]:,.0f}")
