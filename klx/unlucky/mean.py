"""`mean_regret`: the mean over all the runs that can happen, and not only those that were met."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import pytree, static
from klx._runtime.dispatch import require_host
from klx.arms import Arms
from klx.engines.problem import Problem, check_key, checkpoints, run_numbers
from klx.engines.recorders import Recorder
from klx.engines.registry import ENGINES, choose_engine, pace_of
from klx.engines.result import Curve
from klx.engines.rounds import record_runs
from klx.environments.base import Environment, regret_of
from klx.policies.base import AnyPolicy
from klx.unlucky.estimate import Parts, in_words, stages
from klx.unlucky.runs import (
    FIRST_UNLUCKY,
    can_be_unlucky,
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
    at: ArrayLike | None = None,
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
        2
    """
    require_host("mean_regret", (policy, arms, key))
    engine = choose_engine("auto", policy, arms, horizon)[0]
    ENGINES[engine].admit(policy, arms, horizon, runs)
    times = checkpoints(int(horizon), at)
    run_ids = run_numbers(runs, 0, len(times) * 24 * (len(arms) + 2))
    problem = Problem(policy, arms, check_key(key), run_ids, times, int(horizon))
    if engine != "leaps":
        problem = problem._replace(pace=pace_of(policy, arms, horizon, len(run_ids) * horizon))
    runs, has_tilt = len(run_ids), can_be_unlucky(arms)
    is_small = engine != "leaps" and is_small_job(arms, runs * horizon)

    def play(run_ids: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the regret, the pulls and the weight of each run."""
        if engine == "leaps":
            pulls, weights = leap_with_weights(problem._replace(run_ids=run_ids))
            return regret_of(pulls, np.asarray(arms.means, float)), pulls, weights
        own = problem._replace(run_ids=run_ids.astype(np.int32))
        all_plain = not is_small and own.run_ids[0] >= 0
        luck = with_luck(own, all_plain).luck if has_tilt else None
        _, account, ok, *_ = record_runs(Recorder(), own._replace(luck=None if all_plain else luck))
        if not np.all(ok):
            raise InputError(
                "a run met a NaN in an index or a reward, or an arm that does not exist"
            )
        weights = luck.weight if luck else np.ones(runs)
        return tuple(np.asarray(x, float) for x in (account.regret, account.pulls, weights))

    # Batches of one size share a program, and in a small job that of the plain runs.
    found, size = play(run_ids), runs if is_small else max(next(stages(runs)).stop, _LEAST_BATCH)
    regret, pulls, weights = found
    for stage in stages(runs) if has_tilt else ():
        while (played := len(found[0]) - runs) < stage.stop:
            more = play(FIRST_UNLUCKY + played + np.arange(size))
            found = tuple(map(np.concatenate, zip(found, more, strict=True)))
        regret, pulls, weights = (x[: runs + stage.stop] for x in found)
        if not Parts.of(regret[:, -1], weights, runs).need_more(runs, stage.stop):
            break
    parts, plain = Parts.of(regret, weights, runs), Estimate.of(regret[:runs]).mean
    rare = (float(x[-1]) for x in parts.rare())
    mean_pulls = Parts.of(pulls, weights, runs).estimate.mean
    return MeanRegret(times, *parts.estimate, mean_pulls, plain, *rare, runs, len(weights) - runs)
