"""Information-directed sampling, for Bernoulli arms with uniform priors on their means."""

import math
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx import InputError, pytree, static
from klx.arms import Arms, Discrete
from klx.environments import Environment
from klx.families import Bernoulli
from klx.policies import Policy, Statistics, fair_argmax

_MOST_ARMS = 200


class Posterior(NamedTuple):
    """The statistics, and the log of each arm's weight on each point of a grid of means."""

    statistics: Statistics
    logs: Array  # (arms, points)


def points_for(horizon: int) -> int:
    """Give a grid's size at which a step is below the spread that the horizon's rewards leave."""
    return 128 * math.ceil(max(horizon, 1) ** 0.5 / 32)


def grid(points: int) -> np.ndarray:
    """Give means sin² x at even steps of x. There, n rewards leave x a spread of 1 / (2 √n)."""
    return np.sin((np.arange(points) + 0.5) * (np.pi / 2 / points)) ** 2


@jax.jit
def times_likelihood(logs: Array, arm: Array, reward: Array) -> Array:
    """Weigh one arm's means by the chance of its reward. Each arm's largest log is kept at 0."""
    x, is_pulled = grid(logs.shape[1]), (np.arange(len(logs)) == arm)[:, None]
    logs += is_pulled * jnp.where(reward == 1, np.log(x), np.log1p(-x))
    return logs - logs.max(1, keepdims=True)


def regret_and_information(logs: Array) -> tuple[Array, Array]:
    """Give each arm's expected regret, and what its reward would tell about which arm is best."""
    x, weights = grid(logs.shape[1]), jnp.maximum(jax.nn.softmax(logs), 1e-30)
    # The chance that an arm's mean is below x, and by how much it is then expected to be.
    below = weights.cumsum(1) - weights / 2
    shortfall = x - ((weights * x).cumsum(1) - weights * x / 2) / below
    # The chance that an arm is best and has the mean x.
    best_at = weights / below * below.prod(0)
    best_at = jnp.maximum(best_at / best_at.sum(), 1e-30)
    is_best = best_at.sum(1)
    # For each arm i (a row), its gap and its mean, given that arm j (a column) is best.
    gaps = jnp.where(np.eye(len(logs)), 0, shortfall @ best_at.T) / is_best
    means = jnp.clip(best_at @ x / is_best - gaps, x[0], x[-1])
    return gaps @ is_best, Bernoulli().kl(means, (means @ is_best)[:, None]) @ is_best


def best_mixture(regret: Array, information: Array) -> tuple[Array, Array, Array]:
    """Give two arms, and the chance of the first, for which regret² / information is least."""
    more_regret, more_information = (x[:, None] - x for x in (regret, information))
    # The ratio is convex in the chance, and this is where its slope is 0.
    chance = jnp.nan_to_num(regret / more_regret - 2 * information / more_information).clip(0, 1)
    told = jnp.maximum(information + chance * more_information, 1e-30)
    ratio = (regret + chance * more_regret) ** 2 / told
    first, second = jnp.unravel_index(ratio.argmin(), ratio.shape)
    return first, second, chance[first, second]


@final
@pytree
class IDS(Policy):
    """What `ids` returns."""

    points: int | None = static(default=None)

    def for_horizon(self, horizon: int) -> "IDS":
        return IDS(points_for(horizon))

    def check(self, arms: Arms, horizon: int) -> None:
        law = arms.until(len(arms)).arms_at(0) if isinstance(arms, Environment) else arms
        is_binary = isinstance(law, Discrete) and np.isin(law.values, (0, 1)).all()
        if law.reward_law != "bernoulli" and not is_binary:
            raise InputError("ids needs Bernoulli arms: for others, play thompson")
        if len(arms) > _MOST_ARMS:
            raise InputError(f"ids weighs every pair of arms, and takes at most {_MOST_ARMS} arms")

    def init(self, arms: int, horizon: ArrayLike) -> Posterior:
        statistics = Statistics.empty(arms, horizon)
        x = grid(self.points or points_for(np.asarray(horizon).item()))
        return Posterior(statistics, jnp.tile(np.log(x * (1 - x)) / 2, (arms, 1)))

    @jax.jit
    def select(self, state: Posterior, key: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            first, second, chance = best_mixture(*regret_and_information(state.logs))
        arm = jnp.where(jax.random.uniform(jax.random.fold_in(key, 1)) < chance, first, second)
        # Rounding must not decide between arms that have the same posterior.
        n, total = state.statistics.pulls, state.statistics.total
        return fair_argmax((n == n[arm]) & (total == total[arm]), key)

    def update(self, state: Posterior, arm: ArrayLike, reward: ArrayLike) -> Posterior:
        statistics = state.statistics.add(arm, reward)
        if not isinstance(reward, jax.core.Tracer) and reward not in (0, 1):
            raise InputError(f"ids needs rewards of 0 or 1, but got {reward:g}")
        return Posterior(statistics, times_likelihood(state.logs, arm, reward))


def ids() -> Policy:
    """A draw from the law on the arms with the least (expected regret)² / information.

    This is information-directed sampling, for Bernoulli arms with uniform priors on their means.
    The information is the mutual information between the next reward and which arm is best. Each
    posterior is held on a grid of about 4 √T means, and at least 128, where T is the horizon.

    Returns:
        The policy.

    Examples:
        >>> policy = ids()
        >>> state = policy.update_many(policy.init(2, 100), [0, 1] * 9, [1, 0] * 9)
        >>> print(policy.select(state, jax.random.key(0)))
        0

    References:
        D. Russo and B. Van Roy, "Learning to Optimize via Information-Directed Sampling", Neural
        Information Processing Systems (NeurIPS), 2014; and Operations Research, 2018.
    """
    return IDS()
