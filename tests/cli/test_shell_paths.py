"""A user's paths, and files that are written whole or not at all."""

import errno
import os
import stat
from pathlib import Path

import pytest

import klx as library
from klx._files import as_path, write_atomically
from klx.sensitivity import load_g, save_g

RESULT = Path(__file__).parent.parent / "released/format-1.nc"
TAKE_A_PATH = {
    "load": lambda path: library.load(path),
    "load_g": load_g,
    "save_g": lambda path: save_g(library.formula("log(t)"), path),
    "plots.save": lambda path: library.plots.save(library.plots.panels()[0], path),
}


@pytest.mark.parametrize("name", TAKE_A_PATH)
@pytest.mark.parametrize("path", [3, None, b"a.png", "a\0.png", "~nosuchuser/a.png"])
def test_what_is_no_path_is_refused(name, path):
    with pytest.raises(library.InputError, match=r"text or a Path|no home folder"):
        TAKE_A_PATH[name](path)


@pytest.mark.parametrize(
    "line",
    [
        "show ~nosuchuser/r.nc",
        "show r.nc --csv ~nosuchuser/r.csv",
        "sweep ~nosuchuser/spec.toml --dry-run",
        "run --arms bernoulli:0.9,0.8 --plot ~nosuchuser/r.png",
        "figures --out ~nosuchuser/figures",
        "mdp ~nosuchuser/world.npz",
    ],
)
def test_an_unknown_home_is_one_line(line, klx):
    done = klx(line)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "no home folder '~nosuchuser'" in done.err


def test_a_tilde_is_a_home_or_part_of_a_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert as_path("~/g.json") == tmp_path / "g.json"
    assert as_path("~draft.nc") == Path("~draft.nc")


@pytest.mark.parametrize(
    "line",
    [
        f"show {RESULT} --csv old.csv",
        f"show {RESULT} --latex old.tex",
        f"show {RESULT} --plot old.svg",
        "sensitivity --arms bernoulli:0.9,0.8 --no-map --overwrite --out old.json",
    ],
    ids=lambda line: line.split()[-1],
)
def test_a_failed_write_leaves_the_old_file(line, klx, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    old = Path(line.split()[-1])
    old.write_text("old")
    slopes = {"regret": 1.0, "stderr": 0.1, "constants": []}
    monkeypatch.setattr("klx.cli.sensitivity._slopes", lambda *_: slopes)
    monkeypatch.setattr(os, "fsync", no_space)
    done = klx(line)
    assert (done.status, done.err) == (1, f"klx: {old}: No space left on device\n")
    assert (os.listdir(), old.read_text()) == ([old.name], "old")


def test_links_modes_and_pipes_stay_what_they_are(tmp_path):
    file, link, pipe = (tmp_path / name for name in ("f" * 255, "link", "pipe"))
    link.symlink_to(file)
    write_atomically(link, b"old")
    file.chmod(0o640)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o640)

    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"through")
        assert reader.read() == b"through"
    assert len(os.listdir(tmp_path)) == 3


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    file = tmp_path / "file"
    file.write_text("old")
    # A mode would not hold back root.
    monkeypatch.setattr(os, "access", lambda path, _: path != file)
    with pytest.raises(PermissionError):
        write_atomically(file, b"new")
    assert file.read_text() == "old"
