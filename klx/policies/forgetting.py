"""Wrappers that make a policy forget old rewards, for arms whose means change."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import as_floats, is_traced, require, traced_count, whole_number
from klx._errors import InputError, too_fine
from klx._kernels import ring
from klx._kernels.over_arms import entry, total, with_pull
from klx._kernels.splits import strongest_split
from klx._numerics import select
from klx._pytree import pytree, static
from klx.arms import Arms
from klx.policies.base import AnyPolicy, Policy, layers_of_policy, require_rewards_in, suited
from klx.policies.live import checked_update, compiled_when_live, live_clock, one_pull
from klx.policies.rescaling import Rescaled
from klx.policies.scoring import Scoring, statistics_in, with_statistics

# Each round's product is rounded, and in float32 this many roundings can add up to 1 in 1,000.
_FLOAT32_MEMORY = 20_000


@pytree
class ForgetfulState:
    """The inner policy's state, whose t counts every reward, and what it takes to forget.

    `reach` has the least and the greatest reward, between which a rounded mean is kept. `seen`
    counts each arm's rewards, the forgotten ones too.
    """

    inner: Any
    reach: tuple[Array, Array]
    seen: Array
    memory: Any = None
    clock: Any = None  # the rounds played and the pulls made, if `at_round` has told them

    @property
    def statistics(self) -> Any:
        return statistics_in(self.inner)

    @property
    def rounds(self) -> Array:
        return self.statistics.t if self.clock is None else self.clock[0]


class _Forgetful(Policy):
    """Shows the inner policy a state that has forgotten, with the t that `_age` gives."""

    policy: Any

    def init(self, arms: int, horizon: ArrayLike) -> ForgetfulState:
        reach = jnp.full((), jnp.inf, float), jnp.full((), -jnp.inf, float)
        return ForgetfulState(self.policy.init(arms, horizon), reach, jnp.zeros(arms, jnp.int32))

    def seeded(self, state: ForgetfulState, key: Array) -> ForgetfulState:
        return dataclasses.replace(state, inner=self.policy.seeded(state.inner, key))

    def at_round(self, state: ForgetfulState, t: ArrayLike, pulls: ArrayLike) -> ForgetfulState:
        return dataclasses.replace(state, clock=live_clock(t, pulls, state.seen))

    def inner_state(self, state: ForgetfulState) -> Any:
        """The state from which the inner policy chooses."""
        statistics = state.statistics.within(*state.reach)
        made = None if state.clock is None else statistics.pulls + (state.clock[1] - state.seen)
        statistics = dataclasses.replace(statistics, t=self._age(state), made=made)
        return with_statistics(state.inner, statistics)

    @compiled_when_live
    def select(self, state: ForgetfulState, key: Array) -> Array:
        return self._if_sound(self.policy.select(self.inner_state(state), key))

    @checked_update
    def update(self, state: ForgetfulState, arm: ArrayLike, reward: ArrayLike) -> ForgetfulState:
        low, high = state.reach
        arm, reward = one_pull(arm, reward, len(state.statistics.pulls), low.dtype)
        reward = self.policy._as_counted(state.inner, reward)
        statistics, memory = self._learn(state.statistics, state.memory, arm, reward)
        reach = jnp.minimum(low, reward), jnp.maximum(high, reward)
        inner = with_statistics(state.inner, statistics)
        return ForgetfulState(inner, reach, with_pull(state.seen, arm), memory)

    def suited_to(self: Any, arms: Arms) -> Policy:
        return dataclasses.replace(self, policy=suited(self.policy, arms))

    def check(self, arms: Arms, horizon: int) -> None:
        self.policy.check(arms, horizon)

    def _rewards_taken(self) -> tuple[Any, Any, str]:
        return self.policy._rewards_taken()

    def _if_sound(self, choice: Array) -> Array:
        """The choice; or -1, which fails the run, if a traced setting is out of its range."""
        return choice

    def _age(self, state: ForgetfulState) -> Array:
        raise NotImplementedError

    def _learn(self, statistics: Any, memory: Any, arm: Array, reward: Array) -> tuple[Any, Any]:
        raise NotImplementedError


class _Fading(_Forgetful):
    """Forgets little by little, and so can play several arms a round."""

    @property
    def select_several(self) -> Any:
        inner = offered(self.policy, "select_several")
        return inner and (
            lambda state, key, count: self._if_sound(inner(self.inner_state(state), key, count))
        )


@pytree
class SlidingWindow(_Fading):
    """What `sliding_window` returns."""

    policy: Any
    window: Any
    room: int = static()
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> ForgetfulState:
        memory = ring.empty((jnp.int32(0), jnp.zeros(())), self.room)
        return dataclasses.replace(super().init(arms, horizon), memory=memory)

    def _if_sound(self, choice: Array) -> Array:
        return jnp.where((self.window >= 1) & (self.window < self.room), choice, -1)

    def _age(self, state: ForgetfulState) -> Array:
        return jnp.minimum(state.rounds, self.window)

    def _learn(self, statistics: Any, memory: Any, arm: Array, reward: Array) -> tuple[Any, Any]:
        memory, oldest = ring.pushed(memory, (arm, reward), statistics.t, self.window)
        return statistics.add(arm, reward).without(*oldest, statistics.t >= self.window), memory


@pytree
class Discounted(_Fading):
    """What `discounted` returns."""

    policy: Any
    discount: Any
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> ForgetfulState:
        state = super().init(arms, horizon)
        inner = with_statistics(state.inner, state.statistics.scaled(1.0))
        return dataclasses.replace(state, inner=inner)

    def check(self, arms: Arms, horizon: int) -> None:
        super().check(arms, horizon)
        if is_traced(self.discount) or jnp.result_type(float) == jnp.float64:
            return
        if horizon > _FLOAT32_MEMORY and 0 < (1 - self.discount) * _FLOAT32_MEMORY < 1:
            raise too_fine(f"the discount is within 1/{_FLOAT32_MEMORY:,} of 1")

    def _if_sound(self, choice: Array) -> Array:
        return jnp.where((self.discount > 0) & (self.discount <= 1), choice, -1)

    def _age(self, state: ForgetfulState) -> Array:
        return jnp.maximum(total(state.statistics.pulls), 1)

    def _learn(self, statistics: Any, memory: Any, arm: Array, reward: Array) -> tuple[Any, Any]:
        return statistics.scaled(self.discount).add(arm, reward), None


@pytree
class Restarting(_Forgetful):
    """What `restarting` returns. Its memory is the test's sums, the episode, and its start."""

    policy: Any
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> ForgetfulState:
        # A level for each doubling of the pulls, up to the longest run that the dtype serves.
        levels = 31 if jnp.result_type(float) == jnp.float64 else 20
        memory = jnp.zeros((levels, arms)), jnp.int32(1), jnp.int32(0)
        return dataclasses.replace(super().init(arms, horizon), memory=memory)

    @compiled_when_live
    def select(self, state: ForgetfulState, key: Array) -> Array:
        arms, horizon = len(state.statistics.pulls), state.statistics.horizon.astype(float)
        share = jnp.sqrt(state.memory[1] * arms * jnp.log(horizon) / horizon)
        period = jnp.clip(jnp.floor(arms / share), 1, 2**30)
        # An integer division is not vectorised, and this one is exact.
        t = state.rounds.astype(float)
        turn = (t - period * jnp.floor((t + 0.5) / period)).astype(jnp.int32) - 1
        chosen = self.policy.select(self.inner_state(state), key)
        return jnp.where((turn >= 0) & (turn < arms) & (chosen >= 0), turn, chosen)

    def check(self, arms: Arms, horizon: int) -> None:
        if not is_traced(arms.support) and not all(map(math.isfinite, arms.support)):
            raise InputError("the GLR test needs bounded rewards: use a window or a discount")
        require_rewards_in(arms, *self._rewards_taken())
        super().check(arms, horizon)

    def _rewards_taken(self) -> tuple[float, float, str]:
        return 0, 1, "the Bernoulli GLR test"

    def _age(self, state: ForgetfulState) -> Array:
        return state.rounds - state.memory[2]

    def _learn(self, statistics: Any, memory: Any, arm: Array, reward: Array) -> tuple[Any, Any]:
        (table, *episode), after = memory, statistics.add(arm, reward)
        n = entry(after.pulls, arm)
        table, ratio = strongest_split(table, arm, n, entry(after.total, arm))
        has_changed = ratio > 1.5 * jnp.log(n.astype(float)) + jnp.log(after.horizon) / 2
        episode = select(has_changed, [episode[0] + 1, after.t], episode)
        return after.cleared(has_changed), (table, *episode)


def forgets(policy: AnyPolicy) -> bool:
    """Whether the policy, or one that it wraps, has a window, a discount or restarts."""
    return any(isinstance(x, _Forgetful) for x in layers_of_policy(policy))


def sized_for(policy: Policy, rewards_per_round: int) -> Policy:
    """The policy, with room in its window for so many rewards from each round."""
    return policy


def _around(policy: AnyPolicy, wrap: Callable[[Any], Policy]) -> Policy:
    """The wrapped policy. Any rescaling stays outside, so that what is kept is in [0, 1]."""
    if isinstance(policy, Rescaled):
        return dataclasses.replace(policy, policy=_around(policy.policy, wrap))
    if not isinstance(policy, Scoring) or not offered(policy, "_as_counted"):
        raise InputError(
            f"only an index policy or Thompson sampling can forget, and only in one way, not "
            f"{type(policy).__name__}"
        )
    return wrap(policy)


def sliding_window(policy: AnyPolicy, window: ArrayLike, longest: int | None = None) -> Policy:
    """The policy, shown only the last `window` rewards.

    An arm that has none among them has an infinite index, and g sees min(t, window) as t. Where a
    round gives one reward, these are the last `window` rounds.

    Args:
        policy: An index policy, or Thompson sampling.
        window: A whole number, from 1 to 100,000.
        longest: A bound on the window, which is needed only if that is traced.

    Returns:
        The policy that forgets. Its state has `statistics`.

    Examples:
        >>> import klx
        >>> policy = sliding_window(klx.policies.kl_ucb(), 2)
        >>> state = policy.update_many(policy.init(2, 100), [0, 1, 0], [1.0, 1.0, 0.0])
        >>> print(state.statistics.pulls, state.statistics.mean)
        [1 1] [0. 1.]

    References:
        A. Garivier and E. Moulines, "On Upper-Confidence Bound Policies for Switching Bandit
        Problems", Algorithmic Learning Theory (ALT), 2011. arXiv:0805.3415.
    """
    if is_traced(window):
        window = traced_count(window, "the window")
    else:
        window = whole_number(window, "the window", 1, ring.LONGEST)
        longest = max(window, longest or 1)
    if longest is None:
        raise InputError("a traced window needs a bound that fixes the shapes: give longest=")
    room = ring.room_for(whole_number(longest, "longest", 1, ring.LONGEST))
    return _around(policy, lambda inner: SlidingWindow(inner, jnp.int32(window), room))


def discounted(policy: AnyPolicy, discount: ArrayLike) -> Policy:
    """The policy, with every count and sum multiplied by `discount` before each reward is added.

    g sees the total of the discounted counts as t.

    Args:
        policy: An index policy, or Thompson sampling.
        discount: A number above 0 and at most 1.

    Returns:
        The policy that forgets. Its state has `statistics`, whose pulls are floats.

    Examples:
        >>> import klx
        >>> policy = discounted(klx.policies.kl_ucb(), 0.5)
        >>> state = policy.update_many(policy.init(2, 100), [0, 1, 0], [1.0, 1.0, 0.0])
        >>> print(state.statistics.pulls, state.statistics.mean)
        [1.25 0.5 ] [0.2 1. ]

    References:
        A. Garivier and E. Moulines, "On Upper-Confidence Bound Policies for Switching Bandit
        Problems", Algorithmic Learning Theory (ALT), 2011. arXiv:0805.3415.
    """
    factor = as_floats(discount, "the discount")
    require(factor, lambda x: (x > 0) & (x <= 1), "the discount must be above 0 and at most 1")
    if factor.ndim:
        raise InputError("the discount must be one number")
    return _around(policy, lambda inner: Discounted(inner, factor))


def restarting(policy: AnyPolicy) -> Policy:
    """The policy, started again whenever the Bernoulli GLR test finds a change in an arm.

    After each pull, that arm's n rewards since the last restart are split after the first s. With a
    the mean of those, b of the rest and c of all, every arm restarts if

        s kl(a, c) + (n - s) kl(b, c) > log(n^1.5 sqrt(T)),

    where s runs over the last two multiples of each power of two. In episode k, with
    P = floor(sqrt(K T / (k log T))), the rounds t with t mod P in 1..K pull that arm. g sees the
    rounds since the pull whose reward caused the last restart as t.

    Args:
        policy: An index policy, or Thompson sampling, for rewards in [0, 1].

    Returns:
        The policy that forgets. Its state has `statistics`.

    Examples:
        >>> import klx
        >>> policy = restarting(klx.policies.kl_ucb())
        >>> state = policy.update_many(policy.init(2, 100), [0] * 20, [1.0] * 16 + [0.0] * 4)
        >>> print(state.statistics.pulls)
        [1 0]

    References:
        L. Besson, E. Kaufmann, O.-A. Maillard and J. Seznec, "Efficient Change-Point Detection for
        Tackling Piecewise-Stationary Bandits", Journal of Machine Learning Research 23(77), 2022.
    """
    return _around(policy, Restarting)
