"""The experiments on environments, against an independent program's regrets."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from klx.figures import other_papers
from klx.figures.files import FIGURES, read_table

ROOT = Path(__file__).parents[2]
SWEEPS = {
    "changing-means": other_papers.CHANGING_MEANS,
    "several-plays": other_papers.SEVERAL_PLAYS,
    "cascades": other_papers.CASCADES,
}


def assert_agrees(table, references):
    final = table.dropna(subset="independent")
    assert final.independent.tolist() == [value for _, value, _ in references.values()]
    errors = np.hypot(final.stderr, final.independent_stderr)
    assert (abs(final["mean"] - final.independent) < 4 * errors).all()


@pytest.mark.parametrize("name", SWEEPS)
def test_the_gallery_agrees_and_has_its_spec(name):
    sweep = SWEEPS[name]
    assert_agrees(read_table(ROOT / "paper_figures" / f"{name}.csv"), sweep.references)
    spec = tomllib.loads((ROOT / "experiments" / f"{name}.toml").read_text("utf-8"))
    assert spec == sweep.spec | {"runs": sweep.runs}


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_fresh_runs_of_the_first_instance_agree(name):
    sweep = SWEEPS[name]
    first, arms = next(iter(sweep.spec["arms"].items()))
    references = {key: row for key, row in sweep.references.items() if key[0] == first}
    part = sweep._replace(spec=sweep.spec | {"arms": {first: arms}}, references=references)
    assert_agrees(table := part.compute(True), references)
    assert FIGURES[name].draw(table).axes[0].lines
