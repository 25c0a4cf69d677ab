"""Make a figure in the house style, and save it."""

import io
import os
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation

from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.plots.style import FONT_SIZE, RESIZABLE, SIZE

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
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set(color="#444444", linewidth=0.7)
        ax.tick_params(which="both", labelsize=FONT_SIZE - 1, color="#444444", width=0.6)
        ax.grid(color="#E8E8E8", linewidth=0.6)
        ax.set_axisbelow(True)
    return figure, axes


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
