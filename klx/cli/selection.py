"""What `klx show` keeps of a result."""

import math

import numpy as np
import xarray

from klx._checks import quote, unknown
from klx._errors import InputError
from klx.cli import terminal
from klx.results.ranking import grid_names


def require_name(result: xarray.Dataset, flag: str, name: str) -> None:
    if name not in (names := grid_names(result)):
        raise InputError(f"{flag}: the grid has no {name!r}; it has {', '.join(names) or 'none'}")


def narrowed(result: xarray.Dataset, condition: str) -> xarray.Dataset:
    """Keep the values that `NAME=VALUE` or `NAME=VALUE,VALUE` lists, in that order."""
    name, _, text = (part.strip() for part in condition.partition("="))
    if name != "policy":
        require_name(result, "--where", name)
    values = result[name].values.tolist()
    places = list(dict.fromkeys(_place(name, values, part) for part in _listed(text, values)))
    return _of_policies(result, places) if name == "policy" else result.isel({name: places})


def _of_policies(result: xarray.Dataset, places: list[int]) -> xarray.Dataset:
    result = result.isel(policy=places).copy()
    for name in grid_names(result, "policy"):
        result[name].attrs["used_by"] = np.atleast_1d(result[name].attrs["used_by"])[places]
    if result.attrs["baseline"] in result.policy.values:
        return result
    return result.drop_vars(["difference", "difference_stderr"], errors="ignore")


def _listed(text: str, values: list[str] | list[float]) -> list[str]:
    """Cut text at its commas, but for those inside a name. The longest name wins."""
    parts, found = text.split(","), []
    while parts:
        ends = (end for end in range(len(parts), 1, -1) if ",".join(parts[:end]).strip() in values)
        end = next(ends, 1)
        found.append(",".join(parts[:end]).strip())
        del parts[:end]
    return found


def _place(name: str, values: list[str] | list[float], text: str) -> int:
    if names := [value for value in values if isinstance(value, str)]:
        if text not in names:
            raise unknown(name, text, names)
        return names.index(text)
    try:
        value = float(text)
    except ValueError:
        raise InputError(f"--where takes NAME=NUMBER, not {quote(f'{name}={text}')}") from None
    place = int(np.argmin(np.abs(np.subtract(values, value))))
    nearest = float(values[place])
    # The table shows six digits, and those are enough to name a value.
    if not math.isclose(nearest, value, rel_tol=1e-5):
        raise InputError(f"--where: {name} is never {value:g}; the nearest is {nearest:g}")
    return place


def without_lost_instances(before: xarray.Dataset, after: xarray.Dataset) -> xarray.Dataset:
    """Leave out of a divided result each instance none of whose cells could be divided."""
    if "instance" not in after.dims or after.instance.dtype.kind == "f":
        return after
    is_lost = (after.problem != before.problem).all(set(after.problem.dims) - {"instance"}).values
    for name in after.instance.values[is_lost]:
        terminal.note(f"klx: leaving out {quote(str(name))}, which has no known lower bound")
    return after.isel(instance=~is_lost)
