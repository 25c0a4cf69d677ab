"""The characteristic time and the optimal weights, against SciPy's roots and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from klx import families
from klx.theory import characteristic_time

FOUR, BERNOULLI = [0.5, 0.45, 0.43, 0.4], families.Bernoulli()
pytestmark = pytest.mark.usefixtures("unoptimised")


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def by_roots(kl, means):
    """Garivier and Kaufmann's two nested roots. The best mean is first."""

    def pair(mean, x):
        pooled = (means[0] + x * mean) / (1 + x)
        return kl(means[0], pooled), kl(mean, pooled)

    def ratios(y):
        def miss(x, mean):
            return np.dot(pair(mean, x), [1, x]) - y

        return [optimize.brentq(miss, 1e-14, 1e9, (mean,), xtol=1e-15) for mean in means[1:]]

    def excess(y):
        return sum(np.divide(*pair(*row)) for row in zip(means[1:], ratios(y), strict=True)) - 1

    most = min(sum(np.multiply(pair(mean, 1e4), [1, 1e4])) for mean in means[1:])
    y = optimize.brentq(excess, 1e-6 * most, most, xtol=1e-16)
    x = np.array([1, *ratios(y)])
    return x.sum() / y, x / x.sum()


def test_the_characteristic_time_is_the_published_one(float64):
    time, weights = characteristic_time(BERNOULLI, FOUR)
    assert float(time) == pytest.approx(989.79214026, abs=1e-8)
    assert_allclose(weights, [0.4165238712, 0.3902639059, 0.1362232049, 0.0569890180], 0, 1e-8)
    rng = np.random.default_rng(0)
    for means in ([1, 0.9, 0.1, 0], [0.99, 0.01, 0.001, 0], *-np.sort(-(rng.random((6, 4)) ** 3))):
        (time, weights), truth = characteristic_time(BERNOULLI, means[::-1]), by_roots(kl, means)
        assert_allclose([time, *weights[::-1]], [truth[0], *truth[1]], 1e-8)


@pytest.mark.slow
def test_other_families_and_the_gradient(float64):
    time, weights = characteristic_time(families.Gaussian(4), [0, 1, 0, 0, 0])
    assert_allclose([time, *weights], [2 * 4 * 3**2, 1 / 6, 1 / 3, 1 / 6, 1 / 6, 1 / 6], 1e-12)
    means = np.array([1000, 10, 1, 0.01])
    truth = by_roots(lambda p, q: p / q - 1 - np.log(p / q), means)
    assert_allclose(characteristic_time(families.Exponential(), means)[1], truth[1], 1e-8)

    slopes = jax.jit(jax.vmap(jax.jacrev(lambda x: characteristic_time(BERNOULLI, x))))(
        jnp.array([FOUR])
    )
    ends = [[np.r_[by_roots(kl, FOUR + x * side)] for x in 1e-6 * np.eye(4)] for side in (-1, 1)]
    assert_allclose(np.vstack([x[0] for x in slopes]).T, np.diff(ends, axis=0)[0] / 2e-6, 1e-5)


@pytest.mark.slow
def test_a_gradient_with_no_jit():
    slopes = jax.grad(lambda x: characteristic_time(families.Gaussian(), x)[0])(jnp.array([1.0, 0]))
    assert_allclose(slopes, [-16, 16], 1e-4)
