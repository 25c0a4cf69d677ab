"""Write a ranking as CSV, and a table as text or LaTeX, in which a user's text stays text."""

import csv
import dataclasses
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pandas import DataFrame

from klx.results.text import printable
from klx.results.typeset import typeset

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


class Entry(NamedTuple):
    """An estimate in a table, as text, with the rank or the verdict that follows it."""

    text: str
    mark: str = ""
    bold: bool = False
    doubtful: bool = False

    @property
    def parts(self) -> tuple[str, str, str]:
        """The text before the decimal point, the rest of that number, and what follows it."""
        number = re.fullmatch(r"([-+]?[\d,]*\d)(\S*)(.*)", self.text)
        return (number[1], number[2], number[3]) if number else (self.text, "", "")


@dataclasses.dataclass(frozen=True)
class Table:
    """Estimates in rows and columns, with their decimal points aligned. `print` shows it.

    Attributes:
        names: The headings of the columns on the left, which say what a row is.
        labels: Each row's text in those columns.
        headings: The heading of each other column, from its outermost level to its innermost.
        entries: Each row's estimates.
        note: What the numbers and the marks mean, for a caption.

    Examples:
        >>> entries = [[Entry("9.5 ± 0.2")], [Entry("112 ± 3")]]
        >>> print(Table(["policy"], [("a",), ("b",)], [("regret",)], entries, ""))
        policy        regret
        a          9.5 ± 0.2
        b        112   ± 3
    """

    names: list[str]
    labels: list[tuple[str, ...]]
    headings: list[tuple[str, ...]]
    entries: list[list[Entry]]
    note: str

    @property
    def headers(self) -> list[str]:
        """The heading of every column, on one line."""
        return [*self.names, *(", ".join(filter(None, levels)) for levels in self.headings)]

    def __str__(self) -> str:
        labels = [
            [printable(x) for x in column] for column in zip(self.names, *self.labels, strict=True)
        ]
        columns = [_padded(column, str.ljust) for column in labels]
        headers = self.headers[len(self.names) :]
        for header, entries in zip(headers, zip(*self.entries, strict=True), strict=True):
            marks = [f" {x.mark}{'!' * x.doubtful}".rstrip() for x in entries]
            whole, *others = *zip(*(x.parts for x in entries), strict=True), marks
            parts = _padded(whole, str.rjust), *(_padded(part, str.ljust) for part in others)
            lines = map("".join, zip(*parts, strict=True))
            columns.append(_padded([printable(header), *lines], str.rjust))
        return "\n".join("   ".join(row).rstrip() for row in zip(*columns, strict=True))

    def latex(self) -> str:
        """Write the table as a `tabular` that needs no package, under a comment with its note.

        If pdfLaTeX lacks one of its letters, a comment and the log name the engines that have it.

        Returns:
            The text of a file for `\\input`.
        """
        # An entry takes a column for each of its parts, so that its decimal point is aligned.
        has_marks = any(entry.mark for row in self.entries for entry in row)
        entry = "r@{}l@{}l" + r"@{\ }l" * has_marks
        form = "l" * len(self.names) + entry * len(self.headings)
        table = [rf"\begin{{tabular}}{{{form}}}", r"\hline", *self._head(3 + has_marks), r"\hline"]
        last: tuple[str, ...] = ()
        for labels, row in zip(self.labels, self.entries, strict=True):
            # A label is written once for all the rows that it heads.
            cells = [
                "" if labels[:end] == last[:end] else _latex_name(labels[end - 1])
                for end in range(1, len(labels) + 1)
            ]
            table.append(_line([*cells, *(_latex_entry(x, has_marks) for x in row)]))
            last = labels
        table += [r"\hline", r"\end{tabular}", ""]
        comments = [f"% {latex_text(self.note)}"]
        if lacking := [char for char in "".join(table) if not _pdflatex_has(char)]:
            advice = (
                f"pdfLaTeX lacks {lacking[0]!r}: compile this table with XeLaTeX or LuaLaTeX, "
                "with the package fontspec and a font that has that character"
            )
            logging.getLogger("klx").warning(advice)
            comments.append(f"% {advice}")
        return "\n".join([*comments, *table])

    def _head(self, width: int) -> Iterator[str]:
        """Yield a line for each level of the headings, with rules under the upper ones."""
        depth = len(self.headings[0])
        # A heading with fewer levels stands on the lowest lines.
        headings = [("",) * x.count("") + tuple(filter(None, x)) for x in self.headings]
        for level in range(1, depth + 1):
            is_last, rules = level == depth, ""
            cells = [_latex_name(name, is_axis=True) * is_last for name in self.names]
            start = len(cells) + 1
            for (*_, heading), group in itertools.groupby(x[:level] for x in headings):
                span = width * len(list(group))
                cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex_name(heading)}}}")
                rules += rf"\cline{{{start}-{start + span - 1}}}" * bool(heading and not is_last)
                start += span
            if rules or is_last:
                yield _line(cells) + rules


def _padded(texts: Sequence[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, texts))
    return [justify(text, width) for text in texts]


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_name(name: str, is_axis: bool = False) -> str:
    if not (pieces := typeset(name, is_axis)):
        return latex_text(name)
    return "".join(piece if piece.startswith("$") else latex_text(piece) for piece in pieces)


def _latex_entry(entry: Entry, has_marks: bool) -> str:
    def write(part: str) -> str:
        text = re.sub(r"e([-+]\d+)", lambda x: rf"$\cdot 10^{{{int(x[1])}}}$", latex_text(part))
        text = text.replace(" ", "~", part.startswith(" "))
        return rf"\textbf{{{text}}}" if entry.bold and text else text

    parts, dagger = [*map(write, entry.parts)], r"$^\dagger$" * entry.doubtful
    is_number = entry.text.lstrip("+-")[:1].isdigit()
    text = (
        "&".join(parts) + dagger if is_number else rf"\multicolumn{{3}}{{c}}{{{parts[0]}{dagger}}}"
    )
    # Bold has said what the * says.
    mark = entry.mark.removesuffix("*")
    mark = f"({mark})" if mark.isdigit() else mark
    return text + ("&" + (mark and rf"{{\footnotesize {latex_text(mark)}}}")) * has_marks
