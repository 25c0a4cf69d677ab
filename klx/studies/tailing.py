"""A study of the chance of a large regret.

A cell's runs depend on its pilots, so each cell is played whole, and is the least that is saved.
Its row holds its estimates, as the bits of their floats.
"""

import time
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from klx._errors import InputError
from klx.engines import rounds
from klx.engines.registry import Engine
from klx.policies.optimistic import kl_index_of
from klx.studies.ledger import Entry, Job
from klx.studies.plan import Shape
from klx.studies.runner import Played
from klx.studies.study import Cell, Point, Study
from klx.tails import estimate
from klx.theory.tails import tail_exponent

_NAN = "a NaN stopped one of its runs"


class Floats(NamedTuple):
    """The layout of a row: the mean and its error, and three numbers for each level."""

    size: int
    arms: int
    times: int = 1


class Tailing(Study):
    """A study whose cells are calls of `klx.tail`."""

    ENGINES: ClassVar = {
        "tilted": Engine(lambda *given: given[2], rounds.play, True, False, 2000, _NAN)
    }
    VARIABLES: ClassVar = {
        "chance": (
            ("above",),
            "chance that the final regret exceeds the level; NaN if not reached",
        ),
        "chance_stderr": (("above",), "its standard error; NaN if too few runs are behind it"),
        "effective_runs": (("above",), "equally weighted runs that those past the level are worth"),
        "final_regret": ((), "mean regret at the horizon, from the same weights"),
        "final_stderr": ((), "standard error of final_regret"),
        "tail_exponent": ((), "the tail's exponent for g = c log t; NaN for other policies"),
        "engine": ((), "tilted; empty if the cell was not played"),
        "problem": ((), "why the cell has no result; empty if it has one"),
    }

    @property
    def above(self) -> np.ndarray:
        return np.array(self.spec.asked["above"], float)

    def _cell(self, index: int, policy: Any, arms: Any, horizon: int) -> Cell:
        estimate.checked(policy, arms, horizon, self.spec.runs, self.above)
        return Cell(policy, "tilted", horizon)

    def _times(self, playable: list[Point], at: list[int] | None) -> np.ndarray:
        return np.array([1])

    def _layout(self, playable: list[Point], times: np.ndarray) -> Any:
        return Floats(2 + 3 * len(self.above), max(len(point.arms) for point in playable))

    def sections(self) -> list[Study]:
        return [self]

    def shape(self) -> Shape:
        # The driver spreads each cell's runs over the cores and devices.
        return Shape(self.spec.runs, jobs=1, threads=1, workers=1)

    def runner(self, shape: Shape) -> "WholeCells":
        return WholeCells(self, shape)

    def summary(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        rows = sums.view(float).copy()
        by_level = np.split(rows[..., 2:], 3, axis=-1)
        exponents = [[_exponent(point, cell) for cell in point.cells] for point in self.points]
        return {
            **dict(zip(("chance", "chance_stderr", "effective_runs"), by_level, strict=True)),
            "final_regret": rows[..., 0],
            "final_stderr": rows[..., 1],
            "tail_exponent": np.array(exponents),
            "failed_runs": np.isnan(rows[..., 0]).astype(int),
        }

    def doubts(self, summary: dict[str, np.ndarray]) -> Iterator[str]:
        for cell in map(tuple, np.argwhere(summary["problem"] == "")):
            for doubt in estimate.doubts(self.above, summary["effective_runs"][cell]):
                yield f"{self.label(*cell)}: {doubt}"


class WholeCells:
    """Plays the chunks of a study of tails, as `Runner` does for the others."""

    def __init__(self, study: Tailing, shape: Shape) -> None:
        self.study, self.shape = study, shape
        self._rows: dict[Any, np.ndarray] = {}

    def __call__(self, chunk: list[Job]) -> Played:
        (job,), study, played = chunk, self.study, 0
        point = study.points[job.point]
        rows = np.zeros((len(point.cells), study.layout.size))
        for policy in (policy for policy in job.policies or () if point.cells[policy].engine):
            if (key := point.identity(policy)) not in self._rows:
                self._rows[key] = self._row(point, policy, point.horizon, job.stop)
                played += point.horizon * job.stop
            rows[policy] = self._rows[key]
        return Played([Entry(*job[:3], rows.view(np.int64), job.policies)], played)

    def compile(self, chunk: list[Job]) -> None:
        """Each cell compiles as it is played."""

    def seconds(self, point: int, policy: int, rounds: int) -> float:
        """Time a run of the first rounds of a cell."""
        start, runs = time.perf_counter(), min(self.study.spec.runs, 10_000)
        self._row(self.study.points[point], policy, rounds, runs)
        return (time.perf_counter() - start) / runs

    def _row(self, point: Point, policy: int, horizon: int, runs: int) -> np.ndarray:
        given = point.cells[policy].policy, point.arms, jax.random.key(self.study.spec.seed)
        try:
            x = estimate.estimate(*given, horizon, runs, self.study.above)
        except InputError:
            return np.full(self.study.layout.size, np.nan)
        return np.r_[x.mean_regret, x.mean_stderr, x.chance, x.stderr, x.effective_runs]


def _exponent(point: Point, cell: Cell) -> float:
    """The theory's exponent, if the policy is kl-UCB with the arms' own kl and g = c log t."""
    index: Any = kl_index_of(cell.policy) if cell.engine else None
    if not index or index.unit or repr(index.family) != repr(point.arms.family):
        return np.nan
    t = np.array([10.0, 1e3, 1e6])
    if not hasattr(index.g, "tree") or not index.g.tree.names.isdisjoint("nTK"):
        return np.nan
    factors = index.g.tree.evaluate({"t": t, **index.g.constants}, np) / np.log(t)
    try:
        return (
            float(tail_exponent(point.arms, factors[0]))
            if np.allclose(factors, factors[0])
            else np.nan
        )
    except InputError:
        return np.nan
