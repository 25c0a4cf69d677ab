"""What `klx show` keeps of a result."""

import shlex

import pandas
import pytest

import klx
from klx.cli.app import execute

pytestmark = [
    pytest.mark.usefixtures("unoptimised"),
    pytest.mark.filterwarnings("ignore:.*handful"),
]


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """The rows of the CSV that `klx show a.nc` writes with these flags."""
    monkeypatch.chdir(tmp_path)

    def rows(flags):
        assert execute(["show", "a.nc", "--csv", "a.csv", *shlex.split(flags)]) == 0
        return pandas.read_csv("a.csv")

    return rows


@pytest.mark.slow
def test_policies_and_instances_are_chosen_whatever_their_names(shown, capsys):
    arms = ["bernoulli:0.9,0.5", "bernoulli:0.9,0.9-gap", "bernoulli:0.5,0.1"]
    spec = {"arms": arms, "policy": ["ucb:c=c", "ucb1"], "horizon": 20, "runs": 16}
    klx.sweep(spec | {"grid": {"c": [1, 2], "gap": [0, 0.3]}}, "a.nc")
    rows = shown(f"--where 'instance={arms[2]}, {arms[0]}' --where policy=ucb1 --divide-by log-t")
    assert list(rows.instance) == [arms[2], arms[0]] and set(rows.policy) == {"ucb1"}
    assert rows.c.isna().all() and rows.difference.isna().all()
    assert set(shown("--where policy=ucb:c=c --heatmap a.png").c) == {1, 2}
    shown("--divide-by bound")
    assert "failed" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_grid_may_have_the_names_of_another_questions_columns(shown):
    grid = {"error_rate": [0.1, 0.01], "allowed_error": [0, 1]}
    spec = {"arms": "bernoulli:0.9,0.8", "g": "log(t/error_rate) + allowed_error", "grid": grid}
    klx.sweep(spec | {"horizon": 20, "runs": 16}, "a.nc")
    assert shown("--latex a.tex")["rank"].count() == 4
