"""The protocol of an environment, whose default is arms that pay at once."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import overrides
from klx._checks import Floats, as_floats, is_traced, quote, require, traced_count
from klx._errors import InputError, too_fine
from klx._kernels.over_arms import entry, largest, pull, total
from klx._numerics import Sum
from klx._pytree import pytree, static
from klx.arms.base import Arms, is_prior, require_arms, values_of
from klx.environments.streams import Streams
from klx.families import Family

_Array = TypeVar("_Array", Array, np.ndarray)


@pytree
class Feedback:
    """What the policy is told after a round: nothing, one reward, or several.

    `arm`, `reward` and `arrived` are single numbers, or else have one shape (slots,), and a
    feedback unpacks into those three. The policy learns from each entry that has arrived, in order.
    To change a feedback that another environment gave, call its `_replace`, which keeps the rest.

    Attributes:
        arm: The arm that paid, which need not be the one that was just pulled.
        reward: What it paid.
        arrived: False for an entry that holds no news.
        held: A flag for each `Batched` that the feedback has passed through, true until the batch
            ends. The policy then still chooses as it did when the last batch ended.
        rounds: The number of rounds that the slots tell of, each in an equal share of them. A
            window or a discount counts these.
    """

    arm: Array
    reward: Array
    arrived: Any = True  # an array, or a plain bool
    held: tuple[Array, ...] = ()
    rounds: int = static(default=1)

    def __iter__(self) -> Iterator[Array]:
        return iter((self.arm, self.reward, self.arrived))

    _replace = dataclasses.replace

    def _broadcast(self) -> "Feedback":
        """Return the same feedback, with one shape for its first three fields."""
        arm, reward, arrived = jnp.broadcast_arrays(*self)
        return self._replace(arm=arm, reward=reward, arrived=arrived.astype(bool))


class Account(NamedTuple):
    """What a run has done so far.

    Attributes:
        pulls: (arms,), how often each arm has been pulled.
        regret: The pseudo-regret, which is the sum over the arms of gap × pulls.
        realised_regret: The rounds times the best mean, less the rewards that were paid.
    """

    pulls: Array
    regret: Array
    realised_regret: Array


class World(NamedTuple):
    """What arms that pay at once remember of a run."""

    pulls: Array
    shortfall: Sum  # of the rewards from the best mean: the realised regret
    regret: Sum | None = None  # added up round by round, where the pulls do not determine it

    def after(self, pulls: Array, shortfall: Array, loss: Array) -> "World":
        assert self.regret is not None
        return World(pulls, self.shortfall.add(shortfall), self.regret.add(loss))


def regret_of(pulls: _Array, means: Floats) -> _Array:
    """Return Σ gap × pulls, over the last axis, for NumPy and JAX arrays alike."""
    return total((pulls * (means.max() - means)).T).T


@pytree
class Environment:
    """Arms, and the rules by which they pay. It stands wherever arms do.

    This class pays each pull at once; or, if `arms` is another environment, does what that one
    does. A subclass is a `klx.pytree` that overrides the methods it needs, and calls `super()` for
    the rest. Each method is written for one run. The *world* is all that the environment remembers
    of that run: any pytree of arrays, whose shapes never change.

    Attributes:
        arms: The laws of the rewards, a prior from which each run draws them, or an environment.

    Examples:
        Here the policy hears only of every second round.

        >>> import jax, klx
        >>> @klx.pytree
        ... class HalfDeaf(Environment):
        ...     def step(self, world, arm, streams):
        ...         world, feedback = super().step(world, arm, streams)
        ...         return world, feedback._replace(arrived=feedback.arrived & (streams.t % 2 == 1))
        >>> deaf = HalfDeaf(klx.arms.Bernoulli([1, 0]))
        >>> print(klx.trace(klx.policies.ucb(), deaf, jax.random.key(0), horizon=2).reward)
        [nan  0.]
    """

    arms: "Arms | Environment"

    def __len__(self) -> int:
        return len(self.arms)

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest reward that the policy can be told of."""
        return self.arms.support

    @property
    def family(self) -> Family | None:
        """The family whose kl suits those rewards, or None."""
        return self.arms.family

    @property
    def largest_gap(self) -> float:
        """The most that one round can add to the regret. A sweep sizes its sums by it."""
        if inner := _held_by(self):
            return inner[0].largest_gap
        law = laws_in(self)[0]
        if is_prior(law) or not _varies(self):
            return law._largest_gap()
        if math.isfinite(width := float(np.ptp(self.support))):
            return width
        # Unbounded rewards set no limit, so leave ample room above the gaps of a sample of rounds.
        times = np.r_[0, np.geomspace(1, 1e6, 4096)].astype(np.int32)
        gaps = jax.vmap(lambda t: jnp.ptp(values_of(self.arms_at(t))))(times)
        return 16 * float(np.max(gaps, where=np.isfinite(gaps), initial=0))

    @property
    def width(self) -> int:
        """The arms that a round plays. If they are several, `step` is given a vector of them."""
        return max((inner.width for inner in _held_by(self)), default=1)

    def until(self, horizon: Array | int) -> "Environment":
        """Return the environment that is played for so many rounds.

        Args:
            horizon: The number of rounds, which may be traced.

        Returns:
            This environment, with `until` applied to any that it holds.
        """
        is_inner = _is_inside(self)
        return jax.tree.map(
            lambda x: x.until(horizon) if is_inner(x) else x, self, is_leaf=is_inner
        )

    def arms_at(self, t: Array | int) -> Arms:
        """Give the arms of a round. Override this to make the means change.

        Args:
            t: The number of rounds already played, which is traced.

        Returns:
            The arms from which `step` draws, and against whose best mean it counts regret.
        """
        return self.arms.arms_at(t) if isinstance(self.arms, Environment) else self.arms

    def reset(self, streams: Streams) -> Any:
        """Start a run.

        Args:
            streams: The run's random keys. `streams.for_environment(t)` is a key that nothing else
                uses, for each whole number t.

        Returns:
            The world before the first round.
        """
        if isinstance(self.arms, Environment):
            return self.arms.reset(self._inner_keys(streams))
        regret = Sum.zeros(()) if _varies(self) else None
        return World(jnp.zeros(len(self), jnp.int32), Sum.zeros(()), regret)

    def step(self, world: Any, arm: Array, streams: Streams) -> tuple[Any, Feedback]:
        """Pull an arm. Its k-th reward is the same whichever policy asks, and whenever it does.

        Args:
            world: The world before the round.
            arm: The arm that the policy chose, a single integer.
            streams: The run's random keys. `streams.t` is the number of rounds already played.

        Returns:
            The world after the round, and what the policy is told.
        """
        if isinstance(self.arms, Environment):
            return self.arms.step(world, arm, self._inner_keys(streams))
        arms = self.arms_at(streams.t)
        pulls, reward = pull(world.pulls, arm, lambda k: streams.reward(arms, arm, k))
        if world.regret is None:
            after = World(pulls, world.shortfall.add(jnp.max(arms.means) - reward))
        else:
            best = jnp.where(arms._is_valid(), largest(arms.means), jnp.nan)
            values = jnp.asarray(values_of(arms))
            loss = jnp.where(arms._is_valid(), largest(values), jnp.nan) - entry(values, arm)
            after = world.after(pulls, best - reward, loss)
        return after, Feedback(arm, reward)

    def account(self, world: Any) -> Account:
        """Say what a run has done so far.

        Args:
            world: The world after any number of rounds.

        Returns:
            The run's pulls and regrets.
        """
        if isinstance(self.arms, Environment):
            return self.arms.account(world)
        if world.regret is not None:
            return Account(world.pulls, world.regret.total, world.shortfall.total)
        regret = regret_of(world.pulls, values_of(self.arms))
        return Account(world.pulls, regret, world.shortfall.total)

    def no_feedback(self, streams: Streams) -> Feedback:
        """Give a feedback in which nothing has arrived, for a subclass to keep in its first world.

        Args:
            streams: The run's random keys.

        Returns:
            A feedback with the shapes of those that `super().step` gives.
        """
        world = Environment.reset(self, streams)
        shapes = jax.eval_shape(lambda: Environment.step(self, world, blank_arm(self), streams)[1])
        return jax.tree.map(jnp.zeros_like, shapes)

    def _inner_keys(self, streams: Streams) -> Streams:
        """Return the keys for the environment inside, whose own draws must not be this one's."""
        return dataclasses.replace(streams, depth=streams.depth + 1)

    def _check(self, horizon: int) -> None:
        """Raise, on the host, if this layer's means are seen to be amiss in a sample of rounds."""
        if not _varies(self) or is_prior(self.arms):
            return
        if isinstance(self.arms, Environment):
            name, inner = type(self).__name__, type(self.arms).__name__
            raise InputError(
                f"{name} has its own arms_at, which has no meaning around {inner}, as that draws "
                f"the rewards: put {inner} outside"
            )

        def flags(t: Array | np.ndarray) -> tuple[Array, dict[str, ArrayLike]]:
            arms = self.arms_at(jnp.asarray(t))
            return arms._is_valid(), {why: flag for flag, why in arms._float32_limits(horizon)}

        times = np.unique(np.linspace(0, horizon - 1, 1024).round().astype(int))
        is_sound, limits = jax.vmap(flags)(times)
        if is_traced((is_sound, limits)):
            return
        if not is_sound.all():
            t, name = times[is_sound.argmin()], type(self.arms).__name__
            raise InputError(f"at t = {t} the changing means are out of range for {name} arms")
        for cause, is_spoilt in limits.items():
            if np.all(is_spoilt) and jnp.result_type(float) == jnp.float32:
                raise too_fine(cause)

    def _has_valid_settings(self) -> Array | bool:
        """Say whether this layer's numbers, which may be traced, are in their ranges."""
        return True

    def _is_valid(self) -> Array:
        """Say whether all the numbers that the host could not check are valid."""
        flags = [law._is_valid() for law in laws_in(self)]
        return jnp.array(flags + [layer._has_valid_settings() for layer in layers_of(self)]).all()


def as_environment(arms: Arms | Environment) -> Environment:
    """Return the environment itself, or the one in which these arms pay at once."""
    return arms if isinstance(arms, Environment) else Environment(arms)


def as_arms(arms: Arms | Environment) -> Arms:
    """Return the same object, for a policy that reads only its length, support and family."""
    return cast(Arms, arms)


def blank_arm(environment: Environment) -> Array:
    """Return zeros in the shape of the choice that `step` is given."""
    return jnp.zeros((environment.width,) if environment.width > 1 else (), jnp.int32)


def is_plain(arms: Arms | Environment) -> bool:
    """Say whether these are just arms or a prior, with no rule of an environment."""
    return type(arms := as_environment(arms)) is Environment and isinstance(arms.arms, Arms)


def is_changing(arms: Arms | Environment) -> bool:
    """Say whether the means change in the course of a run."""
    return any(map(_varies, layers_of(arms)))


def _varies(layer: Environment) -> bool:
    return overrides(layer, Environment, "arms_at")


def _is_inside(outer: Environment) -> Callable[[object], bool]:
    return lambda part: part is not outer and isinstance(part, Environment)


def _held_by(outer: Environment) -> list[Environment]:
    """Return the environments in any of this one's fields."""
    return list(filter(_is_inside(outer), jax.tree.leaves(outer, is_leaf=_is_inside(outer))))


def layers_of(arms: Arms | Environment) -> list[Environment]:
    """Return an environment and those inside it, from the outside in. Plain arms have none."""
    if not isinstance(arms, Environment):
        return []
    return [arms, *(layer for inner in _held_by(arms) for layer in layers_of(inner))]


def laws_in(arms: Arms | Environment) -> list[Arms]:
    """Return the arms that an environment draws from, with an entry for each segment."""
    if not isinstance(arms, Environment):
        return [require_arms(arms)]
    return [*map(require_arms, arms.arms)] if isinstance(arms.arms, tuple) else laws_in(arms.arms)


def with_laws(environment: Environment, change: Callable[[Arms], Arms]) -> Environment:
    """Return the environment with a function applied to all the arms and priors inside it."""

    def is_law(part: object) -> bool:
        return isinstance(part, Arms)

    return jax.tree.map(lambda x: change(x) if is_law(x) else x, environment, is_leaf=is_law)


def rising_rounds(rounds: object, what: str) -> Array:
    """Return numbers of rounds as an int32 vector, or raise if they do not rise."""
    floats = as_floats(rounds, what)
    if floats.ndim > 1:
        raise InputError(f"{what} must be a list of rounds, not {quote(rounds)}")
    if is_traced(rounds):
        return jnp.ravel(traced_count(rounds, what))
    floats = floats.reshape(-1)
    rule = f"{what} must be whole numbers of rounds, from 1 to {2**31 - 1:,}"
    require(floats, lambda x: (x >= 1) & (x < 2**31) & (x == np.floor(x)), rule)
    if (falls := np.flatnonzero(np.diff(floats) <= 0)).size:
        first, second = floats[falls[0] :][:2]
        raise InputError(f"{what} must be in rising order, but {second:.0f} follows {first:.0f}")
    return cast(Array, floats.astype(np.int32))


def are_in_order(rounds: Array | Sequence[int] | None) -> Array | bool:
    """Say whether traced rounds never fall, which `rising_rounds` cannot check."""
    return True if rounds is None else (jnp.diff(jnp.asarray(rounds), prepend=0) >= 0).all()
