"""Policies that use all of an arm's empirical law on [0, 1], and not only its mean."""

import dataclasses
from typing import final

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced
from klx._errors import InputError
from klx._kernels import sampling
from klx._kernels.ball import log_headroom
from klx._kernels.kinf import divergences
from klx._kernels.over_arms import if_any, total
from klx._pytree import pytree, setting, static
from klx.arms import Arms, Bernoulli, Discrete
from klx.arms.laws import kind_of, law_of
from klx.exploration import formula, log_budget
from klx.exploration.calling import Exploration
from klx.policies.base import Policy
from klx.policies.indexed import IndexPolicy, ScoringPolicy, as_family
from klx.policies.live import Requirements, checked_chances, compiled_when_live
from klx.policies.optimistic import as_exploration, kl_ucb
from klx.policies.statistics import Histogram, exploration_at

_POINTS = 32
_MOST_POINTS = 1024
_UNIT_REWARDS = Requirements("an empirical policy", 0, 1)
# The chances of NPTS are a mean of so many numbers in [0, 1], so their standard error is 0.002.
_DRAWS = 2**16


@pytree
class _HistogramPolicy(ScoringPolicy):
    """A policy whose state is a `Histogram` of so many points."""

    points: int | None = setting(low=2, high=_MOST_POINTS, whole=True, static=True)

    def suited_to(self, arms: Arms) -> Policy:
        if self.points is None and kind_of(arms) is Bernoulli:
            return dataclasses.replace(self, points=2)
        if self.points is None and isinstance(law := law_of(arms), Discrete):
            return dataclasses.replace(self, points=min(max(len(law.values), 2), _MOST_POINTS))
        return self

    def check(self, arms: Arms, horizon: int) -> None:
        super().check(arms, horizon)
        law = law_of(arms)
        if self.points or law is None or isinstance(law, Bernoulli | Discrete) or is_traced(law):
            return
        # The grid adds to each variance. K_inf depends on a variance only at gaps of about its
        # size, and only a long run gets to them.
        added, variances, room = 1 / (6 * (_POINTS - 1) ** 2), law.variances, 1 - law.means
        gaps, scale = law.means.max() - law.means, (variances + added) / room
        matters = (gaps > 0) & (gaps < 2 * scale) & (horizon * scale > 10 * room)
        if (matters & (added > 0.05 * variances)).any():
            raise InputError(
                f"these arms' spreads and gaps are too small for a grid of {_POINTS} rewards: "
                f"give the policy more points, such as points={_MOST_POINTS}"
            )

    def _empty(self, arms: int, horizon: ArrayLike) -> Histogram:
        return Histogram.empty(arms, self.points or _POINTS, horizon)

    def _requirements(self) -> Requirements:
        return _UNIT_REWARDS


def _log_headrooms(state: Histogram, radii: Array) -> Array:
    """log(1 - the empirical bound), for each arm."""
    return log_headroom(state.values[:, None], state.p, radii)


@final
@pytree
class EmpiricalKLUCB(_HistogramPolicy, IndexPolicy):
    """What `empirical_kl_ucb` returns."""

    g: Exploration

    def suited_to(self, arms: Arms) -> Policy:
        # On rewards of 0 and 1 the two indices are one number, and kl-UCB has faster engines.
        is_binary = self.points is None and kind_of(arms) is Bernoulli
        return kl_ucb(self.g) if is_binary else super().suited_to(arms)

    @compiled_when_live
    def indices(self, state: Histogram) -> Array:
        return -jnp.expm1(-self._scores(state))

    def _scores(self, state: Histogram, key: Array | None = None) -> Array:
        return -_log_headrooms(state, exploration_at(self.g, state, as_family(None)) / state.n)

    def _requirements(self) -> Requirements:
        return _UNIT_REWARDS._replace(function=self.g)


@final
@pytree
class KLUCBSwitch(_HistogramPolicy, IndexPolicy):
    """What `kl_ucb_switch` and `kl_ucb_switch_anytime` return."""

    g: Exploration
    exponent: ArrayLike = setting(low=0, open_low=True, what="the exponent")
    anytime: bool = static()

    @compiled_when_live
    def indices(self, state: Histogram) -> Array:
        return 1 + self._scores(state)

    def _scores(self, state: Histogram, key: Array | None = None) -> Array:
        radii = exploration_at(self.g, state, as_family(None)) / state.n
        budget = (state.t if self.anytime else state.horizon) / state.arms
        # The power is nudged up, so that 32^(1/5) is not rounded below 2.
        early = state.n <= budget**self.exponent * (1 + 2 * jnp.finfo(radii.dtype).eps)
        empirical = if_any(early, lambda: -jnp.exp(_log_headrooms(state, radii)), radii)
        return jnp.where(early, empirical, state.mean + jnp.sqrt(radii / 2) - 1)

    def _requirements(self) -> Requirements:
        return _UNIT_REWARDS._replace(function=self.g)


@final
@pytree
class EmpiricalIMED(_HistogramPolicy, IndexPolicy):
    """What `empirical_imed` returns. Its indices are negated, so that the largest is played."""

    @compiled_when_live
    def indices(self, state: Histogram) -> Array:
        best = jnp.max(state.mean)
        kinf = divergences(state.values[:, None], state.p, best[None])
        return -(state.n * jnp.where(state.mean == best, 0, kinf) + jnp.log(state.n))


@final
@pytree
class NPTS(_HistogramPolicy):
    """What `npts` returns."""

    _tie_word = sampling.SPARE
    _has_prior = True

    @checked_chances
    def choice_chances(self, state: Histogram) -> Array:
        """Estimate the chance that `select` pulls each arm, with a standard error under 0.002."""

        def given_draws(key: Array) -> Array:
            # An arm wins if the upper bound's weight, an exponential draw, is large enough.
            lost, weights = _dirichlet_draws(state, key)
            shortfall = lost / total(weights)
            least, second = jnp.sort(jnp.append(shortfall, 1))[:2]
            needed = lost / jnp.where(shortfall == least, second, least) - total(weights[:-1])
            return jnp.where(lost == 0, 1, jnp.exp(-jnp.maximum(needed, 0)))

        keys = jax.random.split(jax.random.key(0, impl="philox4x32"), _DRAWS)
        wins = jax.lax.map(given_draws, keys, batch_size=256).sum(axis=0)
        return wins / wins.sum()

    def _scores(self, state: Histogram, key: Array) -> Array:
        lost, weights = _dirichlet_draws(state, key)
        return -(lost / total(weights))


def _dirichlet_draws(state: Histogram, key: Array) -> tuple[Array, Array]:
    """Draw each arm's sum of weight × (1 - reward), and its weights. The last is that of the 1."""
    # Flat Dirichlet weights are exponential draws over their sum, and those of the rewards that
    # are equal add up to one gamma draw.
    counts = state.weights.total
    shapes = jnp.concatenate([counts, jnp.ones_like(counts[:1])])
    weights = sampling.any_gammas(sampling.typed(key), shapes.ravel()).reshape(shapes.shape)
    return total((1 - state.values)[:, None] * weights[:-1]), weights


def empirical_kl_ucb(
    g: Exploration | str | None = None, points: int | None = None
) -> EmpiricalKLUCB:
    """sup{μ : n K_inf(the arm's empirical law, μ) <= g}, with g = log t unless given.

    This is the index of empirical KL-UCB. An arm's empirical law gives equal weight to each of its
    n rewards, which lie in [0, 1]. K_inf is `klx.empirical.kinf`. t is the number of rounds already
    played.

    The index is exact while the rewards of all the arms take at most `points` values. After that,
    each reward is split between two of `points` evenly spaced values, keeping its mean.

    Args:
        g: The exploration function: a formula, its text, or any JAX function of (t, n) or
            (t, n, T, K), where T is the horizon and K the number of arms.
        points: The number of values that the state can hold, from 2 to 1,024. Unless given, it is
            the number of values of `Discrete` arms (up to 1,024), and otherwise 32; and on
            Bernoulli arms the engines play this policy's equal, `kl_ucb`.

    Returns:
        The policy. Its `indices(state)` has the shape (arms,).

    Examples:
        After one reward x, the index is 1 - (1 - x) exp(-g). Here g is log 2.

        >>> policy = empirical_kl_ucb()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> state = policy.update(state, 1, 0.0)
        >>> print(*(f"{x:.3f}" for x in policy.indices(state)))
        0.750 0.500

    References:
        O. Cappé, A. Garivier, O.-A. Maillard, R. Munos and G. Stoltz, "Kullback-Leibler Upper
        Confidence Bounds for Optimal Sequential Allocation", Annals of Statistics 41(3), 2013.
        arXiv:1210.1136.
    """
    return EmpiricalKLUCB(points, as_exploration(g))


def empirical_kl_ucb_plus(points: int | None = None) -> EmpiricalKLUCB:
    """Empirical KL-UCB with g = log+(T / (K n)).

        index = sup{μ : n K_inf(the arm's empirical law, μ) <= g}

    An arm's empirical law gives equal weight to each of its n rewards, which lie in [0, 1]. K_inf
    is `klx.empirical.kinf`. T is the horizon, K the number of arms, and log+ x is max(log x, 0).

    Ménard and Garivier's 2017 talk calls it KL-UCB+, and asks whether it is both minimax and
    asymptotically optimal.

    Args:
        points: The number of values that the state can hold, as in `empirical_kl_ucb`.

    Returns:
        The policy. Its `indices(state)` has the shape (arms,).

    Examples:
        After one reward x, the index is 1 - (1 - x) exp(-g). Here g is log 50.

        >>> policy = empirical_kl_ucb_plus()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> state = policy.update(state, 1, 0.0)
        >>> print(*(f"{x:.3f}" for x in policy.indices(state)))
        0.990 0.980

    References:
        O. Cappé, A. Garivier, O.-A. Maillard, R. Munos and G. Stoltz, "Kullback-Leibler Upper
        Confidence Bounds for Optimal Sequential Allocation", Annals of Statistics 41(3), 2013.
        arXiv:1210.1136.
    """
    return empirical_kl_ucb(log_budget(), points)


def kl_ucb_switch(
    g: Exploration | str | None = None, exponent: ArrayLike = 0.2, points: int | None = None
) -> KLUCBSwitch:
    """Empirical KL-UCB while n <= (T/K)^(1/5), then mean + sqrt(g / 2n); g = log+(T / (K n)).

    This is KL-UCB-switch, for rewards in [0, 1]; the constants are not checked against the paper.
    Here mean is an arm's mean reward so far, n its number of pulls, T the horizon and K the number
    of arms. log+ x is max(log x, 0).

    Args:
        g: The exploration function: a formula, its text, or any JAX function of (t, n) or
            (t, n, T, K), where T is the horizon and K the number of arms. It is the one above
            unless given.
        exponent: A positive number that replaces the 1/5.
        points: The number of values that the state can hold, as in `empirical_kl_ucb`.

    Returns:
        The policy. Its `indices(state)` has the shape (arms,).

    Examples:
        One pull is below the switch at 50^(1/5), so these are the indices of empirical KL-UCB.

        >>> policy = kl_ucb_switch()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> state = policy.update(state, 1, 0.0)
        >>> print(*(f"{x:.3f}" for x in policy.indices(state)))
        0.990 0.980

    References:
        A. Garivier, H. Hadiji, P. Ménard and G. Stoltz, "KL-UCB-Switch: Optimal Regret Bounds for
        Stochastic Bandits from Both a Distribution-Dependent and a Distribution-Free Viewpoints",
        Journal of Machine Learning Research 23(179), 2022. arXiv:1805.05071, 2018.
    """
    g = as_exploration(log_budget() if g is None else g)
    return KLUCBSwitch(points, g, exponent, anytime=False)


def kl_ucb_switch_anytime(
    g: Exploration | str | None = None, exponent: ArrayLike = 0.2, points: int | None = None
) -> KLUCBSwitch:
    """KL-UCB-switch at n = (t/K)^(1/5), with g = log+(x (1 + (log+ x)²)), x = t / (K n).

    It is for rewards in [0, 1], and needs no horizon. An arm has the index of `empirical_kl_ucb`
    while its number of pulls n is at most (t/K)^(1/5). After that, the index is its mean reward
    plus sqrt(g / 2n). t is the number of rounds already played, K the number of arms, and log+ x is
    max(log x, 0). The constants are not checked against the paper.

    Args:
        g: The exploration function: a formula, its text, or any JAX function of (t, n) or
            (t, n, T, K), where T is the horizon and K the number of arms. It is the one above
            unless given.
        exponent: A positive number that replaces the 1/5. The paper's experiments take 8/9.
        points: The number of values that the state can hold, as in `empirical_kl_ucb`.

    Returns:
        The policy. Its `indices(state)` has the shape (arms,).

    Examples:
        While the arms have equal pulls, x is 1 and g is 0, so each index is the arm's mean.

        >>> policy = kl_ucb_switch_anytime()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> state = policy.update(state, 1, 0.0)
        >>> print(*(f"{x:.3f}" for x in policy.indices(state)))
        0.500 0.000

    References:
        A. Garivier, H. Hadiji, P. Ménard and G. Stoltz, "KL-UCB-Switch: Optimal Regret Bounds for
        Stochastic Bandits from Both a Distribution-Dependent and a Distribution-Free Viewpoints",
        Journal of Machine Learning Research 23(179), 2022. arXiv:1805.05071, 2018.
    """
    g = as_exploration(formula("log+(t / (K * n) * (1 + log+(t / (K * n))^2))") if g is None else g)
    return KLUCBSwitch(points, g, exponent, anytime=True)


def empirical_imed(points: int | None = None) -> EmpiricalIMED:
    """The least n K_inf(the arm's empirical law, the best mean so far) + log n.

    This is IMED. It pulls each arm once, and then always an arm for which this number is least. An
    arm's empirical law gives equal weight to each of its n rewards, which lie in [0, 1]. K_inf is
    `klx.empirical.kinf`.

    Args:
        points: The number of values that the state can hold, as in `empirical_kl_ucb`.

    Returns:
        The policy. Its indices are negated, so that the largest is played.

    Examples:
        An arm that has paid only 0 is log 2 away from the mean 1/2.

        >>> policy = empirical_imed()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> state = policy.update(state, 1, 0.0)
        >>> print(*(f"{x:.3f}" for x in -policy.indices(state)))
        0.000 0.693

    References:
        J. Honda and A. Takemura, "Non-Asymptotic Analysis of a New Bandit Algorithm for
        Semi-Bounded Rewards", Journal of Machine Learning Research 16(113), 2015.
    """
    return EmpiricalIMED(points)


def npts(points: int | None = None) -> NPTS:
    """The largest mean of an arm's rewards and one more of 1, under flat Dirichlet weights.

    This is non-parametric Thompson sampling, for rewards in [0, 1]. The weights are drawn anew in
    each round. No arm is owed a first pull, since an untried arm has the mean 1.

    Args:
        points: The most distinct rewards that are kept exactly, as in `empirical_kl_ucb`. Past that
            number, each reward is split between its neighbours on an even grid.

    Returns:
        The policy.

    Examples:
        >>> import jax
        >>> policy = npts()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 0, 0.5)
        >>> print(policy.select(state, jax.random.key(0)))
        1

    References:
        C. Riou and J. Honda, "Bandit Algorithms Based on Thompson Sampling for Bounded Reward
        Distributions", Algorithmic Learning Theory (ALT), 2020.
    """
    return NPTS(points)
