"""Play runs whose sources of chance are tilted, and find each tilt's likelihood ratio."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._kernels.over_arms import entry, in_turn, is_arm, once, total
from klx._numerics import Sum, tolerant
from klx._pytree import pytree, static
from klx._random import random_words, uniform
from klx._runtime.driver import lanes_for, over_runs
from klx.arms.base import Arms
from klx.arms.laws import tiltable
from klx.engines.block import Block
from klx.engines.loop import Run, choice, play_round, start_runs, state_size
from klx.engines.problem import Problem
from klx.environments.base import Account, Environment, Feedback, is_changing, is_plain
from klx.environments.streams import Streams
from klx.policies.base import Policy, unwrapped
from klx.policies.indexed import IndexPolicy
from klx.tails.mixture import GRAIN, Runs, aim_grains, weights
from klx.tails.tilts import PICK_THETAS, Tilts

# How many times a policy that draws is asked for each choice.
_ANSWERS = 8


class _World(NamedTuple):
    inner: object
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
    """One run's environment, in which each arm's first rewards follow the tilt that it drew."""

    arms: Environment
    tilts: Tilts
    theta: Array  # (sources,)
    lengths: Array  # (sources,)
    tilted: Arms | None  # the tilted laws, unless they change

    def law_at(self, t: Array) -> Arms:
        return self.tilts.groups.centres if self.tilts.groups else tiltable(self.arms_at(t))

    def tilted_at(self, t: Array) -> Arms:
        return self.tilted or (law := self.law_at(t)).tilted(_finite(law, self.theta[:-1])[0])

    def reset(self, streams: Streams) -> _World:
        ratios = jnp.zeros_like(self.tilts.theta[:, :-1]) if is_changing(self.arms) else None
        return _World(
            self.arms.reset(streams), jnp.zeros(len(self), int), Sum.zeros((len(self),)), ratios
        )

    def account(self, world: _World) -> Account:
        return self.arms.account(world.inner)

    def step(self, world: _World, arm: Array, streams: Streams) -> tuple[_World, Feedback]:
        own, law, tilted = (f(streams.t) for f in (self.arms_at, self.law_at, self.tilted_at))
        pulls, counts, groups = self.account(world).pulls, world.counts, self.tilts.groups

        def draw(deviations: Array, arm: Array) -> tuple[Array, tuple[Array, Array, Array]]:
            k, is_early = entry(pulls, arm), entry(counts < self.lengths[:-1], arm)
            x = once(jnp.where(is_early, *(streams.reward(y, arm, k) for y in (tilted, law))))
            deviations = jnp.where(is_arm(arm, pulls), x - entry(law.means, arm), deviations)
            return deviations, (arm, k, groups.member(streams, arm, k, x) if groups else x)

        deviations, drawn = in_turn(draw, jnp.full(len(self), jnp.nan), jnp.atleast_1d(arm))

        def supply(arms: Arms, arm: ArrayLike, k: ArrayLike) -> Array:
            # Whatever else an environment of the user's asks for is natural, and independent.
            natural = streams.reward(arms, arm, k + 2**30)
            if arms is not own and not is_changing(self.arms):
                return natural
            is_drawn = ((drawn[0] == arm) & (drawn[1] == k)) | is_plain(self.arms)
            return jnp.where(is_drawn.any(), total(jnp.where(is_drawn, drawn[2], 0)), natural)

        inner, news = self.arms.step(world.inner, arm, _Supplied(**vars(streams), supply=supply))
        # A cascade does not read all that it shows.
        is_paid = (self.arms.account(inner).pulls > pulls) & ~jnp.isnan(deviations)
        if (ratios := world.ratios) is not None:
            theta, psi = _finite(law, self.tilts.theta[:, :-1])
            is_tilted = is_paid & (counts < self.tilts.lengths[self.tilts.place, None])
            ratios += jnp.where(is_tilted, theta * deviations - psi, 0)
        return _World(inner, counts + is_paid, world.sums.add(deviations, is_paid), ratios), news


def _finite(law: Arms, theta: Array) -> tuple[Array, Array]:
    """Return θ and its cumulant; or zeros, where this run's law has no such tilt."""
    is_finite = jnp.isfinite(psi := law.cumulant(theta))
    return jnp.where(is_finite, theta, 0), jnp.where(is_finite, psi, 0)


def _ranks(environment: Environment) -> Array:
    """List the sources in the order of the mixture's shares: the best arm first, the pick last."""
    return jnp.append(jnp.argsort(-environment.arms_at(jnp.int32(0)).means), len(environment))


def _pick(block: Block, runs: Run, t: Array) -> tuple[Array, Array]:
    """Pick one of the policy's answers in each lane, and give each shift's log ratio for that."""

    def answer(
        number: Array, policy: Policy, environment: _Tilted, streams: Streams, run: Run
    ) -> tuple[Array, ...]:
        key = streams.for_reward(len(environment) + 1 + number, t)
        arm, means = choice(policy, environment, run, t, key), environment.arms_at(t).means
        return arm, total(jax.vmap(entry, (None, 0))(means, jnp.atleast_1d(arm)))

    arms, worths = lax.map(lambda i: block.each(partial(answer, i), runs), jnp.arange(_ANSWERS))
    is_better, tilted = worths > worths.min(0), block.environment
    share, odds = is_better.mean(0, float), jnp.exp(tilted.theta[-1] * (t < tilted.lengths[-1]))
    u = block.each(lambda _, __, streams: uniform(streams.for_round(t)))
    takes_better = once(u * (1 - share + share * odds) < share * odds)
    # The answers are independent, so the first of a kind is as good as a random one.
    arm = arms[0]
    for other, is_of_kind in zip(arms[::-1], is_better[::-1] == takes_better, strict=True):
        arm = jnp.where(is_of_kind, other, arm)
    theta = PICK_THETAS[:, None]
    return arm, theta * takes_better - jnp.log1p(share * np.expm1(theta))


@tolerant
def _play_rows(shared: tuple[Problem, Tilts, Array, Array], run_ids: Array) -> tuple[Array, ...]:
    """Return each run's regret, its ratios and the log of their scale, and whether it is sound."""
    problem, tilts, aims, shares = shared
    block = Block.of(problem._replace(run_ids=run_ids))
    lengths = jnp.where(tilts.shift == 0, 0, tilts.lengths[tilts.place])

    def draw_tilts(_: Policy, environment: Environment, streams: Streams) -> tuple[object, ...]:
        def drawn(ends: Array, number: Array) -> Array:
            word = random_words(streams.for_reward(len(environment), number))[0]
            return (ends <= (word % GRAIN).astype(jnp.int32)).sum()

        sources = jnp.arange(len(environment) + 1)
        own = jax.vmap(drawn)(shares[drawn(aims, len(sources))], sources)[
            jnp.argsort(_ranks(environment))
        ]
        run = _Tilted(environment, tilts, tilts.theta[own, sources], lengths[own], None)
        return run.theta, run.lengths, None if is_changing(environment) else run.tilted_at(0)

    block = block._replace(
        environment=_Tilted(block.environment, tilts, *block.each(draw_tilts)),
        environment_axis=_Tilted(block.environment_axis, None, -1, -1, -1),
    )

    def one_round(t: Array, now: tuple[Run, Array, Array]) -> tuple[Run, Array, Array]:
        (runs, first_sums, picks), arm = now, None
        # An index policy draws only to break ties, which is not worth asking again.
        if not isinstance(unwrapped(block.policy), IndexPolicy):
            arm, ratios = _pick(block, runs, t)
            picks += (t < tilts.lengths)[:, None, None] * ratios
        runs = play_round(block, runs, t, arm)[0]
        is_early = runs.world.counts <= tilts.lengths[:, None, None]
        return runs, jnp.where(is_early, runs.world.sums.total, first_sums), picks

    def read(
        _: Policy, environment: _Tilted, __: Streams, run: Run, first_sums: Array, picks: Array
    ) -> tuple[Array, ...]:
        if (ratios := run.world.ratios) is None:
            theta, psi = _finite(environment.law_at(0), tilts.theta[:, :-1])
            counts = jnp.minimum(run.world.counts, lengths[:, None])
            ratios = theta * first_sums[tilts.place] - psi * counts
        ratios, account = jnp.c_[ratios, jnp.append(0, picks)], environment.account(run.world)
        ok = run.ok & jnp.isfinite(account.realised_regret) & environment.arms._keeps_rules()
        scaled = jnp.exp(jnp.maximum(ratios - (top := ratios.max(0)), -60)).astype(np.float32)
        return account.regret, scaled.T[_ranks(environment)], top.sum(), ok

    zeros = (
        jnp.zeros((len(tilts.lengths), len(x), block.lanes)) for x in (problem.arms, PICK_THETAS)
    )
    last = lax.fori_loop(jnp.int32(0), block.horizon, one_round, (start_runs(block), *zeros))
    results = block.each(read, *last)
    return tuple(jnp.moveaxis(x, -1, 0) for x in results)


def play(problem: Problem, tilts: Tilts, grains: np.ndarray) -> Runs:
    """Play the problem's runs, under the mixture with these shares (aims, sources, tilts)."""
    natural = np.broadcast_to(GRAIN * (tilts.shift == 0), (1, *grains.shape[1:]))
    shares = np.concatenate([natural, grains]).cumsum(-1).astype(np.int32)
    aims = aim_grains(len(grains)).cumsum().astype(np.int32)
    shared = problem._replace(run_ids=None), tilts, aims, shares
    lanes = lanes_for(len(problem.arms), room=state_size(problem.policy, problem.arms))
    regret, ratios, scale, ok = jax.device_get(
        over_runs(_play_rows, shared, problem.run_ids, lanes)
    )
    if not ok.all():
        raise InputError("a run met a NaN in an index or a reward, or an arm that does not exist")
    return Runs(regret.astype(float), ratios, scale, weights(grains, ratios, scale))
