"""A block of runs that are played side by side. Each run has a *lane*, on the arrays' last axis."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import no_gradient
from klx._kernels.lanes import settled
from klx.arms.base import Arms, arms_of_run, is_prior
from klx.arms.laws import tiltable
from klx.engines.problem import Luck, Problem
from klx.environments.base import (
    Environment,
    Feedback,
    as_arms,
    as_environment,
    is_plain,
    laws_in,
    with_laws,
)
from klx.environments.streams import Streams, Tilted
from klx.policies.base import Policy, suited
from klx.policies.forgetting import sized_for

_Value = TypeVar("_Value")


class Block(NamedTuple):
    """Who plays what in each lane. An axis is -1 for what differs between lanes, and else None."""

    policy: Policy
    policy_axes: Any
    environment: Environment
    environment_axis: int | None
    streams: Streams
    horizon: Array

    @classmethod
    def of(cls, problem: Problem, policy_axes: Any = None) -> "Block":
        """Make a lane for each of the problem's runs. With a prior, each draws arms of its own."""
        environment = as_environment(problem.arms).until(problem.horizon)
        players = suited(problem.policy, as_arms(problem.arms)), environment
        policy, environment = no_gradient(jax.tree.map(jnp.asarray, players))
        if not is_plain(environment):
            news = jax.eval_shape(_no_feedback, environment, problem.key)
            policy = sized_for(policy, news.arm.size // news.rounds)
        streams = Streams.of_runs(problem.key, jnp.asarray(problem.run_ids, jnp.int32))
        block = cls(policy, policy_axes, environment, None, streams, jnp.int32(problem.horizon))
        if any(map(is_prior, laws_in(environment))):
            drawn = block.each(lambda _, own, streams: environment_of_run(own, streams))
            block = block._replace(environment=drawn, environment_axis=-1)
        if (luck := problem.luck) is None:
            return block
        by_lane = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), luck)
        streams = block.each(lambda _, x, own, luck: with_tilt(own, laws_in(x)[0], luck), by_lane)
        return block._replace(streams=no_gradient(streams))

    @property
    def lanes(self) -> int:
        return len(self.streams.words[0])

    def take(self, places: Array) -> "Block":
        """The block of some of these lanes."""

        def some(tree: Any, axis: Any) -> Any:
            return tree if axis is None else jax.tree.map(lambda leaf: leaf[..., places], tree)

        return self._replace(
            policy=some(self.policy, self.policy_axes),
            environment=some(self.environment, self.environment_axis),
            streams=some(self.streams, -1),
        )

    def each(self, function: Callable[..., _Value], *more: object) -> _Value:
        """`function(policy, environment, streams, *more)` in each lane."""
        axes = (self.policy_axes, self.environment_axis, -1, *[-1] * len(more))
        return jax.vmap(function, axes, -1)(self.policy, self.environment, self.streams, *more)


def _no_feedback(environment: Environment, key: Array) -> Feedback:
    streams = dataclasses.replace(Streams.of(key, 0), t=jnp.int32(0))
    return Environment(environment_of_run(environment, streams)).no_feedback(streams)._broadcast()


def environment_of_run(environment: Environment, streams: Streams) -> Environment:
    """Return the environment with each prior replaced by the arms that this run draws from it."""
    first = streams.for_instance()
    others = (jax.random.fold_in(first, ~np.uint32(i)) for i in itertools.count())
    keys = itertools.chain([first], others)

    def drawn(law: Arms) -> Arms:
        if not is_prior(law):
            return law
        arms = jax.tree.map(jnp.asarray, arms_of_run(law, next(keys)))
        # Computed once: a copy's rounding could make a gap negative.
        return jax.tree.map(lambda x: settled(x) if x.dtype.kind == "f" else x, arms)

    return with_laws(environment, drawn)


def with_tilt(streams: Streams, arms: Arms, luck: Luck) -> Streams:
    """Return one run's streams, with the first rewards that its luck gives these arms."""
    law = tiltable(arms)
    assert law is not None
    tilted = Tilted(jnp.int32(luck.length), law.tilted(luck.theta), luck.start)
    return dataclasses.replace(streams, tilted=tilted)


def tilted_size(arms: Arms | Environment) -> int:
    """Count the numbers that an unlucky run keeps for its tilted laws."""
    return sum(map(np.size, jax.tree.leaves(laws_in(arms))))
