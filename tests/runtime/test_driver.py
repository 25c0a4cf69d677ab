"""The block driver: the same rows whatever the blocks, the cores, the devices or the tracing."""

import os
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import klx
from klx._runtime import driver, threads


def affine(shared, rows):
    return rows[:, None] * shared + 1


@pytest.mark.parametrize(("runs", "cores"), [(1, 2), (31, 1), (33, 2), (100, 3), (1000, 7)])
def test_every_row_is_played_once(runs, cores, monkeypatch):
    monkeypatch.setattr(driver, "cores", lambda: cores)
    shared, rows, seen = np.array([2.0, -1.0]), np.arange(runs), []
    truth = affine(shared, rows)
    found = driver.over_runs(affine, shared, rows, 64, progress=lambda *now: seen.append(now))
    assert_array_equal(found, truth)
    assert seen[-1] == (runs, runs)
    assert_array_equal(jax.jit(lambda x: driver.over_runs(affine, x, rows, 64))(shared), truth)
    assert_array_equal(driver.over_runs(affine, shared, rows, 64, brief=True), truth)
    if runs > 1:
        estimate = driver.mean_over_runs(affine, shared, rows, 64)
        assert_allclose(estimate, (truth.mean(0), stats.sem(truth)), rtol=1e-5)


def test_blocks_are_played_at_the_same_time():
    meeting = threading.Barrier(3, timeout=60)
    turns = driver.over_blocks(lambda block: np.array([meeting.wait()]), 6, 2, threads=3)
    assert sorted(turns) == [0, 1, 2]


def test_workers_share_the_cores_and_learn_when_they_are_abandoned():
    shares = threads.in_threads(lambda _: threads.cores(), range(2), threads.cores())
    assert list(shares) == [1, 1]
    started, stopped = threading.Event(), threading.Event()

    def work(item):
        if item == 0:
            started.wait(60)
            raise klx.InputError("first")
        started.set()
        while not threads.is_abandoned():
            time.sleep(0.01)
        stopped.set()

    with pytest.raises(klx.InputError, match="first"):
        list(threads.in_threads(work, range(2), 2))
    assert stopped.wait(60)


@pytest.mark.parametrize("brief", [0, 10**6])
@pytest.mark.slow
def test_a_function_that_closes_over_a_tracer(brief, unoptimised, monkeypatch):
    monkeypatch.setattr("klx.engines.rounds._BRIEF", brief)

    def pulls(c):
        policy = klx.policies.index(lambda mean, n: mean + c / n)
        return klx.simulate(policy, klx.arms.Bernoulli([1, 0]), jax.random.key(0), 9, 70).pulls

    assert jax.vmap(pulls)(np.array([0.0, 100.0]))[:, -1, -1].tolist() == [[8, 1], [5, 4]]


ON_DEVICES = """
import jax, numpy as np, klx
from klx._runtime.driver import DevicePool

used, program = set(), DevicePool.program
DevicePool.program = lambda self, *given: used.update(given[-1].device_set) or program(self, *given)
problem = klx.policies.ucb(), klx.arms.Bernoulli([0.6, 0.5]), jax.random.key(0), 30, 40_000
spread = klx.simulate(*problem)
print(len(used))
used.clear()
with jax.default_device(jax.devices()[2]):
    alone = klx.simulate(*problem)
print([device.id for device in used], np.array_equal(spread.pulls, alone.pulls))
"""


@pytest.mark.slow
def test_simulate_uses_every_device_unless_one_is_chosen():
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", ON_DEVICES], env=settings, capture_output=True)
    assert done.stdout.split(b"\n")[:2] == [b"3", b"[2] True"], done.stderr
