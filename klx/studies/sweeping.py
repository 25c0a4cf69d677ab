"""Run a study: spec, chunks, devices, sums, dataset, file."""

import collections
import contextlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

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

if TYPE_CHECKING:
    import xarray

# Chunks that each thread of a cluster plays between two exchanges of sums.
_CHUNKS_PER_EXCHANGE = 16


class Progress(NamedTuple):
    """How far a sweep is. `done` and `total` count the rounds that the result stands for."""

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
) -> "xarray.Dataset":
    """Play every cell of a grid on all cores and devices, and return the labelled result.

    A cell is one policy at one point of the grid. All the cells see the same random numbers.

    Args:
        spec: A TOML file, or a mapping with the same keys. In a mapping, `arms` and each entry of
            `policy` or `g` may be text or your own object. Arms and policies may also be functions
            of the grid's names. A mapping of names and arms gives the dimension `instance`.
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
) -> "xarray.Dataset":
    """Do what `sweep` does, for a study that is already built."""
    study.warn()
    devices = plan.devices_for(study)
    _require_agreement(study, len(devices))
    store = Store(Path(out), study, overwrite) if out is not None and cluster.is_first() else None

    sections = study.sections()

    def begin() -> tuple[Ledger, list[plan.Shape]]:
        ledger = Ledger(
            len(study.points), len(study.spec.names), study.layout.size, study.layout.dtype
        )
        if store:
            store.open(ledger)
        return ledger, [plan.shape_for(x, devices[0].platform, len(devices)) for x in sections]

    with contextlib.closing(store) if store else contextlib.nullcontext():
        ledger, shapes = cluster.from_first(begin)
        # Programs that were compiled from a user's earlier code must not fill a file.
        known = store and study.runs_user_code and store.identity["policies or formulas"]
        code = cluster.from_first(lambda: json.dumps(known) if known else None)

        def runners() -> Iterator[AnyRunner]:
            return (runner_for(*pair, devices, code) for pair in zip(sections, shapes, strict=True))

        if ledger.doubted:
            again = ledger.complement(study.spec.runs, ledger.doubted)
            _fill(again, study, runners(), None, progress)
            _replace_doubted(study, ledger, again, str(out))
        _fill(ledger, study, runners(), store, progress)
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


def _fill(
    ledger: Ledger,
    study: Study,
    runners: Iterable[AnyRunner],
    store: Store | None,
    progress: Callable[[Progress], None] | None,
) -> None:
    """Play the runs that the ledger lacks."""

    def rounds_in(job: Job | Entry) -> int:
        point = study.points[job.point]
        cells = sum(bool(point.cells[policy].engine) for policy in job.policies or ())
        return (job.stop - job.first) * point.horizon * cells

    points = itertools.chain.from_iterable(study.groups)
    left = sum(rounds_in(job) for x in points for job in ledger.missing(x, 0, study.spec.runs))
    total, started, covered, played = study.rounds, 0.0, 0, 0
    try:
        for runner in runners:
            chunks = plan.chunks(runner.study, ledger, runner.shape)
            if (first := next(chunks, None)) is None:
                continue
            ledger.devices.add(describe_devices())
            runner.compile(first)
            started = started or time.perf_counter()
            for entries, rounds in _play(runner, itertools.chain([first], chunks)):
                if (narrow := runner.study.layout) != study.layout:
                    entries = [
                        x._replace(sums=recast(x.sums, narrow, study.layout)) for x in entries
                    ]
                for entry in entries:
                    ledger.add(entry)
                if store:
                    store.keep(entries)
                covered, played = covered + sum(map(rounds_in, entries)), played + rounds
                spent, rest = time.perf_counter() - started, left - covered
                if progress and covered:
                    progress(Progress(total - rest, total, played / spent, spent * rest / covered))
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
