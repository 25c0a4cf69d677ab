"""Which c is truly best as T grows, and which would plain runs choose?"""

import numpy as np
from _study import main
from scipy.special import rel_entr

import klx
from klx.plots import curves, style

BEST, SECOND = 0.9, 0.8
BUDGET, LOG_T = "c log+(T / (K n))", "c log t"
POLICIES = {BUDGET: "kl-ucb:g=c * log+(T / (K * n))", LOG_T: "kl-ucb:g=c * log(t)"}
CONSTANTS = [0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8, 0.9, 1.0]
HORIZONS = [10**3, 10**5, 10**7, 10**9]
FIELDS = ["final_regret", "final_stderr", "plain_regret", "rare_share", "rare_chance"]


def starving_chance(c, horizon, pulls=2000):
    """The chance that the best arm's index, with g = c log+(T / 2n), falls below the other mean.

    This is a recursion over the arm's pulls and successes, which uses nothing of klx.
    """
    alive, lost = np.ones(1), 0.0
    for n in range(1, min(pulls, horizon // 2)):
        alive, mean = np.convolve(alive, [1 - BEST, BEST]), np.arange(n + 1) / n
        kl = rel_entr(mean, SECOND) + rel_entr(1 - mean, 1 - SECOND)
        is_lost = (mean < SECOND) & (n * kl > c * np.log(horizon / 2 / n))
        lost, alive = lost + alive[is_lost].sum(), np.where(is_lost, 0, alive)
    return lost


def compute(quick):
    arms = klx.arms.Bernoulli([BEST, SECOND])
    constants, horizons = ([0.5, 1.0], [20, 40]) if quick else (CONSTANTS, HORIZONS)
    spec = {
        "arms": arms,
        "policy": dict(list(POLICIES.items())[: 1 if quick else None]),
        "horizon": horizons,
        "runs": 8 if quick else 512,
        "engine": "rounds" if quick else "leaps",
        "at": [],
        "grid": {"c": constants},
    }
    result = klx.sweep(spec).isel(instance=0, missing_dims="ignore")
    result["plain_regret"] = result.plain_regret.sel(time=result.horizon)
    cells = result[FIELDS].fillna(0).transpose("policy", "horizon", "c")
    return {
        "constants": constants,
        "horizons": horizons,
        "runs": spec["runs"],
        "critical": 1 / float(klx.theory.tail_exponent(arms)),
        "formulas": {
            str(name): {field: cells[field].sel(policy=name).values for field in FIELDS}
            for name in cells.policy.values
        },
        "starving_chance": [[starving_chance(c, T) for c in constants] for T in horizons],
    }


def draw(numbers):
    figure, axes = klx.plots.panels(1, 2, size=(9.6, 4.4), sharey=True)
    constants, critical = np.array(numbers["constants"]), numbers["critical"]
    for ax, (name, found) in zip(axes, numbers["formulas"].items(), strict=False):
        rows = zip(numbers["horizons"], *(np.array(found[x]) for x in FIELDS[:3]), strict=True)
        for horizon, mean, error, plain in rows:
            title = f"T = {horizon:,}"
            curves.curve(ax, title, constants, *curves.with_errors(mean, error))
            ax.lines[-1].set(linestyle="-", marker="")
            colour = style.colour_of(ax, title)
            ax.plot(constants, plain, ":", color=colour, linewidth=1.2)
            ax.plot(constants[mean.argmin()], mean.min(), "o", color=colour)
            ax.plot(constants[plain.argmin()], plain.min(), "o", color=colour, mfc="none", ms=9)
        ax.axvline(critical, color=style.GREY, linewidth=0.8)
        ax.text(critical + 0.01, 500, f"critical c = {critical:.3f}", color=style.GREY, fontsize=8)
        ax.set(yscale="log", ylim=(3, 1000))
        style.label(ax, "c", title=f"g = {name}")
    style.label(axes[0], y="mean regret")
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].plot([], [], "o-", color=style.INK, label="true mean, and its least")
    axes[0].plot([], [], "o:", color=style.INK, mfc="none", ms=9, label="plain mean, and its least")
    style.legend_below(figure, style.named_lines(axes[0]), 6)
    return figure


if __name__ == "__main__":
    main(__file__, compute, draw, __doc__)
