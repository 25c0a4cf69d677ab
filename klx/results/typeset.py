"""Find the formulas and the settings inside a name, and write them as mathematics."""

import re

from klx.exploration.typeset import as_mathematics

_LONGEST = 200
_GREEK = "alpha|beta|gamma|delta|epsilon|eta|theta|kappa|lambda|mu|nu|rho|sigma|tau|Delta"
_RATES = {"log T": r"$\log T$", "sqrt(KT)": r"$\sqrt{KT}$"}


def typeset(name: str, is_axis: bool = False) -> list[str]:
    r"""Cut a name into text and mathematics, which is between dollars; [] if it is all text.

    A name that holds markup of its own is all text. On an axis, a lone letter is a variable.

    >>> print(*typeset("kl-ucb:g=c*log(t); c=2"), sep="|")
    kl-ucb|: |$g = c\,\log(t)$|; |$c = 2$
    >>> print(*typeset("needle, gap=1e-05"), sep="|")
    needle|, |$\mathrm{gap} = 10^{-5}$
    >>> typeset("$5, c=2"), typeset("kl-UCB"), typeset("k"), typeset("k", is_axis=True)
    ([], [], [], ['$k$'])
    """
    if len(name) > _LONGEST or not name.isprintable() or re.search(r"[$\\]", name):
        return []
    if is_axis and re.fullmatch(f"[A-Za-z]|{_GREEK}", name):
        return [f"${_symbol(name)}$"]
    if rate := re.fullmatch(r"(.+ / )(log T|sqrt\(KT\))(.*)", name):
        return [rate[1], _RATES[rate[2]], rate[3]]
    if whole := as_mathematics(name):
        return [whole]
    pieces: list[str] = []
    for sign, part in _parts(name):
        found = _written(part)
        pieces += [sign.strip() + " " if sign and found else sign, *(found or [part])]
    return list(filter(None, pieces)) if any(x.startswith("$") for x in pieces) else []


def _parts(name: str) -> list[tuple[str, str]]:
    """Cut a name at the colons, semicolons and commas outside brackets, which are kept."""
    first, *rest = re.split(r"([:;,]\s*)", name)
    parts = [("", first)]
    for sign, text in zip(rest[::2], rest[1::2], strict=True):
        before, last = parts[-1]
        if last.count("(") > last.count(")"):
            parts[-1] = before, last + sign + text
        else:
            parts.append((sign, text))
    return parts


def _written(part: str) -> list[str]:
    """Typeset a formula, or a setting such as `c=2` or `g=log(t)`."""
    if formula := as_mathematics(part):
        return [formula]
    if setting := re.fullmatch(r"([A-Za-z]\w*) ?= ?(.+)", part, re.ASCII):
        value = _number(setting[2]) or (as_mathematics(setting[2]) or "").strip("$")
        if value:
            return [f"${_symbol(setting[1])} = {value}$"]
    # What klx told a policy of the arms follows its name, in brackets.
    if (told := re.fullmatch(r"(.+)( \([^()]*\))", part)) and (found := _written(told[1])):
        return [*found, told[2]]
    return []


def _number(text: str) -> str:
    """Write a number as it was typed, but for its power of ten; nothing, if it is no number."""
    if round_number := re.fullmatch("([1-9])(0{4,})", text):
        text = f"{round_number[1]}e{len(round_number[2])}"
    if not (number := re.fullmatch(r"(-?[0-9]*\.?[0-9]+)(?:e([-+]?[0-9]+))?", text)):
        return ""
    if not number[2]:
        return text
    return ("" if number[1] == "1" else rf"{number[1]} \cdot ") + f"10^{{{int(number[2])}}}"


def _symbol(name: str) -> str:
    if re.fullmatch(_GREEK, name):
        return f"\\{name}"
    return name if len(name) == 1 else r"\mathrm{" + name.replace("_", r"\_") + "}"
