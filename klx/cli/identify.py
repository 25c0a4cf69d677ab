"""`klx identify`: how many draws each method takes to name the best arm."""

import math
from typing import Annotated, Any

import typer

from klx.cli import options, terminal
from klx.cli.sweep import refuse_failures, run_one_point


def identify(
    arms: options.Arms,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="METHOD",
            help="A method from `klx list`, a regret policy, or my_file.py:name. May be repeated.",
        ),
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(
            metavar="FORMULA", help="A formula of t, r, delta and K. The default is proved."
        ),
    ] = None,
    delta: Annotated[float, typer.Option(metavar="X", help="The chance of error allowed.")] = 0.1,
    epsilon: Annotated[
        float, typer.Option(metavar="X", help="An arm within this of the best is right too.")
    ] = 0.0,
    best: Annotated[int, options.number("--best", "Arms to name, for kl-lucb.")] = 1,
    family: options.Family = None,
    max_draws: Annotated[int, options.number("--max-draws", "The cap on a run's draws.")] = 10**6,
    runs: options.Runs = 2000,
    seed: options.Seed = 0,
    json: options.Json = False,
    plot: options.Plot = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw until the best arm can be named, and compare the methods' draws and errors.

    \b
    Examples:
      klx identify --arms bernoulli:0.5,0.4,0.3 --policy track-and-stop --policy kl-lucb
      klx identify --arms gaussian:1,0,0 --threshold "log((log(t)+1)/delta)" --delta 0.05
    """
    options.require_distinct(out, plot)
    policy = policy or (["kl-lucb"] if best > 1 else None)
    spec = {"question": "identify", "arms": arms, "policy": policy, "family": family}
    asked = {"stop_threshold": threshold, "delta": delta, "epsilon": epsilon, "best": best}
    sizes = {"horizon": max_draws, "runs": runs, "seed": seed}
    study, result = run_one_point(spec | asked | sizes, out, overwrite)
    report = _report(study, result)
    if json:
        terminal.print_json(report)
    else:
        _print(report, arms)
    if plot:
        from klx import plots

        plots.save(plots.stopping_times(result), plot)
    refuse_failures(report["policies"])


def _report(study: Any, result: Any) -> dict[str, Any]:
    fields = ["stopping_time", "stderr", "error_rate", "error_low", "error_high", "capped"]
    fields += ["at_least", "pulls", "pulls_stderr", "difference", "difference_stderr", "problem"]
    levels = [f"{level:g}" for level in result.level.values]
    first = result.isel(policy=int(result.lower_bound.notnull().values.argmax()))
    return {
        "policies": [
            {
                "name": name,
                "threshold": study.threshold_of(row),
                **{field: result[field].values[row] for field in fields},
                "quantiles": dict(zip(levels, result.quantiles.values[row], strict=True)),
            }
            for row, name in enumerate(result.policy.values)
        ],
        **{x: first[x].values.tolist() for x in ("characteristic_time", "weights", "lower_bound")},
        "arms": result.arm.values.tolist(),
        "means": result.means.values.tolist(),
        **{key: study.spec.asked[key] for key in ("delta", "epsilon", "best")},
        "max_draws": int(result.horizon),
        **{key: result.attrs[key] for key in ("runs", "seed", "dtype")},
    }


def _print(report: dict[str, Any], arms: str) -> None:
    rows = [
        (
            cell["name"],
            terminal.draws(*(cell[x] for x in ("stopping_time", "stderr", "at_least", "capped"))),
            *(f"{cell['quantiles'][level]:,.0f}" for level in ("0.5", "0.95")),
            terminal.share(cell["error_rate"], cell["error_low"], cell["error_high"]),
            " ".join(f"{pulls:,.0f}" for pulls in cell["pulls"][:6])
            + " ..." * (len(cell["pulls"]) > 6),
        )
        for cell in report["policies"]
    ]
    title = f"{arms}, delta {report['delta']:g}, {report['runs']:,} runs, seed {report['seed']}"
    terminal.print_table(["method", "draws", "median", "95%", "wrong", "pulls"], rows, title)
    terminal.say("± is one standard error, and brackets hold a 95% interval.")
    for text in dict.fromkeys(cell["threshold"] for cell in report["policies"]):
        names = ", ".join(cell["name"] for cell in report["policies"] if cell["threshold"] == text)
        terminal.say(f"The threshold of {names} is {text}.")
    if not math.isnan(report["lower_bound"]):
        terminal.say(
            "Lower bound: {lower_bound:,.5g} draws, from T* = {characteristic_time:,.5g}.".format(
                **report
            )
        )
