"""Write a ranking as CSV or as a LaTeX table, in which a user's text stays text."""

import csv
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pandas import DataFrame

from klx.exploration.typeset import as_mathematics

_SYMBOLS = {
    **{"±": r"\pm", "−": "-", "×": r"\times", "·": r"\cdot", "√": r"\surd", "∞": r"\infty"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∈": r"\in", "→": r"\to"},
}
_LATEX = {
    **{char: "\\" + char for char in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the line break that ends a row, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    **{char: f"${command}$" for char, command in _SYMBOLS.items()},
    **{char: f"$_{unicodedata.digit(char)}$" for char in "₀₁₂₃₄₅₆₇₈₉"},
    **{char: f"$^{unicodedata.digit(char)}$" for char in "⁰¹²³⁴⁵⁶⁷⁸⁹"},
    # pdflatex knows Greek letters only as mathematics. It has none that looks like a Latin one.
    **{
        char: "$\\" + (name.capitalize() if char.isupper() else name) + "$"
        for char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")]
    },
}
# What else pdfLaTeX can set with no package: these characters, and these accents on a Latin letter.
_IN_PDFLATEX = set("ßæÆœŒøØłŁı–—‘’“”…°µ§£€¡¿")
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def spreadsheet_text(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> spreadsheet_text("-log(n/t)"), spreadsheet_text(-1.5)
    ("'-log(n/t)", -1.5)
    """
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else value


def to_csv(ranking: DataFrame) -> bytes:
    """Return a ranking as CSV. The byte-order mark tells spreadsheets that it is UTF-8."""
    safe = ranking.astype(object).map(spreadsheet_text)
    # Quoted, a name with a semicolon stays one cell where semicolons are taken to separate.
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).encode("utf-8-sig")


def latex_text(text: str) -> str:
    r"""Escape text for LaTeX.

    >>> print(latex_text("50% of t^2"))
    50\% of t\textasciicircum{}2
    >>> print(latex_text("Δ=0.1, λ=2"))
    $\Delta$=0.1, $\lambda$=2
    """
    if re.match(r"-[\d.]+( ±|$)", text):
        return "$-$" + latex_text(text[1:])
    text = unicodedata.normalize("NFC", text)
    return "".join(_LATEX.get(char, char if char.isprintable() else " ") for char in text)


def _pdflatex_has(char: str) -> bool:
    is_accented = char <= "ž" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", char))
    return char.isascii() or char in _IN_PDFLATEX or bool(is_accented)


class Figure(NamedTuple):
    """An estimate in a table, as text, and its marks."""

    text: str
    bold: bool = False
    doubtful: bool = False


def _latex_cell(cell: str | Figure) -> str:
    if isinstance(cell, str):
        return as_mathematics(cell) or latex_text(cell)
    text = re.sub(r"e([-+]\d+)", lambda x: rf"$\cdot 10^{{{int(x[1])}}}$", latex_text(cell.text))
    return (rf"\textbf{{{text}}}" if cell.bold else text) + r"$^\dagger$" * cell.doubtful


def to_latex(
    headers: Sequence[str], rows: Iterable[Sequence[str | Figure]], left: int, note: str
) -> bytes:
    """Return a `tabular` that needs no package, its first `left` columns aligned left.

    If pdfLaTeX lacks one of its letters, a comment and the log name the engines that can set it.
    """

    def line(cells: Sequence[str | Figure]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    columns = "l" * left + "r" * (len(headers) - left)
    table = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", line(headers), r"\hline"]
    table += [*map(line, rows), r"\hline", r"\end{tabular}", ""]
    comments = [f"% {latex_text(note)}"]
    if lacking := [char for char in "".join(table) if not _pdflatex_has(char)]:
        advice = (
            f"pdfLaTeX lacks {lacking[0]!r}: compile this table with XeLaTeX or LuaLaTeX, "
            "with the package fontspec and a font that has that character"
        )
        logging.getLogger("klx").warning(advice)
        comments.append(f"% {advice}")
    return "\n".join([*comments, *table]).encode()
