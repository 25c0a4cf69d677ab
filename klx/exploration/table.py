"""An exploration function with many free numbers: a formula times a table over (log t, log n)."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import Floats, positive, quote, whole_number
from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx._pytree import assign, pytree, setting, static
from klx.exploration.formulas import Formula, formula

MAX_KNOTS = 32


@pytree
class Table:
    """g = base(t, n) × exp(a table, interpolated linearly in log t and in log n).

    It is an exploration function with many free numbers, made to be tuned, and it is called as a
    formula is. t is the number of rounds already played, and n the arm's number of pulls. The
    entries of `times` and `counts` are its knots. Beyond the first and last knots the factor stays
    as it is there. The table and the base's constants are pytree leaves.

    Attributes:
        base: A formula, or its text.
        times: The knots in t, a rising list of 2 to 32 positive numbers.
        counts: The knots in n, another such list.
        log_factors: The table, of shape (times, counts). `log_factors[i, j]` belongs to
            t = `times[i]` and n = `counts[j]`.

    Examples:
        In log t, 100 is halfway from 10 to 1000, so the factor there is exp(-1).

        >>> g = Table("log(t)", times=[10, 1000], counts=[1, 100], log_factors=[[0, 0], [-2, -2]])
        >>> print(f"{g(100, 5) / np.log(100):.4f}")
        0.3679
    """

    base: Formula
    times: tuple[float, ...] = static()
    counts: tuple[float, ...] = static()
    log_factors: Floats = setting(many=True, what="a table's log factors")

    def __post_init__(self) -> None:
        base = formula(self.base) if isinstance(self.base, str) else self.base
        if not isinstance(base, Formula):
            raise InputError(f"the base of a table must be a formula, not {quote(base)}")
        times, counts = _knots(self.times, "times"), _knots(self.counts, "counts")
        if self.log_factors.shape != (len(times), len(counts)):
            raise InputError(
                f"a table of {len(times)} times and {len(counts)} counts needs a row for each "
                f"time and a column for each count, but has shape {self.log_factors.shape}"
            )
        assign(self, base=base, times=times, counts=counts)

    @classmethod
    def over(cls, horizon: int, base: Formula | str = "log(t)", knots: int = 8) -> "Table":
        """A table of knots × knots that equals `base`, to start tuning from at this horizon.

        Args:
            horizon: The number of rounds, at least 3. It is the last knot in both t and n.
            base: The formula that the table multiplies, or its text.
            knots: The number of knots along each side, from 2 to 32.

        Returns:
            A table of zeros. Its counts are evenly spaced in log n, and its times crowd towards the
                horizon.

        Examples:
            >>> [round(t) for t in Table.over(200).times]
            [2, 6, 19, 50, 104, 158, 188, 200]
        """
        horizon = whole_number(horizon, "the horizon of a table", 3, 10**15)
        knots = whole_number(knots, "the knots along a side of a table", 2, MAX_KNOTS)
        times, counts = crowded_at_the_end(2, horizon, knots), np.geomspace(1, horizon, knots)
        base = formula(base) if isinstance(base, str) else base
        return cls(base, tuple(times), tuple(counts), np.zeros((knots, knots)))

    def __call__(
        self, t: ArrayLike, n: ArrayLike, T: ArrayLike | None = None, K: ArrayLike | None = None
    ) -> Array:
        row = _interpolate(
            jnp.asarray(self.log_factors), broadcast_floats(t)[0][..., None], self.times
        )
        log_factor = _interpolate(jnp.moveaxis(row, -1, 0), broadcast_floats(n)[0], self.counts)
        return self.base(t, n, T, K) * jnp.exp(log_factor)

    def __repr__(self) -> str:
        return f"Table({self.base!r} times {len(self.times)} by {len(self.counts)} factors)"


def crowded_at_the_end(first: float, horizon: float, count: int) -> np.ndarray:
    """Times from `first` to the horizon: log-spaced early, and late in the time that is left.

    Most of what g does to regret, it does in the last tenth of the rounds.
    """
    beyond = 1.03 * horizon
    odds = np.geomspace(first / (beyond - first), horizon / (beyond - horizon), count)
    return np.r_[first, (beyond * odds / (1 + odds))[1:-1], horizon]


def _knots(values: object, what: str) -> tuple[float, ...]:
    knots = np.asarray(positive(values, f"a table's {what}"))
    if knots.ndim != 1 or not 2 <= len(knots) <= MAX_KNOTS or (np.diff(knots) <= 0).any():
        raise InputError(f"a table's {what} must be a rising list of 2 to {MAX_KNOTS} numbers")
    return tuple(knots.tolist())


def _interpolate(values: Array, x: Array, knots: tuple[float, ...]) -> Array:
    """values[i] at knots[i], and linear in log x between them.

    It is a sum of ramps, because a look-up would stop a CPU from vectorising across runs.
    """
    log_x, total = jnp.log(x), values[0]
    for i, (start, end) in enumerate(itertools.pairwise(np.log(knots).tolist())):
        ramp = jnp.clip((log_x - start) * (1 / (end - start)), 0, 1)
        total = total + (values[i + 1] - values[i]) * ramp
    return total
