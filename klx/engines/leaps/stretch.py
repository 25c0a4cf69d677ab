"""The leader's pulls between two surveys, drawn many at a time.

If k rewards of 0 would take the leader's mean below its floor, then its next k pulls are certain,
and their sum is one Poisson or gamma draw. A Bernoulli arm goes further: a success cannot lower its
mean, so its pulls are certain up to its k-th failure. A longer block is drawn, and if that holds k
failures, the run stops at the k-th and the rest is forgotten. That is a stopping time, so what
follows it is still independent of the past.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._kernels import sampling
from klx._kernels.lanes import settled
from klx._numerics import select
from klx._random import uniform
from klx.arms.laws import Bernoulli, Law
from klx.engines.certificate import zeros_to_lose
from klx.engines.leaps.binomial import try_binomial
from klx.environments.streams import Streams

# A Bernoulli block is sized to hold fewer than k failures, by this many standard deviations.
_CAUTION = 1.5


class Stretch(NamedTuple):
    """The leader of each run, and its next leap."""

    mean: Array  # the true one, by which leaps are sized
    tilted_mean: Array  # the one from which they are drawn, which differs in an unlucky run
    pulls: Array
    total: Array
    floor: Array
    end: Array  # the pulls at which the window closes
    reserve: Array  # with no more zeros than this to spare, the run asks for a survey
    steps: Array  # the run's draws so far, which number the next
    size: Array  # of the next leap; 0 if there is none
    # After a block that went past the k-th failure, its failures; `size` has its successes.
    overrun: Array
    # On the way back to that failure, the chance that a success came before it. Both are else 0.
    share: Array

    @classmethod
    def empty(cls, lanes: int) -> "Stretch":
        zero: Any = np.zeros(lanes)
        return cls(*[zero] * len(cls._fields))._replace(steps=zero.astype(np.uint32))

    @property
    def moving(self) -> Array:
        return (self.size > 0) & (self.overrun == 0)

    @property
    def over(self) -> Array:
        return self.size == 0

    @property
    def spare(self) -> Array:
        """k. The first pull of a stretch is the survey's own choice, so k is at least 1."""
        return jnp.maximum(zeros_to_lose(self.pulls, self.total, self.floor), 1)


def open_stretch(arms: Law, *known: Array) -> Stretch:
    """A stretch from its fields up to `steps`, with its first leap sized."""
    stretch = Stretch(*known, *[jnp.zeros_like(known[0])] * 3)
    return stretch._replace(size=_size(arms, stretch, stretch.spare))


def leap_once(arms: Law, streams: Streams, now: Stretch) -> Stretch:
    """One draw in each moving lane."""
    keys, size = _keys(streams, now), jnp.maximum(now.size, 1)
    if isinstance(arms, Bernoulli):
        after = _leap_bernoulli(arms, keys, now)
    else:
        after = _moved(arms, now, size, jax.vmap(arms.draw_sum)(keys, now.tilted_mean, size))
    return select(now.moving, after._replace(steps=now.steps + 1), now)


def turn_back(arms: Law, streams: Streams, now: Stretch) -> Stretch:
    """Send each run that has overrun back to its k-th failure.

    Give each round of the block a uniform time. The k-th of F failures falls at a time whose law is
    Beta(k, F - k + 1), and each success comes before it with that chance.
    """
    if not isinstance(arms, Bernoulli):
        return now
    back = now.overrun > 0
    # The other lanes get a shape at which the sampler hardly ever needs a second try.
    shapes = jnp.where(back[None], jnp.stack([now.spare, now.overrun - now.spare + 1]), 1e9)
    before, after = jax.vmap(sampling.gammas, (0, 1), 1)(_keys(streams, now), shapes)
    return now._replace(
        steps=now.steps + back,
        overrun=jnp.zeros_like(now.overrun),
        share=jnp.where(back, before / (before + after), now.share),
    )


def _leap_bernoulli(arms: Law, keys: Array, now: Stretch) -> Stretch:
    """One try at a binomial draw. A lane that is rejected stays, and tries again next time."""
    u, v = (settled(jax.vmap(uniform, (0, None))(keys, index)) for index in range(2))
    back, spare = now.share > 0, now.spare
    wins = try_binomial(u, v, now.size, jnp.where(back, now.share, now.tilted_mean))
    failures = jnp.where(back, spare, now.size - wins)
    after = _moved(arms, now, wins + jnp.minimum(failures, spare), wins)
    overran = ~back & (failures >= spare) & (wins > 0)
    waiting = now._replace(size=wins, overrun=failures)
    after = select(overran, waiting, after._replace(share=jnp.zeros_like(u)))
    return select(wins < 0, now, after)


def _moved(arms: Law, now: Stretch, pulls: Array, reward: Array) -> Stretch:
    after = now._replace(pulls=now.pulls + pulls, total=now.total + reward)
    spare = zeros_to_lose(after.pulls, after.total, after.floor)
    return after._replace(size=jnp.where(spare > now.reserve, _size(arms, after, spare), 0))


def _size(arms: Law, now: Stretch, spare: Array) -> Array:
    size = spare
    if isinstance(arms, Bernoulli):
        failures = (jnp.sqrt(spare) - _CAUTION / 2) ** 2
        size = jnp.maximum(spare, jnp.floor(failures / (1 - now.mean)))
    return jnp.minimum(size, now.end - now.pulls)


def _keys(streams: Streams, now: Stretch) -> Array:
    return jax.vmap(Streams.for_reward, (0, None, 0))(streams, 0, now.steps)
