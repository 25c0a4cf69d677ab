"""Rewards in any [low, high], for a policy that wants them in [0, 1]."""

import dataclasses
import math
from typing import Any, final

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import as_floats
from klx._errors import InputError
from klx._pytree import pytree, static
from klx.arms import Arms, Bernoulli
from klx.arms.laws import kind_of
from klx.exploration.calling import Exploration
from klx.families import Family
from klx.policies.base import (
    AnyPolicy,
    Policy,
    Wrapper,
    as_policy,
    label_of,
    require_rewards_in,
    suited,
)
from klx.policies.live import Requirements, checked_reward, labelled
from klx.policies.optimistic import kl_index_of


def to_unit(reward: ArrayLike, low: float, high: float) -> Array:
    """Map [low, high] onto [0, 1]. Rounding never carries a reward outside."""
    reward = jnp.asarray(reward, float)
    unit = (reward - low) / (high - low)
    return jnp.where((low <= reward) & (reward <= high), jnp.clip(unit, 0, 1), unit)


@final
@pytree
class Rescaled(Wrapper):
    """What `rescaled` returns."""

    policy: Policy
    low: float = static()
    high: float = static()
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> Any:
        return labelled(self.policy.init(arms, horizon), label_of(self))

    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        return self._observe(state, arm, reward, True, True)

    def suited_to(self, arms: Arms) -> "Rescaled":
        # Rewards of 0 and 1 are no longer such once they are rescaled.
        is_moved = kind_of(arms) is Bernoulli and (self.low, self.high) != (0, 1)
        inner = suited(self.policy, _UnitArms(len(arms)) if is_moved else arms)
        return dataclasses.replace(self, policy=inner)

    def check(self, arms: Arms, horizon: int) -> None:
        require_rewards_in(arms, self.low, self.high, self._requirements().who)
        self.policy.check(_UnitArms(len(arms)), horizon)

    def kl_index(self) -> tuple[Exploration, Family, tuple[float, float]] | None:
        """The inner policy's g and family, and the range that is mapped onto [0, 1]."""
        inner = kl_index_of(self.policy)
        return (inner.g, inner.family, (self.low, self.high)) if inner and not inner.unit else None

    def _observe(self, state: Any, arm: ArrayLike, reward: ArrayLike, *flags: ArrayLike) -> Any:
        unit = to_unit(checked_reward(reward, self._requirements()), self.low, self.high)
        return self.policy._observe(state, arm, unit, *flags)

    def _requirements(self) -> Requirements:
        return Requirements("the rescaled policy", self.low, self.high)


class _UnitArms(Arms):
    """All that an inner policy is told of the arms: their number, and that they pay in [0, 1]."""

    support = (0.0, 1.0)

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count


def rescaled(policy: AnyPolicy, low: float, high: float) -> Rescaled:
    """The policy, shown each reward as (reward - low) / (high - low).

    So a policy for rewards in [0, 1] can play any bounded arms. Regret stays in the rewards' own
    units.

    Args:
        policy: Any policy.
        low: The least reward, one finite number.
        high: The greatest reward, one finite number above `low`.

    Returns:
        A policy with the same state and the same choices as the given one has on the mapped
            rewards.

    Examples:
        >>> import klx
        >>> policy = rescaled(klx.policies.kl_ucb(), 0, 10)
        >>> print(policy.update(policy.init(arms=2, horizon=100), 1, 2.5).mean)
        [0.   0.25]
    """
    low, high = float(as_floats(low, "low")), float(as_floats(high, "high"))
    if not -math.inf < low < high < math.inf:
        raise InputError(f"a range of rewards must be finite and run upwards, not [{low}, {high}]")
    return Rescaled(as_policy(policy), low, high)
