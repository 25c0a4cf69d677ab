"""The one grammar of flags and specs: `name:values; setting=value`, numbers being formulas."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from klx._checks import quote, unknown, whole_number
from klx._errors import InputError
from klx.arms.base import MAX_ARMS
from klx.exploration.parser import KNOWN_NUMBERS, Expression, parse

MOST_CHARACTERS = 100_000
MOST_NUMBERS = 10_000_000
_SETTING = re.compile(r"\s*([^\W\d][\w-]*)\s*=(?!=)")
_REPEAT = re.compile(r"repeat\s*\((.*)\)", re.IGNORECASE | re.DOTALL)
_PLAIN = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def find(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is meant, whatever the letter case and the dashes; or None.

    >>> find("KL_UCB++", ["kl-ucb", "kl-ucb-plus-plus"])
    'kl-ucb-plus-plus'
    """
    return {_letters(option): option for option in known}.get(_letters(name))


def choose(what: str, name: str, known: Iterable[str]) -> str:
    """Return the known name that is meant, or raise with the likeliest.

    >>> choose("method", "LUCB", ["ucb", "kl-ucb", "kl-lucb"])
    Traceback (most recent call last):
    klx._errors.InputError: unknown method 'lucb': did you mean 'kl-lucb'?
    """
    names, typed = list(known), name.strip().lower()
    if found := find(name, names):
        return found
    if typed and (longer := [option for option in names if f"-{typed}-" in f"-{option}-"]):
        raise InputError(f"unknown {what} {quote(typed)}: did you mean {min(longer, key=len)!r}?")
    raise unknown(what, typed, names)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower().replace("+", "plus"))


def split_name(text: str) -> tuple[str, str]:
    """Split `name:rest`.

    >>> split_name("Bernoulli: 0.9, 0.8")
    ('Bernoulli', '0.9, 0.8')
    """
    name, *rest = re.split("[:;]", text, maxsplit=1)
    return name.strip(), "".join(rest).strip()


def _pieces(text: str, separators: str) -> list[str]:
    """Cut text before each separator that is outside all brackets."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{quote(text[:99])} is too long: it has {len(text):,} characters")
    starts, depth = [0], 0
    for at, char in enumerate(text):
        depth += (char in "([") - (char in ")]")
        if char in separators and depth == 0:
            starts.append(at)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def split_settings(text: str) -> tuple[str, dict[str, str]]:
    """Return the text before the first `setting=`, and the settings.

    >>> split_settings("c*max(1, log(t)); c=0.5, d=1,2")
    ('c*max(1, log(t))', {'c': '0.5', 'd': '1,2'})
    """
    values, name = {"": ""}, ""
    for piece in _pieces(text, ",;"):
        body = piece.lstrip(",;")
        if setting := _SETTING.match(body):
            name, piece = setting[1], body[setting.end() :]
            if name in values:
                raise InputError(f"{quote(name)} is set twice in {quote(text)}")
        values[name] = values.get(name, "") + piece
    values = {name: value.strip().rstrip(",; ") for name, value in values.items()}
    return values.pop(""), values


def split_words(text: str, known: Collection[str]) -> dict[str, str]:
    """Return settings whose values are people's own words, with any brackets and commas in them.

    >>> split_words('arm=Page (new, old; reward="a; b=c"', ["arm", "reward"])
    {'arm': 'Page (new, old', 'reward': '"a; b=c"'}
    """
    starts = rf';\s*([^\W\d][\w-]*)\s*=|,\s*({"|".join(known)})\s*=|(?<=[=,])\s*"[^"]*"'
    text = ";" + text
    found = [start for start in re.finditer(starts, text, re.IGNORECASE) if start.lastindex]
    ends = [*(start.start() for start in found), len(text)]
    if bare := text[: ends[0]].strip(",; "):
        raise InputError(f"{quote(bare)} is not a setting: write one as in arm=COLUMN")
    settings: dict[str, str] = {}
    for start, end in zip(found, ends[1:], strict=True):
        name = choose("setting of a file of rewards", start[1] or start[2], known)
        if name in settings:
            raise InputError(f"{quote(name)} is set twice in {quote(text[1:])}")
        settings[name] = text[start.end() : end].strip().rstrip(",; ")
    return settings


class _Entry(NamedTuple):
    """A number of a list, and how often it is repeated: None if it is written once."""

    value: float | Expression
    copies: float | Expression | None = None


class Numbers:
    """A number, a list `1, 2` or rows `1, 2 | 3, 4`, each entry a formula of the grid's names.

    >>> Numbers("0.5, repeat(0.5-gap, k-1)", "the means", ["gap", "k"]).at({"gap": 0.25, "k": 3})
    [0.5, 0.25, 0.25]
    """

    def __init__(self, text: str, what: str, grid: Iterable[str] = ()) -> None:
        rows = [_entries(row.lstrip("|")) for row in _pieces(text, "|")]
        self._what = what
        self._rows = [[_entry(entry, what) for entry in row] for row in rows]
        parts = (part for row in self._rows for entry in row for part in entry)
        used = {name for part in parts if isinstance(part, Expression) for name in part.names}
        self.names = frozenset(used.intersection(grid))
        for name in sorted(used.difference(grid, KNOWN_NUMBERS)):
            advice = ": means that drift need klx.environments.Drifting" if name == "t" else ""
            raise InputError(
                f"{what}: {quote(name)} is neither a number nor a name in the grid"
                + (advice if len(self._rows[0]) > 1 else "")
            )
        self._is_one = [[entry.copies for entry in row] for row in self._rows] == [[None]]

    @classmethod
    def one(cls, text: str, what: str, grid: Iterable[str] = ()) -> "Numbers":
        """Read a single number."""
        numbers = cls(text, what, grid)
        if not numbers._is_one:
            raise InputError(
                f"{what} must be one number, with a point for decimals and no thousands "
                f"separator, not {quote(text)}"
            )
        return numbers

    def at(self, values: Mapping[str, float]) -> float | list[float] | list[list[float]]:
        """Return the number, the list or the rows at one point of the grid."""

        def number(x: float | Expression) -> float:
            return x if isinstance(x, float) else float(x.evaluate(values, xp=np))

        def copies(times: float | Expression | None) -> int:
            if times is None:
                return 1
            # Rounded, since 0.1 * 30 is not 3.
            what = f"{self._what}: the count of repeat"
            return whole_number(round(number(times), 9), what, 0, MAX_ARMS)

        counts = [[copies(entry.copies) for entry in row] for row in self._rows]
        if (longest := max(map(sum, counts))) > MAX_ARMS:
            raise InputError(f"{self._what}: {longest:,} numbers pass the limit of {MAX_ARMS:,}")
        if (total := sum(map(sum, counts))) > MOST_NUMBERS:
            raise InputError(f"{self._what}: {total:,} numbers pass the limit of {MOST_NUMBERS:,}")
        rows = [
            np.repeat([number(entry.value) for entry in row], repeats).tolist()
            for row, repeats in zip(self._rows, counts, strict=True)
        ]
        if len(rows) > 1:
            return rows
        return rows[0][0] if self._is_one else rows[0]


def _entries(row: str) -> list[str]:
    row = row.strip().replace("−", "-")
    if row.startswith("[") and row.endswith("]"):
        row = row[1:-1]
    separator = "," if "," in row else ";"
    return [piece.lstrip(separator) for piece in _pieces(row, separator)]


def _entry(text: str, what: str) -> _Entry:
    if not re.search(r"\brepeat\s*\(", text, re.IGNORECASE):
        return _Entry(_compile(text, what))
    call = _REPEAT.fullmatch(text.strip())
    parts = [part.lstrip(",") for part in _pieces(call[1], ",")] if call else []
    if len(parts) != 2 or any(map(_REPEAT.search, parts)):
        raise InputError(
            f"{what}: repeat must be a whole entry of a list, with one number and a count, as in "
            f"0.9, repeat(0.5, 3), not {quote(text.strip())}"
        )
    return _Entry(*(_compile(part, what) for part in parts))


def _compile(entry: str, what: str) -> float | Expression:
    entry = entry.strip()
    if not entry:
        raise InputError(f"{what}: a number is missing")
    if _PLAIN.fullmatch(entry):
        return float(entry)
    try:
        return parse(entry)
    except InputError as error:
        raise InputError(f"{what}: {error}") from None


def is_list(value: object) -> bool:
    is_vector = isinstance(value, np.ndarray | jax.Array) and value.ndim > 0
    return is_vector or isinstance(value, list | tuple | range)


def listed(value: Any) -> Sequence[object]:
    """Return a list as it is, and put anything else in one."""
    return value if is_list(value) else [value]


def real(value: object, what: str) -> float:
    """Return a finite number, which may be given as text such as "1/20", or raise."""
    if isinstance(value, str):
        value = Numbers.one(value, what).at({})
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ()
    number = np.asarray(value).item() if is_scalar else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not abs(number) < 1e300:
        raise InputError(f"{what} must be a finite number, not {quote(value)}")
    return float(number)


def count(value: object, what: str, least: int, most: int = 10**18) -> int:
    """Return a whole number in a range, which may be given as text, or raise."""
    return whole_number(real(value, what) if isinstance(value, str) else value, what, least, most)
