"""The mixture from which an unlucky run's start is drawn: tilts, and any narrow starts."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._numerics import Sum, tolerant
from klx.arms import Arms
from klx.arms.laws import tiltable
from klx.arms.scores import scores_of
from klx.engines.block import with_tilt
from klx.engines.problem import Luck
from klx.environments.streams import Start, Streams
from klx.unlucky.narrow import NarrowStarts, can_be_narrow, narrow_starts_of
from klx.unlucky.tilts import Grid, Tilts, tilts_of

_NARROW_SHARE = 0.4


class Mixture(NamedTuple):
    """The unlucky starts of one set of arms."""

    tilts: Tilts
    narrow: NarrowStarts | None

    @classmethod
    def of(cls, arms: Arms, plays: int, grid: Grid) -> "Mixture":
        tilts = tilts_of(cast(Arms, tiltable(arms)), plays, grid)
        return cls(tilts, narrow_starts_of(arms, plays, grid) if can_be_narrow(arms) else None)

    @tolerant
    def draw(
        self, arms: Arms, streams: Streams, position: Array, is_unlucky: Array | bool
    ) -> tuple[Luck, Array]:
        """Give the start at a uniform position, and the likelihood ratio of the run's rewards.

        The luck has no weights yet. Where `is_unlucky` is False itself, no reward is drawn twice.
        """
        share = self._narrow_share()
        length, theta = self.tilts.pick((position - share) / (1 - share), len(arms))
        luck = Luck(length * is_unlucky, theta, jnp.ones(2))
        if self.narrow is not None:
            is_narrow = is_unlucky & (position < share)
            narrowed = self.narrow.pick(position / share, streams)
            narrowed = narrowed._replace(arms=jnp.where(is_narrow, narrowed.arms, -1))
            rewards = jax.vmap(lambda arm, z: scores_of(arms, arm).reward(z))
            start = Start(narrowed.arms, rewards(self.narrow.arms, narrowed.scores))
            length = jnp.where(is_narrow, narrowed.length, luck.length)
            luck = Luck(length, jnp.where(is_narrow, 0, theta), luck.weights, start)

        streams = streams if is_unlucky is False else with_tilt(streams, arms, luck)
        firsts = self.tilts.arms, self.tilts.longest
        totals = lax.map(lambda x: _first_totals(arms, streams, self.tilts.lengths, *x), firsts)
        counts = jnp.broadcast_to(self.tilts.lengths, totals.shape)
        ratio = self.tilts.likelihood_ratio(totals, counts)
        if self.narrow is not None:
            ratio = (1 - share) * ratio + share * self.narrow.likelihood_ratio(
                arms, streams, narrowed
            )
        return luck, ratio

    def _narrow_share(self) -> Array:
        if self.narrow is None:
            return jnp.zeros(())
        return self.narrow.share.any() * jnp.where(self.tilts.share.any(), _NARROW_SHARE, 1)


def _first_totals(
    arms: Arms, streams: Streams, lengths: Array, arm: Array, longest: Array
) -> Array:
    """Sum an arm's first rewards, for each length as far as `longest`."""

    def up_to(total: Sum, ends: Array) -> tuple[Sum, Array]:
        first, stop = jnp.minimum(ends, longest).astype(jnp.int32)
        total = lax.fori_loop(first, stop, lambda k, x: x.add(streams.reward(arms, arm, k)), total)
        return total, total.total

    return lax.scan(up_to, Sum.zeros(()), jnp.c_[jnp.r_[0, lengths[:-1]], lengths])[1]
