"""Steps on live data: compiled once, and refused before they can harm the state."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from klx._checks import as_floats, is_traced, quote, require, whole_number
from klx._errors import InputError, too_fine
from klx._numerics import tolerant
from klx._pytree import pytree, static
from klx.exploration.calling import Exploration
from klx.families import Family

_Function = TypeVar("_Function", bound=Callable[..., object])
_T = TypeVar("_T")

# At this many rounds a pull still moves the leader's index by several float32 roundings.
FLOAT32_ROUNDS = 10**6
# Sums of squares of larger rewards overflow float32.
_FLOAT32_REWARD = 1e15


class Requirements(NamedTuple):
    """What a policy needs of a problem. `who` names the part that limits the rewards."""

    who: str = "the policy"
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    family: Family | None = None
    function: Exploration | None = None  # of t, n, T and K; it is checked for NaN and overflow

    @classmethod
    def of(cls, family: Family, g: Exploration | None = None) -> "Requirements":
        return cls(f"the {type(family).__name__} kl", *family.mean_range, family, g)


class Progress(NamedTuple):
    """How far a run is. `is_provisional` marks a state that `at_round` made, for `select` alone."""

    arms: int
    t: Array
    horizon: Array | None
    is_provisional: bool = False


@pytree
class State:
    """The state of a built-in policy. Its label describes that policy, for `save_state`."""

    _label: str | None = static(default=None, kw_only=True, repr=False)

    def _progress(self) -> Progress:
        raise NotImplementedError


class _LivePolicy(Protocol):
    def select(self, state: Any, key: Array) -> Array: ...
    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any: ...
    def _requirements(self) -> Requirements: ...
    def _check_step(self, state: Any, arm: int, reward: float) -> None: ...


def labelled(state: _T, label: str | None) -> _T:
    """Give a built-in state this label. A user's own state has no place for one."""
    if isinstance(state, State) and state._label != label:
        return dataclasses.replace(state, _label=label)
    return state


def compiled_when_live(method: _Function, static: tuple[str, ...] = ()) -> _Function:
    """Compile a method that is called with concrete arrays, where each call would compile loops."""
    compiled = jax.jit(method, static_argnames=static)

    @functools.wraps(method)
    def call(*arguments: object, **named: object) -> object:
        if not is_traced((arguments, named)):
            try:
                # Without the label, policies that differ only in their numbers share a program.
                return compiled(*(labelled(x, None) for x in arguments), **named)
            except (TypeError, jax.errors.JAXIndexError):
                pass  # A user's class may be no pytree, or its index may be written in NumPy.
        return method(*arguments, **named)

    return cast(_Function, tolerant(call))


def checked_update(update: Callable[..., _T]) -> Callable[..., _T]:
    """Compile a policy's `update` when live, and first check its arm and its reward."""
    step = compiled_when_live(update)

    @functools.wraps(update)
    def call(self: _LivePolicy, state: State, arm: Array, reward: Array, *more: object) -> _T:
        pull = checked_pull(arm, reward, state._progress().arms, self._requirements())
        if not is_traced((state, pull)):
            self._check_step(state, int(pull[0]), float(pull[1]))
        return labelled(step(self, state, *pull, *more), state._label)

    return call


def checked_choice(select: _Function, static: tuple[str, ...] = ()) -> _Function:
    """Compile a policy's `select` when live, and raise where `jit` would give -1."""

    @functools.wraps(select)
    def guarded(self: _LivePolicy, state: State, *more: object, **named: object) -> Array:
        choice = cast(Array, select(self, state, *more, **named))
        return jnp.where(_is_too_long(state), -1, choice)

    choose = compiled_when_live(guarded, static)

    @functools.wraps(select)
    def call(self: _LivePolicy, state: State, *more: object, **named: object) -> Array:
        choice = choose(self, state, *more, **named)
        if not is_traced(choice):
            _check_time(self, state)
        return require_choice(choice)

    return cast(_Function, call)


def checked_chances(method: _Function) -> _Function:
    """Compile a policy's `choice_chances` when live, and raise where its `select` would."""
    compiled = compiled_when_live(method)

    @functools.wraps(method)
    def call(self: _LivePolicy, state: State) -> Array:
        chances = cast(Array, compiled(self, state))
        if not is_traced(chances):
            _check_time(self, state)
            require_choice(cast(Array, np.where(np.isnan(chances), -1, 0)))
        return chances

    return cast(_Function, call)


def require_choice(choice: Array) -> Array:
    """Return an arm or arms; raise if the host can see a -1, which Python takes as the last arm."""
    if not is_traced(choice) and np.asarray(choice).min() < 0:
        raise InputError(
            "no arm can be chosen, because an index or a chance is NaN: mend the policy's "
            "function, or go back to a state from before a bad step under jit"
        )
    return choice


def _is_too_long(state: State) -> Array | bool:
    return jnp.result_type(float) == jnp.float32 and state._progress().t > FLOAT32_ROUNDS


def _check_time(policy: _LivePolicy, state: State) -> None:
    """Raise if the run has outlasted float32, or a horizon that the policy reads."""
    _, t, horizon, _ = jax.tree.map(lambda x: np.asarray(x).item(), state._progress())
    if t > FLOAT32_ROUNDS and _is_too_long(state):
        raise too_fine(f"the run is over {FLOAT32_ROUNDS:,} rounds long (save and load its state)")
    if horizon is not None and t >= horizon and _reads_horizon(policy, state):
        raise InputError(
            f"this policy's rule is for a horizon of {horizon:,} rounds, and {t:,} have been "
            "played: give init a longer one and the same rewards, or use a policy that needs none"
        )


@compiled_when_live
def _reads_horizon(policy: _LivePolicy, state: State) -> bool:
    """Say whether the horizon can reach a choice, by tracing a step and dropping unused code."""
    if not is_traced(state):
        return False  # The policy cannot be traced.

    def step(state: State) -> Array:
        return policy.select(policy.update(state, 0, jnp.zeros(())), jax.random.key(0))

    _, are_used = dce_jaxpr(jax.make_jaxpr(step)(state).jaxpr, [True])
    leaves = zip(jax.tree.leaves(state), are_used, strict=True)
    return any(is_used for leaf, is_used in leaves if leaf is state._progress().horizon)


def first_counts(arms: int, horizon: ArrayLike) -> tuple[Array, Array]:
    """Return no pulls of so many arms, and the horizon; raise if either is wrong."""
    last = horizon if is_traced(horizon) else whole_number(horizon, "the horizon", 0, 2**31 - 1)
    return jnp.zeros(whole_number(arms, "arms", 1, 2**31 - 1), jnp.int32), jnp.int32(last)


def checked_pull(
    arm: ArrayLike, reward: ArrayLike, arms: int, needs: Requirements | Family
) -> tuple[Array, Array]:
    """Check an arm and its reward. What is traced cannot be refused, and makes the reward NaN."""
    needs = needs if isinstance(needs, Requirements) else Requirements.of(needs)
    if is_traced(arm):
        inside = jnp.clip(_one_traced(arm).astype(jnp.int32), 0, arms - 1)
        return inside, jnp.where(inside == arm, checked_reward(reward, needs), jnp.nan)
    number = _one_number(arm, "the arm")
    if not (0 <= number < arms and number.is_integer()):
        advice = ": under jit, select gives -1 when an index is NaN" if number == -1 else ""
        raise InputError(f"the arm must be one of 0 to {arms - 1}, but got {number:g}{advice}")
    return cast(Array, np.int32(number)), checked_reward(reward, needs)


def checked_reward(reward: ArrayLike, needs: Requirements) -> Array:
    """Return the reward as a float. If it is out of range, raise; or give NaN, if it is traced."""
    dtype = jnp.result_type(float)
    largest = float(np.finfo(dtype).max)
    if is_traced((reward, needs.low, needs.high)):
        value = _one_traced(reward).astype(dtype)
        low, high = jnp.min(needs.low).clip(-largest), jnp.max(needs.high).clip(max=largest)
        return jnp.where((low <= value) & (value <= high), value, jnp.nan)
    number = _one_number(reward, "the reward")
    if not abs(number) <= largest:
        raise InputError(f"the reward must be a finite {dtype}, but got {number:g}")
    least, most = np.min(np.asarray(needs.low)), np.max(np.asarray(needs.high))
    # Compared as rounded: an end of the range may have passed through float32 on its way here.
    with np.errstate(over="ignore"):
        if not dtype.type(least) <= dtype.type(number) <= dtype.type(most):
            raise InputError(
                f"{needs.who} needs rewards in [{least:g}, {most:g}], but got {number:.9g}"
            )
    if dtype == jnp.float32 and abs(number) > _FLOAT32_REWARD:
        raise too_fine(f"the size of the reward is over {_FLOAT32_REWARD:g}")
    return dtype.type(number)


def _one_number(value: ArrayLike, what: str) -> float:
    number = as_floats(value, what)
    if number.ndim:
        raise InputError(f"{what} must be one number, not {quote(value)}: use update_many")
    return float(number)


def _one_traced(value: ArrayLike) -> Array:
    if jnp.ndim(value):
        raise InputError("a step takes one arm and one reward: update once for each")
    return jnp.asarray(value)


def checked_clock(t: ArrayLike, pulls: ArrayLike, seen: Array) -> tuple[Array, Array]:
    """Return the rounds played and the pulls made; raise if they contradict the rewards seen."""
    if np.shape(pulls) != seen.shape:
        raise InputError(f"pulls must have a count for each of the {len(seen)} arms")
    if not is_traced((t, pulls, seen)):
        t = whole_number(t, "t", 0, 2**31 - 1)
        rule = "each arm's pulls must be a whole number, and include its rewards already seen"
        require(as_floats(pulls, "pulls"), lambda x: (x % 1 == 0) & (x >= np.asarray(seen)), rule)
    return jnp.int32(t), jnp.asarray(pulls, jnp.int32)


def is_pending(who: str, t: ArrayLike, pulls: ArrayLike, seen: Array) -> Array:
    """For a policy that cannot wait: raise if a reward is pending, or flag it if that is traced."""
    pending = (checked_clock(t, pulls, seen)[1] > seen).any()
    if not is_traced(pending) and pending:
        raise InputError(
            f"{who} needs each reward before its next choice, and some are pending: wait for "
            "them, or use an index policy or Thompson sampling"
        )
    return pending
