"""A tuned g as a small JSON file."""

import json
import os
import re
from collections.abc import Mapping

import numpy as np

from klx._checks import quote
from klx._errors import InputError
from klx._files import as_path, write_atomically
from klx.exploration.formulas import Formula, formula
from klx.exploration.table import Table

FORMAT, VERSION = "klx-g", 1
MAX_BYTES = 10**6


def save_g(
    g: Formula | Table,
    path: str | os.PathLike[str],
    notes: Mapping[str, object] | None = None,
    role: str | None = None,
) -> None:
    """Write an exploration function, or a typed index, to a JSON file, with every digit.

    `load_g` reads the file, and so do `--g FILE.json` and `--index FILE.json` on the command line.

    Args:
        g: a formula or a table. Each constant must be a single number.
        path: the file to write. A file that is already there is replaced.
        notes: anything to keep beside g for people to read, such as what it was tuned for.
        role: "g" or "index". The command line then refuses to take the file for the other.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "g.json")
        ...     save_g(formula("c * log(t)", c=0.5), path, notes={"horizon": 200})
        ...     record = json.loads(path.read_text())
        >>> record["formula"], record["constants"], record["notes"]
        ('c * log(t)', {'c': 0.5}, {'horizon': 200})
    """
    if not isinstance(g, Formula | Table):
        raise InputError(f"only a formula or a table can be saved, not {quote(g)}")
    base = g.base if isinstance(g, Table) else g
    record = {"format": FORMAT, "version": VERSION, "role": role, "formula": base.text}
    record["constants"] = base.constants
    if isinstance(g, Table):
        record["table"] = {"times": g.times, "counts": g.counts, "log_factors": g.log_factors}
    record["notes"] = dict(notes or {})
    text = json.dumps(record, indent=1, default=lambda array: np.asarray(array).tolist())
    _build(json.loads(text))  # what could not be read back must not replace a good file
    write_atomically(as_path(path), f"{text}\n".encode())


def load_g(path: str | os.PathLike[str], role: str | None = None) -> Formula | Table:
    """Read the exploration function that `save_g` or `klx tune --out` wrote.

    Args:
        path: the JSON file, of at most 1 MB.
        role: "g" or "index", to refuse a file that was saved as the other.

    Returns:
        The formula or the table, which a policy takes as its g, or as its index.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_g(formula("c * log(t)", c=0.5), f"{folder}/g.json")
        ...     load_g(f"{folder}/g.json")
        formula('c * log(t)', c=0.5)
    """
    path = as_path(path)
    name = repr(str(path))
    if not path.is_file():
        raise InputError(f"there is no file {name}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES // 10**6} MB, so it is not a saved g")
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON: {error}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{name} is not a saved g: `klx tune --out` writes one")
    if record.get("version") != VERSION:
        found = quote(record.get("version"))
        raise InputError(f"{name} has format version {found}, and this klx reads {VERSION}")
    if role and (saved := record.get("role")) in ("g", "index") and saved != role:
        raise InputError(f"{name} was saved for --{saved}, and not for --{role}")
    try:
        return _build(record)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _build(record: Mapping[str, object]) -> Formula | Table:
    text, constants, table = record.get("formula"), record.get("constants", {}), record.get("table")
    if not isinstance(text, str) or not isinstance(constants, dict):
        raise InputError('"formula" must be text, and "constants" must give a number for each name')
    # Files of 0.1.0 and 0.2.0 may spell log+ as lnp.
    base = formula(re.sub(r"(?i)\blnp(?=\s*\()", "logp", text), **constants)
    for name, value in base.constants.items():
        if np.ndim(value):
            raise InputError(f"the constant {name} must be one number")
    if table is None:
        return base
    if not isinstance(table, dict) or table.keys() != {"times", "counts", "log_factors"}:
        raise InputError('"table" must hold "times", "counts" and "log_factors"')
    return Table(base, **table)
