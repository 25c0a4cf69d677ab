"""A block of runs of a policy that offers `kl_index`, as the two fast paths see it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from klx._capabilities import offered
from klx._checks import no_gradient
from klx._kernels.over_arms import total
from klx._numerics import Sum
from klx._random import random_words
from klx.engines.block import Block
from klx.engines.recorders import Recorder
from klx.environments.base import World
from klx.exploration.calling import dependencies, evaluate
from klx.families.series import has_series
from klx.policies.base import AnyPolicy
from klx.policies.optimistic import KLIndex, kl_index_of
from klx.policies.rescaling import to_unit


def index_with_series(policy: AnyPolicy, axes: int | None = None) -> KLIndex | None:
    """The policy's kl index, if it offers one whose family has a series."""
    index = kl_index_of(_in_first_lane(policy, axes))
    return index if index is not None and has_series(index.family) else None


def counts_binary(index: Any, arms: Any) -> bool:
    """Whether the index adds up rewards of 0 or 1, whose sums are exact."""
    return offered(arms, "reward_law") == "bernoulli" and not index.unit


def _in_first_lane(tree: Any, axes: Any) -> Any:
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
        index_of: Any = jax.vmap(kl_index_of, -1, -1) if per_run else kl_index_of
        self.policy = index_of(block.policy)
        self.scaling = self.policy.unit
        reads = dependencies(_in_first_lane(self.policy.g, block.policy_axes))
        self.moves, self.by_arm = "t" in reads, "n" in reads
        self.is_binary = counts_binary(self.policy, block.environment.arms)

    def start(self) -> Counts:
        shape = self.arms, self.block.lanes
        empty = jnp.zeros(shape, jnp.int32), Sum.zeros(shape), jnp.ones(shape[1], bool)
        return Counts(jnp.int32(0), *empty)

    def g(self, t: Array, pulls: Array) -> Array:
        """g at these counts; or one value for all of them, if it does not read n."""

        def of(g: Any, t: Array, n: Array) -> Array:
            return evaluate(g, t, n, self.block.horizon, self.arms)

        return self._in_lanes(of, t, pulls)

    def g_range(self, t: Array, pulls: Array, rounds: Array, more: Any) -> tuple[Array, Array]:
        """The least and the greatest g in the next rounds, for arms that get `more` pulls."""

        def of(g: Any, t: tuple[Array, Array], n: tuple[Array, Array]) -> Any:
            floats = jax.tree.map(lambda x: jnp.asarray(x, float), (t, n, self.block.horizon))
            ends = offered(g, "value_range")(*floats, float(self.arms))
            return tuple(jnp.asarray(end, float) for end in ends)

        return self._in_lanes(of, (t, t + rounds), (pulls, pulls + more))

    def _in_lanes(self, function: Any, t: Any, n: Any) -> Any:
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

    def read(self, recorder: Recorder, now: Counts) -> tuple[Any, Array]:
        """What the recorder reads of each run, and the run's realised regret."""

        def account(_: Any, environment: Any, __: Any, pulls: Array, totals: Array) -> Any:
            best, (low, high) = jnp.max(environment.arms.means), self.scaling or (0, 1)
            shortfall = total(pulls * (best - low) - (high - low) * totals)
            return environment.account(World(pulls, Sum(shortfall, jnp.zeros(()))))

        accounts = self.block.each(account, now.pulls, now.sums.total)
        return jax.vmap(recorder.read, -1, -1)((), accounts), accounts.realised_regret
