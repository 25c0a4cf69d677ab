"""Turn text, or a user's own objects, into arms, families, formulas, policies and measures.

Reading gives a `Recipe`, and refuses whatever is wrong at every point of a grid. Building it at a
point refuses only what is wrong there, such as a mean out of range.
"""

import dataclasses
import enum
import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

import klx
from klx._checks import Floats, quote
from klx._errors import InputError
from klx._files import as_path
from klx.arms import Arms
from klx.arms.tables import ENDINGS, NamedDiscrete
from klx.environments import Environment
from klx.environments.base import laws_in
from klx.exploration.calling import Exploration, formulas_in
from klx.exploration.parser import EACH, KNOWN_NUMBERS, OF_FAMILY, OF_REWARDS, VARIABLES, parse
from klx.families import Family
from klx.policies.base import AnyPolicy, suited
from klx.specs import catalogue, wrappers
from klx.specs.catalogue import Factory
from klx.specs.syntax import Numbers, choose, find, split_name, split_settings, split_words

USER_FILE = re.compile(r"\s*(.+?\.py)(?::\s*(\w*)[\s:;]*(.*))?\s*", re.DOTALL)
Values = Mapping[str, float]


class Origin(enum.IntEnum):
    """What decides an object: its text alone, also a file of numbers, or also the user's code."""

    TEXT = 0
    DATA = 1
    CODE = 2


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to build an object from the grid's values; a policy is also given the arms."""

    build: Callable[..., Any]
    # The names in the grid that it depends on.
    names: frozenset[str] = frozenset()
    origin: Origin = Origin.TEXT
    # Of arms from a file of rewards: their names, and their means in the file's own units.
    arm_names: tuple[str, ...] = ()
    table_means: tuple[float, ...] = ()
    # A policy's settings that are real numbers. Its `build` takes others in their place, by name.
    numbers: Callable[[Values], dict[str, Floats]] = lambda values: {}
    # How a policy was adapted to the arms, where that makes it differ from Python's of that name.
    adapted: Callable[[Values, Arms | Environment], str] = lambda values, arms: ""


def built_from(factory: Factory, settings: Mapping[str, Recipe], least: int = 0) -> Recipe:
    """Combine the recipes of a factory's settings. The result's origin is at least `least`."""
    return Recipe(
        lambda values, *_: factory(**{key: part.build(values) for key, part in settings.items()}),
        frozenset().union(*(part.names for part in settings.values())),
        Origin(max([least, *(part.origin for part in settings.values())])),
    )


def _constant(value: object, origin: Origin = Origin.TEXT) -> Recipe:
    return built_from(lambda: value, {}, origin)


def _numbers(numbers: Numbers, as_int: bool = False) -> Recipe:
    def build(values: Values) -> object:
        value = numbers.at(values)
        return int(value) if as_int and isinstance(value, float) and value.is_integer() else value

    return Recipe(build, numbers.names)


@runtime_checkable
class _Selects(Protocol):
    def select(self, state: object, key: jax.Array, /) -> jax.Array: ...


class Part(NamedTuple):
    """A kind of object that a user may bring: its types, and the settings that wrap it."""

    what: str
    kinds: tuple[type, ...]
    described: str
    outer: Collection[str] = ()
    # Whether its function is given a whole number as an int, unless it asks for a float.
    prefers_ints: bool = True


_ARMS = Part("arms", (Arms, Environment), "an Arms or an Environment", wrappers.OF_ARMS)
_FAMILY = Part("family", (Family,), "a Family")
POLICY = Part("policy", (_Selects,), "an object with select()", wrappers.OF_POLICIES, False)


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads recipes that may use the names in `grid`, and files relative to `folder`."""

    grid: Collection[str] = ()
    folder: Path = Path()

    def arms(self, source: object) -> Recipe:
        """Read `gaussian:0,1; variance=4`, `clicks.csv; arm=item` or `my_file.py:name:k=4`."""
        if not isinstance(source, str):
            return self._own_arms(source)
        kind, rest = split_name(source)
        is_marked = kind.lower() == "csv"
        rewards = self._split_file(rest if is_marked else source.strip(), is_marked)
        code = None if is_marked else USER_FILE.fullmatch(source)
        if code and (not rewards or os.path.isfile(self._path(code[1]))):
            return self._own_arms(source)
        if rewards:
            return self._rewards(*rewards)
        if re.match(r"[\d.\[-]", kind):
            raise InputError(f"the arms {quote(source)} need a family, as in bernoulli:0.9,0.8")
        known = catalogue.arms()
        name = choose("family of arms", kind, known)
        if re.search(r"\|\s*[a-zA-Z-]+\s*:", rest):
            raise InputError("name the kind of arms once, as in bernoulli:0.9,0.5 | 0.1,0.5")

        def make(changes: list[int] | None = None, **given: object) -> Arms | Environment:
            own = {key: value for key, value in given.items() if key not in wrappers.OF_ARMS}
            if known[name] is not klx.arms.Discrete:
                arms = wrappers.in_segments(known[name], own, changes)
                return wrappers.in_environment(arms, given)
            if changes is not None:
                raise InputError("| separates discrete arms, so changing ones are built in Python")
            return wrappers.in_environment(known[name](**own), given)

        return built_from(make, self.settings(name, known[name], rest, wrappers.OF_ARMS))

    def family(self, source: object) -> Recipe:
        """Read `poisson`, `gaussian:variance=4` or `my_file.py:name`."""
        if not isinstance(source, str) or USER_FILE.fullmatch(source):
            return built_from(*self._own(source, _FAMILY), Origin.CODE)
        (name, rest), known = split_name(source), catalogue.families()
        name = choose("family", name, known)
        return built_from(known[name], self.settings(name, known[name], rest))

    def measure(self, source: object) -> Recipe:
        """Read `my_file.py:name`, which names a `klx.Recorder` or a function that returns one."""
        if isinstance(source, str) and not USER_FILE.fullmatch(source):
            raise InputError(f"a measure is named as in my_file.py:name, not as {quote(source)}")
        part = Part("measure", (klx.Recorder,), "a klx.Recorder")
        return built_from(*self._own(source, part), Origin.CODE)

    def formula(self, source: object, role: str = "g") -> Recipe:
        """Read `log(t)`, `c*log(t); c=0.5` or `tuned.json`, as a "g" or as an "index"."""
        if not isinstance(source, str):
            if not callable(source):
                raise InputError(f"{role} must be a formula or a function, not {quote(source)}")
            return _constant(source, Origin.CODE)
        if source.strip().lower().endswith(".json"):
            return _constant(klx.sensitivity.load_g(self._path(source), role), Origin.DATA)
        return self._formula(source, klx.formula, VARIABLES, role)

    def threshold(self, source: object) -> Recipe:
        """Read `log(t/delta)` or `c*log(t/delta); c=2`."""
        if not isinstance(source, str):
            return _constant(source, Origin.CODE)
        text, variables = source.replace("δ", "delta"), ("t", "r", "delta", "K")
        return self._formula(text, klx.identification.threshold, variables)

    def number(self, source: object, what: str) -> Recipe:
        """Read a number, or a formula of the grid's names."""
        is_text = isinstance(source, str)
        return _numbers(Numbers.one(str(source), what, self.grid)) if is_text else _constant(source)

    def kl_ucb(self, g: object, family: object = None) -> Recipe:
        """Read the kl-UCB policy with this exploration function."""
        given = split_settings(g)[1] if isinstance(g, str) else {}
        if given.keys().isdisjoint(wrappers.OF_POLICIES):
            return self._policy(klx.policies.kl_ucb, {"g": self.formula(g)}, family)
        return self.policy(f"kl-ucb:{g}", family)

    def index(self, source: object, family: object = None) -> Recipe:
        """Read the policy that pulls the arm with the largest value of this formula."""
        read = functools.partial(self.formula, role="index")
        if not isinstance(source, str):
            return self._policy(_index_policy, {"index": read(source)}, family)
        settings = self.settings(
            "index", _index_policy, source, wrappers.OF_POLICIES, {"index": read}
        )
        return self._policy(_index_policy, settings, family)

    def policy(self, source: object, family: object = None, part: Part = POLICY) -> Recipe:
        """Read `thompson`, `kl-ucb:g=log(t/n)`, `index:mean + 1/n` or `my_file.py:name`."""
        if not isinstance(source, str):
            return built_from(*self._own(source, part), Origin.CODE)
        (typed, rest), known = split_name(source), catalogue.policies()
        if typed.lower() == "index":
            return self.index(rest, family)
        if not (name := find(typed, known)):
            if USER_FILE.fullmatch(source):
                return self._policy(*self._own(source, part), family, Origin.CODE)
            wrappers.refuse_nickname(typed)
            methods = [method for method in catalogue.methods() if typed.lower() in method]
            method = choose("policy", typed, [*known, *methods])
            raise InputError(f"{method} is a method that names the best arm: use klx identify")
        if rest.lower() in ("restart", "glr"):
            raise InputError(f"restarts are a setting, as in {name}:restart=glr")
        settings = self.settings(name, known[name], rest, wrappers.OF_POLICIES)
        return self._policy(known[name], settings, family)

    def settings(
        self,
        name: str,
        factory: Factory,
        text: str,
        outer: Collection[str] = (),
        readers: Mapping[str, Callable[[str], Recipe]] = {},
        part: Part | None = None,
    ) -> dict[str, Recipe]:
        """Match `value; setting=value` to a factory's parameters. The bare value is its first.

        `outer` has the settings of wrappers, and `readers` those that hold some other formula than
        a g. If the factory makes a user's `part`, the grid fills the parameters that it names.
        """
        parameters = catalogue.settings_of(factory)
        takes_g = [key for key, p in parameters.items() if Exploration in catalogue.types_of(p)]
        given = _matched(name, text, list(parameters), outer, {*takes_g, *readers})
        if part:
            given = {key: key for key in parameters if key in self.grid} | given
        for key in catalogue.required_by(factory):
            if key not in given:
                raise InputError(f"{name} needs a value for {key!r}")
        wrappers.refuse_rivals(given.keys() - parameters.keys())
        has_lists, ints = inspect.isclass(factory), bool(part and part.prefers_ints)

        def read(key: str, text: str) -> Recipe:
            if key in readers:
                return readers[key](text)
            if key in parameters:
                return self._setting(parameters[key], text, has_lists, ints)
            return self._outer(key, text)

        return {key: read(key, text) for key, text in given.items()}

    def _setting(
        self, parameter: inspect.Parameter, text: str, has_lists: bool, prefers_ints: bool
    ) -> Recipe:
        """Read a value as the type that the parameter declares."""
        name, types = parameter.name, catalogue.types_of(parameter)
        if Exploration in types and (float not in types or _mentions(text, *VARIABLES)):
            return self.formula(text)
        if Family in types:
            return self.family(text)
        if types == [bool]:
            return _constant(choose(f"value of {name}", text, ("true", "false")) == "true")
        if types == [str] or isinstance(parameter.default, str):
            return _constant(text)
        is_one = isinstance(parameter.default, int | float) and not has_lists
        numbers = (Numbers.one if is_one else Numbers)(text, name, self.grid)
        return _numbers(numbers, as_int=types == [int] or (prefers_ints and not types))

    def _outer(self, name: str, text: str) -> Recipe:
        """Read the setting of a wrapper."""
        if name == "restart":
            return _constant(choose("test for restarts", text, ["glr"]))
        read = Numbers if wrappers.OF_ARMS.get(name) else Numbers.one
        return _numbers(read(text, name, self.grid))

    def _formula(
        self, source: str, make: Factory, variables: tuple[str, ...], role: str = ""
    ) -> Recipe:
        text, given = split_settings(source)
        if not text and list(given) == ["g"]:
            text = given.pop("g")
        tree, words = parse(text), OF_REWARDS if role else ()
        # In a g, a name in the grid is a constant, as `e` or `pi` would be.
        unclear = tree.names.intersection(words if role == "index" else ()).difference(given)
        for name in sorted((unclear | tree.names_of_each - {"n_j"}).intersection(self.grid)):
            raise InputError(
                f"in {quote(text)}, {name} could be an arm's or the grid's: rename it in the grid"
            )
        known = {*KNOWN_NUMBERS, *words} - {*given, *self.grid}
        free = set(tree.names).difference(variables, known)
        for name in sorted(given.keys() - free):
            raise InputError(f"the formula {quote(text)} has no constant {quote(name)}")
        for name in sorted(free.difference(given, self.grid)):
            if name in EACH:
                raise InputError(f"{name} is each arm's in turn: put it inside sum_arms(...)")
            raise InputError(
                f"the formula {quote(text)} has no value for {quote(name)}: add '; {name}=1' to "
                f"it, or put it in the grid (its arguments are {', '.join((*variables, *words))})"
            )
        constants = {name: self.number(given.get(name, name), name) for name in sorted(free)}
        return built_from(lambda **values: make(text, **values), constants)

    def _path(self, text: str) -> Path:
        return self.folder / as_path(text.strip())

    def _own(self, source: object, part: Part) -> tuple[Factory, dict[str, Recipe]]:
        """Take a user's object or function, from their file if the source is text."""
        name, text, path = f"the function for {part.what}", "", None
        if isinstance(source, str) and (code := USER_FILE.fullmatch(source)):
            file, name, text = code.groups("")
            if not name:
                raise InputError(f"say which {part.what} to take from the file, as in {file}:name")
            source = catalogue.from_file(path := self._path(file), name)
        rule = f"the {part.what} must be {part.described}"
        factory = catalogue.as_factory(source, part.kinds, rule, path)
        return factory, self.settings(name, factory, text, part.outer, part=part)

    def _own_arms(self, source: object) -> Recipe:
        factory, settings = self._own(source, _ARMS)
        own = {key: settings.pop(key) for key in catalogue.settings_of(factory) if key in settings}
        if "changes" in settings:
            raise InputError("your own arms give one segment: let your function return a Changing")
        arms = built_from(factory, own)
        # Arms that are the same at every point of the grid are built once, and may have names.
        built = None if arms.names else arms.build({})
        return _in_environment(
            arms if built is None else _constant(built), settings, Origin.CODE, built
        )

    def _split_file(self, text: str, is_marked: bool) -> tuple[str, str] | None:
        """Split `FILE; settings`, if it is that. A path may itself hold `;` and `=`."""
        # No path is longer than this, and each cut is looked for on the disk.
        cuts = [*(cut.start() for cut in re.finditer("[;,:]", text[:4096])), len(text)]
        files = [cut for cut in cuts if text[:cut].rstrip().lower().endswith(ENDINGS)]
        if is_marked:
            files += [cut for cut in cuts if text[cut : cut + 1] in ("", ";")]
        if not files:
            return None
        present = [cut for cut in files if os.path.isfile(self._path(text[:cut]))]
        cut = max(present, default=files[0])
        return text[:cut], text[cut + 1 :]

    def _rewards(self, file: str, text: str) -> Recipe:
        """Read a file of rewards."""
        given: dict[str, Any] = split_words(text, [*catalogue.table_settings(), *wrappers.OF_ARMS])
        outer = {key: self._outer(key, given.pop(key)) for key in wrappers.OF_ARMS if key in given}
        wrappers.refuse_rivals(outer)
        if "changes" in outer:
            raise InputError("a table gives one segment: changing tables are built in Python")
        if "values" in given:
            given["values"] = Numbers(given["values"], "values").at({})
        named = klx.arms.from_table(self._path(file), **given)
        # Without their names, the arms of two files share a compiled program and can be stacked.
        arms = klx.arms.Discrete(named.values, named.probabilities)
        return _in_environment(_constant(arms), outer, Origin.DATA, named)

    def _policy(
        self,
        factory: Factory,
        settings: dict[str, Recipe],
        family: object,
        origin: Origin = Origin.TEXT,
    ) -> Recipe:
        if family is not None and "family" in catalogue.settings_of(factory).keys() - settings:
            settings = {**settings, "family": self.family(family)}
        arguments = built_from(dict, settings, origin)
        is_built_in = origin == Origin.TEXT and factory not in catalogue.NEVER_RESCALED
        maker = _PolicyMaker(factory, arguments, is_built_in)
        return dataclasses.replace(
            arguments, build=maker.build, numbers=maker.numbers, adapted=maker.adapted
        )


def _index_policy(index: Exploration, family: Family | None = None) -> AnyPolicy:
    return klx.policies.index(index, family)


def _in_environment(
    arms: Recipe, outer: Mapping[str, Recipe], origin: Origin, named: object
) -> Recipe:
    def make(arms: Arms | Environment, **given: object) -> Arms | Environment:
        return wrappers.in_environment(arms, given)

    recipe = built_from(make, {"arms": arms, **outer}, origin)
    if not isinstance(named, NamedDiscrete):
        return recipe
    return dataclasses.replace(recipe, arm_names=named.names, table_means=named.table_means)


def _mentions(text: str, *names: str) -> bool:
    return not set(re.findall(r"\w+", text)).isdisjoint(names)


def _matched(
    name: str, text: str, parameters: list[str], outer: Collection[str], formulas: set[str]
) -> dict[str, str]:
    """Return the text of each setting. A formula's constants, typed as settings, rejoin it."""
    bare, written = split_settings(text)
    if not parameters and (bare or {key.lower() for key in written}.difference(outer)):
        raise InputError(f"{name} takes no settings, but got {quote(text)}")
    given = {parameters[0]: bare} if bare else {}
    typed, constants = given | written, []
    for key, value in written.items():
        owners = [one for one in formulas if _mentions(typed.get(one, ""), key)]
        if owners and key in outer:
            raise InputError(
                f"{key} could be a constant of the formula, or the setting that makes the policy "
                "forget: call the constant something else, as in 'log(min(t, w)); w=50; window=50'"
            )
        if owners and key not in parameters:
            constants += [(owner, f"; {key}={value}") for owner in owners]
            continue
        key = key if key in parameters else choose(f"setting of {name}", key, [*outer, *parameters])
        if key in given:
            raise InputError(f"{name} is given its {key} twice")
        given[key] = value
    for owner, constant in constants:
        given[owner] += constant
    return given


@dataclasses.dataclass(frozen=True)
class _PolicyMaker:
    """Gives a policy the arms' family, and maps bounded rewards onto [0, 1] if it needs that."""

    factory: Factory
    arguments: Recipe
    is_built_in: bool

    def build(self, values: Values, arms: Arms | Environment, /, **changes: object) -> AnyPolicy:
        given = self.arguments.build(values) | changes
        family, ends = self._adaptations(given, arms)
        policy = self._make(given | ({"family": family} if family else {}))
        return klx.policies.rescaled(policy, *ends) if ends else policy

    def adapted(self, values: Values, arms: Arms | Environment) -> str:
        given = self.arguments.build(values)
        family, ends = self._adaptations(given, arms)
        notes = ["rewards rescaled from [{:g}, {:g}]".format(*ends)] if ends else []
        if family and self._needs(family, given, laws_in(arms)[0]):
            notes.append(f"family={catalogue.family_as_text(family)}")
        return "; ".join(notes)

    def numbers(self, values: Values) -> dict[str, Floats]:
        parameters = catalogue.settings_of(self.factory)
        given = {name: p.default for name, p in parameters.items()} | self.arguments.build(values)
        whole = {name for name, p in parameters.items() if catalogue.types_of(p) == [int]}
        whole |= given.keys() - parameters.keys() - {"discount"}
        return {
            name: np.asarray(value)
            for name, value in given.items()
            if isinstance(value, float | list) and name not in whole
        }

    def _needs(self, family: Family, given: Mapping[str, Any], arms: Arms) -> bool:
        """Say whether the policy would be another, or be refused, without this family."""
        try:
            without = suited(self._make(given), arms)
        except InputError:
            return True
        return not are_equal(suited(self._make({**given, "family": family}), arms), without)

    def _make(self, given: Mapping[str, Any]) -> AnyPolicy:
        parameters = catalogue.settings_of(self.factory)
        policy = self.factory(**{key: x for key, x in given.items() if key in parameters})
        return wrappers.adjusted(policy, {k: x for k, x in given.items() if k not in parameters})

    def _adaptations(
        self, given: Mapping[str, object], arms: Arms | Environment
    ) -> tuple[Family | None, tuple[float, float] | None]:
        """Return the family that the arms supply, and the range to rescale; None where none is."""
        lacks_family = "family" in catalogue.settings_of(self.factory).keys() - given
        if self.factory is _index_policy:
            lacks_family &= any(x.tree.calls(*OF_FAMILY) for x in formulas_in(given["index"]))
        family = arms.family if lacks_family else None
        low, high = np.asarray(arms.support, float).tolist()
        if self.is_built_in and lacks_family and not family and not math.isfinite(high - low):
            raise InputError(
                "these arms have no family, and this policy needs one: give it one, as in "
                "family=gaussian:variance=4, or play chk, which estimates the variances"
            )
        wants_unit = isinstance(family or given.get("family"), klx.families.Bernoulli | None)
        is_beyond = 0 < high - low < math.inf and (low < 0 or high > 1)
        return family, (low, high) if self.is_built_in and wants_unit and is_beyond else None


def are_equal(first: object, second: object) -> bool:
    """Say whether two pytrees have the same structure and the same numbers."""
    forms = {jax.tree.structure(tree) for tree in (first, second)}
    return len(forms) == 1 and jax.tree.all(jax.tree.map(np.array_equal, first, second))
