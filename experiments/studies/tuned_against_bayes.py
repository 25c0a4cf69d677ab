"""How close can a tuned g come to the Bayes-optimal policy, and what does it lose elsewhere?"""

import dataclasses

import jax
import numpy as np
from _study import final_regret, main

import klx
from klx.exploration import Table
from klx.plots import canvas, curves, style
from klx.sensitivity import bayes_optimal_regret, worst_case

PRIOR = klx.arms.BernoulliPrior(2)
TABLE, STRETCHED = "tuned table", "tuned table, stretched to T"
RIVALS = {
    "kl-UCB": klx.policies.kl_ucb(),
    "kl-UCB++": klx.policies.kl_ucb_plus_plus(),
    "Thompson": klx.policies.thompson(),
}
FORMULAS = {
    "tuned c log t": klx.formula("c * log(t)", c=1.0),
    "tuned a log+(T / K n^e) + b": klx.formula("a * log+(T / (K * n^e)) + b", a=1.0, b=0.5, e=1.0),
}


def stretched(table, factor):
    """The same factors, at the same shares of another horizon."""
    counts = np.geomspace(1, factor * table.counts[-1], len(table.counts))
    return dataclasses.replace(table, times=factor * np.array(table.times), counts=counts)


def compute(quick):
    key = jax.random.key(0)
    horizon, runs, steps = (12, 256, 5) if quick else (200, 16_384, 300)
    horizons = [horizon * 2**power // 4 for power in range(3 if quick else 7)]
    starts = {} if quick else dict(FORMULAS)
    starts[TABLE] = Table.over(horizon, knots=2 if quick else 8)
    policies = {} if quick else dict(RIVALS)
    for name, g in starts.items():
        given = klx.policies.kl_ucb(g), PRIOR, key, horizon, runs // 8
        policies[name] = klx.tune(*given, steps=steps, test_runs=runs, worst=False).policy

    found = {}
    for name, policy in policies.items():
        if name == "Thompson":
            bayes = final_regret(policy, PRIOR, key, horizon, 16 * runs)
        else:
            bayes = klx.exact(policy, PRIOR, horizon).mean_regret[-1], 0
        worst = worst_case(policy, 2, key, horizon, runs)
        found[name] = {
            "constants": jax.tree.leaves(getattr(policy, "g", None)),
            "bayes": bayes,
            "worst": (worst.regret, worst.stderr),
            "worst_means": worst.arms.means,
        }
    table = policies[TABLE].g
    by_horizon = {
        name: [final_regret(policy, PRIOR, key, T, runs) for T in horizons]
        for name, policy in policies.items()
    }
    if not quick:
        moved = {T: klx.policies.kl_ucb(stretched(table, T / horizon)) for T in horizons}
        by_horizon[STRETCHED] = [final_regret(moved[T], PRIOR, key, T, runs) for T in horizons]
    times = np.arange(2, horizon)
    return {
        "horizon": horizon,
        "policies": found,
        "optimum": [(T, bayes_optimal_regret(T)) for T in horizons if T <= 400],
        "horizons": horizons,
        "by_horizon": by_horizon,
        "g": {n: table(times[times > n], n) for n in (2, 5, 12, 30, 75) if n + 1 < horizon},
    }


def draw(numbers):
    figure, (g, trade, far) = klx.plots.panels(1, 3, size=(12, 4.6))
    horizon, optimum = numbers["horizon"], dict(numbers["optimum"])
    times = np.arange(2, horizon)
    for shade, (n, values) in zip(np.linspace(0.25, 1, 5), numbers["g"].items(), strict=False):
        g.plot(times[-len(values) :], values, color=(0.1, 0.9 - 0.8 * shade, 0.6), label=f"n = {n}")
    curves.bound(g, times, np.log(times), "log t")
    style.label(g, "t", "g(t, n)", f"The table tuned at T = {horizon}")
    style.legend(g)

    names = list(numbers["by_horizon"])
    colours = dict(zip(names, style.PALETTE, strict=False))
    for name, one in numbers["policies"].items():
        (x, x_error), (y, y_error) = one["bayes"], one["worst"]
        trade.errorbar(x, y, 2 * y_error, 2 * x_error, "o", color=colours[name])
    trade.axvline(optimum[horizon], color=style.INK, linestyle=":", linewidth=1.2)
    style.label(trade, "Bayes regret", "regret on the worst means found", f"At T = {horizon}")

    for name, rows in numbers["by_horizon"].items():
        mean, error = np.transpose(rows)
        far.plot(numbers["horizons"], mean, color=colours[name], label=name)
        band = mean - 2 * error, mean + 2 * error
        far.fill_between(numbers["horizons"], *band, color=colours[name], alpha=0.2, linewidth=0)
    curves.bound(far, list(optimum), list(optimum.values()), "Bayes-optimal")
    canvas.log_scale(far, "x")
    style.label(far, "horizon T", "Bayes regret", "At other horizons, without tuning again")
    style.legend_below(figure, style.named_lines(far), most_columns=4)
    return figure


if __name__ == "__main__":
    main(__file__, compute, draw, __doc__)
