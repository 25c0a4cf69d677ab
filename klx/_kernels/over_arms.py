"""What a policy or a law does with its arms: the largest, a sum, one arm's entry, and so on.

Arms lie on the first axis. Each operation has its plain meaning, and is written so that a CPU can
do it for many runs at once.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._checks import no_gradient
from klx._kernels.divergence import two_outcome_kl
from klx._kernels.lanes import (
    FEW_ARMS,
    any_lane,
    count_pull,
    fold,
    lanes_last,
    one_hot,
    pick,
    settled,
)
from klx._numerics import Sum, select

# `entry(values, arm)` is values[arm], and `with_pull(pulls, arm)` has 1 more at the arm.
entry, with_pull = pick, count_pull
_FEW_ROWS = 8
_Tree = TypeVar("_Tree")
_Value = TypeVar("_Value")


def pull(pulls: Array, arm: Array, reward_after: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The counts after one more pull of the arm, and `reward_after(its earlier pulls)`."""
    reward = next_reward(pulls, arm, reward_after)
    return count_pull(pulls, arm), reward


def next_reward(pulls: Array, arm: Array, reward_after: Callable[[Array], Array]) -> Array:
    """`reward_after(the arm's pulls)`, computed once."""
    return settled(reward_after(pick(pulls, arm)))


@lanes_last
def with_pulls(pulls: Array, arms: Array, flags: Array) -> Array:
    """The counts after one more pull of each of these arms whose flag is set."""
    return fold(lambda x, row: x + (one_hot(row[0], len(x)) & row[1][None]), pulls, (arms, flags))


def largest(values: Array) -> Array:
    """The largest of the arms' values."""
    return fold(jnp.maximum, values[0], values[1:])


def smallest(values: Array) -> Array:
    """The smallest of the arms' values."""
    return fold(jnp.minimum, values[0], values[1:])


def total(values: Any) -> Any:
    """The sum of the arms' values, in a NumPy or JAX array.

    They are added in pairs, in a fixed order. XLA's own sum changes its order, and so its rounding,
    with the number of runs that are played side by side.
    """
    odd_ones = 0
    while len(values) > 1:
        half, is_odd = divmod(len(values), 2)
        odd_ones = odd_ones + values[-1] if is_odd else odd_ones
        values = values[:half] + values[half : 2 * half]
    return values[0] + odd_ones


@lanes_last
def largest_for_all(values: Array) -> Array:
    """The largest value, repeated for each arm."""
    return jnp.broadcast_to(settled(largest(values)), values.shape)


def reduce_over(
    combine: Callable[[Array, Array], Array], term: Callable[[_Tree], Array], rows: _Tree
) -> Array:
    """Combine term(arm j's entries of `rows`) over the arms j, in order. A term has any shape."""

    def at(arms: int | slice) -> _Tree:
        return jax.tree.map(lambda values: values[arms], rows)

    count = len(jax.tree.leaves(rows)[0])
    if count <= FEW_ARMS:  # Written out, so that intervals can bound it.
        return functools.reduce(combine, (term(at(j)) for j in range(count)))
    first = jnp.asarray(term(at(0)), float)
    return fold(lambda so_far, row: combine(so_far, term(row)), first, at(slice(1, None)))


def untried_or(pulls: Array, arm: Array) -> Array:
    """The first arm that has never been pulled, or else the given one."""
    rows = jnp.arange(len(pulls), dtype=jnp.int32)[::-1], pulls[::-1]
    return fold(lambda arm, row: jnp.where(row[1] == 0, row[0], arm), arm, rows)


def is_largest(scores: Array) -> Array:
    """Whether each arm has exactly the largest score; none has if a score is NaN."""
    scores = _comparable(scores)
    return scores == largest(scores)


def argmax_by_word(scores: Array, word: Array) -> Array:
    """An arm with the largest score, where a random word decides a tie; -1 if a score is NaN."""
    scores = _comparable(jnp.asarray(scores))
    zero = jnp.zeros(word.shape, jnp.int32)
    best = largest(scores)
    ties = fold(lambda count, score: count + (score == best), zero, scores)
    skip = lax.mulhi(word, ties.astype(jnp.uint32)).astype(jnp.int32)

    def advance(place: tuple[Array, Array], score: Array) -> tuple[Array, Array]:
        seen = place[0] + (score == best)
        return seen, place[1] + (seen <= skip)

    _, arm = fold(advance, (zero, zero), scores[:-1])
    return jnp.where(ties == 0, -1, arm)


def _comparable(scores: Array) -> Array:
    # Computed once: two copies of a score can round differently, and then none is the best.
    scores = no_gradient(scores)
    return lanes_last(settled)(scores) if jnp.issubdtype(scores.dtype, jnp.floating) else scores


@lanes_last
def next_queue(queued: Array, arm: Array, listed: Array, spoilt: Array) -> Array:
    """The queue without this arm; if that is empty, the listed arms, unless any arm is spoilt."""
    left = queued & ~one_hot(arm, len(queued))
    held = left | spoilt
    held = settled(fold(jnp.logical_or, held[0], held[1:]))
    return jnp.where(held[None], left, listed)


@lanes_last
def bernoulli_divergence(mean: Array, rest: Array) -> Array:
    """kl(mean, best mean). Near 1, `rest` = 1 - mean holds the digits that the mean has lost."""
    best, least = largest_for_all(mean), settled(smallest(rest))[None]
    gap = jnp.where(best < 0.5, best - mean, rest - least)
    return settled(two_outcome_kl(mean, rest, best, least, gap))


def if_any(flags: Array, compute: Callable[[], _Tree], otherwise: _Tree) -> _Tree:
    """`compute()` if any flag is set. If none is, it may be that or `otherwise`, which is free."""
    return lax.cond(any_lane(flags), compute, lambda: otherwise)


def drawn_by_weight(weights: Array, u: Array, word: Array) -> Array:
    """An arm drawn in proportion to its weight, by a uniform and a word; -1 if a weight is NaN.

    The lesser weights are laid out from 0, where a uniform is finest, so that a tiny one counts.
    """
    weights = _comparable(weights)
    best, target = largest(weights), u * total(weights)

    def advance(place: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Array, Array]:
        end = place[0] + jnp.where(row[1] < best, row[1], 0)
        return end, jnp.where((place[0] <= target) & (target < end), row[0], place[1])

    rows = jnp.arange(len(weights), dtype=jnp.int32), weights
    return fold(advance, (jnp.zeros_like(best), argmax_by_word(weights, word)), rows)[1]


@jax.jit
@lanes_last
def largest_by_words(scores: Array, words: Array) -> Array:
    """As many arms as words, the largest score first; each word decides a tie. -1 for a NaN."""

    def take(scores: Array, word: Array) -> tuple[Array, Array]:
        arm = settled(argmax_by_word(scores, word))
        return jnp.where(one_hot(arm, len(scores)), -jnp.inf, scores), arm

    return lax.scan(take, scores.clip(min=jnp.finfo(scores.dtype).min), words)[1]


@lanes_last
def put_first(flags: Array, rows: _Tree, new: _Tree) -> tuple[_Tree, Array]:
    """The rows with a new one at the first flag that is set, and whether there was one."""
    first = settled(untried_or(~flags, jnp.full(flags.shape[1:], -1, jnp.int32)))
    here = one_hot(first, len(flags))

    def put(old: Array, row: Array) -> Array:
        return jnp.where(jnp.expand_dims(here, range(1, 1 + old.ndim - here.ndim)), row[None], old)

    return jax.tree.map(put, rows, new), first >= 0


def in_turn(
    step: Callable[[_Tree, Array], tuple[_Tree, _Value]], carry: _Tree, rows: Array
) -> tuple[_Tree, _Value]:
    """`lax.scan`. A few rows are written out, since `vmap` moves a loop's lanes to the front."""
    if len(rows) > _FEW_ROWS:
        return lax.scan(step, carry, rows)
    results = []
    for row in rows:
        carry, result = step(carry, row)
        results.append(result)
    return carry, jax.tree.map(lambda *leaves: lanes_last(lambda x: jnp.stack(x))(leaves), *results)


@lanes_last
def spread(value: Array, like: Array) -> Array:
    """One value, repeated for each arm."""
    return jnp.broadcast_to(settled(value)[None], like.shape)


@lanes_last
def is_arm(arm: Array, like: Array) -> Array:
    """True at this arm, and false at the others."""
    return one_hot(settled(arm), len(like))


@lanes_last
def marked(flag: Array, then: _Tree, otherwise: _Tree) -> _Tree:
    """One pytree or the other, by one flag."""
    return select(flag, then, otherwise)


@lanes_last
def add_to_arm(pulls: Array, sums: Sum, arm: Array, reward: Array) -> tuple[Array, Sum]:
    """The counts and the sums after one more reward."""
    pulled = one_hot(arm, len(pulls))
    return pulls + pulled, sums.add(reward, where=pulled)


@lanes_last
def once(values: _Tree) -> _Tree:
    """The same numbers, computed here and not again in each place that uses them."""
    return jax.tree.map(settled, values)
