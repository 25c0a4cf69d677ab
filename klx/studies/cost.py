"""What a study will cost, from a short trial of each policy."""

import math
import time
from collections.abc import Hashable
from typing import NamedTuple

from klx._runtime.dispatch import structure
from klx.studies import plan
from klx.studies.runner import SHARED_BYTES, AnyRunner, runner_for
from klx.studies.study import Study

# Strides make a round cheaper as a run goes on, so a trial is lengthened until it takes this long.
_TRIAL_SECONDS = 0.5


class Cost(NamedTuple):
    shape: plan.Shape
    bytes: int
    seconds: float


def estimate_cost(study: Study) -> Cost:
    """Estimate the memory and the time of playing all the study's runs, compilation apart."""
    study.warn()
    shapes, sizes, seconds = zip(*map(_cost_of_section, study.sections()), strict=True)
    return Cost(shapes[0], study.bytes_of_result(study.layout) + max(sizes), sum(seconds))


def _cost_of_section(study: Study) -> Cost:
    devices, runs = plan.devices_for(study), study.spec.runs
    shape = plan.shapes_for(study, devices[0].platform, len(devices))[0]
    runner, blocks = runner_for(study, shape, range(runs), devices), math.ceil(runs / shape.width)
    chunks = sum(math.ceil(len(group) * blocks / shape.jobs) for group in study.groups)

    # Seconds for each round of a run's cost, timed once for each compiled program.
    pace: dict[Hashable, float] = {}
    seconds = 0.0
    for group in sorted(study.groups, key=lambda group: -study.points[group[0]].horizon):
        first = study.points[group[0]]
        for index, cell in enumerate(first.cells):
            form = structure((cell.policy, first.arms)), cell.engine
            if cell.engine and form not in pace:
                pace[form] = _trial(study, runner, group[0], index)
            points = (study.points[place] for place in group)
            distinct = {id(point.cells[index]): point.cells[index] for point in points}.values()
            cost = sum(x.cost(first.horizon) for x in distinct)
            seconds += pace.get(form, 0) * cost * blocks * shape.width
    seconds /= min(shape.workers, chunks)

    in_flight = shape.threads * shape.jobs * shape.width
    memory = in_flight * study.layout.bytes_per_run + SHARED_BYTES * any(study.is_shared)
    return Cost(shape, memory, seconds)


def _trial(study: Study, runner: AnyRunner, place: int, policy: int) -> float:
    """Return the seconds for a unit of a run's cost, in the longest trial that is brief."""
    point = study.points[place]
    cell = point.cells[policy]
    rounds = max(cell.trial, 8 * len(point.arms))
    runner.seconds(place, policy, len(point.arms))  # compiles
    while True:
        start, rounds = time.perf_counter(), min(rounds, point.horizon)
        seconds = runner.seconds(place, policy, rounds)
        if rounds == point.horizon or time.perf_counter() - start > _TRIAL_SECONDS:
            return seconds / max(cell.cost(rounds), 1)
        rounds *= 4
