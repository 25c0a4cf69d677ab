"""Turn a study's sums into a labelled dataset, and warn of the cells that cannot be trusted."""

import importlib.metadata
import json
import logging
import platform
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

import klx
from klx._capabilities import offered
from klx._checks import quote
from klx._estimate import Estimate
from klx.arms.base import is_prior
from klx.engines.registry import ENGINES
from klx.environments.base import as_environment
from klx.environments.changing import changes_of, is_changing
from klx.results.statistics import LEVELS, estimates
from klx.results.sums import BINS_PER_DOUBLING
from klx.specs.commands import remedy_for_fragile
from klx.specs.spec import written
from klx.studies.ledger import Ledger
from klx.studies.study import Study
from klx.theory.lower import bound_constant

if TYPE_CHECKING:
    import xarray

# Points at a time: the exact arithmetic is on Python integers, which are large.
_SLAB = 256
_CELLS_NAMED = 8


def summarise(study: Study, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Return the variables of the result, each (points, policies, ...)."""
    cells = [point.cells for point in study.points]
    engine = np.array([[cell.engine for cell in row] for row in cells], object)
    problem = np.array([[cell.problem for cell in row] for row in cells], object)
    summary = study.summary(sums) if hasattr(study, "summary") else _regrets(study, sums, engine)
    failed = summary.pop("failed_runs")
    for cell in zip(*np.nonzero(failed), strict=True):
        failure = study.ENGINES[engine[cell]].failure
        problem[cell] = failure.format(failed=failed[cell], runs=study.spec.runs)
        arms = study.points[cell[0]].arms
        if is_prior(arms) or not offered(as_environment(arms), "pays_at_once"):
            problem[cell] += ", or their regret left the range from 0 to largest_gap a round"

    bad = problem != ""
    for values in summary.values():
        values[bad] = np.nan if values.dtype.kind == "f" else 0
    for name in summary.keys() & {"difference", "difference_stderr"}:
        summary[name][bad[:, study.baseline]] = np.nan
    absent = np.less_equal.outer(_counts_of_arms(study), np.arange(study.layout.arms))
    for name in summary.keys() & {"pulls", "pulls_stderr"}:
        np.moveaxis(summary[name], -1, 1)[absent] = np.nan
    return {**summary, "engine": engine, "problem": problem}


def _regrets(study: Study, sums: np.ndarray, engine: np.ndarray) -> dict[str, np.ndarray]:
    runs, baseline = study.spec.runs, study.baseline
    slabs = [
        estimates(study.layout, sums[part], runs, study.scales[part], baseline)
        for part in (slice(start, start + _SLAB) for start in range(0, len(sums), _SLAB))
    ]
    summary = {name: np.concatenate([slab.pop(name) for slab in slabs]) for name in list(slabs[0])}
    apart = np.isin(engine, [name for name in ENGINES if not ENGINES[name].paired])
    unpaired = apart | apart[:, [baseline]]
    unpaired[:, baseline] = False
    own = Estimate(summary["regret"], summary["stderr"])
    errors = own.minus(Estimate(*(values[:, [baseline]] for values in own))).stderr
    summary["difference_stderr"][unpaired] = errors[unpaired]

    summary["final_regret"] = summary["regret"][..., -1].copy()
    summary["final_stderr"] = summary["stderr"][..., -1].copy()
    past_horizon = np.less.outer([point.horizon for point in study.points], study.times)
    for name in ("regret", "stderr", "difference", "difference_stderr", "pulls", "pulls_stderr"):
        summary[name].swapaxes(1, 2)[past_horizon] = np.nan
    return summary


def _counts_of_arms(study: Study) -> list[int]:
    return [len(point.arms) if point.rounds else study.layout.arms for point in study.points]


def _bound_constants(study: Study) -> list[float]:
    instances = {id(point.arms): point.arms for point in study.points if point.rounds}
    constants = {key: bound_constant(arms) for key, arms in instances.items()}
    return [constants.get(id(point.arms), np.nan) for point in study.points]


def to_dataset(study: Study, summary: dict[str, np.ndarray], ledger: Ledger) -> "xarray.Dataset":
    """Label a summary, whose arrays are (points, policies, ...)."""
    import xarray

    spec = study.spec
    grid, sizes = tuple(spec.axes), tuple(map(len, spec.axes.values()))
    variables = {}
    for name, (dims, meaning) in study.VARIABLES.items():
        values = summary[name].swapaxes(0, 1)
        values = values.reshape(len(spec.names), *sizes, *values.shape[2:])
        variables[name] = (("policy", *grid, *dims), values, {"long_name": meaning})
    means = np.array([point.means(study.layout.arms) for point in study.points])
    variables["means"] = ((*grid, "arm"), means.reshape(*sizes, -1), {"long_name": "arm's mean"})
    if "horizon" not in grid:
        horizons = np.reshape([point.horizon for point in study.points], sizes)
        variables["horizon"] = (grid, horizons, {"long_name": "rounds in a run"})
    if "bound_constant" not in grid and spec.question != "identify":
        meaning = "the C of the lower bound C log T; NaN if none is known"
        constants = np.reshape(_bound_constants(study), sizes)
        variables["bound_constant"] = (grid, constants, {"long_name": meaning})
    if any(is_changing(x.arms) for x in study.points) and "change_times" not in grid:
        rows = [json.dumps(changes_of(point.arms, point.horizon)) for point in study.points]
        meaning = "the rounds after which the means change, as a JSON list"
        times = np.array(rows, object).reshape(sizes)
        variables["change_times"] = (grid, times, {"long_name": meaning})

    coordinates: dict[str, Any] = {}
    every = range(len(spec.names))
    if is_table := isinstance(spec.arms, dict):
        names = np.array(list(spec.arms), object)
        coordinates["instance"] = ("instance", names, {"sets": "instance"})
    for name, axis in spec.grid.items():
        sets = "instance" if name in study.instance_names else "policy"
        used_by = [int(name in recipe.names) for recipe in study.policies]
        coordinates[name] = (name, axis, {"sets": sets, "used_by": used_by})
        if others := [x for x in spec.instances if name not in study.names_behind(x, every)]:
            coordinates[name][2]["ignored_by"] = json.dumps(others)
    coordinates.update(policy=np.array(spec.names, object), arm=np.array(study.arm_names, object))
    if spec.question == "tail":
        coordinates["above"] = np.array(spec.asked["above"], float)
    else:
        edges = study.layout.edges
        coordinates.update(level=LEVELS, bin_low=("bin", edges[:-1]), bin_high=("bin", edges[1:]))
    if spec.question == "regret":
        coordinates.update(time=study.times, threshold=np.array(spec.thresholds, float))
    versions = {x: importlib.metadata.version(x) for x in ("jax", "jaxlib", "numpy", "xarray")}
    versions |= {"klx": klx.__version__, "python": platform.python_version()}
    attributes = {
        "klx_format": 2 if is_table or len(set(_counts_of_arms(study))) > 1 else 1,
        "spec": json.dumps(written(spec)),
        "seed": spec.seed,
        "runs": spec.runs,
        "baseline": spec.baseline,
        "dtype": study.dtype,
        "device": "; ".join(sorted(ledger.devices)),
        "versions": json.dumps(versions),
        "histogram_bins_per_doubling": BINS_PER_DOUBLING,
    }
    if spec.question != "regret":
        attributes |= {"klx_format": 2, "question": spec.question}
    return xarray.Dataset(variables, coordinates, attributes)


def _warn(lines: Iterable[str], others: str) -> None:
    lines = list(dict.fromkeys(lines))
    for line in lines[:_CELLS_NAMED]:
        warnings.warn(line, stacklevel=5)
    if len(lines) > _CELLS_NAMED:
        warnings.warn(f"{len(lines) - _CELLS_NAMED:,} more cells {others}", stacklevel=5)


def warn_of_refusals(study: Study) -> None:
    """Name the cells that will not be played, and the policies that will be slow."""
    for name, obstacle in study.obstacles.items():
        logging.getLogger("klx").info("%s is played round by round: %s", quote(name), obstacle)
    _warn((f"skipping {line}" for line in study.refusals()), "are skipped: see 'problem'")


def _remedy(study: Study, place: int, policy: int) -> str:
    point = study.points[place]
    return remedy_for_fragile(
        written(study.spec), study.spec.names[policy], point.instance, point.values, point.horizon
    )


def warn_of_results(study: Study, summary: dict[str, np.ndarray]) -> None:
    """Name the cells that failed as they were played, and those with a fragile mean."""
    problem = summary["problem"]
    failed = np.argwhere((problem != "") & (summary["engine"] != ""))
    _warn(
        (f"no result for {study.label(*cell)}: {problem[tuple(cell)]}" for cell in failed),
        "failed: see 'problem'",
    )
    if hasattr(study, "doubts"):
        _warn(study.doubts(summary), "are in doubt")
        return
    _warn(
        (
            f"the mean regret of {study.label(*cell)} rests on a handful of runs, "
            f"so its standard error is unreliable: {_remedy(study, *cell)}"
            for cell in np.argwhere(summary["fragile"])
        ),
        "rest on a handful of runs: see 'fragile'",
    )
