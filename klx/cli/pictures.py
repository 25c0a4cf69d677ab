"""The pictures of `klx show`."""

import dataclasses
import itertools
import math
from pathlib import Path

import numpy as np
import pandas
import xarray
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from klx import plots
from klx._errors import InputError
from klx.plots.curves import bound
from klx.plots.inputs import MOST_CURVES
from klx.plots.style import INK, colour_of, label, legend_below, named_lines, pattern_of
from klx.questions.base import Panel, Question
from klx.results.ranking import by_instance, by_policy, grid_names, instances_ignoring, place, split

MOST_PANELS = 12
_MOST_TICKS = 8
# Inches.
_LEGEND_COLUMN = 1.9


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Draws a result, as its question says. Cells are rows of its ranking."""

    result: xarray.Dataset
    question: Question

    def curves(self, cells: pandas.DataFrame, path: Path) -> None:
        """Draw cells against time, in a panel for each instance."""
        result = self.result
        groups = by_instance(cells[cells.problem == ""], result)
        figure, axes = _make_axes(len(groups), self._varying("instance"))
        for ax, rows in zip(axes, groups, strict=True):
            own = {name: self._cell(x.iloc[0]) for name, x in by_policy(rows, result).items()}
            self.question.draw(own, ax)
            label(ax, title=place(rows.iloc[0], grid_names(result, "instance")))
        self._save(figure, axes if "time" in result.dims else [], path)

    def against(self, name: str, cells: pandas.DataFrame, path: Path) -> None:
        """Draw the final values against a name, in a panel for each instance on which it acts."""
        result, x = self.result, self.result[name].values
        others = [other for other in grid_names(result, "instance") if other != name]
        quantity = self.question.quantity(result)
        groups = [
            rows
            for rows in split(cells, others)
            if (rows[name].notna() & rows[quantity].notna()).any()
        ]
        if not groups:
            raise InputError(f"none of these cells depends on {name}")
        columns = self._panels(cells)
        varying = [other for other in self._varying("instance") if other != name]
        figure, axes = _make_axes(len(groups) * len(columns), varying)
        panels = itertools.product(groups, columns)
        for ax, (rows, panel) in zip(axes, panels, strict=True):
            lines = by_policy(rows, result, name)
            if len(lines) > MOST_CURVES:
                raise InputError(
                    f"that picture needs {len(lines):,} curves: narrow it with --where"
                )
            curves = {key: _line(own, name, x, panel) for key, own in lines.items()}
            log_x = len(x) > 1 and _is_geometric(x)
            plots.lines(x, curves, xlabel=name, ylabel=panel.title, log_x=log_x, ax=ax)
            if panel.log:
                _scale_chances(ax, rows[panel.stderr])
            _add_intervals(ax, lines, name, x, panel)
            _tick_each(ax.xaxis, x)
            label(ax, title=place(rows.iloc[0], others))
        self._save(figure, axes[:: len(columns)], path)

    def _panels(self, cells: pandas.DataFrame) -> list[Panel]:
        return [column.panel for column in self.question.table(self.result, cells) if column.panel]

    def grid(self, cells: pandas.DataFrame, path: Path) -> None:
        """Draw the final values over the grid: lines over one name, and heat maps over more."""
        result = self.result
        numeric = [name for name in self._varying() if result[name].dtype.kind in "if"]
        names = sorted(numeric, key=lambda name: -result.sizes[name])
        if not names:
            raise InputError("a heat map needs a grid with several values: --plot draws the curves")
        if len(names) == 1:
            self.against(names[0], cells, path)
            return
        across, up, *_ = names
        others = [name for name in self._varying() if name not in (across, up)]
        ignoring = {x for name in (across, up) for x in instances_ignoring(result, name)}
        if ignoring and (kept := [x for x in result.instance.values if x not in ignoring]):
            result = result.sel(instance=kept)
        mean, stderr = self.question.ranked_by(result)
        # A value that cannot be told from 0 is left grey.
        clear = mean.where(~(abs(mean) <= 2 * stderr))
        clear = clear.squeeze([x for x in grid_names(result) if x not in self._varying()])
        x, y, dims = result[across].values, result[up].values, ["policy", *others]
        figure, axes = _make_axes(
            math.prod(result.sizes[dim] for dim in dims), others[::-1] or names
        )
        slices = itertools.product(*(result[dim].values for dim in dims))
        title, log_x, log_y = self._panels(cells)[0].title, _is_geometric(x), _is_geometric(y)
        for ax, values in zip(axes, slices, strict=True):
            at = dict(zip(dims, values, strict=True))
            z = clear.sel(at).transpose(up, across).values
            plots.heat_map(x, y, z, label=title, log_x=log_x, log_y=log_y, ax=ax)
            # One colour scale, so that the panels can be compared.
            ax.collections[0].set_clim(float(mean.min()), float(mean.max()))
            _tick_each(ax.xaxis, x)
            _tick_each(ax.yaxis, y)
            label(ax, across, up, place(pandas.Series(at), dims))
        plots.save(figure, path)

    def _varying(self, sets: str | None = None) -> list[str]:
        return [name for name in grid_names(self.result, sets) if self.result.sizes[name] > 1]

    def _cell(self, row: pandas.Series) -> xarray.Dataset:
        # A cell that ignores a name is the same at all of its values.
        at = {
            name: self.result[name].values[0] if pandas.isna(row[name]) else row[name]
            for name in grid_names(self.result)
        }
        cell = self.result.sel({"policy": row.policy, **at})
        return cell.sel(time=slice(row.horizon)) if "time" in cell.dims else cell

    def _save(self, figure: Figure, of_means: list[Axes], path: Path) -> None:
        """Mark any bound by which the means were divided, and give the panels one legend."""
        if name := self.result.attrs.get("line_at_one"):
            for ax in of_means:
                bound(ax, np.asarray(ax.lines[0].get_xdata())[[0, -1]], [1, 1], name)
        drawn = [line for ax in figure.axes for line in named_lines(ax)]
        lines = {(line.get_label(), pattern_of(line)): line for line in drawn}
        for ax in figure.axes:
            if own := ax.get_legend():
                own.remove()
        legend_below(figure, list(lines.values()), int(figure.get_figwidth() / _LEGEND_COLUMN))
        plots.save(figure, path)


def _make_axes(count: int, names: list[str]) -> tuple[Figure, list[Axes]]:
    """Return a figure of so many panels, or raise and suggest narrowing the first of `names`."""
    if count > MOST_PANELS:
        raise InputError(
            f"that picture needs {count:,} panels, and the limit is {MOST_PANELS}: "
            f"narrow it with --where {names[0] if names else 'NAME'}=VALUE"
        )
    columns = min(count, 2 if count <= 4 else 3)
    rows = math.ceil(count / columns)
    figure, axes = plots.panels(rows, columns, (1.8 + 4.2 * columns, 3.6 * rows), squeeze=False)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def _along(rows: pandas.DataFrame, name: str, x: np.ndarray, *columns: str) -> list[np.ndarray]:
    """Return a policy's values in these columns at each x; level, if it ignores the name."""
    rows = rows.iloc[[0] * len(x)] if rows[name].isna().all() else rows.set_index(name).reindex(x)
    return [rows[column].to_numpy(float) for column in columns]


def _line(
    rows: pandas.DataFrame, name: str, x: np.ndarray, panel: Panel
) -> tuple[ArrayLike, ArrayLike]:
    """Return a policy's means and errors at each x."""
    if not panel.stderr:
        return _along(rows, name, x, panel.mean)[0], 0.0
    mean, stderr = _along(rows, name, x, panel.mean, panel.stderr)
    # A chance that has no error is not to be trusted.
    return np.where(np.isnan(stderr) & panel.log, np.nan, mean), stderr


def _scale_chances(ax: Axes, errors: pandas.Series) -> None:
    """Give chances a log scale, or say why there is none to draw."""
    if (errors > 0).any():
        ax.set_yscale("log")
        return
    cause = "no run can exceed this level" if errors.notna().all() else "too few runs exceed it"
    ax.text(0.5, 0.7, cause, ha="center", color=INK, transform=ax.transAxes)
    ax.set_yticks([0])


def _add_intervals(
    ax: Axes, lines: dict[str, pandas.DataFrame], name: str, x: np.ndarray, panel: Panel
) -> None:
    """Draw the interval of each value, and the limit on it."""
    for key, rows in lines.items() if panel.interval else ():
        low, high = _along(rows, name, x, *panel.interval or ())
        ax.vlines(x, low, high, color=colour_of(ax, key))
    if panel.limit:
        (limit,), order = _along(next(iter(lines.values())), name, x, panel.limit), np.argsort(x)
        ax.plot(x[order], limit[order], ":", color=INK, linewidth=1.2)
        ax.set_ylim(bottom=0)


def _tick_each(axis: Axis, values: np.ndarray) -> None:
    if len(values) <= _MOST_TICKS:
        axis.set_ticks(values, [f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}" for x in values])
        axis.set_ticks([], minor=True)


def _is_geometric(values: np.ndarray) -> bool:
    """Say whether values are more evenly spaced on a log scale than on a linear one."""

    def unevenness(values: np.ndarray) -> float:
        steps = np.diff(np.sort(values))
        return steps.max() / steps.min()

    return bool(values.min() > 0 and unevenness(np.log(values)) < unevenness(values))
