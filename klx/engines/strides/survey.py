"""The survey: each lane's choice, and a certificate for the rounds that follow it.

For a kl index, one solve of each arm serves both. A score is concave in g, so its tangent bounds a
rival from above. It falls no faster than a square root does, and 2 - 2 sqrt(1 - h) <= h (1 + h),
which bounds the leader from below when its radius shrinks by the share h. Any other index is
bounded over a box.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from klx._kernels.intervals import Interval
from klx._kernels.jaxprs import vmap_last
from klx._kernels.lanes import one_hot, pick, settled
from klx._kernels.over_arms import argmax_by_word, largest
from klx._numerics import Sum, select
from klx.engines import one_solve
from klx.engines.block import Block
from klx.engines.boxes import Box, certify_box, reads_variance
from klx.engines.certificate import certificate
from klx.engines.counts import Counts, Runs, Squares, in_first_lane
from klx.policies.indexed import IndexPolicy
from klx.policies.statistics import Statistics

_Value = TypeVar("_Value")
# How far below the leader's sum a box's floor lies: see `certify_box`.
_DEPTH = 1 / 4
# A box costs several rounds, and a rival seldom leads for more than one or two.
_SINGLE_ROUNDS = 2


class Survey(NamedTuple):
    """The chosen arm of each lane. It is pulled once, and again while it is certain to be.

    `certify(rewards, reach, longest)` is given the range of its next rewards, the `reach` of the
    last box, and a limit to the window. Here a window counts the chosen pull too.
    """

    arm: Array  # -1 if a NaN leaves no choice
    certify: Callable[[Interval, Array, Array], Box]


class ByFloor(one_solve.Indexed):
    """Runs of a kl index. `reach` is the longest window to try: it shrinks before a jump of g."""

    rounds_until = one_solve.rounds_until

    def first_reach(self) -> Array:
        return jnp.full(self.block.lanes, jnp.inf)

    def single_rounds(self, now: Counts, stop: Array) -> Counts:
        return now

    def survey(self, now: Counts) -> Survey:
        family, totals, n = self.policy.family, now.sums.total, now.pulls.astype(float)
        g = settled(self.g(now.t, now.pulls))
        scores, slopes = map(settled, family.score_series(totals, n, g, 1))
        chosen = settled(argmax_by_word(scores, self.tie_word(now.t)))
        arm = jnp.maximum(chosen, 0)
        pulls, total, score, slope = (pick(x, arm) for x in (n, totals, scores, slopes))
        own_g, leads = pick(g, arm) if self.by_arm else g, one_hot(arm, self.arms)

        def of_rivals(values: Array) -> Array:
            return largest(jnp.where(leads, -jnp.inf, values))

        def certify(_: Interval, reach: Array, longest: Array) -> Box:
            # Any window is right. This one lets a g like log t use up about half of the lead.
            drift = slope / pulls + of_rivals(slopes) / (4 * now.t.astype(float))
            window = jnp.floor((score - of_rivals(scores)) / (2 * drift))
            longest = jnp.minimum(reach, longest)
            window = settled(jnp.where(window < longest, jnp.maximum(window, 1), longest))

            high = settled(self.g_range(now.t, window, n).high)
            growth = jnp.where(high <= g, 0, (high - g) / g)
            rival = of_rivals(jnp.where(growth <= 1, scores + slopes * growth, jnp.inf))
            low = settled(self.g_range(now.t, window, Interval(pulls, pulls + window)).low)
            loss = 1 - jnp.where(low >= own_g, 1, low / own_g) * pulls / (pulls + window)
            own = jnp.where(own_g < jnp.inf, score - slope * loss * (1 + loss), jnp.nan)

            eps = float(jnp.finfo(own.dtype).eps)
            own, rival = (
                family.upper_at_score(x * (1 + side * 4 * eps * jnp.sign(x)))
                for x, side in ((settled(own), -1), (settled(rival), 1))
            )
            shifted = bool(family.shifted_upper)
            floor = settled(certificate(total / pulls, own, rival, 8 * eps, shifted).floor)
            in_vain = (floor == jnp.inf) & (window > 4)
            return Box(window, floor, jnp.where(in_vain, jnp.floor(window / 4), 2 * reach))

        return Survey(chosen, certify)


class ByBox(Runs):
    """Runs of any index policy. Each arm has a `reach`, from the last time that it led."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        policy = in_first_lane(block.policy, block.policy_axes)
        assert isinstance(policy, IndexPolicy)
        self.has_squares = not self.is_binary and reads_variance(policy, self.arms)

    def first_reach(self) -> Array:
        return jnp.zeros((self.arms, self.block.lanes))

    def survey(self, now: Counts) -> Survey:
        chosen = self._choose(now)
        arm = jnp.maximum(chosen, 0)

        def certify(rewards: Interval, reach: Array, longest: Array) -> Box:
            rewards = Interval(*(jnp.broadcast_to(end, arm.shape) for end in rewards))
            given = arm, rewards, pick(reach, arm), jnp.maximum(longest - 1, 1)
            box = self._each(functools.partial(certify_box, depth=_DEPTH), now, *given)
            reach = jnp.where(one_hot(arm, self.arms), settled(box.reach), reach)
            return Box(settled(jnp.minimum(box.window + 1, longest)), settled(box.floor), reach)

        return Survey(chosen, certify)

    def rounds_until(self, now: Counts, stop: Array) -> Counts:
        """Play all the lanes, whose clocks agree, until `stop`."""
        return lax.while_loop(lambda x: x.t < stop, lambda x: self.pull(x, self._choose(x))[0], now)

    def single_rounds(self, now: Counts, stop: Array) -> Counts:
        """Play the rounds that come before each survey, in the lanes that are short of `stop`."""

        def one(_: Array, now: Counts) -> Counts:
            return select(now.t < stop, self.pull(now, self._choose(now))[0], now)

        return lax.fori_loop(0, _SINGLE_ROUNDS, one, now)

    def _choose(self, now: Counts) -> Array:
        scores = self._each(lambda policy, state: policy._scores(state, None), now)
        arm = argmax_by_word(scores, self.tie_word(now.t))
        return settled(jnp.where(now.t < self.arms, now.t, arm))

    def _each(self, function: Callable[..., _Value], now: Counts, *more: object) -> _Value:
        """`function(policy, statistics, *more)` in each lane."""

        def of_run(
            policy: IndexPolicy,
            t: Array,
            pulls: Array,
            sums: Sum,
            squares: Squares | None,
            *more: object,
        ) -> _Value:
            # Rewards of 0 or 1 are their own squares, and no other index here reads the variance.
            squares = squares or Squares(jnp.zeros(self.arms), sums)
            return function(policy, Statistics(t, self.block.horizon, pulls, sums, *squares), *more)

        axes = self.block.policy_axes, -1 if now.t.ndim else None, *[-1] * (3 + len(more))
        return vmap_last(of_run, *axes)(
            self.block.policy, now.t, now.pulls, now.sums, now.squares, *more
        )


Striding = ByFloor | ByBox
