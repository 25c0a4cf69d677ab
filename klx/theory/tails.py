"""How heavy the tail of regret is."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx import families
from klx._checks import whole_number
from klx._errors import InputError
from klx._runtime.programs import small_program
from klx.arms import Arms
from klx.arms.laws import law_of
from klx.environments import Environment
from klx.exploration.calling import Exploration, dependencies, evaluate
from klx.policies.base import AnyPolicy
from klx.policies.optimistic import kl_index_of
from klx.theory.conditions import means_and_gaps, positive, same_family


def tail_exponent(arms: Arms, c: ArrayLike = 1.0, rank: int = 2) -> Array:
    """The E for which a worse arm gets over x pulls with a chance of about x^-E, as x grows.

    It is for kl-UCB with g = c log t and the arms' own kl. With μ the worse arm's mean,

        E = c Σ over the better arms of the least, over z below μ, of kl(z, their mean) / kl(z, μ).

    That least ratio is log(1 - their mean) / log(1 - μ) for Bernoulli arms, their mean / μ for
    Poisson arms, and 1 for exponential and Gaussian arms. Both divergences are those of the better
    arm's own family, so a variance for each arm cancels. The worst tail is that of the best of the
    worse arms, so its E is that of regret too.

    Args:
        arms: Bernoulli, Poisson, Gaussian or exponential arms. They are not a prior.
        c: The factor of log t in g, a positive number.
        rank: The worse arm's place, where the best arm has the place 1.

    Returns:
        E, a scalar. It is NaN if that arm is tied for the best.

    Examples:
        >>> import klx
        >>> print(f"{tail_exponent(klx.arms.Bernoulli([0.5, 0.4])):.4f}")
        1.3569

    References:
        L. Fan and P. W. Glynn, "The Fragility of Optimized Bandit Algorithms", Operations Research,
        2024. arXiv:2109.13595.
    """
    means, _ = means_and_gaps(arms)
    return _exponent(arms, means, positive(c, "c"), whole_number(rank, "the rank", 2, len(means)))


@small_program
def _exponent(arms: Arms, means: Array, c: Array, rank: Array) -> Array:
    arm = jnp.argsort(-means)[rank - 1]
    # kl(z, mean) as z falls to the end of its range, but for a factor that all the arms share.
    match (law := law_of(arms)) and arms.family and law.natural_family:
        case families.Bernoulli():
            limits = -jnp.log1p(-means)
        case families.Poisson():
            limits = means
        case families.Gaussian() | families.Exponential():
            limits = jnp.ones_like(means)
        case _:
            raise InputError(f"the tail's exponent is not known for {type(arms).__name__} arms")
    is_better = means > means[arm]
    return jnp.where(is_better.any(), c * limits.sum(where=is_better) / limits[arm], jnp.nan)


def exponent_of(policy: AnyPolicy, arms: Arms | Environment) -> float:
    """Return the exponent if the policy is kl-UCB with the arms' own kl and g = c log t; or NaN."""
    index = kl_index_of(policy)
    if not (index and isinstance(arms, Arms) and same_family(index.family, arms.family)):
        return math.nan
    t = np.geomspace(2, 1e30, 100)
    factors = np.asarray(_over_time(index.g, t, len(arms))) / np.log(t)
    is_log_t = dependencies(index.g) <= {"t", "K"} and np.allclose(factors, factors[0], 1e-5, 0)
    if index.unit or not is_log_t or law_of(arms) is None:
        return math.nan
    try:
        rank = 1 + int(np.sum(arms.means == np.max(arms.means)))
        return float(tail_exponent(arms, factors[0], rank))
    except InputError:
        return math.nan


@small_program
def _over_time(g: Exploration, t: Array, arms: Array) -> Array:
    return jax.vmap(lambda t: evaluate(g, t, 1, 1, arms))(t)
