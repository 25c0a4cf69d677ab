"""Write a formula as mathematics, in the part of TeX that LaTeX and matplotlib share.

All of it comes from the parsed tree, so none of a user's own text can act as markup.
"""

import re

from klx._errors import InputError
from klx.exploration.parser import FUNCTIONS, OF_FAMILY, OVER_ARMS, VARIABLES, Expression, parse

_LONGEST = 100
_GREEK = "alpha beta gamma delta epsilon eta theta kappa mu nu pi rho sigma tau phi omega"
_COMPARISON, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
# Each operator's sign, and how tightly it binds.
_INFIX = {
    **{sign: (f" {sign} ", _COMPARISON) for sign in "<>"},
    "<=": (r" \leq ", _COMPARISON),
    ">=": (r" \geq ", _COMPARISON),
    **{sign: (f" {sign} ", _SUM) for sign in "+-"},
    "*": (r"\,", _PRODUCT),
    "/": ("/", _PRODUCT),
}
_ENCLOSING = {
    "sqrt": (r"\sqrt{", "}"),
    "abs": ("|", "|"),
    "floor": (r"\lfloor ", r"\rfloor "),
    "ceil": (r"\lceil ", r"\rceil "),
}
_FUNCTIONS = {
    **{name: f"\\{name}" for name in ("log", "exp", "sin", "cos", "tanh", "min", "max")},
    "logp": r"\log_{+}",
    "log2": r"\log_{2}",
    "log10": r"\log_{10}",
    "sum_arms": r"\Sigma_{j}",
    "max_arms": r"\max{}_{j}",
    "min_arms": r"\min{}_{j}",
}
_STATISTICS = {
    "mean": r"\hat{\mu}",
    "mean_j": r"\hat{\mu}_{j}",
    "best_mean": r"\hat{\mu}^{*}",
    "variance": r"\hat{\sigma}^{2}",
    "variance_j": r"\hat{\sigma}_{j}^{2}",
}


def as_mathematics(name: str) -> str | None:
    r"""Typeset a name such as `c*log(t); c=0.5`; None if it is not plainly a g or an index.

    >>> print(as_mathematics("c*log+(t/n) + b; c=0.5, b=1"), as_mathematics("ocucb-n"))
    $c\,\log_{+}(t/n) + b,\ c = 0.5,\ b = 1$ None
    """
    if len(name) > _LONGEST or not name.isascii():
        return None
    text, *settings = re.split(r"[;,]\s*(?=\w+\s*=(?!=))", name)
    try:
        tree = parse(text)
        pairs = [[parse(side) for side in setting.split("=", 1)] for setting in settings]
    except InputError:
        return None
    if any(name.value in _STATISTICS for name, _ in pairs):
        return None  # A constant must not be shown as the statistic whose name it has.
    calls_a_function = tree.calls(*FUNCTIONS, *OF_FAMILY, *OVER_ARMS)
    is_formula = bool(tree.names) if calls_a_function else not tree.names.isdisjoint(VARIABLES)
    # Words with hyphens can be read as differences.
    if re.fullmatch(r"[\w-]+", text.strip()) or not is_formula:
        return None
    words = {name for name in tree.names if _symbol(name).startswith(r"\mathrm")}
    if words.difference(*(name.names for name, _ in pairs)) and not calls_a_function:
        return None
    parts = [_tex(tree), *(" = ".join(map(_tex, pair)) for pair in pairs)]
    return "$" + r",\ ".join(parts) + "$"


def _tex(tree: Expression, least: int = _COMPARISON) -> str:
    """The tree, in brackets unless it binds at least so tightly."""
    text, binding = _written(tree)
    return text if binding >= least else f"({text})"


def _written(tree: Expression) -> tuple[str, int]:
    op, parts = tree.op, tree.arguments
    if op == "number":
        digits, _, power = f"{tree.value:.12g}".partition("e")
        return (rf"{digits} \cdot 10^{{{int(power)}}}", _SUM) if power else (digits, _ATOM)
    if op == "name":
        symbol = _symbol(str(tree.value))
        return symbol, _POWER if "^" in symbol else _ATOM
    if op == "negative":
        return "-" + _tex(parts[0], _PRODUCT), _SUM
    if op == "^":
        return f"{_tex(parts[0], _ATOM)}^{{{_tex(parts[1])}}}", _POWER
    if op in _INFIX:
        sign, binding = _INFIX[op]
        # Written in a line, (a / b) c would read as a / (b c).
        is_closed = op == "*" and parts[0].op == "/"
        left = _tex(parts[0], binding + (is_closed or binding == _COMPARISON))
        right = _tex(parts[1], binding + 1)
        return left + (r" \cdot " if op == "*" and right[0].isdigit() else sign) + right, binding
    inside = ", ".join(map(_tex, parts))
    if op in _ENCLOSING:
        return inside.join(_ENCLOSING[op]), _ATOM
    return _FUNCTIONS.get(op, rf"\mathrm{{{op}}}") + f"({inside})", _ATOM


def _symbol(name: str) -> str:
    if name in _STATISTICS:
        return _STATISTICS[name]
    if name in _GREEK.split():
        return f"{{\\{name}}}"
    if indexed := re.fullmatch(r"([A-Za-z])(?:_([A-Za-z])|_?(\d+))", name):
        return f"{indexed[1]}_{{{indexed[2] or indexed[3]}}}"
    word = name.replace("_", r"\_")
    return word if len(word) == 1 else rf"\mathrm{{{word}}}"
