"""The table, and the file that holds a tuned g."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import klx
from klx.exploration import Table
from klx.sensitivity import load_g, save_g

FIRST_FORMAT = Path(__file__).with_name("format-1.json")


def test_a_table_interpolates_as_scipy_does_and_is_level_beyond_its_knots():
    random = np.random.default_rng(0)
    times, counts, values = [2, 9, 150, 200], [1, 7, 200], random.normal(size=(4, 3))
    t, n = np.exp(random.uniform(0.1, 7, (2, 300)))
    inside = np.log([t.clip(2, 200), n.clip(1, 200)]).T
    factor = RegularGridInterpolator((np.log(times), np.log(counts)), values)(inside)
    found = jax.jit(lambda g: g(t, n))(Table("log(t)", times, counts, values))
    np.testing.assert_allclose(found, np.log(t) * np.exp(factor), rtol=2e-5)


@pytest.mark.parametrize("horizon", [3, 200, 10**9])
def test_a_new_table_is_its_base(horizon):
    assert Table.over(horizon, "log(t / n)")(3, 2) == pytest.approx(np.log(1.5))


def test_the_first_format_still_loads():
    # The middle of the table, in both logarithms, has the mean of its corners.
    assert load_g(FIRST_FORMAT)(100, 10) == pytest.approx(0.5 * np.log(100) * np.exp(0.5))


def test_a_file_of_the_second_release_still_loads():
    g = load_g(FIRST_FORMAT.with_name("saved-by-0.2.0.json"))
    assert g(100, 10, 200, 2, pulls=[90, 10]) == pytest.approx(0.5 * np.log(100 / 20) + 2)


def test_a_saved_g_comes_back_with_every_digit(tmp_path):
    base = klx.formula("a * log(t) + e", a=1 / 3, e=1e-12)
    for g in (base, Table(base, [2, 7 / 3], [1, 5], np.random.default_rng(0).normal(size=(2, 2)))):
        save_g(g, tmp_path / "g.json", {"regret": np.float32(2.5)})
        again = load_g(tmp_path / "g.json")
        assert jax.tree.structure(again) == jax.tree.structure(g)
        jax.tree.map(np.testing.assert_array_equal, again, g)
    assert [path.name for path in tmp_path.iterdir()] == ["g.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_loads(tmp_path, encoding):
    (tmp_path / "g.json").write_text(FIRST_FORMAT.read_text(), encoding, newline="\r\n")
    assert load_g(tmp_path / "g.json").base.constants == {"c": 0.5}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not a saved g"),
        ({"version": 2}, "version 2"),
        ({"formula": "__import__('os')"}, "g.json"),
        ({"formula": 3}, "must be text"),
        ({"constants": {}}, "no value for 'c'"),
        ({"constants": {"c": [1, 2]}}, "one number"),
        ({"constants": {"c": "x"}}, "numeric"),
        ({"table": {"times": [1, 2]}}, "must hold"),
        ({"table": {"times": [2, 1], "counts": [1, 2], "log_factors": [[0, 0]] * 2}}, "rising"),
        ({"table": {"times": [1, 2], "counts": [1, 2], "log_factors": [[0, 0]]}}, "shape"),
        ({"notes": "x" * 10**6}, "over 1 MB"),
    ],
)
def test_a_damaged_file_is_refused_by_its_cause(tmp_path, change, cause):
    (tmp_path / "g.json").write_text(json.dumps(json.loads(FIRST_FORMAT.read_text()) | change))
    with pytest.raises(klx.InputError, match=cause):
        load_g(tmp_path / "g.json")


def test_what_is_not_json_is_refused(tmp_path):
    with pytest.raises(klx.InputError, match="no file"):
        load_g(tmp_path / "g.json")
    for content in (b"", b"\xff\x00\x80", b"[" * 10**5):
        (tmp_path / "g.json").write_bytes(content)
        with pytest.raises(klx.InputError, match="not JSON"):
            load_g(tmp_path / "g.json")


def test_a_g_that_cannot_be_saved_leaves_the_old_file(tmp_path):
    path = tmp_path / "g.json"
    path.write_text("old")
    broken = jax.tree.map(lambda _: np.nan, klx.formula("c", c=1))
    for g in (broken, lambda t, n: t):
        with pytest.raises(klx.InputError):
            save_g(g, path)
    assert path.read_text() == "old"
