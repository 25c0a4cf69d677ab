"""The Taylor series in g of a built-in family's score, whose coefficients cost no logarithm."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import lanes_last


class Jet(NamedTuple):
    """A score, and all that its Taylor series in the radius depends on.

    With U the bound at the mean m, and the variance in the form q (a + b q), b in {-1, 0, 1}:
    d score / d radius = s = U / (U - m), and with ω = (a + b U) / (U - m),
    s' = -(s - 1) s ω and ω' = s ω (b - ω).
    """

    score: Array
    radius: Array
    excess: Array  # s - 1
    omega: Array
    b: int


class _HasSeries(Protocol):
    def score_series(self, total: Array, n: Array, g: Array, order: int) -> tuple[Array, ...]: ...


@lanes_last
def first_term(family: _HasSeries, total: Array, n: Array, g: Array) -> Array:
    """The score itself, of a family that offers `score_series`."""
    return family.score_series(total, n, g, 0)[0]


def series_of(jet: Jet, order: int) -> tuple[Array, ...]:
    """The coefficients of h⁰, ..., h^order in the score at g (1 + h)."""
    # The series of s - 1 and of ω, each times the radius, follow from the equations in `Jet`.
    excess, omega = [jet.excess], [jet.omega * jet.radius]
    both: list[Array] = []  # s ω
    coefficients = [jet.radius * (1 + jet.excess)]
    for k in range(1, order):
        both.append(omega[-1] + _product(excess, omega))
        excess.append(-_product(excess, both) / k)
        omega.append((jet.b * jet.radius * both[-1] - _product(omega, both)) / k)
        coefficients.append(jet.radius * excess[-1] / (k + 1))
    # At g = 0, and where the score is infinite, the series is only ever used at h = 0.
    return jet.score, *(jnp.where(jnp.isfinite(c), c, 0) for c in coefficients[:order])


def _product(x: list[Array], y: list[Array]) -> Array:
    """The last known coefficient of the product of two series."""
    return sum((a * b for a, b in zip(x[1:], y[-2::-1], strict=True)), x[0] * y[-1])
