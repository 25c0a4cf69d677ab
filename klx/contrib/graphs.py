"""Graphs on the arms, rank-one arms, and the lower bound for means that are unimodal on a graph."""

import math
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import ArrayLike

from klx import InputError, pytree, setting, static
from klx.arms import Arms, Bernoulli, Bound
from klx.families import Family
from klx.policies import for_each_arm

_KINDS = {"line": "a line", "rank-one": "rows and columns", "complete": "the complete graph"}


@final
@pytree
class Graph:
    """Which arms are neighbours.

    Attributes:
        kind: "line", in the arms' order; "rank-one", in which the arms fill a matrix row by row,
            and neighbours share a row or a column; "complete"; or "matrix".
        rows: The number of rows of a rank-one graph.
        matrix: For that kind, flags of shape (arms, arms) that are true for each pair of
            neighbours. It is symmetric, and a path joins any two arms.

    Examples:
        >>> print(Graph("rank-one", rows=2).around(1, arms=4))
        [ True  True False  True]
    """

    kind: str = static(default="line")
    rows: int | None = setting(default=None, low=1, whole=True, static=True)
    matrix: np.ndarray | None = None

    def __post_init__(self) -> None:
        if (self.kind == "rank-one") != (self.rows is not None):
            raise InputError("rows goes with graph=rank-one, as in graph=rank-one; rows=4")
        if (edges := self.matrix) is None:
            if self.kind not in _KINDS:
                raise InputError(f"a graph is {', '.join(_KINDS)} or a matrix, not {self.kind!r}")
        elif edges.ndim != 2 or edges.dtype != bool or not np.array_equal(edges, edges.T):
            raise InputError("a graph's matrix must be square and symmetric, and hold 0s and 1s")
        elif (pieces := scipy.sparse.csgraph.connected_components(edges)[0]) > 1:
            raise InputError(f"the graph is in {pieces} pieces: join them with an edge")

    def check(self, arms: int) -> None:
        """Refuse a number of arms that the graph does not have."""
        if self.matrix is not None and len(self.matrix) != arms:
            raise InputError(f"the graph has {len(self.matrix):,} arms, and the bandit {arms:,}")
        if self.rows and arms % self.rows:
            raise InputError(f"{arms:,} arms do not fill {self.rows:,} equal rows: change rows")

    def around(self, arm: ArrayLike, arms: int) -> Array:
        """Flag an arm and its neighbours, among so many arms."""
        every = np.arange(arms, dtype=np.int32)
        if self.matrix is not None:
            return jnp.asarray(self.matrix)[arm] | (every == arm)
        if self.kind == "line":
            return jnp.abs(every - for_each_arm(arm, arms)) <= 1
        columns = arms // (self.rows or 1)
        row, column = (for_each_arm(x, arms) for x in jnp.divmod(arm, columns))
        return (row == every // columns) | (column == every % columns)

    def degree(self, arms: int) -> Array | int:
        """Count the neighbours of the arm that has most."""
        if self.matrix is not None:
            return (self.matrix & ~np.eye(arms, dtype=bool)).sum(1, dtype=np.int32).max()
        rows = self.rows or 1
        return min(2, arms - 1) if self.kind == "line" else rows + arms // rows - 2

    def bound(self, arms: Arms) -> Bound:
        """Give Σ gap / kl(mean, best mean) over the best arm's neighbours, if the bound holds."""
        name, shape = "Combes-Proutière", _KINDS.get(self.kind, "the graph")
        means, family = np.asarray(arms.means, float), arms.family
        is_exponential = arms.reward_law in ("bernoulli", "gaussian", "poisson", "exponential")
        if family is None or not is_exponential or arms.arm_values is not None:
            return Bound(
                name, math.nan, "the bound on a graph is for means in a one-parameter family"
            )
        peaks, constant = self._peaks_and_constant(family, means)
        if peaks > 1:
            return Bound(name, math.nan, f"the means are not unimodal on {shape}")
        return Bound(name, float(constant), f"assuming means that are unimodal on {shape}")

    @jax.jit
    def _peaks_and_constant(self, family: Family, means: Array) -> tuple[Array, Array]:
        def is_peak(arm: Array) -> Array:
            return ~(self.around(arm, len(means)) & (means > means[arm])).any()

        gaps, near = means.max() - means, self.around(means.argmax(), len(means))
        terms = jnp.where(near & (gaps > 0), gaps / family.kl(means, means.max()), 0)
        return jax.lax.map(is_peak, jnp.arange(len(means))).sum(), terms.sum()


def graph_of(graph: str | ArrayLike, rows: int | None) -> Graph:
    """Make a graph from its name, or from its matrix."""
    if isinstance(graph, str):
        return Graph(graph.lower(), rows)
    try:
        edges = np.asarray(graph, float)
    except (TypeError, ValueError):
        edges = np.array(np.nan)
    return Graph("matrix", rows, edges == 1 if np.isin(edges, (0, 1)).all() else edges)


@pytree
class RankOne(Bernoulli):
    """Bernoulli arms whose means fill a matrix of rank one, row by row. `rank_one` makes them.

    Attributes:
        means: The entries of the matrix, of shape (rows × columns,).
        rows: The number of rows.
    """

    rows: int = static(default=1)

    def regret_bound(self) -> Bound:
        return Graph("rank-one", self.rows).bound(self)


def rank_one(u: ArrayLike, v: ArrayLike | None = None) -> RankOne:
    """Bernoulli arms in a matrix, row by row, of which arm (i, j) has the mean u[i] v[j].

    Args:
        u: A number in [0, 1] for each row. If v is not given, this is the pair of u and v.
        v: A number in [0, 1] for each column.

    Returns:
        The arms. Their lower bound counts only the best arm's row and column.

    Examples:
        >>> rank_one([1, 0.5], [0.8, 0.4, 0.2]).means
        array([0.8, 0.4, 0.2, 0.4, 0.2, 0.1])
    """
    pair = [u, v] if v is not None else u if isinstance(u, list | tuple) and np.ndim(u[0]) else []
    factors = [np.atleast_1d(np.asarray(x, float)) for x in pair]
    if len(factors) != 2 or any(x.ndim > 1 or not ((x >= 0) & (x <= 1)).all() for x in factors):
        raise InputError("rank-one needs two lists of numbers in [0, 1], as in 0.9,0.5 | 0.8,0.2")
    if (count := factors[0].size * factors[1].size) > 100_000:
        raise InputError(f"a bandit needs from 2 to 100,000 arms, but got {count:,}")
    return RankOne(np.outer(*factors).ravel(), len(factors[0]))
