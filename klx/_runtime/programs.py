"""Programs that the host calls: how hard they are optimised, and how the command keeps them.

JAX's own cache finds a program by its lowered text, so each process must trace and lower it again.
A program whose parts are all klx's own is found here by their names, which takes no tracing.
"""

import contextlib
import functools
import io
import os
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import jaxlib.xla_client
import numpy as np
import scipy
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Wrapped

from klx._runtime.dispatch import Effort, compiler_options, default_platform, on_host
from klx._runtime.kept import Folder, process
from klx._runtime.threads import Memo

_Value = TypeVar("_Value")
# The packages whose source or version is part of a key.
_KNOWN = {"klx", "jax", "jaxlib", "numpy", "builtins", "functools", "operator", "_operator"}
# Rounds, times the numbers that a run keeps, which a quickly compiled program plays in under half
# the time that it saves.
_SMALL_JOB = 10**8


def effort_for(work: float) -> Effort:
    """Choose how to compile a loop whose rounds, times the numbers that a run keeps, are `work`."""
    return Effort.QUICK if process.is_command and work < _SMALL_JOB else Effort.FULL


class Program(Generic[_Value]):
    """A function under `jit`, with klx's compiler options wherever JAX allows any."""

    def __init__(self, function: Callable[..., _Value], effort: Effort = Effort.FULL) -> None:
        self.function, self.effort = function, effort
        self._jitted, self._kept = Memo(), Memo(64)

    def __call__(self, *arguments: object) -> _Value:
        if not on_host(arguments) or jax.config.values["jax_disable_jit"]:
            return self.jitted()(*arguments)
        return (self.kept(arguments) or self.jitted(default_platform()))(*arguments)

    def jitted(self, platform: str = "") -> Wrapped:
        """Return the function under `jit`. Inside another `jit`, no platform may be named."""
        options = compiler_options(platform, self.effort)
        return self._jitted.get(platform, lambda: jax.jit(self.function, compiler_options=options))

    def kept(self, arguments: tuple[object, ...]) -> Compiled | None:
        """Load the program, or else compile and keep it. Return None if it cannot be kept."""
        folder, form = process.folder, jax.tree.structure((arguments, {}))
        if not folder or [device.platform for device in jax.devices()] != ["cpu"]:
            return None
        kinds = map(jax.typeof, jax.tree.leaves(arguments))
        shapes = [(kind.shape, str(kind.dtype), kind.weak_type) for kind in kinds]
        try:
            key = _key(self.function, self.effort, form, shapes)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        return self._kept.get((key, form), lambda: self._load_or_compile(folder, key, arguments))

    def _load_or_compile(self, folder: Folder, key: bytes, given: tuple[object, ...]) -> Compiled:
        # The folder is trusted, as JAX's cache in it is: both hold machine code.
        with contextlib.suppress(Exception):
            code, results = pickle.loads(folder.read(key))
            return deserialize_and_load(code, jax.tree.structure((given, {})), results)

        def function(*arguments: object) -> _Value:
            return self.function(*arguments)

        # A program that came from JAX's cache is serialised without its machine code (jax 0.10.2).
        # So this one gets a name that is not there, and is not put there.
        function.__name__ = f"kept_{uuid.uuid4().hex}"
        options = compiler_options("cpu", self.effort)
        lowered = jax.jit(function, compiler_options=options).lower(*given)
        with persistent_cache_min_compile_time_secs(float("inf")):
            compiled = lowered.compile()
        with contextlib.suppress(ValueError, NotImplementedError, pickle.PicklingError):
            code, _, results = serialize(compiled)
            folder.write(key, pickle.dumps((code, results)))
        return compiled


def small_program(function: Callable[..., _Value]) -> Callable[..., _Value]:
    """Do what `jax.jit` does, for a function that a command calls a few times on a few numbers."""
    return Program(function, Effort.QUICK) if process.is_command else jax.jit(function)


def _key(*parts: object) -> bytes:
    """Describe these parts and all else that decides a program, but for klx's source; or raise."""
    settings = repr(sorted(jax.config.values.items())), os.environ.get("XLA_FLAGS")
    pickler = _ByName(file := io.BytesIO())
    # Without its memo, pickle writes equal objects alike, whether or not they are one object.
    pickler.fast = True
    pickler.dump((parts, settings, _machine()))
    return file.getvalue()


@functools.cache
def _machine() -> tuple[object, ...]:
    """Return the versions of the libraries, and the fingerprint of the processor that JAX uses."""
    processor = jaxlib.xla_client.get_topology_for_devices(jax.devices()).fingerprint()
    return processor, sys.version, *(x.__version__ for x in (jax, jax.lib, np, scipy))


class _ByName(pickle.Pickler):
    """Refuses a class or a function whose code its name does not fix."""

    def persistent_id(self, part: Any) -> object:
        if type(part) in (set, frozenset):
            return sorted(map(_key, part))
        if type(part) is functools.partial:
            return part.func, part.args, part.keywords
        if not isinstance(part, type | types.FunctionType):
            return None
        if part.__module__.partition(".")[0] not in _KNOWN:
            raise pickle.PicklingError(part)
        # Pickle itself refuses a closure, and any function that is not what its name refers to.
        named = vars(sys.modules[part.__module__]).get(part.__qualname__)
        is_decorated = isinstance(named, Program) and named.function is part
        return f"{part.__module__}.{part.__qualname__}" if is_decorated else None
