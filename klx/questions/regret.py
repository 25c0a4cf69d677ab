"""The question of a policy's mean regret, by sampling or exactly, and of a user's measure."""

import dataclasses
import itertools
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import klx
from klx._capabilities import overrides
from klx._checks import quote
from klx._errors import InputError
from klx._pytree import pytree, static
from klx._random import key_of
from klx._runtime.dispatch import structure
from klx._runtime.threads import Memo
from klx.arms.base import is_prior, values_of
from klx.engines.exact import ExactResult
from klx.engines.problem import Problem, check_numbers, checkpoints
from klx.engines.recorders import Recorder
from klx.engines.registry import ENGINES, choose_engine, play
from klx.environments.base import as_environment, is_changing, is_plain, laws_in
from klx.environments.changing import changes_of
from klx.policies.base import AnyPolicy
from klx.questions import base
from klx.questions.base import Cell, Column, Point, Question, Variable
from klx.results import ranking, text
from klx.results.statistics import LEVELS, Totals, is_fragile
from klx.results.sums import WEIGHTS, Histogram, Number
from klx.specs import catalogue
from klx.specs.recipes import Reader, Recipe
from klx.specs.syntax import choose, count, listed, real
from klx.theory.lower import NO_STRUCTURE, bound_constant, named_bound
from klx.unlucky.estimate import in_words
from klx.unlucky.runs import leap_with_weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from xarray import DataArray, Dataset

MOST_TIMES = 1000
_EVEN_TIMES = 100
_RARE_CELLS_NAMED = 5
# If unlucky runs add less than this share, outliers among the plain runs have some other cause.
_EXPLAINED_SHARE = 0.01
# The histogram starts this many doublings below the size at which regret is rounded.
_OCTAVES_BELOW_SCALE = 8
# The gaps that a prior draws may all be far below the largest that it could.
_OCTAVES_FOR_A_PRIOR = 24
# Each rate of `--divide-by`, and what to call the quotient.
_RATES = {
    "log-t": "regret / log T",
    "sqrt-kt": "regret / sqrt(KT)",
    "bound": "regret / lower bound",
}

_TIME, _ARM, _LEVEL, _THRESHOLD = ("time",), ("time", "arm"), ("level",), ("threshold",)
_VARIABLES = {
    "regret": Variable("mean pseudo-regret, which counts the unlucky runs", _TIME),
    "plain_regret": Variable("mean pseudo-regret of the plain runs alone", _TIME),
    "stderr": Variable("standard error of regret", _TIME),
    "difference": Variable("regret minus the baseline's", _TIME),
    "difference_stderr": Variable("standard error of difference; unpaired if either leaps", _TIME),
    "pulls": Variable("mean pulls", _ARM),
    "pulls_stderr": Variable("standard error of pulls", _ARM),
    "final_regret": Variable("regret at the cell's horizon"),
    "final_stderr": Variable("standard error of final_regret"),
    "histogram": Variable("runs whose final regret is in [bin_low, bin_high)", ("bin",)),
    "quantiles": Variable("quantile of final regret, to the width of its bin", _LEVEL),
    "quantiles_low": Variable("lower end of the quantile's 95% interval", _LEVEL),
    "quantiles_high": Variable("upper end of the quantile's 95% interval", _LEVEL),
    "exceedance": Variable("share of runs whose final regret exceeds the threshold", _THRESHOLD),
    "exceedance_low": Variable("lower end of its 95% Clopper-Pearson interval", _THRESHOLD),
    "exceedance_high": Variable("upper end of its 95% Clopper-Pearson interval", _THRESHOLD),
    "unlucky_runs": Variable("unlucky runs that were counted; 0 if the mean is a plain one"),
    "rare_share": Variable("share of the final regret that rare runs add to the usual regret"),
    "rare_chance": Variable("about the chance of such a run; NaN if they add nothing"),
    "fragile": Variable("whether the mean's error rests on a handful of runs"),
    "bound_constant": Variable("the C of the lower bound C log T; NaN if none is known"),
    "bound_name": Variable("whose lower bound that is"),
    "bound_note": Variable("what that bound assumes, or why there is none"),
    "regret_name": Variable("what the arms call their regret"),
    "change_times": Variable("the rounds after which the means change, as a JSON list"),
}
# The numbers that a measure reads, for each structure of a problem.
_MEASURED = Memo(64)


@pytree
class _Settings:
    """The engine that draws every reward, and the user's measure."""

    engine: str = static()
    measure: Recorder | None


@dataclasses.dataclass(frozen=True)
class Regret(Question):
    """How much each policy loses against the best arm, at each kept time."""

    engine: str = "auto"
    at: list[int] | None = None
    thresholds: list[float] = dataclasses.field(default_factory=list)
    measure: str | Recorder | None = None

    name = "regret"

    @classmethod
    def read(cls, keys: Mapping[str, Any], grid: Collection[str]) -> Question:
        at = {count(time, "a time in 'at'", 1) for time in listed(keys.get("at", []))}
        thresholds = {real(x, "a threshold") for x in listed(keys.get("thresholds", []))}
        if max(len(at), len(thresholds)) > MOST_TIMES:
            raise InputError(f"'at' and 'thresholds' hold at most {MOST_TIMES:,} values each")
        engine = choose("engine", str(keys.get("engine", "auto")), ["auto", *ENGINES])
        if "measure" in keys and engine != "auto" and not ENGINES[engine].traceable:
            raise InputError(f"a measure sees every round, and the engine {engine} plays none")
        kind = cls if engine == "auto" or ENGINES[engine].sampled else ExactRegret
        return kind(engine, sorted(at) or None, sorted(thresholds), keys.get("measure"))

    def identity(self) -> dict[str, object]:
        # The times and each cell's engine are part of every identity.
        return {"thresholds": self.thresholds, "measure": self.measure}

    def read_settings(self, reader: Reader) -> Recipe:
        is_chosen = self.engine != "auto" and ENGINES[self.engine].traceable
        engine = self.engine if is_chosen else "rounds"
        own = Recipe(lambda _: None) if self.measure is None else reader.measure(self.measure)
        return dataclasses.replace(own, build=lambda values: _Settings(engine, own.build(values)))

    def admit(self, policy: AnyPolicy, point: Point, runs: int) -> Cell:
        arms, is_measured = point.arms, self.measure is not None
        asked = point.settings.engine if is_measured else self.engine
        name, obstacle = choose_engine(asked, policy, arms, point.horizon)
        engine = ENGINES[name]
        engine.admit(policy, arms, point.horizon, runs)
        return Cell(
            policy,
            name,
            on_host=not engine.traceable,
            may_stride=name in ("rounds", "strides") and not is_measured,
            cost=lambda rounds: engine.admit(policy, arms, rounds, 1),
            trial=engine.trial_horizon,
            note=obstacle and f"is played round by round: {obstacle}",
        )

    def times(self, points: list[Point]) -> Iterable[int]:
        last = max(point.horizon for point in points)
        times = list(self.at or checkpoints(last))
        # Where the means change, late rounds are as telling as early ones.
        if self.at is None and any(is_changing(point.arms) for point in points):
            times += [-(-last * step // _EVEN_TIMES) for step in range(1, _EVEN_TIMES)]
        return times

    def coordinates(self) -> dict[str, np.ndarray]:
        return {"threshold": np.array(self.thresholds, float), "level": LEVELS}

    def numbers(self, point: Point) -> dict[str, Number]:
        gap = as_environment(point.arms).largest_gap
        gap = 2.0 ** math.ceil(math.log2(gap)) if 0 < gap < math.inf else 1.0
        finer = _OCTAVES_FOR_A_PRIOR * (any(map(is_prior, laws_in(point.arms))) and gap > 2**-90)
        return {
            "regret": Number(
                _TIME, gap * point.horizon, gap / 2**finer, paired=True, weighted=True
            ),
            "pulls": Number(_ARM, point.horizon, whole=True, weighted=True),
            **({} if self.measure is None else _measured(point)),
        }

    def histogram(self, point: Point, numbers: Mapping[str, Number]) -> Histogram | None:
        least = numbers["regret"].scale / 2**_OCTAVES_BELOW_SCALE
        return Histogram("regret", least, _past_rounding(self.thresholds, point))

    @staticmethod
    def play(problem: Problem, settings: _Settings, **options: int) -> dict[str, ArrayLike]:
        result = play(problem, engine=settings.engine, **options)
        measured = {} if settings.measure is None else _read(settings.measure, problem)
        return {**measured, "regret": result.regret, "pulls": result.pulls}

    def play_on_host(self, cell: Cell, problem: Problem) -> Mapping[str, ArrayLike]:
        result, weights = leap_with_weights(problem)
        return {"regret": result.regret, "pulls": result.pulls, WEIGHTS: weights}

    def failure(self, point: Point, cell: Cell, failed: int, runs: int) -> str:
        line = ENGINES[cell.engine].failure.format(failed=failed, runs=runs)
        return line + ", or their regret passed largest_gap a round" * (not is_plain(point.arms))

    def variables(self, numbers: Mapping[str, Number]) -> dict[str, Variable]:
        return _VARIABLES | base.mean_variables(dict(list(numbers.items())[2:]))

    def summarise(self, totals: Totals, points: list[Point]) -> dict[str, np.ndarray]:
        parts, difference = totals.parts("regret"), totals.difference("regret")
        regret, (share, chance) = parts.estimate, parts.rare()
        is_explained = share[..., -1] >= _EXPLAINED_SHARE
        histogram, unlucky = totals.pieces["/bins"], totals.pieces["/unlucky"]
        has_outliers = is_fragile(histogram, totals.layout.edges, totals.runs) & ~is_explained
        return {
            "regret": regret.mean,
            "stderr": regret.stderr,
            "difference": difference.mean,
            "difference_stderr": difference.stderr,
            "final_regret": regret.mean[..., -1],
            "final_stderr": regret.stderr[..., -1],
            "histogram": histogram,
            "plain_regret": totals.plain("regret").mean,
            "unlucky_runs": unlucky,
            "rare_share": share[..., -1],
            "rare_chance": chance[..., -1],
            "fragile": has_outliers | parts.is_fragile(unlucky[..., None])[..., -1],
            **totals.quantiles(),
            **totals.exceedance(),
            **base.means_of(totals, [field.name for field in totals.layout.fields[1:]]),
        }

    def describe(self, point: Point) -> dict[str, ArrayLike]:
        played = [cell.policy for cell in point.cells if cell.engine]
        name, constant, note = (played and named_bound(point.arms, played)) or ("", np.nan, "")
        return {
            "bound_constant": constant,
            "bound_name": "" if math.isnan(constant) else name,
            "bound_note": note,
            "regret_name": laws_in(point.arms)[0].regret_name if played else "",
            "change_times": json.dumps(changes_of(point.arms, point.horizon) if played else []),
        }

    def quantity(self, result: "Dataset") -> str:
        names = set(np.ravel(result.get("regret_name", ""))) - {""}
        ranked_by = result.attrs.get("ranked_by", "regret")
        return ranked_by.replace("regret", names.pop()) if len(names) == 1 else ranked_by

    def ranked_by(self, result: "Dataset") -> tuple["DataArray", "DataArray"]:
        return result.final_regret, result.final_stderr

    def columns(self, result: "Dataset") -> dict[str, "DataArray"]:
        columns = {f"quantile {x:.0%}": result.quantiles.sel(level=x) for x in (0.5, 0.99)}
        for threshold, end in itertools.product(result.threshold.values, ("", "_low", "_high")):
            name = f"P(regret > {threshold:.15g}){end.replace('_', ' ')}"
            columns[name] = result[f"exceedance{end}"].sel(threshold=threshold)
        columns |= base.mean_columns(result, but=[])
        if "unlucky_runs" in result:
            columns["plain_regret"] = ranking.at_horizon(result, "plain_regret")
            columns |= {x: result[x] for x in ("unlucky_runs", "rare_share", "rare_chance")}
        return columns | {"fragile": result.fragile, "unranked": _corrections(result)}

    def table(self, result: "Dataset", cells: "DataFrame") -> list[Column]:
        def quantile(header: str, name: str) -> Column:
            return Column(header, lambda row: text.number(row[name], ".3g"))

        def chance(name: str) -> Column:
            low, high = f"{name} low", f"{name} high"
            return Column(name, lambda row: text.interval(row[name], row[low], row[high], ".2g"))

        name, (_, *means) = self.quantity(result), super().table(result, cells)
        pulls = [x._replace(panel=None) for x in means if x.header.startswith("pulls of arm ")]
        spread = [quantile("median", "quantile 50%"), quantile("99%", "quantile 99%")]
        return [
            base.estimate_column(name, "stderr", f"final {name}"),
            *(x for x in means if not x.header.startswith("pulls of arm ")),
            *(spread if "rank" in cells else pulls),
            *(chance(f"P(regret > {x:.15g})") for x in result.threshold.values),
            Column("engine", lambda row: row.engine),
        ]

    def notes(self, result: "Dataset", cells: "DataFrame") -> list[str]:
        apart = " or ".join(x for x in ENGINES if x in set(cells.engine) and not ENGINES[x].paired)
        lines = [f"A difference is not paired if either policy {apart}."] * bool(
            apart and len(cells) > 1
        )
        lines += _on_rare_runs(result, cells[(cells.problem == "") & (cells.engine != "exact")])
        notes = np.ravel(result.get("bound_note", NO_STRUCTURE))
        if "rank" not in cells and (bound := _lower_bound(result)):
            line = "{name} lower bound, as T grows: {constant:.4g} log T = {regret:.4g}"
            lines.append(f"{line.format(**bound)}, {notes[0]}")
        if "bound_note" in result:
            reasons = notes[np.ravel(result.bound_name) == ""]
            lines += [f"No lower bound is given, as {x}." for x in dict.fromkeys(reasons) if x]
        return lines

    def doubts(self, result: "Dataset", cells: "DataFrame") -> Iterator[str]:
        present = cells.copy()
        for pulls in cells.filter(regex="^pulls of arm .*(?<!_stderr)$"):
            # An arm that an instance lacks is no cause for doubt.
            names = [name for name in cells if name.endswith(pulls.removeprefix("pulls"))]
            present.loc[cells[pulls].isna(), names] = 0
        yield from super().doubts(result, present)
        for label, _ in ranking.labelled(cells[cells.fragile], result):
            yield (
                f"the mean regret of {label} rests on a handful of runs, so its standard error is "
                "unreliable: add runs"
            )

    def report(self, result: "Dataset") -> dict[str, Any]:
        changes = json.loads(result.change_times.item())
        report = super().report(result.drop_vars(["final_regret", "final_stderr"]))
        named = {x: result[x].item() for x in ("bound_note", "regret_name") if x in result}
        return report | {"lower_bound": _lower_bound(result), **named, "changes": changes}

    def divided(self, result: "Dataset", rate: str) -> "Dataset":
        rate = choose("rate for --divide-by", rate, _RATES)
        constant = _bound_constants(result) if rate == "bound" else 1
        arms = _count_arms(result)

        def divisor(time: "DataArray") -> "DataArray":
            time = time.where(time > 0)
            logarithm = time.copy(data=np.log(time.values))
            value = (arms * time) ** 0.5 if rate == "sqrt-kt" else logarithm * constant
            return value.where(value > 0)

        in_time = "regret", "plain_regret", "stderr", "difference", "difference_stderr"
        final = "final_regret", "final_stderr", "quantiles", "quantiles_low", "quantiles_high"
        divisors = dict.fromkeys(in_time, divisor(result.time))
        divisors |= dict.fromkeys(final, divisor(result.horizon))
        after = result.assign({x: result[x] / y for x, y in divisors.items() if x in result})
        lost = after.final_regret.isnull() & result.final_regret.notnull()
        if lost.any() and after.final_regret.isnull().all():
            raise InputError("no positive lower bound is known for these arms: divide by log-t")
        problem = after.problem.where(~lost, "no positive lower bound is known for its arms")
        line = "lower bound, as T grows" if rate == "bound" else ""
        return after.assign(problem=problem).assign_attrs(ranked_by=_RATES[rate], line_at_one=line)

    def draw(self, curves: Mapping[str, "Dataset"], ax: "Axes | None" = None) -> "Axes":
        ax = klx.plots.regret(curves, ax=ax)
        klx.plots.style.label(ax, y=f"mean {self.quantity(next(iter(curves.values())))}")
        return ax

    def picture(self, result: "Dataset") -> "Axes":
        ax, times = super().picture(result), result.time.values
        if bound := _lower_bound(result):
            name = f"{bound['name']} lower bound"
            klx.plots.curves.bound(ax, times, bound["constant"] * np.log(times), name)
            klx.plots.style.legend(ax)
        return ax


class ExactRegret(Regret):
    """The same question, answered with no sampling. Every standard error is 0."""

    is_summed: ClassVar[bool] = False

    def numbers(self, point: Point) -> dict[str, Number]:
        laws = {"quantiles": Number(_LEVEL), "exceedance": Number(_THRESHOLD)}
        return {"regret": Number(_TIME), "pulls": Number(_ARM), **laws}

    def histogram(self, point: Point, numbers: Mapping[str, Number]) -> None:
        return None

    def play_on_host(self, cell: Cell, problem: Problem) -> Mapping[str, ArrayLike]:
        truth = cast(ExactResult, ENGINES[cell.engine].play(problem))
        found = {"regret": truth.mean_regret, "pulls": truth.mean_pulls}
        point = Point("", {}, problem.arms, int(problem.horizon), cells=(cell,))
        if (means := point.means) is None:
            unknown = {"quantiles": len(LEVELS), "exceedance": len(self.thresholds)}
            return found | {name: np.full(x, np.nan) for name, x in unknown.items()}
        # The law is that of the second arm's pulls, and regret is the gap times the worse arm's.
        law = truth.final_law if means[0] >= means[1] else truth.final_law[::-1]
        regrets = np.ptp(means) * np.arange(len(law))
        return found | {
            "quantiles": regrets[np.searchsorted(law.cumsum(), LEVELS - 1e-12)],
            "exceedance": [law[regrets > x].sum() for x in _past_rounding(self.thresholds, point)],
        }

    def variables(self, numbers: Mapping[str, Number]) -> dict[str, Variable]:
        return {name: x for name, x in _VARIABLES.items() if name != "histogram"}

    def summarise(self, totals: Totals, points: list[Point]) -> dict[str, np.ndarray]:
        found = totals.pieces
        regret, laws = found["regret"], ("quantiles", "exceedance")
        return {
            **found,
            **{name + end: found[name] for name in laws for end in ("_low", "_high")},
            **dict.fromkeys(("stderr", "difference_stderr"), 0 * regret),
            "difference": regret - regret[:, [totals.baseline]],
            "pulls_stderr": 0 * found["pulls"],
            "final_regret": regret[..., -1],
            "final_stderr": 0 * regret[..., -1],
            "plain_regret": regret.copy(),
            "unlucky_runs": np.zeros(regret.shape[:2], int),
            "rare_share": np.zeros(regret.shape[:2]),
            "rare_chance": np.full(regret.shape[:2], np.nan),
            "fragile": np.zeros(regret.shape[:2], bool),
        }

    def title(self, result: "Dataset") -> str:
        return f"horizon {int(result.horizon):,}, with no sampling"


def _on_rare_runs(result: "Dataset", cells: "DataFrame") -> list[str]:
    """Say where rare runs hold much of a mean, and where they were not counted."""
    plain = "plain runs only, which miss any disaster that is too rare to meet"
    if "unlucky_runs" not in cells:
        return [f"These are means of {plain}: run this older file's sweep again to count those."]
    lines = [
        f"{label}: {words}."
        for label, cell in ranking.labelled(cells, result)
        if (words := in_words(cell.rare_share, cell.rare_chance))
    ]
    if len(lines) > _RARE_CELLS_NAMED:
        others = len(lines) - _RARE_CELLS_NAMED
        lines[_RARE_CELLS_NAMED:] = [f"So it is with {others:,} more cells: see 'rare_share'."]
    if (is_plain_mean := cells.unlucky_runs == 0).any():
        which = "These" if is_plain_mean.all() else "Some of these ('unlucky_runs' is 0)"
        lines.append(f"{which} are means of {plain}: the arms change, or offer no tilt.")
    return lines


def _read(measure: Recorder, problem: Problem) -> dict[str, Array]:
    """Play the runs again for a measure, which may end them early, and return what it reads."""
    kept = Question.record(measure, problem)
    if not isinstance(kept.values, dict) or not kept.values:
        raise InputError('the `read` of a measure must give a dict of numbers, as in {"bias": x}')
    may_stop = overrides(measure, Recorder, "is_over")
    return {"over": kept.over, **kept.values} if may_stop else kept.values


def _measured(point: Point) -> dict[str, Number]:
    """Declare the numbers that a point's measure reads, or raise if they cannot be averaged."""
    check_numbers(point.settings)
    policy = next(cell.policy for cell in point.cells if cell.engine)
    problem = Problem(policy, point.arms, key_of(0), np.arange(1), np.array([1]), point.horizon)
    form = structure((point.settings, policy, point.arms))
    read = _MEASURED.get(form, lambda: jax.eval_shape(_read, point.settings.measure, problem))
    numbers = {}
    for name, value in read.items():
        if {name, f"{name}_stderr"} & {*_VARIABLES, "ok"}:
            raise InputError(f"the name {name!r} has a meaning already: rename it in the measure")
        shape = value.shape[2:] if isinstance(value, jax.ShapeDtypeStruct) else None
        if shape not in ((), (len(point.arms),)):
            raise InputError(f"a measure's {quote(name)} must be one number, or one for each arm")
        numbers[name] = Number(_ARM if shape else _TIME)
    return numbers


def _past_rounding(thresholds: list[float], point: Point) -> tuple[float, ...]:
    """Raise each threshold by what rounding can add to a regret that is truly equal to it."""
    if not thresholds:
        return ()
    is_float64 = all(cell.on_host for cell in point.cells)
    dtype = np.finfo("float64" if is_float64 else jax.dtypes.canonicalize_dtype(float).name)
    relative, absolute, width = 0.0, 0.0, as_environment(point.arms).width
    for law in (law for law in laws_in(point.arms) if not is_prior(law)):
        means = np.sort(np.asarray(values_of(law), float))
        errors = abs(means) * float(dtype.eps) / 2
        gaps = np.subtract.outer(means[-width:], means[:-width])
        slack = np.add.outer(errors[-width:], errors[:-width])[gaps > 0]
        relative = max(relative, (slack / gaps[gaps > 0]).max(initial=0))
        absolute = max(absolute, slack.max(initial=0) * width * point.horizon)
    return tuple(
        x + min(abs(x) * relative, absolute) + 8 * float(dtype.eps) * abs(x) for x in thresholds
    )


def _lower_bound(result: "Dataset") -> dict[str, Any] | None:
    """Return the name and the constant of a point's lower bound, and its value at the horizon."""
    name, constant = result.bound_name.item(), float(result.bound_constant)
    regret = constant * math.log(int(result.horizon))
    return {"name": name, "constant": constant, "regret": regret} if name else None


def _bound_constants(result: "Dataset") -> "DataArray":
    """Return the lower bound's constant at each point. A file of 0.1.0 has only its arms' text."""
    if "bound_constant" in result.data_vars:
        return result.bound_constant
    names, arms = ranking.grid_names(result), json.loads(result.attrs["spec"])["arms"]
    # A result must never make klx run or read a file that it names.
    if arms.split(":")[0].strip().lower() not in catalogue.arms() or ".py" in arms.lower():
        raise InputError("this file does not hold its lower bounds: run its sweep again")
    recipe = Reader(names).arms(arms)
    is_played = result.final_regret.notnull().any("policy")
    points = itertools.product(*(result[name].values for name in names))
    constants = [
        bound_constant(recipe.build(dict(zip(names, point, strict=True)))) if played else np.nan
        for point, played in zip(points, is_played.values.flat, strict=True)
    ]
    return is_played.copy(data=np.reshape(constants, is_played.shape))


def _corrections(result: "Dataset") -> "DataArray":
    """Say of each cell of an older file whether klx has since corrected its numbers."""
    version, spec = json.loads(result.attrs["versions"])["klx"], json.loads(result.attrs["spec"])
    reasons = result.problem.copy(data=np.full(result.problem.shape, "", object))
    if version not in ("0.1.0", "0.2.0"):
        return reasons

    def texts(dim: str, given: dict[str, str]) -> "DataArray":
        return result[dim].copy(
            data=[given[x].lower().replace(" ", "") for x in result[dim].values]
        )

    policy, count = texts("policy", spec["policy"] | spec["g"]).str, _count_arms(result)
    is_table = isinstance(spec["arms"], dict)
    arms = (texts("instance", spec["arms"]) if is_table else reasons + spec["arms"].lower()).str
    window = policy.replace(r"^(?:.*window=(\d+))?.*", r"0\1").astype(int)
    is_first = version == "0.1.0"
    faults = {
        "one variance for all the arms": is_first & arms.contains(r"variance *=[^;]*,"),
        "imprecise variances": is_first
        & ~arms.contains("bernoulli")
        & policy.contains("ucb.?[vt]"),
        "forgetting by rewards": arms.contains("plays|cascade")
        & policy.contains("window|discount"),
        "unfair ties": (window > 0) & (window < count) & (count > 2),
        "starved arms": policy.contains("restart=") & (result.horizon < 10 * count),
    }
    for fault, cells in faults.items():
        reasons = reasons.where(
            ~cells, f"klx {version} played it wrongly, with {fault}: play it again"
        )
    return reasons


def _count_arms(result: "Dataset") -> "DataArray":
    return result.pulls.notnull().any(["policy", "time"]).sum("arm")
