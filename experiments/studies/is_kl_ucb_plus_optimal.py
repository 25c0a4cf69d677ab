"""Is KL-UCB+ on [0, 1] both minimax and asymptotically optimal? Evidence, not proof."""

import jax
import numpy as np
from _study import final_regret, main

import klx
from klx.plots import curves, style

POLICIES = {
    "empirical KL-UCB+": klx.policies.empirical_kl_ucb_plus(),
    "empirical KL-UCB": klx.policies.empirical_kl_ucb(),
    "KL-UCB-switch": klx.policies.kl_ucb_switch(),
    "MOSS": klx.policies.moss(),
}
# On the first, K_inf is four times the Bernoulli kl, so only an empirical index can be optimal.
INSTANCES = {
    "rewards in {0, ½, 1}": klx.arms.Discrete([0, 0.5, 1], [[0.1, 0.6, 0.3], [0.1, 0.8, 0.1]]),
    "Bernoulli (0.9, 0.8)": klx.arms.Bernoulli([0.9, 0.8]),
}


def worst_ratios(policy, key, arms, horizons, runs):
    found = [klx.sensitivity.worst_case(policy, arms, key, T, runs) for T in horizons]
    return [(one.ratio, one.ratio_stderr, *one.arms.means[:2]) for one in found]


def compute(quick):
    key, minimax, growth = jax.random.key(0), {}, {}
    policies = dict(list(POLICIES.items())[: 1 if quick else None])
    searches = {2: [20, 40]} if quick else {2: [100, 1000, 10_000], 10: [100, 400, 1600]}
    for arms, horizons in searches.items():
        runs = 64 if quick else 2048 if arms == 2 else 1024
        ratios = {name: worst_ratios(p, key, arms, horizons, runs) for name, p in policies.items()}
        minimax[arms] = {"horizons": horizons, "runs": runs, "policies": ratios}
    # These policies know their horizon, so each horizon is a simulation of its own.
    horizons, runs = ([20, 200], 64) if quick else ([100, 1000, 10_000, 100_000], 1024)
    for title, arms in list(INSTANCES.items())[: 1 if quick else None]:
        regrets = {
            name: [final_regret(policy, arms, key, T, runs) for T in horizons]
            for name, policy in policies.items()
        }
        constant = float(klx.theory.burnetas_katehakis(arms))
        growth[title] = {"horizons": horizons, "runs": runs, "policies": regrets, "bound": constant}
    return {"minimax": minimax, "growth": growth}


def draw(numbers):
    figure, (above, below) = klx.plots.panels(2, 2, size=(9, 6.6))

    def panel(ax, found, ylabel, title):
        for name, rows in found["policies"].items():
            mean, error = np.transpose(rows)[:2]
            look = klx.plots.style_of(name) | {"marker": "o", "markersize": 3}
            ax.plot(found["horizons"], mean, label=name, **look)
            ax.vlines(found["horizons"], mean - 2 * error, mean + 2 * error, color=look["color"])
        ax.set(xscale="log", ylim=(0, None))
        style.label(ax, "horizon T", ylabel, title)

    for ax, (arms, found) in zip(above, numbers["minimax"].items(), strict=False):
        panel(ax, found, "worst regret found, over √(KT)", f"Minimax: {arms} Bernoulli arms")
    for ax, (title, found) in zip(below, numbers["growth"].items(), strict=False):
        panel(ax, found, "mean regret", f"Asymptotic: {title}")
        bound = found["bound"] * np.log(found["horizons"])
        curves.bound(ax, found["horizons"], bound, "Burnetas–Katehakis constant × log T")
    style.legend_below(figure, style.named_lines(below[0]), most_columns=5)
    return figure


if __name__ == "__main__":
    main(__file__, compute, draw, __doc__)
