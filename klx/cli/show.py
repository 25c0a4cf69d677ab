"""`klx show`: rank a saved result's cells, draw them, and export them."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.cli import options, terminal

if TYPE_CHECKING:
    import pandas
    import xarray

_INSTANCES_SHOWN, _REMEDIES_SHOWN = 50, 5
_MARKS = (
    "± is one standard error. Bold cannot be told from the best, at 5% risk over all the pairs of "
    "a column."
)
_DAGGER = {
    "regret": " A dagger marks a mean that rests on a handful of runs.",
    "identify": " A dagger marks a method that is wrong more often than delta allows.",
}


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
    top: Annotated[int, options.number("--top", "Cells shown for each instance.")] = 10,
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
) -> None:
    """Rank a result's cells, and mark those that cannot be told from the best.

    \b
    Examples:
      klx show results.nc --heatmap map.png --csv cells.csv
      klx show results.nc --where gap=0.1 --plot regret.png --latex table.tex
      klx show results.nc --against gap --divide-by bound --plot gap.png
    """
    import pandas

    from klx.cli import selection
    from klx.results import export, ranking
    from klx.results.files import load
    from klx.results.scaling import DIVISORS
    from klx.specs.syntax import choose

    file = as_path(file)
    options.require_distinct(file, plot, heatmap, csv, latex)
    if top < 1:
        raise InputError(f"--top must be at least 1, but got {top}")
    divisor = divide_by and choose("rate for --divide-by", divide_by, DIVISORS)
    result = load(file)
    question = ranking.question_of(result)
    quantity = DIVISORS[divisor] if divisor else "regret"
    if question == "identify":
        quantity = quantity.replace("regret", "draws")
    for condition in where or ():
        result = selection.narrowed(result, condition)
    if against is not None:
        selection.require_name(result, "--against", against)
        if result[against].dtype.kind not in "if":
            raise InputError("--against needs a name with numbers: instances become panels")
    result = selection.divided(result, divisor) if divisor else result
    cells = ranking.rank(result)
    best = pandas.concat([rows.head(top) for rows in ranking.by_instance(cells, result)])

    attributes = result.attrs
    title = f"{file}: {attributes['runs']:,} runs a cell, seed {attributes['seed']}, "
    title += f"{attributes['dtype']}, on {attributes['device']}"
    headers, rows, left = _table(result, best, quantity)
    shown = rows[: _INSTANCES_SHOWN * top]
    terminal.print_table(headers, shown, title, left=left)
    if len(shown) < len(cells):
        terminal.say(f"Showing {len(shown):,} of {len(cells):,} cells: see --top, --where, --csv.")
    for line in [*_legend(result, best), *_remedies(result, best)]:
        terminal.say(line)
    for _, cell in cells[cells.problem != ""].head(top).iterrows():
        place = ranking.place(cell, ranking.grid_names(result))
        terminal.say(f"No result for {cell.policy}{place and ' at '}{place}: {cell.problem}")

    if csv:
        write_atomically(csv, export.to_csv(cells.rename(columns={"regret": quantity})))
    if latex:
        caption = f"{title}. Mean {quantity} of a whole run. {_MARKS}{_DAGGER.get(question, '')}"
        table = _for_print(result, cells, best, "draws" if question == "identify" else "regret")
        write_atomically(latex, export.to_latex(*table, 1, caption))
    if plot or heatmap or against:
        from klx.cli.pictures import Pictures

        if (cells.problem != "").all():
            raise InputError("none of these cells has a result to draw")
        pictures = Pictures(result, quantity)
        if against:
            path = plot or file.with_name(f"{file.stem}-against-{against}.png")
            pictures.against(against, cells, path)
            terminal.note(f"klx: drew {path}")
        elif plot:
            pictures.curves(best, plot)
        if heatmap:
            pictures.grid(cells, heatmap)


def _for_print(
    result: "xarray.Dataset", cells: "pandas.DataFrame", best: "pandas.DataFrame", quantity: str
) -> tuple[list[str], list[list[Any]]]:
    """Return the columns of each instance, and a row for each policy among the best in any."""
    from klx.results.export import Figure
    from klx.results.ranking import (
        by_instance,
        by_policy,
        chance_columns,
        errs_too_often,
        grid_names,
        place,
        question_of,
    )

    levels = chance_columns(cells) if question_of(result) == "tail" else []
    more = ["wrong"] if quantity == "draws" else levels

    def figures(rows: Any) -> list[Figure]:
        if rows is None or (cell := rows.iloc[0]).problem:
            return [Figure("--")] * (1 + len(more))
        doubtful = bool(cell.fragile or errs_too_often(rows, result).any())
        if quantity == "draws":
            mean = terminal.draws(cell.regret, cell.stderr, cell.at_least, cell.capped)
            others = [terminal.share(cell.error_rate, cell.error_low, cell.error_high)]
        else:
            mean = "--" if math.isnan(cell.regret) else terminal.estimate(cell.regret, cell.stderr)
            others = [terminal.chance(cell[name], cell[f"{name} stderr"]) for name in levels]
        return [Figure(mean, cell.tied, doubtful), *map(Figure, others)]

    instances, names = by_instance(cells, result), grid_names(result, "instance")
    headers = [x for rows in instances for x in (place(rows.iloc[0], names) or quantity, *more)]
    columns = [by_policy(rows, result) for rows in instances]
    return ["policy", *headers], [
        [policy, *(figure for column in columns for figure in figures(column.get(policy)))]
        for policy in by_policy(best, result)
    ]


def _table(
    result: "xarray.Dataset", cells: "pandas.DataFrame", quantity: str
) -> tuple[list[str], list[list[str]], int]:
    """Return the headers, the rows as text, and how many columns hold a cell's coordinates."""
    from klx.results.ranking import chance_columns, grid_names, question_of

    def numbers(name: str, digits: int = 6) -> list[str]:
        if cells[name].dtype.kind not in "if":
            return list(cells[name])
        form = "," if cells[name].dtype.kind == "i" else f".{digits}g"
        return ["" if math.isnan(value) else format(value, form) for value in cells[name]]

    def estimates(mean: str, error: str, signed: bool = False) -> list[str]:
        pairs = zip(cells[mean], cells[error], strict=True)
        return ["" if math.isnan(x) else terminal.estimate(x, e, signed) for x, e in pairs]

    instance = grid_names(result, "instance")
    if "horizon" not in instance and cells.horizon.nunique() > 1:
        instance.append("horizon")
    columns: list[tuple[str, Any]] = [(name, numbers(name)) for name in instance]
    marks = zip(cells["rank"].fillna(0), cells.tied, cells.fragile, strict=True)
    columns.append(("rank", [f"{n or '-'}{'*' * tied}{'!' * weak}" for n, tied, weak in marks]))
    columns.append(("policy", list(cells.policy)))
    columns += [(name, numbers(name)) for name in grid_names(result, "policy")]
    left = len(columns)
    question, means = question_of(result), estimates("regret", "stderr")
    if question == "identify":
        parts = cells.regret, cells.stderr, cells.at_least, cells.capped
        means = list(map(terminal.draws, *parts))
    blanks = ["no bound" if "lower bound" in problem else "failed" for problem in cells.problem]
    columns.append((quantity, [text or blank for text, blank in zip(means, blanks, strict=True)]))
    if result.sizes["policy"] > 1 and "difference" in result:
        differences = estimates("difference", "difference_stderr", signed=True)
        is_baseline = cells.policy == result.attrs["baseline"]
        pairs = zip(differences, is_baseline, strict=True)
        columns.append(("difference", ["" if own else text for text, own in pairs]))
    if question != "tail":
        columns += [("median", numbers("quantile 50%", 3)), ("99%", numbers("quantile 99%", 3))]
    if question == "identify":
        wrong = map(terminal.share, cells.error_rate, cells.error_low, cells.error_high)
        columns += [("wrong", list(wrong)), ("lower bound", numbers("lower_bound", 4))]
    for name in chance_columns(cells):
        if question == "tail":
            columns.append((name, list(map(terminal.chance, cells[name], cells[f"{name} stderr"]))))
            continue
        ends = zip(*(numbers(name + end, 2) for end in ("", " low", " high")), strict=True)
        columns.append((name, [f"{p} [{low}, {high}]" if p else "" for p, low, high in ends]))
    columns.append(("engine", list(cells.engine)))
    headers, texts = zip(*columns, strict=True)
    return list(headers), [list(row) for row in zip(*texts, strict=True)], left


def _legend(result: "xarray.Dataset", cells: "pandas.DataFrame") -> list[str]:
    from klx.engines.registry import pairing
    from klx.results.ranking import errs_too_often, question_of

    lines = [
        "± is one standard error. * cannot be told from the best, at 5% risk over all the pairs."
    ]
    if result.sizes["policy"] > 1 and "difference" in result:
        paired = pairing(cells.engine) if question_of(result) == "regret" else "paired"
        lines.append(f"Differences are from {result.attrs['baseline']}, {paired}.")
    if errs_too_often(cells, result).any():
        lines.append("A method that is clearly wrong more often than delta allows has no rank.")
    if cells.fragile.any():
        lines.append("! rests on a handful of runs, so its error is unreliable.")
    return lines


def _remedies(result: "xarray.Dataset", cells: "pandas.DataFrame") -> list[str]:
    """Say how to settle the first few fragile means."""
    from klx.results.ranking import grid_names, place
    from klx.specs.commands import remedy_for_fragile

    spec, names, lines = json.loads(result.attrs["spec"]), grid_names(result), []
    for _, cell in cells[cells.fragile].head(_REMEDIES_SHOWN).iterrows():
        values = {name: cell[name] for name in spec["grid"] if not math.isnan(cell[name])}
        instance = cell.instance if isinstance(spec["arms"], dict) else ""
        remedy = remedy_for_fragile(spec, cell.policy, instance, values, int(cell.horizon))
        lines.append(f"For {', '.join(filter(None, [cell.policy, place(cell, names)]))}, {remedy}")
    return lines
