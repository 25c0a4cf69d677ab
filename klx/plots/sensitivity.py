"""The sensitivity map as a heat map."""

import numpy as np
from matplotlib.axes import Axes

import klx
from klx.plots import style
from klx.plots.maps import heat_map

_MOST_TICKS = 7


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
