"""Build every cell of a spec on the host, and check it before anything is played."""

import copy
import functools
import itertools
import logging
import math
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import psutil

from klx._checks import quote, whole_number
from klx._errors import InputError, PrecisionError
from klx._runtime.dispatch import structure
from klx.environments.base import as_arms, laws_in
from klx.exploration.parser import VARIABLES
from klx.policies.base import sized
from klx.questions.base import Cell, Point, Variable
from klx.results.ranking import COLUMNS
from klx.results.statistics import Totals
from klx.results.sums import Histogram, Layout, Number
from klx.specs.recipes import Origin, Reader, Recipe
from klx.specs.syntax import Numbers
from klx.studies.spec import Spec
from klx.unlucky.estimate import stages
from klx.unlucky.runs import can_be_unlucky, fewest_unlucky

_CELLS_NAMED = 8
# The variables of every result.
COMMON = {
    "adapted": Variable("what klx told the policy of the arms, beyond its text"),
    "engine": Variable("how the cell was played; empty if it was not"),
    "problem": Variable("why the cell has no result; empty if it has one"),
    "means": Variable("arm's mean", ("arm",)),
}
_COORDINATES = ("policy", "time", "arm", "bin", "bin_low", "bin_high")


class Study:
    """A spec with its arms and policies built. `points` runs over its axes, the last fastest."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.question = spec, spec.question
        self.baseline = spec.names.index(spec.baseline)
        self._read_recipes()
        self._built: dict[Hashable, Any] = {}
        self._declared: dict[Hashable, tuple[dict[str, Number], Histogram | None]] = {}
        self.points = self._points()
        playable = [point for point in self.points if point.rounds]
        if not playable:
            raise InputError(next(self.refusals()))
        # An instance that ignores a name has equal points, and only the first of them is played.
        firsts: dict[Hashable, int] = {}
        self.originals = [
            firsts.setdefault((point.key, *map(id, point.cells)), index)
            for index, point in enumerate(self.points)
        ]
        self.groups = self._groups()
        self.times, self.dtype, self.layout = self._sizes(playable)
        self.on_host = _on_host(playable)
        self.numbers = {x: y for numbers, _ in self._declared.values() for x, y in numbers.items()}
        self.variables = self.question.variables(self.numbers)
        self._check_names()
        self.units, self.thresholds = self._constants()
        named, *others = {recipe.arm_names for recipe in self.instances.values()}
        numbered = map(str, range(1, self.layout.arms + 1))
        self.arm_names = list(named if named and not others else numbered)

    @property
    def rounds(self) -> int:
        """The rounds in all the runs of all the points that are played."""
        return self.spec.runs * self._rounds_of_a_run

    def sections(self) -> list["Study"]:
        """Cut the study by kind and number of arms. A section plays only its own `groups`."""
        kinds: dict[Hashable, list[list[int]]] = {}
        for group in self.groups:
            arms = self.points[group[0]].arms
            kinds.setdefault((len(arms), structure(arms)), []).append(group)
        sections = [copy.copy(self) for _ in kinds]
        for section, groups in zip(sections, kinds.values(), strict=True):
            section.layout = self.layout.with_arms(len(self.points[groups[0][0]].arms))
            section.groups, section._rounds_of_a_run = groups, self._rounds_in(groups)
        return sections

    def names_behind(self, instance: str, policies: Iterable[int]) -> frozenset[str]:
        """Return the grid's names on which these policies' runs on an instance depend."""
        recipes = self.instances[instance], self.horizon, self.settings
        return frozenset().union(
            *(x.names for x in (*recipes, *(self.policies[i] for i in policies)))
        )

    def can_be_unlucky(self, point: Point) -> bool:
        """Say whether the means at a point count unlucky runs."""
        if not self.layout.is_weighted or not point.rounds:
            return False
        return self._once(structure(point.arms), lambda: can_be_unlucky(point.arms))

    def fewest_unlucky(self) -> np.ndarray:
        """Give the unlucky runs that each point plays whatever they show; 0 if it can play none."""
        return np.array(
            [self.can_be_unlucky(x) and fewest_unlucky(x.arms) for x in self.points], int
        )

    def stages(self) -> list[range]:
        """Give the unlucky runs of each stage; none, if no point can play any."""
        fewest = self.fewest_unlucky()
        return list(stages(self.spec.runs, int(fewest[fewest > 0].min()))) if fewest.any() else []

    def played_cells(self) -> np.ndarray:
        """Say which cells, (points, policies), are played: not refused, nor the copy of another."""
        is_original = np.equal(self.originals, range(len(self.points)))[:, None]
        return is_original & [[bool(cell.engine) for cell in x.cells] for x in self.points]

    def totals(self, sums: np.ndarray, part: slice = slice(None)) -> Totals:
        """Return what the sums of some of the points add up to."""
        on_host = np.array([[cell.on_host for cell in x.cells] for x in self.points[part]])
        runs, units = self.spec.runs, self.units[part]
        return Totals(self.layout, sums[part], runs, units, self.baseline, on_host)

    def varies(self, policy: int) -> bool:
        """Say whether a policy changes between points that have the same arms and horizon."""
        names = self.policies[policy].names - self._common_names
        return any(len(self.spec.grid[name]) > 1 for name in names)

    def label(self, point: Point, policy: int) -> str:
        """Name a cell by its coordinates."""
        used = self.names_behind(point.instance, range(len(self.policies)))
        where = ", ".join(f"{name}={x:.15g}" for name, x in point.values.items() if name in used)
        on = point.instance and f" on {quote(point.instance)}"
        return quote(self.spec.names[policy]) + on + (where and f" at {where}")

    def refusals(self) -> Iterator[str]:
        """Yield a line for each cell that cannot be played."""
        lines = (
            cell.problem
            if point.arms is None and not self.spec.axes
            else f"{self.label(point, policy)}: {cell.problem}"
            for point, policy, cell in self._cells()
            if cell.problem
        )
        return iter(dict.fromkeys(lines))

    def warn(self) -> None:
        """Name the cells that will be slow, those that will not be played, and those in doubt."""
        for policy, note in {policy: x.note for _, policy, x in self._cells() if x.note}.items():
            logging.getLogger("klx").info("%s %s", quote(self.spec.names[policy]), note)
        warn_of((f"skipping {line}" for line in self.refusals()), "are skipped: see 'problem'")
        lines = (f"{self.label(at, i)} {x}" for at, i, cell in self._cells() for x in cell.warnings)
        warn_of(lines, "are in doubt")

    def bytes_of_result(self, layout: Layout) -> int:
        """Estimate the memory that the sums take, with their summary and their file."""
        cells = len(self.policies) * math.prod(map(len, self.spec.axes.values()))
        return 3 * 8 * cells * layout.size

    def _cells(self) -> Iterator[tuple[Point, int, Cell]]:
        return ((point, *pair) for point in self.points for pair in enumerate(point.cells))

    def _read_recipes(self) -> None:
        spec, reader = self.spec, Reader(self.spec.grid, self.spec.folder)
        self.instances = {name: _arms(reader, name, x) for name, x in spec.instances.items()}
        self.horizon, self.settings = _horizon_recipe(spec), self.question.read_settings(reader)
        self.policies = [
            self.question.read_policy(reader, x, spec.family) for x in spec.policy.values()
        ]
        self.policies += [reader.kl_ucb(source, spec.family) for source in spec.g.values()]
        self.policies += [reader.index(source, spec.family) for source in spec.index.values()]
        self._family = Recipe(lambda _: None) if spec.family is None else reader.family(spec.family)
        is_code = {
            "the arms": any(x.origin == Origin.CODE for x in self.instances.values()),
            "the measure": self.settings.origin == Origin.CODE,
            "the question": spec.has_own_question,
        }
        # The user's code that every policy's runs pass through.
        self.shared_code = [part for part in is_code if is_code[part]]
        self.runs_user_code = self.shared_code or Origin.CODE in [x.origin for x in self.policies]
        # The grid's names that set the problem: of some instance, and of every one.
        used = [self.names_behind(instance, ()) for instance in self.instances]
        self.instance_names = frozenset().union(*used)
        self._common_names = self.instance_names.intersection(*used)
        ignored = [set(spec.grid) - recipe.names - self.instance_names for recipe in self.policies]
        self.is_shared = [any(len(spec.grid[name]) > 1 for name in names) for names in ignored]
        for name in spec.grid:
            if name in ("T", "horizon") and spec.horizon != name:
                raise InputError(f'{name} in the grid is the horizon: write horizon = "{name}"')
            if name in vars(self.question) and name not in self.settings.names:
                raise InputError(
                    f"{name!r} cannot be a name in the grid: move its line above [grid]"
                )
            if name in VARIABLES and name != "T":
                raise InputError(f"the name {name!r} has a meaning already: rename it in the grid")
            if all(name in names for names in ignored):
                raise InputError(f"nothing uses the grid's {name!r}: is it misspelt?")

    def _check_names(self) -> None:
        """Refuse a name that would have two meanings in the result."""
        reserved = {*_COORDINATES, *COMMON, *self.question.coordinates()}
        for name in self.numbers:
            is_text = isinstance(name, str) and re.fullmatch(r"\w([\w .%+-]*[\w%+-])?", name)
            if not is_text or name in (*reserved, *COLUMNS, "name", "instance", "horizon"):
                raise InputError(f"{quote(name)} cannot name a variable of the result: rename it")
        for name in self.spec.grid:
            if name in {*reserved, *COLUMNS, *self.numbers, *self.variables}:
                raise InputError(f"the name {name!r} has a meaning already: rename it in the grid")

    def _once(self, key: Hashable, build: Callable[[], object]) -> Any:
        """Return what is built, or the refusal of it. A PrecisionError stops the whole study."""
        if key not in self._built:
            try:
                self._built[key] = build()
            except PrecisionError:
                raise
            except InputError as error:
                self._built[key] = Cell(problem=str(error))
        return self._built[key]

    def _points(self) -> list[Point]:
        points = []
        for name, *row in itertools.product(self.instances, *self.spec.grid.values()):
            values: dict[str, Any] = dict(zip(self.spec.grid, row, strict=True))
            points.append(point := self._point(str(name), values))
            if point.rounds and point.key not in self._declared:
                numbers = self.question.numbers(point)
                self._declared[point.key] = numbers, self.question.histogram(point, numbers)
                if len(self._declared) == 1:
                    # One point is enough to refuse far too large a grid, before it is built.
                    self._sizes([point], is_partial=True)
        return points

    def _point(self, instance: str, values: dict[str, float]) -> Point:
        def key(recipe: Recipe) -> Hashable:
            return id(recipe), *(values[name] for name in sorted(recipe.names))

        def built(recipe: Recipe) -> Any:
            return self._once(key(recipe), lambda: recipe.build(values))

        arms, horizon, settings = map(
            built, (self.instances[instance], self.horizon, self.settings)
        )
        for refusal in (horizon, arms, settings):
            if isinstance(refusal, Cell):
                rounds = 0 if refusal is horizon else horizon
                return Point(instance, values, None, rounds, cells=(refusal,) * len(self.policies))
        laws_in(arms)
        point = Point(instance, values, arms, horizon, settings)

        def admit(recipe: Recipe) -> Cell:
            policy = sized(recipe.build(values, arms), as_arms(arms), horizon)
            cell = self.question.admit(policy, point, self.spec.runs)
            told = ", ".join(sorted(recipe.names & self.instances[instance].names))
            # This does not depend on the policy's own constants, and is slow to find.
            form = id(recipe), id(arms), key(self._family)
            suited = self._once(form, lambda: recipe.adapted(values, arms))
            adapted = suited, told and f"told the arms' {told}"
            return cell._replace(adapted="; ".join(filter(None, adapted)))

        cells = (
            self._once((key(x), point.key), functools.partial(admit, x)) for x in self.policies
        )
        return point._replace(cells=tuple(cells))

    def _sizes(
        self, points: list[Point], is_partial: bool = False
    ) -> tuple[np.ndarray, str, Layout]:
        """Return the times, the dtype and the layout for these points, if memory allows."""
        horizons = sorted({point.horizon for point in points})
        times = np.unique([*self.question.times(points), *horizons]).astype(np.int64)
        if times[-1] > horizons[-1] and not is_partial:
            raise InputError(
                f"a time to keep must be between 0 and {horizons[-1]:,}, not {times[-1]:,}"
            )
        dtype = "float64" if all(_on_host(points)) else jax.dtypes.canonicalize_dtype(float).name
        lengths = {"time": len(times), "arm": max(len(point.arms) for point in points)}
        lengths |= {name: len(values) for name, values in self.question.coordinates().items()}
        is_summed, has_baseline = self.question.is_summed, len(self.policies) > 1
        layout = Layout.holding(self._declared.values(), lengths, dtype, is_summed, has_baseline)
        needed, held = self.bytes_of_result(layout), psutil.virtual_memory().total
        if needed > held:
            raise InputError(
                f"the result needs at least {needed / 2**30:,.0f} GiB of memory, and this machine "
                f"has {held / 2**30:,.0f}: use fewer cells, or keep fewer times with 'at'"
            )
        return times, dtype, layout

    def _constants(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the unit of each number, and the thresholds, with a row for each point."""
        units = np.ones((len(self.points), len(self.layout.fields)))
        thresholds = np.zeros((len(self.points), self.layout.thresholds))
        for index, point in enumerate(self.points):
            numbers, histogram = self._declared.get(point.key, ({}, None))
            units[index] = [numbers.get(x.name, Number()).unit for x in self.layout.fields]
            thresholds[index] = histogram.thresholds if histogram else 0
        return units, thresholds

    def _groups(self) -> list[list[int]]:
        """Gather the points that can share a chunk, those of one instance side by side."""
        groups: dict[Hashable, list[int]] = {}
        for index, point in enumerate(self.points):
            if point.rounds and self.originals[index] == index:
                forms = tuple((structure(cell.policy), cell.engine) for cell in point.cells)
                key = point.horizon, structure((point.arms, point.settings)), forms
                groups.setdefault(key, []).append(index)

        def place(index: int) -> tuple[str, list[float]]:
            instance, values, *_ = self.points[index]
            return instance, [values[name] for name in sorted(self.names_behind(instance, ()))]

        self._rounds_of_a_run = self._rounds_in(groups.values())
        return [sorted(group, key=place) for group in groups.values()]

    def _rounds_in(self, groups: Iterable[list[int]]) -> int:
        return sum(self.points[index].rounds for group in groups for index in group)


def warn_of(lines: Iterable[str], others: str) -> None:
    """Give the first few lines as warnings, and count the rest."""
    lines = list(dict.fromkeys(lines))
    for line in lines[:_CELLS_NAMED]:
        warnings.warn(line, stacklevel=5)
    if len(lines) > _CELLS_NAMED:
        warnings.warn(f"{len(lines) - _CELLS_NAMED:,} more cells {others}", stacklevel=5)


def _on_host(points: list[Point]) -> set[bool]:
    return {cell.on_host for point in points for cell in point.cells if cell.engine}


def _arms(reader: Reader, name: str, source: object) -> Recipe:
    try:
        return reader.arms(source)
    except InputError as error:
        raise InputError(f"the instance {quote(name)}: {error}") if name else error from None


def _horizon_recipe(spec: Spec) -> Recipe:
    if isinstance(spec.horizon, int):
        return Recipe(lambda _: spec.horizon)
    numbers = Numbers.one(spec.horizon, "the horizon", spec.grid)
    return Recipe(
        lambda values: whole_number(np.rint(numbers.at(values)), "the horizon", 1, 10**18),
        numbers.names,
    )
