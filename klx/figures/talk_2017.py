"""The experiments of the 2017 talk: its exploration functions, and how each is optimal."""

from collections.abc import Iterable

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import klx
from klx import plots
from klx._random import key_of
from klx.exploration import Formula, log_budget, log_t
from klx.exploration.calling import evaluate
from klx.figures import shared
from klx.figures.shared import HORIZON, TWO_MEANS, WIDTH, Definition
from klx.plots.curves import bound, curve, with_errors
from klx.plots.style import GREY, colour_of, free_style, label, legend_below, named_lines
from klx.policies import kl_ucb, kl_ucb_plus, kl_ucb_plus_plus, moss, ucb, ucb1
from klx.policies.optimistic import KLUCB
from klx.unlucky.mean import weighted_runs

_HORIZONS = (100, 300, 1000, 3000, 10**4, 3 * 10**4, 10**5, 3 * 10**5, 10**6)
# Gaps, times sqrt(T).
_SCALED_GAPS = (2, 2.8, 4, 5.6, 8, 10)
_GAP = TWO_MEANS[0] - TWO_MEANS[1]
_FORMULAS = {
    "UCB1": "2 log t",
    "MOSS": "log₊ x",
    "kl-UCB (c = 3)": "log t + 3 log log t",
    "kl-UCB++": "log₊(x (1 + log₊² x))",
    "empirical KL-UCB": "log t + log log t",
    "empirical KL-UCB+": "log₊ x",
}


def _rivals() -> dict[str, KLUCB]:
    """Return the four policies of the talk's tables, with the talk's constants."""
    known = {"UCB1": ucb1(), "MOSS": moss(), "kl-UCB (c = 3)": kl_ucb(log_t(3))}
    return known | {"kl-UCB++": kl_ucb_plus_plus()}


def _functions(quick: bool) -> pd.DataFrame:
    # On rewards of 0 and 1, the empirical bound is the Bernoulli one.
    policies = _rivals() | {
        "empirical KL-UCB": kl_ucb(log_t(1)),
        "empirical KL-UCB+": kl_ucb(log_budget()),
    }
    n = np.unique(np.geomspace(1, HORIZON, 130).round())
    parts = []
    for name, policy in policies.items():
        g = np.broadcast_to(evaluate(policy.g, HORIZON, n, HORIZON, len(TWO_MEANS)), n.shape)
        for quantity, values in (("g", g), ("index", policy.family.upper(TWO_MEANS[1], g / n))):
            columns = {"quantity": quantity, "policy": name, "time": HORIZON, "n": n}
            parts.append(pd.DataFrame({**columns, "value": np.asarray(values)}))
    arms = klx.arms.Bernoulli(TWO_MEANS)
    regret = shared.compare(policies, arms, quick)
    return pd.concat([*parts, regret.rename(columns={"mean": "value"}).assign(quantity="regret")])


def _draw_functions(table: pd.DataFrame) -> Figure:
    figure, axes = plots.panels(1, 3, size=(WIDTH, 3.5))
    panels = dict(zip(("g", "index", "regret"), axes, strict=True))
    for (quantity, name), rows in table.groupby(["quantity", "policy"], sort=False):
        ax = panels[str(quantity)]
        if quantity == "regret":
            shared.draw_mean(ax, name, rows.rename(columns={"value": "mean"}))
        else:
            look = free_style(ax, str(name))
            ax.semilogx(rows.n, rows.value, linewidth=1.6, label=name, markevery=0.15, **look)
    for line in named_lines(axes[0]):
        line.set_label(f"{line.get_label()}: {_FORMULAS[str(line.get_label())]}")
    horizon = table.time.max()
    axes[0].set(xlim=(1, horizon), ylim=(-0.3, 21))
    axes[1].set(xlim=(10, horizon), ylim=(0.79, 1.1))
    axes[2].set(xlim=(10, horizon), ylim=(0, 60))
    label(axes[0], "pulls n", "g(t, n)", f"t = T = {horizon:,}; x = T/Kn")
    label(axes[1], "pulls n", "index", f"For a sample mean of {TWO_MEANS[1]}")
    label(axes[2], "time", "mean regret", f"On arms {TWO_MEANS}")
    legend_below(figure, named_lines(axes[0]), 3)
    return figure


def _optimality(quick: bool) -> pd.DataFrame:
    """The talk's table of minimax and asymptotic optimality, as an experiment.

    The worst case is taken over two Bernoulli arms about 1/2, on a grid of gaps of order
    1 / sqrt(T), so it bounds the true supremum from below.
    """
    # The term 3 log log t fades so slowly that kl-UCB is also shown without it.
    policies = _rivals() | {"kl-UCB": kl_ucb(log_t(0))}
    runs = shared.QUICK_RUNS if quick else 2048

    def final_regrets(**spec: object) -> pd.DataFrame:
        result = klx.sweep({"policy": policies, "runs": runs, "engine": "rounds", "at": [], **spec})
        final = result[["final_regret", "final_stderr"]].to_dataframe().reset_index()
        return final.rename(columns={"final_regret": "regret", "final_stderr": "stderr"})

    close = "bernoulli:0.5 + x/(2*sqrt(horizon)), 0.5 - x/(2*sqrt(horizon))"
    horizons = _HORIZONS[: 5 if quick else 7]
    games = final_regrets(arms=close, horizon=horizons, grid={"x": _SCALED_GAPS})
    worst = games.loc[games.groupby(["policy", "horizon"], sort=False).regret.idxmax()]
    worst = worst.assign(gap=worst.x / worst.horizon**0.5, scale=(2 * worst.horizon) ** 0.5)
    arms = klx.arms.Bernoulli(TWO_MEANS)
    fixed = final_regrets(arms=arms, horizon=_HORIZONS[: 6 if quick else 9])
    constant = float(klx.theory.lai_robbins(arms))
    fixed = fixed.assign(gap=_GAP, scale=constant * np.log(fixed.horizon))
    table = pd.concat([worst.assign(sense="minimax"), fixed.assign(sense="asymptotic")])
    table = table.assign(runs=runs, ratio=table.regret / table.scale)
    columns = ["sense", "policy", "runs", "horizon", "gap", "regret", "stderr", "scale", "ratio"]
    return table[columns]


def _draw_optimality(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(1, 2, size=(WIDTH, 3.4))
    for (sense, name), rows in table.groupby(["sense", "policy"], sort=False):
        ax = left if sense == "minimax" else right
        curve(ax, str(name), rows.horizon, *with_errors(rows.ratio, rows.stderr / rows.scale))
        ax.lines[-1].set(marker="o", markersize=3)
    bound(right, rows.horizon, np.ones(len(rows)))
    left.set(xscale="log", ylim=(0, None))
    right.set(xscale="log", yscale="log")
    right.set_yticks([0.25, 0.5, 1, 2, 4, 8], ["¼", "½", "1", "2", "4", "8"])
    right.set_yticks([], minor=True)
    label(left, "horizon T", "worst regret / √(KT)", "Minimax optimal if it stays bounded")
    label(right, "horizon T", "regret / lower bound", "Asymptotically optimal if it tends to 1")
    legend_below(figure, named_lines(right), 3)
    return figure


def _choosing(g: Formula, formulas: Iterable[Formula]) -> Formula:
    """Write `g` as a choice among `formulas`, so that they all share one compiled program."""
    by_text = {other.text: other for other in formulas}
    text = " + ".join(f"where(abs(pick - {i}), 0, {text})" for i, text in enumerate(by_text))
    constants = {name: x for other in (*by_text.values(), g) for name, x in other.constants.items()}
    return klx.formula(text, pick=list(by_text).index(g.text), **constants)


def _worse_pulls(policy: KLUCB, horizons: np.ndarray, runs: int, reads_horizon: bool) -> np.ndarray:
    """Return the worse arm's mean pulls and errors. A g that reads T needs runs for each T."""
    arms, found = klx.arms.Bernoulli(TWO_MEANS), []
    for seed, times in enumerate(horizons[:, None] if reads_horizon else [horizons]):
        played = weighted_runs(policy, arms, key_of(seed), times[-1], runs, times, "leaps")
        found.append(played.parts(played.account.pulls[:, :, 1]).estimate)
    return np.concatenate(found, axis=1)


def _limit(quick: bool) -> pd.DataFrame:
    """Which policies reach Lai and Robbins' constant, and how slowly, out to a trillion rounds."""
    runs, horizons = (32, 10 ** np.arange(3, 13, 3)) if quick else (1000, 10 ** np.arange(3, 13))
    arms = klx.arms.Bernoulli(TWO_MEANS)
    policies = {"MOSS": moss(), "UCB": ucb(), "kl-UCB (c = 3)": kl_ucb(log_t(3))}
    policies |= {
        "kl-UCB": kl_ucb(log_t(0)),
        "kl-UCB++": kl_ucb_plus_plus(),
        "kl-UCB+": kl_ucb_plus(),
    }
    late = horizons[horizons >= 10**5]  # the bound on kl-UCB++ does not hold much earlier
    with jax.enable_x64():
        optimal = float(klx.theory.lai_robbins(arms))
        limits = {
            "UCB": float(klx.theory.ucb_constant(arms)),
            "MOSS": float(klx.theory.lai_robbins(arms, policies["MOSS"].family)),
        }
        theorems = {
            "kl-UCB (c = 3)": pd.Series(klx.theory.kl_ucb_pulls(arms, horizons)[:, 1], horizons),
            "kl-UCB++": pd.Series(klx.theory.kl_ucb_plus_plus_pulls(arms, late)[:, 1], late),
        }
    unit = optimal / _GAP * np.log(horizons)
    tables = []
    formulas = {name: x.g for name, x in policies.items() if isinstance(x.g, Formula)}
    for name, g in formulas.items():
        policy = kl_ucb(_choosing(g, formulas.values()), policies[name].family)
        mean, stderr = _worse_pulls(policy, horizons, runs, reads_horizon="T" in g.tree.names)
        theorem = theorems.get(name, pd.Series(dtype=float)).reindex(horizons).to_numpy()
        table = pd.DataFrame({"policy": name, "horizon": horizons, "runs": runs, "pulls": mean})
        table = table.assign(ratio=mean / unit, stderr=stderr / unit)
        limit = limits.get(name, optimal) / optimal
        tables.append(table.assign(limit=limit, finite_time_bound=theorem / unit))
    return pd.concat(tables, ignore_index=True)


def _draw_limit(table: pd.DataFrame) -> Figure:
    figure, (left, right) = plots.panels(1, 2, size=(WIDTH, 3.9), width_ratios=(3, 2))
    for name, rows in table.groupby("policy", sort=False):
        colour = colour_of(left, str(name))
        curve(left, name, rows.horizon, *with_errors(rows.ratio, rows.stderr))
        if (rows.limit > 1).all():
            left.plot(rows.horizon, rows.limit, color=colour, linestyle=":", linewidth=1.2)
        if rows.finite_time_bound.notna().any():
            curve(right, name, rows.horizon, *with_errors(rows.ratio, rows.stderr))
            right.plot(rows.horizon, rows.finite_time_bound, "v-", color=colour, lw=0.8, ms=3)
    for ax in (left, right):
        bound(ax, rows.horizon, np.ones(len(rows)))
        ax.set(xscale="log", xticks=10.0 ** np.arange(3, 13, 3))
    left.set_ylim(bottom=0)
    right.set_yscale("log")
    right.yaxis.set_major_formatter("{x:g}")
    label(left, "horizon T", "mean pulls of the worse arm / (log T / kl)", "Towards the limits")
    label(right, "horizon T", title="Beside the finite-time bounds")
    keys = [
        Line2D([], [], color=GREY, linestyle=":", linewidth=1.2, label="a policy's own limit"),
        Line2D([], [], color=GREY, marker="v", lw=0.8, ms=3, label="a finite-time bound"),
    ]
    legend_below(figure, [*named_lines(left), *keys], 5)
    return figure


FIGURES = {
    "exploration-functions": Definition(
        "The exploration functions of the 2017 talk", _functions, _draw_functions
    ),
    "optimality": Definition(
        "Minimax and asymptotic optimality, measured", _optimality, _draw_optimality
    ),
    "limit": Definition("To a trillion rounds", _limit, _draw_limit),
}
