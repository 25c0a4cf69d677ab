"""`klx devices`: what JAX sees, and whether klx is right on it."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from klx.cli import terminal

if TYPE_CHECKING:
    import jax

_TO_USE_A_GPU = (
    'No GPU is in use. For an NVIDIA card, pip install "jax[cuda13]"; or "jax[cuda12]" if the '
    "driver is older than 580, or the card is a V100 or older."
)


def devices(
    check: Annotated[
        bool, typer.Option("--check", help="Test klx's numbers on JAX's device, and time it.")
    ] = False,
) -> None:
    """Say which devices JAX can use, and what to install for a GPU.

    With --check it takes about a minute, and exits with 1 if a number is wrong.
    """
    import jax

    from klx._runtime.threads import cores

    found = require_devices()
    terminal.say(f"jax {jax.__version__}, {jax.dtypes.canonicalize_dtype(float).name}")
    for device in found:
        memory = (device.memory_stats() or {}).get("bytes_limit")
        size = f"{memory / 2**30:.0f} GiB" if memory else f"{cores()} cores"
        terminal.say(f"{device.platform}:{device.id}  {device.device_kind}, {size}")
    if found[0].platform == "cpu":
        terminal.say(_TO_USE_A_GPU)
        for variable in sorted({"JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"} & os.environ.keys()):
            terminal.say(f"{variable}={os.environ[variable]} is set, and may hide one.")
    if check and not _passes_checks():
        raise typer.Exit(1)


def require_devices() -> list["jax.Device"]:
    """Return JAX's devices, or raise an `OSError` of one line if JAX cannot start."""
    import jax

    try:
        return jax.devices()
    # JAX fails an assertion if it is asked only for CUDA on a machine with no card.
    except (AssertionError, RuntimeError) as error:
        if platforms := os.environ.get("JAX_PLATFORMS"):
            raise OSError(
                f"JAX finds no device for JAX_PLATFORMS={platforms}: unset it to use the CPU, "
                "and then `klx devices` says what to install"
            ) from error
        raise OSError(f"JAX cannot start: {' '.join(str(error).split())}") from error


def _passes_checks() -> bool:
    """Print each check and each speed, and say whether every check passed."""
    from klx.checks import checkup

    wrong = 0
    for finding in checkup.findings():
        wrong += not finding.ok
        terminal.say(f"{'ok   ' if finding.ok else 'WRONG'}  {finding.text}")
    for name, speed in checkup.speeds():
        terminal.say(f"speed  {name}: {speed / 1e6:,.1f} million rounds a second")
    terminal.say(f"Do not trust klx here: {wrong} wrong." if wrong else "klx is right here.")
    return not wrong
