"""Play runs whose sources of chance are tilted, and find each tilt's likelihood ratio."""

from collections.abc import Callable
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
from klx.tails.tilts import COIN, Tilts


class _Drawn(NamedTuple):
    """How many rewards each source has paid, and their sum less their means."""

    counts: Array
    sums: Sum

    @classmethod
    def empty(cls, sources: int) -> "_Drawn":
        return cls(jnp.zeros(sources, jnp.int32), Sum.zeros((sources,)))

    def add(self, is_paid: Array, deviations: Array) -> "_Drawn":
        return _Drawn(self.counts + is_paid, self.sums.add(deviations, where=is_paid))


class _World(NamedTuple):
    inner: object
    drawn: _Drawn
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
        return _World(self.arms.reset(streams), _Drawn.empty(len(self)), ratios)

    def account(self, world: _World) -> Account:
        return self.arms.account(world.inner)

    def step(self, world: _World, arm: Array, streams: Streams) -> tuple[_World, Feedback]:
        own, law, tilted = (f(streams.t) for f in (self.arms_at, self.law_at, self.tilted_at))
        pulls, counts, groups = self.account(world).pulls, world.drawn.counts, self.tilts.groups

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

        inner, news = self.arms.step(world.inner, arm, _Supplied(streams.words, streams.t, supply))
        # A cascade does not read all that it shows.
        is_paid = (self.arms.account(inner).pulls > pulls) & ~jnp.isnan(deviations)
        if (ratios := world.ratios) is not None:
            theta, psi = _finite(law, self.tilts.theta[:, :-1])
            is_tilted = is_paid & (counts < self.tilts.lengths[self.tilts.place, None])
            ratios += jnp.where(is_tilted, theta * deviations - psi, 0)
        return _World(inner, world.drawn.add(is_paid, deviations), ratios), news


def _finite(law: Arms, theta: Array) -> tuple[Array, Array]:
    """Return θ and its cumulant; or zeros, where this run's law has no such tilt."""
    is_finite = jnp.isfinite(psi := law.cumulant(theta))
    return jnp.where(is_finite, theta, 0), jnp.where(is_finite, psi, 0)


def _ranks(environment: Environment) -> Array:
    """List the sources in the order of the mixture's shares: the best arm first, the coin last."""
    return jnp.append(jnp.argsort(-environment.arms_at(jnp.int32(0)).means), len(environment))


def _pick(
    policy: Policy, environment: _Tilted, streams: Streams, run: Run, coin: _Drawn, t: Array
) -> tuple[Array, _Drawn]:
    """Ask the policy twice, and let the coin pick an answer if one is better than the other."""
    arms = [choice(policy, environment, run, t, streams.for_round(x)) for x in (t, ~t)]
    means = environment.arms_at(t).means
    one, other = (total(jax.vmap(entry, (None, 0))(means, jnp.atleast_1d(x))) for x in arms)
    theta = jnp.where(coin.counts[0] < environment.lengths[-1], environment.theta[-1], 0)
    is_better = once(uniform(streams.for_reward(len(environment), t)) < jax.nn.sigmoid(theta))
    arm = jnp.where(is_better == (one > other), *arms)
    return once(arm), coin.add((one != other)[None], is_better - 0.5)


@tolerant
def _play_rows(shared: tuple[Problem, Tilts, Array, Array], run_ids: Array) -> tuple[Array, ...]:
    """Return each run's regret, its log ratios as (sources, tilts), and whether it is sound."""
    problem, tilts, aims, shares = shared
    block = Block.of(problem._replace(run_ids=run_ids))
    lengths = jnp.where(tilts.shift == 0, 0, tilts.lengths[tilts.place])

    def draw_tilts(_: Policy, environment: Environment, streams: Streams) -> tuple[object, ...]:
        def drawn(ends: Array, number: Array) -> Array:
            word = random_words(streams.for_reward(len(environment) + 1, number))[0]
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

    def joined(runs: Run, coins: _Drawn) -> _Drawn:
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), runs.world.drawn, coins)

    def one_round(t: Array, now: tuple[Run, _Drawn, Array]) -> tuple[Run, _Drawn, Array]:
        (runs, coins, first_sums), arm = now, None
        # An index policy draws only to break ties, which is not worth a second choice.
        if not isinstance(unwrapped(block.policy), IndexPolicy):
            arm, coins = block.each(lambda *given: _pick(*given, t), runs, coins)
        drawn = joined(runs := play_round(block, runs, t, arm)[0], coins)
        is_early = drawn.counts <= tilts.lengths[:, None, None]
        return runs, coins, jnp.where(is_early, drawn.sums.total, first_sums)

    def read(
        _: Policy, environment: _Tilted, __: Streams, run: Run, counts: Array, first_sums: Array
    ) -> tuple[Array, Array, Array]:
        theta, psi = _finite(environment.law_at(0), tilts.theta[:, :-1])
        theta = jnp.c_[theta, tilts.theta[:, -1]]
        psi = jnp.c_[psi, COIN.cumulant(tilts.theta[:, -1:])[:, 0]]
        ratios = theta * first_sums[tilts.place] - psi * jnp.minimum(counts, lengths[:, None])
        if run.world.ratios is not None:
            ratios = ratios.at[:, :-1].set(run.world.ratios)
        account = environment.account(run.world)
        ok = run.ok & jnp.isfinite(account.realised_regret) & environment.arms._keeps_rules()
        return account.regret, ratios.T[_ranks(environment)], ok

    first_sums = jnp.zeros((len(tilts.lengths), len(problem.arms) + 1, block.lanes))
    first = start_runs(block), block.each(lambda *_: _Drawn.empty(1)), first_sums
    runs, coins, first_sums = lax.fori_loop(jnp.int32(0), block.horizon, one_round, first)
    results = block.each(read, runs, joined(runs, coins).counts, first_sums)
    return tuple(jnp.moveaxis(x, -1, 0) for x in results)


def play(problem: Problem, tilts: Tilts, grains: np.ndarray) -> Runs:
    """Play the problem's runs, under the mixture with these shares (aims, sources, tilts)."""
    natural = np.broadcast_to(GRAIN * (tilts.shift == 0), (1, *grains.shape[1:]))
    shares = np.concatenate([natural, grains]).cumsum(-1).astype(np.int32)
    aims = aim_grains(len(grains)).cumsum().astype(np.int32)
    shared = problem._replace(run_ids=None), tilts, aims, shares
    lanes = lanes_for(len(problem.arms), room=state_size(problem.policy, problem.arms))
    regret, ratios, ok = jax.device_get(over_runs(_play_rows, shared, problem.run_ids, lanes))
    if not ok.all():
        raise InputError("a run met a NaN in an index or a reward, or an arm that does not exist")
    top = ratios.max(-1)
    scaled = np.exp(np.maximum(ratios - top[..., None], -60)).astype(np.float32)
    scale = top.sum(1, float)
    return Runs(regret.astype(float), scaled, scale, weights(grains, scaled, scale))
