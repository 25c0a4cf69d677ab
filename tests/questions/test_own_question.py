"""A fourth question, in one file outside klx, is swept, resumed, grown, ranked and drawn."""

from pathlib import Path

import jax
import numpy as np
import pandas
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy import stats

import klx
from klx.cli.app import execute
from klx.studies import plan

MINE = '''
import dataclasses
import jax.numpy as jnp
import klx
from klx.questions import Column, Number, Question


@dataclasses.dataclass(frozen=True)
class SimpleRegret(Question):
    """The gap of the arm that has been pulled most, and how often that gap is over a tolerance."""

    tolerance: float = 0.0
    name = "simple regret"

    def numbers(self, point):
        return {"gap_left": Number(("time",), paired=True), "missed": Number(bound=1, whole=True)}

    def play(self, problem, settings):
        _, account, ok = self.record(klx.Recorder(), problem)
        means = jnp.asarray(problem.arms.means)
        gap = means.max() - means[account.pulls.argmax(-1)]
        return {"gap_left": gap, "missed": gap[:, -1] > self.tolerance, "ok": ok}

    def table(self, result, cells):
        return [*super().table(result, cells), Column("verdict", lambda row: "fine")]
'''
SPEC = """
question = "mine.py:SimpleRegret"
tolerance = 0.1
arms = "bernoulli:0.5-gap,0.5"
policy = ["ucb:c=c", "ucb:c=2"]
horizon = 20
runs = 64

[grid]
c = [0.01, 2]
gap = [0.0625, 0.25]
"""
pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("question")
    (folder / "mine.py").write_text(MINE)
    (folder / "spec.toml").write_text(SPEC)
    return folder


@pytest.fixture(autouse=True)
def in_small_chunks(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(plan, "lanes_for", lambda *_: 32)


@pytest.fixture
def result():
    return klx.load("whole.nc") if Path("whole.nc").exists() else klx.sweep("spec.toml", "whole.nc")


@pytest.mark.slow
def test_its_variables_are_the_means_of_its_numbers(result):
    def gaps(c):
        arms = klx.arms.Bernoulli([0.25, 0.5])
        runs = klx.simulate(klx.policies.ucb(c), arms, jax.random.key(0), 20, 64)
        return 0.25 * (np.asarray(runs.pulls).argmax(-1) == 0)

    cell, own = result.sel(policy="ucb:c=2", c=0.01, gap=0.25), gaps(2.0)
    assert_allclose(
        [cell.gap_left, cell.gap_left_stderr], [own.mean(0), stats.sem(own)], atol=1e-15
    )
    assert_allclose(cell.difference_stderr, stats.sem(own - gaps(0.01)), atol=1e-15)
    assert cell.missed == (own[:, -1] > 0).mean()
    assert (result.missed.sel(gap=0.0625) == 0).all()


@pytest.mark.slow
def test_it_goes_on_and_grows_but_not_with_other_code_or_keys(result):
    def stop(_):
        raise KeyboardInterrupt

    Path("less.toml").write_text(SPEC.replace("[0.01, 2]", "[2]").replace("runs = 64", "runs = 32"))
    with pytest.raises(KeyboardInterrupt):
        klx.sweep("less.toml", "a.nc", progress=stop)
    Path("other.py").write_text(MINE.replace("argmax", "argmin"))
    for old, new, cause in [("0.1\n", "0.2\n", "'tolerance'"), ("mine", "other", "the question")]:
        Path("other.toml").write_text(SPEC.replace(old, new))
        with pytest.raises(klx.InputError, match=f"differs in.*{cause}"):
            klx.sweep("other.toml", "a.nc")
    xarray.testing.assert_identical(klx.sweep("spec.toml", "a.nc"), result)


def test_it_is_ranked_and_drawn_with_or_without_its_file(result, capsys):
    assert (
        execute(["show", "whole.nc", "--csv", "a.csv", "--latex", "a.tex", "--plot", "a.svg"]) == 0
    )
    assert "verdict" not in capsys.readouterr().out
    assert "mean gap_left" in Path("a.svg").read_text()
    for gap, rows in pandas.read_csv("a.csv").groupby("gap"):
        assert rows.gap_left.is_monotonic_increasing and rows["rank"].iloc[0] == 1
        assert rows.gap_left.iloc[0] == result.gap_left.sel(gap=gap, time=20).min()

    own = ["--question", "mine.py:SimpleRegret", "--against", "c", "--plot", "b.svg"]
    assert execute(["show", "whole.nc", *own]) == 0
    assert "verdict" in capsys.readouterr().out
    assert "missed" in Path("b.svg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(Question)", "", "subclass of klx.questions.Question"),
        ('name = "simple regret"', "", "needs a `name`"),
        ('"missed": Number', '"policy": Number', "'policy' cannot name a variable"),
        ('Number(("time",), paired', 'Number(("hour",), paired', "no dimension 'hour'"),
        ('"missed": Number', '"c": Number', "rename it in the grid"),
        ("def play", "def plays", "needs a method play"),
    ],
)
def test_a_mistake_in_it_gets_one_line(old, new, cause, capsys):
    Path("wrong.py").write_text(MINE.replace(old, new))
    Path("wrong.toml").write_text(SPEC.replace("mine", "wrong"))
    assert execute(["sweep", "wrong.toml", "--out", "wrong.nc"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
