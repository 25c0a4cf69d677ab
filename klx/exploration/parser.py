"""Read arithmetic as data: text becomes a small tree, and nothing is ever executed."""

import ast
import dataclasses
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np

from klx._checks import Floats, quote, unknown
from klx._errors import InputError
from klx._kernels.over_arms import reduce_over

# What an exploration function may read: rounds played, the arm's pulls, horizon, number of arms.
VARIABLES = ("t", "n", "T", "K")
MAX_LENGTH = 2000
MAX_DEPTH = 100
_PLAIN = ("log2", "log10", "log1p", "exp", "sqrt", "abs", "floor", "ceil", "sin", "cos", "tanh")


def _own(name: str) -> Callable[..., Floats]:
    """Call the array library's own function of this name."""
    return lambda xp, *values: getattr(xp, name)(*values)


# Each function's number of arguments, and what it does in the array library xp.
FUNCTIONS: dict[str, tuple[int, Callable[..., Floats]]] = {
    "log": (1, _own("log")),
    "logp": (1, lambda xp, x: xp.log(xp.maximum(x, 1))),
    **{name: (1, _own(name)) for name in _PLAIN},
    "min": (2, lambda xp, x, y: xp.minimum(x, y)),
    "max": (2, lambda xp, x, y: xp.maximum(x, y)),
    "where": (3, lambda xp, test, x, y: xp.where(xp.isnan(test), test, xp.where(test != 0, x, y))),
}
_SPELLINGS = {"ln": "log"}
FUNCTION_NAMES = frozenset(FUNCTIONS) | frozenset(_SPELLINGS)

# What these names mean unless they are given another value.
KNOWN_NUMBERS = {"e": math.e, "pi": math.pi}

# What a formula may read of the rewards, unless it has a constant of that name.
OF_REWARDS = ("mean", "variance", "best_mean")
# The family's functions, and the Gaussian ones that stand in for them where there is no family.
OF_FAMILY = {"kl": "2 * (x - y)^2", "upper": "x + sqrt(y / 2)", "lower": "x - sqrt(y / 2)"}
# Inside one of these, the names in `EACH` stand for each arm's numbers in turn.
OVER_ARMS = {"sum_arms": jnp.add, "max_arms": jnp.maximum, "min_arms": jnp.minimum}
EACH = {"n_j": "n", "mean_j": "mean", "variance_j": "variance"}
_RIVAL = {"n_j": "max((t - n) / max(K - 1, 1), 1)", "mean_j": "best_mean", "variance_j": "variance"}
# The keys, which no name can be, under which `evaluate` is given `EACH` and `OF_FAMILY`.
ALL_ARMS, FAMILY = "all the arms", "the family"
# A policy may give this one call's value, which it knows to more digits than the means have.
FROM_BEST = "kl(mean, best_mean)"
_ARGUMENTS = {name: count for name, (count, _) in FUNCTIONS.items()}
_ARGUMENTS |= dict.fromkeys(OF_FAMILY, 2) | dict.fromkeys(OVER_ARMS, 1)


def _compare(name: str) -> Callable[..., Floats]:
    """Make a comparison that gives 1 or 0, and does not hide a NaN."""

    def compare(xp: ModuleType, x: Floats, y: Floats) -> Floats:
        return xp.where(xp.isnan(x) | xp.isnan(y), xp.nan, getattr(xp, name)(x, y) * 1.0)

    return compare


_OPERATORS: dict[type, tuple[str, Callable[..., Floats]]] = {
    ast.Add: ("+", _own("add")),
    ast.Sub: ("-", _own("subtract")),
    ast.Mult: ("*", _own("multiply")),
    # The `where` stops XLA from multiplying by a rounded reciprocal, after which 45/15 is not 3.
    ast.Div: ("/", lambda xp, x, y: xp.divide(x, xp.where(xp.isnan(x), x, y))),
    ast.Pow: ("^", _own("power")),
    ast.USub: ("negative", lambda xp, x: xp.negative(x)),
    ast.Lt: ("<", _compare("less")),
    ast.LtE: ("<=", _compare("less_equal")),
    ast.Gt: (">", _compare("greater")),
    ast.GtE: (">=", _compare("greater_equal")),
}
_ACTIONS = dict(_OPERATORS.values()) | {name: action for name, (_, action) in FUNCTIONS.items()}
_SYMBOLS = str.maketrans(
    {"^": "**", "−": "-", "×": "*", "·": "*", "⁺": "+", "²": "**2", "≤": "<=", "≥": ">="}
)


@dataclasses.dataclass(frozen=True)
class Expression:
    """A number, a name, or an operator or function (`op`) applied to other expressions."""

    op: str
    arguments: tuple["Expression", ...] = ()
    value: float | str = ""  # when op is "number" or "name"

    @property
    def names(self) -> frozenset[str]:
        """Every name that stands for a value."""
        own = [str(self.value)] if self.op == "name" else []
        found = frozenset(own).union(*(argument.names for argument in self.arguments))
        return found.difference(EACH) if self.op in OVER_ARMS else found

    @property
    def parts(self) -> Iterator["Expression"]:
        """It, and every expression inside it."""
        yield self
        for argument in self.arguments:
            yield from argument.parts

    def calls(self, *functions: str) -> bool:
        """Say whether it calls any of these functions."""
        return any(part.op in functions for part in self.parts)

    @property
    def names_of_each(self) -> frozenset[str]:
        """Those of n_j, mean_j and variance_j that it reads as it goes over the arms."""
        terms = (part.arguments[0] for part in self.parts if part.op in OVER_ARMS)
        return frozenset(name for term in terms for name in term.names if name in EACH)

    def evaluate(self, values: Mapping[str, Any], xp: ModuleType = jnp) -> Any:
        """Compute with floats for the names, in the array library xp."""
        if self.op == "number":
            return self.value
        if self.op == "name":
            known = {**KNOWN_NUMBERS, **values}
            if self.value not in known:
                raise unknown("name", str(self.value), known)
            return known[str(self.value)]
        if self.op not in _ACTIONS and ALL_ARMS not in values:
            raise InputError(f"{self.op} has a meaning only in an exploration function or an index")
        if self.op in OVER_ARMS:
            return self._over_arms(values)
        if self.op == "kl" and FROM_BEST in values and self == parse(FROM_BEST):
            return values[FROM_BEST]
        arguments = [part.evaluate(values, xp) for part in self.arguments]
        if self.op in OF_FAMILY:
            return values[FAMILY](self.op, *arguments)
        with np.errstate(all="ignore"):
            return _ACTIONS[self.op](xp, *arguments)

    def _over_arms(self, values: Mapping[str, Any]) -> Floats:
        """Compute each part that depends only on arm j for all j at once, and then go over j."""
        rows: dict[str, Floats] = {}

        def hoisted(part: Expression) -> Expression:
            is_of_both = any(np.ndim(values.get(name, 0)) for name in part.names.difference(EACH))
            if is_of_both or part.calls(*OF_FAMILY) or part.names.isdisjoint(EACH):
                return dataclasses.replace(part, arguments=tuple(map(hoisted, part.arguments)))
            rows[name := f"part {len(rows)}"] = part.evaluate({**values, **values[ALL_ARMS]})
            return Expression("name", value=name)

        term, combine = hoisted(self.arguments[0]), OVER_ARMS[self.op]
        return reduce_over(
            combine, lambda j: term.evaluate({**values, **j}), rows or values[ALL_ARMS]
        )

    def rewritten(self, names: Mapping[str, "Expression"]) -> "Expression":
        """Replace these names, and write it for one arm with no family.

        The other arms are supposed to have equal pulls, and the best mean.
        """
        if self.op == "name":
            return names.get(str(self.value), self)
        if self.op in OVER_ARMS:
            own, rival = (
                self.arguments[0].rewritten(
                    {**names, **{x: parse(arm[x]).rewritten(names) for x in EACH}}
                )
                for arm in (EACH, _RIVAL)
            )
            if self.op == "sum_arms":
                return parse("x + (K - 1) * y").rewritten({"x": own, "y": rival})
            return Expression(self.op.removesuffix("_arms"), (own, rival))
        parts = tuple(part.rewritten(names) for part in self.arguments)
        if self.op in OF_FAMILY:
            return parse(OF_FAMILY[self.op]).rewritten(dict(zip("xy", parts, strict=True)))
        return dataclasses.replace(self, arguments=parts)


def parse(text: str) -> Expression:
    """Parse what a mathematician types: `^` is a power, `ln` is `log`, `log+` is `logp`."""
    if not isinstance(text, str):
        raise InputError(f"a formula must be text, not {quote(text)}")
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"a formula may have {MAX_LENGTH:,} characters, but this has {len(text):,}"
        )
    source = " ".join(text.translate(_SYMBOLS).split())
    source = re.sub(r"\b(log|ln)_? ?\+ ?\(", "logp(", source, flags=re.IGNORECASE)
    try:
        if not source:
            raise InputError("it is empty")
        if "#" in source:
            raise InputError("'#' is not arithmetic")
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
        return _convert(tree.body, 1)
    except SyntaxError as error:
        balanced = source.count("(") == source.count(")")
        cause = (
            f"{error.msg.split('. ')[0]} (write 2*log(t), not 2 log t)" if balanced else error.msg
        )
    except (RecursionError, MemoryError):
        cause = f"it nests more than {MAX_DEPTH} deep"
    except (ValueError, OverflowError) as error:
        cause = str(error)
    raise InputError(f"cannot read the formula {quote(text)}: {cause}")


def _convert(node: ast.expr, depth: int) -> Expression:
    def apply(op: str, *parts: ast.expr) -> Expression:
        return Expression(op, tuple(_convert(part, depth + 1) for part in parts))

    if depth > MAX_DEPTH:
        raise RecursionError
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Expression("number", value=float(number))
        case ast.Name(id=name) if name in FUNCTION_NAMES:
            raise InputError(f"{name} is a function: write {name}(...)")
        case ast.Name(id=name):
            return Expression("name", value=name)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert(operand, depth + 1)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)][0], operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            return apply(_OPERATORS[type(op)][0], left, right)
        case ast.IfExp(test, body, orelse):
            return apply("where", test, body, orelse)
        case ast.Call(func=ast.Name(id=typed), args=parts, keywords=[]):
            name = _SPELLINGS.get(typed.lower(), typed.lower())
            if name not in _ARGUMENTS:
                raise unknown("function", typed, _ARGUMENTS)
            count = _ARGUMENTS[name]
            if name in ("min", "max") and len(parts) > 2:
                return apply(name, parts[0], ast.Call(node.func, parts[1:], []))
            if len(parts) != count:
                raise InputError(f"{name} takes {count} argument(s), not {len(parts)}")
            call = apply(name, *parts)
            if name in OVER_ARMS and call.arguments[0].calls(*OVER_ARMS):
                raise InputError(f"one of {', '.join(OVER_ARMS)} cannot stand inside another")
            return call
        case ast.Tuple():
            raise InputError("it has a comma outside a function: use a point for decimals")
    raise InputError(
        f"{quote(ast.unparse(node), 30)} is not allowed: "
        "use numbers, names, + - * / ^, < <= > >= and functions such as log"
    )
