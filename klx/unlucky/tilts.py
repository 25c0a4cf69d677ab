"""The ways in which a run is made unlucky, and the likelihood ratio of their mixture.

A *tilt* draws the first L rewards of some of the best arms from laws with lower means: the chance
of a reward x is multiplied by exp(θ (x - origin) - ψ(θ)), with θ < 0. Some tilts also lift a worse
arm, with θ > 0. Any θ gives an estimate with no bias, so these choices need only be roughly right.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import Floats, is_traced
from klx._numerics import tolerant
from klx._pytree import pytree, static
from klx.arms.base import Arms, has_own_gaps, values_of

# The arms that may be lowered, from the best down, and the sets of them that are lowered together.
_MOST_LOWERED, _MOST_SETS = 8, 3
# The importance of all the tilts that lift an arm, beside that of the first set alone.
_LIFTED_IMPORTANCE = 0.4
# The cost of a tilt is L kl(tilted law, own law), about -log of the chance of such a start.
# Plain runs meet starts that cost less than the first, and those that cost log T plus the second
# are too rare to matter.
_LEAST_COST, _SPARE_COST = 2.0, 4.0
# An arm that is left after L pulls costs about T / L times the usual regret, so longer tilts than
# this share of the horizon gain nothing.
_LONGEST_SHARE = 1 / 16
# The values of log|θ σ| at which a law is looked at, where σ is its standard deviation. They avoid
# 0, where rounding would decide whether a lifted exponential law has a mean.
_LADDER = np.r_[np.arange(-14, 0, 0.5), -0.001, np.arange(0.5, 8, 0.5), np.arange(8, 36, 1.5)]


@pytree
class Grid:
    """The lengths of the tilts for a horizon, and how many depths and best arms they have."""

    horizon: ArrayLike
    lengths: Floats
    depths: int = static()
    arms: int = static()

    @classmethod
    def of_rounds(cls, horizon: ArrayLike) -> "Grid":
        """Give the lengths 1, 2, 3, 4, 6, 8, 12, ... in eights, so that few programs serve all."""
        lengths = np.union1d(2.0 ** np.arange(17), 3 * 2.0 ** np.arange(15))
        if not is_traced(horizon):
            horizon = float(np.asarray(horizon))
            lengths = lengths[: 8 + 8 * (lengths[8::8] <= horizon * _LONGEST_SHARE).sum()]
        return cls(horizon, lengths, depths=8, arms=64)

    def is_short(self, length: Floats) -> Array:
        return jnp.maximum(self.horizon * _LONGEST_SHARE, 4) >= length

    @property
    def most_cost(self) -> Array:
        return jnp.log(self.horizon) + _SPARE_COST

    def depths_between(self, least: Array, most: Array) -> Array:
        steps = (np.arange(self.depths) + 0.5) / self.depths
        return least[..., None] + (most - least)[..., None] * steps


class Tilts(NamedTuple):
    """A mixture of tilts. Each has a set of arms, a length, and one of several depths.

    With the last set, one arm is also lifted. So `share` has a row for each of the other sets, and
    then one for each arm.
    """

    lengths: Array
    arms: Array  # (arms,), from the best down
    origin: Array  # (arms,)
    theta: Array  # (arms, sets + 1, lengths, depths): 0 for an arm outside a set; last, the lifts
    cumulant: Array  # ψ(θ), of the same shape
    share: Array  # (sets - 1 + arms, lengths, depths); all 0 if no start can mislead a policy

    @property
    def longest(self) -> Array:
        """(arms,), the length of each one's longest tilt, or 0."""
        return jnp.max(self.lengths * (self.theta != 0).any((1, 3)), 1)

    def pick(self, position: Array, arms: int) -> tuple[Array, Array]:
        """Turn a uniform position into a tilt's length and θ, each with the chance of its share."""
        row, length, depth = place_of(self.share, position)
        theta, last = self.theta[:, :, length, depth], self.theta.shape[1] - 2
        is_lifted = jnp.arange(len(self.arms)) == row - last
        theta = theta[:, jnp.minimum(row, last)] + is_lifted * theta[:, -1]
        length = self.lengths[length] * self.share.any()
        return length, jnp.zeros(arms).at[self.arms].set(theta)

    @tolerant
    def likelihood_ratio(self, totals: Array, counts: Array) -> Array:
        """Give the mixture's likelihood of a run's rewards, over their natural likelihood.

        `totals` has the sum of each arm's first rewards, for each length, and `counts` has how many
        those are. Both are (arms, lengths).
        """
        totals, counts = totals[:, None, :, None], counts[:, None, :, None]
        excess = totals - counts * self.origin[:, None, None, None]
        logs = self.theta * excess - counts * self.cumulant
        lowered = logs[:_MOST_LOWERED, :-1].sum(0)
        logs = jnp.concatenate([lowered[:-1], lowered[-1] + logs[:, -1]])
        return jnp.where(self.share > 0, self.share * jnp.exp(logs), 0).sum()


def place_of(shares: Array, position: Array) -> tuple[Array, ...]:
    """Give the index at a position in (0, 1), where each entry takes up its share of the whole."""
    ends = shares.ravel().cumsum()
    place = jnp.minimum((ends <= position * ends[-1]).sum(), (ends < ends[-1]).sum())
    return jnp.unravel_index(place, shares.shape)


def is_worth_tilting(cost: Array, length: Floats, grid: Grid) -> Array:
    """Say whether a start is too rare for plain runs, and can yet add to a mean regret."""
    return (cost >= _LEAST_COST) & (cost <= grid.most_cost) & grid.is_short(length)


@tolerant
def tilts_of(law: Arms, plays: int, grid: Grid) -> Tilts:
    """Choose the tilts for arms that have `cumulant` and `tilted`, of which a round plays some."""
    sets = sets_of(values_of(law), plays, _MOST_LOWERED, grid.arms)
    down, up = (_Ladder(*(x[:, sets.arms].T for x in ladder(law, i, _LADDER))) for i in (-1, 1))
    theta, share = _lowering(sets, down, grid)
    meeting_theta, meeting_share = _meeting(sets, down, up, grid)
    arms, theta = sets.arms, jnp.hstack([theta, meeting_theta])
    share = jnp.concatenate([share, meeting_share])
    share /= jnp.maximum(share.sum(), 1e-30)
    # From the least reward, a steep tilt's two terms do not cancel.
    origin = jnp.where(law.support[0] > -math.inf, law.support[0], law.means)

    def cumulant(theta: Array) -> Array:
        of_all = jnp.zeros((grid.depths, len(law))).at[:, arms].set(theta)
        return jnp.asarray(law.cumulant(of_all, origin))[:, arms]

    # One length at a time, since a law may have very many values.
    rows = lax.map(cumulant, jnp.moveaxis(theta, 0, -1).reshape(-1, grid.depths, len(arms)))
    cumulants = jnp.moveaxis(rows.reshape(*theta.shape[1:], -1), -1, 0)
    is_tilted = (theta != 0) & jnp.isfinite(cumulants)
    theta, cumulants = (jnp.where(is_tilted, x, 0) for x in (theta, cumulants))
    return Tilts(jnp.asarray(grid.lengths, float), arms, origin[arms], theta, cumulants, share)


class _Sets(NamedTuple):
    """The sets of arms that are lowered together."""

    arms: Array  # (arms,), from the best down
    members: Array  # (arms, sets)
    bar: Array  # (sets,), the mean that the members must fall below
    importance: Array  # (sets,)
    is_worse: Array  # (arms,), whether it is at or below the first set's bar


def sets_of(means: Floats, plays: int, most_lowered: int, most_arms: int) -> _Sets:
    """Choose the sets of arms whose loss together would cost most, beside how rare it is.

    A policy settles on a worse arm only if all the arms above that one look worse still. So a set
    runs from the last arm that should be played down to any other; or, with several plays, it is
    one better arm alone.
    """
    top = max(plays - most_lowered // 2, 0)
    ranks = np.arange(top, min(top + most_arms, len(means)))
    ordered, arms = lax.top_k(means, ranks[-1] + 1)
    # If all the arms are played, no set has any importance.
    ends = ranks[:-1][:most_lowered]
    firsts, lasts = np.minimum(ends, plays - 1), np.maximum(ends, plays - 1)
    nexts = jnp.minimum(lasts + 1, ranks[-1])
    # It is near 1 if the set's arms nearly tie, and 0 if the last of them ties with the next.
    step, drop = ordered[lasts] - ordered[nexts], ordered[firsts] - ordered[nexts]
    ties = jnp.where(step > 0, step / drop, 0)
    importance, chosen = lax.top_k(ties**2, min(_MOST_SETS, len(ties)))
    members = jnp.asarray((ranks[:, None] >= firsts) & (ranks[:, None] <= ends))
    bars = ordered[nexts[chosen]]
    return _Sets(arms[ranks], members[:, chosen], bars, importance, ordered[ranks] <= bars[0])


class _Ladder(NamedTuple):
    """What `ladder` gives, with the rungs on the last axis."""

    log_theta: Array
    means: Array
    kl: Array

    def span(self, bar: Array, size: Array | int, grid: Grid) -> tuple[Array, Array]:
        """Give log|θ| of the mildest and the deepest tilts of each length, and that length's share.

        They take the mean below the bar, for one of so many arms. The share is the standard
        deviations that they span, and a little more, times the octaves since the last length.
        """
        lengths = jnp.asarray(grid.lengths, float)
        # It is in units of the gap, since `interp` takes a tiny step for none.
        past = (bar - self.means) / jnp.where(self.means[0] > bar, self.means[0] - bar, 1)
        misleads = jnp.interp(0, past, self.kl, right=jnp.inf)
        # Where the law has a least reward, the deepest tilt pays nothing else nine times in ten.
        deepest = lengths * self.kl[-1] - 0.1
        least = jnp.maximum(_LEAST_COST / size, jnp.minimum(lengths * misleads, deepest))
        most = jnp.minimum(grid.most_cost / size, deepest)
        log_kl = jnp.log(jnp.stack([least, most]) / lengths)
        is_used = (least <= most) & jnp.isfinite(misleads) & grid.is_short(lengths)
        octaves = jnp.diff(jnp.log2(lengths), prepend=-1)
        share = jnp.where(is_used, octaves * (jnp.sqrt(2 * most) - jnp.sqrt(2 * least) + 0.5), 0)
        return jnp.interp(log_kl, jnp.log(self.kl), self.log_theta), share


def _lowering(sets: _Sets, down: _Ladder, grid: Grid) -> tuple[Array, Array]:
    """Give θ and the shares of the tilts that take a set below the next arm."""

    def of_set(members: Array, bar: Array, importance: Array) -> tuple[Array, Array]:
        lowered = _Ladder(*(x[:_MOST_LOWERED] for x in down))
        ends, shares = jax.vmap(lambda x: x.span(bar, members.sum(), grid))(lowered)
        # A length's share is that of the set's least able arm.
        share = importance * jnp.where(members[:, None], shares, jnp.inf).min(0)
        theta = -jnp.exp(grid.depths_between(ends[:, 0], ends[:, 1]))
        return jnp.where((members[:, None] & (share > 0))[..., None], theta, 0), share

    theta, share = jax.vmap(of_set, (1, 0, 0), (1, 0))(
        sets.members[:_MOST_LOWERED], sets.bar, sets.importance
    )
    theta = jnp.zeros((len(sets.arms), *theta.shape[1:])).at[:_MOST_LOWERED].set(theta)
    return theta, (share / grid.depths)[..., None].repeat(grid.depths, -1)


def _meeting(sets: _Sets, down: _Ladder, up: _Ladder, grid: Grid) -> tuple[Array, Array]:
    """Give θ and the shares of the tilts that lower the first set, and lift any one arm to meet it.

    That is how a policy that commits to an arm goes wrong. In the likeliest such start the θ sum to
    0, so the arm that varies most moves most.
    """
    members = sets.members[:, 0]
    axis, size = down.log_theta[members.argmax()], members.sum()

    def along(rungs: _Ladder, log_theta: Array) -> Iterator[Array]:
        for x in rungs[1:]:
            finite = jnp.nan_to_num(x, nan=1e30, posinf=1e30)
            yield jax.vmap(jnp.interp, (None, 0, 0))(log_theta, rungs.log_theta, finite)

    (falling, lowered_kl), (rising, lifted_kl) = along(down, axis), along(up, axis + jnp.log(size))
    leads = falling.max(0, where=members[:, None], initial=-jnp.inf) - rising
    costs = lowered_kl.sum(0, where=members[:, None]) + lifted_kl
    ends, shares = jax.vmap(lambda *x: _Ladder(axis, *x).span(jnp.zeros(()), 1, grid))(leads, costs)
    is_used = sets.is_worse[:, None] & (shares > 0) & (sets.importance[0] > 0)

    # The arms share one set of depths, and each takes those that lie in its own span.
    least = ends[:, 0].min(0, where=is_used, initial=axis[-1])
    most = ends[:, 1].max(0, where=is_used, initial=axis[0])
    depths, slack = grid.depths_between(least, most), ((most - least) / grid.depths + 1e-3)[:, None]
    is_taken = (depths >= ends[:, 0, :, None] - slack) & (depths <= ends[:, 1, :, None] + slack)
    is_taken &= is_used[..., None]
    shares *= _LIFTED_IMPORTANCE * sets.importance[0] / jnp.maximum(is_used.sum(0), 1)
    lowered = jnp.where(members[:, None, None] & is_taken.any(0), -jnp.exp(depths), 0)
    theta = jnp.stack([lowered, jnp.where(is_taken, size * jnp.exp(depths), 0)], 1)
    return theta, jnp.where(is_taken, (shares / is_taken.sum(-1))[..., None], 0)


@tolerant
def ladder(law: Arms, side: int, rungs: Floats) -> tuple[Array, Array, Array]:
    """Give log|θ|, the tilted value and the kl to the own law, each (rungs, arms).

    θ has the sign of `side`, and log|θ σ| takes the values of `rungs`, which rise. Where the law
    has no such tilt, the kl is not finite.
    """
    spread = jnp.sqrt(jnp.where(law.variances > 0, law.variances, 1))
    log_theta = jnp.asarray(rungs)[:, None] - jnp.log(spread)

    def moving(read: Callable[[Arms], Floats]) -> Array:
        tilted = lax.map(lambda x: read(law.tilted(side * jnp.exp(x))), log_theta, batch_size=9)
        return side * lax.cummax(jnp.maximum(side * tilted, side * read(law)))

    means = moving(lambda arms: arms.means)
    # The kl is the integral of θ d(mean). Unlike θ mean - ψ, that keeps its digits at both ends.
    middles = side * jnp.exp((log_theta[1:] + log_theta[:-1]) / 2)
    kl = jnp.concatenate([0 * means[:1], middles * (means[1:] - means[:-1])]).cumsum(0)
    return log_theta, moving(values_of) if has_own_gaps(law) else means, kl + 1e-20
