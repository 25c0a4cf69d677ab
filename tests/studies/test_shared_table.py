"""Sweeps whose cells read one table of rewards, against the same cells played alone."""

import jax
import numpy as np
import pytest
from cases import slow

import klx
from klx.engines.strides import pace
from klx.studies import plan
from klx.studies.ledger import Entry, Ledger
from klx.studies.spec import read_spec
from klx.studies.study import Study

SPEC = {
    "arms": "bernoulli:0.9,0.9-gap",
    "g": "c * log(t)",
    "horizon": 10_000,
    "runs": 40,
    "grid": {"gap": [0.1, 0.3], "c": np.linspace(0.1, 2, 8).tolist()},
}


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(pace, "_LEAST_ROUNDS", 0)


def times_log(c, t, n):
    return c * jax.numpy.log(t) + t % 1


def with_a_function(c, family=None):
    """kl-UCB with g = c log t; but a remainder, here 0, cannot be bounded: no strides."""
    return klx.policies.kl_ucb(jax.tree_util.Partial(times_log, c), family)


def shape_of(**changes):
    return plan.shapes_for(Study(read_spec(SPEC | changes)), "cpu", 1)[0]


@pytest.mark.filterwarnings("ignore:.*handful of runs")
@pytest.mark.parametrize(
    ("text", "make"),
    [
        ("bernoulli:0.9,0.9-gap", klx.arms.Bernoulli),
        slow("gaussian:0.9,0.9-gap", klx.arms.Gaussian),
    ],
    ids=["bernoulli", "gaussian"],
)
@pytest.mark.slow
def test_each_cell_has_the_pulls_of_the_plain_loop(text, make, any_size):
    assert shape_of(arms=text, policy="ucb").table
    result = klx.sweep(SPEC | {"arms": text, "policy": "ucb"})
    for gap in SPEC["grid"]["gap"]:
        arms = make([0.9, 0.9 - gap])
        for c in SPEC["grid"]["c"][::3]:
            alone = {"c * log(t)": with_a_function(c, arms.family)}
            alone["ucb"] = with_a_function(0.5, klx.families.Gaussian(0.5))
            for name, policy in alone.items():
                truth = klx.mean_regret(policy, arms, jax.random.key(0), 10_000, 40)
                found = result.sel(policy=name, gap=gap, c=c)
                np.testing.assert_allclose(found.plain_regret, truth.plain_regret, rtol=1e-6)
                np.testing.assert_allclose(found.pulls, truth.mean_pulls, rtol=1e-6)


def test_a_table_is_used_only_where_it_pays_and_fits():
    assert shape_of(runs=1000).table
    assert not shape_of().table
    assert not shape_of(runs=10_000, horizon=5000).table
    assert not shape_of(runs=10_000, grid={"gap": [0.1, 0.3], "c": [1, 2]}).table
    assert not shape_of(runs=1000, policy={"own": with_a_function}).table
    assert not shape_of(runs=1000, policy="ucb:c=c; window=100").table
    assert not shape_of(arms="gaussian:0.9,0.9-gap", horizon=10**6, engine="rounds").table


def test_a_resumed_sweep_plays_each_missing_run_once(any_size):
    study = Study(read_spec(SPEC))
    shape, ledger = plan.shapes_for(study, "cpu", 1)[0], Ledger(16, 1, study.layout.size)
    done = np.arange(16) * 2 + 1
    for point, stop in enumerate(done):
        ledger.add(Entry(point, 0, stop, np.zeros((1, study.layout.size), np.int64)))
    plays = np.zeros((16, 40), int)
    for chunk in plan.chunks(study, ledger, shape, range(40), study.played_cells()):
        assert len({(id(study.points[job.point].arms), job.first) for job in chunk}) == 1
        for point, first, stop, _ in chunk:
            plays[point, first:stop] += 1
    np.testing.assert_array_equal(plays, np.arange(40) >= done[:, None])
