"""Curves with bands."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from xarray import Dataset

from klx._errors import InputError
from klx._estimate import Estimate
from klx.plots.canvas import axes_or_new, log_scale
from klx.plots.inputs import (
    MeanRegret,
    by_name,
    changes_in,
    regret_name,
    require_few,
    require_runs,
    times_of,
)
from klx.plots.style import GREY, INK, free_style, label, legend


def regret(
    results: Mapping[str, MeanRegret | Dataset] | MeanRegret | Dataset,
    *,
    lower_bound: float | None = None,
    band: float | None = None,
    realised: bool = False,
    changes: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw mean regret against log time, with a band of two standard errors either side.

    Args:
        results: a dict of names and results (of `simulate`, `exact` or `leap`), one result, or a
            sweep's dataset at one point of its grid.
        lower_bound: the constant C of Lai and Robbins, as `klx.theory.lai_robbins` gives it. The
            line C log t is drawn.
        band: a central share of the runs to shade in place of the errors, such as 0.9. It needs
            results of `simulate` or `leap`, as `realised` does.
        realised: whether to draw realised regret, which is t × the best mean less the rewards
            collected, in place of pseudo-regret, which is Σ gap × pulls.
        changes: the rounds after which the means change. Each is marked, and time is then drawn
            on a linear scale. A sweep's dataset has its own.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> import klx
        >>> truth = klx.exact(klx.policies.ucb(), klx.arms.Bernoulli([0.9, 0.8]), horizon=20)
        >>> ax = regret({"UCB": truth}, lower_bound=2.252)
        >>> [line.get_label() for line in ax.lines]
        ['UCB', 'Lai–Robbins lower bound']
    """
    if band is not None and not 0 < band <= 1:
        raise InputError(f"band is a share of the runs, such as 0.9, not {band}")
    named = by_name(results)
    curves = {name: _regret(result, band, realised) for name, result in named.items()}
    ax = axes_or_new(ax)
    first = next(iter(named.values()))
    mark_changes(ax, changes_in(first) if changes is None else changes)
    for name, (times, *values) in curves.items():
        curve(ax, name, *(array[times > 0] for array in (times, *values)))
    if lower_bound is not None:
        times = np.unique(np.concatenate([times for times, *_ in curves.values()]))
        bound(ax, times[times > 0], float(lower_bound) * np.log(times[times > 0]))
    shaded = "" if band is None else f", and central {100 * band:g}% of runs"
    label(ax, y=f"mean {'realised ' * realised}{regret_name(first)}{shaded}")
    ax.margins(x=0.01)
    legend(ax)
    return ax


def mark_changes(ax: Axes, changes: Sequence[int]) -> None:
    """Lay out the axis of time: linear, with a line at each change; or, with none, logarithmic."""
    if len(changes):
        ax.vlines(changes, 0, 1, GREY, ":", linewidth=0.8, transform=ax.get_xaxis_transform())
    else:
        log_scale(ax, "x")
    label(ax, "time; the means change at the dotted lines" if len(changes) else "time")


def _regret(
    result: MeanRegret | Dataset, band: float | None, realised: bool
) -> tuple[np.ndarray, ...]:
    """Return the times, the mean, and the band's two edges."""
    of_runs = band is not None or realised
    if isinstance(result, Dataset) and result.regret.dims == ("time",) and not of_runs:
        return result.time.values, *with_errors(result.regret, result.stderr)
    if not of_runs:
        return times_of(result), *with_errors(result.mean_regret, result.stderr)
    result = require_runs(result)
    runs = np.asarray(result.realised_regret if realised else result.regret, float)
    if band is None:
        return times_of(result), *with_errors(*Estimate.of(runs))
    edges = np.quantile(runs, [(1 - band) / 2, (1 + band) / 2], axis=0)
    return times_of(result), runs.mean(0), *edges


def with_errors(mean: ArrayLike, stderr: ArrayLike) -> tuple[np.ndarray, ...]:
    """Return the mean, and the edges of a band of two standard errors either side."""
    mean, stderr = np.asarray(mean, float), np.asarray(stderr, float)
    return mean, mean - 2 * stderr, mean + 2 * stderr


def lines(
    x: ArrayLike,
    curves: Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    xlabel: str = "",
    ylabel: str = "mean regret",
    log_x: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw named curves against x, each with a band of two standard errors either side.

    Args:
        x: (points,), in any order.
        curves: for each of up to 40 names, a pair (mean, stderr). The mean has shape (points,), and
            its standard error has that shape or is one number.
        xlabel: the name of the horizontal axis.
        ylabel: the name of the vertical axis.
        log_x: whether the horizontal axis is logarithmic. Then x must be positive.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> ax = lines([2, 0.5, 1], {"c * log(t)": ([21.0, 9.1, 12.8], 0.1)}, xlabel="c")
        >>> print(ax.lines[0].get_ydata())
        [ 9.1 12.8 21. ]
    """
    x = np.asarray(x, float)
    require_few(len(curves))
    for name, (mean, stderr) in curves.items():
        if x.ndim != 1 or np.shape(mean) != x.shape or np.shape(stderr) not in (x.shape, ()):
            raise InputError(f"{name!r} needs a mean and a standard error for each value of x")
    if log_x and (x <= 0).any():
        raise InputError("x must be positive on a log scale")
    ax = axes_or_new(ax)
    if log_x:
        log_scale(ax, "x")
    order = np.argsort(x)
    for name, (mean, stderr) in curves.items():
        curve(ax, name, *(array[order] for array in (x, *with_errors(mean, stderr))))
    label(ax, xlabel, ylabel)
    legend(ax)
    return ax


def curve(ax: Axes, name: str, x: ArrayLike, y: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
    """Draw one policy's line and band."""
    style = free_style(ax, name)
    lone = np.isfinite(y).sum() == 1
    style |= {"marker": "o"} if lone else {"markevery": 0.1 if np.size(x) > 12 else 1}
    ax.plot(x, y, label=str(name), linewidth=1.6, **style)
    if lone:
        ax.vlines(x, low, high, color=style["color"], alpha=0.5)
    else:
        ax.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)


def bound(ax: Axes, x: ArrayLike, y: ArrayLike, name: str = "Lai–Robbins lower bound") -> None:
    """Draw a theorem's line."""
    ax.plot(x, y, label=name, color=INK, linestyle=":", linewidth=1.2)
