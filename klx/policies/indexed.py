"""Policies that give each arm a score, and play the largest: index policies, and their base."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._kernels.over_arms import argmax_by_word, is_largest, largest_by_words, untried_or
from klx._numerics import broadcast_floats
from klx._pytree import as_pytree, pytree, static
from klx._random import random_words
from klx.arms import Arms
from klx.exploration.calling import call_by_name, named_parameters
from klx.exploration.formulas import Formula, formula
from klx.exploration.parser import OF_FAMILY, Expression
from klx.families import Bernoulli, Family
from klx.policies import live
from klx.policies.base import AnyPolicy, Policy, inner_state, label_of, method_of, unwrapped
from klx.policies.statistics import (
    CountingState,
    Counts,
    Statistics,
    data_for,
    statistics_in,
    with_statistics,
)

_INDEX_VARIABLES = ("mean", "variance", "n", "t", "T", "K")


class ScoringPolicy(Policy):
    """Counts each arm's rewards, and plays the arm with the largest score.

    A subclass gives `_scores`. Unless it has a prior, it first pulls each arm once, and an arm with
    no reward has an infinite score.
    """

    # The first random word of a round's key that `_scores` does not use.
    _tie_word: ArrayLike = 0

    def init(self, arms: int, horizon: ArrayLike) -> Any:
        """The state of a run in which no arm has been pulled."""
        return live.labelled(self._empty(arms, horizon), label_of(self))

    @live.checked_choice
    def select(self, state: CountingState, key: Array) -> Array:
        statistics = statistics_in(state)
        scores = self._unseen_first(statistics, self._scores(statistics, key))
        best = argmax_by_word(scores, random_words(key, self._tie_word)[0])
        return self._first_pull(statistics, best)

    @live.checked_choice
    def select_among(self, state: CountingState, key: Array, allowed: Array) -> Array:
        """Choose as `select` does, but among some arms. An arm that is owed a first pull gets it.

        Args:
            state: What `init`, `update` or `at_round` returned.
            key: One JAX random key.
            allowed: A flag for each arm, of which at least one is true.

        Returns:
            The allowed arm with the largest index or draw.
        """
        statistics = statistics_in(state)
        scores = jnp.asarray(self._unseen_first(statistics, self._scores(statistics, key)), float)
        scores = jnp.where(allowed, scores.clip(min=jnp.finfo(scores.dtype).min), -jnp.inf)
        best = argmax_by_word(scores, random_words(key, self._tie_word)[0])
        return self._first_pull(statistics, best)

    @live.checked_update
    def update(self, state: CountingState, arm: Array, reward: Array) -> Any:
        after = statistics_in(state)._added(arm, self._as_counted(state, reward))
        return with_statistics(state, after)

    def at_round(self, state: CountingState, t: ArrayLike, pulls: ArrayLike) -> Any:
        return with_statistics(state, statistics_in(state)._at_round(t, pulls))

    @functools.partial(live.checked_choice, static=("count",))
    def select_several(self, state: CountingState, key: Array, count: int) -> Array:
        """Choose the arms with the largest indices or draws. Ties are broken at random.

        Args:
            state: What `init`, `update` or `at_round` returned.
            key: One JAX random key.
            count: The number of arms to choose.

        Returns:
            So many different arms, the largest first. Under `jit`, they are -1 if an index is NaN.
        """
        self._require_stock_select("select_several")
        statistics = statistics_in(state)
        count = whole_number(count, "the number of arms to choose", 1, statistics.arms)
        scores = self._scores(statistics, key)
        numbers = self._tie_word + jnp.arange(-(-count // 2), dtype=jnp.uint32)
        words = jnp.concatenate(jax.vmap(random_words, (None, 0))(key, numbers))
        statistics = dataclasses.replace(statistics, _made=statistics.pulls_made)
        return largest_by_words(self._unseen_first(statistics, scores), words[:count])

    def _empty(self, arms: int, horizon: ArrayLike) -> CountingState:
        return Statistics.empty(arms, horizon)

    def _scores(self, statistics: Any, key: Array) -> Array:
        raise NotImplementedError

    def _as_counted(self, state: Any, reward: Array) -> Array:
        """The number that a reward adds to the statistics."""
        return reward

    @property
    def _has_prior(self) -> bool:
        return False

    def _first_pull(self, statistics: Counts, otherwise: Array) -> Array:
        """The arm that is owed a first pull, or else the given one."""
        return otherwise if self._has_prior else untried_or(statistics._pulls_ever, otherwise)

    def _unseen_first(self, statistics: Counts, scores: Array) -> Array:
        """The scores, with infinity for the arms whose rewards are all pending or forgotten."""
        if statistics._made is None or self._has_prior:
            return scores
        scores = jnp.asarray(scores, float)
        finite = scores.clip(max=jnp.finfo(scores.dtype).max)
        return jnp.where(statistics.pulls == 0, jnp.inf, finite)

    def _require_stock_select(self, method: str) -> None:
        if not offered(self, method):
            raise InputError(f"{type(self).__name__} has its own select: give it its own {method}")


class IndexPolicy(ScoringPolicy):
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

    def indices(self, state: Any) -> Array:
        """Each arm's index. It is used once every arm has been pulled.

        Args:
            state: The statistics of the run so far.

        Returns:
            The indices, of shape (arms,).
        """
        raise NotImplementedError

    @live.checked_chances
    def choice_chances(self, state: Statistics) -> Array:
        """The chance that `select` pulls each arm.

        Args:
            state: The statistics of the run so far.

        Returns:
            The chances, of shape (arms,). Under `jit`, they are NaN where `select` would give -1.

        Examples:
            Two arms with the same statistics tie.

            >>> state = Statistics.of_coins(pulls=[10, 10], successes=[5, 5], horizon=1000)
            >>> print(index(lambda mean: mean).choice_chances(state))
            [0.5 0.5]
        """
        self._require_stock_select("choice_chances")
        shares = shares_of_largest(self._unseen_first(state, self._scores(state)))
        return certain_or(self._first_pull(state, jnp.int32(-1)), shares)

    def _scores(self, statistics: Any, key: Array | None = None) -> Array:
        """Numbers in the order of the indices. They may keep apart indices that round alike."""
        return self.indices(statistics)


def shares_of_largest(scores: Array) -> Array:
    """Give equal chances to the arms with the largest score; NaN if a score is."""
    best = is_largest(jnp.asarray(scores, float))
    return jnp.where(best.any(), best / best.sum(), jnp.nan)


def certain_or(arm: Array, chances: Array) -> Array:
    """Give all the chance to this arm; or, if it is -1, return the chances."""
    return jnp.where(arm >= 0, jnp.arange(len(chances)) == arm, chances)


def shown_indices(policy: AnyPolicy, state: Any, pulls: Array) -> Array | None:
    """The indices before a choice, given the pulls so far; infinite for an arm with no reward."""
    inner, state = unwrapped(policy), inner_state(policy, state)
    if not (indices := method_of(inner, "indices")):
        return None
    is_built_in = isinstance(inner, ScoringPolicy)
    untried = (state.pulls == 0) & (not inner._has_prior) if is_built_in else pulls == 0
    return jnp.where(untried, jnp.inf, indices(state))


def as_family(family: object) -> Family:
    """Validate a family, or raise. None is Bernoulli."""
    if family is not None and not isinstance(family, Family):
        raise InputError(f"family must be like klx.families.Poisson(), not {quote(family)}")
    return Bernoulli() if family is None else family


@final
@pytree
class FormulaIndex(IndexPolicy):
    """What `index` makes of a formula. Any family limits the rewards; a built-in has a name."""

    formula: Formula
    family: Family | None = None
    name: str = static(default="")

    @live.compiled_when_live
    def indices(self, state: Statistics) -> Array:
        return self._indices_at(state, state.n)

    def _indices_at(self, state: Statistics, n: Array) -> Array:
        """The indices, with these pulls as each arm's own n."""
        for name, value in self.formula.constants.items():
            if np.shape(value) not in ((), (1,), n.shape):
                raise InputError(
                    f"the constant {name} has numbers of shape {np.shape(value)}: give one for "
                    f"all the arms, or one for each of the {state.arms}"
                )
        data = data_for(self.formula, state, self.family if self._calls_family else None)
        values = self.formula._at(data, state.t, n, state.horizon, state.arms)
        return jnp.broadcast_to(values, n.shape)

    @property
    def _calls_family(self) -> bool:
        return self.formula.tree.calls(*OF_FAMILY)

    def _requirements(self) -> live.Requirements:
        needs = live.Requirements() if self.family is None else live.Requirements.of(self.family)
        if self.name or any(map(np.ndim, self.formula.constants.values())):
            return needs if self._calls_family else needs._replace(who=self.name)
        size = dataclasses.replace(self.formula, tree=Expression("abs", (self.formula.tree,)))
        return needs._replace(function=size)

    def _described(self) -> tuple[str, dict[str, object]]:
        if not self.name:
            return "index", {"f": self.formula, "family": self.family}
        family = self.family if self._calls_family else None
        return self.name.replace("-", ""), {**self.formula.constants, "family": family}


@final
@pytree
class FunctionIndex(IndexPolicy):
    """What `index` makes of a function."""

    f: Callable[..., ArrayLike]

    def indices(self, state: Statistics) -> Array:
        t, T, K = broadcast_floats(state.t, state.horizon, state.arms)

        def of_arm(mean: Array, variance: Array, n: Array) -> Array:
            return index_at(self.f, mean=mean, variance=variance, n=n, t=t, T=T, K=K)

        return jax.vmap(of_arm)(state.mean, state.variance, state.n)

    def check(self, arms: Arms, horizon: int) -> None:
        """Refuse nothing: an index that is NaN at the sampled mean may be sound at those played."""

    def _requirements(self) -> live.Requirements:
        return live.Requirements(function=jax.tree_util.Partial(_size_of_index, self.f))


def index_at(f: Callable[..., ArrayLike], **values: Array) -> Array:
    """Call an index function with the values that it names."""
    value = call_by_name(f, values, "the index function")
    if jnp.ndim(value) != 0:
        raise InputError(f"an index must be one number, not shape {jnp.shape(value)}")
    return jnp.asarray(value, values["mean"].dtype)


def _size_of_index(f: Callable[..., ArrayLike], t: Array, n: Array, T: Array, K: Array) -> Array:
    """The size of the index of an arm that has paid like a fair coin."""
    half = jnp.full_like(t, 0.5)
    return abs(index_at(f, mean=half, variance=half**2, n=n, t=t, T=T, K=K))


def index(f: Callable[..., ArrayLike] | str, family: Family | None = None) -> IndexPolicy:
    """The policy that pulls each arm once, and then the arm with the largest f.

    f is a formula, which may read all that `klx.formula` lists. Or it is a JAX function of one
    arm's statistics, whose parameters name what it needs. Each is given one float:

        mean      the arm's mean reward so far
        variance  the biased sample variance of its rewards, which divides by n
        n         its number of pulls
        t         the number of rounds already played
        T         the horizon
        K         the number of arms

    Args:
        f: The index of one arm: a formula, its text, or a function that returns one number.
        family: The family whose `kl`, `upper` and `lower` a formula calls. It is Bernoulli unless
            given, and has no effect on an index that calls none of them.

    Returns:
        The index policy.

    Examples:
        >>> greedy_with_bonus = index(lambda mean, n, t: mean + jnp.log(t) / n)
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in greedy_with_bonus.indices(state)))
        0.551 0.961
        >>> typed = index(formula("upper(mean, c * log(t) / n)", c=1))
        >>> print(*(f"{x:.3f}" for x in typed.indices(state)))
        0.656 0.888
    """
    f, family = formula(f) if isinstance(f, str) else f, as_family(family)
    if isinstance(f, Formula):
        return FormulaIndex(f, family if f.tree.calls(*OF_FAMILY) else None)
    if not callable(f):
        raise InputError(f"an index must be a formula or a function, not {quote(f)}")
    named_parameters(f, _INDEX_VARIABLES, "the index function")
    return FunctionIndex(as_pytree(f))
