"""kl-UCB with one solve a round, on the same rewards and ties as the plain loop.

A round changes the statistics of one arm. The other arms' scores move only because g does, so each
arm keeps the Taylor series of its score about an anchor value of g. All arms are solved afresh as
soon as g has moved so far that a series could be off by more than a rounding. A g that jumps or
falls therefore costs time, never accuracy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._checks import no_gradient
from klx._kernels.intervals import Interval, Value
from klx._kernels.jaxprs import vmap_last
from klx._kernels.lanes import any_lane, settled
from klx._kernels.over_arms import argmax_by_word
from klx.arms import Arms
from klx.engines.block import Block
from klx.engines.counts import Counts, Runs, in_first_lane, kept_of
from klx.engines.recorders import Kept, Recorder
from klx.environments.base import Environment, as_arms, is_plain
from klx.exploration.calling import Exploration, dependencies, evaluate
from klx.exploration.intervals import range_of
from klx.families.series import has_series, series_holds, series_order
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import kl_index_of

_Tree = TypeVar("_Tree")


def serves(policy: AnyPolicy, arms: Arms | Environment) -> bool:
    """Say whether the arms are plain, and the policy has a kl index whose family has a series."""
    index = kl_index_of(suited(policy, as_arms(arms)))
    return is_plain(arms) and index is not None and has_series(index.family)


class Indexed(Runs):
    """Runs of a policy with a kl index, and the g of each lane."""

    def __init__(self, block: Block) -> None:
        per_run = block.policy_axes is not None
        index_of: Callable[..., Any] = jax.vmap(kl_index_of, -1, -1) if per_run else kl_index_of
        self.policy = index_of(block.policy)
        super().__init__(block, self.policy.unit)
        reads = dependencies(in_first_lane(self.policy.g, block.policy_axes))
        self.moves, self.by_arm = "t" in reads, "n" in reads

    def g(self, t: Array, pulls: Array) -> Array:
        """g at these counts; or one value for all of them, if it does not read n."""

        def of(g: Exploration, t: Array, n: Array) -> Array:
            return evaluate(g, t, n, self.block.horizon, self.arms)

        return self._in_lanes(of, t, pulls)

    def g_range(self, t: Array, rounds: Array, n: Value) -> Interval:
        """The least and the greatest g in the next rounds, at these counts."""

        def of(g: Exploration, t: Interval, n: Value) -> Interval:
            return range_of(g, t, n, self.block.horizon, self.arms)

        return self._in_lanes(of, Interval(t.astype(float), t + rounds), n)

    def _in_lanes(self, function: Callable[..., _Tree], t: object, n: object) -> _Tree:
        """`function(g, t, n)`, computed once for the lanes and arms that share its arguments."""
        n = n if self.by_arm else jax.tree.map(lambda _: jnp.ones(()), n)
        t_rank, n_rank = (jax.tree.leaves(x)[0].ndim for x in (t, n))
        axes = self.block.policy_axes, -1 if t_rank else None, -1 if n_rank else None
        return no_gradient(
            (vmap_last(function, *axes) if any(axes) else function)(self.policy.g, t, n)
        )


class _Cache(NamedTuple):
    """Each arm's score, as a polynomial in g / anchor - 1; and g for the coming round."""

    series: tuple[Array, ...]
    anchor: Array
    g: Array


def play_one_solve(block: Block, recorder: Recorder, times: Array) -> Kept:
    """Play a block to each of the times."""
    runs = Indexed(block)

    def until(now: Counts, stop: Array) -> tuple[Counts, tuple[object, Array]]:
        now = rounds_until(runs, now, stop)
        return now, runs.read(recorder, now)

    return kept_of(*lax.scan(until, runs.start(), times))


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


def _play_round(runs: Indexed, now: Counts, cache: _Cache) -> tuple[Counts, _Cache]:
    scores, step = cache.series[-1], _step(cache)
    for coefficient in cache.series[-2::-1]:
        scores = scores * step + coefficient
    # Until an arm has been pulled its series is meaningless, and is not looked at.
    arm = argmax_by_word(scores, runs.tie_word(now.t))
    arm = settled(jnp.where(now.t < runs.arms, now.t, arm))
    now, count, total = runs.pull(now, arm)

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
