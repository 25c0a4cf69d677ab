"""A user's class plays what it overrides, or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klx
from klx import arms, families, policies
from klx.policies import Statistics

KEY = jax.random.key(0)


KLUCB = type(policies.kl_ucb())


@klx.pytree
class Contrary(KLUCB):
    def indices(self, state):
        return -super().indices(state)


@pytest.mark.slow
def test_a_subclass_plays_its_own_indices(unoptimised):
    certain = arms.Bernoulli([1, 0])
    assert klx.exact(Contrary(None, None), certain, 12).mean_pulls[-1].tolist() == [1, 11]
    out = klx.simulate(Contrary(None, None), certain, KEY, 12, 2)
    assert out.mean_pulls[-1].tolist() == [1, 11]


@klx.pytree
class Quadratic(families.Bernoulli):
    def kl(self, p, q):
        return 2 * (p - q) ** 2


def test_imed_uses_the_kl_of_a_subclass():
    state = Statistics.of_coins([90, 10], [81, 8], 1000)
    assert_allclose(
        -policies.imed(Quadratic()).indices(state), [np.log(90), 0.2 + np.log(10)], 1e-5
    )


@pytest.mark.parametrize(
    "policy",
    [policies.thompson(), policies.imed(), policies.discounted(policies.ucb(), 0.5)],
    ids=["thompson", "imed", "discounted"],
)
def test_a_class_with_shortcuts_is_final(policy):
    with pytest.raises(TypeError, match="is final"):
        type("Mine", (type(policy),), {})


@klx.pytree
class FirstArm(KLUCB):
    def select(self, state, key):
        return jnp.int32(0)


def test_what_rests_on_select_goes_with_it():
    policy, state = FirstArm(None, None), Statistics.of_coins([90, 10], [45, 8], 1000)
    with pytest.raises(klx.InputError, match="its own choice_chances"):
        policy.choice_chances(state)
    with pytest.raises(klx.InputError, match="its own select_several"):
        policy.select_several(state, KEY, 2)
    assert policies.rescaled(policy, 0, 2).choice_chances is None


@pytest.mark.parametrize("method", ["init", "update", "at_round"])
def test_forgetting_refuses_to_replace_an_override(method):
    policy = type("Mine", (KLUCB,), {method: lambda *_: None})(None, None)
    with pytest.raises(klx.InputError, match=f"replace its {method}"):
        policies.sliding_window(policy, 5)


@pytest.mark.parametrize("base", [policies.Policy, object])
def test_a_field_may_have_the_name_of_a_hook(base, unoptimised):
    @klx.pytree
    class Switch(base):
        at_round: int
        check: float

        def init(self, arms, horizon):
            return jnp.int32(0)

        def select(self, t, key):
            return jnp.int32(t >= self.at_round)

        def update(self, t, arm, reward):
            return t + 1

    late = klx.environments.Delayed(arms.Bernoulli([1, 0]), 0)
    assert klx.simulate(Switch(3, 0.5), late, KEY, 12, 2).mean_pulls[-1].tolist() == [3, 9]


def test_rescaled_rewards_are_not_taken_for_zeros_and_ones():
    policy = policies.rescaled(policies.empirical_kl_ucb(), -1, 10)
    played = policy.suited_to(arms.Bernoulli([0.9, 0.5]))
    assert type(played.policy) is type(policy.policy)


@pytest.mark.parametrize(
    "policy",
    [
        policies.rescaled(policies.ucb(), 0, 10),
        policies.thompson(),
        policies.sliding_window(policies.ucb(), 3),
    ],
    ids=["rescaled", "thompson", "window"],
)
def test_chances_alone_do_not_let_exact_play_another_policy(policy):
    with pytest.raises(klx.InputError):
        klx.exact(policy, arms.Bernoulli([0.9, 0.5]), 6)
