"""Write estimates as text, for tables."""

import math
from collections.abc import Mapping


def printable(text: object) -> str:
    r"""Return text with its control characters spelt out, so that it cannot steer a terminal.

    >>> print(printable("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def estimate(mean: float, stderr: float, signed: bool = False) -> str:
    """Write a mean with its standard error, to the error's second digit; nothing, if it is NaN.

    >>> estimate(12.8312, 0.0341), estimate(-1234.5, 120.0), estimate(0.1, 0.0, signed=True)
    ('12.831 ± 0.034', '-1234 ± 120', '+0.1 ± 0')
    >>> estimate(1.28312e-300, 3.41e-303), estimate(1.28312e40, 3.41e38)
    ('1.2831e-300 ± 3.4e-303', '1.283e+40 ± 3.4e+38')
    """
    sign = "+" if signed else ""
    if math.isnan(mean):
        return ""
    if not 0 < stderr < math.inf or math.isinf(mean):
        return f"{mean:{sign}.6g} ± {'0' if stderr == 0 else '?'}"
    places = max(1 - _exponent(stderr), 0)
    if places <= 8 and max(abs(mean), stderr) < 1e12:
        return f"{mean:{sign}.{places}f} ± {stderr:.{places}f}"
    digits = min(max(_exponent(mean or stderr) - _exponent(stderr) + 2, 2), 15)
    return f"{mean:{sign}#.{digits}g} ± {stderr:.1e}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def number(value: float, form: str = ".6g") -> str:
    """Write a number; nothing, if it is NaN."""
    return "" if math.isnan(value) else format(value, form)


def coordinate(value: str | float) -> str:
    """Write a value of a name in the grid; nothing, if it is NaN.

    >>> coordinate(0.25), coordinate(20000), coordinate(1e7)
    ('0.25', '20000', '1e+07')
    """
    return value if isinstance(value, str) else number(value, ".7g" if value % 1 == 0 else ".6g")


def brief(value: float) -> str:
    """Write a number to about three digits.

    >>> print(*map(brief, (0.00123, 0.5, 12.34, 1234.5, 1e9, math.inf)))
    0.0012 0.50 12.3 1,234 1e+09 ∞
    """
    forms = {1e6: ".3g", 99.95: ",.0f", 9.995: ".1f", 0.1: ".2f"}
    form = next((form for least, form in forms.items() if abs(value) >= least), ".2g")
    return format(value, form).replace("inf", "∞")


def tick(value: float) -> str:
    """Write a value of a name in the grid briefly, for an axis."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}".replace("e+0", "e")


def interval(value: float, low: float, high: float, form: str) -> str:
    """Write a number with its interval; nothing, if it is NaN."""
    return "" if math.isnan(value) else f"{value:{form}} [{low:{form}}, {high:{form}}]"


def runs_and_seed(attributes: Mapping[str, int]) -> str:
    return f"{attributes['runs']:,} runs, seed {attributes['seed']}"
