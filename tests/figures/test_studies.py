"""The worked studies' stored numbers, against independent calculations."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

STUDIES = Path(__file__).parents[2] / "experiments" / "studies"


def test_the_regret_of_each_constant_is_that_of_first_passage(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    script = runpy.run_path(str(STUDIES / "best_constant.py"))
    numbers = json.loads((STUDIES / "best_constant.json").read_text())
    horizons, chances = np.array(numbers["horizons"]), np.array(numbers["starving_chance"])
    chance = script["starving_chance"](0.45, 10**7)
    assert chance == pytest.approx(1.1e-4, rel=0.01)
    assert chances[horizons == 10**7, numbers["constants"].index(0.45)] == pytest.approx(chance)

    # At these horizons no plain run starved the best arm.
    far = horizons >= 10**7
    found = {name: np.array(x)[far] for name, x in numbers["formulas"][script["BUDGET"]].items()}
    truth = found["plain_regret"] + 0.1 * horizons[far, None] * chances[far]
    assert (abs(found["final_regret"] - truth) < 2 * found["final_stderr"]).all()
    assert (found["final_stderr"] < 0.1 * truth).all()
