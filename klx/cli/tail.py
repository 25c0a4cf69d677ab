"""`klx tail`: the chance of a large regret, and the mean regret with a smaller error."""

from typing import Annotated

import typer

from klx._errors import InputError
from klx.cli import options
from klx.cli.sweep import answer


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
    if plot and not above:
        raise InputError("--plot draws the chances, so it needs levels: add --above")
    if any("," in level for level in above or ()):
        raise InputError("give each level its own --above, and write decimals with a point")
    levels = [options.real(level, "--above") for level in above or ()]
    spec = {"question": "tail", "arms": arms, "policy": policy, "g": g, "family": family}
    sizes = {"above": levels, "horizon": horizon, "runs": runs, "seed": seed}
    answer(spec | sizes, json, plot, out, overwrite)
