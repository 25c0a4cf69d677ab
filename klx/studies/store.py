"""Keep a sweep's finished work beside its output, so that the same command can go on.

`results.nc.parts/` holds a lock and the parts. A part is the sums of the chunks that finished in
some stretch of time, with checksums and the identity of its sweep. The folder is removed once the
result itself is on the disk.
"""

import contextlib
import errno
import io
import json
import logging
import time
import uuid
import warnings
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import xarray

from klx._errors import InputError
from klx._files import write_atomically
from klx.results import files
from klx.results.sums import unpack
from klx.studies.growth import Inheritance
from klx.studies.identity import identity, in_doubt, saved_shapes
from klx.studies.ledger import Entry, Ledger
from klx.studies.spec import written
from klx.studies.study import Study
from klx.unlucky.runs import FIRST_UNLUCKY

# A part of format 1 has no spec, and each of its entries is for all the policies.
PART_FORMAT = 2
# A kill loses the work since the last part: a twentieth of the time so far, within these seconds.
SECONDS_BETWEEN_PARTS = (0.5, 300.0)

# What a file system that has no locks says.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

_log = logging.getLogger("klx")


class Store:
    """The files of one sweep. `open` takes the lock, and `close` must follow it."""

    def __init__(self, out: Path, study: Study, overwrite: bool) -> None:
        self._name, self._out = str(out), out.resolve()
        self._folder = self._out.parent / f"{self._out.name}.parts"
        self._lock = filelock.FileLock(
            self._folder / "lock", blocking=False, fallback_to_soft=False
        )
        self._draft = self._folder / f"draft-{uuid.uuid4().hex}"
        self._is_open = False
        self.identity, self._runs, self._overwrite = identity(study), study.spec.runs, overwrite
        self._study = study
        self._unsaved: dict[Hashable, list[Entry]] = {}
        self._inheritances: dict[str, tuple[Inheritance, dict[str, Any]]] = {}
        self._started = time.monotonic()
        self._saved = -np.inf
        self._is_written = False

    def open(self, ledger: Ledger) -> None:
        """Take the lock, and count in `ledger` all the runs that are on the disk already."""
        if self._out.exists() and not self._out.is_file():
            raise InputError(f"{self._name} is not a file")
        if not self._out.parent.is_dir():
            raise InputError(f"there is no folder {str(self._out.parent)!r}")
        self._folder.mkdir(exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another process is writing {self._name}: wait for it") from None
        except OSError as error:
            # No lock is needed to be right: parts have names of their own, and no run counts twice.
            if error.errno not in _NO_LOCKS:
                raise
        self._ledger, self._is_open = ledger, True
        if self._out.exists():
            self._recall_result()
        parts = [self._recall_part(path) for path in self._folder.glob("*.npz")]
        if ledger.doubted:
            _log.info("playing the runs in %s again, to check that they still hold", self._name)
        elif self._is_written:
            _log.info("%s holds this very result already", self._name)
        elif any(parts):
            _log.info("going on from the work kept in %s.parts", self._name)

    def _recall_result(self) -> None:
        try:
            attributes, sums = files.read_sums(self._out)
            runs = int(attributes["runs"])
            found, spec = (json.loads(attributes[key]) for key in ("identity", "spec"))
            inheritance = self._admit(found, spec, runs, self._name)
        except InputError as error:
            if self._overwrite:
                return
            raise InputError(f"{error}; choose another output, or allow --overwrite") from None
        self._count(
            inheritance, found, _entries_of(sums, saved_shapes(inheritance.earlier, found), runs)
        )
        self._ledger.devices.update(attributes["device"].split("; "))
        is_whole = runs == self._runs and inheritance.earlier is self._study
        self._is_written = is_whole and not self._ledger.doubted
        if inheritance.has_other_baseline:
            _log.info("the baseline has changed, so the cells of %s are played again", self._name)
        elif inheritance.earlier is not self._study:
            _log.info("adding cells to %s", self._name)
        elif not is_whole:
            _log.info("adding to the %s runs in %s", f"{runs:,}", self._name)

    def _recall_part(self, path: Path) -> bool:
        data = path.read_bytes()
        try:
            with np.load(io.BytesIO(data)) as part:
                about = json.loads(part["about"].tobytes())
                spans, sums = part["spans"].tolist(), part["tallies"]
                counted = part["counted"] if "counted" in part else np.ones(sums.shape[:2])
        except Exception:  # Damage can surface as almost any error of zipfile, zlib or NumPy.
            warnings.warn(f"{path} is damaged: its runs will be played again", stacklevel=1)
            path.unlink()
            return False
        try:
            if about["format"] not in (1, PART_FORMAT):
                raise InputError(f"{self._name}.parts was written by another version of klx")
            runs = max(stop * (first < FIRST_UNLUCKY) for _, first, stop in spans)
            inheritance = self._admit(
                about["identity"], about.get("spec"), runs, f"{self._name}.parts"
            )
        except InputError as error:
            if self._overwrite:
                path.unlink()
                return False
            advice = "finish that sweep, choose another output, or allow --overwrite"
            raise InputError(f"{error}; {advice}") from None
        policies = (tuple(np.flatnonzero(row).tolist()) for row in counted)
        entries = map(Entry, *zip(*spans, strict=True), sums, policies)
        self._count(inheritance, about["identity"], entries)
        self._ledger.devices.update(about["devices"])
        return True

    def _count(
        self, inheritance: Inheritance, found: dict[str, Any], saved: Iterable[Entry]
    ) -> None:
        """Count saved entries. Of another version's rows, the pieces that are alike are kept."""
        layout, shapes = inheritance.earlier.layout, saved_shapes(inheritance.earlier, found)
        alike = {name for name, shape in shapes.items() if layout.shapes.get(name) == shape}
        self._ledger.unsaved.update(
            field.name for field in layout.fields if field.name not in alike
        )
        for entry in saved:
            pieces = {name: x for name, x in unpack(shapes, entry.sums).items() if name in alike}
            rows = layout.pack(pieces, len(entry.sums))
            for inherited in inheritance.entries(entry._replace(sums=rows)):
                self._ledger.add(inherited)

    def _admit(
        self, found: dict[str, Any], spec: dict[str, Any] | None, runs: int, where: str
    ) -> Inheritance:
        """Refuse saved work unless it is of this study, or of one that has grown into it."""
        if (key := json.dumps(spec)) not in self._inheritances:
            inheritance = Inheritance(self._study, spec)
            is_own = inheritance.earlier is self._study
            own = self.identity if is_own else identity(inheritance.earlier)
            self._inheritances[key] = inheritance, own
        inheritance, own = self._inheritances[key]
        doubted = in_doubt(inheritance.earlier, own, found, where)
        if runs > self._runs:
            raise InputError(f"{where} holds {runs:,} runs, more than the spec asks for")
        if doubted and self._overwrite:
            raise InputError(f"checking {where} would cost as much as replacing it")
        self._ledger.doubted.update(map(inheritance.policy, doubted))
        return inheritance

    def keep(self, entries: list[Entry]) -> None:
        """Take a finished chunk, and write a part if one is due."""
        for entry in entries:
            kept = self._unsaved.get(key := (entry.point, entry.policies), [])
            if kept and kept[-1].stop == entry.first:
                *kept, last = kept
                entry = entry._replace(first=last.first, sums=last.sums + entry.sums)
            # One assignment, so that Ctrl-C cannot fall between the sums and their runs.
            self._unsaved[key] = [*kept, entry]
        now = time.monotonic()
        if now - self._saved >= np.clip((now - self._started) / 20, *SECONDS_BETWEEN_PARTS):
            self.save()

    def save(self) -> None:
        """Write the chunks that are not on the disk yet as one part."""
        entries = [entry for kept in self._unsaved.values() for entry in kept]
        if not entries:
            return
        about = {
            "format": PART_FORMAT,
            "identity": self.identity,
            "spec": written(self._study.spec),
            "devices": sorted(self._ledger.devices),
        }
        data, every = io.BytesIO(), np.arange(len(self._study.policies))
        np.savez_compressed(
            data,
            about=np.frombuffer(json.dumps(about).encode(), np.uint8),
            spans=np.array([entry[:3] for entry in entries]),
            tallies=np.stack([entry.sums for entry in entries]),
            counted=np.stack([np.isin(every, entry.policies or every) for entry in entries]),
        )
        path = self._folder / f"{uuid.uuid4().hex}.npz"
        write_atomically(path, data.getbuffer(), self._draft)
        self._unsaved, self._saved = {}, time.monotonic()

    def finish(self, dataset: xarray.Dataset) -> None:
        """Write the result, and only then drop the parts."""
        if not self._is_written:
            data = files.to_bytes(dataset, self._ledger.sums, self.identity)
            write_atomically(self._out, data, self._draft)
        for path in [*self._folder.glob("*.npz"), *self._folder.glob("draft*")]:
            path.unlink(missing_ok=True)

    def close(self) -> None:
        """Give up the lock, and remove the folder if it holds no work."""
        if not self._is_open:
            return
        with contextlib.suppress(OSError):
            if all(path.name == "lock" for path in self._folder.iterdir()):
                (self._folder / "lock").unlink(missing_ok=True)
                self._folder.rmdir()
        self._lock.release()


def _entries_of(sums: np.ndarray, shapes: dict[str, tuple[int, ...]], runs: int) -> Iterator[Entry]:
    """Cut a result's rows into an entry for the plain runs, and some for the unlucky runs."""
    for point, rows in enumerate(sums):
        plain, counts = rows.copy(), unpack(shapes, rows).get("/unlucky", np.zeros(0))
        for name, piece in unpack(shapes, plain).items():
            piece *= "/unlucky" not in name
        yield Entry(point, 0, runs, plain)
        for count in set(counts.tolist()) - {0}:
            policies = tuple(np.flatnonzero(counts == count).tolist())
            yield Entry(point, FIRST_UNLUCKY, FIRST_UNLUCKY + count, rows - plain, policies)
