"""OSUB and UTS: play near the leader on a graph, and now and then the leader itself."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import klx
from klx import InputError, pytree, setting
from klx.contrib.graphs import graph_of
from klx.contrib.neighbours import NearLeader
from klx.families import Family
from klx.policies import Policy, Statistics, at_arm, fair_argmax, for_each_arm, plus_one


class Leads(NamedTuple):
    """The rule's state, the rounds that each arm has led, and whether this round is among them."""

    inner: Any
    counts: Array
    is_counted: Array

    @property
    def statistics(self) -> Statistics:
        return self.inner if isinstance(self.inner, Statistics) else self.inner.statistics

    @jax.jit
    def led_by(self, leader: Array | None = None) -> "Leads":
        """Count this round, once. If no choice drew a leader, it is the first of the best arms."""
        leader = self.statistics.mean.argmax() if leader is None else leader
        is_known = self.is_counted | (self.statistics.t < len(self.counts))
        counts = plus_one(self.counts, jnp.where(is_known, -1, leader))
        return Leads(self.inner, counts, jnp.array(True))


@final
@pytree
class CheckedLeader(NearLeader):
    """Also pulls the leader in every gamma-th round that it leads. Its count is the rule's t."""

    gamma: int | None = setting(low=2, whole=True, static=True)
    needs_rewards_at_once = True

    def init(self, arms: int, horizon: ArrayLike) -> Leads:
        return Leads(super().init(arms, horizon), jnp.zeros(arms, jnp.int32), jnp.array(False))

    def seeded(self, state: Leads, key: Array) -> Leads:
        return state._replace(inner=self.rule.seeded(state.inner, key))

    def select_with_state(self, state: Leads, key: Array) -> tuple[Array, Leads]:
        state, count, allowed = self._lead(state, key)
        shown = state.inner
        if isinstance(shown, Statistics):
            shown = dataclasses.replace(shown, t=count)
        return self.rule.select_among(shown, key, allowed), state

    @jax.jit
    def _lead(self, state: Leads, key: Array) -> tuple[Leads, Array, Array]:
        """Draw the leader and count it. Also give its count, and the arms that may be pulled."""
        leader = fair_argmax(state.statistics.mean, jax.random.fold_in(key, 1))
        state, arms = state.led_by(leader), state.statistics.arms
        count, is_leader = (
            at_arm(state.counts, leader),
            np.arange(arms) == for_each_arm(leader, arms),
        )
        is_due = for_each_arm(count % (self.gamma or self.graph.degree(arms) + 1) == 0, arms)
        return state, count, jnp.where(is_due, is_leader, self.graph.around(leader, arms))

    def select(self, state: Leads, key: Array) -> Array:
        return self.select_with_state(state, key)[0]

    def update(self, state: Leads, arm: ArrayLike, reward: ArrayLike) -> Leads:
        counts = state.led_by().counts
        return Leads(self.rule.update(state.inner, arm, reward), counts, jnp.array(False))

    def at_round(self, state: Leads, t: ArrayLike, pulls: ArrayLike) -> Leads:
        is_waiting = (jnp.asarray(pulls) > state.statistics.pulls).any()
        if not isinstance(is_waiting, jax.core.Tracer) and is_waiting:
            raise InputError("OSUB and UTS need each reward before the next choice: use imed_ub")
        return state


def osub(
    graph: str | ArrayLike = "line",
    rows: int | None = None,
    gamma: int | None = None,
    g: Callable[..., ArrayLike] | str | None = None,
    family: Family | None = None,
) -> Policy:
    """kl-UCB on the leader and its neighbours, with t the rounds that it has led.

    This is OSUB. It pulls each arm once. From then on the leader is the arm with the largest mean
    so far, and it is pulled whenever the rounds in which it has led are a multiple of gamma.

    Args:
        graph: "line", "rank-one", "complete", or a symmetric matrix of 0s and 1s.
        rows: The number of rows of a rank-one graph.
        gamma: A whole number from 2. Unless given, it is 1 more than the most neighbours of an arm.
        g: The exploration function of `klx.policies.kl_ucb`. It is log t unless given.
        family: The family whose divergence is kl. It is Bernoulli unless given.

    Returns:
        The policy. On live data, call its `select_with_state`, which counts the leader.

    Examples:
        >>> policy = osub("line")
        >>> state = policy.update_many(policy.init(4, 100), [0, 1, 2, 3], [0, 0, 0, 1])
        >>> arm, state = policy.select_with_state(state, jax.random.key(0))
        >>> print(arm, state.counts)
        3 [0 0 0 1]

    References:
        R. Combes and A. Proutière, "Unimodal Bandits: Regret Lower Bounds and Optimal Algorithms",
        International Conference on Machine Learning (ICML), 2014.
    """
    return CheckedLeader(klx.policies.kl_ucb(g, family), graph_of(graph, rows), gamma)


def uts(
    graph: str | ArrayLike = "line",
    rows: int | None = None,
    gamma: int = 2,
    family: Family | None = None,
) -> Policy:
    """Thompson sampling on the leader and its neighbours.

    This is UTS. It pulls each arm once, and the leader in every gamma-th round that it leads.

    Args:
        graph: "line", "rank-one", "complete", or a symmetric matrix of 0s and 1s.
        rows: The number of rows of a rank-one graph.
        gamma: A whole number from 2.
        family: The family of `klx.policies.thompson`. It is Bernoulli unless given.

    Returns:
        The policy. On live data, call its `select_with_state`, which counts the leader.

    Examples:
        >>> uts("rank-one", rows=2).init(arms=6, horizon=100).counts.shape
        (6,)

    References:
        C. Trinh, E. Kaufmann, C. Vernade and R. Combes, "Solving Bernoulli Rank-One Bandits with
        Unimodal Thompson Sampling", Algorithmic Learning Theory (ALT), 2020.
    """
    return CheckedLeader(klx.policies.thompson(family), graph_of(graph, rows), gamma)
