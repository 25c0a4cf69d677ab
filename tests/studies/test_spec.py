"""Specs, as people save them and get them wrong."""

import dataclasses

import pytest

import klx
from klx.studies.spec import read_spec
from klx.studies.study import Study

CLEAN = """arms = "bernoulli:0.5,0.5-gap"
g = ["c * log(t)"]
runs = 2000
[grid]
c = { from = 0.1, to = 0.7, count = 7 }
gap = [0.02, 0.5]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "spec.toml").write_bytes(text.encode(encoding))
        return read_spec(tmp_path / "spec.toml")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "# Title, [0,5, 1,5]\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("arms", "ARMS").replace("[grid]", "[Grid]").replace("from", "From"),
        CLEAN.replace("2000", "2e3"),
        CLEAN.replace("2000", '"2_000"'),
        CLEAN.replace('["c * log(t)"]', '"c * log(t)"'),
        CLEAN.replace("[0.02, 0.5]", '["0.02","1/2"]'),
    ],
)
def test_as_saved(text, read):
    assert dataclasses.asdict(read(text)) == dataclasses.asdict(read(CLEAN))


def test_ranges_hold_the_numbers_that_one_would_type(read):
    assert read(CLEAN).grid["c"] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    spec = read(CLEAN.replace("0.1, to = 0.7", '1e-3, to = 1e3, scale = "log"'))
    assert spec.grid["c"] == [0.001, 0.01, 0.1, 1, 10, 100, 1000]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("runs", "rusn", "unknown key 'rusn': did you mean 'runs'"),
        ("count", "cuont", "did you mean 'count'"),
        (", count = 7", "", "has no 'count'"),
        ("runs = 2000", "runs = 2000\nRuns = 3", "given twice"),
        ("runs = 2000", "runs = 2,000", "line 3.*2,000"),
        ("runs = 2000", 'runs = "2,000"', "no thousands separator"),
        ("runs = 2000", "runs = true", "whole number"),
        ("runs = 2000", "runs = 1e12", "between 1 and 100,000,000"),
        ("runs = 2000", "baseline = 'c * lg(t)'", r"did you mean 'c \* log\(t\)'"),
        ("runs = 2000", "engine = 'leap-frog'", "did you mean 'leaps'"),
        ("runs = 2000", "out = 'a.nc'", "give --out"),
        ("runs = 2000", "at = [1e9]", "between 0 and 5,000"),
        ("runs = 2000", "policy = 3", "must be text"),
        ("runs = 2000", "horizon = 2.5", "whole number"),
        ("[0.02, 0.5]", "[0,2, 0,5]", "the value 0 twice"),
        ("[0.02, 0.5]", "[0,2; 0,5]", "line 6"),
        ("[0.02, 0.5]", "[0.02; 0.5]", "line 6.*0.02; 0.5"),
        ("[0.02, 0.5]", "[0.02, 0.02]", "0.02 twice"),
        ("[0.02, 0.5]", "[]", "no values"),
        ("[0.02, 0.5]", "[nan]", "finite"),
        ("[0.02, 0.5]", "[0.02]\nseed = 3", r"move its line above \[grid\]"),
        ("[0.02, 0.5]", "[0.02]\nat = [3]", r"move its line above \[grid\]"),
        ("runs = 2000", "delta = 0.1", 'needs question = "identify"'),
        ("runs = 2000", "question = 'identify'", "'g' has no use"),
        ("runs = 2000", "question = 'tails'", "did you mean 'tail'"),
        ("[0.02, 0.5]", "[0.02]\nd = [1]", "nothing uses the grid's 'd'"),
        ("[0.02, 0.5]", "[0.02]\nn = [1]", "has a meaning already"),
        ("[0.02, 0.5]", "[0.02]\nT = [100]", 'write horizon = "T"'),
        ("[0.02, 0.5]", "[" * 5000 + "]" * 5000, "nested"),
        ("[0.02, 0.5]", "{ from = 0, to = 1, count = 3, scale = 'log' }", "must be positive"),
        ("count = 7", "count = 5e11", "1,000,000,000,000 cells"),
        ("arms =", "My sweep\narms =", "line 1.*My sweep"),
        ('arms = "bernoulli:0.5,0.5-gap"', "", "has no arms"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes(old, new, cause, read):
    with pytest.raises(klx.InputError, match=cause):
        Study(read(CLEAN.replace(old, new)))


def test_other_encodings_are_named(read):
    with pytest.raises(klx.InputError, match="save it as UTF-8"):
        read(CLEAN, "utf-16")


def test_a_result_that_memory_cannot_hold_is_refused_before_the_grid_is_built():
    built = []

    def arms(gap):
        built.append(gap)
        return klx.arms.Bernoulli([0.9] + [0.9 - gap] * 999)

    grid = {"gap": {"from": 0.1, "to": 0.2, "count": 10_000}}
    with pytest.raises(klx.InputError, match="GiB of memory"):
        Study(read_spec({"arms": arms, "at": range(1, 1000), "grid": grid}))
    assert len(built) == 1


def test_horizons_in_the_grid():
    def horizons(**spec):
        return [point.horizon for point in Study(read_spec({"arms": "poisson:2,1", **spec})).points]

    span = {"from": 100, "to": 1000, "count": 3, "scale": "log"}
    assert horizons(horizon=span) == horizons(grid={"horizon": span}) == [100, 316, 1000]
    assert horizons(horizon="T", grid={"T": [10, 20]}) == [10, 20]
    assert horizons(horizon="10^m", grid={"m": [2, 2.5]}) == [100, 316]


def test_files_are_found_beside_the_spec(read, tmp_path):
    (tmp_path / "rewards.csv").write_text("arm,reward\nleft,1\nright,0\n")
    assert Study(read('arms = "rewards.csv"')).arm_names == ["left", "right"]
