"""The programs that the command keeps: they are found without tracing, and are never stale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import klx
from klx._runtime import kept, programs
from klx._runtime.dispatch import Effort
from klx._runtime.programs import Program
from klx.engines.problem import make_problem
from klx.engines.registry import play
from klx.exploration.calling import evaluate

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU keeps programs")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(kept.process, "folder", kept.Folder(tmp_path))
    return tmp_path


def value(g, t=8.0, n=2.0):
    """Call a new `Program`, which has nothing in memory, as in a new process."""
    return np.asarray(Program(evaluate, Effort.LEAST)(g, t, n, 100.0, 2.0))


def count(folder):
    return len(list(folder.iterdir()))


def test_a_kept_program_is_not_traced_and_serves_other_numbers(folder, monkeypatch):
    formulas = [klx.formula("c*t/n", c=c) for c in (1.0, 3.0)]
    assert value(formulas[0]) == 4
    monkeypatch.setattr(jax, "jit", None)
    assert (value(formulas[1]), value(formulas[1], t=2.0), count(folder)) == (12, 3, 1)


def test_each_formula_shape_and_precision_has_its_own_program(folder):
    truths = {"t/n": 4, "n/t": 0.25, "t - n": 6, "t - 2*n": 4, "t - 3*n": 2, "min(t, n)": 2}
    for _ in range(2):
        assert {text: value(klx.formula(text)) for text in truths} == truths
    g = klx.formula("t/n")
    assert value(g, n=np.array([2.0, 4.0])).tolist() == [4, 2]
    with jax.enable_x64():
        assert value(g, n=3.0) == 8 / 3
    assert value(g, n=3.0) == np.float32(8 / 3)


@pytest.mark.parametrize("change", ["setting", "flag", "machine", "source"])
def test_another_setting_flag_machine_or_source_has_its_own_program(change, folder, monkeypatch):
    value(g := klx.formula("t/n"))
    if change == "flag":
        monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    elif change == "machine":
        monkeypatch.setattr(programs, "_machine", lambda: "another")
    elif change == "source":
        monkeypatch.setattr(kept, "_source", lambda: b"edited")
        value(klx.formula("t*n"))
        assert count(folder) == 1, "a process cannot tell which source it has imported"
        monkeypatch.setattr(kept.process, "folder", kept.Folder(folder))
    with jax.threefry_partitionable(change != "setting"):
        assert (value(g), count(folder)) == (4, 2)


def own_g(t, n):
    return t + n


@klx.pytree
class OwnG:
    def __call__(self, t, n):
        return t + n


def test_nothing_is_kept_of_code_that_is_not_klx_s_own(folder):
    for g in (jax.tree_util.Partial(own_g), jax.tree_util.Partial(lambda t, n: t + n), OwnG()):
        assert value(g) == 10
    # This has the name of one of klx's functions, and does something else.
    batched = Program(jax.vmap(evaluate, (None, 0, None, None, None)))
    assert batched(klx.formula("t"), np.ones(2), 1.0, 1.0, 1.0).tolist() == [1, 1]
    assert count(folder) == 0


def test_a_damaged_file_is_replaced(folder, monkeypatch):
    value(g := klx.formula("t/n"))
    (file,) = folder.iterdir()
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    flipped = bytearray(whole)
    flipped[rng.integers(100, len(whole) - 8)] ^= 1
    for damaged in (b"", whole[:200], rng.bytes(500), flipped):
        file.write_bytes(damaged)
        assert value(g) == 4
        with monkeypatch.context() as patch:
            patch.setattr(jax, "jit", None)
            assert value(g) == 4


def test_a_folder_that_cannot_be_written_is_no_error(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setattr(kept.process, "folder", kept.Folder(folder / "file" / "klx"))
    assert value(klx.formula("t/n")) == 4


def test_only_a_command_compiles_a_small_job_quickly(monkeypatch):
    assert programs.effort_for(1000) is Effort.FULL
    monkeypatch.setattr(kept.process, "is_command", True)
    assert [programs.effort_for(work) for work in (1000, 1e12)] == [Effort.QUICK, Effort.FULL]


PATCHING = """
import klx
from klx.arms import Bernoulli

draw = Bernoulli.draw
Bernoulli.draw = lambda *given: 1 - draw(*given)
policy = klx.policies.ucb()
"""


@pytest.mark.slow
def test_a_command_sees_an_edit_of_klx_and_what_a_user_s_file_does_to_it(tmp_path):
    shutil.copytree(Path(klx.__file__).parent, tmp_path / "klx")
    (tmp_path / "patching.py").write_text(PATCHING)
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}

    def answer(policy):
        flags = f"run --arms bernoulli:1,0 --policy {policy} --horizon 3 --runs 2 --engine plain"
        command = [sys.executable, "-m", "klx", *flags.split(), "--json"]
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True)
        assert done.returncode == 0, done.stderr
        files = {x: x.stat().st_mtime_ns for x in tmp_path.glob(f"cache/*{kept.SUFFIX}")}
        return json.loads(done.stdout)["policies"][0]["plain_regret"], files

    regret, files = answer("ucb")
    assert regret == 1
    assert files
    assert answer("ucb") == (1, files)
    assert answer("patching.py:policy")[0] == 2
    with (tmp_path / "klx/arms/__init__.py").open("a") as source:
        source.write(PATCHING.replace("policy = klx.policies.ucb()", ""))
    assert answer("ucb")[0] == 2


@pytest.mark.long
@pytest.mark.parametrize("name", ["kl_ucb", "kl_ucb_plus_plus", "thompson", "imed", "kl_ms"])
@pytest.mark.parametrize("law", [klx.arms.Bernoulli, klx.arms.Gaussian])
def test_a_quickly_compiled_program_plays_the_same_runs(name, law):
    arms = law([0.5, 0.5, 0.45])
    policy = getattr(klx.policies, name)(family=arms.family)
    problem = make_problem(policy, arms, jax.random.key(1), 2000, 1024, None)
    quick, full = (Program(play, effort)(problem) for effort in (Effort.QUICK, Effort.FULL))
    np.testing.assert_array_equal(quick.pulls, full.pulls)
