"""What a comparison found: as a summary, JSON, pictures, a table and a page."""

import base64
import dataclasses
import html
import itertools
import json
import math
import os
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from pandas import DataFrame

import klx
from klx._errors import InputError
from klx._estimate import Estimate
from klx._files import as_path, require_new, write_atomically
from klx.plots import canvas, style
from klx.results import text
from klx.results.export import Table, to_csv
from klx.tables import of_verdicts

_SCREEN_LINES, _SCREEN_WIDTH = 23, 100
_COLUMNS = ["versus", "horizon", "ratio", "stderr", "verdict", "regret", "rival_regret", "fragile"]
_FILES = ("report.html", "result.json", "verdicts.csv", "verdicts.tex")
_PICTURES = {
    "verdicts": "The ratio of regrets on each instance. Bars are two standard errors either side.",
    "map": "The ratio of regrets on two arms, by the best mean and the gap. Ties are grey.",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em;
  color: #111; background: #fff; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 2em } figure { margin: 2em 0 }
img { max-width: 100% } figcaption, caption, footer { color: #555; font-size: 0.9em }
div { overflow-x: auto } caption { caption-side: bottom; text-align: left; padding: 0.5em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 0.9em }
th, td { padding: 0.25em 0.7em; border-bottom: 1px solid #ddd; text-align: left;
  overflow-wrap: normal } td { white-space: nowrap }
.win { background: #dcebf5 } .loss { background: #fbe0d4 } .tie { color: #555 }
"""


class Loss(NamedTuple):
    """The instance found on which a policy's regret most exceeds a rival's, from fresh runs.

    A disaster is a run whose regret is above `level`. Its chance is NaN if it was too rare to be
    measured.
    """

    versus: str
    instance: str
    horizon: int
    regret: Estimate
    rival_regret: Estimate
    difference: Estimate
    level: float
    disaster: Estimate
    rival_disaster: Estimate


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It prints as a summary of at most one screen.

    Attributes:
        policy: The name of the policy.
        suite: The name and the version of the suite.
        is_standard: Whether the instances are the suite's own.
        instances: The arms' text, for each instance's name.
        seed: The seed of the random numbers.
        verdicts: A row for each rival, instance and horizon, as `klx.questions.judged` gives them.
        map: The same for pairs of arms, with their `best_mean` and `gap`.
        fair: The same as `verdicts`, against each `rival` with its g multiplied by `scale`.
        losses: For each rival, the largest loss that the search found, and the risks there.
    """

    policy: str
    suite: str
    is_standard: bool
    instances: dict[str, str]
    seed: int
    verdicts: DataFrame
    map: DataFrame = dataclasses.field(default_factory=DataFrame)
    fair: DataFrame = dataclasses.field(default_factory=DataFrame)
    losses: tuple[Loss, ...] = ()

    def __repr__(self) -> str:
        rivals = [list(self._sentences(rival)) for rival in self.verdicts.versus.unique()]
        table = self.table()
        brief = [[x._replace(text=_without_error(x.text)) for x in row] for row in table.entries]
        shown = str(dataclasses.replace(table, entries=brief))
        fits = len(rivals) == 1 and max(map(len, shown.splitlines())) <= _SCREEN_WIDTH

        def screen(sentences: int, table: list[str]) -> str:
            note = ": its regret over the rival's" * len(table) + ". ± is one standard error."
            paragraphs = ("\n".join(map(_wrapped, x[:sentences])) for x in rivals)
            return "\n\n".join([_wrapped(self._title() + note), *table, *paragraphs])

        fuller = [screen(9, [shown] * fits), *(screen(count, []) for count in (9, 3, 2, 1))]
        return next((x for x in fuller if x.count("\n") < _SCREEN_LINES), fuller[-1])

    def table(self) -> Table:
        """Tabulate the verdicts, with a column for each horizon.

        Returns:
            A `klx.tables.Table`.
        """
        return _table(self.verdicts)

    def as_json(self) -> dict[str, object]:
        """Give all the numbers as `klx compare --json` prints them.

        Returns:
            A dict that `json.dumps` takes. A number that is not finite is None.
        """

        def records(lines: DataFrame, *more: str) -> list[dict[str, object]]:
            rows = lines[["instance", *_COLUMNS, *more]].to_dict("records") if len(lines) else []
            return [
                {
                    "name": x["instance"],
                    **x,
                    "instance": self.instances.get(name := x["instance"], name),
                }
                for x in rows
            ]

        def flat(loss: Loss) -> Iterator[tuple[str, object]]:
            for key, x in loss._asdict().items():
                is_pair = isinstance(x, Estimate)
                yield from zip((key, f"{key}_stderr"), x if is_pair else [x], strict=False)

        found = {
            **{"version": 1, "klx": klx.__version__, "policy": self.policy, "seed": self.seed},
            "suite": self.suite if self.is_standard else None,
            "verdicts": records(self.verdicts, "runs"),
            "map": records(self.map, "best_mean", "gap"),
            "fair": records(self.fair, "rival", "scale"),
            "losses": [dict(flat(loss)) for loss in self.losses],
        }
        return json.loads(json.dumps(found), parse_constant=lambda _: None)

    def pictures(self) -> dict[str, Figure]:
        """Draw the verdicts against the horizon, and the map if there is one.

        Returns:
            The figures, by the names "verdicts" and "map".
        """
        found = {"verdicts": self._draw_verdicts()}
        if len(self.map):
            cells = self.map.rename(columns={"horizon": "T"})
            panels = ["versus"] * (cells.versus.nunique() > 1) + ["T"]
            found["map"] = klx.plots.ratio_map(
                cells, "best_mean", "gap", panels=panels, xlabel="best mean", title=self.policy
            )
        return found

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the numbers, the pictures, the LaTeX table and the page that shows them all.

        Args:
            folder: The folder to write in. Files of the same names are replaced, and an
                earlier map is removed if this comparison has none.
        """
        (folder := as_path(folder)).mkdir(exist_ok=True)
        pictures = self.pictures()
        for name, kind in itertools.product(_PICTURES, ("pdf", "png")):
            if name in pictures:
                canvas.save(pictures[name], folder / f"{name}.{kind}")
            else:
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
        contents = (
            self._page({name: (folder / f"{name}.png").read_bytes() for name in pictures}).encode(),
            f"{json.dumps(self.as_json())}\n".encode(),
            to_csv(self.verdicts[["instance", *_COLUMNS]]),
            self.table().latex().encode(),
        )
        for name, content in zip(_FILES, contents, strict=True):
            write_atomically(folder / name, content)

    def _title(self) -> str:
        where = f"the suite {self.suite}" if self.is_standard else "your instances"
        return f"{self.policy} on {where}"

    def _sentences(self, rival: str) -> Iterator[str]:
        """Yield what is known against one rival, the most telling first."""
        lines = self.verdicts[self.verdicts.versus == rival]
        yield f"Against {rival} it has {_score(lines)}.{_trend(lines)}"
        loss = next((x for x in self.losses if x.versus == rival), None)
        if loss:
            is_clear = loss.difference.mean > 2 * loss.difference.stderr
            found = "that it loses most" if is_clear else "no clear loss. It does worst"
            own, theirs = text.estimate(*loss.regret), text.estimate(*loss.rival_regret)
            yield (
                f"A search at horizon {loss.horizon:,} found {found} on {loss.instance}: on fresh "
                f"runs its regret is {own}, and the rival's {theirs}."
            )
        if len(self.fair) and len(fair := self.fair[self.fair.rival == rival]):
            yield _fairness(lines, fair)
        elif len(self.map):
            yield f"{rival} has no exploration function to scale, so it has no fair form."
        if loss:
            yield (
                f"On the instance found, a disaster (a regret over {text.brief(loss.level)}) has a "
                f"chance {_odds(loss.disaster)}, and for the rival {_odds(loss.rival_disaster)}."
            )
        if lines.fragile.any():
            yield f"Lines whose means rest on a handful of runs: {lines.fragile.sum()}. Add runs."

    def _draw_verdicts(self) -> Figure:
        """Draw a panel for each rival, and then one for its fair form."""
        groups = []
        for rival, lines in self.verdicts.groupby("versus", sort=False):
            groups += [lines, self.fair[self.fair.rival == rival]] if len(self.fair) else [lines]
        groups = [lines for lines in groups if len(lines)]
        columns = min(len(groups), 3 if len(groups) % 2 else 2)
        rows = -(-len(groups) // columns)
        size = 2.6 + 2.4 * columns, 1.2 + 2.5 * rows
        figure, axes = canvas.panels(rows, columns, size, squeeze=False, sharex=True, sharey=True)
        for ax in axes.flat[len(groups) :]:
            ax.set_visible(False)
        for ax, lines in zip(axes.flat, groups, strict=False):
            ax.tick_params(labelbottom=True)
            ax.axhline(1, color=style.INK, linewidth=0.8)
            for name, own in lines[lines.ratio.between(1e-9, 1e9)].groupby("instance", sort=False):
                place = list(self.instances).index(name)
                colour, marker = style.PALETTE[place % 9], "osD^vPX*<>h"[place % 11]
                # The instances stand a little apart, so that their bars do not hide one another.
                x = own.horizon * 1.5 ** ((place + 0.5) / len(self.instances) - 0.5)
                look = {"color": colour, "marker": marker, "markersize": 4.5, "linewidth": 1.1}
                ax.plot(x, own.ratio, label=name, **look)
                spread = np.exp(2 * own.stderr / own.ratio)
                ax.vlines(x, own.ratio / spread, own.ratio * spread, colour, linewidth=0.7)
                ties = own.verdict == "tie"
                ax.plot(x[ties], own.ratio[ties], **look, linestyle="", markerfacecolor="white")
            canvas.log_scale(ax, "x")
            canvas.log_scale(ax, "y")
            ylabel = "regret over the rival's" if ax in axes[:, 0] else None
            style.label(ax, "horizon T", ylabel, f"against {lines.versus.iloc[0]}")
        if (ends := axes[0, 0].get_ylim())[1] < 30 * ends[0]:
            ratios = axes[0, 0].yaxis
            ratios.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
            ratios.set_major_formatter("{x:.3g}")
            ratios.set_minor_locator(NullLocator())
        named = {line.get_label(): line for ax in axes.flat for line in style.named_lines(ax)}
        tie = Line2D([], [], color=style.GREY, marker="o", markerfacecolor="white", linestyle="")
        tie.set(label="a tie (bars: ± 2 errors)", markersize=4.5)
        style.legend_below(figure, [*named.values(), tie], 5)
        style.write(figure.suptitle("", fontsize=style.FONT_SIZE + 1), self.policy, 70)
        return figure

    def _page(self, pictures: dict[str, bytes]) -> str:
        parts = [_tag("h1", self._title())]
        for rival in self.verdicts.versus.unique():
            parts += [
                _tag("h2", f"Against {rival}"),
                *(_tag("p", x) for x in self._sentences(rival)),
            ]
        for name, png in pictures.items():
            source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
            caption = _tag("figcaption", _PICTURES[name])
            parts.append(f'<figure><img alt="{name}" src="{source}">{caption}</figure>')
        parts += [_tag("h2", "The verdicts"), _as_html(self.table())]
        if len(self.fair):
            parts += [_tag("h2", "Against a fair rival"), _as_html(_table(self.fair))]
        arms = (
            _tag("li", f"{name}: {x}" if name != x else x) for name, x in self.instances.items()
        )
        parts += [_tag("h2", "The instances"), "<ul>", *arms, "</ul>"]
        parts.append(_tag("footer", f"klx {klx.__version__}, seed {self.seed}"))
        head = f'<meta charset="utf-8">{_tag("title", self.policy)}<style>{_STYLE}</style>'
        return "\n".join(["<!doctype html>", '<html lang="en">', head, *parts, "</html>", ""])


def require_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot be made, or whose files a report would replace."""
    if not folder.parent.is_dir():
        raise InputError(f"there is no folder {str(folder.parent)!r}")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file, and a comparison is saved in a folder")
    # An earlier comparison's sweeps are checked as they are opened.
    if not overwrite and not any(folder.glob("sweeps/rival-1-suite-1.nc*")):
        for name in (*_FILES, *(f"{x}.{kind}" for x in _PICTURES for kind in ("png", "pdf"))):
            require_new(folder / name)


def _table(lines: DataFrame) -> Table:
    rows = ["versus"] * (lines.versus.nunique() > 1) + ["instance"]
    return of_verdicts(lines.rename(columns={"horizon": "T"}), rows, ["T"])


def _without_error(entry: str) -> str:
    mean, has_error, _ = entry.partition(" ± ")
    return text.brief(float(mean)) if has_error else entry


def _wrapped(sentence: str) -> str:
    return textwrap.fill(text.printable(sentence), _SCREEN_WIDTH, break_on_hyphens=False)


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _score(lines: DataFrame) -> str:
    counts = {word: int((lines.verdict == word).sum()) for word in ("win", "tie", "loss")}
    plural = {"win": "wins", "tie": "ties", "loss": "losses"}
    return _listed(f"{n or 'no'} {word if n == 1 else plural[word]}" for word, n in counts.items())


def _span(horizons: Iterable[int]) -> str:
    ordered = [f"{x:,}" for x in sorted(set(horizons))]
    return " to ".join(ordered[:1] + ordered[1:][-1:])


def _trend(lines: DataFrame) -> str:
    """Say where the losses are, and whether the horizons with only wins are all to one side."""
    lost = lines[lines.verdict == "loss"]
    if lost.empty:
        return ""
    wins = lines.horizon[(lines.verdict == "win") & ~lines.horizon.isin(lost.horizon)]
    names = lost.instance.unique()
    where = _listed(names) if len(names) < 3 else f"{len(names)} instances"
    good, bad = _span(wins), _span(lost.horizon)
    if wins.max() < lost.horizon.min():
        return f" It wins at short horizons ({good}) and loses at long ones ({bad}), on {where}."
    if lost.horizon.max() < wins.min():
        return f" It wins at long horizons ({good}) and loses at short ones ({bad}), on {where}."
    return f" It loses on {where}."


def _fairness(lines: DataFrame, fair: DataFrame) -> str:
    """Say how much of the policy's win the scaled rival has too, by geometric means."""
    both = lines.merge(fair, on=["instance", "horizon"], suffixes=("", "_fair"))
    won = both[(both.verdict == "win") & (both.regret > 0) & (both.rival_regret_fair > 0)]
    scaled = f"{fair.rival.iloc[0]} with its g scaled by {fair.scale.iloc[0]:g}"
    if won.empty:
        return f"Against a fair rival, {scaled}, it has {_score(fair)}."
    own, theirs = (
        1 - math.exp(np.log(x / won.rival_regret).mean())
        for x in (won.regret, won.rival_regret_fair)
    )
    share = f"saves {theirs:.0%} there, which is {theirs / own:.0%} of that win"
    return (
        f"Where it wins, it saves {own:.0%} of the regret. A fair rival, {scaled}, "
        f"{share if theirs > 0 else 'saves nothing there'}. "
        f"Against that rival it has {_score(fair)}."
    )


def _odds(chance: Estimate) -> str:
    if not chance.mean > 0:
        return "too small to measure"
    rare = f"1 in {float(f'{1 / chance.mean:.2g}'):,.0f}"
    size = rare if chance.mean < 0.1 else f"{min(chance.mean, 1):.2f}"
    return f"of {size} (relative error {chance.stderr / chance.mean:.0%})"


def _tag(name: str, content: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{html.escape(text.printable(content))}</{name}>"


def _as_html(table: Table) -> str:
    rows = ["".join(_tag("th", header) for header in table.headers)]
    for labels, entries in zip(table.labels, table.entries, strict=True):
        cells = (
            _tag("td", f"{x.text} {x.mark}{'!' * x.doubtful}", f' class="{x.mark}"')
            for x in entries
        )
        rows.append("".join([*(_tag("th", label) for label in labels), *cells]))
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f"<div><table>{_tag('caption', table.note)}\n{body}\n</table></div>"
