"""What does the 3 log log t of the theorems cost, and where does log t over-explore?"""

from types import SimpleNamespace

import jax
import numpy as np
from _study import main

import klx
from klx.plots import curves, sensitivity_map, style
from klx.unlucky.estimate import Parts
from klx.unlucky.mean import weighted_runs

INSTANCES = {
    "two arms": klx.arms.Bernoulli([0.9, 0.8]),
    "ten arms": klx.arms.Bernoulli([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3),
}
CONSTANTS = [-3.5, -3, -2.5, -2, -1, 0, 1, 2, 3]


def regret(played):
    """The mean regret at each time, and its standard error."""
    return np.array(played.parts(played.account.regret).estimate)


def ratio(played, baseline):
    """The ratio of two mean regrets at each time, and its error over the runs that both played."""
    unit, both = regret(baseline)[0], slice(min(len(played.weights), len(baseline.weights)))
    value = regret(played)[0] / unit
    residuals = played.account.regret[both] - value * baseline.account.regret[both]
    error = Parts.of(residuals, played.weights[both], played.runs).estimate.stderr
    return np.array([value, error / unit])


def compute(quick):
    key, found = jax.random.key(0), {}
    horizon, map_horizon = (200, 50) if quick else (20_000, 1000)
    times = np.unique(np.geomspace(20, horizon, 16).round().astype(int))
    for name, arms in list(INSTANCES.items())[: 1 if quick else None]:
        runs = 256 if quick else 10_240 // len(arms)
        policies = {c: klx.policies.kl_ucb(klx.exploration.log_t(c)) for c in CONSTANTS}
        played = {c: weighted_runs(p, arms, key, horizon, runs, times) for c, p in policies.items()}
        where = klx.sensitivity.sensitivity_map(policies[0], arms, key, map_horizon, 50 * runs)
        end, few = map_horizon, map_horizon // 5
        regions = {
            "the first half": where.region(t=(0, end // 2)),
            "the last tenth": where.region(t=(end - end // 10, end)),
            "the second half, n < T/5": where.region((end // 2, end), (0, few)),
            "the second half, n >= T/5": where.region((end // 2, end), (few, end)),
        }
        found[name] = {
            "runs": runs,
            "final": [regret(one)[:, -1] for one in played.values()],
            "by_time": ratio(played[3], played[0]),
            "by_c": np.transpose([ratio(one, played[0])[:, -1] for one in played.values()]),
            "map": {field: value for field, value in vars(where).items() if field[0] != "_"},
            "regions": regions,
        }
    return {"times": times, "constants": CONSTANTS, "instances": found}


def draw(numbers):
    figure, ((by_time, by_c), maps) = klx.plots.panels(2, 2, size=(9.6, 7))
    times, found = np.array(numbers["times"]), numbers["instances"]
    ratios = {name: one["by_time"] for name, one in found.items()}
    ylabel = "regret, over that with log t"
    klx.plots.lines(times, ratios, xlabel="t", ylabel=ylabel, log_x=True, ax=by_time)
    curves.bound(
        by_time, times, 1 + 3 * np.log(np.log(times)) / np.log(times), "ratio of the two g"
    )
    style.label(by_time, title="g = log t + 3 log log t")
    style.legend(by_time)
    ratios = {name: one["by_c"] for name, one in found.items()}
    klx.plots.lines(numbers["constants"], ratios, xlabel="c", ylabel=ylabel, ax=by_c)
    by_c.set(ylim=(0, 2))
    style.label(by_c, title=f"g = log t + c log log t, at T = {times[-1]:,}")
    for ax, (name, one) in zip(maps, found.items(), strict=False):
        where = SimpleNamespace(**{field: np.array(x) for field, x in one["map"].items()})
        style.label(ax, title=f"g = log t, {name}: red over-explores; a dot is noise")
        sensitivity_map(where, ax=ax)
    return figure


if __name__ == "__main__":
    main(__file__, compute, draw, __doc__)
