"""What text can name: all that klx's packages export, and the names in a user's Python file."""

import contextlib
import dataclasses
import functools
import inspect
import re
import runpy
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, UnionType
from typing import Any

import numpy as np

import klx
from klx import contrib
from klx._checks import quote, unknown
from klx._errors import InputError
from klx._runtime.kept import process
from klx.exploration.calling import Exploration
from klx.families import Family

Factory = Callable[..., Any]
# What a parameter takes if it has no annotation, and its default does not show it.
_CONVENTIONS = {"g": Exploration, "family": Family}
# Policies that take rewards in any range, though they have no family.
NEVER_RESCALED = (contrib.lb_sda, contrib.rb_sda, contrib.m_cvts)
# A file with `from __future__ import annotations` has these as text.
_SPELT_OUT = {kind.__name__: kind for kind in (bool, int, float, str)}


def settings_of(factory: Factory) -> dict[str, inspect.Parameter]:
    """Return the parameters that can be given by name."""
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def required_by(factory: Factory) -> list[str]:
    """Return the names of the parameters that have no default."""
    return [name for name, p in settings_of(factory).items() if p.default is p.empty]


def types_of(parameter: inspect.Parameter) -> list[object]:
    """Return the types that a parameter takes, by its annotation or else by its default."""
    hint = parameter.annotation
    if isinstance(hint, str):
        hint = _SPELT_OUT.get(hint, Any)
    if hint in (parameter.empty, Any):
        shown = [kind for kind in _SPELT_OUT.values() if type(parameter.default) is kind]
        return [_CONVENTIONS[parameter.name]] if parameter.name in _CONVENTIONS else [*shown]
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    return [x for x in (typing.get_args(hint) if is_union else [hint]) if x is not type(None)]


def _exported(package: ModuleType, wanted: Callable[[Factory], bool]) -> dict[str, Factory]:
    return {
        re.sub(r"_|(?<=[a-z])(?=[A-Z])", "-", name).lower(): getattr(package, name)
        for name in package.__all__
        if wanted(getattr(package, name))
    }


def _is_built_from_numbers(item: Factory) -> bool:
    if not inspect.isclass(item) or not dataclasses.is_dataclass(item):
        return False
    hints = [hint for parameter in settings_of(item).values() for hint in types_of(parameter)]
    return Callable not in map(typing.get_origin, hints)


def policies() -> dict[str, Factory]:
    def is_policy(item: Factory) -> bool:
        return inspect.isfunction(item) and not required_by(item)

    return _exported(klx.policies, is_policy) | _exported(contrib, is_policy)


def methods() -> dict[str, Factory]:
    return dict(klx.identification.METHODS)


def families() -> dict[str, Factory]:
    return _exported(klx.families, _is_built_from_numbers)


def arms() -> dict[str, Factory]:
    return _exported(klx.arms, _is_built_from_numbers) | {"rank-one": contrib.rank_one}


def table_settings() -> list[str]:
    """Return the settings that may follow the name of a file of rewards."""
    return list(settings_of(klx.arms.from_table))[1:]


def family_as_text(family: Family) -> str:
    """Write a family as `--family` takes it. A number that differs between arms is left out."""
    names = {kind: name for name, kind in families().items()}
    if type(family) not in names:
        return type(family).__name__
    numbers = [f"{key}={x:g}" for key, x in vars(family).items() if np.ndim(x) == 0]
    return ":".join([names[type(family)], *numbers])


def from_file(path: Path, name: str) -> object:
    """Run a user's Python file, and return what it calls `name`."""
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}")
    process.folder = None
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    with _errors_located_in(path, klx.PrecisionError):
        defined = runpy.run_path(str(path), run_name="klx_user_file")
    if name not in defined:
        raise unknown(f"name in {path}", name, [key for key in defined if not key.startswith("_")])
    return defined[name]


def as_factory(source: object, kinds: tuple[type, ...], rule: str, path: Path | None) -> Factory:
    """Return a function that makes a user's object, and refuses one that is of none of the kinds.

    `source` is the object, or its class, or a function that returns it. `path` is its file.
    """
    if isinstance(source, kinds) and not inspect.isclass(source):
        return lambda: source
    if not callable(source):
        raise InputError(f"{rule}, or a function that returns one, not {quote(source)}")

    @functools.wraps(source, updated=())
    def make(**given: object) -> object:
        given = {key: np.array(x) if isinstance(x, list) else x for key, x in given.items()}
        with _errors_located_in(path, InputError) if path else contextlib.nullcontext():
            made = source(**given)
        if not isinstance(made, kinds) or inspect.isclass(made):
            raise InputError(f"{rule}, but the function returned {quote(made)}")
        return made

    return make


@contextlib.contextmanager
def _errors_located_in(path: Path, passed: type[Exception]) -> Iterator[None]:
    """Turn an error in a user's file, unless `passed`, into one line that says where it arose."""
    try:
        yield
    except passed:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InputError(f"{path}{''.join(lines[-1:])}: {cause}") from error
