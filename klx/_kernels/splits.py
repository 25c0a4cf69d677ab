"""The likelihood ratio test for a change in one arm's rewards, at O(log n) places.

The last two multiples of each power of two, taken together, are the last odd multiple of each. So
row j of a table keeps each arm's sum of rewards up to its last odd multiple of 2^j.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import fold, lanes_last, pick, settled


@lanes_last
def strongest_split(table: Array, arm: Array, n: Array, total: Array) -> tuple[Array, Array]:
    """The table after an arm's n-th reward, and the largest log likelihood ratio of a split."""
    n, total = settled(n), settled(total)
    level, lanes = 31 - lax.clz(n & -n), jnp.indices(n.shape, sparse=True)
    table = table.at[level, arm, *lanes].set(total, mode="drop", unique_indices=True)

    def best_of(levels: int, table: Array) -> Array:
        j = lax.broadcasted_iota(jnp.int32, (levels, *n.shape), 0)
        early = settled((((n[None] >> j) - 1 | 1) << j).astype(total.dtype))
        before = settled(jnp.stack([pick(row, arm) for row in table[:levels]]))
        after = _log_likelihood(total[None] - before, n[None] - early)
        both = settled(jnp.where(early > 0, _log_likelihood(before, early) + after, -jnp.inf))
        return fold(jnp.maximum, both[0], both[1:])

    # Only so many levels are tried as the longest history in the block has.
    sizes = [*range(8, min(len(table), 20), 3), len(table)]
    needed = (n.max() >> jnp.array(sizes[:-1]) > 0).sum()
    best = lax.switch(needed, [functools.partial(best_of, size) for size in sizes], table)
    return table, best - _log_likelihood(total, n.astype(total.dtype))


def _log_likelihood(total: Array, n: Array) -> Array:
    """Compute it for n Bernoulli rewards at their mean. A sum may round a little outside [0, n]."""
    inverse, tiny = 1 / jnp.maximum(n, 1), jnp.finfo(total.dtype).tiny
    won, lost = jnp.maximum(total, 0), jnp.maximum(n - total, 0)
    return won * jnp.log(won * inverse + tiny) + lost * jnp.log(lost * inverse + tiny)
