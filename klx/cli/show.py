"""`klx show`: rank a saved result's cells, draw them, and export them."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

import klx
from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.cli import options, terminal

_INSTANCES_SHOWN, _DOUBTS_SHOWN = 50, 5


def show(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A result that --out wrote.")],
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Keep one value of a name in the grid, of `instance` or of `policy`, or several "
            "with commas. May be repeated.",
        ),
    ] = None,
    top: Annotated[int, options.number("--top", "Cells shown for each instance.", least=1)] = 10,
    against: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Draw the final regret against this name in the grid."),
    ] = None,
    divide_by: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Divide every regret by log-t, sqrt-kt or bound."),
    ] = None,
    plot: Annotated[
        Path | None, options.picture("--plot", "Draw regret against time, or against --against.")
    ] = None,
    heatmap: Annotated[
        Path | None, options.picture("--heatmap", "Draw the final regret over the grid.")
    ] = None,
    csv: Annotated[Path | None, options.output("--csv", "Write every cell's row as CSV.")] = None,
    latex: Annotated[
        Path | None, options.output("--latex", "Write policies against instances, for LaTeX.")
    ] = None,
    question: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Use the table and picture of your own question."
        ),
    ] = None,
) -> None:
    """Rank a result's cells, and mark those that cannot be told from the best.

    \b
    Examples:
      klx show results.nc --heatmap map.png --csv cells.csv
      klx show results.nc --where gap=0.1 --plot regret.png --latex table.tex
      klx show results.nc --against gap --divide-by bound --plot gap.png
    """
    import pandas

    from klx.cli import selection, table
    from klx.results import export, ranking

    file = as_path(file)
    options.require_distinct(file, plot, heatmap, csv, latex)
    result = klx.load(file)
    asked = klx.questions.question_of(result, question)
    for condition in where or ():
        result = selection.narrowed(result, condition)
    if against is not None:
        selection.require_name(result, "--against", against)
        if result[against].dtype.kind not in "if":
            raise InputError("--against needs a name with numbers: instances become panels")
    if divide_by:
        result = selection.without_lost_instances(result, asked.divided(result, divide_by))
    cells = asked.rank(result)
    best = pandas.concat([rows.head(top) for rows in ranking.by_instance(cells, result)])

    is_exact = (result.engine == "exact").any()
    runs = "no sampling" if is_exact else "{runs:,} runs a cell, seed {seed}".format(**result.attrs)
    title = f"{file}: {runs}, {result.attrs['dtype']}, on {result.attrs['device']}"
    table.print_cells(asked, result, shown := best.head(_INSTANCES_SHOWN * top), title)
    if len(shown) < len(cells):
        terminal.say(f"Showing {len(shown):,} of {len(cells):,} cells: see --top, --where, --csv.")
    for doubt in itertools.islice(asked.doubts(result, best[best.problem == ""]), _DOUBTS_SHOWN):
        terminal.say(f"! {doubt}")
    for lack, column in (("rank", "unranked"), ("result", "problem")):
        for name, cell in ranking.labelled(cells[cells[column] != ""].head(top), result):
            terminal.say(f"No {lack} for {name}: {cell[column]}")

    if csv:
        write_atomically(csv, export.to_csv(cells))
    if latex:
        write_atomically(latex, table.to_latex(asked, result, cells, best, title))
    if plot or heatmap or against:
        from klx.cli.pictures import Pictures

        if (cells.problem != "").all():
            raise InputError("none of these cells has a result to draw")
        pictures = Pictures(result, asked)
        if against:
            path = plot or file.with_name(f"{file.stem}-against-{against}.png")
            pictures.against(against, cells, path)
            terminal.note(f"klx: drew {path}")
        elif plot:
            pictures.curves(best, plot)
        if heatmap:
            pictures.grid(cells, heatmap)
