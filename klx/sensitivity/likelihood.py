"""Slopes of regret in the arms' own numbers, by likelihood ratios. They have no bias.

Let c_t be the gap of the arm that round t pulls, and S_t the slope of the log likelihood of the
rewards before that round. Then the slope of regret is E Σ (slope of c_t) + E Σ c_t S_t. Each S_t
has the mean 0, so a number may be taken from c_t to lower the noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from klx._checks import is_traced
from klx._errors import InputError
from klx._estimate import Estimate
from klx._kernels.over_arms import entry
from klx._pytree import pytree
from klx.arms import Arms
from klx.arms.base import require_mean_regret
from klx.arms.laws import Bernoulli, ByMeans, Poisson, law_of
from klx.engines.problem import Problem
from klx.engines.recorders import Recorder, Round
from klx.engines.rounds import record_runs
from klx.environments import Account
from klx.environments.base import as_arms
from klx.unlucky.estimate import Parts
from klx.unlucky.runs import with_unlucky_runs

# A reward is rare if its chance is below the first. The runs must meet it so often, on average.
_RARE, _LEAST_MET = 0.1, 20


class _Sums(NamedTuple):
    score: Array  # S_t
    weighted: Array  # Σ c_t S_t
    control: Array  # Σ S_t / sqrt(t)
    weights: Array  # Σ 1 / sqrt(t)


@pytree
class _Scores(Recorder):
    """Reads a run's account, its term of the slope, and a mean of its S_t."""

    arms: Arms

    def start(self, round: Round) -> _Sums:
        zeros = jnp.zeros_like(ravel_pytree(self.arms)[0])
        return _Sums(zeros, zeros, zeros, jnp.zeros(()))

    def add(self, record: _Sums, round: Round) -> _Sums:
        score, weighted, control, weights = record
        own = self._slope(lambda law: entry(law.log_likelihood(round.feedback.reward), round.arm))
        gap = self.arms.means.max() - entry(self.arms.means, round.arm)
        weight = (round.t.astype(float) + 1) ** -0.5
        return _Sums(
            score + own, weighted + gap * score, control + weight * score, weights + weight
        )

    def read(self, record: _Sums, account: Account) -> tuple[Array, ...]:
        direct = self._slope(lambda law: (account.pulls * (law.means.max() - law.means)).sum())
        control = record.control / record.weights
        return account.regret, account.pulls, direct + record.weighted, control

    def _slope(self, function: Callable[..., Array]) -> Array:
        return ravel_pytree(jax.grad(lambda arms: function(law_of(arms)))(self.arms))[0]


def _checked(holds: Array, refusal: str) -> Array:
    """Raise if the host can see that a condition fails; else return it."""
    if not is_traced(holds) and not holds:
        raise InputError(refusal)
    return holds


def slopes_in_arms(problem: Problem) -> Estimate:
    """Estimate the slopes of regret, as pytrees like the arms. Under `jit`, a refusal is NaN."""
    if not isinstance(law := law_of(problem.arms), ByMeans):
        raise InputError(
            "regret has slopes in Bernoulli, Gaussian, Poisson and exponential arms, not in "
            f"{type(problem.arms).__name__}: take the difference of two simulations on one key"
        )
    require_mean_regret(as_arms(problem.arms), "a slope in the arms")
    has_slope = _checked(
        ((law.support[0] < law.means) & (law.means < law.support[1])).all(),
        "a slope in the arms needs means strictly inside their range",
    ) & _checked(
        (law.means == law.means.max()).sum() == 1,
        "regret has a corner, and no slope, where the best arms tie: part them",
    )
    arms = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), problem.arms)
    runs, (problem, factors) = len(problem.run_ids), with_unlucky_runs(problem)
    regret, pulls, terms, control = (x[:, -1] for x in record_runs(_Scores(arms), problem).values)
    if isinstance(law, Bernoulli | Poisson):
        # A reward that is never met would drop its part of the slope, and of the error too.
        has_slope &= _checked(
            (
                (law.variances > _RARE) | (law.variances * pulls[:runs].sum(0, float) >= _LEAST_MET)
            ).all(),
            f"a slope in the arms needs each arm's rarer reward about {_LEAST_MET} times, and "
            "these runs meet it less often: play more runs",
        )
    # Each run's baseline is the other runs' mean regret, which its own rewards cannot move.
    others = ((factors * regret).sum() - factors * regret) / max(len(regret) - 1, 1)
    terms = jnp.where(has_slope, terms - others[:, None] * control, jnp.nan)
    weights = problem.luck.weights if problem.luck else factors
    return Estimate(*map(ravel_pytree(arms)[1], Parts.of(terms, weights, runs).estimate))
