"""Refusals of tables that could mean two things. They go by the numbers, and never by a word."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError
from klx.arms.base import MAX_ARMS
from klx.arms.tables.cells import SAMPLE, Cells, Table, is_missing, is_number, is_value

_LAST_ROWS = 3
_RANKS = ("maximum", "minimum", "median")
_NO_TOTALS = "delete it, or add totals=none if it is data"


def check_names(names: Sequence[str], place: Callable[[int], str]) -> None:
    """Refuse too few arms or too many, and names that look like one arm's."""
    if len(names) < 2:
        raise InputError(f"a bandit needs rewards for at least 2 arms, but found {len(names)}")
    if len(names) > MAX_ARMS:
        raise InputError(f"{len(names):,} arms are over the limit of {MAX_ARMS:,}: check arm=")
    first: dict[str, int] = {}
    for arm, name in enumerate(names):
        plain = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name).casefold())
        if (known := first.setdefault(plain, arm)) != arm:
            raise InputError(
                f"{place(arm)}: the arms {quote(names[known])} and {quote(name)} have one name, "
                "but for any letter case or full stop: spell one arm alike, or rename the other"
            )


def check_quotes(table: Table) -> None:
    """Refuse a quoted cell of several lines, if one of them looks like a row of its own."""
    for column in (x.tolist() for _, x in table.rows.items() if table.separator):
        for row, cell in enumerate(column) if "\n" in "".join(column) else ():
            lines = (line.split(table.separator) for line in cell.split("\n")[1:])
            if any(x[1:] and any(map(is_number, map(str.strip, x))) for x in lines):
                cause = f"{table.place(row)} has a quote that takes in other rows"
                raise InputError(f"{cause}: mend it, or take the line breaks out of its cell")


def check_header(arm: Cells | None, paid: Cells) -> None:
    """Refuse a first row with numbers, unless a column of arms shows it to be data."""
    if arm is not None:
        sizes, (first, *rest) = np.bincount(arm.codes[:, 0]), paid.texts
        is_lone = sizes[0] == 1 and (sizes.max() > 1 or first.isdecimal())
        is_name = not (is_value(first) or is_missing(first)) and any(map(is_number, rest))
    # 0 and 1 are what pandas writes above columns that have no names.
    if arm is None or is_lone or is_name or (arm.texts[0], first) == ("0", "1"):
        advice = "add header=yes or header=no"
        raise InputError(f"{paid.table.place(0)} may be the header or a row of data: {advice}")


def _statistic(row: np.ndarray, others: np.ndarray, fewest: int, is_last: bool) -> str | None:
    """Name the statistic of the other rows that a row holds, unless chance could well explain it.

    `fewest` is the least number of rows that another arm has.
    """
    row, others = row[~np.isnan(row)], others[:, ~np.isnan(row)]
    if np.isnan(others).all(0).any():
        return None
    total, repeats = np.nansum(others, 0), (others == row).sum(0)
    # Among a few numbers, or among the same few again and again, a match shows little.
    is_new, is_large = ((repeats == 0) & (row != 0)).any(), others.size > 5 or fewest > 1
    # Where there are subtotals, the rows add up to twice their total.
    sums = [total, total / 2] if len(others) > 5 else [total]
    if is_new and (is_large or is_last) and np.isclose(row, sums, 1e-3, 0).all(1).any():
        return "sum"
    is_mean = np.isclose(row, np.nanmean(others, 0), 1e-9, np.nanstd(others, 0) / 50).all()
    if is_mean and is_new and is_large and (len(row) > 1 or fewest > 1):
        return "mean"
    is_varied = len(pd.unique(others.ravel())) >= np.clip(0.85 * others.size, 4, 20)
    if fewest > 4 or (is_varied and is_large and (repeats < 2).any()):
        ranks = zip(_RANKS, np.nanquantile(others, [1, 0, 0.5], axis=0), strict=True)
        return next((name for name, x in ranks if np.allclose(row, x, 1e-9, 0)), None)
    return None


def _summary(numbers: np.ndarray, arms: np.ndarray) -> tuple[int, str] | None:
    """Find the first row of an arm that sums up the others, and name its statistic."""
    sizes, count, numbers = np.bincount(arms), len(arms), numbers[:, :SAMPLE]
    if len(sizes) < 3:
        return None
    ends = [(row, slice(row)) for row in range(max(count - _LAST_ROWS, 2), count)]
    for row, others in [*ends, (0, slice(1, None))]:
        if sizes[arms[row:] if row else arms[0]].max() == 1:
            fewest = sizes[arms[others]].min()
            if what := _statistic(numbers[row], numbers[others], fewest, row == count - 1):
                return row, what
    # Totals in any place have the largest number, and each cancels the rows that it stands for.
    numbers = np.nan_to_num(numbers)
    largest = abs(numbers).max(1)
    is_own = arms == arms[largest.argmax()]
    balance = np.where(is_own[:, None], -numbers, numbers).cumsum(0)
    is_even = (abs(balance) <= 1e-9 * abs(numbers).max(0)).all(1)
    is_telling = numbers.shape[1] > 1 or is_even.sum() >= max(is_own.sum(), 1 + (count < 7))
    is_total = is_even[-1] and is_telling and largest[~is_own].max() < largest.max()
    return (int(is_own.argmax()), "sum") if is_total else None


def check_totals(table: Table, arms: np.ndarray, numbers: np.ndarray, only: str = "") -> None:
    """Refuse a row, or an arm of several rows, that is a statistic of the others, or `only` one."""
    sizes, found = np.bincount(arms), _summary(numbers, arms)
    if not found and len(set(sizes)) == 1 and sizes[0] > 1:  # Compare the arms turn by turn.
        turns = np.argsort(arms, kind="stable").reshape(len(sizes), -1)
        found = _summary(numbers[turns].reshape(len(sizes), -1), np.arange(len(sizes)))
        found = found and (turns[found[0], 0], found[1])
    if found and only in ("", found[1]):
        what = f"the {found[1]} of the other"
        what = f"is {what} rows" if sizes[arms[found[0]]] == 1 else f"has an arm that is {what}s"
        raise InputError(f"{table.place(found[0])} {what}: {_NO_TOTALS}")


def check_subtotals(arm: Cells, numbers: np.ndarray) -> None:
    """Refuse an arm of one row that adds up the arm just above it, and holds that arm's name."""
    arms = arm.codes[:, 0]
    sizes, above = np.bincount(arms), np.roll(arms, 1)
    sums = np.bincount(arms, np.nan_to_num(numbers))[above]
    is_sum = (sizes[arms] == 1) & (sizes[above] > 1) & np.isclose(numbers, sums, 1e-3, 0)
    for row in np.flatnonzero(is_sum):
        is_sum[row] = f" {arm.texts[above[row]]} " in f" {arm.texts[arms[row]]} "
    arm.refuse(is_sum[:, None], f"is the sum of the arm above it: {_NO_TOTALS}")


def check_columns(table: Table, places: Sequence[int], numbers: np.ndarray, setting: str) -> None:
    """Refuse to take every column of numbers, if one may label the rows or sum up the others."""
    labels = np.flatnonzero(_are_labels(numbers, setting == "arm"))
    doubts = dict.fromkeys(labels.tolist(), "labels of the rows")
    kept = np.delete(np.arange(len(places)), labels)
    if found := _summary(numbers[:, kept].T, np.arange(len(kept))):
        doubts[kept[found[0]]] = f"the {found[1]} of the others"
    for at, what in doubts.items():
        rest = table.typed(*(place for i, place in enumerate(places) if i not in doubts))
        cause = f"{table.listed([places[at]])} may hold rewards or {what}"
        raise table.refusal(cause, f"List all the columns of rewards, as in {setting}={rest}")


def _are_labels(numbers: np.ndarray, is_unsorted: bool) -> np.ndarray:
    """Flag the columns that count up while others do not, or that dwarf the smaller columns."""
    steps, sizes = np.diff(numbers, axis=0), np.nan_to_num(abs(numbers))
    is_whole, is_sorted = ~(numbers % 1 > 0).any(0), ~(steps < 0).any(0) & is_unsorted
    counts_up = is_whole & (steps == 1).all(0) & (len(steps) > 1)
    counts_up |= is_sorted & ((steps > 0).sum(0) > 4)
    # The more a column looks like ids, the less it need stand out.
    factor = np.where(is_whole, np.where(is_sorted & ((steps > 0).sum(0) > 2), 3, 10), 100)
    tops = sizes.max(0)
    below = np.r_[0, np.sort(tops)][np.searchsorted(np.sort(tops), tops)]
    is_apart = (np.median(sizes, 0) > factor * below) & (below > 0) & (len(steps) > 0)
    return (counts_up & ~counts_up.all()) | (tops >= tops[is_apart].min(initial=np.inf))


def check_unweighted(
    table: Table, unused: list[int], arms: np.ndarray, rewards: np.ndarray
) -> None:
    """Refuse to count each row once, if the rows look tallied and an unused column could count."""
    samples = {at: table.cells([at], rows=SAMPLE) for at in unused}
    counts = [at for at, cells in samples.items() if _may_count(cells)]
    if not counts:
        return
    rows = pd.DataFrame({"arm": arms, "reward": rewards})
    times = rows.value_counts()
    payers = times.groupby("reward").size()
    is_shared = len(times) >= 1.5 * len(payers) or 2 * payers.max() > arms.max() + 1
    at = max(counts[::-1], key=lambda at: len(samples[at].texts))
    # A tally has each of an arm's rewards equally often, or else once for each day or the like.
    is_even = (times.groupby("arm").nunique() == 1).all()
    days = (rows[:SAMPLE].assign(day=x.codes[:, 0]) for i, x in samples.items() if i != at)
    is_daily = (x.duplicated(["arm", "day"]).mean() > 0.3 for x in days if not x.duplicated().any())
    if is_shared and len(times) > arms.max() + 1 and (is_even or any(is_daily)):
        cause = f"the rows look like a tally, and {table.listed([at])} may hold its counts"
        raise table.refusal(cause, f"Add weight={table.typed(at)} if so, or else weight=none")


def _may_count(cells: Cells) -> bool:
    """Say whether a column has several numbers, none negative, that do not just number the rows."""
    texts = [text for text in cells.texts if not is_missing(text)]
    if all(map(str.isdecimal, texts)) and len(cells.codes) == len(texts):
        return not (np.diff(np.array(texts, float)) == 1).all()
    return len(texts) > 1 and all(is_number(text) and text[0] != "-" for text in texts)
