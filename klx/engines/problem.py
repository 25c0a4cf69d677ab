"""A problem as the engines take it, and what is refused before any round is played."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from klx._capabilities import offered
from klx._checks import is_traced, quote, whole_number
from klx._errors import InputError
from klx.engines.precision import check_precision, is_precise
from klx.engines.strides.pace import Pace, pace_for, takes_strides
from klx.environments.base import as_environment, laws_in, layers_of
from klx.environments.late import is_late
from klx.policies.base import AnyPolicy, unwrapped

MAX_HORIZON = 2**31 - 1
MAX_RUNS = 2**31 - 1


class Problem(NamedTuple):
    """Who plays what, in which runs, and which times are kept. Every field may be traced."""

    policy: AnyPolicy
    arms: Any  # arms, a prior or an environment
    key: Any
    run_ids: Any
    times: Any
    horizon: Any
    # False if the dtype spoils numbers that the host could not check.
    precise: Any = True
    # How to stride, if the policy can; None to play every round.
    pace: Pace | None = None


def make_problem(
    policy: AnyPolicy, arms: Any, key: Any, horizon: Any, runs: Any, at: Any, first_run: Any = 0
) -> Problem:
    """The problem, unless it cannot be played round by round."""
    horizon = check_problem(policy, arms, horizon)
    check_key(key)
    times = checkpoints(horizon, at)
    bytes_per_time = 4 * len(arms) + 2 * jnp.result_type(float).itemsize
    run_ids = run_numbers(runs, first_run, len(times) * bytes_per_time)
    pace = pace_for(horizon, len(arms))
    pace = pace if pace and takes_strides(policy, arms) else None
    precise = is_precise(policy, arms, horizon)
    return Problem(policy, arms, key, run_ids, times, horizon, precise, pace)


def checkpoints(horizon: int, at: Any = None) -> np.ndarray:
    """The times to keep, rising and ending at the horizon: `at`, or ten to a factor of ten."""
    if at is None:
        steps = [1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.4, 8]
        ladder = [round(step * 10**power) for power in range(len(str(horizon))) for step in steps]
        return np.unique([time for time in ladder if time < horizon] + [horizon])
    if is_traced(at):
        raise InputError("at fixes array shapes, so it cannot be traced: make it static")
    wanted = np.asarray(at, object).ravel()
    return np.unique(
        [whole_number(time, "a time in at", 0, horizon) for time in wanted] + [horizon]
    )


def check_numbers(tree: Any) -> None:
    """Refuse objects that `jit` cannot take."""
    for leaf in jax.tree.leaves(tree):
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | np.bool_ | int | float):
            raise InputError(
                f"{quote(leaf)} is not a number: put @klx.pytree on a class of your own, "
                "and klx.static() on its fields that are not numbers"
            )


def check_players(policy: AnyPolicy, arms: Any, horizon: int) -> None:
    """Refuse a policy and arms that cannot meet, whatever the engine and the dtype."""
    laws_in(arms)
    if not all(hasattr(policy, method) for method in ("init", "select", "update")):
        advice = "call it first" if callable(policy) else "it needs init, select and update"
        raise InputError(f"{quote(policy)} is not a policy: {advice}")
    check_numbers((policy, arms))
    name, width = type(unwrapped(policy)).__name__, as_environment(arms).width
    if width > 1 and not offered(policy, "select_several"):
        lacking = type(policy).__name__ if offered(unwrapped(policy), "select_several") else name
        raise InputError(
            f"{lacking} cannot play {width} arms a round: it needs a method "
            "select_several(state, key, count)"
        )
    if is_late(arms) and offered(unwrapped(policy), "needs_rewards_at_once"):
        raise InputError(f"{name} needs each reward before its next choice, and these come late")
    if horizon < len(arms):
        raise InputError(f"the horizon, {horizon}, is below the number of arms, {len(arms)}")
    for layer in layers_of(arms):
        layer._check(horizon)
    if hasattr(policy, "check"):
        policy.check(arms, horizon)


def check_problem(policy: AnyPolicy, arms: Any, horizon: Any) -> int:
    """Refuse what cannot be played round by round in JAX's dtype, and return the horizon."""
    horizon = whole_number(horizon, "the horizon", 1, MAX_HORIZON)
    check_players(policy, arms, horizon)
    check_precision(policy, arms, horizon)
    return horizon


def check_key(key: Any) -> None:
    """Refuse what is not one random key."""
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    raw = getattr(key, "dtype", None) == np.uint32 if not typed else False
    if not ((typed and key.ndim == 0) or (raw and key.shape == (2,))):
        raise InputError(f"key must be one key, like jax.random.key(0), not {quote(key)}")


def run_numbers(runs: Any, first_run: Any, bytes_per_run: int) -> Any:
    """The numbers of the runs to play, unless their results would not fit in memory."""
    runs = whole_number(runs, "runs", 1, MAX_RUNS)
    # Blocks of runs are made, then gathered into the result: two copies at the peak.
    needed = 2 * runs * bytes_per_run
    device = jax.local_devices()[0].memory_stats() or {}
    room = device.get("bytes_limit", psutil.virtual_memory().available)
    if needed > room:
        raise InputError(
            f"{runs:,} runs need {needed / 2**30:,.1f} GiB of memory, and {room / 2**30:,.1f} are "
            "free: keep fewer times with at=, or use klx.sweep, whose memory does not grow"
        )
    if not is_traced(first_run):
        first_run = whole_number(first_run, "first_run", 0, MAX_RUNS - runs + 1)
    return np.arange(runs, dtype=np.int32) + first_run
