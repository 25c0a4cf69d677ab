"""Sampling rules: which arm to draw next."""

import dataclasses
from typing import Generic, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from klx._capabilities import offered
from klx._kernels import sampling
from klx._kernels.over_arms import (
    argmax_by_word,
    entry,
    in_turn,
    is_arm,
    largest,
    smallest,
    spread,
    total,
)
from klx._kernels.proportions import pooled_in_runs, tracked_ratios
from klx._numerics import Sum
from klx._pytree import pytree, static
from klx._random import call_with_key, random_words
from klx.identification.stopping import Evidence, Standing
from klx.policies import Statistics
from klx.policies.base import Policy, choice_changes_state
from klx.policies.posterior import posterior_draws

# What a rule keeps between draws: any pytree of arrays.
Memory = TypeVar("Memory")
# The new memory, and the arm.
Choice = tuple[object, Array]


class SamplingRule(Generic[Memory]):
    """Chooses each draw after the first of each arm. A subclass is a `klx.pytree` with `choose`.

    Its *memory* is any pytree of arrays, whose shapes never change. Where a round plays several
    arms, the rule is asked for each in turn, and the least drawn arm stands in for a repeated one.

    Examples:
        >>> @pytree
        ... class LessDrawnOfTwo(SamplingRule):
        ...     def choose(self, memory, evidence, standing, key):
        ...         one, other = standing.leader, standing.challenger
        ...         return memory, jnp.where(evidence.n[one] <= evidence.n[other], one, other)
    """

    def start(self, arms: int, most: Array, key: Array) -> Memory:
        """Return the memory before the first draw, of a run of at most `most` draws."""
        return cast(Memory, ())

    def choose(
        self, memory: Memory, evidence: Evidence, standing: Standing, key: Array
    ) -> tuple[Memory, Array]:
        """Choose the next arm.

        Args:
            memory: What this rule keeps.
            evidence: What the draws have shown.
            standing: What the stopping rule made of it, when the round began.
            key: One JAX random key.

        Returns:
            The new memory, and the arm.
        """
        raise NotImplementedError

    def learn(self, memory: Memory, arm: Array, reward: Array) -> Memory:
        """Return the memory after a reward."""
        return memory

    def rounds(self, evidence: Evidence) -> tuple[Array, Array | bool]:
        """Return the r of the threshold, and whether a round has ended, so that a test is due."""
        return evidence.t, True

    def _choose_several(
        self,
        memory: Memory,
        evidence: Evidence,
        standing: Standing,
        key: Array,
        t: Array,
        count: int,
    ) -> tuple[Memory, Array]:
        """Choose the `count` different arms of an environment's round, which follows t others."""

        def one_more(
            so_far: tuple[Memory, Array], place: Array
        ) -> tuple[tuple[Memory, Array], Array]:
            memory, listed = so_far
            own = evidence._replace(pending=evidence.pending + listed)
            own_key = key if count == 1 else jax.random.fold_in(key, place)
            memory, arm = self.choose(memory, own, standing, own_key)
            arm = jnp.where(entry(listed, arm), _least_drawn(own, ~listed), arm)
            return (memory, listed | is_arm(arm, listed)), arm

        (memory, _), arms = in_turn(one_more, (memory, evidence.n < 0), jnp.arange(count))
        return memory, arms


def _least_drawn(evidence: Evidence, among: Array) -> Array:
    return argmax_by_word(jnp.where(among, -evidence.drawn, -jnp.inf), jnp.uint32(0))


@pytree
class AsPolicyDoes(SamplingRule[object]):
    """Draws what a regret policy would."""

    policy: Policy

    def start(self, arms: int, most: Array, key: Array) -> object:
        return call_with_key(self.policy.seeded, self.policy.init(arms, most), key)

    def choose(self, memory: object, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        arm, memory = call_with_key(self.policy.select_with_state, memory, key)
        return memory, arm

    def learn(self, memory: object, arm: Array, reward: Array) -> object:
        return self.policy.update(memory, arm, reward)

    def _choose_several(
        self,
        memory: object,
        evidence: Evidence,
        standing: Standing,
        key: Array,
        t: Array,
        count: int,
    ) -> Choice:
        if choice_changes_state(self.policy):
            memory, arm = self.choose(memory, evidence, standing, key)
            return memory, jnp.asarray(arm)[None]
        state = self.policy.at_round(memory, t, evidence.drawn.astype(jnp.int32))
        if count == 1:
            return memory, jnp.asarray(call_with_key(self.policy.select, state, key))[None]
        select_several = offered(self.policy, "select_several")
        return memory, call_with_key(lambda key: select_several(state, key, count), key)


@pytree
class RoundRobin(SamplingRule):
    """Draws each live arm in turn.

    Attributes:
        in_passes: Whether a round is a pass over the live arms, and not one draw.
    """

    in_passes: bool = static(default=False)

    def choose(self, memory: object, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        return memory, _least_drawn(evidence, standing.live)

    def rounds(self, evidence: Evidence) -> tuple[Array, Array | bool]:
        if not self.in_passes:
            return super().rounds(evidence)
        # In whatever order the arms are drawn, none has more rewards than r: the proof needs that.
        passes = largest(jnp.where(evidence.live, evidence.n, 0))
        return passes, evidence.untested >= total(evidence.live.astype(jnp.int32))


@pytree
class BothSides(SamplingRule):
    """Draws the leader and the challenger by turns. A round is two draws."""

    def start(self, arms: int, most: Array, key: Array) -> tuple[Array, Array]:
        return jnp.zeros(()), jnp.array(False)

    def choose(
        self, memory: tuple[Array, Array], evidence: Evidence, standing: Standing, key: Array
    ) -> Choice:
        # The turn passes once anything has been drawn, however many draws were made.
        draws = total(evidence.drawn)
        is_leader = memory[1] ^ (draws != memory[0])
        return (draws, is_leader), jnp.where(is_leader, standing.leader, standing.challenger)

    def rounds(self, evidence: Evidence) -> tuple[Array, Array | bool]:
        # In whatever order the arms are drawn, none has more rewards than r: the proof needs that.
        return jnp.maximum(_pairs(evidence), largest(evidence.n)), evidence.untested >= 2


@pytree
class LeaderOfPair(SamplingRule):
    """`BothSides`, for a caller that draws the challenger too before it asks again."""

    def choose(self, memory: object, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        return memory, standing.leader

    def rounds(self, evidence: Evidence) -> tuple[Array, Array | bool]:
        return _pairs(evidence), True


def _pairs(evidence: Evidence) -> Array:
    return 1 + ((evidence.t - len(evidence.n)) >> 1)


class _Tracking(SamplingRule):
    """Follows the optimal weights of the means so far. Its memory is those over the leader's."""

    def start(self, arms: int, most: Array, key: Array) -> Array:
        return jnp.ones(arms)

    def choose(self, memory: Array, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        n, mean, family, epsilon = evidence.drawn, evidence.mean, evidence.family, evidence.epsilon
        best, is_rival = spread(entry(mean, standing.leader), mean), ~standing.named
        if epsilon is not None:
            # Exact for Gaussian arms. A rival is kept a little inside the range.
            mean = jnp.maximum(mean - epsilon, family.mean_range[0])
            best = jnp.maximum(best, mean + epsilon)
        ratios = tracked_ratios(*pooled_in_runs(family, best, mean, memory), memory, is_rival)
        is_tied = largest(jnp.where(is_rival, mean, -jnp.inf)) == best[0]
        is_starved = smallest(n) < jnp.sqrt(total(n)) - len(n) / 2
        lags = jnp.where(
            spread(is_starved.astype(n.dtype), n) > 0, -n, self._lags(ratios, n, standing)
        )
        arm = argmax_by_word(lags, random_words(key)[0])
        return ratios, jnp.where(is_tied & ~is_starved, standing.leader, arm)

    def _lags(self, ratios: Array, n: Array, standing: Standing) -> Array:
        raise NotImplementedError


@pytree
class DirectTracking(_Tracking):
    """Draws the arm that is furthest behind its weight."""

    def _lags(self, ratios: Array, n: Array, standing: Standing) -> Array:
        return ratios * spread(total(n) / total(ratios), ratios) - n


@pytree
class BestChallenger(_Tracking):
    """Draws the leader or the challenger, whichever is behind their two weights."""

    def _lags(self, ratios: Array, n: Array, standing: Standing) -> Array:
        own, other = (entry(n / ratios, arm) for arm in standing[2:4])
        arm = jnp.where(own < other, standing.leader, standing.challenger)
        return -abs(jnp.arange(len(ratios)) - arm).astype(ratios.dtype)


def _one_of_two(leader: Array, costs: Array, key: Array) -> Array:
    """Choose, on a fair coin, the leader or the arm of least cost."""
    coin, tie = random_words(key, sampling.SPARE + 1)
    return jnp.where(coin & 1 == 0, leader, argmax_by_word(-costs, tie))


@pytree
class PenalisedTopTwo(SamplingRule):
    """On a fair coin, draws the leader or the arm of least Z + log n."""

    def choose(self, memory: object, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        costs = evidence.against(standing.leader) + jnp.log(evidence.drawn)
        return memory, _one_of_two(standing.leader, costs, key)


@pytree
class ThompsonTopTwo(SamplingRule):
    """On a fair coin, draws Thompson's choice or the arm of least Z against it."""

    def choose(self, memory: object, evidence: Evidence, standing: Standing, key: Array) -> Choice:
        sums = Sum(evidence.n * evidence.mean, 0 * evidence.n)
        empty, pulls = Statistics.empty(len(evidence.n), 0), evidence.n.astype(jnp.int32)
        statistics = dataclasses.replace(empty, pulls=pulls, sums=sums)
        draws = posterior_draws(evidence.family, statistics, key)
        leader = argmax_by_word(draws, random_words(key, sampling.SPARE)[0])
        return memory, _one_of_two(leader, evidence.against(leader), key)
