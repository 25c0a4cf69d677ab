"""From the integer sums of cells to estimates, each with its error."""

import dataclasses
import functools

import numpy as np

from klx._estimate import Estimate, share_interval
from klx.results.sums import Layout, carry

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999])
_NORMAL_975 = 1.959963984540054

# A mean is fragile when its few worst runs are outliers and hold a sizeable share of all regret.
HANDFUL = 5
_OUTLIER_RATIO = 8
_SIZEABLE_SHARE = 0.05


@dataclasses.dataclass
class Totals:
    """The sums of the cells at some points. Every array that it gives is (points, policies, ...).

    Attributes:
        layout: How the rows are laid out.
        rows: (points, policies, words).
        runs: The runs in each cell.
        units: (points, fields), the `Number.unit` of each number.
        baseline: The place of the baseline among the policies.
        unpaired: (points, policies), the cells that do not share the others' rewards.
    """

    layout: Layout
    rows: np.ndarray
    runs: int
    units: np.ndarray
    baseline: int
    unpaired: np.ndarray

    @functools.cached_property
    def pieces(self) -> dict[str, np.ndarray]:
        """The pieces of the rows, by their names in the layout."""
        return self.layout.unpack(self.rows)

    @property
    def failed(self) -> np.ndarray:
        """The runs that failed. A cell that is computed whole fails if its first number is NaN."""
        if self.layout.is_summed:
            return self.pieces["/failed"]
        first = self.pieces[self.layout.fields[0].name]
        return self.runs * np.isnan(first.reshape(*first.shape[:2], -1)[..., -1])

    def total(self, name: str) -> np.ndarray:
        """Return the sum over the runs of a whole number, such as the count of a flag."""
        return carry(self.pieces[name]).astype(np.int64)

    def mean(self, name: str) -> Estimate:
        """Return a number's mean and its standard error; NaN where some run gave none."""
        total, squares = (carry(self.pieces[name + end]) for end in ("", "/squares"))
        return self._estimate(name, total, squares, self._missing(name))

    def difference(self, name: str) -> Estimate:
        """Return the mean of a paired number, less that of the baseline at the same point."""
        total, squares = (carry(self.pieces[name + end]) for end in ("", "/squares"))
        cross = self.pieces.get(f"{name}/by baseline", self.pieces[f"{name}/squares"])
        missing, at = self._missing(name), (slice(None), [self.baseline])
        sums = total - total[at], squares - 2 * carry(cross) + squares[at]
        found = self._estimate(name, *sums, missing | missing[at])
        unpaired = self.unpaired | self.unpaired[at]
        unpaired[at] = False
        if unpaired.any():
            own = self.mean(name)
            apart = own.minus(Estimate(own.mean[at], own.stderr[at]))
            found.stderr[unpaired] = apart.stderr[unpaired]
        return found

    def quantiles(self) -> dict[str, np.ndarray]:
        """Return the histogram's quantiles at `LEVELS`, with intervals between order statistics.

        A quantile is NaN if the histogram cannot place it: if it is negative, or in the first bin
        and not 0, or past the last bin.
        """
        runs, edges, name = self.runs, self.layout.edges, self.layout.histogram
        counts = self.pieces["/bins"]
        negative, zero, past = np.split(self.pieces["/extremes"], 3, axis=-1)
        rank = np.round(runs * LEVELS, 6)
        spread = _NORMAL_975 * np.sqrt(rank * (1 - LEVELS))
        low, rank, high = np.floor(rank - spread), np.ceil(rank), np.ceil(rank + spread) + 1
        bins = _bins_of(counts, rank)
        if self.layout.field(name).whole:
            sums = carry(np.take_along_axis(self.pieces["/bin sums"], bins[..., None], -2))
            middle = np.rint(sums.astype(float) / np.take_along_axis(counts, bins, -1).clip(1))
        else:
            # Cantelli's inequality holds for the runs themselves, so equal runs give their value.
            mean, error = (x.reshape(*zero.shape[:2], -1)[..., -1:] for x in self.mean(name))
            deviation = np.nan_to_num(error) * np.sqrt(runs - 1)
            odds = np.sqrt(LEVELS / (1 - LEVELS))
            middle = _centres(edges)[bins].clip(mean - deviation / odds, mean + deviation * odds)
        middle = np.where((bins == 0) | (rank > runs - past), np.nan, middle)
        is_open = (low <= negative) & (negative > 0), high > runs - past
        return {
            "quantiles": np.where((negative < rank) & (rank <= negative + zero), 0, middle),
            "quantiles_low": np.where(is_open[0], -np.inf, edges[_bins_of(counts, low)]),
            "quantiles_high": np.where(is_open[1], np.inf, edges[_bins_of(counts, high) + 1]),
        }

    def exceedance(self) -> dict[str, np.ndarray]:
        """Return the shares of runs past the thresholds, with 95% Clopper-Pearson intervals."""
        count = self.pieces["/exceeded"]
        low, high = share_interval(count, self.runs)
        return {"exceedance": count / self.runs, "exceedance_low": low, "exceedance_high": high}

    def _missing(self, name: str) -> np.ndarray:
        return self.pieces.get(f"{name}/missing", np.zeros(self.pieces[name].shape[:-1])) > 0

    def _estimate(
        self, name: str, total: np.ndarray, squares: np.ndarray, missing: np.ndarray
    ) -> Estimate:
        field = self.layout.field(name)
        step = 1.0 if field.whole else 2.0**-self.layout.fraction_bits
        unit = self.units[:, self.layout.fields.index(field)].reshape(-1, *[1] * (total.ndim - 1))
        found = Estimate.of_sums(total, squares, self.runs)
        return Estimate(*(np.where(missing, np.nan, step * x * unit) for x in found))


def _centres(edges: np.ndarray) -> np.ndarray:
    """Return the geometric centre of each bin; 0 for the first."""
    return np.sqrt(edges[:-1]) * np.sqrt(edges[1:])


def _bins_of(histogram: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the bins (..., ranks) of the runs with these ranks, 1 being the least value."""
    below = histogram.cumsum(-1)[..., :-1]
    return np.stack([(below < rank).sum(-1) for rank in ranks], axis=-1)


def is_fragile(histogram: np.ndarray, edges: np.ndarray, runs: int) -> np.ndarray:
    """Say whether a mean rests on a handful of runs.

    It does if, for some k up to 5, the k worst runs hold over 5% of all regret and average over
    8 times the rest.
    """
    k = np.arange(1, HANDFUL + 1)
    centres = _centres(edges)
    worst = centres[_bins_of(histogram, runs + 1 - k)].cumsum(-1)
    total = (histogram * centres).sum(-1, keepdims=True)
    outlying = worst * (runs - k) > _OUTLIER_RATIO * k * (total - worst)
    return ((k < runs) & outlying & (worst > _SIZEABLE_SHARE * total)).any(-1)
