"""Take over the work of a smaller sweep: one with fewer policies, instances or grid values.

The smaller study is built again, from today's spec cut down to the saved names and values. So it is
checked against the saved work as any study is, and it says how that work is laid out.
"""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from klx._errors import InputError
from klx.questions.base import Point
from klx.results.sums import fits_bins, recast
from klx.studies.ledger import Entry
from klx.studies.spec import PLAYERS, Spec, written
from klx.studies.study import Study


class Inheritance:
    """The study that saved work may belong to, and where its cells are in today's.

    `earlier` is today's study itself, unless today's spec has all that was saved and more.
    """

    def __init__(self, study: Study, saved: Mapping[str, Any] | None) -> None:
        self.earlier = self._study = study
        smaller = saved and _cut_down(study.spec, saved)
        if not smaller:
            return
        spec, names = smaller
        policies = [study.spec.names.index(name) for name in spec.names]
        # A saved cell that now reads a new name of the grid is another cell.
        if any(study.names_behind(name, policies).difference(spec.grid) for name in names):
            return
        try:
            self.earlier = Study(spec)
        except InputError:
            return
        places = {(x.instance, *x.values.values()): i for i, x in enumerate(self.earlier.points)}
        self._heirs: dict[int, set[int]] = collections.defaultdict(set)
        for index, point in enumerate(study.points):
            key = names.get(point.instance), *(point.values[name] for name in spec.grid)
            if key in places:
                self._heirs[self.earlier.originals[places[key]]].add(study.originals[index])

    @property
    def has_other_baseline(self) -> bool:
        """Say whether every saved difference is from a policy that is no longer the baseline."""
        is_paired = any(number.paired for number in self._study.numbers.values())
        return is_paired and self.earlier.spec.baseline != self._study.spec.baseline

    def policy(self, earlier: int) -> int:
        """Return the number that an earlier policy has today."""
        return self._study.spec.names.index(self.earlier.spec.names[earlier])

    def entries(self, entry: Entry) -> Iterator[Entry]:
        """Yield all of a saved entry that is just what today's study would have summed."""
        old, new = self.earlier, self._study
        if old is new:
            yield entry
            return
        if self.has_other_baseline or entry.point not in self._heirs:
            return
        times = self._places_of_times(old.points[entry.point])
        if times is None:
            return
        fits = fits_bins(entry.sums, old.layout, new.layout)
        rows = recast(entry.sums, old.layout, new.layout, times)
        kept = [i for i in entry.policies or range(len(fits)) if fits[i]]
        policies = tuple(map(self.policy, kept))
        sums = np.zeros((len(new.policies), new.layout.size), rows.dtype)
        sums[list(policies)] = rows[kept]
        for heir in self._heirs[entry.point]:
            yield Entry(heir, entry.first, entry.stop, sums, policies)

    def _places_of_times(self, point: Point) -> np.ndarray | None:
        """Return the place of each of today's times among the saved; None if one was not kept."""
        then, now = (np.minimum(x.times, point.horizon) for x in (self.earlier, self._study))
        if np.array_equal(then, now) or all(
            "time" not in x.dims for x in self._study.layout.fields
        ):
            return np.arange(len(now))
        return np.searchsorted(then, now) if np.isin(now, then).all() else None


def _cut_down(spec: Spec, saved: Mapping[str, Any]) -> tuple[Spec, dict[str, str]] | None:
    """Return the spec with only what was saved, and its instances' names by today's; or None."""
    none: dict[str, Any] = {key: {} for key in PLAYERS}
    own, saved = none | written(spec), none | dict(saved)
    first = next(name for key in PLAYERS for name in saved[key])
    if isinstance(saved["arms"], dict) or not isinstance(spec.arms, dict):
        names = {
            name: name for name in (saved["arms"] if isinstance(saved["arms"], dict) else [""])
        }
    else:
        same = [name for name, x in own["arms"].items() if x.split() == saved["arms"].split()]
        names = {next(iter(same), ""): ""}
    pairs = [(names, spec.instances), *((saved[key], own[key]) for key in (*PLAYERS, "grid"))]
    pairs += [(values, spec.grid.get(name, ())) for name, values in saved["grid"].items()]
    is_inside = all(set(then) <= set(now) for then, now in pairs)
    is_renamed = any(now != then for now, then in names.items())
    if not is_inside or (not is_renamed and all(list(then) == list(now) for then, now in pairs)):
        return None
    arms = {then: spec.instances[now] for now, then in names.items()}
    smaller = dataclasses.replace(
        spec,
        arms=arms.get("", arms),
        policy={name: spec.policy[name] for name in saved["policy"]},
        g={name: spec.g[name] for name in saved["g"]},
        index={name: spec.index[name] for name in saved["index"]},
        grid=saved["grid"],
        baseline=saved.get("baseline", first),
    )
    return smaller, names
