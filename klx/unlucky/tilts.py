"""The ways in which a run is made unlucky, and the likelihood ratio of their mixture.

A *tilt* draws the first L rewards of some of the best arms from laws with lower means: the chance
of a reward x is multiplied by exp(θ (x - origin) - ψ(θ)), with θ < 0. Some tilts also lift a worse
arm, with θ > 0. Any θ gives an estimate with no bias, so these choices need only be roughly right.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from klx._checks import Floats
from klx._numerics import tolerant
from klx.arms.base import Arms, has_own_gaps, values_of

# The arms that may be tilted, from the best down; the sets of them that are lowered together; and
# the arms that are lifted, one at a time, to meet the first of those sets.
_MOST_ARMS, _MOST_SETS, _MOST_LIFTED = 9, 3, 3
# The importance of all the tilts that lift an arm, beside 1 for the first set alone.
_LIFTED_IMPORTANCE = 0.4
# An arm is lifted by at most this θ σ. At 1, an exponential law would have no mean.
_STEEPEST_LIFT = 0.9
# The cost of a tilt is L kl(tilted law, own law), about -log of the chance of such a start.
# Plain runs meet starts that cost less than the first, and those that cost log T plus the second
# are too rare to matter.
_LEAST_COST, _SPARE_COST = 2.0, 4.0
# An arm that is left after L pulls costs about T / L times the usual regret, so longer tilts than
# this share of the horizon gain nothing.
_LONGEST_SHARE = 1 / 16
# The values of log(-θ σ) at which a law is looked at, where σ is its standard deviation.
_LADDER = np.r_[np.arange(-14, 8, 0.5), np.arange(8, 36, 1.5)]


class Tilts(NamedTuple):
    """A mixture of tilts. Each has a set of arms, a length, and one of several depths."""

    arms: Array  # (tilted arms,)
    origin: Array  # (tilted arms,)
    theta: Array  # (tilted arms, sets, lengths, depths); 0 for an arm that is not in the set
    cumulant: Array  # ψ(θ), of the same shape
    share: Array  # (sets, lengths, depths); all 0 if no start can mislead a policy

    @property
    def longest(self) -> Array:
        """(tilted arms,), the length of each one's longest tilt, or 0."""
        return jnp.max(lengths_of(self.share.shape[1]) * (self.theta != 0).any((1, 3)), 1)

    def pick(self, position: Array, arms: int) -> tuple[Array, Array]:
        """Turn a uniform position into a tilt's length and θ, each with the chance of its share."""
        which, length, depth = place_of(self.share, position)
        theta = jnp.zeros(arms).at[self.arms].set(self.theta[:, which, length, depth])
        return lengths_of(self.share.shape[1])[length] * self.share.any(), theta

    @tolerant
    def likelihood_ratio(self, totals: Array, counts: Array) -> Array:
        """Give the mixture's likelihood of a run's rewards, over their natural likelihood.

        `totals` has the sum of each tilted arm's first rewards, for each length, and `counts` has
        how many those are. Both are (tilted arms, lengths).
        """
        totals, counts = totals[:, None, :, None], counts[:, None, :, None]
        excess = totals - counts * self.origin[:, None, None, None]
        logs = (self.theta * excess - counts * self.cumulant).sum(0)
        return jnp.where(self.share > 0, self.share * jnp.exp(logs), 0).sum()


def place_of(shares: Array, position: Array) -> tuple[Array, ...]:
    """Give the index at a position in (0, 1), where each entry takes up its share of the whole."""
    ends = shares.ravel().cumsum()
    place = jnp.minimum((ends <= position * ends[-1]).sum(), (ends < ends[-1]).sum())
    return jnp.unravel_index(place, shares.shape)


def is_worth_tilting(cost: Array, length: Floats, horizon: Array) -> Array:
    """Say whether a start is too rare for plain runs, and can yet add to a mean regret."""
    is_short = length <= jnp.maximum(horizon * _LONGEST_SHARE, 4)
    return (cost >= _LEAST_COST) & (cost <= jnp.log(horizon) + _SPARE_COST) & is_short


def lengths_of(count: int) -> Array:
    """Give so many lengths of a tilt: 1, 2, 4 and so on."""
    return jnp.asarray(2.0 ** np.arange(count))


@tolerant
def tilts_of(law: Arms, horizon: Array, plays: int, grid: tuple[int, int]) -> Tilts:
    """Choose the tilts for arms that have `cumulant` and `tilted`, of which a round plays some."""
    arms, members, lifted, bars, importance = sets_of(
        values_of(law), plays, _MOST_ARMS, _MOST_LIFTED
    )
    lengths, sizes = lengths_of(grid[0]), (members | lifted).sum(0)
    log_theta, means, kl = (x[:, arms].T for x in ladder(law, -1, _LADDER))

    def span(log_theta: Array, means: Array, kl: Array, bar: Array, size: Array) -> Array:
        """Give log(-θ), and the cost, of an arm's mildest and deepest tilts of each length."""
        misleads = jnp.interp(-bar, -means, kl, right=jnp.inf)
        least = jnp.maximum(_LEAST_COST / size / lengths, misleads)
        # Where the law has a least reward, the deepest tilt pays nothing else nine times in ten.
        most = jnp.minimum((jnp.log(horizon) + _SPARE_COST) / size, lengths * kl[-1] - 0.1)
        ends = jnp.stack([least, most / lengths])
        return jnp.stack([jnp.interp(jnp.log(ends), jnp.log(kl), log_theta), ends * lengths])

    of_sets = jax.vmap(span, (None, None, None, 0, 0), 2)
    ends, costs = jax.vmap(of_sets, (0, 0, 0, None, None), 2)(log_theta, means, kl, bars, sizes)

    # A length's share is the standard deviations that its tilts span, for its least able arm.
    width = jnp.sqrt(2 * jnp.maximum(costs[1], 0)) - jnp.sqrt(2 * costs[0])
    width = jnp.where(members[..., None], width, jnp.inf).min(0)
    is_used = (width >= 0) & (lengths <= jnp.maximum(horizon * _LONGEST_SHARE, 4))
    share = jnp.where(is_used, importance[:, None] * (width + 0.5), 0)
    share = (share / jnp.maximum(share.sum(), 1e-30) / grid[1])[..., None].repeat(grid[1], -1)

    steps = (np.arange(grid[1]) + 0.5) / grid[1]
    theta = -jnp.exp(ends[0, ..., None] + (ends[1] - ends[0])[..., None] * steps)
    theta = jnp.where(members[..., None, None] & (share > 0), theta, 0)
    steepest = jnp.where(law.variances > 0, _STEEPEST_LIFT * law.variances**-0.5, 0)[arms]
    lift = jnp.minimum(-theta.sum(0), steepest[:, None, None, None])
    theta = jnp.where(lifted[..., None, None], lift, theta)
    # From the least reward, a steep tilt's two terms do not cancel.
    origin = jnp.where(law.support[0] > -math.inf, law.support[0], law.means)

    def cumulant(theta: Array) -> Array:
        of_all = jnp.zeros((grid[1], len(law))).at[:, arms].set(theta)
        return jnp.asarray(law.cumulant(of_all, origin))[:, arms]

    # One length at a time, since a law may have very many values.
    rows = lax.map(cumulant, jnp.moveaxis(theta, 0, -1).reshape(-1, grid[1], len(arms)))
    cumulants = jnp.moveaxis(rows.reshape(*share.shape, -1), -1, 0)
    is_tilted = (theta != 0) & jnp.isfinite(cumulants)
    theta, cumulants = (jnp.where(is_tilted, x, 0) for x in (theta, cumulants))
    return Tilts(arms, origin[arms], theta, cumulants, share)


class _Sets(NamedTuple):
    """The sets of arms that are tilted together."""

    arms: Array  # (tilted arms,), from the best down
    lowered: Array  # (tilted arms, sets)
    lifted: Array  # (tilted arms, sets)
    bar: Array  # (sets,), the mean that the lowered arms must fall below
    importance: Array  # (sets,)


def sets_of(means: Floats, plays: int, most_arms: int, most_lifted: int) -> _Sets:
    """Choose the sets of arms whose loss together would cost most, beside how rare it is.

    A policy settles on a worse arm only if all the arms above that one look worse still. So a set
    runs from the last arm that should be played down to any other; or, with several plays, it is
    one better arm alone. A policy that commits to an arm also errs if the two meet half way.
    """
    top = max(plays - most_arms // 2, 0)
    ranks = np.arange(top, min(top + most_arms, len(means)))
    ordered, arms = lax.top_k(means, ranks[-1] + 1)
    # If all the arms are played, no set has any importance.
    firsts = np.minimum(ranks[:-1], plays - 1)
    lasts = np.maximum(ranks[:-1], plays - 1)
    nexts = jnp.minimum(lasts + 1, ranks[-1])
    # It is near 1 if the set's arms nearly tie, and 0 if the last of them ties with the next.
    step, drop = ordered[lasts] - ordered[nexts], ordered[firsts] - ordered[nexts]
    ties = jnp.where(step > 0, step / drop, 0)
    importance, chosen = lax.top_k(ties**2, min(_MOST_SETS, len(ties)))
    lowered = jnp.asarray((ranks[:, None] >= firsts) & (ranks[:, None] <= ranks[:-1]))[:, chosen]

    first, rivals = chosen[0], nexts[chosen[0]] + np.arange(min(most_lifted, len(ties)))
    gaps = ordered[jnp.asarray(lasts)[first]] - ordered.at[rivals].get(mode="clip")
    closeness = jnp.where((gaps > 0) & (rivals <= ranks[-1]), step[first] / gaps, 0) ** 4
    meetings = ordered[jnp.asarray(lasts)[first]] - gaps / (lowered[:, 0].sum() + 1)
    return _Sets(
        arms[ranks],
        jnp.hstack([lowered, lowered[:, :1].repeat(len(rivals), 1)]),
        jnp.hstack([jnp.zeros_like(lowered), ranks[:, None] == rivals]),
        jnp.hstack([ordered[nexts[chosen]], meetings]),
        jnp.hstack([importance, _LIFTED_IMPORTANCE * closeness / jnp.maximum(closeness.sum(), 1)]),
    )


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
