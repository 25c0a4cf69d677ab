"""Beta draws for Thompson sampling, which needs one for every arm in every round.

A beta draw is a ratio of two gamma draws. Here both come from one point of Box and Muller, and one
uniform keeps or rejects the pair, with the product of their chances.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._kernels.lanes import lanes_last, settled
from klx._kernels.sampling import half_turn, propose_gamma, sine_ratio, with_retries
from klx._random import uniform_from

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


def beta_odds(key: Array, a: Array, b: Array) -> Array:
    """X / (1 - X), for an independent draw X of Beta(a, b) for each arm, with a, b >= 1."""
    words = jax.random.key_data(key)
    return _odds((words[0], words[-1]), a, b)


@lanes_last
def _odds(seed: tuple[Array, Array], a: Array, b: Array) -> Array:
    def attempt(first: ArrayLike, a: Array, b: Array) -> Array:
        tries = jax.lax.broadcasted_iota(jnp.uint32, a.shape, 0) + first
        high, low = threefry(seed, tries, 0)
        # The radius has a sign, which makes a whole turn of the half.
        radius = jnp.sqrt(-2 * jnp.log(uniform_from(high, low))) * jnp.where(low & 1, 1, -1)
        radius, angle = settled(radius), settled(half_turn(threefry(seed, tries, 1)[0]))
        rest = math.pi / 2 - abs(angle)
        top, first_chance = _proposal(radius * angle * sine_ratio(angle), a)
        bottom, second_chance = _proposal(radius * rest * sine_ratio(rest), b)
        u = uniform_from(*threefry(seed, tries, 2))
        return jnp.where(jnp.log(u) >= first_chance + second_chance, -1, top / bottom)

    return with_retries(attempt, settled(a), settled(b))


def _proposal(z: Array, shape: Array) -> tuple[Array, Array]:
    # XLA turns a division by a root into `rsqrt`, which is not vectorised on every CPU.
    return propose_gamma(z * jnp.sqrt(shape - 1 / 3) / (3 * shape - 1), shape)


def threefry(seed: tuple[Array, Array], first: Array, second: ArrayLike) -> tuple[Array, Array]:
    """Threefry-2x32 of 20 rounds (Salmon and others, 2011). JAX's own is a loop on a CPU."""
    keys = *seed, seed[0] ^ seed[1] ^ jnp.uint32(0x1BD11BDA)
    x, y = first + keys[0], keys[1] + second
    for step in range(20):
        x += y
        y = x ^ (y << _ROTATIONS[step % 8] | y >> 32 - _ROTATIONS[step % 8])
        if step % 4 == 3:
            done = step // 4 + 1
            x, y = x + keys[done % 3], y + keys[(done + 1) % 3] + done
    return x, y
