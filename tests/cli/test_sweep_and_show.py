"""`klx sweep` and `klx show`."""

import csv
import os
from pathlib import Path

import pytest

from klx import load
from klx.cli.app import execute

SPEC = r"""
arms = "bernoulli:0.5,0.5-gap"
g = { '=$\frac{c$ [bold]' = "c * log(t)", "log_t" = "c * log(t); c=1" }
baseline = "log_t"
horizon = 100
runs = 256
thresholds = [5]
[grid]
c = [0.8, 1.5, 8]
gap = [0.1, 0.2, 0.7]
"""
NAME = r"=$\frac{c$ [bold]"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "spec.toml").write_text(SPEC)
    assert execute(["sweep", str(folder / "spec.toml"), "--out", str(folder / "r.nc")]) == 1
    return folder / "r.nc"


@pytest.mark.slow
def test_a_dry_run_counts_and_writes_nothing(klx):
    Path("spec.toml").write_text(SPEC)
    done = klx("sweep spec.toml --dry-run --out r.nc")
    facts = dict(line.split(maxsplit=1) for line in done.out.splitlines())
    assert facts["cells"] == "18 (policy: 2, c: 3, gap: 3)"
    assert facts["rounds"] == f"{12 * 256 * 100:,}"
    assert "MiB" in facts["memory"]
    assert facts["time"].startswith("about")
    assert "at c=8, gap=0.7: a Bernoulli mean" in done.err
    assert os.listdir() == ["spec.toml"]


def test_a_dry_run_says_that_it_runs_code(klx):
    assert "runs any Python file" in " ".join(klx("sweep --help").out.split())


@pytest.mark.slow
def test_the_runs_flag_adds_runs(klx, result):
    Path("spec.toml").write_text(SPEC)
    Path("r.nc").write_bytes(result.read_bytes())
    done = klx("sweep spec.toml --out r.nc --runs 512")
    assert "adding to the 256 runs in r.nc" in done.err
    assert done.status == 1
    assert "18 cells (6 with no result) of 512 runs" in done.out
    assert load("r.nc").histogram.sel(gap=0.1).sum("bin").values.tolist() == [[512] * 3] * 2


def test_show_ranks_draws_and_exports(klx, result):
    done = klx(f"show {result} --plot p.svg --heatmap h.svg --csv c.csv --latex t.tex")
    assert (done.status, done.err) == (0, "")
    rows = [line.split() for line in done.out.splitlines()[2:6]]
    assert rows[0][:2] == ["0.1", "1*"]
    assert rows[3][:5] == ["0.1", "4", *NAME.split(), "8"]
    assert "No result for 'log_t' at gap=0.7: a Bernoulli mean" in done.out
    assert NAME in Path("p.svg").read_text()
    assert NAME in Path("h.svg").read_text()
    assert r"log\_t" in Path("t.tex").read_text()
    with open("c.csv", encoding="utf-8-sig") as file:
        cells = list(csv.DictReader(file))
    assert len(cells) == 12
    assert float(cells[0]["regret"]) == load(result).final_regret.sel(gap=0.1).min()


def test_show_narrows(klx, result):
    done = klx(f"show {result} --where gap=0.2 --top 2 --heatmap line.png")
    assert [line.split()[0] for line in done.out.splitlines()[2:5]] == ["0.2", "0.2", "±"]
    assert "Showing 2 of 4 cells" in done.out
    assert Path("line.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show RESULT --where gap=0.25", "the nearest is 0.2"),
        ("show RESULT --where d=1", "it has c, gap"),
        ("show RESULT --where gap", "NAME=NUMBER"),
        ("show RESULT --csv RESULT", "named twice"),
        ("show RESULT --where gap=0.7 --plot p.png", "none of these cells"),
        ("show RESULT --where gap=0.7 --heatmap p.png", "none of these cells"),
        ("show RESULT --where gap=0.1 --where c=8 --heatmap h.png", "needs a grid"),
        ("show RESULT --against k", "it has c, gap"),
        ("show RESULT --divide-by logs", "did you mean 'log-t'"),
        ("show RESULT --top 0", "'--top': it must be at least 1"),
        ("show RESULT --question tail", "answers the question 'regret'"),
        ("show missing.nc", "no file"),
        ("sweep missing.toml --out r.nc", "no file"),
        ("sweep missing.toml", "--out"),
        ("sweep RESULT --out r.nc", "not UTF-8"),
    ],
)
def test_bad_input_gets_one_line(line, cause, klx, result):
    done = klx(line.replace("RESULT", str(result)))
    assert (done.status, len(done.err.splitlines())) == (2, 1)
    assert cause in done.err
