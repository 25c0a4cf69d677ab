"""The certificate for any index: bound the indices over a box of the leader's statistics.

While the leader is pulled, its count, mean and variance, and the time, stay in a box, as long as
its mean stays at or above a floor. If its least index over the box is above every rival's greatest,
it keeps the lead. The floor and the window are guessed from what the last box cost.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from klx._capabilities import overrides
from klx._kernels.intervals import Interval, Value, enclose, is_constant, missing_rule
from klx._kernels.lanes import pick
from klx._kernels.over_arms import is_arm, largest, once, spread
from klx._numerics import Sum
from klx._pytree import pytree
from klx.families import Family
from klx.policies.base import AnyPolicy
from klx.policies.indexed import IndexPolicy
from klx.policies.statistics import Statistics

# A box is sized to use up this share of the lead.
_SHARE = 0.85
# What an index policy must not override, if it is to be a function of `Statistics` and no more.
_STOCK = (
    *("init", "seeded", "update", "_observe", "_empty", "_as_counted"),
    *("select", "select_with_state", "_has_prior", "_first_pull", "_tie_word"),
)


class _Given(NamedTuple):
    """What is worked out from the sums, given apart so that each can have a tight range."""

    n: Value
    mean: Value
    variance: Value
    # The statistics with the leader's mean at each end of its range, and a flag that picks one.
    ends: tuple[Statistics, ...]
    either: Value


@pytree
class _Anywhere(Statistics):
    """Statistics anywhere in a box. A changed copy loses what was given, and works it out."""

    given = None

    n = property(lambda self: self.given.n if self.given else super().n)
    mean = property(lambda self: self.given.mean if self.given else super().mean)
    variance = property(lambda self: self.given.variance if self.given else super().variance)

    def _divergence(self, family: Family) -> Array:
        if not (given := vars(self).get("given")):
            return super()._divergence(family)
        # It is monotone in the leader's mean, and a box of its two arguments would be far wider.
        first, last = (end._divergence(family) for end in given.ends)
        return jnp.where(given.either, first, last)


def _indices(policy: IndexPolicy, state: Statistics, given: _Given | None = None) -> Array:
    if given:
        state = _Anywhere(state.t, state.horizon, state.pulls, *state._moments[1:])
        vars(state)["given"] = given
    return jnp.asarray(policy.indices(state), float)


def why_not_boxed(policy: AnyPolicy, arms: int) -> str:
    """Say why the policy's index cannot be bounded over a box; or return an empty text."""
    if not isinstance(policy, IndexPolicy) or overrides(policy, IndexPolicy, *_STOCK):
        name = type(policy).__name__.lstrip("_")
        return f"only an index of counts, means and variances can be bounded ahead, not {name}"
    step = missing_rule(_bounds_at_start, policy, jnp.zeros(arms))
    return step and f"interval arithmetic has no rule for {step} in the index"


def _bounds_at_start(policy: IndexPolicy, zeros: Array) -> Interval:
    state, zero = Statistics.of_coins(zeros, zeros, 1), zeros[0]
    return _bounds(policy, state, zeros > 0, zero, zero, Interval(zero, zero))


def reads_variance(policy: IndexPolicy, arms: int) -> bool:
    """Say whether the index may depend on the variance."""
    state = Statistics.empty(arms, 1)
    any_value = Interval(state.n, state.n)
    given = _Given(state.n, state.n, any_value, (state, state), jnp.array(False))
    return not is_constant(_indices, policy, _with(state, any_value), given)


def _with(state: Statistics, squares: Interval, **ranges: object) -> Statistics:
    """The statistics with ranges in the place of some arrays."""
    ranges |= {"origin": squares, "squares": jax.tree.map(lambda _: squares, state.squares)}
    return dataclasses.replace(state, **ranges)  # type: ignore[arg-type]


def _bounds(
    policy: IndexPolicy,
    state: Statistics,
    leads: Array,
    window: Array,
    floor: Array,
    rewards: Interval,
) -> Interval:
    """Bound each index while the leader gets up to `window` more rewards in this range."""
    n, total, mean = state.n, state.total, once(state.mean)
    rounding = 8 * jnp.finfo(mean.dtype).eps
    more, floor, least, most = (spread(x, n) for x in (window, floor, *rewards))
    more = jnp.where(leads, more, 0)
    totals = Interval(total + more * jnp.minimum(least, 0), total + more * jnp.maximum(most, 0))
    counts = Interval(n, n + more)

    error = rounding * (abs(mean) + abs(mean - least))
    low = jnp.maximum(floor - error, jnp.minimum(mean, least))
    high = jnp.minimum(
        mean + more / n * jnp.maximum(most - mean, 0) + error, jnp.maximum(mean, most)
    )
    means = Interval(*once([jnp.where(leads, end, mean) for end in (low, high)]))

    # n times the variance never falls, and a reward adds at most its square about the old mean.
    variance, error = state.variance, rounding * state.squares.total
    low = jnp.maximum(n * variance - error, 0) / counts.high
    added = jnp.where(leads, more * jnp.maximum(most - mean, mean - least) ** 2, 0)
    variances = Interval(low, variance + (added + error) / n)

    times = Interval(state.t, state.t + window.astype(state.t.dtype))
    pulls = Interval(state.pulls, state.pulls + more.astype(state.pulls.dtype))
    unknown = Interval(n * jnp.nan, n * jnp.nan)
    sums = jax.tree.unflatten(jax.tree.structure(state.sums), [totals, unknown])
    ends = (Sum(jnp.where(leads, end * n, total), state.sums.error) for end in means)
    states = tuple(dataclasses.replace(state, sums=end) for end in ends)
    given = _Given(counts, means, variances, states, Interval(jnp.array(False), jnp.array(True)))
    box = _with(state, unknown, t=times, pulls=pulls, sums=sums)
    return enclose(_indices, policy, box, given, quotient=(totals, counts, means))


class Box(NamedTuple):
    """The leader is certain for `window` more choices, while its mean is at least the floor."""

    window: Array
    floor: Array  # infinite if nothing is certain
    reach: Array  # the window that would cost a lead of 1, from which the next is guessed


def certify_box(
    policy: IndexPolicy,
    state: Statistics,
    arm: Array,
    rewards: Interval,
    reach: Array,
    longest: Array,
    depth: float,
) -> Box:
    """Guess a box for one run, and certify it. A bad guess costs time, and changes no pull.

    The floor lies `depth` standard deviations of a reward below the leader's sum, for each round.
    """
    leads, n, mean = is_arm(arm, state.n), pick(state.n, arm), pick(state.mean, arm)

    def lead(indices: Array) -> Array:
        return once(pick(indices, arm) - largest(jnp.where(leads, -jnp.inf, indices)))

    now = lead(once(_indices(policy, state)))
    wanted = jnp.minimum(jnp.fmax(_SHARE * now * reach, 1), jnp.minimum(n, longest / depth))
    window = jnp.minimum(jnp.floor(wanted), longest)
    fall = jnp.maximum(mean - rewards.low, 0)
    deviation = jnp.sqrt(fall * jnp.clip(rewards.high - mean, 0, 4 * fall))
    window, floor = once((window, mean - depth * deviation * wanted / n))

    low, high = _bounds(policy, state, leads, window, floor, rewards)
    later = lead(once(jnp.where(leads, low, high)))
    seen = wanted / jnp.maximum(now - later, 0)
    # At a jump of the index the cost says little, so a window that has failed is also cut.
    cut = jnp.fmin(seen, jnp.where(wanted > 2, wanted / (2 * now), seen))
    reach = jnp.where(later > 0, jnp.fmin(seen, jnp.inf), jnp.fmax(cut, 0))
    return Box(window, jnp.where(later > 0, floor, jnp.inf), reach)
