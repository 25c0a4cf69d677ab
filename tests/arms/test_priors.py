"""Priors, against SciPy's laws and Bayes regrets that are known in closed form."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize_scalar

import klx
from klx.arms import BetaPrior, GaussianPrior, Prior
from klx.engines.problem import check_precision
from klx.theory.lower import named_bound

KEY = jax.random.key(0)


def drawn_means(prior, draws):
    keys = jax.random.split(jax.random.key(1, impl="philox4x32"), draws)
    return np.asarray(jax.jit(jax.vmap(prior.fresh_arms))(keys).means, float)


@pytest.mark.parametrize(
    ("prior", "laws"),
    [
        (BetaPrior(2, a=[2, 0.5], b=8), [stats.beta(2, 8), stats.beta(0.5, 8)]),
        (GaussianPrior(2, mean=[0, 5], spread=3), [stats.norm(0, 3), stats.norm(5, 3)]),
    ],
)
def test_the_means_are_independent_draws_of_their_laws(prior, laws):
    means = drawn_means(prior, 50_000)
    assert all(stats.kstest(means[:, i], law.cdf).pvalue > 1e-3 for i, law in enumerate(laws))
    assert abs(np.corrcoef(means.T)[0, 1]) < 4 / math.sqrt(len(means))


def test_an_arm_has_the_same_mean_however_many_follow_it():
    assert_array_equal(drawn_means(GaussianPrior(2), 4), drawn_means(GaussianPrior(3), 4)[:, :2])


def exponential_means(key, scale):
    return klx.arms.Gaussian(scale * jax.random.exponential(key, (2,)), variance=4)


@pytest.mark.parametrize(
    ("prior", "mean_gap"),
    [
        (GaussianPrior(2, mean=7, spread=300), 300 * 2 / math.sqrt(math.pi)),
        (Prior(exponential_means, scale=1000), 1000),
    ],
)
@pytest.mark.slow
def test_a_sweep_holds_the_regret_of_unbounded_gaps(prior, mean_gap):
    """After one pull of each of two arms, the regret is the gap between them."""
    result = klx.sweep({"arms": prior, "policy": "ucb", "horizon": 2, "runs": 20_000})
    regret, error = result.final_regret.item(), result.final_stderr.item()
    assert abs(regret - mean_gap) < 4 * error < 0.04 * mean_gap


def test_a_prior_tells_the_policy_only_what_every_run_shares():
    prior = Prior(exponential_means, scale=1)
    assert (len(prior), prior.reward_law, prior.family.variance) == (2, "gaussian", 4)

    def variances(key):
        return klx.arms.Gaussian([0, 1], jax.random.uniform(key, (2,)))

    def chances(key):
        return klx.arms.Discrete(jnp.array([0, 2]), jax.nn.softmax(jax.random.normal(key, (3, 2))))

    def values(key):
        return klx.arms.Discrete(jax.random.uniform(key, (2,)), np.eye(2))

    assert Prior(variances).family is None
    assert (len(Prior(chances)), Prior(chances).support) == (3, (0, 2))
    assert (Prior(values).support, Prior(values).family) == ((-math.inf, math.inf), None)


@pytest.mark.parametrize(("top", "cause"), [(2, "draws, a Bernoulli mean must"), (1.001, "NaN")])
def test_drawn_arms_that_break_their_rules_are_never_averaged(top, cause):
    prior = Prior(lambda key: klx.arms.Bernoulli(top * jax.random.uniform(key, (2,))))
    with pytest.raises(klx.InputError, match=cause):
        klx.simulate(klx.policies.ucb(), prior, KEY, 2, 8000)


@pytest.mark.parametrize(
    "prior",
    [
        BetaPrior(2, a=1e7, b=1),
        GaussianPrior(2, mean=1e6),
        GaussianPrior(2, spread=1e5),
        Prior(exponential_means, scale=1e6),
    ],
)
def test_float32_is_refused_where_it_would_play_another_prior(prior):
    with pytest.raises(klx.PrecisionError):
        check_precision(klx.policies.ucb(), prior, 10_000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: BetaPrior(3, a=0), "a shape must be between"),
        (lambda: BetaPrior(3, b=[1, 2]), "one for each of the 3 arms"),
        (lambda: BetaPrior(2.5), "whole number"),
        (lambda: GaussianPrior(spread=-1), "the spread must be positive"),
        (lambda: GaussianPrior(mean=math.nan), "mean must be finite"),
        (lambda: Prior([0.5, 0.4]), "a function from a key to arms"),
        (lambda: Prior(lambda key: jax.random.uniform(key, (2,))), "must return arms"),
        (lambda: Prior(lambda key: BetaPrior()), "not a BetaPrior"),
    ],
)
def test_bad_priors_are_refused(make, cause):
    with pytest.raises(klx.InputError, match=cause):
        make()


def test_unknown_variances_have_a_higher_lower_bound():
    """The least divergence to a better normal law, of any variance, is found by search."""
    means, variances = [1.0, 0.5, -2.0], [9.0, 0.25, 4.0]

    def least_divergence(gap, variance):
        def kl(log_ratio):
            return (log_ratio + (1 + gap**2 / variance) * math.exp(-log_ratio) - 1) / 2

        return minimize_scalar(kl).fun

    name, constant, _ = named_bound(klx.arms.GaussianUnknownVariance(means, variances))
    assert name == "Burnetas-Katehakis"
    assert_allclose(constant, 0.5 / least_divergence(0.5, 0.25) + 3 / least_divergence(3, 4))
    name, known, _ = named_bound(klx.arms.Gaussian(means, variances))
    assert name == "Lai-Robbins"
    assert_allclose(known, 2 * 0.25 / 0.5 + 2 * 4 / 3)
    assert named_bound(GaussianPrior()) is None


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda: klx.arms.Prior(lambda key: klx.arms.Bernoulli(np.linspace(0, 1, 3))),
            "not use its key",
        ),
        (
            lambda: klx.arms.Prior(lambda key, k: jax.random.uniform(key, (k,)), k=3),
            "cannot set a shape",
        ),
        (lambda: klx.arms.BetaPrior([2.0, 8.0]), "number of arms, which comes first"),
    ],
)
def test_a_newcomers_slips_are_named(call, cause):
    with pytest.raises(klx.InputError, match=cause):
        call()
