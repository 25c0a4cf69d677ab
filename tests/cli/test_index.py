"""`--index`, and the key `index` of a spec."""

import json

import numpy as np
import pytest

import klx as library

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimised")]
PROBLEM = "--arms bernoulli:0.9,0.6 --horizon 30"


def test_a_swept_index_is_the_kl_ucb_that_it_spells_out(tmp_path):
    spec = {"arms": "bernoulli:0.9,0.6", "horizon": 30, "runs": 64, "grid": {"c": [0.25, 1]}}
    spec |= {"g": "c * log(t)"}
    library.sweep(spec, out := tmp_path / "result.nc")
    result = library.sweep(spec | {"index": {"typed": "upper(mean, c * log(t) / n)"}}, out)
    assert list(result.policy.values) == ["c * log(t)", "typed"]
    np.testing.assert_array_equal(*result.regret.transpose("policy", ...).values)
    with pytest.raises(library.InputError, match="another spec"):
        library.sweep(spec | {"g": [], "index": {"c * log(t)": "c * log(t)", "typed": "c"}}, out)


def test_a_tuned_index_is_saved_and_played_again(klx):
    flags = "--steps 10 --runs 128 --test-runs 512 --no-worst-case --json --out tuned.json"
    tuned = klx(f"tune {PROBLEM} --index 'mean + c * sqrt(log(t) / n); c=2' {flags}")
    report = json.loads(tuned.out)
    assert report["regret"] < report["initial_regret"] - 4 * report["stderr"]
    assert report["index"].startswith("mean + c") and "use it as --index tuned.json" in tuned.err
    again = json.loads(klx(f"run {PROBLEM} --index tuned.json --runs 512 --json").out)
    assert again["policies"][0]["regret"] == pytest.approx(report["regret"], 1e-4)
    assert "saved for --index" in klx(f"run {PROBLEM} --g tuned.json").err


@pytest.mark.long
def test_the_map_of_an_index_is_that_of_the_g_inside_it(klx):
    rules = (
        "--g 'c*log(t); c=1' --g 'c*log(t) + 0*mean; c=1' --index 'upper(mean, c*log(t)/n); c=1'"
    )
    plain, *others = json.loads(klx(f"sensitivity {PROBLEM} {rules} --runs 4000 --json").out)[
        "policies"
    ]
    for other in others:
        assert other["constants"][0]["slope"] == pytest.approx(plain["constants"][0]["slope"], 0.01)
        np.testing.assert_allclose(other["map"]["values"], plain["map"]["values"], atol=0.01)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"run {PROBLEM} --index 'mean + c/n'", "no value for 'c'"),
        (f"tune {PROBLEM} --index 'mean + 1/n' --table", "drop --table"),
        (f"tune {PROBLEM} --index 'mean + 1/n' --g 'log(t)'", "without --g"),
    ],
)
def test_refusals(klx, line, cause):
    result = klx(line)
    assert result.status and cause in result.err
