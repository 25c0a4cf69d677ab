"""Pass values between the processes of a `jax.distributed` job. Alone, these do nothing."""

import os
import pickle
import re
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from klx._checks import quote
from klx._errors import InputError

_Value = TypeVar("_Value")
# On CPUs, XLA waits 30 minutes for the others, and one process's share of the chunks can take
# longer. Two weeks cost nothing: a process that has died is found by its missing heartbeat.
_TIMEOUT_FLAG = f"--xla_cpu_collective_timeout_seconds={14 * 86_400}"


def is_first() -> bool:
    """Say whether this is the process that reads and writes the files."""
    return jax.process_index() == 0


def from_all(value: _Value) -> list[_Value]:
    """Return every process's value, in the order of their ranks."""
    if jax.process_count() == 1:
        return [value]
    return [pickle.loads(row.tobytes()) for row in _send(multihost_utils.process_allgather, value)]


def from_first(work: Callable[[], _Value]) -> _Value:
    """Do `work` in the first process alone, and give all of them its value or its refusal."""
    if jax.process_count() == 1:
        return work()
    outcome: Any = None
    if is_first():
        try:
            outcome = work()
        except (InputError, OSError) as error:
            outcome = error
    outcome = pickle.loads(_send(multihost_utils.broadcast_one_to_all, outcome).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _send(collective: Callable[[np.ndarray], Any], value: Any) -> np.ndarray:
    data = pickle.dumps(value)
    # Padding to a power of two keeps the compilations few. `loads` stops at the pickle's end.
    bits = int(np.max(multihost_utils.process_allgather(np.int32(len(data).bit_length()))))
    words = np.frombuffer(data.ljust(2 ** max(bits, 2), b"\0"), np.int32)
    return np.ascontiguousarray(collective(words), np.int32)


def join(where: str) -> None:
    """Join the cluster that `auto` finds, or the one at `HOST:PORT,PROCESSES,RANK`."""
    # This service would take SIGTERM for itself, and leave the sweep to be killed unsaved.
    jax.config.update("jax_enable_preemption_service", False)
    _initialize(where)
    # XLA reads its flags as the devices start. Of two values the later holds, so the user's does.
    os.environ["XLA_FLAGS"] = f"{_TIMEOUT_FLAG} {os.environ.get('XLA_FLAGS', '')}"
    # The first exchange connects the processes, and waits only 30 s: have it while they keep step.
    from_all(None)


def _initialize(where: str) -> None:
    if where.strip().lower() == "auto":
        try:
            jax.distributed.initialize()
        except ValueError:
            raise InputError("found no SLURM or MPI job: give HOST:PORT,PROCESSES,RANK") from None
        return
    given = re.fullmatch(r"(([^,]+):\d{1,5}),(\d{1,6}),(\d{1,6})", where.replace(" ", ""))
    if not given or int(given[4]) >= int(given[3]):
        raise InputError(
            f"a cluster is auto or HOST:PORT,PROCESSES,RANK, ranks from 0, not {quote(where)}"
        )
    # Left alone, JAX listens on every interface, even for a cluster of one machine.
    is_local = given[2] in ("localhost", "127.0.0.1", "[::1]")
    jax.distributed.initialize(
        coordinator_address=given[1],
        num_processes=int(given[3]),
        process_id=int(given[4]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=given[1] if is_local else None,
    )
