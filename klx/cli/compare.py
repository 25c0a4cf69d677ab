"""`klx compare`: is a policy better than its rivals, and where?"""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from klx._errors import InputError
from klx.cli import interrupts, options, terminal


def compare(
    policy: Annotated[
        list[str] | None,
        typer.Option(
            "--policy", metavar="POLICY", help="Yours: from `klx list`, or my_file.py:name."
        ),
    ] = None,
    g: Annotated[
        list[str] | None, typer.Option("--g", metavar="FORMULA", help="Yours: kl-UCB with this g.")
    ] = None,
    index: Annotated[
        list[str] | None, typer.Option("--index", metavar="FORMULA", help="Yours: this index.")
    ] = None,
    versus: Annotated[
        list[str] | None,
        typer.Option("--versus", metavar="POLICY", help="A rival. May be repeated."),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            "--suite",
            metavar="SUITE",
            help="bernoulli-1, gaussian-1, poisson-1 or exponential-1. By default it follows from "
            "--arms or --family.",
        ),
    ] = None,
    arms: Annotated[
        list[str] | None,
        typer.Option("--arms", metavar="ARMS", help="In place of the suite's. May be repeated."),
    ] = None,
    horizon: Annotated[
        list[int] | None, options.number("--horizon", "In place of the suite's. May be repeated.")
    ] = None,
    runs: Annotated[
        int | None, options.number("--runs", "Runs for a verdict: 1024, or 256 at long horizons.")
    ] = None,
    family: options.Family = None,
    seed: options.Seed = 0,
    verdicts_only: Annotated[
        bool, typer.Option("--verdicts-only", help="Skip the map, the fair rival and the search.")
    ] = False,
    json: options.Json = False,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FOLDER", help="Save the whole report here.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find whether your policy is better than its rivals, and where.

    It gives a verdict on each line of a standard suite, a map over pairs of arms, the instance on
    which yours loses most, the chance of a disaster there, and a rival with its exploration tuned.
    If it is stopped, the same command with --out goes on.

    \b
    Examples:
      klx compare --g "0.6*log+(T/(K*n))" --versus kl-ucb++ --versus thompson --out report
      klx compare --policy my_file.py:name --versus imed --suite poisson
      klx compare --policy moss --versus ucb --arms bernoulli:0.9,0.8 --horizon 1e3 --json
    """
    given = ("", policy), ("kl-ucb:", g), ("index:", index)
    own = [{text.strip(): kind + text} for kind, texts in given for text in texts or ()]
    if len(own) != 1:
        raise InputError("give one policy, by --policy, --g or --index; its rivals take --versus")
    if not versus:
        raise InputError("name a rival to compare with, as in --versus kl-ucb++")
    from klx import comparison

    begun: list[str] = []

    def show(step: str, share: float) -> None:
        if step not in begun:
            begun.append(step)
            if not sys.stderr.isatty():
                terminal.note(f"klx: step {len(begun)} of {1 if verdicts_only else 4}: {step}")
        advance(share, 1, f"step {len(begun)} of {1 if verdicts_only else 4}: {step}")

    def work() -> comparison.Comparison:
        return comparison.compare(
            own[0],
            versus,
            suite=suite,
            arms=arms,
            horizon=horizon,
            runs=runs,
            family=family,
            seed=seed,
            verdicts_only=verdicts_only,
            out=out,
            overwrite=overwrite,
            progress=show,
        )

    stopped = "klx: stopped; finished work is kept, and the same command goes on from it"
    saving = interrupts.unwinding(stopped) if out else contextlib.nullcontext()
    with saving, terminal.progress("comparing") as advance:
        found = terminal.in_enough_precision(work)
    if json:
        terminal.print_json(found.as_json())
    else:
        print(found)
    if out:
        terminal.note(f"klx: the whole report is {out / 'report.html'}")
