"""Regret in CVaR, and M-CVTS. A law's CVaR at the level alpha is the mean of its worst share."""

import dataclasses
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import klx
from klx import InputError, pytree, setting
from klx.arms import Arms, Bernoulli, Bound, Discrete
from klx.environments import Environment
from klx.policies import Policy, fair_argmax

# The lower bound solves a problem for each value, and each problem reads every value.
_MOST_VALUES = 300


def cvar_of(values: Array, chances: Array, alpha: ArrayLike) -> Array:
    """Give the CVaR of each law, whose chances of the values lie on the last axis."""
    xp = jnp if any(isinstance(x, Array) for x in (values, chances, alpha)) else np
    order = xp.argsort(values)
    below = xp.cumsum(chances[..., order], -1)
    # It is the least value, and each step up times the part of the worst share that is above it.
    above = xp.maximum(1 - below[..., :-1] / (alpha * below[..., -1:]), 0)
    return values[order[0]] + (xp.diff(values[order]) * above).sum(-1)


@pytree
class CVaR(Discrete):
    """Discrete arms, each of which is worth its CVaR. `cvar` makes them.

    Attributes:
        alpha: The share of an arm's rewards, the worst, whose mean is its CVaR.
    """

    alpha: ArrayLike = setting(default=1.0, low=0, high=1, open_low=True, what="the level of CVaR")
    regret_name = "CVaR regret"

    @property
    def arm_values(self) -> Array:
        return cvar_of(self.values, self.probabilities, self.alpha)

    def regret_bound(self) -> Bound:
        """Sum gap / K, where K is the least divergence to a law that has the best CVaR."""
        low, best = self.values.min(), self.arm_values.max()
        if len(self.values) > _MOST_VALUES:
            return Bound("CVaR", np.nan, f"the arms pay over {_MOST_VALUES} values")
        # A CVaR exceeds c just if E min(X, x) > x - alpha (x - c) for some value x.
        x = self.values[self.values > best][:, None, None]
        capped, wanted = (np.minimum(self.values, x) - low) / (x - low), (x - best) / (x - low)
        kl = klx.empirical.kinf(capped, self.probabilities, 1 - self.alpha * wanted[..., 0])
        gaps, least = best - self.arm_values, np.min(np.asarray(kl), 0, initial=np.inf)
        constant = (gaps / np.where(gaps > 1e-12 * np.ptp(self.values), least, np.inf)).sum()
        return Bound("CVaR", float(constant), "assuming no structure among the arms")


def cvar(arms: Arms, alpha: ArrayLike) -> CVaR:
    """The same arms, with regret that counts gaps in CVaR in place of gaps in the means.

    Args:
        arms: Bernoulli or Discrete arms.
        alpha: The level, in (0, 1]. An arm's CVaR is the mean of this worst share of its rewards.

    Returns:
        Arms that pay the same rewards, and whose `arm_values` are their CVaRs.

    Examples:
        >>> cvar(Discrete([0, 0.5, 1], [[0.1, 0, 0.9], [0, 1, 0]]), 0.125).arm_values.round(3)
        array([0.2, 0.5])
    """
    if isinstance(arms, Bernoulli):
        return CVaR([0, 1], arms.quadrature()[1], alpha)
    if not isinstance(arms, Discrete):
        raise InputError(f"cvar needs fixed Bernoulli or discrete arms, not {type(arms).__name__}")
    return CVaR(arms.values, arms.probabilities, alpha)


class Tally(NamedTuple):
    """The rounds played, and how often each arm has paid each value, of shape (arms, values)."""

    t: Array
    counts: Array


@final
@pytree
class MCVTS(Policy):
    """What `m_cvts` returns."""

    alpha: ArrayLike | None = setting(low=0, high=1, open_low=True)
    values: ArrayLike | None = setting(many=True)

    def suited_to(self, arms: Arms) -> "MCVTS":
        law = arms.until(len(arms)).arms_at(0) if isinstance(arms, Environment) else arms
        alpha = law.alpha if self.alpha is None and isinstance(law, CVaR) else self.alpha
        values = law.values if self.values is None and isinstance(law, Discrete) else self.values
        if values is None and law.reward_law != "bernoulli":
            raise InputError("m-cvts needs Bernoulli or discrete arms, or the values that they pay")
        return dataclasses.replace(self, alpha=alpha, values=values)

    def check(self, arms: Arms, horizon: int) -> None:
        self.suited_to(arms)

    @property
    def support(self) -> Array:
        return jnp.ravel(jnp.asarray([0, 1] if self.values is None else self.values, float))

    def init(self, arms: int, horizon: ArrayLike) -> Tally:
        return Tally(jnp.int32(0), jnp.zeros((arms, len(self.support))))

    @jax.jit
    def select(self, state: Tally, key: Array) -> Array:
        laws = klx.random.dirichlet(jax.random.fold_in(key, 1), 1 + state.counts)
        alpha = 1 if self.alpha is None else self.alpha
        return fair_argmax(cvar_of(self.support, laws, alpha), key)

    def update(self, state: Tally, arm: ArrayLike, reward: ArrayLike) -> Tally:
        is_value = self.support == jnp.asarray(reward, float)
        paid = (jnp.arange(len(state.counts)) == arm)[:, None] & is_value
        if not isinstance(paid, jax.core.Tracer) and not paid.any():
            raise InputError(f"arm {arm} cannot pay {reward}: give m_cvts every arm's values")
        return Tally(state.t + 1, state.counts + jnp.where(paid.any(), paid, jnp.nan))


def m_cvts(alpha: float | None = None, values: ArrayLike | None = None) -> Policy:
    """The largest CVaR, of one law for each arm drawn from a Dirichlet posterior on known values.

    This is M-CVTS. Each prior is uniform. At alpha = 1 it is Thompson sampling for the mean.

    Args:
        alpha: The level of CVaR, in (0, 1]. Unless given, it is that of the arms, or else 1.
        values: The rewards that the arms can pay. Unless given, they are those of the arms, or on
            live data 0 and 1.

    Returns:
        The policy.

    Examples:
        >>> policy = m_cvts(alpha=0.1, values=[0, 5, 10])
        >>> print(policy.update(policy.init(arms=2, horizon=100), 1, 5).counts[1])
        [0. 1. 0.]

    References:
        D. Baudry, R. Gautron, E. Kaufmann and O.-A. Maillard, "Optimal Thompson Sampling Strategies
        for Support-Aware CVaR Bandits", International Conference on Machine Learning (ICML), 2021.
    """
    return MCVTS(alpha, values)
