"""Index policies: pull each arm once, then always an arm with the largest index."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import quote
from klx._errors import InputError
from klx._kernels.over_arms import is_largest
from klx._numerics import broadcast_floats
from klx._pytree import as_pytree, pytree
from klx.exploration.calling import call_by_name
from klx.policies.base import AnyPolicy, inner_state, method_of, unwrapped
from klx.policies.live import checked_update
from klx.policies.scoring import Scoring
from klx.policies.statistics import Statistics


class LargestIndex(Scoring):
    """Pulls each arm once, then one with the largest of `indices`. Its state has `add`."""

    indices: Callable[..., Array]

    def _scored(self, state: Any, key: Array) -> tuple[Array, int]:
        return scores_of(self, state), 0

    def _as_counted(self, state: Any, reward: Array) -> Array:
        return reward

    @checked_update
    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        return state.add(arm, reward)


class IndexPolicy(LargestIndex):
    """A policy that is a function of `Statistics`. A subclass gives `indices`, and no more.

    An index is a number for each arm. The policy pulls each arm once, in order, and from then on an
    arm with the largest index. Ties are broken uniformly at random.

    Examples:
        >>> @pytree
        ... class Greedy(IndexPolicy):
        ...     def indices(self, state):
        ...         return state.mean
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 6], horizon=1000)
        >>> print(Greedy().select(state, jax.random.key(0)))
        1
    """

    def indices(self, state: Statistics) -> Array:
        """Each arm's index. It is used once every arm has been pulled.

        Args:
            state: The statistics of the run so far.

        Returns:
            The indices, of shape (arms,).
        """
        raise NotImplementedError

    def init(self, arms: int, horizon: ArrayLike) -> Statistics:
        """The `Statistics` of a run in which no arm has been pulled."""
        return Statistics.empty(arms, horizon)

    def choice_chances(self, state: Statistics) -> Array:
        """The chance that `select` pulls each arm.

        Args:
            state: The statistics of the run so far.

        Returns:
            The chances, of shape (arms,). Once every arm has been pulled, they are NaN if an index
                is.

        Examples:
            Two arms with the same statistics tie.

            >>> state = Statistics.of_coins(pulls=[10, 10], successes=[5, 5], horizon=1000)
            >>> print(index(lambda mean: mean).choice_chances(state))
            [0.5 0.5]
        """
        shares = shares_of_largest(self._unseen_first(state, scores_of(self, state)))
        return after_first(self._untried_or(state, jnp.int32(-1)), shares)


def shares_of_largest(scores: Array) -> Array:
    """Equal chances for the arms with the largest score; NaN if a score is."""
    best = is_largest(jnp.asarray(scores, float))
    return jnp.where(best.any(), best / best.sum(), jnp.nan)


def after_first(first: Array, chances: Array) -> Array:
    """Certainty for an arm that must have its first pull; if that is -1, the chances."""
    return jnp.where(first >= 0, jnp.arange(len(chances)) == first, chances)


def scores_of(policy: LargestIndex, state: Any) -> Array:
    """Numbers in the order of the policy's indices: its finer scores, if it offers them."""
    return (offered(policy, "_scores") or policy.indices)(state)


def shown_indices(policy: AnyPolicy, state: Any, pulls: Array) -> Array | None:
    """The indices before a choice, given the pulls so far; infinite for an arm with no reward."""
    inner, state = unwrapped(policy), inner_state(policy, state)
    if not (indices := method_of(inner, "indices")):
        return None
    is_built_in = isinstance(inner, Scoring)
    untried = (state.pulls == 0) & inner._needs_a_reward if is_built_in else pulls == 0
    return jnp.where(untried, jnp.inf, indices(state))


@pytree
class FunctionIndex(IndexPolicy):
    """What `index` returns."""

    f: Callable[..., ArrayLike]

    def _function_to_check(self) -> Any:
        return jax.tree_util.Partial(_size_of_index, self.f)

    def indices(self, state: Statistics) -> Array:
        t, T, K = broadcast_floats(state.t, state.horizon, state.arms)

        def of_arm(mean: Array, variance: Array, n: Array) -> Array:
            return index_at(self.f, mean=mean, variance=variance, n=n, t=t, T=T, K=K)

        return jax.vmap(of_arm)(state.mean, state.variance, state.n)


def index_at(f: Callable[..., ArrayLike], **values: Array) -> Array:
    value = call_by_name(f, values, "the index function")
    if jnp.ndim(value) != 0:
        raise InputError(f"an index must be one number, not shape {jnp.shape(value)}")
    return jnp.asarray(value, values["mean"].dtype)


def _size_of_index(f: Callable[..., ArrayLike], t: Array, n: Array, T: Array, K: Array) -> Array:
    """The size of the index of an arm that has paid like a fair coin."""
    half = jnp.full_like(t, 0.5)
    return abs(index_at(f, mean=half, variance=half**2, n=n, t=t, T=T, K=K))


def index(f: Callable[..., ArrayLike]) -> IndexPolicy:
    """The policy that plays the largest f, a JAX function of one arm's statistics.

    It first pulls each arm once. The parameters of f name what it needs, and each is given one
    float:

        mean      the arm's mean reward so far
        variance  the biased sample variance of its rewards, which divides by n
        n         its number of pulls
        t         the number of rounds already played
        T         the horizon
        K         the number of arms

    Args:
        f: The index of one arm. It returns one number.

    Returns:
        The index policy.

    Examples:
        >>> greedy_with_bonus = index(lambda mean, n, t: mean + jnp.log(t) / n)
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in greedy_with_bonus.indices(state)))
        0.551 0.961
    """
    if not callable(f):
        raise InputError(f"an index must be a function, not {quote(f)}")
    return FunctionIndex(as_pytree(f))
