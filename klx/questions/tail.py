"""The question of the chance of a large regret."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import klx
from klx.engines.problem import Problem
from klx.engines.registry import ENGINES, play
from klx.policies.base import AnyPolicy
from klx.questions import base
from klx.questions.base import Cell, Column, Panel, Point, Question, Variable
from klx.results import ranking, text
from klx.results.statistics import Totals
from klx.results.sums import Number
from klx.specs.syntax import listed, real
from klx.tails import estimate
from klx.theory.lower import bound_constant
from klx.theory.tails import exponent_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from xarray import DataArray, Dataset

_ABOVE = ("above",)
_ESTIMATES = {
    "final_regret": Variable("mean regret at the horizon, from the weighted runs"),
    "final_stderr": Variable("standard error of final_regret"),
    "chance": Variable("chance that the final regret exceeds the level; NaN if unknown", _ABOVE),
    "chance_stderr": Variable("its standard error", _ABOVE),
    "effective_runs": Variable("equally weighted runs that those past the level are worth", _ABOVE),
    "tail_exponent": Variable("the tail's exponent for g = c log t; NaN for other policies"),
}


@dataclasses.dataclass(frozen=True)
class Tail(Question):
    """How likely the regret is to exceed each level. Each cell is one call of `klx.tail`."""

    above: list[float] = dataclasses.field(default_factory=list)

    name = "tail"
    defaults: ClassVar = Question.defaults | {"runs": 20_000}
    unused = ("baseline",)
    # The mixture from which a cell's runs are drawn is fitted to its first runs.
    is_summed = False

    @classmethod
    def read(cls, keys: Mapping[str, Any], grid: Collection[str]) -> Question:
        levels = [real(level, "a level in 'above'") for level in listed(keys.get("above", []))]
        return cls(list(dict.fromkeys(levels)))

    def admit(self, policy: AnyPolicy, point: Point, runs: int) -> Cell:
        *_, leaps = estimate.admit(policy, point.arms, point.horizon, runs, np.array(self.above))
        if not leaps:
            return Cell(policy, "tilted")
        engine = ENGINES["leaps"]
        return Cell(
            policy,
            "tilted leaps",
            on_host=True,
            cost=lambda rounds: engine.admit(policy, point.arms, rounds, 1),
            trial=engine.trial_horizon,
        )

    def times(self, points: list[Point]) -> list[int]:
        return []

    def coordinates(self) -> dict[str, np.ndarray]:
        return {"above": np.array(self.above, float)}

    def numbers(self, point: Point) -> dict[str, Number]:
        return {name: Number(variable.dims) for name, variable in _ESTIMATES.items()}

    @staticmethod
    def play(problem: Problem, settings: object) -> Mapping[str, Array]:
        """Play plain runs. Only their program is used, by which a user's code is known."""
        return vars(play(problem))

    def play_on_host(self, cell: Cell, problem: Problem) -> Mapping[str, ArrayLike]:
        policy, arms, key, run_ids = problem[:4]
        sizes, levels = (int(problem.horizon), len(run_ids)), np.array(self.above, float)
        found = estimate.estimate(policy, arms, key, *sizes, levels, leaps=cell.on_host)
        return {
            "final_regret": found.mean_regret,
            "final_stderr": found.mean_stderr,
            "chance": found.chance,
            "chance_stderr": found.stderr,
            "effective_runs": found.effective_runs,
            "tail_exponent": exponent_of(policy, arms),
        }

    def variables(self, numbers: Mapping[str, Number]) -> dict[str, Variable]:
        meaning = "the C of the lower bound C log T; NaN if none is known"
        return _ESTIMATES | {"bound_constant": Variable(meaning)}

    def summarise(self, totals: Totals, points: list[Point]) -> dict[str, np.ndarray]:
        return totals.pieces

    def describe(self, point: Point) -> dict[str, ArrayLike]:
        return {"bound_constant": bound_constant(point.arms) if point.rounds else np.nan}

    def quantity(self, result: "Dataset") -> str:
        return "regret"

    def ranked_by(self, result: "Dataset") -> tuple["DataArray", "DataArray"]:
        return result.final_regret, result.final_stderr

    def columns(self, result: "Dataset") -> dict[str, "DataArray"]:
        parts = {"": result.chance, " stderr": result.chance_stderr, " runs": result.effective_runs}
        return {
            name + end: part.sel(above=level)
            for level, name in _names(result).items()
            for end, part in parts.items()
        }

    def table(self, result: "Dataset", cells: "DataFrame") -> list[Column]:
        def of_level(name: str) -> Iterator[Column]:
            error, runs = f"{name} stderr", f"{name} runs"
            panel = Panel(name, name, error, log=True)
            yield Column(name, lambda row: _chance(row[name], row[error]), panel)
            if "rank" not in cells:
                yield Column(
                    "effective runs", lambda x: text.number(x[runs], ",.0f") * bool(x[name])
                )

        levels = (column for name in _names(result).values() for column in of_level(name))
        return [base.estimate_column("regret", "stderr", "final regret"), *levels]

    def doubts(self, result: "Dataset", cells: "DataFrame") -> Iterator[str]:
        names = list(_names(result).values())
        for label, cell in ranking.labelled(cells, result):
            found = (cell[[name + end for name in names]].to_numpy(float) for end in ("", " runs"))
            for doubt in estimate.warnings_after(result.above.values, *found):
                yield f"{label}: {doubt}"

    def report(self, result: "Dataset") -> dict[str, Any]:
        keys = {
            "chance_stderr": "stderr",
            "final_regret": "regret",
            "final_stderr": "regret_stderr",
        }
        report = super().report(result.rename(keys))
        for cell in report["policies"]:
            cell["above"] = result.above.values.tolist()
        return report

    def draw(self, curves: Mapping[str, "Dataset"], ax: "Axes | None" = None) -> "Axes":
        return klx.plots.tail(curves, ax=ax)


def _names(result: "Dataset") -> dict[float, str]:
    return {level: f"P(regret > {level:.15g})" for level in result.above.values}


def _chance(value: float, stderr: float) -> str:
    """Write a chance that may be tiny. One that has no error is not known.

    >>> _chance(1.04e-5, 3.1e-7), _chance(2e-9, math.nan)
    ('1.04e-05 ± 3.0%', 'not known')
    """
    if math.isnan(stderr):
        return "not known"
    return f"{value:.2e} ± {stderr / value:.1%}" if value else "0"
