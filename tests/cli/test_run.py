"""`klx run`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from klx import load

TWO = "run --arms bernoulli:0.9,0.8"


@pytest.mark.slow
def test_the_papers_experiment_however_it_is_typed(klx):
    done = klx(
        "run --arms 'Bernoulli: 0.9, 0.8' --policy KL-UCB --policy kl_ucb --g 'log(t)' "
        "--horizon 5e3 --runs 8_192 --json --out run.nc"
    )
    report = json.loads(done.out)
    assert (done.status, done.err) == (0, "")
    first, *others = report["policies"]
    # Garivier and Cappé (2011), figure 1.
    assert abs(first["pulls"][1] - 128.3) < 1.283 + 0.5 + 3 * first["pulls_stderr"][1]
    assert first["regret"] == pytest.approx(0.1 * first["pulls"][1], rel=1e-5)
    assert [cell["name"] for cell in report["policies"]] == ["kl-ucb", "kl-ucb (2)", "log(t)"]
    assert {(cell["difference"], cell["difference_stderr"]) for cell in others} == {(0, 0)}
    assert report["lower_bound"]["regret"] == pytest.approx(2.25209969852453 * math.log(5000))
    assert load("run.nc").regret.sel(policy="kl-ucb", time=5000) == first["regret"]


@pytest.mark.slow
def test_each_gaussian_arm_is_played_with_its_own_variance(klx, unoptimised):
    done = klx("run --arms 'gaussian:1,0; variance=9,1' --horizon 300 --runs 2000 --json")
    report = json.loads(done.out)
    random, (means, variances) = np.random.default_rng(0), np.array([[1, 0], [9, 1]])
    n, total = np.ones((20_000, 2)), random.normal(means, variances**0.5, (20_000, 2))
    for t in range(2, 300):
        pulled = np.eye(2)[(total / n + np.sqrt(2 * variances * np.log(t) / n)).argmax(1)]
        n, total = n + pulled, total + pulled * random.normal(means, variances**0.5, n.shape)
    (cell,) = report["policies"]
    assert abs(cell["regret"] - n[:, 1].mean()) < 4.2 * cell["stderr"] < 0.15 * cell["regret"]
    assert report["lower_bound"]["constant"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --arms bernoulli:1.8,0.8", "must be between 0 and 1, but got 1.8"),
        ("run --arms bernouli:0.9,0.8", "did you mean 'bernoulli'"),
        (f"{TWO} --family poison", "did you mean 'poisson'"),
        (f"{TWO} --policy kl-ucv", "did you mean 'kl-ucb'"),
        (f"{TWO} --policy ucb:k=2", "unknown setting of ucb 'k'"),
        (f"{TWO} --policy ucb:c=-2", "must be positive"),
        (f"{TWO} --g 'log(t'", "never closed"),
        (f"{TWO} --policy ucb --g 'sqrt(20 - t)'", "NaN at t = 21"),
        (f"{TWO} --g t.__class__", "not allowed"),
        pytest.param(f"{TWO} --g {'t+' * 50_000}t", "too long", id="long formula"),
        (f"{TWO} --g 'log(t)\n\x1b[2J'", r"\x1b"),
        (f"{TWO} --g missing.json", "missing.json"),
        (f"{TWO} --horizon 1", "below the number of arms"),
        (f"{TWO} --policy dmed --engine leaps", "cannot leap"),
        ("run --arms bernoulli:0.5,0.5 --horizon 1e12", "steps a run"),
        (f"{TWO} --engine laeps", "did you mean 'leaps'"),
        (f"{TWO} --horizon 2.5", "not a whole number"),
        (f"{TWO} --runs 1e12", "runs must be between 1 and"),
        (f"{TWO} --runs 1e999999999", "not a whole number"),
        (f"{TWO} --runs 0", "runs must be between 1 and"),
        (f"{TWO} --seed -1", "seed must be between"),
        (f"{TWO} --plot regret.doc", "must end in .png"),
        (f"{TWO} --plot missing/regret.png", "no folder"),
        (f"{TWO} --plot a.png --out a.png", "named twice"),
        (f"{TWO} --horizn 5", "--horizon"),
        ("run --arms poisson:2,1 --family bernoulli", "needs rewards in [0, 1]"),
        (f"{TWO} --engine exact", "the horizon of an exact calculation"),
        (f"{TWO} --measure missing.py:name", "no file"),
        (f"{TWO} --measure m.py:name --engine leaps", "a measure sees every round"),
        ("run", "--arms"),
        ("rnu", "'run'"),
    ],
)
def test_bad_input_gets_one_line(line, cause, klx):
    done = klx(line)
    assert done.status != 0
    assert done.out == ""
    assert len(done.err.splitlines()) == 1
    assert cause in done.err


def test_a_formula_a_megabyte_long(klx):
    done = klx(TWO, "--g", "t+" * 500_000 + "t")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "1,000,001 characters" in done.err
    assert len(done.err) < 200


@pytest.mark.slow
def test_own_data_and_own_policy_stay_text(klx):
    Path("my data.csv").write_text("Arm;Reward\n[red]$a$;2,5\n[red]$a$;2,5\nb\x1b[2J;7,5\n")
    Path("mine.py").write_text(
        "import klx\ndef greedy(sign=1.0):\n    return klx.policies.index(lambda mean: sign * mean)"
    )
    done = klx(
        "run --arms 'my data.csv' --policy mine.py:greedy --policy mine.py:greedy:sign=-1 "
        "--horizon 10 --runs 3 --plot regret.svg"
    )
    assert (done.status, done.err) == (0, "")
    header, greedy, contrary = (" ".join(line.split()) for line in done.out.splitlines()[1:4])
    assert r"pulls of arm [red]$a$ pulls of arm b\x1b[2J" in header
    assert greedy == "mine.py:greedy 5 ± 0 1 ± 0 9 ± 0 rounds"
    assert contrary == "mine.py:greedy:sign=-1 45 ± 0 +40 ± 0 9 ± 0 1 ± 0 rounds"
    assert "Burnetas-Katehakis" in done.out
    assert "Burnetas-Katehakis" in Path("regret.svg").read_text()


@pytest.mark.slow
def test_float64_is_chosen_when_it_is_needed(klx):
    Path("mine.py").write_text("import klx\ngreedy = klx.policies.index(lambda mean: mean)")
    done = klx(
        "run --arms 'gaussian:1,1+1e-9; variance=1e-24' --policy mine.py:greedy "
        "--horizon 10 --runs 1 --json"
    )
    report = json.loads(done.out)
    assert "float64" in done.err
    assert report["dtype"] == "float64"
    assert report["policies"][0]["regret"] == pytest.approx(1e-9, rel=1e-6)
    assert report["policies"][0]["stderr"] is None


@pytest.mark.slow
def test_a_policy_that_was_adapted_to_the_arms_says_so(klx):
    line = "run --arms 'discrete:0,10; probabilities=1,0 | 0,1' --policy ucb --horizon 5 --runs 3"
    assert "ucb (rewards rescaled from [0, 10])" in klx(line).out
    (cell,) = json.loads(klx(f"{line} --json").out)["policies"]
    assert (cell["name"], cell["adapted"]) == ("ucb", "rewards rescaled from [0, 10]")


@pytest.mark.slow
def test_where_less_is_better_the_means_are_the_files(klx):
    Path("waits.csv").write_text("arm,reward\nnear,25\nfar,100\n")
    Path("mine.py").write_text("import klx\ngreedy = klx.policies.index(lambda mean: mean)")
    line = "run --arms 'waits.csv; better=lower' --policy mine.py:greedy --horizon 10 --runs 3"
    report = json.loads(klx(f"{line} --json").out)
    assert dict(zip(report["arms"], report["means"], strict=True)) == {"near": 25, "far": 100}
    assert report["policies"][0]["regret"] == 75
