"""`klx tail`: the chance of a large regret, and the mean regret with a smaller error."""

from typing import Annotated, Any

import typer

from klx._errors import InputError
from klx.cli import options, terminal
from klx.cli.sweep import refuse_failures, run_one_point


def tail(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    family: options.Family = None,
    horizon: options.Horizon = 5000,
    above: Annotated[
        list[str] | None,
        typer.Option(
            metavar="X", help="A level of regret. May be repeated. With none, the mean alone."
        ),
    ] = None,
    runs: Annotated[int, options.number("--runs", "Runs, with the pilots.")] = 20_000,
    seed: options.Seed = 0,
    json: options.Json = False,
    plot: options.Plot = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Estimate the chance that regret exceeds each level, however small, and the mean regret.

    \b
    Examples:
      klx tail --arms bernoulli:0.9,0.8 --g "log(t)" --above 100 --above 400 --plot tail.png
      klx tail --arms bernoulli:0.9,0.8 --g "0.5*log(t/n)"
    """
    from klx.specs.syntax import Numbers

    options.require_distinct(out, plot)
    if plot and not above:
        raise InputError("--plot draws the chances, so it needs levels: add --above")
    if any("," in level for level in above or ()):
        raise InputError("give each level its own --above, and write decimals with a point")
    levels = [Numbers.one(level, "--above").at({}) for level in above or ()]
    spec = {"question": "tail", "arms": arms, "policy": policy, "g": g, "family": family}
    sizes = {"above": levels, "horizon": horizon, "runs": runs, "seed": seed}
    _, result = run_one_point(spec | sizes, out, overwrite)
    fields = {"chance": "chance", "stderr": "chance_stderr", "effective_runs": "effective_runs"}
    fields |= {"regret": "final_regret", "regret_stderr": "final_stderr"}
    fields |= {"tail_exponent": "tail_exponent", "problem": "problem"}
    cells: list[dict[str, Any]] = [
        {"name": name, "above": result.above.values}
        | {key: result[field].values[row] for key, field in fields.items()}
        for row, name in enumerate(result.policy.values)
    ]
    if json:
        about = {"means": result.means.values, "horizon": horizon, "runs": runs, "seed": seed}
        terminal.print_json({"policies": cells, **about, "dtype": result.attrs["dtype"]})
    else:
        _print(cells, f"{arms}, horizon {horizon:,}, {runs:,} runs, seed {seed}")
    if plot:
        from klx import plots

        plots.save(plots.tail(result), plot)
    refuse_failures(cells)


def _print(cells: list[dict[str, Any]], title: str) -> None:
    rows = []
    for cell in cells:
        mean = terminal.estimate(cell["regret"], cell["regret_stderr"])
        rows.append((cell["name"], "mean regret", mean, ""))
        columns = (cell[name] for name in ("above", "chance", "stderr", "effective_runs"))
        for level, chance, stderr, count in zip(*columns, strict=True):
            rows.append(
                (
                    "",
                    f"P(regret > {level:g})",
                    terminal.chance(chance, stderr),
                    f"{count:,.0f}" * bool(chance),
                )
            )
    terminal.print_table(["policy", "of", "estimate", "effective runs"], rows, title, left=2)
    terminal.say("± is one standard error.")
