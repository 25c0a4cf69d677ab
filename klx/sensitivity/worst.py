"""Search over instances for a policy's largest regret, or its largest excess over a rival's."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import as_floats, quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import require_host
from klx._runtime.driver import VECTOR, Progress, over_jobs, over_runs, side_by_side
from klx._runtime.threads import cores, in_threads
from klx.arms import Arms, Bernoulli, BernoulliPrior, Discrete
from klx.arms.base import MAX_ARMS, require_mean_regret
from klx.arms.laws import Exponential, Gaussian, Poisson, law_of
from klx.engines.problem import MAX_RUNS, Problem, check_key, check_problem, make_problem
from klx.engines.registry import ENGINES, play
from klx.environments import Environment
from klx.policies.base import AnyPolicy
from klx.sensitivity.paired import refuse_failure
from klx.unlucky.estimate import Parts
from klx.unlucky.runs import FIRST_UNLUCKY, leap_with_weights, luck_of
from klx.unlucky.tilts import Grid

# After the first grid: how many instances survive, how many new ones are tried near them, and
# the share of `runs` that each is given.
_GENERATIONS = ((8, 16, 1 / 8), (4, 10, 1 / 4), (3, 6, 1 / 2), (2, 3, 1))
_GRID, _GRID_SHARE = (8, 7), 1 / 16
# Two policies that can both leap do so from this horizon on, where a run costs at most so much.
LONG_HORIZON, MOST_COST = 10**5, 10**6
# The regrets and the weights of a policy's runs, each (instances, runs).
_Runs = tuple[np.ndarray, np.ndarray]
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
        rival, difference: the rival's regret, and the policy's less that, each as (mean, stderr);
            None if there is no rival.
    """

    arms: Arms
    regret: float
    stderr: float
    ratio: float
    ratio_stderr: float
    between: tuple[float, float]
    rival: Estimate | None = None
    difference: Estimate | None = None


def cost_of(
    engine: str, policies: Iterable[AnyPolicy], arms: Arms | Environment, horizon: int
) -> float:
    """Give the largest cost of a run, in rounds times arms; infinite if the engine refuses one."""
    try:
        return len(arms) * max(ENGINES[engine].admit(x, arms, horizon, 1) for x in policies)
    except InputError:
        return math.inf


class Sampler(NamedTuple):
    """Plays a policy, and any rival, on instances of one kind: by leaps, or in blocks of runs."""

    problems: list[Problem]
    leaps: bool
    block: int

    @classmethod
    def of(
        cls, policies: list[AnyPolicy], arms: Arms, key: Array, horizon: int, runs: int, leaps: bool
    ) -> "Sampler":
        if leaps:
            given = arms, check_key(key), np.arange(runs), np.array([horizon]), horizon
            return cls([Problem(policy, *given) for policy in policies], leaps, 16)
        problems = [make_problem(policy, arms, key, horizon, runs, []) for policy in policies]
        return cls(problems, leaps, min(max(runs // 16, 16), 1024))

    def play(self, instances: list[Arms], key: Array, runs: int, unlucky: int) -> list[_Runs]:
        """Play so many plain runs, and then unlucky ones, of each policy on each instance."""
        return [self._play(x._replace(key=key), instances, runs, unlucky) for x in self.problems]

    def _play(self, problem: Problem, instances: list[Arms], runs: int, unlucky: int) -> _Runs:
        if self.leaps:
            run_ids = np.r_[:runs, FIRST_UNLUCKY : FIRST_UNLUCKY + unlucky]
            problems = [problem._replace(arms=x, run_ids=run_ids) for x in instances]
            each = list(in_threads(leap_with_weights, problems, min(cores(), len(problems))))
            return np.array([x.regret[:, -1] for x, _ in each]), np.array([x for _, x in each])
        # A job is one block of runs on one instance, and a device plays as many as fill it.
        block, late = self.block, np.arange(0, unlucky, self.block) + FIRST_UNLUCKY
        firsts = np.r_[np.arange(0, runs, block), late]
        arms = jax.tree.map(lambda *leaves: np.stack(leaves).repeat(len(firsts), 0), *instances)
        ids = np.add.outer(np.tile(firsts, len(instances)), np.arange(block)).astype(np.int32)
        most = side_by_side(block, len(instances[0]))
        shared = (
            problem._replace(arms=instances[0], run_ids=ids[0]),
            Grid.of_rounds(problem.horizon),
        )
        played = over_runs(_regrets_of_jobs, shared, (arms, ids), most, min(most, VECTOR))
        # The last block of plain runs may be only partly wanted.
        places = np.r_[:runs, block * (len(firsts) - len(late)) : block * len(firsts)]
        regrets, weights = (
            np.asarray(x, float).reshape(len(instances), -1, *x.shape[2:]) for x in played
        )
        refuse_failure(regrets[:, places])
        return regrets[:, places], weights[:, places]

    def estimates(self, played: list[_Runs], runs: int) -> list[list[Estimate]]:
        """Estimate on each instance each policy's regret, and then the difference of two."""
        if len(played) == 2 and not self.leaps:
            played = [*played, (played[0][0] - played[1][0], played[0][1])]
        found = [
            [Estimate(*map(float, Parts.of(x[i], w[i], runs).estimate)) for x, w in played]
            for i in range(len(played[0][0]))
        ]
        return [[*x, Estimate(*map(float, x[0].minus(x[1])))] if self.leaps else x for x in found]

    def measure(self, instances: list[Arms], key: Array, runs: int) -> list[list[Estimate]]:
        """Play and estimate. Unlucky runs hold most of the variance of a difference."""
        unlucky = runs if len(self.problems) == 2 else max(runs // 4, 1)
        return self.estimates(self.play(instances, key, runs, unlucky), runs)


def _regrets_of_jobs(shared: tuple[Problem, Grid], jobs: tuple[Arms, Array]) -> tuple[Array, Array]:
    """Give the regret and the weights of each run."""
    problem, grid = shared

    def regrets(arms: Arms, run_ids: Array) -> tuple[Array, Array]:
        luck = luck_of(arms, None, run_ids, problem.key, grid)
        result = play(problem._replace(arms=arms, run_ids=run_ids, luck=luck))
        return jnp.asarray(result.regret[:, -1]), luck.weights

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
    runs: int | None = None,
    *,
    versus: AnyPolicy | None = None,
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
            The default is 16,384. With a rival it is 2²⁴ / horizon, from 256 up to 131,072.
        versus: A rival. The search is then for the largest excess of the policy's regret over the
            rival's. From the horizon 100,000 on, the two leap if both can, and the search passes
            over instances on which leaps are slow.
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
    require_host("worst_case", (policy, versus, arms, key))
    if isinstance(arms, Environment):
        raise InputError(f"the search varies the means of plain arms, not of {type(arms).__name__}")
    if not isinstance(arms, Arms):
        arms = BernoulliPrior(whole_number(arms, "the number of arms", 2, MAX_ARMS))
    require_mean_regret(arms, "the search for a worst case")
    horizon, space = whole_number(horizon, "the horizon", 1, 10**18), _space(arms, between)
    runs = whole_number(usual_runs(horizon, versus) if runs is None else runs, "runs", 2, MAX_RUNS)
    policies = [policy] if versus is None else [policy, versus]
    far = space[0](np.interp([0.8] + [0.2] * (len(arms) - 1), (0, 1), space[1]))
    may_leap = versus is not None and horizon >= LONG_HORIZON
    leaps = may_leap and cost_of("leaps", policies, far, horizon) <= MOST_COST
    sampler = Sampler.of(policies, far if leaps else arms, key, horizon, runs, leaps)
    found = search(sampler, space, runs, progress, [far] * leaps)
    (regret, stderr), *others = sampler.measure([found], sampler.problems[0].key, runs)[0]
    root = math.sqrt(len(arms) * horizon)
    return WorstCase(found, regret, stderr, regret / root, stderr / root, space[1], *others)


def usual_runs(horizon: int, versus: object) -> int:
    """Give a search's default runs. A difference is small, so it has more where they are cheap."""
    return 16_384 if versus is None else min(max(2**24 // max(horizon, 1), 256), 2**17)


def search(
    sampler: Sampler,
    space: _Space,
    runs: int,
    progress: Progress | None = None,
    finalists: Iterable[Arms] = (),
) -> Arms:
    """Find the instance with the largest regret, or difference. `finalists` join the last round."""
    (make, (low, high)), first = space, sampler.problems[0]
    horizon, count, key = int(first.horizon), len(first.arms), search_key(first.key)
    policies = [problem.policy for problem in sampler.problems]

    def check(arms: Arms) -> Arms:
        for policy in () if sampler.leaps else policies:
            check_problem(policy, arms, horizon)
        return arms

    for end in (low, high):
        check(make(np.full(count, end)))
    done = 0.0
    total = math.prod(_GRID) * _GRID_SHARE + sum((a + b) * share for a, b, share in _GENERATIONS)

    def instances(points: np.ndarray) -> list[Arms]:
        means = (low + (high - low) * _unit_means(point, count, horizon) for point in points)
        return [make(np.clip(x, low, high)) for x in means]

    def ranks(tried: list[Arms], generation: int, share: float) -> np.ndarray:
        """Order the instances, worst first. They share rewards, which sharpens the comparison."""
        nonlocal done
        costs = [cost_of("leaps", policies, x, horizon) if sampler.leaps else 0 for x in tried]
        scores, cheap = np.full(len(tried), -np.inf), np.less_equal(costs, MOST_COST)
        if played := list(itertools.compress(tried, cheap)):
            given = jax.random.fold_in(key, generation), max(round(share * runs), sampler.block)
            scores[cheap] = [found[-1].mean for found in sampler.measure(played, *given)]
        done += share * len(tried)
        if progress:
            progress(min(round(100 * done / total), 100), 100)
        return np.argsort(scores)[::-1]

    sides = np.linspace(1 / _GRID[0], 1, _GRID[0]), np.linspace(0, 1, _GRID[1]), [0.0]
    points = np.array(list(itertools.product(*sides)))
    order = ranks(instances(points), 0, _GRID_SHARE)
    for generation, (survivors, children, share) in enumerate(_GENERATIONS, 1):
        noise = jax.random.normal(jax.random.fold_in(key, 99 + generation), (32, 3))
        reach = np.array([0.1, 0.1, 0.3]) * 0.65 ** (generation - 1)
        points = _next_generation(points[order], survivors, children, noise * reach)
        tried = [*instances(points), *(finalists if generation == len(_GENERATIONS) else ())]
        order = ranks(tried, generation, share)
    return check(tried[order[0]])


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
