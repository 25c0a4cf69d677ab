"""What a family is, and the bounds that any divergence gets for free."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import declarer
from klx._kernels.search import crossing
from klx._numerics import broadcast_floats, steep, tolerant

# What a family works out from other methods, and those methods. A subclass that overrides one of
# them gets back `Family`'s own, unless it defines that name again too.
_LAW = ("kl", "mean_range", "trials", "shape")
_BOUNDS = ("kl", "mean_range", "upper", "lower")
_RESTS_ON = {
    **dict.fromkeys(("_bound", "_solve"), ("kl", "mean_range")),
    **dict.fromkeys(("two_outcomes", "conjugate_prior"), _LAW),
    **dict.fromkeys(("score_series", "sublinear_upper", "shifted_upper"), _BOUNDS),
    "upper_at_score": (*_BOUNDS, "score_series"),
    "variance_at": ("kl",),
    "variance_bound": (*_LAW, "variance_at"),
}


class Family:
    """Laws named by their means. A subclass gives `kl` and `mean_range`, and inherits the rest.

    kl(p, q) is the Kullback-Leibler divergence from the law of mean p to the law of mean q. The
    confidence bounds are its two inverses in q:

        upper(mean, radius) = sup{q : kl(mean, q) <= radius}
        lower(mean, radius) = inf{q : kl(mean, q) <= radius}

    Every method broadcasts its arguments, and gives NaN for a mean outside the range or a negative
    radius.

    The attributes are promises that a family may make, to let a faster engine or another policy
    use it. A subclass that overrides `kl`, `mean_range` or a bound loses those that rest on
    it, and any closed form of the bounds, unless it declares them again.

    Attributes:
        two_outcomes: Whether `kl` is the Bernoulli divergence.
        conjugate_prior: "beta", "normal", "gamma" or "inverse-gamma", for Thompson sampling.
        variance_bound: A variance that no law of the family exceeds.
        sublinear_upper: Whether, at any radius, upper(mean, radius) / mean falls as the mean grows.
        shifted_upper: Whether, at any radius, upper(mean, radius) - mean is the same at every mean.
        score_series: A method of (total, n, g, order) that gives the coefficients of h⁰ to h^order
            in a score at g (1 + h), each of total's shape. The score rises with
            upper(total / n, g / n), and its coefficients fall at least as fast as a square root's.
        upper_at_score: A method that gives the upper bound which has a score. The score is concave
            in g, and its slope in g, times sqrt(g), does not fall as g grows.

    Examples:
        >>> import klx
        >>> @klx.pytree
        ... class InverseGaussian(Family):
        ...     mean_range = (0.0, math.inf)
        ...     def kl(self, p, q):
        ...         return (p - q) ** 2 / (2 * p * q**2)
        >>> print(f"{InverseGaussian().upper(1.0, 0.125):.4f}")
        2.0000

    References:
        O. Cappé, A. Garivier, O.-A. Maillard, R. Munos and G. Stoltz, "Kullback-Leibler Upper
        Confidence Bounds for Optimal Sequential Allocation", Annals of Statistics 41(3), 2013.
        arXiv:1210.1136.
    """

    two_outcomes: bool = False
    conjugate_prior: str | None = None
    sublinear_upper: bool = False
    shifted_upper: bool = False
    # Each of these may be None, or a number, a property or a method of a subclass.
    variance_bound: Any = None
    score_series: Any = None
    upper_at_score: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, methods in _RESTS_ON.items():
            if declarer(cls, name, methods) is None:
                setattr(cls, name, vars(Family)[name])

    @property
    def mean_range(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest mean; rewards must lie between them too."""
        return -math.inf, math.inf

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        """The Kullback-Leibler divergence from the law of mean p to the law of mean q.

        Args:
            p: The first law's mean, of any shape.
            q: The second law's mean, of a shape that broadcasts with p's.

        Returns:
            The divergence in nats, of the shape to which the arguments broadcast.

        Examples:
            >>> from klx.families import Bernoulli
            >>> print(f"{Bernoulli().kl(0.8, 0.9):.4f}")
            0.0444
        """
        raise NotImplementedError(f"{type(self).__name__} must define kl(p, q)")

    def upper(self, mean: ArrayLike, radius: ArrayLike) -> Array:
        """The upper confidence bound, sup{q : kl(mean, q) <= radius}.

        In an index, the radius is g / n, where g is the exploration function and n the arm's number
        of pulls.

        Args:
            mean: The observed mean, of any shape.
            radius: The greatest divergence allowed, of a shape that broadcasts with the mean's.

        Returns:
            The bound, of the shape to which the arguments broadcast.

        Examples:
            >>> from klx.families import Bernoulli
            >>> print(f"{Bernoulli().upper(0.5, 0.1):.4f}")
            0.7129
        """
        return self._bound(mean, radius, 1)

    def lower(self, mean: ArrayLike, radius: ArrayLike) -> Array:
        """The lower confidence bound, inf{q : kl(mean, q) <= radius}.

        Args:
            mean: The observed mean, of any shape.
            radius: The greatest divergence allowed, of a shape that broadcasts with the mean's.

        Returns:
            The bound, of the shape to which the arguments broadcast.

        Examples:
            >>> from klx.families import Bernoulli
            >>> print(f"{Bernoulli().lower(0.5, 0.1):.4f}")
            0.2871
        """
        return self._bound(mean, radius, -1)

    def variance_at(self, mean: ArrayLike) -> Array:
        """The variance of the law with this mean.

        It is one over the curvature of kl there, which is the second derivative of kl(mean, q) in q
        at q = mean.

        Args:
            mean: The law's mean, of any shape.

        Returns:
            The variance at each mean.

        Examples:
            >>> from klx.families import Bernoulli
            >>> print(f"{Bernoulli().variance_at(0.2):.2f}")
            0.16
        """
        (mean,) = broadcast_floats(mean)
        curvature = slope_of(slope_of(lambda q: self.kl(mean, q)))
        return 1 / curvature(mean)

    @tolerant
    def _bound(self, mean: ArrayLike, radius: ArrayLike, side: int) -> Array:
        """Compute the upper (side 1) or the lower (side -1) bound, at any radius."""
        mean, radius = broadcast_floats(mean, radius)
        moves = radius > 0
        bound = self._solve(mean, jnp.where(moves, radius, 1), side)
        bound = jnp.where(moves, bound, mean + side * steep(mean) * radius)
        return jnp.where(self._holds(mean) & (radius >= 0), bound, jnp.nan)

    def _solve(self, mean: Array, radius: Array, side: int) -> Array:
        """Compute `_bound` at a positive radius."""
        end = self.mean_range[side > 0]
        return crossing(lambda q: self.kl(mean, q) - radius, mean, end)

    def _holds(self, mean: Array) -> Array:
        low, high = self.mean_range
        return (mean >= low) & (mean <= high)


def mean_within(family: Family, total: Array, n: Array) -> Array:
    """total / n, brought back into the family's range if rounding alone has carried it out.

    A sum of real rewards rounds, and a GPU's float32 division can make even n / n exceed 1.
    """
    mean = total / n
    inside = jnp.clip(mean, *family.mean_range)
    return jnp.where(abs(mean - inside) <= 1e-6 * abs(inside), inside, mean)


def slope_of(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of a function that acts on each entry of an array apart."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]
