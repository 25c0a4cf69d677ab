"""The netCDF file of a sweep's result."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from klx._errors import InputError
from klx._files import as_path

# Format 2 may have the dimension `instance`, several numbers of arms, or a `question`. Format 1,
# which has none of them, is still read.
FORMATS = (1, 2)


def to_bytes(dataset: xarray.Dataset, sums: np.ndarray, identity: dict[str, object]) -> memoryview:
    """Return the netCDF file, with the exact sums, to which runs can be added, in a group."""
    # HDF5 writes to memory, because it does not recover from a full disk.
    file = io.BytesIO()
    kept = xarray.Dataset({"sums": (("point", "cell", "word"), sums)})
    kept.attrs["identity"] = json.dumps(identity)
    packed = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
    for data, mode, group in ((dataset, "w", None), (kept, "a", "tally")):
        encoding = {
            name: packed
            for name, variable in data.data_vars.items()
            if variable.dtype.kind in "if" and variable.size > 1
        }
        data.to_netcdf(file, mode, group=group, engine="h5netcdf", encoding=encoding)  # type: ignore
    return file.getbuffer()


def _read(path: Path, group: str | None = None) -> xarray.Dataset:
    if not path.is_file():
        unfinished = Path(f"{path}.parts").is_dir()
        advice = ": its sweep has not finished, so run that command again" if unfinished else ""
        raise InputError(f"there is no file {str(path)!r}{advice}")
    # Opened here, so that a file which may not be read is not reported as damaged.
    with path.open("rb") as file:
        try:
            return xarray.load_dataset(file, engine="h5netcdf", group=group)
        except (OSError, ValueError, KeyError, RuntimeError):
            raise InputError(f"{path} is not a klx result, or it is damaged") from None


def load(path: str | os.PathLike[str]) -> xarray.Dataset:
    """Read the result that `klx.sweep`, `klx sweep` or `klx run --out` has saved.

    Args:
        path: The netCDF file.

    Returns:
        An xarray dataset. Its variable `regret` is the mean over the runs, with the dimensions
        `policy`, `instance` if the spec has several, the grid's names, and `time`. Each variable's
        `long_name` says what it is.

    Examples:
        >>> import klx, tempfile
        >>> spec = {"arms": "bernoulli:1,0", "g": "c * log(t); c=1", "horizon": 50, "runs": 64}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = klx.sweep(spec, f"{folder}/result.nc")
        ...     print(load(f"{folder}/result.nc").final_regret.values)
        [1.]
    """
    dataset = _read(as_path(path))
    version = dataset.attrs.get("klx_format")
    if version is None:
        raise InputError(f"{path} is not a klx result")
    if version not in FORMATS:
        raise InputError(
            f"{path} has format {version}, and this klx reads up to {FORMATS[-1]}: upgrade klx"
        )
    return dataset


def read_sums(path: Path) -> tuple[dict[str, Any], np.ndarray]:
    """Return a result's attributes with its identity, and its sums (points, policies, words)."""
    attributes, kept = load(path).attrs, _read(path, "tally")
    return {**attributes, **kept.attrs}, kept["sums"].values
