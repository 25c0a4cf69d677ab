"""`klx show`: rank a saved result's cells, draw them, and export them."""

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import klx
from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.cli import options, terminal

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset

    from klx.questions import Question
    from klx.tables import Table

_INSTANCES_SHOWN, _DOUBTS_SHOWN = 50, 5
_INCHES = 2, 40


def _option(metavar: str | None, help: str, panel: str | None = None) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel)


def _look(metavar: str | None, help: str) -> typer.models.OptionInfo:
    return _option(metavar, help, "Pictures")


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A result that --out wrote.")],
    where: Annotated[
        list[str] | None,
        _option(
            "NAME=VALUE",
            "Keep one value of a name in the grid, of `instance` or of `policy`, or several with "
            "commas. May be repeated.",
        ),
    ] = None,
    at: Annotated[
        str, _option("TIMES", "Show these times, such as 100,1e3, as the name t in the grid.")
    ] = "",
    versus: Annotated[
        str | None, _option("POLICY", "Show the ratio to this rival: a win, a tie or a loss.")
    ] = None,
    top: Annotated[int, options.number("--top", "Cells shown for each instance.", least=1)] = 10,
    divide_by: Annotated[
        str | None, _option("RATE", "Divide every regret by log-t, sqrt-kt or bound.")
    ] = None,
    columns: Annotated[
        str, _option("NAMES", "Give the table a column for each value of these names, or policy.")
    ] = "",
    csv: Annotated[Path | None, options.output("--csv", "Write every cell's row as CSV.")] = None,
    latex: Annotated[Path | None, options.output("--latex", "Write the table for LaTeX.")] = None,
    plot: Annotated[
        Path | None, options.picture("--plot", "Draw regret against time, or against --against.")
    ] = None,
    heatmap: Annotated[
        Path | None, options.picture("--heatmap", "Draw the final regret over the grid.")
    ] = None,
    against: Annotated[
        str | None, _look("NAME", "Draw the final regret against this name in the grid.")
    ] = None,
    panels: Annotated[
        str, _look("NAMES", "Give each value of these names, or of policy, its own panel.")
    ] = "",
    band: Annotated[
        float | None, _look("SHARE", "Show the central 0.5 or 0.9 of the runs' final regrets.")
    ] = None,
    bound: Annotated[
        bool, typer.Option("--bound", help="Draw the lower bound.", rich_help_panel="Pictures")
    ] = False,
    line: Annotated[
        list[str] | None,
        _look("FORMULA", 'Draw a line, such as "Theorem 1: sqrt(K*t)". May be repeated.'),
    ] = None,
    markers: Annotated[
        bool,
        typer.Option("--markers", help="Mark each measured point.", rich_help_panel="Pictures"),
    ] = False,
    xscale: Annotated[Literal["linear", "log"] | None, _look(None, "The scale across.")] = None,
    yscale: Annotated[Literal["linear", "log"] | None, _look(None, "The scale upwards.")] = None,
    xlabel: Annotated[str | None, _look("TEXT", "The name of the horizontal axis.")] = None,
    ylabel: Annotated[str | None, _look("TEXT", "The name of the vertical axis.")] = None,
    title: Annotated[str | None, _look("TEXT", "A title over all the panels.")] = None,
    size: Annotated[str, _look("WxH", "The size in inches, such as 6.5x3.")] = "",
    question: Annotated[
        str | None, _option("FILE.py:NAME", "Use the table and picture of your own question.")
    ] = None,
) -> None:
    """Rank a result's cells, and mark those that cannot be told from the best.

    \b
    Examples:
      klx show results.nc --heatmap map.png --csv cells.csv
      klx show results.nc --versus kl-ucb++ --at 100,1000 --latex table.tex
      klx show results.nc --panels c --bound --xscale linear --plot regret.pdf
      klx show results.nc --against gap --divide-by bound --plot gap.png
    """
    from klx import questions, tables
    from klx.results import export, ranking

    file = as_path(file)
    unnamed = against and not plot
    plot = file.with_name(f"{file.stem}-against-{against}.png") if unnamed else plot
    options.require_distinct(file, plot, heatmap, csv, latex)
    for_curves = band is not None or bound or line or markers or xscale or yscale
    if not plot and (for_curves or (not heatmap and (xlabel or ylabel or title or size))):
        raise InputError("those flags change the curves of a picture: add --plot FILE")
    result = klx.load(file)
    asked = questions.question_of(result, question)
    for condition in where or ():
        result = questions.select(result, _condition(result, condition))
    times = [options.count(time) for time in _names(at)]
    result = questions.select(result, at=times, divide_by=divide_by)
    across = _names(columns) or (["t"] if times else [])

    # All is made before anything is printed or written, so that bad input gets only its one line.
    ranked = ranking.apart(result, [*across, *_names(panels)])
    cells = ranks = asked.rank(ranked)
    if versus:
        cells = questions.judged(questions.ratios(ranking.apart(result, across), versus))
        settings = [name for name in ranking.grid_names(result, "policy") if name not in across]
        table = tables.of_verdicts(cells, columns=across + settings * ("policy" in across))
    elif latex or across:
        table = tables.of_sweep(ranked, across, top=top, question=asked)
    else:
        table = None
    figures = {}
    if plot or heatmap:
        from klx.plots.grids import map_axes

        if (cells.problem != "").all():
            raise InputError("none of these cells has a result to draw")
        look: dict[str, Any] = {
            "panels": _names(panels),
            "versus": versus,
            "question": asked,
            "size": _size(size),
        }
        look |= {"xlabel": xlabel, "ylabel": ylabel, "title": title}
        if plot:
            curves: dict[str, Any] = {
                "band": band,
                "bound": bound,
                "lines": line or (),
                "markers": markers,
            }
            curves |= {"xscale": xscale, "yscale": yscale, "top": top}
            figures[plot] = klx.plots.sweep(result, against=against, **look, **curves)
        if heatmap and len(axes := map_axes(result, _names(panels))) == 1:
            figures[heatmap] = klx.plots.sweep(result, against=axes[0], **look)
        elif heatmap:
            figures[heatmap] = klx.plots.sweep_map(result, **look)

    is_exact = (result.engine == "exact").any()
    runs = "no sampling" if is_exact else "{runs:,} runs a cell, seed {seed}".format(**result.attrs)
    heading = f"{file}: {runs}, {result.attrs['dtype']}, on {result.attrs['device']}"
    terminal.say(heading)
    _print(asked, ranked, ranks, table if versus or across else None, top)
    for name, lines in cells.groupby("policy", sort=False) if versus else ():
        wins, ties, losses = (sum(lines.verdict == x) for x in ("win", "tie", "loss"))
        terminal.say(f"{name} wins {wins:,}, ties {ties:,} and loses {losses:,}.")
    if csv:
        write_atomically(csv, export.to_csv(cells))
    if latex and table:
        write_atomically(latex, f"% {export.latex_text(heading)}\n{table.latex()}".encode())
    for path, figure in figures.items():
        klx.plots.save(figure, path)
    if unnamed:
        terminal.note(f"klx: drew {plot}")


def _print(
    question: "Question", result: "Dataset", cells: "DataFrame", table: "Table | None", top: int
) -> None:
    """Print a table, or else the best cells one to a line; and then what is in doubt."""
    import pandas

    from klx.cli.table import print_cells
    from klx.results import ranking

    best = pandas.concat([rows.head(top) for rows in ranking.by_instance(cells, result)])
    if table:
        print(table)
        terminal.say(table.note)
        for note in question.notes(result, best):
            terminal.say(note)
    else:
        print_cells(question, result, shown := best.head(_INSTANCES_SHOWN * top), "")
        if len(shown) < len(cells):
            terminal.say(
                f"Showing {len(shown):,} of {len(cells):,} cells: see --top, --where, --csv."
            )
    doubts = dict.fromkeys(question.doubts(result, best[best.problem == ""]))
    for doubt in itertools.islice(doubts, _DOUBTS_SHOWN):
        terminal.say(f"! {doubt}")
    for lack, column in (("rank", "unranked"), ("result", "problem")):
        for name, cell in ranking.labelled(cells[cells[column] != ""].head(top), result):
            terminal.say(f"No {lack} for {name}: {cell[column]}")


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _size(text: str) -> tuple[float, float] | None:
    found = re.fullmatch(r"(\d+\.?\d*)x(\d+\.?\d*)", text)
    if text and not (found and all(_INCHES[0] <= float(x) <= _INCHES[1] for x in found.groups())):
        raise InputError(
            "--size takes a width and a height of {} to {} inches, as 6.5x3".format(*_INCHES)
        )
    return (float(found[1]), float(found[2])) if found else None


def _condition(result: "Dataset", condition: str) -> dict[str, list[str]]:
    """Read `NAME=VALUE,VALUE`. A comma may be inside a value's name, and the longest name wins."""
    name, _, text = (part.strip() for part in condition.partition("="))
    values = result[name].values.tolist() if name in result.coords else []
    parts, found = text.split(","), []
    while parts:
        ends = (end for end in range(len(parts), 1, -1) if ",".join(parts[:end]).strip() in values)
        end = next(ends, 1)
        found.append(",".join(parts[:end]).strip())
        del parts[:end]
    return {name: found}
