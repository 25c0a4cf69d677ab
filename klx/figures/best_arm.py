"""Naming the best of four arms: the experiment of Garivier and Kaufmann (2016)."""

import math

import pandas as pd
from matplotlib.figure import Figure

import klx
from klx import plots
from klx.figures.shared import WIDTH, Definition
from klx.plots.curves import bound
from klx.plots.runs import draw_boxes
from klx.plots.style import INK, label, legend_below, named_lines

# The paper's mean draws, an independent program's, and that one's standard error.
REFERENCES = {
    "track-and-stop": (4052, 4118, 53),
    "best-challenger": (3968, 3942, 49),
    "t3c": (math.nan,) * 3,
    "eb-tci": (math.nan, 4280, 46),
    "round-robin": (math.nan, 6877, 84),
    "kl-lucb": (8437, 8374, 83),
    "kl-racing": (9590, 9563, 72),
}
SPEC = {
    "question": "identify",
    "arms": "bernoulli:0.5,0.45,0.43,0.4",
    "policy": list(REFERENCES),
    "stop_threshold": "log((log(t) + 1) / delta)",
    "delta": 0.1,
    "runs": 8192,
}
_BOX = (0.05, 0.25, 0.5, 0.75, 0.95)
_LEVELS = [f"draws_{level:.0%}" for level in _BOX]


def compute(quick: bool) -> pd.DataFrame:
    result = klx.sweep(SPEC | {"runs": 512} if quick else SPEC)
    columns = ["stopping_time", "stderr", "error_rate", "error_low", "error_high", "lower_bound"]
    table = result[columns].to_dataframe().reset_index().assign(runs=result.attrs["runs"])
    table[_LEVELS] = result.quantiles.sel(level=list(_BOX)).values
    table[["paper", "independent", "independent_stderr"]] = list(REFERENCES.values())
    return table


def draw(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(1, 2, (WIDTH, 3.4), sharey=True, width_ratios=(3, 1.3))
    summaries = table.set_index("policy")[[*_LEVELS, "stopping_time"]]
    draw_boxes(left, {str(name): list(row) for name, row in summaries.iterrows()})
    rows = range(len(table))
    left.plot([], [], "D", color="white", mec=INK, ms=3.5, label="mean")
    left.plot(
        table.paper, [row + 0.38 for row in rows], "^", color=INK, ms=4, label="published mean"
    )
    bound(left, [table.lower_bound.iloc[0]] * 2, [-0.6, len(table)], "lower bound on the mean")
    right.hlines(rows, 100 * table.error_low, 100 * table.error_high, color=INK, linewidth=1)
    right.plot(100 * table.error_rate, rows, "o", color=INK, ms=3)
    label(left, "draws: quartiles, and 5% to 95% of runs")
    label(right, "wrong, in %; δ is 10%")
    right.set_xlim(left=0)
    legend_below(figure, named_lines(left), 3)
    return figure


FIGURES = {"best-arm": Definition("Naming the best arm", compute, draw)}
