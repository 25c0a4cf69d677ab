"""The experiments on environments, against an independent program's regrets."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from klx.figures import published
from klx.figures.files import FIGURES, read_table
from klx.figures.other_papers import SPECS

ROOT = Path(__file__).parents[2]


def assert_agrees(table, references):
    final = table.dropna(subset="independent")
    assert final.independent.tolist() == references.independent.tolist()
    errors = np.hypot(final.stderr, final.independent_stderr)
    assert (abs(final["mean"] - final.independent) < 4 * errors).all()


@pytest.mark.parametrize("name", SPECS)
def test_the_gallery_agrees_and_has_its_spec(name):
    table = read_table(ROOT / "paper_figures" / f"{name}.csv")
    assert_agrees(table, published.rows_of(name, "regrets.csv"))
    assert tomllib.loads((ROOT / "experiments" / f"{name}.toml").read_text("utf-8")) == SPECS[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_fresh_runs_of_the_first_instance_agree(name, monkeypatch):
    first, arms = next(iter(SPECS[name]["arms"].items()))
    monkeypatch.setitem(SPECS[name], "arms", {first: arms})
    references = published.rows_of(name, "regrets.csv").query("instance == @first")
    assert_agrees(table := FIGURES[name].compute(True), references)
    assert FIGURES[name].draw(table).axes[0].lines
    kept = read_table(ROOT / "paper_figures" / f"{name}.csv").query("instance == @first")
    assert set(table) == set(kept)
    fixed = ["time", "is_change", "lower_bound"]
    np.testing.assert_allclose(table[fixed], kept[fixed], rtol=1e-5)
