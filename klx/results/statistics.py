"""From the integer sums of cells to estimates, each with its error."""

import copy
import dataclasses
import functools

import numpy as np

from klx._estimate import Estimate, share_interval
from klx.results.sums import UNLUCKY_PARTS, WEIGHT_BITS, Layout, carry
from klx.unlucky.estimate import Parts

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
            return self.pieces["/failed"] + self.pieces.get("/unlucky/failed", 0)
        first = self.pieces[self.layout.fields[0].name]
        return self.runs * np.isnan(first.reshape(*first.shape[:2], -1)[..., -1])

    def total(self, name: str) -> np.ndarray:
        """Return the sum over the runs of a whole number, such as the count of a flag."""
        return carry(self.pieces[name]).astype(np.int64)

    def mean(self, name: str) -> Estimate:
        """Return a number's mean and its standard error; NaN where some run gave none."""
        return self.parts(name).estimate if self.layout.field(name).weighted else self.plain(name)

    def plain(self, name: str, less_baseline: bool = False) -> Estimate:
        """Return the mean of the plain runs alone."""
        found = Estimate.of_sums(*self._sums(name, less_baseline), self.runs)
        return self._scaled(name, found, less_baseline)

    def difference(self, name: str) -> Estimate:
        """Return the mean of a paired number, less that of the baseline at the same point."""
        if not self.layout.field(name).weighted:
            found = self.plain(name, less_baseline=True)
        else:
            own, paired = self.parts(name), self.parts(name, less_baseline=True)
            # Unlucky runs are paired only between cells that have played the same ones.
            counts = self.pieces["/unlucky"]
            is_apart = counts != counts[:, [self.baseline]]
            paired.excess.stderr[is_apart] = self._apart(own.excess).stderr[is_apart]
            found = Estimate(self._apart(own.estimate).mean, paired.estimate.stderr)
        unpaired = self.unpaired | self.unpaired[:, [self.baseline]]
        unpaired[:, self.baseline] = False
        if unpaired.any():
            found.stderr[unpaired] = self._apart(self.mean(name)).stderr[unpaired]
        return found

    def parts(self, name: str, less_baseline: bool = False) -> Parts:
        """Return what the plain runs and the unlucky runs give to a weighted number's mean."""
        field, one = self.layout.field(name), 2**WEIGHT_BITS

        def by_cell(values: np.ndarray) -> np.ndarray:
            return values.astype(object).reshape(*values.shape, *[1] * len(field.dims))

        # So few runs may all be left out that none is.
        is_few = by_cell(self.pieces["/kept"] < 2).astype(bool)
        kept = np.where(is_few, self.runs, by_cell(self.pieces["/kept"]))
        sums = self._sums(f"{name}/kept", less_baseline)
        if is_few.any():
            sums = tuple(np.where(is_few, self._sums(name, less_baseline), sums))
        usual = self._scaled(name, Estimate.of_sums(*sums, kept), less_baseline)

        # The sums of weight × (value - centre) are exact, so a large centre cancels with no loss.
        unlucky = by_cell(self.pieces["/unlucky"].clip(2))
        centre = sums[0] * (2**self.layout.fraction_bits if field.whole else 1) // kept

        def squared_terms(part: str) -> np.ndarray:
            weight_squares = by_cell(self._sums(f"{part}/weight")[1])
            squares = self._sums(name + part, less_baseline)[1]
            by_weight = carry(self.pieces[f"{name}{part}/by weight"])
            by_weight = by_weight - by_weight[:, [self.baseline]] if less_baseline else by_weight
            return one * (one * squares - 2 * centre * by_weight) + centre**2 * weight_squares

        weight = by_cell(self._sums("/unlucky/weight")[0])
        total = self._sums(f"{name}/unlucky", less_baseline)[0]
        squares, in_variance = map(squared_terms, UNLUCKY_PARTS)
        excess = Estimate.of_sums(one * total - centre * weight, squares, unlucky)
        unmet = abs(in_variance / unlucky).astype(float) ** 0.5
        step = self._unit(name) * 2.0**-self.layout.fraction_bits
        rounding = 4 * (step + 2.0**-self.layout.fraction_bits * abs(usual.mean))
        is_fixed = (usual.stderr == 0) & (np.hypot(*excess) / one * step < rounding)
        *terms, unmet = (np.where(is_fixed, 0, x / one * step) for x in (*excess, unmet))

        square = np.full(usual.mean.shape, np.nan)
        if not field.whole and not less_baseline:
            by_value = carry(self.pieces[f"{name}/unlucky/by value"]) - 2 * centre * total
            square = (
                abs((by_value + centre**2 * weight // one) / unlucky).astype(float) ** 0.5 * step
            )
        stood_for = (weight / unlucky / one).astype(float)
        error = np.maximum(usual.stderr * (1 - stood_for), unmet / self.runs**0.5)
        return Parts(Estimate(usual.mean, error), Estimate(*terms), square, stood_for)

    def at_horizon(self) -> "Totals":
        """Return the sums with the first number's last time alone."""
        last, first = copy.copy(self), self.layout.fields[0]
        last.pieces = {
            name: x[:, :, -1:] if name.split("/")[0] == first.name and "time" in first.dims else x
            for name, x in self.pieces.items()
        }
        return last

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
            mean, error = (x.reshape(*zero.shape[:2], -1)[..., -1:] for x in self.plain(name))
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

    def _sums(self, piece: str, less_baseline: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the exact sums of some values and of their squares; or those of differences."""
        total, squares = (carry(self.pieces[piece + end]) for end in ("", "/squares"))
        if not less_baseline:
            return total, squares
        cross = self.pieces.get(f"{piece}/by baseline", self.pieces[f"{piece}/squares"])
        at = slice(None), [self.baseline]
        return total - total[at], squares - 2 * carry(cross) + squares[at]

    def _unit(self, name: str) -> np.ndarray:
        field = self.layout.field(name)
        return self.units[:, self.layout.fields.index(field)].reshape(-1, 1, *[1] * len(field.dims))

    def _scaled(self, name: str, steps: Estimate, less_baseline: bool) -> Estimate:
        """Turn an estimate in steps into the number's own units; NaN where some run gave none."""
        step = 1.0 if self.layout.field(name).whole else 2.0**-self.layout.fraction_bits
        missing = self.pieces.get(f"{name}/missing", np.zeros(steps.mean.shape)) > 0
        missing = missing | missing[:, [self.baseline]] & less_baseline
        return Estimate(*(np.where(missing, np.nan, step * x * self._unit(name)) for x in steps))

    def _apart(self, own: Estimate) -> Estimate:
        """Subtract the baseline's estimate, as if it were independent."""
        return own.minus(Estimate(*(x[:, [self.baseline]] for x in own)))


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
