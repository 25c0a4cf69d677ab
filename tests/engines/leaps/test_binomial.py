"""The binomial sampler, against mpmath and SciPy."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

from klx.engines.leaps.binomial import hat, height, try_binomial

pytestmark = pytest.mark.usefixtures("float64")
_try = jax.jit(try_binomial)
TRIES = 400_000


def draws(trials, chance):
    u, v = 1 - np.random.default_rng(int(trials)).random((2, TRIES))
    tried = np.asarray(_try(u, v, float(trials), float(chance)))
    assert (tried >= 0).mean() > 0.23
    return tried[tried >= 0]


@pytest.mark.parametrize(
    ("trials", "chance"),
    [
        *[(1, 0.3), (1, 0.9), (2, 0.5), (3, 0.01), (7, 0.9), (40, 0.1), (1000, 0.37)],
        *[(10**7, 0.9), (10**12, 0.9), (10**13, 0.5), (10**12, 3e-12), (10**12, 1 - 1e-11)],
    ],
)
def test_the_law(trials, chance):
    sample, law = draws(trials, chance), stats.binom(trials, chance)
    assert (sample == sample.round()).all() and sample.max() <= trials
    normal = stats.norm.ppf(np.linspace(0.0005, 0.9995, 60))
    edges = np.unique(np.floor(law.mean() + law.std() * normal))
    edges = edges[(edges >= 0) & (edges < trials)]
    expected = np.diff([0, *law.cdf(edges), 1]) * len(sample)
    seen = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    assert stats.chisquare(seen, expected).pvalue > 1e-3
    assert abs(sample.mean() - law.mean()) < 4 * law.std() / len(sample) ** 0.5


def test_the_last_digits_are_uniform_at_a_trillion():
    assert stats.chisquare(np.bincount((draws(10**12, 0.9) % 64).astype(int))).pvalue > 1e-3


@pytest.mark.parametrize("trials", [1, 5, 10**12])
def test_sure_coins(trials):
    assert (draws(trials, 0) == 0).all() and (draws(trials, 1) == trials).all()


def test_the_height_is_right_far_into_the_tails():
    rng = np.random.default_rng(0)
    trials = np.floor(10 ** rng.uniform(0.3, 13, 300))
    chance = np.where(rng.random(300) < 0.5, rng.uniform(0, 0.5, 300), rng.random(300) / trials)
    spread = np.sqrt(trials * chance * (1 - chance)) + 1
    count = np.clip(np.round(trials * chance + spread * rng.uniform(-8, 8, 300)), 0, trials)
    heights = np.asarray(jax.jit(height)(count, trials, chance))

    def log_chance(k, n, p):
        factorials = mpmath.loggamma(k + 1) + mpmath.loggamma(n - k + 1)
        return k * mpmath.log(p) + (n - k) * mpmath.log1p(-p) - factorials

    with mpmath.workdps(50):
        for found, size, *case in zip(heights, spread, count, trials, chance, strict=True):
            k, n, p = map(mpmath.mpf, case)
            truth = mpmath.exp(log_chance(k, n, p) - log_chance(mpmath.floor((n + 1) * p), n, p))
            assert abs(found / truth - 1) < 1e-13 + 1e-14 * size


def test_the_hat_covers_the_law():
    trials = np.array([*range(2, 60), 100, 300, 10**3, 10**4, 10**9], float)[:, None, None]
    means = np.concatenate([np.geomspace(1e-9, 0.1, 9), np.linspace(0.1, 30, 300)])[None, :, None]
    chance, count = np.minimum(means / trials, 0.5), np.arange(90.0)[None, None]
    centre, width = map(np.asarray, jax.jit(hat)(trials, chance))
    law = stats.binom.pmf(count, trials, chance)
    farthest = np.maximum(abs(count - centre), abs(count + 1 - centre))
    assert (farthest * np.sqrt(law / law.max(axis=2, keepdims=True)) <= width / 2).all()
