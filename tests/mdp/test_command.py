"""`klx mdp` as a person types it."""

import json

import jax
import numpy as np
import pytest

from klx import mdp
from klx.cli.app import execute

pytestmark = pytest.mark.usefixtures("unoptimised")

SMALL = ["--policy", "UCRL2", "--horizon", "3e3", "--runs", "3"]


@pytest.mark.slow
def test_json_from_a_file_is_what_the_library_gives(tmp_path, capsys):
    world = mdp.riverswim()
    np.savez(tmp_path / "river.npz", Transitions=world.transitions, rewards=world.rewards, start=0)
    flags = ["--scale", "1", "--scale", "0.05", "--seed", "4", "--json"]
    assert execute(["mdp", str(tmp_path / "river.npz"), *SMALL, *flags]) == 0
    rows = json.loads(capsys.readouterr().out)["policies"]
    assert [row["name"] for row in rows] == ["ucrl2", "ucrl2:scale=0.05"]
    at = np.arange(0, 3001, 30)
    out = mdp.simulate(mdp.ucrl2(0.05), world, jax.random.key(4), 3000, 3, at)
    final = np.asarray(out.regret[:, -1])
    assert rows[1]["regret"] == pytest.approx(final.mean())
    assert rows[1]["stderr"] == pytest.approx(np.std(final, ddof=1) / 3**0.5, 1e-5)


def test_table_and_plot(tmp_path, capsys):
    assert execute(["mdp", "River-Swim", *SMALL, "--plot", str(tmp_path / "regret.png")]) == 0
    assert "gain × T = 200.642" in capsys.readouterr().out
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rivreswim"], "did you mean 'riverswim'"),
        (["missing.npz"], "No such file"),
        (["text.npz"], "not numbers saved by numpy.savez"),
        (["objects.npz"], "not numbers saved by numpy.savez"),
        (["unnamed.npz"], "must hold transitions, rewards"),
        (["--policy", "urcl2"], "did you mean 'ucrl2'"),
        (["--scale", "nan"], "scale must be positive"),
        (["--horizon", "1e20"], "horizon must be between"),
        (["--runs", "0"], "runs must be between"),
        (["--seed", "-1"], "seed must be between"),
    ],
)
def test_mistakes_get_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.npz").write_text("0.5,0.5")
    np.savez("objects.npz", transitions=np.array([{}]), rewards=1)
    np.savez("unnamed.npz", np.ones((1, 1, 1)), np.ones((1, 1)))
    assert execute(["mdp", *arguments]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
