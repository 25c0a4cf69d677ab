"""A mean over independent runs, with its standard error."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from klx._checks import library_for


class Estimate(NamedTuple):
    """A mean over independent runs, and its standard error.

    For samples x₁, ..., xₙ with mean m, the standard error is sqrt(Σ (xᵢ - m)² / (n (n - 1))). It
    is NaN for a single sample. An estimate unpacks as `mean, stderr`, and works under `jit`.

    Attributes:
        mean: A number, or an array of any shape.
        stderr: The standard error of each entry of `mean`.

    Examples:
        >>> mean, stderr = Estimate.of(np.array([1.0, 2.0, 6.0]))
        >>> print(f"{mean:.2f} ± {stderr:.2f}")
        3.00 ± 1.53
    """

    mean: Any
    stderr: Any

    @classmethod
    def of(cls, samples: Any, axis: int = 0) -> "Estimate":
        """Estimate a mean from one sample for each run.

        Args:
            samples: A NumPy or JAX array, of shape (runs, ...) unless `axis` is given.
            axis: The axis on which the runs lie.

        Returns:
            An estimate that has the shape of the other axes.
        """
        mean = samples.mean(axis, keepdims=True)
        # In units of the largest deviation, squares can neither overflow nor underflow.
        unit = abs(samples - mean).max(axis, keepdims=True)
        scaled = (samples - mean) / (unit + (unit == 0))
        error = cls.of_sums(scaled.sum(axis), (scaled**2).sum(axis), samples.shape[axis]).stderr
        return cls(mean.squeeze(axis)[()], error * unit.squeeze(axis))

    @classmethod
    def of_sums(cls, total: Any, squares: Any, runs: Any) -> "Estimate":
        """Estimate a mean from sums over the runs, which may be arrays of exact Python integers.

        Args:
            total: The sum of the samples, of any shape.
            squares: The sum of their squares, of the same shape.
            runs: The number of samples, or an array of such numbers.

        Returns:
            An estimate of that shape.
        """
        mean = total / runs
        degrees = np.where(runs > 1, runs - 1, np.nan) if np.ndim(runs) else runs - 1 or np.nan
        variance = (runs * squares - total * total) / runs / runs / degrees
        if isinstance(total, np.ndarray) and total.dtype == object:
            mean, variance = mean.astype(float), variance.astype(float)
        return cls(mean, abs(variance * (variance > 0)) ** 0.5)

    @classmethod
    def paired(cls, first: Any, second: Any) -> "Estimate":
        """Estimate the mean of `first - second`, where row r of each comes from the same rewards.

        What the two have in common cancels, so the error is usually far below that of `minus`.

        Args:
            first: Samples of shape (runs, ...).
            second: Samples of the same shape, from the same runs.

        Returns:
            The estimate of the difference.

        Examples:
            >>> print(Estimate.paired(np.array([5.0, 9.0]), np.array([4.0, 6.0])).stderr)
            1.0
        """
        return cls.of(first - second)

    def minus(self, other: "Estimate") -> "Estimate":
        """Subtract an estimate that comes from other, independent runs.

        Args:
            other: The estimate to subtract.

        Returns:
            The difference, whose variance is the sum of the two.
        """
        errors = self.stderr, other.stderr
        return Estimate(self.mean - other.mean, library_for(errors).hypot(*errors))

    def merged(self, other: "Estimate", runs: tuple[int, int]) -> "Estimate":
        """Join two estimates of one mean, which come from different runs.

        Args:
            other: The estimate to join to this one.
            runs: The number of runs behind this estimate, and behind the other.

        Returns:
            What `of` gives for all the runs together.

        Examples:
            >>> early, late = Estimate.of(np.array([1.0, 2.0])), Estimate.of(np.array([6.0]))
            >>> print(f"{early.merged(late, runs=(2, 1)).stderr:.2f}")
            1.53
        """
        # The sums are taken about this mean, so that a large one does not cancel.
        shift, parts = other.mean - self.mean, zip((self, other), runs, strict=True)
        spreads = (n * (n - 1.0) * part.stderr**2 for part, n in parts if n > 1)
        whole = self.of_sums(runs[1] * shift, runs[1] * shift**2 + sum(spreads), sum(runs))
        return whole._replace(mean=self.mean + whole.mean)


def share_interval(count: Any, runs: int) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Clopper-Pearson interval of a chance, from so many events in so many runs."""
    count = np.asarray(count)
    low = np.where(count == 0, 0, betaincinv(count, runs - count + 1, 0.025))
    return low, np.where(count == runs, 1, betaincinv(count + 1, runs - count, 0.975))
