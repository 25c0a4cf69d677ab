"""Nothing is lost, and nothing is mixed in: every resumed result equals the unbroken one."""

import errno
import os
import signal

import numpy as np
import pytest
import xarray
from cases import slow

import klx
from klx import load, sweep
from klx._random import key_of
from klx.cli.app import execute
from klx.studies import runner, store
from klx.studies.ledger import Entry, Ledger
from klx.unlucky.runs import FIRST_UNLUCKY

# The real command, which sends itself a signal just before the n-th of some file operation.
DOOMED = """
import os, sys
from klx.cli import main
from klx.studies import store

event, suffix, count, number = sys.argv[1:5]
del sys.argv[1:5]
seen = []

def watch(name, arguments):
    if name == event and any(str(path).endswith(suffix) for path in arguments):
        seen.append(name)
        if len(seen) == int(count):
            os.kill(os.getpid(), int(number))

store.SECONDS_BETWEEN_PARTS = (0, 0)
sys.addaudithook(watch)
main()
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results.nc"


@pytest.fixture(autouse=True)
def a_part_for_each_chunk(monkeypatch):
    monkeypatch.setattr(store, "SECONDS_BETWEEN_PARTS", (0, 0))


@pytest.fixture
def played(monkeypatch):
    """The number of plain runs in each chunk that is played."""
    sizes, call = [], runner.Runner.__call__

    def counting(self, chunk):
        sizes.append(sum(job.stop - job.first for job in chunk if job.first < FIRST_UNLUCKY))
        return call(self, chunk)

    monkeypatch.setattr(runner.Runner, "__call__", counting)
    return sizes


def parts(out):
    return sorted(out.parent.glob("*.parts/*.npz"))


def runs_in(paths):
    spans = (span for path in paths for span in np.load(path)["spans"])
    return sum(int(stop - first) for _, first, stop in spans if first < FIRST_UNLUCKY)


def interrupt(spec, out, chunks=4):
    seen = []

    def progress(now):
        seen.append(now)
        if len(seen) == chunks:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(spec, out, progress=progress)


def assert_finished(out, unbroken):
    xarray.testing.assert_identical(load(out), unbroken)
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize(
    ("event", "suffix", "count", "number"),
    [
        slow("os.rename", ".npz", 1, signal.SIGKILL, id="writing the first part"),
        pytest.param("os.rename", ".npz", 5, signal.SIGKILL, id="half way"),
        slow("os.rename", "results.nc", 1, signal.SIGKILL, id="writing the result"),
        slow("os.remove", ".npz", 2, signal.SIGKILL, id="tidying up"),
        pytest.param("os.rename", ".npz", 3, signal.SIGTERM, id="pre-empted"),
    ],
)
@pytest.mark.slow
def test_a_killed_process_goes_on(
    event, suffix, count, number, start, spec_file, out, unbroken, played
):
    command = "sweep", spec_file, "--out", out
    process = start("-c", DOOMED, event, suffix, count, int(number), *command)
    _, errors = process.communicate(timeout=300)
    if number == signal.SIGKILL:
        assert process.returncode == -number, errors
    else:
        assert process.returncode == 130
        assert errors.splitlines() == [
            "klx: stopped; finished work is kept, and the same command goes on from it"
        ]
    total = 6 * unbroken.attrs["runs"]
    kept = total if out.exists() else runs_in(parts(out))
    assert (kept > 0) == ((suffix, count) != (".npz", 1))

    assert execute(list(map(str, command))) == 0
    assert sum(played) == total - kept
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_unlucky_runs_go_on_from_where_they_were_stopped(spec, out, unbroken, monkeypatch):
    counted, call = [], runner.Runner.__call__
    plain = unbroken.final_regret.size * unbroken.attrs["runs"] * 200

    def stop_among_the_unlucky(now):
        if plain < now.done < now.total:
            raise KeyboardInterrupt

    def counting(self, chunk):
        counted.extend((job.stop - job.first) * len(job.policies) for job in chunk)
        return call(self, chunk)

    with pytest.raises(KeyboardInterrupt):
        sweep(spec, out, progress=stop_among_the_unlucky)
    monkeypatch.setattr(runner.Runner, "__call__", counting)
    sweep(spec, out)
    assert 0 < sum(counted) < unbroken.unlucky_runs.sum()
    assert_finished(out, unbroken)


@pytest.mark.parametrize("fails", [3, "result"])
@pytest.mark.slow
def test_a_full_disk_is_one_line_and_loses_nothing(
    fails, spec_file, out, unbroken, monkeypatch, capsys
):
    writes, write = [], store.write_atomically

    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def filling(path, data, draft):
        writes.append(path)
        if len(writes) == fails or path == out:
            disk.setattr(os, "fsync", no_space)
        write(path, data, draft)

    command = ["sweep", str(spec_file), "--out", str(out)]
    with monkeypatch.context() as disk:
        disk.setattr(store, "write_atomically", filling)
        assert execute(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left on device" in line
    assert not out.exists()
    assert len(parts(out)) >= 2
    assert execute(command) == 0
    assert_finished(out, unbroken)


def flip_a_bit(data):
    at = data.index(b"tallies.npy") + 200
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda data: data[:-30], lambda data: b""])
@pytest.mark.slow
def test_a_damaged_part_is_played_again(damage, spec, out, unbroken):
    interrupt(spec, out)
    victim = parts(out)[1]
    victim.write_bytes(damage(victim.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged"):
        sweep(spec, out)
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_a_part_that_is_there_twice_counts_once(spec, out, unbroken):
    interrupt(spec, out)
    part = parts(out)[0]
    part.with_name("copy.npz").write_bytes(part.read_bytes())
    sweep(spec, out)
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_added_runs_give_one_longer_sweep(spec, out, unbroken, played):
    sweep({**spec, "runs": 1530}, out)
    interrupt(spec, out, chunks=2)
    assert load(out).attrs["runs"] == 1530
    sweep(spec, out)
    assert_finished(out, unbroken)

    written = out.stat().st_mtime_ns
    played.clear()
    xarray.testing.assert_identical(sweep(spec, out), unbroken)
    assert (played, out.stat().st_mtime_ns) == ([], written)
    with pytest.raises(klx.InputError, match="holds 3,072 runs"):
        sweep({**spec, "runs": 1530}, out)


CHANGES = [
    ("seed", {"seed": 5}),
    ("arms", {"arms": "bernoulli:0.6,0.6-gap"}),
    ("horizon", {"horizon": 201}),
    ("grid", {"grid": {"c": [0.75, 1.0, 1.6], "gap": [0.0625, 0.125]}}),
    ("formulas", {"g": ["c * log(t+1)", "c * log(t); c=1"]}),
    ("family", {"family": "poisson"}),
    ("baseline", {"baseline": "c * log(t)"}),
    ("times", {"at": [20, 101]}),
    ("thresholds", {"thresholds": [11]}),
]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.slow
def test_a_changed_spec_is_never_mixed_in(finished, spec, out, unbroken):
    sweep(spec, out) if finished else interrupt(spec, out)
    for what, change in CHANGES:
        with pytest.raises(klx.InputError, match=f"another spec, which differs in its .*{what}"):
            sweep({**spec, **change}, out)
    sweep(spec, out)
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_overwrite_replaces_only_when_the_new_result_is_whole(spec, out, unbroken):
    other = sweep({**spec, "seed": 5}, out)
    with pytest.raises(KeyboardInterrupt):
        sweep(spec, out, overwrite=True, progress=lambda _: signal.default_int_handler(0, None))
    xarray.testing.assert_identical(load(out), other)
    sweep(spec, out, overwrite=True)
    assert_finished(out, unbroken)


def test_another_file_is_left_alone(spec, out):
    out.write_text("my notes")
    with pytest.raises(klx.InputError, match=r"not a klx result.*--overwrite"):
        sweep(spec, out)
    assert out.read_text() == "my notes"
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.slow
def test_a_second_process_is_refused(spec_file, out, unbroken, start):
    refusals = []

    def intrude(_):
        if not refusals:
            second = start("-m", "klx", "sweep", spec_file, "--out", out, "--overwrite")
            refusals.append((second.communicate(timeout=300)[1], second.returncode))

    sweep(spec_file, out, progress=intrude)
    assert refusals == [(f"klx: another process is writing {out}: wait for it\n", 2)]
    assert_finished(out, unbroken)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
@pytest.mark.slow
def test_a_file_system_with_no_locks_goes_on(number, spec, out, unbroken, monkeypatch):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", no_locks)
    interrupt(spec, out)
    # What a killed klx 0.2.0 leaves on such a file system.
    (out.parent / "results.nc.parts" / "lock").write_text("4242\nanother-host\n")
    sweep(spec, out)
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_the_work_of_another_version_is_checked_and_never_mixed_in(
    spec, out, unbroken, played, monkeypatch
):
    with monkeypatch.context() as older:
        older.setattr(klx, "__version__", "0.2.9")
        sweep({**spec, "runs": 1530}, out)
    saved = out.read_bytes()
    with monkeypatch.context() as corrected:
        corrected.setattr(runner, "key_of", lambda seed: key_of(seed + 1))
        with pytest.raises(klx.InputError, match="has other runs than"):
            sweep(spec, out)
    assert out.read_bytes() == saved
    played.clear()
    sweep(spec, out)
    assert sum(played) == 6 * spec["runs"]
    assert_finished(out, unbroken)


@pytest.mark.slow
def test_changed_code_and_data_are_changed_specs(tmp_path):
    from klx.studies.identity import identity
    from klx.studies.spec import read_spec
    from klx.studies.study import Study

    def of(bonus="1", reward="0.5", note=""):
        (tmp_path / "rewards.csv").write_text(f"arm,reward\na,{reward}\na,1\nb,0\nb,1\n")
        (tmp_path / "mine.py").write_text(
            f"import klx\n{note}\nmine = klx.policies.index(lambda mean, n: mean + {bonus} / n)"
        )
        spec = {"arms": f"{tmp_path}/rewards.csv", "policy": f"{tmp_path}/mine.py:mine"}
        return identity(Study(read_spec(spec)))

    assert of() == of(note="# A comment changes nothing.\n")
    assert of() != of(bonus="2")
    assert of() != of(reward="0.25")


def test_the_ledger_counts_each_run_once():
    random = np.random.default_rng(0)
    for _ in range(100):
        ledger, counted = Ledger(1, 1, 1), set()
        for first, stop in np.sort(random.choice(41, (20, 2)), axis=1).tolist():
            if first < stop:
                ledger.add(Entry(0, first, stop, np.array([[stop - first]])))
                if counted.isdisjoint(range(first, stop)):
                    counted.update(range(first, stop))
        assert ledger.sums.item() == len(counted)
        missing = [run for job in ledger.missing(0, 5, 35) for run in range(*job[1:3])]
        assert missing == sorted(set(range(5, 35)) - counted)
