"""What a release saved opens whole. It resumes where its pulls still hold, and is else refused."""

import json
import shutil
import tomllib
from pathlib import Path

import pandas
import pytest
import xarray
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx.cli.app import execute

RELEASED = Path(__file__).parent.parent / "released"
RESULTS = sorted(RELEASED.rglob("*.nc"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def spec_of(name, **changes):
    return tomllib.loads(Path(f"{name}.toml").read_text()) | changes


def assert_same(result, fresh):
    if "plain_regret" in result:
        assert_array_equal(result.pulls, fresh.pulls)
        assert_allclose(result.regret, fresh.regret, rtol=1e-6)
    assert_allclose(result.get("plain_regret", result.regret), fresh.plain_regret, rtol=1e-6)
    assert_array_equal(result.histogram, fresh.histogram)


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.stem)
def test_every_variable_opens_as_it_was_saved(path):
    xarray.testing.assert_identical(klx.load(path), xarray.load_dataset(path, engine="h5netcdf"))
    assert klx.questions.question_of(result := klx.load(path)).ranked_by(result)[0].notnull().all()


@pytest.mark.parametrize("name", ["own-policy", *map(slow, ["indices", "rewards", "leaps"])])
@pytest.mark.slow
def test_runs_are_added_to_a_released_result(name):
    spec = spec_of(name)
    assert_same(klx.load(f"{name}.nc"), klx.sweep(spec))
    spec["runs"] *= 2
    assert_same(klx.sweep(spec, f"{name}.nc"), klx.sweep(spec))
    assert klx.load(f"{name}.nc").attrs["runs"] == spec["runs"]


@pytest.mark.slow
def test_a_released_sweep_that_was_stopped_goes_on(caplog):
    spec = spec_of("indices", runs=8192)
    with caplog.at_level("INFO", "klx"):
        assert_same(klx.sweep(spec, "indices-unfinished.nc"), klx.sweep(spec))
    assert "again, to check" in caplog.text


@pytest.mark.slow
def test_runs_of_the_released_thompson_sampler_are_refused_by_name_and_kept():
    def stored():
        return [path.read_bytes() for path in [Path("built-in.nc"), *Path().glob("unfin*/*.npz")]]

    before = stored()
    for out, runs in [("built-in.nc", 128), ("unfinished.nc", 8192)]:
        with pytest.raises(klx.InputError, match=r"other runs than 'thompson'.*--overwrite"):
            klx.sweep(spec_of("built-in", runs=runs), out)
    assert stored() == before and len(before) == 2

    saved, fresh = klx.load("built-in.nc"), klx.sweep(spec_of("built-in"))
    assert_same(saved.sel(policy="kl-ucb"), fresh.sel(policy="kl-ucb"))


def test_a_result_that_has_been_corrected_is_refused_by_name():
    before = Path("variances.nc").read_bytes()
    with pytest.raises(klx.InputError, match=r"other runs than 'kl-ucb'.*--overwrite"):
        klx.sweep(spec_of("variances", runs=128), "variances.nc")
    assert Path("variances.nc").read_bytes() == before


def test_code_that_changed_since_the_release_is_refused_by_name():
    Path("mine.py").write_text(Path("mine.py").read_text().replace("1 / n", "2 / n"))
    with pytest.raises(klx.InputError, match=r"other runs than 'mine.py:policy'"):
        klx.sweep("own-policy.toml", "own-policy.nc")


@pytest.mark.slow
def test_a_released_result_grows():
    old = klx.load("indices.nc")
    new = klx.sweep(spec_of("indices", g={"added": "log(t)"}), "indices.nc")
    assert_same(old, new.sel(policy=old.policy))
    assert_same(new, klx.sweep(spec_of("indices", g={"added": "log(t)"})))
    assert new.final_regret.notnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("out", ["instances.nc", "instances-unfinished.nc"])
def test_the_work_of_several_instances_goes_on(out):
    spec = spec_of("0.2.0/instances")
    resumed = klx.sweep(spec, f"0.2.0/{out}")
    assert_same(klx.load(RELEASED / "0.2.0/instances.nc"), resumed)
    xarray.testing.assert_identical(klx.load(f"0.2.0/{out}"), resumed)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("identify", "saved by klx 0.2.0"),
        ("tail", "saved by klx 0.2.0"),
        slow("forgetting", "other runs than 'kl-ucb:window=10'"),
    ],
)
def test_work_that_cannot_be_added_to_is_refused_and_kept(name, cause):
    before = Path(f"0.2.0/{name}.nc").read_bytes()
    with pytest.raises(klx.InputError, match=f"{cause}.*--overwrite"):
        klx.sweep(f"0.2.0/{name}.toml", f"0.2.0/{name}.nc")
    assert Path(f"0.2.0/{name}.nc").read_bytes() == before


@pytest.mark.parametrize(
    ("policy", "fault"),
    [("ucb:window=2", "unfair ties"), ("ucb:window=3", ""), ("ucb:restart=glr", "starved arms")],
)
def test_a_fault_of_many_arms_marks_only_their_cells(policy, fault):
    result = klx.load("0.2.0/instances.nc").assign(horizon=25)
    spec = json.loads(result.attrs["spec"])
    result.attrs["spec"] = json.dumps(spec | {"policy": {"kl-ucb": "kl-ucb", "ucb": policy}})
    cells = klx.questions.question_of(result).cells(result)
    marked = cells[cells.unranked != ""]
    assert marked[["policy", "instance"]].values.tolist() == [["ucb", "three"]] * bool(fault)
    assert marked.unranked.str.contains(fault).all()


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.stem)
def test_show_marks_just_the_cells_that_have_been_corrected(path, capsys):
    assert execute(["show", str(path), "--csv", "a.csv", "--latex", "a.tex"]) == 0
    is_corrected = path.stem in ("variances", "forgetting")
    assert ("played it wrongly" in capsys.readouterr().out) == is_corrected
    assert (pandas.read_csv("a.csv")["rank"].isna() == is_corrected).all()
