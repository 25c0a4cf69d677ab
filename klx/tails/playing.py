"""Play runs whose sources of chance are tilted, and find each tilt's likelihood ratio."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import Floats, library_for
from klx._errors import InputError
from klx._kernels.over_arms import entry, in_turn, is_arm, once, spread, total
from klx._numerics import Sum, tolerant
from klx._pytree import pytree, static
from klx._random import random_words, uniform
from klx._runtime.dispatch import in_float64
from klx._runtime.driver import lanes_for, over_runs
from klx._runtime.programs import small_program
from klx.arms.base import Arms
from klx.arms.laws import Law, law_of, tiltable
from klx.engines.block import Block
from klx.engines.leaps.playing import play_watching, result_of
from klx.engines.loop import Run, choice, play_round, start_runs, state_size
from klx.engines.problem import Luck, Problem
from klx.environments.base import Account, Environment, Feedback, is_changing, is_plain
from klx.environments.streams import Streams
from klx.policies.base import Policy, choice_changes_state, unwrapped
from klx.policies.indexed import IndexPolicy
from klx.tails.mixture import GRAIN, Runs, aim_grains, weights
from klx.tails.tilts import PICK_STEP, SHIFTS, Tilts

# How many times a policy that draws is asked for each choice.
_ANSWERS = 8
_Arrays = tuple[Array, ...]
_Rows = tuple[Floats, ...]


class _Luck(NamedTuple):
    """The tilt that each source of chance follows in one run."""

    theta: Array
    lengths: Array
    laws: Arms | None  # the tilted laws, unless they change


class _World(NamedTuple):
    inner: object
    luck: _Luck
    counts: Array  # of each arm's rewards
    sums: Sum  # of those rewards less their means
    ratios: Array | None  # (tilts, arms), added up round by round if the means change


@pytree
class _Supplied(Streams):
    """Streams whose rewards come from a function."""

    supply: Callable[[Arms, ArrayLike, ArrayLike], Array] = static(default=Streams.reward)

    def reward(self, arms: Arms, arm: ArrayLike, earlier_pulls: ArrayLike) -> Array:
        return self.supply(arms, arm, earlier_pulls)


@pytree
class _Tilted(Environment):
    """Each run draws an aim, and a tilt for each source. An arm's first rewards follow its tilt."""

    arms: Environment
    tilts: Tilts
    aims: Floats  # the running sums of `aim_grains`
    shares: Floats  # (1 + aims, sources, tilts), running sums too

    def law_at(self, t: Array | int) -> Arms:
        own = self.arms_at(jnp.int32(t))
        return self.tilts.groups.centres if self.tilts.groups else cast(Arms, tiltable(own))

    def tilted_at(self, t: Array | int, theta: Array) -> Arms:
        return (law := self.law_at(t)).tilted(_finite(law, theta[:-1])[0])

    def ranked(self) -> Array:
        """List the sources in the order of the shares: the best arm first, and the pick last."""
        return jnp.append(jnp.argsort(-self.arms_at(jnp.int32(0)).means), len(self))

    def reset(self, streams: Streams) -> _World:
        def drawn(ends: Floats, number: ArrayLike) -> Array:
            word = random_words(streams.for_reward(len(self), number))[0]
            return jnp.sum(ends <= (word % GRAIN).astype(jnp.int32))

        sources, tilts, changes = jnp.arange(len(self) + 1), self.tilts, is_changing(self.arms)
        by_rank = jax.vmap(drawn)(self.shares[drawn(self.aims, len(sources))], sources)
        own = by_rank[jnp.argsort(self.ranked())]
        theta, lengths = jnp.asarray(tilts.theta)[own, sources], tilts.lengths[tilts.place[own]]
        luck = _Luck(theta, jnp.asarray(lengths), None if changes else self.tilted_at(0, theta))
        ratios = jnp.zeros_like(tilts.theta[:, :-1]) if changes else None
        counts = jnp.zeros(len(self), jnp.int32)
        return _World(self.arms.reset(streams), luck, counts, Sum.zeros(counts.shape), ratios)

    def account(self, world: _World) -> Account:
        return self.arms.account(world.inner)

    def step(self, world: _World, arm: Array, streams: Streams) -> tuple[_World, Feedback]:
        own, law, luck = self.arms_at(jnp.int32(streams.t)), self.law_at(streams.t), world.luck
        tilted = luck.laws or self.tilted_at(streams.t, luck.theta)
        pulls, counts, groups = self.account(world).pulls, world.counts, self.tilts.groups

        def draw(so_far: _Arrays, arm: Array) -> tuple[_Arrays, _Arrays]:
            k, is_early = entry(pulls, arm), entry(counts, arm) < entry(luck.lengths, arm)
            early, late = (streams.reward(laws, arm, k) for laws in (tilted, law))
            x, is_own = once(jnp.where(is_early, early, late)), is_arm(arm, pulls)
            deviations = jnp.where(is_own, spread(x - entry(law.means, arm), pulls), so_far[1])
            reward = groups.member(streams, arm, k, x) if groups else x
            return (so_far[0] | is_own, deviations), (arm, k, reward)

        nothing: _Arrays = (counts < 0, 0 * world.sums.total)
        (is_played, deviations), drawn = in_turn(draw, nothing, jnp.atleast_1d(arm))

        def supply(arms: Arms, arm: ArrayLike, k: ArrayLike) -> Array:
            if is_plain(self.arms):
                return drawn[2][0]
            # Whatever else an environment of the user's asks for is natural, and independent.
            natural = streams.reward(arms, arm, k + 2**30)
            if arms is not own and not is_changing(self.arms):
                return natural
            is_drawn = (drawn[0] == arm) & (drawn[1] == k)
            return jnp.where(is_drawn.any(), total(jnp.where(is_drawn, drawn[2], 0)), natural)

        inner, news = self.arms.step(world.inner, arm, _Supplied(**vars(streams), supply=supply))
        # A cascade does not read all that it shows.
        is_paid = is_played & (self.arms.account(inner).pulls > pulls)
        if (ratios := world.ratios) is not None:
            theta, psi = _finite(law, self.tilts.theta[:, :-1])
            is_tilted = is_paid & (counts < self.tilts.lengths[self.tilts.place, None])
            ratios += jnp.where(is_tilted, theta * deviations - psi, 0)
        sums = world.sums.add(deviations, is_paid)
        return _World(inner, luck, counts + is_paid, sums, ratios), news


def _finite(law: Arms, theta: Floats) -> tuple[Array, Array]:
    """Return θ and its cumulant; or zeros, where this run's law has no such tilt."""
    is_finite = jnp.isfinite(psi := law.cumulant(theta))
    return jnp.where(is_finite, theta, 0), jnp.where(is_finite, psi, 0)


def _pick(block: Block, runs: Run, t: Array) -> tuple[Array, Array]:
    """Pick one of the policy's answers in each lane, and give each shift's log ratio for that."""

    def answer(i: Array, policy: Policy, arms: _Tilted, streams: Streams, run: Run) -> _Arrays:
        key = streams.for_reward(len(arms) + 1 + i, t)
        arm, means = choice(policy, arms, run, t, key), arms.arms_at(t).means
        return arm, total(jax.vmap(entry, (None, 0))(means, jnp.atleast_1d(arm)))

    arms, worths = lax.map(lambda i: block.each(partial(answer, i), runs), jnp.arange(_ANSWERS))
    is_better, luck = worths > worths.min(0), runs.world.luck
    share, odds = is_better.mean(0, float), jnp.exp(luck.theta[-1] * (t < luck.lengths[-1]))
    u = block.each(lambda _, __, streams: uniform(streams.for_round(t)))
    takes_better = once(u * (1 - share + share * odds) < share * odds)
    # The answers are independent, so the first of a kind is as good as a random one.
    arm = arms[0]
    for other, is_of_kind in zip(arms[::-1], is_better[::-1] == takes_better, strict=True):
        arm = jnp.where(is_of_kind, other, arm)
    theta = PICK_STEP * SHIFTS[:, None]
    return arm, theta * takes_better - jnp.log1p(share * np.expm1(theta))


@tolerant
def _play_rows(shared: tuple[Problem, Tilts, Floats, Floats], run_ids: Floats) -> _Arrays:
    """Return each run's regret, its ratios and the log of their scale, and whether it is sound."""
    problem, tilts, aims, shares = shared
    block = Block.of(problem._replace(run_ids=run_ids))
    tilted = _Tilted(block.environment, tilts, aims, shares)
    # Of the wrapper's fields, only the environment may differ between lanes.
    axes = dataclasses.replace(jax.tree.map(lambda _: None, tilted), arms=block.environment_axis)
    block = block._replace(environment=tilted, environment_axis=axes)

    def noted(runs: Run, first_sums: Array) -> Array:
        is_early = runs.world.counts <= tilts.lengths[:, None, None]
        return jnp.where(is_early, runs.world.sums.total, first_sums)

    def one_round(t: Array, now: tuple[Run, Array, Array]) -> tuple[Run, Array, Array]:
        (runs, first_sums, picks), arm = now, None
        # An index policy draws only to break ties, which is not worth asking again. A choice that
        # changes the state must be the policy's own.
        is_index = isinstance(unwrapped(block.policy), IndexPolicy)
        if not is_index and not choice_changes_state(block.policy):
            arm, ratios = _pick(block, runs, t)
            picks += (t < tilts.lengths)[:, None, None] * ratios
        return play_round(block, runs, t, arm)[0], noted(runs, first_sums), picks

    def read(_: Policy, arms: _Tilted, __: Streams, run: Run, sums: Array, picks: Array) -> _Rows:
        if (ratios := run.world.ratios) is None:
            theta, psi = _finite(arms.law_at(0), tilts.theta[:, :-1])
            counts = jnp.minimum(run.world.counts, tilts.lengths[tilts.place, None])
            ratios = theta * sums[tilts.place] - psi * counts
        account = arms.account(run.world)
        ok = run.ok & jnp.isfinite(account.realised_regret) & arms._is_valid()
        return account.regret, *_scaled(jnp.c_[ratios, jnp.append(0, picks)].T[arms.ranked()]), ok

    shape = len(tilts.lengths), len(problem.arms), block.lanes
    first = start_runs(block), jnp.zeros(shape), jnp.zeros((shape[0], len(SHIFTS), shape[2]))
    runs, first_sums, picks = lax.fori_loop(jnp.int32(0), block.horizon, one_round, first)
    results = block.each(read, runs, noted(runs, first_sums), picks)
    return tuple(jnp.moveaxis(x, -1, 0) for x in results)


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    """Turn log ratios (..., sources, tilts) into the `ratios` and `log_scale` of `Runs`."""
    xp, top = library_for(logs), logs.max(-1, keepdims=True)
    return xp.exp(xp.maximum(logs - top, -60)).astype(np.float32), top.sum((-2, -1))


def _running_sums(tilts: Tilts, grains: np.ndarray) -> tuple[Floats, Floats]:
    """Give the `aims` and `shares` of `_Tilted`."""
    natural = np.broadcast_to(GRAIN * (tilts.shift == 0), (1, *grains.shape[1:]))
    shares = np.concatenate([natural, grains]).cumsum(-1).astype(np.int32)
    return aim_grains(len(grains)).cumsum().astype(np.int32), shares


def lanes_of(problem: Problem, ratios: int = 0) -> int:
    """Give the runs to play side by side, if each also keeps so many likelihood ratios."""
    return lanes_for(len(problem.arms), room=state_size(problem.policy, problem.arms) + ratios)


def play(problem: Problem, run_ids: np.ndarray, tilts: Tilts, grains: np.ndarray) -> Runs:
    """Play these runs, under the mixture with these shares (aims, sources, tilts)."""
    shared = problem, tilts, *_running_sums(tilts, grains)
    work = state_size(problem.policy, problem.arms) * int(problem.horizon) * len(problem.run_ids)
    regret, ratios, scale, ok = jax.device_get(
        over_runs(_play_rows, shared, run_ids, lanes_of(problem), work=work)
    )
    if not ok.all():
        raise InputError("a run met a NaN in an index or a reward, or an arm that does not exist")
    return Runs(regret.astype(float), ratios, scale, weights(grains, ratios, scale))


def leap(problem: Problem, run_ids: np.ndarray, tilts: Tilts, grains: np.ndarray) -> Runs:
    """Do what `play` does, by leaps. It must be called in float64.

    A tilt lasts to the end of the stretch that passes its length. The pick changes nothing.
    """
    law = in_float64(cast(Law, law_of(problem.arms)))
    tilted = _Tilted(Environment(law), tilts, *_running_sums(tilts, grains))
    theta, lengths, ranked = jax.device_get(_tilts_of_runs(tilted, problem.key, run_ids))
    problem = problem._replace(run_ids=run_ids, luck=Luck(lengths, theta, 0 * run_ids))
    leapt = play_watching(problem, np.arange(len(law), dtype=np.int32))
    counts, totals = (x[..., tilts.place] for x in (leapt.first_pulls, leapt.first_totals))
    theta = tilts.theta[:, :-1]
    logs = theta.T * (totals - counts * law.means[:, None]) - law.cumulant(theta).T * counts
    ratios, scale = map(np.asarray, _scaled(np.pad(logs, ((0, 0), (0, 1), (0, 0)))[:, ranked]))
    regret = np.asarray(result_of(problem, leapt).regret[:, -1])
    return Runs(regret, ratios, scale, weights(grains, ratios, scale))


@small_program
@tolerant
def _tilts_of_runs(tilted: _Tilted, key: Array, run_ids: Array) -> _Arrays:
    luck = jax.vmap(tilted.reset)(Streams.of_runs(key, run_ids)).luck
    return luck.theta[:, :-1], luck.lengths[:, :-1], tilted.ranked()
