"""A stride by a burst: draw the leader's next rewards at once, and keep those that are certain."""

import jax
import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import settled
from klx._numerics import Sum
from klx.engines.indexed import Indexed
from klx.engines.strides.survey import Leader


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
