"""Make the command start soon: keep compiled programs between commands, and collect less often."""

import atexit
import contextlib
import gc
import os
import warnings
from pathlib import Path

from klx._runtime import kept

MOST_BYTES = 100 * 10**6


def turn_on() -> None:
    """Prepare a process that runs one command. Call before JAX is imported."""
    kept.process.is_command = True
    # Imports and tracing make millions of objects that last, which the collector would walk again
    # and again, and several times more as Python ends.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # A cache that cannot be read or written only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        path = folder()
        is_off = os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false")
        kept.process.folder = kept.Folder(path) if path and not is_off else None


def folder() -> Path | None:
    """Give JAX a folder of bounded size, unless the user has chosen one. Return it, if local."""
    if (chosen := os.environ.get("JAX_COMPILATION_CACHE_DIR")) is not None:
        if not chosen or "://" in chosen:
            return None
        _keep_newest(Path(chosen), MOST_BYTES, kept.SUFFIX)
        return Path(chosen)
    # JAX's own bound needs file locks, which some network file systems lack.
    most_bytes = int(os.environ.pop("JAX_COMPILATION_CACHE_MAX_SIZE", MOST_BYTES))
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "klx"
    own.mkdir(parents=True, exist_ok=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(own)
    if most_bytes >= 0:
        _keep_newest(own, most_bytes, kept.SUFFIX, "-cache")
    return own


def _keep_newest(folder: Path, most_bytes: int, *endings: str) -> None:
    """Delete the oldest of the files with these endings, until the rest fit in `most_bytes`."""
    entries = {path: path.stat() for ending in endings for path in folder.glob(f"*{ending}")}
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        most_bytes -= entries[path].st_size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
