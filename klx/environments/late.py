"""Rewards that reach the policy late: after a delay, or at the end of a batch."""

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, library_for, whole_number
from klx._errors import InputError
from klx._kernels import ring
from klx._kernels.over_arms import put_first
from klx._pytree import Range, assign, pytree, setting, static
from klx._random import uniform
from klx.arms import Arms
from klx.environments.base import (
    Account,
    Environment,
    Feedback,
    are_in_order,
    layers_of,
    rising_rounds,
)
from klx.environments.streams import Streams

MOST_MEAN_DELAY = 1000
# Random delays search all the rewards that are on their way, in every round.
_MOST_WAITING = 2**17
_NO_RANDOM_BATCHES = (
    "a random delay after batches would have to keep every reward of a batch, which costs too "
    "much: use a fixed delay, or put Batched outside"
)


class _Late(Environment):
    def _inner_keys(self, streams: Streams) -> Streams:
        return streams  # so that an environment's own draws stay paired, however late it is heard


@pytree
class Delayed(_Late):
    """Each reward reaches the policy some rounds after the pull.

    With a delay d, the reward of round i is seen just before the choice of round i + d + 1. Where a
    round has several rewards, they travel together.

    Args:
        arms: Arms, a prior, or an environment.
        delay: A whole number of rounds, up to 100,000.
        mean_delay: In place of `delay`, the mean of delays that are independent and geometric on
            0, 1, 2 and so on. It is at most 1,000.
        longest: A bound on either number, which is needed only if that is traced.

    Examples:
        >>> import jax, klx
        >>> late = Delayed(klx.arms.Bernoulli([1, 0]), 3)
        >>> print(klx.trace(klx.policies.ucb(), late, jax.random.key(0), horizon=5).reward)
        [nan nan nan  1.  0.]
    """

    delay: Array
    is_geometric: bool = static()
    _room: int = static()

    def __init__(
        self,
        arms: Arms | Environment,
        delay: ArrayLike | None = None,
        *,
        mean_delay: ArrayLike | None = None,
        longest: int | None = None,
    ) -> None:
        if (delay is None) == (mean_delay is None):
            raise InputError("give one of delay and mean_delay")
        is_geometric = delay is None
        name, most = ("mean_delay", MOST_MEAN_DELAY) if is_geometric else ("delay", ring.LONGEST)
        allowed = Range(0, most, whole=not is_geometric)
        delay = allowed.check(mean_delay if is_geometric else delay, name)
        if not is_traced(delay):
            longest = max(math.ceil(delay), longest or 0)
        if longest is None:
            raise InputError(f"a traced {name} needs a bound that fixes the shapes: give longest=")
        longest = whole_number(longest, "longest", 0, most)
        room = _places_to_wait(longest) if is_geometric else ring.room_for(longest)
        assign(self, arms=arms, delay=delay, is_geometric=is_geometric, _room=room)
        if is_geometric and any(isinstance(layer, Batched) for layer in layers_of(arms)):
            raise InputError(_NO_RANDOM_BATCHES)

    def reset(self, streams: Streams) -> tuple[Any, Feedback]:
        nothing = self.no_feedback(streams)._broadcast()
        if self.is_geometric:
            if nothing.held:
                raise InputError(_NO_RANDOM_BATCHES)
            if self._room * nothing.arm.size > _MOST_WAITING:
                raise InputError(
                    f"it would cost too much to search over {_MOST_WAITING:,} waiting rewards in "
                    "every round: shorten the mean delay, or use a fixed one"
                )
            # While a reward waits, `arrived` counts the rounds until its place is free again.
            nothing = nothing._replace(arrived=nothing.arrived.astype(jnp.int32))
        return super().reset(streams), ring.empty(nothing, self._room)

    def step(self, world: Any, arm: Array, streams: Streams) -> tuple[Any, Feedback]:
        inner, news = super().step(world[0], arm, streams)
        if self.is_geometric:
            waiting, due = self._wait_at_random(world[1], news._broadcast(), streams)
        else:
            waiting, due = ring.pushed(world[1], news._broadcast(), streams.t, self.delay)
        return (inner, waiting), due

    def account(self, world: Any) -> Account:
        return super().account(world[0])

    def _wait_at_random(
        self, waiting: Feedback, news: Feedback, streams: Streams
    ) -> tuple[Feedback, Feedback]:
        """Put the news in a free place. Return what still waits, and what arrives now."""
        earlier = sum(isinstance(x, Delayed) and x.is_geometric for x in layers_of(self.arms))
        u = uniform(streams.for_delay(streams.t, earlier))
        wait = jnp.minimum(jnp.floor(-jnp.log(u) / jnp.log1p(1 / self.delay)), 2**30)
        left = jnp.where(news.arrived, 1 + wait.astype(jnp.int32), 0)
        is_free = (waiting.arrived == 0).all(tuple(range(1, waiting.arm.ndim)))
        waiting, fits = put_first(is_free, waiting, news._replace(arrived=left))
        # No run is expected ever to fill the places. One that did would fail.
        arm, reward, left = waiting.arm, jnp.where(fits, waiting.reward, jnp.nan), waiting.arrived
        due = Feedback(arm.ravel(), reward.ravel(), left.ravel() == 1, (), self._room * news.rounds)
        return waiting._replace(reward=reward, arrived=jnp.maximum(left - 1, 0)), due

    def _has_valid_settings(self) -> Array | bool:
        return (self.delay >= 0) & (self.delay < self._room)


def _places_to_wait(mean: int) -> int:
    """Return a number of places that the waiting rewards exceed with a chance under 1e-14 a round.

    Their number is a sum of Bernoulli variables. Its mean is the mean delay, and its variance about
    half of that.
    """
    return 8 * math.ceil((mean + 6.5 * math.sqrt(mean) + 1) / 8)


@pytree
class Batched(_Late):
    """Rewards reach the policy together, at the end of each batch of rounds.

    Attributes:
        arms: Arms, a prior, or an environment.
        size: The rounds in each batch: rewards arrive after rounds size, 2 size, and so on.
        ends: In place of `size`, the rounds after which they arrive, in rising order. None arrives
            after the last of them.

    Examples:
        With nothing seen, the first rounds pull each arm in order.

        >>> import jax, klx
        >>> batched = Batched(klx.arms.Bernoulli([1, 0]), 2)
        >>> print(klx.trace(klx.policies.ucb(), batched, jax.random.key(0), horizon=4).arm)
        [0 1 0 0]
    """

    size: Array | int | None = setting(default=None, low=1, whole=True, what="the batch")
    ends: Array | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if (self.size is None) == (self.ends is None):
            raise InputError("give one of a batch's size and the ends of the batches")
        if self.ends is not None:
            assign(self, ends=rising_rounds(self.ends, "the ends of the batches"))

    def step(self, world: Any, arm: Array, streams: Streams) -> tuple[Any, Feedback]:
        # No reward is kept here: the policy learns at once, and is held back from acting on it.
        world, news = super().step(world, arm, streams)
        return world, news._replace(
            held=(*news.held, jnp.logical_not(self._ends_after(streams.t + 1)))
        )

    def _ends_after(self, t: Array | int) -> Array | bool:
        """Say whether a batch ends once t rounds have been played."""
        if self.size is None:
            return library_for((t, self.ends)).equal(t, self.ends).any()
        return t % self.size == 0

    def _has_valid_settings(self) -> Array | bool:
        return are_in_order(self.ends) if self.size is None else self.size >= 1


def require_batches_kept(environment: Environment, feedback: Feedback) -> None:
    """Raise if the environment holds batches, of which the feedback of its `step` says nothing."""
    if not feedback.held and any(isinstance(x, Batched) for x in layers_of(environment)):
        raise InputError(
            f"the step of {type(environment).__name__} loses the batches inside it: change a "
            "feedback with its _replace, and do not build a new one"
        )


def is_late(arms: Arms | Environment) -> bool:
    """Say whether a delay or a batch may make a reward reach the policy after later pulls."""
    layers = layers_of(arms)
    waits: list[Array | int] = [layer.delay for layer in layers if isinstance(layer, Delayed)]
    waits += [1 if x.size is None else x.size - 1 for x in layers if isinstance(x, Batched)]
    return is_traced(waits) or any(waits)


def is_only_late(arms: object) -> TypeGuard[Delayed | Batched]:
    """Say whether this is a delay or batches, and no subclass that might do more."""
    return type(arms) in (Delayed, Batched)


def without_lateness(arms: Arms | Environment) -> Arms | Environment:
    """Return the arms or the environment inside any delays and batches."""
    return without_lateness(arms.arms) if is_only_late(arms) else arms
