"""Upper quantiles of beta and gamma laws, right far into the tail and at any count.

One law serves for all: that of δ = log((A / a) / (B / b)), for independent gamma variables A and B
of shapes a and b. The logit of Beta(a, b) is log(a / b) + δ, and a shape that dwarfs the other
leaves one gamma variable, or its inverse. δ is centred, so large shapes cost it no digits.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from klx._kernels.lanes import any_lane, lanes_last
from klx._kernels.solver import shrinkage
from klx._kernels.stirling import stirling_error

LEAST_SHAPE = 0.5
_TERMS_AT_ONCE = 6
# Both loops stop by themselves long before these.
_MOST_TERMS = 100_000
_MOST_STEPS = 20
_MOST_CUTS = 4000


class _Point(NamedTuple):
    """The law of δ at one value. There x = A / (A + B), and y = 1 - x."""

    x: Array
    y: Array
    fall: Array  # minus the slope of the log density: b x - a y
    cost: Array  # how far the log density is below its peak: (a + b) kl(a / (a + b), x)


def dwarfing(shape: Array) -> Array:
    """A shape so much larger that its gamma variable counts as a constant."""
    return shape * 2.0 ** (jnp.finfo(shape.dtype).nmant + 8)


@lanes_last
def log_ratio_quantile(a: Array, b: Array, risk: Array) -> Array:
    """The value that δ exceeds with the chance `risk`, for a >= 1/2, b > 0 and risk <= 1/2.

    a and b have one shape, with arms first; risk has that shape, or is one number for all arms.
    """
    risk = jnp.broadcast_to(risk, a.shape)
    curvature = 1 / (1 / a + 1 / b)
    log_peak = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    peak_over_risk = log_peak + jnp.log(jnp.sqrt(curvature * (0.5 / math.pi)) / risk)

    def step(at: _Point, mills: Array) -> tuple[Array, Array]:
        """Householder's step of order four on log(tail / risk), and the error that it corrects."""
        error = peak_over_risk - at.cost + jnp.log(mills)
        second = error * (1 - at.fall * mills)
        third = second * (second + error) - (error * mills) ** 2 * (a + b) * at.x * at.y
        factor = (1 + second / 2) / (1 + second + third * (1 / 6))
        # Far from the root, Newton's step is the safe one: the log of the tail is concave.
        return error * mills * jnp.where(abs(second) < 0.5, factor, 1), error

    # Start at the kl bound whose radius would give this risk for a normal law.
    log_odds = -jnp.log(2 * risk)
    u = shrinkage(a, b, log_odds**2 / (log_odds + 1.6))
    start = u + jnp.log1p(-jnp.expm1(-u) * (b / a))
    at = _point(a, b, start)
    start += step(at, _rough_mills(a, b, at))[0]
    enough = float(jnp.finfo(a.dtype).eps) ** 0.25 * 4

    def refine(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, delta, busy = carry
        at = _point(a, b, delta)
        move, error = step(at, _mills(a, b, at, busy))
        more = abs(move) > 16 * jnp.finfo(a.dtype).eps
        return steps + 1, jnp.where(busy, delta + move, delta), busy & more & (abs(error) > enough)

    carry = jnp.int32(0), start, jnp.ones(a.shape, bool)
    return lax.while_loop(lambda c: any_lane(c[2]) & (c[0] < _MOST_STEPS), refine, carry)[1]


def _point(a: Array, b: Array, delta: Array) -> _Point:
    # Written about the smaller shape, where the cost's two terms cancel least.
    side, least = jnp.where(a < b, 1, -1), jnp.minimum(a, b)
    share, growth = least / (a + b), jnp.expm1(side * delta)
    larger = (1 - share) / (1 + share * growth)
    smaller = share * (1 + growth) / (1 + share * growth)
    cost = (a + b) * jnp.log1p(share * growth) - least * side * delta
    x, y = jnp.where(a < b, smaller, larger), jnp.where(a < b, larger, smaller)
    return _Point(x, y, side * least * growth * larger, cost)


def _rough_mills(a: Array, b: Array, at: _Point) -> Array:
    """The tail over the density, roughly: right for a normal law at 0, never below its limit."""
    bend, square = (a + b) * at.x * at.y, at.fall**2
    weight = (square + bend * (4 / math.pi)) / (square + 2 * bend)
    return jnp.maximum(2 / (at.fall + jnp.sqrt(square + 4 * weight * bend)), 1 / b)


def _mills(a: Array, b: Array, at: _Point, busy: Array) -> Array:
    """The tail over the density, by DiDonato and Morris's continued fraction, summed forwards.

    In the tail it needs few terms, however large the shapes. Each entry stops by its own test, so
    that it does not depend on its neighbours.
    """
    eps = jnp.finfo(a.dtype).eps

    def add_terms(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        done, before, ratio, term, busy = carry
        total = before
        for i in range(1, _TERMS_AT_ONCE + 1):
            n = done + i
            inverse = 1 / (b + (2 * n - 1))
            inner = n * (a - n) * at.y * inverse
            above = (b + (n - 1)) * inverse * ((a + b + (n - 1)) * at.y) * inner
            below = n + inner + (b + n) / (b + (2 * n + 1)) * (at.fall + 1 + n * (1 + at.x))
            weight = above * ratio
            ratio = 1 / (below + weight)
            term *= -weight * ratio
            total += term
        # An error in this ratio moves δ by as much, in absolute terms.
        more = abs(term) > eps * jnp.maximum(total, 0.5)
        return done + _TERMS_AT_ONCE, jnp.where(busy, total, before), ratio, term, busy & more

    first = (b + 1) / (b * (at.fall + 1))
    carry: tuple[Array, ...] = jnp.zeros((), a.dtype), first, first, first, busy
    return lax.while_loop(lambda c: any_lane(c[4]) & (c[0] < _MOST_TERMS), add_terms, carry)[1]


def chances_of_largest(kind: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integrate, on the host, the chance that each arm's draw from its posterior is the largest.

    The line is cut at quantiles of every law. The chance that the largest draw falls in a piece is
    exact, and it is shared among the arms in proportion to the rise of the log of each one's
    distribution function. So the chances sum to 1, and equal laws get equal chances.
    """
    from scipy import stats  # It takes a second to import.

    dtype, (a, b) = a.dtype, np.asarray([a, b], float)[..., None]
    if np.isnan(a + b).any():
        return np.full(len(a), np.nan, dtype)
    b = np.maximum(b, 1e-300)
    law = {
        "beta": lambda: stats.betaprime(a, b),  # the odds, which keep their digits near 1
        "normal": lambda: stats.norm(a, np.sqrt(b)),
        "gamma": lambda: stats.gamma(a, scale=1 / b),
        "inverse-gamma": lambda: stats.invgamma(a, scale=b),
    }[kind]()
    tails = stats.norm.sf(np.linspace(0, 8, 200))
    with np.errstate(all="ignore"):
        cuts = np.sort(np.append(law.ppf(tails), law.isf(tails)))
        # The largest draw is almost never below the greatest of the lowest quantiles.
        cuts = cuts[np.isfinite(cuts) & (cuts >= law.ppf(tails[-1]).max())]
        cuts = cuts[:: 1 + len(cuts) // _MOST_CUTS]
        below = law.cdf(cuts)
        logs = np.where(below < 0.5, np.log(below + 1e-300), np.log1p(-law.sf(cuts)))
    rises = np.diff(logs, append=0).clip(0)
    pieces = np.exp(logs.sum(axis=0) + rises.sum(axis=0)) * -np.expm1(-rises.sum(axis=0))
    chances = rises @ (pieces / rises.sum(axis=0).clip(1e-300))
    return (chances / chances.sum()).astype(dtype)
