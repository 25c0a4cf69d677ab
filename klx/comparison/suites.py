"""The standard suites. Papers cite them, so a changed suite must take a new version."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from klx.arms import Arms
from klx.environments import Environment
from klx.environments.base import laws_in
from klx.families import Family
from klx.specs.catalogue import family_as_text
from klx.specs.syntax import choose, split_name

HORIZONS = (100, 1000, 10_000, 100_000, 10_000_000)


class Suite(NamedTuple):
    """Named instances of one family, the axes of its map, and the range of its search."""

    family: str
    version: int
    instances: dict[str, str]
    best_means: tuple[float, ...]
    gaps: tuple[float, ...]
    between: tuple[float, float]

    @property
    def name(self) -> str:
        return f"{self.family}-{self.version}"

    @property
    def map(self) -> dict[str, tuple[float, float]]:
        """The best mean and the gap of each pair of arms in the map, by its text."""
        points = itertools.product(self.best_means, self.gaps)
        return {self.text([best, best - gap]): (best, gap) for best, gap in points}

    def text(self, means: Iterable[float]) -> str:
        """Write arms of this family as `--arms` takes them.

        >>> SUITES[0].text([0.5, 0.4, 0.4, 0.4])
        'bernoulli:0.5,repeat(0.4,3)'
        """
        groups = ((x, len(list(same))) for x, same in itertools.groupby(f"{x:g}" for x in means))
        return f"{self.family}:" + ",".join(f"repeat({x},{n})" if n > 1 else x for x, n in groups)


SUITES = (
    Suite(
        "bernoulli",
        1,
        {
            "two arms": "bernoulli:0.9,0.8",
            "rare successes": "bernoulli:0.02,0.01",
            "near-certain": "bernoulli:0.99,0.98",
            "close arms": "bernoulli:0.5,0.48",
            "far arms": "bernoulli:0.8,0.2",
            "ten arms": "bernoulli:0.1,repeat(0.05,3),repeat(0.02,3),repeat(0.01,3)",
            "hundred arms": "bernoulli:0.6,repeat(0.4,99)",
            "prior": "bernoulli-prior:10",
        },
        best_means=(0.25, 0.5, 0.75, 0.95),
        gaps=(0.02, 0.05, 0.1, 0.2),
        between=(0, 1),
    ),
    Suite(
        "gaussian",
        1,
        {
            "two arms": "gaussian:0.5,0",
            "close arms": "gaussian:0.05,0",
            "far arms": "gaussian:2,0",
            "ten arms": "gaussian:1,repeat(0.75,3),repeat(0.5,3),repeat(0,3)",
            "hundred arms": "gaussian:1,repeat(0,99)",
            "prior": "gaussian-prior:10",
        },
        best_means=(0, 2),
        gaps=(0.05, 0.1, 0.2, 0.5, 1, 2),
        between=(0, 4),
    ),
    Suite(
        "poisson",
        1,
        {
            "two arms": "poisson:2,1.5",
            "rare successes": "poisson:0.02,0.01",
            "close arms": "poisson:1,0.95",
            "far arms": "poisson:4,1",
            "ten arms": "poisson:2,repeat(1.5,3),repeat(1,3),repeat(0.5,3)",
            "hundred arms": "poisson:2,repeat(1,99)",
        },
        best_means=(0.6, 1, 2, 4),
        gaps=(0.05, 0.1, 0.2, 0.5),
        between=(0.01, 4),
    ),
    Suite(
        "exponential",
        1,
        {
            "two arms": "exponential:1,0.75",
            "close arms": "exponential:1,0.95",
            "far arms": "exponential:4,1",
            "five arms": "exponential:5,4,3,2,1",
            "hundred arms": "exponential:2,repeat(1,99)",
        },
        best_means=(0.6, 1, 2, 4),
        gaps=(0.05, 0.1, 0.2, 0.5),
        between=(0.01, 4),
    ),
)
# A family that has no arms of its own is played on those of a relative.
_RELATIVES = {"binomial": "bernoulli", "negative-binomial": "poisson", "gamma": "exponential"}


def suite_named(name: str) -> Suite:
    """Return the suite `bernoulli-1`, say; or, for `bernoulli`, its latest version."""
    known = {key: suite for suite in SUITES for key in (suite.name, suite.family)}
    return known[choose("suite", str(name), known)]


def suite_for(family: Family | None, arms: Arms | Environment | None) -> Suite:
    """Choose the suite by the user's first arms, or else by the policies' family."""
    if arms is not None and np.isfinite(arms.support).all():
        return suite_named("bernoulli")
    family = family if arms is None else laws_in(arms)[0].family
    name = split_name(family_as_text(family))[0] if family else ""
    by_family = {suite.family: suite for suite in SUITES}
    usual = "bernoulli" if arms is None else "gaussian"
    return by_family.get(_RELATIVES.get(name, name), by_family[usual])
