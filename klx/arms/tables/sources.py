"""Open a file or a data frame, and find the table in it."""

import collections
import csv
import io
import itertools
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError
from klx.arms.tables.cells import FLAGS, Table, is_missing, is_number, is_value, tidy

MOST_MEGABYTES = 200
_ROWS_SEARCHED = 100
# Commas are last, since decimals use them too.
_SEPARATORS = ";\t|,"
_JSON_LINES = (".jsonl", ".ndjson")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_SPREADSHEETS = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd", ".ods": "odfpy"}
# The package that pandas needs for each format that is not text.
_READERS = {**_SPREADSHEETS, ".parquet": "pyarrow"}
_TEXT = (".csv", ".tsv", ".txt", *_JSON_LINES)
ENDINGS = (*(text + end for text in _TEXT for end in ("", *_COMPRESSED)), *_READERS)


def frame_table(frame: pd.DataFrame, wanted: Collection[str], unit: str = "index") -> Table:
    """Make a table of a data frame."""
    if not len(frame.columns):
        raise InputError("the table has no columns")
    # `groupby` leaves the arms in the index, which is a column only for those who ask for it.
    asked = {x.casefold() for x in wanted} - {tidy(x).casefold() for x in frame.columns}
    levels = [x for x in frame.index.names if x and str(x).casefold() in asked]
    frame = frame.assign(**{str(x): frame.index.get_level_values(x) for x in levels})
    return Table(frame.dropna(how="all"), [*map(tidy, frame.columns)], unit=unit)


def file_table(
    path: Path, sheet: str | None, wanted: Collection[str], header: bool | None, is_long: bool
) -> Table:
    """Open a file in the format that its name's ending gives. Any other ending is read as text."""
    ending, separator = path.suffix.lower(), None
    if sheet is not None and ending not in _SPREADSHEETS:
        raise InputError("only a spreadsheet has sheets: leave out sheet=")
    _check_size(path.stat().st_size)
    try:
        if ending == ".parquet":
            return frame_table(pd.read_parquet(path), wanted)
        if ending in _SPREADSHEETS:
            grid = pd.read_excel(path, sheet or 0, header=None, dtype=str, na_filter=False)
            grid = grid.fillna("")  # A cell that holds an error is NaN.
        elif set(_JSON_LINES) & {x.lower() for x in path.suffixes[-1 - (ending in _COMPRESSED) :]}:
            records = pd.read_json(_text_of(path), lines=True, dtype=False, precise_float=True)
            return frame_table(records.set_axis(records.index + 1), wanted, "record")
        else:
            grid, separator = _read_csv(_text_of(path), wanted)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text: save it as UTF-8") from None
    except Exception as error:  # Each reader has errors of its own for a damaged file.
        if isinstance(error, ImportError) and (package := _READERS.get(ending)):
            raise InputError(f"a {ending} file needs {package}: pip install {package}") from None
        advice = ". Close any open quote, and quote any cell that holds the separator"
        cause = quote(tidy(error), 200) + advice * isinstance(error, pd.errors.ParserError)
        raise InputError(f"the file cannot be read as {ending or 'text'}: {cause}") from None
    grid.index += 1
    return _from_header_on(Table(grid, [], separator), wanted, header, is_long)


def _check_size(count: int) -> None:
    if count > MOST_MEGABYTES * 10**6:
        raise InputError(f"the file is over the limit of {MOST_MEGABYTES} MB")


def _text_of(path: Path) -> io.TextIOWrapper:
    with pd.io.common.get_handle(path, "rb", compression="infer", is_text=False) as file:
        data = file.handle.read(MOST_MEGABYTES * 10**6 + 1)
    _check_size(len(data))
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")


def _read_csv(text: io.TextIOWrapper, wanted: Collection[str]) -> tuple[pd.DataFrame, str]:
    """Read every line as a row, by the separator that best cuts out the wanted names or numbers."""
    top = list(itertools.islice(text, _ROWS_SEARCHED))
    raw = {x: list(csv.reader(top, delimiter=x, skipinitialspace=True)) for x in _SEPARATORS}
    samples = {x: [cells for cells in map(_trimmed, rows) if cells] for x, rows in raw.items()}
    cut = {x: [cells for cells in rows if len(cells) > 1] for x, rows in samples.items()}
    numeric = {x: sum(any(map(is_value, cells)) for cells in rows) for x, rows in cut.items()}

    def merit(x: str) -> tuple[int, ...]:
        are_pairs = all(len(cells) == 2 and is_number(cells[1]) for cells in samples[x])
        names = max(_names_found(samples[x], wanted), default=0)
        return names, are_pairs, 2 * numeric[x] > max(numeric.values()), len(cut[x])

    separator = max(_SEPARATORS, key=merit)
    columns = range(max(map(len, raw[separator]), default=0) + 1)
    text.seek(0)
    verbatim = {"dtype": object, "na_filter": False, "skip_blank_lines": False}
    grid = pd.read_csv(text, sep=separator, names=columns, skipinitialspace=True, **verbatim)
    return grid, separator


def _trimmed(row: Iterable[str]) -> list[str]:
    cells = list(map(tidy, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def plain_name(name: str) -> str:
    return name.casefold().removesuffix("s")


def _names_found(rows: list[list[str]], wanted: Collection[str]) -> list[int]:
    """Count the wanted names in each row. One alone may be data, if it is below a number."""
    names = set(map(plain_name, wanted))
    found = [len(names.intersection(map(plain_name, x))) * (len(x) > 1) for x in rows]
    first = next((at for at, x in enumerate(rows) if x[1:] and any(map(is_number, x))), len(rows))
    return [count * (count > 1 or at <= first) for at, count in enumerate(found)]


def _from_header_on(
    table: Table, wanted: Collection[str], header: bool | None, is_long: bool
) -> Table:
    """Name the columns of a grid of text, and leave in it only the rows of data."""
    is_blank = np.ones(len(table.rows), bool)
    for _, column in table.rows.items():
        is_blank[is_blank] = [not cell.strip() for cell in column.to_numpy()[is_blank]]
    grid = table.rows = table.rows[~is_blank] if is_blank.any() else table.rows
    rows = [_trimmed(row) for row in grid.iloc[:_ROWS_SEARCHED].to_numpy()]
    widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        advice = "separate the cells by commas, semicolons, tabs or bars"
        raise InputError(f"found no header and no rows of two or more cells: {advice}")
    width = max(widths, key=lambda width: (widths[width], width))
    if header is not False and any(found := _names_found(rows, wanted)):
        at, header = found.index(max(found)), True
    else:
        at, header = _start(table, rows, width, header, is_long)
    table.names = rows[at] if header else [""] * (width if is_long else max(widths))
    table.skip(np.arange(len(grid)) < at, "above the table")
    table.rows = table.rows.iloc[int(header) :]
    # A header of numbers alone cannot be told from a row that happens to equal it.
    if header and not all(map(is_number, table.names)):
        table.skip(table.rows.eq(grid.iloc[at]).all(axis=1).to_numpy(), "of the header again")
    beyond = table.cells(range(len(table.names), grid.shape[1]))
    advice = "quote any value that holds the separator, such as a decimal comma"
    beyond.refuse(beyond.each(bool), f"is past the table's {len(table.names)} columns: {advice}")
    return table


def _start(
    table: Table, rows: list[list[str]], width: int, header: bool | None, is_long: bool
) -> tuple[int, bool]:
    """Find a table's first row by shape alone, and say whether it is a header."""
    full = [at for at, cells in enumerate(rows) if len(cells) >= width]
    top = next((at for at in full if _is_data(rows, at)), len(rows))
    if not any(map(is_value, itertools.chain(*rows[top:]))):
        top = min(top, full[0] + 1)  # Among words alone, a title cannot be told from a row.
    above = [at for at in full if at < top]
    # Decimal commas that lack their quotes make the rows wider than the header just above them.
    is_close = 0 < top < len(rows) and table.rows.index[top - 1] + 1 == table.rows.index[top]
    if is_close and rows[top - 1][1:] and not _is_data(rows, top - 1):
        above.append(top - 1)
    if header or (above and header is None):
        filled = {at: sum(not is_missing(x) for x in rows[at]) for at in above[::-1] or [top]}
        return max(filled, key=filled.__getitem__), True
    if header is None and (not is_long or _may_be_header(rows[top:])):
        advice = "add header=yes or header=no"
        raise InputError(f"{table.place(top)} may be the header or a row of data: {advice}")
    return next(at for at, x in enumerate(rows) if at in full or any(map(is_number, x))), False


def _is_data(rows: list[list[str]], at: int) -> bool:
    """Say whether a row has a number, or a word that comes again in its column."""

    def words(cells: list[str]) -> set[tuple[int, str]]:
        folded = enumerate(cell.casefold() for cell in cells)
        return {(i, "yes" if x in FLAGS else x) for i, x in folded if not is_missing(x)}

    below = (words(other) for other in rows[at + 1 :] if other != rows[at])
    return any(map(is_number, rows[at])) or any(map(words(rows[at]).intersection, below))


def _may_be_header(rows: list[list[str]]) -> bool:
    """Say whether the first row has a word above numbers, or above names that all come again."""
    for top, *below in zip(*rows, strict=False):
        counts = collections.Counter(cell for cell in below if not is_missing(cell))
        is_new = not (is_value(top) or is_missing(top) or top in counts)
        is_lone = len(counts) > 1 and min(counts.values()) > 1
        if is_new and counts and (is_lone or all(map(is_number, counts))):
            return True
    return False
