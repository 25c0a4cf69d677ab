"""Which cells are marked as tied with the best, and how a table is exported."""

import csv
import io

import numpy as np
import pytest
import xarray
from scipy import stats

from klx.questions import question_of
from klx.results import export, ranking
from klx.results.text import estimate

FIXED = "c * log(t); c=1"


@pytest.fixture
def result():
    """A made-up result, whose baseline ignores c."""
    coordinates = {
        "policy": ["c * log(t)", FIXED],
        "c": ("c", [0.75, 1, 1.5], {"sets": "policy", "used_by": [1, 0]}),
        "gap": ("gap", [0.0625, 0.125], {"sets": "instance", "used_by": [0, 0]}),
    }
    regret = np.random.default_rng(0).uniform(5, 9, (2, 3, 2))
    regret[1] = regret[1, 0]
    cells = {
        "loss": regret,
        "loss_stderr": 0 * regret + 0.1,
        "difference": regret - regret[1],
        "difference_stderr": 0 * regret + 0.1,
        **dict.fromkeys(("engine", "problem"), np.full(regret.shape, "", object)),
    }
    variables = {name: (tuple(coordinates), x) for name, x in cells.items()} | {"horizon": 200}
    attributes = {"question": "made up", "ranked_by": "loss", "baseline": FIXED, "runs": 3072}
    return xarray.Dataset(variables, coordinates, attributes)


def rank(result):
    return question_of(result).rank(result)


def with_numbers(result, regret, stderr, difference_stderr):
    """One instance, whose cells are c = 0.75, 1, 1.5 and the baseline, with made-up numbers."""
    result = result.isel(gap=[0]).copy(deep=True)
    for name, values in {
        "loss": regret,
        "loss_stderr": stderr,
        "difference_stderr": difference_stderr,
    }.items():
        cells = np.array([values[:3], [values[3]] * 3], float)
        result[name].values.T[...] = cells.T
    return result


def test_cells_are_ranked_within_their_instance_and_appear_once(result):
    cells = rank(result)
    assert list(cells.gap) == [0.0625] * 4 + [0.125] * 4
    assert cells.c[cells.policy == FIXED].isna().all()
    for gap, rows in cells.groupby("gap"):
        assert rows.loss.is_monotonic_increasing
        assert rows.loss.iloc[0] == result.loss.sel(gap=gap).min()
        assert rows["rank"].iloc[0] == 1


def test_the_margin_allows_for_all_the_pairs(result):
    margin = stats.t.isf(0.025 / 6, 3071) * np.hypot(1, 1)
    regret = [10, 10 + 0.999 * margin, 10 + 1.001 * margin, 50]
    cells = rank(with_numbers(result, regret, [1] * 4, [5, 5, 5, 0]))
    assert list(cells.tied) == [True, True, False, False]


def test_a_small_paired_error_tells_cells_apart(result):
    cells = rank(with_numbers(result, [10.5, 10.6, 10.7, 10], [1] * 4, [0.1, 0.3, 0.1, 0]))
    assert list(cells.tied) == [True, False, True, False]


@pytest.mark.parametrize(
    ("mean", "stderr", "text"),
    [
        (1e-300, 2.5e-302, "1.000e-300 ± 2.5e-302"),
        (-1e40, 2.5e37, "-1.0000e+40 ± 2.5e+37"),
        (0.0, 1e-300, "0.0 ± 1.0e-300"),
        (1e-303, 1e-300, "1.0e-303 ± 1.0e-300"),
        (1.0, 1e-300, "1.00000000000000 ± 1.0e-300"),
        (1e40, 0.0, "1e+40 ± 0"),
        (0.00123, 0.00004, "0.001230 ± 0.000040"),
    ],
)
def test_extreme_numbers_are_short(mean, stderr, text):
    assert estimate(mean, stderr) == text


def test_names_stay_text_in_a_spreadsheet(result):
    names = ["=1+1", '-log(n/t); "c"=1']
    cells = rank(result.assign_coords(policy=names).assign_attrs(baseline=names[1]))
    rows = list(csv.DictReader(io.StringIO(export.to_csv(cells).decode("utf-8-sig"))))
    assert {row["policy"] for row in rows} == {f"'{name}" for name in names}
    assert [float(row["difference"]) for row in rows] == list(cells.difference)


def test_names_stay_text_in_latex():
    labels = [(r"[$\input{x}$ & 5% ^ #",)]
    table = export.Table(["a_b"], labels, [("<",)], [[export.Entry("-1.5 ± 0.1")]], "two\nlines")
    assert table.latex().splitlines()[:-2] == [
        "% two lines",
        r"\begin{tabular}{lr@{}l@{}l}",
        r"\hline",
        r"a\_b & \multicolumn{3}{c}{\textless{}} \\",
        r"\hline",
        r"{[}\$\textbackslash{}input\{x\}\$ \& 5\% \textasciicircum{} \# & "
        r"$-$1&.5&~$\pm$ 0.1 \\",
    ]


def test_the_policies_that_use_a_name_survive_xarrays_selection_and_renaming():
    c = "c", [1, 2], {"used_by": [1, 0]}
    result = ranking.note_order(xarray.Dataset(coords={"policy": ["mine", "rival"], "c": c}))
    assert ranking.policies_using(result.sel(policy=["rival", "mine"]), "c") == ["mine"]
    assert ranking.policies_using(result.sel(policy=["rival"]), "c") == []
    assert ranking.policies_using(result.assign_coords(policy=["A", "B"]), "c") == ["A"]
