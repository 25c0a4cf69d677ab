"""A table's cells, and numbers as people write them: with either decimal mark, or as yes or no."""

import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError

MOST_CELLS = 50_000_000
# What a column holds is judged from this many rows, unless the column is used.
SAMPLE = 1000
_MOST_SHOWN = 20
FLAGS = dict.fromkeys(("true", "yes", "y"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
_MISSING = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "null"}


def _spelling(point: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+"
    return re.compile(rf"[-+−]?(?=[{point}]?\d)(?:{whole})(?:[{point}]\d*)?(?:[eE][-+−]?\d+)? ?%?")


# For each decimal mark, how a number is spelt, and how to make that fit `float`.
MARKS = {
    "point": (_spelling(".", ","), str.maketrans("−", "-", ", '’%")),
    "comma": (_spelling(",", "."), str.maketrans("−,", "-.", ". '’%")),
}


def tidy(cell: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def value_of(text: str, mark: str) -> float:
    """Return what the text says with this decimal mark, or NaN."""
    spelling, plain = MARKS[mark]
    if not spelling.fullmatch(text):
        return FLAGS.get(text.casefold(), math.nan)
    return float(text.translate(plain)) / (100 if text.endswith("%") else 1)


def is_currency(text: str) -> bool:
    return any(unicodedata.category(end) == "Sc" for end in text[:2] + text[-1:])


def is_number(text: str) -> bool:
    return any(spelling.fullmatch(text) for spelling, _ in MARKS.values())


def is_value(text: str) -> bool:
    return is_number(text) or text.casefold() in FLAGS or is_currency(text)


def is_missing(text: str) -> bool:
    return text == "None" or not is_word(text)


def is_word(text: str) -> bool:
    """Say whether a cell may be one of two outcomes, as "None" may, and "NA" may not."""
    return text.casefold() not in _MISSING


@dataclasses.dataclass
class Table:
    """Rows of cells. The columns' names are empty where there is no header."""

    rows: pd.DataFrame
    names: list[str]
    # None if the source has numbers of its own, which Python writes with a decimal point.
    separator: str | None = None
    # For messages: what the index of `rows` counts, and what was left out.
    unit: str = "line"
    notes: list[str] = dataclasses.field(default_factory=list)

    def cells(self, places: Sequence[int], role: str = "cell", rows: int | None = None) -> "Cells":
        """Read the columns at these places, or their first rows."""
        block = self.rows.iloc[:rows, list(places)]
        if block.size > MOST_CELLS:
            raise InputError(f"the columns in use are over the limit of {MOST_CELLS:,} cells")
        if not self.separator:
            block = block.astype("string").fillna("")
        codes, raw = pd.factorize(block.to_numpy(object).ravel(), use_na_sentinel=False)
        merged, texts = pd.factorize(np.array([tidy(cell) for cell in raw], object))
        return Cells(merged[codes].reshape(block.shape), texts.tolist(), self, role)

    def skip(self, rows: np.ndarray, what: str) -> None:
        """Leave out the flagged rows, with a note."""
        if count := rows.sum():
            first = self.place(rows.argmax())
            self.notes.append(f"skipped {count:,} row{'s' * int(count > 1)} {what}, from {first}")
            self.rows = self.rows[~rows]

    def place(self, row: int | np.integer) -> str:
        return f"{self.unit} {quote(self.rows.index[row : row + 1].tolist()[0])}"

    def listed(self, places: Iterable[int]) -> str:
        """Name some columns. One with no name is known by its number."""
        shown = [quote(x, 40) if (x := self.names[at]) else f"column {at + 1}" for at in places]
        more = len(shown) - _MOST_SHOWN
        return ", ".join(shown[:_MOST_SHOWN]) + (f" and {more:,} more" if more > 0 else "")

    def typed(self, *places: int) -> str:
        """Write columns as a setting takes them: by name, if that is plain, or by number."""
        plain = re.compile(r"[\w .-]{1,40}").fullmatch
        shown = [x if plain(x := self.names[at]) else str(at + 1) for at in places]
        return ",".join(shown[:_MOST_SHOWN]) + ",..." * (len(shown) > _MOST_SHOWN)

    def refusal(self, cause: str, advice: str) -> InputError:
        columns = self.listed(range(len(self.names)))
        return InputError(f"{cause}. The columns are {columns}. {advice}")


@dataclasses.dataclass(frozen=True)
class Cells:
    """Some columns, whose cell is `texts[codes[row, column]]`. Texts are in reading order."""

    codes: np.ndarray
    texts: list[str]
    table: Table
    role: str

    def each(self, function: Callable[[str], object], dtype: type = bool) -> np.ndarray:
        """Apply a function to every cell, by calling it once for each text."""
        return np.array([function(text) for text in self.texts], dtype)[self.codes]

    def refuse(self, is_faulty: np.ndarray, fault: str) -> None:
        """Raise for the first cell that is flagged, if any is."""
        for row, column in np.argwhere(is_faulty)[:1]:
            text = quote(self.texts[self.codes[row, column]])
            raise InputError(f"{self.table.place(row)}: the {self.role} {text} {fault}")

    def numbers(
        self, mark: str | None, is_likely: Callable[[np.ndarray], bool] = lambda _: False
    ) -> np.ndarray:
        """Read the cells as numbers, with NaN for a missing one.

        The decimal mark is the one that fits them all. If both do, `is_likely` may tell which.
        """
        has_points = self.table.separator in (None, ",") and "," not in "".join(self.texts)
        marks = [mark] if mark else ["point"] if has_points else list(MARKS)
        readings = [self.each(functools.partial(value_of, mark=x), float) for x in marks]
        is_given = ~self.each(is_missing)
        unread = np.isnan(readings) & is_given
        if unread.any(axis=(1, 2)).all():
            self.refuse(self.each(is_currency), "has a currency sign: remove the signs")
            advice = "mend it, or add success=WORD if the rewards are two words"
            self.refuse(is_given & ~self.each(is_value), f"is not a number: {advice}")
            self.refuse(unread[0], "has another decimal mark than the rest: keep to one")
        fitting = [x for x, failed in zip(readings, unread, strict=True) if not failed.any()]
        first, *others = [x for x in fitting if is_likely(x)] or fitting
        self.refuse(np.isinf(first), "is too large")
        for other in others:
            advice = "name the decimal mark, with decimal=point or decimal=comma"
            self.refuse(abs(first - other) > 0, f"may have decimals or thousands: {advice}")
        is_percent = self.each(lambda text: text.endswith("%"))
        is_bare = is_percent.any(0) & ~is_percent & (abs(first) > 0)
        self.refuse(is_bare, "stands among percentages: give all of them a % sign, or none")
        return first

    def outcomes(self, success: str) -> np.ndarray:
        """Read cells of two words as 1 for `success`, 0 for the other, and NaN if missing."""
        wins = self.each(lambda text: text.casefold() == success.casefold())
        if not wins.any():
            raise InputError(f"no reward is {quote(success)}: give success= the word that pays 1")
        losses = ~wins & self.each(is_word)
        other = self.texts[self.codes.flat[losses.argmax()]]
        is_third = losses & self.each(lambda text: text.casefold() != other.casefold())
        self.refuse(is_third, f"is neither {quote(success)} nor {quote(other)}: keep to two words")
        return np.where(wins | losses, wins, np.nan)
