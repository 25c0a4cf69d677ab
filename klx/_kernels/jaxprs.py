"""Run a traced function step by step, with another meaning for each step."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

_Value = TypeVar("_Value")
# The steps whose arguments may be single numbers beside arrays.
_BROADCASTING = {"add", "sub", "mul", "div", "rem", "pow", "max", "min", "and", "or", "select_n"}
_BROADCASTING |= {"lt", "le", "gt", "ge", "eq", "ne", "clamp"}


def interpret(
    program: ClosedJaxpr,
    values: Sequence[_Value | Array],
    is_special: Callable[[object], bool],
    step: Callable[[JaxprEqn, list[_Value | Array]], Sequence[_Value | Array] | None],
) -> list[_Value | Array]:
    """Run a program. A step with a special argument is done by `step`, and any other as usual.

    A step that calls another function is entered, if `step` returns None for it.
    """
    jaxpr = program.jaxpr
    known: dict[object, _Value | Array] = dict(zip(jaxpr.constvars, program.consts, strict=True))
    known.update(zip(jaxpr.invars, values, strict=True))

    def read(variables: Sequence[object]) -> list[_Value | Array]:
        return [x.val if isinstance(x, Literal) else known[x] for x in variables]

    for equation in jaxpr.eqns:
        given, params, results = read(equation.invars), equation.params, None
        if "call_jaxpr" not in params:
            results = (
                step(equation, given) if any(map(is_special, given)) else bind(equation, *given)
            )
        if results is None:
            inner = params.get("call_jaxpr") or params.get("call") or params["jaxpr"]
            results = interpret(inner, given, is_special, step)
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def bind(equation: JaxprEqn, *arguments: object) -> list[Array]:
    """Do a step as usual, and list its results."""
    results = equation.primitive.bind(*arguments, **equation.params)
    return results if equation.primitive.multiple_results else [results]


class _InLanes(NamedTuple):
    array: Array


def vmap_last(function: Callable[..., _Value], *axes: int | None) -> Callable[..., _Value]:
    """`jax.vmap(function, axes, -1)` for axes of -1 or None, with the lanes last at every step.

    It does for a whole function, a user's too, what `lanes_last` does for one operation.
    """

    def mapped(*arguments: object) -> _Value:
        leaves, structure = jax.tree.flatten(arguments)
        flags = [axis for x, axis in zip(arguments, axes, strict=True) for _ in jax.tree.leaves(x)]
        values = [_InLanes(x) if flag else x for x, flag in zip(leaves, flags, strict=True)]
        lanes = jnp.shape(leaves[flags.index(-1)])[-1]

        def with_lanes(x: _InLanes | Array, shape: tuple[int, ...]) -> Array:
            array = x.array if isinstance(x, _InLanes) else jnp.expand_dims(x, -1)
            return jnp.broadcast_to(array, (*shape, lanes))

        def step(equation: JaxprEqn, given: list[_InLanes | Array]) -> list[_InLanes] | None:
            if equation.primitive.name == "jit":
                return None
            if equation.primitive.name in _BROADCASTING:
                shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
                return [_InLanes(*bind(equation, *(with_lanes(x, shape) for x in given)))]
            own = tuple(-1 if isinstance(x, _InLanes) else None for x in given)
            arrays = (x.array if isinstance(x, _InLanes) else x for x in given)
            return list(
                map(_InLanes, jax.vmap(functools.partial(bind, equation), own, -1)(*arrays))
            )

        first = (x.array[..., 0] if isinstance(x, _InLanes) else x for x in values)
        program, shapes = jax.make_jaxpr(function, return_shape=True)(
            *jax.tree.unflatten(structure, first)
        )
        results = interpret(program, values, lambda x: isinstance(x, _InLanes), step)
        made = (with_lanes(x, y.shape) for x, y in zip(results, program.out_avals, strict=True))  # type: ignore[attr-defined]
        return jax.tree.unflatten(jax.tree.structure(shapes), made)

    return mapped
