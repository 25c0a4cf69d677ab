"""Heat maps, and the sensitivity map as one."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize, SymLogNorm
from numpy.typing import ArrayLike

import klx
from klx._errors import InputError
from klx.plots import style
from klx.plots.canvas import axes_or_new, log_scale

NO_VALUE = "#C8C8C8"
_MOST_TICKS = 7


def heat_map(
    x: ArrayLike,
    y: ArrayLike,
    z: ArrayLike,
    *,
    xlabel: str = "",
    ylabel: str = "",
    label: str = "",
    centred: bool = False,
    log_x: bool = False,
    log_y: bool = False,
    log_z: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw z[j, i] as a coloured cell at (x[i], y[j]), beside a colour bar.

    Args:
        x: (columns,), the cells' centres; or (columns + 1,), their edges.
        y: (rows,), the cells' centres; or (rows + 1,), their edges.
        z: (rows, columns), the values. NaN is drawn grey.
        xlabel: the name of the horizontal axis.
        ylabel: the name of the vertical axis.
        label: the name of the colour bar.
        centred: whether zero is white, with blue below it and red above it.
        log_x: whether the horizontal axis is logarithmic.
        log_y: whether the vertical axis is logarithmic.
        log_z: whether the colours are logarithmic. They are so on both sides of zero, over the
            three factors of ten below the largest size.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        Centred colours reach as far below zero as above it.

        >>> ax = heat_map([1, 2, 4], [0.1, 0.2], [[-1, 0, 1], [2, 3, 4]], centred=True, log_x=True)
        >>> print(*ax.collections[0].get_clim())
        -4.0 4.0
    """
    values = np.ma.masked_invalid(np.asarray(z, float))
    if values.ndim != 2 or not values.size:
        raise InputError(f"z needs a row for each y and a column for each x, not {values.shape}")
    x_edges, columns = _edges(x, values.shape[1], log_x, "x")
    y_edges, rows = _edges(y, values.shape[0], log_y, "y")
    ax = axes_or_new(ax)
    ax.grid(False)
    for which in "x" * log_x + "y" * log_y:
        log_scale(ax, which)
    mesh = ax.pcolormesh(
        x_edges,
        y_edges,
        values[np.ix_(rows, columns)],
        cmap=matplotlib.colormaps["RdBu_r" if centred else "viridis"].with_extremes(bad=NO_VALUE),
        norm=_norm(values.compressed(), centred, log_z),
        rasterized=True,
    )
    colour_bar(mesh, [ax], label)
    style.label(ax, xlabel, ylabel)
    return ax


def colour_bar(mesh: QuadMesh, axes: list[Axes], label: str) -> None:
    """Put one colour bar beside some panels."""
    rows = len({ax.get_position().y0 for ax in axes})
    bar = axes[0].figure.colorbar(mesh, ax=axes, pad=0.02, aspect=20 * rows)
    bar.ax.tick_params(labelsize=style.FONT_SIZE - 1)
    bar.ax.spines[:].set_visible(False)
    style.label(bar.ax, y=label)


def _edges(places: ArrayLike, cells: int, log: bool, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells' edges, rising, and the order that the cells then come in."""
    places = np.asarray(places, float)
    if places.shape not in ((cells,), (cells + 1,)):
        raise InputError(
            f"z has {cells} cells along {name}, and {name} has shape {places.shape}: "
            "z needs a row for each y and a column for each x"
        )
    if not np.isfinite(places).all() or (log and places.min() <= 0):
        raise InputError(f"{name} must be finite{', and positive on a log scale' * log}")
    if len(places) > cells:
        return places, np.arange(cells)
    order = np.argsort(places)
    centres = np.log(places[order]) if log else places[order]
    ends = np.diff(centres)[[0, -1]] if cells > 1 else np.full(2, abs(centres[0]) or 1)
    padded = np.r_[centres[0] - ends[0], centres, centres[-1] + ends[1]]
    edges = (padded[:-1] + padded[1:]) / 2
    return np.exp(edges) if log else edges, order


def _norm(values: np.ndarray, centred: bool, log: bool) -> Normalize:
    largest = np.abs(values).max(initial=0) or 1.0
    low, high = (-largest, largest) if centred else (None, None)
    if not log:
        return Normalize(low, high)
    # A power of ten, so that the bar's least ticks stand clear of its zero.
    return SymLogNorm(10 ** np.ceil(np.log10(largest) - 3), vmin=low, vmax=high)


def sensitivity_map(result: "klx.sensitivity.SensitivityMap", *, ax: Axes | None = None) -> Axes:
    """Draw a sensitivity map: red where more exploration adds regret, and blue where it saves some.

    The map S(t, n) is the slope of regret in log g(t, n), where g is the exploration function, t
    the rounds played and n an arm's pulls. Cells are drawn at one size, so that equal areas of
    colour count equally; the ticks give their edges. A cell that is within two standard errors
    of zero is only noise, so it is grey, with a dot. Grey cells with no dot are out of reach: no
    arm has so many pulls so early.

    Args:
        result: what `klx.sensitivity.sensitivity_map` returns. If it failed its check against
            paired runs, the title says so.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        A real map takes many runs, so this one is written by hand. Of its four cells, one is out
        of reach, and one is too close to zero to tell its sign.

        >>> from types import SimpleNamespace
        >>> cells = SimpleNamespace(
        ...     times=np.array([2, 10, 50]),
        ...     counts=np.array([1, 20, 49]),
        ...     values=np.array([[-0.8, 0.0], [0.1, 1.5]]),
        ...     stderr=np.full((2, 2), 0.1),
        ...     trusted=True,
        ... )
        >>> colours, dots = sensitivity_map(cells).collections
        >>> print(colours.get_array().count(), len(dots.get_offsets()))
        2 1
    """
    times, counts = result.times, result.counts
    reachable = counts[:-1, None] < times[1:] - times[0] + 1
    is_noise = (abs(result.values) <= 2 * result.stderr).T
    ax = heat_map(
        np.arange(len(times)),
        np.arange(len(counts)),
        np.where(reachable & ~is_noise, result.values.T, np.nan),
        xlabel="t, rounds played",
        ylabel="n, the arm's pulls",
        label="slope of regret in log g, by cell",
        centred=True,
        ax=ax,
    )
    rows, columns = np.nonzero(reachable & is_noise)
    ax.scatter(columns + 0.5, rows + 0.5, s=5, color=style.INK, linewidths=0)
    for axis, edges in ((ax.xaxis, times), (ax.yaxis, counts)):
        shown = np.arange(len(edges))[:: -int(np.ceil(len(edges) / _MOST_TICKS))]
        axis.set_ticks(shown, [f"{edge:,}" for edge in edges[shown]])
    if not result.trusted:
        style.label(ax, title="Not to be trusted: this map failed its check against paired runs")
    return ax
