"""What the figures share: their form, and a comparison of policies."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

import klx
from klx._random import key_of
from klx._runtime.threads import cores, in_threads
from klx.engines.problem import checkpoints
from klx.plots.curves import curve, with_errors
from klx.plots.style import INK, colour_of
from klx.policies import Policy
from klx.unlucky.mean import WeightedRuns, weighted_runs

# Inches: the text of a two-column page.
WIDTH = 7.2
TWO_MEANS = (0.9, 0.8)
HORIZON = 20_000
TIMES = np.array([time for time in checkpoints(HORIZON) if time >= 10])
RUNS, QUICK_RUNS = 50_000, 512
# Its index is a Beta quantile, by far the dearest.
_CP_UCB_RUNS, _CP_UCB_QUICK_RUNS = 2000, 64

Columns = dict[str, np.ndarray]


class Definition(NamedTuple):
    """A figure in two steps, so that its picture shows nothing that its table lacks.

    Attributes:
        title: one line.
        compute: from `quick`, the plotted numbers: a table of plain numbers and text.
        draw: from that table alone, the picture.
    """

    title: str
    compute: Callable[[bool], pd.DataFrame]
    draw: Callable[[pd.DataFrame], Figure]


def mean_of(played: WeightedRuns, values: ArrayLike) -> Columns:
    """Return the columns `mean` and `stderr` of values (runs, times), counting the unlucky runs."""
    return played.parts(values).estimate._asdict()


def compare(
    policies: Mapping[str, Policy],
    arms: "klx.arms.Arms",
    quick: bool,
    columns: Callable[[WeightedRuns], Columns] = lambda x: mean_of(x, x.account.regret),
) -> pd.DataFrame:
    """Play every policy on the same rewards. `columns` sums up one policy's runs, time by time.

    A sweep will not do here, since the figures need quantiles of the runs at every time.
    """

    def rows_of(name: str) -> pd.DataFrame:
        sizes = (_CP_UCB_RUNS, _CP_UCB_QUICK_RUNS) if "CP-UCB" in name else (RUNS, QUICK_RUNS)
        runs = sizes[quick]
        played = weighted_runs(policies[name], arms, key_of(0), HORIZON, runs, TIMES, "rounds")
        return pd.DataFrame({"policy": name, "runs": runs, "time": played.times, **columns(played)})

    # With few runs most of the work is compiling, which keeps only one core busy.
    return pd.concat(in_threads(rows_of, policies, cores() if quick else 1))


def draw_mean(ax: Axes, name: str, rows: pd.DataFrame) -> None:
    """Draw one policy's mean with two standard errors, and a ring at each published value."""
    curve(ax, name, rows.time, *with_errors(rows["mean"], rows.stderr))
    if "published" in rows:
        ring = published_key()
        ring.set(data=(rows.time, rows.published), color=colour_of(ax, name), zorder=3, label="")
        ax.add_line(ring)
    ax.set_xscale("log")


def published_key() -> Line2D:
    """Return the ring that marks a published value."""
    return Line2D(
        [], [], color=INK, ls="", marker="o", ms=3.6, mfc="white", mew=0.9, label="published value"
    )
