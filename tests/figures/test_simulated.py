"""The simulated figures, computed with few runs and as committed at the paper's scale."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from cases import long, slow

import klx
from klx.environments.base import Account
from klx.figures import NAMES, published, shared
from klx.figures.files import FIGURES, read_table
from klx.unlucky.mean import WeightedRuns

GALLERY = Path(__file__).parents[2] / "paper_figures"
# The curves and the points of each published figure.
PUBLISHED = {"two-arms": (6, 27), "ten-arms": (9, 45), "truncated-exponentials": (6, 27)}
# Of the worse arm's pulls at time 5,000, read from Figure 1 of Garivier and Cappé (2011).
QUARTILES = {
    "kl-UCB": (76, 117, 169),
    "UCB": (178, 241, 311),
    "UCB-Tuned": (86, 142, 206),
    "UCB-V": (446, 505, 568),
    "DMED": (130, 203, 294),
    "MOSS (2011 variant)": (175, 224, 282),
}


@functools.cache
def computed(name):
    table = FIGURES[name].compute(True).reset_index(drop=True)
    assert FIGURES[name].draw(table).axes[0].lines
    return table


def committed(name):
    return read_table(GALLERY / f"{name}.csv")


def tables(*names):
    """Run a test on each figure's fresh table and on its committed one."""
    cases = [(table_of, name) for table_of in (computed, committed) for name in names]
    quick = [case for case in cases if case[0] is committed]
    tiers = {"ten-arms": long, "truncated-exponentials": long}
    marked = [case if case in quick else tiers.get(case[1], slow)(*case) for case in cases]
    return pytest.mark.parametrize(("table_of", "name"), marked)


def at(table, time):
    return table[table.time == time].set_index("policy")


@pytest.mark.slow
def test_a_comparison_counts_the_runs_that_are_too_rare_to_meet(monkeypatch):
    monkeypatch.setattr(shared, "HORIZON", 200)
    monkeypatch.setattr(shared, "TIMES", [])
    policy, arms = klx.policies.kl_ucb("0.2 * log(t)"), klx.arms.Bernoulli([0.99, 0.3])
    (row,) = shared.compare({"unsafe": policy}, arms, quick=True).itertuples()
    truth = klx.exact(policy, arms, 200).mean_regret[-1]
    assert abs(row.mean - truth) < 3 * row.stderr < 0.1 * truth


@tables(*PUBLISHED)
def test_every_published_curve_is_reproduced(table_of, name):
    rows = published.compared(table_of(name))
    assert (rows.policy.nunique(), len(rows)) == PUBLISHED[name]
    missed = rows[rows.share > 1]
    assert missed.empty, missed[["policy", "time", "mean", "stderr", "published"]]


@tables("two-arms")
def test_the_published_quartiles_are_reproduced(table_of, name):
    boxes = at(table_of(name), 5000)
    for policy, quartiles in QUARTILES.items():
        box = boxes.loc[policy]
        # Of a normal sample, a quartile has 1.36 times the standard error of the mean.
        slack = 0.5 + 3 * 1.36 * box.stderr
        found = box[["pulls_25%", "pulls_50%", "pulls_75%"]].astype(float)
        np.testing.assert_allclose(found, quartiles, rtol=0.01, atol=slack, err_msg=policy)


@tables("ten-arms")
def test_cp_ucb_and_the_true_moss_match_independent_simulations(table_of, name):
    rows = at(table_of(name), 5000)
    for policy, value, error in (("CP-UCB", 84.6, 0.3), ("MOSS", 208, 0.5)):
        assert abs(rows["mean"][policy] - value) < 3 * np.hypot(rows.stderr[policy], error)


@tables(*PUBLISHED)
def test_the_tolerance_tells_the_true_moss_from_the_published_one(table_of, name):
    table = table_of(name)
    claimed = table[table.policy == "MOSS (2011 variant)"].published.to_numpy()
    swapped = table[table.policy == "MOSS"].assign(published=claimed)
    assert published.worst_points(swapped).share.item() > 2


@tables("two-arms", "ten-arms", "exponential-rewards")
def test_the_lower_bounds_have_the_right_constants(table_of, name):
    means = np.array([4, 3, 2, 1])
    constants = {
        "two-arms": 2.25209969852453 / 0.1,
        "ten-arms": 17.4451741311894,
        "exponential-rewards": np.sum((5 - means) / (means / 5 - 1 - np.log(means / 5))),
    }
    table = table_of(name)
    np.testing.assert_allclose(table.lower_bound, constants[name] * np.log(table.time), rtol=1e-5)


@tables("ten-arms")
def test_bands_are_of_realised_regret(table_of, name):
    assert at(table_of(name), 20_000)["realised_0.5%"]["kl-UCB+"] < 0


@tables("exponential-rewards")
def test_the_exponential_kl_beats_the_gaussian_one_on_exponential_rewards(table_of, name):
    last = at(table_of(name), 20_000)
    assert last["mean"]["kl-UCB"] + 5 * last.stderr.max() < last["mean"]["UCB"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "place", "column"),
    [
        ("exponential-rewards", ["policy", "time"], "mean"),
        ("exploration-functions", ["policy", "time"], "value"),
        ("optimality", ["sense", "policy", "horizon"], "regret"),
    ],
)
def test_fresh_simulations_agree_with_the_committed_ones(name, place, column):
    fresh, kept = (
        table_of(name).dropna(subset="runs").set_index(place) for table_of in (computed, committed)
    )
    kept = kept.loc[fresh.index]
    # Four standard errors, as there are many points; a committed number has seven digits.
    slack = 4 * np.hypot(fresh.stderr, kept.stderr) + 1e-6 * kept[column]
    close = abs(fresh[column] - kept[column]) <= slack
    assert len(fresh) > 50 and close.all(), fresh[~close]


@pytest.mark.parametrize("name", ["exponential-rewards", "exploration-functions", "optimality"])
@pytest.mark.slow
def test_the_other_figures_still_make_the_committed_tables(monkeypatch, name):
    """All but their simulations, which cost a compilation for each policy."""

    def made_up(policy, arms, key, horizon, runs, at, engine):
        times = np.union1d(at, horizon)
        regret = np.outer([1, 3], times)
        return WeightedRuns(times, Account(None, regret, regret), np.ones(2), 2)

    def made_up_sweep(spec):
        axes = {"policy": list(spec["policy"]), "horizon": spec["horizon"], **spec.get("grid", {})}
        ones = xarray.DataArray(1.0, [(name, list(values)) for name, values in axes.items()])
        return xarray.Dataset({"final_regret": ones, "final_stderr": ones})

    monkeypatch.setattr("klx.figures.shared.weighted_runs", made_up)
    monkeypatch.setattr("klx.sweep", made_up_sweep, raising=False)
    fresh, kept = FIGURES[name].compute(False).reset_index(drop=True), committed(name)
    assert list(fresh) == list(kept) and FIGURES[name].draw(fresh).axes[0].lines
    fixed = kept.columns.intersection(["policy", "runs", "time", "horizon", "scale", "lower_bound"])
    both = (table[fixed].sort_values(list(fixed), ignore_index=True) for table in (fresh, kept))
    pd.testing.assert_frame_equal(*both, check_dtype=False)
    assert fresh.policy.unique().tolist() == kept.policy.unique().tolist()
    if "quantity" in kept:
        formulas = kept.quantity != "regret"
        np.testing.assert_allclose(fresh.value[formulas], kept.value[formulas], atol=1e-5)


@tables("exploration-functions")
def test_the_exploration_functions_are_the_talks(table_of, name):
    table = table_of(name)
    g, index = (
        table[table.quantity == quantity].pivot(index="n", columns="policy", values="value")
        for quantity in ("g", "index")
    )
    n, log_t = g.index.to_numpy(), np.log(20_000)
    log_x = np.log(10_000 / n)
    expected = {
        "UCB1": 2 * log_t,
        "MOSS": log_x.clip(0),
        "kl-UCB (c = 3)": log_t + 3 * np.log(log_t),
        "kl-UCB++": (log_x + np.log1p(log_x.clip(0) ** 2)).clip(0),
        "empirical KL-UCB": log_t + np.log(log_t),
        "empirical KL-UCB+": log_x.clip(0),
    }
    np.testing.assert_allclose(g[list(expected)], pd.DataFrame(expected), atol=1e-5)
    for policy in ("UCB1", "MOSS"):
        np.testing.assert_allclose(index[policy], 0.8 + np.sqrt(expected[policy] / n), atol=1e-5)


@tables("optimality")
def test_the_table_of_optimality_shows_in_the_experiment(table_of, name):
    table = table_of(name).eval("share = 3 * stderr / regret").sort_values("horizon")
    worst = table[table.sense == "minimax"].groupby("policy")
    first, last = worst.first(), worst.last()
    growth, share = last.ratio / first.ratio, np.hypot(first.share, last.share)
    flat, rising = ["MOSS", "kl-UCB++"], ["UCB1", "kl-UCB", "kl-UCB (c = 3)"]
    assert growth[flat].max() < 1.1 and growth[rising].min() > 1.15
    # Only the second group grows by more than three standard errors.
    least = growth * (1 - share)
    assert least[flat].max() < 1 < least[rising].min()

    last = table[table.sense == "asymptotic"].groupby("policy").last()
    assert (last.ratio * (1 + last.share))[["kl-UCB", "kl-UCB++"]].max() < 1.1
    assert (last.ratio * (1 - last.share))[["UCB1", "MOSS"]].min() > 1.5


@pytest.mark.parametrize("name", ["limit", "ucrl", "changing-means", "best-arm", "fragility"])
def test_a_committed_table_is_drawn_with_a_line_or_a_box_for_each_policy(name):
    table = committed(name)
    ax = FIGURES[name].draw(table).axes[0]
    shown = {line.get_label() for line in ax.lines} | {x.get_text() for x in ax.get_yticklabels()}
    assert set(table.get("policy", ["kl-UCB"])) <= shown


def test_the_gallery_is_whole_and_at_the_papers_scale():
    page = (GALLERY / "README.md").read_text(encoding="utf-8")
    for name in NAMES:
        assert f"({name}.png)" in page
        assert all((GALLERY / f"{name}.{kind}").is_file() for kind in ("png", "pdf", "csv"))
    for name in PUBLISHED:
        table = committed(name)
        assert (table.runs == np.where(table.policy.str.contains("CP-UCB"), 2000, 50_000)).all()
        for policy, rows in published.compared(table).groupby("policy"):
            cells = [f"{row.published:.1f} / {row.mean:.1f}" for row in rows.itertuples()]
            assert " | ".join([f"| {policy}", *cells]) in re.sub(r"\*\*", "", page)
