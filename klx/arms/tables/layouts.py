"""Choose a table's columns, and count how often each arm paid each reward."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from klx._checks import quote
from klx._errors import InputError
from klx.arms.tables import doubts
from klx.arms.tables.cells import SAMPLE, Cells, Table, is_missing, is_value, is_word

MOST_CHANCES = 50_000_000
# With more columns than this to choose from, the user must say which to use.
_MOST_TRIED = 3
# The role that has many columns, in the layouts where one does.
_MANY = {"wide": "arm", "rows": "reward"}
_ADVICE = (
    "Say which to use: arm=COLUMN; reward=COLUMN, with trials=COLUMN or weight=COLUMN if a row "
    "stands for many; arm=COLUMN; counts=A,B; values=0,1 for a count of each value; "
    "layout=wide for a column for each arm; or layout=rows for a row for each arm"
)


class Settings(NamedTuple):
    """The checked settings of `from_table`."""

    layout: str
    columns: Mapping[str, Sequence[str]]
    values: np.ndarray | None
    success: str | None
    decimal: str | None
    header: bool | None
    sheet: str | None
    is_unweighted: bool
    has_no_totals: bool

    def is_reward(self, text: str) -> bool:
        return text.casefold() == self.success.casefold() if self.success else is_value(text)

    @property
    def unfilled(self) -> list[str]:
        """The roles that no setting fills, and that a column of the same name would."""
        needed = {"long": ["arm", "reward"], "rows": ["arm"], "wide": []}[self.layout]
        filled = {"reward" if role == "counts" else role for role in self.columns}
        return [role for role in needed if role not in filled]

    @property
    def wanted(self) -> list[str]:
        """The names that the header should have. A number may be a place, so it is not one."""
        return [x for x in chain(*self.columns.values(), self.unfilled) if not x.isdecimal()]


def plain_name(name: str) -> str:
    return name.casefold().removesuffix("s")


def spare_columns(table: Table, settings: Settings) -> list[int]:
    """List the columns that the names and the first rows show to be of no use."""
    roles = _named_columns(table, settings)
    free = [at for at in range(len(table.names)) if at not in roles]
    if settings.layout != "wide":
        return free if len({"arm", "reward", "counts"} & set(roles.values())) == 2 else []
    cells = table.cells(free, rows=SAMPLE)
    is_varied = np.array([len(set(column)) > 10 for column in cells.codes.T], bool)
    is_text = is_varied & ~cells.each(settings.is_reward).any(0)
    return np.compress(is_text | ("arm" in settings.columns), free).tolist()


def _named_columns(table: Table, settings: Settings) -> dict[int, str]:
    """Give the role of each column that a setting names, or that is named for its role."""
    roles: dict[int, str] = {}
    for role, names in settings.columns.items():
        for name in names:
            if (at := _find(table, name, role)) in roles:
                cause = f"{table.listed([at])} is given for both {roles[at]} and {role}"
                raise table.refusal(cause, "Use each column once")
            roles[at] = role
    for role in settings.unfilled:
        found = [at for at, name in enumerate(table.names) if plain_name(name) == role]
        roles |= dict.fromkeys(_at_most_one(table, sorted(set(found) - set(roles)), role), role)
    return roles


def _find(table: Table, given: str, role: str) -> int:
    """Find the column with this name, in any letter case, or else with this number."""
    names = list(enumerate(table.names))
    found = [at for at, name in names if name == given]
    found = found or [at for at, name in names if name.casefold() == given.casefold()]
    if _at_most_one(table, found, role):
        return found[0]
    if re.fullmatch(r"\d{1,9}", given) and 1 <= int(given) <= len(names):
        return int(given) - 1
    advice = f"Give {role}= one of these, or a number from 1 to {len(names)}"
    raise table.refusal(f"there is no column {quote(given)}", advice)


def _at_most_one(table: Table, found: list[int], role: str) -> list[int]:
    if len(found) > 1:
        advice = f"Choose one by its number, as in {role}={found[0] + 1}"
        raise table.refusal(f"two columns are named {table.listed(found[:1])}", advice)
    return found


def _long_columns(
    table: Table, settings: Settings, lacking: list[str], free: list[int]
) -> list[int]:
    """Choose a column for each role that lacks one, if the cells leave only one choice."""
    if len(lacking) < len(free) <= _MOST_TRIED:
        # One word throughout, or none, is a remark.
        texts = {at: [x for x in table.cells([at]).texts if not is_missing(x)] for at in free}
        free = [at for at, own in texts.items() if own[1:] or any(map(settings.is_reward, own))]
    if len(free) != len(lacking):
        raise table.refusal(f"found no column named {' or '.join(map(repr, lacking))}", _ADVICE)
    if len(free) == 1 or not any(table.names) or not _holds_rewards(table, free[0], settings):
        return free
    if _holds_rewards(table, free[1], settings):
        advice = f"Add arm={table.typed(free[0])}; reward={table.typed(free[1])}"
        cause = f"the numbers in {table.listed(free[:1])} may be arms or rewards"
        raise table.refusal(cause, f"{advice}, or layout=wide if each is an arm")
    return free[::-1]


def _holds_rewards(table: Table, at: int, settings: Settings) -> bool:
    """Say whether a column has the word of success, or else mostly numbers."""
    found = [settings.is_reward(x) for x in table.cells([at]).texts if not is_missing(x)]
    return any(found) if settings.success else 2 * sum(found) > len(found)


def _columns(table: Table, settings: Settings) -> tuple[dict[int, str], list[int]]:
    """Give the role of each column to use, and list the other columns. Note any that are left."""
    roles, is_named = _named_columns(table, settings), any(table.names)
    # Under a header, a column with no name is a margin or the row numbers.
    free = [at for at, name in enumerate(table.names) if at not in roles and (name or not is_named)]
    if (many := _MANY.get(settings.layout)) and many not in roles.values():
        cells = table.cells(free := sorted(set(free) - set(spare_columns(table, settings))))
        is_paid = cells.each(settings.is_reward).sum(0) > 0
        if not is_paid.any():
            raise table.refusal("found no rewards", "If they are two words, add success=WORD")
        if settings.success:  # A column may hold the other word alone.
            is_given = cells.each(is_word)
            is_paid |= [len(set(cells.codes[own, at])) == 1 for at, own in enumerate(is_given.T)]
        roles |= dict.fromkeys(np.compress(is_paid, free).tolist(), many)
    if lacking := [role for role in settings.unfilled if role not in roles.values()]:
        left = [at for at in free if at not in roles]
        roles |= zip(_long_columns(table, settings, lacking, left), lacking, strict=True)
    unused = [at for at in range(len(table.names)) if at not in roles]
    if unused or (lacking and is_named):
        groups = {role: [at for at in roles if roles[at] == role] for role in set(roles.values())}
        used = "; ".join(f"{table.listed(groups[role])} for {role}" for role in sorted(groups))
        table.notes.append(f"used {used}" + f". Not used: {table.listed(unused)}" * bool(unused))
    return roles, [at for at in free if at not in roles]


def tally(table: Table, settings: Settings) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Read a table as its arms' names, its distinct rewards, and each arm's count of each."""
    roles, unused = _columns(table, settings)

    def of(*wanted: str) -> list[int]:
        return [at for role in wanted for at in roles if roles[at] == role]

    is_wide, are_counts = settings.layout == "wide", bool(of("trials", "counts"))
    places = sorted(of("arm")) if is_wide else of("reward", "trials", "counts")
    arm = None if is_wide else _arm_cells(table, settings, of("arm"), places)
    paid = table.cells(places, "count" if are_counts else "reward")
    if settings.header is None and not any(table.names):
        doubts.check_header(arm if settings.layout == "long" else None, paid)
    numbers = _numbers(paid, settings, are_counts)
    weights = np.ones((len(numbers), 1))
    if of("weight"):
        weights = (cells := table.cells(of("weight"), "weight")).numbers(settings.decimal)
        cells.refuse(~(weights >= 0), "is negative or missing")

    if arm is None:
        names = [table.names[at] or str(at + 1) for at in places]
        doubts.check_names(names, lambda at: f"column {places[at] + 1}")
        arms, owners = np.arange(len(names)), np.arange(len(numbers))
    else:
        names, arms, owners = arm.texts, arm.codes, arm.codes[:, 0]
    if not settings.has_no_totals:
        doubts.check_totals(table, owners, np.c_[numbers, weights] if of("weight") else numbers)
        if of("weight"):  # A total may also hold the weighted mean, beside the sum of the weights.
            doubts.check_totals(table, owners, np.c_[numbers * weights, weights], only="sum")
        if arm:
            doubts.check_subtotals(arm, numbers[:, 0])
    if (many := _MANY.get(settings.layout)) and many not in settings.columns:
        doubts.check_columns(table, places, numbers, many)
    elif not (many or are_counts or of("weight") or settings.is_unweighted):
        doubts.check_unweighted(table, unused, owners, numbers[:, 0])
    # In the wide layout, blanks also fill up the shorter columns.
    if not are_counts and len(seen := pd.unique(numbers.ravel())) == 2 and (arm or 1 in seen):
        advice = "write in what such cells paid, or delete them"
        paid.refuse(np.isnan(numbers), f"is missing, and all the others are alike: {advice}")

    is_empty = np.isnan(numbers[:, :1] if of("trials") else numbers).all(1)
    if are_counts:
        numbers, counts = _counts(paid, np.where(is_empty[:, None], 0, numbers), settings.values)
        weights = weights * counts
    if many and (marks := [quote(text) for text in paid.texts if text and is_missing(text)]):
        table.notes.append(f"took {', '.join(marks)} as no observation")
    table.skip(is_empty, "with no reward")

    # A row that counts no times must not widen the range. Values that were listed all stay.
    arms, rewards, weights = np.broadcast_arrays(arms, numbers, weights)
    kept = ~np.isnan(rewards) & ((weights > 0) | are_counts)
    values, codes = np.unique(rewards[kept] + 0.0, return_inverse=True)
    if (size := len(names) * len(values)) > MOST_CHANCES:
        cause = f"{len(names):,} arms times {len(values):,} distinct rewards"
        raise InputError(f"{cause} is over the limit of {MOST_CHANCES:,}: round the rewards")
    counts = np.bincount(arms[kept] * len(values) + codes, weights[kept], size)
    return names, values, counts.reshape(len(names), len(values))


def _arm_cells(table: Table, settings: Settings, place: list[int], paying: list[int]) -> Cells:
    """Read the column of arms, after skipping rows of units (no arm) and remarks (no reward)."""
    arm, paid = table.cells(place, "arm"), table.cells(paying)
    is_aside = (np.bincount(arm.codes[:, 0]) == 1)[arm.codes[:, 0]] & ~paid.each(bool).any(1)
    if (is_unnamed := arm.each(is_missing)[:, 0]).any():
        is_aside |= is_unnamed & ~paid.each(settings.is_reward).any(1)
    if is_aside.any():
        table.skip(is_aside, "of units or remarks")
        arm = table.cells(place, "arm")
    arm.refuse(~arm.each(bool), "is empty: fill it, or delete the row")
    doubts.check_names(arm.texts, lambda code: table.place(np.argmax(arm.codes == code)))
    return arm


def _numbers(paid: Cells, settings: Settings, are_counts: bool) -> np.ndarray:
    def is_likely(numbers: np.ndarray) -> bool:
        is_whole, totals = not (numbers % 1 > 0).any(), np.nansum(numbers, 1)
        if settings.values is None:
            return are_counts and is_whole and not (numbers[:, 0] > numbers[:, 1]).any()
        # Counts are whole, unless they are shares, whose rows have one total.
        return np.ptp(totals) <= totals.max() / 100 or (is_whole and paid.table.separator == ",")

    if settings.success:
        return paid.outcomes(settings.success)
    return paid.numbers(settings.decimal, is_likely)


def _counts(
    paid: Cells, numbers: np.ndarray, values: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Give the rewards, and each row's count of each, from counts or from successes and trials."""
    paid.refuse(~(numbers >= 0), "is negative or missing")
    if values is not None:
        return values, numbers
    successes, trials = numbers[:, :1], numbers[:, 1:]
    paid.refuse(numbers % 1 != 0, "is not a whole number: trials= takes counts, not rates")
    paid.refuse(successes > trials, "is more than the row's number of trials")
    return np.array([0.0, 1.0]), np.c_[trials - successes, successes]
