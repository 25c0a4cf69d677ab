"""The folder in which the `klx` command keeps its programs. This module does not import JAX."""

import contextlib
import dataclasses
import gzip
import hashlib
from pathlib import Path

import klx
from klx._files import write_atomically

SUFFIX = ".klx-program"


class Folder:
    """Files that are named by a key, and by the source that klx had when the process began."""

    def __init__(self, path: Path) -> None:
        self.path, self.source = path, _source()

    def read(self, key: bytes) -> bytes:
        """Return what was written, or raise if it is missing or fails its checksum."""
        return gzip.decompress(self._file(key).read_bytes())

    def write(self, key: bytes, data: bytes) -> None:
        """Write the file if that is possible, and if nobody has edited klx since it began."""
        with contextlib.suppress(OSError):
            if _source() == self.source:
                self.path.mkdir(parents=True, exist_ok=True)
                write_atomically(self._file(key), gzip.compress(data, 1))

    def _file(self, key: bytes) -> Path:
        return self.path / (hashlib.sha256(self.source + key).hexdigest() + SUFFIX)


def _source() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(Path(klx.__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


@dataclasses.dataclass
class Process:
    """What the command says of its process. A program that imports klx leaves the defaults.

    Attributes:
        is_command: Whether it ends after one job, so that no later job gains from a fast program.
        folder: Where programs are kept. It is None once a user's file has run, since that may have
            changed what klx's own functions do.
    """

    is_command: bool = False
    folder: Folder | None = None


process = Process()
