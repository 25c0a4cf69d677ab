"""Read and check a sweep's spec: a TOML file, or a mapping with the same keys."""

import dataclasses
import math
import os
import re
import tomllib
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._files import read_text
from klx.engines.registry import ENGINES
from klx.specs.syntax import Numbers, choose

MOST_CELLS = 1_000_000
MOST_RUNS = 100_000_000
MOST_TIMES = 1000
MOST_AXES = 12
MOST_INSTANCES = 10_000
KEYS = (
    "arms",
    "policy",
    "g",
    "family",
    "horizon",
    "runs",
    "seed",
    "engine",
    "at",
    "baseline",
    "thresholds",
    "grid",
)
# The keys that only one question has, and those that it cannot use. Each may be a name in the grid.
ASKED = {
    "regret": (),
    "identify": ("delta", "stop_threshold", "epsilon", "best"),
    "tail": ("above",),
}
_UNUSED = {
    "regret": (),
    "identify": ("g", "engine", "at", "thresholds"),
    "tail": ("engine", "at", "thresholds", "baseline"),
}
_ALL_KEYS = (*KEYS, "question", *ASKED["identify"], *ASKED["tail"])


@dataclasses.dataclass(frozen=True)
class Spec:
    """A checked spec. Arms, policies and formulas are still as the user gave them."""

    # One instance; or a dict of names and instances.
    arms: Any
    # Name to text, object or function of the grid's names.
    policy: dict[str, Any]
    g: dict[str, Any]
    family: Any
    horizon: int | str
    runs: int
    seed: int
    engine: str
    at: list[int] | None
    baseline: str
    thresholds: list[float]
    grid: dict[str, list[float]]
    # Where the files that the spec names are looked for.
    folder: Path
    question: str = "regret"
    # The values of that question's own keys.
    asked: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.policy, *self.g]

    @property
    def instances(self) -> dict[str, Any]:
        """Each instance's arms, by its name. Arms that are not in a table have the name ""."""
        return self.arms if isinstance(self.arms, dict) else {"": self.arms}

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The dimensions of the points: `instance`, if the arms are a table, and the grid's."""
        return ({"instance": list(self.arms)} if isinstance(self.arms, dict) else {}) | self.grid


def read_spec(source: str | os.PathLike[str] | Mapping[str, Any], **flags: Any) -> Spec:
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

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, str | int | float | list):
            return value
        return f"<{re.sub(r' at 0x[0-9a-f]+', '', quote(value, width=1000))}>"

    keys = [key for key in KEYS if key not in _UNUSED[spec.question]]
    given = {key: getattr(spec, key) for key in keys if getattr(spec, key) is not None}
    return plain(
        given if spec.question == "regret" else {"question": spec.question} | given | spec.asked
    )


def _toml(text: str) -> dict[str, Any]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # TOML would read [0,5, 1,25] as four whole numbers.
        if re.match(r"[^#\"']*\[\s*(-?\d+,\s+)*-?\d+,\d+(,\s+|;\s*)-?\d", line):
            raise InputError(f"line {number} seems to have decimal commas: write 0.5, not 0,5")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its lists are nested too deeply") from None
    except ValueError as error:
        where = re.search(r"at line (\d+)", str(error))
        line = lines[int(where[1]) - 1].strip() if where else ""
        comma = re.match(r"[^\"']*\d[,;] ?\d", line)
        advice = "; write numbers as 0.5 and 50_000, with commas between them" if comma else ""
        shown = f": {quote(line)}" if line else ""
        raise InputError(f"not valid TOML: {error}{shown}{advice}") from None


def _keyed(table: Mapping[Any, Any], what: str, known: tuple[str, ...]) -> dict[str, Any]:
    keyed = {}
    for spelt, value in table.items():
        key = choose(what, str(spelt), known)
        if key in keyed:
            raise InputError(f"the {what} {key!r} is given twice")
        keyed[key] = value
    return {key: value for key, value in keyed.items() if value is not None}


def _check(table: Mapping[str, Any], flags: Mapping[str, Any], folder: Path) -> Spec:
    for flag in {"out", "plot", "json"}.intersection(table):
        raise InputError(f"{flag!r} is not part of a spec: give --{flag} on the command line")
    given = _keyed(table, "key", _ALL_KEYS) | _keyed(flags, "flag", KEYS)
    question = choose("question", str(given.get("question", "regret")), ASKED)
    for other, keys in ASKED.items():
        for key in (key for key in keys if key in given and other != question):
            raise InputError(
                f'{key!r} needs question = "{other}"; or, as a constant, a line in [grid]'
            )
    for key in (key for key in _UNUSED[question] if key in given):
        raise InputError(f'{key!r} has no use with question = "{question}"')
    if "arms" not in given:
        raise InputError('the spec has no arms: add, above [grid], arms = "bernoulli:0.9,0.8"')
    arms = _instances(given["arms"])
    policy = _named(given.get("policy", []), "policy", taken={})
    g = _named(given.get("g", []), "g", taken=policy)
    if not policy and not g:
        policy = _named("track-and-stop" if question == "identify" else "kl-ucb", "policy", {})

    axes = given.get("grid", {})
    if not isinstance(axes, Mapping):
        raise InputError("the grid must be a table of names and values, under a line [grid]")
    horizon = given.get(
        "horizon", "horizon" if "horizon" in axes else 10**6 if question == "identify" else 5000
    )
    if isinstance(horizon, Mapping) or _is_list(horizon):
        if "horizon" in axes:
            raise InputError("the horizon is given twice: above [grid], and in it")
        axes, horizon = {**axes, "horizon": horizon}, "horizon"
    if isinstance(arms, dict) and "instance" in axes:
        raise InputError("a table of arms gives the dimension 'instance': rename the grid's")
    grid = _grid(axes, (len(policy) + len(g)) * (len(arms) if isinstance(arms, dict) else 1))
    if isinstance(horizon, str) and Numbers.one(horizon, "the horizon", grid).names:
        horizon = horizon.strip()
    else:
        horizon = _count(horizon, "the horizon", 1)
    if isinstance(horizon, str) and horizon in grid:
        grid[horizon] = _distinct([round(value) for value in grid[horizon]], horizon)

    at = [_count(time, "a time in 'at'", 1) for time in _listed(given.get("at", []))]
    thresholds = {_real(value, "a threshold") for value in _listed(given.get("thresholds", []))}
    if max(len(at), len(thresholds)) > MOST_TIMES:
        raise InputError(f"'at' and 'thresholds' hold at most {MOST_TIMES:,} values each")
    return Spec(
        arms=arms,
        policy=policy,
        g=g,
        family=given.get("family"),
        horizon=horizon,
        runs=_count(
            given.get("runs", 20_000 if question == "tail" else 2000),
            "the number of runs",
            1,
            MOST_RUNS,
        ),
        seed=_count(given.get("seed", 0), "the seed", 0, 2**32 - 1),
        engine=choose("engine", str(given.get("engine", "auto")), ["auto", *ENGINES]),
        at=sorted(set(at)) or None,
        baseline=_baseline(given.get("baseline"), [*policy, *g]),
        thresholds=sorted(thresholds),
        grid=grid,
        folder=folder,
        question=question,
        asked=_asked(question, given, grid),
    )


def _asked(question: str, given: Mapping[str, Any], grid: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of a question's own keys. A name in the grid stands for its key."""
    if question == "tail":
        levels = [_real(level, "a level in 'above'") for level in _listed(given.get("above", []))]
        return {"above": list(dict.fromkeys(levels))}
    if question == "regret":
        return {}
    asked: dict[str, Any] = {"delta": 0.1}
    asked |= {key: key for key in ("delta", "epsilon", "best") if key in grid}
    for key in set(ASKED[question]).intersection(given):
        if _is_list(value := given[key]):
            raise InputError(f"{key!r} must be one value: to vary it, use a name in [grid]")
        is_number = key != "stop_threshold" and not isinstance(value, str)
        asked[key] = _real(value, key) if is_number else value
    return dict(sorted(asked.items()))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _listed(value: Any) -> Any:
    return value if _is_list(value) else [value]


def _instances(arms: Any) -> Any:
    """Return a dict of names and arms, for a table or a list of texts; else the one instance."""
    is_texts = isinstance(arms, list | tuple) and all(isinstance(one, str) for one in arms)
    if not is_texts and not isinstance(arms, Mapping):
        return arms
    whole_number(len(arms), "the number of instances in 'arms'", 1, MOST_INSTANCES)
    named = _named(arms, "arms", taken={})
    for name, one in named.items():
        if name.lower() in _ALL_KEYS and not re.match(r"[\w -]+:\s*[-\d.\[]", str(one)):
            raise InputError(f"{name!r} cannot name an instance: move its line above [arms]")
        if not name.strip():
            raise InputError("an instance in 'arms' has an empty name")
    return named


def _named(entries: Any, key: str, taken: Mapping[str, Any]) -> dict[str, Any]:
    """Name each policy or formula: by its key in a table, or else by its text."""
    if isinstance(entries, Mapping):
        pairs = [(str(name), entry) for name, entry in entries.items()]
    else:
        pairs = [(_name(entry, key), entry) for entry in _listed(entries)]
    named: dict[str, Any] = {}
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


def _name(entry: Any, key: str) -> str:
    text = getattr(entry, "text", entry)
    if not isinstance(text, str):
        raise InputError(f"{key} must be text, or a table of names and values, not {quote(entry)}")
    text = text.strip()
    is_plain_name = key == "policy" and re.fullmatch(r"[\w +-]+", text)
    return re.sub("[ _]", "-", text.lower()) if is_plain_name else text


def _baseline(name: Any, names: list[str]) -> str:
    if name is None or name in names:
        return name or names[0]
    unspaced = {known.replace(" ", ""): known for known in names}
    return unspaced.get(str(name).replace(" ", "")) or choose("baseline", str(name), names)


def _real(value: Any, what: str) -> float:
    if isinstance(value, str):
        value = Numbers.one(value, what).at({})
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not abs(number) < 1e300:
        raise InputError(f"{what} must be a finite number, not {quote(value)}")
    return float(number)


def _count(value: Any, what: str, least: int, most: int = 10**18) -> int:
    return whole_number(_real(value, what) if isinstance(value, str) else value, what, least, most)


def _grid(axes: Mapping[str, Any], copies: int) -> dict[str, list[float]]:
    if len(axes) > MOST_AXES:
        raise InputError(f"the grid has {len(axes)} names, and the limit is {MOST_AXES}")
    for name in axes:
        if name in KEYS and name != "horizon":
            raise InputError(f"{name!r} cannot be a name in the grid: move its line above [grid]")
        if not str(name).isidentifier():
            raise InputError(f"the grid's name {quote(name)} must be one word, such as c or gap")
    given = {name: _axis(name, axis) for name, axis in axes.items()}
    # Count first: nothing is built for a grid that is refused.
    sizes = [axis["count"] if isinstance(axis, dict) else len(axis) for axis in given.values()]
    if (cells := copies * math.prod(sizes)) > MOST_CELLS:
        raise InputError(f"the grid has {cells:,} cells, and the limit is {MOST_CELLS:,}")
    return {name: _distinct(_values(name, axis), name) for name, axis in given.items()}


def _axis(name: str, axis: Any) -> Any:
    """Return an axis's values, or its checked range."""
    if not isinstance(axis, Mapping):
        return _listed(axis)
    span = _keyed(axis, f"key of {name}'s range", ("from", "to", "count", "scale", "log"))
    for key in sorted({"from", "to", "count"}.difference(span)):
        raise InputError(f"{name}'s range has no {key!r}: write {{ from = 1, to = 2, count = 5 }}")
    if not isinstance(span.get("log", False), bool):
        raise InputError(f"'log' in {name}'s range must be true or false")
    scale = span.get("scale", "log" if span.get("log") else "linear")
    return {
        "from": _real(span["from"], f"'from' in {name}'s range"),
        "to": _real(span["to"], f"'to' in {name}'s range"),
        "count": _count(span["count"], f"'count' in {name}'s range", 1),
        "scale": choose("scale", str(scale), ("linear", "log")),
    }


def _values(name: str, axis: Any) -> list[float]:
    if not isinstance(axis, dict):
        return [_real(value, f"a value of {name}") for value in axis]
    start, end, count = axis["from"], axis["to"], axis["count"]
    # Both scales give the numbers that a person would type, so that `sel(c=0.3)` finds its cell.
    if axis["scale"] == "linear":
        low, high = Fraction(str(start)), Fraction(str(end))
        return [float(low + (high - low) * step / max(count - 1, 1)) for step in range(count)]
    if min(start, end) <= 0:
        raise InputError(f"{name} is on a log scale, so 'from' and 'to' must be positive")
    return [float(f"{value:.13g}") for value in np.geomspace(start, end, count)]


def _distinct(values: list[float], name: str) -> list[float]:
    if not values:
        raise InputError(f"the grid's {name} has no values")
    seen = set()
    for value in values:
        if value in seen:
            raise InputError(f"the grid's {name} has the value {value:g} twice")
        seen.add(value)
    return values
