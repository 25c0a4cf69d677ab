"""Wrappers that make a policy forget old rewards, for arms whose means change."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered, overrides
from klx._checks import is_traced, whole_number
from klx._errors import InputError, too_fine
from klx._kernels import ring
from klx._kernels.over_arms import entry, marked, total, with_pull
from klx._kernels.splits import strongest_split
from klx._kernels.window import Window, empty_window, pushed
from klx._numerics import select
from klx._pytree import assign, pytree, setting, static
from klx.arms import Arms
from klx.policies import live
from klx.policies.base import AnyPolicy, Policy, label_of, layers_of_policy, require_rewards_in
from klx.policies.indexed import ScoringPolicy, certain_or
from klx.policies.rescaling import Rescaled
from klx.policies.statistics import (
    CountingState,
    Histogram,
    Statistics,
    statistics_in,
    with_statistics,
)

# Each round's product is rounded, and in float32 this many roundings can add up to 1 in 1,000.
_FLOAT32_MEMORY = 20_000

# The statistics after a reward, and the wrapper's own memory.
_Learnt = tuple[Statistics | Histogram, Any]


@pytree
class ForgetfulState(live.State):
    """The inner policy's state, whose t counts every reward, and what it takes to forget."""

    inner: CountingState
    reach: tuple[Array, Array]  # the least and the greatest reward, which bound a rounded mean
    seen: Array  # each arm's rewards, the forgotten ones too
    rounds: Array  # the rounds that have been heard from
    memory: Any = None
    clock: tuple[Array, Array] | None = None  # the rounds played and the pulls made, by `at_round`

    @property
    def statistics(self) -> Statistics | Histogram:
        return statistics_in(self.inner)

    def _progress(self) -> live.Progress:
        t = self.rounds if self.clock is None else self.clock[0]
        return live.Progress(len(self.seen), t, self.statistics.horizon, self.clock is not None)


@pytree
class _Forgetful(Policy):
    """Shows the inner policy statistics that have forgotten, with the t that `_age` gives."""

    policy: ScoringPolicy
    wraps = "policy"

    def init(self, arms: int, horizon: ArrayLike) -> ForgetfulState:
        inner = self.policy._empty(arms, horizon)
        statistics, memory = self._start(statistics_in(inner))
        reach = jnp.full((), jnp.inf, float), jnp.full((), -jnp.inf, float)
        counts = jnp.zeros(statistics.arms, jnp.int32), jnp.int32(0)
        inner = with_statistics(inner, statistics)
        return ForgetfulState(inner, reach, *counts, memory, _label=label_of(self))

    @live.checked_choice
    def select(self, state: ForgetfulState, key: Array) -> Array:
        chosen, forced = self.policy.select(self._inner_state(state), key), self._forced(state)
        chosen = jnp.where((forced >= 0) & (chosen >= 0), forced, chosen)
        return jnp.where(self._is_sound(state), chosen, -1)

    def update(self, state: ForgetfulState, arm: ArrayLike, reward: ArrayLike) -> ForgetfulState:
        return self._observe(state, arm, reward, True, True)

    def seeded(self, state: ForgetfulState, key: Array) -> ForgetfulState:
        return dataclasses.replace(state, inner=self.policy.seeded(state.inner, key))

    def at_round(self, state: ForgetfulState, t: ArrayLike, pulls: ArrayLike) -> ForgetfulState:
        return dataclasses.replace(state, clock=live.checked_clock(t, pulls, state.seen))

    def suited_to(self, arms: Arms) -> Policy:
        return dataclasses.replace(self, policy=cast(ScoringPolicy, self.policy.suited_to(arms)))

    def check(self, arms: Arms, horizon: int) -> None:
        self.policy.check(arms, horizon)

    # These are offered if the inner policy offers them.
    choice_chances = property(lambda self: offered(self.policy, "choice_chances") and self._chances)
    select_several = property(lambda self: offered(self.policy, "select_several") and self._several)

    @live.checked_chances
    def _chances(self, state: ForgetfulState) -> Array:
        chances = offered(self.policy, "choice_chances")(self._inner_state(state))
        return jnp.where(self._is_sound(state), certain_or(self._forced(state), chances), jnp.nan)

    @functools.partial(live.checked_choice, static=("count",))
    def _several(self, state: ForgetfulState, key: Array, count: int) -> Array:
        chosen = self.policy.select_several(self._inner_state(state), key, count)
        return jnp.where(self._is_sound(state), chosen, -1)

    @live.checked_update
    def _observe(
        self, state: ForgetfulState, arm: Array, reward: Array, arrived: Array, opens_round: Array
    ) -> ForgetfulState:
        reward = self.policy._as_counted(state.inner, reward)
        statistics, memory = self._learn(state, arm, reward, arrived, opens_round)
        reach = jnp.minimum(state.reach[0], reward), jnp.maximum(state.reach[1], reward)
        inner = with_statistics(state.inner, statistics)
        after = inner, reach, with_pull(state.seen, arm), state.rounds + opens_round
        if arrived is not True:
            after = marked(arrived, after, (state.inner, state.reach, state.seen, state.rounds))
        return ForgetfulState(*after, memory)

    def _inner_state(self, state: ForgetfulState) -> CountingState:
        statistics = state.statistics._within(*state.reach)
        pulls = state.seen if state.clock is None else state.clock[1]
        made, ever = statistics.pulls + (pulls - state.seen), self._pulls_ever(pulls)
        statistics = dataclasses.replace(statistics, t=self._age(state), _made=made, _ever=ever)
        return with_statistics(state.inner, statistics)

    def _requirements(self) -> live.Requirements:
        return self.policy._requirements()

    def _check_step(self, state: ForgetfulState, arm: int, reward: float) -> None:
        self.policy._check_step(state.inner, arm, reward)

    def _start(self, statistics: Statistics | Histogram) -> _Learnt:
        """The first statistics and the first memory."""
        raise NotImplementedError

    def _learn(
        self, state: ForgetfulState, arm: Array, reward: Array, arrived: Array, opens_round: Array
    ) -> _Learnt:
        """The statistics if the reward has arrived, and the memory in either case."""
        raise NotImplementedError

    def _age(self, state: ForgetfulState) -> Array:
        """The t that g sees."""
        raise NotImplementedError

    def _pulls_ever(self, pulls: Array) -> Array | None:
        """The pulls that say whether an arm is still owed a first one."""
        return pulls

    def _forced(self, state: ForgetfulState) -> Array:
        """The arm that must be pulled whatever the inner policy chooses, or -1."""
        return jnp.int32(-1)

    def _is_sound(self, state: ForgetfulState) -> ArrayLike:
        """False, which fails the run, if a traced setting is out of its range."""
        return True


@final
@pytree
class SlidingWindow(_Forgetful):
    """What `sliding_window` returns. Its memory is a `Window`."""

    window: ArrayLike = setting(low=1, high=ring.LONGEST, whole=True, what="the window")
    plays: int = setting(low=1, whole=True, static=True)
    _room: int = static(repr=False)

    def _observe(
        self,
        state: ForgetfulState,
        arm: ArrayLike,
        reward: ArrayLike,
        arrived: ArrayLike,
        opens_round: ArrayLike,
    ) -> ForgetfulState:
        if opens_round is False and not is_traced(state) and state.memory.filled >= self.plays:
            raise InputError(
                f"this round has more rewards than the window's plays={self.plays}: give "
                "sliding_window the most that a round can have"
            )
        return super()._observe(state, arm, reward, arrived, opens_round)

    def _start(self, statistics: Statistics | Histogram) -> _Learnt:
        return statistics, empty_window(
            statistics.arms, jnp.int32(self.window), self._room, self.plays
        )

    def _learn(
        self, state: ForgetfulState, arm: Array, reward: Array, arrived: Array, opens_round: Array
    ) -> _Learnt:
        opens_round = jnp.logical_and(arrived, opens_round)
        window, leaving = pushed(state.memory, jnp.where(arrived, arm, -1), reward, opens_round)
        return state.statistics._slid(arm, reward, window, leaving), window

    def _age(self, state: ForgetfulState) -> Array:
        return jnp.minimum(state._progress().t, self.window)

    def _is_sound(self, state: ForgetfulState) -> Array:
        window: Window = state.memory
        is_own = (window.length == self.window) & (window.length < self._room)
        return is_own & (window.filled <= window.places)


@final
@pytree
class Discounted(_Forgetful):
    """What `discounted` returns."""

    discount: ArrayLike = setting(low=0, high=1, open_low=True, from_high=True, what="the discount")

    def check(self, arms: Arms, horizon: int) -> None:
        super().check(arms, horizon)
        self._check_precision(horizon)

    def _check_precision(self, rounds: int) -> None:
        if is_traced(self.discount) or jnp.result_type(float) == jnp.float64:
            return
        if rounds > _FLOAT32_MEMORY and 0 < (1 - np.asarray(self.discount)) * _FLOAT32_MEMORY < 1:
            raise too_fine(f"the discount is within 1/{_FLOAT32_MEMORY:,} of 1")

    def _check_step(self, state: ForgetfulState, arm: int, reward: float) -> None:
        super()._check_step(state, arm, reward)
        self._check_precision(int(state.rounds) + 1)

    def _start(self, statistics: Statistics | Histogram) -> _Learnt:
        return dataclasses.replace(statistics, pulls=statistics.pulls.astype(float)), None

    def _learn(
        self, state: ForgetfulState, arm: Array, reward: Array, arrived: Array, opens_round: Array
    ) -> _Learnt:
        factor = jnp.where(opens_round, self.discount, 1).astype(float)
        return state.statistics._discounted(arm, reward, factor), None

    def _age(self, state: ForgetfulState) -> Array:
        # The discounted count of the rounds played: the total count, if each gave one reward.
        age, discount = total(state.statistics.pulls), jnp.asarray(self.discount, float)
        if state.clock is not None:
            t = state.clock[0]
            series = jnp.where(discount < 1, -jnp.expm1(t * jnp.log(discount)) / (1 - discount), t)
            age = jnp.where((state.rounds == t) & (state.statistics.t == t), age, series)
        return jnp.maximum(age, 1)

    def _is_sound(self, state: ForgetfulState) -> Array:
        return jnp.greater(self.discount, 0) & jnp.less_equal(self.discount, 1)


@final
@pytree
class Restarting(_Forgetful):
    """What `restarting` returns. Its memory is the test's sums, the episode, and its start."""

    select_several = None

    def check(self, arms: Arms, horizon: int) -> None:
        if not is_traced(arms.support) and not all(map(math.isfinite, arms.support)):
            raise InputError("the GLR test needs bounded rewards: use a window or a discount")
        require_rewards_in(arms, 0, 1, self._requirements().who)
        super().check(arms, horizon)

    def _requirements(self) -> live.Requirements:
        return live.Requirements("the Bernoulli GLR test", 0, 1)

    def _start(self, statistics: Statistics | Histogram) -> _Learnt:
        # A level for each doubling of the pulls, up to the longest run that the dtype serves.
        levels = 31 if jnp.result_type(float) == jnp.float64 else 20
        return statistics, (jnp.zeros((levels, statistics.arms)), jnp.int32(1), jnp.int32(0))

    def _learn(
        self, state: ForgetfulState, arm: Array, reward: Array, arrived: Array, opens_round: Array
    ) -> _Learnt:
        (sums, episode, start), after = state.memory, state.statistics._added(arm, reward)
        n = entry(after.pulls, arm)
        sums, ratio = strongest_split(sums, arm, n, entry(after.total, arm))
        has_changed = ratio > 1.5 * jnp.log(n.astype(float)) + jnp.log(after.horizon) / 2
        restarted = episode + 1, state.rounds + opens_round
        memory = sums, *select(has_changed, restarted, (episode, start))
        memory = memory if arrived is True else marked(arrived, memory, state.memory)
        return after._cleared(has_changed), memory

    def _age(self, state: ForgetfulState) -> Array:
        return jnp.maximum(state._progress().t - state.memory[2], 1)

    def _pulls_ever(self, pulls: Array) -> None:
        """A restart owes each arm a first pull again."""

    def _forced(self, state: ForgetfulState) -> Array:
        arms, horizon = len(state.seen), state.statistics.horizon.astype(float)
        share = jnp.sqrt(state.memory[1] * arms * jnp.log(horizon) / horizon)
        period = jnp.clip(jnp.floor(arms / share), arms + 1, 2**30)
        # An integer division is not vectorised, and this one is exact.
        t = state._progress().t.astype(float)
        turn = (t - period * jnp.floor((t + 0.5) / period)).astype(jnp.int32) - 1
        return jnp.where(turn < arms, turn, -1)


def forgets(policy: AnyPolicy) -> bool:
    """Say whether the policy, or one that it wraps, has a window, a discount or restarts."""
    return any(isinstance(x, _Forgetful) for x in layers_of_policy(policy))


def sized_for(policy: Policy, rewards_per_round: int) -> Policy:
    """Give any window in the policy room for so many rewards from each round."""

    def is_window(part: object) -> bool:
        return isinstance(part, SlidingWindow)

    def sized(window: SlidingWindow) -> SlidingWindow:
        assign(window := copy.copy(window), plays=rewards_per_round)
        return window

    return jax.tree.map(lambda x: sized(x) if is_window(x) else x, policy, is_leaf=is_window)


def _around(policy: AnyPolicy, wrap: Callable[[ScoringPolicy], Policy]) -> Policy:
    """Wrap the policy. Any rescaling stays outside, so that what is kept is in [0, 1]."""
    if isinstance(policy, Rescaled):
        return dataclasses.replace(policy, policy=_around(policy.policy, wrap))
    name = type(policy).__name__
    if not isinstance(policy, ScoringPolicy):
        raise InputError(
            f"only an index policy or Thompson sampling can forget, and only in one way, not {name}"
        )
    for method in ("init", "update", "at_round", "select_with_state", "for_horizon"):
        if overrides(policy, ScoringPolicy, method):
            raise InputError(f"{name} cannot forget, since forgetting would replace its {method}")
    return wrap(policy)


def sliding_window(
    policy: AnyPolicy, window: ArrayLike, longest: int | None = None, plays: int = 1
) -> Policy:
    """The policy, shown only the rewards of the last `window` rounds that have been heard from.

    An arm that has no reward among them has an infinite index, and g sees min(t, window) as t.

    Args:
        policy: An index policy, or Thompson sampling.
        window: A whole number, from 1 to 100,000.
        longest: A bound on the window, which is needed only if that is traced.
        plays: In live use, the most rewards that `update_round` will be given at once.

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
    if not is_traced(window):
        longest = max(whole_number(window, "the window", 1, ring.LONGEST), longest or 1)
    if longest is None:
        raise InputError("a traced window needs a bound that fixes the shapes: give longest=")
    room = ring.room_for(whole_number(longest, "longest", 1, ring.LONGEST))
    return _around(policy, lambda inner: SlidingWindow(inner, window, plays, room))


def discounted(policy: AnyPolicy, discount: ArrayLike) -> Policy:
    """The policy, with every count and sum multiplied by `discount` for each round heard from.

    g sees 1 + discount + ... + discount^(t - 1) as t. An arm whose count has fallen below 1e-12
    has nothing remembered, and so has an infinite index.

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
    return _around(policy, lambda inner: Discounted(inner, discount))


def restarting(policy: AnyPolicy) -> Policy:
    """The policy, started again whenever the Bernoulli GLR test finds a change in an arm.

    After each pull, that arm's n rewards since the last restart are split after the first s. With a
    the mean of those, b of the rest and c of all, every arm restarts if

        s kl(a, c) + (n - s) kl(b, c) > log(n^1.5 sqrt(T)),

    where s runs over the last two multiples of each power of two. In episode k, with
    P = max(floor(sqrt(K T / (k log T))), K + 1), the rounds t with t mod P in 1..K pull that arm.
    g sees the rounds since the pull whose reward caused the last restart as t.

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
