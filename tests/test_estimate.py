"""Means and their errors, against SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from klx import Estimate


@pytest.mark.parametrize("seed", range(5))
def test_every_way_to_an_estimate(seed):
    random = np.random.default_rng(seed)
    runs, scale = int(random.integers(4, 200)), 10.0 ** random.integers(-100, 100)
    first, second = scale * (1e3 + random.normal(size=(2, runs, 3)))
    assert_allclose(Estimate.of(first), (first.mean(0), stats.sem(first)), rtol=1e-10)
    assert_allclose(Estimate.of(first.T, axis=1), Estimate.of(first), rtol=1e-10)
    mean, stderr = Estimate.paired(first, second)
    assert_allclose(mean / stderr, stats.ttest_rel(first, second).statistic, rtol=1e-8)
    mean, stderr = Estimate.of(first).minus(Estimate.of(second))
    assert_allclose(mean / stderr, stats.ttest_ind(first, second).statistic, rtol=1e-8)
    for cut in (1, runs // 2, runs - 1):
        merged = Estimate.of(first[:cut]).merged(Estimate.of(first[cut:]), (cut, runs - cut))
        assert_allclose(merged, Estimate.of(first), rtol=1e-9)


def test_whole_sums_do_not_cancel():
    samples = np.array([[10**20 + 1], [10**20 + 3]], object)
    assert Estimate.of_sums(samples.sum(0), (samples**2).sum(0), 2).stderr == 1


def test_one_run_has_no_error_and_a_nan_stays():
    assert np.isnan(Estimate.of(np.array([2.0])).stderr)
    assert np.isnan(Estimate.of(np.array([2.0, np.nan]))).all()
    assert np.isnan(jax.jit(Estimate.of)(np.array([2.0, np.nan]))).all()
    assert jax.jit(Estimate.of)(np.array([2.0, 2.0])) == (2, 0)
