"""Several instances in one sweep, and a sweep that grows."""

import jax
import jax.numpy as jnp
import pytest
import xarray
from numpy.testing import assert_allclose

import klx
from klx.questions import question_of
from klx.questions.regret import Regret
from klx.results.files import read_sums
from klx.studies import plan, runner

pytestmark = pytest.mark.filterwarnings("ignore:.*(handful|skipping)")
PLAY = Regret.play
NEEDLE = "bernoulli:0.5,repeat(0.5-gap, k-1)"
SMALL = {
    "arms": {"easy": "bernoulli:0.9,0.5", "needle": NEEDLE},
    "policy": ["ucb"],
    "horizon": 40,
    "runs": 32,
    "grid": {"k": [2], "gap": [0.25]},
}
TABLE = SMALL | {"grid": {"k": [2, 3], "gap": [0.25]}}


@pytest.fixture
def played(monkeypatch):
    """The cells that are played, each as (instance, the grid's values, policy)."""
    cells, play = set(), runner.Runner._play

    def watched(self, policy, jobs, *rest):
        for point in (self.study.points[job.point] for job in jobs):
            cells.add((point.instance, *point.values.values(), self.study.spec.names[policy]))
        return play(self, policy, jobs, *rest)

    monkeypatch.setattr(runner.Runner, "_play", watched)
    return cells


def made_up(problem, settings):
    """Runs that cost nothing to compile, and differ with the policy, the arms and the run."""
    number = sum(jnp.sum(leaf) for leaf in jax.tree.leaves(problem.policy))
    arms = jnp.arange(len(problem.arms))
    shares = jnp.abs(jnp.sin(number + jnp.add.outer(problem.run_ids * 1.0, arms))) / len(arms)
    pulls = 1 + (problem.times[:, None] * shares[:, None]).astype(int)
    gaps = problem.arms.means.max() - problem.arms.means
    return {"regret": (pulls * gaps).sum(-1), "pulls": pulls}


@pytest.fixture(autouse=True)
def stub(monkeypatch):
    monkeypatch.setattr(Regret, "play", staticmethod(made_up))


@pytest.fixture
def real_runs(monkeypatch):
    monkeypatch.setattr(Regret, "play", staticmethod(PLAY))


@pytest.mark.slow
def test_each_instance_has_the_runs_of_mean_regret(played, real_runs):
    result = klx.sweep(TABLE)
    assert result.regret.dims == ("policy", "instance", "k", "gap", "time")
    assert played == {("easy", 2, 0.25, "ucb"), *(("needle", k, 0.25, "ucb") for k in (2, 3))}
    for name, k, means in (("easy", 3, [0.9, 0.5]), ("needle", 3, [0.5, 0.25, 0.25])):
        cell, arms = result.sel(instance=name, k=k).squeeze(), klx.arms.Bernoulli(means)
        own = klx.mean_regret(klx.policies.ucb(), arms, jax.random.key(0), 40, 32)
        assert_allclose(cell.regret, own.mean_regret, 1e-6)
        assert_allclose(cell.pulls.dropna("arm"), own.mean_pulls, 1e-6)
        assert cell.means.dropna("arm").values.tolist() == means
        assert_allclose(cell.bound_constant, klx.theory.lai_robbins(arms), 1e-5)
    assert question_of(result).rank(result)[["instance", "k"]].fillna(0).values.tolist() == [
        ["easy", 0],
        ["needle", 2],
        ["needle", 3],
    ]


def assert_grows(first, second, tmp_path, played):
    """Grow a result, compare it with a fresh one, and return what the growth played."""
    grown, fresh = tmp_path / "grown.nc", tmp_path / "fresh.nc"
    if first:
        klx.sweep(first, grown)
    klx.sweep(second, fresh)
    played.clear()
    klx.sweep(second, grown)
    xarray.testing.assert_identical(klx.load(grown), klx.load(fresh))
    assert (read_sums(grown)[1] == read_sums(fresh)[1]).all()
    return played


@pytest.mark.parametrize(
    ("more", "cells"),
    [
        # More arms; and a smaller gap, which moves the histogram's bins.
        ({"grid": {"k": [3, 2], "gap": [0.25]}}, {("needle", 3, 0.25, "ucb")}),
        ({"grid": {"gap": [0.01, 0.25], "k": [2]}}, {("needle", 0.01, 2, "ucb")}),
        ({"arms": {"new": "bernoulli:1,0", **SMALL["arms"]}}, {("new", 2, 0.25, "ucb")}),
    ],
)
@pytest.mark.slow
def test_only_new_points_are_played(more, cells, tmp_path, played):
    assert assert_grows(SMALL, SMALL | more, tmp_path, played) == cells


def test_values_in_another_order_are_not_played_again(tmp_path, played):
    klx.sweep(TABLE, tmp_path / "a.nc")
    played.clear()
    spec = TABLE | {"grid": {"k": [3, 2], "gap": [0.25]}}
    again = klx.sweep(spec, tmp_path / "a.nc")
    assert not played
    xarray.testing.assert_identical(again, klx.sweep(spec))


@pytest.mark.slow
def test_a_new_policy_plays_only_itself_and_the_baseline(tmp_path, played):
    first = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb", "ucb1"], "horizon": 40, "runs": 32}
    second = first | {"arms": {"a": first["arms"]}, "grid": {"c": [1, 3]}}
    second["policy"] = ["ucb", "ucb:c=c", "ucb1"]
    assert {cell[-1] for cell in assert_grows(first, second, tmp_path, played)} == {
        "ucb",
        "ucb:c=c",
    }


@pytest.mark.parametrize(
    ("more", "horizons"),
    [
        ({"policy": ["ucb1", "ucb"]}, {40}),  # Every difference is from another baseline.
        ({"horizon": [40, 300]}, {300}),
        ({"horizon": [30, 40]}, {30, 40}),  # The time 30 was not kept.
    ],
)
@pytest.mark.slow
def test_what_the_saved_sums_cannot_give_is_played_again(more, horizons, tmp_path, played):
    first = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb"], "horizon": [40], "runs": 32}
    assert {cell[1] for cell in assert_grows(first, first | more, tmp_path, played)} == horizons


@pytest.mark.slow
def test_runs_in_a_bin_that_is_split_are_played_again(tmp_path, played):
    first = SMALL | {"arms": {"close": "bernoulli:0.5,0.5", "needle": NEEDLE}}
    second = first | {"grid": {"k": [2], "gap": [0.25, 0.01]}}
    cells = assert_grows(first, second, tmp_path, played)
    assert {(name, gap) for name, _, gap, _ in cells} == {("close", 0.25), ("needle", 0.01)}


@pytest.mark.slow
def test_a_stopped_sweep_grows_and_a_stopped_growth_goes_on(tmp_path, played, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plan, "lanes_for", lambda *_: 16)
    larger = TABLE | {"policy": ["ucb", "ucb1"], "runs": 48}
    for spec in (TABLE, larger, larger):
        with pytest.raises(KeyboardInterrupt):
            klx.sweep(spec, tmp_path / "grown.nc", progress=stop)
    assert len(list((tmp_path / "grown.nc.parts").glob("*.npz"))) == 3
    assert_grows(None, larger, tmp_path, played)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arms": {"needle": NEEDLE, "a": "bernoulli:1,0", "b": "bernoulli:1,0"}}, "arms"),
        ({"arms": {**SMALL["arms"], "easy": "bernoulli:0.9,0.6", "a": "bernoulli:1,0"}}, "arms"),
        ({"policy": {"ucb": "ucb1", "more": "ucb"}}, "policies"),
        ({"grid": {"k": [3, 4], "gap": [0.25]}}, "grid"),
        ({"policy": ["ucb", "ucb1"], "seed": 1}, "seed"),
    ],
)
@pytest.mark.slow
def test_growth_that_would_lose_or_change_a_cell_is_refused(change, cause, tmp_path):
    klx.sweep(SMALL, tmp_path / "a.nc")
    with pytest.raises(klx.InputError, match=f"differs in its {cause}"):
        klx.sweep(SMALL | change, tmp_path / "a.nc")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"arms": {"a": "bernoulli:1,0", "horizon": 100}}, r"move its line above \[arms\]"),
        ({"arms": {}}, "number of instances"),
        ({"arms": {"a": "bernouli:1,0"}}, "the instance 'a': unknown family"),
        ({"arms": {"a": "bernoulli:1,instance"}, "grid": {"instance": [0]}}, "rename the grid's"),
    ],
)
def test_bad_tables(spec, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.sweep(spec)
