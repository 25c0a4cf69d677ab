"""Normal scores: the rising map between an arm's rewards and a standard normal variable."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from klx._kernels.sampling import poisson_chance
from klx.arms.base import Arms
from klx.arms.laws import Discrete, Exponential, Gaussian, Poisson, law_of

SCORED = Gaussian, Exponential, Poisson, Discrete
# A Poisson law is tabled in so many cells, over at least so many standard deviations. Up to a mean
# of 1,500 a cell is one count. Beyond it, a cell's counts are taken to be equally likely.
_CELLS, _SPAN = 512, 13


class Scores(NamedTuple):
    """The map for one arm, in both directions.

    A reward that has a chance of its own has a range of scores. So `of_reward(x, u)` takes a
    uniform u too, and is then exactly normal.
    """

    of_reward: Callable[[Array, Array], Array]
    reward: Callable[[Array], Array]


def scores_of(arms: Arms, arm: Array) -> Scores:
    """Give the map for one of some arms, whose law is among `SCORED`."""
    law, mean = law_of(arms), jnp.asarray(arms.means)[arm]
    if isinstance(law, Gaussian):
        spread = jnp.sqrt(law.variances)[arm]
        return Scores(lambda x, _: (x - mean) / spread, lambda z: mean + spread * z)
    if isinstance(law, Exponential):
        scale, clip = jnp.asarray(law.scales)[arm], law.support[1]
        return _by_levels(
            lambda x, u: -jnp.expm1(-x / scale) + u * (x >= clip) * jnp.exp(-x / scale),
            lambda level: jnp.minimum(-scale * jnp.log1p(-level), clip),
        )
    if isinstance(law, Poisson):
        step = jnp.maximum(jnp.ceil(_SPAN * jnp.sqrt(mean) / _CELLS), 1)
        edges = jnp.maximum(jnp.floor(mean) - step * _CELLS / 2, 0) + step * jnp.arange(_CELLS + 1)
        levels = _levels(poisson_chance(edges[:-1] + (step - 1) / 2, mean))
        return _by_levels(
            lambda x, u: jnp.interp(x + u, edges, levels),
            lambda level: jnp.floor(jnp.interp(level, levels, edges)),
        )
    assert isinstance(law, Discrete)
    order, chances = jnp.argsort(law.values), jnp.asarray(law.probabilities)
    values, levels = jnp.asarray(law.values)[order], _levels(chances[arm, order])

    def level(x: Array, u: Array) -> Array:
        below, up_to = (levels[jnp.searchsorted(values, x, side)] for side in ("left", "right"))
        return below + u * (up_to - below)

    return _by_levels(level, lambda level: values[jnp.searchsorted(levels[1:-1], level)])


def _levels(chances: Array) -> Array:
    levels = jnp.concatenate([jnp.zeros(1), chances.cumsum()])
    return levels / levels[-1]


def _by_levels(
    level: Callable[[Array, Array], Array], quantile: Callable[[Array], Array]
) -> Scores:
    """Make the map from a distribution function and its inverse."""

    def inside(levels: Array) -> Array:
        return jnp.clip(levels, 1e-30, 1 - jnp.finfo(levels.dtype).epsneg)

    return Scores(lambda x, u: ndtri(inside(level(x, u))), lambda z: quantile(inside(ndtr(z))))
