"""The constants C in liminf R_T / log T >= C, which no consistent policy can beat."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import library_for
from klx._errors import InputError
from klx._runtime.programs import small_program
from klx.arms.base import Arms, Bound, has_own_gaps, is_prior
from klx.arms.laws import Beta, Gaussian, law_of
from klx.empirical import kinf
from klx.environments import Environment, MultiplePlays
from klx.environments.late import without_lateness
from klx.families import Family
from klx.policies.base import AnyPolicy, method_of, unwrapped
from klx.theory.conditions import family_for, gap_over, means_and_gaps

NO_STRUCTURE = "assuming no structure among the arms"


def lai_robbins(arms: Arms, family: Family | None = None) -> Array:
    """The constant C of the lower bound liminf R_T / log T >= C, in a one-parameter family.

        C = Σ gap / kl(mean, best mean)

    R_T is the expected regret after T rounds. An arm's gap is the best mean less its own, and the
    sum is over the arms that are not best. The constant is a lower bound only if the rewards follow
    the family. On other laws in [0, 1], the Bernoulli kl gives the rate that kl-UCB attains, and
    the lower bound is `burnetas_katehakis`.

    Args:
        arms: one set of arms, whose means have shape (arms,). A prior is refused.
        family: the family whose kl is used. It is the arms' own unless given.

    Returns:
        The constant C, a scalar.

    Examples:
        >>> import klx
        >>> print(f"{lai_robbins(klx.arms.Bernoulli([0.9, 0.8])):.4f}")
        2.2521

    References:
        T. L. Lai and H. Robbins, "Asymptotically efficient adaptive allocation rules", Advances in
        Applied Mathematics 6(1), 4–22, 1985.
    """
    means, gaps = means_and_gaps(arms)
    return gap_over(gaps, family_for(arms, family).kl(means, means.max()))


def burnetas_katehakis(arms: Arms) -> Array:
    """The constant C of the lower bound liminf R_T / log T >= C, where a mean does not fix a law.

        C = Σ gap / K_inf(law, best mean)

    R_T is the expected regret after T rounds. An arm's gap is the best mean less its own, and the
    sum is over the arms that are not best. K_inf(law, μ) is the least Kullback-Leibler divergence
    from the arm's law to a law whose mean exceeds μ.

    The bound holds for policies that must serve every law on [0, 1]. If the arms pay outside that
    range, it is for every law between their least and greatest reward. Continuous laws are
    integrated by a quadrature of 321 points.

    For Gaussian arms, the bound holds for policies that must serve normal laws of every variance.
    Then K_inf is log(1 + gap² / variance) / 2.

    Args:
        arms: one set of Bernoulli, Discrete, Beta, clipped Exponential or Gaussian arms, whose
            means have shape (arms,). Beta arms cannot be traced.

    Returns:
        The constant C, a scalar.

    Examples:
        On these narrow laws, the bound is a quarter of the rate that kl-UCB attains.

        >>> import klx
        >>> arms = klx.arms.Discrete([0, 0.5, 1], [[0.1, 0.6, 0.3], [0.1, 0.8, 0.1]])
        >>> print(f"{burnetas_katehakis(arms):.3f} {lai_robbins(arms):.3f}")
        1.185 4.899

    References:
        A. N. Burnetas and M. N. Katehakis, "Optimal adaptive policies for sequential allocation
        problems", Advances in Applied Mathematics 17(2), 122–142, 1996.
    """
    (means, gaps), law = means_and_gaps(arms), law_of(arms)
    if isinstance(law, Gaussian):
        spreads = library_for(law).sqrt(law.variance)
        return gap_over(gaps, jnp.log1p((gaps / spreads) ** 2) / 2)
    if law is None or (quadrature := law.quadrature()) is None:
        raise InputError(
            "K_inf needs Bernoulli, Discrete, Beta, clipped Exponential or Gaussian arms: "
            "for a one-parameter family, use lai_robbins"
        )
    values, weights = quadrature
    low, high = arms.support
    # Arms that always pay the same have no gaps, whatever the range.
    own = ((low < 0) | (high > 1)) & (low < high)
    start, width = jnp.where(own, low, 0), jnp.where(own, high - low, 1)
    unit = jnp.clip((values - start) / width, 0, 1)
    return gap_over(gaps, kinf(unit, weights, (means.max() - start) / width))


def named_bound(arms: Arms | Environment, policies: Iterable[AnyPolicy] = ()) -> Bound | None:
    """Return the least lower bound that the arms or these policies know, which holds for them all.

    If one of them assumes what is not so, the constant is NaN, and the note says why.
    """
    # A policy that learns late can do no better than one that learns at once.
    arms, plays = without_lateness(arms), 1
    if type(arms) is MultiplePlays:
        plays, arms = arms.width, arms.arms
    if not isinstance(arms, Arms) or is_prior(arms):
        return None
    with jax.enable_x64():
        if is_own := (own := arms.regret_bound()) is not None:
            own = own if plays == 1 else None
        offers = (method_of(unwrapped(policy), "regret_bound") for policy in policies)
        bounds = [*(offer(arms) for offer in offers if offer), own]
        bounds += [] if is_own or has_own_gaps(arms) else [_without_structure(arms, plays)]
    known = [Bound(x[0], float(x[1]), x[2]) for x in bounds if x]
    return min(known, key=lambda x: np.nan_to_num(x.constant, nan=-1), default=None)


def _without_structure(arms: Arms, plays: int) -> Bound | None:
    if (law := law_of(arms)) is None:
        return None
    if law.natural_family is not None and arms.family is not None:
        name = "Anantharam-Varaiya-Walrand" if plays > 1 else "Lai-Robbins"
        constant = _for_plays(arms.family, law.means, np.sort(law.means)[-plays])
        return Bound(name, float(constant), NO_STRUCTURE)
    if plays > 1 or not (isinstance(law, Gaussian) or np.isfinite(law.support).all()):
        return None
    solve = burnetas_katehakis if isinstance(law, Beta) else jax.jit(burnetas_katehakis)
    return Bound("Burnetas-Katehakis", float(solve(law)), NO_STRUCTURE)


@small_program
def _for_plays(family: Family, means: Array, last: Array) -> Array:
    """Sum (last - mean) / kl(mean, last) over the arms below the last of those to be played."""
    return gap_over(jnp.maximum(last - means, 0), family.kl(means, last))


def bound_constant(arms: Arms | Environment, policies: Iterable[AnyPolicy] = ()) -> float:
    """Return the constant of `named_bound`, or NaN."""
    return bound.constant if (bound := named_bound(arms, policies)) else math.nan
