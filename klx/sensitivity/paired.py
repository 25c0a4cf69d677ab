"""Slopes by paired runs: the real policy, played twice on the same rewards."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from klx._capabilities import offered
from klx._estimate import Estimate
from klx._pytree import pytree
from klx._runtime.dispatch import for_each
from klx._runtime.driver import lanes_for, mean_over_runs, room_of, side_by_side
from klx.engines.problem import Problem
from klx.engines.recorders import Recorder
from klx.engines.rounds import play, record_runs
from klx.exploration.calling import evaluate
from klx.sensitivity.constants import Constants, g_of, turned

# Folded into the key for an estimator's own draws. No run has this number, so no reward uses it.
OWN_DRAWS = 2**32 - 1


def regrets(problem: Problem, knobs: Any = None) -> Array:
    """Each run's regret at the horizon; with `knobs`, that of the policy that has them."""
    return record_runs(Recorder(), using(problem, knobs)).values.regret[:, -1]


def using(problem: Problem, knobs: Any) -> Problem:
    return problem if knobs is None else problem._replace(policy=turned(problem.policy, knobs))


@pytree
class Scaled:
    """g times a factor."""

    g: Any
    factor: Any

    def __call__(self, t: Array, n: Array, T: Array, K: Array) -> Array:
        return self.factor * evaluate(self.g, t, n, T, K)

    @property
    def value_range(self) -> Any:
        """That of g, if it offers one, times the factor, which is positive."""
        inner = offered(self.g, "value_range")
        return inner and (lambda *box: tuple(self.factor * end for end in inner(*box)))


def all_at_once(
    problem: Problem, constants: Constants, low: Array, high: Array
) -> tuple[Estimate, Array]:
    """Slopes from one pair a run: a coin sends each constant to one end, and its twin to the other.

    The expectation is each constant's secant, averaged over the ends that the others can take.
    The mean regret of all the twins comes with it.
    """
    if len(low) == 1:
        # The coin would only exchange the twins, and runs that share a policy are faster.
        return one_at_a_time(problem, constants, low, high)
    shared = problem._replace(run_ids=None), constants, low, high
    most = lanes_for(2 * len(problem.arms), room=2 * room_of(problem))
    mean, stderr = mean_over_runs(_with_coins, shared, problem.run_ids, most)
    # Dividing last keeps the squares in range, whatever the constants' sizes.
    return Estimate(mean[:-1] / (high - low), stderr[:-1] / (high - low)), mean[-1]


def _with_coins(shared: tuple[Problem, Constants, Array, Array], run_ids: Array) -> Array:
    """For each run, the rise in regret that its twins give to each constant, and their mean."""
    problem, constants, low, high = shared

    def coins(run: Array) -> Array:
        key = jax.random.fold_in(jax.random.fold_in(problem.key, OWN_DRAWS), run)
        return jax.random.bits(key, low.shape, jnp.uint32) % 2 == 1

    up = jax.vmap(coins)(run_ids)
    values = jnp.where(jnp.concatenate([up, ~up]), high, low)
    policies = jax.vmap(lambda values: turned(problem.policy, constants.at(values)), 0, -1)(values)
    twins = problem._replace(policy=policies, run_ids=jnp.tile(run_ids, 2))
    first, second = play(twins, policy_axes=-1).regret.reshape(2, -1, 1)
    return jnp.hstack([jnp.where(up, first - second, second - first), (first + second) / 2])


def one_at_a_time(
    problem: Problem, constants: Constants, low: Array, high: Array
) -> tuple[Estimate, Array]:
    """Each constant's secant with the others held still, from a pair of runs for each."""
    places = jnp.arange(len(low))
    together = side_by_side(len(problem.run_ids), len(problem.arms))

    def secant(place: Array) -> tuple[Estimate, Array]:
        ends = jnp.where(places == place, jnp.stack([low, high]), constants.values)
        below, above = for_each(lambda end: regrets(problem, constants.at(end)), ends, together)
        return Estimate.paired(above, below), (above + below).mean() / 2

    (mean, stderr), middles = for_each(secant, places, together // 2)
    return Estimate(mean / (high - low), stderr / (high - low)), middles.mean()


ESTIMATORS = {"paired": all_at_once, "one-at-a-time": one_at_a_time}


def overall_slope(problem: Problem, scale: Any) -> Estimate:
    """The slope of regret in a factor that multiplies g, between 1 - scale and 1 + scale."""
    g = g_of(problem.policy)
    factors = 1 + jnp.array([-1, 1]) * scale
    below, above = for_each(lambda factor: regrets(problem, Scaled(g, factor)), factors)
    return Estimate.of((above - below) / (2 * scale))
