"""The two kinds of neighbourhood of an estimated model, and how wide their papers make them."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array

from klx._pytree import pytree
from klx.empirical import max_kl


class Ball(Protocol):
    """A kind of neighbourhood of an estimated law of the next state, for `UCRL` to search.

    This is a protocol: any `klx.pytree` with these two methods will do.

    Examples:
        A ball that holds only the estimate plans with no optimism.

        >>> import klx
        >>> @klx.pytree
        ... class Point:
        ...     def best(self, values, p, radius):
        ...         return jnp.where(radius == jnp.inf, values.max(), p @ values)
        ...     def widths(self, n, t, T, delta):
        ...         return jnp.zeros_like(n), jnp.zeros_like(n)
        >>> counts, earned = jnp.array([[[10.0], [10.0]]]), jnp.array([[2.0, 7.0]])
        >>> print(f"{klx.mdp.UCRL(Point()).plan(counts, earned, horizon=100).gain:.2f}")
        0.70
    """

    def best(self, values: Array, p: Array, radius: Array) -> Array:
        """The greatest q · values over the laws q in the ball about each p.

        Args:
            values: (states,), the value of each next state.
            p: (states, actions, states), the centres of the balls.
            radius: (states, actions). At an infinite radius, the result is the greatest value.

        Returns:
            The maxima, of shape (states, actions).
        """

    def widths(self, n: Array, t: Array, T: Array, delta: Array) -> tuple[Array, Array]:
        """The radius of each ball, and the bonus to add to each estimated reward.

        Args:
            n: (states, actions), the visits so far, each at least 1.
            t: the number of steps played.
            T: the number of steps in all.
            delta: the risk that the truth lies outside the balls.

        Returns:
            The pair (radii, bonuses), each of shape (states, actions).
        """


@pytree
class KLBall:
    """The laws within a Kullback-Leibler divergence of the estimate, as KL-UCRL uses.

    After n visits, the ball about the estimate p is {q : KL(p, q) <= C_P / n}, and the reward bonus
    is C_R / sqrt(n). For S states, A actions, T steps in all and a risk δ,

        B = log(2e S² A log T / δ),  b = B + 1 / log T,
        C_P = S (B + (1 + 1/b) log b),  C_R = sqrt(log(4 S A log T / δ) / 1.99).

    The constants are not checked against the paper.

    Examples:
        With two next states worth 0 and 1, the best value is the Bernoulli upper bound.

        >>> values, p = jnp.array([0.0, 1.0]), jnp.array([[[0.5, 0.5]]])
        >>> print(f"{KLBall().best(values, p, jnp.array([[0.1]]))[0, 0]:.4f}")
        0.7129

    References:
        S. Filippi, O. Cappé and A. Garivier, "Optimism in reinforcement learning and
        Kullback-Leibler divergence", Allerton Conference on Communication, Control, and Computing,
        115–122, 2010. arXiv:1004.5229.
    """

    def best(self, values: Array, p: Array, radius: Array) -> Array:
        """The greatest q · values with KL(p, q) <= radius. The shapes are those of `Ball.best`."""
        return max_kl(values[None, None], p, radius)[0]

    def widths(self, n: Array, t: Array, T: Array, delta: Array) -> tuple[Array, Array]:
        """The radii C_P / n and bonuses C_R / sqrt(n). The shapes are those of `Ball.widths`."""
        states, actions = n.shape
        log_horizon = jnp.log(T)
        level = jnp.log(2 * jnp.e * states**2 * actions * log_horizon / delta)
        b = level + 1 / log_horizon
        c_p = states * (level + (1 + 1 / b) * jnp.log(b))
        c_r = jnp.sqrt(jnp.log(4 * states * actions * log_horizon / delta) / 1.99)
        return c_p / n, c_r / jnp.sqrt(n)


@pytree
class L1Ball:
    """The laws within an L1 distance of the estimate, as UCRL2 uses.

    After n visits, the ball about the estimate p and the reward bonus are

        {q : |q - p|₁ <= sqrt(14 S log(2 A t / δ) / n)},  sqrt(7 log(2 S A t / δ) / 2n),

    for S states, A actions and a risk δ, where t is the number of the coming step.

    Examples:
        Half of the radius moves to the better of two next states.

        >>> values, p = jnp.array([0.0, 1.0]), jnp.array([[[0.5, 0.5]]])
        >>> print(f"{L1Ball().best(values, p, jnp.array([[0.2]]))[0, 0]:.2f}")
        0.60

    References:
        T. Jaksch, R. Ortner and P. Auer, "Near-optimal regret bounds for reinforcement learning",
        Journal of Machine Learning Research 11, 1563–1600, 2010.
    """

    def best(self, values: Array, p: Array, radius: Array) -> Array:
        """The greatest q · values with |q - p|₁ <= radius. The shapes are those of `Ball.best`."""
        # Half the radius moves to the best state, from the worst states first.
        order = jnp.argsort(values)
        values, p = jnp.asarray(values)[None, None, order], jnp.asarray(p)[..., order]
        worse = jnp.cumsum(p, axis=-1) - p
        moved = jnp.clip(jnp.expand_dims(radius, -1) / 2 - worse, 0, p)
        return jnp.sum(p * values + moved * (values.max() - values), axis=-1)

    def widths(self, n: Array, t: Array, T: Array, delta: Array) -> tuple[Array, Array]:
        """The radii and the bonuses of UCRL2. The shapes are those of `Ball.widths`."""
        states, actions = n.shape
        level = jnp.log(2 * actions * (t + 1) / delta)
        return jnp.sqrt(14 * states * level / n), jnp.sqrt(3.5 * (level + jnp.log(states)) / n)
