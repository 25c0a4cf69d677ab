"""Play one chunk on whichever local device is free, and reduce it there.

A chunk runs whole on one device. It is not split over a mesh, because JAX's partitioner cannot
compile the `mulhi` in Philox (jax 0.10.2 and 0.11.2), and because devices that each take the next
chunk never wait for one another.
"""

import functools
import itertools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import SingleDeviceSharding

from klx._errors import InputError
from klx._runtime.dispatch import compiler_options, host_device
from klx._runtime.driver import VECTOR, DevicePool, even_width, over_jobs
from klx._runtime.threads import Memo, in_threads
from klx.engines.problem import Problem
from klx.engines.registry import Engine
from klx.engines.strides.pace import Pace, takes_strides
from klx.policies.base import AnyPolicy
from klx.results.sums import Layout, add_up
from klx.studies.ledger import Entry, Job
from klx.studies.plan import Shape, pace_of
from klx.studies.study import Study

# Room for the runs of policies that several points of the grid have in common.
SHARED_BYTES = 2**27


class Played(NamedTuple):
    """A chunk's sums, and the rounds that were really played for them."""

    entries: list[Entry]
    rounds: int


class Runner:
    """Plays the chunks of one study, called from `shape.threads` threads."""

    def __init__(self, study: Study, shape: Shape, devices: list[Any], code: Any = None) -> None:
        self.study, self.shape = study, shape
        self._pool, self._form = DevicePool(devices, shape.threads), (devices[0].platform, code)
        self._adder = adder(study.layout)
        # A program runs where its key is, since its other arguments are NumPy's.
        self._key = jax.random.key(study.spec.seed)
        self._keys = {place: jax.device_put(self._key, place) for place in self._pool.places}
        chunk_bytes = shape.jobs * shape.width * study.layout.times * (study.layout.arms + 1) * 8
        self._shared = Memo(max(SHARED_BYTES // chunk_bytes, sum(study.is_shared)))
        self._pace = pace_of(study, devices[0].platform)
        most = max(shape.jobs // VECTOR * VECTOR, VECTOR) * shape.width
        self._wide = even_width(study.spec.runs, most, 1, max(shape.width, VECTOR))

    def __call__(self, chunk: list[Job]) -> Played:
        study, jobs = self.study, self._padded(chunk)
        point = study.points[chunk[0].point]
        sums = np.zeros((len(chunk), len(point.cells), study.layout.size), np.int64)
        plays = []

        def runs_of(policy: int, place: Any) -> Any:
            own = self._jobs_of(policy, jobs)

            def play() -> Any:
                plays.append(sum(job.stop - job.first for job in own))
                return self._play(policy, own, place)

            key = tuple((study.points[job.point].identity(policy), job[1:3]) for job in own)
            runs = self._shared.get(key, play) if study.is_shared[policy] else play()
            if own is not jobs:
                places = np.arange(self.shape.width) + jobs[0].first - own[0].first
                runs = [
                    np.take(x, places, 1, mode="clip").repeat(len(jobs), 0)
                    for x in map(np.asarray, runs)
                ]
            return jax.device_put(runs, place)

        def count(policy: int, place: Any, baseline: Any) -> Any:
            pulls, regret = runs_of(policy, place)
            arguments = self.to_add(jobs, pulls, regret, baseline)
            rows = self._pool.program(self._adder, arguments, place)(*arguments)
            sums[:, policy] = np.asarray(rows)[: len(chunk)]
            return regret

        baseline = None
        with self._pool.a_free_device() as place:
            for policy in self._to_be_played(chunk):
                if self._engine(chunk, policy).traceable:
                    regret = count(policy, place, baseline)
                    baseline = regret if policy == study.baseline else baseline
                else:
                    with jax.enable_x64():
                        count(policy, SingleDeviceSharding(host_device("this engine")), None)
        entries = [Entry(*x[:3], rows, x.policies) for x, rows in zip(chunk, sums, strict=True)]
        return Played(entries, sum(plays) * point.horizon)

    def compile(self, chunk: list[Job]) -> None:
        """Compile a chunk's policies side by side, which playing it would do one by one."""
        policies = self._to_be_played(chunk)

        def one(task: tuple[Any, int]) -> None:
            place, policy = task
            if (engine := self._engine(chunk, policy)).traceable:
                jobs = self._jobs_of(policy, self._padded(chunk))
                self._player(engine, self.to_play(policy, jobs, place), place)

        list(in_threads(one, itertools.product(self._keys, policies), self.shape.threads))

    def seconds(self, point: int, policy: int, rounds: int) -> float:
        """Time one core or device on the first rounds of a cell, for each run of a chunk."""
        shape, place = self.shape, self._pool.places[0]
        jobs = self._jobs_of(policy, self._padded([Job(point, 0, min(shape.width, VECTOR))]))
        start = time.perf_counter()
        jax.block_until_ready(self._play(policy, jobs, place, rounds))
        # A compiled program plays its padding too.
        runs = (
            len(jobs) * self._width(jobs) if self._engine(jobs, policy).traceable else jobs[0].stop
        )
        return (time.perf_counter() - start) / runs

    def to_play(self, policy: int, jobs: list[Job], place: Any, stop: int = 0) -> tuple[Any, ...]:
        """Return the arguments of `player`, to play to the horizon or to `stop`."""
        points = [self.study.points[job.point] for job in jobs]
        cells = [(point.cells[policy].policy, point.arms) for point in points]
        policies, arms = jax.tree.map(lambda *leaves: np.stack(leaves), *cells)
        run_ids = np.add.outer([job.first for job in jobs], np.arange(self._width(jobs)))
        # Repeating the last time gives short horizons the same program as long ones.
        times = np.minimum(self.study.times, stop or points[0].horizon).astype(np.int32)
        jobs_given = policies, arms, run_ids.astype(np.int32)
        pace = self._pace if self._pace and takes_strides(*cells[0]) else None
        if pace and self.shape.table and len(jobs) > 1:
            pace = pace.with_table(self.shape.width, int(self.study.times[-1]))
        return jobs_given, self._keys[place], times, np.int32(points[0].horizon), pace

    def to_add(self, jobs: list[Job], pulls: Any, regret: Any, baseline: Any) -> tuple[Any, ...]:
        """Return the arguments of `adder`. With no baseline, any partner will do."""
        counts = np.array([job.stop - job.first for job in jobs], np.int32)
        scales = self.study.scales[[job.point for job in jobs]].astype(regret.dtype)
        return pulls, regret, regret if baseline is None else baseline, counts, scales

    def _to_be_played(self, chunk: list[Job]) -> list[int]:
        """Return the chunk's policies, after the baseline if any of them is paired with it."""
        study, asked = self.study, chunk[0].policies or range(len(self.study.policies))
        engines = {p: e for p in (study.baseline, *asked) if (e := self._engine(chunk, p))}
        is_paired = study.baseline in engines and engines[study.baseline].paired
        is_needed = is_paired and any(engines[p].paired for p in asked if p in engines)
        return [policy for policy in engines if is_needed or policy in asked]

    def _padded(self, chunk: list[Job]) -> list[Job]:
        """Fill a chunk with jobs of no runs, so that every call has one shape."""
        return chunk + [Job(chunk[0].point, 0, 0)] * (self.shape.jobs - len(chunk))

    def _jobs_of(self, policy: int, jobs: list[Job]) -> list[Job]:
        """Return the jobs; or one wide job, if they share a table and this policy too."""
        if not self.shape.table or self.study.varies(policy):
            return jobs
        first = jobs[0].first - jobs[0].first % self._wide
        return [Job(jobs[0].point, first, min(first + self._wide, self.study.spec.runs))]

    def _width(self, jobs: list[Job]) -> int:
        return self._wide if self.shape.table and len(jobs) == 1 else self.shape.width

    def _engine(self, jobs: list[Job], policy: int) -> Any:
        return self.study.ENGINES.get(self.study.points[jobs[0].point].cells[policy].engine)

    def _player(self, engine: Engine, arguments: tuple[Any, ...], place: Any) -> Any:
        return self._pool.program(player(engine.play, *self._form), arguments, place)

    def _play(self, policy: int, jobs: list[Job], place: Any, stop: int = 0) -> Any:
        """Return the pulls and the regret of the jobs, each padded to the width of the shape."""
        if (engine := self._engine(jobs, policy)).traceable:
            arguments = self.to_play(policy, jobs, place, stop)
            return self._player(engine, arguments, place)(*arguments)
        point, run_ids = self.study.points[jobs[0].point], np.arange(*jobs[0][1:3])
        times = np.minimum(self.study.times, stop or point.horizon)
        problem = point.cells[policy].policy, point.arms, self._key, run_ids, times, times[-1]
        regret = np.full((1, self.shape.width, len(times)), np.nan)
        pulls = np.zeros((*regret.shape, len(point.arms)), np.int64)
        try:
            result = engine.play(Problem(*problem))
            pulls[0, : len(run_ids)], regret[0, : len(run_ids)] = result.pulls, result.regret
        except InputError as error:
            # The regret stays NaN, which fails this cell and no other.
            logging.getLogger("klx").warning("%s stopped: %s", point.cells[policy].engine, error)
        return pulls, regret


@functools.lru_cache(maxsize=16)
def player(play: Callable[..., Any], platform: str, code: Any = None) -> Any:
    """Return the program `(policies, arms, run_ids), key, times, horizon, pace -> pulls, regret`.

    Each value of `code` has its own cache of traces.
    """

    def play_jobs(jobs: Any, key: Any, times: Any, horizon: Any, pace: Pace | None) -> Any:
        def play_job(policy: AnyPolicy, arms: Any, run_ids: Any, **options: Any) -> tuple[Any, Any]:
            result = play(Problem(policy, arms, key, run_ids, times, horizon, pace=pace), **options)
            return result.pulls, result.regret

        if not pace or not pace.table_runs:
            return over_jobs(play_job, jobs)
        # The jobs become the lanes of one block, each with its own policy.
        (policies, arms, run_ids), width = jobs, pace.table_runs
        policies = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).repeat(width, -1), policies)
        arms = jax.tree.map(lambda x: x[0], arms)
        runs = play_job(policies, arms, run_ids.ravel(), policy_axes=-1)
        return jax.tree.map(lambda x: x.reshape(*run_ids.shape, *x.shape[1:]), runs)

    return jax.jit(play_jobs, compiler_options=compiler_options(platform))


@functools.lru_cache(maxsize=16)
def adder(layout: Layout) -> Any:
    """Return the program `pulls, regret, baseline, counts, scales -> rows`."""
    return jax.jit(lambda *jobs: over_jobs(functools.partial(add_up, layout), jobs))


def runner_for(study: Study, shape: Shape, devices: list[Any], code: Any = None) -> Any:
    """Return a `Runner`, unless the study has a kind of its own."""
    return study.runner(shape) if hasattr(study, "runner") else Runner(study, shape, devices, code)
