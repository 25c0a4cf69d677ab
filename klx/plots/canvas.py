"""Make a figure in the house style, and save it."""

import io
import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation, LogLocator
from pandas import Series

from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.plots.style import FONT_SIZE, RESIZABLE, SIZE, label, write
from klx.results import ranking

MOST_PANELS = 20
# Inches, for each of several panels.
_PANEL = 2.7, 2.3

# With no date inside, the same picture is the same file.
_METADATA: dict[str, dict[str, None]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


class _NotebookFigure(Figure):
    """A figure that a notebook can show though pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return _render(self, "png", dpi=110)


class _LogTicks(LogFormatterSciNotation):
    def __call__(self, x: float, pos: int | None = None) -> str:
        text = super().__call__(x, pos)
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        return f"{x:g}" if text and low > 1e-3 and high < min(100 * low, 1e4) else text


class _LogPlaces(LogLocator):
    def nonsingular(self, vmin: float, vmax: float) -> tuple[float, float]:
        # Rounding gives a lone point a width, which matplotlib would stretch over the whole axis.
        is_lone = vmin > 0 and math.isclose(vmin, vmax)
        return (vmin / 2, vmax * 2) if is_lone else super().nonsingular(vmin, vmax)


def panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Make a figure and its axes, as `plt.subplots` does, in klx's style and with no window.

    Args:
        rows: the number of rows of panels.
        columns: the number of columns of panels.
        size: the figure's (width, height) in inches. Unless given, it grows with the panels.
        **options: keywords for `Figure.subplots`, such as `sharey`.

    Returns:
        The figure, and its axes. Several axes come as an array of shape (rows, columns), without
            any dimension of length 1.

    Examples:
        >>> figure, (left, right) = panels(1, 2, size=(7, 3), sharey=True)
        >>> print(figure.get_size_inches())
        [7. 3.]
    """
    figure = _NotebookFigure(size or (2.6 + 3.4 * columns, 1.4 + 2.5 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    _dress(figure)
    return figure, axes


def _dress(figure: Figure) -> None:
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set(color="#444444", linewidth=0.7)
        ax.tick_params(which="both", labelsize=FONT_SIZE - 1, color="#444444", width=0.6)
        ax.grid(color="#E8E8E8", linewidth=0.6)
        ax.set_axisbelow(True)


def grid_of(
    points: Sequence[Series], size: tuple[float, float] | None, across: int = 0, beside: float = 0
) -> tuple[Figure, list[Axes]]:
    """Make a titled panel for each point, in full rows if the count allows, and else centred.

    The values that all the points share are the title of the figure.

    Args:
        points: Each panel's values of some names.
        size: The figure's inches; by default they grow with the panels.
        across: The panels in a row; by default, the values of the last name, if those are few.
        beside: Inches to add for a colour bar.
    """
    count, names = len(points), list(points[0].index)
    varying = [x for x in names if len({ranking.place(point, [x]) for point in points}) > 1]
    if count > MOST_PANELS:
        raise InputError(
            f"that picture needs {count:,} panels, and the limit is {MOST_PANELS}: "
            f"narrow it with --where {varying[-1] if varying else 'NAME'}=VALUE"
        )
    groups = itertools.groupby(ranking.place(point, varying[:-1]) for point in points)
    lengths = {len(list(group)) for _, group in groups}
    if not across and len(varying) > 1 and len(lengths) == 1 and 1 < max(lengths) <= 5:
        across = max(lengths)
    full = (n for n in (3, 4, 2, 5) if count % n == 0 and count // n <= 5)
    across = across or (min(count, 3) if count in (1, 5) else 2 if count == 4 else next(full, 4))
    rows = -(-count // across)
    inches = (_PANEL[0] * across + 0.6 + beside, _PANEL[1] * rows + 0.7) if count > 1 else SIZE
    figure = _NotebookFigure(size or inches, layout="constrained")
    # A short last row is centred, which takes columns of half a panel.
    span = 2 if count % across else 1
    grid = figure.add_gridspec(rows, span * across)
    for index, point in enumerate(points):
        row, column = divmod(index, across)
        start = span * column + (-count % across) * (row == rows - 1)
        ax = figure.add_subplot(grid[row, start : start + span])
        label(ax, title=ranking.place(point, varying or names))
    if varying:
        _title(figure, ranking.place(points[0], [name for name in names if name not in varying]))
    _dress(figure)
    return figure, figure.axes


def tidy(axes: Sequence[Axes], title: str | None) -> Figure:
    """Title the panels' figure, and keep a name that all their axes share only at its edge."""
    figure = axes[0].figure.figure
    places = [place for ax in axes if (place := ax.get_subplotspec())]
    rows = [-1] + [place.rowspan.start for place in places]
    if len({ax.get_ylabel() for ax in axes}) == 1:
        for ax, (before, row) in zip(axes, itertools.pairwise(rows), strict=True):
            ax.yaxis.label.set_visible(row != before)
    if len({ax.get_xlabel() for ax in axes}) == 1 and len(places[0].colspan) == 1:
        for ax, place in zip(axes, places, strict=True):
            ax.xaxis.label.set_visible(place.is_last_row())
    _title(figure, title)
    return figure


def _title(figure: Figure, title: str | None) -> None:
    if title:
        write(figure.suptitle("", fontsize=FONT_SIZE + 1), title, int(12 * figure.get_figwidth()))


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the axes, or else those of a new figure, which may grow to fit its names."""
    if ax is None:
        figure, ax = panels(size=SIZE)
        figure.set_gid(RESIZABLE)
    return ax


def log_scale(ax: Axes, which: str) -> None:
    """Make axis "x" or "y" logarithmic. Over a short range, its ticks read 2, not 2 × 10⁰."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_locator(_LogPlaces())
    axis.set_major_formatter(_LogTicks())
    axis.set_minor_formatter(_LogTicks())


def save(picture: Figure | Axes, path: str | os.PathLike[str]) -> None:
    """Write a picture to a file, as PNG, PDF or SVG.

    The file holds no date, so the same picture always gives the same file.

    Args:
        picture: a figure, or any of its axes.
        path: the file to write. It ends in .png, .pdf or .svg, which chooses the format.

    Examples:
        >>> import tempfile
        >>> figure, ax = panels(size=(2, 1))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(ax, f"{folder}/empty.svg")
        ...     os.listdir(folder)
        ['empty.svg']
    """
    path = as_path(path)
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _METADATA:
        raise InputError(f"{path.name!r} must end in .png, .pdf or .svg")
    write_atomically(path, _render(picture.figure.figure, kind, dpi=200))  # type: ignore[arg-type]


def _render(figure: Figure, kind: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    # Publishers refuse matplotlib's default Type 3 fonts.
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "klx"}):
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=_METADATA[kind])
    return buffer.getvalue()
