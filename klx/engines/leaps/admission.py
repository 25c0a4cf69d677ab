"""Which problems can be leapt over, and at what cost."""

from typing import Any

import jax
import numpy as np

from klx._capabilities import offered
from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._runtime.dispatch import host_device, require_host
from klx.arms import Arms
from klx.arms.base import is_prior
from klx.engines.leaps.cost import steps_per_run
from klx.engines.precision import check_precision
from klx.engines.problem import MAX_RUNS, check_players
from klx.exploration.calling import reads_all_arms
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import KLUCB, kl_index_of

# Here one pull still moves the leader's index by some hundreds of float64 roundings.
MAX_HORIZON = 10**13
MAX_ARMS = 1000
# Steps, as `steps_per_run` counts them: seconds of one core for a run, and days for them all.
MAX_RUN_STEPS = 5e7
MAX_STEPS = 2e12
# Up to this horizon, rounds cost little more than leaps, and give paired differences.
LEAP_HORIZON = 10**6
# A step takes about as long as this many rounds of `simulate`.
_ROUNDS_PER_STEP = 10


def check_leap(policy: AnyPolicy, arms: Any, horizon: Any, runs: Any) -> float:
    """Raise `InputError` if `leap` cannot certify this problem, or would never finish it.

    Otherwise return a rough cost of one run, in rounds of `simulate`. Leaping pays where that is
    below the horizon.

    >>> import klx
    >>> check_leap(klx.policies.kl_ucb(), klx.arms.Bernoulli([0.9, 0.8]), 10**12, 256) < 10**7
    True
    """
    horizon = whole_number(horizon, "the horizon of leaps", 1, MAX_HORIZON)
    runs = whole_number(runs, "runs", 1, MAX_RUNS)
    require_host("leap", (policy, arms))
    with jax.enable_x64(), jax.default_device(host_device("leaping")):
        check_players(policy, arms, horizon)
        check_precision(policy, arms, horizon)
        policy = suited(policy, arms)
        if cause := _why_not_arms(arms) or _why_not_policy(policy):
            raise InputError(f"cannot leap: {cause}")
        steps, cause = steps_per_run(as_kl_ucb(policy), arms, horizon)
    if steps > MAX_RUN_STEPS:
        raise InputError(
            f"leaps to {horizon:,} would take about {steps:.0e} steps a run, and the limit is "
            f"{MAX_RUN_STEPS:.0e}: {cause}; choose a shorter horizon"
        )
    if steps * runs > MAX_STEPS:
        raise InputError(
            f"leaps to {horizon:,} would take about {steps * runs:.0e} steps in all, and the limit "
            f"is {MAX_STEPS:.0e}: ask for at most {int(MAX_STEPS / steps):,} runs at a time"
        )
    return _ROUNDS_PER_STEP * steps


def _why_not_arms(arms: Arms) -> str | None:
    law = offered(arms, "reward_law")
    if law == "clipped exponential":
        return "a sum of clipped exponential rewards cannot be drawn at once"
    if law not in ("bernoulli", "poisson", "exponential") or is_prior(arms):
        return (
            "a certificate needs rewards that are never negative, fixed means, and sums that can "
            f"be drawn at once: Bernoulli, Poisson or exponential arms, not {type(arms).__name__}"
        )
    if len(arms) > MAX_ARMS:
        return f"the limit is {MAX_ARMS:,} arms, and these are {len(arms):,}"
    return None


def _why_not_policy(policy: AnyPolicy) -> str | None:
    index = kl_index_of(policy)
    if reads_all_arms(getattr(policy, "g", None)):
        return "a g with sum_arms changes with the other arms' pulls, and cannot be bounded ahead"
    if index is None or index.unit:
        return (
            "only the index sup{q : n kl(mean, q) <= g} can be bounded ahead (kl-UCB with any "
            f"formula, UCB, MOSS), not that of {type(policy).__name__.lstrip('_')}"
        )
    if not offered(index.g, "value_range"):
        return (
            "only a g written as a klx.formula, or one that offers value_range, can be bounded "
            f"ahead, not {quote(index.g, 40)}"
        )
    if not offered(index.family, "sublinear_upper"):
        name = type(index.family).__name__
        return f"the certificate is proved for the built-in closed-form families, not for {name}"
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(index.family)):
        return "each constant of the family must be one number, the same for every arm"
    return None


def as_kl_ucb(policy: Any) -> KLUCB:
    """The kl-UCB that a policy has declared itself to be."""
    return KLUCB(*policy.kl_index())
