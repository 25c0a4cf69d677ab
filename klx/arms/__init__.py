"""What pays. Each object here is all the arms of a problem, and knows their true means."""

from typing import TYPE_CHECKING

import lazy_loader

from klx.arms.base import Arms, Bound
from klx.arms.laws import (
    Bernoulli,
    Beta,
    Discrete,
    Exponential,
    Gaussian,
    GaussianUnknownVariance,
    Poisson,
)
from klx.arms.priors import BernoulliPrior, BetaPrior, GaussianPrior, Prior

if TYPE_CHECKING:
    from klx.arms.tables import from_table

# Only a program that reads a table waits for pandas.
__getattr__, _, _ = lazy_loader.attach(__name__, ["tables"], {"tables": ["from_table"]})

__all__ = [
    "Arms",
    "Bernoulli",
    "BernoulliPrior",
    "Beta",
    "BetaPrior",
    "Bound",
    "Discrete",
    "Exponential",
    "Gaussian",
    "GaussianPrior",
    "GaussianUnknownVariance",
    "Poisson",
    "Prior",
    "from_table",
]
