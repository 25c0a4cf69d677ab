"""The experiments of `klx.contrib`, against their papers' numbers."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from klx.figures.contributed import PUBLISHED, SPECS
from klx.figures.files import FIGURES, read_table

ROOT = Path(__file__).parents[2]


def assert_agrees(table, name):
    final = table.dropna(subset="paper")
    assert len(final) == PUBLISHED.instance.isin(SPECS[name]["arms"]).sum()
    # A reading error is a limit, and no standard error.
    own, theirs = final.stderr, final.paper_error
    allowed = theirs + 4 * own if name == "unimodal" else 4 * np.hypot(own, theirs)
    assert (abs(final["mean"] - final.paper) < allowed).all()


@pytest.mark.parametrize("name", SPECS)
def test_the_gallery_agrees_and_has_its_spec(name):
    assert_agrees(table := read_table(ROOT / "paper_figures" / f"{name}.csv"), name)
    assert tomllib.loads((ROOT / "experiments" / f"{name}.toml").read_text("utf-8")) == SPECS[name]
    assert set(table.policy) <= {x.get_label() for x in FIGURES[name].draw(table).axes[0].lines}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", ["unimodal", "duels", "information"])
def test_fresh_runs_agree(name):
    assert_agrees(FIGURES[name].compute(True), name)
