"""Reduce the numbers that runs give to sums on the device, exactly.

A floating-point sum depends on the order of its terms, and so on chunks, devices and
interruptions. Here each number is rounded once to fixed point and cut into signed base-256 digits.
Sums of digits and of their products are integers: they fit int32 on any device, add up in any order
on the host, and give variances with no cancellation.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from klx._errors import InputError

DIGIT_BITS = 8
# A number has at most 8 digits that are not 0. Their products, over this many runs, stay in int32.
MOST_RUNS = 2048
BINS_PER_DOUBLING = 64
_MOST_OCTAVES = 80
# The name under which the weights of runs go with their numbers.
WEIGHTS = "/weights"
# A weight is below 1, and is held in steps of 2 to the minus so many bits.
WEIGHT_BITS = 56
_WEIGHT_DIGITS = WEIGHT_BITS // DIGIT_BITS
# Unlucky runs are summed with their weight in the mean, and with the root of that in the variance.
UNLUCKY_PARTS = "/unlucky", "/unlucky/variance"


class Number(NamedTuple):
    """The declaration of a number that each run gives, from which its exact sums are sized.

    Attributes:
        dims: Its axes after that of the runs: "time", "arm", or coordinates of the question.
        bound: No value is larger in magnitude. One that is too large to hold counts as NaN.
        scale: Each value is rounded once, to the precision that the dtype has at this size.
        whole: Whether it is a count or a flag, which needs no rounding.
        paired: Whether to keep what its paired difference from the baseline needs.
        weighted: Whether its mean counts the unlucky runs. If any does, the first number must.
    """

    dims: tuple[str, ...] = ()
    bound: float = 2.0**48
    scale: float = 2.0**-48
    whole: bool = False
    paired: bool = False
    weighted: bool = False

    @property
    def unit(self) -> float:
        """The power of two by which values are divided, which is exact."""
        return 1.0 if self.whole else 2.0 ** math.ceil(math.log2(self.scale))


class Histogram(NamedTuple):
    """The declaration of a histogram of one number at the horizon.

    Attributes:
        of: The number's name.
        least: The end of the first bin. The others are geometric, up to the number's bound.
        thresholds: Values for each of which the runs above it are counted.
    """

    of: str
    least: float
    thresholds: tuple[float, ...] = ()


class Field(NamedTuple):
    """A number as the rows of a whole study hold it."""

    name: str
    dims: tuple[str, ...]
    digits: int
    whole: bool
    paired: bool
    weighted: bool


@dataclasses.dataclass(frozen=True)
class Layout:
    """What is kept for a cell, and where each piece sits in the cell's row.

    A row holds sums of digits. If the cells are computed whole, it holds their estimates as floats.
    """

    fields: tuple[Field, ...]
    lengths: tuple[tuple[str, int], ...]
    fraction_bits: int
    is_summed: bool = True
    histogram: str = ""
    # The histogram's positive edges run from 2^octaves[0] to 2^octaves[1].
    octaves: tuple[int, int] = (0, 0)
    thresholds: int = 0

    @classmethod
    def holding(
        cls,
        declared: Iterable[tuple[Mapping[str, Number], Histogram | None]],
        lengths: Mapping[str, int],
        dtype: str,
        is_summed: bool,
        has_baseline: bool,
    ) -> "Layout":
        """Return the layout that has room for what each point declares."""
        fields: dict[str, Field] = {}
        fraction_bits, lows, highs, of, thresholds = np.finfo(dtype).nmant + 1, [], [], "", 0
        for numbers, histogram in declared:
            for name, x in numbers.items():
                for dim in set(x.dims).difference(lengths):
                    raise InputError(f"there is no dimension {dim!r} for the number {name!r}")
                # One spare bit, since what a device rounds may pass the bound.
                bits = int(x.bound / x.unit).bit_length() + 1 + fraction_bits * (not x.whole)
                digits, paired = -(-bits // DIGIT_BITS), x.paired & has_baseline
                field = Field(name, x.dims, digits, x.whole, paired, x.weighted)
                fields[name] = max(field, fields.get(name, field))
            if histogram:
                of, thresholds = histogram.of, len(histogram.thresholds)
                lows.append(round(math.log2(histogram.least)))
                highs.append(math.floor(math.log2(numbers[of].bound)) + 1)
        high = max(highs, default=0)
        octaves = max(min(lows, default=0), high - _MOST_OCTAVES), high
        parts = tuple(fields.values()), tuple(lengths.items()), fraction_bits
        return cls(*parts, is_summed, of, octaves, thresholds)

    @property
    def arms(self) -> int:
        return dict(self.lengths)["arm"]

    @property
    def dtype(self) -> type:
        return np.int64 if self.is_summed else np.float64

    @property
    def is_weighted(self) -> bool:
        return self.fields[0].weighted

    def unlucky_digits(self, field: Field) -> int:
        """Count the digits of a weight times a value, which is not whole even if the value is."""
        return field.digits + field.whole * -(-self.fraction_bits // DIGIT_BITS)

    def with_arms(self, arms: int) -> "Layout":
        return dataclasses.replace(
            self, lengths=tuple((dict(self.lengths) | {"arm": arms}).items())
        )

    def field(self, name: str) -> Field:
        return next(field for field in self.fields if field.name == name)

    def shape_of(self, field: Field) -> tuple[int, ...]:
        return tuple(dict(self.lengths)[dim] for dim in field.dims)

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """The histogram's edges: 0, then a geometric sequence."""
        low, high = (BINS_PER_DOUBLING * octave for octave in self.octaves)
        return np.append(0.0, np.exp2(np.arange(low, high + 1) / BINS_PER_DOUBLING))

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The pieces of a row, in order. No number has a slash in its name."""
        if not self.is_summed:
            return {field.name: self.shape_of(field) for field in self.fields}
        shapes = {}
        for field in self.fields:
            name, shape, wide = field.name, self.shape_of(field), self.unlucky_digits(field)
            parts = {"": field.digits, "/kept": field.digits} | dict.fromkeys(UNLUCKY_PARTS, wide)
            for part, digits in parts.items() if field.weighted else [("", field.digits)]:
                shapes[name + part] = (*shape, digits)
                for product in ("squares", "by baseline")[: 1 + field.paired]:
                    shapes[f"{name}{part}/{product}"] = (*shape, 2 * digits - 1)
            for part in UNLUCKY_PARTS if field.weighted else ():
                shapes[f"{name}{part}/by weight"] = (*shape, wide + _WEIGHT_DIGITS - 1)
            if field.weighted and not field.whole:
                shapes[f"{name}/unlucky/by value"] = (*shape, 2 * wide - 1)
            if not field.whole:
                shapes[f"{name}/missing"] = shape
        if self.histogram:
            bins, field = len(self.edges) - 1, self.field(self.histogram)
            # The extremes are the runs below 0, at 0, and past the last edge.
            shapes |= {"/bins": (bins,), "/extremes": (3,), "/exceeded": (self.thresholds,)}
            if field.whole:
                shapes["/bin sums"] = (bins, field.digits)
        if self.is_weighted:
            shapes |= {"/kept": (), "/unlucky": (), "/unlucky/failed": ()}
            for part in UNLUCKY_PARTS:
                shapes[f"{part}/weight"] = (_WEIGHT_DIGITS,)
                shapes[f"{part}/weight/squares"] = (2 * _WEIGHT_DIGITS - 1,)
        return shapes | {"/failed": ()}

    @functools.cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def values_per_run(self) -> int:
        return sum(math.prod(self.shape_of(field)) for field in self.fields)

    @property
    def bytes_per_run(self) -> int:
        """Bound the memory that a run's numbers and their digits take on the device."""
        return sum(
            math.prod(self.shape_of(field)) * (24 if field.whole else 32 * max(field.digits, 5))
            for field in self.fields
        )

    def pack(self, pieces: Mapping[str, ArrayLike], cells: int) -> np.ndarray:
        """Lay pieces (cells, ...) in rows, padded with zeros. A piece that is left out is 0."""
        rows: np.ndarray = np.zeros((cells, self.size), self.dtype)
        for name, room in self.unpack(rows).items():
            if name in pieces:
                room[tuple(map(slice, np.shape(pieces[name])))] = pieces[name]
        return rows

    def unpack(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Name the pieces of rows of shape (..., size). They are views of the rows."""
        return unpack(self.shapes, rows)


def unpack(shapes: Mapping[str, Iterable[int]], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Cut rows into named pieces of these shapes, and drop whatever follows them."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    return {
        name: piece.reshape((*rows.shape[:-1], *shape))
        for (name, shape), piece in zip(shapes.items(), np.split(rows, ends, -1), strict=False)
    }


def recast(
    rows: np.ndarray, old: Layout, new: Layout, times: np.ndarray | None = None
) -> np.ndarray:
    """Lay rows (cells, old.size) out anew, with room for more arms, digits and bins.

    The new times are those at the places `times` among the old. Sums that were not paired are
    taken to be the baseline's own.
    """
    pieces = old.unpack(rows)
    for name in [name for name in pieces if name.endswith("/squares")]:
        pieces.setdefault(name.removesuffix("squares") + "by baseline", pieces[name])
    for field in old.fields:
        if times is not None and "time" in field.dims:
            for name in [name for name in pieces if name.split("/")[0] == field.name]:
                pieces[name] = pieces[name].take(times, 1 + field.dims.index("time"))
    shift = BINS_PER_DOUBLING * (old.octaves[0] - new.octaves[0])
    for name in pieces.keys() & {"/bins", "/bin sums"}:
        bins = np.clip(np.arange(len(old.edges) - 1) + shift, 0, len(new.edges) - 2)
        moved = np.zeros((len(rows), len(new.edges) - 1, *pieces[name].shape[2:]), rows.dtype)
        np.add.at(moved.swapaxes(0, 1), bins, pieces[name].swapaxes(0, 1))
        pieces[name] = moved
    return new.pack(pieces, len(rows))


def fits_bins(rows: np.ndarray, old: Layout, new: Layout) -> np.ndarray:
    """Say which cells have no run in an end bin that the new layout would split."""
    if not old.histogram:
        return np.ones(len(rows), bool)
    first, *_, last = old.unpack(rows)["/bins"].T
    is_split = new.octaves[0] < old.octaves[0], new.octaves[1] > old.octaves[1]
    return ~((first > 0) & is_split[0] | (last > 0) & is_split[1])


def add_up(
    layout: Layout,
    numbers: Mapping[str, Array],
    baseline: Mapping[str, Array],
    count: Array,
    units: Array,
    thresholds: Array,
) -> Array:
    """Sum the first `count` runs of one cell into a row of `layout.size` integers.

    The `numbers`, and the paired ones of the `baseline` policy, have the runs on their first axis.
    `units` has the `Number.unit` of each field. A run has failed if `numbers["ok"]` is false, if
    its first number ends as NaN, or if a whole number is too large.
    """
    runs = len(numbers[layout.fields[0].name])
    counted = jnp.arange(runs) < count
    failed = ~jnp.asarray(numbers.get("ok", True))
    is_kept = counted & (numbers[WEIGHTS][:, 0] > 0) if WEIGHTS in numbers else counted
    pieces = {"/kept": is_kept.sum()}
    for field, unit in zip(layout.fields, units, strict=True):
        name, shape = field.name, (runs, *layout.shape_of(field))
        values = numbers.get(name, jnp.full(shape, jnp.nan))
        if values.shape != shape:
            raise InputError(f"{name!r} is declared with the shape {shape}, and has {values.shape}")
        steps, is_held = _fixed_point(layout, field, values, unit)
        own = _digits(jnp.where(counted, steps, 0), field.digits)
        pieces |= {name: own.sum(-1), f"{name}/squares": _products(own, own)}
        pieces[f"{name}/missing"] = (counted & ~is_held).sum(-1)
        if field.paired:
            other, _ = _fixed_point(layout, field, baseline[name], unit)
            pieces[f"{name}/by baseline"] = _products(own, _digits(other, field.digits))
        if field.weighted:
            kept = jnp.where(is_kept, own, 0)
            pieces |= {f"{name}/kept": kept.sum(-1), f"{name}/kept/squares": _products(kept, own)}
            if field.paired:
                pieces[f"{name}/kept/by baseline"] = _products(kept, _digits(other, field.digits))
        if field.whole:
            failed |= ~is_held.reshape(-1, runs).all(0)
        elif field is layout.fields[0]:
            failed |= ~is_held.reshape(-1, runs)[-1]
        if name == layout.histogram:
            final, sign = values.reshape(runs, -1)[:, -1], jnp.sign(steps.reshape(-1, runs)[-1])
            edges = jnp.asarray(layout.edges[1:], float)
            bins = jnp.searchsorted(edges[:-1], final, side="right")
            pieces["/bins"] = jnp.bincount(bins, counted.astype(int), length=len(edges))
            extremes = jnp.stack([sign < 0, sign == 0, final >= edges[-1]])
            pieces["/extremes"] = (counted & extremes).sum(-1)
            pieces["/exceeded"] = (counted & (final > thresholds[:, None])).sum(-1)
            sums = jnp.zeros((len(edges), field.digits), jnp.int32)
            pieces["/bin sums"] = sums.at[bins].add(own.reshape(-1, field.digits, runs)[-1].T)
    pieces["/failed"] = (counted & failed).sum()
    return _row(layout, pieces)


def add_up_unlucky(
    layout: Layout,
    numbers: Mapping[str, Array],
    baseline: Mapping[str, Array],
    count: Array,
    units: Array,
    thresholds: Array,
) -> Array:
    """Do what `add_up` does for unlucky runs, of which only weighted sums are kept."""
    counted = jnp.arange(len(numbers[WEIGHTS])) < count
    in_mean, in_variance = jnp.where(counted, numbers[WEIGHTS].T, 0).astype(float)
    failed = ~jnp.asarray(numbers.get("ok", True)) | jnp.isnan(in_mean)
    pieces = {"/unlucky": count}

    def digits(field: Field, values: Array, unit: Array) -> tuple[Array, Array]:
        wide = field._replace(digits=layout.unlucky_digits(field), whole=False)
        steps, is_held = _fixed_point(layout, wide, values, unit)
        return _digits(steps, wide.digits), is_held

    weighted = [pair for pair in zip(layout.fields, units, strict=True) if pair[0].weighted]
    for part, weights in zip(UNLUCKY_PARTS, (in_mean, jnp.sqrt(in_variance)), strict=True):
        held = _digits(jnp.round(weights * 2.0**WEIGHT_BITS), _WEIGHT_DIGITS)
        pieces |= {f"{part}/weight": held.sum(-1), f"{part}/weight/squares": _products(held, held)}
        for field, unit in weighted:
            values, name = numbers[field.name], field.name + part
            own = digits(field, (values.T * weights).T, unit)[0]
            unweighted, is_held = digits(field, values, unit)
            failed |= ~is_held.reshape(-1, len(weights))[-1]
            pieces |= {name: own.sum(-1), f"{name}/squares": _products(own, own)}
            pieces[f"{name}/by weight"] = _products(own, held)
            pieces[f"{name}/by value"] = _products(own, unweighted)
            if field.paired:
                other = digits(field, (baseline[field.name].T * weights).T, unit)[0]
                pieces[f"{name}/by baseline"] = _products(own, other)
    return _row(layout, pieces | {"/unlucky/failed": (counted & failed).sum()})


def _row(layout: Layout, pieces: Mapping[str, Array]) -> Array:
    """Lay pieces in a row. One that is left out is 0."""
    found = (pieces.get(name, jnp.zeros(shape)) for name, shape in layout.shapes.items())
    return jnp.concatenate([piece.astype(jnp.int32).ravel() for piece in found])


def _fixed_point(layout: Layout, field: Field, values: Array, unit: Array) -> tuple[Array, Array]:
    """Return values as whole numbers of steps, (..., runs), and which of them the digits hold."""
    values, bits = jnp.moveaxis(values, 0, -1), DIGIT_BITS * field.digits
    if field.whole and not jnp.issubdtype(values.dtype, jnp.floating):
        steps = values.astype(int)
        is_held = abs(steps) <= min(2**bits - 1, jnp.iinfo(steps.dtype).max)
    else:
        fraction = 1.0 if field.whole else 2.0**layout.fraction_bits
        steps = jnp.round((values.astype(float) / unit) * fraction)
        is_held = abs(steps) < min(2.0**bits, float(jnp.finfo(steps.dtype).max))
    return jnp.where(is_held, steps, 0), is_held


def _digits(steps: Array, count: int) -> Array:
    """Cut whole numbers (..., runs) into signed digits (..., count, runs), the least first."""
    steps, base = steps[..., None, :], 2**DIGIT_BITS
    shifts = DIGIT_BITS * np.arange(count)[:, None]
    if jnp.issubdtype(steps.dtype, jnp.integer):
        digits = (abs(steps) >> shifts.astype(steps.dtype)) & (base - 1)
    else:
        # Scaling by a power of two is exact, and so is each step here.
        shifted = jnp.floor(abs(steps) * np.exp2(-shifts).astype(steps.dtype))
        digits = shifted - base * jnp.floor(shifted / base)
    return jnp.where(steps < 0, -digits, digits).astype(jnp.int32)


def _products(left: Array, right: Array) -> Array:
    """Return the digits, without carries, of the sum over runs of left times right."""
    pairs = jnp.einsum("...ir,...jr->...ij", left, right, preferred_element_type=jnp.int32)
    count, others = left.shape[-2], [(0, 0)] * (pairs.ndim - 2)
    rows = (jnp.pad(pairs[..., i, :], [*others, (i, count - 1 - i)]) for i in range(count))
    return functools.reduce(jnp.add, rows)


def carry(digits: np.ndarray) -> np.ndarray:
    """Turn sums of digits (..., places) into Python integers, which cannot overflow.

    >>> carry(np.array([[300, 2]])).tolist()
    [812]
    """
    total = np.zeros(digits.shape[:-1], object)
    for place in reversed(range(digits.shape[-1])):
        total = (total << DIGIT_BITS) + digits[..., place].astype(object)
    return total
