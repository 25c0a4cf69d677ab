"""`simulate` and `record`: check a problem, and spread its runs over the cores and devices."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import is_traced, quote
from klx._errors import InputError
from klx._runtime.driver import lanes_for, over_runs
from klx.arms import Arms
from klx.engines.block import tilted_size
from klx.engines.loop import state_size
from klx.engines.problem import Luck, Problem, Times, check_numbers, make_problem
from klx.engines.recorders import Recorded, Recorder
from klx.engines.registry import record_block
from klx.engines.result import Result
from klx.engines.strides.pace import Pace, pace_of
from klx.environments import Environment
from klx.policies.base import AnyPolicy

# Rounds that take a few milliseconds, which is what threads cost.
_BRIEF = 10**6


def simulate(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    at: Times = None,
    first_run: Array | int = 0,
) -> Result:
    """Play independent runs of a policy, and keep their pulls and regret at some times.

    The regret of a run after t rounds is Σₐ (best mean - mean of a) × (pulls of a). The k-th reward
    of an arm in run r depends only on the key, r, the arm and k, so policies that are given one key
    see the same rewards. It uses every core and device. It also works under `jit` and `vmap`, where
    it uses one, and where a failure sets `ok` to false instead of raising an error.

    Args:
        policy: Such as `klx.policies.kl_ucb()`.
        arms: Such as `klx.arms.Bernoulli([0.9, 0.8])`; or a prior, or an environment.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of runs.
        at: The times to keep, beside the horizon. By default there are ten in each factor of ten.
        first_run: The number of the first run, with which a call continues an earlier one.

    Returns:
        A `Result`, whose `regret` has the shape (runs, times), and `pulls` (runs, times, arms).

    Examples:
        >>> import jax, klx
        >>> arms = klx.arms.Bernoulli([0.9, 0.8])
        >>> out = simulate(klx.policies.kl_ucb(), arms, jax.random.key(0), 100, runs=500, at=[20])
        >>> out.pulls.shape
        (500, 2, 2)
    """
    return Result._of(*record(Recorder(), policy, arms, key, horizon, runs, at, first_run))


def record(
    recorder: Recorder,
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    at: Times = None,
    first_run: Array | int = 0,
) -> Recorded:
    """Play the runs that `simulate` would, and keep what a recorder of your own reads of them.

    Args:
        recorder: A `klx.Recorder`.
        policy: Such as `klx.policies.kl_ucb()`.
        arms: Arms, a prior, or an environment.
        key: A JAX random key.
        horizon: The most rounds in a run. The recorder may end a run sooner.
        runs: The number of runs.
        at: The times at which the recorder is read, as in `simulate`.
        first_run: The number of the first run.

    Returns:
        The `times`, the `values` that were read, each of shape (runs, times, ...), `ok`, and
            `over`, which says whether the recorder had ended each run by each time.

    Examples:
        >>> import jax, klx
        >>> problem = klx.policies.ucb(), klx.arms.Bernoulli([1, 0]), jax.random.key(0)
        >>> print(record(klx.Recorder(), *problem, horizon=3, runs=1).values.regret)
        [[0. 1. 1.]]
    """
    if not isinstance(recorder, Recorder):
        raise InputError(f"the first argument must be a klx.Recorder, not {quote(recorder)}")
    check_numbers(recorder)
    problem = make_problem(policy, arms, key, horizon, runs, at, first_run)
    # Under `jit` or `vmap` the program may be called many times, so the job's size is unknown.
    if type(problem.pace) is Pace and not is_traced(problem):
        problem = problem._replace(pace=pace_of(policy, arms, int(horizon), runs * horizon))
    kept = record_runs(recorder, problem)
    if not is_traced(kept) and not np.asarray(kept.ok).all():
        run = problem.run_ids[kept.ok.argmin()]
        raise InputError(
            f"run {run} met a NaN in an index or a reward, or an arm that does not exist: "
            f"klx.trace(policy, arms, key, horizon, run={run}) shows the round"
        )
    return kept


def record_runs(recorder: Recorder, problem: Problem) -> Recorded:
    """Do what `record` does, without its checks."""
    shared = recorder, problem._replace(run_ids=np.arange(0), luck=None)
    room = state_size(problem.policy, problem.arms) + tilted_size(problem.arms) * bool(problem.luck)
    most = lanes_for(len(problem.arms), room=room)
    brief = not is_traced(problem.horizon) and len(problem.run_ids) * int(problem.horizon) < _BRIEF
    kept = over_runs(_record_rows, shared, (problem.run_ids, problem.luck), most, brief=brief)
    return Recorded(jnp.asarray(problem.times, jnp.int32), *kept)


def _record_rows(
    shared: tuple[Recorder, Problem], rows: tuple[Array | np.ndarray, Luck | None]
) -> tuple[object, Array, Array]:
    kept = record_block(shared[0], shared[1]._replace(run_ids=rows[0], luck=rows[1]))
    return kept.values, kept.ok, kept.over
