"""The leader's next rewards, and how many of them are certain to be taken.

They come in one of two ways. A *burst* draws the next ones at once, and keeps those that are
certain. A *table* of running sums is drawn once, and shared by all the cells of a sweep: there a
stride hops over as many pulls as could all pay the least reward, looks up what they did pay, and
hops again.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.intervals import Interval
from klx._kernels.lanes import settled
from klx._numerics import Sum
from klx.arms import Arms
from klx.arms.laws import Bernoulli, kind_of
from klx.engines.boxes import Box
from klx.engines.counts import Runs, Squares
from klx.environments.base import Environment, as_arms, laws_in
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import kl_index_of

_HOPS = 10
# A word holds 16 rewards of 0 or 1, above the low 16 bits of the sum of all the earlier ones.
_BITS = 16
# So a stride must add less than 2^16 to a sum.
LONGEST = 2**_BITS - 1
_COIN = Interval(0.0, 1.0)  # type: ignore[arg-type]


class Leader(NamedTuple):
    """The count and the sums of each lane's chosen arm."""

    pulls: Array
    sums: Sum
    squares: Squares | None


class Burst:
    """So many next rewards of each lane's leader."""

    def __init__(self, runs: Runs, arm: Array, leader: Leader, size: int) -> None:
        earlier = leader.pulls.astype(jnp.int32)
        draw = jax.vmap(lambda more: runs.reward(arm, earlier + more))
        self.rewards = settled(draw(jnp.arange(size, dtype=jnp.int32)))
        self.leader, self.is_binary = leader, runs.is_binary
        self.range = _COIN if runs.is_binary else Interval(self.rewards.min(0), self.rewards.max(0))

    def stride(self, box: Box) -> tuple[Array, Sum, Squares | None]:
        """The pulls that each lane's leader gets, and its sums after them."""
        pulls, sums, squares = self.leader
        # The slack is the leader's sum, less the sum that would put its mean at the floor.
        slack, certain = sums.total - box.floor * pulls, jnp.ones(len(pulls), bool)
        taken = jnp.ones_like(slack)
        for reward in self.rewards[:-1]:
            slack += reward - box.floor
            certain &= slack >= 0
            taken += certain
        taken = settled(jnp.minimum(taken, box.window))

        if self.is_binary:
            gain = sum(jnp.where(place < taken, x, 0) for place, x in enumerate(self.rewards))
            return taken, Sum(settled(sums.total + gain), sums.error), None
        for place, reward in enumerate(self.rewards):
            sums = sums.add(reward, where=place < taken)
            squares = squares and squares.add(reward, where=place < taken)
        return taken, jax.tree.map(settled, sums), jax.tree.map(settled, squares)


class Table(NamedTuple):
    """Running sums, each (runs × arms, pulls), and the range of all the rewards."""

    sums: Array | Sum
    squares: Sum | None
    range: Interval


def table_bytes(policy: AnyPolicy, arms: Arms | Environment, pulls: int) -> float:
    """The memory of one run's table, with that of the draws from which it is made."""
    index = kl_index_of(suited(policy, as_arms(arms)))
    if kind_of(*laws_in(arms)) is Bernoulli and not (index and index.unit):
        return len(arms) * pulls * 4 / _BITS
    return len(arms) * pulls * (3 if index else 5) * jnp.result_type(float).itemsize


def table_of(runs: Runs, pulls: int) -> Table:
    """The sums of each arm's first 0, 1, ..., `pulls` rewards, for each lane's run."""
    length = _BITS * math.ceil((pulls + 1) / _BITS)

    def rewards_of(row: Array, places: Array) -> Array:
        run, arm = jnp.divmod(row[None], runs.arms)
        own = Runs(runs.block.take(run), runs.scaling)
        return jax.vmap(lambda k: own.reward(arm, k[None])[0])(places)

    def words_of(row: Array) -> Array:
        def with_bit(bit: Array, bits: Array) -> Array:
            return bits | rewards_of(row, firsts + bit).astype(jnp.int32) << bit

        firsts = jnp.arange(0, length, _BITS, dtype=jnp.int32)
        bits = lax.fori_loop(jnp.int32(0), jnp.int32(_BITS), with_bit, jnp.zeros_like(firsts))
        wins = lax.population_count(bits)
        return bits << _BITS | (jnp.cumsum(wins, dtype=jnp.int32) - wins) & LONGEST

    rows = jnp.arange(runs.block.lanes * runs.arms, dtype=jnp.int32)
    if runs.is_binary:
        return Table(lax.map(words_of, rows), None, _COIN)
    rewards = lax.map(lambda row: rewards_of(row, jnp.arange(length, dtype=jnp.int32)), rows)

    def add_up(terms: Array) -> Sum:
        return lax.scan(lambda sums, term: (sums.add(term), sums), Sum.zeros(()), terms)[1]

    squares = lax.map(add_up, (rewards - rewards[:, :1]) ** 2) if runs.has_squares else None
    return Table(lax.map(add_up, rewards), squares, Interval(rewards.min(), rewards.max()))


class Row:
    """The row of the table that belongs to each lane's leader."""

    def __init__(self, table: Table, row: Array, leader: Leader) -> None:
        self.table, self.row, self.leader, self.range = table, row, leader, table.range

    def stride(self, box: Box) -> tuple[Array, Sum, Squares | None]:
        """The pulls that each lane's leader gets, and its sums after them."""
        (pulls, sums, squares), floor, least = self.leader, box.floor, self.range.low

        def hop(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            taken, total = now
            spare = jnp.floor((total - floor * (pulls + taken)) / (floor - least)) + 1
            spare = jnp.where(floor <= least, jnp.inf, jnp.where(spare > 0, spare, 0))
            taken = settled(jnp.minimum(jnp.maximum(taken + spare, 1), box.window))
            return taken, settled(self._after(self.table.sums, taken).total)

        taken, total = lax.fori_loop(0, _HOPS, hop, (jnp.zeros_like(pulls), sums.total))
        if squares and self.table.squares:
            squares = squares._replace(sums=self._after(self.table.squares, taken))
        return taken, Sum(total, self._after(self.table.sums, taken).error), squares

    def _after(self, sums: Array | Sum, taken: Array) -> Sum:
        """The leader's entry of these sums, after so many more pulls."""
        place, start = (self.leader.pulls + taken).astype(jnp.int32), self.leader.sums

        def entry(array: Array, place: Array) -> Array:
            return array.ravel().at[self.row * array.shape[1] + place].get(mode="promise_in_bounds")

        if isinstance(sums, Sum):
            return jax.tree.map(lambda array: entry(array, place), sums)
        word = entry(sums, place >> 4)
        wins = word + lax.population_count(word >> _BITS & (1 << (place & _BITS - 1)) - 1)
        return Sum(start.total + (wins - start.total.astype(jnp.int32) & LONGEST), start.error)
