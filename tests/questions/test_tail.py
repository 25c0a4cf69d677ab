"""Sweeps and the command that estimate the chance of a large regret."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import klx
from klx.cli.app import execute


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_a_spec_grows_and_is_shown(capsys, unoptimised):
    spec = {"question": "tail", "arms": "bernoulli:0.9,0.5", "g": "c * log(t)", "horizon": 40}
    spec |= {"runs": 4000, "above": [6, 12]}
    klx.sweep(spec | {"grid": {"c": [1]}}, "a.nc")
    spec |= {"grid": {"c": [0.5, 1]}}
    xarray.testing.assert_identical(result := klx.sweep(spec, "a.nc"), klx.sweep(spec))
    with pytest.raises(klx.InputError, match="differs in its runs"):
        klx.sweep(spec | {"runs": 8000}, "a.nc")
    for flags in ("--plot a.png --latex a.tex --csv a.csv", "--against c"):
        assert execute(["show", "a.nc", *flags.split()]) == 0
    assert "P(regret > 12)" in capsys.readouterr().out
    assert Path("a.tex").read_text().count("P(") == 2
    with pytest.raises(klx.InputError, match="differs in its key 'above'"):
        klx.sweep(spec | {"above": [6]}, "a.nc")

    command = shlex.split('tail --arms bernoulli:0.9,0.5 --g "c * log(t); c=0.5" --horizon 40')
    command += ["--runs", "4000"]
    assert execute([*command, "--above", "6", "--above", "12", "--json"]) == 0
    (cell,) = json.loads(capsys.readouterr().out)["policies"]
    assert_allclose(cell["chance"], result.chance.sel(c=0.5).squeeze(), 1e-6)
    assert cell["tail_exponent"] == pytest.approx(0.5 * np.log(0.1) / np.log(0.5))
    assert {"above", "stderr", "effective_runs", "regret", "regret_stderr"} <= set(cell)

    assert execute([*command, "--above", "1000", "--plot", "b.png"]) == 2
    assert "nothing to draw" in capsys.readouterr().err and not Path("b.png").exists()


def test_a_picture_with_no_point_is_refused():
    found = klx.Tail(np.array([1000.0]), np.zeros(1), np.zeros(1), np.full(1, np.inf), 5.0, 0.1)
    with pytest.raises(klx.InputError, match="nothing to draw"):
        klx.plots.tail(found)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--above -1", "at least 0"),
        ("--above 10,20", "its own --above"),
        ("--above ten", "neither a number"),
        ("--runs 10", "between 100 and"),
        ("--plot a.png", "add --above"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, capsys):
    assert execute(["tail", "--arms", "bernoulli:0.9,0.8", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
