"""Cut the runs that are still to be played into chunks that suit the devices."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from klx._runtime.dispatch import Effort, host_device
from klx._runtime.driver import even_width, lanes_for, side_by_side, workers_and_threads
from klx._runtime.programs import effort_for
from klx.engines.block import tilted_size
from klx.engines.registry import Pace, Thinning, pace_of, state_size, table_bytes
from klx.questions.base import Point
from klx.results.sums import MOST_RUNS
from klx.studies.ledger import Job, Ledger
from klx.studies.study import Study
from klx.unlucky.runs import is_small_job

_Item = TypeVar("_Item")

# Bytes for the checkpoints of a chunk, which many arms or many times would otherwise exceed.
_CPU_BYTES = 2**28
_ACCELERATOR_BYTES = 2**32
# Runs in a chunk that the host drives. Each is slow, and a chunk is the least that is saved.
_HOST_LANES = 256
# Points that advance together. Within them, a policy that ignores a name in the grid is played
# once; beyond them, each kept part would have to hold the sums of the whole grid.
_TILE = 256
# Points that share a table of unlucky runs. Few cells need the later stages, and the rest of a
# chunk is padding.
_UNLUCKY_TILE = 32
# A table of rewards on a CPU: its most bytes, and the fewest lanes that make good use of it.
_CPU_TABLE_BYTES = 2**24
_LEAST_TABLE_LANES = 128
# About how many times as fast as plain rounds the cells that share a table are played.
_TABLE_GAIN = 30
# With fewer lanes than this, a CPU spends more time in calling kernels than in them.
_LEAST_LANES = 256


class Shape(NamedTuple):
    """A chunk is `jobs` jobs of `width` runs.

    Each process keeps `threads` chunks going, and all of them together have `workers` cores or
    accelerators to play them on. With `table`, the jobs of a chunk are the same runs on the same
    arms, and read one table of rewards. The shape was chosen for so many `runs` in each cell.
    With `tilted`, the program can play unlucky runs.
    """

    width: int
    jobs: int
    threads: int
    workers: int
    table: bool = False
    runs: int = 1
    tilted: bool = False


def devices_for(study: Study) -> list[jax.Device]:
    """Return the local devices; or the CPU, if the host drives every cell."""
    return [host_device("this engine")] if all(study.on_host) else jax.local_devices()


def pace_at(study: Study, point: Point, policy: int, platform: str) -> Pace | None:
    """Return the pace at which a cell strides; None if it cannot, or the study is too small."""
    cell, rounds = point.cells[policy], study.rounds // len(study.policies)
    if not cell.may_stride:
        return Thinning.on(platform) if cell.engine == "thinning" else None
    return pace_of(cell.policy, point.arms, int(study.times[-1]), rounds, platform)


def effort_of(study: Study) -> Effort:
    """Choose how to compile the policies of a section, from the work of the busiest."""
    work = 0.0
    for group in study.groups:
        first = study.points[group[0]]
        size = max(state_size(x.policy, first.arms) for x in first.cells if x.engine)
        work += size * sum(study.question.likely_rounds(study.points[i]) for i in group)
    return effort_for(work * study.spec.runs)


def shapes_for(study: Study, platform: str, devices: int) -> tuple[Shape, Shape]:
    """Size the chunks of plain runs, and of unlucky runs. In a small study they are the same.

    The shapes ignore what is finished, so a resumed sweep compiles the same.
    """
    runs, points = study.spec.runs, [study.points[group[0]] for group in study.groups]
    plain = _shape_for(study, platform, devices, runs, 0, _TILE)._replace(runs=runs)
    if not study.can_be_unlucky(points[0]):
        return plain, plain
    stage = study.stages()[0].stop
    rounds = study.rounds / len(study.policies) / (_TABLE_GAIN if plain.table else 1)
    if is_small_job(points[0].arms, rounds) and not any(study.on_host):
        # A chunk that is wider than a stage would be filled up with runs that count for nothing.
        width = min(plain.width, max(stage, _LEAST_LANES)) if platform == "cpu" else plain.width
        return (plain._replace(width=width, tilted=True),) * 2
    room, tile = tilted_size(points[0].arms), max(_UNLUCKY_TILE, 4 * study.layout.arms)
    unlucky = _shape_for(study, platform, devices, stage, room, min(tile, _TILE))
    return plain, unlucky._replace(runs=stage, tilted=True)


def _shape_for(study: Study, platform: str, devices: int, runs: int, room: int, tile: int) -> Shape:
    if not study.layout.is_summed:
        # A cell is computed whole, and spreads its own work over the cores and devices.
        return Shape(runs, jobs=1, threads=1, workers=1)
    budget = _CPU_BYTES if platform == "cpu" else _ACCELERATOR_BYTES
    firsts = (study.points[group[0]] for group in study.groups)
    room += max(state_size(x.policy, at.arms) for at in firsts for x in at.cells if x.engine)
    lanes = _HOST_LANES if all(study.on_host) else lanes_for(study.layout.arms, platform, room)
    lanes = min(lanes, max(budget // study.layout.bytes_per_run, 1))
    workers, threads = workers_and_threads(platform, devices)
    workers *= jax.process_count()
    if sizes := _sizes_with_table(study, platform, runs, lanes, workers, tile):
        return Shape(*sizes, threads, workers, table=True)
    points = sum(map(len, study.groups))
    # With few points, cut their runs so that every worker has an equal share.
    shares = workers // math.gcd(workers, points) if points < 4 * workers else 1
    width = even_width(runs, min(lanes, MOST_RUNS), shares)
    blocks = math.ceil(runs / width)
    wanted = min(max(map(len, study.groups)) * blocks, math.ceil(points * blocks / workers))
    room = min(side_by_side(width, study.layout.arms, platform), max(lanes // width, 1))
    is_alone = any(study.on_host) or (study.question.stops_early and platform == "cpu")
    jobs = 1 if is_alone else min(room, wanted)
    return Shape(width, jobs, threads, workers)


def _sizes_with_table(
    study: Study, platform: str, runs: int, lanes: int, workers: int, tile: int
) -> tuple[int, int] | None:
    """Return a width and a number of jobs for chunks that share a table, if a table would pay."""
    if any(study.on_host):
        return None
    instances = [list(points) for group in study.groups for points in _by_instance(study, group)]
    cells, per_run = min(map(len, instances)), 0.0
    for points in instances:
        first = study.points[points[0]]
        for policy, cell in enumerate(first.cells):
            if not cell.engine or not study.varies(policy):
                continue
            if not cell.may_stride or not pace_at(study, first, policy, platform):
                return None
            per_run = max(per_run, table_bytes(cell.policy, first.arms, int(study.times[-1])))
    # A table draws every reward of every arm, where a cell alone would draw only those it takes.
    jobs = math.ceil(cells / math.ceil(cells / (tile if platform == "cpu" else lanes)))
    room = (_CPU_TABLE_BYTES if platform == "cpu" else _ACCELERATOR_BYTES) // max(per_run, 1)
    most = min(lanes // jobs, room, MOST_RUNS, math.ceil(runs * len(instances) / workers))
    width = min(2 ** (int(most).bit_length() - 1), even_width(runs, MOST_RUNS))
    pays = per_run and jobs >= 2 * study.layout.arms and width * jobs >= _LEAST_TABLE_LANES
    return (width, jobs) if pays and most >= 1 else None


def _by_instance(study: Study, group: list[int]) -> Iterator[Iterator[int]]:
    return (points for _, points in itertools.groupby(group, lambda i: id(study.points[i].arms)))


def missing(ledger: Ledger, job: Job, wanted: np.ndarray) -> Iterator[Job]:
    """Yield what is still to be played of a job, for the cells that are wanted."""
    for part in ledger.missing(*job[:3]):
        if policies := tuple(x for x in part.policies or () if wanted[job.point, x]):
            yield part._replace(policies=policies)


def chunks(
    study: Study, ledger: Ledger, shape: Shape, runs: range, wanted: np.ndarray
) -> Iterator[list[Job]]:
    """Yield the missing jobs, in lists that share one horizon, one structure and their policies.

    They are cut from the chunks of an unbroken sweep, so a resumed one makes the very same calls.
    """
    for group in study.groups:
        for chunk in _unbroken(study, [x for x in group if wanted[x].any()], shape, runs):
            alike: dict[Hashable, list[Job]] = {}
            for job in (part for whole in chunk for part in missing(ledger, whole, wanted)):
                alike.setdefault((job.policies, shape.table and job.first), []).append(job)
            for jobs in alike.values():
                yield from batched(jobs, shape.jobs)


def _unbroken(study: Study, group: list[int], shape: Shape, runs: range) -> Iterator[list[Job]]:
    rows = (
        [Job(point, first, min(first + shape.width, runs.stop)) for point in tile]
        for points in (_by_instance(study, group) if shape.table else [iter(group)])
        for tile in batched(points, shape.jobs if shape.table else _TILE)
        for first in runs[:: shape.width]
    )
    return rows if shape.table else batched(itertools.chain.from_iterable(rows), shape.jobs)


def batched(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Yield lists of `size` items, and then the rest."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
