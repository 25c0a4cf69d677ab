"""The exponent of the tail of regret."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from klx import arms, environments, families, policies
from klx.figures.files import read_table
from klx.theory.tails import exponent_of, tail_exponent

UNEQUAL, TWO = arms.Gaussian([0.5, 0], [1, 9]), arms.Bernoulli([0.9, 0.5])
pytestmark = pytest.mark.usefixtures("unoptimised")


def test_the_exponent():
    found = [tail_exponent(arms.Bernoulli([0.4, x])) for x in (0.475, 0.5, 0.525)]
    assert_allclose(found, [1.2614, 1.3569, 1.4573], atol=5e-5)
    z = np.geomspace(1e-12, 0.99, 1000)
    least = [(special.kl_div(z, mean) / special.kl_div(z, 1)).min() for mean in (3, 2)]
    assert_allclose(tail_exponent(arms.Poisson([2, 1, 3]), c=2, rank=3), 2 * sum(least), 1e-6)
    assert tail_exponent(arms.Gaussian([1, 0])) == 1
    table = read_table(Path(__file__).parents[2] / "paper_figures" / "fragility.csv")
    late = table[table.pulls > table.horizon / 2]
    assert (np.log(late.chance) / np.log(late.pulls) - late.limit).between(0, 0.2).all()


@pytest.mark.parametrize(
    ("policy", "instance", "exponent"),
    [
        (policies.kl_ucb("0.5 * log(t)", families.Gaussian([1, 9])), UNEQUAL, 0.5),
        (policies.kl_ucb(), TWO, np.log(0.1) / np.log(0.5)),
        (policies.kl_ucb(), arms.Bernoulli([0.9, 0.5, 0.9]), 2 * np.log(0.1) / np.log(0.5)),
        (policies.kl_ucb(family=families.Gaussian(9)), UNEQUAL, np.nan),
        (policies.kl_ucb("log(t / n)"), TWO, np.nan),
        (policies.kl_ucb("min(log(t), 20)"), TWO, np.nan),
        (policies.kl_ucb(), arms.Beta([1, 2], [1, 1]), np.nan),
        (policies.kl_ucb(), arms.BernoulliPrior(2), np.nan),
        (policies.kl_ucb(), environments.Delayed(TWO, 3), np.nan),
        (policies.thompson(), TWO, np.nan),
    ],
)
def test_the_exponent_of_a_policy(policy, instance, exponent):
    assert_allclose(exponent_of(policy, instance), exponent, 1e-5)
