"""The flags that commands share, as annotated types: `horizon: options.Horizon = 200`."""

import os
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from klx._errors import InputError
from klx._files import as_path

if TYPE_CHECKING:
    import jax

    import klx


def count(text: str | int) -> int:
    """Read a whole number, however it is spelt.

    >>> count("1e4"), count("50_000")
    (10000, 50000)
    """
    try:
        number = Decimal(text)
        if number.is_finite() and abs(number) < 10**30 and number == int(number):
            return int(number)
    except (InvalidOperation, ArithmeticError):
        pass
    raise typer.BadParameter(f"{str(text)[:40]!r} is not a whole number such as 50000 or 5e4")


def _destination(text: str) -> Path:
    """Refuse a path that cannot be written now, and not after the work is done."""
    try:
        path = as_path(text)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    if path.is_dir():
        raise typer.BadParameter(f"{text!r} is a folder: name a file")
    if not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {str(path.parent)!r}")
    return path


def _picture(text: str) -> Path:
    path = _destination(text)
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter(f"{text!r} must end in .png, .pdf or .svg")
    return path


def number(flag: str, help: str, least: int | None = None) -> typer.models.OptionInfo:
    """Return the option for a whole number."""

    def parse(text: str) -> int:
        if least is not None and count(text) < least:
            raise typer.BadParameter(f"it must be at least {least}, but got {text}")
        return count(text)

    return typer.Option(flag, parser=parse, metavar="N", help=help)


def output(flag: str, help: str) -> typer.models.OptionInfo:
    """Return the option for a file that a command writes."""
    return typer.Option(flag, parser=_destination, metavar="FILE", help=help)


def picture(flag: str, help: str) -> typer.models.OptionInfo:
    """Return the option for a picture that a command draws."""
    return typer.Option(flag, parser=_picture, metavar="FILE", help=help)


_FORMULA = 'An exploration function of t, n, T and K: "log(t/n)", "c*log(t); c=0.5" or tuned.json.'

Arms = Annotated[
    str,
    typer.Option(
        "--arms",
        metavar="ARMS",
        help='bernoulli:0.9,0.8, "gaussian:0,1; variance=4", rewards.csv or my_file.py:name. '
        "See `klx list`.",
    ),
]
Policies = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="POLICY",
        help="A name from `klx list`, NAME:SETTING=VALUE, or my_file.py:name. May be repeated.",
    ),
]
Formulas = Annotated[
    list[str] | None,
    typer.Option("--g", metavar="FORMULA", help=f"{_FORMULA} Each adds a kl-UCB policy."),
]
Indices = Annotated[
    list[str] | None,
    typer.Option(
        "--index",
        metavar="FORMULA",
        help='An index of mean, variance, best_mean, n, t, T and K: "mean + c*sqrt(log(t)/n); c=1" '
        "or tuned.json. Each adds the policy that pulls the arm with the largest.",
    ),
]
Family = Annotated[
    str | None,
    typer.Option(
        "--family", metavar="FAMILY", help="Whose kl the policies use. By default, the arms' own."
    ),
]
Horizon = Annotated[int, number("--horizon", "Rounds in a run.")]
Runs = Annotated[int, number("--runs", "Independent runs.")]
Seed = Annotated[int, number("--seed", "The key is jax.random.key(N).")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone, for scripts.")]
Plot = Annotated[Path | None, picture("--plot", "Draw the result: a .png, .pdf or .svg file.")]
Engine = Annotated[
    str | None,
    typer.Option(
        "--engine",
        metavar="ENGINE",
        help="auto (the default, which leaps at long horizons), rounds, thinning, leaps or exact; "
        "or, to choose how rounds are played, plain, one-solve or strides.",
    ),
]
Out = Annotated[Path | None, output("--out", "Save the result as netCDF.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a different result that is already at --out.")
]


def real(text: str, flag: str) -> float:
    """Read a number, which may be written as arithmetic."""
    from klx.specs import syntax

    return syntax.real(text, flag)


def arms_of(text: str) -> "klx.arms.Arms | klx.environments.Environment":
    """Return the arms that --arms names."""
    from klx.specs.recipes import Reader

    return Reader().arms(text).build({})


def key_of(seed: int) -> "jax.Array":
    """Return the key that --seed stands for."""
    from klx import _random
    from klx._checks import whole_number

    return _random.key_of(whole_number(seed, "the seed", 0, 2**32 - 1))


def require_distinct(*paths: Path | None) -> None:
    """Refuse a command that names one file twice, since one use would destroy the other."""
    named = [os.path.realpath(path) for path in paths if path is not None]
    for path in named:
        if named.count(path) > 1:
            raise InputError(f"{path!r} is named twice: give each output a file of its own")
