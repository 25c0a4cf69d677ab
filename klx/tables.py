"""Tables for a paper: ranks or verdicts, with any names of the grid as the columns."""

from collections.abc import Callable, Mapping, Sequence

from pandas import DataFrame, Series, concat
from xarray import Dataset

from klx._checks import unknown
from klx._errors import InputError
from klx.questions import Question, question_of
from klx.results import ranking, text
from klx.results.export import Entry, Table

__all__ = ["Table", "of_sweep", "of_verdicts"]

_DOUBT = "A dagger, or !, marks a mean that rests on a handful of runs"
_NO_RESULT = Entry("--")


def of_sweep(
    result: Dataset,
    columns: Sequence[str] = (),
    *,
    top: int = 10,
    question: Question | None = None,
) -> Table:
    """Tabulate a sweep's means. Those that cannot be told from the best are bold.

    Args:
        result: A dataset from `klx.sweep`, `klx.load` or `klx.questions.select`.
        columns: Names in the grid, or "policy", whose values are the columns. Cells are ranked
            within each value of such a name, and show their ranks. By default each instance is a
            column, and each policy a row.
        top: A policy is shown if it is among this many best anywhere.
        question: Your own question, if the result answers one.

    Returns:
        The table.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb", "ucb1"], "horizon": 20}
        >>> result = klx.questions.select(klx.sweep(spec | {"engine": "exact"}), at=[10, 20])
        >>> of_sweep(result, columns=["t"]).headers
        ['policy', 't=10', 't=20']
    """
    result, question = ranking.apart(result, columns), question or question_of(result)
    cells = question.rank(result)
    best = concat([rows.head(top) for rows in ranking.by_instance(cells, result)])
    kept, groups = ranking.by_policy(best, result), ranking.by_policy(cells, result)
    shown = concat([groups[name].assign(policy=name) for name in kept])
    first, *others = (column for column in question.table(result, cells) if column.panel)

    def mean(cell: Series) -> Entry:
        rank = f"{cell['rank']}{'*' * cell.tied}" if columns and not cell.unranked else ""
        doubtful = bool(cell.fragile or cell.unranked)
        written = first.text(cell).removesuffix(" ± 0" * (cell.engine == "exact"))
        return Entry(written, rank, cell.tied, doubtful)

    def plain(write: Callable[[Series], str]) -> Callable[[Series], Entry]:
        return lambda cell: Entry(write(cell))

    entries = {first.header: mean} | {x.header: plain(x.text) for x in others}
    names = ranking.grid_names(result, "instance")
    across = list(columns) or names
    when = "at time t" if ranking.has_times(result) else "of a whole run"
    note = f"Mean {first.header} {when}. ± is one standard error. Bold, or *, {ranking.TIES}."
    if (shown.fragile | (shown.unranked != "")).any():
        note += f" {_DOUBT}, or that has no rank."
    return _pivot(shown, [x for x in (*names, "policy") if x not in across], across, entries, note)


def of_verdicts(
    lines: DataFrame, rows: Sequence[str] | None = None, columns: Sequence[str] = ()
) -> Table:
    """Tabulate ratios to a rival's regret, with their verdicts. Wins are bold.

    Args:
        lines: What `klx.questions.judged` returns.
        rows: The names whose values are the rows. By default, all that are not `columns`.
        columns: The names whose values are the columns. With none, each row shows both regrets.

    Returns:
        The table.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb", "ucb1"], "horizon": 20}
        >>> lines = klx.questions.ratios(klx.sweep(spec | {"engine": "exact"}), "ucb1")
        >>> of_verdicts(klx.questions.judged(lines)).headers
        ['policy', 'regret', "rival's", 'ratio']
    """
    if rows is None:
        names = lines.columns[: lines.columns.get_loc("versus")].drop("adapted")
        # A sweep's one horizon, and a name that no line depends on, need no column.
        telling = (x for x in names if lines[x].nunique() > (x == "horizon"))
        rows = [name for name in telling if name not in columns]
    for name in (*rows, *columns):
        if name not in lines:
            raise unknown("name", name, lines.columns)

    if not (lines.verdict != "").any():
        raise InputError(f"there is no result to compare: {lines.problem.iloc[0]}")

    def ratio(line: Series) -> Entry:
        has_error = line.stderr > 0
        written = text.estimate(line.ratio, line.stderr) if has_error else f"{line.ratio:#.4g}"
        written = written.replace("inf", "∞")
        return Entry(written, line.verdict, line.verdict == "win", bool(line.fragile))

    quantity, rivals = lines["quantity"].iloc[0], " or ".join(lines.versus.unique())
    regrets = {
        quantity: lambda line: Entry(text.brief(line.regret)),
        "rival's": lambda line: Entry(text.brief(line.rival_regret)),
    }
    note = (
        f"Ratio to the {quantity} of {rivals}. ± is one standard error. "
        f"The verdicts share a risk of {ranking.RISK:.0%}."
    ) + f" {_DOUBT}." * bool(lines.fragile.any())
    entries = ({} if columns else regrets) | {"ratio": ratio}
    return _pivot(lines[lines.verdict != ""], rows, columns, entries, note)


def _pivot(
    cells: DataFrame,
    rows: Sequence[str],
    columns: Sequence[str],
    entries: Mapping[str, Callable[[Series], Entry]],
    note: str,
) -> Table:
    """Lay cells out by their values of some names down the table, and of others across it."""
    if len({*rows, *columns}) < len([*rows, *columns]):
        raise InputError("a name can be in the rows or the columns only once")
    found = {}
    for _, cell in cells.iterrows():
        row = tuple(text.coordinate(cell[name]) for name in rows)
        found[row, tuple(ranking.place(cell, [name]) for name in columns)] = cell
    if len(found) < len(cells):
        raise InputError("several lines share a place in the table: add a name to its rows")
    down, across = (_nested(keys) for keys in zip(*found, strict=True))

    def entry(cell: Series | None, write: Callable[[Series], Entry]) -> Entry:
        return _NO_RESULT if cell is None or cell.problem or not (x := write(cell)).text else x

    is_named = len(entries) > 1 or not columns
    headings = [(*column, name) if is_named else column for column in across for name in entries]
    body = [
        [entry(found.get((row, column)), write) for column in across for write in entries.values()]
        for row in down
    ]
    return Table(list(rows), down, headings, body, note)


def _nested(keys: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Return the distinct keys, in the order met, with those that begin alike together."""
    met: dict[tuple[str, ...], int] = {}
    places = {
        key: [met.setdefault(key[: end + 1], len(met)) for end in range(len(key))] for key in keys
    }
    return sorted(places, key=places.__getitem__)
