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

from klx._capabilities import offered
from klx._checks import no_gradient
from klx._kernels.lanes import any_lane, one_hot, pick, settled
from klx._kernels.over_arms import argmax_by_word, total
from klx._numerics import Sum
from klx._random import random_words
from klx.arms import Arms
from klx.arms.laws import Bernoulli, kind_of
from klx.engines.block import Block
from klx.engines.recorders import Kept, Recorder
from klx.environments.base import Account, Environment, World, as_arms, is_plain
from klx.exploration.calling import Exploration, dependencies, evaluate
from klx.families.series import has_series, series_holds, series_order
from klx.policies.base import AnyPolicy, suited
from klx.policies.optimistic import KLIndex, kl_index_of
from klx.policies.rescaling import to_unit

_Tree = TypeVar("_Tree")


def serves(policy: AnyPolicy, arms: Arms | Environment) -> bool:
    """Say whether the arms are plain, and the policy has a kl index whose family has a series."""
    index = kl_index_of(suited(policy, as_arms(arms)))
    return is_plain(arms) and index is not None and has_series(index.family)


def counts_binary(index: KLIndex, arms: Arms | Environment) -> bool:
    """Whether the index adds up rewards of 0 or 1, whose sums are exact."""
    return kind_of(arms) is Bernoulli and not index.unit


def in_first_lane(tree: _Tree, axes: int | None) -> _Tree:
    return tree if axes is None else jax.tree.map(lambda leaf: leaf[..., 0], tree)


class Counts(NamedTuple):
    """Runs after t rounds. `pulls` and `sums` are (arms, lanes); t is one number or one a lane."""

    t: Array
    pulls: Array
    sums: Sum
    ok: Array


class Indexed:
    """The g, the rewards and the ties of each lane, just as the plain loop meets them."""

    def __init__(self, block: Block) -> None:
        self.block, self.arms = block, block.each(lambda _, x, __: x.arms.means).shape[0]
        per_run = block.policy_axes is not None
        index_of: Callable[..., Any] = jax.vmap(kl_index_of, -1, -1) if per_run else kl_index_of
        self.policy = index_of(block.policy)
        self.scaling = self.policy.unit
        reads = dependencies(in_first_lane(self.policy.g, block.policy_axes))
        self.moves, self.by_arm = "t" in reads, "n" in reads
        self.is_binary = counts_binary(self.policy, block.environment.arms)

    def start(self) -> Counts:
        shape = self.arms, self.block.lanes
        empty = jnp.zeros(shape, jnp.int32), Sum.zeros(shape), jnp.ones(shape[1], bool)
        return Counts(jnp.int32(0), *empty)

    def g(self, t: Array, pulls: Array) -> Array:
        """g at these counts; or one value for all of them, if it does not read n."""

        def of(g: Exploration, t: Array, n: Array) -> Array:
            return evaluate(g, t, n, self.block.horizon, self.arms)

        return self._in_lanes(of, t, pulls)

    def g_range(
        self, t: Array, pulls: Array, rounds: Array, more: Array | int
    ) -> tuple[Array, Array]:
        """The least and the greatest g in the next rounds, for arms that get `more` pulls."""

        def of(g: Exploration, t: tuple[Array, Array], n: tuple[Array, Array]) -> tuple[Array, ...]:
            floats = jax.tree.map(lambda x: jnp.asarray(x, float), (t, n, self.block.horizon))
            ends = offered(g, "value_range")(*floats, float(self.arms))
            return tuple(jnp.asarray(end, float) for end in ends)

        low, high = self._in_lanes(of, (t, t + rounds), (pulls, pulls + more))
        return low, high

    def _in_lanes(self, function: Callable[..., _Tree], t: object, n: object) -> _Tree:
        """`function(g, t, n)`, computed once for the lanes and arms that share its arguments."""
        n = n if self.by_arm else jax.tree.map(lambda _: jnp.ones(()), n)
        t_rank, n_rank = (jax.tree.leaves(x)[0].ndim for x in (t, n))
        if t_rank or self.block.policy_axes is not None:
            axes = self.block.policy_axes, 0 if t_rank else None, 0 if n_rank else None
            function = jax.vmap(function, axes)
        if n_rank == 2:
            function = jax.vmap(function, (None, None, 0))
        return no_gradient(function(self.policy.g, t, n))

    def tie_word(self, t: Array) -> Array:
        """The random word that decides a tie after t rounds."""
        t = jnp.broadcast_to(t, self.block.lanes)
        return self.block.each(lambda _, __, streams, t: random_words(streams.for_round(t))[0], t)

    def reward(self, arm: Array, earlier: Array) -> Array:
        """What the policy counts for each lane's arm, after so many earlier pulls of it."""
        reward = self.block.each(lambda _, x, streams, *k: streams.reward(x.arms, *k), arm, earlier)
        return to_unit(reward, *self.scaling) if self.scaling else reward

    def read(self, recorder: Recorder, now: Counts) -> tuple[object, Array]:
        """What the recorder reads of each run, and the run's realised regret."""

        def account(
            _: object, environment: Environment, __: object, pulls: Array, totals: Array
        ) -> Account:
            best, (low, high) = jnp.max(environment.arms_at(0).means), self.scaling or (0, 1)
            shortfall = total(pulls * (best - low) - (high - low) * totals)
            return environment.account(World(pulls, Sum(shortfall, jnp.zeros(()))))

        accounts = self.block.each(account, now.pulls, now.sums.total)
        return jax.vmap(recorder.read, -1, -1)((), accounts), accounts.realised_regret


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


def kept_of(last: Counts, read: tuple[object, Array]) -> Kept:
    """Gather the last counts, and what `Indexed.read` gave at each time."""
    readings, realised = read
    return Kept(readings, last.ok & jnp.isfinite(realised[-1]), jnp.zeros(realised.shape, bool))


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
