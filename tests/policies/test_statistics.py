"""Variances keep their digits, and each arm may have its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx import arms, families, policies
from klx.policies import Statistics

KEY = jax.random.key(0)


@pytest.mark.parametrize("runs", [2, 64])
@pytest.mark.slow
def test_each_arm_has_its_own_variance(runs, unoptimised):
    problem, variances = arms.Gaussian([1, 0], [9, 1]), jnp.array([9.0, 1.0])

    @klx.pytree
    class ByHand(policies.IndexPolicy):
        def indices(self, state):
            return state.mean + jnp.sqrt(2 * variances * jnp.log(state.t) / state.n)

    assert problem.family.variance.tolist() == [9, 1]
    policy = policies.kl_ucb(family=families.Gaussian([9, 1]))
    played, truth = (klx.simulate(x, problem, KEY, 60, runs).pulls for x in (policy, ByHand()))
    assert_array_equal(played, truth)


@pytest.mark.parametrize(
    "make", [policies.kl_ucb, policies.imed, policies.thompson, policies.ada_ucb]
)
def test_a_family_with_numbers_for_other_arms_is_refused(make):
    with pytest.raises(klx.InputError, match="one for each of the 2"):
        klx.simulate(make(family=families.Gaussian([1, 2, 3])), arms.Gaussian([0, 1]), KEY, 10)


def after(steps, arms=2):
    state = Statistics.empty(arms, 100)
    for arm, reward in steps:
        state = state.add(arm, reward)
    return state


def test_an_arms_variance_does_not_depend_on_the_others():
    state = after([(0, 0.7), (1, 1000.1), (1, 1000.2), (1, 1000.3)])
    assert state.variance[1] == pytest.approx(0.02 / 3, rel=1e-3)


@pytest.mark.slow
def test_variances_at_any_offset_and_scale():
    random = np.random.default_rng(0)
    for _ in range(20):
        scale, offset = 10.0 ** random.uniform(-12, 12, 2), 10.0 ** random.uniform(0, 4, 2)
        rewards = (scale * (offset + random.normal(size=(30, 2)))).astype(np.float32)
        state = after((arm, row[arm]) for row in rewards for arm in (0, 1))
        assert_allclose(state.variance, rewards.astype(float).var(axis=0), rtol=1e-3)


def test_the_same_rewards_in_another_order_tie():
    for rewards in ([0, 1, 1, 0, 1, 1, 1], [3, 0, 7, 2, 2, 11, 5]):
        state = after([*((0, x) for x in rewards), *((1, x) for x in rewards[::-1])])
        assert state.variance[0] == state.variance[1]
