"""Ratios to a rival and their verdicts, on runs that NumPy made."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy import stats

from klx import InputError
from klx.questions import judged, ratios, select


def result_of(engine="rounds", **runs):
    """A result from each policy's losses, (points, runs). The first policy is the baseline."""
    losses = np.array(list(runs.values()), float)
    count, dims = losses.shape[-1], ("policy", "x")
    variables = {}
    for name, values in (("loss", losses), ("difference", losses - losses[0])):
        variables[name] = dims, values.mean(-1)
        variables[f"{name}_stderr"] = dims, values.std(-1, ddof=1) / count**0.5
    for name, word in (("engine", engine), ("problem", "")):
        variables[name] = dims, np.full(losses.shape[:2], word, object)
    x = "x", np.arange(losses.shape[1]), {"sets": "instance", "used_by": [0] * len(runs)}
    attributes = {
        "question": "made up",
        "ranked_by": "loss",
        "baseline": next(iter(runs)),
        "runs": count,
    }
    return xarray.Dataset(variables | {"horizon": 100}, {"policy": [*runs], "x": x}, attributes)


def correlated(seed, points, *means, runs=200):
    rng = np.random.default_rng(seed)
    shared = rng.gamma(4, 1 / 8, (points, runs))
    return [mean * (shared + rng.gamma(16, 1 / 32, (points, runs))) for mean in means]


@pytest.mark.parametrize("baseline", ["mine", "rival", "other"])
def test_the_error_of_a_ratio_is_its_spread_if_paired_and_else_larger(baseline):
    points = 2000
    runs = dict(zip(("mine", "rival", "other"), correlated(0, points, 6, 10, 3), strict=True))
    lines = ratios(result_of(**{baseline: runs[baseline]} | runs), "rival", "mine")
    spread = ((lines.ratio - 0.6) / lines.stderr).std()
    if baseline == "other":
        assert spread < 1
    else:
        assert abs(spread - 1) < 4 / (2 * points) ** 0.5
        assert_allclose(lines.difference_stderr, stats.sem(runs["mine"] - runs["rival"], axis=1))


def test_verdicts_are_those_of_paired_t_tests_with_bonferronis_correction():
    mine, rival = correlated(1, 60, np.linspace(9, 11, 60)[:, None], 10)
    test = stats.ttest_rel(mine, rival, axis=1)
    wanted = np.where(test.pvalue < 0.05 / 60, np.where(test.statistic < 0, "win", "loss"), "tie")
    assert set(wanted) == {"win", "tie", "loss"}
    assert judged(ratios(result_of(mine=mine, rival=rival), "rival")).verdict.tolist() == [*wanted]


def test_equal_policies_seldom_get_any_verdict():
    mine, rival = correlated(2, 200 * 10, 5, 5, runs=50)
    lines = ratios(result_of(mine=mine, rival=rival), "rival")
    wrong = sum((judged(part).verdict != "tie").any() for _, part in lines.groupby(lines.x // 10))
    assert stats.binomtest(wrong, 200, 0.05).pvalue > 1e-3


@pytest.mark.parametrize(
    ("mine", "rival", "engine", "ratio", "verdict"),
    [
        ([1, 5] * 20, [1, 5] * 20, "rounds", 1, "tie"),
        ([0] * 40, [0] * 40, "rounds", 1, "tie"),
        ([0] * 40, [1, 2] * 20, "rounds", 0, "win"),
        ([1, 2] * 20, [0] * 40, "rounds", np.inf, "loss"),
        # Three runs that differ alike prove nothing. An exact difference does, if not a rounding.
        ([1, 2, 3], [2, 3, 4], "rounds", 2 / 3, "tie"),
        ([2, 2], [3, 3], "exact", 2 / 3, "win"),
        ([2, 2], [2 + 1e-12] * 2, "exact", 1, "tie"),
    ],
)
def test_runs_with_no_spread_and_regrets_of_zero(mine, rival, engine, ratio, verdict):
    line = judged(ratios(result_of(engine, mine=[mine], rival=[rival]), "rival")).iloc[0]
    assert (line.ratio, line.verdict) == (pytest.approx(ratio), verdict)
    assert np.isnan(line.stderr) == np.isinf(ratio)


def test_a_rival_with_no_result_gives_no_verdict():
    result = result_of(mine=[[1, 2]] * 2, rival=[[3, 5]] * 2)
    result.problem.loc["rival", 1] = "refused"
    lines = judged(ratios(result, "rival"))
    assert lines.problem.tolist() == ["", "refused"] and lines.verdict.tolist() == ["tie", ""]


def test_a_rival_is_found_by_any_spelling_that_has_one_meaning():
    result = result_of(**dict.fromkeys(["kl-UCB", "kl-ucb-plus-plus", "a b", "a_b"], ((1, 2),)))
    assert set(ratios(result, "kl-ucb++").versus) == {"kl-ucb-plus-plus"}
    assert set(ratios(result, "a_b").versus) == {"a_b"}
    with pytest.raises(InputError, match="unknown policy 'ab'"):
        ratios(result, "ab")


def test_bad_input_is_refused():
    result = result_of(mine=[[1, 2]], rival=[[3, 5]])
    with pytest.raises(InputError, match="did you mean 'rival'"):
        ratios(result, "rivel")
    with pytest.raises(InputError, match="keep two or more"):
        ratios(select(result, {"policy": "rival"}), "rival")
    with pytest.raises(InputError, match="rename it in the grid"):
        ratios(result.rename(x="ratio"), "rival")
