"""The theorems' conditions. What breaks one is refused on the host, and is NaN when traced."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import Floats, as_floats, is_traced, require
from klx._errors import InputError, too_fine
from klx.arms import Arms
from klx.arms.base import is_prior, require_arms, require_mean_regret
from klx.families import Family
from klx.policies.base import require_family_fits
from klx.policies.optimistic import as_family


def checked(value: object, what: str, holds: Callable[[Floats], ArrayLike], rule: str) -> Array:
    """Return numbers as a JAX array, if they pass a test that NumPy and JAX can both run."""
    value = as_floats(value, what)
    passes = holds(value)
    if is_traced((value, passes)):
        return jnp.where(passes, value, jnp.nan)
    require(np.broadcast_to(value, np.shape(passes)), lambda _: passes, f"{what} must {rule}")
    return jnp.asarray(value, float)


def at_least(value: ArrayLike, what: str, least: float) -> Array:
    """Check that numbers are finite, and at least `least`."""
    return checked(value, what, lambda x: (least <= x) & (x < math.inf), f"be at least {least:g}")


def positive(value: ArrayLike, what: str) -> Array:
    """Check that numbers are positive and finite."""
    return checked(value, what, lambda x: (x > 0) & (x < math.inf), "be positive and finite")


def mean_of(family: Family, value: object, what: str = "a mean") -> Array:
    """Check that numbers are means of the family."""
    low, high = family.mean_range
    rule = f"lie in the range of the {type(family).__name__} family"
    return checked(
        value, what, lambda x: (low <= x) & (x <= high) & (x > -math.inf) & (x < math.inf), rule
    )


def means_and_gaps(arms: Arms) -> tuple[Array, Array]:
    """Return the means of one fixed instance, and how far each is below the best."""
    if is_prior(require_arms(arms)):
        raise InputError("this theorem is about one set of means, and a prior has many")
    require_mean_regret(arms, "this theorem")
    means = arms.means
    if is_traced(arms):
        means = jnp.where(arms._is_valid(), means, jnp.nan)
    elif jnp.result_type(float) != jnp.float64:
        for spoilt, cause in Arms._float32_limits(arms, 1):
            if spoilt:
                raise too_fine(cause)
    return jnp.asarray(means, float), jnp.asarray(np.max(means) - means, float)


def family_for(arms: Arms, family: Family | None) -> Family:
    """Return the given family, or else the arms' own. It must take their rewards."""
    if family is None and arms.family is None:
        raise InputError("these arms have no family of their own: name one")
    family = as_family(arms.family if family is None else family)
    require_family_fits(family, arms)
    return family


def is_per_arm(family: Family) -> bool:
    """Say whether a built-in family has a number for each arm. Another's arrays may be tables."""
    return bool(family.score_series) and any(np.size(leaf) > 1 for leaf in jax.tree.leaves(family))


def shared_family(family: Family | None, who: str) -> Family:
    """Return the family, or raise if it has a number for each arm."""
    if is_per_arm(family := as_family(family)):
        raise InputError(
            f"{who} needs one {type(family).__name__} family for all the arms: give one that "
            "covers them, as in family=gaussian:variance=4"
        )
    return family


def gap_over(gaps: Array, divergences: Array) -> Array:
    """Sum gap / divergence, over the arms that are not best."""
    return jnp.sum(gaps / jnp.where(gaps == 0, 1, divergences))


def same_family(one: Family | None, other: Family | None) -> bool:
    """Say whether two families are of one class, with the same numbers up to float32's rounding."""
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return type(one) is type(other) and all(np.allclose(x, y, 1e-6, 0) for x, y in pairs)
