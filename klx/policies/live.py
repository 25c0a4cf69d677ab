"""Steps on live data: compiled once, and refused before they can harm the state."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import as_floats, is_traced, quote, require, whole_number
from klx._errors import InputError
from klx._numerics import tolerant

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled_when_live(method: _Function) -> _Function:
    """Compile a method that is called with concrete arrays, where each call would compile loops."""
    compiled = jax.jit(method)

    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        if not is_traced((arguments, named)):
            try:
                return compiled(*arguments, **named)
            except (TypeError, jax.errors.JAXIndexError):
                pass  # A user's class may be no pytree, or its index may be written in NumPy.
        return method(*arguments, **named)

    return cast(_Function, tolerant(call))


def checked_update(update: _Function) -> _Function:
    """`compiled_when_live` for a policy's `update`, which first refuses a bad arm or reward."""
    step = compiled_when_live(update)

    @functools.wraps(update)
    def call(self: Any, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        arms = len(getattr(state, "statistics", state).pulls)
        return step(self, state, live_arm(arm, arms), live_reward(reward, *self._rewards_taken()))

    return cast(_Function, call)


def checked_pull(arm: Any, reward: Any, arms: int, family: Any) -> tuple[Any, Any]:
    """The arm and the reward of a step, or raise if the host can see that either is wrong."""
    name = f"the {type(family).__name__} kl"
    return live_arm(arm, arms), live_reward(reward, *family.mean_range, name)


def first_counts(arms: int, horizon: Any) -> tuple[Array, Array]:
    """No pulls of so many arms, and the horizon, unless the host can see that either is wrong."""
    last = horizon if is_traced(horizon) else whole_number(horizon, "the horizon", 0, 2**31 - 1)
    return jnp.zeros(whole_number(arms, "arms", 1, 2**31 - 1), jnp.int32), jnp.int32(last)


def live_arm(arm: Any, arms: int) -> Any:
    """The arm as an int32, unless the host can see that it is not one of so many."""
    if is_traced(arm):
        return arm
    number = _one_number(arm, "the arm")
    if not (0 <= number < arms and number.is_integer()):
        advice = ": select gives -1 when an index is NaN" if number == -1 else ""
        raise InputError(f"the arm must be one of 0 to {arms - 1}, but got {number:g}{advice}")
    return np.int32(number)


def live_reward(
    reward: Any, low: Any = -math.inf, high: Any = math.inf, who: str = "a policy"
) -> Any:
    """The reward as a float, unless the host can see that it is not finite or not in the range."""
    if is_traced((reward, low, high)):
        return reward
    number, dtype = _one_number(reward, "the reward"), jnp.result_type(float)
    if not abs(number) <= float(np.finfo(dtype).max):
        raise InputError(f"the reward must be a finite {dtype}, but got {number:g}")
    low, high = np.min(low), np.max(high)
    # Compared as rounded: an end of the range may have passed through float32 on its way here.
    with np.errstate(over="ignore"):
        if not dtype.type(low) <= dtype.type(number) <= dtype.type(high):
            raise InputError(f"{who} needs rewards in [{low:g}, {high:g}], but got {number:.9g}")
    return dtype.type(number)


def _one_number(value: Any, what: str) -> float:
    number = as_floats(value, what)
    if number.ndim:
        raise InputError(f"{what} must be one number, not {quote(value)}: use update_many")
    return float(number)


def one_pull(arm: ArrayLike, reward: ArrayLike, arms: int, dtype: Any) -> tuple[Array, Array]:
    """A checked arm and reward. A traced arm that does not exist gives a NaN that stops the run."""
    arm = jnp.asarray(live_arm(arm, arms), jnp.int32)
    reward = jnp.asarray(live_reward(reward), dtype)
    if arm.ndim or reward.ndim:
        raise InputError("a step takes one arm and one reward: update once for each")
    inside = jnp.clip(arm, 0, arms - 1)
    return inside, jnp.where(inside == arm, reward, jnp.nan)


def live_clock(t: Any, pulls: Any, seen: Array) -> tuple[Array, Array]:
    """The rounds played and the pulls made, unless they cannot go with the rewards seen."""
    if np.shape(pulls) != seen.shape:
        raise InputError(f"pulls must have a count for each of the {len(seen)} arms")
    if not is_traced((t, pulls, seen)):
        t = whole_number(t, "t", 0, 2**31 - 1)
        rule = "each arm's pulls must be a whole number, and include its rewards already seen"
        require(as_floats(pulls, "pulls"), lambda x: (x % 1 == 0) & (x >= np.asarray(seen)), rule)
    return jnp.int32(t), jnp.asarray(pulls, jnp.int32)
