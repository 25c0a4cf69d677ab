"""Runs on plain arms that keep only counts and sums, with the plain loop's rewards and ties."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import one_hot, pick, settled
from klx._kernels.over_arms import total
from klx._numerics import Sum
from klx._random import random_words
from klx.arms.laws import Bernoulli, kind_of
from klx.engines.block import Block
from klx.engines.recorders import Kept, Recorder
from klx.environments.base import Account, Environment, World
from klx.policies.rescaling import to_unit

_Tree = TypeVar("_Tree")


def in_first_lane(tree: _Tree, axes: int | None) -> _Tree:
    return tree if axes is None else jax.tree.map(lambda leaf: leaf[..., 0], tree)


class Squares(NamedTuple):
    """Sums of squares, each about its arm's first reward, as `Statistics` keeps them."""

    origin: Array
    sums: Sum

    def add(self, reward: Array, where: Array | bool = True) -> "Squares":
        return Squares(self.origin, self.sums.add((reward - self.origin) ** 2, where))


class Counts(NamedTuple):
    """Runs after t rounds. Pulls and sums are (arms, lanes); t is one number or one a lane."""

    t: Array
    pulls: Array
    sums: Sum
    ok: Array
    squares: Squares | None = None


class Runs:
    """The rewards and the ties of each lane, just as the plain loop meets them."""

    has_squares = False

    def __init__(self, block: Block, scaling: tuple[float, float] | None = None) -> None:
        self.block, self.arms = block, block.each(lambda _, x, __: x.arms.means).shape[0]
        self.scaling = scaling
        # Sums of rewards of 0 or 1 are exact.
        self.is_binary = kind_of(block.environment.arms) is Bernoulli and not scaling

    def start(self) -> Counts:
        shape, squares = (self.arms, self.block.lanes), None
        pulls = jnp.zeros(shape, jnp.int32)
        if self.has_squares:
            arms = pulls + jnp.arange(self.arms, dtype=jnp.int32)[:, None]
            squares = Squares(settled(jax.vmap(self.reward)(arms, pulls)), Sum.zeros(shape))
        return Counts(jnp.int32(0), pulls, Sum.zeros(shape), jnp.ones(shape[1], bool), squares)

    def tie_word(self, t: Array) -> Array:
        """The random word that decides a tie after t rounds."""
        t = jnp.broadcast_to(t, self.block.lanes)
        return self.block.each(lambda _, __, streams, t: random_words(streams.for_round(t))[0], t)

    def reward(self, arm: Array, earlier: Array) -> Array:
        """What the policy counts for each lane's arm, after so many earlier pulls of it."""
        reward = self.block.each(lambda _, x, streams, *k: streams.reward(x.arms, *k), arm, earlier)
        return to_unit(reward, *self.scaling) if self.scaling else reward

    def pull(self, now: Counts, arm: Array) -> tuple[Counts, Array, Array]:
        """Pull an arm in each lane, or fail at -1. Return also that arm's new count and sum."""
        ok, arm = now.ok & (arm >= 0), jnp.maximum(arm, 0)
        earlier = pick(now.pulls, arm)
        reward = self.reward(arm, earlier)
        pulled, total = one_hot(arm, self.arms), pick(now.sums.total, arm)
        if self.is_binary:
            total, errors = settled(total + reward), now.sums.error
        else:
            own = Sum(total, pick(now.sums.error, arm)).add(reward := settled(reward))
            total, errors = settled(own.total), jnp.where(pulled, own.error, now.sums.error)
        sums = Sum(jnp.where(pulled, total, now.sums.total), errors)
        squares = now.squares and now.squares.add(reward, pulled)
        return Counts(now.t + 1, now.pulls + pulled, sums, ok, squares), settled(earlier + 1), total

    def read(self, recorder: Recorder, now: Counts) -> tuple[object, Array]:
        """What the recorder reads of each run, and the run's realised regret."""

        def account(
            _: object, environment: Environment, __: object, pulls: Array, totals: Array
        ) -> Account:
            best, (low, high) = jnp.max(environment.arms_at(0).means), self.scaling or (0, 1)
            shortfall = total(pulls * (best - low) - (high - low) * totals)
            return environment.account(World(pulls, Sum(shortfall, jnp.zeros(()))))

        accounts = self.block.each(account, now.pulls, now.sums.total)
        return jax.vmap(recorder.read, -1, -1)((), accounts), accounts.realised_regret


def kept_of(last: Counts, read: tuple[object, Array]) -> Kept:
    """Gather the last counts, and what `Runs.read` gave at each time."""
    readings, realised = read
    return Kept(readings, last.ok & jnp.isfinite(realised[-1]), jnp.zeros(realised.shape, bool))
