"""The steps of a table of values, (points,), with a weight on each for each arm, (points, arms)."""

import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import fold, lanes_last, one_hot
from klx._numerics import Sum


@lanes_last
def weighted_sums(values: Array, weights: Array) -> Array:
    """Each arm's sum of weight × value."""
    return jnp.sum(values[:, None] * weights, axis=0)


@lanes_last
def record(
    values: Array, weights: Sum, distinct: Array, arm: Array, reward: Array
) -> tuple[Array, Sum, Array]:
    """The first three arguments after this reward, by the rule that `Histogram` states."""
    points = len(values)
    slots = lax.broadcasted_iota(values.dtype, values.shape, 0)
    reward, distinct = reward[None], distinct[None]
    known = jnp.any((values == reward) & (slots < distinct), axis=0, keepdims=True)
    new = ~known & (distinct <= points)
    values = jnp.where(new & (slots == distinct), reward, values)
    distinct += new
    overflows = new & (distinct > points)

    def split(x: Array) -> Array:
        """The weights on the grid that have the mean x."""
        position = x * (points - 1)
        below = jnp.floor(position)
        share = position - below
        return jnp.where(slots == below, 1 - share, jnp.where(slots == below + 1, share, 0))

    def regrid(values: Array, weights: Array) -> tuple[Array, Array]:
        def move(spread: Array, slot: tuple[Array, Array]) -> tuple[Array, None]:
            return spread + split(slot[0][None])[:, None] * slot[1][None], None

        spread, _ = lax.scan(move, jnp.zeros_like(weights), (values, weights))
        grid = slots / (points - 1)
        return jnp.where(overflows, grid, values), jnp.where(overflows[None], spread, weights)

    values, totals = lax.cond(overflows.any(), regrid, lambda *same: same, values, weights.total)
    entry = jnp.where(distinct > points, split(reward), (values == reward) & (slots < distinct))
    entry = jnp.where((reward >= 0) & (reward <= 1), entry, jnp.nan)
    pulled = one_hot(arm, totals.shape[1])
    return values, Sum(totals, weights.error).add(entry[:, None], where=pulled[None]), distinct[0]


@lanes_last
def erase(
    values: Array, weights: Sum, distinct: Array, pulls: Array, arms: Array, rewards: Array
) -> tuple[Array, Sum]:
    """Take some recorded rewards out of the pulls and the weights. An arm of -1 is skipped."""
    slots = lax.broadcasted_iota(values.dtype, values.shape, 0)

    def erase_one(counts: tuple[Array, Sum], pull: tuple[Array, Array]) -> tuple[Array, Sum]:
        own, reward = one_hot(pull[0], len(pulls)), pull[1][None]
        spread = jnp.maximum(1 - abs(reward * (len(values) - 1) - slots), 0)
        whole = (values == reward) & (slots < distinct[None])
        entry = jnp.where(distinct[None] > len(values), spread, whole)
        return counts[0] - own, counts[1].add(-entry[:, None], where=own[None])

    left, weights = fold(erase_one, (pulls, weights), (arms, rewards))
    return left, Sum(weights.total * (left > 0)[None], weights.error * (left > 0)[None])
