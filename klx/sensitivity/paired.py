"""Slopes by paired runs: the real policy, played twice on the same rewards."""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced
from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import pytree
from klx._runtime.dispatch import for_each
from klx._runtime.driver import lanes_for, mean_over_runs, side_by_side
from klx.engines.problem import Luck, Problem
from klx.engines.recorders import Recorder
from klx.engines.registry import play, state_size
from klx.engines.rounds import record_runs
from klx.exploration.calling import Exploration, evaluate
from klx.policies.base import AnyPolicy
from klx.sensitivity.parameters import Parameters, Settings, g_of, with_g
from klx.unlucky.estimate import Parts
from klx.unlucky.runs import with_unlucky_runs

# Folded into the key for an estimator's own draws. No run has this number, so no reward uses it.
OWN_DRAWS = 2**32 - 1
# The numbers of some runs, their luck, and the factors that `with_unlucky_runs` gives them.
Rows = tuple[Array, Luck | None, Array]


def _regrets(problem: Problem) -> Array:
    """Play the runs, and give each one's regret at the horizon."""
    return record_runs(Recorder(), problem).values.regret[:, -1]


def refuse_failure(value: ArrayLike, advice: str = "and klx.simulate names it") -> None:
    """Raise if a number that the host can see is not finite."""
    if not is_traced(value) and not np.isfinite(value).all():
        raise InputError(f"a run met a NaN in an index or a reward, {advice}")


def regret_of(problem: Problem) -> Estimate:
    """Estimate the policy's mean regret at the horizon; raise if a run fails."""
    runs, (problem, _) = len(problem.run_ids), with_unlucky_runs(problem)
    weights = problem.luck.weights if problem.luck else jnp.ones(runs)
    regret = Parts.of(_regrets(problem), weights, runs).estimate
    refuse_failure(regret.mean)
    return regret


def _rise(
    problem: Problem,
    factors: Array,
    policy_at: Callable[[Array], AnyPolicy],
    ends: Array,
    together: int = 1,
) -> tuple[Estimate, Array]:
    """Estimate the rise in regret between the policies at two ends, and their mean regret."""
    below, above = for_each(
        lambda end: _regrets(problem._replace(policy=policy_at(end))), ends, together
    )
    return Estimate.of(factors * (above - below)), (factors * (above + below)).mean() / 2


def secants(
    problem: Problem, parameters: Parameters, ends: tuple[Array, Array], method: str
) -> tuple[Estimate, Array]:
    """Estimate each number's secant, and the mean regret of all the policies that were played.

    Either each number has a pair of runs, with the others held still. Or one pair moves them all,
    each in a random direction, and a secant is then averaged over the ends of the other numbers.
    """
    (low, high), places = ends, jnp.arange(len(ends[0]))
    problem, factors = with_unlucky_runs(problem)
    together = side_by_side(len(problem.run_ids), len(problem.arms))

    def alone(place: Array) -> tuple[Estimate, Array]:
        moved = jnp.where(places == place, jnp.stack(ends), parameters.values)
        return _rise(problem, factors, parameters.policy_at, moved, together)

    # With one number a direction would only exchange the twins, and shared policies are faster.
    # A policy that is made of settings may close over them, and so cannot differ between lanes.
    if method == "one-at-a-time" or len(low) == 1 or isinstance(parameters.source, Settings):
        (mean, stderr), middles = for_each(alone, places, together // 2)
        regret = middles.mean()
    else:
        shared = problem._replace(run_ids=problem.run_ids[:0], luck=None), parameters, low, high
        most = lanes_for(2 * len(problem.arms), room=2 * state_size(problem.policy, problem.arms))
        rows = cast(Rows, (problem.run_ids, problem.luck, factors))
        mean, stderr = mean_over_runs(_in_random_directions, shared, rows, most)
        mean, stderr, regret = mean[:-1], stderr[:-1], mean[-1]
    # Dividing last keeps the squares in range, whatever the numbers' sizes.
    return Estimate(mean / (high - low), stderr / (high - low)), regret


def _in_random_directions(shared: tuple[Problem, Parameters, Array, Array], rows: Rows) -> Array:
    """Give, for each run, its twins' difference in each number's direction, and their mean."""
    (problem, parameters, low, high), (runs, luck, factors) = shared, rows

    def goes_up(run: ArrayLike) -> Array:
        key = jax.random.fold_in(jax.random.fold_in(problem.key, OWN_DRAWS), run)
        return jax.random.bits(key, low.shape, jnp.uint32) % 2 == 1

    up = jax.vmap(goes_up)(runs)
    values = jnp.where(jnp.concatenate([up, ~up]), high, low)
    policies = jax.vmap(parameters.policy_at, 0, -1)(values)
    twins = as_twins(problem._replace(policy=policies), runs, luck)
    first, second = factors[:, None] * play(twins, policy_axes=-1).regret.reshape(2, -1, 1)
    return jnp.hstack([jnp.where(up, first - second, second - first), (first + second) / 2])


def as_twins(problem: Problem, run_ids: Array, luck: Luck | None) -> Problem:
    """Return the problem that plays these runs in each half of its lanes."""
    run_ids, luck = jax.tree.map(lambda x: jnp.concatenate([x, x]), (run_ids, luck))
    return problem._replace(run_ids=run_ids, luck=luck)


@pytree
class Scaled:
    """g times a positive factor."""

    g: Exploration
    factor: ArrayLike

    def __call__(self, t: Array, n: Array, T: Array, K: Array) -> Array:
        return evaluate(self.g, t, n, T, K) * self.factor


def overall_slope(problem: Problem, scale: ArrayLike) -> Estimate:
    """Estimate the slope of regret in a factor on g, between 1 - scale and 1 + scale."""
    policy, ends = problem.policy, 1 + jnp.array([-1, 1]) * scale
    rise, _ = _rise(
        *with_unlucky_runs(problem), lambda x: with_g(policy, Scaled(g_of(policy), x)), ends
    )
    return Estimate(rise.mean / (2 * scale), rise.stderr / (2 * scale))
