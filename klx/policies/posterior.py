"""Policies that play a posterior's draw or its quantile, and CP-UCB, which is of the same form."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import cast, final

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, ndtri
from jax.typing import ArrayLike

from klx._checks import as_floats, quote
from klx._errors import InputError
from klx._kernels import sampling
from klx._kernels.betas import beta_odds
from klx._kernels.over_arms import if_any
from klx._kernels.quantile import LEAST_SHAPE, chances_of_largest, dwarfing, log_ratio_quantile
from klx._pytree import Range, assign, pytree, static
from klx._random import random_words, uniform
from klx.families import Family
from klx.policies.indexed import IndexPolicy, ScoringPolicy, certain_or
from klx.policies.live import Requirements, checked_chances, compiled_when_live
from klx.policies.optimistic import as_family
from klx.policies.statistics import Statistics, WithStatistics, failures

Prior = tuple[Array, Array]

# A discount can leave a shape below this. The tail of its law is then a power, and needs no solver.
_FAINT = 0.05
# What a prior's two numbers are, for each kind of `conjugate_prior`.
_PRIOR_NUMBERS = {
    "beta": ("a", "b"),
    "normal": ("mean", "variance"),
    "gamma": ("shape", "rate"),
    "inverse-gamma": ("shape", "scale"),
}


@pytree
class PosteriorPolicy(ScoringPolicy):
    """A policy that keeps a conjugate posterior for each arm's mean."""

    family: Family
    prior: Prior | None = None

    def __post_init__(self) -> None:
        assign(self, family=as_family(self.family))
        if self._kind not in _PRIOR_NUMBERS:
            raise InputError(
                "klx knows the Bernoulli, Gaussian, Poisson and exponential posteriors, "
                f"not that of {type(self.family).__name__}"
            )
        if self.prior is None:
            return
        names, numbers = _PRIOR_NUMBERS[self._kind], as_floats(self.prior, "the prior")
        if numbers.shape != (2,):
            raise InputError(
                f"the prior must be two numbers, its {' and '.join(names)}, not {quote(self.prior)}"
            )
        parts = zip(self.prior_ranges, numbers, names, strict=True)
        assign(self, prior=tuple(r.check(x, f"the prior's {name}") for r, x, name in parts))

    @property
    def prior_ranges(self) -> tuple[Range, Range]:
        """The ranges of the prior's two numbers. A quantile needs shapes of at least 1/2."""
        positive = Range(0, open_low=True)
        shape = Range(LEAST_SHAPE) if isinstance(self, IndexPolicy) else positive
        first = Range() if self._kind == "normal" else shape
        return first, shape if self._kind == "beta" else positive

    @property
    def _kind(self) -> str:
        return self.family.conjugate_prior or ""

    @property
    def _has_prior(self) -> bool:
        return self.prior is not None

    def _requirements(self) -> Requirements:
        return Requirements.of(self.family)

    def _posterior(self, state: Statistics) -> tuple[Array, Array]:
        """Beta's a and b; a mean and a variance; or a shape, and a rate or a scale."""
        if self._kind == "beta":
            a, b = (1, 1) if self.prior is None else self.prior
            lost = failures(state)
            return a + state.total, b + (lost if self.prior is None else lost * (state.pulls > 0))
        n = state.n if self.prior is None else state.pulls.astype(state.n.dtype)
        if self._kind == "normal":
            noise = jnp.asarray(self.family.variance_at(0.0))
            if self.prior is None:
                return state.mean, noise / n
            # The prior weighs as much as so many rewards.
            mean, worth = self.prior[0], noise / self.prior[1]
            return state.mean + (mean - state.mean) * (worth / (worth + n)), noise / (worth + n)
        total = jnp.where(state.total >= 0, state.total, jnp.nan)
        if self._kind == "gamma":
            shape, rate = (1, 0) if self.prior is None else self.prior
            return shape + total, rate + n
        shape, scale = (0, 0) if self.prior is None else self.prior
        return shape + n, scale + total


@pytree
class ThompsonState(WithStatistics):
    """The statistics, and the seed with which rewards in [0, 1] are rounded; 0 until `seeded`."""

    seed: tuple[Array, Array]

    @property
    def is_seeded(self) -> Array:
        return (self.seed[0] | self.seed[1]) != 0


@final
@pytree
class Thompson(PosteriorPolicy):
    """What `thompson` returns."""

    _tie_word = sampling.SPARE

    def seeded(self, state: ThompsonState, key: Array) -> ThompsonState:
        return dataclasses.replace(state, seed=random_words(key))

    @checked_chances
    def choice_chances(self, state: ThompsonState) -> Array:
        """The chance that `select` pulls each arm, by numerical integration on the host."""
        statistics = state.statistics
        a, b = jnp.broadcast_arrays(*self._posterior(statistics))
        integrate = functools.partial(chances_of_largest, self._kind)
        chances = jax.pure_callback(integrate, a, a, b, vmap_method="sequential")
        unseen = jnp.isinf(self._unseen_first(statistics, jnp.zeros_like(chances)))
        chances = jnp.where(unseen.any(), unseen / unseen.sum(), chances)
        return certain_or(self._first_pull(statistics, jnp.int32(-1)), chances)

    def _empty(self, arms: int, horizon: ArrayLike) -> ThompsonState:
        return ThompsonState(Statistics.empty(arms, horizon), (jnp.uint32(0), jnp.uint32(0)))

    def _check_step(self, state: ThompsonState, arm: int, reward: float) -> None:
        if self._kind == "beta" and 0 < reward < 1 and not state.is_seeded:
            raise InputError(
                f"Thompson sampling rounds the reward {reward:g} to 0 or 1 at random, and has no "
                "key for that: first call state = policy.seeded(state, key)"
            )

    def _as_counted(self, state: ThompsonState, reward: Array) -> Array:
        if self._kind != "beta":
            return reward

        def rounded() -> Array:
            key = jax.random.wrap_key_data(jnp.stack(state.seed), impl="philox4x32")
            draw = jnp.where(state.is_seeded, uniform(key, state.statistics.t) < reward, jnp.nan)
            return jnp.where(is_between, draw, reward)

        is_between = (reward > 0) & (reward < 1)
        return if_any(is_between, rounded, jnp.asarray(reward))

    def _scores(self, state: Statistics, key: Array) -> Array:
        """Numbers in the order of one draw from each arm's posterior."""
        is_discounted = jnp.issubdtype(state.pulls.dtype, jnp.floating)
        return self._draws(*self._posterior(state), sampling.typed(key), is_discounted)

    def _draws(self, a: Array, b: Array, key: Array, is_discounted: bool = False) -> Array:
        if self._kind == "normal":
            return a + jnp.sqrt(b) * sampling.normals(key, len(a))
        if self.prior is None and not (is_discounted and self._kind == "inverse-gamma"):
            if self._kind == "beta":
                # Near 1, the odds of a draw keep the digits that the draw would lose.
                return beta_odds(key, a, b)
            draws = sampling.gammas(key, a)
            return draws / b if self._kind == "gamma" else b / draws
        # A shape below 1 can give a draw that underflows, so these scores are logarithms.
        if self._kind == "beta":
            top, bottom = sampling.log_shrinkage(key, jnp.concatenate([a, b])).reshape(2, -1)
            return jnp.log(beta_odds(key, a + (a < 1), b + (b < 1))) + (top - bottom)
        logs = jnp.log(sampling.gammas(key, a + (a < 1)) / b) + sampling.log_shrinkage(key, a)
        return logs if self._kind == "gamma" else -logs


def posterior_draws(family: Family, state: Statistics, key: Array) -> Array:
    """Numbers in the order of one draw from each arm's default posterior."""
    return Thompson(family)._scores(state, key)


def _risk(state: Statistics) -> Array:
    return 1 / jnp.maximum(state.t, 2).astype(state.n.dtype)


def _beta_logit(a: Array, b: Array, risk: Array) -> Array:
    """The logit of an upper quantile of Beta(a, b), which keeps apart those that round to 1."""
    return jnp.log(a / b) + log_ratio_quantile(a, b, risk)


@final
@pytree
class BayesUCB(PosteriorPolicy, IndexPolicy):
    """What `bayes_ucb` returns."""

    @compiled_when_live
    def indices(self, state: Statistics) -> Array:
        scores = self._scores(state)
        return jax.nn.sigmoid(scores) if self._kind == "beta" else scores

    def _scores(self, state: Statistics, key: Array | None = None) -> Array:
        (a, b), risk = self._posterior(state), _risk(state)
        if self._kind == "normal":
            return a - jnp.sqrt(b) * ndtri(risk)
        if self.prior is not None:
            a = jnp.where(a >= LEAST_SHAPE, a, jnp.nan)  # A traced prior has not been checked.
        if self._kind == "gamma":
            return a / b * jnp.exp(log_ratio_quantile(a, dwarfing(a), risk))
        if self._kind == "inverse-gamma":
            shape = jnp.where(a < _FAINT, 1, a)
            quantile = b / a * jnp.exp(log_ratio_quantile(dwarfing(shape), shape, risk))
            return jnp.where(
                a < _FAINT, b * jnp.exp(-(jnp.log(risk) + gammaln(1 + a)) / a), quantile
            )
        return _beta_logit(a, b, risk)


@final
@pytree
class ClopperPearson(IndexPolicy):
    """What `cp_ucb` and `cp_ucb_2011` return."""

    as_in_2011: bool = static(default=False)

    @compiled_when_live
    def indices(self, state: Statistics) -> Array:
        return jax.nn.sigmoid(self._scores(state))

    def _scores(self, state: Statistics, key: Array | None = None) -> Array:
        lost, risk = failures(state), _risk(state) ** 1.01 / 2 if self.as_in_2011 else _risk(state)
        power = jnp.log1p(state.total) - jnp.log(risk) / lost
        logit = _beta_logit(1 + state.total, jnp.where(lost < _FAINT, 1, lost), risk)
        return jnp.where(lost < _FAINT, power, logit)

    def _requirements(self) -> Requirements:
        return Requirements("CP-UCB", 0, 1)


def thompson(family: Family | None = None, prior: Sequence[float] | None = None) -> Thompson:
    """The largest of one draw from each arm's posterior, after one pull of each.

    This is Thompson sampling. With s the sum of an arm's n rewards, and Gamma(a) a gamma variable
    of shape a and scale 1, the posterior of the arm's mean is, in each family:

        Bernoulli    Beta(1 + s, 1 + n - s)
        Gaussian     Normal(s / n, variance / n)
        Poisson      Gamma(1 + s) / n
        exponential  s / Gamma(n)

    The Bernoulli family counts a reward x in [0, 1] as 1 with the chance x, and else as 0.

    Args:
        family: The family of the rewards: Bernoulli, Gaussian, Poisson or exponential. It is
            Bernoulli unless given.
        prior: Two numbers that give a prior on each arm's mean: Beta's a and b, a Gaussian's mean
            and variance, a gamma law's shape and rate (Poisson), or an inverse gamma law's shape
            and scale (exponential). With a prior, no arm is owed a first pull.

    Returns:
        The policy. On live data, `seeded` gives its state the key for those chances.

    Examples:
        >>> import klx
        >>> policy = thompson(klx.families.Poisson())
        >>> state = policy.init(arms=2, horizon=100)
        >>> state = policy.update(policy.update(state, 0, 2.0), 1, 90.0)
        >>> print(policy.select(state, jax.random.key(0)))
        1

    References:
        W. R. Thompson, "On the Likelihood that One Unknown Probability Exceeds Another in View of
        the Evidence of Two Samples", Biometrika 25(3/4), 1933.
    """
    return Thompson(as_family(family), cast(Prior, prior))


def bayes_ucb(family: Family | None = None, prior: Sequence[float] | None = None) -> BayesUCB:
    """The posterior's quantile of order 1 - 1/t.

    This is the index of Bayes-UCB. t is the number of rounds already played. The posteriors of an
    arm's mean are those of `thompson`, but rewards in [0, 1] are summed as they are.

    Args:
        family: The family of the rewards: Bernoulli, Gaussian, Poisson or exponential. It is
            Bernoulli unless given.
        prior: Two numbers, as in `thompson`. A shape must be at least 1/2. With a prior, no arm is
            owed a first pull.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in bayes_ucb().indices(state)))
        0.620 0.806

    References:
        E. Kaufmann, O. Cappé and A. Garivier, "On Bayesian Upper Confidence Bounds for Bandit
        Problems", Artificial Intelligence and Statistics (AISTATS), 2012.
    """
    return BayesUCB(as_family(family), cast(Prior, prior))


def cp_ucb() -> ClopperPearson:
    """The quantile of order 1 - 1/t of Beta(s + 1, n - s), s the sum of rewards; 1 if s = n.

    This is the index of CP-UCB, for rewards in [0, 1]. n is the arm's number of pulls, and t the
    number of rounds already played. It is Clopper and Pearson's upper bound, so on Bernoulli arms
    it lies below kl-UCB's index.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 10], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in cp_ucb().indices(state)))
        0.626 1.000

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.

        C. J. Clopper and E. S. Pearson, "The Use of Confidence or Fiducial Limits Illustrated in
        the Case of the Binomial", Biometrika 26(4), 1934.
    """
    return ClopperPearson()


def cp_ucb_2011() -> ClopperPearson:
    """CP-UCB at the tail chance 1 / (2 t^1.01), where `cp_ucb` has 1 / t.

    This is the rule that reproduces the curve named CP-UCB in Garivier and Cappé's paper, and the
    level that their toolbox of 2012 uses. t is the number of rounds already played.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 10], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in cp_ucb_2011().indices(state)))
        0.639 1.000

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return ClopperPearson(as_in_2011=True)
