"""`klx sweep`: play a spec's grid, on one machine or several."""

import contextlib
import math
import sys
import time
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import klx
from klx._errors import InputError
from klx._files import as_path
from klx.cli import interrupts, options, terminal

if TYPE_CHECKING:
    import xarray

    from klx.studies.study import Study
    from klx.studies.sweeping import Progress

# With no terminal to draw a bar on, as in a cluster's log, progress is a line now and then.
_SECONDS_BETWEEN_LINES = 60


def sweep(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A TOML file.")],
    out: Annotated[Path | None, options.output("--out", "The netCDF file to write.")] = None,
    runs: Annotated[int | None, options.number("--runs", "Runs a cell, not the spec's.")] = None,
    engine: options.Engine = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Only give the cells, rounds, memory and time, from a short trial. "
            "This too runs any Python file that the spec names.",
        ),
    ] = False,
    overwrite: options.Overwrite = False,
    cluster: Annotated[
        str | None,
        typer.Option(
            "--cluster",
            metavar="CLUSTER",
            help="Share the work: auto under SLURM or MPI, or else HOST:PORT,PROCESSES,RANK.",
        ),
    ] = None,
) -> None:
    """Play every cell of a spec's grid, and save the result.

    If it is stopped, the same command goes on. If the spec has gained runs, policies, instances or
    grid values, it adds them to the result. If some cell has no result, the exit status is 1.

    \b
    Examples:
      klx sweep experiments/c-log-t.toml --dry-run
      klx sweep experiments/c-log-t.toml --out results.nc
    """
    from klx.studies import cluster as processes
    from klx.studies.spec import read_spec
    from klx.studies.study import Study

    if out is None and not dry_run:
        raise InputError("say where to save the result, as in --out results.nc")
    spec = as_path(spec)
    options.require_distinct(spec, out)
    checked = read_spec(spec, runs=runs, engine=engine)
    if cluster is not None:
        processes.join(cluster)
    if dry_run:
        terminal.in_enough_precision(lambda: _print_cost(Study(checked)))
        return

    started = time.perf_counter()
    result = terminal.in_enough_precision(lambda: _play(Study(checked), out, overwrite))
    bad = int((result.problem != "").sum())
    if processes.is_first():
        cells = f"{result.problem.size:,} cells" + (f" ({bad:,} with no result)" if bad else "")
        spent = terminal.duration(time.perf_counter() - started)
        terminal.say(f"{out}: {cells} of {checked.runs:,} runs, in {spent}. See `klx show`.")
    if bad:
        raise typer.Exit(1)


def answer(
    flags: Mapping[str, object], json: bool, plot: Path | None, out: Path | None, overwrite: bool
) -> None:
    """Play a spec that has no grid, and print its table or its JSON. A bad cell is an error."""
    from klx.cli.table import print_cells
    from klx.studies.spec import read_spec
    from klx.studies.study import Study

    options.require_distinct(out, plot)
    spec = read_spec(flags)

    def work() -> "xarray.Dataset":
        study = Study(spec)
        for refusal in study.refusals():
            raise InputError(refusal)
        return _play(study, out, overwrite)

    question, result = spec.question, terminal.in_enough_precision(work)
    if json:
        terminal.print_json(question.report(result))
    else:
        title = f"{spec.arms}, {question.title(result)}"
        print_cells(question, result, question.cells(result), title)
    problems = dict(zip(spec.names, result.problem.values, strict=True))
    if plot and not all(problems.values()):
        klx.plots.save(question.picture(result), plot)
    for name in filter(problems.get, problems):
        raise InputError(f"{name!r} has no result: {problems[name]}")


def _play(study: "Study", out: Path | None, overwrite: bool) -> "xarray.Dataset":
    """Play a study, showing its progress."""
    from klx.studies import cluster
    from klx.studies.sweeping import run_study

    last_line = time.monotonic()

    def show(now: "Progress") -> None:
        nonlocal last_line
        speed = f"{now.rounds_per_second:.3g} rounds/s, " * (not study.question.stops_early)
        detail = f"{speed}{terminal.duration(now.seconds_left)} left"
        advance(now.done, now.total, detail)
        if not sys.stderr.isatty() and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            terminal.note(f"klx: {now.done / now.total:.0%} done, {detail}")
            last_line = time.monotonic()

    kept = "finished work is kept, and the same command goes on from it"
    saving = interrupts.unwinding(f"klx: stopped; {kept}") if out else contextlib.nullcontext()
    try:
        with saving, terminal.progress("playing") as advance:
            return run_study(study, out, overwrite, show if cluster.is_first() else None)
    except OSError as error:
        if out is None:
            raise
        raise OSError(error.errno, f"{error.strerror}; {kept}", error.filename) from error


def _print_cost(study: "Study") -> None:
    from klx.studies.cost import estimate_cost
    from klx.studies.sweeping import describe_devices

    cost = estimate_cost(study)
    axes: dict[str, Sized] = {"policy": study.spec.names, **study.spec.axes}
    sizes = ", ".join(f"{name}: {len(values):,}" for name, values in axes.items())
    engines = {cell.engine for point in study.points for cell in point.cells} - {""}
    facts = {
        "cells": f"{len(study.points) * len(study.spec.names):,} ({sizes})",
        "runs": f"{study.spec.runs:,} a cell",
        "rounds": f"{'at most ' * study.question.stops_early}{study.rounds:,}",
        "engine": f"{' and '.join(sorted(engines))}, in {study.dtype}",
        "devices": describe_devices(),
        "chunk": f"{cost.shape.jobs:,} x {cost.shape.width:,} runs, {cost.shape.workers} at a time",
        "memory": f"about {math.ceil(cost.bytes / 2**20):,} MiB, beyond JAX's own",
        "time": f"about {terminal.duration(cost.seconds)}",
    }
    for name, fact in facts.items():
        terminal.say(f"{name:<9}{fact}")
