"""The experiments of the 2011 talk. The first three are Figures 1 to 3 of Garivier and Cappé."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

import klx
from klx import plots, policies
from klx.figures import published, shared
from klx.figures.shared import HORIZON, TWO_MEANS, WIDTH, Columns, Definition
from klx.plots.curves import bound
from klx.plots.runs import BOX_LEVELS, draw_boxes
from klx.plots.style import FONT_SIZE, GREY, colour_of, label, legend, legend_below, named_lines
from klx.policies import Policy
from klx.unlucky.mean import WeightedRuns

_TEN_MEANS = (0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01)
_EXPONENTIAL_MEANS, _CLIP = (5, 4, 3, 2, 1), 10
_BOX_TIME = 5000
# The quantiles at the edges of a central band, and then the top of an upper one.
_TEN_BANDS, _EXPONENTIAL_BANDS = (0.005, 0.995, 0.9995), (0.4, 0.6, 0.99)


def _common_policies() -> dict[str, Policy]:
    """Return the policies of all three published figures, and the true MOSS."""
    return {
        "UCB": policies.ucb(),
        "MOSS": policies.moss(),
        "MOSS (2011 variant)": policies.moss_2011(),
        "UCB-V": policies.ucb_v(),
        "UCB-Tuned": policies.ucb_tuned(),
        "kl-UCB": policies.kl_ucb(),
    }


def _column(prefix: str, level: float) -> str:
    return f"{prefix}_{100 * level:g}%"


def _quantiles(values: ArrayLike, levels: Sequence[float], prefix: str) -> Columns:
    """Return a column such as `realised_99.5%` for each level."""
    return {
        _column(prefix, level): np.quantile(np.asarray(values), level, axis=0) for level in levels
    }


def _worse_pulls(played: WeightedRuns) -> Columns:
    boxes = _quantiles(played.plain.pulls[:, :, 1], BOX_LEVELS, "pulls")
    return shared.mean_of(played, played.account.pulls[:, :, 1]) | boxes


def _regret_bands(levels: Sequence[float], played: WeightedRuns) -> Columns:
    """Return the mean of pseudo-regret, which is less noisy, and quantiles of realised regret."""
    bands = _quantiles(played.plain.realised_regret, levels, "realised")
    return shared.mean_of(played, played.account.regret) | bands


def _with_bound(table: pd.DataFrame, arms: "klx.arms.Arms", unit: float = 1) -> pd.DataFrame:
    """Add the column `lower_bound`: Lai and Robbins' C log t, in units of so much regret."""
    return table.assign(lower_bound=float(klx.theory.lai_robbins(arms)) / unit * np.log(table.time))


def _two_arms(quick: bool) -> pd.DataFrame:
    arms = klx.arms.Bernoulli(TWO_MEANS)
    played = _common_policies() | {"DMED": policies.dmed()}
    table = shared.compare(played, arms, quick, _worse_pulls)
    table = _with_bound(table, arms, unit=TWO_MEANS[0] - TWO_MEANS[1])
    return published.beside(table, "two-arms")


def _draw_two_arms(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(1, 2, size=(WIDTH, 4), width_ratios=(3, 2))
    for name, rows in table.groupby("policy", sort=False):
        shared.draw_mean(left, name, rows)
    bound(left, rows.time, rows.lower_bound)
    left.set(xlim=(10, 1.15 * HORIZON), ylim=(0, 500))
    label(left, "time", "mean pulls of the worse arm")
    legend_below(figure, [*named_lines(left), shared.published_key()], 5)

    shown = [*(_column("pulls", level) for level in BOX_LEVELS), "mean"]
    boxes = table[table.time == _BOX_TIME].sort_values("mean").set_index("policy")[shown]
    draw_boxes(right, {str(name): list(row) for name, row in boxes.iterrows()})
    right.set_xlim(left=0)
    label(right, f"pulls at time {_BOX_TIME:,}")
    return figure


def _ten_arms(quick: bool) -> pd.DataFrame:
    arms = klx.arms.Bernoulli(_TEN_MEANS)
    played = _common_policies() | {
        "kl-UCB+": policies.kl_ucb_plus(),
        "CP-UCB": policies.cp_ucb(),
        "CP-UCB (2011 variant)": policies.cp_ucb_2011(),
        "DMED": policies.dmed(),
        "DMED+": policies.dmed_plus(),
    }
    table = shared.compare(played, arms, quick, partial(_regret_bands, _TEN_BANDS))
    return published.beside(_with_bound(table, arms), "ten-arms")


def _draw_ten_arms(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(3, 4, size=(WIDTH, 7), sharex=True, sharey=True)
    for spare in axes.flat[table.policy.nunique() :]:
        spare.remove()
    _draw_bands(figure, table, _TEN_BANDS)
    axes[0, 0].set_ylim(-70, 620)
    for ax in figure.axes:
        ax.set_title(ax.get_title("left"), loc="left", fontsize=FONT_SIZE - 1)
    return figure


def _truncated(quick: bool) -> pd.DataFrame:
    played = _common_policies()
    played |= {name: policies.rescaled(policy, 0, _CLIP) for name, policy in played.items()}
    # It ignores the clipping, and takes the rewards for exponential.
    played["kl-UCB-exp"] = policies.kl_ucb(family=klx.families.Exponential())
    table = shared.compare(played, klx.arms.Exponential(_EXPONENTIAL_MEANS, clip=_CLIP), quick)
    return published.beside(table, "truncated-exponentials")


def _draw_truncated(table: pd.DataFrame) -> Figure:
    figure, ax = plots.panels(size=(0.8 * WIDTH, 4))
    # The legend then runs down in the order of the curves.
    for name in table[table.time == 2000].sort_values("mean", ascending=False).policy:
        shared.draw_mean(ax, name, table[table.policy == name])
    ax.set(xlim=(10, 1.15 * HORIZON), ylim=(0, 1200))
    label(ax, "time", "mean regret")
    legend(ax, [*named_lines(ax), shared.published_key()], loc="upper left")
    return figure


def _exponential(quick: bool) -> pd.DataFrame:
    """The talk names neither the means nor the policies: these are the truncated figure's means."""
    arms = klx.arms.Exponential(_EXPONENTIAL_MEANS)
    played = {
        # It is told the largest variance among the arms.
        "UCB": policies.kl_ucb(family=klx.families.Gaussian(max(_EXPONENTIAL_MEANS) ** 2)),
        "kl-UCB": policies.kl_ucb(family=arms.family),
        "kl-UCB+": policies.kl_ucb_plus(family=arms.family),
    }
    table = shared.compare(played, arms, quick, partial(_regret_bands, _EXPONENTIAL_BANDS))
    return _with_bound(table, arms)


def _draw_exponential(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(1, 3, size=(WIDTH, 3.2), sharex=True, sharey=True)
    _draw_bands(figure, table, _EXPONENTIAL_BANDS)
    notes = (f"variance {max(_EXPONENTIAL_MEANS) ** 2}", "exponential kl", "exponential kl")
    for ax, name, note in zip(axes, table.policy.unique(), notes, strict=True):
        label(ax, title=f"{name}, {note}")
    return figure


def _draw_bands(figure: Figure, table: pd.DataFrame, levels: Sequence[float]) -> None:
    """Draw a panel for each policy. `levels` are the edges of its two bands."""
    groups = table.groupby("policy", sort=False)
    for ax, (name, rows) in zip(figure.axes, groups, strict=True):
        low, high, top = (rows[_column("realised", level)] for level in levels)
        colour = colour_of(ax, str(name))
        ax.fill_between(rows.time, low, high, color=colour, alpha=0.35, linewidth=0)
        ax.fill_between(rows.time, high, top, color=colour, alpha=0.13, linewidth=0)
        shared.draw_mean(ax, name, rows)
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
        *[shared.published_key()] * ("published" in table),
    ]
    legend_below(figure, keys, 3 if len(keys) > 4 else 4)


FIGURES = {
    "two-arms": Definition("Two arms", _two_arms, _draw_two_arms),
    "ten-arms": Definition("Ten arms with low rewards", _ten_arms, _draw_ten_arms),
    "truncated-exponentials": Definition("Truncated exponentials", _truncated, _draw_truncated),
    "exponential-rewards": Definition("Exponential rewards", _exponential, _draw_exponential),
}
