import itertools
import subprocess
import sys
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import xarray
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from klx import InputError, plots
from klx.engines.result import Result
from klx.engines.trace import Trace
from klx.plots.style import PALETTE

TIMES = np.array([0, 10, 100])


def result(scale=1.0):
    """101 runs whose last regrets are 0, 1, ..., 100 times the scale."""
    regret = scale * np.outer(np.arange(101), [0, 0.5, 1])
    pulls = np.stack([200 - regret, 2 * regret], axis=-1).astype(int)
    return Result(TIMES, pulls, regret, regret - 7, True)


def shaded_at(ax, x):
    corners = ax.collections[0].get_paths()[0].vertices
    return sorted(set(corners[corners[:, 0] == x, 1]))


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_regret_draws_the_mean_two_errors_and_the_bound():
    ax = plots.regret({"a": result()}, lower_bound=2.0)
    mean, bound = ax.lines
    np.testing.assert_allclose(mean.get_xydata(), [[10, 25], [100, 50]])
    np.testing.assert_allclose(bound.get_ydata(), 2 * np.log([10, 100]))
    error = np.std(np.arange(101), ddof=1) / 101**0.5
    np.testing.assert_allclose(shaded_at(ax, 100), [50 - 2 * error, 50 + 2 * error])
    assert legend_of(ax) == ["a", "Lai–Robbins lower bound"]


def test_a_band_holds_the_central_share_of_runs():
    np.testing.assert_allclose(shaded_at(plots.regret(result(), band=0.9), 100), [5, 95])
    realised = plots.regret(result(), band=0.9, realised=True)
    np.testing.assert_allclose(shaded_at(realised, 100), [-2, 88])


def test_a_dataset_is_drawn_at_one_point_of_its_grid():
    values = np.arange(12.0).reshape(2, 2, 3)
    dims = ("policy", "c", "time")
    dataset = xarray.Dataset(
        {"regret": (dims, values), "stderr": (dims, values / 10)},
        {"policy": ["a", "b"], "c": [1, 2], "time": TIMES},
    )
    np.testing.assert_array_equal(plots.regret(dataset.sel(c=2)).lines[1].get_ydata(), [10, 11])
    assert legend_of(plots.regret(dataset.sel(c=2, policy="b"))) == ["b"]
    assert legend_of(plots.regret({"mine": dataset.sel(c=2, policy="b")})) == ["mine"]
    with pytest.raises(InputError, match="one axis of times"):
        plots.regret({"mine": dataset.sel(c=2)})
    with pytest.raises(InputError, match="choose one value of c"):
        plots.regret(dataset)


def test_lines_sort_x_and_show_a_lone_point():
    line = plots.lines([3, 1, 2], {"a": ([30, 10, 20], [1, 1, 1])}).lines[0]
    np.testing.assert_array_equal(line.get_xydata(), [[1, 10], [2, 20], [3, 30]])
    lone = plots.lines(np.arange(30), {"a": (np.where(np.arange(30) == 7, 1, np.nan), 0)}).lines[0]
    assert lone.get_marker() == "o" and lone.get_markevery() is None


def test_a_lone_point_on_a_log_axis_has_room():
    _, axes = plots.panels(1, 2)
    for ax in axes:
        plots.lines([50], {"a": ([1], 0.1), "b": ([2], 0.1)}, log_x=True, ax=ax)
        low, high = ax.get_xlim()
        assert 10 < low < 40 and 60 < high < 250


def test_a_box_has_the_quartiles():
    box = plots.boxes({"a": result()}).patches[0]
    assert (box.get_x(), box.get_width()) == (25, 50)
    box = plots.boxes({"a": result(2)}, arm=1, time=10).patches[0]
    assert (box.get_x(), box.get_width()) == (50, 100)


def test_indices_leave_out_untried_arms_and_mark_the_pulls():
    indices = np.array([[np.inf, np.inf], [1, np.inf], [1.5, 0.5]])
    ax = plots.indices(Trace(np.array([0, 1, 0]), np.ones(3), indices, np.array([0.9, 0.1])))
    mean, index, pulled = ax.lines[:3]
    assert mean.get_ydata()[0] == 0.9
    np.testing.assert_array_equal(index.get_ydata(), [np.nan, 1, 1.5])
    np.testing.assert_array_equal(pulled.get_xdata(), [0, 2])


def test_a_heat_map_keeps_each_value_at_its_place():
    z = np.array([[1, 2, np.nan], [4, 5, 6]])
    mesh = plots.heat_map([16, 1, 4], [1, 0], z, log_x=True).collections[0]
    np.testing.assert_array_equal(mesh.get_array().filled(0), [[5, 6, 4], [2, 0, 1]])
    np.testing.assert_allclose(mesh.get_coordinates()[0, :, 0], [0.5, 2, 8, 32])


@pytest.mark.parametrize("log_z", [False, True])
@pytest.mark.parametrize("z", [[[-1, 30]], [[0, 0]], [[np.nan, np.nan]]])
def test_a_centred_map_has_zero_in_the_middle(z, log_z):
    mesh = plots.heat_map([0, 1, 2], [5], z, centred=True, log_z=log_z).collections[0]
    assert mesh.norm(0) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a*log(t/n) - (b - 1); a=0.5, b=2", r"$a\,\log(t/n) - (b - 1),\ a = 0.5,\ b = 2$"),
        ("t/(K*n) + t/K*n", r"$t/(K\,n) + (t/K)\,n$"),
        ("(-t)^2^eta * 3", r"$(-t)^{2^{{\eta}}} \cdot 3$"),
        ("sqrt(sum_arms(n_j)/t)", r"$\sqrt{\Sigma_{j}(n_{j})/t}$"),
        (
            "where(n<=c1, my_c, floor(t))",
            r"$\mathrm{where}(n \leq c_{1}, \mathrm{my\_c}, \lfloor t\rfloor )$",
        ),
        *((text, text) for text in ("ocucb-n", "UCB (t)", "$t$ + 1", "a + b")),
        ("kl-ucb:g=log(t)", r"kl-ucb: $g = \log(t)$"),
        ("ucb:c=0.50; window=1e5", r"ucb: $c = 0.50$; $\mathrm{window} = 10^{5}$"),
        ("log(t) (poisson), a_b", r"$\log(t)$ (poisson), a_b"),
        *((text, text) for text in ("$x, c=2", r"\alpha; c=2", "c=", "a=b")),
        ("top-K + UCB", "top-K + UCB"),
    ],
)
def test_a_legend_shows_a_formula_as_mathematics(name, shown, tmp_path):
    ax = plots.regret({name: result()})
    assert legend_of(ax) == [shown]
    assert ax.get_legend().get_texts()[0].get_parse_math() == (name != shown)
    ax.get_legend().get_window_extent()  # Lays the mathematics out, which fails if it is not valid.


def test_no_two_lines_share_a_colour_or_a_look_in_grey():
    names = [f"{c} * log(t)" for c in range(38)] + ["thompson", "kl-UCB++"]
    _, axes = plots.panels(1, 2)
    for ax, order in zip(axes, (names, names[::-1]), strict=True):
        lines = plots.regret({name: result() for name in order}, ax=ax).lines
        assert len({to_rgb(x.get_color()) for x in lines}) == len(names)
        assert len({(x.get_linestyle(), x.get_marker()) for x in lines}) == len(names)
    assert [x.get_color() for x in axes[0].lines] == [x.get_color() for x in axes[1].lines][::-1]
    lines = plots.regret({"thompson": result(), "UCB": result()}).lines
    assert [x.get_color() for x in lines] == [plots.style_of(x.get_label())["color"] for x in lines]
    assert plots.style_of("kl-UCB++") == plots.style_of("kl_ucb_plus_plus")
    assert plots.style_of("kl-UCB++") != plots.style_of("kl-UCB+")


# The textbook approximations of dichromatic sight, on linear RGB.
SIGHTS = {
    "typical": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def least_distance(colours, sight):
    """In CIE L*a*b*, where about 2.3 is just noticeable."""
    rgb = np.array([to_rgb(colour) for colour in colours])
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array([[0.412, 0.358, 0.180], [0.213, 0.715, 0.072], [0.019, 0.119, 0.950]])
    xyz = np.clip(linear @ np.transpose(sight), 0, 1) @ to_xyz.T / to_xyz.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.c_[116 * y, 500 * (x - y), 200 * (y - z)]
    return min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2))


def test_colour_blind_readers_can_tell_the_colours_apart():
    assert min(least_distance(PALETTE, sight) for sight in SIGHTS.values()) > 10
    assert least_distance(matplotlib.color_sequences["tab10"], SIGHTS["protan"]) < 10


def test_text_is_literal_even_where_tex_is_on(tmp_path):
    names = [r"$\frac{$ 5%", "_x", "a<b&c"]
    figure, axes = plots.panels(2, 2)
    results = {name: result() for name in names}
    plots.regret(results, ax=axes[0, 0])
    plots.boxes(results, ax=axes[0, 1])
    plots.lines([1], {names[0]: ([1], [1])}, xlabel=names[0], ylabel=names[0], ax=axes[1, 0])
    plots.heat_map([1], [1], [[1]], xlabel=names[0], label=names[0], ax=axes[1, 1])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.save(figure, tmp_path / "a.svg")
    drawn = (tmp_path / "a.svg").read_text()
    assert drawn.count(f">{names[0]}</text>") == 7
    assert drawn.count(">_x</text>") == drawn.count(">a&lt;b&amp;c</text>") == 2
    with matplotlib.rc_context({"text.usetex": True}):
        assert not plots.regret(results).get_legend().get_texts()[0].get_usetex()


@pytest.mark.filterwarnings("error")
def test_long_and_many_names_leave_room_for_the_curves():
    ax = plots.regret({f"{i}\x1b" + " log(t) +" * 500: result() for i in range(40)})
    ax.figure.draw_without_rendering()
    assert ax.get_window_extent().width > 3 * ax.figure.dpi
    assert (
        ax.figure.bbox.padded(1).count_contains(ax.get_legend().get_window_extent().corners()) == 4
    )


def test_plots_go_on_the_axes_that_are_given():
    ax = Figure().subplots()
    assert plots.regret({"a": result()}, ax=ax) is ax
    assert legend_of(plots.regret({"b": result()}, ax=ax)) == ["a", "b"]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_the_same_picture_is_the_same_file(tmp_path, name, start):
    files = []
    for _ in range(2):
        plots.save(plots.regret(result()), tmp_path / name)
        files.append((tmp_path / name).read_bytes())
    assert files[0] == files[1] and files[0].startswith(start)
    assert b"/Type3" not in files[0]


@pytest.mark.slow
def test_matplotlib_is_left_as_it_was(tmp_path):
    script = """
import sys, matplotlib
before = dict(dict.items(matplotlib.rcParams))
from klx import plots
plots.save(plots.lines([1, 2], {"a": ([1, 2], 0)}), "a.pdf")
assert dict(dict.items(matplotlib.rcParams)) == before
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "a.pdf").exists()


MEANS_ONLY = SimpleNamespace(times=TIMES, mean_regret=TIMES, stderr=0 * TIMES)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plots.regret({}), "1 to 40 curves"),
        (lambda: plots.regret(dict.fromkeys(range(41), MEANS_ONLY)), "not 41"),
        (lambda: plots.regret([result()]), "dict of names and results"),
        (lambda: plots.regret(result(), band=99), "share of the runs"),
        (lambda: plots.regret(MEANS_ONLY, band=0.5), "klx.simulate"),
        (lambda: plots.boxes(result(), time=50), r"at=\[50\]"),
        (lambda: plots.boxes(result(), arm=2), "0 to 1"),
        (lambda: plots.indices(result()), "klx.trace"),
        (lambda: plots.lines([1, 2], {"a": ([1], [1])}), "each value of x"),
        (lambda: plots.lines([0, 2], {"a": ([1, 1], 0)}, log_x=True), "positive"),
        (lambda: plots.heat_map([1, 2], [1, 2, 3], np.ones((2, 3))), "a row for each y"),
        (lambda: plots.heat_map([0, 1], [1], [[1, 1]], log_x=True), "positive"),
        (lambda: plots.save(Figure(), "a.doc"), ".png, .pdf or .svg"),
    ],
)
def test_bad_input_is_refused(draw, cause):
    with pytest.raises(InputError, match=cause):
        draw()
