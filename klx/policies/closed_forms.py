"""Indices in closed form that are not cases of kl-UCB: they read variances, or the other arms."""

from typing import final

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._kernels.over_arms import smallest, untried_or
from klx._pytree import Range, pytree
from klx.exploration import formula
from klx.exploration.calling import Exploration
from klx.families import Bernoulli, Family, Gaussian
from klx.policies.indexed import FormulaIndex, IndexPolicy, as_family
from klx.policies.live import Requirements
from klx.policies.optimistic import KLUCB, POSITIVE, as_exploration, kl_ucb
from klx.policies.statistics import Counts, Statistics, exploration_at

_RADIUS = "(log(max(t, 1)) / n)"


@final
@pytree
class CHK(IndexPolicy):
    """What `chk` returns. It is no formula, as it first pulls each arm three times, in turn."""

    g: Exploration

    def indices(self, state: Statistics) -> Array:
        g = exploration_at(self.g, state)
        index = state.mean + jnp.sqrt(state.variance) * jnp.sqrt(jnp.expm1(2 * g / state.n))
        return jnp.where(state.pulls < 3, jnp.inf, index)

    def _first_pull(self, statistics: Counts, otherwise: Array) -> Array:
        pulls = statistics._pulls_ever
        return untried_or(pulls > jnp.minimum(smallest(pulls), 2), otherwise)

    def _requirements(self) -> Requirements:
        return Requirements(function=self.g)


def _variance_bound(family: Family | None, who: str) -> ArrayLike:
    family = as_family(Gaussian() if family is None else family)
    if (variance := family.variance_bound) is None:
        raise InputError(
            f"{who} needs a bound on the variance, which the {type(family).__name__} family "
            "lacks: give it the Gaussian family of the variance that you have in mind"
        )
    return variance


def ucb_tuned() -> FormulaIndex:
    """mean + sqrt((log t / n) min(1/4, v + sqrt(2 log t / n))), v the biased sample variance.

    This is the index of UCB-Tuned, for rewards in [0, 1]. Its authors prove no bound for it. Here
    mean is an arm's mean reward so far, n its number of pulls, and t the number of rounds already
    played.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ucb_tuned().indices(state)))
        0.613 0.839

    References:
        P. Auer, N. Cesa-Bianchi and P. Fischer, "Finite-time Analysis of the Multiarmed Bandit
        Problem", Machine Learning 47, 2002.
    """
    text = f"mean + sqrt({_RADIUS} * min(0.25, variance + sqrt(2 * {_RADIUS})))"
    return FormulaIndex(formula(text), Bernoulli(), "UCB-Tuned")


def ucb_v() -> FormulaIndex:
    """mean + sqrt(2 v log t / n) + 3 log t / n, v the biased sample variance.

    This is the index of UCB-V, for rewards in [0, 1], with the constants of Garivier and Cappé's
    2011 comparison. Here mean is an arm's mean reward so far, n its number of pulls, and t the
    number of rounds already played.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ucb_v().indices(state)))
        0.813 2.361

    References:
        J.-Y. Audibert, R. Munos and C. Szepesvári, "Exploration-Exploitation Tradeoff Using
        Variance Estimates in Multi-Armed Bandits", Theoretical Computer Science 410(19), 2009.

        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    text = f"mean + sqrt(2 * variance * {_RADIUS}) + 3 * {_RADIUS}"
    return FormulaIndex(formula(text), Bernoulli(), "UCB-V")


def moss_2011() -> FormulaIndex:
    """mean + sqrt(log(T / (K n')) / n), n' the pulls of the least pulled arm.

    This is not MOSS, which is `moss`. It is the rule that reproduces the curves named MOSS in
    Garivier and Cappé's paper. Here mean is an arm's mean reward so far, n its number of pulls, T
    the horizon and K the number of arms. A negative logarithm counts as 0.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in moss_2011().indices(state)))
        0.708 1.125

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return FormulaIndex(
        formula("mean + sqrt(log+(T / (K * min_arms(n_j))) / n)"), None, "MOSS-2011"
    )


def ada_ucb(family: Family | None = None) -> FormulaIndex:
    """mean + sqrt(2 σ² log(y sqrt(log y)) / n), with y = e + T / Σ_j min(n, sqrt(n n_j)).

    This is the index of AdaUCB. Here mean is an arm's mean reward so far, n its number of pulls,
    and T the horizon. The sum is over all the arms j, and n_j is the number of pulls of arm j.

    Args:
        family: A family that bounds the variance σ². It is the variance of a Gaussian family, or
            1/4 for the Bernoulli. With no family, σ² is 1.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ada_ucb().indices(state)))
        0.751 1.465

    References:
        T. Lattimore, "Refining the Confidence Level for Optimistic Bandit Strategies", Journal of
        Machine Learning Research 19(20), 2018.
    """
    log_y = "log(T / (sqrt(n) * sum_arms(min(sqrt(n), sqrt(n_j)))) + e)"
    text = f"mean + sqrt(variance * (2 * {log_y} + log({log_y})) / n)"
    index = formula(text, variance=_variance_bound(family, "AdaUCB")).within(variance=POSITIVE)
    return FormulaIndex(index, None, "AdaUCB")


def ocucb_n(eta: ArrayLike = 2.0, rho: ArrayLike = 1.0, family: Family | None = None) -> KLUCB:
    """mean + sqrt(2 η σ² log B / n), with B = max(e, log t, t log t / Σ_j min(n, n_j^ρ n^(1-ρ))).

    This is the index of OCUCB-n. Here mean is an arm's mean reward so far, n its number of pulls,
    and t the number of rounds already played. The sum is over all the arms j, and n_j is the number
    of pulls of arm j.

    Args:
        eta: η, a positive number. The paper's bound is for η above 1.
        rho: ρ, a number in [0, 1]. The paper's bound is for ρ of at least 1/2.
        family: A family that bounds the variance σ², as in `ada_ucb`. With no family, σ² is 1.

    Returns:
        The index policy. It is kl-UCB with a Gaussian kl, and a formula with `eta` and `rho`.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ocucb_n().indices(state)))
        0.761 1.620

    References:
        T. Lattimore, "Regret Analysis of the Anytime Optimally Confident UCB Algorithm", 2016.
        arXiv:1603.08661.
    """
    total = "n^(1 - rho) * sum_arms(min(n^rho, n_j^rho))"
    text = f"eta * log(max(e, log(t), t * log(t) / ({total})))"
    g = formula(text, eta=eta, rho=rho).within(eta=POSITIVE, rho=Range(0, 1))
    return kl_ucb(g, Gaussian(_variance_bound(family, "OCUCB-n")))


def chk(g: Exploration | str | None = None) -> CHK:
    """mean + sqrt(v (t^(2 / (n - 2)) - 1)), v the biased sample variance, after three pulls each.

    This is the index of Cowan, Honda and Katehakis, for Gaussian arms whose variances are unknown.
    Here mean is an arm's mean reward so far, n its number of pulls, and t the number of rounds
    already played. It is kl-UCB's index for such arms, mean + sqrt(v (exp(2 g / n) - 1)), at
    g = n log t / (n - 2).

    Args:
        g: Another exploration function, as in `kl_ucb`. It is used only where n is at least 3.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in chk().indices(state)))
        0.666 1.235

    References:
        W. Cowan, J. Honda and M. N. Katehakis, "Normal Bandits of Unknown Means and Variances",
        Journal of Machine Learning Research 18(154), 2018. arXiv:1504.05823.
    """
    return CHK(as_exploration("n * log(t) / max(n - 2, 1)" if g is None else g))
