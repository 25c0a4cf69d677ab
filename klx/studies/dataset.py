"""Turn a study's sums into a labelled dataset, and warn of the cells that cannot be trusted."""

import importlib.metadata
import json
import platform

import jax
import numpy as np
import xarray

import klx
from klx.questions.base import Point, Variable
from klx.results.ranking import labelled
from klx.results.sums import BINS_PER_DOUBLING
from klx.studies.ledger import Ledger
from klx.studies.spec import written
from klx.studies.study import COMMON, Study, warn_of

# Points at a time: the exact arithmetic is on Python integers, which are large.
_SLAB = 256


def to_dataset(study: Study, ledger: Ledger) -> xarray.Dataset:
    """Return the result of a study whose runs have all been counted."""
    spec, variables = study.spec, {}
    grid, sizes = tuple(spec.axes), tuple(map(len, spec.axes.values()))
    declared = study.variables | COMMON | {"horizon": Variable("rounds in a run")}
    for first, found in ((("policy",), _of_cells(study, ledger.sums)), ((), _of_points(study))):
        for name in (name for name in declared if name in found and name not in grid):
            values = found[name].reshape(sizes + found[name].shape[1:])
            values = np.moveaxis(values, len(grid), 0) if first else values
            values = values.astype(object) if values.dtype.kind == "U" else values
            meaning, dims = declared[name]
            variables[name] = (*first, *grid, *dims), values, {"long_name": meaning}
    used = {dim for dims, *_ in variables.values() for dim in dims}
    coordinates = {name: x for name, x in _coordinates(study).items() if x[0] in used}

    versions = {x: importlib.metadata.version(x) for x in ("jax", "jaxlib", "numpy", "xarray")}
    versions |= {"klx": klx.__version__, "python": platform.python_version()}
    attributes = {
        "klx_format": 2,
        "question": study.question.name,
        "ranked_by": study.layout.fields[0].name,
        "spec": json.dumps(written(spec)),
        "seed": spec.seed,
        "runs": spec.runs,
        "baseline": spec.baseline,
        "dtype": study.dtype,
        "device": "; ".join(sorted(ledger.devices)),
        "versions": json.dumps(versions),
        "histogram_bins_per_doubling": BINS_PER_DOUBLING,
    }
    return xarray.Dataset(variables, coordinates, attributes)


def _of_cells(study: Study, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Return the variables of the cells, each (points, policies, ...), with NaN for no result."""
    layout, runs, points = study.layout, study.spec.runs, study.points
    cells = np.array([[(x.adapted, x.engine, x.problem) for x in p.cells] for p in points], object)
    adapted, engine, problem = np.moveaxis(cells, -1, 0)
    slabs = []
    for part in (slice(start, start + _SLAB) for start in range(0, len(points), _SLAB)):
        totals = study.totals(sums, part)
        slabs.append(study.question.summarise(totals, points[part]))
        for index, policy in np.argwhere(totals.failed):
            point, failed = points[part][index], totals.failed[index, policy]
            problem[part][index, policy] = study.question.failure(
                point, point.cells[policy], failed, runs
            )
    names = [name for name in study.variables if name in slabs[0]]
    found = {name: np.concatenate([slab.pop(name) for slab in slabs]) for name in names}

    is_void = problem != ""
    past_end = {
        "time": np.less.outer([point.horizon for point in points], study.times),
        "arm": np.less_equal.outer(
            [len(x.arms) if x.rounds else 0 for x in points], np.arange(layout.arms)
        ),
    }
    for name, values in found.items():
        blank = {"f": np.nan, "U": ""}.get(values.dtype.kind, 0)
        values[is_void] = blank
        if name in ("difference", "difference_stderr"):
            values[is_void[:, study.baseline]] = blank
        for axis, dim in enumerate(study.variables[name].dims, 2):
            if dim in past_end:
                np.moveaxis(values, axis, 1)[past_end[dim]] = blank
    return found | {"adapted": adapted, "engine": engine, "problem": problem}


def _of_points(study: Study) -> dict[str, np.ndarray]:
    """Return the variables that describe the points, each (points, ...)."""

    def describe(point: Point) -> dict[str, object]:
        means = np.full(study.layout.arms, np.nan)
        if point.means is not None:
            means[: len(point.arms)] = study.instances[point.instance].table_means or point.means
        return {"means": means, "horizon": point.horizon, **study.question.describe(point)}

    # A lower bound may rest on what a policy's structure assumes.
    keys = [(x.key, *(jax.tree.structure(cell.policy) for cell in x.cells)) for x in study.points]
    described = {key: describe(x) for key, x in dict(zip(keys, study.points, strict=True)).items()}
    rows = [described[key] for key in keys]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _coordinates(study: Study) -> dict[str, tuple[str, object, dict[str, object]]]:
    """Return each coordinate's dimension, values and attributes."""
    spec, edges, every = study.spec, study.layout.edges, range(len(study.policies))
    coordinates: dict[str, tuple[str, object, dict[str, object]]] = {}
    if isinstance(spec.arms, dict):
        names = np.array(list(spec.arms), object)
        coordinates["instance"] = "instance", names, {"sets": "instance"}
    among = json.dumps(list(spec.names))
    for name, axis in spec.grid.items():
        sets = "instance" if name in study.instance_names else "policy"
        used_by = [int(name in recipe.names) for recipe in study.policies]
        coordinates[name] = name, axis, {"sets": sets, "used_by": used_by, "among": among}
        if others := [x for x in spec.instances if name not in study.names_behind(x, every)]:
            coordinates[name][2]["ignored_by"] = json.dumps(others)
    own = {
        "policy": np.array(spec.names, object),
        "arm": np.array(study.arm_names, object),
        "time": study.times,
        **study.question.coordinates(),
    }
    bins = {"bin_low": edges[:-1], "bin_high": edges[1:]}
    return coordinates | {x: (x, own[x], {}) for x in own} | {x: ("bin", bins[x], {}) for x in bins}


def warn_of_results(study: Study, result: xarray.Dataset) -> None:
    """Name the cells that failed as they were played, and those that the question doubts."""
    cells = study.question.cells(result)
    failed = labelled(cells[(cells.problem != "") & (cells.engine != "")], result)
    warn_of(
        (f"no result for {name}: {cell.problem}" for name, cell in failed), "failed: see 'problem'"
    )
    warn_of(
        study.question.doubts(result, cells[cells.problem == ""]), "are in doubt: see `klx show`"
    )
