"""What the plots accept."""

import json
from collections.abc import Mapping
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from xarray import Dataset

from klx import mdp
from klx._errors import InputError
from klx.engines.result import Result

# A legend longer than this would leave no room for the curves.
MOST_CURVES = 40

# The results that have a row for each run.
Runs = Result | mdp.Result
_Result = TypeVar("_Result")


@runtime_checkable
class MeanRegret(Protocol):
    """A result that has a mean regret at each time, as those of `simulate` and `exact` do."""

    @property
    def times(self) -> ArrayLike: ...
    @property
    def mean_regret(self) -> ArrayLike: ...
    @property
    def stderr(self) -> ArrayLike: ...


def require_few(count: int) -> None:
    """Raise unless one plot can hold so many curves."""
    if not 1 <= count <= MOST_CURVES:
        raise InputError(f"a plot holds 1 to {MOST_CURVES} curves, not {count:,}")


def by_name(
    results: Mapping[str, _Result | Dataset] | _Result | Dataset,
) -> dict[str, _Result | Dataset]:
    """Name the results: a dict of them, one alone, or the policies of a sweep's dataset."""
    split = _by_policy(results) if isinstance(results, Dataset) else results
    named = split if isinstance(split, Mapping) else {"": split}
    require_few(len(named))
    return {str(name): result for name, result in named.items()}


def _by_policy(dataset: Dataset) -> dict[str, Dataset]:
    """Split a dataset by policy, or raise if it holds several points of a grid."""
    if "policy" not in dataset.dims:
        dataset = dataset.expand_dims("policy")
    for name in dataset["problem" if "problem" in dataset else "regret"].dims:
        if name not in ("policy", "time"):
            raise InputError(f"choose one value of {name} first, as in dataset.isel({name}=0)")
    return {name: dataset.sel(policy=name) for name in dataset.policy.values}


def times_of(result: object) -> np.ndarray:
    """Return the times that a result kept, or raise if it is no result or a batch of them."""
    if not isinstance(result, MeanRegret) or np.ndim(result.times) != 1:
        raise InputError(
            "expected a dict of names and results, each with one axis of times, but found a "
            f"{type(result).__name__}"
        )
    return np.asarray(result.times)


def require_runs(result: object) -> Runs:
    """Return a result that has its single runs, or raise."""
    if not isinstance(result, Runs):
        raise InputError("the spread of runs needs a result of klx.simulate or klx.leap")
    return result


def changes_in(result: object) -> list[int]:
    """Return the rounds after which the means change, if this is a dataset that has any."""
    if isinstance(result, Dataset) and "change_times" in result:
        return json.loads(result.change_times.item())
    return []


def regret_name(result: object) -> str:
    """Return what a result's arms call their regret, such as "CVaR regret"."""
    if isinstance(result, Dataset) and "regret_name" in result:
        return result.regret_name.item() or "regret"
    return "regret"
