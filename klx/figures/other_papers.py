"""Experiments from other papers: on environments, on the tail of regret, and on MDPs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import klx
from klx import mdp, plots
from klx._random import key_of
from klx.figures import published
from klx.figures.shared import WIDTH, Definition
from klx.plots.curves import bound, curve, mark_changes, with_errors
from klx.plots.inputs import changes_in
from klx.plots.style import INK, colour_of, label, legend_below, named_lines

_TWENTY_ARMS = "bernoulli:0.15,0.12,0.10,repeat(0.05,9),repeat(0.03,8); plays=3"
SPECS: dict[str, dict[str, Any]] = {
    # Besson, Kaufmann, Maillard and Seznec (2022).
    "changing-means": {
        "horizon": 5000,
        "runs": 8192,
        "arms": {
            "problem 1": "bernoulli:0.9,0.5,0.3|0.9,0.2,0.3|0.1,0.2,0.3|0.1,0.7,0.3|0.1,0.7,0.5",
            "problem 2": "bernoulli:0.9,0.5,0.4|0.7,0.4,0.5|0.5,0.3,0.6|0.3,0.2,0.7|0.1,0.1,0.8",
        },
        "policy": {
            "kl-UCB": "kl-ucb",
            "window": "kl-ucb:window=206",
            "discount": "kl-ucb:discount=0.99292893",
            "GLR restarts": "kl-ucb:restart=glr",
        },
    },
    # Komiyama, Honda and Nakagawa (2015).
    "several-plays": {
        "horizon": 100000,
        "runs": 512,
        "arms": {"3 plays among 20 arms": _TWENTY_ARMS},
        "policy": {
            "kl-UCB": "kl-ucb",
            "kl-UCB, g = log 3t": "kl-ucb:g=log(3*t)",
            "Thompson": "thompson",
        },
    },
    # Kveton, Szepesvári, Wen and Ashkan (2015).
    "cascades": {
        "horizon": 100000,
        "runs": 512,
        "arms": {
            "a list of 2 among 16": "bernoulli:repeat(0.2,2),repeat(0.05,14); cascade=2",
            "a list of 4 among 16": "bernoulli:repeat(0.2,4),repeat(0.05,12); cascade=4",
        },
        "policy": {"kl-UCB (c = 3)": "kl-ucb:g=log(t) + 3*log(log(t))"},
    },
}


def _reproduce(figure: str, quick: bool) -> pd.DataFrame:
    """Play a figure's sweep, and set its final regrets beside published ones."""
    runs = SPECS[figure]["runs"] // (16 if quick else 1)
    result = klx.sweep(SPECS[figure] | {"runs": runs})
    cells = result[["regret", "stderr", "bound_constant"]]
    table = cells.to_dataframe(["instance", "policy", "time"]).reset_index()
    table = table.rename(columns={"regret": "mean"}).assign(runs=runs)
    table["lower_bound"] = table.pop("bound_constant") * np.log(table.time)
    changes = changes_in(result.isel(instance=0))  # the same in every instance
    table["is_change"] = table.time.isin(changes).astype(int)
    finals = published.rows_of(figure, "regrets.csv").assign(time=table.time.max())
    return table.merge(finals, how="left")


def _draw_reproduction(table: pd.DataFrame) -> Figure:
    groups = table.groupby("instance", sort=False)
    figure, axes = plots.panels(1, len(groups), size=(WIDTH, 3.6), squeeze=False)
    for ax, (instance, cells) in zip(axes[0], groups, strict=True):
        changes = cells.time[cells.is_change == 1].unique()
        cells = cells if len(changes) else cells[cells.time >= 100]
        mark_changes(ax, changes)
        for policy, rows in cells.groupby("policy", sort=False):
            curve(ax, str(policy), rows.time, *with_errors(rows["mean"], rows.stderr))
            ax.plot(rows.time, rows.paper, "o", color=colour_of(ax, str(policy)), mfc="white", ms=5)
        if rows.lower_bound.notna().all():
            bound(ax, rows.time, rows.lower_bound, "lower bound, as T grows")
        label(ax, y="mean regret", title=str(instance))
    (ring,) = ax.plot([], [], "o", color=INK, mfc="white", ms=5, label="published value")
    lines = [line for line in named_lines(axes[0, 0]) if line is not ring]
    legend_below(figure, [*lines, ring], 5)
    return figure


def _reproduction(title: str, figure: str) -> Definition:
    return Definition(title, partial(_reproduce, figure), _draw_reproduction)


def _fragility(quick: bool) -> pd.DataFrame:
    """The tail of kl-UCB's pulls of the worse arm: the Bernoulli experiment of Fan and Glynn."""
    tables, runs = [], 6000 if quick else 60_000
    for mean, horizon in ((0.475, 10_000), (0.5, 5000), (0.525, 3400)):
        arms = klx.arms.Bernoulli([mean, 0.4])
        pulls = np.round(horizon * np.linspace(0.05, 0.95, 10))
        levels = (mean - 0.4) * pulls
        found = klx.tail(klx.policies.kl_ucb(), arms, key_of(0), horizon, runs, levels)
        about = {"best_mean": mean, "horizon": horizon, "runs": runs, "pulls": pulls}
        limit = -float(klx.theory.tail_exponent(arms))
        columns = {"chance": found.chance, "stderr": found.stderr, "limit": limit}
        tables.append(pd.DataFrame(about | columns))
    return pd.concat(tables)


def _draw_fragility(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(1, 3, size=(WIDTH, 3.1), sharey=True)
    for ax, (mean, rows) in zip(axes, table.groupby("best_mean"), strict=True):
        logs = np.log(with_errors(rows.chance, rows.stderr)) / np.log(rows.pulls.to_numpy())
        curve(ax, "kl-UCB", rows.pulls, *logs)
        bound(ax, rows.pulls, rows.limit, "the limit, as T grows")
        label(ax, "x", title=f"({mean}, 0.4), T = {rows.horizon.iloc[0]:,}")
    label(axes[0], y="log P(N₂ > x) / log x")
    legend_below(figure, named_lines(axes[0]), 2)
    return figure


_UCRL_SCALES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)


def _ucrl_games(
    world: mdp.Tabular, make: Callable[[float], mdp.UCRL], quick: bool
) -> Iterator[pd.DataFrame]:
    runs, horizon = (4, 10**6) if quick else (50, 10**7)
    # The shorter games keep as many times as the long one, and so share its compilation.
    shares = 10 ** (np.arange(-32, 1) / 8)
    games = [("time", 1.0, horizon), *(("scale", scale, horizon // 10) for scale in _UCRL_SCALES)]
    for against, scale, steps in games:
        at = np.round(shares * steps).astype(int)
        out = mdp.simulate(make(scale), world, key_of(0), steps, runs, at)
        columns = {"time": out.times, "regret": out.mean_regret, "stderr": out.stderr}
        table = pd.DataFrame(jax.device_get(columns))
        table = table.assign(against=against, scale=scale, runs=runs, gain=float(world.gain))
        yield table if against == "time" else table.tail(1)


def _ucrl(quick: bool) -> pd.DataFrame:
    """The two papers' radii are not equally cautious, so some games shrink both by one factor."""
    worlds = {"RiverSwim": mdp.riverswim, "SixArms": mdp.sixarms}
    learners = {"KL-UCRL": mdp.kl_ucrl, "UCRL2": mdp.ucrl2}
    tables = {
        (place, name): pd.concat(_ucrl_games(build(), make, quick))
        for place, build in worlds.items()
        for name, make in learners.items()
    }
    return pd.concat(tables, names=["mdp", "policy"]).reset_index([0, 1]).reset_index(drop=True)


def _draw_ucrl(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, 2, size=(WIDTH, 5.4))
    panels = table.groupby(["mdp", "against"], sort=False)
    for ax, ((place, against), games) in zip(axes.T.ravel(), panels, strict=True):
        for name, rows in games.groupby("policy", sort=False):
            # On a log axis, a band that reaches 0 stops a decade down.
            low = (rows.regret - 2 * rows.stderr).clip(lower=rows.regret / 10)
            curve(ax, str(name), rows[against], rows.regret, low, rows.regret + 2 * rows.stderr)
            if against == "scale":
                ax.lines[-1].set(marker="o", markersize=3)
        bound(ax, rows[against], rows.gain * rows.time, "regret of earning nothing")
        ax.set(xscale="log", yscale="log")
        if against == "time":
            label(ax, "time", "mean regret", f"{place}, with a multiplier of 1")
        else:
            title = f"{place}, at T = {rows.time.max():,}"
            label(ax, "multiplier on the radii", "mean regret", title)
    legend_below(figure, named_lines(axes[0, 0]), 3)
    return figure


FIGURES = {
    "ucrl": Definition("KL-UCRL against UCRL2", _ucrl, _draw_ucrl),
    "changing-means": _reproduction("Changing means", "changing-means"),
    "several-plays": _reproduction("Three plays a round", "several-plays"),
    "cascades": _reproduction("Cascades", "cascades"),
    "fragility": Definition("The tail of the worse arm's pulls", _fragility, _draw_fragility),
}
