"""Exact samplers for arms and posteriors. Each draw is a function of its key alone.

A sampler takes words from `random_words(key, 0)` onwards, so each call needs a key of its own.
Small chances come from uniforms of 40 bits or more, and no test subtracts large numbers, so the
laws are right in float32 too.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from klx._kernels.divergence import poisson_kl
from klx._kernels.lanes import FEW_ARMS, any_lane, fold, lanes_last, one_hot, pick, settled
from klx._kernels.over_arms import if_any
from klx._kernels.stirling import stirling_error
from klx._numerics import select
from klx._random import random_words, uniform, uniform_from

# Poisson means below this are drawn by inversion. The chance of passing the last count is 1e-21.
_SMALL_MEAN = 10
_LAST_COUNT = 52
_MOST_ROWS = 32
# The first of the words that no sampler reaches, from either end. They are left for ties.
SPARE = np.uint32(2**31)


def typed(key: Array) -> Array:
    """A key as `jax.random.key` makes it, also from the words that `jax.random.PRNGKey` gives."""
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return key if is_typed else jax.random.wrap_key_data(key)


def normal(key: Array) -> Array:
    """A standard normal draw, by inversion; both tails reach 9 standard deviations."""
    high, low = random_words(key)
    return jnp.where(low & 1, 1, -1) * ndtri(uniform_from(high, low) / 2)


def normals(key: Array, count: int) -> Array:
    """Independent standard normal draws, of shape (count,)."""
    return lanes_last(lambda key: settled(_box_muller(*_words(key, jnp.arange(count)))))(key)


@lanes_last
def gammas(key: Array, shapes: Array) -> Array:
    """Independent gamma draws of scale 1, for a vector of shapes that are all at least 1."""
    count = len(shapes)

    def attempt(first: ArrayLike, shapes: Array) -> Array:
        numbers = 2 * (first + jnp.arange(len(shapes), dtype=jnp.uint32))
        z, u = _box_muller(*_words(key, numbers)), uniform_from(*_words(key, numbers + 1))
        return _try_gamma(z, u, shapes)

    shapes = settled(shapes)
    if count <= 2:
        return _until_accepted(lambda number: attempt(number * count, shapes), shapes)
    return with_retries(attempt, shapes)


def with_retries(attempt: Callable[..., Array], *shapes: Array) -> Array:
    """A draw for each entry of the shapes, from a sampler that gives -1 where a try fails.

    `attempt(first, *shapes)` numbers its tries from `first` along the shapes' first axis.
    """
    # Few tries fail, but in a block of runs some always do. So the draws stand in short columns,
    # and a pass retries one in each column, where trying them all again would cost many times more.
    count, *lanes = shapes[0].shape
    columns = -(-count // _MOST_ROWS)
    rows = -(-count // columns)
    if rows * columns > count:
        shapes = tuple(settled(jnp.concatenate([x, x[: rows * columns - count]])) for x in shapes)
    tables = [x.reshape(rows, columns, *lanes) for x in shapes]

    def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, draws = carry
        row, own = jnp.full(draws.shape[1:], -1, jnp.int32), [table[0] for table in tables]
        for i in range(rows):
            row = jnp.where(draws[i] < 0, i, row)
            own = select(draws[i] < 0, [table[i] for table in tables], own)
        new = settled(attempt(number, *map(settled, own)))
        return number + columns, jnp.where(one_hot(settled(row), rows), new[None], draws)

    first = jnp.uint32(rows * columns), settled(attempt(0, *shapes)).reshape(tables[0].shape)

    def has_failures(carry: tuple[Array, Array]) -> Array:
        return any_lane(fold(lambda some, row: some | (row < 0), carry[1][0] < 0, carry[1][1:]))

    return lax.while_loop(has_failures, retry, first)[1].reshape(-1, *lanes)[:count]


def any_gammas(key: Array, shapes: Array) -> Array:
    """Independent gamma draws of scale 1, for a vector of any shapes. A shape of 0 gives 0."""
    return gammas(key, shapes + (shapes < 1)) * jnp.exp(log_shrinkage(key, shapes))


def beta(key: Array, a: ArrayLike, b: ArrayLike) -> Array:
    """A beta draw."""
    shapes = jnp.asarray([a, b], float)
    draws, log_factors = gammas(key, shapes + (shapes < 1)), _log_shrinkage(key, shapes)
    # Tiny shapes give gamma draws that underflow, but only their ratio matters.
    first, second = draws * jnp.exp(log_factors - jnp.maximum(*log_factors))
    return first / (first + second)


def poisson(key: Array, mean: ArrayLike) -> Array:
    """A Poisson draw, as a float."""
    mean = jnp.asarray(mean, float)
    small = mean < _SMALL_MEAN

    def reject() -> Array:
        large = jnp.maximum(mean, _SMALL_MEAN)
        return _until_accepted(lambda number: _try_poisson(key, number, large), large)

    by_inversion = if_any(small, lambda: _invert_poisson(*random_words(key), mean), mean)
    return jnp.where(small, by_inversion, if_any(~small, reject, mean))


def discrete(key: Array, cumulative: Array, values: Array, arm: Array) -> Array:
    """One of the values. cumulative[arm, i] is the chance that it is among those up to the i-th."""
    u = settled(uniform(key))
    if len(values) <= FEW_ARMS:
        passed = (pick(cumulative[:, i], arm) <= u for i in range(len(values) - 1))
        return pick(values, sum(passed, jnp.int32(0)))
    place = jnp.int32(0)
    for bit in reversed(range((len(values) - 1).bit_length())):
        further = jnp.minimum(place + 2**bit, len(values))
        place = jnp.where(cumulative[arm, further - 1] <= u, further, place)
    return values[place]


def _until_accepted(attempt: Callable[[Array], Array], like: Array) -> Array:
    """For each entry, the first of attempt(0), attempt(1), ... that is not negative."""

    def again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, draws = carry
        return number + 1, jnp.where(draws < 0, attempt(number), draws)

    start = jnp.uint32(0), jnp.full_like(like, -1)
    return lax.while_loop(lambda carry: any_lane(carry[1] < 0), again, start)[1]


def _words(keys: Array, indices: Array) -> tuple[Array, Array]:
    """`random_words` for each index (the first axis) and each key (any others)."""
    words = random_words
    for _ in range(keys.ndim):
        words = jax.vmap(words, (0, None))
    return jax.vmap(words, (None, 0))(keys, indices)


def _box_muller(high: Array, low: Array) -> Array:
    """A normal draw from 40 bits of radius and 24 of angle: far cheaper than by inversion."""
    angle = half_turn(low)
    return jnp.sqrt(-2 * jnp.log(uniform_from(high, low))) * angle * sine_ratio(angle)


def half_turn(word: Array) -> Array:
    """A uniform angle in (-π/2, π/2), from a word's low 24 bits."""
    return (((word << 8).astype(jnp.int32) >> 8).astype(float) + 0.5) * (math.pi * 2.0**-24)


def sine_ratio(angle: Array) -> Array:
    """sin(angle) / angle, for an angle in [-π/2, π/2]."""
    # XLA's own sine is not vectorised on a CPU. On [-π/2, π/2] its Taylor series is short.
    sine = jnp.ones_like(angle)
    for k in range(6 if angle.dtype.itemsize <= 4 else 10, 0, -1):
        sine = 1 - sine * angle * angle * (1 / (2 * k * (2 * k + 1)))
    return sine


def _try_gamma(z: Array, u: Array, shape: Array) -> Array:
    """Marsaglia and Tsang's test of a normal z with a uniform u: a draw, or (under 5%) -1."""
    draw, log_chance = propose_gamma(z * lax.rsqrt(9 * (shape - 1 / 3)), shape)
    return jnp.where(jnp.log(u) >= log_chance, -1, draw)


def propose_gamma(y: Array, shape: Array) -> tuple[Array, Array]:
    """The gamma draw that y = normal / sqrt(9 d) proposes, and the log of its chance to be kept."""
    d = shape - 1 / 3
    # Their test is log u < 3 d (log(1 + y) - y + y²/2 - y³/3), whose terms cancel at small y.
    series = jnp.zeros_like(y)
    for k in range(9 if y.dtype.itemsize <= 4 else 19, 3, -1):
        series = series * -y + 1 / k
    direct = jnp.log(1 + y) - y * (1 - y * (1 / 2 - y * (1 / 3)))
    near = abs(y) < 1 / 8
    log_chance = jnp.where(y <= -1, -jnp.inf, 3 * d * jnp.where(near, -series * y**4, direct))
    return jnp.where(near, d + d * y * (3 + y * (3 + y)), d * (1 + y) ** 3), log_chance


def log_shrinkage(key: Array, shapes: Array) -> Array:
    """For each shape below 1, an L such that Gamma(shape + 1) exp(L) is Gamma(shape); else 0."""
    is_between = (shapes > 0) & (shapes < 1)
    plain = jnp.where(shapes == 0, -jnp.inf, jnp.zeros_like(shapes))
    return if_any(is_between, lambda: _log_shrinkage(key, shapes), plain)


def _log_shrinkage(key: Array, shapes: Array) -> Array:
    # Counted down from the last index, which no rejection loop reaches.
    u = jax.vmap(uniform, (None, 0))(key, ~jnp.arange(len(shapes), dtype=jnp.uint32))
    return jnp.where(shapes < 1, jnp.log(u) / shapes, 0)


def _invert_poisson(high: Array, low: Array, mean: Array) -> Array:
    """Count the tails that a uniform falls in. Each half of the law is summed from its own end."""
    u, complement = uniform_from(high, low), uniform_from(~high, ~low)
    chances = [jnp.exp(-mean)]
    for k in range(1, _LAST_COUNT + 1):
        chances.append(chances[-1] * (mean * (1 / k)))
    from_above = from_below = above = below = jnp.zeros_like(mean)
    for chance in chances[:0:-1]:
        above += chance
        from_above += u < above
    for chance in chances[: _SMALL_MEAN + 1]:
        below += chance
        from_below += below < complement
    return jnp.where(u < 0.5, from_above, from_below)


def _try_poisson(key: Array, number: Array, mean: Array) -> Array:
    """One try of Hörmann's transformed rejection, for a mean of at least 10: a draw, or -1."""
    high, low = random_words(key, 2 * number)
    edge = settled(uniform_from(high, low) / 2)
    offset, hat = _poisson_hat(mean, edge, jnp.where(low & 1, 1, -1))
    whole = jnp.floor(mean)
    k = settled(whole + jnp.floor(offset + (mean - whole)))
    rejected = (k < 0) | (uniform(key, 2 * number + 1) * hat >= poisson_chance(k, mean))
    return jnp.where(rejected, -1, k)


def _poisson_hat(mean: Array, edge: Array, side: Array) -> tuple[Array, Array]:
    """The proposal less the mean, at this distance of a uniform from an end; and the hat there."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = 0.02483 * b - 0.059
    # Without the extra 1%, the hat dips under the law by up to 0.6% at means below 2,000.
    area = 1.01 * (1.1239 + 1.1328 / (b - 3.4))
    return side * (2 * a / edge + b) * (0.5 - edge) + 0.43, area / (a / edge**2 + b)


def poisson_chance(k: Array, mean: Array) -> Array:
    """The chance of the count k."""
    count = jnp.maximum(k, 1)
    cost = poisson_kl(count, mean, mean - count) + stirling_error(count)
    chance = jnp.exp(-cost) * lax.rsqrt(count) * (2 * math.pi) ** -0.5
    return jnp.where(k == 0, jnp.exp(-mean), chance)
