"""What an index policy remembers of a run: each arm's sums, or a histogram of its rewards."""

import dataclasses
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import quote
from klx._errors import InputError
from klx._kernels.histogram import erase, record, weighted_sums
from klx._kernels.moments import FADED, Moments, added, faded, recentred
from klx._kernels.over_arms import bernoulli_divergence, largest_for_all, spread, with_pull
from klx._kernels.window import Pulls, Window, moments_in
from klx._numerics import Sum, tolerant
from klx._pytree import pytree
from klx.exploration.calling import Exploration, evaluate, with_data
from klx.exploration.formulas import Formula
from klx.exploration.parser import ALL_ARMS, EACH, FAMILY, FROM_BEST, OF_FAMILY, OVER_ARMS
from klx.families.base import Family, mean_within
from klx.policies import live


@pytree
class Counts(live.State):
    """The clock and the pulls, which are floats if they are discounted."""

    t: Array  # rounds already played
    horizon: Array
    pulls: Array  # (arms,)
    # Only in a state that is shown to `select`: the pulls with those whose rewards are pending,
    # and with those that have been forgotten too.
    _made: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)
    _ever: Array | None = dataclasses.field(default=None, kw_only=True, repr=False)

    @property
    def arms(self) -> int:
        """The number of arms."""
        return len(self.pulls)

    @property
    def n(self) -> Array:
        """The pulls as floats, (arms,), with 1 for an untried arm, so that it divides safely."""
        is_whole = jnp.issubdtype(self.pulls.dtype, jnp.integer)
        n = jnp.maximum(self.pulls, 1) if is_whole else jnp.where(self.pulls == 0, 1, self.pulls)
        return n.astype(float)

    @property
    def pulls_made(self) -> Array:
        """Each arm's pulls, with those whose rewards have not been seen, of shape (arms,)."""
        return self.pulls if self._made is None else self._made

    @property
    def _pulls_ever(self) -> Array:
        return self.pulls_made if self._ever is None else self._ever

    def _progress(self) -> live.Progress:
        return live.Progress(self.arms, self.t, self.horizon, self._made is not None)

    def _at_round(self, t: ArrayLike, pulls: ArrayLike) -> Self:
        t, made = live.checked_clock(t, pulls, self.pulls)
        return dataclasses.replace(self, t=t, _made=made)

    def _next(self, **changes: Any) -> Self:
        """The counts one reward later, with these changes."""
        return dataclasses.replace(self, t=self.t + 1, _made=None, _ever=None, **changes)


@pytree
class Statistics(Counts):
    """Counts and sums for each arm. Arms with the same counts and sums get the same index.

    This is the state of an `IndexPolicy`. Make one with `empty` or `of_coins`, and read it through
    `n`, `total`, `mean` and `variance`.

    Attributes:
        t: The number of rounds already played, one integer.
        horizon: The number of rounds that will be played in all, one integer.
        pulls: Each arm's number of rewards seen, as integers of shape (arms,).
        sums: The running sums behind `total`, for klx's own use.
        origin: The reward about which each arm's squares are taken, for klx's own use.
        squares: The running sums behind `variance`, for klx's own use.

    Examples:
        >>> state = Statistics.empty(arms=2, horizon=100).add(0, 1.0).add(0, 0.0).add(1, 0.25)
        >>> print(state.t, state.pulls, state.mean, state.variance)
        3 [2 1] [0.5  0.25] [0.25 0.  ]
    """

    sums: Sum
    origin: Array
    squares: Sum

    @classmethod
    def empty(cls, arms: int, horizon: ArrayLike) -> "Statistics":
        """The statistics before the first round.

        Args:
            arms: The number of arms.
            horizon: The number of rounds that will be played in all.

        Returns:
            Statistics whose counts and sums are all 0.

        Examples:
            >>> print(Statistics.empty(arms=2, horizon=100).pulls)
            [0 0]
        """
        nothing, horizon = live.first_counts(arms, horizon)
        return cls.of_coins(nothing, nothing, horizon)

    @classmethod
    def of_coins(cls, pulls: ArrayLike, successes: ArrayLike, horizon: ArrayLike) -> "Statistics":
        """The statistics after rewards that were all 0 or 1.

        Args:
            pulls: Each arm's number of pulls, of shape (arms,).
            successes: How many of them paid 1, of shape (arms,).
            horizon: The number of rounds that will be played in all.

        Returns:
            Statistics in which t is the sum of the pulls.

        Examples:
            >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 8], horizon=1000)
            >>> print(state.t, state.mean)
            100 [0.5 0.8]
        """
        pulls = jnp.asarray(pulls, jnp.int32)
        sums = Sum(jnp.asarray(successes, float), jnp.zeros(pulls.shape))
        t = pulls.sum(dtype=jnp.int32)
        return cls(t, jnp.asarray(horizon, jnp.int32), pulls, sums, jnp.zeros(pulls.shape), sums)

    @tolerant
    def add(self, arm: ArrayLike, reward: ArrayLike) -> "Statistics":
        """The statistics one round later.

        Args:
            arm: The arm that was pulled, one integer counted from 0.
            reward: What it paid, one finite number.

        Returns:
            New statistics. These ones are unchanged.

        Examples:
            >>> print(Statistics.empty(arms=2, horizon=100).add(1, 0.25).total)
            [0.   0.25]
        """
        return self._added(*live.checked_pull(arm, reward, self.arms, live.Requirements()))

    @property
    def total(self) -> Array:
        """Each arm's sum of rewards, of shape (arms,)."""
        return self.sums.total

    @property
    def mean(self) -> Array:
        """Each arm's mean reward, total / n, of shape (arms,). It is 0 for an untried arm."""
        return self.total / self.n

    @property
    def variance(self) -> Array:
        """Each arm's biased sample variance, which divides by n, of shape (arms,)."""
        n, squares = self.n, self.squares.total
        shift = abs(self.sums.less(self.pulls.astype(n.dtype), self.origin))
        # n² variance is exact for small whole rewards, and the first form is for any number of 0s
        # and 1s. So such arms tie, whichever reward came first.
        scatter = jnp.where(squares == shift, shift * (n - shift), n * squares - shift**2)
        variance = jnp.where(jnp.isfinite(scatter), scatter / n**2, squares / n - (shift / n) ** 2)
        return jnp.maximum(variance, 0)

    def _divergence(self, family: Family) -> Array:
        """kl(mean, best mean) for each arm; exactly 0 for the best."""
        if family.two_outcomes:
            return bernoulli_divergence(self.mean, failures(self) / self.n)
        mean = mean_within(family, self.total, self.n)
        return _of_family(family, "kl", mean, largest_for_all(mean))

    @property
    def _moments(self) -> Moments:
        return Moments(self.pulls, self.sums, self.origin, self.squares)

    def _added(self, arm: Array, reward: Array) -> Self:
        return self._next(**added(self._moments, arm, reward)._asdict())

    def _slid(self, arm: Array, reward: Array, window: Window, leaving: Pulls) -> Self:
        """The statistics of a window into which this reward has just been pushed."""
        return self._next(**moments_in(window.old, window.new)._asdict())

    def _discounted(self, arm: Array, reward: Array, factor: Array) -> Self:
        """The statistics multiplied by a factor, and then with this reward."""
        pulls, (sums, squares) = faded(self.pulls, (self.sums, self.squares), factor)
        moments = Moments(pulls, sums, self.origin, squares)
        moments = recentred(moments, jnp.where(factor < 1, arm, -1), reward)
        return self._next(**added(moments, arm, reward)._asdict())

    def _cleared(self, flag: Array) -> Self:
        """The statistics with no reward of any arm, if the flag is set. A NaN stays."""
        pulls, sums, squares = _zeroed(flag, self.pulls, self.sums, self.squares)
        return dataclasses.replace(self, pulls=pulls, sums=sums, squares=squares)

    def _within(self, low: Array, high: Array) -> Self:
        """Bring each mean back between two rewards, where rounding has carried it out."""
        total = jnp.where(self.pulls == 0, self.total, self.total.clip(self.n * low, self.n * high))
        return dataclasses.replace(self, sums=Sum(total, self.sums.error))


def _zeroed(flag: Array, *parts: Array | Sum) -> Any:
    return jax.tree.map(lambda x: x * ~flag, parts)


def failures(state: Statistics) -> Array:
    """n less the sum of rewards in [0, 1]. A sum may round a little past n; further is a NaN."""
    valid = (state.total >= 0) & (state.total <= state.n * (1 + 1e-6))
    return jnp.where(valid, jnp.maximum(state.n - state.total, 0), jnp.nan)


@pytree
class Histogram(Counts):
    """Each arm's rewards, as weights on a table of values in [0, 1] that the arms share.

    Its memory is bounded, and it is exact while the rewards take few values. Each new value takes
    the next slot of the table. Once one finds no slot, the table becomes an even grid from 0 to 1,
    and every reward, past or to come, is split between its two neighbours there in the shares that
    keep its mean.
    """

    values: Array  # (points,)
    weights: Sum  # (points, arms)
    distinct: Array  # the number of values seen, counted to one more than there are points

    @classmethod
    def empty(cls, arms: int, points: int, horizon: ArrayLike) -> "Histogram":
        zero, (pulls, horizon) = jnp.int32(0), live.first_counts(arms, horizon)
        return cls(zero, horizon, pulls, jnp.zeros(points), Sum.zeros((points, arms)), zero)

    @property
    def total(self) -> Array:
        return weighted_sums(self.values, self.weights.total)

    @property
    def p(self) -> Array:
        """(points, arms), each arm's law; NaN if it is untried, or has paid outside [0, 1]."""
        return self.weights.total / self.pulls[None]

    @property
    def mean(self) -> Array:
        return jnp.minimum(self.total / self.n, 1)

    @property
    def variance(self) -> Array:
        squares = (self.values[:, None] - self.mean[None]) ** 2
        return (squares * self.weights.total).sum(0) / self.n

    def _added(self, arm: Array, reward: Array) -> Self:
        values, weights, distinct = record(self.values, self.weights, self.distinct, arm, reward)
        pulls = with_pull(self.pulls, arm)
        return self._next(pulls=pulls, values=values, weights=weights, distinct=distinct)

    def _slid(self, arm: Array, reward: Array, window: Window, leaving: Pulls) -> Self:
        # A weight is at most 1, so subtracting it loses nothing that matters.
        after = self._added(arm, reward)
        pulls, weights = erase(after.values, after.weights, after.distinct, after.pulls, *leaving)
        return dataclasses.replace(after, pulls=pulls, weights=weights)

    def _discounted(self, arm: Array, reward: Array, factor: Array) -> Self:
        pulls, (weights,) = faded(self.pulls, (self.weights,), factor)
        return dataclasses.replace(self, pulls=pulls, weights=weights)._added(arm, reward)

    def _cleared(self, flag: Array) -> Self:
        pulls, weights = _zeroed(flag, self.pulls, self.weights)
        return dataclasses.replace(self, pulls=pulls, weights=weights)

    def _within(self, low: Array, high: Array) -> Self:
        """Empty the weights that rounding or a discount has left too small to solve with."""
        weights = jnp.where(self.weights.total < FADED**2, 0, self.weights.total)
        return dataclasses.replace(self, weights=Sum(weights, self.weights.error))


@pytree
class WithStatistics(live.State):
    """A state that has statistics and something more."""

    statistics: Statistics

    def _progress(self) -> live.Progress:
        return self.statistics._progress()


CountingState = Statistics | Histogram | WithStatistics
_State = TypeVar("_State", bound=CountingState)


def statistics_in(state: CountingState) -> Statistics | Histogram:
    """Return a state's counts and sums, which may be the state itself."""
    return state.statistics if isinstance(state, WithStatistics) else state


def with_statistics(state: _State, statistics: Any) -> _State:
    """Return the state with other counts and sums."""
    if isinstance(state, WithStatistics):
        return dataclasses.replace(state, statistics=statistics)
    return statistics


def exploration_at(
    g: Exploration, state: Statistics | Histogram, family: Family | None = None
) -> Array:
    """Evaluate g for each arm."""
    g = with_data(g, lambda formula: data_for(formula, state, family))
    return evaluate(g, state.t, state.n, state.horizon, state.arms)


def data_for(
    formula: Formula, state: Statistics | Histogram, family: Family | None
) -> dict[str, object]:
    """Return what a formula reads beside t, n, T and K. No other statistic is computed."""
    reads, data = formula._statistics, {"n": state.n}
    if not reads.isdisjoint({"mean", "mean_j", "best_mean"}):
        data["mean"] = state.mean if family is None else mean_within(family, state.total, state.n)
    if "best_mean" in reads:
        data["best_mean"] = spread(jnp.max(data["mean"]), state.n)
    if not reads.isdisjoint({"variance", "variance_j"}):
        data["variance"] = state.variance
    each = {name: data[own] for name, own in EACH.items() if own in data}
    if not formula.tree.calls(*OF_FAMILY):
        return {**data, ALL_ARMS: each}
    if family is None:
        raise InputError(f"{quote(formula.text)} calls the family, and this policy has none")
    is_inside = any(x.op in OVER_ARMS and x.calls(*OF_FAMILY) for x in formula.tree.parts)
    if is_inside and family.score_series and any(map(jnp.ndim, jax.tree.leaves(family))):
        raise InputError(
            f"{quote(formula.text)} calls the family as it goes over the arms, so give that "
            "family one number for all the arms, and not one for each"
        )
    if isinstance(state, Statistics) and reads >= {"mean", "best_mean"}:
        data[FROM_BEST] = state._divergence(family)
    return {**data, ALL_ARMS: each, FAMILY: jax.tree_util.Partial(_of_family, family)}


def _of_family(family: Family, function: str, mean: ArrayLike, other: ArrayLike) -> Array:
    if function == "kl":
        return jnp.where(mean == other, 0, family.kl(mean, other))
    # A negative radius counts as 0, as a negative g does.
    bound = family.upper if function == "upper" else family.lower
    return bound(mean, jnp.maximum(other, 0))
