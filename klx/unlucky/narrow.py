"""Narrow starts: first rewards that are both low and close together.

They mislead a policy that estimates an arm's variance, and a tilt of the mean seldom gives them.
They are made from the rewards' normal scores, and so serve any law. A narrow start of length L
lowers the mean of L scores by μ, and multiplies their deviations from that mean by s < 1.

An arm is left if its mean plus c standard deviations is below the next arm's mean, whose score is
-g. The likeliest such start has μ = g + c s, and the s that solves (1 + c²) s² + g c s = 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._kernels.sampling import normal
from klx._numerics import tolerant
from klx._random import uniform
from klx.arms.base import Arms, has_own_gaps
from klx.arms.laws import kind_of
from klx.arms.scores import SCORED, scores_of
from klx.environments.streams import Streams
from klx.unlucky.tilts import Grid, is_worth_tilting, place_of, sets_of

# One reward more or less changes a narrow start's chance severalfold, so the lengths are close.
_LENGTHS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24])
_MULTIPLES = 1, 1.7, 3, 6
_MOST_ARMS = 4


class Narrowed(NamedTuple):
    """The scores that a narrow start has given to one run's first rewards."""

    arms: Array  # (narrowed arms,), with -1 for an arm that it leaves alone
    length: Array
    scores: Array  # (narrowed arms, the longest length)


class NarrowStarts(NamedTuple):
    """A mixture of narrow starts. Each has a set of arms, a length, and a multiple c."""

    arms: Array  # (narrowed arms,)
    members: Array  # (narrowed arms, sets)
    shift: Array  # μ, (narrowed arms, sets, multiples); 0 for an arm that is not in the set
    spread: Array  # s, of the same shape; 1 for such an arm
    share: Array  # (sets, lengths, multiples); all 0 if no such start can matter

    @tolerant
    def pick(self, position: Array, streams: Streams) -> Narrowed:
        """Turn a uniform position into a start, each with the chance of its share."""
        which, length, multiple = place_of(self.share, position)
        length = jnp.asarray(_LENGTHS)[length]
        keys = jax.vmap(jax.vmap(streams.for_reward, (None, 0)), (0, None))(self.arms, _places())
        scores = jax.vmap(jax.vmap(normal))(keys)
        mean = scores.mean(1, where=_places() < length, keepdims=True)
        shift, spread = (x[:, which, multiple, None] for x in (self.shift, self.spread))
        arms = jnp.where(self.members[:, which], self.arms, -1)
        return Narrowed(arms, length, mean - shift + spread * (scores - mean))

    @tolerant
    def likelihood_ratio(self, arms: Arms, streams: Streams, narrowed: Narrowed) -> Array:
        """Give the mixture's likelihood of a run's scores, over their natural likelihood."""

        def score(arm: Array, place: Array) -> Array:
            u = uniform(streams.for_luck(), 1 + arm * _LENGTHS[-1] + place)
            return scores_of(arms, arm).of_reward(streams.reward(arms, arm, place), u)

        scores = jax.vmap(jax.vmap(score, (None, 0)), (0, None))(self.arms, _places())
        is_given = (narrowed.arms[:, None] >= 0) & (_places() < narrowed.length)
        scores = jnp.where(is_given, narrowed.scores, scores)
        totals, squares = (x.cumsum(1)[:, None, _LENGTHS - 1, None] for x in (scores, scores**2))
        shift, spread, lengths = self.shift[:, :, None], self.spread[:, :, None], _LENGTHS[:, None]
        logs = (squares - totals**2 / lengths) * (1 - spread**-2) / 2
        logs -= shift * (totals + lengths * shift / 2) + (lengths - 1) * jnp.log(spread)
        return jnp.where(self.share > 0, self.share * jnp.exp(logs.sum(0)), 0).sum()


def can_be_narrow(arms: Arms) -> bool:
    """Say whether these arms, or a prior's draws, have a spread that their mean does not fix."""
    return kind_of(arms) in SCORED and not has_own_gaps(arms)


@tolerant
def narrow_starts_of(law: Arms, plays: int, grid: Grid) -> NarrowStarts:
    """Choose the narrow starts for arms of which a round plays some."""
    sets = sets_of(law.means, plays, _MOST_ARMS, _MOST_ARMS + 1)
    arms, members, c = sets.arms[:-1], sets.members[:-1], jnp.array(_MULTIPLES)
    g = -jax.vmap(lambda arm: scores_of(law, arm).of_reward(sets.bar, jnp.zeros(())))(arms)
    g = g[..., None]
    spread = jnp.where(members[..., None], 2 / (g * c + jnp.sqrt((g * c) ** 2 + 4 + 4 * c**2)), 1)
    shift = jnp.where(members[..., None], g + c * spread, 0)
    of_mean, of_spread = shift**2 / 2, (spread**2 - 1) / 2 - jnp.log(spread)
    lengths = _LENGTHS[:, None]
    costs = lengths * of_mean.sum(0)[:, None] + (lengths - 1) * of_spread.sum(0)[:, None]
    importance = sets.importance[:, None, None] / np.sqrt(lengths)
    share = jnp.where(is_worth_tilting(costs, lengths, grid), importance, 0)
    return NarrowStarts(arms, members, shift, spread, share / jnp.maximum(share.sum(), 1e-30))


def _places() -> Array:
    return jnp.arange(_LENGTHS[-1], dtype=jnp.int32)
