"""Maps over two names of a sweep's grid, in panels that share one colour bar."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, ListedColormap, LogNorm, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from pandas import DataFrame
from xarray import Dataset

from klx._checks import unknown
from klx._errors import InputError
from klx.plots import style
from klx.plots.canvas import grid_of, tidy
from klx.plots.maps import NO_VALUE, colour_bar
from klx.questions import Question, judged, question_of, ratios
from klx.results import ranking, text

_MOST_TICKS, _MOST_ROWS_OF_NUMBERS = 8, 12
# Inches: a cell that is at least so wide shows its value.
_CELL_FOR_A_NUMBER = 0.3
_ROUND_RATIOS = np.r_[1.01, 1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000]


def sweep_map(
    result: Dataset,
    *,
    panels: Sequence[str] = (),
    versus: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    size: tuple[float, float] | None = None,
    question: Question | None = None,
) -> Figure:
    """Draw a sweep's means over the two names in its grid that have the most values.

    There is a panel for each policy and each value of the other names. A mean within two standard
    errors of 0 is grey, and a cell with no result is blank.

    Args:
        result: A dataset from `klx.sweep`, `klx.load` or `klx.questions.select`.
        panels: Names to keep off the axes. The last runs across the figure.
        versus: A rival. The ratio to its regret is drawn, as by `ratio_map`.
        xlabel: The name of the horizontal axis.
        ylabel: The name of the vertical axis.
        title: A title over all the panels.
        size: The figure's (width, height) in inches.
        question: Your own question, if the result answers one.

    Returns:
        The figure.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,p", "policy": "ucb:c=c", "horizon": 20}
        >>> grid = {"c": [1, 2], "p": [0.3, 0.5, 0.7]}
        >>> ax, bar = sweep_map(klx.sweep(spec | {"engine": "exact", "grid": grid})).axes
        >>> print(ax.get_xlabel(), bar.get_ylabel())
        $p$ final regret
    """
    if len(axes := map_axes(result, panels)) < 2:
        raise InputError("a heat map needs a grid with several values of two names")
    x, y = axes[:2]
    others = [
        name for name in ("policy", *ranking.grid_names(result)) if name not in (x, y, *panels)
    ]
    names, result = [*others, *panels], ranking.apart(result, [x, y, *panels])
    if versus:
        lines = judged(ratios(result, versus))
        return ratio_map(
            lines, x, y, panels=names, xlabel=xlabel, ylabel=ylabel, title=title, size=size
        )
    question = question or question_of(result)
    cells = question.cells(result)
    mean = cells[question.quantity(result)]
    is_noise = abs(mean) <= 2 * cells.stderr
    shown = cells[[x, y, *names]].assign(**{"/value": mean, "/grey": is_noise})
    figure, mesh = _maps(shown, x, y, names, matplotlib.colormaps["viridis"], Normalize(), size)
    drawn = next(column.panel for column in question.table(result, cells) if column.panel)
    _finish(figure, mesh, drawn.title, xlabel or x, ylabel or y, title)
    return figure


def map_axes(result: Dataset, panels: Sequence[str]) -> list[str]:
    """Return the names that could be a map's axes, the one with the most values first."""
    names = [
        name
        for name in ranking.grid_names(result)
        if result.sizes[name] > 1 and result[name].dtype.kind in "if" and name not in panels
    ]
    return sorted(names, key=lambda name: (name == "t", -result.sizes[name]))


def ratio_map(
    lines: DataFrame,
    x: str,
    y: str,
    *,
    panels: Sequence[str] = ("horizon",),
    xlabel: str | None = None,
    ylabel: str | None = None,
    label: str | None = None,
    title: str | None = None,
    size: tuple[float, float] | None = None,
) -> Figure:
    """Draw the ratio to a rival's regret over two names: wins blue, losses red and ties grey.

    The colours are on a log scale, so that half the rival's regret is as deep as twice it.

    Args:
        lines: What `klx.questions.judged` returns.
        x: The column of `lines` that runs across each map.
        y: The column that runs up it.
        panels: The columns whose values make the panels. The last runs across the figure.
        xlabel: The name of the horizontal axis.
        ylabel: The name of the vertical axis.
        label: The name of the colour bar.
        title: A title over all the panels.
        size: The figure's (width, height) in inches.

    Returns:
        The figure.

    Examples:
        >>> found = {"gap": [0.1, 0.2], "ratio": [0.6, 1.01], "verdict": ["win", "tie"]}
        >>> lines = DataFrame(found | {"best": 0.5, "horizon": 100, "versus": "UCB"})
        >>> ax, bar = ratio_map(lines, "best", "gap").axes
        >>> print(*ax.collections[0].get_clim())
        0.5 2.0
    """
    for name in (x, y, *panels):
        if name not in lines:
            raise unknown("name", name, lines.columns)
    # With no white in the middle, the least win or loss still shows its side.
    shades = np.r_[np.linspace(0.04, 0.38, 128), np.linspace(0.62, 0.96, 128)]
    colours = ListedColormap(matplotlib.colormaps["RdBu_r"](shades))
    clear = lines.ratio[lines.verdict.isin(["win", "loss"]) & lines.ratio.between(1e-300, 1e300)]
    reach = np.exp(np.abs(np.log(clear.to_numpy())).max(initial=0)) if len(clear) else 2
    top = _ROUND_RATIOS[min(np.searchsorted(_ROUND_RATIOS, reach), len(_ROUND_RATIOS) - 1)]
    own = {"/value": lines.ratio, "/grey": lines.verdict == "tie"}
    shown = lines[[x, y, *panels]].assign(**own)
    figure, mesh = _maps(shown, x, y, panels, colours, LogNorm(1 / top, top), size)

    rivals = lines.versus.unique()
    rival = rivals[0] if len(rivals) == 1 else "the rival"
    _finish(figure, mesh, label or f"ratio to {rival}", xlabel or x, ylabel or y, title)
    middle = _ROUND_RATIOS[np.argmin(abs(np.log(_ROUND_RATIOS**2 / top)))]
    ticks = np.unique([1 / top, 1 / middle, 1, middle, top])
    bar = figure.axes[-1].yaxis
    bar.set_ticks(ticks, [f"{tick:.2g}" if tick < 1 else f"{tick:g}" for tick in ticks])
    bar.set_ticks([], minor=True)
    key = {"win": to_hex(colours(0.25)), "tie": NO_VALUE, "loss": to_hex(colours(0.75))}
    style.legend_below(figure, [Patch(color=c, label=name) for name, c in key.items()], len(key))
    return figure


def _maps(
    cells: DataFrame,
    x: str,
    y: str,
    panels: Sequence[str],
    colours: Colormap,
    norm: Normalize,
    size: tuple[float, float] | None,
) -> tuple[Figure, QuadMesh]:
    """Draw the column "/value" in cells of one size, which are grey where "/grey" is true."""
    # An instance that ignores a name has no map over it.
    cells = cells.dropna(subset=[x, y])
    groups = [rows for rows in ranking.split(cells, list(panels)) if rows["/value"].notna().any()]
    if not groups:
        raise InputError(f"none of these cells has a result that depends on both {x} and {y}")
    if cells.duplicated([x, y, *panels]).any():
        raise InputError("several lines share a place in the map: add a name to its panels")
    norm.autoscale_None(np.ma.masked_invalid(cells["/value"]))
    xs, ys = np.unique(cells[x]), np.unique(cells[y])
    figure, axes = grid_of([rows.iloc[0][list(panels)] for rows in groups], size, beside=0.8)
    # The first row is full, and labels take about a quarter of its width.
    across = sum(ax.get_position().y1 == axes[0].get_position().y1 for ax in axes)
    width = 0.75 * figure.get_figwidth() / across / len(xs)
    has_numbers = width > _CELL_FOR_A_NUMBER and len(ys) <= _MOST_ROWS_OF_NUMBERS
    for ax, rows in zip(axes, groups, strict=True):
        values, is_grey = np.full((len(ys), len(xs)), np.nan), np.zeros((len(ys), len(xs)), bool)
        at = np.searchsorted(ys, rows[y]), np.searchsorted(xs, rows[x])
        values[at], is_grey[at] = rows["/value"], rows["/grey"]
        edges = np.arange(len(xs) + 1) - 0.5, np.arange(len(ys) + 1) - 0.5
        ax.grid(False)
        coloured = np.ma.masked_array(
            np.clip(values, norm.vmin, norm.vmax), is_grey | np.isnan(values)
        )
        mesh = ax.pcolormesh(*edges, coloured, cmap=colours, norm=norm)
        ax.pcolormesh(
            *edges, np.ma.masked_array(is_grey, ~is_grey), cmap=ListedColormap([NO_VALUE])
        )
        for j, i in np.argwhere(~np.isnan(values) & has_numbers):
            is_dark = not is_grey[j, i] and np.dot(colours(norm(coloured[j, i])), [3, 6, 1, 0]) < 5
            ink = "white" if is_dark else style.INK
            ax.text(i, j, text.brief(values[j, i]), color=ink, ha="center", va="center", fontsize=7)
        for axis, ticks in ((ax.xaxis, xs), (ax.yaxis, ys)):
            places = np.arange(len(ticks))[:: -(-len(ticks) // _MOST_TICKS)]
            axis.set_ticks(places, [text.tick(tick) for tick in ticks[places]])
    return figure, mesh


def _finish(figure: Figure, mesh: QuadMesh, label: str, x: str, y: str, title: str | None) -> None:
    axes = figure.axes
    for ax in axes:
        style.label(ax, x, y)
    tidy(axes, title)
    colour_bar(mesh, axes, label)
