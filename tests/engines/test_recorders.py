"""A recorder from outside klx: the rounds that it takes to earn a target."""

import jax
import jax.numpy as jnp
import pytest
from scipy import stats

import klx


@klx.pytree
class TimeToEarn(klx.Recorder):
    target: float

    def start(self, round):
        return jnp.zeros(())

    def add(self, earned, round):
        return earned + round.feedback.reward

    def is_over(self, earned):
        return earned >= self.target

    def read(self, earned, account):
        return account.pulls.sum()


@pytest.mark.slow
def test_the_time_is_negative_binomial_on_equal_arms():
    problem = klx.policies.ucb(), klx.arms.Bernoulli([0.25, 0.25]), jax.random.key(0)
    # No run comes near this horizon, so the call ends only because the recorder ends the runs.
    kept = klx.record(TimeToEarn(3.0), *problem, horizon=10**6, runs=50_000, at=[10])
    mean, stderr = klx.Estimate.of(kept.values[:, -1])
    law = stats.nbinom(3, 0.25, loc=3)
    assert abs(mean - law.mean()) < 4 * stderr
    share, error = klx.Estimate.of(kept.over[:, 0].astype(float))
    assert abs(share - law.cdf(10)) < 4 * error
    assert (kept.over == (kept.values[:, -1:] <= kept.times)).all()
    assert abs(stderr * 50_000**0.5 / law.std() - 1) < 0.02
