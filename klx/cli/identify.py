"""`klx identify`: how many draws each method takes to name the best arm."""

from typing import Annotated

import typer

from klx.cli import options
from klx.cli.sweep import answer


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
