"""What is refused, and why."""

import jax
import jax.numpy as jnp
import pytest

import klx
from klx import arms, policies
from klx.engines.leaps import LEAP_HORIZON, check_leap

KL_UCB, TWO, KEY = policies.kl_ucb(), arms.Bernoulli([0.9, 0.8]), jax.random.key(0)


@pytest.mark.parametrize(
    ("policy", "problem", "horizon", "cause"),
    [
        (policies.thompson(), arms.Bernoulli([0.5, 0.5]), 10**9, "too close"),
        (policies.thompson(klx.families.Poisson()), TWO, 100, "only in the Bernoulli family"),
        (policies.rescaled(KL_UCB, 0, 2), TWO, 100, "not Rescaled"),
        (policies.kl_ucb(lambda t, n: jnp.arctan(t)), TWO, 100, "no rule for atan"),
        (policies.index("mean + variance / n"), arms.Poisson([1, 2]), 100, "reads the variance"),
        (policies.imed(), arms.Bernoulli([0.5, 0.5]), 10**12, "too close"),
        (policies.index("mean + sqrt(log(t - n) / n)"), TWO, 10**12, "interval arithmetic"),
        (policies.ucb(), arms.Gaussian([0, 1]), 100, "never negative.*not Gaussian"),
        (KL_UCB, arms.BernoulliPrior(), 100, "fixed means"),
        (KL_UCB, arms.Exponential([1, 2], clip=1), 100, "clipped"),
        (KL_UCB, arms.Poisson([1, 2]), 100, r"needs rewards in \[0, 1\]"),
        (KL_UCB, arms.Bernoulli([0.5] * 1001), 10**4, "1,000 arms"),
        (KL_UCB, TWO, 1, "below the number of arms"),
        (KL_UCB, TWO, 10**14, "between 1 and 10,000,000,000,000"),
        (KL_UCB, TWO, 10.5, "whole number"),
        (policies.kl_ucb("log(1e9 - t)"), TWO, 10**12, "gives NaN"),
        (KL_UCB, arms.Bernoulli([0.5, 0.5]), 10**12, "too close"),
        (KL_UCB, arms.Bernoulli([0.5, 0.5 + 1e-7]), 10**12, "too close"),
        (KL_UCB, arms.Bernoulli([1, 1]), 10**9, "too close"),
        (KL_UCB, arms.Bernoulli([0, 0]), 10**9, "too close"),
        (policies.kl_ucb("t"), TWO, 10**9, "too close for this index"),
        (policies.kl_ucb("log(t - n)"), TWO, 10**12, "interval arithmetic"),
        (policies.kl_ucb("log(t) + sin(t)"), TWO, 10**12, "interval arithmetic"),
    ],
)
def test_refusals_name_their_cause(policy, problem, horizon, cause):
    with pytest.raises(klx.InputError, match=cause) as refusal:
        klx.leap(policy, problem, KEY, horizon, 256)
    assert "\n" not in str(refusal.value)


def test_too_many_runs_are_refused():
    with pytest.raises(klx.InputError, match=r"at most [\d,]+ runs"):
        check_leap(KL_UCB, TWO, 10**12, 10**9)


def test_tracers_are_refused():
    with pytest.raises(klx.InputError, match="on the host"):
        jax.jit(lambda: klx.leap(KL_UCB, TWO, KEY, 100, 1))()
    with pytest.raises(klx.InputError, match="on the host"):
        jax.vmap(lambda key: klx.leap(KL_UCB, TWO, key, 100, 1))(jax.random.split(KEY))
    with pytest.raises(klx.InputError, match="expected_regret"):
        jax.grad(lambda c: klx.leap(policies.ucb(c), TWO, KEY, 100, 1).mean_regret[-1])(1.0)


def test_the_cost_says_where_leaping_pays():
    assert check_leap(KL_UCB, TWO, 1000, 1) > 1000
    assert check_leap(KL_UCB, TWO, LEAP_HORIZON, 1) < LEAP_HORIZON / 5
    assert check_leap(KL_UCB, TWO, 10**12, 1) < 10 * check_leap(KL_UCB, TWO, 10**9, 1)
    assert check_leap(KL_UCB, arms.Bernoulli([1, 1]), 10**6, 1) > 10**6
    assert check_leap(policies.empirical_kl_ucb(), TWO, 10**9, 1) == check_leap(
        KL_UCB, TWO, 10**9, 1
    )
