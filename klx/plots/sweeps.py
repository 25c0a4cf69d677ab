"""A sweep's curves, against time or against a name in its grid, in a panel for each instance."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy
from pandas import DataFrame, Series
from xarray import DataArray, Dataset

from klx._checks import quote
from klx._errors import InputError
from klx.exploration.parser import parse
from klx.plots import curves, style
from klx.plots.canvas import grid_of, log_scale, tidy
from klx.plots.inputs import MOST_CURVES
from klx.questions import Panel, Question, question_of, ratios
from klx.results import ranking, text

Scale = Literal["linear", "log"]

_MOST_TICKS = 8
_MOST_COLUMNS = 6
_BANDS = (0.5, 0.9)
# The lower bound C log t, over each rate by which regret may be divided.
_BOUNDS = {"": "C * log(t)", "log T": "C", "sqrt(KT)": "C * log(t) / sqrt(K * t)"}
# The dashes of a user's lines.
_DASHES = ((0, (7, 2)), (0, (7, 2, 1, 2, 1, 2)), (0, (2, 4)), "-")


def sweep(
    result: Dataset,
    *,
    against: str | None = None,
    panels: Sequence[str] = (),
    versus: str | None = None,
    top: int = 10,
    band: float | None = None,
    bound: bool = False,
    lines: Sequence[str] = (),
    markers: bool = False,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    size: tuple[float, float] | None = None,
    question: Question | None = None,
) -> Figure:
    """Draw a sweep's means with bands of two standard errors, in a panel for each instance.

    Args:
        result: A dataset from `klx.sweep`, `klx.load` or `klx.questions.select`.
        against: The name in the grid to draw the final values against. By default, curves run
            against time.
        panels: Further names in the grid, or "policy", whose values get panels of their own. The
            last runs across the figure.
        versus: A rival. The ratio to its regret is drawn.
        top: Against time, the most curves in a panel. The best are kept.
        band: 0.5 or 0.9, the central share of the runs to show in place of the errors. A sweep
            keeps quantiles only at the horizon, so against time they are bars at the curves' ends.
        bound: Whether to draw the lower bound.
        lines: Up to four formulas to draw, such as "2*log(t)" or "Theorem 1: sqrt(K*t)". They may
            read the time `t`, the horizon `T`, the number of arms `K`, the lower bound's constant
            `C`, `against`, and the names in the grid that have one value in a panel.
        markers: Whether to mark every measured point.
        xscale: "linear" or "log". By default, whichever spaces the points more evenly.
        yscale: "linear" or "log".
        xlabel: The name of the horizontal axis.
        ylabel: The name of the vertical axis.
        title: A title over all the panels.
        size: The figure's (width, height) in inches.
        question: Your own question, if the result answers one.

    Returns:
        The figure. Its `axes` are the panels, row by row.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,0.5", "policy": "ucb", "horizon": 20, "engine": "exact"}
        >>> (ax,) = sweep(klx.sweep(spec), bound=True, lines=["sqrt(t)"], xscale="linear").axes
        >>> [line.get_label() for line in ax.lines]
        ['ucb', 'Lai-Robbins lower bound', 'sqrt(t)']
    """
    if not {xscale, yscale} <= {None, "linear", "log"}:
        raise InputError("a scale is linear or log")
    if len(lines) > len(_DASHES):
        raise InputError(f"a picture holds at most {len(_DASHES)} lines of your own")
    if versus and (band or bound):
        raise InputError("a ratio to a rival has no band of quantiles and no lower bound")
    if versus and not against:
        against, xlabel = "t", xlabel or "time"
        if not ranking.has_times(result):
            times = result.indexes.get("time", ())
            result = ranking.at_times(result, [time for time in times if time > 0])
    result = ranking.apart(result, panels)
    names = [x for x in ranking.grid_names(result, "instance") if x not in panels] + [*panels]
    drawing = _Drawing(result, question or question_of(result), names, _levels(result, band), size)
    drawn = drawing.against(against, versus) if against else drawing.over_time(top)
    for ax, point, is_of_means in drawn:
        for line in style.named_lines(ax) if markers else ():
            line.set(marker=style.pattern_of(line)[1].replace("None", "o"), markevery=None)
        if is_of_means:
            drawing.add_lines(ax, point, against, bound, lines, 1.0 if versus else None)
        style.label(ax, xlabel, ylabel if is_of_means or not against else None)
        _rescale(ax, "x", xscale)
        _rescale(ax, "y", yscale)
        if against:
            _tick_each(ax.xaxis, result[against].values, ax.get_xscale())
    axes = [ax for ax, *_ in drawn]
    named = {(x.get_label(), style.pattern_of(x)): x for ax in axes for x in style.named_lines(ax)}
    if bound and not any("lower bound" in str(name) for name, _ in named):
        raise InputError("no lower bound is known for this picture: draw your own with --line")
    if lines and not any(is_of_means for *_, is_of_means in drawn):
        raise InputError("a line needs means against time, or against a name: use --against")
    for ax in axes:
        if own := ax.get_legend():
            own.remove()
    figure = tidy(axes, title)
    style.legend_below(figure, list(named.values()), _MOST_COLUMNS)
    return figure


@dataclasses.dataclass(frozen=True)
class _Drawing:
    """Draws the panels, and returns each with its point and whether it shows the ranked means.

    Attributes:
        names: The names whose values make the panels.
        levels: The two quantiles of a band, or none.
    """

    result: Dataset
    question: Question
    names: list[str]
    levels: list[float]
    size: tuple[float, float] | None

    def over_time(self, top: int) -> list[tuple[Axes, Series, bool]]:
        result, cells = self.result, self.question.rank(self.result)
        best = [rows.head(top) for rows in ranking.by_instance(cells, result)]
        groups = self._groups(pandas.concat(best).query("problem == ''"), self.names)
        if not groups:
            raise InputError("none of these cells has a result to draw")
        points = [rows.iloc[0][self.names] for rows in groups]
        _, axes = grid_of(points, self.size)
        for ax, rows in zip(axes, groups, strict=True):
            own = {name: self._cell(x.iloc[0]) for name, x in _curves(rows, result).items()}
            self.question.draw(own, ax)
            if self.levels:
                self._add_bars(ax, own)
        has_time = "time" in result.dims
        return [(ax, point, has_time) for ax, point in zip(axes, points, strict=True)]

    def against(self, name: str, versus: str | None) -> list[tuple[Axes, Series, bool]]:
        result = self.result
        ranking.require_name(result, name)
        if (x := result[name].values).dtype.kind not in "if":
            raise InputError("--against needs a name with numbers: instances become panels")
        if versus:
            cells = ratios(result, versus)
            columns = [Panel(f"ratio to {cells.versus.iloc[0]}", "ratio", "stderr")]
        else:
            cells = self.question.cells(result)
            columns = [x.panel for x in self.question.table(result, cells) if x.panel]
        others, means = [other for other in self.names if other != name], columns[0].mean
        groups = [
            rows
            for rows in self._groups(cells, others)
            if (rows[name].notna() & rows[means].notna()).any()
        ]
        if not groups:
            raise InputError(f"none of these cells depends on {name}")
        panels = list(itertools.product(groups, columns))
        points = [rows.iloc[0][others] for rows, _ in panels]
        _, axes = grid_of(points, self.size, across=len(columns) * (len(columns) > 1))
        for ax, (rows, panel) in zip(axes, panels, strict=True):
            if len(x) > 1 and _is_geometric(x):
                log_scale(ax, "x")
            self._draw(ax, _curves(rows, result, name), name, panel, panel is columns[0])
            if panel.log:
                _scale_chances(ax, rows[panel.stderr])
        return [
            (ax, x, i % len(columns) == 0)
            for i, (ax, x) in enumerate(zip(axes, points, strict=True))
        ]

    def _draw(
        self, ax: Axes, lines: dict[str, DataFrame], name: str, panel: Panel, is_first: bool
    ) -> None:
        """Draw each policy's values against a name, with their bands, intervals and limit."""
        x, has_band = np.sort(self.result[name].values), is_first and bool(self.levels)
        for key, rows in lines.items():
            # A policy that ignores the name is level.
            is_level = rows[name].isna().all()
            rows = rows.iloc[[0] * len(x)] if is_level else rows.sort_values(name)
            at, mean = x if is_level else rows[name].to_numpy(), rows[panel.mean].to_numpy(float)
            stderr = rows[panel.stderr].to_numpy(float) if panel.stderr else np.zeros(len(at))
            # A chance that has no error is not to be trusted.
            mean, *edges = curves.with_errors(
                np.where(np.isnan(stderr) & panel.log, np.nan, mean), stderr
            )
            if has_band:
                edges = [
                    *np.transpose([self._quantiles(self._cell(x)) for _, x in rows.iterrows()])
                ]
            curves.curve(ax, key, at, mean, *edges)
            if panel.interval:
                ax.vlines(
                    at, *(rows[end] for end in panel.interval), color=style.colour_of(ax, key)
                )
        if panel.limit:
            ax.plot(at, rows[panel.limit], ":", color=style.INK, linewidth=1.2)
            ax.set_ylim(bottom=0)
        style.label(ax, name, panel.title + f"; band: {self._share} of runs" * has_band)

    def _add_bars(self, ax: Axes, cells: dict[str, Dataset]) -> None:
        """Draw each cell's quantiles as a bar, side by side past the horizon."""
        if "time" not in self.result.dims:
            raise InputError("these quantiles need a name to be drawn against: use --against")
        for place, (name, cell) in enumerate(cells.items(), 1):
            ends = [[int(cell.horizon), edge] for edge in self._quantiles(cell)]
            beside = offset_copy(ax.transData, ax.figure.figure, 1 + 4 * place, units="points")
            (bar,) = ax.plot(*np.transpose(ends), color=style.colour_of(ax, name), linewidth=2.5)
            bar.set(transform=beside, clip_on=False, solid_capstyle="butt")
        quantity = self.question.quantity(self.result)
        style.label(ax, y=f"mean {quantity}; bars: {self._share} of runs")

    def add_lines(
        self,
        ax: Axes,
        point: Series,
        against: str | None,
        bound: bool,
        lines: Sequence[str],
        level: float | None,
    ) -> None:
        """Draw the lower bound, the user's lines, and a line at any level that means parity."""
        result = self._cell(point.drop("policy", errors="ignore"), keep=against)
        x = result[against or "time"].sortby(against or "time")
        x = x if against else x[x > 0]
        values = dict(_variables(result, x, [*point.dropna().index, against]))

        def along(formula: str) -> np.ndarray:
            found = np.broadcast_to(parse(formula).evaluate(values, np), x.shape)
            return np.where(np.isfinite(found), found, np.nan)

        if level:
            ax.axhline(level, color=style.GREY, linewidth=0.8)
        elif name := result.attrs.get("line_at_one"):
            curves.bound(ax, x[[0, -1]], [1, 1], name)
        elif bound and "lower_bound" in values:
            curves.bound(ax, x, values["lower_bound"], "lower bound")
        elif bound and np.any(values.get("C", 0) > 0):
            whose = max(np.ravel(result.get("bound_name", "")))
            formula = _BOUNDS[self.question.quantity(self.result).partition(" / ")[2]]
            curves.bound(ax, x, along(formula), f"{whose} lower bound".strip())
        for line, dashes in zip(lines, _DASHES, strict=False):
            y = along(formula := line.rpartition(":")[2])
            # Some of the instances may have no constant C.
            if np.isnan(y).all() and "C" not in parse(formula).names:
                raise InputError(f"the line {quote(line)} has no value in this picture")
            ax.plot(x, y, label=line, color=style.INK, linestyle=dashes, linewidth=0.9)

    def _groups(self, cells: DataFrame, names: list[str]) -> list[DataFrame]:
        """Split cells into panels, in the order of the spec with the last name running fastest."""

        def place(rows: DataFrame) -> list[int]:
            index = self.result.indexes
            return [index[name].get_indexer([rows[name].iloc[0]])[0] for name in names]

        return sorted(ranking.split(cells, names), key=place) if len(cells) else []

    def _cell(self, row: Series, keep: str | None = None) -> Dataset:
        """Select a row's policy and point. A name that it ignores may have any of its values."""
        at = {
            name: self.result[name].values[0] if pandas.isna(row.get(name)) else row[name]
            for name in ("policy", *ranking.grid_names(self.result))
            if name != keep and (name != "policy" or name in row)
        }
        cell = self.result.sel(at)
        if keep or "time" not in cell.dims:
            return cell
        return cell.sel(time=slice(int(cell.t if ranking.has_times(self.result) else cell.horizon)))

    def _quantiles(self, cell: Dataset) -> np.ndarray:
        return cell.quantiles.sel(level=self.levels, method="nearest").values

    @property
    def _share(self) -> str:
        return f"{self.levels[1] - self.levels[0]:.0%}" if self.levels else ""


def _levels(result: Dataset, band: float | None) -> list[float]:
    """Return the two quantiles that hold a central share of the runs, or raise."""
    if band is None:
        return []
    if band not in _BANDS:
        raise InputError(f"a sweep keeps the quantiles for a band of 0.5 or 0.9, and not {band:g}")
    if "quantiles" not in result or result.quantiles.isnull().all():
        raise InputError("this result has no quantiles here: a sweep keeps them at the horizon")
    return [(1 - band) / 2, (1 + band) / 2]


def _curves(cells: DataFrame, result: Dataset, but: str = "") -> dict[str, DataFrame]:
    found = ranking.by_policy(cells, result, but)
    if len(found) > MOST_CURVES:
        raise InputError(f"that picture needs {len(found):,} curves: narrow it with --where")
    return found


def _variables(
    point: Dataset, x: DataArray, names: Sequence[object]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield what a line may read, each along x."""
    found = {"T": point.horizon, "t": x if x.name == "time" else point.get("t", point.horizon)}
    found |= {str(name): point[name] for name in names if name in point.coords and name != x.name}
    found |= {"t" if x.name == "time" else str(x.name): x}
    if "pulls" in point:
        found["K"] = point.pulls.notnull().any({*point.pulls.dims} & {"policy", "time"}).sum("arm")
    if "bound_constant" in point:
        found["C"] = point.bound_constant
    if "lower_bound" in point:
        found["lower_bound"] = point.lower_bound.min("policy")
    for name, value in found.items():
        if value.dtype.kind in "if":
            yield name, (value.sel({x.name: x}) if x.name in value.dims else value).values * 1.0


def _rescale(ax: Axes, which: str, scale: Scale | None) -> None:
    if scale == "log":
        points = np.concatenate([line.get_xydata() for line in style.named_lines(ax)])
        values = points[:, "xy".index(which)]
        if (values <= 0).any() if which == "x" else not (values > 0).any():
            raise InputError(f"a log scale for {which} needs positive values")
        log_scale(ax, which)
    elif scale:
        ax.set(**{f"{which}scale": scale})


def _scale_chances(ax: Axes, errors: Series) -> None:
    """Give chances a log scale, or say why there is none to draw."""
    if (errors > 0).any():
        ax.set_yscale("log")
        return
    cause = "no run can exceed this level" if errors.notna().all() else "too few runs exceed it"
    ax.text(0.5, 0.7, cause, ha="center", color=style.INK, transform=ax.transAxes)
    ax.set_yticks([0])


def _tick_each(axis: Axis, values: np.ndarray, scale: str) -> None:
    """Put a tick at each value, if they are few and stand clear of one another."""
    places = np.sort(np.log(values) if scale == "log" else values)
    if np.all(np.diff(places) >= np.ptp(places) / _MOST_TICKS):
        axis.set_ticks(values, [text.tick(x) for x in values])
        axis.set_ticks([], minor=True)


def _is_geometric(values: np.ndarray) -> bool:
    """Say whether values are more evenly spaced on a log scale than on a linear one."""

    def unevenness(values: np.ndarray) -> float:
        steps = np.diff(np.sort(values))
        return steps.max() / steps.min()

    return bool(values.min() > 0 and unevenness(np.log(values)) < unevenness(values))
