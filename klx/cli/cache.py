"""Keep compiled programs between commands, in JAX's persistent cache."""

import contextlib
import os
import warnings
from pathlib import Path

MOST_BYTES = 100 * 10**6


def turn_on() -> None:
    """Give JAX a folder of bounded size, unless the user has chosen one. Call before its import."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # A cache that cannot be read or written only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        # JAX's own bound needs file locks, which some network file systems lack.
        most_bytes = int(os.environ.pop("JAX_COMPILATION_CACHE_MAX_SIZE", MOST_BYTES))
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "klx"
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        if most_bytes >= 0:
            _keep_newest(folder, most_bytes)


def _keep_newest(folder: Path, most_bytes: int) -> None:
    """Delete the oldest programs, until the rest fit in `most_bytes`."""
    entries = {path: path.stat() for path in folder.glob("*-cache")}
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        most_bytes -= entries[path].st_size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
