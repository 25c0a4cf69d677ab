"""Several arms a round: all of them pay, or a list is read down to its first click."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._capabilities import overrides
from klx._errors import InputError
from klx._kernels.over_arms import entry, in_turn, next_reward, smallest, total, with_pulls
from klx._numerics import Sum
from klx._pytree import assign, pytree, setting
from klx.arms import Arms, Bernoulli
from klx.arms.base import require_mean_regret
from klx.arms.laws import kind_of
from klx.environments.base import Account, Environment, Feedback, World, laws_in, layers_of
from klx.environments.late import is_only_late
from klx.environments.streams import Streams

MOST_PLAYS = 100


@pytree
class _Lists(Environment):
    """A round shows `plays` different arms."""

    plays: int = setting(
        low=1, high=MOST_PLAYS, whole=True, static=True, what="the number of plays"
    )

    def __new__(cls, arms: Arms | Environment | None = None, *more: int, **named: int) -> Any:
        if not is_only_late(arms):
            return super().__new__(cls)
        # Lateness changes only when rewards are seen, so it means the same inside and outside.
        assign(late := copy.copy(arms), arms=cls(arms.arms, *more, **named))
        return late

    def __post_init__(self) -> None:
        require_mean_regret(laws_in(self.arms)[0], "playing several arms a round")
        for layer in layers_of(self.arms):
            if overrides(layer, Environment, "reset", "step", "account"):
                name, inner = type(self).__name__, type(layer).__name__
                raise InputError(
                    f"{name} and {inner} each say what a round pays and costs, so the one has no "
                    f"meaning around the other: give {name} plain or changing arms"
                )
        if self.plays > len(self):
            raise InputError(f"{self.plays:,} plays a round are more than the {len(self):,} arms")

    @property
    def width(self) -> int:
        return self.plays

    @property
    def largest_gap(self) -> float:
        return self.plays * super().largest_gap

    def reset(self, streams: Streams) -> World:
        return World(jnp.zeros(len(self), jnp.int32), Sum.zeros(()), Sum.zeros(()))

    def account(self, world: World) -> Account:
        assert world.regret is not None
        return Account(world.pulls, world.regret.total, world.shortfall.total)

    def step(self, world: World, arm: Array, streams: Streams) -> tuple[World, Feedback]:
        arms, shown = self.arms_at(streams.t), jnp.atleast_1d(arm)

        def look(is_read: Array, arm: Array) -> tuple[Array, Feedback]:
            reward = next_reward(world.pulls, arm, lambda k: streams.reward(arms, arm, k))
            return is_read & self._reads_on(reward), Feedback(arm, reward, is_read)

        _, news = in_turn(look, jnp.array(True), shown)
        pulls = with_pulls(world.pulls, shown, news.arrived)
        best = lax.top_k(arms.means, self.plays)[0]
        own = jax.vmap(entry, (None, 0))(arms.means, shown)
        # The best list in another order loses nothing, though its sum or product rounds otherwise.
        is_best = (smallest(own) == best[-1]) & ((own > best[-1]).sum() == (best > best[-1]).sum())
        loss = jnp.where(is_best, 0, jnp.maximum(self._loss(best, own), 0))
        earned = total(jnp.where(news.arrived, news.reward, 0))
        shortfall = jnp.where(arms._is_valid(), self._worth(best) - earned, jnp.nan)
        return world.after(pulls, shortfall, loss), news

    def _reads_on(self, reward: Array) -> Array | bool:
        return True

    def _worth(self, means: Array) -> Array:
        return total(means)

    def _loss(self, best: Array, own: Array) -> Array:
        return total(best - own)


@pytree
class MultiplePlays(_Lists):
    """Each round plays several different arms, and the policy sees all their rewards.

    Regret is against the arms with the largest means. In g, t counts rounds.

    Attributes:
        arms: Arms, a prior, or changing arms.
        plays: The arms played in a round, at most 100. It fixes shapes, so it cannot be traced.

    Examples:
        >>> import klx
        >>> page = MultiplePlays(klx.arms.Bernoulli([1, 1, 0]), 2)
        >>> out = klx.simulate(klx.policies.ucb(), page, jax.random.key(0), horizon=5, runs=1)
        >>> print(out.pulls[0, -1].sum())
        10

    References:
        J. Komiyama, J. Honda and H. Nakagawa, "Optimal Regret Analysis of Thompson Sampling in
        Stochastic Multi-armed Bandit Problem with Multiple Plays", ICML, 2015. arXiv:1506.00779.
    """


@pytree
class Cascade(_Lists):
    """Each round shows a list, which is read down to its first click, or else to its end.

    The policy sees only the items that were read, and only those count as pulled. A list is worth
    its chance of a click, 1 - Π (1 - mean), and regret is against the best list.

    Attributes:
        arms: Bernoulli arms, fixed or changing, or a prior on them.
        plays: The length of the list, at most 100. It fixes shapes, so it cannot be traced.

    Examples:
        An item that is always clicked hides the one below it.

        >>> import klx
        >>> page = Cascade(klx.arms.Bernoulli([1, 1, 1]), 2)
        >>> out = klx.simulate(klx.policies.ucb(), page, jax.random.key(0), horizon=5, runs=1)
        >>> print(out.pulls[0, -1].sum())
        5

    References:
        B. Kveton, C. Szepesvári, Z. Wen and A. Ashkan, "Cascading Bandits: Learning to Rank in the
        Cascade Model", ICML, 2015. arXiv:1502.02763.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for law in laws_in(self.arms):
            if kind_of(law) is not Bernoulli:
                raise InputError(f"a cascade needs Bernoulli clicks, not {type(law).__name__} arms")

    def _reads_on(self, reward: Array) -> Array:
        return reward == 0

    def _worth(self, means: Array) -> Array:
        # By Horner's rule, so that small chances keep their digits.
        return in_turn(lambda x, mean: (mean + (1 - mean) * x, None), 0 * means[0], means)[0]

    def _loss(self, best: Array, own: Array) -> Array:
        return self._worth(best) - self._worth(own)
