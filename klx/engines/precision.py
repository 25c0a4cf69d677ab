"""Whether JAX's dtype can play a problem. What the host cannot see becomes a flag."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from klx._capabilities import offered
from klx._checks import is_traced
from klx._errors import InputError, too_fine
from klx._runtime.dispatch import default_platform
from klx.arms.base import Limit, is_prior
from klx.environments.base import laws_in
from klx.exploration.soundness import limits_of
from klx.policies.base import AnyPolicy, unwrapped

# At this horizon a pull still moves the leader's index by several float32 roundings.
FLOAT32_HORIZON = 10**6
# A Bernoulli score is then g / failures, plus a term of about 1 that float32 would round away.
_FLOAT32_RADIUS = 1e5
# Below this, a gap's products with counts would lose digits in float64, or be flushed to 0.
_LEAST_GAP = 1e-304


def check_precision(policy: AnyPolicy, arms: Any, horizon: int) -> None:
    """Raise `PrecisionError` where float32 would play another problem; `InputError` for float64."""
    is_single = jnp.result_type(float) == jnp.float32
    if not is_single and default_platform() == "tpu":
        raise InputError("a TPU has no true float64: play this on the CPU, with JAX_PLATFORMS=cpu")
    if is_single and horizon > FLOAT32_HORIZON:
        raise too_fine(f"the horizon is over {FLOAT32_HORIZON:,}")
    for spoilt, cause in _limits(policy, arms, horizon, traced=False):
        if not is_traced(spoilt) and spoilt:
            remedy = "rescale the problem, or cap the value with min"
            raise (
                too_fine(cause) if is_single else InputError(f"{cause}, even in float64: {remedy}")
            )


def is_precise(policy: AnyPolicy, arms: Any, horizon: int) -> Any:
    """The checks that `check_precision` must leave out because numbers are traced, as one flag."""
    flags = [spoilt for spoilt, _ in _limits(policy, arms, horizon, traced=True)]
    return ~jnp.array(flags).any() if flags else True


def _limits(policy: AnyPolicy, arms: Any, horizon: int, traced: bool) -> Iterator[Limit]:
    info, policy = np.finfo(jnp.result_type(float)), unwrapped(policy)
    for law in (law for law in laws_in(arms) if is_traced(law) == traced):
        if info.bits == 32:
            yield from law._float32_limits(horizon)
        elif not is_prior(law) and not is_traced(law.means):
            gaps = np.max(law.means) - np.asarray(law.means, float)
            yield ((gaps > 0) & (gaps < _LEAST_GAP)).any(), f"a gap is below {_LEAST_GAP:g}"
    if is_traced(policy) == traced:
        for leaf in jax.tree.leaves(policy):
            if not is_traced(leaf) and np.asarray(leaf).dtype == np.float64:
                size = abs(np.asarray(leaf))
                lost = ((size > 0) & (size < info.tiny)) | ((size > info.max) & (size < np.inf))
                yield lost.any(), "a number of the policy is too small or too large to be held"
        if (function := getattr(policy, "_function_to_check", lambda: None)()) is not None:
            is_binary = offered(getattr(policy, "family", None), "two_outcomes")
            most = _FLOAT32_RADIUS if is_binary and info.bits == 32 else np.inf
            yield from limits_of(function, len(arms), horizon, most)
