"""Each arm's count, sum and sum of squares: adding a reward, and discounting the old ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import lanes_last, one_hot
from klx._numerics import Sum

# A discounted count below this is 0. Its square, and g over it, are still far inside float32.
FADED = 2.0**-40


class Moments(NamedTuple):
    """Squares are taken about a reward of the arm, so that a large mean does not swamp them."""

    pulls: Array
    sums: Sum
    origin: Array
    squares: Sum


@lanes_last
def added(moments: Moments, arm: Array, reward: Array) -> Moments:
    """Add a reward, or nothing if the arm is -1. An arm's first reward becomes its origin."""
    pulls, sums, origin, squares = moments
    pulled = one_hot(arm, len(pulls))
    origin = jnp.where(pulled & (pulls == 0), reward, origin)
    squares = squares.add((reward - origin) ** 2, where=pulled)
    return Moments(pulls + pulled, sums.add(reward, where=pulled), origin, squares)


def moved_squares(n: Array, total: Array, squares: Array, origin: Array, to: Array) -> Array:
    """Turn a sum of n squares about one origin into the sum about another."""
    step = origin - to
    return squares + step * (2 * (total - n * origin) + n * step)


@lanes_last
def faded(pulls: Array, sums: tuple[Sum, ...], factor: Array) -> tuple[Array, tuple[Sum, ...]]:
    """Multiply counts and sums by a factor. An arm whose count falls below `FADED` is emptied."""
    factors = jnp.where(pulls * factor[None] < FADED, 0, factor[None])

    def fade(x: Sum) -> Sum:
        # With no correction, a sum is rounded just as its count is, and a mean of 1 stays 1.
        each = jnp.broadcast_to(factors, x.total.shape)
        return Sum(x.total * each, jnp.where(each == 1, x.error, 0))

    return pulls * factors, tuple(map(fade, sums))


@lanes_last
def recentred(moments: Moments, arm: Array, reward: Array) -> Moments:
    """Make a reward its arm's origin, if the old origin is ten standard deviations off the mean."""
    n, sums, origin, squares = moments
    is_stale = one_hot(arm, len(n)) & ((sums.total - n * origin) ** 2 > 0.99 * n * squares.total)
    to = jnp.where(is_stale, reward[None], origin)
    squares = Sum(moved_squares(n, sums.total, squares.total, origin, to), squares.error)
    return Moments(n, sums, to, squares)
