"""Build every cell of a spec on the host, and check it before anything is played."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import psutil

from klx._checks import quote, whole_number
from klx._errors import InputError, PrecisionError
from klx._runtime.dispatch import structure
from klx.arms.base import is_prior
from klx.engines.problem import checkpoints
from klx.engines.registry import ENGINES, Engine, choose_engine
from klx.environments.base import as_environment, laws_in
from klx.environments.changing import is_changing
from klx.exploration.calling import VARIABLES
from klx.policies.base import AnyPolicy
from klx.results import files
from klx.results.sums import Layout
from klx.specs.recipes import Origin, Reader, Recipe
from klx.specs.spec import MOST_TIMES, Spec
from klx.specs.syntax import Numbers

# The histogram starts this many doublings below the largest gap, and spans at most so many.
_OCTAVES_BELOW_GAP = 8
_MOST_OCTAVES = 80
_EVEN_TIMES = 100


class Cell(NamedTuple):
    """One policy at one point. A cell that is refused has a `problem` and no `engine`."""

    policy: Any = None
    engine: str = ""
    cost: float = 0  # of one run, in rounds
    problem: str = ""


class Point(NamedTuple):
    """One instance at one point of the grid. `arms` is None if it or the horizon is refused."""

    instance: str
    values: dict[str, float]
    arms: Any
    horizon: int
    cells: tuple[Cell, ...]

    @property
    def rounds(self) -> int:
        """The rounds in one run of every policy."""
        return self.horizon * sum(bool(cell.engine) for cell in self.cells)

    def identity(self, policy: int) -> Hashable:
        """Return a key that is equal at the points where this policy plays the same runs."""
        return id(self.cells[policy].policy), id(self.arms), self.horizon

    def means(self, arms: int) -> np.ndarray:
        """Return so many means; NaN if nothing is played, or they change, or are drawn."""
        means = np.full(arms, np.nan)
        if (
            self.rounds
            and not is_changing(self.arms)
            and not is_prior(law := laws_in(self.arms)[0])
        ):
            means[: len(law)] = law.means
        return means


class Study:
    """A spec with its arms and policies built. `points` runs over its axes, the last fastest.

    This class asks for regret. Another question's subclass says how its cells are read and summed.
    """

    ENGINES: ClassVar[dict[str, Engine]] = ENGINES
    VARIABLES: ClassVar[dict[str, tuple[tuple[str, ...], str]]] = files.VARIABLES
    # Whether a chunk may hold several points, whose runs then advance together.
    side_by_side = True

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.dtype = jax.dtypes.canonicalize_dtype(float).name
        self.baseline = spec.names.index(spec.baseline)
        reader = Reader(spec.grid, spec.folder)
        self.instances = {name: _arms(reader, name, x) for name, x in spec.instances.items()}
        self.origin_of_arms = max(recipe.origin for recipe in self.instances.values())
        self.horizon = _horizon_recipe(spec)
        self.policies = self._read_policies(reader)
        if spec.family is not None:
            reader.family(spec.family)
        origins = self.origin_of_arms, *(recipe.origin for recipe in self.policies)
        self.runs_user_code = Origin.CODE in origins
        # The grid's names that set the arms or the horizon: of some instance, and of every one.
        used = [recipe.names | self.horizon.names for recipe in self.instances.values()]
        self.instance_names = frozenset().union(*used)
        self._common_names = self.instance_names.intersection(*used)
        self._check_names()
        self.is_shared = [
            any(len(spec.grid[name]) > 1 for name in self._ignored_by(recipe))
            for recipe in self.policies
        ]

        # Why a policy plays a long horizon round by round, by its name.
        self.obstacles: dict[str, str] = {}
        self._built: dict[Hashable, Any] = {}
        self.points = self._points()
        playable = [point for point in self.points if point.rounds]
        if not playable:
            raise InputError(next(self.refusals()))
        # An instance that ignores a name has equal points, and only the first of them is played.
        firsts: dict[Hashable, int] = {}
        self.originals = [
            firsts.setdefault((id(point.arms), point.horizon, *map(id, point.cells)), index)
            for index, point in enumerate(self.points)
        ]
        self.groups = self._groups()
        self.engines = {cell.engine for point in playable for cell in point.cells} - {""}
        self.traceable = {self.ENGINES[name].traceable for name in self.engines}
        if not any(self.traceable):
            self.dtype = "float64"
        self.times = self._times(playable, spec.at)
        self.layout = self._layout(playable, self.times)
        named, *others = {recipe.arm_names for recipe in self.instances.values()}
        numbers = map(str, range(1, self.layout.arms + 1))
        self.arm_names = list(named if named and not others else numbers)
        self.scales = np.array([self._scale(point) for point in self.points])

    @property
    def rounds(self) -> int:
        """The rounds in all the runs of all the points that are played."""
        return self.spec.runs * sum(self.points[i].rounds for group in self.groups for i in group)

    def sections(self) -> list["Study"]:
        """Cut the study by kind and number of arms. A section plays only its own `groups`."""
        kinds: dict[Hashable, list[list[int]]] = {}
        for group in self.groups:
            arms = self.points[group[0]].arms
            kinds.setdefault((len(arms), structure(arms)), []).append(group)
        sections = [copy.copy(self) for _ in kinds]
        for section, groups in zip(sections, kinds.values(), strict=True):
            count = len(self.points[groups[0][0]].arms)
            section.groups, section.layout = groups, dataclasses.replace(self.layout, arms=count)
        return sections

    def names_behind(self, instance: str, policies: Iterable[int]) -> frozenset[str]:
        """Return the grid's names on which these policies' runs on an instance depend."""
        recipes = self.instances[instance], self.horizon, *(self.policies[i] for i in policies)
        return frozenset().union(*(recipe.names for recipe in recipes))

    def varies(self, policy: int) -> bool:
        """Say whether a policy changes between points that have the same arms and horizon."""
        names = self.policies[policy].names - self._common_names
        return any(len(self.spec.grid[name]) > 1 for name in names)

    def label(self, point: int, policy: int) -> str:
        """Name a cell by its coordinates."""
        instance, values, *_ = self.points[point]
        used = self.names_behind(instance, range(len(self.policies)))
        where = ", ".join(f"{name}={x:.15g}" for name, x in values.items() if name in used)
        on = instance and f" on {quote(instance)}"
        return quote(self.spec.names[policy]) + on + (where and f" at {where}")

    def refusals(self) -> Iterator[str]:
        """Yield a line for each cell that cannot be played."""
        lines = (
            cell.problem
            if point.arms is None and not self.spec.axes
            else f"{self.label(index, policy)}: {cell.problem}"
            for index, point in enumerate(self.points)
            for policy, cell in enumerate(point.cells)
            if cell.problem
        )
        return iter(dict.fromkeys(lines))

    def bytes_of_result(self, layout: Layout) -> int:
        """Estimate the memory that the sums take, with their summary and their file."""
        cells = len(self.policies) * math.prod(map(len, self.spec.axes.values()))
        return 3 * 8 * cells * layout.size

    def _read_policies(self, reader: Reader) -> list[Recipe]:
        spec = self.spec
        policies = [reader.policy(source, spec.family) for source in spec.policy.values()]
        return policies + [reader.kl_ucb(source, spec.family) for source in spec.g.values()]

    def _scale(self, point: Point) -> float:
        """Return a power of two that no gap at this point exceeds."""
        gap = as_environment(point.arms).largest_gap if point.rounds else 0
        return 2.0 ** math.ceil(math.log2(gap)) if 0 < gap < math.inf else 1.0

    def _ignored_by(self, recipe: Recipe) -> set[str]:
        return set(self.spec.grid) - recipe.names - self.instance_names

    def _check_names(self) -> None:
        taken = {*files.TAKEN_NAMES, *self.VARIABLES, *self.spec.asked.keys() & {"above"}}
        for name in self.spec.grid:
            if name in ("T", "horizon") and self.spec.horizon != name:
                raise InputError(f'{name} in the grid is the horizon: write horizon = "{name}"')
            if name in taken or (name in VARIABLES and name != "T"):
                raise InputError(f"the name {name!r} has a meaning already: rename it in the grid")
            if all(name in self._ignored_by(recipe) for recipe in self.policies):
                raise InputError(f"nothing uses the grid's {name!r}: is it misspelt?")

    def _once(self, key: Hashable, build: Callable[[], Any]) -> Any:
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
        points, is_sized = [], False
        for name, *row in itertools.product(self.instances, *self.spec.grid.values()):
            values: dict[str, Any] = dict(zip(self.spec.grid, row, strict=True))
            points.append(point := self._point(str(name), values))
            if point.rounds and not is_sized:
                # One point is enough to refuse a grid that is far too large, before it is built.
                at = self.spec.at and [time for time in self.spec.at if time < point.horizon]
                self._layout([point], self._times([point], at))
                is_sized = True
        return points

    def _point(self, instance: str, values: dict[str, float]) -> Point:
        def key(recipe: Recipe) -> Hashable:
            return id(recipe), *(values[name] for name in sorted(recipe.names))

        arms = self._once(
            key(self.instances[instance]), lambda: self.instances[instance].build(values)
        )
        horizon = self._once(key(self.horizon), lambda: self.horizon.build(values))
        for refusal in (horizon, arms):
            if isinstance(refusal, Cell):
                rounds = 0 if refusal is horizon else horizon
                return Point(instance, values, None, rounds, (refusal,) * len(self.policies))
        laws_in(arms)

        def cell(index: int, recipe: Recipe) -> Cell:
            return self._once(
                (key(recipe), id(arms), horizon),
                lambda: self._cell(index, recipe.build(values, arms), arms, horizon),
            )

        cells = tuple(itertools.starmap(cell, enumerate(self.policies)))
        return Point(instance, values, arms, horizon, cells)

    def _cell(self, index: int, policy: AnyPolicy, arms: Any, horizon: int) -> Cell:
        engine, obstacle = choose_engine(self.spec.engine, policy, arms, horizon)
        cost = ENGINES[engine].admit(policy, arms, horizon, self.spec.runs)
        if obstacle:
            self.obstacles.setdefault(self.spec.names[index], obstacle)
        return Cell(policy, engine, cost)

    def _times(self, playable: list[Point], at: list[int] | None) -> np.ndarray:
        horizons = sorted({point.horizon for point in playable})
        if len(horizons) > MOST_TIMES:
            raise InputError(
                f"the grid has {len(horizons):,} horizons; the limit is {MOST_TIMES:,}"
            )
        times = [*checkpoints(horizons[-1], at), *horizons]
        # Where the means change, late rounds are as telling as early ones.
        if at is None and any(is_changing(point.arms) for point in playable):
            times += [-(-horizons[-1] * step // _EVEN_TIMES) for step in range(1, _EVEN_TIMES)]
        return np.unique(times).astype(np.int64)

    def _layout(self, playable: list[Point], times: np.ndarray) -> Layout:
        """Choose the sums that suit these points, unless a grid of them is too large to hold."""
        scales = np.array([self._scale(point) for point in playable])
        high = math.floor(np.log2(scales * [point.horizon for point in playable]).max()) + 1
        low = round(math.log2(scales.min())) - _OCTAVES_BELOW_GAP
        layout = Layout(
            times=len(times),
            arms=max(len(point.arms) for point in playable),
            # One spare bit, since the gaps that a device rounds may pass the scale.
            horizon_bits=int(times[-1]).bit_length() + 1,
            fraction_bits=np.finfo(self.dtype).nmant + 1,
            octaves=(max(low, high - _MOST_OCTAVES), high),
            thresholds=tuple(self.spec.thresholds),
            paired=len(self.policies) > 1,
        )
        needed, held = self.bytes_of_result(layout), psutil.virtual_memory().total
        if needed > held:
            raise InputError(
                f"the result needs at least {needed / 2**30:,.0f} GiB of memory, and this machine "
                f"has {held / 2**30:,.0f}: use fewer cells, or keep fewer times with 'at'"
            )
        return layout

    def _groups(self) -> list[list[int]]:
        """Gather the points that can share a chunk, those of one instance side by side."""
        groups: dict[Hashable, list[int]] = {}
        for index, point in enumerate(self.points):
            if point.rounds and self.originals[index] == index:
                forms = tuple((structure(cell.policy), cell.engine) for cell in point.cells)
                groups.setdefault((point.horizon, structure(point.arms), forms), []).append(index)

        def place(index: int) -> list[Any]:
            instance, values, *_ = self.points[index]
            return [instance, *(values[name] for name in sorted(self.names_behind(instance, ())))]

        return [sorted(group, key=place) for group in groups.values()]


def _arms(reader: Reader, name: str, source: Any) -> Recipe:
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
