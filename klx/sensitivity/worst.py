"""Search over instances for a policy's largest regret."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import as_floats, quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import require_host
from klx._runtime.driver import VECTOR, Progress, over_jobs, over_runs, side_by_side
from klx.arms import Arms, Bernoulli, BernoulliPrior, Discrete
from klx.arms.base import MAX_ARMS
from klx.arms.laws import Exponential, Gaussian, Poisson, law_of
from klx.engines.problem import MAX_RUNS, Problem, check_problem, make_problem
from klx.engines.registry import play
from klx.environments import Environment
from klx.policies.base import AnyPolicy
from klx.sensitivity.paired import refuse_failure
from klx.unlucky.estimate import Parts
from klx.unlucky.runs import FIRST_UNLUCKY, luck_of

# After the first grid: how many instances survive, how many new ones are tried near them, and
# the share of `runs` that each is given.
_GENERATIONS = ((8, 16, 1 / 8), (4, 10, 1 / 4), (3, 6, 1 / 2), (2, 3, 1))
_GRID, _GRID_SHARE = (8, 7), 1 / 16
# How to make an instance from its means, and the range of those.
_Space = tuple[Callable[[np.ndarray], Arms], tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class WorstCase:
    """The worst instance found. The true worst case is at least as bad: this is a lower bound.

    Attributes:
        arms: the instance, with its best arm first.
        regret, stderr: on runs that the search did not use.
        ratio, ratio_stderr: the same over sqrt(K T).
        between: the range of means that was searched.
    """

    arms: Arms
    regret: float
    stderr: float
    ratio: float
    ratio_stderr: float
    between: tuple[float, float]


def _measure(
    problem: Problem,
    instances: list[Arms],
    runs: int,
    block: int,
    progress: Progress | None = None,
) -> list[Estimate]:
    """Estimate each instance's mean regret over the runs numbered from 0, and unlucky ones.

    A job is one block of runs on one instance, and a device plays as many at once as fill it.
    """
    unlucky = np.arange(0, max(runs // 4, 1), block) + FIRST_UNLUCKY
    firsts = np.r_[np.arange(0, runs, block), unlucky]
    arms = jax.tree.map(lambda *leaves: np.stack(leaves).repeat(len(firsts), 0), *instances)
    jobs = arms, np.add.outer(np.tile(firsts, len(instances)), np.arange(block)).astype(np.int32)
    most = side_by_side(block, len(instances[0]))
    shared = problem._replace(arms=instances[0], run_ids=jobs[1][0])
    played = over_runs(_regrets_of_jobs, shared, jobs, most, min(most, VECTOR), progress)
    # The last block of plain runs may be only partly wanted.
    places = np.r_[:runs, block * (len(firsts) - len(unlucky)) : block * len(firsts)]
    regrets, weights = (np.asarray(x, float).reshape(len(instances), -1)[:, places] for x in played)
    refuse_failure(regrets)
    found = (Parts.of(*rows, runs).estimate for rows in zip(regrets, weights, strict=True))
    return [Estimate(*map(float, estimate)) for estimate in found]


def _regrets_of_jobs(problem: Problem, jobs: tuple[Arms, Array]) -> tuple[Array, Array]:
    """Give the regret and the weight of each run."""

    def regrets(arms: Arms, run_ids: Array) -> tuple[Array, Array]:
        luck = luck_of(arms, None, run_ids, problem.key, jnp.int32(problem.horizon))
        result = play(problem._replace(arms=arms, run_ids=run_ids, luck=luck))
        return jnp.asarray(result.regret[:, -1]), luck.weight

    return over_jobs(regrets, jobs)


def search_key(key: Array) -> Array:
    """Give the key that a search plays on, which leaves the runs of `key` itself fresh."""
    return jax.random.fold_in(key, 2**32 - 2)


def instances_like(arms: Arms | Environment) -> _Space | None:
    """Say how to make such arms from their means, and in what range; None if that is unknown."""
    if not isinstance(arms, Arms):
        return None
    low, high = map(float, arms.support)
    if 0 <= low <= high <= 1:
        return Bernoulli, (0.0, 1.0)
    if math.isfinite(high - low):
        # At a given mean, the law on the two ends has the largest variance.
        def two_point(means: np.ndarray) -> Arms:
            chances = np.clip((means - low) / (high - low), 0, 1)
            return Discrete([low, high], np.stack([1 - chances, chances], -1))

        return two_point, (low, high)
    if not isinstance(law := law_of(arms), Gaussian | Poisson | Exponential):
        return None
    given = float(np.min(law.means)), float(np.max(law.means))
    return lambda means: dataclasses.replace(law, means=means), given


def worst_case(
    policy: AnyPolicy,
    arms: int | Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 16_384,
    *,
    between: tuple[float, float] | None = None,
    progress: Progress | None = None,
) -> WorstCase:
    """Search for the means that give a policy its largest regret: a lower bound on its worst case.

    The search varies the best mean, the largest gap, and how evenly the other gaps fall from it.
    What it finds is measured again on the runs of `klx.simulate(policy, found, key, horizon,
    runs)`, which it has not seen, and on unlucky runs. It runs on the host.

    Args:
        policy: Any policy.
        arms: A number of Bernoulli arms; or arms whose kind and number the search keeps. Bounded
            rewards become laws on the two ends of their range.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The runs on which the result is measured. The search plays about 20 times as many.
        between: The least and the greatest mean to try. The default is the range of the rewards or,
            if they are unbounded, the range of the given means.
        progress: A function that is called as `progress(done, total)` during the search.

    Returns:
        A `WorstCase`, with the arms that were found and their regret.

    Examples:
        >>> import klx
        >>> found = worst_case(klx.policies.kl_ucb(), 2, jax.random.key(0), horizon=100)
        >>> print(f"{found.ratio:.1f}")
        0.3
    """
    require_host("worst_case", (policy, arms, key))
    if isinstance(arms, Environment):
        raise InputError(f"the search varies the means of plain arms, not of {type(arms).__name__}")
    if not isinstance(arms, Arms):
        arms = BernoulliPrior(whole_number(arms, "the number of arms", 2, MAX_ARMS))
    runs = whole_number(runs, "runs", 2, MAX_RUNS)
    problem = make_problem(policy, arms, key, horizon, runs, [])
    key = problem.key
    make, (low, high) = _space(arms, between)
    horizon, count = int(problem.horizon), len(arms)
    for end in (low, high):
        check_problem(policy, make(np.full(count, end)), horizon)

    def instance(point: np.ndarray) -> Arms:
        return make(np.clip(low + (high - low) * _unit_means(point, count, horizon), low, high))

    block = min(max(runs // 16, 16), 1024)
    done = 0.0
    total = math.prod(_GRID) * _GRID_SHARE + sum((a + b) * share for a, b, share in _GENERATIONS)

    def ranked(points: np.ndarray, generation: int, share: float) -> np.ndarray:
        """Sort the points, worst first. They share rewards, which sharpens the comparison."""
        nonlocal done
        trial = problem._replace(key=jax.random.fold_in(search_key(key), generation))
        before, done = done, done + share * len(points)

        def advance(jobs: int, of: int) -> None:
            if progress:
                progress(round(100 * (before + (done - before) * jobs / of) / total), 100)

        each = max(round(share * runs), block)
        found = _measure(trial, list(map(instance, points)), each, block, advance)
        means = [estimate.mean for estimate in found]
        return points[np.argsort(means)[::-1]]

    sides = np.linspace(1 / _GRID[0], 1, _GRID[0]), np.linspace(0, 1, _GRID[1]), [0.0]
    points = ranked(np.array(list(itertools.product(*sides))), 0, _GRID_SHARE)
    for generation, (survivors, children, share) in enumerate(_GENERATIONS, 1):
        noise = jax.random.normal(jax.random.fold_in(search_key(key), 99 + generation), (32, 3))
        reach = np.array([0.1, 0.1, 0.3]) * 0.65 ** (generation - 1)
        points = ranked(
            _next_generation(points, survivors, children, noise * reach), generation, share
        )

    found = instance(points[0])
    check_problem(policy, found, horizon)
    regret, stderr = _measure(problem, [found], runs, block)[0]
    root = math.sqrt(count * horizon)
    return WorstCase(found, regret, stderr, regret / root, stderr / root, (low, high))


def _space(arms: Arms, between: tuple[float, float] | None) -> _Space:
    space = instances_like(arms)
    if space is None:
        raise InputError(f"the search cannot vary the means of {type(arms).__name__} arms")
    ends = as_floats(space[1] if between is None else between, "between")
    if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(
            f"the means to search must lie between two rising numbers, not {quote(ends.tolist())}"
        )
    low, high = ends.tolist()
    if math.isfinite(arms.support[1]) and not space[1][0] <= low < high <= space[1][1]:
        raise InputError("the means to search must lie in [{:g}, {:g}]".format(*space[1]))
    return space[0], (low, high)


def _unit_means(point: np.ndarray, arms: int, horizon: int) -> np.ndarray:
    """Turn a point of the unit cube (the best mean, the largest gap, the spread) into means."""
    # The sine is finest near 0 and 1, where Bernoulli problems change fastest.
    best = np.sin(np.pi / 2 * point[0]) ** 2
    # Gaps far below sqrt(K / T) cannot cost much, even if the policy never sees them.
    gap = best * (0.25 * math.sqrt(arms / horizon)) ** (1 - point[1])
    return np.r_[best, best - gap * (1 - point[2] * np.linspace(0, 1, arms - 1))].round(6)


def _next_generation(points: np.ndarray, survivors: int, children: int, noise: Array) -> np.ndarray:
    """Give the best points, their centre, and points scattered about them."""
    kept = points[:survivors]
    # Near a smooth peak, the centre of several noisy leaders is better than any of them.
    centre = points[: 2 * survivors].mean(0)
    scattered = kept[np.arange(children - 1) % survivors] + np.asarray(noise)[: children - 1]
    return np.vstack([kept, centre, scattered.clip(0, 1)])
