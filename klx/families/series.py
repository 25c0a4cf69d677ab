"""An arm's score, and its Taylor series in g, which spares the engine most of its solves."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import no_gradient
from klx._kernels.taylor import first_term
from klx._numerics import broadcast_floats
from klx.families.base import Family, mean_within


def has_series(family: Family) -> bool:
    """Whether one series serves all the arms: the family offers it, and has no number for each."""
    is_shared = not any(map(np.ndim, jax.tree.leaves(family)))
    return is_shared and family.score_series is not None


def score(family: Family, total: Array, n: Array, g: Array) -> Array:
    """A number that orders arms as their bounds do, even where those round to the same float."""
    if family.score_series:
        return first_term(*no_gradient((family, *broadcast_floats(total, n, g))))
    return family.upper(mean_within(family, total, n), g / n)


def series_order() -> int:
    """The highest power that the series keeps, in JAX's dtype."""
    return 5 if jnp.result_type(float) == jnp.float64 else 2


def series_holds(step: Array, series: tuple[Array, ...] | None = None) -> Array:
    """Whether a series is right to about a rounding after g has grown by the fraction `step`.

    Up to a reach, any series is. Given the series, one that hardly moves its score lasts longer:
    no family's later terms fall more slowly than those of a square root.
    """
    size, order, eps = abs(step), series_order(), float(jnp.finfo(step.dtype).eps)
    holds = size <= (4 * eps) ** (1 / (order + 1))
    if series is None:
        return holds
    return holds | (size <= 0.5) & (abs(series[1]) * size ** (order + 1) < 2 * eps * abs(series[0]))
