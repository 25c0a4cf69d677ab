"""One run of Thompson sampling by thinning: its waits, and the rounds in which it draws.

The *leader* has the largest posterior mean. While only it is pulled, and its mean reward stays at
or above a *floor*, each rival j beats it in a round with a chance of at most some h(j). Give each
round a challenge by j with the chance h(j), and none with the chance 1 - Σ h. In a challenge, draw
the leader from its tilted posterior, and j above it by an exponential draw: that pair's density,
times h(j), is at least the true one wherever j is ahead. Accept the pair with the ratio of the two,
draw the other arms as usual, and pull j if it is accepted and the largest. So each rival is pulled
with just its chance under Thompson sampling, and the leader in all the other rounds.

A wait has no memory, so it may be dropped when the mean falls below the floor. Its draws are
numbered by the round, so a run does not depend on how its rounds are cut into pieces of work.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._kernels.betas import threefry
from klx._kernels.lanes import lanes_last, one_hot, pick, settled
from klx._kernels.over_arms import argmax_by_word, drawn_by_weight, if_any, largest, total
from klx._numerics import log1p, select
from klx._pytree import pytree
from klx._random import random_words, uniform_from
from klx.engines.thinning.posteriors import POSTERIORS, Posterior, slope_between
from klx.policies.base import Policy
from klx.policies.posterior import Thompson, ThompsonState

# The floor is set to raise the bounds by about this share.
_ALLOWANCE = 0.15
# Each bound is raised by this factor, for rounding.
_MARGIN = 1.01
# With challenges more frequent than this, it is cheaper to play some ordinary rounds.
_MOST_CHANCE, _ORDINARY_ROUNDS = 0.25, 64

_Seed = tuple[Array, Array]


class Wait(NamedTuple):
    """What one run does until it has played `end` rounds, unless its leader falls below the floor.

    It pulls the leader, and the last of those rounds is a challenge. With a leader of -1, it plays
    ordinary rounds.
    """

    end: Array
    leader: Array
    floor: Array
    rival: Array
    slope: Array
    bound: Array  # on the chance that this rival beats the leader

    @classmethod
    def ordinary(cls, t: Array) -> "Wait":
        """Some ordinary rounds, after t others. A run begins with these."""
        none, zero = jnp.full(jnp.shape(t), -1, jnp.int32), jnp.zeros(jnp.shape(t))
        return cls(t + zero + _ORDINARY_ROUNDS, none, zero, none, zero, zero)

    def holds(self, t: Array, pulls: Array, totals: Array) -> Array:
        """Whether it covers the round that follows t others."""
        is_above = pick(totals, self.leader) >= self.floor * pick(pulls, self.leader)
        return (t < self.end) & ((self.leader < 0) | is_above)

    def draws_at(self, t: Array) -> Array:
        """Whether the round that follows t others, if it is covered, draws from the posteriors."""
        return (self.leader < 0) | (t + 1 == self.end)


def next_wait(policy: Thompson, state: ThompsonState) -> Wait:
    """Draw a wait that begins with the coming round."""
    now = state.statistics
    return _next_wait(_posteriors(policy, state), now.total / now.pulls, now.t, state.seed)


@lanes_last
def _next_wait(arms: Posterior, means: Array, t: Array, seed: _Seed) -> Wait:
    arms, no_ties = jax.tree.map(settled, arms), jnp.zeros_like(seed[0])
    leader = settled(argmax_by_word(arms.mean, no_ties))
    floor, slopes, bounds = bounds_against(arms, leader, pick(means, leader))
    chance, u = settled(total(bounds)), _uniform(seed, t, 0)
    length = 1 + jnp.floor(log1p(u / (1 - u)) / log1p(chance / (1 - chance)))
    rival = settled(drawn_by_weight(bounds, _uniform(seed, t, 1), _words(seed, t, 2)[0]))
    wait = Wait(t + length, leader, floor, rival, pick(slopes, rival), pick(bounds, rival))
    # A NaN, as from a rival that is level with the leader's floor, bounds nothing.
    pays = (chance < _MOST_CHANCE) & (t >= len(means))
    return jax.tree.map(settled, select(pays, wait, Wait.ordinary(t)))


def bounds_against(arms: Posterior, leader: Array, mean: Array) -> tuple[Array, Array, Array]:
    """A floor for the leader, whose mean reward is given; and each rival's slope and bound."""
    leads, own = one_hot(leader, len(arms[0])), _of_arm(arms, leader)
    steepest = largest(jnp.where(leads, 0, slope_between(arms, own)))
    eps = jnp.finfo(mean.dtype).eps
    drop = settled(_ALLOWANCE * own.curvature / steepest + 4 * eps * abs(mean))
    # As the leader is pulled, its posterior mean lies between what it is now and its mean reward.
    least = jnp.minimum(own.mean, mean) - drop
    worst = jax.tree.map(settled, own.at_mean(least - 4 * eps * abs(least)))
    slopes = slope_between(arms, worst)
    bounds = settled(jnp.where(leads, 0, _MARGIN * arms.chance_to_beat(worst, slopes)))
    return mean - drop, slopes, bounds


def drawn_arm(policy: Thompson, state: ThompsonState, wait: Wait, key: Array) -> Array:
    """The arm of an ordinary round, or of a challenge; -1 if a draw is NaN."""
    arms, now = _posteriors(policy, state), state.statistics
    a, b = _with_leader_tilted(arms, wait)
    draws = policy._draws(a, b, key)
    if policy._kind == "beta" and policy.prior is None:
        draws = jnp.log(draws)
    word = random_words(key, policy._tie_word)[0]
    return policy._first_pull(now, _winner(arms, draws, wait, word, now.t, state.seed))


@lanes_last
def _with_leader_tilted(arms: Posterior, wait: Wait) -> Posterior:
    arms = arms.centred()
    return arms.tilted(jnp.where(one_hot(wait.leader, len(arms[0])), wait.slope, 0))


@lanes_last
def _winner(arms: Posterior, draws: Array, wait: Wait, word: Array, t: Array, seed: _Seed) -> Array:
    draws = settled(draws)

    def challenge() -> tuple[Array, Array]:
        own, excess = settled(pick(draws, wait.leader)), -jnp.log(_uniform(seed, t, 3))
        rival, leader = (_of_arm(arms.centred(), arm) for arm in (wait.rival, wait.leader))
        chance = density_ratio(rival, leader, wait.slope, own, excess)
        return own + excess / wait.slope, _uniform(seed, t, 4) * wait.bound < chance

    is_challenge = wait.leader >= 0
    draw, is_accepted = if_any(is_challenge & wait.draws_at(t), challenge, (draws[0], is_challenge))
    # The leader is left out, as the rival is above it even where the two round alike.
    draws = jnp.where(one_hot(wait.leader, len(draws)), -jnp.inf, draws)
    best = argmax_by_word(jnp.where(one_hot(wait.rival, len(draws)), draw, draws), word)
    is_lost = is_challenge & ~(is_accepted & (best == wait.rival))
    return settled(jnp.where(is_lost, wait.leader, best))


def density_ratio(
    rival: Posterior, leader: Posterior, slope: Array, own: Array, excess: Array
) -> Array:
    """The true density of a challenge's pair, the leader's own draw and own + excess / slope, over
    the density from which it was drawn."""
    laws = jax.tree.map(lambda *x: settled(jnp.stack(x)), rival, leader, leader.tilted(slope))
    logs = settled(laws.log_density(settled(jnp.stack([own + excess / slope, own, own]))))
    return jnp.exp(logs[0] + logs[1] - logs[2] + excess) / slope


def _posteriors(policy: Thompson, state: ThompsonState) -> Posterior:
    return POSTERIORS[policy._kind](*jnp.broadcast_arrays(*policy._posterior(state.statistics)))


def _of_arm(arms: Posterior, arm: Array) -> Posterior:
    return jax.tree.map(lambda values: settled(pick(values, arm)), arms)


def _words(seed: _Seed, t: Array, number: int) -> tuple[Array, Array]:
    return threefry(seed, t.astype(jnp.uint32), number)


def _uniform(seed: _Seed, t: Array, number: int) -> Array:
    return settled(uniform_from(*_words(seed, t, number)))


@pytree
class _ThinnedState(ThompsonState):
    wait: Wait


@pytree
class Thinned(Policy):
    """The runs of thinning as a policy of the plain loop, for a recorder that sees each round."""

    policy: Thompson

    def init(self, arms: int, horizon: ArrayLike) -> _ThinnedState:
        state = self.policy._empty(arms, horizon)
        return _ThinnedState(state.statistics, state.seed, Wait.ordinary(state.statistics.t))

    def seeded(self, state: _ThinnedState, key: Array) -> ThompsonState:
        return self.policy.seeded(state, key)

    def select(self, state: _ThinnedState, key: Array) -> Array:
        wait, draws = state.wait, state.wait.draws_at(state.statistics.t)
        drawn = if_any(draws, lambda: drawn_arm(self.policy, state, wait, key), wait.leader)
        return jnp.where(draws, drawn, wait.leader)

    def update(self, state: _ThinnedState, arm: ArrayLike, reward: ArrayLike) -> _ThinnedState:
        state = self.policy.update(state, arm, reward)
        now, wait = state.statistics, state.wait
        holds = wait.holds(now.t, now.pulls, now.total)
        fresh = if_any(~holds, lambda: next_wait(self.policy, state), wait)
        return dataclasses.replace(state, wait=select(holds, wait, fresh))
