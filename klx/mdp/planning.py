"""Extended value iteration, and the optimistic learner that calls it."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import as_floats, require
from klx._errors import InputError
from klx._pytree import pytree, setting
from klx.mdp.balls import Ball, KLBall, L1Ball

_MOST_SWEEPS = 100_000
# Going only part of the way at each sweep makes every chain aperiodic, and keeps its bias.
_DAMPING = 0.9


@pytree
class Plan:
    """The best way to play the most favourable model, as `extended_value_iteration` finds it.

    Attributes:
        gain: an upper bound on that model's long-run reward a step, and within the tolerance of it.
        bias: (states,), the relative values of the states, the least of them 0.
        worth: (states, actions), an action's reward plus the relative value of where it leads. A
            best action in each state has the greatest.
        ok: whether the tolerance was reached. If not, the gain is NaN.
    """

    gain: Array
    bias: Array
    worth: Array
    ok: Array


def extended_value_iteration(
    transitions: ArrayLike,
    rewards: ArrayLike,
    radius: ArrayLike,
    ball: Ball,
    tolerance: ArrayLike = 1e-6,
    bias: ArrayLike = 0.0,
) -> Plan:
    """Maximise the gain over the policies, and over the models in a ball about `transitions`.

    The gain is the long-run reward a step. The values u of the states are iterated as

        u(s) <- max over a of (rewards[s, a] + max over q in the ball of q · u)

    until the increments of u differ by less than the tolerance, or than the rounding of u. It gives
    up after 100,000 sweeps over the states, as it must if the gain depends on the first state.

    Args:
        transitions: (states, actions, states), the centres of the balls.
        rewards: (states, actions), the mean rewards with any bonus.
        radius: a number, or (states, actions). At 0, this is plain value iteration.
        ball: `KLBall()`, `L1Ball()` or another `Ball`.
        tolerance: the error allowed in the gain.
        bias: (states,), a first guess at u.

    Returns:
        A `Plan`, which holds the gain and the worth of each action.

    Examples:
        In RiverSwim, it is best to swim right from every state.

        >>> from klx.mdp import riverswim
        >>> world = riverswim()
        >>> means = (world.transitions * world.rewards).sum(-1)
        >>> plan = extended_value_iteration(world.transitions, means, 0.0, L1Ball())
        >>> print(f"{plan.gain:.5f}", plan.worth.argmax(1))
        0.06688 [1 1 1 1 1 1]

    References:
        T. Jaksch, R. Ortner and P. Auer, "Near-optimal regret bounds for reinforcement learning",
        Journal of Machine Learning Research 11, 1563–1600, 2010.
    """
    p, r = as_floats(transitions, "transitions"), as_floats(rewards, "rewards")
    d = as_floats(radius, "the radius")
    if r.ndim != 2 or p.shape != (*r.shape, len(r)) or d.shape not in ((), r.shape):
        raise InputError(
            "transitions, rewards and the radius must have shapes (states, actions, states), "
            f"(states, actions) and that or (), not {p.shape}, {r.shape} and {d.shape}"
        )
    require(p, lambda x: x >= 0, "transitions must be probabilities")
    require(p.sum(-1), lambda x: abs(x - 1) < 1e-5, "transitions[s, a] must sum to 1")
    require(d, lambda x: x >= 0, "the radius must not be negative")
    guess = jnp.broadcast_to(as_floats(bias, "the bias"), len(r))
    return _iterate(p, r, jnp.broadcast_to(d, r.shape), ball, tolerance, guess)


@jax.jit
def _iterate(p: Array, r: Array, radius: Array, ball: Ball, tolerance: Array, u: Array) -> Plan:
    def unfinished(state: tuple[Array, ...]) -> Array:
        sweeps, _, _, _, excess = state
        return (excess > 0) & (sweeps < _MOST_SWEEPS)

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        sweeps, u, *_ = state
        worth = r + ball.best(u, p, radius)
        increments = worth.max(axis=1) - u
        rounding = 8 * jnp.finfo(u.dtype).eps * jnp.abs(worth).max()
        excess = jnp.ptp(increments) - jnp.maximum(tolerance, rounding)
        u += _DAMPING * increments
        # Whatever u is, the gain lies between the least and the greatest increment.
        return sweeps + 1, u - u.min(), worth, increments.max(), excess

    one = jnp.ones((), u.dtype)
    start: tuple[Array, ...] = jnp.int32(0), u, r, one, one
    _, u, worth, gain, excess = jax.lax.while_loop(unfinished, sweep, start)
    ok = excess <= 0
    return Plan(jnp.where(ok, gain, jnp.nan), u, worth, ok)


@pytree
class UCRL:
    """A learner that plays the best policy of the most favourable model near its estimate.

    `kl_ucrl` and `ucrl2` make the two published learners, and `klx.mdp.simulate` plays one.

    Attributes:
        ball: the kind of neighbourhood in which the model may lie.
        scale: a positive number that multiplies the radii and the reward bonuses. JAX traces it, so
            it can be swept without compiling again.
        delta: the risk that the true model lies outside the balls, at a scale of 1.

    References:
        T. Jaksch, R. Ortner and P. Auer, "Near-optimal regret bounds for reinforcement learning",
        Journal of Machine Learning Research 11, 1563–1600, 2010.

        S. Filippi, O. Cappé and A. Garivier, "Optimism in reinforcement learning and
        Kullback-Leibler divergence", Allerton Conference on Communication, Control, and Computing,
        115–122, 2010. arXiv:1004.5229.
    """

    ball: Ball
    scale: ArrayLike = setting(default=1.0, low=0, open_low=True, what="the scale")
    delta: ArrayLike = setting(default=0.05, low=0, high=1, open_low=True, open_high=True)

    def plan(self, counts: Array, earned: Array, horizon: ArrayLike, bias: ArrayLike = 0.0) -> Plan:
        """Plan an episode, which is a stretch of steps played with one policy.

        The tolerance on the gain is 1 / sqrt(t), where t is the number of the coming step.

        Args:
            counts: (states, actions, states), the transitions seen.
            earned: (states, actions), the sums of the rewards seen, each in [0, 1].
            horizon: the number of steps in all.
            bias: (states,), the last plan's bias, to start from.

        Returns:
            The `Plan` for the most favourable model.

        Examples:
            In a single state, the action that was never tried is worth the most.

            >>> counts, earned = jnp.array([[[1000.0], [0.0]]]), jnp.array([[500.0, 0.0]])
            >>> print(ucrl2().plan(counts, earned, horizon=10_000).worth.argmax(1))
            [1]
        """
        counts = jnp.asarray(counts, float)
        visits, t = counts.sum(axis=-1), counts.sum()
        n = jnp.maximum(visits, 1)
        radius, bonus = self.ball.widths(n, t, jnp.asarray(horizon, float), jnp.asarray(self.delta))
        # A pair that was never tried may lead anywhere, and pay the most.
        tried = visits > 0
        return extended_value_iteration(
            jnp.where(tried[..., None], counts / n[..., None], 1 / len(counts)),
            jnp.where(tried, jnp.minimum(earned / n + self.scale * bonus, 1), 1),
            jnp.where(tried, self.scale * radius, jnp.inf),
            self.ball,
            jax.lax.rsqrt(t + 1),
            bias,
        )


def kl_ucrl(scale: ArrayLike = 1.0, delta: ArrayLike = 0.05) -> UCRL:
    """KL-UCRL, which is `UCRL` with a `KLBall`.

    It plans over the laws q of the next state with KL(p, q) <= scale × C_P / n, where p is the
    estimate from n visits, and `KLBall` gives the constant C_P.

    Args:
        scale: a positive number that multiplies the radii and the reward bonuses.
        delta: the risk that the true model lies outside the balls, at a scale of 1.

    Returns:
        The learner, for `klx.mdp.simulate`.

    Examples:
        In a single state, an action has earned 0.5 a step, and optimism adds the bonus.

        >>> counts, earned = jnp.array([[[1000.0]]]), jnp.array([[500.0]])
        >>> print(f"{kl_ucrl().plan(counts, earned, horizon=10_000).gain:.3f}")
        0.558

    References:
        S. Filippi, O. Cappé and A. Garivier, "Optimism in reinforcement learning and
        Kullback-Leibler divergence", Allerton Conference on Communication, Control, and Computing,
        115–122, 2010. arXiv:1004.5229.
    """
    return UCRL(KLBall(), scale, delta)


def ucrl2(scale: ArrayLike = 1.0, delta: ArrayLike = 0.05) -> UCRL:
    """UCRL2, which is `UCRL` with an `L1Ball`.

    It plans over the laws q of the next state with |q - p|₁ at most `scale` times the radius that
    `L1Ball` gives, where p is the estimate.

    Args:
        scale: a positive number that multiplies the radii and the reward bonuses.
        delta: the risk that the true model lies outside the balls, at a scale of 1.

    Returns:
        The learner, for `klx.mdp.simulate`.

    Examples:
        In a single state, an action has earned 0.5 a step, and optimism adds the bonus.

        >>> counts, earned = jnp.array([[[1000.0]]]), jnp.array([[500.0]])
        >>> print(f"{ucrl2().plan(counts, earned, horizon=10_000).gain:.3f}")
        0.693

    References:
        T. Jaksch, R. Ortner and P. Auer, "Near-optimal regret bounds for reinforcement learning",
        Journal of Machine Learning Research 11, 1563–1600, 2010.
    """
    return UCRL(L1Ball(), scale, delta)
