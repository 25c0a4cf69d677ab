"""One stride in each lane: a survey, and then as many of the leader's rewards as are certain.

The survey gives the policy's choice, and a certificate for the rounds that follow it. One solve of
each arm serves both. A score is concave in g, so its tangent bounds a rival from above. It falls no
faster than a square root does, and 2 - 2 sqrt(1 - h) <= h (1 + h), which bounds the leader from
below when its radius shrinks by the share h.

The rewards come in one of two ways. A *burst* draws the leader's next ones at once, and keeps those
that are certain. A *table* of running sums is drawn once, and shared by all the cells of a sweep:
there a stride hops over as many pulls as could all pay the least reward, looks up what they did
pay, and hops again.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import one_hot, pick, settled
from klx._kernels.over_arms import argmax_by_word, largest
from klx._numerics import Sum
from klx.arms import Arms
from klx.engines.certificate import certificate
from klx.engines.one_solve import Counts, Indexed, counts_binary
from klx.environments.base import Environment, as_arms, laws_in
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import kl_index_of

_HOPS = 10
# A word holds 16 rewards of 0 or 1, above the low 16 bits of the sum of all the earlier ones.
_BITS = 16
# So a stride must add less than 2^16 to a sum.
LONGEST = 2**_BITS - 1


class Leader(NamedTuple):
    """The chosen arm of each lane. It is pulled once, and again while it is certain to be."""

    arm: Array  # -1 if a NaN leaves no choice
    pulls: Array
    total: Array
    floor: Array
    window: Array  # the most pulls that the floor vouches for


def survey(runs: Indexed, now: Counts, longest: Array) -> Leader:
    """Choose each lane's leader, and certify it over a window of at most `longest` rounds."""
    family, totals, n = runs.policy.family, now.sums.total, now.pulls.astype(float)
    g = settled(runs.g(now.t, now.pulls))
    scores, slopes = map(settled, family.score_series(totals, n, g, 1))
    chosen = settled(argmax_by_word(scores, runs.tie_word(now.t)))
    arm = jnp.maximum(chosen, 0)
    pulls, total, score, slope = (pick(x, arm) for x in (n, totals, scores, slopes))
    own_g, leads = pick(g, arm) if runs.by_arm else g, one_hot(arm, runs.arms)

    def of_rivals(values: Array) -> Array:
        return largest(jnp.where(leads, -jnp.inf, values))

    # Any window is right. This one lets a g like log t use up about half of the lead.
    drift = slope / pulls + of_rivals(slopes) / (4 * now.t.astype(float))
    window = jnp.floor((score - of_rivals(scores)) / (2 * drift))
    window = settled(jnp.where(window < longest, jnp.maximum(window, 1), longest))

    high = runs.g_range(now.t, n, window, 0)[1]
    growth = jnp.where(high <= g, 0, (high - g) / g)
    rival = of_rivals(jnp.where(growth <= 1, scores + slopes * growth, jnp.inf))
    low = runs.g_range(now.t, pulls, window, window)[0]
    loss = 1 - jnp.where(low >= own_g, 1, low / own_g) * pulls / (pulls + window)
    own = jnp.where(own_g < jnp.inf, score - slope * loss * (1 + loss), jnp.nan)

    eps = float(jnp.finfo(own.dtype).eps)
    own, rival = (
        family.upper_at_score(x * (1 + side * 4 * eps * jnp.sign(x)))
        for x, side in ((settled(own), -1), (settled(rival), 1))
    )
    shifted = bool(family.shifted_upper)
    floor = certificate(total / pulls, own, rival, 8 * eps, shifted).floor
    return Leader(chosen, settled(pulls), settled(total), settled(floor), window)


def stride_by_burst(runs: Indexed, leader: Leader, start: Sum, burst: int) -> tuple[Array, Sum]:
    """The pulls that each lane's leader gets, and its sum after them."""
    earlier = leader.pulls.astype(jnp.int32)
    draw = jax.vmap(lambda more: runs.reward(leader.arm, earlier + more))
    rewards = settled(draw(jnp.arange(burst, dtype=jnp.int32)))

    # The slack is the leader's sum, less the sum that would put its mean at the floor.
    slack, certain = leader.total - leader.floor * leader.pulls, jnp.ones(len(earlier), bool)
    taken = jnp.ones_like(slack)
    for reward in rewards[:-1]:
        slack += reward - leader.floor
        certain &= slack >= 0
        taken += certain
    taken = settled(jnp.minimum(taken, leader.window))

    if runs.is_binary:
        gain = sum(jnp.where(place < taken, reward, 0) for place, reward in enumerate(rewards))
        return taken, Sum(settled(start.total + gain), start.error)
    for place, reward in enumerate(rewards):
        start = start.add(reward, where=place < taken)
    return taken, jax.tree.map(settled, start)


class Table(NamedTuple):
    """Each array is (runs × arms, pulls), and `least` is no more than any reward."""

    sums: Array | Sum
    least: Array | float


def table_bytes(policy: AnyPolicy, arms: Arms | Environment, pulls: int) -> float:
    """The memory of one run's table, with that of the draws from which it is made."""
    index = kl_index_of(suited(policy, as_arms(arms)))
    is_binary = index is not None and counts_binary(index, *laws_in(arms))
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
