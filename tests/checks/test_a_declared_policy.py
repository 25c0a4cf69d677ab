"""A policy from outside klx gets the one-solve path by declaring what it offers."""

import jax
import jax.numpy as jnp

import klx

BERNOULLI, ASKED = klx.families.Bernoulli(), []


@klx.pytree
class RootLog(klx.policies.IndexPolicy):
    def indices(self, state):
        ASKED.append(type(self))
        return BERNOULLI.upper(state.mean, jnp.sqrt(jnp.log(state.t)) / state.n)


@klx.pytree
class FastRootLog(RootLog):
    def kl_index(self):
        return klx.formula("sqrt(log(t))"), BERNOULLI


def test_the_declared_policy_plays_the_same_runs_without_being_asked():
    problem = klx.arms.Bernoulli([0.6, 0.5, 0.3]), jax.random.key(0), 200, 2000
    slow, fast = (klx.simulate(policy, *problem) for policy in (RootLog(), FastRootLog()))
    assert set(ASKED) == {RootLog}
    assert (slow.pulls == fast.pulls).all(axis=(1, 2)).mean() >= 0.999
    klx.check_policy(FastRootLog())
