"""What a question is: its keys, its runs' numbers, its variables, its table and its picture."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import klx
from klx._errors import InputError
from klx.arms.base import is_prior
from klx.engines.problem import Problem, check_problem, checkpoints
from klx.engines.registry import record_block
from klx.environments.base import is_changing, laws_in
from klx.results import ranking, text
from klx.results.statistics import Totals
from klx.results.sums import Histogram, Number
from klx.specs.recipes import Reader, Recipe

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series
    from xarray import DataArray, Dataset

# A table gives a column to each arm only up to this many arms.
ARMS_SHOWN = 4


class Cell(NamedTuple):
    """One policy at one point, as `Question.admit` has checked it.

    Attributes:
        policy: The pytree that is played.
        engine: The name of the way in which it is played. It is empty if the cell is refused.
        problem: Why it is refused.
        on_host: Whether `play_on_host` plays it, in float64 and with rewards of its own.
        may_stride: Whether its problem may be given a pace and a shared table of rewards.
        cost: The cost of one run of so many rounds, in any unit, for the estimate of the time.
        trial: The rounds of a first trial, from which that estimate is made.
        warnings: What must be said of it before it is played. Each follows the cell's label.
        note: Why it will be slow. It follows the policy's name.
        adapted: What klx has told the policy of the arms, which its label shows.
    """

    policy: Any = None
    engine: str = ""
    problem: str = ""
    on_host: bool = False
    may_stride: bool = False
    cost: Callable[[int], float] = float
    trial: int = 2000
    warnings: tuple[str, ...] = ()
    note: str = ""
    adapted: str = ""


class Point(NamedTuple):
    """One instance at one point of the grid.

    Attributes:
        instance: Its name; empty if the spec has only one.
        values: The value of each name in the grid.
        arms: Arms, a prior or an environment. It is None if the point is refused.
        horizon: The rounds in a run.
        settings: The pytree that the recipe from `Question.read_settings` built here.
        cells: A cell for each policy.
    """

    instance: str
    values: dict[str, float]
    arms: Any
    horizon: int
    settings: Any = ()
    cells: tuple[Cell, ...] = ()

    @property
    def rounds(self) -> int:
        """The rounds in one run of every policy."""
        return self.horizon * sum(bool(cell.engine) for cell in self.cells)

    @property
    def key(self) -> Hashable:
        """A key that is equal at the points that differ at most in their policies."""
        return id(self.arms), self.horizon, id(self.settings), bool(self.rounds)

    @property
    def means(self) -> np.ndarray | None:
        """The arms' means; None if nothing is played, or the means change, or are drawn."""
        if not self.rounds or is_changing(self.arms) or is_prior(law := laws_in(self.arms)[0]):
            return None
        return np.asarray(law.means, float)


class Variable(NamedTuple):
    """A variable of the result.

    Attributes:
        meaning: Its `long_name`.
        dims: Its dimensions after `policy` and those of the grid.
    """

    meaning: str
    dims: tuple[str, ...] = ()


class Panel(NamedTuple):
    """What `klx show --against` draws in one panel. All but the title name columns of the cells.

    Attributes:
        title: The name of the vertical axis.
        mean: What is drawn.
        stderr: Its standard error, for a band.
        log: Whether it is a chance, to be drawn on a log scale.
        interval: The two ends of an interval, for bars.
        limit: A value to draw as a dotted line.
    """

    title: str
    mean: str
    stderr: str | None = None
    log: bool = False
    interval: tuple[str, str] | None = None
    limit: str | None = None


class Column(NamedTuple):
    """A column of the table.

    Attributes:
        header: Its heading.
        text: Writes the entry for one row of `Question.cells`.
        panel: Its picture. A column that has one is also in the LaTeX table.
    """

    header: str
    text: Callable[["Series"], str]
    panel: Panel | None = None


def estimate_column(name: str, stderr: str, title: str = "") -> Column:
    """Return the column of a mean with its error. With a `title`, it is drawn too."""
    panel = Panel(title, name, stderr) if title else None
    return Column(name, lambda row: text.estimate(row[name], row[stderr]), panel)


@dataclasses.dataclass(frozen=True)
class Question:
    """What a sweep asks of each policy, and how the answer is shown.

    A subclass sets `name`, declares some named `numbers`, and gives them for each run in `play`.
    klx keeps their exact sums, and all else has a default: each number `x` becomes the variables
    `x` and `x_stderr`, and cells are ranked by the first, the least being the best. The fields of
    a subclass that is a frozen dataclass are its own keys in a spec, and each needs a default.

    The methods from `quantity` on read nothing but a result, and not those fields.

    Examples:
        >>> class Earned(Question):
        ...     name = "earned"
        ...     def numbers(self, point):
        ...         return {"shortfall": Number(paired=True)}
        ...     def play(self, problem, settings):
        ...         _, account, ok = self.record(klx.Recorder(), problem)
        ...         return {"shortfall": account.realised_regret[:, -1], "ok": ok}
        >>> spec = {"question": Earned, "arms": "bernoulli:1,0", "policy": "ucb", "horizon": 3}
        >>> print(klx.sweep(spec | {"runs": 2}).shortfall.values)
        [1.]
    """

    name: ClassVar[str] = ""
    # Defaults for the keys that every spec has, and those of them that this question cannot use.
    defaults: ClassVar[dict[str, str | int]] = {"policy": "kl-ucb", "horizon": 5000, "runs": 2000}
    unused: ClassVar[tuple[str, ...]] = ()
    # If false, `play_on_host` gives a whole cell's estimates, and runs cannot be added to them.
    is_summed: ClassVar[bool] = True
    # Whether runs may end before the horizon. On a CPU a chunk then holds one point, which waits
    # for no other.
    stops_early: ClassVar[bool] = False

    @classmethod
    def read(cls, keys: Mapping[str, Any], grid: Collection[str]) -> "Question":
        """Return the question that has these values for its own keys, or raise an `InputError`."""
        return cls(**keys)

    def identity(self) -> dict[str, object]:
        """Return the keys that decide the sums. Saved work is refused if one of them differs."""
        return vars(self)

    def read_policy(self, reader: Reader, source: object, family: object) -> Recipe:
        """Return the recipe for one entry of the spec's `policy`."""
        return reader.policy(source, family)

    def read_settings(self, reader: Reader) -> Recipe:
        """Return the recipe for what `play` is given. Cells are ranked apart where it differs."""
        return Recipe(lambda _: ())

    def admit(self, policy: Any, point: Point, runs: int) -> Cell:
        """Return the cell that plays a policy at a point, or raise an `InputError`."""
        check_problem(policy, point.arms, point.horizon)
        return Cell(policy, "rounds")

    def times(self, points: list[Point]) -> Iterable[int]:
        """Return the times to keep for these points, beside their horizons."""
        return checkpoints(max(point.horizon for point in points))

    def likely_rounds(self, point: Point) -> float:
        """Guess the rounds of a run, from which klx decides how long to spend on compiling."""
        return point.horizon

    def coordinates(self) -> dict[str, np.ndarray]:
        """Return the values along each dimension that is this question's own."""
        return {}

    def numbers(self, point: Point) -> dict[str, Number]:
        """Declare the numbers that each run gives at a point."""
        raise InputError(f"{type(self).__name__} needs a method numbers(point)")

    def histogram(self, point: Point, numbers: Mapping[str, Number]) -> Histogram | None:
        """Declare a histogram of one of those numbers, if one is wanted."""
        return None

    def play(self, problem: Problem, settings: Any) -> Mapping[str, ArrayLike]:
        """Play a block of runs in pure JAX, and return each number with the runs on its first axis.

        A run for which the entry "ok" is false has failed, and its cell then has no result.
        """
        raise InputError(f"{type(self).__name__} needs a method play(problem, settings)")

    # Of a `klx.Recorder` and a problem, what `klx.record` would give for that block of runs.
    record = staticmethod(record_block)

    def play_on_host(self, cell: Cell, problem: Problem) -> Mapping[str, ArrayLike]:
        """Do what `play` does, for a cell that is `on_host`; or estimate a whole cell's numbers."""
        raise InputError(f"{type(self).__name__} needs a method play_on_host(cell, problem)")

    def failure(self, point: Point, cell: Cell, failed: int, runs: int) -> str:
        """Say why a cell, in which some runs failed, has no result."""
        return f"a NaN or too large a number stopped {failed:,} of its {runs:,} runs"

    def variables(self, numbers: Mapping[str, Number]) -> dict[str, Variable]:
        """Declare the variables that `summarise` and `describe` give."""
        (first, ranked), *_ = numbers.items()
        differences = {
            "difference": Variable(f"{first} minus the baseline's", ranked.dims),
            "difference_stderr": Variable("standard error of difference, paired", ranked.dims),
        }
        return mean_variables(numbers) | (differences if ranked.paired else {})

    def summarise(self, totals: Totals, points: list[Point]) -> dict[str, np.ndarray]:
        """Return the variables of the cells at some points, each (points, policies, ...)."""
        first = totals.layout.fields[0].name
        differences = zip(
            ("difference", "difference_stderr"), totals.difference(first), strict=True
        )
        return means_of(totals, [field.name for field in totals.layout.fields]) | dict(differences)

    def describe(self, point: Point) -> dict[str, ArrayLike]:
        """Return the variables that describe a point, whatever the policy."""
        return {}

    def quantity(self, result: "Dataset") -> str:
        """Name what the cells are ranked by."""
        return result.attrs["ranked_by"]

    def ranked_by(self, result: "Dataset") -> tuple["DataArray", "DataArray"]:
        """Return the mean and the standard error of that quantity, at each cell's horizon."""
        name = self.quantity(result)
        return ranking.at_horizon(result, name), ranking.at_horizon(result, f"{name}_stderr")

    def columns(self, result: "Dataset") -> dict[str, "DataArray"]:
        """Return the further values of each cell, for the table and the CSV.

        A column `fragile` marks means whose errors are unreliable. A column `unranked` gives the
        reason why a cell has no rank, and is otherwise empty.
        """
        return mean_columns(result, but=[self.quantity(result)])

    def cells(self, result: "Dataset") -> "DataFrame":
        """Return a row for each cell, in the spec's order."""
        ranked = zip((self.quantity(result), "stderr"), self.ranked_by(result), strict=True)
        return ranking.cells_of(result, dict(ranked), self.columns(result))

    def rank(self, result: "Dataset") -> "DataFrame":
        """Return those rows with `rank` and `tied`, the best first within each instance."""
        return ranking.rank(self.cells(result), result, self.quantity(result))

    def table(self, result: "Dataset", cells: "DataFrame") -> list[Column]:
        """Return the table's columns, the first being the quantity. The cells may have ranks."""
        name = self.quantity(result)
        others = [estimate_column(x, f"{x}_stderr", x) for x in cells if f"{x}_stderr" in cells]
        return [
            estimate_column(name, "stderr", f"mean {name}"),
            *(column for column in others if column.header != "difference"),
        ]

    def title(self, result: "Dataset") -> str:
        """Describe the problem of a result that has one point, for the title of its table."""
        return f"horizon {int(result.horizon):,}, {text.runs_and_seed(result.attrs)}"

    def notes(self, result: "Dataset", cells: "DataFrame") -> list[str]:
        """Return the lines that go under the table."""
        return []

    def doubts(self, result: "Dataset", cells: "DataFrame") -> Iterator[str]:
        """Yield a warning for each of these cells whose result cannot be taken as it stands."""
        for name in (x for x in cells if x != "difference" and f"{x}_stderr" in cells):
            for label, _ in ranking.labelled(cells[cells[name].isna()], result):
                yield f"{label} has no {name}: it was NaN, or too large, in some runs"

    def report(self, result: "Dataset") -> dict[str, Any]:
        """Return what `--json` prints, for a result that has one point."""
        final = result.isel(time=-1, missing_dims="ignore")
        columns = {
            name: variable.values.tolist()
            for name, variable in final.data_vars.items()
            if "policy" in variable.dims and {"bin", "level", "threshold"}.isdisjoint(variable.dims)
        }
        return {
            "policies": [
                {"name": name, **{key: column[row] for key, column in columns.items()}}
                for row, name in enumerate(result.policy.values)
            ],
            "arms": result.arm.values.tolist(),
            "means": result.means.values.tolist(),
            "horizon": int(result.horizon),
            **{key: result.attrs[key] for key in ("runs", "seed", "dtype")},
        }

    def divided(self, result: "Dataset", rate: str) -> "Dataset":
        """Return the result with its quantity divided by the rate that `--divide-by` names."""
        raise InputError("--divide-by serves regret, and stopping times by their bound")

    def draw(self, curves: Mapping[str, "Dataset"], ax: "Axes | None" = None) -> "Axes":
        """Draw the named cells of one instance, each being a result at one policy and point."""
        first = next(iter(curves.values()))
        name = self.quantity(first)
        has_time, errors = "time" in first[name].dims, f"{name}_stderr"
        return klx.plots.lines(
            first.time.values if has_time else [int(first.horizon)],
            {key: (np.ravel(x[name]), np.ravel(x[errors])) for key, x in curves.items()},
            xlabel="time",
            ylabel=f"mean {name}",
            log_x=has_time,
            ax=ax,
        )

    def picture(self, result: "Dataset") -> "Axes":
        """Draw a result that has one point."""
        cells = [cell for _, cell in self.cells(result).iterrows() if not cell.problem]
        if not cells:
            raise InputError("none of these cells has a result to draw")
        return self.draw({ranking.label_of(x): result.sel(policy=x.policy) for x in cells})


def mean_variables(numbers: Mapping[str, Number]) -> dict[str, Variable]:
    """Declare the variables `x` and `x_stderr` of each number `x`."""
    variables = {}
    for name, number in numbers.items():
        if f"{name}_stderr" in numbers:
            raise InputError(f"{name}_stderr will be the error of {name}: rename that number")
        variables[name] = Variable(f"mean of {name}", number.dims)
        variables[f"{name}_stderr"] = Variable(f"standard error of {name}", number.dims)
    return variables


def means_of(totals: Totals, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return the values of those variables."""
    means = {}
    for name in names:
        means[name], means[f"{name}_stderr"] = totals.mean(name)
    return means


def mean_columns(result: "Dataset", but: Collection[str]) -> dict[str, "DataArray"]:
    """Return those variables at the horizon. A number for each arm has a column for each."""
    columns = {}
    for name in map(str, result.data_vars):
        if f"{name}_stderr" not in result or name in (*but, "difference"):
            continue
        for end in ("", "_stderr"):
            final = ranking.at_horizon(result, name + end)
            if final.ndim == result.problem.ndim:
                columns[name + end] = final
            elif final.dims[result.problem.ndim :] == ("arm",) and len(result.arm) <= ARMS_SHOWN:
                columns |= {f"{name} of arm {x}{end}": final.sel(arm=x) for x in result.arm.values}
    return columns
