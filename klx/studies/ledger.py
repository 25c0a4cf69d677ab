"""Which runs have been counted in each cell, and what they add up to."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

_Spans = tuple[tuple[int, int], ...]


class Job(NamedTuple):
    """Runs `first` to `stop - 1` at one point of the grid, for these policies; None is all."""

    point: int
    first: int
    stop: int
    policies: tuple[int, ...] | None = None


class Entry(NamedTuple):
    """A job's sums, (policies, words). The rows of the policies that it leaves out mean nothing."""

    point: int
    first: int
    stop: int
    sums: np.ndarray
    policies: tuple[int, ...] | None = None


class Ledger:
    """Sums of entries, in which no run is ever counted twice.

    >>> ledger = Ledger(points=1, policies=2, words=1)
    >>> ledger.add(Entry(0, 10, 50, np.ones((2, 1), int), policies=(0,)))
    >>> [job[1:] for job in ledger.missing(0, 0, 50)]
    [(0, 10, (0, 1)), (10, 50, (1,))]
    """

    def __init__(self, points: int, policies: int, words: int, dtype: type = np.int64) -> None:
        self.sums: np.ndarray = np.zeros((points, policies, words), dtype)
        self.devices: set[str] = set()
        # The policies whose saved runs must be played again before they are trusted.
        self.doubted: set[int] = set()
        # The numbers that some of those runs were saved without, which cannot be compared.
        self.unsaved: set[str] = set()
        self._spans: list[list[_Spans]] = [[()] * policies for _ in range(points)]

    def add(self, entry: Entry) -> None:
        """Count an entry in each of its cells that has none of its runs already."""
        cells = self._spans[entry.point]
        for policy in range(len(cells)) if entry.policies is None else entry.policies:
            if not _overlaps(cells[policy], entry.first, entry.stop):
                cells[policy] = _joined(cells[policy], entry.first, entry.stop)
                self.sums[entry.point, policy] += entry.sums[policy]

    def missing(self, point: int, first: int, stop: int) -> list[Job]:
        """Return what is still to be played of `range(first, stop)` at a point."""
        cells = self._spans[point]
        inside = {end for spans in cells for span in spans for end in span if first < end < stop}
        jobs = (
            Job(point, *span, tuple(i for i, x in enumerate(cells) if not _overlaps(x, *span)))
            for span in itertools.pairwise(sorted({first, stop, *inside}))
        )
        return [job for job in jobs if job.policies]

    def ends(self) -> np.ndarray:
        """Return, for each cell, the number that follows that of its last run."""
        return np.array([[max(spans, default=(0, 0))[1] for spans in x] for x in self._spans])

    def forget_from(self, first: int, policy: int) -> None:
        """Take a policy's runs from this number on to be missing. Their sums must be gone."""
        for cells in self._spans:
            cells[policy] = tuple(span for span in cells[policy] if span[0] < first)

    def complement(self, runs: int, policies: Collection[int]) -> "Ledger":
        """Return a ledger of empty sums, that lacks just the runs these policies have here."""
        points, cells, words = self.sums.shape
        other = Ledger(points, cells, words, self.sums.dtype.type)
        rest = tuple(set(range(cells)).difference(policies))
        for point, rows in enumerate(np.zeros_like(self.sums)):
            other.add(Entry(point, 0, runs, rows, rest))
            for job in self.missing(point, 0, runs):
                other.add(Entry(*job[:3], rows, job.policies))
        return other


def _overlaps(spans: _Spans, first: int, stop: int) -> bool:
    return any(first < end and start < stop for start, end in spans)


def _joined(spans: _Spans, first: int, stop: int) -> _Spans:
    touching = [span for span in spans if span[0] == stop or span[1] == first]
    ends = [first, stop, *itertools.chain(*touching)]
    return (*(span for span in spans if span not in touching), (min(ends), max(ends)))
