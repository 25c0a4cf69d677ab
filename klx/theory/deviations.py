"""How far an empirical mean can stray, measured by kl. Arguments broadcast.

The Bernoulli family, the default, covers any rewards in [0, 1].
"""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import whole_number
from klx.families import Bernoulli, Family, Gaussian
from klx.policies.optimistic import as_family
from klx.theory.conditions import at_least, checked, mean_of, positive


def pinsker(p: ArrayLike, q: ArrayLike, variance: ArrayLike | None = None) -> Array:
    """Pinsker's parabola, which kl(p, q) is never below.

        (p - q)² / 2V

    This holds in any family whose variance is at most V at each mean from p to q. The Bernoulli
    family has V = 1/4, which gives 2 (p - q)².

    Args:
        p: the first mean, of any shape.
        q: the second mean, of any shape.
        variance: the bound V, of any shape. Unless it is given, the family is Bernoulli, and p and
            q must lie in [0, 1].

    Returns:
        The parabola, in the shape to which the arguments broadcast.

    Examples:
        >>> print(f"{pinsker(0.8, 0.9):.4f} {Bernoulli().kl(0.8, 0.9):.4f}")
        0.0200 0.0444

    References:
        M. S. Pinsker, "Information and Information Stability of Random Variables and Processes",
        Holden-Day, 1964.
    """
    family = Bernoulli() if variance is None else Gaussian()
    bound = positive(0.25 if variance is None else variance, "the variance")
    return (mean_of(family, p) - mean_of(family, q)) ** 2 / (2 * bound)


def chernoff(x: ArrayLike, mean: ArrayLike, n: ArrayLike, family: Family | None = None) -> Array:
    """An upper bound on the chance that the average of n draws is at x or beyond.

        exp(-n kl(x, mean))

    Beyond means further from the true mean. The number n must be fixed in advance; if it is not,
    see `self_normalised`.

    Args:
        x: the value that the average reaches, of any shape.
        mean: the true mean, of any shape.
        n: the number of draws, at least 1, of any shape.
        family: the family of the draws. The default, Bernoulli, covers any rewards in [0, 1].

    Returns:
        The bound, in the shape to which the arguments broadcast.

    Examples:
        >>> print(f"{chernoff(0.8, 0.9, 100):.4f}")
        0.0118

    References:
        H. Chernoff, "A measure of asymptotic efficiency for tests of a hypothesis based on the sum
        of observations", The Annals of Mathematical Statistics 23(4), 493–507, 1952.
    """
    family = as_family(family)
    kl = family.kl(mean_of(family, x, "x"), mean_of(family, mean))
    return jnp.exp(-at_least(n, "n", 1) * kl)


def self_normalised(level: ArrayLike, horizon: ArrayLike, sides: int = 1) -> Array:
    """An upper bound on the chance that a KL confidence bound ever misses the true mean.

        sides × e ceil(level × log horizon) exp(-level)

    After n rewards, the upper confidence bound is `family.upper(mean so far, level / n)`, and it
    misses if it is below the true mean. The chance is that of a miss in any of `horizon` rounds,
    whatever rule of the past decides which rounds are sampled.

    Args:
        level: the positive number that n × kl may reach, of any shape.
        horizon: the number of rounds, at least 2, of any shape.
        sides: 1 or 2. With 2, a lower confidence bound above the true mean is a miss too.

    Returns:
        The bound, in the shape to which the arguments broadcast. It can exceed 1.

    Examples:
        >>> print(f"{self_normalised(10, 1000):.5f}")
        0.00864

    References:
        A. Garivier and O. Cappé, "The KL-UCB algorithm for bounded stochastic bandits and beyond",
        Conference on Learning Theory (COLT), PMLR 19, 359–376, 2011. arXiv:1102.2490.
    """
    level = positive(level, "the level")
    return _factor(sides) * jnp.ceil(level * _log_horizon(horizon)) * jnp.exp(-level)


def self_normalised_level(risk: ArrayLike, horizon: ArrayLike, sides: int = 1) -> Array:
    """The least level at which `self_normalised` is at most the risk.

    It is the least positive solution of

        level = log(sides × e / risk) + log ceil(level × log horizon)

    Args:
        risk: the chance of a miss that is allowed, in [1e-30, 1), of any shape.
        horizon: the number of rounds, at least 2, of any shape.
        sides: 1 for an upper confidence bound alone, or 2 for a lower one as well.

    Returns:
        The level, in the shape to which the arguments broadcast.

    Examples:
        >>> print(f"{self_normalised_level(0.05, 1000):.4f}")
        8.0211

    References:
        A. Garivier and O. Cappé, "The KL-UCB algorithm for bounded stochastic bandits and beyond",
        Conference on Learning Theory (COLT), PMLR 19, 359–376, 2011. arXiv:1102.2490.
    """
    risk = checked(risk, "the risk", lambda x: (x >= 1e-30) & (x < 1), "lie in [1e-30, 1)")
    base, log_horizon = jnp.broadcast_arrays(jnp.log(_factor(sides) / risk), _log_horizon(horizon))
    # The map rises with the level, so from below it stops at its least fixed point.
    return lax.fori_loop(0, 32, lambda _, x: base + jnp.log(jnp.ceil(x * log_horizon)), base)


def confidence_sequence(
    mean: ArrayLike,
    n: ArrayLike,
    horizon: ArrayLike,
    risk: ArrayLike = 0.05,
    family: Family | None = None,
) -> tuple[Array, Array]:
    """Lower and upper bounds on an arm's true mean that hold in every round at once.

    They are the ends of the interval

        {q : n kl(mean, q) <= self_normalised_level(risk, horizon, sides=2)}

    With a chance of at least 1 - risk, it holds the true mean in all `horizon` rounds, under any
    policy.

    Args:
        mean: the average of the arm's rewards so far, of any shape.
        n: the number of those rewards, from 1 to the horizon, of any shape.
        horizon: the number of rounds, at least 2, of any shape.
        risk: the chance of a miss that is allowed. For all of K arms at once, give risk / K.
        family: the family of the rewards. The default, Bernoulli, covers any rewards in [0, 1].

    Returns:
        The pair (lower, upper), each in the shape to which the arguments broadcast.

    Examples:
        >>> low, high = confidence_sequence(0.9, n=200, horizon=1000)
        >>> print(f"{low:.3f} {high:.3f}")
        0.789 0.966

    References:
        A. Garivier and O. Cappé, "The KL-UCB algorithm for bounded stochastic bandits and beyond",
        Conference on Learning Theory (COLT), PMLR 19, 359–376, 2011. arXiv:1102.2490.
    """
    family, rounds = as_family(family), at_least(horizon, "the horizon", 2)
    n = checked(n, "n", lambda n: (n >= 1) & (n <= rounds), "lie between 1 and the horizon")
    mean, radius = mean_of(family, mean), self_normalised_level(risk, horizon, sides=2) / n
    return family.lower(mean, radius), family.upper(mean, radius)


def _log_horizon(horizon: ArrayLike) -> Array:
    return jnp.log(at_least(horizon, "the horizon", 2))


def _factor(sides: int) -> float:
    return math.e * whole_number(sides, "sides", 1, 2)
