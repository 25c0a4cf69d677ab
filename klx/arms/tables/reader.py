"""`from_table`: check the settings, open the source, and make arms of its rewards."""

import csv
import logging
import numbers
import os
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from klx._checks import quote, require
from klx._errors import InputError
from klx._files import as_path
from klx._pytree import pytree, static
from klx.arms.laws import Discrete
from klx.arms.tables.cells import FLAGS, MARKS, tidy
from klx.arms.tables.layouts import Settings, tally
from klx.arms.tables.sources import file_table, frame_table

# Each setting, and those that have no meaning beside it.
_CLASHES = {
    "layout=wide": ("reward", "trials", "counts"),
    "layout=rows": ("trials", "counts"),
    "counts=": ("reward", "trials", "success"),
    "trials=": ("success",),
}

Name = str | int


@pytree
class NamedDiscrete(Discrete):
    """Discrete arms that keep the names and the means which their table gave them."""

    names: tuple[str, ...] = static(default=())
    table_means: tuple[float, ...] = static(default=())


def from_table(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    arm: Name | Sequence[Name] | None = None,
    reward: Name | Sequence[Name] | None = None,
    layout: str = "long",
    weight: Name | None = None,
    trials: Name | None = None,
    counts: str | Sequence[Name] | None = None,
    values: str | Sequence[float] | None = None,
    header: bool | str | None = None,
    success: str | None = None,
    better: str = "higher",
    decimal: str | None = None,
    sheet: str | None = None,
    totals: str | None = None,
) -> NamedDiscrete:
    """Arms that each pay one of their own rewards in a table, drawn with replacement.

    A column is given by its name, or by its number from 1; a name in the header wins over a
    number. What could mean two things is refused with an `InputError`. The columns and lines that
    are left out are named in a warning, on the logger `klx`.

    Args:
        source: The path of a file of at most 200 MB, or a pandas `DataFrame`. The name's ending
            gives the format: a spreadsheet, Parquet, JSON lines, or else UTF-8 text. The last two
            may be compressed.
        arm: The column that names each row's arm; by default, the one called `arm`. In the wide
            layout, the columns that are arms; by default, all that hold numbers.
        reward: The column of rewards, which are numbers, percentages, or yes and no; by default,
            the one called `reward`. In the rows layout, the columns of rewards; by default, all
            that hold numbers.
        layout: "long" if each row is a reward, "wide" if each arm has a column, or "rows" if each
            arm has a row.
        weight: A column that says how many times each row counts, or "none".
        trials: A column of numbers of trials. `reward` then counts the successes among them.
        counts: Columns that say how often each of `values` was paid, in place of `reward`.
        values: The reward that each column of `counts` stands for.
        header: Whether a file's first row names its columns: True or "yes", False or "no". By
            default, its contents decide.
        success: The word that pays 1, where the rewards are two words. The other pays 0.
        better: "higher", or "lower" if less is better. An arm then pays 1 - x for each of its
            numbers x if all are in [0, 1], and else -x. Regret is in the table's units either way.
        decimal: The decimal mark, "point" or "comma". By default, it is the one that fits.
        sheet: The name of a spreadsheet's sheet. By default, it is the first.
        totals: "none" if no row sums up the others. By default, one that seems to is refused.

    Returns:
        `Discrete` arms, in the order in which the table first names them. Their attribute `names`
            is a tuple of those names, and `table_means` is a tuple of their means in the table.

    Examples:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"ad": ["plain", "bold"], "shown": [400, 500], "clicks": [12, 25]})
        >>> arms = from_table(table, arm="ad", reward="clicks", trials="shown")
        >>> arms.names, arms.means
        (('plain', 'bold'), array([0.03, 0.05]))
    """
    layout = _choice(layout, "layout", ("long", "wide", "rows"))
    is_lower = _choice(better, "better", ("higher", "lower")) == "lower"
    is_unweighted = str(weight).strip().lower() == "none" and weight is not None
    given = {"arm": arm, "reward": reward, "trials": trials, "counts": counts, "success": success}
    columns = _columns(layout, given | {"weight": None if is_unweighted else weight})
    settings = Settings(
        layout,
        columns,
        values=_values(values, columns.get("counts")),
        success=columns.pop("success", [""])[0],
        decimal=None if decimal is None else _choice(decimal, "decimal", MARKS),
        header=None if header is None else bool(FLAGS[_choice(header, "header", FLAGS)]),
        sheet=None if sheet is None else _one(sheet, "sheet"),
        is_unweighted=is_unweighted,
        has_no_totals=totals is not None and bool(_choice(totals, "totals", ["none"])),
    )

    path = None if isinstance(source, pd.DataFrame) else as_path(source)
    if path and not os.path.isfile(path):
        raise InputError(f"there is no file {str(path)!r}")
    where = f"{path}: " if path else ""
    try:
        table = file_table(path, settings) if path else frame_table(source, settings)
        with np.errstate(over="ignore", invalid="ignore"):
            arms = _as_arms(*tally(table, settings), is_lower)
    except InputError as error:
        raise InputError(f"{where}{error}") from None
    # Only now, so that a refusal is the one line that is printed.
    for note in dict.fromkeys(table.notes):
        logging.getLogger("klx").warning("%s%s", where, note)
    return arms


def _choice(given: object, setting: str, known: Collection[str]) -> str:
    if (word := str(given).strip(' "').lower()) not in known:
        words = "yes or no" if known is FLAGS else " or ".join(known)
        raise InputError(f"{setting} must be {words}, not {quote(given)}")
    return word


def _one(given: object, setting: str) -> str:
    """Return a name or a number as text, without the double quotes around it."""
    if not isinstance(given, str | numbers.Real | tuple) or not tidy(str(given)):
        raise InputError(f"{setting} must be a name or number, not {quote(given)}")
    return re.sub(r'^"(.+)"$', r"\1", tidy(str(given)))


def _several(given: object, setting: str) -> list[str]:
    """Return the entries of a list, or of text such as `dull, "fair, at best", funny`."""
    if isinstance(given, str):
        given = next(csv.reader([tidy(given)], skipinitialspace=True))
    entries = list(given) if isinstance(given, Iterable) else [given]
    return [_one(entry, setting) for entry in entries or [""]]


def _columns(layout: str, settings: dict[str, object]) -> dict[str, list[str]]:
    """Return the columns that each setting names, refusing settings that do not go together."""
    lists = ("counts", {"wide": "arm", "rows": "reward"}.get(layout))
    given = {
        name: _several(value, name) if name in lists else [_one(value, name)]
        for name, value in settings.items()
        if value is not None
    }
    for chosen in (f"layout={layout}", *(f"{name}=" for name in given)):
        for name in given.keys() & _CLASHES.get(chosen, ()):
            raise InputError(f"{name}= has no meaning beside {chosen}: leave out {name}=")
    return given


def _values(values: str | Sequence[float] | None, counts: list[str] | None) -> np.ndarray | None:
    if values is None and counts is None:
        return None
    if values is None or counts is None:
        raise InputError("counts and values go together, as in counts=dull,funny; values=0,1")
    try:
        paid = np.array(values.split(",") if isinstance(values, str) else values, float, ndmin=1)
    except ValueError:
        raise InputError(f"values must be numbers, as in 0,0.5,1, not {quote(values)}") from None
    require(paid, np.isfinite, "values must be finite")
    if paid.shape != (len(counts),):
        raise InputError(
            f"counts names {len(counts)} columns, but values has {paid.size}: give one for each, "
            "and put a name that holds a comma in double quotes"
        )
    return paid


def _as_arms(
    names: list[str], values: np.ndarray, counts: np.ndarray, is_lower: bool
) -> NamedDiscrete:
    """Make arms that pay each value in proportion to its count."""
    totals = counts.sum(axis=1, keepdims=True)
    for arm in np.flatnonzero(totals == 0)[:1]:
        raise InputError(f"the arm {quote(names[arm])} has no observations: delete it")
    if not np.isfinite(totals).all():
        raise InputError("the weights are too large to add up: divide them all by one number")
    chances = counts / totals
    means = tuple(Discrete(values, chances).means.tolist())
    if is_lower:
        top = 1 if values[0] >= 0 and values[-1] <= 1 else 0
        values, chances = top - values[::-1], chances[:, ::-1]
    return NamedDiscrete(values, chances, tuple(names), means)
