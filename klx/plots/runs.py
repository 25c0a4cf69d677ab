"""The spread of many runs, and the inside of one."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

import klx
from klx._errors import InputError
from klx.plots import style
from klx.plots.canvas import axes_or_new
from klx.plots.inputs import Runs, by_name, require_few, require_runs, times_of

# Whiskers at fixed shares, where Tukey's rule would show more outliers the more runs there are.
BOX_LEVELS = (0.005, 0.25, 0.5, 0.75, 0.995)


def boxes(
    results: Mapping[str, Runs] | Runs,
    *,
    arm: int | None = None,
    time: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a box for each policy, to show how its runs spread at one time.

    The box has the quartiles, the whiskers hold the central 99% of runs, and the diamond is the
    mean.

    Args:
        results: a dict of names and results of `simulate` or `leap`, or one such result.
        arm: the arm, counted from 0, whose pulls are drawn. Unless it is given, regret is drawn.
        time: a time that the results kept. It is the horizon unless given, and the shortest horizon
            if they differ.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> import jax, klx
        >>> policy, arms = klx.policies.kl_ucb(), klx.arms.Bernoulli([0.9, 0.8])
        >>> out = klx.simulate(policy, arms, jax.random.key(0), horizon=100, runs=500, at=[20])
        >>> boxes({"kl-UCB": out}, arm=1).get_xlabel()
        'pulls of arm 1 at time 100'
    """
    named = {name: require_runs(result) for name, result in by_name(results).items()}
    time = min(int(times_of(result)[-1]) for result in named.values()) if time is None else time
    summaries = {}
    for name, result in named.items():
        values = np.asarray(result.regret) if arm is None else _pulls(result, arm)
        kept = np.flatnonzero(times_of(result) == time)
        if not kept.size:
            raise InputError(f"time {time} was not kept: simulate with at=[{time}]")
        column = values[:, kept[0]].astype(float)
        summaries[name] = [*np.quantile(column, BOX_LEVELS), column.mean()]
    ax = axes_or_new(ax)
    draw_boxes(ax, summaries)
    style.label(ax, f"{'regret' if arm is None else f'pulls of arm {arm}'} at time {time:,}")
    return ax


def _pulls(result: Runs, arm: int) -> np.ndarray:
    if not isinstance(result, klx.Result):
        raise InputError("the pulls of an arm need a result of klx.simulate or klx.leap")
    pulls = np.asarray(result.pulls)
    if arm not in range(pulls.shape[-1]):
        raise InputError(f"there is no arm {arm!r}: they are numbered 0 to {pulls.shape[-1] - 1}")
    return pulls[..., int(arm)]


def draw_boxes(ax: Axes, summaries: Mapping[str, Sequence[float]]) -> None:
    """Draw a row for each name, from its quantiles at `BOX_LEVELS` and then its mean."""
    for row, (name, (least, first, median, third, most, mean)) in enumerate(summaries.items()):
        colour = style.colour_of(ax, name)
        ax.hlines([row, row], [least, third], [first, most], color=colour, linewidth=1.2)
        ax.vlines([least, most], row - 0.12, row + 0.12, color=colour, linewidth=1.2)
        ax.barh(row, third - first, 0.56, first, color=(colour, 0.35), edgecolor=colour)
        ax.vlines(median, row - 0.28, row + 0.28, color=style.INK, linewidth=1.3)
        ax.plot(mean, row, "D", markersize=3.5, color="white", markeredgecolor=style.INK)
    names = [style.fitted(name, 24) for name in summaries]
    ax.set_yticks(range(len(names)), names, **style.LITERAL)
    style.make_room(ax, 0, len(names) * (0.22 + 0.14 * max(name.count("\n") for name in names)))
    ax.set_ylim(len(summaries) - 0.4, -0.6)
    ax.use_sticky_edges = False
    ax.yaxis.grid(False)


def indices(trace: "klx.Trace", *, ax: Axes | None = None) -> Axes:
    """Draw each arm's index along one run, over a dotted line at its true mean.

    In a run of up to 500 rounds, a dot marks the arm that each round pulls.

    Args:
        trace: what `klx.trace` returns for an index policy, on up to 40 arms.
        ax: the axes to draw on. Unless they are given, a new figure is made.

    Returns:
        The axes.

    Examples:
        >>> import jax, klx
        >>> arms = klx.arms.Bernoulli([1, 0])
        >>> ax = indices(klx.trace(klx.policies.ucb(), arms, jax.random.key(0), horizon=3))
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['arm 0', 'arm 1', 'true mean', 'pulled']
    """
    if not isinstance(trace, klx.Trace) or trace.indices is None:
        raise InputError("there are no indices to draw: give a klx.trace of an index policy")
    ax = axes_or_new(ax)
    draw_indices(ax, trace.indices, trace.arm, trace.means)
    return ax


def draw_indices(ax: Axes, values: ArrayLike, pulled: ArrayLike, means: ArrayLike) -> None:
    """Draw indices of shape (rounds, arms), the arm that each round pulled, and the true means."""
    values, pulled, means = np.asarray(values), np.asarray(pulled), np.asarray(means)
    require_few(means.shape[-1])
    values = np.where(np.isfinite(values), values, np.nan)
    times, dotted = np.arange(len(pulled)), len(pulled) <= 500
    handles = []
    for arm, mean in enumerate(means.T):
        lap, place = divmod(arm, len(style.PALETTE))
        colour, dashes = style.PALETTE[place], style.DASHES[lap % len(style.DASHES)]
        ax.plot(times, np.broadcast_to(mean, times.shape), ":", color=colour, linewidth=1)
        handles += ax.plot(times, values[:, arm], dashes, color=colour, lw=1, label=f"arm {arm}")
        if dotted:
            own = (pulled == arm).reshape(len(times), -1).any(axis=1)
            ax.plot(times[own], values[own, arm], "o", color=colour, ms=2.2)
    handles.append(Line2D([], [], color=style.GREY, linestyle=":", linewidth=1, label="true mean"))
    if dotted:
        handles.append(Line2D([], [], color=style.GREY, ls="", marker="o", ms=2.2, label="pulled"))
    style.label(ax, "time", "index")
    ax.margins(x=0.01)
    style.legend(ax, handles)
