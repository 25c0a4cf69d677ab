"""`klx run`, `klx identify` and `klx tail`: sweeps with no grid, each printed as a table."""

from typing import Annotated

import typer

from klx._errors import InputError
from klx.cli import options
from klx.cli.sweep import answer


def run(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    index: options.Indices = None,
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
      klx run --arms bernoulli:0.9,0.8 --index "mean + sqrt(2*variance*log(t)/n) + 1/n"
      klx run --arms "clicks.csv; arm=item; reward=clicked" --policy thompson
      klx run --arms rewards.csv --policy ucb:c=0.25 --policy my_file.py:name --json
      klx run --arms my_file.py:arms:k=4 --measure my_file.py:Bias
    """
    players = {"arms": arms, "policy": policy, "g": g, "index": index, "family": family}
    spec = {"engine": engine, "measure": measure, "horizon": horizon, "runs": runs, "seed": seed}
    answer(players | spec, json, plot, out, overwrite)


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
    delta: Annotated[str, typer.Option(metavar="X", help="The chance of error allowed.")] = "0.1",
    epsilon: Annotated[
        str, typer.Option(metavar="X", help="An arm within this of the best is right too.")
    ] = "0",
    best: Annotated[int, options.number("--best", "Arms to name, for kl-lucb.", least=1)] = 1,
    family: options.Family = None,
    max_draws: Annotated[
        int, options.number("--max-draws", "The cap on a run's draws.", least=1)
    ] = 10**6,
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
    policy = policy or (["kl-lucb"] if best > 1 else None)
    spec = {"question": "identify", "arms": arms, "policy": policy, "family": family}
    numbers = {
        "delta": options.real(delta, "--delta"),
        "epsilon": options.real(epsilon, "--epsilon"),
    }
    sizes = {"stop_threshold": threshold, "best": best, "horizon": max_draws, "runs": runs}
    answer(spec | numbers | sizes | {"seed": seed}, json, plot, out, overwrite)


def tail(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    index: options.Indices = None,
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
    players = {"arms": arms, "policy": policy, "g": g, "index": index, "family": family}
    sizes = {"above": levels, "horizon": horizon, "runs": runs, "seed": seed}
    answer({"question": "tail"} | players | sizes, json, plot, out, overwrite)
