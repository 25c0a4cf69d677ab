"""The result is the same on any devices, and the programs lower for accelerators."""

import os
import socket

import jax
import numpy as np
import pytest
import xarray

import klx
from klx import load, sweep
from klx._runtime import driver
from klx._runtime.dispatch import Effort
from klx.results.sums import WEIGHTS, add_up, add_up_unlucky
from klx.studies import cluster, plan
from klx.studies.ledger import Ledger
from klx.studies.runner import Runner, adder, player
from klx.studies.spec import read_spec
from klx.studies.study import Study

WATCHING_DEVICES = """
import sys
import klx
from klx.results.sums import WEIGHTS, add_up, add_up_unlucky
from klx.studies.runner import Runner

used, play = set(), Runner._play

def watched(*arguments):
    numbers = play(*arguments)
    used.add(numbers["regret"].device.id)
    return numbers

Runner._play = watched
klx.sweep(*sys.argv[1:])
print(sorted(used))
"""


@pytest.mark.slow
def test_four_devices_give_what_one_does(start, spec_file, unbroken, tmp_path):
    out = tmp_path / "four.nc"
    command = "-c", WATCHING_DEVICES, spec_file, out
    process = start(*command, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert process.communicate(timeout=300) == ("[0, 1, 2, 3]\n", "")
    assert load(out).attrs["device"] == "4 x cpu"
    xarray.testing.assert_equal(load(out), unbroken)


def on_two_processes(start, spec_files, outs):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [
        start(
            *("-m", "klx", "sweep", spec_file, "--out", out, "--cluster", f"{address},2,{rank}"),
            JAX_PLATFORMS="cpu",
        )
        for rank, (spec_file, out) in enumerate(zip(spec_files, outs, strict=True))
    ]
    return [(process.communicate(timeout=300)[1], process.returncode) for process in processes]


@pytest.mark.slow
def test_two_processes_give_what_one_does(start, spec_file, spec, unbroken, tmp_path):
    # They go on from a shorter sweep, of which only the first knows: no disk is shared.
    outs = tmp_path / "first.nc", tmp_path / "second.nc"
    sweep({**spec, "runs": 1530}, outs[0])
    ends = on_two_processes(start, [spec_file] * 2, outs)
    assert [status for _, status in ends] == [0, 0], ends
    assert [path.name for path in tmp_path.iterdir()] == ["first.nc"]
    assert "2 x cpu" in load(outs[0]).attrs["device"]
    xarray.testing.assert_equal(load(outs[0]), unbroken)


@pytest.mark.slow
def test_a_refusal_reaches_every_process(start, spec_file, tmp_path):
    out = tmp_path / "notes.nc"
    out.write_text("my notes")
    for errors, status in on_two_processes(start, [spec_file] * 2, [out] * 2):
        assert status == 2
        assert "not a klx result" in errors


@pytest.mark.parametrize("where", ["host", "host:1234", "host:1234,2,2", "host,2,0"])
def test_a_malformed_cluster_is_refused(where, monkeypatch):
    monkeypatch.delattr(jax.distributed, "initialize")
    with pytest.raises(klx.InputError, match="HOST:PORT,PROCESSES,RANK"):
        cluster.join(where)


def test_a_cluster_connects_at_once_and_then_waits_long(monkeypatch):
    flags = []
    monkeypatch.setenv("XLA_FLAGS", "--mine")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: None)
    monkeypatch.setattr(cluster, "from_all", lambda _: flags.append(os.environ["XLA_FLAGS"]))
    cluster.join("localhost:1234,2,0")
    assert flags == ["--xla_cpu_collective_timeout_seconds=1209600 --mine"]


def all_chunks(study, shape):
    cells = study.played_cells()
    return plan.chunks(study, Ledger(*cells.shape, 0), shape, range(study.spec.runs), cells)


@pytest.mark.parametrize(("platform", "add"), [("cuda", add_up), ("tpu", add_up_unlucky)])
@pytest.mark.slow
def test_the_kernels_lower_for_accelerators(platform, add, spec, monkeypatch):
    study = Study(read_spec({**spec, "runs": 100_000}))
    shape = plan.shapes_for(study, platform, devices=1)[0]
    assert 200_000 < shape.jobs * shape.width <= driver.ACCELERATOR_LANES

    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    device = jax.devices()[0]
    runner = Runner(study, shape._replace(tilted=True), range(100_000), [device], None)
    jobs, place = next(all_chunks(study, shape)), jax.sharding.SingleDeviceSharding(device)
    lucks = []

    def lowered(_, function, arguments, place):
        """Export the program of luck, and give zeros in the place of its results."""
        lucks.append(jax.export.export(function.jitted(platform), platforms=[platform])(*arguments))
        zeros = [np.zeros(out.shape, out.dtype) for out in lucks[-1].out_avals]
        return lambda *_: jax.tree.unflatten(lucks[-1].out_tree, zeros)

    monkeypatch.setattr(driver.DevicePool, "program", lowered)
    play = jax.export.export(
        player(study.question.play, Effort.FULL).jitted(platform), platforms=[platform]
    )
    played = play(*runner.to_play(0, jobs, place))
    shapes = [jax.ShapeDtypeStruct(out.shape, out.dtype) for out in played.out_avals]
    numbers = jax.tree.unflatten(played.out_tree, shapes)
    numbers[WEIGHTS] = np.ones((shape.jobs, shape.width, 2), np.float32)
    sums = jax.export.export(
        adder(add, study.layout, Effort.FULL).jitted(platform), platforms=[platform]
    )
    added = sums(*runner.to_add(jobs, numbers, numbers))

    assert played.platforms == added.platforms == lucks[0].platforms == (platform,)
    assert added.out_avals[0].shape == (shape.jobs, study.layout.size)
    for program in (played, added, *lucks):
        assert "xf64>" not in program.mlir_module()
        assert "callback" not in program.mlir_module()


def test_chunks_cover_every_run_once(spec, monkeypatch):
    random = np.random.default_rng(1)
    for _ in range(30):
        runs, cores, devices = (int(random.integers(1, most)) for most in (9000, 65, 9))
        monkeypatch.setattr(driver, "cores", lambda cores=cores: cores)
        study = Study(read_spec({**spec, "runs": runs, "horizon": [150, 200]}))
        shape = plan.shapes_for(study, random.choice(["cpu", "gpu"]), devices)[0]
        covered = np.zeros((len(study.points), runs), int)
        for chunk in all_chunks(study, shape):
            assert len(chunk) <= shape.jobs
            assert len({study.points[job.point].horizon for job in chunk}) == 1
            for point, first, stop, _ in chunk:
                assert stop - first <= shape.width
                covered[point, first:stop] += 1
        assert (covered == 1).all()


def test_one_cell_is_shared_evenly_among_the_cores(monkeypatch):
    monkeypatch.setattr(driver, "cores", lambda: 2)
    for runs in (200, 2000, 5000, 50_000):
        study = Study(read_spec({"arms": "bernoulli:0.9,0.8", "runs": runs}))
        shape = plan.shapes_for(study, "cpu", devices=1)[0]
        assert len(list(all_chunks(study, shape))) % 2 == 0


IDENTIFY = {"question": "identify", "arms": "bernoulli:0.9,0.9-gap", "policy": "kl-lucb"}


@pytest.mark.slow
def test_identification_fills_an_accelerator(monkeypatch):
    study = Study(read_spec(IDENTIFY | {"runs": 200_000, "grid": {"gap": [0.4, 0.5]}}))
    shape = plan.shapes_for(study, "cuda", devices=1)[0]
    assert 200_000 < shape.jobs * shape.width <= driver.ACCELERATOR_LANES

    monkeypatch.setattr(jax, "default_backend", lambda: "cuda")
    runner = Runner(study, shape, range(200_000), jax.devices()[:1], None)
    place = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    arguments = runner.to_play(0, next(all_chunks(study, shape)), place)
    program = player(study.question.play, Effort.FULL).jitted("cuda")
    text = jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()
    # The relay counts the runs that are over with a running sum across its lanes.
    assert f"window_dimensions = array<i64: 1, {shape.width}>" in text


@pytest.mark.slow
def test_identification_in_an_accelerator_s_chunks_gives_the_same_runs(monkeypatch):
    spec = IDENTIFY | {"runs": 160, "grid": {"gap": [0.4, 0.5]}}
    on_cpu, shapes_for = sweep(spec), plan.shapes_for
    monkeypatch.setattr(plan, "shapes_for", lambda study, *_: shapes_for(study, "cuda", 1))
    monkeypatch.setattr(jax, "default_backend", lambda: "cuda")
    assert plan.shapes_for(Study(read_spec(spec)))[0][:2] == (160, 2)
    xarray.testing.assert_equal(sweep(spec), on_cpu)
