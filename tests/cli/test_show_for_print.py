"""The table and the pictures that `klx show` makes for a paper."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy.special import rel_entr

from klx import load, plots
from klx.cli import terminal
from klx.results import export

STORED = Path(__file__).parents[1] / "plots"


@pytest.fixture
def result(klx):
    """A sweep of UCB over k in (3, 2) and c in (4, 8), with 128 runs of 200 rounds.

    The policies `low` and `twin` have c = 0.5. The instances are `easy & 100%`, (0.9, 0.5);
    `needle`, one arm of 0.5 and k - 1 of 0.3; and `level`, (0.5, 0.5).
    """
    return shutil.copy(STORED / "instances.nc", "r.nc")


@pytest.fixture
def drawn(monkeypatch):
    figures = {}
    monkeypatch.setattr(plots, "save", lambda figure, path: figures.update({path.name: figure}))
    return figures


def kl(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def test_the_table_has_policies_against_instances_and_ties_in_bold(klx, result):
    assert klx(f"show {result} --latex t.tex").status == 0
    lines = Path("t.tex").read_text().splitlines()
    header, *rows = (x.removesuffix(r" \\").split(" & ") for x in lines if x.endswith(r"\\"))
    assert header == ["policy", r"easy \& 100\%", "needle, k=3", "needle, k=2", "level"]
    formulas = [rf"$\log(t)\,c,\ c = {c}$" for c in (4, 8)]
    assert [row[0] for row in rows] == ["low", "twin", *formulas]
    assert [row[2].startswith(r"\textbf") for row in rows] == [True, True, False, False]
    cell = load(result).sel(policy="log(t)*c", instance="needle", k=2, c=8)
    wanted = terminal.estimate(float(cell.final_regret), float(cell.final_stderr))
    assert rows[3][3] == wanted.replace("±", r"$\pm$")


@pytest.mark.parametrize(
    ("rate", "divisors"),
    [
        ("log-t", np.log(200)),
        ("sqrt-kt", np.sqrt([400, 600])),
        ("bound", np.array([1, 2]) * 0.2 / kl(0.3, 0.5) * np.log(200)),
    ],
)
def test_regret_against_a_name_is_divided(rate, divisors, klx, result, drawn):
    assert klx(f"show {result} --against k --divide-by {rate} --csv c.csv").status == 0
    (ax,) = drawn["r-against-k.png"].axes
    regret = load(result).final_regret.sel(policy="low", instance="needle", c=4, k=[2, 3])
    assert_allclose(ax.lines[0].get_xydata().T, [[2, 3], regret / divisors])
    assert (ax.lines[-1].get_label() == "lower bound, as T grows") == (rate == "bound")
    assert ax.get_ylabel().removeprefix("final ") in pandas.read_csv("c.csv").columns


def test_instances_are_panels_and_a_policy_that_ignores_the_name_is_level(klx, result, drawn):
    klx(f"show {result} --against c --where instance=level,needle --where k=2 --plot p.png")
    axes = drawn["p.png"].axes
    assert [ax.get_title("left") for ax in axes] == ["level", "needle, k=2"]
    low, _, own = (line.get_ydata() for line in axes[1].lines)
    assert low[0] == low[1] < own[0] < own[1]


def test_curves_and_maps_of_several_instances(klx, result, drawn):
    done = klx(f"show {result} --plot p.png --heatmap h.png --divide-by bound")
    assert "leaving out 'level'" in done.err
    curve = drawn["p.png"].axes[0].lines[0]
    regret = load(result).regret.isel(policy=0, instance=0, k=0, c=0)[1:]
    assert_allclose(curve.get_ydata()[1:], regret / (0.4 / kl(0.5, 0.9) * np.log(regret.time)))
    (legend,) = drawn["p.png"].legends
    assert [text.get_text() for text in legend.get_texts()][:2] == ["low", "twin"]
    # The other instance is the same at every k, so it has no map.
    titles = [title for ax in drawn["h.png"].axes if (title := ax.get_title("left"))]
    assert titles[:2] == ["low, needle", "twin, needle"] and len(titles) == 3


def test_eight_long_names_have_a_whole_legend(klx, drawn):
    assert klx(f"show {STORED}/long-names.nc --plot p.png").status == 0
    (figure := drawn["p.png"]).draw_without_rendering()
    (legend,) = figure.legends
    assert figure.bbox.padded(1).count_contains(legend.get_window_extent().corners()) == 4
    assert figure.axes[0].get_window_extent().height > 2.2 * figure.dpi
    texts = [" ".join(text.get_text().split()) for text in legend.get_texts()]
    names = load(STORED / "long-names.nc").policy.values
    assert texts[:4] + texts[6:] == [*names[:4], *names[6:]]


def test_latex_names_the_engine_for_a_letter_that_pdflatex_lacks(klx):
    done = klx(f"show {STORED}/long-names.nc --latex t.tex")
    (line,) = done.err.splitlines()
    assert done.status == 0 and "pdfLaTeX lacks 'М'" in line and "XeLaTeX or LuaLaTeX" in line
    table = Path("t.tex").read_text("utf-8")
    assert f"% {line.removeprefix('klx: ')}\n" in table and "\nМетод & " in table


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("gap ≥ 0.1", r"gap $\geq$ 0.1"),
        ("UCB₁ × √2", r"UCB$_1$ $\times$ $\surd$2"),
        ("Cappe\u0301 – Ménard", "Cappé – Ménard"),
        ("top-K + UCB", "top-K + UCB"),
    ],
)
def test_latex_sets_text_as_text_that_pdflatex_has(name, cell, caplog):
    table = export.to_latex(["policy"], [[name]], 1, "Метод").decode()
    assert f"\n{cell} \\\\\n" in table
    assert "XeLaTeX" not in table and not caplog.records


def test_a_released_file_is_divided_by_its_bound(klx):
    shutil.copy(Path(__file__).parents[1] / "released" / "indices.nc", "r.nc")
    assert klx("show r.nc --divide-by bound --csv c.csv").status == 0
    old, row = load("r.nc"), pandas.read_csv("c.csv").iloc[0]
    cell = old.sel({name: row[name] for name in old.final_regret.dims})
    best, *rest = sorted(cell.means.values, reverse=True)
    bound = sum((best - x) / kl(x, best) for x in rest) * np.log(int(cell.horizon))
    assert row["regret / lower bound"] == pytest.approx(float(cell.final_regret) / bound)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--against instance", "instances become panels"),
        ("--where instance=nedle", "did you mean 'needle'"),
        ("--where instance=level --divide-by bound", "no positive lower bound"),
        ("--where instance=level --against k", "none of these cells depends on k"),
    ],
)
def test_bad_flags(flags, cause, klx, result):
    done = klx(f"show {result} {flags}")
    assert done.status == 2 and cause in done.err
