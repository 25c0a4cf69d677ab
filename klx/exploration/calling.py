"""Call any exploration function, and learn what it depends on."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx.exploration.formulas import Formula
from klx.exploration.parser import VARIABLES

Exploration = Callable[..., ArrayLike]
_Result = TypeVar("_Result")


def named_parameters(
    function: Callable[..., object], known: Collection[str] = VARIABLES, what: str = "g"
) -> list[str]:
    """Return the known names that a function takes; raise if it needs any other argument."""
    parameters = inspect.signature(function).parameters.values()
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    by_name = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = [name for name in known if takes_any or name in by_name]
    for p in parameters:
        if p.name not in set(by_name).intersection(known) and not _may_omit(p, names):
            *others, last = known
            raise InputError(
                f"{what} is given {', '.join(others)} and {last} by name, so nothing is given to "
                f"its parameter {p.name!r}: rename that, or give it a default"
            )
    return names


def _may_omit(parameter: inspect.Parameter, names: list[str]) -> bool:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return bool(names)
    return parameter.default is not parameter.empty or parameter.kind is parameter.VAR_KEYWORD


def call_by_name(
    function: Callable[..., _Result], values: Mapping[str, object], what: str
) -> _Result:
    """Call a function with those of `values` that its parameters name."""
    return function(**{name: values[name] for name in named_parameters(function, values, what)})


def _call(g: Exploration, *variables: Array) -> Array:
    value = call_by_name(g, dict(zip(VARIABLES, variables, strict=True)), "g")
    if shape := jnp.shape(value):
        raise InputError(f"g must give one number, not shape {shape}: vmap over the rest")
    return jnp.asarray(value, variables[0].dtype)


def reads_all_arms(g: object) -> TypeGuard[Formula]:
    """Say whether g needs the pulls of all the arms."""
    return isinstance(g, Formula) and g.tree.has_sum


def of_one_arm(g: Exploration) -> Exploration:
    """Return g; or, if it reads all the arms, its value when the others have equal pulls."""
    return dataclasses.replace(g, tree=g.tree.with_even_rivals()) if reads_all_arms(g) else g


def evaluate(
    g: Exploration,
    t: ArrayLike,
    n: ArrayLike,
    T: ArrayLike,
    K: ArrayLike,
    pulls: ArrayLike | None = None,
) -> Array:
    """max(g, 0) at each entry of n, in n's shape. g itself only ever sees single floats.

    A policy gives `pulls`, those of all the arms, for a g that sums over them.
    """
    if reads_all_arms(g):
        g = functools.partial(g, pulls=pulls)
    t, T, K = broadcast_floats(t, T, K)
    n = jnp.asarray(n, t.dtype)
    values = jax.vmap(lambda n: _call(g, t, n, T, K))(n.ravel())
    return jnp.maximum(values, 0).reshape(n.shape)


def dependencies(g: Exploration) -> frozenset[str]:
    """Those of t, n, T and K that g may read. It is certain not to read the others."""
    program = jax.make_jaxpr(lambda *variables: _call(g, *variables))(*np.ones(4)).jaxpr
    read = [value for step in program.eqns for value in step.invars] + list(program.outvars)
    inputs = zip(VARIABLES, program.invars, strict=True)
    return frozenset(name for name, variable in inputs if any(variable is v for v in read))
