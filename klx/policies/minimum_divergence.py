"""Honda and Takemura's policies, which weigh n kl(mean, best mean) and invert no kl."""

import dataclasses
from typing import final

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import no_gradient
from klx._kernels.over_arms import next_queue, untried_or
from klx._pytree import pytree
from klx.exploration import formula, log_ratio
from klx.exploration.calling import Exploration
from klx.families import Family
from klx.policies import live
from klx.policies.base import Policy, label_of
from klx.policies.indexed import FormulaIndex, as_family, certain_or
from klx.policies.optimistic import as_exploration
from klx.policies.statistics import Statistics, WithStatistics, exploration_at


def evidence_against(family: Family, state: Statistics) -> Array:
    """n kl(mean, best mean) for each arm; exactly 0 for the best."""
    return state.n * state._divergence(family)


@pytree
class DMEDState(WithStatistics):
    """The statistics, and a flag for each arm that is still in the queue."""

    queued: Array


@final
@pytree
class DMED(Policy):
    """What `dmed` and `dmed_plus` return. An empty queue marks a run that has failed."""

    g: Exploration
    family: Family
    needs_rewards_at_once = True

    def init(self, arms: int, horizon: ArrayLike) -> DMEDState:
        statistics = Statistics.empty(arms, horizon)
        return DMEDState(statistics, jnp.ones(statistics.arms, bool), _label=label_of(self))

    @live.checked_choice
    def select(self, state: DMEDState, key: Array) -> Array:
        return untried_or(~state.queued, jnp.int32(-1))

    @live.checked_update
    def update(self, state: DMEDState, arm: Array, reward: Array) -> DMEDState:
        after = state.statistics._added(arm, reward)
        g = exploration_at(self.g, after, self.family)
        evidence, g = no_gradient((evidence_against(self.family, after), g))
        listed, spoilt = (evidence < g) | (evidence == 0), jnp.isnan(evidence) | jnp.isnan(g)
        return DMEDState(after, next_queue(state.queued, arm, listed, spoilt))

    def at_round(self, state: DMEDState, t: ArrayLike, pulls: ArrayLike) -> DMEDState:
        pending = live.is_pending("DMED", t, pulls, state.statistics.pulls)
        return dataclasses.replace(state, queued=state.queued & ~pending)

    @live.checked_chances
    def choice_chances(self, state: DMEDState) -> Array:
        """The chance that `select` pulls each arm, which is 1 for the head of the queue."""
        head = untried_or(~state.queued, jnp.int32(-1))
        return certain_or(head, jnp.full(len(state.queued), jnp.nan))

    def _requirements(self) -> live.Requirements:
        return live.Requirements.of(self.family, self.g)


def imed(family: Family | None = None) -> FormulaIndex:
    """The least n kl(mean, best mean) + log n.

    This is IMED. It pulls each arm once, and then always an arm for which this number is least.
    Here mean is an arm's mean reward so far, the best mean is the largest of those, and n is the
    arm's number of pulls. `empirical_imed` has K_inf in place of kl.

    Args:
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The index policy. Its indices are negated, so that the largest is played.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[81, 8], horizon=1000)
        >>> print(*(f"{x:.2f}" for x in -imed().indices(state)))
        4.50 2.75

    References:
        J. Honda and A. Takemura, "Non-Asymptotic Analysis of a New Bandit Algorithm for
        Semi-Bounded Rewards", Journal of Machine Learning Research 16(113), 2015.
    """
    return FormulaIndex(formula("-(n * kl(mean, best_mean) + log(n))"), as_family(family), "IMED")


def dmed(g: Exploration | str | None = None, family: Family | None = None) -> DMED:
    """Play, in order, every arm with n kl(mean, best mean) < g, then list them anew; g = log t.

    The first list has all the arms, and an arm with the best mean is always listed. Here mean is an
    arm's mean reward so far, the best mean is the largest of those, n is the arm's number of pulls,
    and t the number of rounds already played.

    This is the DMED of Garivier and Cappé's 2011 comparison; Honda and Takemura's own is
    `dmed_plus`.

    Args:
        g: The exploration function: a formula, its text, or any JAX function of (t, n) or
            (t, n, T, K), where T is the horizon and K the number of arms. It is log t unless given.
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The policy. Its state has `statistics`, and a flag `queued` for each arm still on the list.

    Examples:
        kl(0.3, 0.9) is 1.03, which is above log 2, so the first arm is left off the second list.

        >>> policy = dmed()
        >>> state = policy.init(arms=2, horizon=100)
        >>> for arm, reward in [(0, 0.3), (1, 0.9)]:
        ...     state = policy.update(state, arm, reward)
        >>> print(state.queued)
        [False  True]

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.

        J. Honda and A. Takemura, "An Asymptotically Optimal Bandit Algorithm for Bounded Support
        Models", Conference on Learning Theory (COLT), 2010.
    """
    return DMED(as_exploration(g), as_family(family))


def dmed_plus(family: Family | None = None) -> DMED:
    """DMED with g = log(t / n).

    It plays, in order, every arm with n kl(mean, best mean) < log(t / n), and then lists them anew,
    as `dmed` does. Here mean is an arm's mean reward so far, the best mean is the largest of those,
    n is the arm's number of pulls, and t the number of rounds already played.

    Args:
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The policy. Its state has `statistics`, and a flag `queued` for each arm still on the list.

    Examples:
        kl(0.5, 0.9) is 0.51, which is below log(2 / 1), so the first arm is listed again.

        >>> policy = dmed_plus()
        >>> state = policy.init(arms=2, horizon=100)
        >>> for arm, reward in [(0, 0.5), (1, 0.9)]:
        ...     state = policy.update(state, arm, reward)
        >>> print(state.queued)
        [ True  True]

    References:
        J. Honda and A. Takemura, "An Asymptotically Optimal Bandit Algorithm for Bounded Support
        Models", Conference on Learning Theory (COLT), 2010.
    """
    return dmed(log_ratio(), family)
