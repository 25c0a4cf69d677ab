"""The sensitivity map: where in time and pull count more exploration helps or hurts."""

import dataclasses
import itertools
import math

import jax
import numpy as np
from jax import Array

from klx._checks import whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import Range, pytree
from klx._runtime.dispatch import require_host
from klx.arms import Arms
from klx.engines.problem import MAX_RUNS, make_problem
from klx.environments import Environment
from klx.exploration import formula
from klx.exploration.calling import Exploration
from klx.exploration.table import crowded_at_the_end
from klx.policies.base import AnyPolicy, unwrapped
from klx.policies.indexed import FormulaIndex, IndexPolicy
from klx.policies.statistics import Statistics, exploration_at
from klx.sensitivity import splits
from klx.sensitivity.paired import refuse_failure
from klx.sensitivity.parameters import SCALE, replaced

MAX_BINS = 100
_Span = tuple[float, float]
_ALL = (0, math.inf)


@dataclasses.dataclass(frozen=True, repr=False)
class SensitivityMap:
    """S(t, n), for which dR = Σ S dlog g: positive where more exploration adds regret.

    Attributes:
        times, counts: the cells' edges. Cell [i, j] has times[i] <= t < times[i + 1], and
            counts[j] <= n < counts[j + 1].
        values, stderr: (len(times) - 1, len(counts) - 1), the sum of S over each cell.
        total: the sum of all cells, as (mean, stderr).
        paired: what that should be: the slope in an overall factor of g, by paired runs.
        h: by how much the twins' g differed from the policy's.
        merged: the share of late rounds in which the twins were level.
        trusted: whether the check passed. If not, a `SlopeWarning` was given.
    """

    times: np.ndarray
    counts: np.ndarray
    values: np.ndarray
    stderr: np.ndarray
    total: Estimate
    paired: Estimate
    h: float
    merged: float
    trusted: bool
    _splits: splits.Splits
    _runs: int

    def region(self, t: tuple[float, float] = _ALL, n: tuple[float, float] = _ALL) -> Estimate:
        """Add up S over a rectangle of times and counts.

        Cells are correlated, so the error is not the root of the sum of their squared errors.

        Args:
            t: The rectangle has t[0] <= t < t[1].
            n: It has n[0] <= n < n[1].

        Returns:
            The sum, as an `Estimate`.
        """
        return _sum_over(self._splits, self._runs, t, n)

    def __repr__(self) -> str:
        return (
            "SensitivityMap({} by {} cells, total {:.4g} ± {:.2g}, paired runs {:.4g} ± {:.2g})"
        ).format(*self.values.shape, *self.total, *self.paired)


@pytree
class _WithFactor(IndexPolicy):
    """A typed index with n / g in place of n, so that g multiplies a radius like log(t) / n."""

    index: FormulaIndex
    g: Exploration

    def indices(self, state: Statistics) -> Array:
        return self.index._indices_at(state, state.n / exploration_at(self.g, state))


def _sum_over(found: splits.Splits, runs: int, t: _Span = _ALL, n: _Span = _ALL) -> Estimate:
    """Estimate the sum of S over a rectangle. Runs that are left out of `found` add 0 to it."""
    rows = (t[0] <= found.t) & (found.t < t[1])
    counts, weights = found.counts[rows], found.weights[rows].astype(float)
    terms = (weights * ((n[0] <= counts) & (counts < n[1]))).sum(1)
    return Estimate(*map(float, Estimate.of_sums(terms.sum(), terms @ terms, runs)))


def sensitivity_map(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 200_000,
    *,
    scale: float = 0.1,
    bins: int = 12,
    h: float | None = None,
) -> SensitivityMap:
    """Map where, in time t and pull count n, more exploration adds to regret or lowers it.

    The map is the S(t, n) for which a small change in g moves regret by Σ S(t, n) dlog g(t, n). It
    is the weighted histogram of the last-split estimator, which is a heuristic. So its total is
    checked against paired runs, and it gives a `SlopeWarning` if they disagree. It runs on the
    host.

    Args:
        policy: An index policy that has a g, which needs no constants. Or a typed index, for which
            g is a factor that divides n.
        arms: Arms or a prior.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of pairs of runs.
        scale: The slope is a secant between g × (1 - scale) and g × (1 + scale).
        bins: The most cells along each axis. They are finest near the horizon.
        h: The share by which g differs from the policy's in the two runs of a pair. It is chosen
            for you unless given.

    Returns:
        A `SensitivityMap`, whose `values` have at most the shape (bins, bins).

    Examples:
        >>> import klx
        >>> arms = klx.arms.Bernoulli([0.9, 0.8])
        >>> out = sensitivity_map(klx.policies.kl_ucb(), arms, jax.random.key(0), 200, runs=20_000)
        >>> out.region(t=(180, 200)).mean > out.total.mean / 2
        True
    """
    require_host("sensitivity_map", (policy, arms, key, scale, h))
    scale, bins = SCALE.check(scale, "scale"), whole_number(bins, "bins", 1, MAX_BINS)
    h = None if h is None else Range(0, 1, open_low=True, open_high=True).check(h, "h")
    runs = whole_number(runs, "runs", 2, MAX_RUNS)
    problem = make_problem(policy, arms, key, horizon, runs, [])
    if obstacle := splits.obstacle(policy, arms):
        raise InputError(f"there is no map for {obstacle}")
    if problem.horizon == len(arms):
        raise InputError("the horizon equals the number of arms, so g is never used")

    advice = "and klx.simulate names it"
    if isinstance(index := unwrapped(policy), FormulaIndex):
        problem = problem._replace(policy=replaced(policy, index, _WithFactor(index, formula("1"))))
        advice = "perhaps as the map moves n off the whole numbers: do without the map"
    found, check = jax.device_get(splits.checked_splits(problem, scale, h))
    refuse_failure(found.weights, advice)
    check.warn_unless_passed()
    apart, runs = (found.weights != 0).any(1), len(found.weights)
    found = jax.tree.map(lambda leaf: leaf[apart], found)
    times = _whole(crowded_at_the_end(len(arms), int(problem.horizon), bins + 1))
    counts = _whole(np.geomspace(1, problem.horizon - len(arms) + 1, bins + 1))
    rows, columns = (list(itertools.pairwise(edges)) for edges in (times, counts))
    cells = np.array([[_sum_over(found, runs, t, n) for n in columns] for t in rows])
    return SensitivityMap(
        times,
        counts,
        values=cells[..., 0],
        stderr=cells[..., 1],
        total=_sum_over(found, runs),
        paired=Estimate(*map(float, check.paired)),
        h=float(check.h),
        merged=float(check.merged),
        trusted=bool(check.passed),
        _splits=found,
        _runs=runs,
    )


def _whole(edges: np.ndarray) -> np.ndarray:
    return np.unique(edges.round().astype(int))
