"""LB-SDA and RB-SDA: each arm duels the leader, on a block of as many of the leader's rewards."""

import dataclasses
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx import InputError, pytree, static
from klx.policies import History, Policy, fair_argmax, for_each_arm


class Pass(NamedTuple):
    """The rewards, the largest of their sizes, and the arms that this pass has still to pull."""

    history: History
    reach: Array
    queued: Array
    t: Array
    key: Array


@final
@pytree
class Duels(Policy):
    """What `lb_sda` and `rb_sda` return."""

    random_block: bool = static()
    horizon: int | None = static(default=None)
    needs_rewards_at_once = True

    def for_horizon(self, horizon: int) -> "Duels":
        return dataclasses.replace(self, horizon=horizon)

    def init(self, arms: int, horizon: ArrayLike) -> Pass:
        history = History.empty(arms, self.horizon or horizon)
        return Pass(history, jnp.zeros(()), jnp.ones(arms, bool), jnp.int32(0), jax.random.key(0))

    def seeded(self, state: Pass, key: Array) -> Pass:
        return state._replace(key=key)

    def select(self, state: Pass, key: Array) -> Array:
        return fair_argmax(state.queued, key)

    def update(self, state: Pass, arm: ArrayLike, reward: ArrayLike) -> Pass:
        history = state.history.add(arm, reward)
        return self._next(
            state._replace(history=history), jnp.int32(arm), jnp.asarray(reward, float)
        )

    def at_round(self, state: Pass, t: ArrayLike, pulls: ArrayLike) -> Pass:
        is_waiting = (jnp.asarray(pulls) > state.history.pulls).any()
        if not isinstance(is_waiting, jax.core.Tracer) and is_waiting:
            raise InputError("a duel needs every reward, and some are pending: wait for them")
        return state

    @jax.jit
    def _next(self, state: Pass, arm: Array, reward: Array) -> Pass:
        """Take the arm off the queue. If that ends the pass, queue the winners of the next."""
        state = state._replace(reach=jnp.maximum(state.reach, abs(reward)), t=state.t + 1)
        arms = len(state.queued)
        left = state.queued & (jnp.arange(arms) != for_each_arm(arm, arms))
        goes_on = for_each_arm(left.any(), arms)
        return state._replace(queued=jnp.where(goes_on, left, self._winners(state)))

    def _winners(self, state: Pass) -> Array:
        n, total, arms = state.history.pulls, state.history.total, len(state.queued)
        key, most = jax.random.fold_in(state.key, state.t), for_each_arm(n.max(), arms)
        leader = fair_argmax(jnp.where(n == most, total, -jnp.inf), key)
        if self.random_block:
            places = jax.random.uniform(jax.random.fold_in(key, 1), n.shape) * (most - n + 1)
            start = jnp.minimum(places.astype(jnp.int32), most - n)
            block = state.history.between(leader, start, start + n)
        else:
            block = state.history.between(leader, most - n)
        # A tie wins, even if the two sums round differently.
        rounding = 2 * jnp.finfo(total.dtype).eps * for_each_arm(state.reach, arms) * n
        is_leader = jnp.arange(arms) == for_each_arm(leader, arms)
        wins = (total >= block - rounding) & ~is_leader
        return jnp.where(for_each_arm(wins.any(), arms), wins, is_leader)


def lb_sda() -> Policy:
    """In passes, every arm whose n rewards match the leader's last n; or else the leader.

    This is LB-SDA, the sub-sampling duelling algorithm with the last block. It needs no family. The
    first pass pulls each arm. The leader is the most pulled arm, and of those the one with the
    largest mean. Another arm wins its duel if its mean is at least that of the leader's block.

    Returns:
        The policy. Its state holds a `klx.policies.History`.

    Examples:
        The second arm's one reward ties with the leader's last, and so it wins.

        >>> policy = lb_sda()
        >>> state = policy.update_many(policy.init(2, 100), [0, 1, 0], [9.0, 3.0, 3.0])
        >>> print(state.queued)
        [False  True]

    References:
        D. Baudry, E. Kaufmann and O.-A. Maillard, "Sub-sampling for Efficient Non-Parametric Bandit
        Exploration", Neural Information Processing Systems (NeurIPS), 2020.
    """
    return Duels(random_block=False)


def rb_sda() -> Policy:
    """LB-SDA with each block of the leader's rewards at a uniformly random place.

    This is RB-SDA, the sub-sampling duelling algorithm with random blocks. Its paper is that of
    `lb_sda`.

    Returns:
        The policy. On live data, `seeded` gives its state a key of your own for those places.

    Examples:
        >>> print(rb_sda().init(arms=2, horizon=100).queued)
        [ True  True]
    """
    return Duels(random_block=True)
