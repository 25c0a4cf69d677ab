"""A mean from plain and unlucky runs together, and how many unlucky runs it needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from klx._checks import Floats, library_for
from klx._estimate import Estimate

# A cell starts with an unlucky run for so many plain runs. Their number is a power of two.
_PLAIN_RUNS_EACH = 16
# It stops at twice the plain runs, or at this number if that is more.
_ALWAYS_ALLOWED = 512
# But an error holds only if it rests on dozens of runs. So while what the unlucky runs add has an
# error over this share of itself, they go on as far as the next number.
_ROUGH, _ALLOWED_IF_ROUGH = 0.15, 8192
# Rare runs are worth a mention if they hold this share of a mean, and have at most this chance.
_NOTABLE_SHARE, _NOTABLE_CHANCE = 0.1, 0.01


class Parts(NamedTuple):
    """The two independent parts of a mean, whose sum has no bias.

    Attributes:
        usual: The mean of the plain runs that were kept. Its error is scaled down by the chance
            that the unlucky runs stand for. It is at least the error that the unlucky runs show
            it to have, since the plain runs may have met none of their own disasters.
        excess: The mean, over the unlucky runs, of weight × (value - the usual mean).
        excess_size: The root of their mean of weight × (value - the usual mean)².
        stood_for: Their mean weight, which is the chance of the runs that they stand for.
    """

    usual: Estimate
    excess: Estimate
    excess_size: Floats
    stood_for: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats, runs: int) -> "Parts":
        """Find the parts from each run's values and two weights, with the plain runs first.

        A plain run's first weight is 1 if it is kept, and else 0. An unlucky run has a weight in
        the mean, and one in the variance of the plain runs. With no unlucky run, one will do.
        """
        xp = library_for((values, weights))
        both = weights.reshape(len(values), -1, *[1] * (values.ndim - 1))
        weights, in_variance = both[:, 0], both[runs:, -1]
        # So few runs may all be left out that none is.
        kept = xp.where(weights[:runs].sum() > 1, weights[:runs], 1)
        count = kept.sum()
        mean = values[0] + (kept * (values[:runs] - values[0])).sum(0) / count
        error = Estimate.of(kept * (values[:runs] - mean)).stderr * runs / count
        if len(values) == runs:
            return cls(Estimate(mean, error), Estimate(0 * mean, 0 * mean), 0 * mean, 0 * mean)
        weights, deviations = weights[runs:], values[runs:] - mean
        terms = weights * deviations
        unmet = ((in_variance * deviations**2).mean(0) / runs) ** 0.5
        usual = Estimate(mean, xp.maximum(error * (1 - weights.mean()), unmet))
        return cls(usual, Estimate.of(terms), (terms * deviations).mean(0) ** 0.5, weights.mean())

    @property
    def estimate(self) -> Estimate:
        """The mean and its standard error."""
        errors = self.usual.stderr, self.excess.stderr
        return Estimate(self.usual.mean + self.excess.mean, library_for(errors).hypot(*errors))

    def rare(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the share of the mean that rare runs add, and the chance of such a run.

        If the runs that add to the mean all cost the same, the chance is exactly theirs.
        """
        excess = np.maximum(self.excess.mean, 0)
        with np.errstate(all="ignore"):
            share, chance = excess / self.estimate.mean, (excess / self.excess_size) ** 2
        return np.where(excess > 0, share, 0), np.where(excess > 0, chance, np.nan)

    def need_more(self, runs: int, unlucky: int) -> np.ndarray:
        """Say whether unlucky runs dominate the error, and lower it faster than plain ones."""
        dominate = self.excess.stderr > self.usual.stderr * max(0.25, unlucky / runs) ** 0.5
        is_allowed = self._is_rough() | (unlucky < max(2 * runs, _ALWAYS_ALLOWED))
        # Where all the runs so far are alike, a disaster may be all the variance that there is.
        is_blind = (self.estimate.stderr == 0) & (self.stood_for > 0)
        return dominate & is_allowed | is_blind & (unlucky < _ALLOWED_IF_ROUGH)

    def is_fragile(self, unlucky: Floats) -> Floats:
        """Say whether a few unlucky runs still hold the error, though no more will be played."""
        dominate = self.excess.stderr > 2 * self.usual.stderr
        return dominate & self._is_rough() & (unlucky >= _ALLOWED_IF_ROUGH)

    def _is_rough(self) -> Floats:
        return self.excess.stderr > _ROUGH * abs(self.excess.mean)


def stages(runs: int, fewest: int) -> Iterator[range]:
    """Yield the unlucky runs of each stage. After each, a cell goes on only if it needs more.

    The stages end at powers of two whatever the runs, so that runs can be added later.
    """
    first, stop = 0, max(fewest, 2 ** (-(-runs // _PLAIN_RUNS_EACH) - 1).bit_length())
    while first < max(2 * runs, _ALLOWED_IF_ROUGH):
        yield range(first, stop)
        first, stop = stop, 2 * stop


def in_words(share: float, chance: float) -> str:
    """Say how much of a regret comes from rare runs; or nothing, if it is not much.

    >>> in_words(0.913, 1.46e-5)
    '91% of this regret comes from 1 run in 68,000'
    """
    if not (share >= _NOTABLE_SHARE and chance <= _NOTABLE_CHANCE):
        return ""
    percent = "over 99%" if share >= 0.995 else f"{share:.0%}"
    return f"{percent} of this regret comes from 1 run in {float(f'{1 / chance:.2g}'):,.0f}"
