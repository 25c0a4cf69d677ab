"""Run a study: spec, chunks, devices, sums, dataset, file."""

import collections
import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import xarray

from klx._checks import quote
from klx._errors import InputError
from klx._runtime.threads import in_threads
from klx.results.sums import Layout, carry, recast
from klx.studies import cluster, plan
from klx.studies.dataset import to_dataset, warn_of_results
from klx.studies.identity import identity
from klx.studies.ledger import Entry, Job, Ledger
from klx.studies.runner import AnyRunner, Played, runner_for
from klx.studies.spec import read_spec
from klx.studies.store import Store
from klx.studies.study import Study
from klx.unlucky.runs import FIRST_UNLUCKY

# Chunks that each thread of a cluster plays between two exchanges of sums.
_CHUNKS_PER_EXCHANGE = 16


class Progress(NamedTuple):
    """How far a sweep is. `done` and `total` count the rounds that the result stands for.

    The total grows as unlucky runs are added.
    """

    done: int
    total: int
    rounds_per_second: float
    seconds_left: float


def sweep(
    spec: str | os.PathLike[str] | Mapping[str, object],
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> xarray.Dataset:
    """Play every cell of a grid on all cores and devices, and return the labelled result.

    A cell is one policy at one point of the grid. All the cells see the same random numbers.

    Args:
        spec: A TOML file, or a mapping with the same keys. In a mapping, `arms` and each entry of
            `policy`, `g` or `index` may be text or your own object. Arms and policies may also be
            functions of the grid's names. A mapping of names and arms gives the dimension
            `instance`.
        out: A netCDF file in which to save the result. The same call then goes on after an
            interruption. A call with more `runs`, policies, instances or grid values adds them.
        overwrite: Whether to replace a different result that is already at `out`.
        progress: A function to call as the work goes on. It is given an object with the fields
            `done`, `total`, `rounds_per_second` and `seconds_left`.

    Returns:
        An xarray dataset, as `load` describes. A spec with a `question` has other variables.

    Examples:
        >>> import klx
        >>> result = klx.sweep({
        ...     "arms": "bernoulli:0.5,0.5-gap",
        ...     "g": "c * log(t)",
        ...     "horizon": 50,
        ...     "runs": 64,
        ...     "grid": {"c": [1.0, 2.0], "gap": [0.1, 0.2, 0.4]},
        ... })
        >>> result.regret.dims
        ('policy', 'c', 'gap', 'time')
    """
    return run_study(Study(read_spec(spec)), out, overwrite, progress)


def run_study(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> xarray.Dataset:
    """Do what `sweep` does, for a study that is already built."""
    study.warn()
    devices = plan.devices_for(study)
    _require_agreement(study, len(devices))
    store = Store(Path(out), study, overwrite) if out is not None and cluster.is_first() else None

    sections = study.sections()

    def begin() -> tuple[Ledger, list[tuple[plan.Shape, plan.Shape]]]:
        ledger = Ledger(
            len(study.points), len(study.spec.names), study.layout.size, study.layout.dtype
        )
        if store:
            store.open(ledger)
        return ledger, [plan.shapes_for(x, devices[0].platform, len(devices)) for x in sections]

    with contextlib.closing(store) if store else contextlib.nullcontext():
        ledger, shapes = cluster.from_first(begin)
        # Programs that were compiled from a user's earlier code must not fill a file.
        known = store and study.runs_user_code and store.identity["policies or formulas"]
        code = cluster.from_first(lambda: json.dumps(known) if known else None)

        def fill(ledger: Ledger, store: Store | None, runs: range, wanted: np.ndarray) -> None:
            runners = (
                runner_for(section, pair[runs.start >= FIRST_UNLUCKY], runs, devices, code)
                for section, pair in zip(sections, shapes, strict=True)
            )
            _fill(ledger, study, runners, store, runs, wanted, meter)

        plain, is_played = range(study.spec.runs), study.played_cells()
        if ledger.doubted:
            meter, again = _Meter(progress), ledger.complement(len(plain), ledger.doubted)
            fill(again, None, plain, is_played)
            _replace_doubted(study, ledger, again, str(out))
        meter = _Meter(progress)
        fill(ledger, store, plain, is_played)
        for stage in study.stages():
            runs = range(FIRST_UNLUCKY + stage.start, FIRST_UNLUCKY + stage.stop)
            wanted = (ledger.ends() > runs.start) | is_played & _need_more(
                study, ledger, stage.start
            )
            if not wanted.any():
                break
            fill(ledger, store, runs, wanted)
        for point, original in enumerate(study.originals):
            ledger.sums[point] = ledger.sums[original]
        dataset = to_dataset(study, ledger)
        cluster.from_first(lambda: store.finish(dataset) if store else None)
    warn_of_results(study, dataset)
    return dataset


def _require_agreement(study: Study, devices: int) -> None:
    if jax.process_count() > 1:
        views = cluster.from_all((identity(study), study.spec.runs, devices))
        if any(view != views[0] for view in views):
            raise InputError("the processes differ in their specs or in their numbers of devices")


def _replace_doubted(study: Study, saved: Ledger, again: Ledger, out: str) -> None:
    """Put the runs that were played again in place of the saved ones, or raise if they differ."""
    points = sorted(set(study.originals))
    for policy in sorted(saved.doubted):
        rows = saved.sums[points, policy], again.sums[points, policy]
        if not _agree(study.layout, *rows, study.spec.runs, but=saved.unsaved):
            raise InputError(
                f"the work kept for {out} has other runs than {quote(study.spec.names[policy])} "
                "plays now, as its code or klx has changed; choose another output, or allow "
                "--overwrite"
            )
        saved.sums[:, policy] = again.sums[:, policy]
        saved.forget_from(FIRST_UNLUCKY, policy)


def _agree(layout: Layout, saved: np.ndarray, again: np.ndarray, runs: int, but: set[str]) -> bool:
    """Say whether whole numbers have the same sums, and the others the same but for rounding."""
    then, now = layout.unpack(saved), layout.unpack(again)

    def agrees(name: str, whole: bool) -> bool:
        if not layout.is_summed:
            return np.allclose(then[name], now[name], rtol=1e-5, atol=0, equal_nan=True)
        change, squares = carry(then[name] - now[name]), f"{name}/squares"
        if whole:
            return not change.any() and np.array_equal(then[squares], now[squares])
        return bool((10**10 * change**2 <= runs * carry(now[squares])).all())

    return all(agrees(field.name, field.whole) for field in layout.fields if field.name not in but)


def describe_devices() -> str:
    """Name the devices of all processes, as in "2 x NVIDIA H100"."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    return " + ".join(f"{count} x {kind}" for kind, count in kinds.items())


def _need_more(study: Study, ledger: Ledger, unlucky: int) -> np.ndarray:
    """Say which cells have so many unlucky runs, and should have more."""
    fewest, totals = study.fewest_unlucky()[:, None], study.totals(ledger.sums).at_horizon()
    wanted = (fewest > 0) & (totals.pieces["/unlucky"] == unlucky) & (totals.failed == 0)
    if not unlucky:
        return wanted
    in_doubt = totals.parts(study.layout.fields[0].name).need_more(study.spec.runs, unlucky)
    return wanted & (in_doubt.reshape(*wanted.shape, -1).any(-1) | (unlucky < fewest))


class _Meter:
    """Counts rounds for `progress`. The total grows as stages of unlucky runs are begun."""

    def __init__(self, progress: Callable[[Progress], None] | None) -> None:
        self._progress, self._started = progress, 0.0
        self.total = self.left = self._covered = self._played = 0

    def start(self) -> None:
        self._started = self._started or time.perf_counter()

    def count(self, covered: int, played: int) -> None:
        self._covered, self._played = self._covered + covered, self._played + played
        self.left, spent = self.left - covered, time.perf_counter() - self._started
        if self._progress and self._covered:
            speeds = self._played / spent, spent * self.left / self._covered
            self._progress(Progress(self.total - self.left, self.total, *speeds))


def _fill(
    ledger: Ledger,
    study: Study,
    runners: Iterable[AnyRunner],
    store: Store | None,
    runs: range,
    wanted: np.ndarray,
    meter: _Meter,
) -> None:
    """Play those of the runs that the ledger lacks, in the cells that are wanted."""

    def rounds_in(job: Job | Entry) -> int:
        return (job.stop - job.first) * study.points[job.point].horizon * len(job.policies or ())

    for point in np.flatnonzero(wanted.any(1)).tolist():
        meter.total += len(runs) * study.points[point].horizon * int(wanted[point].sum())
        whole = Job(point, runs.start, runs.stop)
        meter.left += sum(map(rounds_in, plan.missing(ledger, whole, wanted)))
    try:
        for runner in runners:
            chunks = plan.chunks(runner.study, ledger, runner.shape, runs, wanted)
            if (first := next(chunks, None)) is None:
                continue
            ledger.devices.add(describe_devices())
            runner.compile(first)
            meter.start()
            for entries, rounds in _play(runner, itertools.chain([first], chunks)):
                if (narrow := runner.study.layout) != study.layout:
                    entries = [
                        x._replace(sums=recast(x.sums, narrow, study.layout)) for x in entries
                    ]
                for entry in entries:
                    ledger.add(entry)
                if store:
                    store.keep(entries)
                meter.count(sum(map(rounds_in, entries)), rounds)
    finally:
        if store:
            store.save()


def _play(runner: AnyRunner, chunks: Iterator[list[Job]]) -> Iterator[Played]:
    """Yield the outcome of every chunk, in order, whichever process played it."""
    processes, rank, threads = jax.process_count(), jax.process_index(), runner.shape.threads
    if processes == 1:
        yield from in_threads(runner, chunks, threads)
        return
    for wave in plan.batched(chunks, processes * threads * _CHUNKS_PER_EXCHANGE):
        shares = cluster.from_all(list(in_threads(runner, wave[rank::processes], threads)))
        for turn in range(len(wave)):
            yield shares[turn % processes][turn // processes]
