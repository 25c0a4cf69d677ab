"""An environment from outside klx: each reward is told one round late."""

import jax
import jax.numpy as jnp

import klx
from klx.environments import Environment, Feedback


@klx.pytree
class OneRoundLate(Environment):
    def reset(self, streams):
        nothing = Feedback(jnp.int32(0), jnp.zeros(()), jnp.array(False))
        return super().reset(streams), nothing

    def step(self, world, arm, streams):
        inner, waiting = world
        inner, fresh = super().step(inner, arm, streams)
        return (inner, fresh), waiting

    def account(self, world):
        return super().account(world[0])


def test_a_greedy_policy_that_hears_late():
    greedy, key = klx.policies.index(lambda mean: mean), jax.random.key(0)
    late = OneRoundLate(klx.arms.Bernoulli([0.7, 0.0]))
    # The third pull is of the second arm, of which it has not heard. After a failure of the first
    # arm the means tie, and a coin decides: the fourth pull is of the second with chance 0.3 / 2.
    out = klx.simulate(greedy, late, key, horizon=4, runs=100_000, at=[3])
    assert (out.pulls[:, 0] == jnp.array([1, 2])).all()
    assert abs(out.mean_regret[-1] - 0.7 * (2 + 0.3 / 2)) < 4 * out.stderr[-1] < 0.004
