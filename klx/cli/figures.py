"""`klx figures`."""

import itertools
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from klx._errors import InputError
from klx._files import as_path, require_new
from klx.cli import terminal
from klx.figures import NAMES, name_of

if TYPE_CHECKING:
    import pandas

_LISTED = ", ".join(f"{number} {name}" for number, name in enumerate(NAMES, 1))


def figures(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help=f"All, or by name or number: {_LISTED}."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Few runs: minutes, in place of the paper's scale.")
    ] = False,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The folder to write in.")
    ] = Path("figures"),
    redraw: Annotated[
        bool, typer.Option("--redraw", help="Compute nothing: draw from the CSV files in DIR.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace figures that are already in DIR.")
    ] = False,
) -> None:
    """Redraw the talks' figures, and say how close each comes to the published curves.

    Each is written as NAME.png, NAME.pdf and, for the plotted numbers, NAME.csv.
    """
    from klx.figures.files import FIGURES, SUFFIXES, make

    chosen = list(dict.fromkeys(map(name_of, names or NAMES)))
    out = as_path(out)
    if out.exists() and not out.is_dir():
        raise InputError(f"{str(out)!r} is a file: --out names a folder")
    if not redraw and not overwrite:
        for name, suffix in itertools.product(chosen, SUFFIXES):
            require_new(out / f"{name}{suffix}")
    if not redraw:
        out.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        start = time.monotonic()
        with terminal.progress(name):
            table = make(name, out, quick, redraw)
        took = terminal.duration(time.monotonic() - start)
        terminal.say(f"{out / name}.png, .pdf, .csv: {FIGURES[name].title} ({took})")
        if "published" in table:
            _print_agreement(table)


def _print_agreement(table: "pandas.DataFrame") -> None:
    from klx.figures import published

    worst = published.worst_points(table)
    terminal.print_table(
        ["curve", "runs", "at time", "published", "reproduced", "off by", "in tolerance"],
        [
            (
                row.policy,
                f"{row.runs:,}",
                f"{row.time:,}",
                row.published,
                terminal.estimate(row.mean, row.stderr),
                f"{row.mean / row.published - 1:+.1%}",
                "yes" if row.share <= 1 else "NO",
            )
            for row in worst.itertuples()
        ],
        caption=f"Each curve at its worst time. The tolerance is {published.TOLERANCE}.",
    )
    terminal.say("")
