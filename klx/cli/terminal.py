"""What commands print. Results go to standard output; notes and progress to standard error."""

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from klx._errors import PrecisionError
from klx.results import text as written
from klx.results.text import printable

_Value = TypeVar("_Value")


class _Stream(io.TextIOWrapper):
    """A stream that holds nothing back, and goes quiet once its reader has left."""

    def write(self, text: str) -> int:
        try:
            super().write(text)
            self.flush()
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
        return len(text)


def harden_streams() -> None:
    """Keep a pipe to `head`, or an encoding that lacks ±, from stopping the command."""
    sys.stdout, sys.stderr = (
        stream and _Stream(stream.buffer, stream.encoding, errors="backslashreplace")
        for stream in (sys.stdout, sys.stderr)
    )


def say(text: str) -> None:
    """Print one line of a result."""
    print(printable(text))


def note(text: str) -> None:
    """Print one line that is not part of the result."""
    print(printable(text), file=sys.stderr)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    title: str | None = None,
    caption: str | None = None,
    left: int = 1,
) -> None:
    """Print a table whose first `left` columns are aligned left. Nothing is read as markup."""
    table = Table(box=None, header_style="bold", pad_edge=False, padding=(0, 1, 0, 2))
    for column, header in enumerate(headers):
        justify: JustifyMethod = "left" if column < left else "right"
        table.add_column(Text(printable(header)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if title:
        say(title)
    # A pipe has no width, and a row that is folded cannot be searched for.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    if caption:
        say(caption)


def estimate(mean: float, stderr: float, signed: bool = False) -> str:
    """Write a mean with its standard error, or say that it failed."""
    return written.estimate(mean, stderr, signed) or "failed"


def as_json(value: object) -> str:
    """Write strict JSON: arrays become lists, and NaN and the infinities null."""
    return json.dumps(_plain(value), allow_nan=False)


def print_json(value: object) -> None:
    """Print a result as one line of JSON."""
    print(as_json(value))


def _plain(value: object) -> object:
    import jax
    import numpy as np

    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def duration(seconds: float) -> str:
    """Write a length of time roughly.

    >>> duration(4.2), duration(4000)
    ('4 s', '67 min')
    """
    for unit, length in (("years", 31_557_600), ("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal. Yields `advance(done, total, detail="")`."""
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(printable(label), total=None, detail="")

        def advance(done: float, total: float, detail: str = "") -> None:
            bar.update(task, completed=done, total=total, detail=detail)

        yield advance


def in_enough_precision(work: Callable[[], _Value]) -> _Value:
    """Return `work()`, calling it again in float64 if float32 is refused."""
    import jax

    try:
        return work()
    except PrecisionError:
        if jax.dtypes.canonicalize_dtype(float) == "float64":
            raise
    note("klx: this problem is past the tested range of float32, so it runs in float64")
    with jax.enable_x64():
        return work()
