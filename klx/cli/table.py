"""The one table of cells, which `run`, `identify`, `tail` and `show` print."""

from collections.abc import Iterator

from pandas import DataFrame, Series
from xarray import Dataset

from klx.cli import terminal
from klx.questions.base import Column, Question
from klx.results import ranking, text

# The table of one point is turned on its side if it has more columns than this.
_MOST_COLUMNS = 8


def print_cells(question: Question, result: Dataset, cells: DataFrame, title: str) -> None:
    """Print cells, which may have ranks, and the notes on them."""
    is_ranked = "rank" in cells
    labels = list(_labels(result, cells))
    first, *others = question.table(result, cells)
    columns = [*labels, first._replace(text=lambda row: first.text(row) or "no result"), *others]
    if is_compared := len(result.policy) > 1 and "difference" in result:
        columns.insert(len(labels) + 1, _difference(result.attrs["baseline"]))
    table = [[column.header for column in columns]]
    table += [[column.text(row) for column in columns] for _, row in cells.iterrows()]
    if not is_ranked and len(columns) > _MOST_COLUMNS:
        table = [list(row) for row in zip(*table, strict=True)]
    terminal.print_table(table[0], table[1:], title, left=len(labels))

    differences = f" Differences are from {result.attrs['baseline']}, paired." * is_compared
    terminal.say(f"± is one standard error.{differences}")
    if is_ranked:
        terminal.say(f"* {ranking.TIES}.")
    for line in question.notes(result, cells):
        terminal.say(line)


def _labels(result: Dataset, cells: DataFrame) -> Iterator[Column]:
    """Yield the columns that say which cell a row is."""

    def coordinate(name: str) -> Column:
        form = {"f": ".6g", "i": ","}.get(cells[name].dtype.kind)
        return Column(name, lambda row: text.number(row[name], form) if form else row[name])

    def rank(row: Series) -> str:
        place = row["rank"] if isinstance(row["rank"], int) else "-"
        return f"{place}{'*' * row.tied}{'!' * row.fragile}"

    instance = ranking.grid_names(result, "instance")
    if "horizon" not in instance and cells.horizon.nunique() > 1:
        instance.append("horizon")
    yield from map(coordinate, instance)
    if "rank" in cells:
        yield Column("rank", rank)
    yield Column("policy", ranking.label_of)
    yield from map(coordinate, ranking.grid_names(result, "policy"))


def _difference(baseline: str) -> Column:
    def write(row: Series) -> str:
        written = text.estimate(row.difference, row.difference_stderr, signed=True)
        return "" if row.policy == baseline else written

    return Column("difference", write)
