"""Take a user's path, read their text file, and write a file whole or not at all."""

import contextlib
import errno
import os
import re
import reprlib
import shutil
import threading
from pathlib import Path

from klx._errors import InputError

_drafts: set[Path] = set()
_drafting = threading.RLock()


def as_path(value: object) -> Path:
    """Return a user's path with `~` expanded, or refuse what cannot name a file."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"a file is named by text or a Path, not by {reprlib.repr(value)}")
    path = Path(os.path.expanduser(text))
    # A name may itself begin with a tilde, as `~draft.nc` does.
    if path.parts[1:] and path.parts[0].startswith("~") and not os.path.isdir(path.parts[0]):
        raise InputError(f"there is no home folder {path.parts[0]!r}: write {text!r} out in full")
    return path


def read_text(path: Path, most_megabytes: int) -> str:
    """Return the text of a UTF-8 file, with or without a byte-order mark."""
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}")
    if path.stat().st_size > most_megabytes * 10**6:
        raise InputError(f"{str(path)!r} is over the limit of {most_megabytes} MB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{str(path)!r} is not UTF-8 text: save it as UTF-8") from None


def require_new(path: Path) -> None:
    """Raise if a result would replace a file. A command calls this before it does its work."""
    if path.is_file() and not _is_stream(path):
        raise InputError(f"{str(path)!r} exists: add --overwrite to replace it, or change --out")


def write_atomically(path: Path, data: bytes | memoryview, draft: Path | None = None) -> None:
    """Write `data` to `draft`, flush it to the disk, and only then rename it to `path`.

    The draft is a hidden sibling by default. A link is followed, and a file keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    try:
        if _is_irreplaceable(path, target):
            # A reader that has seen enough, as `head` has, is no failure.
            with contextlib.suppress(BrokenPipeError):
                path.write_bytes(data)
        elif draft is None and target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            _replace(target, data, draft or target.with_name(f".klx-{os.urandom(8).hex()}"))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def abandon_drafts() -> None:
    """Remove the drafts, for a process that is about to end. No other thread writes again."""
    _drafting.acquire()
    for draft in _drafts:
        # Windows will not remove a file that is still open.
        with contextlib.suppress(OSError):
            draft.unlink()


def _is_stream(path: Path) -> bool:
    """Say whether this names an open stream, which may have been redirected to a file."""
    return bool(re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", os.path.abspath(path)))


def _is_irreplaceable(path: Path, target: Path) -> bool:
    """Say whether this is an open stream, a pipe, a device, or a file in a read-only folder."""
    can_rename = path.is_file() and os.access(target.parent, os.W_OK)
    return _is_stream(path) or (path.exists() and not can_rename)


def _replace(target: Path, data: bytes | memoryview, draft: Path) -> None:
    try:
        with _drafting:
            _drafts.add(draft)
            file = draft.open("wb")
        with file:
            # There may be no earlier file, and some file systems have no modes.
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with _drafting:
            draft.unlink(missing_ok=True)
            _drafts.discard(draft)
