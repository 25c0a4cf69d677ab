"""What the engines return."""

from typing import Any

import numpy as np
from jax import Array

from klx._checks import Floats, is_traced
from klx._estimate import Estimate
from klx._pytree import pytree
from klx.environments import Account


class Curve:
    """Regret against time, which prints as a short table in a terminal and in a notebook."""

    times: Floats
    # Each subclass has these as fields or as properties.
    mean_regret: Any
    stderr: Any
    mean_pulls: Any

    def _title(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.times) != 1:
            return f"{type(self).__name__}(traced or batched)"
        columns = [
            np.asarray(x) for x in (self.times, self.mean_regret, self.stderr, self.mean_pulls)
        ]
        shown = np.unique(np.linspace(0, len(self.times) - 1, 6).round().astype(int))
        lines = [self._title(), f"{'time':>17}  {'regret':>10}  {'stderr':>8}  mean pulls"]
        for time, regret, error, pulls in zip(*(column[shown] for column in columns), strict=True):
            counts = " ".join(f"{count:.1f}" for count in pulls[:5]) + " ..." * (len(pulls) > 5)
            lines.append(f"{time:>17,}  {regret:>10.5g}  {error:>8.2g}  {counts}")
        return "\n".join(lines)


class Sampled:
    """A result that holds the regret of each run, as (runs, times)."""

    regret: Floats

    @property
    def mean_regret(self) -> Floats:
        """(times,), the mean of `regret` over the runs."""
        return self.regret.mean(axis=-2)

    @property
    def stderr(self) -> Floats:
        """(times,), the standard error of `mean_regret`; NaN for a single run."""
        return Estimate.of(self.regret, axis=-2).stderr


@pytree
class Result(Sampled, Curve):
    """The runs of one policy, at the times that were kept.

    Attributes:
        times: (times,), the rounds played so far.
        pulls: (runs, times, arms), integers.
        regret: (runs, times), the pseudo-regret Σ gap × pulls.
        realised_regret: (runs, times), t × the best mean, less the rewards collected.
        ok: False if any run met a NaN, or traced arms broke their rules. Its regret is then NaN.
    """

    times: Floats
    pulls: Floats
    regret: Floats
    realised_regret: Floats
    ok: Array | np.bool_

    __repr__ = Curve.__repr__

    @classmethod
    def _of(cls, times: Array, accounts: Account, ok: Array) -> "Result":
        return cls(times, accounts.pulls, accounts.regret, accounts.realised_regret, ok.all())

    @property
    def mean_pulls(self) -> Floats:
        """(times, arms), the mean of `pulls` over the runs."""
        return self.pulls.mean(axis=-3, dtype=self.regret.dtype)

    def _title(self) -> str:
        return f"Result of {len(self.regret):,} runs" + ("" if self.ok else ", some failed")
