"""The one block driver: cut runs into blocks, and spread them over cores and devices."""

import contextlib
import functools
import itertools
import math
import queue
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import SingleDeviceSharding
from jax.stages import Compiled

from klx._checks import is_traced, library_for
from klx._estimate import Estimate
from klx._runtime.dispatch import Effort, on_host, strongly_typed, structure
from klx._runtime.programs import Program, effort_for
from klx._runtime.threads import Memo, cores, in_threads

# Runs in flight on one accelerator.
ACCELERATOR_LANES = 2**18
# Whole vectors, so that no run falls into a scalar remainder loop, which may round differently.
VECTOR = 32

_Shared = TypeVar("_Shared")
_Rows = TypeVar("_Rows")
_Value = TypeVar("_Value")
Progress = Callable[[int, int], None]


def lanes_for(arms: int, platform: str | None = None, room: int = 0) -> int:
    """How many runs to play side by side: enough to fill an accelerator, or a core's cache.

    They are fewer if each needs `room` for many numbers, as in a window or a delay.
    """
    is_cpu = (platform or jax.default_backend()) == "cpu"
    lanes = max(128, min(2048, 25600 // arms)) if is_cpu else ACCELERATOR_LANES
    return min(lanes, max(2 ** (23 if is_cpu else 29) // max(room, 1), VECTOR))


def side_by_side(runs: int, arms: int, platform: str | None = None) -> int:
    """How many jobs of so many runs to play in one call."""
    platform = platform or jax.default_backend()
    # On a CPU, a job that is half as wide as it could be runs faster alone than in a pair.
    return max(lanes_for(arms, platform) // (runs * (2 if platform == "cpu" else 1)), 1)


def over_jobs(one_job: Callable[..., _Value], jobs: tuple[object, ...]) -> _Value:
    """Apply a function to jobs whose arguments are stacked on a first axis."""
    if len(jax.tree.leaves(jobs)[0]) > 1:
        return jax.vmap(one_job)(*jobs)
    # Without `vmap`, the job's numbers stay scalars and the engine's branches stay branches.
    result = one_job(*jax.tree.map(lambda leaf: leaf[0], jobs))
    return jax.tree.map(lambda leaf: leaf[None], result)


def even_width(runs: int, most: int, shares: int = 1, step: int = VECTOR) -> int:
    """A multiple of `step`, up to `most`, that cuts runs into a multiple of `shares` blocks."""
    if runs < min(step, VECTOR):
        return 2 ** (runs - 1).bit_length()
    blocks = shares * math.ceil(runs / (max(most // step, 1) * step * shares))
    return step * math.ceil(runs / (blocks * step))


def workers_and_threads(platform: str, devices: int) -> tuple[int, int]:
    """How many cores or accelerators there are to play on, and how many calls to make at once."""
    # Of an accelerator's two threads, one prepares a block while the other's is played.
    return (max(cores(), devices),) * 2 if platform == "cpu" else (devices, 2 * devices)


class DevicePool:
    """Devices, as so many threads share them. Each program is compiled once for each device."""

    def __init__(self, devices: list[jax.Device], threads: int) -> None:
        self.places = list(map(SingleDeviceSharding, devices))
        self._programs, self._free = Memo(), queue.SimpleQueue[SingleDeviceSharding]()
        for place in itertools.islice(itertools.cycle(self.places), threads):
            self._free.put(place)

    @contextlib.contextmanager
    def a_free_device(self) -> Iterator[SingleDeviceSharding]:
        place = self._free.get()
        try:
            yield place
        finally:
            self._free.put(place)

    def program(
        self, function: Program, arguments: tuple[object, ...], place: SingleDeviceSharding
    ) -> Compiled:
        """The compiled function. Left to `jit`, threads that met it together would each compile."""
        devices: set[Any] = place.device_set

        def compiled() -> Compiled:
            jitted = function.jitted(next(iter(devices)).platform)
            return function.kept(arguments) or jitted.lower(*arguments).compile()

        return self._programs.get((function, structure(arguments), place), compiled)


def over_blocks(
    play: Callable[[range], _Value],
    runs: int,
    width: int,
    threads: int,
    progress: Progress | None = None,
) -> _Value:
    """Call `play` on each block of `range(runs)`, and join its arrays on their first axis.

    With no threads, the caller plays the blocks itself.
    """
    blocks = [range(first, min(first + width, runs)) for first in range(0, runs, width)]
    parts, played = [], in_threads(play, blocks, threads) if threads else map(play, blocks)
    for block, part in zip(blocks, played, strict=True):
        parts.append(part)
        if progress:
            progress(block.stop, runs)
    return jax.tree.map(lambda *leaves: library_for(leaves).concatenate(leaves), *parts)


def over_runs(
    function: Callable[[_Shared, _Rows], _Value],
    shared: _Shared,
    rows: _Rows,
    most: int,
    step: int = VECTOR,
    progress: Progress | None = None,
    summed: bool = False,
    brief: bool = False,
    work: float = math.inf,
) -> _Value:
    """`function(shared, rows)`, in blocks of at most `most` rows; each array has a row for a run.

    From the host the blocks go to every core and device. Under `jit` or `vmap` they are played in
    turn. The last block is filled up with copies of the last row. Work that is `brief` would be
    done before threads had started, so it gets none. `work` is that of the whole job, of which
    this call may be a part, as `effort_for` counts it.
    """
    runs = len(jax.tree.leaves(rows)[0])
    if not on_host((shared, rows)) or jax.config.values["jax_disable_jit"]:
        return _program(function, summed, even_width(runs, most, 1, step))(shared, rows, runs)
    chosen = jax.default_device.value
    devices = list(jnp.zeros(()).devices()) if chosen else jax.local_devices()
    workers, threads = workers_and_threads(devices[0].platform, len(devices))
    width, pool = even_width(runs, most, workers, step), DevicePool(devices, threads)
    program = _program(function, summed, width, effort_for(work))
    shared, rows = jax.tree.map(strongly_typed, shared), jax.device_get(rows)

    def arguments(block: range, place: SingleDeviceSharding) -> tuple[object, ...]:
        places = np.minimum(block.start + np.arange(width), runs - 1)
        own = jax.device_put(shared, place) if len(devices) > 1 or chosen else shared
        return own, jax.tree.map(lambda leaf: leaf[places], rows), np.int32(len(block))

    def play(block: range) -> _Value:
        with pool.a_free_device() as place:
            given = arguments(block, place)
            results = (program if brief else pool.program(program, given, place))(*given)
        return jax.tree.map(lambda x: (x if is_traced(x) else np.asarray(x))[: len(block)], results)

    if not brief and not program.kept(first := arguments(range(1), pool.places[0])):
        traced = program.jitted(devices[0].platform).trace(*first).jaxpr
        # A user's function may close over a tracer, which JAX then adds to the program's inputs.
        brief = len(traced.in_avals) > len(jax.tree.leaves(first)) or is_traced(traced.consts)
    if not brief:
        pool.program(program, first, pool.places[0])  # in this thread, and so with its settings
    return jax.device_put(over_blocks(play, runs, width, 0 if brief else threads, progress))


def mean_over_runs(
    function: Callable[[_Shared, _Rows], Array], shared: _Shared, rows: _Rows, most: int
) -> Estimate:
    """The mean of the vectors that `over_runs` would give, which are summed a block at a time."""
    total, squares = over_runs(function, shared, rows, most, summed=True).sum(0)
    return Estimate.of_sums(total, squares, len(jax.tree.leaves(rows)[0]))


def _map(
    function: Callable[[_Shared, _Rows], Array],
    summed: bool,
    width: int,
    shared: _Shared,
    rows: _Rows,
    count: Array,
) -> Array:
    """The results of all the rows; or, for each block, two sums over the first `count` of them."""
    size = len(jax.tree.leaves(rows)[0])

    def play(places: Array) -> Array:
        results = function(shared, jax.tree.map(lambda x: x[jnp.minimum(places, size - 1)], rows))
        if not summed:
            return results
        counted = jnp.where((places < count)[:, None], results, 0)
        return jnp.stack([counted.sum(0), (counted**2).sum(0)])[None]

    blocks = lax.map(play, jnp.arange(math.ceil(size / width) * width).reshape(-1, width))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], blocks)


@functools.cache
def _program(
    function: Callable[..., Any], summed: bool, width: int, effort: Effort = Effort.FULL
) -> Program:
    return Program(functools.partial(_map, function, summed, width), effort)
