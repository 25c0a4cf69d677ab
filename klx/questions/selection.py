"""Keep a part of a result, for a table or a picture."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from klx._checks import quote, unknown
from klx._errors import InputError
from klx.questions.catalogue import question_of
from klx.results import ranking

if TYPE_CHECKING:
    from xarray import Dataset


def select(
    result: "Dataset",
    where: Mapping[str, str | float | Sequence[str | float]] | None = None,
    *,
    at: Sequence[int] = (),
    divide_by: str | None = None,
) -> "Dataset":
    """Keep a part of a sweep's result, as the flags of `klx show` do.

    Unlike `Dataset.sel`, this keeps track of which policies use which names in the grid.

    Args:
        result: A dataset from `klx.sweep` or `klx.load`.
        where: For `policy`, `instance` or a name in the grid, the values to keep, in their order.
        at: Times that the sweep kept. They take the horizon's place, as the name `t` in the grid.
        divide_by: "log-t", "sqrt-kt" or "bound", a rate by which to divide every regret. An
            instance that has no known bound is left out.

    Returns:
        A dataset for `klx.tables`, `klx.plots.sweep`, `klx.plots.sweep_map` and `ratios`.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb", "ucb1"], "horizon": 20}
        >>> part = select(klx.sweep(spec | {"engine": "exact"}), {"policy": "ucb"}, at=[10, 20])
        >>> dict(part.final_regret.sizes)
        {'policy': 1, 't': 2}
    """
    for name, wanted in (where or {}).items():
        result = _narrowed(result, name, [wanted] if np.isscalar(wanted) else wanted)  # type: ignore[arg-type, list-item]
    if divide_by:
        result = _without_lost_instances(result, question_of(result).divided(result, divide_by))
    return ranking.at_times(result, at) if len(at) else result


def _narrowed(result: "Dataset", name: str, wanted: Sequence[str | float]) -> "Dataset":
    if name != "policy":
        ranking.require_name(result, name)
    values = result[name].values.tolist()
    places = list(dict.fromkeys(_place(name, values, value) for value in wanted))
    if not places:
        raise InputError(f"keep at least one value of {name}")
    result = ranking.note_order(result.copy()).isel({name: places})
    if name != "policy":
        return result
    if result.attrs["baseline"] in result.policy.values:
        return result
    return result.drop_vars(["difference", "difference_stderr"], errors="ignore")


def _place(name: str, values: list[str] | list[float], wanted: str | float) -> int:
    if names := [value for value in values if isinstance(value, str)]:
        if wanted not in names:
            raise unknown(name, str(wanted), names)
        return names.index(str(wanted))
    try:
        value = float(wanted)
    except ValueError:
        raise InputError(f"expected NAME=NUMBER, not {quote(f'{name}={wanted}')}") from None
    place = int(np.argmin(np.abs(np.subtract(values, value))))
    nearest = float(values[place])
    # The table shows six digits, and those are enough to name a value.
    if not math.isclose(nearest, value, rel_tol=1e-5):
        raise InputError(f"{name} is never {value:g}; the nearest is {nearest:g}")
    return place


def _without_lost_instances(before: "Dataset", after: "Dataset") -> "Dataset":
    """Leave out of a divided result each instance none of whose cells could be divided."""
    if "instance" not in after.dims or after.instance.dtype.kind == "f":
        return after
    is_lost = (after.problem != before.problem).all(set(after.problem.dims) - {"instance"}).values
    for name in map(quote, after.instance.values[is_lost].tolist()):
        logging.getLogger("klx").warning("leaving out %s, which has no known lower bound", name)
    return after.isel(instance=~is_lost)
