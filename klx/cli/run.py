"""`klx run`: a sweep with no grid, printed as a table."""

from typing import Annotated

import typer

from klx.cli import options
from klx.cli.sweep import answer


def run(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    family: options.Family = None,
    horizon: options.Horizon = 5000,
    runs: options.Runs = 2000,
    seed: options.Seed = 0,
    engine: options.Engine = None,
    measure: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="A klx.Recorder whose numbers are averaged beside regret."
        ),
    ] = None,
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
      klx run --arms my_file.py:arms:k=4 --measure my_file.py:Bias
    """
    players = {"arms": arms, "policy": policy, "g": g, "family": family}
    spec = {"engine": engine, "measure": measure, "horizon": horizon, "runs": runs, "seed": seed}
    answer(players | spec, json, plot, out, overwrite)
