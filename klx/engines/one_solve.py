"""kl-UCB with one solve a round, on the same rewards and ties as the plain loop.

A round changes the statistics of one arm. The other arms' scores move only because g does, so each
arm keeps the Taylor series of its score about an anchor value of g. All arms are solved afresh as
soon as g has moved so far that a series could be off by more than a rounding. A g that jumps or
falls therefore costs time, never accuracy.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.lanes import any_lane, one_hot, pick, settled
from klx._kernels.over_arms import argmax_by_word
from klx._numerics import Sum
from klx.engines.indexed import Counts, Indexed
from klx.families.series import series_holds, series_order


class _Cache(NamedTuple):
    """Each arm's score, as a polynomial in g / anchor - 1; and g for the coming round."""

    series: tuple[Array, ...]
    anchor: Array
    g: Array


def rounds_until(runs: Indexed, now: Counts, stop: Array) -> Counts:
    """Play all the lanes, whose clocks agree, until `stop`."""

    def until_stale(now: Counts) -> Counts:
        def goes_on(both: tuple[Counts, _Cache]) -> Array:
            return (both[0].t < stop) & ((both[0].t == now.t) | ~_is_stale(runs, both[1]))

        g = runs.g(now.t, now.pulls)
        both = now, _Cache(_solve(runs, now.sums.total, now.pulls, g), g, g)
        with jax.named_scope("rounds"):
            return lax.while_loop(goes_on, lambda both: _play_round(runs, *both), both)[0]

    return lax.while_loop(lambda now: now.t < stop, until_stale, now)


def _solve(runs: Indexed, total: Array, pulls: Array, g: Array) -> tuple[Array, ...]:
    order = series_order() if runs.moves else 0
    return runs.policy.family.score_series(total, pulls.astype(float), g, order)


def _is_stale(runs: Indexed, cache: _Cache) -> Array:
    """Whether the first term that some series leaves out may be above a rounding."""
    if not runs.moves:
        return jnp.array(False)
    return any_lane(~series_holds(_step(cache), cache.series if runs.by_arm else None))


def _step(cache: _Cache) -> Array:
    return jnp.where(cache.g == cache.anchor, 0, (cache.g - cache.anchor) / cache.anchor)


def _pull(runs: Indexed, now: Counts, arm: Array) -> tuple[Counts, Array, Array]:
    """Pull an arm in each lane. Return the counts, and that arm's new count and sum."""
    earlier = pick(now.pulls, arm)
    reward = runs.reward(arm, earlier)
    pulled, total = one_hot(arm, runs.arms), pick(now.sums.total, arm)
    if runs.is_binary:
        total, errors = settled(total + reward), now.sums.error
    else:
        own = Sum(total, pick(now.sums.error, arm)).add(settled(reward))
        total, errors = settled(own.total), jnp.where(pulled, own.error, now.sums.error)
    count = settled(earlier + 1)
    sums = Sum(jnp.where(pulled, total, now.sums.total), errors)
    return Counts(now.t + 1, now.pulls + pulled, sums, now.ok), count, total


def _play_round(runs: Indexed, now: Counts, cache: _Cache) -> tuple[Counts, _Cache]:
    scores, step = cache.series[-1], _step(cache)
    for coefficient in cache.series[-2::-1]:
        scores = scores * step + coefficient
    # Until an arm has been pulled its series is meaningless, and is not looked at.
    arm = argmax_by_word(scores, runs.tie_word(now.t))
    arm = settled(jnp.where(now.t < runs.arms, now.t, arm))
    now = now._replace(ok=now.ok & (arm >= 0))
    now, count, total = _pull(runs, now, jnp.maximum(arm, 0))

    # Every arm in the pulled arm's state takes its series, so that equal states tie exactly.
    same = (now.pulls == count) & (now.sums.total == total)
    g = runs.g(now.t, now.pulls) if runs.moves else cache.g
    own_anchor = anchor = cache.anchor
    if runs.by_arm:
        own_anchor = runs.g(now.t, count)
        anchor = jnp.where(same, own_anchor, anchor) if runs.moves else anchor
    fresh = _solve(runs, total, count, own_anchor)
    series = (
        jnp.where(same, settled(new), old) for new, old in zip(fresh, cache.series, strict=True)
    )
    return now, _Cache(tuple(series), anchor, g)
