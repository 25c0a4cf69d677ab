"""Read and check a sweep's spec: a TOML file, or a mapping with the same keys."""

import dataclasses
import math
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._files import read_text
from klx.exploration.formulas import Formula
from klx.questions import catalogue
from klx.questions.base import Question
from klx.specs.syntax import Numbers, choose, count, is_list, listed, real

MOST_CELLS = 1_000_000
MOST_RUNS = 100_000_000
MOST_AXES = 12
MOST_INSTANCES = 10_000
# The keys that name policies, in the order that those have in a result.
PLAYERS = ("policy", "g", "index")
KEYS = ("question", "arms", *PLAYERS, "family", "horizon", "runs", "seed", "baseline", "grid")
# No value of these could be mistaken for an instance, or for an axis of the grid.
_RESERVED = frozenset(KEYS) - {"index"}


@dataclasses.dataclass(frozen=True)
class Spec:
    """A checked spec. Arms, policies and formulas are still as the user gave them."""

    question: Question
    # One instance; or a dict of names and instances.
    arms: Any
    # Name to text, object or function of the grid's names.
    policy: dict[str, object]
    g: dict[str, object]
    index: dict[str, object]
    family: object
    horizon: int | str
    runs: int
    seed: int
    baseline: str
    grid: dict[str, list[float]]
    # Where the files that the spec names are looked for.
    folder: Path
    # The question as the user gave it.
    asked: object

    @property
    def has_own_question(self) -> bool:
        return self.asked is not None and (not isinstance(self.asked, str) or ".py" in self.asked)

    @property
    def names(self) -> list[str]:
        return list(self.players)

    @property
    def players(self) -> dict[str, object]:
        return self.policy | self.g | self.index

    @property
    def instances(self) -> dict[str, object]:
        """Each instance's arms, by its name. Arms that are not in a table have the name ""."""
        return self.arms if isinstance(self.arms, dict) else {"": self.arms}

    @property
    def axes(self) -> dict[str, list[str] | list[float]]:
        """The dimensions of the points: `instance`, if the arms are a table, and the grid's."""
        instances = {"instance": list(self.arms)} if isinstance(self.arms, dict) else {}
        return {**instances, **self.grid}


def read_spec(source: str | os.PathLike[str] | Mapping[str, object], **flags: object) -> Spec:
    """Return the checked spec in a TOML file or a mapping. Flags that are not None override it."""
    if isinstance(source, Mapping):
        return _check(source, flags, Path())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a spec is a path or a mapping, not {quote(source)}")
    path = Path(source)
    text = read_text(path, most_megabytes=10)
    try:
        return _check(_toml(text), flags, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def written(spec: Spec) -> dict[str, Any]:
    """Return a mapping that reads as the same spec. An object is only described, in <brackets>."""
    common = {key: vars(spec)[key] for key in _common_keys(type(spec.question))}
    given = common | {"question": spec.asked} | vars(spec.question)
    return {key: plain(value) for key, value in given.items() if value is not None}


def plain(value: object) -> object:
    """Return a value that JSON can hold."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, str | int | float | None):
        return value
    return f"<{re.sub(r' at 0x[0-9a-f]+', '', quote(value, width=1000))}>"


def _toml(text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its lists are nested too deeply") from None
    except ValueError as error:
        where, lines = re.search(r"at line (\d+)", str(error)), text.split("\n")
        line = f": {quote(lines[int(where[1]) - 1].strip())}" if where else ""
        raise InputError(f"not valid TOML: {error}{line}") from None


def _keyed(table: Mapping[str, object], what: str, known: Collection[str]) -> dict[str, Any]:
    keyed = {}
    for spelt, value in ((key, value) for key, value in table.items() if value is not None):
        key = choose(what, str(spelt), known)
        if key in keyed:
            raise InputError(f"the {what} {key!r} is given twice")
        keyed[key] = value
    return keyed


def _question(
    table: Mapping[str, object], flags: Mapping[str, object], folder: Path
) -> tuple[type[Question], dict[str, Any]]:
    """Return the class of the question, and the values of the common keys and of its own."""
    asked = next((x for key, x in table.items() if str(key).lower() == "question"), None)
    kind = catalogue.find(asked or "regret", folder)
    if not kind.name:
        raise InputError(f"the question {kind.__name__} needs a `name`")
    known = _common_keys(kind) + _keys_of(kind)
    for key in (
        x for x, value in {**table, **flags}.items() if x not in known and value is not None
    ):
        if key in ("out", "plot", "json"):
            raise InputError(f"{key!r} is not part of a spec: give --{key} on the command line")
        users = [x for x in catalogue.BUILT_IN if key in _keys_of(catalogue.find(x))]
        if users or key in KEYS:
            way = (
                f': it needs question = "{users[0]}", or, as a constant, a line in [grid]'
                if users
                else ""
            )
            raise InputError(f'{key!r} has no use with question = "{kind.name}"{way}')
    return kind, _keyed(table, "key", known) | _keyed(flags, "flag", known)


def _common_keys(kind: type[Question]) -> list[str]:
    """Return those of `KEYS` that a question takes. An index goes wherever a g does."""
    takes_index = "g" not in kind.unused and "index" not in _keys_of(kind)
    return [key for key in KEYS if key not in kind.unused and (takes_index or key != "index")]


def _keys_of(kind: type[Question]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _check(table: Mapping[str, object], flags: Mapping[str, object], folder: Path) -> Spec:
    kind, given = _question(table, flags, folder)
    own = _keys_of(kind)
    if "arms" not in given:
        raise InputError('the spec has no arms: add, above [grid], arms = "bernoulli:0.9,0.8"')
    arms = _instances(given["arms"], own)
    policy = _named(given.get("policy", []), "policy", taken={})
    g = _named(given.get("g", []), "g", taken=policy)
    index = {} if "index" in own else _named(given.get("index", []), "index", taken=policy | g)
    if not policy and not g and not index:
        policy = _named(kind.defaults["policy"], "policy", taken={})

    axes = given.get("grid", {})
    if not isinstance(axes, Mapping):
        raise InputError("the grid must be a table of names and values, under a line [grid]")
    horizon = given.get("horizon", "horizon" if "horizon" in axes else kind.defaults["horizon"])
    if isinstance(horizon, Mapping) or is_list(horizon):
        if "horizon" in axes:
            raise InputError("the horizon is given twice: above [grid], and in it")
        axes, horizon = {**axes, "horizon": horizon}, "horizon"
    if isinstance(arms, dict) and "instance" in axes:
        raise InputError("a table of arms gives the dimension 'instance': rename the grid's")
    names = [*policy, *g, *index]
    grid = _grid(axes, len(names) * (len(arms) if isinstance(arms, dict) else 1))
    if isinstance(horizon, str) and Numbers.one(horizon, "the horizon", grid).names:
        horizon = horizon.strip()
    else:
        horizon = count(horizon, "the horizon", 1)
    if isinstance(horizon, str) and horizon in grid:
        grid[horizon] = _distinct([round(value) for value in grid[horizon]], horizon)

    return Spec(
        question=kind.read({key: given[key] for key in own if key in given}, grid),
        arms=arms,
        policy=policy,
        g=g,
        index=index,
        family=given.get("family"),
        horizon=horizon,
        runs=count(given.get("runs", kind.defaults["runs"]), "the number of runs", 1, MOST_RUNS),
        seed=count(given.get("seed", 0), "the seed", 0, 2**32 - 1),
        baseline=_baseline(given.get("baseline"), names),
        grid=grid,
        folder=folder,
        asked=given.get("question"),
    )


def _instances(arms: Any, keys: list[str]) -> object:
    """Return a dict of names and arms, for a table or a list of texts; else the one instance."""
    is_texts = isinstance(arms, list | tuple) and all(isinstance(one, str) for one in arms)
    if not is_texts and not isinstance(arms, Mapping):
        return arms
    whole_number(len(arms), "the number of instances in 'arms'", 1, MOST_INSTANCES)
    named = _named(arms, "arms", taken={})
    for name in named:
        if name.lower() in (*_RESERVED, *keys):
            raise InputError(f"{name!r} cannot name an instance: move its line above [arms]")
        if not name.strip():
            raise InputError("an instance in 'arms' has an empty name")
    return named


def _named(entries: object, key: str, taken: Collection[str]) -> dict[str, object]:
    """Name each policy or formula: by its key in a table, or else by its text."""
    if isinstance(entries, Mapping):
        pairs = [(str(name), entry) for name, entry in entries.items()]
    else:
        pairs = [(_name(entry, key), entry) for entry in listed(entries)]
    named: dict[str, object] = {}
    for name, entry in pairs:
        # netCDF cannot store these, and would say so only after all the work.
        if re.search("[\0\ud800-\udfff]", name):
            raise InputError(f"the name {quote(name)} is not text")
        unique, copies = name, 1
        while unique in named or unique in taken:
            copies += 1
            unique = f"{name} ({copies})"
        named[unique] = entry
    return named


def _name(entry: object, key: str) -> str:
    text = entry.text if isinstance(entry, Formula) else entry
    if not isinstance(text, str):
        raise InputError(f"{key} must be text, or a table of names and values, not {quote(entry)}")
    text = text.strip()
    is_plain_name = key == "policy" and re.fullmatch(r"[\w +-]+", text)
    return re.sub("[ _]", "-", text.lower()) if is_plain_name else text


def _baseline(name: str | None, names: list[str]) -> str:
    if name is None or name in names:
        return name or names[0]
    unspaced = {known.replace(" ", ""): known for known in names}
    return unspaced.get(str(name).replace(" ", "")) or choose("baseline", str(name), names)


def _grid(axes: Mapping[str, object], copies: int) -> dict[str, list[float]]:
    if len(axes) > MOST_AXES:
        raise InputError(f"the grid has {len(axes)} names, and the limit is {MOST_AXES}")
    for name in axes:
        if name in _RESERVED and name != "horizon":
            raise InputError(f"{name!r} cannot be a name in the grid: move its line above [grid]")
        if not str(name).isidentifier():
            raise InputError(f"the grid's name {quote(name)} must be one word, such as c or gap")
    given = {name: _axis(name, axis) for name, axis in axes.items()}
    # Count first: nothing is built for a grid that is refused.
    sizes = [axis["count"] if isinstance(axis, dict) else len(axis) for axis in given.values()]
    if (cells := copies * math.prod(sizes)) > MOST_CELLS:
        raise InputError(f"the grid has {cells:,} cells, and the limit is {MOST_CELLS:,}")
    return {name: _distinct(_values(name, axis), name) for name, axis in given.items()}


def _axis(name: str, axis: object) -> Sequence[object] | dict[str, Any]:
    """Return an axis's values, or its checked range."""
    if not isinstance(axis, Mapping):
        return listed(axis)
    span = _keyed(axis, f"key of {name}'s range", ("from", "to", "count", "scale"))
    for key in sorted({"from", "to", "count"}.difference(span)):
        raise InputError(f"{name}'s range has no {key!r}: write {{ from = 1, to = 2, count = 5 }}")
    return {
        "from": real(span["from"], f"'from' in {name}'s range"),
        "to": real(span["to"], f"'to' in {name}'s range"),
        "count": count(span["count"], f"'count' in {name}'s range", 1),
        "scale": choose("scale", str(span.get("scale", "linear")), ("linear", "log")),
    }


def _values(name: str, axis: Sequence[object] | dict[str, Any]) -> list[float]:
    if not isinstance(axis, dict):
        return [real(value, f"a value of {name}") for value in axis]
    start, end, size = axis["from"], axis["to"], axis["count"]
    # Both scales give the numbers that a person would type, so that `sel(c=0.3)` finds its cell.
    if axis["scale"] == "linear":
        low, high = Fraction(str(start)), Fraction(str(end))
        return [float(low + (high - low) * step / max(size - 1, 1)) for step in range(size)]
    if min(start, end) <= 0:
        raise InputError(f"{name} is on a log scale, so 'from' and 'to' must be positive")
    return [float(f"{value:.13g}") for value in np.geomspace(start, end, size)]


def _distinct(values: list[float], name: str) -> list[float]:
    if not values:
        raise InputError(f"the grid's {name} has no values")
    seen = set()
    for value in values:
        if value in seen:
            raise InputError(f"the grid's {name} has the value {value:g} twice")
        seen.add(value)
    return values
