"""A figure's three files."""

from pathlib import Path

import pandas as pd

from klx._errors import InputError
from klx._files import write_atomically
from klx.figures import best_arm, concepts, contributed, other_papers, talk_2011, talk_2017
from klx.plots import save

FORMAT = 1
SUFFIXES = (".csv", ".png", ".pdf")
FIGURES = {
    name: definition
    for module in (concepts, talk_2011, talk_2017, other_papers, best_arm, contributed)
    for name, definition in module.FIGURES.items()
}


def write_table(table: pd.DataFrame, path: Path) -> None:
    text = table.assign(format=FORMAT).to_csv(index=False, float_format="%.7g", lineterminator="\n")
    write_atomically(path, text.encode())


def read_table(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path)
    except ValueError:
        raise InputError(f"{str(path)!r} is not CSV that `klx figures` wrote") from None
    if set(table.get("format", [])) != {FORMAT}:
        raise InputError(f"{str(path)!r} is not a table of `klx figures` in format {FORMAT}")
    return table.drop(columns="format")


def make(name: str, folder: Path, quick: bool = False, redraw: bool = False) -> pd.DataFrame:
    """Write NAME.csv, then NAME.png and NAME.pdf from it, and return the table.

    With `redraw`, the CSV that is there is used, and nothing is computed.
    """
    definition, path = FIGURES[name], folder / f"{name}.csv"
    if not redraw:
        write_table(definition.compute(quick), path)
    table = read_table(path)
    try:
        figure = definition.draw(table)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        if not redraw:
            raise
        raise InputError(f"{str(path)!r} does not hold the numbers of {name}") from error
    for suffix in SUFFIXES[1:]:
        save(figure, path.with_suffix(suffix))
    return table
