"""Interval arithmetic on a traced JAX function: bounds on its values over a box of arguments.

Every value that the function computes in floating point lies inside the bounds, which may be wider
than the true range. If it may be NaN or divide by 0 in the box, both ends are NaN. A step whose
arguments are all plain arrays is simply computed, so it needs no rule.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from klx._kernels.jaxprs import bind, interpret
from klx._pytree import pytree, static

_Function = TypeVar("_Function", bound=Callable[..., object])
# How far a step's result is moved outwards, in roundings. A solver is less exact than one step.
_ROUNDINGS, _SOLVER_ROUNDINGS = 3, 16


class Interval(NamedTuple):
    """The least and the greatest value of each entry. For a flag, false is less than true."""

    low: Array
    high: Array


Value = Array | Interval
# The quotient of two of the arguments, where the caller knows it better than the rule would.
Quotient = tuple[Interval, Interval, Interval]


class _NoRuleError(Exception):
    """The function has a step that interval arithmetic cannot bound. The message names it."""


def enclose(
    function: Callable[..., Array], *arguments: object, quotient: Quotient | None = None
) -> Interval:
    """Bound a function of pytrees, any of whose leaves may be an `Interval`."""
    low, high = ends_of(_value_of(function, arguments, quotient))
    return Interval(*(jnp.where(low <= high, end, jnp.nan) for end in (low, high)))


def is_constant(function: Callable[..., Array], *arguments: object) -> bool:
    """Say whether a function's value is certain not to depend on the intervals among these."""
    return not isinstance(_value_of(function, arguments, None), Interval)


def missing_rule(function: Callable[..., Interval], *arguments: object) -> str:
    """Name the step for which a function that calls `enclose` finds no rule; or return ""."""
    return _missing_rule.eval_shape(function, *arguments).name


@pytree
class _Step:
    name: str = static()


@functools.partial(jax.jit, static_argnums=0)
def _missing_rule(function: Callable[..., Interval], *arguments: object) -> _Step:
    """The name is structure, so that JAX remembers it for arguments of the same kind."""
    try:
        function(*arguments)
    except _NoRuleError as error:
        return _Step(str(error))
    return _Step("")


def with_rule(name: str) -> Callable[[_Function], _Function]:
    """Name a function, to be put under `jit`, after the rule that bounds it as one step.

    "upper" rises with both of its last two arguments, "lower" rises with the first of them and
    falls with the second, and "kl" is 0 where they are equal and grows as they part.
    """

    def rename(function: _Function) -> _Function:
        function.__name__ = f"klx.{name}"  # which no function that a user defines can be called
        return function

    return rename


def ends_of(x: Value) -> Interval:
    return x if isinstance(x, Interval) else Interval(*[jnp.asarray(x)] * 2)


def _value_of(
    function: Callable[..., Array], arguments: tuple[object, ...], quotient: Quotient | None
) -> Value:
    leaves, structure = jax.tree.flatten(arguments, lambda x: isinstance(x, Interval))
    lows = [ends_of(leaf).low for leaf in leaves]
    program = jax.make_jaxpr(lambda x: function(*jax.tree.unflatten(structure, x)))(lows)
    return _run(program, leaves, quotient)[0]


def _run(program: ClosedJaxpr, values: Sequence[Value], quotient: Quotient | None) -> list[Value]:
    step = functools.partial(_step, quotient=quotient)
    return interpret(program, values, lambda x: isinstance(x, Interval), step)


def _step(step: JaxprEqn, values: list[Value], quotient: Quotient | None) -> list[Value] | None:
    name = step.primitive.name
    if name == "jit" and step.params["name"] in _RULES:
        name = step.params["name"]
    elif name in ("jit", "custom_vmap_call"):
        return None
    if name == "scan":
        return _scan(step, values)
    if name == "div" and quotient and values[0] is quotient[0] and values[1] is quotient[1]:
        return [quotient[2]]
    given, made = (jnp.dtype(x.aval.dtype) for x in (step.invars[-1], step.outvars[0]))  # type: ignore[attr-defined]
    if name == "convert_element_type" and given == made:
        return values
    if name not in _RULES:
        raise _NoRuleError(name)
    # Whole numbers wrap round and have no NaN, so they may only be compared, moved and converted.
    if made.kind != "f" and name not in (*_WHOLE, *(_LOGIC if made.kind == "b" else ())):
        raise _NoRuleError(f"{name} of whole numbers")
    bounds = _RULES[name](lambda *points: bind(step, *points)[0], *values)
    if name in _EXACT:
        return [bounds]
    share = jnp.finfo(made).eps * (_SOLVER_ROUNDINGS if name.startswith("klx.") else _ROUNDINGS)
    low, high = (
        end * jnp.where(end > 0, 1 + side * share, 1 - side * share).astype(made)
        for end, side in zip(bounds, (-1, 1), strict=True)
    )
    return [Interval(low, high)]


def _scan(step: JaxprEqn, values: list[Value]) -> list[Value]:
    params = step.params
    fixed, carried = params["num_consts"], params["num_carry"]

    def body(carry: list[Interval], rows: list[Value]) -> tuple[list[Interval], list[Value]]:
        results = _run(params["jaxpr"], [*values[:fixed], *carry, *rows], None)
        return list(map(ends_of, results[:carried])), results[carried:]

    first, rows = list(map(ends_of, values[fixed : fixed + carried])), values[fixed + carried :]
    options = {key: params[key] for key in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(body, first, rows, **options)
    return [*last, *stacked]


_Apply = Callable[..., Array]
_Rule = Callable[..., Interval]


def _hull(*values: Array) -> Interval:
    return Interval(functools.reduce(jnp.minimum, values), functools.reduce(jnp.maximum, values))


def _unless(unknown: Array, x: Interval) -> Interval:
    return Interval(jnp.where(unknown, jnp.nan, x.low), x.high)


def _is_unknown(x: Value) -> Array:
    return ~(x.low <= x.high) if isinstance(x, Interval) else jnp.isnan(x)


def _meets_zero(x: Interval) -> Array:
    return ~((x.low > 0) | (x.high < 0))


def _nearest_zero(x: Interval) -> Array:
    return jnp.minimum(jnp.maximum(x.low, 0), x.high)


def _monotone(*directions: int) -> _Rule:
    """The rule for a step that rises (1) or falls (-1) with each of its last arguments."""

    def rule(apply: _Apply, *values: Value) -> Interval:
        first, last = values[: -len(directions)], values[-len(directions) :]
        ends = [ends_of(x)[::direction] for x, direction in zip(last, directions, strict=True)]
        return Interval(*(apply(*_points(first), *corner) for corner in zip(*ends, strict=True)))

    return rule


def _points(values: Sequence[Value]) -> Sequence[Array]:
    if any(isinstance(x, Interval) for x in values):
        raise _NoRuleError("a look-up, or a family's constant, that depends on the data")
    return values  # type: ignore[return-value]


def _rising(apply: _Apply, *values: Value) -> Interval:
    return _monotone(*[1] * len(values))(apply, *values)


def _look_up(apply: _Apply, x: Interval, *places: Value) -> Interval:
    return Interval(*(apply(end, *_points(places)) for end in ends_of(x)))


def _unless_both_infinite(rule: _Rule) -> _Rule:
    """Only a range with both infinities can hide inf - inf or 0 × inf between its corners."""

    def careful(apply: _Apply, *values: Value) -> Interval:
        bounds = rule(apply, *values)
        return _unless((bounds.low == -math.inf) & (bounds.high == math.inf), bounds)

    return careful


def _corners(apply: _Apply, x: Value, y: Value) -> Interval:
    xs, ys = (z if isinstance(z, Interval) else [z] for z in (x, y))
    return _hull(*(apply(first, second) for first in xs for second in ys))


def _product(apply: _Apply, x: Value, y: Value) -> Interval:
    return _even(lambda z: apply(z, z), ends_of(x)) if x is y else _corners(apply, x, y)


def _quotient(apply: _Apply, x: Value, y: Value) -> Interval:
    x, y = ends_of(x), ends_of(y)
    least, most = jnp.where(y.low > 0, x.low, x.high), jnp.where(y.low > 0, x.high, x.low)
    low = apply(least, jnp.where(least >= 0, y.high, y.low))
    high = apply(most, jnp.where(most >= 0, y.low, y.high))
    is_infinite = (abs(least) + abs(most) == math.inf) & (abs(y.low) + abs(y.high) == math.inf)
    return _unless(_meets_zero(y) | _is_unknown(y) | is_infinite, Interval(low, high))


def _power(apply: _Apply, x: Value, y: Value) -> Interval:
    base, power = ends_of(x), ends_of(y)
    bounds = _hull(*_corners(apply, x, y), apply(_nearest_zero(base), power.low))
    # A negative base needs one whole exponent, and a negative exponent has a pole at 0.
    is_complex = (base.low < 0) & (power.low < power.high)
    return _unless(is_complex | ((power.low < 0) & _meets_zero(base)), bounds)


def _even(apply: _Apply, x: Interval) -> Interval:
    """The rule for a step that is monotone on each side of 0, and may have a pole there."""
    at_zero = apply(_nearest_zero(x))
    return _unless(_meets_zero(x) & jnp.isinf(at_zero), _hull(*map(apply, x), at_zero))


def _wave(crest: float) -> _Rule:
    """The rule for a sine or a cosine that is 1 at `crest`."""

    def rule(apply: _Apply, x: Interval) -> Interval:
        low, high = _hull(*map(apply, x))
        first, last = ((end - crest) / math.tau for end in x)
        rounding = 4 * jnp.finfo(low.dtype).eps * (1 + abs(first) + abs(last))

        def meets(turn: float) -> Array:
            return (jnp.ceil(first - turn - rounding) <= last - turn + rounding) & (low <= high)

        return Interval(jnp.where(meets(0.5), -1, low), jnp.where(meets(0.0), 1, high))

    return rule


def _order(*directions: int) -> _Rule:
    """The rule for a comparison, which is false for a NaN."""

    def rule(apply: _Apply, x: Value, y: Value) -> Interval:
        (low, high), unknown = _monotone(*directions)(apply, x, y), _is_unknown(x) | _is_unknown(y)
        return Interval(low & ~unknown, high | unknown)

    return rule


def _equal(_: _Apply, x: Value, y: Value) -> Interval:
    unknown, (a, b), (c, d) = _is_unknown(x) | _is_unknown(y), ends_of(x), ends_of(y)
    if x is y:
        return Interval(~unknown, jnp.ones_like(unknown))
    return Interval((a >= d) & (b <= c) & ~unknown, (a <= d) & (b >= c) | unknown)


def _unequal(apply: _Apply, x: Value, y: Value) -> Interval:
    low, high = _equal(apply, x, y)
    return Interval(~high, ~low)


def _choice(_: _Apply, test: Value, *cases: Value) -> Interval:
    test = ends_of(test)
    if len(cases) != 2 or jnp.result_type(test.low).kind != "b":
        raise _NoRuleError("a choice among more than two values")
    no, yes = map(ends_of, cases)
    low = jnp.minimum(*(jnp.where(flag, yes.low, no.low) for flag in test))
    return Interval(low, jnp.maximum(*(jnp.where(flag, yes.high, no.high) for flag in test)))


def _divergence(apply: _Apply, *values: Value) -> Interval:
    family, (p, q) = _points(values[:-2]), map(ends_of, values[-2:])
    low, high = _hull(apply(*family, p.low, q.high), apply(*family, p.high, q.low))
    return Interval(jnp.where((p.low <= q.high) & (q.low <= p.high), 0, low), high)


_MOVES = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "concatenate", "stack")
_EXTREMES = ("max", "min", "reduce_max", "reduce_min", "clamp")
_STEPS = ("floor", "ceil", "round", "sign", "convert_element_type")
_LOGIC = ("and", "or", "reduce_and", "reduce_or", "not")
# The steps that do not round. These serve whole numbers too.
_WHOLE: dict[str, _Rule] = {
    **dict.fromkeys((*_MOVES, *_EXTREMES, "rev", "copy", "stop_gradient"), _rising),
    **dict.fromkeys(("gather", "dynamic_slice"), _look_up),
    **dict.fromkeys(("gt", "ge"), _order(1, -1)),
    **dict.fromkeys(("lt", "le"), _order(-1, 1)),
    "eq": _equal,
    "ne": _unequal,
    "select_n": _choice,
}
_EXACT: dict[str, _Rule] = {
    **_WHOLE,
    **dict.fromkeys((*_LOGIC, *_STEPS), _rising),
    **dict.fromkeys(("neg", "not"), _monotone(-1)),
}
_EXACT["abs"] = _even
_RISING = ("log", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "tanh", "logistic", "erf")
_RULES: dict[str, _Rule] = {
    **_EXACT,
    **dict.fromkeys(_RISING, _rising),
    **dict.fromkeys(("add", "reduce_sum"), _unless_both_infinite(_rising)),
    **dict.fromkeys(("square", "integer_pow"), _even),
    "sub": _unless_both_infinite(_monotone(1, -1)),
    "mul": _unless_both_infinite(_product),
    "div": _quotient,
    "pow": _power,
    "rsqrt": _monotone(-1),
    "sin": _wave(math.pi / 2),
    "cos": _wave(0.0),
    "klx.upper": _monotone(1, 1),
    "klx.lower": _monotone(1, -1),
    "klx.kl": _divergence,
}
