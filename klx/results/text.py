"""Write estimates as text, for tables."""

import math
from collections.abc import Mapping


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


def interval(value: float, low: float, high: float, form: str) -> str:
    """Write a number with its interval; nothing, if it is NaN."""
    return "" if math.isnan(value) else f"{value:{form}} [{low:{form}}, {high:{form}}]"


def runs_and_seed(attributes: Mapping[str, int]) -> str:
    return f"{attributes['runs']:,} runs, seed {attributes['seed']}"
