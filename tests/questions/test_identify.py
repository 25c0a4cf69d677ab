"""Sweeps and the command that name the best arm."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose
from scipy import optimize, special

import klx
from klx.cli.app import execute
from klx.questions import question_of
from klx.studies import runner
from klx.studies.spec import read_spec
from klx.studies.study import Study

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def optimum(first, second):
    """T* of two arms, and the first arm's share."""

    def loss(w):
        between = w * first + (1 - w) * second
        return -w * kl(first, between) - (1 - w) * kl(second, between)

    best = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10})
    return -1 / best.fun, best.x


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*no guarantee")
def test_a_spec_resumes_grows_and_is_shown(capsys):
    spec = {"question": "identify", "arms": "bernoulli:0.4,0.7", "policy": "round-robin"}
    spec |= {"stop_threshold": "c * log(1 / delta)", "runs": 256}
    klx.sweep(spec | {"grid": {"delta": [0.01], "c": [2]}}, "a.nc")
    spec |= {"grid": {"delta": [0.1, 0.01], "c": [0.1, 2]}}
    with pytest.warns(UserWarning, match="c=0.1 is wrong in .* above delta"):
        xarray.testing.assert_identical(result := klx.sweep(spec, "a.nc"), klx.sweep(spec))
    method = klx.identification.round_robin("0.1 * log(1 / delta)")
    with pytest.warns(UserWarning, match="above delta"):
        own = klx.identify(method, klx.arms.Bernoulli([0.4, 0.7]), jax.random.key(0), 0.01, 256)
    cell, (time, share) = result.sel(delta=0.01, c=0.1).squeeze(), optimum(0.4, 0.7)
    assert_allclose(
        [cell.stopping_time, cell.error_rate], [own.stopping_time, own.error_rate], 1e-6
    )
    assert_allclose(cell.lower_bound, time * kl(0.01, 0.99))
    for flags in (
        "--plot a.png --latex a.tex",
        "--against delta --divide-by bound --heatmap b.png",
    ):
        assert execute(["show", "a.nc", *flags.split()]) == 0
    assert "No rank for 'round-robin' at delta=0.01, c=0.1" in capsys.readouterr().out
    ranks = question_of(result).rank(result).set_index(["delta", "c"]).loc[0.01]
    assert ranks.tied.to_dict() == {2: True, 0.1: False} and ranks["rank"].count() == 1
    table = Path("a.tex").read_text()
    assert "wrong" in table and r"\dagger" in table and "regret" not in table

    flags = "--arms bernoulli:0.4,0.7 --policy round-robin --delta 1/100 --runs 256 --json"
    assert execute(["identify", *flags.split(), "--threshold", "c*log(1/delta); c=2"]) == 0
    report = json.loads(capsys.readouterr().out)
    (cell,) = report["policies"]
    assert cell["stopping_time"] == result.stopping_time.sel(delta=0.01, c=2).item()
    assert_allclose(report["weights"], [share, 1 - share], 1e-6)
    assert {"threshold", "quantiles", "error_low", "at_least", "pulls_stderr"} <= set(cell)
    assert [report[key] for key in ("delta", "epsilon", "best", "max_draws")] == [0.01, 0, 1, 10**6]


@pytest.mark.slow
def test_the_quantiles_are_numbers_of_draws_that_the_runs_took(capsys):
    flags = "--arms bernoulli:1,1,0.7 --policy round-robin --epsilon 0.1 --runs 64 --out a.nc"
    assert execute(["identify", *flags.split()]) == 0
    result = klx.load("a.nc")
    assert 907 <= result.stopping_time <= 908
    assert np.isin(result.quantiles, [907, 908]).all()
    assert capsys.readouterr().out.splitlines()[1].split() == [
        *("policy", "draws", "median", "95%", "wrong", "pulls")
    ]


def test_each_tolerance_is_a_problem_of_its_own_and_a_methods_own_wins():
    spec = {
        "question": "identify",
        "arms": "bernoulli:0.9,0.5,0.1",
        "grid": {"epsilon": [0.1, 0.3]},
    }
    study = Study(read_spec(spec | {"policy": ["kl-lucb", "kl-lucb:epsilon=0"]}))
    assert study.instance_names == {"epsilon"}
    played = [[cell.policy.method.epsilon or 0 for cell in point.cells] for point in study.points]
    assert_allclose(played, [[0.1, 0], [0.3, 0]])


def test_that_no_guarantee_holds_is_said_before_anything_is_played(capsys, monkeypatch):
    def refuse(*_):
        raise klx.InputError("playing")

    monkeypatch.setattr(runner.Runner, "compile", refuse)
    execute(["identify", "--arms", "gaussian:0.5,0; variance=100", "--family", "gaussian"])
    warning, playing = capsys.readouterr().err.splitlines()
    assert "no guarantee" in warning and "playing" in playing


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--arms bernoulli:0.5,0.5,0.1", "give an epsilon"),
        ("--delta 1", "above 0 and below 1"),
        ("--delta much", "--delta: 'much' is neither"),
        ("--max-draws 0", "'--max-draws': it must be at least 1"),
        ("--threshold sqrt(9-t)", "gives NaN at t = 10"),
        ("--threshold log(n)", "no value for 'n'"),
        ("--best 2 --policy t3c", "kl-lucb can name 2"),
        ("--best 2", "leaves none out"),
        ("--epsilon -1", "at least 0"),
        ("--policy kl-lucd", "did you mean 'kl-lucb'"),
        ("--arms gaussian:0,1;variance=1,4", "one Gaussian family"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, capsys):
    assert execute(["identify", "--arms", "bernoulli:0.5,0.1", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
