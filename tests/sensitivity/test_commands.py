"""`klx sensitivity`, `klx tune`, `klx worst-case`, and the quick forms of the studies."""

import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from cases import long, slow

from klx import InputError
from klx.cli.app import execute
from klx.sensitivity import load_g

pytestmark = pytest.mark.usefixtures("unoptimised")
STUDIES = Path(__file__).parents[2] / "experiments" / "studies"


@pytest.fixture
def klx(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def klx(line, status=0):
        assert execute(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else out

    return klx


@pytest.mark.slow
def test_sensitivity_gives_slopes_elasticities_and_the_map(klx):
    flags = '--arms bernoulli:0.9,0.5 --g "c*log(t); c=2" --horizon 20 --runs 2e3'
    text = klx(f"sensitivity {flags} --plot map.svg --out slopes.json")
    (found,) = json.loads(Path("slopes.json").read_text())["policies"]
    (c,) = found["constants"]
    assert c["elasticity"] == pytest.approx(2 * c["slope"] / found["regret"])
    assert found["map"]["paired"]["mean"] == pytest.approx(2 * c["slope"], rel=0.02)
    assert "1.8 to 2.2" in text and "all, by paired runs" in text
    assert Path("map.svg").stat().st_size > 0


@pytest.mark.slow
def test_a_tuned_g_is_saved_and_serves_the_other_commands(klx):
    flags = "--arms bernoulli:0.9,0.5 --horizon 20"
    text = klx(
        f'tune {flags} --g "c*log(t); c=2" --steps 5 --runs 512 --test-runs 256 --out g.json'
    )
    notes = json.loads(Path("g.json").read_text())["notes"]
    assert load_g("g.json").constants["c"] < 2 and notes["regret"] < notes["initial_regret"]
    assert "lower bound" in text
    (again,) = json.loads(klx(f"run {flags} --g g.json --runs 256 --json"))["policies"]
    assert again["regret"] == pytest.approx(notes["regret"], rel=1e-4)
    (worst,) = json.loads(klx("worst-case --g g.json --horizon 20 --runs 256 --json"))["policies"]
    assert worst["regret"] == pytest.approx(notes["worst_case"]["regret"], rel=1e-4)
    assert "lower bound" in klx("worst-case --g g.json --horizon 20 --runs 256")


@pytest.mark.parametrize("command", ["tune", "sensitivity"])
def test_a_file_is_not_replaced_without_overwrite(klx, command):
    Path("g.json").write_text("old")
    line = f"{command} --arms bernoulli:0.9 --out g.json"
    assert "--overwrite" in klx(line, status=2)
    assert "from 2 to" in klx(f"{line} --overwrite", status=2)
    assert Path("g.json").read_text() == "old"


@pytest.mark.slow
def test_a_users_arms_serve_every_command(klx):
    Path("mine.py").write_text(
        "import klx\ndef two(gap): return klx.arms.Bernoulli([0.9, 0.9 - gap])"
    )
    for line in (
        'sensitivity --g "c*log(t); c=2" --runs 256 --no-map',
        'tune --g "c*log(t); c=2" --steps 5 --runs 512 --test-runs 256 --no-worst-case',
        'worst-case --g "c*log(t); c=2" --runs 256',
    ):
        own = klx(f"{line} --horizon 20 --json --arms mine.py:two:gap=0.4")
        built_in = klx(f"{line} --horizon 20 --json --arms bernoulli:0.9,0.5")
        assert own.replace("mine.py:two:gap=0.4", "bernoulli:0.9,0.5") == built_in


@pytest.mark.slow
def test_sensitivity_has_slopes_in_settings_and_leaves_out_a_map_that_does_not_exist(klx):
    line = 'sensitivity --arms "bernoulli:1,0; delay=1" --policy epsilon-greedy:0 --horizon 22'
    (found,) = json.loads(klx(f"{line} --runs 4096 --json"))["policies"]
    (row,) = found["constants"]
    assert (found["map"], row["name"], row["low"]) == (None, "epsilon", 0)
    assert abs(row["slope"] - 10) < 0.5 + 4 * row["stderr"] < 2  # half of each of 20 rounds


_OWN_POLICY = """
import jax.numpy as jnp, klx
@klx.pytree
class Bonus(klx.policies.IndexPolicy):
    c: float
    def indices(self, state):
        return state.mean + self.c * jnp.arange(2)
mine = Bonus(1.0)
"""


@pytest.mark.slow
def test_sensitivity_has_slopes_in_the_fields_of_a_users_policy(klx):
    Path("mine.py").write_text(_OWN_POLICY)
    line = "sensitivity --arms bernoulli:1,0 --policy mine.py:mine --horizon 22 --runs 64 --json"
    ((row,),) = (found["constants"] for found in json.loads(klx(line))["policies"])
    # The worse arm has all of the last 20 rounds at c = 1.1, and none at c = 0.9.
    assert (row["name"], row["value"], row["slope"]) == ("c", 1, pytest.approx(20 / 0.2, rel=1e-4))


@pytest.mark.slow
def test_tuning_and_the_search_take_a_rival(klx):
    flags = '--g "c*log(t); c=2" --versus "kl-ucb:c*log(t); c=0.5" --horizon 20'
    (worst,) = json.loads(klx(f"worst-case {flags} --runs 256 --json"))["policies"]
    assert worst["difference"] == pytest.approx(worst["regret"] - worst["rival_regret"])
    assert 0 < 5 * worst["stderr"] < worst["difference"]
    assert "difference" in klx(f"worst-case {flags} --runs 256")
    line = f"tune {flags} --arms bernoulli:0.9,0.5 --steps 5 --runs 512 --test-runs 256"
    report = json.loads(klx(f"{line} --json"))
    (one,) = report["instances"]
    assert one["ratio"] == pytest.approx(one["regret"] / one["rival_regret"])
    assert report["worst_case"]["difference"] < worst["difference"]
    assert "tuned less kl-ucb:c*log(t); c=0.5" in klx(line)


@pytest.mark.slow
def test_a_map_that_fails_its_check_is_not_shown(klx, monkeypatch):
    monkeypatch.setattr("klx.sensitivity.splits._TOO_FEW", 2)
    line = 'sensitivity --arms bernoulli:0.9,0.5 --g "c*log(t); c=2" --horizon 20 --runs 2e3'
    text = klx(line)
    assert "1.8 to 2.2" in text and "by the map" not in text
    assert "disagrees with paired runs" in klx(f"{line} --plot map.png", status=2)


@pytest.mark.parametrize(
    "instances",
    [
        "gaussian:1,0 --arms 'gaussian:1,0; variance=9'",
        "'gaussian:1,0; variance=1,2' --arms 'gaussian:1,0; variance=2,1'",
        "poisson:2,1 --arms bernoulli:1,0",
        "'exponential:2,1; clip=5' --arms 'exponential:2,1; clip=9'",
    ],
)
def test_tuning_needs_one_policy_for_all_instances(instances, klx, monkeypatch):
    def accept(*_, **__):
        raise InputError("accepted")

    monkeypatch.setattr("klx.tune", accept, raising=False)
    line = f"tune --arms {instances}"
    assert "--family gaussian:variance=4" in klx(line, status=2)
    assert "accepted" in klx(f"{line} --family gaussian:variance=4", status=2)
    Path("mine.py").write_text("import klx\nmine = klx.policies.kl_ucb(lambda t: 1.0 * t)")
    assert "accepted" in klx(f"{line} --policy mine.py:mine", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        "--arms 'bernoulli:0.9,0.5 | 0.1,0.5' --g 'c*log(t); c=1; window=20'",
        "--arms bernoulli:0.7,0.5 --g 'c*log(t); c=1' --family gaussian:variance=4",
        "--arms gaussian:0.7,0.5 --policy 'chk:g=c*log(t); c=1'",
    ],
)
def test_the_advice_after_tuning_plays_the_tuned_policy(policy, tmp_path, capsys):
    sizes, given = ["--horizon", "60", "--runs", "64", "--json"], shlex.split(policy)
    tuning = ["--steps", "2", "--test-runs", "64", "--no-worst-case", "--out"]
    assert execute(["tune", *sizes, *given, *tuning, str(tmp_path / "a g.json")]) == 0
    out, err = capsys.readouterr()
    assert execute(["run", *sizes, *given[:2], *shlex.split(err.split("use it as")[1])]) == 0
    (again,) = json.loads(capsys.readouterr().out)["policies"]
    assert again["regret"] == pytest.approx(json.loads(out)["regret"], 1e-5)


@pytest.mark.parametrize("policy", ["moss:c=4", slow("mine.py:bonus")])
@pytest.mark.slow
def test_any_setting_is_tuned_on_instances_of_two_sizes(klx, policy, unoptimised):
    Path("mine.py").write_text(
        "import klx\n"
        "def bonus(c=4.0):\n"
        "    return klx.policies.index(lambda mean, n: mean + c / n**0.5)\n"
    )
    instances = ["bernoulli:0.9,0.5,0.4", "bernoulli:0.9,0.6"]
    flags = f"--arms {instances[0]} --arms {instances[1]} --horizon 30 --no-worst-case --json"
    done = json.loads(klx(f"tune --policy {policy} {flags} --steps 30 --runs 64 --test-runs 256"))
    assert done["worst_case"] is None and 0 < done["numbers"]["c"] < 3
    assert done["regret"] < 0.85 * done["initial_regret"]
    tuned = f"{policy.removesuffix(':c=4')}:c={done['numbers']['c']}"
    again = json.loads(
        klx(f"run --arms {instances[1]} --policy {tuned} --horizon 30 --runs 256 --json")
    )
    assert again["policies"][0]["regret"] == pytest.approx(done["instances"][1]["regret"], 1e-4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sensitivity --arms bernoulli:0.9,0.8 --policy thompson", "no exploration function"),
        ("sensitivity --arms bernoulli:0.9,0.8 --scale 3", "scale"),
        ("sensitivity --arms bernoulli:0.9,0.8 --seed -1", "seed"),
        ("sensitivity --arms bernoulli:0.9,0.8 --no-map --plot m.png", "--no-map"),
        ("sensitivity --arms 'bernoulli:0.9,0.8; delay=1' --plot m.png", "no map for Delayed"),
        ('tune --arms bernoulli:0.9,0.8 --g "log(t)"', "no constants"),
        ("tune --arms bernoulli:0.9,0.8 --out g.txt", ".json"),
        ("tune --arms bernoulli:0.9,0.8 --g 1 --policy ucb", "not both"),
        ("tune --arms bernoulli:0.9,0.8 --arms poisson:2,1", "different families"),
        ("tune --arms bernoulli:0.9,0.8 --policy moss --out g.json", "can be saved"),
        ("worst-case --arms 1", "number of arms"),
        ("worst-case --arms gaussian:1,1", "rising"),
    ],
)
def test_a_mistake_gets_one_line(klx, line, cause):
    (message,) = klx(line, status=2).splitlines()
    assert cause in message


@pytest.mark.parametrize(
    "name",
    [(long if "bayes" in x.stem else slow)(x.stem) for x in sorted(STUDIES.glob("[a-z]*.py"))],
)
def test_a_study_runs_in_its_quick_form(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path)])
    runpy.run_path(str(STUDIES / f"{name}.py"), run_name="__main__")
    text = (tmp_path / f"{name}_quick.json").read_text()
    assert json.loads(text).keys() == json.loads((STUDIES / f"{name}.json").read_text()).keys()
    assert "NaN" not in text
    assert (tmp_path / f"{name}_quick.png").read_bytes().startswith(b"\x89PNG")
