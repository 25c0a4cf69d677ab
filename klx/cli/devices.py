"""`klx devices`: what JAX sees, and what it is missing."""

import os
import shutil
import subprocess
from typing import Annotated

import typer

from klx.cli import terminal

# The driver and the compute capability that JAX's builds need, by its installation guide.
_CUDA_NEEDS = {13: ((580,), (7, 5)), 12: ((525,), (5, 2))}


def devices(
    check: Annotated[
        bool, typer.Option("--check", help="Test klx's numbers on JAX's device, and time it.")
    ] = False,
) -> None:
    """Say which devices JAX can use, and what to install for a GPU that it cannot.

    With --check it takes about a minute, and exits with 1 if a number is wrong.
    """
    import jax

    from klx._runtime.threads import cores

    try:
        found = jax.devices()
    except RuntimeError as error:
        found = []
        terminal.say(f"JAX cannot start: {' '.join(str(error).split())}")
    terminal.say(f"jax {jax.__version__}, {jax.dtypes.canonicalize_dtype(float).name}")
    for device in found:
        memory = (device.memory_stats() or {}).get("bytes_limit")
        size = f"{memory / 2**30:.0f} GiB" if memory else f"{cores()} cores"
        terminal.say(f"{device.platform}:{device.id}  {device.device_kind}, {size}")
    if not any(device.platform == "gpu" for device in found):
        for line in _advice():
            terminal.say(line)
    if check and not (found and _is_right()):
        raise typer.Exit(1)


def _is_right() -> bool:
    from klx.checks import checkup

    wrong = 0
    for finding in checkup.findings():
        wrong += not finding.ok
        terminal.say(f"{'ok   ' if finding.ok else 'WRONG'}  {finding.text}")
    for name, speed in checkup.speeds():
        terminal.say(f"speed  {name}: {speed / 1e6:,.1f} million rounds a second")
    terminal.say(f"Do not trust klx here: {wrong} wrong." if wrong else "klx is right here.")
    return not wrong


def _advice() -> list[str]:
    """Ask NVIDIA's driver for cards that JAX has not found."""
    if not shutil.which("nvidia-smi"):
        return ["Found no NVIDIA driver, and so no GPU."]
    try:
        driver, name = _least("driver_version")
        # An older driver cannot say, and has to be updated in any case.
        capability = _least("compute_cap")[0] if driver >= (525,) else None
    except (OSError, subprocess.SubprocessError, ValueError):
        return ["nvidia-smi is installed but lists no GPU: run it to see why."]
    lines = [f"This machine has a GPU ({name}, driver {driver[0]}) that JAX does not use."]
    for variable in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        if variable in os.environ:
            lines.append(f"{variable}={os.environ[variable]} may hide it: unset that.")
    if capability is None:
        return [*lines, "Update the driver to 525 or later, then run `klx devices` again."]
    for cuda, (least_driver, least_capability) in _CUDA_NEEDS.items():
        if driver >= least_driver and capability >= least_capability:
            return [*lines, f'To use it: pip install "jax[cuda{cuda}]"']
    return [*lines, "JAX needs a card of compute capability 5.2 or more, and this one is older."]


def _least(field: str) -> tuple[tuple[int, ...], str]:
    """Return the lowest version that nvidia-smi gives for a field, and the name of that card."""
    query = ["nvidia-smi", f"--query-gpu=name,{field}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    cards = (line.rsplit(",", 1) for line in answer.stdout.strip().splitlines())
    return min((tuple(map(int, version.split("."))), name) for name, version in cards)
