"""The protocol that every policy follows, and the fair choice among equal scores."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered, overrides
from klx._checks import is_traced, quote
from klx._errors import InputError
from klx._kernels.over_arms import argmax_by_word, entry, marked, once, spread, with_pull
from klx._pytree import pytree
from klx._random import random_words
from klx.arms.base import Arms, Bound
from klx.exploration.formulas import Formula
from klx.exploration.soundness import refuse_nan
from klx.families import Family
from klx.policies.live import Requirements, compiled_when_live, require_choice

Numbers = Sequence[float] | np.ndarray | Array
# In float32, the narrowest block of runs then takes 1 GiB.
MOST_NUMBERS = 2**23


class AnyPolicy(Protocol):
    """All that the engines require of a policy. It need not be a subclass of `Policy`."""

    def init(self, arms: int, horizon: ArrayLike, /) -> Any: ...
    def select(self, state: Any, key: Array, /) -> Array: ...
    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike, /) -> Any: ...


class Policy:
    """A way to choose arms, written for one run. Subclasses are `klx.pytree` classes.

    A run starts from `init`. In each round `select` names an arm, and `update` learns what it paid.
    The three methods are pure, so the engines batch them, and a person can call them on live data.

    Examples:
        >>> import jax, klx
        >>> policy = klx.policies.kl_ucb()
        >>> state = policy.init(arms=2, horizon=100)
        >>> for arm, reward in [(0, 0.0), (1, 1.0)]:
        ...     state = policy.update(state, arm, reward)
        >>> print(policy.select(state, jax.random.key(0)))
        1
    """

    def __init_subclass__(cls) -> None:
        # A final class takes shortcuts that an override would not reach.
        for base in cls.__bases__:
            if vars(base).get("__final__"):
                raise TypeError(
                    f"{base.__name__} is final: write a Policy that holds it in a field"
                )

    def init(self, arms: int, horizon: ArrayLike) -> Any:
        """The state before the first round.

        Args:
            arms: The number of arms. It fixes the state's shapes, so it cannot be traced.
            horizon: The number of rounds that will be played. It may be traced.

        Returns:
            Any pytree of arrays.
        """
        raise NotImplementedError

    def select(self, state: Any, key: Array) -> Array:
        """Choose the arm to pull.

        Args:
            state: What `init` or `update` returned.
            key: One JAX random key, for ties and any other random choice of this round.

        Returns:
            The arm, as one integer counted from 0. If a NaN leaves no choice, a built-in policy
                raises `InputError`; under `jit` it gives -1, which fails a simulated run.
        """
        raise NotImplementedError

    def select_with_state(self, state: Any, key: Array) -> tuple[Array, Any]:
        """Choose as `select` does, and leave in the state something that the choice drew.

        The engines call this in place of `select`. A subclass that overrides it is shown its own
        state, without `at_round`, and is refused batches and several plays.

        Args:
            state: What `init` or `update` returned.
            key: One JAX random key.

        Returns:
            The arm, and the state for `update`, with the same shapes and dtypes. Unless a subclass
                says otherwise, it is the one given.
        """
        return self.select(state, key), state

    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        """Learn from one reward.

        Args:
            state: What `init` or `update` returned.
            arm: The arm that was pulled, one integer counted from 0.
            reward: What it paid, one number.

        Returns:
            The state after that arm has paid that reward, with the same shapes and dtypes.
        """
        raise NotImplementedError

    def update_many(self, state: Any, arms: Numbers, rewards: Numbers) -> Any:
        """Learn from the rewards of several rounds, in order. If one is refused, none is learnt.

        Args:
            state: What `init` or `update` returned.
            arms: The arm of each reward, of shape (rewards,).
            rewards: What each paid, of the same shape.

        Returns:
            The state after all of them.
        """
        for arm, reward in _paired(arms, rewards):
            state = self.update(state, arm, reward)
        return state

    def update_round(self, state: Any, arms: Numbers, rewards: Numbers) -> Any:
        """Learn from one round that played several arms. A window or a discount moves on once.

        Args:
            state: What `init` or `update` returned.
            arms: The arm of each reward, of shape (rewards,).
            rewards: What each paid, of the same shape.

        Returns:
            The state after that round.
        """
        for place, (arm, reward) in enumerate(_paired(arms, rewards)):
            state = self._observe(state, arm, reward, True, place == 0)
        return state

    def at_round(self, state: Any, t: ArrayLike, pulls: ArrayLike) -> Any:
        """Say how far a run is, where that is not one round for each reward that was seen.

        Args:
            state: What `init` or `update` returned.
            t: The number of rounds already played.
            pulls: Each arm's pulls, with those whose rewards are still to come, of shape (arms,).

        Returns:
            A state to give to `select`, and not to keep. Unless a subclass says otherwise, it is
                the one given.
        """
        return state

    def seeded(self, state: Any, key: Array) -> Any:
        """Give a new state a key of this run's own, for a policy whose `update` draws.

        Args:
            state: What `init` returned.
            key: One JAX random key.

        Returns:
            The state to start from. Unless a subclass says otherwise, it is the one given.
        """
        return state

    def check(self, arms: Arms, horizon: int) -> None:
        """Refuse, on the host, a problem that the policy cannot play.

        Args:
            arms: The arms to be played.
            horizon: The number of rounds.

        Raises:
            InputError: If the policy cannot play them, as when rewards can leave its range.

        Examples:
            >>> import klx
            >>> klx.policies.ucb_v().check(klx.arms.Poisson([1, 2]), horizon=100)
            Traceback (most recent call last):
            klx._errors.InputError: UCB-V needs rewards in [0, 1], but these arms pay in [0, inf]...
        """
        who, low, high, family, function = self._requirements()
        require_rewards_in(arms, low, high, who)
        if family is not None:
            require_family_fits(family, arms)
        if function is not None:
            refuse_nan(function, len(arms), horizon)

    def suited_to(self, arms: Arms) -> "Policy":
        """The same policy, with its state sized for these arms. It may not read their means.

        Args:
            arms: The arms to be played.

        Returns:
            The policy that the engines play. Unless a subclass says otherwise, it is this one.

        Examples:
            >>> import klx
            >>> klx.policies.empirical_imed().suited_to(klx.arms.Bernoulli([0.9, 0.8])).points
            2
        """
        return self

    def for_horizon(self, horizon: int) -> "Policy":
        """The same policy, with its state sized for so many rounds.

        The horizon that `init` is given may be traced. This one never is, so the policy can keep it
        in a static field, and `init` can then make arrays of that length. A state that is sized so
        may hold at most 2²³ numbers.

        Args:
            horizon: The number of rounds.

        Returns:
            The policy that the engines play. Unless a subclass says otherwise, it is this one.
        """
        return self

    def regret_bound(self, arms: Arms) -> Bound | None:
        """Give the lower bound on regret under what the policy assumes, such as a graph of arms.

        It is called on the host, in float64.

        Args:
            arms: Arms with fixed means.

        Returns:
            What `klx.arms.Arms.regret_bound` does. Unless a subclass says otherwise it is None,
                for a policy that assumes no structure.
        """
        return None

    def _observe(
        self,
        state: Any,
        arm: ArrayLike,
        reward: ArrayLike,
        arrived: ArrayLike,
        opens_round: ArrayLike,
    ) -> Any:
        """`update`, if the reward has arrived. `opens_round` marks the first reward of a round."""
        after = self.update(state, arm, reward)
        return after if arrived is True else marked(jnp.asarray(arrived), after, state)

    def _requirements(self) -> Requirements:
        """The range of the rewards, the family and the g that a problem must suit."""
        return Requirements()

    def _described(self) -> tuple[str, dict[str, object]] | None:
        """The name and settings by which a saved state knows it, if not its class and fields."""
        return None

    def _check_step(self, state: Any, arm: int, reward: float) -> None:
        """Refuse a live step that is in range, but that the policy cannot learn from."""

    def _inner_state(self, state: Any) -> Any:
        """The state from which the policy that this one `wraps` chooses."""
        return state


def _paired(arms: Numbers, rewards: Numbers) -> Iterable[tuple[ArrayLike, ArrayLike]]:
    if np.ndim(arms) != 1 or np.shape(arms) != np.shape(rewards):
        raise InputError("a batch needs a list of arms, and a list of as many rewards")
    return zip(arms, rewards, strict=True)


@pytree
class Wrapper(Policy):
    """Passes each call on to a policy, with the default for an optional method that it lacks."""

    policy: AnyPolicy
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> Any:
        return self.policy.init(arms, horizon)

    def select(self, state: Any, key: Array) -> Array:
        return self.policy.select(state, key)

    def select_with_state(self, state: Any, key: Array) -> tuple[Array, Any]:
        own = method_of(self.policy, "select_with_state")
        return (own or super().select_with_state)(state, key)

    def for_horizon(self, horizon: int) -> Policy:
        own = method_of(self.policy, "for_horizon")
        inner = own(horizon) if own else self.policy
        return self if inner is self.policy else dataclasses.replace(self, policy=inner)

    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        return self.policy.update(state, arm, reward)

    def at_round(self, state: Any, t: ArrayLike, pulls: ArrayLike) -> Any:
        return (method_of(self.policy, "at_round") or super().at_round)(state, t, pulls)

    def seeded(self, state: Any, key: Array) -> Any:
        return (method_of(self.policy, "seeded") or super().seeded)(state, key)

    def check(self, arms: Arms, horizon: int) -> None:
        (method_of(self.policy, "check") or super().check)(arms, horizon)

    def suited_to(self, arms: Arms) -> Policy:
        return as_policy((method_of(self.policy, "suited_to") or super().suited_to)(arms))

    kl_index = property(lambda self: offered(self.policy, "kl_index"))
    choice_chances = property(lambda self: offered(self.policy, "choice_chances"))
    select_several = property(lambda self: offered(self.policy, "select_several"))


def method_of(policy: object, name: str) -> Callable[..., Any] | None:
    """The method of that name, or None if the user's class lacks it or has a field so named."""
    method = getattr(policy, name, None)
    return method if callable(method) else None


def as_policy(policy: AnyPolicy) -> Policy:
    """The policy with all the methods of `Policy`; or raise, if it lacks one of the main three."""
    if isinstance(policy, type) or not all(
        method_of(policy, x) for x in ("init", "select", "update")
    ):
        advice = "call it first" if callable(policy) else "it needs init, select and update"
        raise InputError(f"{quote(policy)} is not a policy: {advice}")
    if isinstance(policy, Policy) and vars(policy).keys().isdisjoint(vars(Policy)):
        return policy
    return Wrapper(policy)


def suited(policy: AnyPolicy, arms: Arms) -> Policy:
    """The policy that an engine plays on these arms."""
    return as_policy(as_policy(policy).suited_to(arms))


def sized(policy: AnyPolicy, arms: Arms, horizon: int) -> AnyPolicy:
    """The policy that an engine plays for so many rounds; or raise, if its state is too large."""
    own = method_of(policy, "for_horizon")
    if not own or (longer := own(horizon)) is policy:
        return policy
    state = jax.eval_shape(lambda: suited(longer, arms).init(len(arms), horizon))
    name = type(unwrapped(policy)).__name__
    require_room(sum(x.size for x in jax.tree.leaves(state)), f"{name}, for {horizon:,} rounds,")
    return longer


def require_room(numbers: int, who: str) -> None:
    """Refuse a state that holds too many numbers."""
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"{who} keeps {numbers:,} numbers in each run, and the limit is {MOST_NUMBERS:,}: "
            "play fewer rounds or fewer arms"
        )


def choice_changes_state(policy: AnyPolicy) -> bool:
    """Say whether the policy has a `select_with_state` of its own."""
    if isinstance(policy, Wrapper):
        return choice_changes_state(policy.policy)
    has_method = method_of(policy, "select_with_state") is not None
    return has_method and overrides(policy, Policy, "select_with_state")


def wrapped_field(policy: AnyPolicy) -> str | None:
    """The field that `wraps` names. A user's own `wraps` may mean something else."""
    field = offered(policy, "wraps")
    return field if isinstance(field, str) and field in dir(policy) else None


def layers_of_policy(policy: AnyPolicy) -> list[AnyPolicy]:
    """The policy and each one that it `wraps`, from the outside in."""
    field = wrapped_field(policy)
    return [policy, *layers_of_policy(getattr(policy, field))] if field else [policy]


def unwrapped(policy: AnyPolicy) -> Any:
    """The policy that chooses, inside any that `wraps` another."""
    return layers_of_policy(policy)[-1]


def inner_state(policy: AnyPolicy, state: Any) -> Any:
    """The state of the policy that chooses, inside any that `wraps` another."""
    for layer in layers_of_policy(policy):
        state = as_policy(layer)._inner_state(state)
    return state


def describe(part: object) -> str:
    """Write a policy's name and settings on one line, with seven digits of each number."""
    if isinstance(part, Formula):
        constants = (f"; {name}={describe(x)}" for name, x in sorted(part.constants.items()))
        return "'" + "".join([*part.text.split(), *constants]) + "'"
    if isinstance(part, jax.tree_util.Partial):
        return describe(part.func)
    if dataclasses.is_dataclass(part):
        fields = {x.name: getattr(part, x.name) for x in dataclasses.fields(part) if x.repr}
        kind, shown = (isinstance(part, Policy) and part._described()) or (
            type(part).__name__,
            fields,
        )
        settings = (f"{name}={describe(x)}" for name, x in shown.items() if x is not None)
        return f"{kind}({', '.join(settings)})"
    if isinstance(part, np.ndarray | np.generic | Array) and part.dtype.kind in "biuf":
        return describe(part.tolist())
    if isinstance(part, tuple | list):
        return f"({', '.join(map(describe, part))})"
    if isinstance(part, bool | str):
        return str(part)
    if isinstance(part, int | float):
        return f"{part:.7g}"
    return part.__name__ if inspect.isroutine(part) else type(part).__name__


def label_of(policy: AnyPolicy) -> str | None:
    """The label for the policy's states, unless its numbers are traced."""
    return None if is_traced(policy) else describe(policy)


def fair_argmax(scores: Array, key: Array) -> Array:
    """An arm drawn uniformly from those with exactly the largest score.

    Args:
        scores: A number for each arm, of shape (arms,).
        key: One JAX random key, which decides a tie.

    Returns:
        The arm, as one integer counted from 0. Under `jit`, it is -1 if any score is NaN.

    Raises:
        InputError: If a score is NaN, outside `jit`.

    Examples:
        >>> import jax
        >>> print(fair_argmax(jax.numpy.array([0.2, 0.7, 0.1]), jax.random.key(0)))
        1
    """
    return require_choice(_fair_argmax(scores, key))


@compiled_when_live
def _fair_argmax(scores: Array, key: Array) -> Array:
    return once(argmax_by_word(scores, random_words(key)[0]))


def at_arm(values: Array, arm: Array) -> Array:
    """values[arm], in a form that stays fast when many runs are played side by side.

    Args:
        values: A number for each arm, of shape (arms,).
        arm: One integer, counted from 0.

    Returns:
        That arm's number.

    Examples:
        >>> print(at_arm(jnp.array([5, 7]), 1))
        7
    """
    return once(entry(values, arm))


def plus_one(counts: Array, arm: Array) -> Array:
    """The counts with 1 more for one arm, in a form that stays fast for many runs.

    Args:
        counts: A number for each arm, of shape (arms,).
        arm: One integer, counted from 0. If it is -1, nothing is added.

    Returns:
        The new counts.

    Examples:
        >>> print(plus_one(jnp.array([5, 7]), 1))
        [5 8]
    """
    return with_pull(counts, jnp.int32(arm))


def for_each_arm(value: ArrayLike, arms: int) -> Array:
    """One number, repeated for each arm. Many runs play faster so than by broadcasting.

    Args:
        value: One number or flag.
        arms: The number of arms.

    Returns:
        An array of shape (arms,).

    Examples:
        >>> print(for_each_arm(1, arms=3) == jnp.arange(3))
        [False  True False]
    """
    return spread(jnp.asarray(value), jnp.zeros(arms))


def require_rewards_in(arms: Arms, low: ArrayLike, high: ArrayLike, who: str) -> None:
    """Refuse arms whose rewards can leave [low, high], and say how to bring them inside."""
    least, most = arms.support
    if is_traced((least, most, low, high)):
        return
    # Where arms have ranges of their own, a mean outside its own fails the run that meets it.
    low, high = np.min(low), np.max(high)
    if low <= least and most <= high:
        return
    bounded = -math.inf < least and most < math.inf
    remedy = f"use klx.policies.rescaled(policy, {least:g}, {most:g})"
    raise InputError(
        f"{who} needs rewards in [{low:g}, {high:g}], but these arms pay in [{least:g}, {most:g}]: "
        + (remedy if bounded and (low, high) == (0, 1) else "choose a family that fits them")
    )


def require_family_fits(family: Family, arms: Arms) -> None:
    """Refuse arms whose rewards the family cannot take, or that are not as many as its numbers."""
    needs = Requirements.of(family)
    require_rewards_in(arms, needs.low, needs.high, needs.who)
    # Another family's arrays may be tables of its own.
    for leaf in jax.tree.leaves(family) if family.score_series else ():
        if np.shape(leaf) not in ((), (1,), (len(arms),)):
            raise InputError(
                f"the {type(family).__name__} family has numbers of shape {np.shape(leaf)}: give "
                f"one for all the arms, or one for each of the {len(arms)}"
            )
