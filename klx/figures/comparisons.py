"""What the simulated figures share: their policies, their scale, their table and their panels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import klx
from klx._runtime.threads import cores, in_threads
from klx.engines.problem import checkpoints
from klx.plots.curves import bound, curve, with_errors
from klx.plots.style import GREY, INK, colour_of, label, legend_below
from klx.policies.base import AnyPolicy

HORIZON = 20_000
TIMES = [int(time) for time in checkpoints(HORIZON) if time >= 10]
RUNS, QUICK_RUNS = 50_000, 512
# Its index is a Beta quantile, by far the dearest.
_CP_UCB_RUNS, _CP_UCB_QUICK_RUNS = 2000, 64

# The policies of all three published figures, and the true MOSS.
FIELD = ("UCB", "MOSS", "MOSS (2011 variant)", "UCB-V", "UCB-Tuned", "kl-UCB")
# The four policies of the 2017 talk's tables, with the talk's constants.
RIVALS = ("UCB1", "MOSS", "kl-UCB (c = 3)", "kl-UCB++")


def named(*names: str) -> dict[str, Any]:
    """The policies that go by these names in the figures, in the order given."""
    known = {
        "UCB": klx.policies.ucb(),
        "UCB1": klx.policies.ucb1(),
        "UCB-V": klx.policies.ucb_v(),
        "UCB-Tuned": klx.policies.ucb_tuned(),
        "MOSS": klx.policies.moss(),
        "MOSS (2011 variant)": klx.policies.moss_2011(),
        "kl-UCB": klx.policies.kl_ucb(),
        "kl-UCB (c = 3)": klx.policies.kl_ucb(klx.exploration.log_t(3)),
        "kl-UCB+": klx.policies.kl_ucb_plus(),
        "kl-UCB++": klx.policies.kl_ucb_plus_plus(),
        "CP-UCB": klx.policies.cp_ucb(),
        "CP-UCB (2011 variant)": klx.policies.cp_ucb_2011(),
        "DMED": klx.policies.dmed(),
        "DMED+": klx.policies.dmed_plus(),
    }
    return {name: known[name] for name in names}


def compare(
    policies: Mapping[str, AnyPolicy], arms: Any, quick: bool, columns: Callable[[Any], dict]
) -> pd.DataFrame:
    """Play every policy on the same rewards. `columns` sums up one result, time by time."""

    def rows_of(name: str) -> pd.DataFrame:
        sizes = (_CP_UCB_RUNS, _CP_UCB_QUICK_RUNS) if "CP-UCB" in name else (RUNS, QUICK_RUNS)
        runs = sizes[quick]
        result = klx.simulate(policies[name], arms, jax.random.key(0), HORIZON, runs, TIMES)
        result = jax.device_get(result)
        return pd.DataFrame({"policy": name, "runs": runs, "time": result.times, **columns(result)})

    return each_policy(rows_of, policies, quick)


def each_policy(
    rows_of: Callable[[str], pd.DataFrame], names: Iterable[str], quick: bool
) -> pd.DataFrame:
    # With few runs most of the work is compiling, which keeps only one core busy.
    return pd.concat(in_threads(rows_of, names, cores() if quick else 1))


def mean_of(values: np.ndarray) -> dict[str, np.ndarray]:
    """The columns `mean` and `stderr`, from an array of shape (runs, times)."""
    return klx.Estimate.of(np.asarray(values, np.float64))._asdict()


def quantiles_of(values: np.ndarray, levels: Sequence[float], prefix: str) -> dict[str, np.ndarray]:
    """A column such as `realised_99.5%` for each level."""
    return {column(prefix, level): np.quantile(values, level, axis=0) for level in levels}


def column(prefix: str, level: float) -> str:
    return f"{prefix}_{100 * level:g}%"


def regret_columns(*levels: float) -> Callable[[Any], dict[str, Any]]:
    """The mean is of pseudo-regret, which is less noisy; any quantiles are of realised regret."""
    return lambda result: {
        **mean_of(result.regret),
        **quantiles_of(result.realised_regret, levels, "realised"),
    }


def with_lower_bound(table: pd.DataFrame, arms: Any, unit: float = 1) -> pd.DataFrame:
    """Add the column `lower_bound`: Lai and Robbins' C log t, in units of so much regret."""
    return table.assign(lower_bound=float(klx.theory.lai_robbins(arms)) / unit * np.log(table.time))


def draw_mean(ax: Axes, name: Any, rows: pd.DataFrame) -> None:
    """One policy's mean with two standard errors, and a ring at each published value."""
    curve(ax, name, rows.time, *with_errors(rows["mean"], rows.stderr))
    if "published" in rows:
        ax.plot(rows.time, rows.published, color=colour_of(ax, str(name)), zorder=3, **_RING)
    ax.set_xscale("log")


_RING: dict[str, Any] = {"ls": "", "marker": "o", "ms": 3.6, "mfc": "white", "mew": 0.9}


def published_key() -> Line2D:
    return Line2D([], [], color=INK, label="published value", **_RING)


def draw_bands(figure: Figure, table: pd.DataFrame, levels: Sequence[float]) -> None:
    """A panel for each policy. `levels` are the central band's two edges, then the upper one."""
    groups = table.groupby("policy", sort=False)
    for ax, (name, rows) in zip(figure.axes, groups, strict=True):
        low, high, top = (rows[column("realised", level)] for level in levels)
        colour = colour_of(ax, str(name))
        ax.fill_between(rows.time, low, high, color=colour, alpha=0.35, linewidth=0)
        ax.fill_between(rows.time, high, top, color=colour, alpha=0.13, linewidth=0)
        draw_mean(ax, name, rows)
        bound(ax, rows.time, rows.lower_bound)
        ax.set_xlim(100, 1.15 * HORIZON)
        place = ax.get_subplotspec()
        assert place is not None
        is_lowest = bool(place.num1 + place.get_gridspec().ncols >= len(groups))
        ax.tick_params(labelbottom=is_lowest)
        label(ax, "time" * is_lowest, "regret" * place.is_first_col(), str(name))
    keys = [
        Line2D([], [], color=GREY, linewidth=1.6, label="mean"),
        Patch(fc=(GREY, 0.35), label=f"central {100 * (levels[1] - levels[0]):g}% of runs"),
        Patch(fc=(GREY, 0.13), label=f"up to the {100 * levels[2]:g}% quantile"),
        figure.axes[0].lines[-1],
        *[published_key()] * ("published" in table),
    ]
    legend_below(figure, keys, 3 if len(keys) > 4 else 4)
