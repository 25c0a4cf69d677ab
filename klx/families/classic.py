"""The built-in families. All but the Gaussian share one solver; see `klx._kernels.solver`."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from klx._kernels.divergence import poisson_kl, two_outcome_kl
from klx._kernels.intervals import with_rule
from klx._kernels.solver import shrinkage
from klx._kernels.taylor import Jet, series_of
from klx._numerics import broadcast_floats, decay, inverse_expm1, log1p, tolerant
from klx._pytree import pytree, setting
from klx.families.base import Family


class _BySolver(Family):
    """A family whose bounds come from `shrinkage`, and whose score has a known series."""

    sublinear_upper = True

    @property
    def _greatest_mean(self) -> ArrayLike:
        return math.inf

    @property
    def mean_range(self) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, self._greatest_mean

    @tolerant
    @jax.jit
    @with_rule("kl")
    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = broadcast_floats(p, q)
        return jnp.where(self._holds(p) & self._holds(q), self._kl(p, q), jnp.nan)

    @tolerant
    def _bound(self, mean: ArrayLike, radius: ArrayLike, side: int) -> Array:
        return self._upper(mean, radius) if side > 0 else self._lower(mean, radius)

    @jax.jit
    @with_rule("upper")
    def _upper(self, mean: ArrayLike, radius: ArrayLike) -> Array:
        return self._solved(mean, radius, 1)

    @jax.jit
    @with_rule("lower")
    def _lower(self, mean: ArrayLike, radius: ArrayLike) -> Array:
        return self._solved(mean, radius, -1)

    def _solved(self, mean: ArrayLike, radius: ArrayLike, side: int) -> Array:
        mean, radius = broadcast_floats(mean, radius)
        bound = self._solve(mean, radius, side)
        bound = jnp.where(radius == jnp.inf, self.mean_range[side > 0], bound)
        return jnp.where(self._holds(mean) & (radius >= 0), bound, jnp.nan)

    def score_series(self, total: Array, n: Array, g: Array, order: int) -> tuple[Array, ...]:
        return series_of(self._jet(total, n, g), order)

    def _kl(self, p: Array, q: Array) -> Array:
        raise NotImplementedError

    def _jet(self, total: Array, n: Array, g: Array) -> Jet:
        raise NotImplementedError


def _shrinkage(p: ArrayLike, c: ArrayLike, r: ArrayLike) -> Array:
    return shrinkage(*broadcast_floats(p, c, r))


def _limit_weight(scale: Array) -> Array:
    """A weight so far above `scale` that two outcomes behave as their Poisson limit."""
    factor = 2.0 ** (jnp.finfo(scale.dtype).nmant + 6)
    return lax.stop_gradient(factor * jnp.where(scale > 0, scale, 1))


class _BinomialLike(_BySolver):
    trials: ArrayLike

    @property
    def _greatest_mean(self) -> ArrayLike:
        return self.trials

    def variance_at(self, mean: ArrayLike) -> Array:
        mean, trials = broadcast_floats(mean, self.trials)
        return mean * (trials - mean) / trials

    def _kl(self, p: Array, q: Array) -> Array:
        p, q, trials = broadcast_floats(p, q, self.trials)
        return two_outcome_kl(p, trials - p, q, trials - q, q - p)

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        rest = self.trials - mean
        if side < 0:
            return mean * jnp.exp(-_shrinkage(rest, mean, radius))
        u = _shrinkage(mean, rest, radius)
        return jnp.where(u < 1, mean - rest * jnp.expm1(-u), self.trials - rest * jnp.exp(-u))

    def upper_at_score(self, score: Array) -> Array:
        return decay(jnp.maximum(score, 0))[1] * self.trials

    def _jet(self, total: Array, n: Array, g: Array) -> Jet:
        # The score is -log(1 - U / trials): it keeps apart the bounds that would round to the top.
        trials = n * self.trials
        # A sum of real rewards may round a little past its limit; further is a NaN.
        rest = jnp.where(total > trials * (1 + 1e-6), jnp.nan, jnp.maximum(trials - total, 0))
        odds, u = total / rest, _shrinkage(total, rest, g)
        omega = inverse_expm1(u)
        return Jet(log1p(odds) + u, g / trials, odds * (1 + omega), omega, -1)


@pytree
class Bernoulli(_BinomialLike):
    """kl(p, q) = p log(p/q) + (1 - p) log((1 - p)/(1 - q)). It serves any rewards in [0, 1].

    These are the laws that pay 1 with the chance p, and else 0. The variance is p (1 - p). No law
    on [0, 1] has a larger moment generating function than the Bernoulli law of the same mean, which
    is why these bounds hold for all such rewards.

    Examples:
        >>> print(f"{Bernoulli().upper(0.5, 0.1):.6f} {Bernoulli().lower(0.9, 0.2):.6f}")
        0.712879 0.621608

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """

    trials = 1.0
    two_outcomes = True
    conjugate_prior = "beta"
    variance_bound = 0.25


@pytree
class Binomial(_BinomialLike):
    """Successes in a known number of trials: kl(p, q) = trials × Bernoulli kl of the chances.

    The means p and q count successes, so the chances are p / trials and q / trials. The variance is
    p (1 - p / trials).

    Attributes:
        trials: The number of trials behind one reward. It is a positive number, or one for each
            arm, of shape (arms,).

    Examples:
        Ten trials give ten times the divergence between the chances 0.8 and 0.9.

        >>> print(f"{Binomial(trials=10).kl(8.0, 9.0):.3f}")
        0.444
    """

    trials: ArrayLike = setting(low=0, open_low=True, many=True, what="the number of trials")


@pytree
class Poisson(_BySolver):
    """kl(p, q) = q - p + p log(p/q).

    These are the Poisson laws of counts, with means p and q. The variance equals the mean.

    Examples:
        >>> print(f"{Poisson().upper(1.0, 0.5):.4f}")
        2.3577
    """

    conjugate_prior = "gamma"

    def variance_at(self, mean: ArrayLike) -> Array:
        return broadcast_floats(mean)[0]

    def _kl(self, p: Array, q: Array) -> Array:
        return poisson_kl(p, q, q - p)

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        if side < 0:
            return mean * jnp.exp(-_shrinkage(_limit_weight(mean), mean, radius))
        return mean + self._rise(mean, radius)

    def _rise(self, mean: Array, radius: Array) -> Array:
        rest = _limit_weight(mean + radius)
        return rest * _shrinkage(mean, rest, radius)

    def upper_at_score(self, score: Array) -> Array:
        return jnp.maximum(score, 0)

    def _jet(self, total: Array, n: Array, g: Array) -> Jet:
        mean, radius = total / n, g / n
        rise = jnp.where(radius == jnp.inf, radius, self._rise(mean, radius))
        return Jet(mean + rise, radius, mean / rise, 1 / rise, 0)


class _GammaLike(_BySolver):
    shape: ArrayLike

    def variance_at(self, mean: ArrayLike) -> Array:
        mean, shape = broadcast_floats(mean, self.shape)
        return mean**2 / shape

    def _kl(self, p: Array, q: Array) -> Array:
        inside = (q != 0) & (q != jnp.inf)
        safe_q = jnp.where(inside, q, 1)
        # Only the ratio matters, so large and small means are first scaled, exactly, towards 1.
        unit = jnp.where(safe_q > 2.0**60, 2.0**-60, jnp.where(safe_q < 2.0**-60, 2.0**60, 1))
        unit = jnp.where((p * unit < jnp.finfo(p.dtype).tiny), 2.0**-10, unit).astype(p.dtype)
        ratio = poisson_kl(safe_q * unit, p * unit, (p - safe_q) * unit) / (safe_q * unit)
        return jnp.where(inside, ratio, jnp.where(p == q, 0, jnp.inf)) * self.shape

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        radius = radius / self.shape
        if side < 0:
            rest = _limit_weight(1 + radius)
            return mean / (1 + rest * _shrinkage(1, rest, radius))
        # In two halves, as exp(u) may overflow where the bound does not.
        half = jnp.exp(self._log_rise(radius) / 2)
        half = jnp.where((mean == 0) & (half == jnp.inf), 1, half)
        return mean * half * half

    def _log_rise(self, radius: Array) -> Array:
        return _shrinkage(_limit_weight(jnp.ones_like(radius)), 1, radius)

    def upper_at_score(self, score: Array) -> Array:
        return jnp.exp(score)

    def _jet(self, total: Array, n: Array, g: Array) -> Jet:
        radius = g / (n * self.shape)
        u = self._log_rise(radius)
        excess = inverse_expm1(u)
        return Jet(jnp.log(total / n) + u, radius, excess, 1 + excess, 1)


@pytree
class Exponential(_GammaLike):
    """kl(p, q) = p/q - 1 - log(p/q), by means, not rates.

    These are the exponential laws with means p and q. The variance is p².

    Examples:
        >>> print(f"{Exponential().kl(2.0, 1.0):.4f}")  # 1 - log 2
        0.3069
    """

    shape = 1.0
    conjugate_prior = "inverse-gamma"


@pytree
class Gamma(_GammaLike):
    """Gamma laws of a known shape: kl(p, q) = shape × (p/q - 1 - log(p/q)).

    p and q are the means, and the variance is p² / shape. A shape of 1 gives the exponential laws.

    Attributes:
        shape: The shape parameter of the laws. It is a positive number, or one for each arm, of
            shape (arms,).

    Examples:
        >>> print(f"{Gamma(shape=3).kl(2.0, 1.0):.4f}")  # 3 (1 - log 2)
        0.9206
    """

    shape: ArrayLike = setting(low=0, open_low=True, many=True, what="the shape")


@pytree
class NegativeBinomial(_BySolver):
    """Failures before the r-th success: kl(p, q) = p log(p/q) - (r + p) log((r + p)/(r + q)).

    p and q are mean numbers of failures, and the variance is p (1 + p / r). With r = 1 these are
    the geometric laws.

    Attributes:
        r: The number of successes to wait for, 1 unless given. It is a positive number, or one for
            each arm, of shape (arms,).

    Examples:
        >>> print(f"{NegativeBinomial(r=1).kl(1.0, 3.0):.4f}")  # log(4/3)
        0.2877
    """

    r: ArrayLike = setting(default=1.0, low=0, open_low=True, many=True)

    def variance_at(self, mean: ArrayLike) -> Array:
        mean, r = broadcast_floats(mean, self.r)
        return mean * (1 + mean / r)

    def _kl(self, p: Array, q: Array) -> Array:
        p, q, r = broadcast_floats(p, q, self.r)
        safe_q = jnp.where(q == jnp.inf, 1, q)
        scale = (r + p) / (r + safe_q)
        kl = two_outcome_kl(p, r, safe_q * scale, r * scale, r * (safe_q - p) / (r + safe_q))
        return jnp.where(q == jnp.inf, q, kl)

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        if side > 0:
            return mean + (self.r + mean) * jnp.expm1(_shrinkage(mean, self.r, radius))
        u = _shrinkage(self.r, mean, radius)
        return mean * jnp.exp(-u) / (1 - mean * jnp.expm1(-u) / self.r)

    def upper_at_score(self, score: Array) -> Array:
        return jnp.expm1(jnp.maximum(score, 0)) * self.r

    def _jet(self, total: Array, n: Array, g: Array) -> Jet:
        successes = n * self.r
        u = _shrinkage(total, successes, g)
        inverse = inverse_expm1(u)
        excess = inverse * total / (total + successes)
        return Jet(log1p(total / successes) + u, g / successes, excess, 1 + inverse, 1)


@pytree
class Gaussian(Family):
    """Normal laws of a known variance: kl(p, q) = (p - q)² / (2 variance).

    p and q are the means. The bounds are mean ± sqrt(2 variance radius).

    Attributes:
        variance: The variance of one reward, 1 unless given. It is a positive number, or one for
            each arm, of shape (arms,).

    Examples:
        >>> print(f"{Gaussian(variance=4).upper(1.0, 0.5):.4f}")
        3.0000
    """

    variance: ArrayLike = setting(default=1.0, low=0, open_low=True, many=True, what="the variance")
    sublinear_upper = shifted_upper = True
    conjugate_prior = "normal"

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q, variance = broadcast_floats(p, q, self.variance)
        return (p - q) * ((p - q) / (2 * variance))

    def variance_at(self, mean: ArrayLike) -> Array:
        return broadcast_floats(mean, self.variance)[1]

    @property
    def variance_bound(self) -> ArrayLike:
        """The variance, which is the same at every mean."""
        return self.variance

    def score_series(self, total: Array, n: Array, g: Array, order: int) -> tuple[Array, ...]:
        # The score is the bound itself: total / n + sqrt(2 variance g (1 + h) / n).
        width = jnp.sqrt(2 * self.variance * (g / n))
        terms = [jnp.where(jnp.isfinite(width), width, 0)]
        for k in range(order):
            terms.append(terms[-1] * ((0.5 - k) / (k + 1)))
        return total / n + width, *terms[1:]

    def upper_at_score(self, score: Array) -> Array:
        return score

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        return mean + side * jnp.sqrt(2 * self.variance * radius)
