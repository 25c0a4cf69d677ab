"""Colours, dashes and lettering."""

import itertools
import re
import textwrap
import zlib
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.typing import ColorType

from klx.results.typeset import typeset

# Okabe and Ito's colours but their yellow, which is faint on white, and three dark ones.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
SKY, PINK, INDIGO, WINE, BROWN = "#56B4E9", "#CC79A7", "#332288", "#882255", "#5C4400"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, SKY, PINK, INDIGO, WINE, BROWN)
# For crowded pictures, from Paul Tol's muted scheme.
OLIVE, TEAL, PURPLE, PINE, ROSE = "#999933", "#44AA99", "#AA4499", "#117733", "#CC6677"
_SPARE = (*PALETTE[::-1], OLIVE, PURPLE, TEAL, PINE, ROSE)
# For what is not a policy: bounds and true means, then guides and notes.
INK, GREY = "#111111", "#666666"

DASHES = ("-", "--", "-.", ":")
# Dots are left to the bounds of theorems, and rings to published values.
_PATTERNS = (
    *itertools.product(DASHES[:3], ["None"]),
    *itertools.product(DASHES[:3], "s^DvPX*<>hpd8"),
)
FONT_SIZE, _LETTERS_AN_INCH = 9, 14
# Inches, for one panel; and the mark of a figure that may grow from that to fit its names.
SIZE, RESIZABLE = (6.0, 3.9), "klx-elastic"
# A longer name is cut short.
_MOST_LINES = 6
# A legend below the panels may take this share of a figure's height, before the figure grows.
_LEGEND_SHARE = 0.2


class _Markup(TypedDict):
    parse_math: bool
    usetex: bool


# Text as typed, whatever the user's matplotlib settings say of `$` and of TeX.
LITERAL = _Markup(parse_math=False, usetex=False)

# Of two that share a colour here, the later in a picture takes a spare one.
_POLICIES = {
    "kl-ucb": (BLUE, "-"),
    "kl-ucb-plus": (SKY, "-"),
    "kl-ucb-plus-plus": (INDIGO, "-"),
    "kl-ucb-switch": (INDIGO, "--"),
    "kl-ucb (c = 3)": (BROWN, "--"),
    "kl-ucb-exp": (BLUE, "--"),
    "empirical-kl-ucb": (BLUE, "-."),
    "empirical-kl-ucb-plus": (SKY, "-."),
    "cp-ucb": (BROWN, "-"),
    "cp-ucb-2011": (BROWN, "-."),
    "cp-ucb (2011 variant)": (TEAL, "-."),
    "ucb": (VERMILION, "-"),
    "ucb1": (VERMILION, "--"),
    "ucb-tuned": (ORANGE, "-"),
    "ucb-v": (PINK, "-"),
    "ada-ucb": (BROWN, "--"),
    "moss": (GREEN, "-"),
    "moss-2011": (GREEN, "--"),
    "moss (2011 variant)": (OLIVE, "--"),
    "dmed": (WINE, "-"),
    "dmed-plus": (WINE, "--"),
    "imed": (WINE, "-."),
    "thompson": (ORANGE, "--"),
    "bayes-ucb": (PINK, "--"),
    "kl-ms": (GREEN, "-."),
    "npts": (PINK, "-."),
    "kl-ucrl": (BLUE, "-"),
    "ucrl2": (VERMILION, "-"),
}


def _spelling(name: str) -> str:
    return re.sub(r"[\s_()-]", "", name.lower().replace("+", "plus"))


_STYLES = {_spelling(name): style for name, style in _POLICIES.items()}


def style_of(name: str) -> dict[str, str]:
    """The colour and the dashes with which klx draws a policy.

    They depend on its name alone, and a plot departs from them only where another line has them
    already. A built-in policy is recognised whatever the case, spaces, hyphens and underscores of
    its name.

    Args:
        name: the policy's name, or any other text.

    Returns:
        A dict with `color` and `linestyle`, to pass as keywords to `ax.plot`.

    Examples:
        >>> style_of("kl-UCB")
        {'color': '#0072B2', 'linestyle': '-'}
        >>> style_of("kl-UCB+") == style_of("kl_ucb_plus")
        True
    """
    # Blue is left to kl-UCB, which a new variant is most often set against.
    others = PALETTE[1:]
    by_hash = others[zlib.crc32(ascii("".join(str(name).split())).encode()) % len(others)], "-"
    colour, dashes = _STYLES.get(_spelling(str(name)), by_hash)
    return {"color": colour, "linestyle": dashes}


def free_style(ax: Axes, name: str) -> dict[str, Any]:
    """Return a style for a new line, as near to `style_of(name)` as the picture allows.

    Its colour is no other name's in the picture. Its dashes and marker are no other line's on these
    axes, so that it can be told apart in grey too.
    """
    drawn = _lines_in_picture(ax)
    namesakes = [line for line in drawn if line.get_label() == name]
    if namesakes and all(line.axes is not ax for line in namesakes):
        colour, wanted = namesakes[0].get_color(), pattern_of(namesakes[0])
    else:
        usual = style_of(name)
        colour = _free_colour(usual["color"], {line.get_color() for line in drawn})
        wanted = usual["linestyle"], "None"
    taken = {pattern_of(line) for line in drawn if line.axes is ax}
    dashes, marker = next((x for x in (wanted, *_PATTERNS) if x not in taken), (":", "x"))
    return {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 3.5}


def pattern_of(line: Line2D) -> tuple[str, str]:
    """Return a line's dashes and marker."""
    return str(line.get_linestyle()), str(line.get_marker())


def colour_of(ax: Axes, name: str) -> ColorType:
    """Return the colour that a name has in this picture, or would have if it were drawn next."""
    own = (line.get_color() for line in _lines_in_picture(ax) if line.get_label() == name)
    return next(own, None) or free_style(ax, name)["color"]


def _lines_in_picture(ax: Axes) -> list[Line2D]:
    return [line for panel in ax.figure.figure.axes for line in named_lines(panel)]


def _free_colour(wanted: str, taken: set[ColorType]) -> str:
    """Return the wanted colour, or else a spare one, or else the farthest from those in use."""
    if spare := [colour for colour in (wanted, *_SPARE) if colour not in taken]:
        return spare[0]
    used = to_rgba_array([*taken, INK])[:, :3]
    candidates = np.array(list(itertools.product(np.linspace(0.1, 0.8, 7), repeat=3)))
    candidates = candidates[candidates @ [0.3, 0.59, 0.11] < 0.65]  # Dark enough on white.
    distances = ((candidates[:, None] - used) ** 2 @ [3, 4, 2]).min(axis=1)
    return to_hex(candidates[distances.argmax()])


def fitted(text: object, width: int = 36) -> str:
    """Wrap text to a few lines, with a space for each character that cannot be drawn."""
    plain = "".join(char if char.isprintable() else " " for char in str(text)[:1000])
    rows = textwrap.wrap(plain, width, break_on_hyphens=False)
    return "\n".join(rows[:_MOST_LINES]) + "…" * (len(rows) > _MOST_LINES)


def write(target: Text, name: str, width: int = 36, is_axis: bool = False) -> None:
    """Set a name in lines of so many letters: its formulas as mathematics, all else as typed."""
    lines, used = [""], 0
    for piece in (pieces := typeset(name, is_axis)):
        is_formula = piece.startswith("$")
        for word in [piece] if is_formula else re.findall(r"\S+\s*|\s+", piece):
            length = len(re.sub(r"\\(mathrm|,)|[\\${}_^]", "", word) if is_formula else word)
            if used and used + length > width and word[0] not in ":;, ":
                lines, used = [*lines[:-1], lines[-1].rstrip(), ""], 0
            lines[-1], used = lines[-1] + word, used + length
    text = "\n".join(lines) if pieces else fitted(name, width)
    target.set(text=text, parse_math=bool(pieces), usetex=False)


def label(ax: Axes, x: str | None = None, y: str | None = None, title: str | None = None) -> None:
    """Name the axes and the panel, in lines that fit it."""
    place = ax.get_subplotspec()
    rows, columns = place.get_gridspec().get_geometry() if place else (1, 1)
    shares = np.array(
        [len(place.colspan) / columns, len(place.rowspan) / rows] if place else [1, 1]
    )
    inches = np.divide(ax.figure.bbox.size, ax.figure.dpi) * shares
    across, up = np.maximum(_LETTERS_AN_INCH * (inches - 0.5), 20).astype(int)
    if x:
        write(ax.set_xlabel("", fontsize=FONT_SIZE), str(x), across, is_axis=True)
    if y:
        write(ax.set_ylabel("", fontsize=FONT_SIZE), str(y), up, is_axis=True)
    if title:
        write(ax.set_title("", fontsize=FONT_SIZE + 0.5, loc="left"), str(title), across)


def make_room(ax: Axes, beside: float, height: float) -> None:
    """Enlarge the figure by inches, if klx made it for these axes. A user's keeps its size."""
    figure = ax.figure.figure
    if isinstance(figure, Figure) and figure.get_gid() == RESIZABLE:
        figure.set_size_inches(SIZE[0] + beside, max(SIZE[1], height + 0.8))


def named_lines(ax: Axes) -> list[Line2D]:
    """Return the lines that were given a label."""
    return [line for line in ax.lines if not str(line.get_label()).startswith("_child")]


def legend(ax: Axes, handles: Sequence[Artist] | None = None, loc: str | None = None) -> None:
    """List the named lines: at `loc`; or inside the axes if they are few, and else beside them."""
    handles = named_lines(ax) if handles is None else handles
    rows = sum(fitted(handle.get_label()).count("\n") + 1 for handle in handles)
    if loc or 0 < rows <= 8:
        _legend(ax, handles, loc=loc or "best")
    elif handles:
        box = _legend(ax, handles, loc="upper left", bbox_to_anchor=(1, 1), ncols=-(-rows // 41))
        make_room(ax, *_inches(box))


def legend_below(figure: Figure, handles: Sequence[Artist], most_columns: int) -> None:
    """Give all the panels one legend, in as many columns as fit, and enlarge the figure for it."""
    if not handles:
        return
    for columns in range(min(most_columns, len(handles)), 0, -1):
        box = _legend(figure, handles, loc="outside lower center", ncols=columns, columnspacing=1.4)
        if columns == 1 or _inches(box)[0] <= figure.get_figwidth():
            break
        box.remove()
    width, height = figure.get_size_inches()
    across, up = _inches(box)
    figure.set_size_inches(max(width, across), height + max(up - _LEGEND_SHARE * height, 0))


def _inches(box: Legend) -> np.ndarray:
    """Return a legend's width and height."""
    return np.divide(box.get_window_extent().size, box.figure.dpi)


def _legend(owner: Axes | Figure, handles: Sequence[Artist], **placement: Any) -> Legend:
    # Given a name that starts with an underscore, matplotlib would leave its line out.
    box = owner.legend(
        handles,
        ["."] * len(handles),
        frameon=False,
        fontsize=FONT_SIZE - 1,
        handlelength=2.6,
        labelspacing=0.35,
        **placement,
    )
    for text, handle in zip(box.get_texts(), handles, strict=True):
        write(text, str(handle.get_label()))
    return box
