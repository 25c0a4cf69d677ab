"""`klx figures`, and the figures that need no comparison of policies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import rel_entr

from klx.cli.app import execute
from klx.figures import NAMES, published
from klx.figures.files import FIGURES, read_table, write_table

GALLERY = Path(__file__).parents[2] / "paper_figures"


def kl(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("figures") / "new $folder" / "[x]"
    assert execute(["figures", "pinsker", "3", "--out", str(out)]) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("klx.figures.files.save", lambda figure, path: path.touch())
        assert execute(["figures", "1", "KL_bound", "08", "--out", str(out)]) == 0
    return out


@pytest.mark.slow
def test_each_figure_is_three_files(folder):
    names = ("ucb-in-action", "kl-bound", "pinsker", "simplex")
    expected = {f"{name}.{kind}" for name in names for kind in ("png", "pdf", "csv")}
    assert {path.name for path in folder.iterdir()} == expected
    assert (folder / "pinsker.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "pinsker.pdf").read_bytes().startswith(b"%PDF")


def test_ucb_plays_the_largest_of_the_talks_indices(folder):
    table = pd.read_csv(folder / "ucb-in-action.csv").query("time >= 3")
    bonus = np.sqrt(np.log(table.time) / (2 * table.pulls))
    np.testing.assert_allclose(table.ucb, table.sample_mean + bonus, rtol=1e-5)
    np.testing.assert_allclose(
        table[table.pulled_next == 1].sort_values("time").ucb,
        table.groupby("time").ucb.max(),
        rtol=1e-6,
    )


def test_the_crossings_are_at_the_level(folder):
    left, right = pd.read_csv(folder / "kl-bound.csv").drop_duplicates("curve").itertuples()
    assert left.crossing < left.centre and right.crossing > right.centre
    found = kl(left.crossing, left.centre), kl(right.centre, right.crossing)
    np.testing.assert_allclose(found, np.log(20) / 20, rtol=1e-4)


def test_kl_lies_over_the_parabola(folder):
    table = pd.read_csv(folder / "pinsker.csv")
    np.testing.assert_allclose(table.kl, kl(table.p, table.q), atol=1e-5)
    assert (table.kl >= table.parabola - 1e-7).all()


def test_the_neighbourhoods_have_their_radii(folder):
    cases = pd.read_csv(folder / "simplex.csv").groupby("case", sort=False)
    laws = [
        {shape: rows[["q0", "q1", "q2"]].to_numpy() for shape, rows in case.groupby("shape")}
        for _, case in cases
    ]
    for law in laws:
        np.testing.assert_allclose(rel_entr(law["estimate"], law["KL"]).sum(1), 0.125, atol=1e-4)
        np.testing.assert_allclose(abs(law["estimate"] - law["L1"]).sum(1), 0.5, atol=1e-5)
    # What the second and third panels are there to show.
    assert laws[1]["L1 best"][0, 0] == 0 < laws[1]["KL best"][0, 0]
    assert laws[2]["KL best"][0, 2] == 0 < laws[2]["L1 best"][0, 2]


def test_every_name_has_a_definition_with_a_title_of_its_own():
    assert set(FIGURES) == set(NAMES)
    assert len({figure.title for figure in FIGURES.values()}) == len(NAMES)


@pytest.fixture
def undrawn(monkeypatch):
    """Leave out the rendering of pictures, which takes most of a command's time."""
    monkeypatch.setattr("klx.figures.files.save", lambda figure, path: None)


@pytest.mark.usefixtures("undrawn")
def test_a_figure_is_replaced_only_with_overwrite(tmp_path, monkeypatch, capsys):
    full = (GALLERY / "two-arms.csv").read_bytes()
    (table := tmp_path / "two-arms.csv").write_bytes(full)
    few = read_table(table).assign(runs=512)
    monkeypatch.setitem(FIGURES, "two-arms", FIGURES["two-arms"]._replace(compute=lambda _: few))
    line = ["figures", "pinsker", "two-arms", "--quick", "--out", str(tmp_path)]
    assert execute(line) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "two-arms.csv' exists: add --overwrite" in message
    assert list(tmp_path.iterdir()) == [table] and table.read_bytes() == full
    assert execute([*line, "--overwrite"]) == 0
    assert set(read_table(table).runs) == {512}


@pytest.mark.usefixtures("undrawn")
def test_the_command_says_which_curves_miss(tmp_path, capsys):
    # As a release that lacked the variant wrote it: ten curves, of which CP-UCB misses.
    rows = read_table(GALLERY / "ten-arms.csv")
    variant = rows.policy == "CP-UCB (2011 variant)"
    rows.loc[rows.policy == "CP-UCB", "published"] = rows.published[variant].values
    write_table(rows[~variant], table := tmp_path / "ten-arms.csv")
    before = table.read_bytes()
    assert execute(["figures", "ten-arms", "--redraw", "--out", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("NO")] == ["CP-UCB"]
    assert sum(line.endswith("yes") for line in lines) == 8
    assert table.read_bytes() == before


def test_the_tolerance_is_as_stated_and_a_failed_run_is_outside_it():
    rows = {"policy": ["a", "b"], "published": 200, "mean": [211, np.nan], "stderr": 1}
    assert list(published.worst_points(pd.DataFrame(rows)).share) == [2, np.inf]


@pytest.mark.parametrize(
    ("arguments", "csv", "cause"),
    [
        (["pinsker", "ten-arm"], "", "did you mean 'ten-arms'"),
        (["99"], "", "unknown figure '99'"),
        (["3", "--out", "pinsker.csv"], "", "is a file"),
        (["2", "--redraw", "--out", "."], "", "kl-bound.csv: No such file"),
        (["3", "--redraw", "--out", "."], "", "is not CSV"),
        (["3", "--redraw", "--out", "."], "p,format\n1,2\n", "in format 1"),
        (["3", "--redraw", "--out", "."], "p,format\n1,1\n", "the numbers of pinsker"),
    ],
)
def test_bad_input_gets_one_line_and_no_files(tmp_path, monkeypatch, capsys, arguments, csv, cause):
    monkeypatch.chdir(tmp_path)
    Path("pinsker.csv").write_text(csv)
    assert execute(["figures", *arguments]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["pinsker.csv"]
