"""Bounds on the chance that a rival's posterior draw beats the leader's.

A draw y is taken on a scale where its density is log-concave: log odds for a beta law. So the
rival's density f lies under a tangent, f(y) <= C exp(-λ y), and its draw beats the leader's draw Y
with a chance of at most C E[exp(-λ Y)] / λ. The *slope* λ is that of the tangent at the two arms'
pooled mean, which nearly minimises the bound.

A posterior is the pair of numbers that the policy keeps for it, each (arms, lanes) or (lanes,).
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from klx._kernels.divergence import two_outcome_kl
from klx._kernels.lanes import settled
from klx._kernels.over_arms import largest
from klx._kernels.stirling import stirling_error


class Beta(NamedTuple):
    a: Array
    b: Array

    @property
    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    @property
    def size(self) -> Array:
        """A tilt by λ lowers the mean by λ over this."""
        return self.a + self.b

    @property
    def curvature(self) -> Array:
        """The change in the mean for a unit of the draws' scale."""
        return self.a * self.b / self.size**2

    def at_mean(self, mean: Array) -> Self:
        return type(self)(self.size * mean, self.size * (1 - mean))

    def centred(self) -> Self:
        return self

    def tilted(self, slope: Array) -> Self:
        """The law whose density is this one's times exp(-slope y), scaled to a total of 1."""
        return type(self)(self.a - slope, self.b + slope)

    def log_density(self, y: Array) -> Array:
        (a, b), odds = self, jnp.exp(y)
        share = self.size / (1 + odds)
        kl = two_outcome_kl(a, b, share * odds, share, (b * odds - a) / (1 + odds))
        stirling = stirling_error(self.size) - stirling_error(a) - stirling_error(b)
        return jnp.log(a * b / (2 * math.pi * self.size)) / 2 + stirling - kl

    def chance_to_beat(self, leader: Self, slope: Array) -> Array:
        """The bound, for any leader whose mean and size are at least this one's; or NaN."""
        a, b = self
        # The tangent touches at the odds up / down. Stirling's formula overestimates the density.
        up, down = a + slope, b - slope
        tangent = a * jnp.log(up / a) + b * jnp.log(down / b)
        # log E[exp(-λ Y)] is the integral of ψ(b + u) - ψ(a - u) from 0 to λ, where
        # log(x - 1/2) < ψ(x) < log x. A midpoint and a trapezoid bound its two parts.
        top, bottom = leader.b + slope / 2, (leader.a - 0.5) * (leader.a - 0.5 - slope)
        tilt = slope / 2 * jnp.log((up / down * top) ** 2 / bottom)
        rounding = 4 * jnp.finfo(a.dtype).eps * self.size
        chance = jnp.exp(tangent + tilt + rounding) * jnp.sqrt(a * b / (2 * math.pi * self.size))
        # The tilted leader is drawn by a sampler that needs shapes of at least 1.
        return jnp.where((leader.a - slope > 2) & (down > 0), settled(chance) / slope, jnp.nan)


class Normal(NamedTuple):
    mean: Array
    variance: Array

    @property
    def size(self) -> Array:
        return 1 / self.variance

    @property
    def curvature(self) -> Array:
        return jnp.ones_like(self.variance)

    def at_mean(self, mean: Array) -> Self:
        return type(self)(mean, self.variance)

    def centred(self) -> Self:
        """All the arms' laws, moved so that a small tilt of the leader's is not rounded away."""
        return self.at_mean(self.mean - largest(self.mean)[None])

    def tilted(self, slope: Array) -> Self:
        return self.at_mean(self.mean - slope * self.variance)

    def log_density(self, y: Array) -> Array:
        return -((y - self.mean) ** 2 / self.variance + jnp.log(2 * math.pi * self.variance)) / 2

    def chance_to_beat(self, leader: Self, slope: Array) -> Array:
        gap, variance = leader.mean - self.mean, leader.variance + self.variance
        scale = settled(jnp.sqrt(2 * math.pi * self.variance))
        return jnp.exp(slope * (slope * variance / 2 - gap)) / (slope * scale)


Posterior = Beta | Normal
POSTERIORS: dict[str, type[Posterior]] = {"beta": Beta, "normal": Normal}


def slope_between(rival: Posterior, leader: Posterior) -> Array:
    """The slope that tilts both to their pooled mean; NaN unless the leader's mean is larger."""
    gap = leader.mean - rival.mean
    return settled(jnp.where(gap > 0, gap / (1 / rival.size + 1 / leader.size), jnp.nan))
