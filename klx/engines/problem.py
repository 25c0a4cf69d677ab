"""A problem as the engines take it, and what is refused before any round is played."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import is_traced, quote, whole_number
from klx._errors import InputError, too_fine
from klx._random import portable
from klx._runtime.dispatch import default_platform
from klx.arms.base import Arms, Limit, is_prior, values_of
from klx.engines.strides.pace import Pace, pace_of
from klx.engines.thinning.admission import Thinning, is_thinned
from klx.environments.base import Environment, as_arms, as_environment, laws_in, layers_of
from klx.environments.late import Batched, is_late
from klx.environments.streams import Start
from klx.exploration.soundness import limits_of
from klx.policies.base import AnyPolicy, as_policy, choice_changes_state, sized, unwrapped
from klx.policies.live import FLOAT32_ROUNDS

# The times that a user asks to keep; None for the default ones.
Times = ArrayLike | Sequence[int] | None

MAX_HORIZON = 2**31 - 1
MAX_RUNS = 2**31 - 1
# A Bernoulli score is then g / failures, plus a term of about 1 that float32 would round away.
_FLOAT32_RADIUS = 1e5
# Below this, a gap's products with counts would lose digits in float64, or be flushed to 0.
_LEAST_GAP = 1e-304


class Luck(NamedTuple):
    """How each run's first rewards are tilted, and its weights. See `klx/unlucky/`."""

    length: Array  # (runs,), 0 for a plain run
    theta: Array  # (runs, arms)
    weights: Array  # (runs, 2)
    start: Start | None = None  # of each run, if the arms can have narrow starts


class Problem(NamedTuple):
    """Who plays what, in which runs, and which times are kept. Every field may be traced."""

    policy: AnyPolicy
    arms: Arms | Environment
    key: Array
    run_ids: Array | np.ndarray
    times: Array | np.ndarray
    horizon: Array | int
    # False if the dtype spoils numbers that the host could not check.
    precise: Array | bool = True
    # How to stride or to thin, if the policy can; None to play every round.
    pace: Pace | None = None
    luck: Luck | None = None


def make_problem(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int,
    at: Times,
    first_run: Array | int = 0,
) -> Problem:
    """Build the problem, or raise if it cannot be played round by round."""
    horizon = check_problem(policy, arms, horizon)
    policy, key = sized(policy, as_arms(arms), horizon), check_key(key)
    times = checkpoints(horizon, at)
    bytes_per_time = 4 * len(arms) + 2 * jnp.result_type(float).itemsize
    run_ids = run_numbers(runs, first_run, len(times) * bytes_per_time)
    thins = is_thinned(policy, arms, horizon)
    pace = Thinning.on() if thins else pace_of(policy, arms, horizon, rounds=np.inf)
    precise = is_precise(policy, arms, horizon)
    return Problem(policy, arms, key, run_ids, times, horizon, precise, pace)


def checkpoints(horizon: int, at: Times = None) -> np.ndarray:
    """Return the times to keep, rising to the horizon: `at`, or ten in each factor of ten."""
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


def check_numbers(tree: object) -> None:
    """Refuse objects that `jit` cannot take."""
    for leaf in jax.tree.leaves(tree):
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | np.bool_ | int | float):
            raise InputError(
                f"{quote(leaf)} is not a number: put @klx.pytree on a class of your own, "
                "and klx.static() on its fields that are not numbers"
            )


def check_arms(arms: Arms | Environment, horizon: int) -> None:
    """Refuse arms or an environment that no policy could play for so many rounds."""
    laws_in(arms)
    check_numbers(arms)
    for layer in layers_of(arms):
        layer._check(horizon)


def check_players(policy: AnyPolicy, arms: Arms | Environment, horizon: int) -> None:
    """Refuse a policy and arms that cannot meet, whatever the engine and the dtype."""
    check_arms(arms, horizon)
    check_numbers(policy := as_policy(policy))
    name, width = type(unwrapped(policy)).__name__, as_environment(arms).width
    if width > 1 and not offered(policy, "select_several"):
        lacking = type(policy).__name__ if offered(unwrapped(policy), "select_several") else name
        raise InputError(
            f"{lacking} cannot play {width} arms a round: it needs a method "
            "select_several(state, key, count)"
        )
    if is_late(arms) and offered(unwrapped(policy), "needs_rewards_at_once"):
        raise InputError(f"{name} needs each reward before its next choice, and these come late")
    is_batched = any(isinstance(layer, Batched) for layer in layers_of(arms))
    if choice_changes_state(policy) and (is_batched or width > 1):
        raise InputError(
            f"each choice of {name} changes its state, so it must make them one at a time: play it "
            "with no batches, and one arm a round"
        )
    if horizon < len(arms):
        raise InputError(f"the horizon, {horizon}, is below the number of arms, {len(arms)}")
    policy.check(as_arms(arms), horizon)
    sized(policy, as_arms(arms), horizon)


def check_problem(policy: AnyPolicy, arms: Arms | Environment, horizon: int) -> int:
    """Refuse what cannot be played round by round in JAX's dtype, and return the horizon."""
    horizon = whole_number(horizon, "the horizon", 1, MAX_HORIZON)
    check_players(policy, arms, horizon)
    check_precision(policy, arms, horizon)
    return horizon


def check_key(key: object) -> Array:
    """Return one random key, in a form whose draws do not depend on the blocks; or raise."""
    if isinstance(key, jax.Array | np.ndarray):
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        if key.shape in ([()] if is_typed else [(2,), (4,)]) and (
            is_typed or key.dtype == "uint32"
        ):
            return portable(key)
    raise InputError(f"key must be one key, like jax.random.key(0), not {quote(key)}")


def run_numbers(runs: int, first_run: Array | int, bytes_per_run: int) -> Array | np.ndarray:
    """Return the numbers of the runs to play, or raise if their results would not fit in memory."""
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


def check_precision(policy: AnyPolicy, arms: Arms | Environment, horizon: int) -> None:
    """Raise `PrecisionError` where float32 would play another problem; `InputError` for float64."""
    is_single = jnp.result_type(float) == jnp.float32
    if not is_single and default_platform() == "tpu":
        raise InputError("a TPU has no true float64: play this on the CPU, with JAX_PLATFORMS=cpu")
    if is_single and horizon > FLOAT32_ROUNDS:
        raise too_fine(f"the horizon is over {FLOAT32_ROUNDS:,}")
    for spoilt, cause in _limits(policy, arms, horizon, traced=False):
        if not is_traced(spoilt) and spoilt:
            remedy = "rescale the problem, or cap the value with min"
            raise (
                too_fine(cause) if is_single else InputError(f"{cause}, even in float64: {remedy}")
            )


def is_precise(policy: AnyPolicy, arms: Arms | Environment, horizon: int) -> Array | bool:
    """Make the checks that `check_precision` leaves out as numbers are traced, as one flag."""
    flags = [spoilt for spoilt, _ in _limits(policy, arms, horizon, traced=True)]
    return ~jnp.array(flags).any() if flags else True


def _limits(
    policy: AnyPolicy, arms: Arms | Environment, horizon: int, traced: bool
) -> Iterator[Limit]:
    info, policy = np.finfo(jnp.result_type(float)), unwrapped(policy)
    for law in (law for law in laws_in(arms) if is_traced(law) == traced):
        if info.bits == 32:
            yield from law._float32_limits(horizon)
        elif not is_prior(law) and not is_traced(values := values_of(law)):
            gaps = np.max(values) - np.asarray(values, float)
            yield ((gaps > 0) & (gaps < _LEAST_GAP)).any(), f"a gap is below {_LEAST_GAP:g}"
    if is_traced(policy) == traced:
        for leaf in jax.tree.leaves(policy):
            if not is_traced(leaf) and np.asarray(leaf).dtype == np.float64:
                size = abs(np.asarray(leaf))
                lost = ((size > 0) & (size < info.tiny)) | ((size > info.max) & (size < np.inf))
                yield lost.any(), "a number of the policy is too small or too large to be held"
        needs = as_policy(policy)._requirements()
        if needs.function is not None:
            is_binary = needs.family is not None and needs.family.two_outcomes
            most = _FLOAT32_RADIUS if is_binary and info.bits == 32 else np.inf
            yield from limits_of(needs.function, len(arms), horizon, most)
