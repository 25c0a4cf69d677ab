"""The command as a process: signals, pipes, encodings, devices and the compile cache."""

import os
import signal
import subprocess
import sys

import jax
import pytest

from klx.cli import cache
from klx.specs import catalogue

# The real entry point, with one more command, whose body is given.
WITH_A_COMMAND = """
import hashlib, os, signal, sys, time
from pathlib import Path
from klx._files import write_atomically
from klx.cli import interrupts, main, terminal
from klx.cli.app import app

def stop(*_):
    os.kill(os.getpid(), signal.{signal})

class Doomed:
    def __del__(self):
        stop()
        time.sleep(600)

@app.command()
def probe():
    {body}

signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@pytest.fixture
def python(tmp_path):
    def python(*arguments, stdout=subprocess.PIPE, **environment):
        inherited = {name: text for name, text in os.environ.items() if "_CACHE_" not in name}
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**inherited, "XDG_CACHE_HOME": str(tmp_path / "cache"), **environment},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
        )

    return python


@pytest.fixture
def probe(python):
    def probe(*lines, signal="SIGTERM", **options):
        program = WITH_A_COMMAND.format(signal=signal, body="\n    ".join(lines))
        return python("-c", program, "probe", **options)

    return probe


@pytest.mark.parametrize(
    ("module", "number"), [("typer", signal.SIGINT), ("jaxlib", signal.SIGTERM)]
)
def test_a_signal_during_an_import_ends_the_command(module, number, python):
    program = f"""
import os, signal, sys
from klx.cli import main

def swallow(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            os.kill(os.getpid(), {int(number)})
        except BaseException:
            pass

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(swallow)
main()
"""
    done = python("-c", program, "devices")
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


# Like XLA, it is a long call in which Python runs no handler.
DEAF = (
    "__import__('threading').Timer(0.1, stop).start(); "
    "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1, 6400)"
)


@pytest.mark.parametrize("trouble", [DEAF, "Doomed()"], ids=["compiled code", "a finaliser"])
def test_a_signal_that_python_cannot_raise_ends_the_command(trouble, probe):
    done = probe(trouble, "time.sleep(600)", signal="SIGINT")
    assert (done.returncode, done.stderr) == (130, "")
    done = probe("with interrupts.unwinding('stopped'):", f"    {trouble}", "    time.sleep(600)")
    assert (done.returncode, done.stderr) == (130, "stopped\n")


def test_work_is_saved_though_a_signal_is_swallowed_and_another_follows(probe, tmp_path):
    done = probe(
        "interrupts._SECONDS_TO_UNWIND = 600",
        "with interrupts.unwinding('stopped'):",
        "    try: Doomed(); time.sleep(600)",
        "    finally: stop(); write_atomically(Path('work'), b'kept')",
    )
    assert (done.returncode, done.stderr) == (130, "stopped\n")
    assert (tmp_path / "work").read_text() == "kept"


def test_ctrl_c_on_windows_saves_and_stops(probe, tmp_path):
    done = probe(
        # There, a signal cannot be sent to a thread, and `os.kill` ends the process.
        "sys.platform, os.kill = 'win32', lambda *_: os._exit(9)",
        "del signal.pthread_kill",
        "globals()['stop'] = lambda: signal.raise_signal(signal.SIGINT)",
        "interrupts._SECONDS_TO_UNWIND = 600",
        "with interrupts.unwinding('stopped'):",
        "    try: Doomed(); [time.sleep(0.05) for _ in range(1000)]",
        "    except KeyboardInterrupt: write_atomically(Path('work'), b'kept')",
    )
    assert (done.returncode, done.stderr) == (130, "stopped\n")
    assert (tmp_path / "work").read_text() == "kept"


def test_a_signal_during_a_write_leaves_the_old_file_and_no_draft(probe, tmp_path):
    (tmp_path / "old").write_text("old")
    done = probe("os.fsync = stop", "write_atomically(Path('old'), b'new')")
    assert (done.returncode, done.stderr) == (130, "")
    assert sorted(os.listdir(tmp_path)) == ["cache", "old"]
    assert (tmp_path / "old").read_text() == "old"


@pytest.mark.slow
def test_files_are_written_after_the_reader_has_left(python, tmp_path):
    result = os.path.join(os.path.dirname(__file__), "../released/format-1.nc")
    flags = "--csv", "/dev/stdout", "--latex", "table.tex", "--plot", "regret.png"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = python("-m", "klx", "show", result, *flags, stdout=pipe)
    assert done.returncode == 0, done.stderr
    assert {"table.tex", "regret.png"} <= set(os.listdir(tmp_path))


def test_streams_that_are_not_utf_8(probe):
    done = probe("terminal.say('1 ± 2')", "terminal.note('3 × 4')", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout, done.stderr) == (0, "1 \\xb1 2\n", "3 \\xd7 4\n")


def test_a_redirected_standard_output_is_not_replaced(probe, tmp_path):
    with (tmp_path / "log").open("a") as log:
        probe("write_atomically(Path('/dev/stdout'), b'first ')", "print('second')", stdout=log)
    assert (tmp_path / "log").read_text() == "first second\n"


@pytest.mark.parametrize(("limit", "kept"), [(None, "bc"), ("5", "c"), ("-1", "abc")])
def test_the_cache_drops_its_oldest_programs(limit, kept, tmp_path, monkeypatch):
    chosen = {"JAX_COMPILATION_CACHE_MAX_SIZE": limit} if limit else {}
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **chosen})
    monkeypatch.setattr(cache, "MOST_BYTES", 10)
    (folder := tmp_path / "klx").mkdir()
    for age, name in enumerate(["c-cache", "b.klx-program", "a-cache"]):
        (folder / name).write_text("four")
        os.utime(folder / name, (1000 - age, 1000 - age))
    assert cache.folder() == folder
    assert "".join(sorted(path.name[0] for path in folder.iterdir())) == kept
    assert os.environ["JAX_COMPILATION_CACHE_DIR"] == str(folder)
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ


@pytest.mark.slow
def test_the_cache_needs_no_locks_and_a_damaged_program_is_compiled_again(probe, tmp_path):
    done = probe(
        "import errno, fcntl, jax",
        "def no_locks(*_): raise OSError(errno.ENOLCK, 'No locks available')",
        "fcntl.flock = no_locks",
        "print(jax.jit(lambda x: x + 1)(1))",
        "(entry,) = Path('cache/klx').iterdir()",
        "entry.write_bytes(entry.read_bytes()[:100])",
        "jax.clear_caches()",
        "print(jax.jit(lambda x: x + 1)(1))",
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n2\n", "")


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has an accelerator")
def test_every_command_says_in_one_line_that_a_platform_has_no_device(python):
    program = """
import os, jax
from klx.cli.app import execute
arms = " --arms bernoulli:0.9,0.8"
commands = [name + arms for name in ("run", "identify", "tail", "tune", "sensitivity")]
for platform in ("cuda", "gpu"):
    jax.config.update("jax_platforms", platform)
    os.environ["JAX_PLATFORMS"] = platform
    for line in ("devices", "mdp", "figures pinsker", "worst-case --arms 2", *commands):
        print(execute(line.split()), end="")
"""
    done = python("-c", program)
    assert done.stdout == "1" * 18, done.stderr
    causes = [line.split(": ")[1] for line in done.stderr.splitlines()]
    assert causes == [
        f"JAX finds no device for JAX_PLATFORMS={x}" for x in ("cuda", "gpu") for _ in range(9)
    ]


@pytest.mark.parametrize("error", [AssertionError(), RuntimeError("Unable to initialize")])
def test_devices_exits_with_1_if_jax_cannot_start(error, klx, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr(jax, "devices", fail)
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    done = klx("devices")
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
    assert "JAX_PLATFORMS=cuda: unset it" in done.err


def test_devices_says_what_to_install(klx, monkeypatch):
    cpus = jax.devices("cpu")
    monkeypatch.setattr(jax, "devices", lambda: cpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "9")
    done = klx("devices")
    wanted = "cpu:0", "jax[cuda13]", "jax[cuda12]", "CUDA_VISIBLE_DEVICES=9"
    assert done.status == 0 and all(text in done.out for text in wanted)


def test_list_gives_every_policy_with_its_rule(klx):
    lines = klx("list").out.splitlines()
    names = {line.split()[0] for line in lines if line}
    assert {"kl-ucb", "thompson", "negative-binomial", "bernoulli-prior"} <= names
    assert names.isdisjoint({"index", "rescaled", "family", "log-partition", "arms"})
    for name, factory in catalogue.policies().items():
        rule = factory.__doc__.splitlines()[0]
        assert any(line.startswith(f"{name} ") and rule in line for line in lines)


def test_help_gives_examples_and_loads_nothing_heavy():
    script = """
import sys
import typer
from klx.cli.app import app, execute
for command in ["", *typer.main.get_command(app).commands]:
    assert execute([*command.split(), "--help"]) == 0
assert not {"jax", "numpy", "matplotlib", "xarray"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "klx run --arms bernoulli:0.9,0.8" in done.stdout
