"""What the policies are proved to achieve.

A bound on pulls has the horizon's shape, then an axis for the arms. Nothing limits the pulls of a
best arm but the horizon, which stands in its place. Times the gaps, they sum to a bound on regret.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, quote, whole_number
from klx._errors import InputError
from klx.arms import Arms
from klx.arms.base import MAX_ARMS
from klx.arms.laws import Bernoulli, kind_of
from klx.families import Family, Gaussian
from klx.families.base import slope_of
from klx.policies.base import require_rewards_in
from klx.theory.conditions import (
    at_least,
    checked,
    family_for,
    gap_over,
    mean_of,
    means_and_gaps,
    shared_family,
)

Range = tuple[ArrayLike, ArrayLike]


def ucb_constant(arms: Arms) -> Array:
    """An upper bound on limsup R_T / log T for `ucb()`, on rewards in [0, 1].

        Σ 1 / (2 gap)

    R_T is the expected regret after T rounds. An arm's gap is the best mean less its own, and the
    sum is over the arms that are not best. This is `lai_robbins` with Pinsker's parabola, 2 gap²,
    in place of kl.

    Args:
        arms: one set of arms that pay in [0, 1], whose means have shape (arms,).

    Returns:
        The constant, a scalar.

    Examples:
        >>> import klx
        >>> print(f"{ucb_constant(klx.arms.Bernoulli([0.9, 0.8])):.2f}")
        5.00

    References:
        A. Garivier and O. Cappé, "The KL-UCB algorithm for bounded stochastic bandits and beyond",
        Conference on Learning Theory (COLT), PMLR 19, 359–376, 2011. arXiv:1102.2490.
    """
    _, gaps = means_and_gaps(arms)
    require_rewards_in(arms, 0, 1, "the bound on UCB")
    return gap_over(gaps, 2 * gaps**2)


def ucb1_pulls(arms: Arms, horizon: ArrayLike) -> Array:
    """An upper bound on each arm's mean pulls under `ucb1()`, on rewards in [0, 1].

        8 log T / gap² + 1 + π²/3

    An arm's gap is the best mean less its own.

    Args:
        arms: one set of arms that pay in [0, 1], whose means have shape (arms,).
        horizon: the number of rounds T, of any shape. It is at least the number of arms.

    Returns:
        The bounds, of shape (*horizon.shape, arms). A best arm's entry is the horizon.

    Examples:
        >>> import klx
        >>> print(ucb1_pulls(klx.arms.Bernoulli([0.9, 0.8]), 20_000).round())
        [20000.  7927.]

    References:
        P. Auer, N. Cesa-Bianchi and P. Fischer, "Finite-time analysis of the multiarmed bandit
        problem", Machine Learning 47, 235–256, 2002.
    """
    _, gaps = means_and_gaps(arms)
    require_rewards_in(arms, 0, 1, "the bound on UCB1")
    T, gaps = _by_arm(at_least(horizon, "the horizon", len(arms)), gaps)
    return jnp.where(gaps == 0, T, 8 * jnp.log(T) / gaps**2 + 1 + math.pi**2 / 3)


def kl_ucb_pulls(arms: Arms, horizon: ArrayLike, family: Family | None = None) -> Array:
    """An upper bound on each arm's mean pulls under kl-UCB with g = log t + 3 log log t.

        log T / d + 2 sqrt(2π s² d'² / d³) sqrt(log T + 3 log log T)
        + (4e + 3 / d) log log T + 8 s² (d' / d)² + 6

    Here d is kl(mean, best mean), d' is its slope in the mean, and s² is the family's largest
    variance between the two means. On other laws in [0, 1] than the Bernoulli, s² = 1/4. The
    constants are not checked against the paper.

    Args:
        arms: one set of arms. Their means, of shape (arms,), lie strictly inside the family's
            range.
        horizon: the number of rounds T, of any shape. It is at least 3, and at least the number of
            arms.
        family: the policy's family, which must be the arms' own if they have one, and is that
            unless given. A Gaussian family's variance must be at least the largest of the arms'.

    Returns:
        The bounds, of shape (*horizon.shape, arms). A best arm's entry is the horizon.

    Examples:
        >>> import klx
        >>> print(kl_ucb_pulls(klx.arms.Bernoulli([0.9, 0.8]), 20_000).round())
        [20000.  1548.]

    References:
        O. Cappé, A. Garivier, O.-A. Maillard, R. Munos and G. Stoltz, "Kullback-Leibler upper
        confidence bounds for optimal sequential allocation", The Annals of Statistics 41(3),
        1516–1541, 2013. arXiv:1210.1136. Theorem 1 and Corollary 1.
    """
    _, gaps = means_and_gaps(arms)
    family = _family_of(arms, family)
    low, high = family.mean_range
    rule = "lie strictly inside the family's range"
    means = checked(arms.means, "a mean", lambda x: (low < x) & (x < high), rule)
    best = means.max()
    variance = _largest_variance(family, means, best)
    if family.two_outcomes and kind_of(arms) is not Bernoulli:
        variance = jnp.full_like(variance, 0.25)
    d = family.kl(means, best)
    spread = variance * (slope_of(lambda p: family.kl(p, best))(means) / d) ** 2
    T, gaps, d, spread = _by_arm(
        at_least(horizon, "the horizon", max(3, len(arms))), gaps, d, spread
    )
    log_log = jnp.log(jnp.log(T))
    leading = (jnp.log(T) + 3 * log_log) / d
    bound = leading + 2 * jnp.sqrt(2 * math.pi * spread * leading) + 4 * math.e * log_log
    return jnp.where(gaps == 0, T, bound + 8 * spread + 6)


def kl_ucb_plus_plus_pulls(
    arms: Arms,
    horizon: ArrayLike,
    family: Family | None = None,
    delta: ArrayLike | None = None,
    mean_range: Range | None = None,
) -> Array:
    """An upper bound on each arm's mean pulls under kl-UCB++.

        log(x (1 + log² x)) / kl(mean + δ, best mean - δ) + (16 e² + 2) 2 V K / δ² + 1

    K is the number of arms, x = T / K, and V is the family's largest variance on `mean_range`. The
    bound holds for any δ with sqrt(22 V K / T) <= δ <= gap / 3, where an arm's gap is the best mean
    less its own.

    Args:
        arms: one set of arms, whose means have shape (arms,).
        horizon: the number of rounds T, of any shape. It must be long enough to allow a δ for every
            arm that is not best.
        family: the policy's family, as in `kl_ucb_pulls`. It is the arms' own unless given.
        delta: δ, as a scalar or in the shape of the result. Unless it is given, each arm takes the
            best of 64 values.
        mean_range: a pair (low, high) that holds the means. Unless given, it is the family's whole
            range if that is bounded, and else the span of the means.

    Returns:
        The bounds, of shape (*horizon.shape, arms). A best arm's entry is the horizon.

    Examples:
        >>> import klx
        >>> print(f"{kl_ucb_plus_plus_pulls(klx.arms.Bernoulli([0.9, 0.8]), 1e6)[1]:.3g}")
        1.12e+05

    References:
        P. Ménard and A. Garivier, "A minimax and asymptotically optimal algorithm for stochastic
        bandits", Algorithmic Learning Theory (ALT), 223–237, 2017. arXiv:1702.07211.
    """
    means, gaps = means_and_gaps(arms)
    family, K = _family_of(arms, family), len(arms)
    if mean_range is None and not _is_bounded(family):
        mean_range = means.min(), means.max()
    low, high = _range(family, mean_range)
    means = checked(means, "a mean", lambda x: (low <= x) & (x <= high), "lie in mean_range")
    scale = _largest_variance(family, low, high) * K
    T, means, gaps = _by_arm(at_least(horizon, "the horizon", K), means, gaps)
    least, most = jnp.sqrt(22 * scale / T), gaps / 3
    if delta is None:
        rule = "reach 198 V K / gap² for every gap, or no δ is allowed"
        T = checked(T, "the horizon", lambda _: (gaps == 0) | (least <= most), rule)
        deltas = jnp.linspace(least, most, 64)
    else:
        rule = "lie between sqrt(22 V K / T) and a third of the gap"
        # The slack lets δ = gap / 3 through, however it was rounded.
        least, most = least * (1 - 1e-6), most * (1 + 1e-6)
        delta = checked(delta, "delta", lambda x: (gaps == 0) | (least <= x) & (x <= most), rule)
        deltas = jnp.broadcast_to(delta, (1, *T.shape))
    log_x = jnp.log(T / K)[None]
    kl = family.kl(means[None] + deltas, means.max() - deltas)
    bounds = (log_x + jnp.log1p(log_x**2)) / kl + (16 * math.e**2 + 2) * 2 * scale / deltas**2 + 1
    return jnp.where(gaps == 0, T, bounds.min(axis=0))


def kl_ucb_plus_plus_regret(
    arms: int, horizon: ArrayLike, family: Family | None = None, mean_range: Range | None = None
) -> Array:
    """An upper bound on the expected regret of kl-UCB++, on any K arms with means in a range.

        76 sqrt(V K T) + (high - low) K

    V is the family's largest variance at a mean between low and high. For rewards in [0, 1], the
    default, the bound is 38 sqrt(K T) + K.

    Args:
        arms: the number of arms K.
        horizon: the number of rounds T, of any shape. It is at least K.
        family: the policy's family. It is Bernoulli unless given.
        mean_range: a pair (low, high) that holds the means. Unless given, it is the family's whole
            range, which must then be bounded.

    Returns:
        The bound, in the horizon's shape.

    Examples:
        >>> print(kl_ucb_plus_plus_regret(arms=4, horizon=10_000))
        7604.0

    References:
        P. Ménard and A. Garivier, "A minimax and asymptotically optimal algorithm for stochastic
        bandits", Algorithmic Learning Theory (ALT), 223–237, 2017. arXiv:1702.07211.
    """
    family = shared_family(family, "this bound")
    K = whole_number(arms, "the number of arms", 2, MAX_ARMS)
    if mean_range is None and not _is_bounded(family):
        raise InputError("this family's means are unbounded: give mean_range=(low, high)")
    low, high = _range(family, mean_range)
    T = at_least(horizon, "the horizon", K)
    return 76 * jnp.sqrt(_largest_variance(family, low, high) * K * T) + (high - low) * K


def kl_ucb_switch_regret(arms: int, horizon: ArrayLike) -> Array:
    """An upper bound on the expected regret of `kl_ucb_switch()`, on any K arms in [0, 1].

        23 sqrt(K T) + K - 1

    The constants are not checked against the paper.

    Args:
        arms: the number of arms K.
        horizon: the number of rounds T, of any shape. It is at least K.

    Returns:
        The bound, in the horizon's shape.

    Examples:
        >>> print(kl_ucb_switch_regret(arms=4, horizon=10_000))
        4603.0

    References:
        A. Garivier, H. Hadiji, P. Ménard and G. Stoltz, "KL-UCB-switch: optimal regret bounds for
        stochastic bandits from both a distribution-dependent and a distribution-free viewpoints",
        Journal of Machine Learning Research 23(179), 1–66, 2022. arXiv:1805.05071 (2018).
    """
    K = whole_number(arms, "the number of arms", 2, MAX_ARMS)
    return 23 * jnp.sqrt(K * at_least(horizon, "the horizon", K)) + (K - 1)


def _family_of(arms: Arms, given: Family | None) -> Family:
    """Check the policy's family. Arms with none of their own are trusted to follow it."""
    family, own = family_for(arms, given), arms.family
    if isinstance(own, Gaussian) and given is None:
        # The theorems are about one kl for all the arms: that of the largest variance serves.
        return Gaussian(np.max(own.variance))
    shared_family(family, "this bound")
    if isinstance(own, Gaussian) and isinstance(family, Gaussian):
        least, rule = np.max(own.variance), "be at least the arms'"
        return Gaussian(checked(family.variance, "the variance", lambda x: x >= least, rule))
    if own is not None and type(own) is not type(family):
        raise InputError(
            f"the bound needs the arms' own family, {type(own).__name__}, "
            f"not {type(family).__name__}"
        )
    return family


def _by_arm(horizon: Array, *per_arm: Array) -> list[Array]:
    shape = (*horizon.shape, len(per_arm[0]))
    return [jnp.broadcast_to(array, shape) for array in (horizon[..., None], *per_arm)]


def _is_bounded(family: Family) -> bool:
    return all(is_traced(end) or np.isfinite(end) for end in family.mean_range)


def _range(family: Family, given: Range | None) -> tuple[Array, Array]:
    ends = mean_of(family, family.mean_range if given is None else given, "mean_range")
    if ends.shape != (2,):
        raise InputError(f"mean_range must be a pair (low, high), not {quote(given)}")
    low, high = ends
    return low, checked(high, "the end of mean_range", lambda x: x >= low, "not precede its start")


def _largest_variance(family: Family, low: Array, high: Array) -> Array:
    """Search a grid, which is exact for the built-in families: they peak at an end or halfway."""
    means = jnp.linspace(low, jnp.broadcast_to(high, low.shape), 129)
    if _is_bounded(family):
        middle = jnp.clip(sum(family.mean_range) / 2, low, high)
        means = jnp.concatenate([means, middle[None]])
    return family.variance_at(means).max(axis=0)
