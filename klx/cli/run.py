"""`klx run`: a sweep with no grid, printed as a table."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klx.cli import options, terminal
from klx.cli.sweep import refuse_failures, run_one_point

if TYPE_CHECKING:
    import xarray

# The table shows each arm's pulls for at most this many arms.
_ARMS_SHOWN = 4


def run(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    family: options.Family = None,
    horizon: options.Horizon = 5000,
    runs: options.Runs = 2000,
    seed: options.Seed = 0,
    engine: options.Engine = None,
    json: options.Json = False,
    plot: options.Plot = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Play policies on the same rewards, and compare their regrets.

    \b
    Examples:
      klx run --arms bernoulli:0.9,0.8 --policy kl-ucb --horizon 5000 --runs 50000
      klx run --arms bernoulli:0.9,0.8 --g "log(t)" --g "c*log(t/n); c=0.5" --plot regret.png
      klx run --arms "clicks.csv; arm=item; reward=clicked" --policy thompson
      klx run --arms rewards.csv --policy ucb:c=0.25 --policy my_file.py:name --json
    """
    from klx.theory.lower import named_bound

    options.require_distinct(out, plot)
    flags = {"arms": arms, "policy": policy, "g": g, "family": family, "engine": engine}
    sizes = {"horizon": horizon, "runs": runs, "seed": seed}
    study, result = run_one_point(flags | sizes, out, overwrite)
    report = _report(result, named_bound(study.points[0].arms))
    if json:
        terminal.print_json(report)
    else:
        _print(report, arms)
    if plot:
        _draw(result, report["lower_bound"], plot)
    refuse_failures(report["policies"])


def _report(result: "xarray.Dataset", bound: tuple[str, float] | None) -> dict[str, Any]:
    final = result.isel(time=-1)
    horizon = int(result.horizon)
    fields = ["regret", "stderr", "pulls", "pulls_stderr", "difference", "difference_stderr"]
    fields += ["fragile", "engine", "problem"]
    columns = {field: final[field].values.tolist() for field in fields}
    return {
        "policies": [
            {"name": name, **{field: column[row] for field, column in columns.items()}}
            for row, name in enumerate(result.policy.values)
        ],
        "arms": result.arm.values.tolist(),
        "means": result.means.values.tolist(),
        "horizon": horizon,
        **({"changes": json.loads(result.change_times.item())} if "change_times" in result else {}),
        **{key: result.attrs[key] for key in ("runs", "seed", "dtype")},
        "lower_bound": bound
        and {"name": bound[0], "constant": bound[1], "regret": bound[1] * math.log(horizon)},
    }


def _draw(result: "xarray.Dataset", bound: dict[str, Any] | None, path: Path) -> None:
    import numpy as np

    from klx import plots
    from klx.plots import curves, style

    ax = plots.regret(result)
    if bound:
        times = result.time.values
        curves.bound(ax, times, bound["constant"] * np.log(times), f"{bound['name']} lower bound")
        style.legend(ax)
    plots.save(ax, path)


def _print(report: dict[str, Any], arms: str) -> None:
    from klx.engines.registry import pairing

    cells, names = report["policies"], report["arms"]
    columns = {
        "policy": [cell["name"] for cell in cells],
        "regret": [terminal.estimate(cell["regret"], cell["stderr"]) for cell in cells],
    }
    if len(cells) > 1:
        columns["difference"] = [""] + [
            terminal.estimate(cell["difference"], cell["difference_stderr"], signed=True)
            for cell in cells[1:]
        ]
    for arm, name in enumerate(names if len(names) <= _ARMS_SHOWN else ()):
        columns[f"pulls of arm {name}"] = [
            terminal.estimate(cell["pulls"][arm], cell["pulls_stderr"][arm]) for cell in cells
        ]
    columns["engine"] = [cell["engine"] for cell in cells]
    title = f"{arms}, horizon {report['horizon']:,}, {report['runs']:,} runs, seed {report['seed']}"
    terminal.print_table(list(columns), zip(*columns.values(), strict=True), title)

    paired = pairing(columns["engine"])
    differences = f" Differences are from the first policy, {paired}." if cells[1:] else ""
    terminal.say(f"± is one standard error.{differences}")
    if bound := report["lower_bound"]:
        terminal.say(
            "{name} lower bound, as T grows: {constant:.4g} log T = {regret:.4g}".format(**bound)
        )
