"""The chance of a large regret, and the share of runs that have not yet stopped."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from xarray import Dataset

from klx._errors import InputError
from klx.plots.canvas import axes_or_new, log_scale
from klx.plots.curves import bound, curve, with_errors
from klx.plots.inputs import by_name
from klx.plots.style import colour_of, free_style, label, legend
from klx.tails import Tail


class Stopped(Protocol):
    """Each run's draws, and whether it reached the cap, as `klx.identify` gives them."""

    draws: ArrayLike
    capped: ArrayLike


def tail(
    results: Mapping[str, Tail | Dataset] | Tail | Dataset,
    *,
    exponent: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the chance that regret exceeds each level, on log scales, with two standard errors.

    A chance that rests on too few runs to have an error is left out.

    Args:
        results: a dict of names and results of `klx.tail`, one result, or the dataset of a sweep of
            tails at one point of its grid.
        exponent: the E of `klx.theory.tail_exponent`. A dotted line of slope -E is drawn through
            each curve's last point. A dataset has its own exponents.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> import klx
        >>> chances = np.array([1e-2, 1e-4])
        >>> found = klx.Tail(np.array([10, 100]), chances, chances / 20, np.full(2, 400), 5.0, 0.1)
        >>> print(tail({"mine": found}, exponent=1).lines[1].get_ydata()[[0, -1]])
        [0.001  0.0001]
    """
    points = {name: _known(x) for name, x in by_name(results).items()}
    if not any(rows.size for rows, _ in points.values()):
        raise InputError("no level has a chance above 0 with an error, so there is nothing to draw")
    ax, slopes = axes_or_new(ax), []
    for name, ((above, chance, stderr), own) in points.items():
        curve(ax, name, above, *with_errors(chance, stderr))
        ax.scatter(above, chance, s=14, color=colour_of(ax, name), zorder=3)
        own = own if exponent is None else exponent
        if len(above) > 1 and np.isfinite(own):
            levels = np.geomspace(above[0], above[-1])
            line = chance[-1] * (levels / above[-1]) ** -own
            ax.plot(levels, line, ":", color=colour_of(ax, name), linewidth=1.2)
            slopes.append(own)
    if slopes:
        bound(ax, [], [], "the slope as T grows")
    for which in "xy":
        log_scale(ax, which)
    label(ax, "level of regret", "chance that regret exceeds it")
    legend(ax)
    return ax


def _known(found: Tail | Dataset) -> tuple[np.ndarray, float]:
    """Return the rising levels, chances and errors that can be drawn, and the tail's exponent."""
    if isinstance(found, Dataset):
        stderr, exponent = found.chance_stderr.values, float(found.tail_exponent)
    else:
        stderr, exponent = found.stderr, np.nan
    above, chance, stderr = rows = np.array([found.above, found.chance, stderr], float)
    rows = rows[:, (above > 0) & (chance > 0) & np.isfinite(stderr)]
    return rows[:, np.argsort(rows[0])], exponent


def stopping_times(
    results: Mapping[str, Stopped | Dataset] | Stopped | Dataset,
    *,
    lower_bound: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of the runs that are still drawing, against the draws on a log scale.

    Args:
        results: a dict of names and results of `klx.identify`, one result, or the dataset of a
            sweep of methods at one point of its grid.
        lower_bound: the least mean number of draws, to mark. A dataset has its own.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> from types import SimpleNamespace
        >>> found = SimpleNamespace(draws=np.array([10, 20, 40, 80]), capped=np.arange(4) == 3)
        >>> print(stopping_times(found).lines[0].get_ydata())
        [1.   0.75 0.5  0.25 0.25]
    """
    named, ax, laws = by_name(results), axes_or_new(ax), {}
    for name, x in named.items():
        if isinstance(x, Dataset):
            draws, counts = np.sqrt(x.bin_low * x.bin_high).values, x.histogram.values
            lower_bound = lower_bound or (float(x.lower_bound) if x.lower_bound > 0 else None)
        else:
            draws, counts = np.unique(x.draws, return_counts=True)
        laws[name] = draws[counts > 0], counts[counts > 0], np.sum(np.asarray(x.capped))
    start = 0.7 * min((draws[0] for draws, *_ in laws.values() if len(draws)), default=1)
    for name, (draws, counts, capped) in laws.items():
        left = np.maximum(counts.sum() - counts.cumsum(), capped)
        shares, look = np.r_[1, left / counts.sum()], free_style(ax, name)
        steps = np.r_[start, draws], shares[: len(draws) + 1]
        ax.step(*steps, where="post", label=name, linewidth=1.6, markevery=0.15, **look)
    if lower_bound:
        bound(ax, [lower_bound] * 2, [0, 1], "lower bound on the mean")
    log_scale(ax, "x")
    label(ax, "draws", "share of runs that have not stopped")
    legend(ax)
    return ax
