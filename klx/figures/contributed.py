"""The experiments of `klx.contrib`, beside their papers' final regrets."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import klx
from klx import plots
from klx.figures.shared import WIDTH, Definition
from klx.plots.curves import bound, curve, with_errors
from klx.plots.style import INK, colour_of, label, legend_below, named_lines

_G, _GRAPH = "g=log(t) + 3*log(log(t))", "graph=rank-one; rows=4"
_LAWS = (
    "discrete:0,0.25,0.5,0.75,1; probabilities="
    "0.01,0.09,0.7,0.2,0 | 0.04,0.06,0.4,0.4,0.1 | 0.08,0.02,0.1,0.3,0.5"
)
SPECS: dict[str, dict[str, Any]] = {
    # Trinh, Kaufmann, Vernade and Combes (2020).
    "unimodal": {
        "horizon": 30000,
        "runs": 512,
        "arms": {"4 by 4, of rank one": "rank-one:0.75,0.25,0.25,0.25 | 0.75,0.25,0.25,0.25"},
        "policy": {
            "kl-UCB (c = 3)": f"kl-ucb:{_G}",
            "OSUB": f"osub:{_GRAPH}; gamma=7; {_G}",
            "UTS": f"uts:{_GRAPH}; gamma=2",
            "IMED-UB": f"imed-ub:{_GRAPH}",
        },
    },
    # Baudry, Kaufmann and Maillard (2020).
    "duels": {
        "horizon": 20000,
        "runs": 2048,
        "arms": {
            "two arms": "bernoulli:0.8,0.9",
            "ten arms": "bernoulli:0.1,repeat(0.05,3),repeat(0.03,3),repeat(0.01,3)",
        },
        "policy": {"LB-SDA": "lb-sda", "RB-SDA": "rb-sda", "Thompson": "thompson"},
    },
    # Russo and Van Roy (2014).
    "information": {
        "horizon": 1000,
        "runs": 1000,
        "arms": {"ten arms with uniform means": "bernoulli-prior:10"},
        "policy": {"IDS": "ids", "Thompson": "thompson:prior=1,1"},
    },
    # The rule of Baudry, Gautron, Kaufmann and Maillard (2021), on arms that are not theirs.
    "cvar": {
        "horizon": 10000,
        "runs": 512,
        "arms": {"level 0.1": f"{_LAWS}; cvar=0.1", "level 0.5": f"{_LAWS}; cvar=0.5"},
        "policy": {"M-CVTS": "m-cvts", "M-CVTS for the mean": "m-cvts:alpha=1"},
    },
}
# Each published regret, with its standard error. Those of `unimodal` were read from a figure, and
# have the error of that reading.
PUBLISHED = pd.DataFrame(
    [
        ("4 by 4, of rank one", "kl-UCB (c = 3)", 247, 3),
        ("4 by 4, of rank one", "OSUB", 129, 3),
        ("4 by 4, of rank one", "UTS", 60, 3),
        ("two arms", "LB-SDA", 12.2, 7.4 / 5000**0.5),
        ("two arms", "RB-SDA", 11.5, 10.1 / 5000**0.5),
        ("ten arms", "LB-SDA", 100.7, 21.3 / 5000**0.5),
        ("ten arms", "RB-SDA", 89.0, 19.8 / 5000**0.5),
        ("ten arms with uniform means", "IDS", 18.16, 0.55),
        ("ten arms with uniform means", "Thompson", 28.5, 0.46),
    ],
    columns=["instance", "policy", "paper", "paper_error"],
)


def _compute(figure: str, quick: bool) -> pd.DataFrame:
    spec = SPECS[figure]
    runs = spec["runs"] // (16 if quick else 1)
    cells = klx.sweep(spec | {"runs": runs})[["regret", "stderr", "bound_constant", "regret_name"]]
    table = cells.to_dataframe(["instance", "policy", "time"]).reset_index()
    table = table.rename(columns={"regret": "mean"}).assign(runs=runs)
    table["lower_bound"] = table.pop("bound_constant") * np.log(table.time)
    return table.merge(PUBLISHED.assign(time=spec["horizon"]), how="left")


def _draw(log_y: bool, table: pd.DataFrame) -> Figure:
    groups = table[table.time >= 10].groupby("instance", sort=False)
    figure, axes = plots.panels(1, len(groups), size=(WIDTH, 3.6), squeeze=False)
    for ax, (instance, cells) in zip(axes[0], groups, strict=True):
        for policy, rows in cells.groupby("policy", sort=False):
            curve(ax, str(policy), rows.time, *with_errors(rows["mean"], rows.stderr))
            ax.plot(rows.time, rows.paper, "o", color=colour_of(ax, str(policy)), mfc="white", ms=5)
        if rows.lower_bound.notna().all():
            bound(ax, rows.time, rows.lower_bound, "lower bound, as T grows")
        ax.set(xscale="log", yscale="log" if log_y else "linear")
        label(ax, "time", f"mean {cells.regret_name.iloc[0]}", str(instance))
    if table.paper.notna().any():
        axes[0, 0].plot([], [], "o", color=INK, mfc="white", ms=5, label="published value")
    lines = named_lines(axes[0, 0])
    legend_below(figure, lines, 3 if len(lines) > 5 else 5)
    return figure


_TITLES = {
    "unimodal": "Arms on a graph",
    "duels": "Sub-sampling duels",
    "information": "Information-directed sampling",
    "cvar": "Regret in CVaR",
}
FIGURES = {
    name: Definition(title, partial(_compute, name), partial(_draw, name == "cvar"))
    for name, title in _TITLES.items()
}
