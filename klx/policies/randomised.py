"""Policies that work out a chance for each arm, and draw their choice."""

import dataclasses
from typing import final

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._kernels.over_arms import drawn_by_weight, entry, smallest, total, untried_or, with_pull
from klx._numerics import Sum
from klx._pytree import Range, pytree
from klx._random import random_words, uniform
from klx.arms import Arms
from klx.exploration import formula
from klx.exploration.calling import Exploration, dependencies, evaluate, reads_data
from klx.exploration.soundness import refuse_nan
from klx.families import Family
from klx.policies import live
from klx.policies.base import Policy, describe, label_of
from klx.policies.indexed import as_family, certain_or, shares_of_largest
from klx.policies.minimum_divergence import evidence_against
from klx.policies.optimistic import as_exploration
from klx.policies.statistics import Statistics

# Enough for the last digit of float64, with up to a million arms.
_NEWTON_STEPS = 8
# Tsallis-INF is taken never to draw an arm with a smaller chance than this.
_LEAST_CHANCE = 1e-12


def _drawn(weights: Array, key: Array) -> Array:
    return drawn_by_weight(weights, uniform(key), random_words(key, 1)[0])


class _WeightedPolicy(Policy):
    """Pulls each arm once, and then draws in proportion to `_weights`."""

    def init(self, arms: int, horizon: ArrayLike) -> Statistics:
        return live.labelled(Statistics.empty(arms, horizon), label_of(self))

    @live.checked_choice
    def select(self, state: Statistics, key: Array) -> Array:
        return untried_or(state.pulls_made, _drawn(self._unseen_first(state), key))

    @live.checked_update
    def update(self, state: Statistics, arm: Array, reward: Array) -> Statistics:
        return state._added(arm, reward)

    def at_round(self, state: Statistics, t: ArrayLike, pulls: ArrayLike) -> Statistics:
        return state._at_round(t, pulls)

    @live.checked_chances
    def choice_chances(self, state: Statistics) -> Array:
        """The chance that `select` pulls each arm, of shape (arms,)."""
        weights = self._unseen_first(state)
        return certain_or(untried_or(state.pulls_made, jnp.int32(-1)), weights / total(weights))

    def _weights(self, state: Statistics) -> Array:
        raise NotImplementedError

    def _unseen_first(self, state: Statistics) -> Array:
        """The weights; or, while some arms have shown no reward, equal ones for those arms."""
        weights = self._weights(state)
        if state._made is None:
            return weights
        return jnp.where(smallest(state.pulls) == 0, state.pulls == 0, weights)


@final
@pytree
class KLMS(_WeightedPolicy):
    """What `kl_ms` returns."""

    family: Family

    def _weights(self, state: Statistics) -> Array:
        return jnp.exp(-evidence_against(self.family, state))

    def _requirements(self) -> live.Requirements:
        return live.Requirements.of(self.family)


@final
@pytree
class EpsilonGreedy(_WeightedPolicy):
    """What `epsilon_greedy` returns. Its epsilon is always a function."""

    epsilon: Exploration

    def check(self, arms: Arms, horizon: int) -> None:
        if reads_data(self.epsilon) or "n" in dependencies(self.epsilon):
            name = describe(self.epsilon)
            raise InputError(f"epsilon is a function of t, so {name} may not read pulls or rewards")
        refuse_nan(self.epsilon, len(arms), horizon, "epsilon")

    def _weights(self, state: Statistics) -> Array:
        epsilon = jnp.minimum(evaluate(self.epsilon, state.t, 1, state.horizon, state.arms), 1)
        return epsilon / state.arms + (1 - epsilon) * shares_of_largest(state.mean)


@pytree
class TsallisState(live.State):
    """The rounds played, and each arm's pulls, estimated loss and chance in the next round."""

    t: Array
    pulls: Array
    losses: Sum
    chances: Array

    def _progress(self) -> live.Progress:
        return live.Progress(len(self.pulls), self.t, None)


@final
@pytree
class TsallisINF(Policy):
    """What `tsallis_inf` returns."""

    needs_rewards_at_once = True

    def init(self, arms: int, horizon: ArrayLike) -> TsallisState:
        pulls, _ = live.first_counts(arms, horizon)
        losses, even = Sum.zeros(pulls.shape), jnp.ones(pulls.shape) / len(pulls)
        return TsallisState(jnp.int32(0), pulls, losses, even, _label=label_of(self))

    @live.checked_choice
    def select(self, state: TsallisState, key: Array) -> Array:
        return _drawn(state.chances, key)

    @live.checked_update
    def update(self, state: TsallisState, arm: Array, reward: Array) -> TsallisState:
        loss = (1 - reward) / jnp.maximum(entry(state.chances, arm), _LEAST_CHANCE)
        pulls, t = with_pull(state.pulls, arm), state.t + 1
        losses = state.losses.add(loss, where=pulls > state.pulls)
        behind = (losses.total - smallest(losses.total)) / jnp.sqrt((t + 1).astype(loss.dtype))
        return TsallisState(t, pulls, losses, _inverse_squares(behind))

    def at_round(self, state: TsallisState, t: ArrayLike, pulls: ArrayLike) -> TsallisState:
        pending = live.is_pending("Tsallis-INF", t, pulls, state.pulls)
        return dataclasses.replace(state, chances=jnp.where(pending, jnp.nan, state.chances))

    def choice_chances(self, state: TsallisState) -> Array:
        """The chance that `select` pulls each arm, of shape (arms,)."""
        return state.chances

    def _requirements(self) -> live.Requirements:
        return live.Requirements("Tsallis-INF", 0, 1)

    def _check_step(self, state: TsallisState, arm: int, reward: float) -> None:
        if (chance := np.asarray(state.chances)[arm]) < _LEAST_CHANCE:
            raise InputError(
                f"Tsallis-INF learns only from its own choices, and it gave arm {arm} a chance of "
                f"{chance:.0e}: for other data, use an index policy or Thompson sampling"
            )


def _inverse_squares(behind: Array) -> Array:
    """The numbers 1 / (behind + y)² that sum to 1, where the least of `behind` is 0."""

    def step(_: Array, y: Array) -> Array:
        # The sum to the power -1/2 is concave and almost straight: Newton's steps rise to the root.
        roots = 1 / (behind + y)
        squares = total(roots**2)
        return y + squares * (jnp.sqrt(squares) - 1) / total(roots**3)

    weights = (behind + lax.fori_loop(0, _NEWTON_STEPS, step, jnp.ones_like(behind[0]))) ** -2
    return weights / total(weights)


def kl_ms(family: Family | None = None) -> KLMS:
    """Draw an arm with a chance proportional to exp(-n kl(mean, best mean)).

    This is Kullback-Leibler Maillard sampling. It first pulls each arm once. Here mean is an arm's
    mean reward so far, the best mean is the largest of those, and n is the arm's number of pulls.

    Args:
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The policy. Its `choice_chances(state)` gives the chances.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[81, 8], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in kl_ms().choice_chances(state)))
        0.609 0.391

    References:
        H. Qin, K.-S. Jun and C. Zhang, "Kullback-Leibler Maillard Sampling for Multi-armed Bandits
        with Bounded Rewards", Neural Information Processing Systems, 2023. arXiv:2304.14989.
    """
    return KLMS(as_family(family))


def epsilon_greedy(epsilon: ArrayLike | Exploration | str = 0.1) -> EpsilonGreedy:
    """Pull a uniform arm with the chance epsilon, 0.1 unless given, and else the best so far.

    It first pulls each arm once. The best so far is an arm with the largest mean reward.

    Args:
        epsilon: A number in [0, 1]; or a formula, its text or a function, of the rounds played t,
            the horizon T and the number of arms K. A value outside [0, 1] counts as the nearer end.
            The paper's is c K / (d² t), with d below the least gap.

    Returns:
        The policy. Its `choice_chances(state)` gives the chances.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[81, 8], horizon=1000)
        >>> print(*(f"{x:.2f}" for x in epsilon_greedy("20 * K / t").choice_chances(state)))
        0.80 0.20

    References:
        P. Auer, N. Cesa-Bianchi and P. Fischer, "Finite-time Analysis of the Multiarmed Bandit
        Problem", Machine Learning 47, 2002.
    """
    if not isinstance(epsilon, str) and not callable(epsilon):
        epsilon = formula("epsilon", epsilon=epsilon).within(epsilon=Range(0, 1))
    return EpsilonGreedy(as_exploration(epsilon))


def tsallis_inf() -> TsallisINF:
    """Draw an arm with the chance r / (L - x)², in round r; L is its estimated loss.

    This is Tsallis-INF with importance weights and the rate 2 / sqrt(r), for rewards in [0, 1].
    Rounds count from 1, and x is the number below every L for which the chances sum to 1. A pull
    adds (1 - reward) / chance to its arm's L. No arm is owed a first pull.

    Returns:
        The policy. Its `choice_chances(state)` gives the chances.

    Examples:
        >>> policy = tsallis_inf()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.0)
        >>> print(*(f"{x:.3f}" for x in policy.choice_chances(state)))
        0.159 0.841

    References:
        J. Zimmert and Y. Seldin, "Tsallis-INF: An Optimal Algorithm for Stochastic and Adversarial
        Bandits", Journal of Machine Learning Research 22(28), 2021. arXiv:1807.07623.
    """
    return TsallisINF()
