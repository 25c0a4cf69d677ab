"""`klx compare`: its verdicts against exact regrets, its report, its suites and its refusals."""

import json
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
from pandas import DataFrame

import klx
from klx.cli.app import execute
from klx.comparison import Comparison, compare, playing
from klx.comparison.suites import HORIZONS, SUITES, suite_for
from klx.policies.optimistic import KLUCB
from klx.questions import judged
from klx.specs.recipes import Reader

pytestmark = pytest.mark.usefixtures("unoptimised")
SMALL = {"arms": "bernoulli:0.9,0.5", "horizon": 50, "runs": 64}
FLAGS = "--arms bernoulli:0.9,0.5 --horizon 50 --runs 64"
LABEL = r"<script>$a_b$ & 100% \x"


def exact(policy, arms, horizon=50):
    arms = Reader().arms(arms).build({})
    return klx.exact(Reader().policy(policy).build({}, arms), arms, horizon)


@pytest.mark.slow
def test_json_has_the_fixed_keys_and_the_true_ratio(capsys):
    line = f"compare --policy ucb --versus ucb:c=4 --versus ucb {FLAGS} --verdicts-only --json"
    assert execute(shlex.split(line)) == 0
    out, err = capsys.readouterr()
    other, itself = json.loads(out)["verdicts"]
    fixed = [other[key] for key in ("instance", "horizon", "versus", "verdict")]
    assert fixed == ["bernoulli:0.9,0.5", 50, "ucb:c=4", "win"] and "step 1" in err
    mine, theirs = (exact(x, "bernoulli:0.9,0.5").mean_regret[-1] for x in ("ucb", "ucb:c=4"))
    assert abs(other["ratio"] - mine / theirs) < 4 * other["stderr"] < 0.4
    assert [itself[key] for key in ("versus", "ratio", "stderr", "verdict")] == ["ucb", 1, 0, "tie"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--g log(t)", "--versus"),
        ("--versus ucb", "one policy"),
        ("--g log(t) --index mean --versus ucb", "one policy"),
        ("--g log(t) --versus ucb --suite bernoulli-0", "unknown suite"),
        ("--g log(t) --versus nothing", "unknown policy"),
        ("--policy cp-ucb --versus kl-ucb --suite gaussian", "cp-ucb"),
        ("--g log(t) --versus kl-ucb --suite poisson --family bernoulli", "Bernoulli"),
        ("--g log(t) --versus ucb --arms bernoulli:0.5,0.4,0.3 --horizon 2", "horizon"),
        ("--g log(t) --versus ucb --arms bernoulli:repeat(0.5,2000)", "--horizon"),
        (f"--g log(t) --versus ucb {FLAGS} --runs 1", "runs"),
        ("--g log(t) --versus ucb --arms bernoulli-prior:2 --runs 64", "at least 256"),
        (f"--g log(t) --versus ucb {FLAGS} --out .", "--overwrite"),
        (f"--g log(t) --versus ucb {FLAGS} --out report.html", "is a file"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_played(
    flags, cause, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(playing, "run_study", None)
    Path("report.html").write_text("another's")
    assert execute(shlex.split(f"compare --out new {flags}")) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_the_manual_lists_each_suite(suite):
    manual = (Path(__file__).parents[2] / "docs" / "compare.md").read_text("utf-8")
    assert f"`{suite.name}`" in manual
    for name, text in suite.instances.items():
        assert f"| {name} | `{text}` |" in manual
    for text in [*suite.instances.values(), *suite.map]:
        assert suite_for(None, Reader().arms(text).build({})) == suite


def test_the_horizons_go_as_far_as_both_policies_can_afford():
    def longest(rival):
        match = playing._Match({"a": "kl-ucb", "b": rival}, None, 0, None, None, False)
        instances = {x: SUITES[0].instances[x] for x in ("far arms", "hundred arms")}
        return {
            x: sweep.horizons[-1] for sweep in match.plan(instances, HORIZONS) for x in sweep.arms
        }

    assert longest("moss") == {"far arms": 10**7, "hundred arms": 10**4}
    assert longest("tsallis-inf") == {"far arms": 10**5, "hundred arms": 10**4}


def test_a_horizon_that_is_given_has_the_lines_that_fit_or_else_the_first():
    match = playing._Match({"a": "kl-ucb", "b": "tsallis-inf"}, None, 0, None, None, False)
    short, long = playing._lines_of(match, SUITES[0].instances, [50, 10**6], are_given=False)
    assert short.horizons == [50] and {*SUITES[0].instances} - {*short.arms} == {"hundred arms"}
    assert long.horizons == [10**6] and list(long.arms) == ["two arms"]


def made_up(rivals):
    """A comparison that wins at one horizon and loses at another, with awkward names."""
    rows = [
        {"versus": rival, "instance": name, "horizon": horizon, "ratio": ratio, "stderr": 0.01}
        | {"regret": 10 * ratio, "rival_regret": 10.0, "difference": 10 * ratio - 10}
        | {
            "difference_stderr": 0.1,
            "runs": 99,
            "fragile": False,
            "problem": "",
            "quantity": "regret",
        }
        for rival in rivals
        for name in (LABEL, "other")
        for horizon, ratio in ((100, 0.6), (10**7, 3.0))
    ]
    lines = judged(DataFrame(rows))
    fair = lines.assign(rival=lines.versus, scale=0.5, rival_regret=8.0)
    estimate = klx.Estimate(0.01, 0.001)
    loss = "bernoulli:0.5,0.48", 10**7, estimate, estimate, estimate, 1e5, estimate, estimate
    losses = tuple(playing.Loss(rival, *loss) for rival in rivals)
    pairs = lines.assign(best_mean=0.5, gap=np.where(lines.instance == LABEL, 0.1, 0.2))
    instances = {LABEL: LABEL, "other": "bernoulli:1,0"}
    return Comparison(
        LABEL + "\x1b[2J", "bernoulli-1", True, instances, 0, lines, pairs, fair, losses
    )


@pytest.mark.parametrize("rivals", range(1, playing.MOST_RIVALS + 1))
def test_the_summary_fits_a_screen(rivals):
    summary = str(made_up([f"rival {x}" for x in range(rivals)]))
    assert len(summary.splitlines()) <= 24 and "\x1b" not in summary
    words = " ".join(summary.split())
    assert words.count("wins at short horizons (100) and loses at long ones (10,000,000)") == rivals
    assert rivals > 2 or "saves 20% there, which is 50% of that win" in words


@pytest.mark.slow
def test_labels_stay_text_and_the_page_needs_no_other_file(tmp_path):
    made_up([LABEL]).save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;$a_b$ &amp; 100%" in page
    assert [x[:15] for x in re.findall(r'(?:src|href)="(.*?)"', page)] == ["data:image/png;"] * 2
    assert r"\$a\_b\$ \& 100\% \textbackslash{}x" in (tmp_path / "verdicts.tex").read_text("utf-8")


@pytest.mark.slow
def test_a_whole_report_is_true_and_resumes(tmp_path):
    def stop(step, share):
        if step == "the map" and share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare("ucb:c=0.1", "ucb", **SMALL, out=tmp_path, progress=stop)
    first = tmp_path / "sweeps" / "rival-1-suite-1.nc"
    written = first.stat().st_mtime_ns
    found = compare("ucb:c=0.1", "ucb", **SMALL, out=tmp_path)
    assert first.stat().st_mtime_ns == written
    assert json.loads((tmp_path / "result.json").read_text()) == found.as_json()
    assert klx.sweep(first.with_suffix(".toml")).regret.equals(klx.load(first).regret)
    with pytest.raises(klx.InputError, match="another spec"):
        compare("ucb:c=0.2", "ucb", **SMALL, out=tmp_path)

    (fair,) = found.fair.itertuples()
    truth = exact(f"ucb:c={0.5 * fair.scale}", "bernoulli:0.9,0.5").mean_regret[-1]
    error = klx.load(tmp_path / "sweeps" / "rival-1-fair-1.nc").final_stderr[1].item()
    assert fair.scale < 1 and abs(fair.rival_regret - truth) < 4 * error
    assert len(found.map) == 16 and found.map.horizon.eq(50).all()
    (loss,) = found.losses
    mine, theirs = (exact(x, loss.instance) for x in ("ucb:c=0.1", "ucb"))
    excess = mine.mean_regret[-1] - theirs.mean_regret[-1]
    assert excess > 0 and abs(loss.difference.mean - excess) < 4 * loss.difference.stderr
    for truth, chance in ((mine, loss.disaster), (theirs, loss.rival_disaster)):
        assert abs(chance.mean - truth.final_law[26:].sum()) < 4 * chance.stderr


@klx.pytree
class Reshuffled(KLUCB):
    """The same law as kl-UCB's, which breaks its ties by other random numbers."""

    def select(self, state, key):
        return super().select(state, jax.random.fold_in(key, 1))


@pytest.mark.long
@pytest.mark.slow
def test_policies_of_equal_regret_seldom_get_a_verdict():
    policy = klx.policies.kl_ucb()
    other = Reshuffled(policy.g, policy.family)
    arms = ["bernoulli:0.9,0.8", "bernoulli:0.02,0.01", "bernoulli:0.8,0.2", "bernoulli:0.5,0.48"]
    given = {"arms": arms, "horizon": [30, 100], "runs": 256, "verdicts_only": True}
    found = [compare(policy, other, seed=seed, **given).verdicts for seed in range(100)]
    assert all((lines.ratio != 1).any() for lines in found)
    false = sum((lines.verdict != "tie").any() for lines in found)
    print(f"{false} of 100 seeds had a false verdict")
    assert false <= 10


@pytest.mark.slow
def test_other_regrets_get_no_map_and_no_files_of_an_earlier_comparison(tmp_path):
    (tmp_path / "sweeps").mkdir()
    earlier = [tmp_path / "map.png", tmp_path / "sweeps" / "rival-1-map-1.nc"]
    for path in (*earlier, mine := tmp_path / "sweeps" / "notes.txt"):
        path.write_text("")
    given = SMALL | {"arms": "bernoulli:0.9,0.5; cvar=0.5", "out": tmp_path, "overwrite": True}
    found = klx.compare("ucb", "imed", **given)
    assert found.map.empty and not found.losses
    assert not any(path.exists() for path in earlier)
    assert mine.exists() and (tmp_path / "sweeps" / "rival-1-suite-1.nc").exists()
