"""Play one chunk on whichever local device is free, and reduce it there.

A chunk runs whole on one device. It is not split over a mesh, because JAX's partitioner cannot
compile the `mulhi` in Philox (jax 0.10.2 and 0.11.2), and because devices that each take the next
chunk never wait for one another.
"""

import functools
import itertools
import logging
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import SingleDeviceSharding as Sharding
from numpy.typing import ArrayLike

from klx._errors import InputError
from klx._random import key_of
from klx._runtime.dispatch import Effort, host_device
from klx._runtime.driver import VECTOR, DevicePool, even_width, over_jobs
from klx._runtime.programs import Program
from klx._runtime.threads import Memo, in_threads
from klx.arms import Arms
from klx.engines.problem import Luck, Problem
from klx.engines.registry import Pace
from klx.environments.base import Environment
from klx.questions.base import Cell, Point
from klx.results.sums import WEIGHTS, Layout, add_up, add_up_unlucky
from klx.studies.ledger import Entry, Job
from klx.studies.plan import Shape, effort_of, pace_at
from klx.studies.study import Study
from klx.unlucky.mixture import Mixture
from klx.unlucky.runs import FIRST_UNLUCKY, luck_of, shared_mixture
from klx.unlucky.tilts import Grid

# The named numbers of some jobs, each (jobs, runs, ...).
_Numbers = Mapping[str, ArrayLike]
# Room for the runs of policies that several points of the grid have in common.
SHARED_BYTES = 2**27
# Weighing and summing fewer numbers than this takes less time than optimising those programs.
_FEW_NUMBERS = 2 * 10**6


class Played(NamedTuple):
    """A chunk's sums, and the rounds that were really played for them."""

    entries: list[Entry]
    rounds: int


class Runner:
    """Plays the chunks of one study, called from `shape.threads` threads."""

    def __init__(
        self, study: Study, shape: Shape, runs: range, devices: list[jax.Device], code: str | None
    ) -> None:
        self.study, self.shape, self._platform = study, shape, devices[0].platform
        self._pool, self._runs = DevicePool(devices, shape.threads), runs
        numbers = study.played_cells().sum() * study.spec.runs * study.layout.values_per_run
        # A run's weight takes a draw for each block of rewards, and a block has 16 or more.
        instances = len(study.points) // (shape.jobs if shape.table else 1)
        draws = instances * shape.runs * int(study.times[-1]) // 16
        self._find_luck = luck_finder(not shape.tilted, _effort_on(draws))
        add = add_up_unlucky if runs.start >= FIRST_UNLUCKY else add_up
        self._adder = adder(add, study.layout, _effort_on(numbers))
        self._mixtures, self._lucks = Memo(len(study.points)), Memo(4 * shape.threads)
        self._player = player(study.question.play, effort_of(study), code)
        # A program runs where its key is, since its other arguments are NumPy's.
        key = key_of(study.spec.seed)
        self._keys = {place: jax.device_put(key, place) for place in self._pool.places}
        chunk_bytes = shape.jobs * shape.width * 8 * study.layout.values_per_run
        self._shared = Memo(max(SHARED_BYTES // chunk_bytes, sum(study.is_shared)))
        most = max(shape.jobs // VECTOR * VECTOR, VECTOR) * shape.width
        self._wide = even_width(shape.runs, most, 1, max(shape.width, VECTOR))

    def __call__(self, chunk: list[Job]) -> Played:
        study, jobs = self.study, self._padded(chunk)
        point = study.points[chunk[0].point]
        sums = np.zeros((len(chunk), len(point.cells), study.layout.size), np.int64)
        plays: list[int] = []

        def count(policy: int, place: Sharding, baseline: _Numbers | None) -> _Numbers:
            numbers = self._numbers(policy, jobs, place, plays)
            if not point.cells[policy].on_host and (luck := self._luck(jobs, place)):
                numbers = {**numbers, WEIGHTS: luck.weights}
            numbers = jax.device_put(numbers, place)
            arguments = self.to_add(jobs, numbers, baseline or numbers)
            rows = self._pool.program(self._adder, arguments, place)(*arguments)
            sums[:, policy] = np.asarray(rows)[: len(chunk)]
            return numbers

        baseline = None
        with self._pool.a_free_device() as place:
            for policy in self._to_be_played(chunk):
                if point.cells[policy].on_host:
                    with jax.enable_x64():
                        count(policy, Sharding(host_device("this engine")), None)
                else:
                    numbers = count(policy, place, baseline)
                    baseline = numbers if policy == study.baseline else baseline
        entries = [Entry(*x[:3], rows, x.policies) for x, rows in zip(chunk, sums, strict=True)]
        return Played(entries, sum(plays) * point.horizon)

    def compile(self, chunk: list[Job]) -> None:
        """Compile a chunk's policies side by side, which playing it would do one by one."""
        policies = [x for x in self._to_be_played(chunk) if not self._cell(chunk, x).on_host]

        def one(task: tuple[Sharding, int]) -> None:
            place, policy = task
            jobs = self._jobs_of(policy, self._padded(chunk))
            self._pool.program(self._player, self.to_play(policy, jobs, place), place)

        list(in_threads(one, itertools.product(self._keys, policies), self.shape.threads))

    def seconds(self, point: int, policy: int, rounds: int) -> float:
        """Time one core or device on the first rounds of a cell, for each run of a chunk."""
        shape, place = self.shape, self._pool.places[0]
        jobs = self._jobs_of(policy, self._padded([Job(point, 0, min(shape.width, VECTOR))]))
        start = time.perf_counter()
        jax.block_until_ready(self._play(policy, jobs, place, rounds))
        # A compiled program plays its padding too.
        runs = jobs[0].stop if self._cell(jobs, policy).on_host else len(jobs) * self._width(jobs)
        return (time.perf_counter() - start) / runs

    def to_play(
        self, policy: int, jobs: list[Job], place: Sharding, stop: int = 0
    ) -> tuple[object, ...]:
        """Return the arguments of `player`, to play to the horizon or to `stop`."""
        points = [self.study.points[job.point] for job in jobs]
        cells = [(point.cells[policy].policy, point.arms, point.settings) for point in points]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *cells)
        # Repeating the last time gives short horizons the same program as long ones.
        times = np.minimum(self.study.times, stop or points[0].horizon).astype(np.int32)
        pace = pace_at(self.study, points[0], policy, self._platform)
        if pace and self.shape.table and len(jobs) > 1:
            used = self.shape.width * sum(job.stop > job.first for job in jobs)
            pace = pace.with_table(self.shape.width, int(self.study.times[-1]), np.int32(used))
        luck = self._luck(jobs, place) if self.shape.tilted else None
        jobs_given = *stacked, self._run_ids(jobs), luck
        return jobs_given, self._keys[place], times, np.int32(points[0].horizon), pace

    def to_add(self, jobs: list[Job], numbers: _Numbers, baseline: _Numbers) -> tuple[object, ...]:
        """Return the arguments of `adder`."""
        counts = np.array([job.stop - job.first for job in jobs], np.int32)
        points = [job.point for job in jobs]
        paired = {
            field.name: baseline[field.name] for field in self.study.layout.fields if field.paired
        }
        return numbers, paired, counts, self.study.units[points], self.study.thresholds[points]

    def _run_ids(self, jobs: list[Job]) -> np.ndarray:
        firsts = [job.first for job in jobs]
        return np.add.outer(firsts, np.arange(self._width(jobs))).astype(np.int32)

    def _luck(self, jobs: list[Job], place: Sharding) -> Luck | None:
        """Return the tilts and the weights of the jobs' runs, which all the policies share."""
        # Jobs that share a table are the same runs on the same arms.
        own = jobs[:1] if self.shape.table else jobs
        points = [self.study.points[job.point] for job in own]
        if not self.study.can_be_unlucky(points[0]):
            return None
        horizon, run_ids = points[0].horizon, self._run_ids(jobs)[: len(own)]
        grid = Grid.of_rounds(horizon)

        def mixture(arms: Arms | Environment) -> Mixture | None:
            key = id(arms), horizon
            return self._mixtures.get(key, lambda: jax.device_get(shared_mixture(arms, grid)))

        def find() -> Luck:
            laws = ((point.arms, mixture(point.arms)) for point in points)
            stacked = jax.tree.map(lambda *x: np.stack(x), *laws)
            arguments = (*stacked, run_ids), self._keys[place], grid
            luck = self._pool.program(self._find_luck, arguments, place)(*arguments)
            return jax.tree.map(
                lambda x: np.repeat(x, len(jobs) // len(own), 0), jax.device_get(luck)
            )

        keys = ((id(point.arms), job.first) for point, job in zip(points, own, strict=True))
        return self._lucks.get((place, horizon, len(jobs), *keys), find)

    def _numbers(self, policy: int, jobs: list[Job], place: Sharding, plays: list[int]) -> _Numbers:
        """Return a policy's numbers, which another point may have played. Count new runs."""
        own = self._jobs_of(policy, jobs)

        def play() -> _Numbers:
            plays.append(sum(job.stop - job.first for job in own))
            return self._play(policy, own, place)

        key = tuple((id(self._cell([job], policy)), job.first, job.stop) for job in own)
        numbers = self._shared.get(key, play) if self.study.is_shared[policy] else play()
        if own is jobs:
            return numbers
        runs = np.arange(self.shape.width) + jobs[0].first - own[0].first
        return {
            name: np.take(np.asarray(x), runs, 1, mode="clip").repeat(len(jobs), 0)
            for name, x in numbers.items()
        }

    def _to_be_played(self, chunk: list[Job]) -> list[int]:
        """Return the chunk's policies, after the baseline if any of them is paired with it."""
        study, asked = self.study, chunk[0].policies or range(len(self.study.policies))
        cells = {x: self._cell(chunk, x) for x in (study.baseline, *asked)}
        paired = {x for x, cell in cells.items() if cell.engine and not cell.on_host}
        is_needed = study.baseline in paired and not paired.isdisjoint(asked)
        return [x for x, cell in cells.items() if cell.engine and (is_needed or x in asked)]

    def _padded(self, chunk: list[Job]) -> list[Job]:
        """Fill a chunk with jobs of no runs, so that every call has one shape."""
        return chunk + [Job(chunk[0].point, chunk[0].first, chunk[0].first)] * (
            self.shape.jobs - len(chunk)
        )

    def _jobs_of(self, policy: int, jobs: list[Job]) -> list[Job]:
        """Return the jobs; or one wide job, if they share a table and this policy too."""
        if not self.shape.table or self.study.varies(policy):
            return jobs
        first = jobs[0].first - (jobs[0].first - self._runs.start) % self._wide
        return [Job(jobs[0].point, first, min(first + self._wide, self._runs.stop))]

    def _width(self, jobs: list[Job]) -> int:
        return self._wide if self.shape.table and len(jobs) == 1 else self.shape.width

    def _cell(self, jobs: list[Job], policy: int) -> Cell:
        return self.study.points[jobs[0].point].cells[policy]

    def _play(self, policy: int, jobs: list[Job], place: Sharding, stop: int = 0) -> _Numbers:
        """Return the numbers of the jobs, each padded to the width of the shape."""
        if not self._cell(jobs, policy).on_host:
            arguments = self.to_play(policy, jobs, place, stop)
            return self._pool.program(self._player, arguments, place)(*arguments)
        run_ids = np.arange(jobs[0].first, jobs[0].stop)
        numbers = _on_host(self.study, self.study.points[jobs[0].point], policy, run_ids, stop)
        runs = np.minimum(np.arange(self.shape.width), len(run_ids) - 1)
        return {name: np.asarray(x)[None, runs] for name, x in numbers.items()}


class WholeCells:
    """Does what `Runner` does, for a question whose cells are not sums of runs."""

    def __init__(self, study: Study, shape: Shape) -> None:
        self.study, self.shape = study, shape
        self._rows: dict[Hashable, np.ndarray] = {}

    def __call__(self, chunk: list[Job]) -> Played:
        (job,), layout, played = chunk, self.study.layout, 0
        point = self.study.points[job.point]
        rows = np.zeros((len(point.cells), layout.size))
        for policy in (policy for policy in job.policies or () if point.cells[policy].engine):
            if (key := id(point.cells[policy])) not in self._rows:
                found = _on_host(self.study, point, policy, np.arange(job.stop, dtype=np.int32))
                self._rows[key] = layout.pack(
                    {x: np.asarray(y)[None] for x, y in found.items()}, 1
                )[0]
                played += point.horizon * job.stop
            rows[policy] = self._rows[key]
        return Played([Entry(*job[:3], rows, job.policies)], played)

    def compile(self, chunk: list[Job]) -> None:
        """Each cell compiles as it is played."""

    def seconds(self, point: int, policy: int, rounds: int) -> float:
        """Time a run of the first rounds of a cell."""
        start, runs = time.perf_counter(), min(self.study.spec.runs, 10_000)
        _on_host(self.study, self.study.points[point], policy, np.arange(runs), rounds)
        return (time.perf_counter() - start) / runs


AnyRunner = Runner | WholeCells


def runner_for(
    study: Study, shape: Shape, runs: range, devices: list[jax.Device], code: str | None = None
) -> AnyRunner:
    is_summed = study.layout.is_summed
    return Runner(study, shape, runs, devices, code) if is_summed else WholeCells(study, shape)


def _on_host(
    study: Study, point: Point, policy: int, run_ids: np.ndarray, stop: int = 0
) -> _Numbers:
    """Play a cell from the host. An error gives NaN, which fails this cell and no other."""
    cell, layout = point.cells[policy], study.layout
    times = np.minimum(study.times, stop or point.horizon)
    given = point.arms, key_of(study.spec.seed), run_ids, times, int(times[-1])
    try:
        return study.question.play_on_host(cell, Problem(cell.policy, *given))
    except InputError as error:
        logging.getLogger("klx").warning("%s stopped: %s", cell.engine, error)
        runs = (len(run_ids),) if layout.is_summed else ()
        blank = {x.name: np.full((*runs, *layout.shape_of(x)), np.nan) for x in layout.fields}
        return blank | ({WEIGHTS: np.zeros((*runs, 2))} if layout.is_weighted else {})


@functools.lru_cache(maxsize=16)
def player(play: Callable[..., _Numbers], effort: Effort, code: str | None = None) -> Program:
    """Return the program that plays jobs. Each value of `code` has its own cache of traces."""
    return Program(functools.partial(_play_jobs, play), effort)


def _play_jobs(
    play: Callable[..., _Numbers],
    jobs: Any,
    key: Array,
    times: Array,
    horizon: Array,
    pace: Pace | None,
) -> _Numbers:
    """Play jobs, which are `(policies, arms, settings, run_ids, luck)`."""

    def play_job(*job: Any, **options: int) -> _Numbers:
        policy, arms, settings, run_ids, luck = job
        problem = Problem(policy, arms, key, run_ids, times, horizon, pace=pace, luck=luck)
        return play(problem, settings, **options)

    if not pace or not pace.table_runs:
        return over_jobs(play_job, jobs)
    # The jobs become the lanes of one block, each with its own policy.
    (policies, *alike, run_ids, luck), width = jobs, pace.table_runs
    policies = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).repeat(width, -1), policies)
    alike = jax.tree.map(lambda x: x[0], alike)
    lanes = jax.tree.map(lambda x: lax.collapse(x, 0, 2), (run_ids, luck))
    runs = play_job(policies, *alike, *lanes, policy_axes=-1)
    return jax.tree.map(lambda x: x.reshape(*run_ids.shape, *x.shape[1:]), runs)


@functools.cache
def luck_finder(all_plain: bool, effort: Effort) -> Program:
    return Program(functools.partial(_find_luck, all_plain), effort)


def _find_luck(all_plain: bool, jobs: Any, key: Array, grid: Grid) -> Luck:
    """Give the luck of jobs, which are `(arms, tilts, run_ids)`."""
    return over_jobs(lambda arms, tilts, ids: luck_of(arms, tilts, ids, key, grid, all_plain), jobs)


@functools.lru_cache(maxsize=32)
def adder(add: Callable[..., Array], layout: Layout, effort: Effort) -> Program:
    """Return the program `numbers, baseline, counts, units, thresholds -> rows`."""
    return Program(functools.partial(_add_jobs, functools.partial(add, layout)), effort)


def _add_jobs(add: Callable[..., Array], *jobs: object) -> Array:
    return over_jobs(add, jobs)


def _effort_on(numbers: float) -> Effort:
    return Effort.LEAST if numbers < _FEW_NUMBERS else Effort.FULL
