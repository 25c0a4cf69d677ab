"""Calling JAX from the host: where a function runs, and how it is compiled."""

import enum
import os
from collections.abc import Callable, Hashable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from klx._checks import is_traced, no_gradient
from klx._errors import InputError

_Tree = TypeVar("_Tree")
_Value = TypeVar("_Value")
_State = TypeVar("_State", bound=tuple)
_ARRAYS = np.ndarray | np.generic | jax.Array
COMMAND_BUFFER = "xla_gpu_enable_command_buffer"
_CHEAPLY: dict[str, str | int] = {"xla_cpu_parallel_codegen_split_count": 1}
# The older emitters compile twice as fast, and jax 0.11 has dropped them.
if jax.__version_info__ < (0, 11):
    _CHEAPLY["xla_cpu_use_fusion_emitters"] = False


class Effort(enum.Enum):
    """How hard a program for a CPU is optimised. Each step down halves the time to compile it."""

    FULL = 3
    QUICK = 1  # It runs up to 4 times slower.
    LEAST = 0  # It runs up to 20 times slower.


def host_device(who: str) -> jax.Device:
    """The CPU, for work in float64 that the host drives: a TPU lacks it, and most GPUs are slow."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        raise InputError(
            f"{who} needs JAX's CPU device, which is switched off: add it, as in "
            "JAX_PLATFORMS=cuda,cpu"
        ) from None


def default_platform() -> str:
    """Return the platform on which JAX would now run, which `jax.default_device` may change."""
    chosen = jax.default_device.value or jax.default_backend()
    return chosen if isinstance(chosen, str) else chosen.platform


def compiler_options(platform: str, effort: Effort = Effort.FULL) -> dict[str, str | int] | None:
    """What a host-side driver gives `jax.jit`. Options cannot be set from inside another `jit`."""
    if platform == "gpu":
        # Else the host reads a loop's condition back after every step. The user's own flag wins.
        is_set = COMMAND_BUFFER in os.environ.get("XLA_FLAGS", "")
        return None if is_set else {COMMAND_BUFFER: "FUSION,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION"}
    if platform != "cpu":
        return None
    cheaply = _CHEAPLY | {"xla_backend_optimization_level": effort.value}
    # A block's operations take microseconds: shared between cores, they are slower than on one.
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        **({} if effort is Effort.FULL else cheaply),
    }


def on_host(arguments: object) -> bool:
    """Whether no transformation is at work, on these arguments or around the call."""
    # An operation on constants gives a tracer exactly when an outer `jit` is at work.
    return not is_traced((arguments, jax.device_put(np.False_)))


def require_host(name: str, arguments: object) -> None:
    """Refuse a call under a transformation; under `grad`, say where slopes are to be had."""
    if not on_host(arguments):
        no_gradient(list(filter(is_traced, jax.tree.leaves(arguments))))
        raise InputError(f"{name} runs on the host, not under jit or vmap: use a Python loop")


def strongly_typed(leaf: object) -> jax.Array | np.ndarray:
    if not isinstance(leaf, jax.Array):
        return np.asarray(leaf)  # `jnp.asarray` would make a tracer of it inside `jax.grad`
    return lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf


def structure(tree: object) -> tuple[Hashable, ...]:
    """Return a key that is equal for the arguments that share a compiled program."""
    leaves, definition = jax.tree.flatten(tree)
    kinds = (x.dtype if isinstance(x, _ARRAYS) else type(x) for x in leaves)
    return definition, *zip(map(np.shape, leaves), kinds, strict=True)


def in_float64(tree: _Tree) -> _Tree:
    """The same numbers as NumPy arrays, with every float in float64."""
    arrays = jax.tree.map(np.asarray, tree)
    return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, arrays)


def for_each(
    function: Callable[..., _Value], rows: jax.Array | np.ndarray, together: int = 1
) -> _Value:
    """`lax.map`; but outside `jit` a plain loop, so that what `function` calls is compiled once."""
    if not on_host(()):
        return lax.map(function, rows, batch_size=together if together > 1 else None)
    return jax.tree.map(lambda *results: jnp.stack(results), *map(function, rows))


def until(step: Callable[[_State], _State], state: _State, inputs: object) -> _State:
    """Apply `step` until the state's first entry is true; on the host, in a plain loop."""
    if not on_host((state, inputs)):
        return lax.while_loop(lambda state: ~state[0], step, state)
    while not state[0]:
        state = step(state)
    return state
