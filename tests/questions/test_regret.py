"""Regret: thresholds, quantiles, exact sweeps, and a user's own measure and arms."""

import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy import stats

import klx
from klx.cli.app import execute

pytestmark = [
    pytest.mark.usefixtures("unoptimised"),
    pytest.mark.filterwarnings("ignore:.*handful"),
]
KEY = jax.random.key(0)
MINE = """
import jax.numpy as jnp
import klx


def arms(mean=0.5):
    return klx.arms.Bernoulli([mean, 0.5])


greedy = klx.policies.index(lambda mean: mean)


@klx.pytree
class Bias(klx.Recorder):
    def start(self, round):
        return jnp.zeros(2)

    def add(self, total, round):
        return total.at[round.arm].add(round.feedback.reward)

    def read(self, total, account):
        return {"bias": total / account.pulls - 0.5, "earned": total.sum()}
"""
MEASURED = {"arms": "mine.py:arms", "policy": "mine.py:greedy", "measure": "mine.py:Bias"}
MEASURED |= {"horizon": 3, "runs": 4096}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)


@pytest.mark.slow
def test_a_regret_that_equals_a_threshold_does_not_exceed_it():
    spec = {"arms": "bernoulli:0.8,0.7", "horizon": 30, "runs": 4096}
    spec |= {"thresholds": [0.45, 0.5, 0.55, 1.0, 1.05]}
    sampled, exact = (klx.sweep(spec | {"engine": x}).exceedance[0] for x in ("rounds", "exact"))
    for chance in (sampled, exact):
        assert chance[0] > chance[1] == chance[2] and chance[3] == chance[4]
    assert exact[1] == pytest.approx(0.679, abs=5e-4)
    assert (abs(sampled - exact) < 4 * np.sqrt(exact * (1 - exact) / 4096)).all()


@pytest.mark.parametrize("b", [1e4, 1e9])
@pytest.mark.slow
def test_a_prior_whose_gaps_are_tiny_has_its_mean_and_its_quantiles(b):
    prior, policy = klx.arms.BetaPrior(2, a=1, b=b), klx.policies.ucb()
    cell = klx.sweep(
        {"arms": prior, "policy": {"ucb": policy}, "horizon": 100, "at": 100, "runs": 256}
    )
    runs = np.asarray(klx.simulate(policy, prior, KEY, 100, 256, []).regret[:, -1], float)
    assert_allclose(cell.plain_regret, runs.mean(), rtol=1e-6)
    assert abs(cell.final_regret - runs.mean()) < cell.final_stderr < 0.1 * runs.mean()
    truth = np.quantile(runs, cell.level.values, method="inverted_cdf")
    assert_allclose(cell.quantiles[0], truth, rtol=0.0055)


@klx.pytree
class Shifted(klx.environments.Environment):
    shift: float

    def account(self, world):
        account = super().account(world)
        return account._replace(regret=account.regret + self.shift)


@pytest.mark.slow
def test_negative_regret_is_summed_as_it_is():
    def arms(shift):
        return Shifted(klx.arms.Bernoulli([1, 1]), shift)

    spec = {"arms": arms, "policy": "mine.py:greedy", "horizon": 3, "runs": 4}
    result = klx.sweep(spec | {"grid": {"shift": [-1e-9, -1.5]}})
    assert_allclose(result.final_regret, [[0, -1.5]], atol=1e-8)
    assert (result.problem == "").all()


@pytest.mark.slow
def test_exact_is_swept_resumed_and_ranked(capsys):
    spec = {"arms": "bernoulli:0.9,0.9-gap", "g": ["c*log(t)", "c*log(t); c=1"], "engine": "exact"}
    klx.sweep(spec | {"horizon": [12], "grid": {"c": [2], "gap": [0.4]}}, "a.nc")
    spec |= {"horizon": [12, 20], "grid": {"c": [1, 2], "gap": [0.4]}}
    xarray.testing.assert_identical(result := klx.sweep(spec, "a.nc"), klx.sweep(spec))
    policy = klx.policies.kl_ucb(klx.formula("c*log(t)", c=2.0))
    truth = klx.exact(policy, klx.arms.Bernoulli([0.9, 0.5]), 12)
    cell = result.sel(policy="c*log(t)", c=2, gap=0.4, horizon=12)
    assert_allclose(cell.regret.dropna("time")[-1], truth.mean_regret[-1], rtol=1e-12)
    median = 0.4 * stats.rv_discrete(values=(range(13), truth.final_law)).median()
    assert cell.quantiles.sel(level=0.5) == pytest.approx(median) and cell.final_stderr == 0
    cells = klx.questions.question_of(result).rank(result)
    assert (cells.tied == (cells.regret == cells.groupby("horizon").regret.transform("min"))).all()
    assert len(cells) == 6 > cells.tied.sum()
    assert execute(["show", "a.nc", "--plot", "a.svg"]) == 0


@pytest.mark.slow
def test_a_measure_finds_the_bias_of_a_greedy_policys_means(capsys):
    biases = []
    for first, second, third, tie in itertools.product((0, 1), repeat=4):
        is_chosen = first > second or (first == second and tie)
        biases.append(((first + third) / 2 if is_chosen else first) - 0.5)
    flags = [f"--{key}={value}" for key, value in MEASURED.items()]
    assert execute(["run", *flags, "--json", "--out", "a.nc"]) == 0
    (cell,) = json.loads(capsys.readouterr().out)["policies"]
    assert (
        abs(np.subtract(cell["bias"], np.mean(biases))) < 4 * np.array(cell["bias_stderr"])
    ).all()
    assert_allclose(cell["bias_stderr"], np.std(biases) / 64, rtol=0.05)
    assert abs(cell["earned"] - 1.5) < 4 * cell["earned_stderr"]

    # An arm that has not been pulled has no sample mean, which spoils nothing else.
    result = klx.load("a.nc")
    assert result.bias.dims == ("policy", "time", "arm") and result.regret.notnull().all()
    assert result.bias.sel(time=1).isnull().any() and result.bias.sel(time=2).notnull().all()
    assert execute(["show", "a.nc"]) == 0
    assert "bias of arm 2" in capsys.readouterr().out

    for old, new in [("total.sum()", "total.max()"), ("mean=0.5", "mean=0.4")]:
        Path("mine.py").write_text(MINE.replace(old, new))
        with pytest.raises(klx.InputError, match=r"differs in its (arms|.*the measure)"):
            klx.sweep(MEASURED | {"runs": 8192}, "a.nc")
    Path("mine.py").write_text(f"# A comment changes nothing.{MINE}")
    with pytest.raises(klx.InputError, match="differs in its key 'measure'"):
        klx.sweep(MEASURED | {"measure": None}, "a.nc")
    xarray.testing.assert_identical(klx.sweep(MEASURED, "a.nc"), result)


@klx.pytree
class FirstFailure(klx.Recorder):
    def start(self, round):
        return jnp.array(False)

    def add(self, has_failed, round):
        return round.feedback.reward == 0

    def is_over(self, has_failed):
        return has_failed

    def read(self, has_failed, account):
        return {"rounds": account.pulls.sum(), "undefined": jnp.nan}


@pytest.mark.slow
def test_a_measure_that_ends_its_runs_leaves_the_regret_whole():
    with pytest.warns(UserWarning, match="has no undefined: it was NaN"):
        cell = klx.sweep(MEASURED | {"measure": FirstFailure()}).isel(policy=0, time=-1)
    assert cell.pulls.sum() == 3
    assert abs(cell.rounds - 1.75) < 4 * cell.rounds_stderr
    assert abs(cell.over - 7 / 8) < 4 * cell.over_stderr


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        ("total", "a dict of numbers"),
        ('{"regret": total}', "'regret' has a meaning already"),
        ('{"a/b": total}', "cannot name a variable"),
        ('{"x": total, "x_stderr": total}', "will be the error of x"),
        ('{"x": jnp.ones(3)}', "one number, or one for each arm"),
    ],
)
def test_a_measure_that_cannot_be_averaged_is_refused(read, cause):
    Path("mine.py").write_text(MINE[: MINE.index('{"bias"')] + read)
    with pytest.raises(klx.InputError, match=cause):
        klx.sweep(MEASURED)
