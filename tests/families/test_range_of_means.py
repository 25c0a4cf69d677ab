"""Means at the edges of a family's range."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from klx import families, policies
from klx.policies import Statistics


@pytest.mark.parametrize(
    ("family", "kl"),
    [
        (families.Exponential(), lambda p, q: p / q - 1 - mpmath.log(p / q)),
        (families.Poisson(), lambda p, q: q - p + p * mpmath.log(p / q)),
        (families.Gaussian(1e30), lambda p, q: (p - q) ** 2 / 2e30),
        (
            families.NegativeBinomial(2),
            lambda p, q: p * mpmath.log(p / q) - (2 + p) * mpmath.log((2 + p) / (2 + q)),
        ),
    ],
)
def test_kl_between_means_of_any_size(family, kl):
    pairs = 10 ** np.random.default_rng(0).uniform(-30, 37, (400, 2))
    pairs = np.float32([(1e-30, 1e30), (1e20, 1e-25), (3e38, 2e38), *pairs]).astype(float)
    with mpmath.workdps(120):
        truth = np.array([float(kl(*map(mpmath.mpf, pair))) for pair in pairs])
    held = (truth > 1e-30) & (truth < 1e38)
    assert held.sum() > 100
    assert_allclose(np.asarray(family.kl(*pairs.T))[held], truth[held], rtol=2e-5)


def test_a_mean_that_rounds_past_the_range_is_brought_back():
    state = Statistics.of_coins([7, 7], [7 * (1 + 2e-7), 3], 100)
    assert state.mean[0] > 1
    assert policies.kl_ucb().indices(state)[0] == 1
    assert not np.isnan(policies.imed(families.Binomial(1)).indices(state)).any()
