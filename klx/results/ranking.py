"""List a result's cells as rows, rank them within each instance, and find those that tie."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pandas import DataFrame, Series, concat
from scipy.special import stdtrit

from klx._checks import quote
from klx._errors import InputError
from klx._estimate import Estimate
from klx.results import text

if TYPE_CHECKING:
    from xarray import DataArray, Dataset

RISK = 0.05
TIES = "cannot be told from the best, at 5% risk over all the pairs"
# The columns that every question's cells have, beside their coordinates.
COLUMNS = ("stderr", "difference", "difference_stderr", "fragile", "unranked", "rank", "tied")


def grid_names(result: "Dataset", sets: str | None = None) -> list[str]:
    """Return the grid's names; with `sets`, only those of the "instance" or of the "policy"."""
    names = [str(name) for name in result.problem.dims[1:]]
    return [name for name in names if sets in (None, result[name].attrs["sets"])]


def require_name(result: "Dataset", name: str) -> None:
    """Raise unless the grid has this name."""
    if name not in (names := grid_names(result)):
        advice = "choose times with --at" if name == "t" else f"it has {', '.join(names) or 'none'}"
        raise InputError(f"the grid has no {quote(name)}: {advice}")


def apart(result: "Dataset", names: Iterable[str]) -> "Dataset":
    """Count these names as part of the instance, so that cells are ranked within each value."""
    for name in names:
        if name != "policy":
            require_name(result, name)
            result = result.assign_coords({name: result[name].assign_attrs(sets="instance")})
    return result


def at_times(result: "Dataset", times: Sequence[int]) -> "Dataset":
    """Give the grid the name `t`, whose values are kept times that take the horizon's place."""
    if "time" not in result.dims:
        raise InputError("this result keeps no times: it has only the values of whole runs")
    if "t" in result.dims:
        raise InputError("times cannot be chosen, since the grid has a t already")
    kept = result.time.values
    if missing := [time for time in times if time not in kept]:
        nearest = kept[np.argmin(abs(kept - float(missing[0])))]
        raise InputError(
            f"the time {missing[0]:,} was not kept, and the nearest is {nearest:,}: "
            "to keep others, list them under `at` in the spec"
        )
    t = "t", np.array(list(dict.fromkeys(times)), np.int64), {"sets": "instance"}
    result = result.assign_coords(t=t)
    changed = {"problem": result.problem.expand_dims(t=result.t.values, axis=-1).variable}
    for name, x in result.data_vars.items():
        # Quantiles and the like are known only at the horizon.
        if "policy" in x.dims and "time" not in x.dims and x.dtype.kind == "f":
            changed[str(name)] = x.where(result.t == result.horizon).variable
    if "final_regret" in result:
        changed["final_regret"] = at_horizon(result, "regret").variable
        changed["final_stderr"] = at_horizon(result, "stderr").variable
    return result.assign(changed)


def has_times(result: "Dataset") -> bool:
    """Say whether `at_times` made this result, since a spec's own grid may have a `t` too."""
    return "t" in result.dims and "used_by" not in result.t.attrs


def policies_using(result: "Dataset", name: str) -> list[str]:
    """Return the policies that a name in the grid sets."""
    is_user, policies = np.atleast_1d(result[name].attrs["used_by"]), result.policy.values.tolist()
    # xarray's `sel` may have dropped or reordered policies since. Renamed ones keep their places.
    order = json.loads(result[name].attrs.get("among", "[]"))
    order = order if set(policies) <= set(order) else policies
    if len(order) != len(is_user):
        raise InputError("choose these policies with klx.questions.select, and not with `sel`")
    return [policy for policy in policies if is_user[order.index(policy)]]


def note_order(result: "Dataset") -> "Dataset":
    """Record beside each `used_by` the policies to which it belongs, which an old file lacks."""
    for axis in result.coords.values():
        if "used_by" in axis.attrs:
            axis.attrs.setdefault("among", json.dumps(result.policy.values.tolist()))
    return result


def instances_ignoring(result: "Dataset", name: str) -> list[str]:
    """Return the instances that are the same at every value of a name in the grid."""
    return json.loads(result[name].attrs.get("ignored_by", "[]"))


def label_of(cell: Series) -> str:
    """Return a row's policy, with whatever it was told of the arms."""
    return f"{cell.policy} ({cell.adapted})" if cell.adapted else cell.policy


def at_horizon(result: "Dataset", name: str) -> "DataArray":
    """Return a variable at each cell's horizon, or at the times that `at_times` chose."""
    if "time" not in result[name].dims:
        return result[name]
    return result[name].sel(
        time=result.t if has_times(result) else result.horizon, method="nearest"
    )


def cells_of(
    result: "Dataset", first: Mapping[str, "DataArray"], others: Mapping[str, "DataArray"]
) -> DataFrame:
    """Return a row for each cell, with its coordinates, its difference and these columns.

    A cell appears once: where its policy or its instance ignores a name in the grid, that is NaN.
    """
    shape = result.problem
    columns = {str(dim): result[dim] for dim in shape.dims} | {"horizon": result.horizon, **first}
    for name in ("difference", "difference_stderr"):
        columns[name] = at_horizon(result, name) if name in result else np.nan * result.horizon
    columns |= {**others, **{x: result[x] for x in ("adapted", "engine", "problem") if x in result}}
    sizes = dict(shape.sizes)
    cells = DataFrame(
        {name: column.variable.set_dims(sizes).values.ravel() for name, column in columns.items()}
    )
    defaults = {"fragile": False, "unranked": "", "adapted": ""}
    cells = cells.assign(**{name: x for name, x in defaults.items() if name not in cells})

    # Among a policy's copies, the paired difference of the first is as good as any.
    for name in grid_names(result, "policy"):
        cells[name] = cells[name].where(cells.policy.isin(policies_using(result, name)))
    for name in grid_names(result):
        if ignoring := instances_ignoring(result, name):
            cells[name] = cells[name].mask(cells.instance.isin(ignoring))
    if has_times(result):
        cells = cells[cells.t <= cells.horizon]
    return cells.drop_duplicates(["policy", *grid_names(result)])


def rank(cells: DataFrame, result: "Dataset", quantity: str) -> DataFrame:
    """Sort cells by a column within each choice of arms and horizon, and add `rank` and `tied`.

    `tied` marks the cells that cannot be told from the best at risk 5%, shared among all the pairs
    of the instance (Bonferroni), since the best is itself picked from the data.
    """
    ranked = [_rank_instance(rows, result, quantity) for rows in by_instance(cells, result)]
    return concat(ranked, ignore_index=True)


def _rank_instance(cells: DataFrame, result: "Dataset", quantity: str) -> DataFrame:
    baseline = cells.policy == result.attrs["baseline"]
    varying = [x for x in grid_names(result, "policy") if cells.loc[baseline, x].notna().any()]
    # A policy that ignores one of the baseline's names differs from several baselines at once.
    unpaired = cells[varying].isna().any(axis=1)
    cells = cells.assign(
        difference=cells.difference.mask(unpaired),
        difference_stderr=cells.difference_stderr.mask(unpaired),
    ).sort_values(quantity, kind="stable")
    means = cells[quantity].mask(cells.unranked != "").sort_values(kind="stable")
    cells = cells.loc[means.index]
    best, played = cells.iloc[0], int(means.notna().sum())

    # Shared rewards correlate cells positively, so the unpaired error errs on the safe side. Two
    # cells with one baseline also have the triangle inequality, which is exact if one is it.
    excess, error = Estimate(means, cells.stderr).minus(Estimate(best[quantity], best.stderr))
    same_baseline = (cells[varying] == best[varying]).all(axis=1)
    error = np.fmin(error, (cells.difference_stderr + best.difference_stderr).where(same_baseline))
    pairs = max(played * (played - 1) // 2, 1)
    margin = -stdtrit(max(result.attrs["runs"] - 1, 1), RISK / (2 * pairs)) * error
    tied = means.notna() & ~(excess > margin)
    return cells.assign(rank=means.rank(method="min").astype("Int64"), tied=tied)


def by_instance(cells: DataFrame, result: "Dataset") -> list[DataFrame]:
    """Split rows by their choice of arms and horizon, and keep their order."""
    return split(cells, grid_names(result, "instance"))


def split(cells: DataFrame, names: list[str]) -> list[DataFrame]:
    """Split rows by their values of these names, among which NaN is one, and keep their order."""
    if not names:
        return [cells]
    return [rows for _, rows in cells.groupby(names, sort=False, dropna=False)]


def by_policy(cells: DataFrame, result: "Dataset", but: str = "") -> dict[str, DataFrame]:
    """Split rows by policy and constants, in the spec's order. Keys are like "c*log(t); c=2"."""
    names = [name for name in grid_names(result, "policy") if name != but]
    order = {name: place for place, name in enumerate(result.policy.values)}
    cells = cells.sort_values(
        ["policy", *names], key=lambda x: x.map(order) if x.name == "policy" else x, kind="stable"
    )

    def key(cell: Series) -> str:
        return "; ".join(filter(None, [label_of(cell), place(cell, names)]))

    return {key(rows.iloc[0]): rows for rows in split(cells, ["policy", *names])}


def place(cell: Series, names: list[str]) -> str:
    """Write a row's values of these names, as in "needle, c=0.5, gap=0.1"."""
    values = {name: text.coordinate(cell[name]) for name in names}
    return ", ".join(
        x if isinstance(cell[name], str) else f"{name}={x}" for name, x in values.items() if x
    )


def labelled(cells: DataFrame, result: "Dataset") -> Iterator[tuple[str, Series]]:
    """Yield each row after the words that name it in a message."""
    names = grid_names(result)
    for _, cell in cells.iterrows():
        where = place(cell, names)
        yield quote(cell.policy) + (where and f" at {where}"), cell
