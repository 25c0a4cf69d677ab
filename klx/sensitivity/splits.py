"""The last-split estimator: slopes in any number of constants, from one pair of twins a run.

It is a heuristic that experiment supports, not a theorem. Let d = dU / dlog g. Moving log g by
δ(t, n) turns a choice of arm b into one of arm a when U_b - U_a is under d_a δ_a - d_b δ_b. So

    dR = Σ over rounds and pairs of arms, of  ρ Q (d_a δ_a - d_b δ_b),

where ρ is the density of U_b - U_a at 0, and Q the regret that choosing a there adds. Twins play
with δ = h ε and δ = -h ε, ε a random sign for each count n. They split with the chance
2 h ρ |d_a ε_a - d_b ε_b|, whose mean over the signs is 2 h ρ max(d_a, d_b). Equal counts mean equal
states, so twins that meet again are level, and their whole difference in regret is a sample of Q
at their last split. What this leaves out is splits while they are already apart: h is made
small enough for those to be rare.

Keying ε by the count, not by the arm, leaves arms in the same state tied, as the policy has them.
"""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import is_traced
from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import pytree
from klx._random import uniform_from
from klx._runtime.dispatch import host_device, until
from klx._runtime.driver import even_width, lanes_for, mean_over_runs, over_runs
from klx.arms import Arms
from klx.engines.problem import Problem
from klx.engines.registry import record_block
from klx.engines.twins import LastSplit, Split, perturbed
from klx.environments.base import Environment, is_plain, laws_in
from klx.environments.streams import Streams
from klx.exploration.calling import Exploration, evaluate, reads_data
from klx.policies.base import AnyPolicy, method_of, suited, unwrapped
from klx.policies.forgetting import forgets
from klx.sensitivity.paired import OWN_DRAWS, Rows, Scaled, as_twins, overall_slope
from klx.sensitivity.parameters import Parameters, find_g, g_of, role_in, with_g
from klx.unlucky.runs import with_unlucky_runs

FIRST_H = 0.03
# The share of late rounds in which twins are level: what h aims at, and what the result is not
# trusted below. On two arms, the bias is about the share in which they are not.
AIM, _TOO_FEW = 0.95, 0.8


class Splits(NamedTuple):
    """Each run's last split. Its twins' part of dR is Σ weights × dlog g(t, counts)."""

    t: Array  # (runs,)
    counts: Array  # (runs, 2): of the arms that the two twins took
    weights: Array  # (runs, 2)
    merged: Array  # (runs,): the share of the last tenth of the rounds that the twins spent level
    regret: Array  # (runs,): the mean of the twins'


class SlopeWarning(UserWarning):
    """The last-split estimator failed its check against paired runs.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", SlopeWarning)  # now a failed check raises
    """


@pytree
class _Perturbed:
    """g × factor × (1 + h ε), where ε is a random sign for each count."""

    g: Exploration
    factor: Array
    h: Array
    word: Array

    def __call__(self, t: Array, n: Array, T: Array, K: Array) -> Array:
        g = evaluate(self.g, t, n, T, K)
        return perturbed(*jnp.broadcast_arrays(g, n, self.factor, self.h, self.word))


def obstacle(policy: AnyPolicy, arms: Arms | Environment) -> str:
    """Say what keeps the last split from serving this problem; or nothing."""
    if find_g(policy) is None:
        return "a policy that has no exploration function g"
    if not method_of(unwrapped(policy), "indices"):
        return "a policy that has no method `indices`"
    if forgets(policy):
        return "a policy that forgets"
    return (
        "" if is_plain(arms) else f"{type(arms).__name__}, where equal counts are not equal states"
    )


def obstacle_to_slopes(policy: AnyPolicy, arms: Arms | Environment) -> str:
    """The same, for slopes in g's numbers. A split keeps only the t and n at which to take them."""
    if role_in(policy) == "index" or reads_data(find_g(policy)):
        return "a typed index, or a g that reads the rewards or the other arms"
    return obstacle(policy, arms)


def require_in_g(parameters: Parameters) -> None:
    if not parameters.in_g.all():
        raise InputError("the last split has slopes in the numbers of g alone: use paired runs")


def last_splits(
    problem: Problem, scale: ArrayLike, h: ArrayLike, aim: float
) -> tuple[Splits, Array]:
    """Play the twins, first lowering h until they are level about as often as `aim`. Return h too.

    Each run multiplies g by its own factor between 1 - scale and 1 + scale, which makes the
    weights add up to the secant that paired runs measure, and not to a slope on one stair.
    """
    (problem, factors), h = with_unlucky_runs(problem), jnp.asarray(h, float)
    run_ids, rows = problem.run_ids, (problem.run_ids, problem.luck, factors)
    policy = suited(problem.policy, laws_in(problem.arms)[0])
    problem = problem._replace(policy=policy, run_ids=run_ids[:0], luck=None)
    width = even_width(len(run_ids), lanes_for(2 * len(problem.arms)), step=16)

    def play(part: slice, h: Array) -> Splits:
        some = jax.tree.map(lambda x: x[part], rows)
        return over_runs(_play_twins, (problem, scale, h), some, width, step=width)

    def trial(now: tuple[Array, Array, Splits]) -> tuple[Array, Array, Splits]:
        splits = play(slice(width), h := now[1])
        merged = splits.merged.mean()
        smaller = next_h(h, merged, aim)
        again = (1 - merged > 1.3 * (1 - aim)) & (smaller < h)
        return ~again, jnp.where(again, smaller, h), splits

    one, two = (first := len(run_ids[:width]),), (first, 2)
    counters = jnp.zeros(one, jnp.int32), jnp.zeros(two, jnp.int32)
    empty = Splits(*counters, jnp.zeros(two), jnp.zeros(one), jnp.zeros(one))
    _, h, splits = until(trial, (jnp.array(False), h, empty), (problem, rows, scale))
    parts = [splits, play(slice(width, None), h)] if len(run_ids) > width else [splits]
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts), h


def next_h(h: Array, merged: Array, aim: float) -> Array:
    """Give the h that should leave twins level as often as is aimed at, if splits are Poisson."""
    change = jnp.log(aim) / jnp.log(jnp.clip(merged, 1e-3, (1 + aim) / 2))
    # Below the floor, twins would split by rounding.
    return jnp.clip(h * change, 32 * jnp.finfo(h.dtype).eps, FIRST_H)


def _play_twins(shared: tuple[Problem, ArrayLike, Array], rows: Rows) -> Splits:
    """Play one block. The first half of the lanes has +h, and the second half has -h."""
    (problem, scale, h), width = shared, len(rows[0])
    g, problem = g_of(problem.policy), as_twins(problem, *rows[:2])
    key = jax.random.fold_in(problem.key, OWN_DRAWS)
    words = Streams.of_runs(key, jnp.asarray(problem.run_ids)).words
    factors = 1 + scale * (2 * uniform_from(*words[:2]) - 1)
    of_lane = factors, jnp.repeat(jnp.stack([h, -h]), width), words[2]
    policy = with_g(problem.policy, _Perturbed(g, *of_lane))
    axes = jax.tree.map(lambda leaf: -1 if any(leaf is x for x in of_lane) else None, policy)
    late = problem.horizon - jnp.maximum(problem.horizon // 10, 1)
    kept = record_block(LastSplit(late), problem._replace(policy=policy), axes)
    last, level_rounds, _ = jax.tree.map(lambda leaf: leaf[:width, 0], kept.values)
    plus, minus = rows[2] * kept.values[2].reshape(2, width)

    def shares(split: Split, factor: Array) -> Array:
        def indices(factor: Array) -> Array:
            return unwrapped(with_g(problem.policy, Scaled(g, factor))).indices(split.state)

        # Only the ratio of the two d matters, and a difference asks no derivative of the policy.
        d = (indices(1.05 * factor) - indices(0.95 * factor))[split.taken]
        return jnp.where((split.t > 0) & (d.max() > 0), d * jnp.array([1, -1]) / d.max(), 0)

    effect = (plus - minus) / (2 * h * factors[:width])
    weights = effect[:, None] * jax.vmap(shares)(last, factors[:width])
    # The first twin's pulls include the one that it took as they split.
    counts = jnp.take_along_axis(last.pulls, last.taken, 1) - jnp.array([[1, 0]], jnp.int32)
    merged = level_rounds / (problem.horizon - late)
    return Splits(last.t, counts, weights, merged, (plus + minus) / 2)


def slopes_from(splits: Splits, problem: Problem, parameters: Parameters) -> Estimate:
    """Estimate the mean over runs of Σ weight × ∇ log g."""
    arms = len(problem.arms)
    return mean_over_runs(_terms, (parameters, problem.horizon, arms), splits, lanes_for(2 * arms))


def _terms(shared: tuple[Parameters, Array | int, int], splits: Splits) -> Array:
    parameters, horizon, arms = shared

    def term(t: Array, n: Array, weight: Array) -> Array:
        g, slope = jax.value_and_grad(
            lambda values: evaluate(g_of(parameters.at(values)), t, n, horizon, arms)
        )(parameters.values)
        # The product is kept in both branches, so that a failed run's NaN shows.
        return weight * jnp.where((weight != 0) & (g > 0), slope / g, 0)

    return jax.vmap(jax.vmap(term, (None, 0, 0)))(*splits[:3]).sum(1)


class Check(NamedTuple):
    """The slope in an overall factor of g, by the last split and by paired runs."""

    total: Estimate
    paired: Estimate
    h: Array
    merged: Array

    @property
    def passed(self) -> Array:
        """Whether twins were mostly level, and the slopes are within 10% or three errors."""
        miss, noise = map(abs, self.total.minus(self.paired))
        close = (miss <= 0.1 * abs(self.paired.mean)) | (miss <= 3 * noise)
        return close & (self.merged >= _TOO_FEW)

    def warn_unless_passed(self) -> None:
        if is_traced(self):
            host_device("the check of the last split")
            jax.debug.callback(Check.warn_unless_passed, jax.tree.map(lax.stop_gradient, self))
        elif not self.passed:
            warnings.warn(
                "the last split is not to be trusted here: its slope in an overall factor of g is "
                "{:.3g} ± {:.2g}, where paired runs give {:.3g} ± {:.2g}; at h = {:.2g} the twins "
                "were level in {:.0%} of late rounds".format(*map(float, jax.tree.leaves(self))),
                SlopeWarning,
                stacklevel=3,
            )


def checked_splits(
    problem: Problem, scale: ArrayLike, h: float | None = None
) -> tuple[Splits, Check]:
    """Play `last_splits`, and set its total beside that of paired runs on the same rewards."""
    # An aim of 0 is always met, so an h that is given stays.
    splits, used = last_splits(problem, scale, *((FIRST_H, AIM) if h is None else (h, 0.0)))
    total = Estimate.of(splits.weights.sum(1))
    return splits, Check(total, overall_slope(problem, scale), used, splits.merged.mean())
