"""The proportions in which to draw the arms, so as to name the best with the fewest draws.

Let x be a rival's draws over the leader's, and c their pooled mean. The best x make every rival's
f = kl(leader, c) + x kl(rival, c) equal, and the ratios kl(leader, c) / kl(rival, c) sum to 1. For
Gaussian arms f = D x / (1 + x) and the ratio is ρ x², with constant D and ρ. In any family those
two move slowly with x. So a step measures them at the last x, and solves the Gaussian problem.
"""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import lanes_last, settled
from klx._kernels.over_arms import largest, once, total

if TYPE_CHECKING:
    from klx.families import Family


def pooled_divergences(
    family: "Family", best: Array, means: Array, x: Array
) -> tuple[Array, Array]:
    """Compute kl(best, c) and kl(mean, c), where c pools the two means in the ratio 1 to x."""
    pooled = means + (best - means) / (1 + x)
    return family.kl(best, pooled), family.kl(means, pooled)


def pooled_in_runs(family: "Family", best: Array, means: Array, x: Array) -> tuple[Array, Array]:
    """Compute the same with no derivative, and to five digits for Bernoulli arms in float32."""
    if family.two_outcomes and means.dtype.itemsize <= 4:
        return _pooled_bernoulli(best, means, x)
    return once(pooled_divergences(family, best, means, x))


@lanes_last
def _pooled_bernoulli(best: Array, means: Array, x: Array) -> tuple[Array, Array]:
    # Each is a sum of two terms of one sign, and they share two divisions.
    rise = (best - means) / (1 + x)
    pooled, rest = means + rise, (1 - best) + rise * x
    inverse = 1 / jnp.maximum(pooled * rest, jnp.finfo(x.dtype).tiny)

    def divergence(gap: Array) -> Array:
        share = gap * inverse
        return settled(pooled * _excess(share * rest) + rest * _excess(-share * pooled))

    return divergence(rise * x), divergence(-rise)


def _excess(r: Array) -> Array:
    """Compute (1 + r) log(1 + r) - r."""
    near = r * r * (1 / 2 - r * (1 / 6 - r * (1 / 12 - r * (1 / 20 - r * (1 / 30)))))
    grown = jnp.maximum(1 + r, 1e-30)
    return jnp.where(abs(r) < 0.15, near, grown * jnp.log(grown) - r)


def better_ratios(own: Array, other: Array, x: Array, is_rival: Array, steps: int = 2) -> Array:
    """Find the next x, from the two divergences at this one. It is 1 for the leader."""
    # A stand-in keeps the leader's own entries, which are 0 / 0, out of any derivative.
    own, other = jnp.where(is_rival, own, 1), jnp.where(is_rival, other, 1)
    ease = jnp.where(is_rival, x, 0) / ((own + x * other) * (1 + x))
    weight, closeness = own / (other * x * x), ease / largest(ease)
    squares = total(weight * closeness**2)
    u = jnp.sqrt(squares) / squares
    for _ in range(steps):
        # Newton's step, in the x of the closest rival, on the root of the sum.
        damping = 1 / (1 + u * (1 - closeness))
        terms = weight * (u * closeness * damping) ** 2
        whole = total(terms)
        slope = total(terms * damping)
        u = u * (slope + jnp.sqrt(whole) - whole) / slope
    return jnp.where(is_rival, u * closeness / (1 + u * (1 - closeness)), 1)


@lanes_last
def tracked_ratios(own: Array, other: Array, x: Array, is_rival: Array) -> Array:
    """Apply `better_ratios` to many runs. Where a tie leaves no answer, x stays."""
    new = settled(better_ratios(own, other, x, is_rival))
    return settled(jnp.where(total(new) < jnp.inf, jnp.maximum(new, 1e-12), x))
