"""The table and the pictures that `klx show` makes for a paper."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy.special import rel_entr

from klx import InputError, load, plots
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
    upper, lower, *rows = (x.split(r" \\")[0].split(" & ") for x in lines if r" \\" in x)
    assert upper[2] == r"\multicolumn{6}{c}{needle}"
    header = [x.removeprefix(r"\multicolumn{3}{c}") for x in lower]
    assert header == ["policy", r"{easy \& 100\%}", "{$k = 3$}", "{$k = 2$}", "{level}"]
    formulas = [rf"$\log(t)\,c,\ c = {c}$" for c in (4, 8)]
    assert [row[0] for row in rows] == ["low", "twin", *formulas]
    assert [row[2].startswith(r"\textbf") for row in rows] == [True, True, False, False]
    cell = load(result).sel(policy="log(t)*c", instance="needle", k=2, c=8)
    wanted = terminal.estimate(float(cell.final_regret), float(cell.final_stderr))
    assert rows[3][3] == wanted.replace(".", "&.", 1).replace(" ±", r"&~$\pm$")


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
    over = {"log-t": r"$\log T$", "sqrt-kt": r"$\sqrt{KT}$", "bound": "lower bound"}[rate]
    assert ax.get_ylabel() == f"final regret / {over}"
    assert any(name.startswith("regret / ") for name in pandas.read_csv("c.csv").columns)


def test_instances_are_panels_and_a_policy_that_ignores_the_name_is_level(klx, result, drawn):
    klx(f"show {result} --against c --where instance=level,needle --where k=2 --plot p.png")
    axes = drawn["p.png"].axes
    assert [ax.get_title("left") for ax in axes] == ["level", "needle, $k = 2$"]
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
    assert titles[:2] == ["low", "twin"] and len(titles) == 3
    assert drawn["h.png"].get_suptitle() == "needle"


def test_chosen_times_and_a_constant_are_columns_with_ranks_within_each(klx, result):
    done = klx(f"show {result} --where instance=needle --at 3,1e2 --columns c,t --csv c.csv")
    header, *rows = done.out.splitlines()[1:8]
    assert " ".join(header.split()) == "instance k policy c=4, t=3 c=4, t=100 c=8, t=3 c=8, t=100"
    # The decimal points and the signs stand in columns.
    assert len({tuple(i for i, x in enumerate(row) if x == "±") for row in rows}) == 1
    assert rows[0].index(".") == rows[5].index(".")
    cells, regret = pandas.read_csv("c.csv"), load(result).regret.sel(instance="needle")
    assert len(cells) == 24 and cells["quantile 50%"].isna().all()
    for _, x in cells.iterrows():
        rivals = regret.sel(k=x.k, c=x.c, time=x.t)
        own = float(rivals.sel(policy=x.policy))
        assert x.regret == pytest.approx(own) and x["rank"] == 1 + (rivals < own).sum()


def test_versus_prints_draws_and_exports_the_ratio(klx, result, drawn):
    done = klx(f"show {result} --versus low --csv c.csv --plot p.png --heatmap h.png")
    assert "twin wins 0, ties 4 and loses 0.\nlog(t)*c wins 0, ties 2 and loses 6." in done.out
    assert len(pandas.read_csv("c.csv")) == 12
    regret = load(result).regret.sel(instance="needle", k=[2, 3])
    ratio = regret.sel(policy="log(t)*c") / regret.sel(policy="low")
    twin, own, bar = drawn["h.png"].axes
    assert_allclose(own.collections[0].get_array(), ratio.sel(time=200).T)
    colours, grey = (mesh.get_array() for mesh in twin.collections)
    assert (colours.count(), grey.count()) == (0, 4) and bar.get_yscale() == "log"
    assert own.collections[0].norm(1.0) == pytest.approx(0.5)
    curve = drawn["p.png"].axes[2].lines[2]
    assert_allclose(curve.get_ydata()[1:], ratio.sel(k=2, c=8)[1:])


def test_a_picture_takes_its_scales_lines_bars_and_labels(klx, result, drawn):
    flags = "--xscale linear --yscale log --bound --band 0.9 --markers --size 6x3 --panels c"
    flags += r" --line 'mine: c*sqrt(K*t) + T/k' --xlabel '$5_a' --title 'ucb:c=2'"
    assert (
        klx(f"show {result} --where instance=needle --where k=3 --plot p.png {flags}").status == 0
    )
    figure, cell = drawn["p.png"], load(result).sel(policy="low", instance="needle", k=3, c=8)
    ax, times = figure.axes[1], cell.time.values
    assert (ax.get_xscale(), ax.get_yscale(), *figure.get_size_inches()) == ("linear", "log", 6, 3)
    assert (figure.get_suptitle(), ax.get_title("left")) == ("ucb: $c = 2$", "$c = 8$")
    assert ax.get_xlabel() == "$5_a" and not ax.xaxis.label.get_parse_math()
    low, _, _, bar, _, _, bound, own = ax.lines
    assert (low.get_marker(), low.get_markevery()) == ("o", None)
    assert_allclose(bar.get_ydata(), cell.quantiles.sel(level=[0.05, 0.95]))
    assert_allclose(bound.get_ydata(), 2 * 0.2 / kl(0.3, 0.5) * np.log(times), 1e-5)
    assert_allclose(own.get_ydata(), 8 * np.sqrt(3 * times) + 200 / 3)


def test_a_band_and_the_bound_follow_a_name_and_a_rate(klx, result, drawn):
    klx(f"show {result} --against k --band 0.5 --bound --divide-by sqrt-kt --plot p.png")
    (ax,), rate = drawn["p.png"].axes, np.sqrt([400, 600])
    cell = load(result).sel(policy="low", instance="needle", k=3, c=4)
    corners = ax.collections[0].get_paths()[0].vertices
    edges = np.unique(corners[corners[:, 0] == 3, 1])
    assert_allclose(edges, cell.quantiles.sel(level=[0.25, 0.75]) / rate[1])
    bound = np.array([1, 2]) * 0.2 / kl(0.3, 0.5) * np.log(200) / rate
    assert_allclose(ax.lines[-1].get_ydata(), bound, 1e-5)


@pytest.mark.parametrize("count", range(1, 13))
def test_every_row_of_panels_is_centred(count):
    _, axes = plots.canvas.grid_of([pandas.Series({"k": k}) for k in range(count)], None)
    places = pandas.DataFrame([ax.get_position().extents for ax in axes], columns=[*"lbrt"])
    centres = (places.l + places.r).groupby(places.b).mean()
    assert len(axes) == count and np.ptp(centres) < 1e-9 and np.ptp(places.r - places.l) < 1e-9


def test_policies_chosen_by_sel_are_refused(result):
    with pytest.raises(InputError, match="not with `sel`"):
        plots.sweep(load(result).sel(policy=["low", "twin"]))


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
    table = export.Table(["policy"], [(name,)], [("x",)], [[export.Entry("1")]], "Метод").latex()
    assert f"\n{cell} & " in table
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
        ("--versus lo", "did you mean 'low'"),
        ("--at 99", "the nearest is 100"),
        ("--at soon", "whole number"),
        ("--columns t", "--at"),
        ("--panels d --plot p.png", "it has instance, k, c"),
        ("--bound", "add --plot"),
        ("--band 0.8 --plot p.png", "0.5 or 0.9"),
        ("--band 0.9 --at 100 --plot p.png", "at the horizon"),
        ("--versus low --bound --plot p.png", "no lower bound"),
        ("--where instance=level --bound --plot p.png", "no lower bound is known"),
        ("--where instance=level --line 2*n --plot p.png", "unknown name 'n'"),
        ("--size 1000x3 --plot p.png", "2 to 40 inches"),
    ],
)
def test_bad_flags(flags, cause, klx, result):
    done = klx(f"show {result} {flags}")
    assert (done.status, done.out) == (2, "") and cause in done.err
