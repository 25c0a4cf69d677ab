"""`mean_regret`: the mean over all the runs that can happen, and not only those that were met."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from klx._errors import InputError
from klx._pytree import pytree, static
from klx._runtime.dispatch import require_host
from klx.arms import Arms
from klx.engines.problem import Problem, Times, check_key, checkpoints, run_numbers
from klx.engines.recorders import Recorder
from klx.engines.registry import ENGINES, Thinning, choose_engine, pace_of
from klx.engines.result import Curve
from klx.engines.rounds import record_runs
from klx.environments.base import Account, Environment, as_arms
from klx.policies.base import AnyPolicy, sized
from klx.unlucky.estimate import Parts, in_words, stages
from klx.unlucky.runs import (
    FIRST_UNLUCKY,
    can_be_unlucky,
    fewest_unlucky,
    is_small_job,
    leap_with_weights,
    with_luck,
)

_LEAST_BATCH = 128


@pytree
class MeanRegret(Curve):
    """A policy's mean regret at the times that were kept, as NumPy arrays.

    Attributes:
        times: (times,), the rounds played so far.
        mean_regret: (times,), the estimate that counts the unlucky runs.
        stderr: (times,), its standard error.
        mean_pulls: (times, arms), the mean pulls, which agree with that regret.
        plain_regret: (times,), the mean of the plain runs alone.
        rare_share: The share of the final regret that rare runs add to the usual regret.
        rare_chance: About the chance of such a run; NaN if they add nothing.
        runs: The number of plain runs.
        unlucky_runs: The number of unlucky runs. It is 0 if the arms offer no tilt.
    """

    times: np.ndarray
    mean_regret: np.ndarray
    stderr: np.ndarray
    mean_pulls: np.ndarray
    plain_regret: np.ndarray
    rare_share: float
    rare_chance: float
    runs: int = static()
    unlucky_runs: int = static()

    __repr__ = Curve.__repr__

    def _title(self) -> str:
        if not self.unlucky_runs:
            return f"Mean regret of {self.runs:,} plain runs only, as the arms offer no tilt"
        words = in_words(self.rare_share, self.rare_chance)
        title = f"Mean regret from {self.runs:,} plain and {self.unlucky_runs:,} unlucky runs"
        return title + (words and f": {words}")


def mean_regret(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    at: Times = None,
) -> MeanRegret:
    """Estimate a policy's mean regret, counting the runs that are too rare to meet.

    Now and then the best arm starts so badly that a policy leaves it for very long. Such runs can
    hold most of the mean, and yet be missing from any sample of plain runs. So this plays the runs
    of `simulate`, or of `leap` if the horizon is long, and also runs whose best arms start badly on
    purpose. It weights them so that the estimate has no bias. It runs on the host.

    Args:
        policy: Such as `klx.policies.kl_ucb()`.
        arms: Such as `klx.arms.Bernoulli([0.9, 0.8])`; or a prior, or an environment.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of plain runs. The unlucky runs are added as they are needed.
        at: The times to keep, beside the horizon. By default there are ten in each factor of ten.

    Returns:
        A `MeanRegret`, whose `mean_regret` and `stderr` have an entry for each time.

    Examples:
        >>> import jax, klx
        >>> arms, key = klx.arms.Bernoulli([0.9, 0.8]), jax.random.key(0)
        >>> out = mean_regret(klx.policies.kl_ucb(), arms, key, horizon=100, runs=512, at=[20])
        >>> print(f"{out.mean_regret[-1]:.0f}")
        3
    """
    require_host("mean_regret", (policy, arms, key))
    played = weighted_runs(policy, arms, key, horizon, runs, at)
    parts, pulls = played.parts(played.account.regret), played.parts(played.account.pulls)
    (mean, stderr), (share, chance) = parts.estimate, parts.rare()
    return MeanRegret(
        played.times,
        mean,
        stderr,
        mean_pulls=pulls.estimate.mean,
        plain_regret=np.asarray(played.plain.regret, float).mean(0),
        rare_share=float(share[-1]),
        rare_chance=float(chance[-1]),
        runs=played.runs,
        unlucky_runs=len(played.weights) - played.runs,
    )


class WeightedRuns(NamedTuple):
    """So many plain `runs`, and then unlucky ones. The account's arrays are (runs, times, ...)."""

    times: np.ndarray
    account: Account
    weights: np.ndarray
    runs: int

    @property
    def plain(self) -> Account:
        return jax.tree.map(lambda x: x[: self.runs], self.account)

    def parts(self, values: ArrayLike) -> Parts:
        """Weigh a value of each run."""
        return Parts.of(np.asarray(values, float), self.weights, self.runs)


def weighted_runs(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int,
    at: Times,
    engine: str = "auto",
) -> WeightedRuns:
    """Play the plain runs, and then as many unlucky runs as the final regret needs."""
    engine = choose_engine(engine, policy, arms, horizon)[0]
    ENGINES[engine].admit(policy, arms, horizon, runs)
    times = checkpoints(int(horizon), at)
    run_ids = np.asarray(run_numbers(runs, 0, len(times) * 24 * (len(arms) + 2)))
    runs, horizon, has_tilt = len(run_ids), int(horizon), can_be_unlucky(arms)
    pace = None if engine == "leaps" else pace_of(policy, arms, horizon, runs * horizon)
    pace = Thinning.on() if engine == "thinning" else pace
    policy = sized(policy, as_arms(arms), horizon)
    problem = Problem(policy, arms, check_key(key), run_ids, times, horizon, pace=pace)
    is_small = engine != "leaps" and is_small_job(arms, runs * horizon)

    def play(run_ids: np.ndarray) -> tuple[Account, np.ndarray]:
        if engine == "leaps":
            out, weights = leap_with_weights(problem._replace(run_ids=run_ids))
            return Account._make((out.pulls, out.regret, out.realised_regret)), weights
        own = problem._replace(run_ids=run_ids.astype(np.int32))
        all_plain = not is_small and bool(own.run_ids[0] >= 0)
        luck = with_luck(own, all_plain).luck if has_tilt else None
        kept = record_runs(Recorder(), own._replace(luck=None if all_plain else luck))
        if not np.all(kept.ok):
            raise InputError("a run met a NaN, or an arm that does not exist: see klx.simulate")
        return jax.device_get(kept.values), np.asarray(luck.weights if luck else kept.ok, float)

    def first(count: int) -> WeightedRuns:
        account, weights = jax.tree.map(lambda *x: np.concatenate(x)[: runs + count], *batches)
        return WeightedRuns(times, account, weights, runs)

    # Batches of one size share a program, and in a small job that of the plain runs.
    all_stages = list(stages(runs, fewest_unlucky(arms)))
    batches, size = [play(run_ids)], runs if is_small else max(all_stages[0].stop, _LEAST_BATCH)
    found = first(0)
    for stage in all_stages if has_tilt else ():
        while (played := size * (len(batches) - 1)) < stage.stop:
            batches.append(play(FIRST_UNLUCKY + played + np.arange(size)))
        found = first(stage.stop)
        if not found.parts(found.account.regret[:, -1]).need_more(runs, stage.stop):
            break
    return found
