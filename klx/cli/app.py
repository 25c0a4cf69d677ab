"""The commands of `klx`, and the one place where errors become a line and an exit status."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

import klx
from klx._errors import InputError
from klx.cli import cache
from klx.cli.compare import compare
from klx.cli.devices import devices, require_devices
from klx.cli.figures import figures
from klx.cli.listing import listing
from klx.cli.mdp import mdp
from klx.cli.questions import identify, run, tail
from klx.cli.sensitivity import sensitivity
from klx.cli.show import show
from klx.cli.sweep import sweep
from klx.cli.terminal import harden_streams, note
from klx.cli.tune import tune, worst_case

_BAD_INPUT = 2

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(compare)
app.command()(run)
app.command()(sweep)
app.command()(show)
app.command()(identify)
app.command()(tail)
app.command()(figures)
app.command()(sensitivity)
app.command()(tune)
app.command("worst-case")(worst_case)
app.command()(mdp)
app.command("list")(listing)
app.command()(devices)


@app.callback(invoke_without_command=True)
def _klx(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print klx's version.")] = False,
) -> None:
    """Type an exploration function, get its regret: KL-UCB bandits in JAX.

    \b
    Examples:
      klx compare --g "0.6*log+(T/(K*n))" --versus kl-ucb++ --out report
      klx run --arms bernoulli:0.9,0.8 --policy kl-ucb --g "0.5*log(t/n)"
      klx run --arms poisson:3,2,1 --policy imed --policy thompson --plot regret.png
      klx sweep experiments/c-log-t.toml --out results.nc
      klx show results.nc
    """
    if version:
        print(f"klx {klx.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"klx: {record.getMessage()}")


@contextlib.contextmanager
def _notes_as_lines() -> Iterator[None]:
    """Print the library's warnings and its log as plain lines."""

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        note(f"klx: warning: {message}")

    log, handler = logging.getLogger("klx"), _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield
    finally:
        log.removeHandler(handler)


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        return app(list(arguments), prog_name="klx", standalone_mode=False) or 0
    except (AssertionError, RuntimeError):
        # JAX starts at its first use, which may be anywhere. If it cannot, that is the cause.
        require_devices()
        raise


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        with _notes_as_lines():
            return _dispatch(arguments)
    except typer.TyperException as error:
        note(f"klx: {error.format_message()}")
        return error.exit_code
    except InputError as error:
        note(f"klx: {error}")
        return _BAD_INPUT
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        note(f"klx: {where}{error.strerror or error}")
        return 1
    except MemoryError:
        note("klx: out of memory: ask for fewer runs, cells or arms")
        return 1


def execute_and_exit() -> None:
    """Run this process's command line."""
    harden_streams()
    cache.turn_on()
    status = execute(sys.argv[1:])
    if status not in (0, _BAD_INPUT):
        # An orderly exit would wait for compiled loops, which cannot be interrupted, and for the
        # other processes of a cluster.
        os._exit(status)
    sys.exit(status)
