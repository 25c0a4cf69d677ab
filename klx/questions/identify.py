"""The question of how many draws a method takes to name the best arm."""

import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

import klx
from klx._errors import InputError
from klx._estimate import share_interval
from klx.engines.problem import Problem
from klx.identification import Method, playing
from klx.questions import base
from klx.questions.base import Cell, Column, Panel, Point, Question, Variable
from klx.results import ranking, text
from klx.results.statistics import LEVELS, Totals
from klx.results.sums import Histogram, Number
from klx.specs.methods import read_method
from klx.specs.recipes import Reader, Recipe
from klx.specs.syntax import is_list, real

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series
    from xarray import DataArray, Dataset

_VARIABLES = {
    "stopping_time": Variable("mean draws; NaN if a run reached the cap"),
    "stderr": Variable("standard error of stopping_time"),
    "capped": Variable("runs that reached the cap on draws"),
    "at_least": Variable("mean draws, with a capped run counted at the cap"),
    "difference": Variable("stopping_time minus the baseline's"),
    "difference_stderr": Variable("standard error of difference, paired"),
    "error_rate": Variable("share of runs that stopped with a wrong answer"),
    "error_low": Variable("lower end of its 95% Clopper-Pearson interval"),
    "error_high": Variable("upper end of its 95% Clopper-Pearson interval"),
    "pulls": Variable("mean draws of each arm", ("arm",)),
    "pulls_stderr": Variable("standard error of pulls", ("arm",)),
    "histogram": Variable("runs whose draws are in [bin_low, bin_high)", ("bin",)),
    "quantiles": Variable("quantile of the draws: its bin's mean; inf past the cap", ("level",)),
    "allowed_error": Variable("delta"),
    "characteristic_time": Variable("T*; NaN where none is known"),
    "weights": Variable("the optimal proportions of the draws", ("arm",)),
    "lower_bound": Variable("T* kl(delta, 1 - delta), which no valid method's mean is below"),
    "threshold_text": Variable("the threshold of the stopping rule"),
}


@dataclasses.dataclass(frozen=True)
class Identify(Question):
    """How many draws each method takes, and how often it errs. The horizon is the cap on draws."""

    delta: float | str = 0.1
    stop_threshold: object = None
    epsilon: float | str | None = None
    best: float | str | None = None

    name = "identify"
    defaults: ClassVar = Question.defaults | {"policy": "track-and-stop", "horizon": 10**6}
    unused = ("g",)
    stops_early = True

    @classmethod
    def read(cls, keys: Mapping[str, Any], grid: Collection[str]) -> Question:
        # A name in the grid stands for its key.
        own: dict[str, Any] = {key: key for key in ("delta", "epsilon", "best") if key in grid}
        for key, value in keys.items():
            if is_list(value):
                raise InputError(f"{key!r} must be one value: to vary it, use a name in [grid]")
            is_number = key != "stop_threshold" and not isinstance(value, str)
            own[key] = real(value, key) if is_number else value
        return cls(**own)

    def _of_problem(self, reader: Reader) -> dict[str, Recipe]:
        given = {"delta": self.delta, "epsilon": self.epsilon, "best": self.best}
        return {key: reader.number(x, key) for key, x in given.items() if x is not None}

    def read_policy(self, reader: Reader, source: object, family: object) -> Recipe:
        shared = {key: x for key, x in self._of_problem(reader).items() if key != "delta"}
        if self.stop_threshold is not None:
            shared["threshold"] = reader.threshold(self.stop_threshold)
        return read_method(reader, source, family, shared)

    def read_settings(self, reader: Reader) -> Recipe:
        parts = self._of_problem(reader)
        return Recipe(
            lambda values: {key: x.build(values) for key, x in parts.items()},
            frozenset().union(*(x.names for x in parts.values())),
        )

    def admit(self, policy: Method, point: Point, runs: int) -> Cell:
        task = playing.admit(policy, point.arms, point.settings["delta"], point.horizon)
        warnings = tuple(playing.warnings_before(task, point.arms))
        return Cell(task, "draws", cost=lambda _: 1, trial=point.horizon, warnings=warnings)

    def times(self, points: list[Point]) -> list[int]:
        return []

    def likely_rounds(self, point: Point) -> float:
        task = next(cell.policy for cell in point.cells if cell.engine)
        # With a proved threshold, methods take some tens of times T*.
        return np.fmin(50 * playing.lower_bound(task, point.arms).time, point.horizon)

    def coordinates(self) -> dict[str, np.ndarray]:
        return {"level": LEVELS}

    def numbers(self, point: Point) -> dict[str, Number]:
        flag, count = Number(bound=1, whole=True), Number(bound=point.horizon, whole=True)
        return {
            "draws": count._replace(paired=True),
            "pulls": count._replace(dims=("arm",)),
            "wrong": flag,
            "capped": flag,
        }

    def histogram(self, point: Point, numbers: Mapping[str, Number]) -> Histogram:
        return Histogram("draws", least=1)

    @staticmethod
    def play(problem: Problem, settings: object) -> dict[str, Array]:
        task, cap = cast(playing.Task, problem.policy), problem.times[-1]
        run_ids = jnp.asarray(problem.run_ids)
        return playing.play_block(task, problem.arms, problem.key, cap, run_ids)._asdict()

    def variables(self, numbers: Mapping[str, Number]) -> dict[str, Variable]:
        return _VARIABLES

    def summarise(self, totals: Totals, points: list[Point]) -> dict[str, np.ndarray]:
        runs, wrong, capped = totals.runs, totals.total("wrong"), totals.total("capped")
        draws, difference = totals.mean("draws"), totals.difference("draws")
        has_mean = np.where(capped == 0, 1, np.nan)
        both_have = has_mean * has_mean[:, [totals.baseline]]
        is_past_cap = 1 - capped[..., None] / runs < LEVELS
        low, high = share_interval(wrong, runs)
        tasks = [[_of_task(x, cell, totals.layout.arms) for cell in x.cells] for x in points]
        return {
            "stopping_time": draws.mean * has_mean,
            "stderr": draws.stderr * has_mean,
            "capped": capped,
            "at_least": draws.mean,
            "difference": difference.mean * both_have,
            "difference_stderr": difference.stderr * both_have,
            "error_rate": wrong / runs,
            "error_low": low,
            "error_high": high,
            **base.means_of(totals, ["pulls"]),
            "histogram": totals.pieces["/bins"],
            "quantiles": np.where(is_past_cap, np.inf, totals.quantiles()["quantiles"]),
            **{x: np.array([[task[x] for task in row] for row in tasks]) for x in tasks[0][0]},
        }

    def quantity(self, result: "Dataset") -> str:
        return result.attrs.get("ranked_by", "draws")

    def ranked_by(self, result: "Dataset") -> tuple["DataArray", "DataArray"]:
        return result.stopping_time, result.stderr

    def columns(self, result: "Dataset") -> dict[str, "DataArray"]:
        names = "error_rate", "error_low", "error_high", "capped", "at_least", "lower_bound"
        errs = result.error_low > result.allowed_error
        reason = "it is clearly wrong more often than delta allows"
        return {
            **{f"quantile {x:.0%}": result.quantiles.sel(level=x) for x in (0.5, 0.95, 0.99)},
            **{name: result[name] for name in (*names, "allowed_error")},
            "unranked": errs.copy(data=np.where(errs, reason, "")),
        }

    def table(self, result: "Dataset", cells: "DataFrame") -> list[Column]:
        name = self.quantity(result)
        form = ",.0f" if name == "draws" else ".3g"

        def draws(row: "Series") -> str:
            if row.capped:
                return f"over {row.at_least:{form}} ({row.capped:,} capped)"
            return text.estimate(row[name], row.stderr)

        def pulls(row: "Series") -> str:
            means = result.pulls.sel(policy=row.policy).values
            return " ".join(f"{x:,.0f}" for x in means[:6]) + " ..." * (len(means) > 6)

        ends = "error_low", "error_high"
        title = "share wrong, with 95% intervals; δ is dotted"
        return [
            Column(name, draws, Panel(f"mean {name}", name, "stderr")),
            Column("median", lambda row: text.number(row["quantile 50%"], form)),
            Column("95%", lambda row: text.number(row["quantile 95%"], form)),
            Column(
                "wrong",
                lambda row: text.interval(row.error_rate, row.error_low, row.error_high, ".2%"),
                Panel(title, "error_rate", interval=ends, limit="allowed_error"),
            ),
            Column("lower bound", lambda row: text.number(row.lower_bound, ".4g"))
            if "rank" in cells
            else Column("pulls", pulls),
        ]

    def title(self, result: "Dataset") -> str:
        return f"delta {float(result.allowed_error.max()):g}, {text.runs_and_seed(result.attrs)}"

    def notes(self, result: "Dataset", cells: "DataFrame") -> list[str]:
        lines = ["Brackets hold a 95% interval."]
        if "rank" in cells:
            return lines
        for threshold in filter(None, dict.fromkeys(result.threshold_text.values)):
            names = ", ".join(result.policy.values[result.threshold_text.values == threshold])
            lines.append(f"The threshold of {names} is {threshold}.")
        bound = _lower_bound(result)
        line = "Lower bound: {lower_bound:,.5g} draws, from T* = {characteristic_time:,.5g}."
        return lines if math.isnan(bound["lower_bound"]) else [*lines, line.format(**bound)]

    def doubts(self, result: "Dataset", cells: "DataFrame") -> Iterator[str]:
        runs = result.attrs["runs"]
        for label, x in ranking.labelled(
            cells[(cells.capped > 0) | (cells.unranked != "")], result
        ):
            counts = round(runs * x.error_rate), x.capped
            for doubt in playing.warnings_after(runs, *counts, x.allowed_error):
                yield f"{label} {doubt}"

    def report(self, result: "Dataset") -> dict[str, Any]:
        report, spec = super().report(result), json.loads(result.attrs["spec"])
        for cell, quantiles in zip(report["policies"], result.quantiles.values, strict=True):
            cell["threshold"] = cell.pop("threshold_text")
            cell["quantiles"] = {
                f"{level:g}": x for level, x in zip(LEVELS, quantiles, strict=True)
            }
        asked = {key: spec.get(key) for key in ("delta", "epsilon", "best")}
        return report | _lower_bound(result) | asked | {"max_draws": int(result.horizon)}

    def divided(self, result: "Dataset", rate: str) -> "Dataset":
        if rate.strip().lower() != "bound":
            return super().divided(result, rate)
        if result.lower_bound.isnull().all():
            raise InputError("no lower bound is known for these cells")
        means = "stopping_time", "stderr", "at_least", "difference", "difference_stderr"
        names = [name for name in (*means, "quantiles") if name in result]
        after = result.assign({name: result[name] / result.lower_bound for name in names})
        return after.assign_attrs(ranked_by="draws / lower bound", line_at_one="lower bound")

    def draw(self, curves: Mapping[str, "Dataset"], ax: "Axes | None" = None) -> "Axes":
        return klx.plots.stopping_times(curves, ax=ax)


def _of_task(point: Point, cell: Cell, arms: int) -> dict[str, object]:
    """Return the variables of a cell that are known before it is played."""
    delta, threshold, time, weights, draws = np.nan, "", np.nan, np.full(arms, np.nan), np.nan
    if cell.engine:
        delta, threshold = cell.policy.delta, cell.policy.threshold_text
        time, weights[: len(point.arms)], draws = playing.lower_bound(cell.policy, point.arms)
    return {
        "allowed_error": delta,
        "threshold_text": threshold,
        "characteristic_time": time,
        "weights": weights,
        "lower_bound": draws,
    }


def _lower_bound(result: "Dataset") -> dict[str, Any]:
    """Return the lower bound of the first method that has one, in a result that has one point."""
    first = result.isel(policy=int(result.lower_bound.notnull().values.argmax()))
    return {x: first[x].values.tolist() for x in ("characteristic_time", "weights", "lower_bound")}
