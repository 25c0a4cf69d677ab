"""Figures that explain an idea: an index, a confidence bound, an inequality and two balls."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import klx
from klx import plots
from klx._random import key_of
from klx.figures.shared import WIDTH, Definition
from klx.plots.runs import draw_indices
from klx.plots.style import (
    BLUE,
    FONT_SIZE,
    GREY,
    INK,
    PALETTE,
    VERMILION,
    label,
    legend,
    legend_below,
)

_UCB_MEANS = (0.7, 0.5, 0.3)
_SNAPSHOTS = (14, 50, 150)


def _ucb_run(quick: bool) -> pd.DataFrame:
    """One run of UCB: what it knew of each arm before each round."""
    arms = klx.arms.Bernoulli(_UCB_MEANS)
    run = jax.device_get(klx.trace(klx.policies.ucb(), arms, key_of(0), _SNAPSHOTS[-1] + 1))
    tables = []
    for arm, true_mean in enumerate(_UCB_MEANS):
        pulled = run.arm == arm
        pulls, total = (np.cumsum(x) - x for x in (pulled, pulled * run.reward))
        table = pd.DataFrame({"arm": arm, "true_mean": true_mean, "time": range(len(pulled))})
        table = table.assign(pulls=pulls, sample_mean=total / np.where(pulls > 0, pulls, np.nan))
        tables.append(table.assign(ucb=run.indices[:, arm], pulled_next=pulled.astype(int)))
    return pd.concat(tables)


def _draw_ucb_run(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(2, 3, size=(WIDTH, 5), sharey="row", height_ratios=(5, 4))
    top = axes[0, 0]
    top.set_subplotspec(top.get_gridspec()[0, :])
    for spare in axes[0, 1:]:
        spare.remove()
    wide = table.pivot(index="time", columns="arm")
    draw_indices(top, wide.ucb, wide.pulled_next.idxmax(axis=1), wide.true_mean.iloc[0])
    label(top, title="The largest index is pulled: mean + √(log t / 2n)")
    for ax, time in zip(axes[1], _SNAPSHOTS, strict=True):
        _draw_snapshot(ax, table[table.time == time])
        label(ax, title=f"After {time} rounds")
    label(axes[1, 0], y="reward")
    marks = {"index": "v", "sample mean": "o"}
    keys = [Line2D([], [], color=GREY, ls="", marker=m, ms=5, label=n) for n, m in marks.items()]
    legend(axes[1, 2], keys, loc="upper right")
    return figure


def _draw_snapshot(ax: Axes, rows: pd.DataFrame) -> None:
    for row, colour in zip(rows.itertuples(), PALETTE, strict=False):
        ax.hlines(row.true_mean, row.arm - 0.35, row.arm + 0.35, color=colour, ls=":", lw=1.2)
        ax.vlines(row.arm, row.sample_mean, row.ucb, color=colour, linewidth=6, alpha=0.3)
        ax.plot(row.arm, row.sample_mean, "o", color=colour, markersize=5)
        ax.plot(row.arm, row.ucb, "v", color=colour, markersize=6)
        if row.pulled_next:
            ax.text(row.arm, row.ucb + 0.09, "next", ha="center", fontsize=FONT_SIZE - 1)
    ax.set_xticks(rows.arm, [f"arm {row.arm}\nn = {row.pulls}" for row in rows.itertuples()])
    ax.set(xlim=(-0.6, 2.6), ylim=(-0.05, 1.5))
    ax.xaxis.grid(False)


_TRUE_MEAN, _SAMPLE_MEAN, _SAMPLES, _RISK = 0.55, 0.35, 20, 0.05


def _kl_bound(quick: bool) -> pd.DataFrame:
    """Chernoff's bound, and the confidence bound that it gives, as crossings of one level."""
    family, level = klx.families.Bernoulli(), -np.log(_RISK) / _SAMPLES
    grid = np.linspace(0.0025, 0.9975, 399)
    deviation = np.asarray(family.kl(grid, _TRUE_MEAN))
    # kl is monotone on each side of the mean, so this crossing is read off the curve.
    below = grid < _TRUE_MEAN
    threshold = np.interp(-level, -deviation[below], grid[below])
    curves = {
        "deviation": (deviation, _TRUE_MEAN, threshold),
        "bound": (family.kl(_SAMPLE_MEAN, grid), _SAMPLE_MEAN, family.upper(_SAMPLE_MEAN, level)),
    }
    return pd.concat(
        pd.DataFrame({"curve": name, "x": grid, "kl": np.asarray(kl)}).assign(
            centre=centre, level=level, crossing=float(crossing)
        )
        for name, (kl, centre, crossing) in curves.items()
    )


def _draw_kl_bound(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(1, 2, size=(WIDTH, 2.9), sharey=True)
    for ax, name, colour, marks in (
        (left, "deviation", VERMILION, (r"$\mu$", "$x$")),
        (right, "bound", BLUE, (r"$\hat p$", "$U$")),
    ):
        rows = table[table.curve == name]
        centre, level, crossing = rows[["centre", "level", "crossing"]].iloc[0]
        ax.plot(rows.x, rows.kl, color=colour, linewidth=1.8)
        ax.axhline(level, color=INK, linestyle="--", linewidth=0.9)
        ax.vlines(crossing, 0, level, color=GREY, linewidth=0.9)
        ax.plot(crossing, level, "o", color=colour, markersize=5)
        ax.axvspan(0 if ax is left else centre, crossing, color=colour, alpha=0.12, linewidth=0)
        ticks = [f"{mark} = {x:.2f}" for mark, x in zip(marks, (centre, crossing), strict=True)]
        ax.set_xticks([0, centre, crossing, 1], ["0", *ticks, "1"])
        ax.set(xlim=(0, 1), ylim=(0, 0.5))
        ax.grid(False)
    left.text(0.55, level + 0.012, r"$\log(1/\alpha)\,/\,n$", ha="center", size=FONT_SIZE)
    left.text(
        0.85, 0.43, r"$\mathrm{kl}(\,\cdot\,,\mu)$", color=VERMILION, ha="center", size=FONT_SIZE
    )
    right.text(0.9, 0.43, r"$\mathrm{kl}(\hat p,\cdot\,)$", color=BLUE, ha="center", size=FONT_SIZE)
    left.set_title(r"Chernoff: $P(\hat p \leq x) \leq \alpha$", loc="left", size=FONT_SIZE)
    right.set_title(r"Hence $P(U < \mu) \leq \alpha$", loc="left", size=FONT_SIZE)
    left.set_xlabel(
        rf"sample mean of $n$ = {_SAMPLES} rewards ($\alpha$ = {_RISK})", size=FONT_SIZE
    )
    right.set_xlabel("candidate for the true mean", size=FONT_SIZE)
    left.set_ylabel("divergence", size=FONT_SIZE)
    return figure


# The middle, and a worse arm from each of the two Bernoulli experiments.
_PINSKER_MEANS = (0.5, 0.8, 0.05)


def _pinsker(quick: bool) -> pd.DataFrame:
    """kl and Pinsker's parabola: close about a mean of 1/2, and far apart near 0 and 1."""
    p, q = (x.ravel() for x in np.meshgrid(_PINSKER_MEANS, np.arange(1, 400) / 400, indexing="ij"))
    kl = np.asarray(klx.families.Bernoulli().kl(p, q))
    return pd.DataFrame({"p": p, "q": q, "kl": kl, "parabola": 2 * (p - q) ** 2})


def _draw_pinsker(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(1, len(_PINSKER_MEANS), size=(WIDTH, 2.6), sharey=True)
    for ax, (p, rows) in zip(axes, table.groupby("p", sort=False), strict=True):
        ax.plot(rows.q, rows.kl, color=BLUE, linewidth=1.6, label="kl(p, q)")
        ax.plot(rows.q, rows.parabola, "--", color=VERMILION, linewidth=1.4, label="2 (p − q)²")
        ax.fill_between(rows.q, rows.parabola, rows.kl, color=BLUE, alpha=0.1, linewidth=0)
        ax.set(xlim=(0, 1), ylim=(0, 0.6))
        label(ax, "q", title=f"p = {p:g}")
    label(axes[0], y="divergence")
    legend(axes[0], loc="upper center")
    return figure


_VALUES = (0.0, 0.75, 1.0)
_RADIUS = 0.125
# By Pinsker's inequality, this L1 ball holds the KL ball.
_L1_RADIUS = (2 * _RADIUS) ** 0.5
_LAWS = {
    "All outcomes seen often": (0.38, 0.32, 0.3),
    "The worst seen rarely": (0.2, 0.5, 0.3),
    "The best never seen": (0.5, 0.5, 0.0),
}
_MASSES = ["q0", "q1", "q2"]
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


def _max_l1(values: jax.Array, p: jax.Array) -> jax.Array:
    return klx.mdp.L1Ball().best(values, p[None, None], jnp.full((1, 1), _L1_RADIUS))[0, 0]


def _simplex(quick: bool) -> pd.DataFrame:
    """KL and L1 balls about a law on three outcomes, and the most optimistic law in each."""
    # A convex set's edge is made of its best points in each direction. The first is _VALUES.
    angles = (np.arange(180) + 0.5) * np.pi / 90
    directions = np.vstack([_VALUES, np.c_[np.cos(angles), np.sin(angles)] @ _CORNERS.T])
    # The slope of a maximum in the values is its maximiser.
    in_l1 = jax.jit(jax.vmap(jax.grad(_max_l1), (0, None)))
    parts = []
    for case, masses in _LAWS.items():
        p = np.array(masses)
        kl = np.asarray(klx.empirical.max_kl(directions, p, _RADIUS)[1])
        l1 = np.asarray(in_l1(directions, p))
        shapes = {"estimate": p[None], "KL best": kl[:1], "L1 best": l1[:1]}
        for shape, laws in (shapes | {"KL": kl[1:], "L1": l1[1:]}).items():
            corners = pd.DataFrame(np.round(laws, 6) + 0.0, columns=_MASSES).drop_duplicates()
            parts.append(corners.assign(case=case, shape=shape)[["case", "shape", *_MASSES]])
    return pd.concat(parts)


def _draw_simplex(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(1, len(_LAWS), size=(WIDTH, 2.6))
    for ax, (case, rows) in zip(axes, table.groupby("case", sort=False), strict=True):
        _draw_balls(ax, rows)
        ax.set_title(str(case), fontsize=FONT_SIZE + 0.5)
    legend_below(figure, [*axes[0].patches[1:], *axes[0].lines], 5)
    return figure


def _draw_balls(ax: Axes, rows: pd.DataFrame) -> None:
    at = {shape: (laws[_MASSES].to_numpy() @ _CORNERS).T for shape, laws in rows.groupby("shape")}
    ax.fill(*_CORNERS.T, facecolor="none", edgecolor=GREY, linewidth=0.8)
    for shape, colour, dashes, rule in (
        ("L1", VERMILION, "--", f"|q − p|₁ ≤ {_L1_RADIUS:g}"),
        ("KL", BLUE, "-", f"KL(p, q) ≤ {_RADIUS:g}"),
    ):
        ax.fill(*at[shape], fc=(colour, 0.15), ec=colour, ls=dashes, lw=1.2, label=rule)
    ax.plot(*at["estimate"], "o", color=INK, markersize=4, label="estimate p")
    ax.plot(*at["L1 best"], "s", color=VERMILION, markersize=5, label="best q, L1")
    ax.plot(*at["KL best"], "D", color=BLUE, markersize=5, label="best q, KL")
    for (x, y), value in zip(_CORNERS, _VALUES, strict=True):
        ax.text(x, y + (0.03 if y else -0.08), f"value {value:g}", ha="center", size=FONT_SIZE - 1)
    ax.set(xlim=(-0.14, 1.16), ylim=(-0.12, 0.98), aspect="equal")
    ax.set_axis_off()


FIGURES = {
    "ucb-in-action": Definition("UCB in action", _ucb_run, _draw_ucb_run),
    "kl-bound": Definition("The KL bound as a level crossing", _kl_bound, _draw_kl_bound),
    "pinsker": Definition("kl against Pinsker's parabola", _pinsker, _draw_pinsker),
    "simplex": Definition("KL and L1 neighbourhoods on the simplex", _simplex, _draw_simplex),
}
