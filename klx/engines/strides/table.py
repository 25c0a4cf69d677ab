"""A stride by a table of running sums, which all the cells of a sweep share.

Each reward is drawn once. A stride hops over as many pulls as could all pay the least reward, looks
up what they did pay, and hops again.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import settled
from klx._numerics import Sum
from klx.engines.indexed import Indexed, counts_binary
from klx.engines.strides.survey import Leader
from klx.environments.base import as_environment
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import kl_index_of

_HOPS = 10
# A word holds 16 rewards of 0 or 1, above the low 16 bits of the sum of all the earlier ones.
_BITS = 16
# So a stride must add less than 2^16 to a sum.
LONGEST = 2**_BITS - 1


class Table(NamedTuple):
    """Each array is (runs × arms, pulls), and `least` is no more than any reward."""

    sums: Array | Sum
    least: Array | float


def table_bytes(policy: AnyPolicy, arms: Any, pulls: int) -> float:
    """The memory of one run's table, with that of the draws from which it is made."""
    is_binary = counts_binary(kl_index_of(suited(policy, arms)), as_environment(arms).arms)
    return len(arms) * pulls * (4 / _BITS if is_binary else 3 * jnp.result_type(float).itemsize)


def table_of(runs: Indexed, pulls: int) -> Table:
    """The sums of each arm's first 0, 1, ..., `pulls` rewards, for each lane's run."""
    length = _BITS * math.ceil((pulls + 1) / _BITS)

    def rewards_of(row: Array, places: Array) -> Array:
        run, arm = jnp.divmod(row[None], runs.arms)
        own = Indexed(runs.block.take(run))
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
        return Table(lax.map(words_of, rows), 0.0)
    rewards = lax.map(lambda row: rewards_of(row, jnp.arange(length, dtype=jnp.int32)), rows)

    def add_up(rewards: Array) -> Sum:
        return lax.scan(lambda sums, reward: (sums.add(reward), sums), Sum.zeros(()), rewards)[1]

    return Table(lax.map(add_up, rewards), rewards.min())


def stride_by_table(table: Table, row: Array, leader: Leader, start: Sum) -> tuple[Array, Sum]:
    """The pulls that each lane's leader gets, and its sum after them."""

    def entry(array: Array, place: Array) -> Array:
        return array.ravel().at[row * array.shape[1] + place].get(mode="promise_in_bounds")

    def sum_after(taken: Array) -> Sum:
        place = (leader.pulls + taken).astype(jnp.int32)
        if isinstance(table.sums, Sum):
            return jax.tree.map(lambda array: entry(array, place), table.sums)
        word = entry(table.sums, place >> 4)
        wins = word + lax.population_count(word >> _BITS & (1 << (place & _BITS - 1)) - 1)
        return Sum(start.total + (wins - start.total.astype(jnp.int32) & LONGEST), start.error)

    def hop(_: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        taken, total = now
        slack = total - leader.floor * (leader.pulls + taken)
        spare = jnp.floor(slack / (leader.floor - table.least)) + 1
        spare = jnp.where(leader.floor <= table.least, jnp.inf, jnp.where(spare > 0, spare, 0))
        taken = settled(jnp.minimum(jnp.maximum(taken + spare, 1), leader.window))
        return taken, settled(sum_after(taken).total)

    taken, total = lax.fori_loop(0, _HOPS, hop, (jnp.zeros_like(start.total), start.total))
    return taken, Sum(total, sum_after(taken).error)
