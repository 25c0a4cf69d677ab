"""Open a file or a data frame, and find the table in it."""

import collections
import csv
import dataclasses
import io
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError
from klx.arms.tables.cells import FLAGS, Table, is_missing, is_number, is_value, tidy
from klx.arms.tables.doubts import check_quotes
from klx.arms.tables.layouts import Settings, plain_name, spare_columns

MOST_MEGABYTES = 200
_ROWS_SEARCHED = 100
_ROWS_AT_ONCE = 20_000
_VERBATIM = {"dtype": object, "na_filter": False}
# Commas are last, since decimals use them too.
_SEPARATORS = ";\t|,"
_JSON_LINES = (".jsonl", ".ndjson")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_SPREADSHEETS = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".xls": "xlrd", ".ods": "odfpy"}
# The package that pandas needs for each format that is not text.
_READERS = {**_SPREADSHEETS, ".parquet": "pyarrow"}
_TEXT = (".csv", ".tsv", ".txt", *_JSON_LINES)
ENDINGS = (*(text + end for text in _TEXT for end in ("", *_COMPRESSED)), *_READERS)


def frame_table(frame: pd.DataFrame, settings: Settings, unit: str = "index") -> Table:
    """Make a table of a data frame."""
    if not len(frame.columns):
        raise InputError("the table has no columns")
    # `groupby` leaves the arms in the index, which is a column only for those who ask for it.
    asked = {x.casefold() for x in settings.wanted} - {tidy(x).casefold() for x in frame.columns}
    levels = [x for x in frame.index.names if x and str(x).casefold() in asked]
    frame = frame.assign(**{str(x): frame.index.get_level_values(x) for x in levels})
    return Table(frame.dropna(how="all"), [*map(tidy, frame.columns)], unit=unit)


def file_table(path: Path, settings: Settings) -> Table:
    """Open a file in the format that its name's ending gives. Any other ending is read as text."""
    ending = path.suffix.lower()
    if settings.sheet is not None and ending not in _SPREADSHEETS:
        raise InputError("only a spreadsheet has sheets: leave out sheet=")
    try:
        with pd.io.common.get_handle(path, "rb", compression="infer", is_text=False) as file:
            file.handle.seek(MOST_MEGABYTES * 10**6)
            if file.handle.read(1):
                raise InputError(f"the file is over the limit of {MOST_MEGABYTES} MB")
            if ending == ".parquet":
                return frame_table(pd.read_parquet(path), settings)
            if ending in _SPREADSHEETS:
                grid = pd.read_excel(path, settings.sheet or 0, header=None, **_VERBATIM)
                # A cell that holds an error is NaN.
                return _from_header_on(iter([grid.fillna("").astype(str)]), None, settings)
            file.handle.seek(0)
            text = io.TextIOWrapper(file.handle, "utf-8-sig")
            if any(x.lower() in _JSON_LINES for x in path.suffixes[-1 - (ending in _COMPRESSED) :]):
                records = pd.read_json(text, lines=True, dtype=False, precise_float=True)
                return frame_table(records.set_axis(records.index + 1), settings, "record")
            return _read_csv(text, settings)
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


def _read_csv(text: TextIO, settings: Settings) -> Table:
    """Read every line as a row, by the separator that best cuts out the wanted names or numbers."""
    top = list(itertools.islice(text, _ROWS_SEARCHED))
    raw = {x: list(csv.reader(top, delimiter=x, skipinitialspace=True)) for x in _SEPARATORS}
    samples = {x: [cells for cells in map(_trimmed, rows) if cells] for x, rows in raw.items()}
    cut = {x: [cells for cells in rows if len(cells) > 1] for x, rows in samples.items()}
    numeric = {x: sum(any(map(is_value, cells)) for cells in rows) for x, rows in cut.items()}

    def merit(x: str) -> tuple[int, ...]:
        are_pairs = all(len(cells) == 2 and is_number(cells[1]) for cells in samples[x])
        names = max(_names_found(samples[x], settings.wanted), default=0)
        return names, are_pairs, 2 * numeric[x] > max(numeric.values()), len(cut[x])

    separator = max(_SEPARATORS, key=merit)
    columns = range(max(map(len, raw[separator]), default=0) + 1)
    text.seek(0)
    cuts = {"sep": separator, "skipinitialspace": True, "skip_blank_lines": False}
    grids = pd.read_csv(text, names=columns, chunksize=_ROWS_AT_ONCE, **cuts, **_VERBATIM)
    return _from_header_on(grids, separator, settings)


def _trimmed(row: Iterable[str]) -> list[str]:
    cells = list(map(tidy, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _names_found(rows: list[list[str]], wanted: Collection[str]) -> list[int]:
    """Count the wanted names in each row. One alone may be data, if it is below a number."""
    names = set(map(plain_name, wanted))
    found = [len(names.intersection(map(plain_name, x))) * (len(x) > 1) for x in rows]
    first = next((at for at, x in enumerate(rows) if x[1:] and any(map(is_number, x))), len(rows))
    return [count * (count > 1 or at <= first) for at, count in enumerate(found)]


def _filled_lines(grid: pd.DataFrame) -> pd.DataFrame:
    """Number the rows from 1, and leave out the blank ones."""
    is_blank = np.ones(len(grid), bool)
    for _, column in grid.items():
        is_blank[is_blank] = [not cell.strip() for cell in column.to_numpy()[is_blank]]
    return grid.set_axis(grid.index + 1)[~is_blank]


def _from_header_on(
    grids: Iterator[pd.DataFrame], separator: str | None, settings: Settings
) -> Table:
    """Name the columns of a grid of text that comes in parts, and keep only the rows of data.

    Of a column that cannot be used, only the first part is kept.
    """
    table = Table(grid := _filled_lines(next(grids)), [], separator)
    rows = [_trimmed(row) for row in grid.iloc[:_ROWS_SEARCHED].to_numpy()]
    widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        advice = "separate the cells by commas, semicolons, tabs or bars"
        raise InputError(f"found no header and no rows of two or more cells: {advice}")
    width = max(widths, key=lambda width: (widths[width], width))
    if settings.header is not False and any(found := _names_found(rows, settings.wanted)):
        at, header = found.index(max(found)), True
    else:
        at, header = _start(table, rows, width, settings.header)
    unnamed = [""] * (width if settings.layout == "long" else max(widths))
    table.names = rows[at] if header else unnamed
    table.skip(np.arange(len(grid)) < at, "above the table")
    table.rows = table.rows.iloc[int(header) :]
    parts, is_header, spare = list[pd.DataFrame](), [], spare_columns(table, settings)
    for part in itertools.chain([table.rows], map(_filled_lines, grids)):
        piece = dataclasses.replace(table, rows=part)
        is_header.append((part.to_numpy() == grid.iloc[at].to_numpy()).all(1))
        beyond = piece.cells(range(width := len(table.names), grid.shape[1]))
        advice = "quote any value that holds the separator, such as a decimal comma"
        beyond.refuse(beyond.each(bool), f"is past the table's {width} columns: {advice}")
        check_quotes(piece)
        parts.append(part.iloc[:, :width].drop(columns=spare if parts else []).copy())
    table.rows = pd.concat(parts)
    # A header of numbers alone cannot be told from a row that happens to equal it.
    if header and not all(map(is_number, table.names)):
        table.skip(np.concatenate(is_header), "of the header again")
    return table


def _start(
    table: Table, rows: list[list[str]], width: int, header: bool | None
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
    return next(at for at, x in enumerate(rows) if at in full or any(map(is_number, x))), False


def _is_data(rows: list[list[str]], at: int) -> bool:
    """Say whether a row has a number, or a word that comes again in its column."""

    def words(cells: list[str]) -> set[tuple[int, str]]:
        folded = enumerate(cell.casefold() for cell in cells)
        return {(i, "yes" if x in FLAGS else x) for i, x in folded if not is_missing(x)}

    below = (words(other) for other in rows[at + 1 :] if other != rows[at])
    return any(map(is_number, rows[at])) or any(map(words(rows[at]).intersection, below))
