"""Refusals of tables that could mean two things. They go by the numbers, and never by a word."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError
from klx.arms.base import MAX_ARMS
from klx.arms.tables.cells import Cells, Table, is_number

_LAST_ROWS = 3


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


def _summary(row: np.ndarray, others: np.ndarray, may_be_mean: bool) -> str | None:
    """Say whether a row is the "sum" or the "mean" of others, but for rounding."""
    row, others = row[~np.isnan(row)], others[:, ~np.isnan(row)]
    total, count = np.nansum(others, 0), np.maximum((~np.isnan(others)).sum(0), 1)
    mean = total / count
    deviation = np.sqrt(np.nansum((others - mean) ** 2, 0) / count)
    is_sum, is_mean = np.isclose(row, total, 1e-3, 0), np.isclose(row, mean, 1e-9, deviation / 50)
    # A number that only repeats one above it shows nothing.
    is_new = (others != row).all(0) & (row != 0) & (is_sum | is_mean).all()
    return "sum" if (is_sum & is_new).any() else "mean" if may_be_mean and is_new.any() else None


def check_end_rows(table: Table, arms: np.ndarray, numbers: np.ndarray) -> None:
    """Refuse a row at either end that sums up the others, unless its arm has other rows."""
    sizes, count = np.bincount(arms), len(arms)
    is_lone = sizes[arms] == 1
    ends = [(row, slice(row)) for row in range(max(count - _LAST_ROWS, 2), count)]
    for row, others in [*ends, (0, slice(1, None))] if len(sizes) > 2 else ():
        # Among a few single numbers, one may well be the mean or the sum by chance.
        is_telling = numbers[others].size > 6 or not is_lone[others].any()
        is_end = is_lone[row:].all() if row else is_lone[0]
        if is_end and (is_telling or row == count - 1):
            may_be_mean = is_telling and (numbers.shape[1] > 1 or not is_lone[others].any())
            if what := _summary(numbers[row], numbers[others], may_be_mean):
                advice = "delete it, or move it in among them if it is data"
                raise InputError(f"{table.place(row)} is the {what} of the other rows: {advice}")


def check_subtotals(arm: Cells, numbers: np.ndarray) -> None:
    """Refuse an arm of one row that adds up the arm just above it, and holds that arm's name."""
    arms = arm.codes[:, 0]
    sizes, above = np.bincount(arms), np.roll(arms, 1)
    sums = np.bincount(arms, np.nan_to_num(numbers))[above]
    is_sum = (sizes[arms] == 1) & (sizes[above] > 1) & np.isclose(numbers, sums, 1e-3, 0)
    for row in np.flatnonzero(is_sum):
        is_sum[row] = f" {arm.texts[above[row]]} " in f" {arm.texts[arms[row]]} "
    arm.refuse(is_sum[:, None], "is the sum of the arm above it: delete it, or rename it")


def check_columns(table: Table, places: Sequence[int], numbers: np.ndarray, setting: str) -> None:
    """Refuse to take every column of numbers, if one may label the rows or sum up the others."""
    usual = np.sort(np.nan_to_num(abs(numbers)).max(0, initial=0))[-2:][0]
    labels = [at for at, x in enumerate(numbers.T) if _are_labels(x, usual, setting == "arm")]
    doubts = dict.fromkeys(labels if len(labels) < len(places) else (), "labels of the rows")
    if len(places) > 2 and (what := _summary(numbers[:, -1], numbers[:, :-1].T, len(numbers) > 2)):
        doubts[len(places) - 1] = f"the {what} of the others"
    for at, what in doubts.items():
        rest = table.typed(*(place for i, place in enumerate(places) if i not in doubts))
        cause = f"{table.listed([places[at]])} may hold rewards or {what}"
        raise table.refusal(cause, f"List the columns of rewards, as in {setting}={rest}")


def _are_labels(x: np.ndarray, usual: float, is_unsorted: bool) -> bool:
    """Say whether numbers are whole and distinct, and count up or dwarf the usual size."""
    if len(x) < 2 or (x % 1 != 0).any() or len(np.unique(x)) < len(x):
        return False
    is_rising = is_unsorted and len(x) > 5 and np.diff(x).min() > 0
    return is_rising or (len(x) > 2 and (np.diff(x) == 1).all()) or np.median(x) > 10 * usual > 0


def check_unweighted(
    table: Table, unused: list[int], arms: np.ndarray, rewards: np.ndarray
) -> None:
    """Refuse to count each row once, if the rows look tallied and an unused column could count."""
    values, codes = np.unique(rewards, return_inverse=True)
    # The arms share their rewards, and yet no arm has one twice.
    is_shared = len(rewards) >= 1.5 * len(values) and len(rewards) > arms.max() + 1
    is_tallied = is_shared and pd.Index(arms * len(values) + codes).is_unique
    for at in unused if is_tallied else ():
        cells = table.cells([at])
        is_row_numbers = cells.texts in ([str(i + x) for i in range(len(arms))] for x in (0, 1))
        are_counts = cells.each(lambda text: is_number(text) and text[0] != "-").all()
        if are_counts and len(cells.texts) > 1 and not is_row_numbers:
            cause = f"no arm has a reward twice, so {table.listed([at])} may count them"
            raise table.refusal(cause, f"Add weight={table.typed(at)} if so, or else weight=none")
