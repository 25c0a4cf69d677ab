"""The pictures of `klx show`."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import xarray
from numpy.typing import ArrayLike

from klx import plots
from klx._errors import InputError
from klx.plots.curves import bound
from klx.plots.inputs import MOST_CURVES
from klx.plots.style import INK, colour_of, label, legend, legend_below, named_lines
from klx.questions.base import Panel, Question
from klx.results.ranking import (
    by_instance,
    by_policy,
    grid_names,
    instances_ignoring,
    place,
    split,
)

MOST_PANELS = 12
_MOST_TICKS = 8


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Draws a result, as its question says. Cells are rows of its ranking."""

    result: xarray.Dataset
    question: Question

    def curves(self, cells: pandas.DataFrame, path: Path) -> None:
        """Draw cells against time, in a panel for each instance."""
        result = self.result
        groups = by_instance(cells[cells.problem == ""], result)
        figure, axes = _panels(len(groups), self._varying("instance"))
        for ax, rows in zip(axes, groups, strict=True):
            own = {name: self._cell(x.iloc[0]) for name, x in by_policy(rows, result).items()}
            self.question.draw(own, ax)
            label(ax, title=place(rows.iloc[0], grid_names(result, "instance")))
        self._save(figure, axes, axes if "time" in result.dims else [], path)

    def against(self, name: str, cells: pandas.DataFrame, path: Path) -> None:
        """Draw final regret against a name, in a panel for each instance on which it acts."""
        result, x = self.result, self.result[name].values
        others = [other for other in grid_names(result, "instance") if other != name]
        groups = [
            rows
            for rows in split(cells, others)
            if (rows[name].notna() & rows[self.quantity].notna()).any()
        ]
        if not groups:
            raise InputError(f"none of these cells depends on {name}")
        columns = self._panels(cells)
        varying = [other for other in self._varying("instance") if other != name]
        figure, axes = _panels(len(groups) * len(columns), varying)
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
        self._save(figure, axes, axes[:: len(columns)], path)

    @property
    def quantity(self) -> str:
        return self.question.quantity(self.result)

    def _panels(self, cells: pandas.DataFrame) -> list[Panel]:
        return [column.panel for column in self.question.table(self.result, cells) if column.panel]

    def grid(self, cells: pandas.DataFrame, path: Path) -> None:
        """Draw final regret over the grid: lines over one name, and heat maps over two or more."""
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
        regret = mean.where(~(abs(mean) <= 2 * stderr))
        regret = regret.squeeze([x for x in grid_names(result) if x not in self._varying()])
        x, y, dims = result[across].values, result[up].values, ["policy", *others]
        figure, axes = _panels(math.prod(result.sizes[dim] for dim in dims), others[::-1] or names)
        slices = itertools.product(*(result[dim].values for dim in dims))
        looks: Any = {"xlabel": across, "ylabel": up, "label": self._panels(cells)[0].title}
        looks |= {"log_x": _is_geometric(x), "log_y": _is_geometric(y)}
        for ax, values in zip(axes, slices, strict=True):
            at = dict(zip(dims, values, strict=True))
            plots.heat_map(x, y, regret.sel(at).transpose(up, across).values, ax=ax, **looks)
            # One colour scale, so that the panels can be compared.
            ax.collections[0].set_clim(mean.min(), mean.max())
            _tick_each(ax.xaxis, x)
            _tick_each(ax.yaxis, y)
            label(ax, title=place(pandas.Series(at), dims))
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

    def _save(self, figure: Any, axes: list[Any], of_means: list[Any], path: Path) -> None:
        """Add any bound, and give one legend to panels that have the same lines."""
        for ax in of_means if self.quantity.endswith("lower bound") else ():
            bound(
                ax,
                ax.lines[0].get_xdata()[[0, -1]],
                [1, 1],
                "lower bound" + ", as T grows" * ("regret" in self.quantity),
            )
            legend(ax)
        looks = {
            tuple((x.get_label(), x.get_linestyle(), x.get_marker()) for x in named_lines(ax))
            for ax in axes
        }
        if len(looks) == 1:
            for ax in axes:
                ax.get_legend().remove()
            lines, (width, height) = named_lines(axes[0]), figure.get_size_inches()
            columns = min(int(width / 1.9), len(lines))
            figure.set_size_inches(width, height + 0.18 * math.ceil(len(lines) / columns))
            legend_below(figure, lines, columns)
        plots.save(figure, path)


def _panels(count: int, names: list[str]) -> tuple[Any, list[Any]]:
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
    """A policy's values in these columns at each x. They are level if it ignores the name."""
    rows = rows.iloc[[0] * len(x)] if rows[name].isna().all() else rows.set_index(name).reindex(x)
    return [rows[column].to_numpy(float) for column in columns]


def _line(
    rows: pandas.DataFrame, name: str, x: np.ndarray, panel: Panel
) -> tuple[ArrayLike, ArrayLike]:
    """A policy's means and errors at each x."""
    if not panel.stderr:
        return _along(rows, name, x, panel.mean)[0], 0.0
    mean, stderr = _along(rows, name, x, panel.mean, panel.stderr)
    # A chance that has no error is not to be trusted.
    return np.where(np.isnan(stderr) & panel.log, np.nan, mean), stderr


def _scale_chances(ax: Any, errors: pandas.Series) -> None:
    """Give chances a log scale, or say why there is none to draw."""
    if (errors > 0).any():
        ax.set_yscale("log")
        return
    cause = "no run can exceed this level" if errors.notna().all() else "too few runs exceed it"
    ax.text(0.5, 0.7, cause, ha="center", color=INK, transform=ax.transAxes)
    ax.set_yticks([0])


def _add_intervals(ax: Any, lines: dict[str, Any], name: str, x: np.ndarray, panel: Panel) -> None:
    """Draw the interval of each value, and the limit on it."""
    for key, rows in lines.items() if panel.interval else ():
        ax.vlines(x, *_along(rows, name, x, *panel.interval or ()), color=colour_of(ax, key))
    if panel.limit:
        (limit,), order = _along(next(iter(lines.values())), name, x, panel.limit), np.argsort(x)
        ax.plot(x[order], limit[order], ":", color=INK, linewidth=1.2)
        ax.set_ylim(bottom=0)


def _tick_each(axis: Any, values: np.ndarray) -> None:
    if len(values) <= _MOST_TICKS:
        axis.set_ticks(values, [f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}" for x in values])
        axis.set_ticks([], minor=True)


def _is_geometric(values: np.ndarray) -> bool:
    """Say whether values are more evenly spaced on a log scale than on a linear one."""

    def unevenness(values: np.ndarray) -> float:
        steps = np.diff(np.sort(values))
        return steps.max() / steps.min()

    return bool(values.min() > 0 and unevenness(np.log(values)) < unevenness(values))
