"""Call any exploration function, and learn what it depends on."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx._pytree import pytree
from klx.exploration.formulas import Formula
from klx.exploration.parser import VARIABLES, parse

Exploration = Callable[..., ArrayLike]
_Result = TypeVar("_Result")
# The rewards that stand in for an arm's own, where a formula is sampled before any are drawn.
_TYPICAL = {"mean": parse("0.5"), "variance": parse("0.25"), "best_mean": parse("0.6")}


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


def formulas_in(g: object) -> list[Formula]:
    """Return g if it is a formula, and else those that it holds."""
    parts = jax.tree.leaves(g, lambda part: isinstance(part, Formula))
    return [part for part in parts if isinstance(part, Formula)]


def reads_data(g: object) -> bool:
    """Say whether g reads the rewards, the family or the other arms, and so is no g(t, n)."""
    return any(part._reads_data for part in formulas_in(g))


def _with_formulas(g: Exploration, change: Callable[[Formula], Exploration]) -> Exploration:
    """Change each formula in g that reads data."""

    def is_changed(part: object) -> bool:
        return isinstance(part, Formula) and part._reads_data

    return jax.tree.map(lambda x: change(x) if is_changed(x) else x, g, is_leaf=is_changed)


def of_one_arm(g: Exploration) -> Exploration:
    """Return g; or, if it reads data, its value for a fair coin among equal and better rivals."""

    def rewritten(part: Formula) -> Formula:
        names = {name: x for name, x in _TYPICAL.items() if name not in part.constants}
        return dataclasses.replace(part, tree=part.tree.rewritten(names))

    return _with_formulas(g, rewritten) if reads_data(g) else g


@pytree
class _WithData:
    """A formula with the data that it reads, to be called with the pulls of all the arms as n."""

    formula: Formula
    data: Mapping[str, object]

    def __call__(self, t: Array, n: Array, T: Array, K: Array) -> Array:
        return self.formula._at(self.data, t, n, T, K)


def with_data(g: Exploration, data_for: Callable[[Formula], Mapping[str, object]]) -> Exploration:
    """Give each formula in g the data that it reads."""
    return _with_formulas(g, lambda x: _WithData(x, data_for(x))) if reads_data(g) else g


def evaluate(g: Exploration, t: ArrayLike, n: ArrayLike, T: ArrayLike, K: ArrayLike) -> Array:
    """max(g, 0) at each entry of n, in n's shape. A g that reads no data sees single floats."""
    t, T, K = broadcast_floats(t, T, K)
    n = jnp.asarray(n, t.dtype)
    if reads_data(g):
        values = jnp.asarray(call_by_name(g, {"t": t, "n": n, "T": T, "K": K}, "g"), t.dtype)
        return jnp.broadcast_to(jnp.maximum(values, 0), n.shape)
    values = jax.vmap(lambda n: _call(g, t, n, T, K))(n.ravel())
    return jnp.maximum(values, 0).reshape(n.shape)


def dependencies(g: Exploration) -> frozenset[str]:
    """Those of t, n, T and K that g may read. It is certain not to read the others."""
    program = jax.make_jaxpr(lambda *variables: _call(g, *variables))(*np.ones(4)).jaxpr
    read = [value for step in program.eqns for value in step.invars] + list(program.outvars)
    inputs = zip(VARIABLES, program.invars, strict=True)
    return frozenset(name for name, variable in inputs if any(variable is v for v in read))
