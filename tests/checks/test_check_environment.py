"""`check_environment` passes sound environments, and names what is wrong with the others."""

import dataclasses
import itertools

import jax.numpy as jnp
import pytest
from cases import slow

import klx
from klx.environments import Batched, Cascade, Changing, Delayed, Environment, Feedback

TWO, TRACES = klx.arms.Bernoulli([0.9, 0.6]), itertools.count()
pytestmark = pytest.mark.usefixtures("unoptimised")


@klx.pytree
class Altered(Environment):
    """Applies a function to each of the world, the feedback and the account."""

    world: object = klx.static(default=lambda x: x)
    feedback: object = klx.static(default=lambda x: x)
    counts: object = klx.static(default=lambda x: x)

    def step(self, world, arm, streams):
        world, feedback = super().step(world, arm, streams)
        return self.world(world), self.feedback(feedback)

    def account(self, world):
        return self.counts(super().account(world))


@pytest.mark.slow
def test_a_sound_environment_passes():
    klx.check_environment(Altered(Batched(Delayed(Cascade(TWO, 2), 3), 4)), 20)


@pytest.mark.slow
def test_random_delays_and_changing_priors_pass():
    klx.check_environment(Delayed(Changing([klx.arms.BernoulliPrior(3)] * 2), mean_delay=2))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"world": lambda x: x._replace(pulls=x.pulls * 1.0)}, "changed the world"),
        ({"feedback": tuple}, "then a Feedback"),
        ({"feedback": lambda x: x._replace(reward=jnp.ones((2, 2)))}, "vectors of one length"),
        ({"feedback": lambda x: x._replace(arm=x.reward)}, "must be an integer"),
        ({"arms": Batched(TWO, 2), "feedback": lambda x: Feedback(*x)}, "loses the batches"),
        ({"feedback": lambda x: x._replace(reward=2 * x.reward)}, "outside support"),
        slow({"feedback": lambda x: x._replace(arm=x.arm + 1)}, "does not exist"),
        slow(
            {"feedback": lambda x: x._replace(reward=x.reward / (1 + next(TRACES)))}, "another run"
        ),
        slow({"counts": lambda x: x._replace(pulls=x.pulls[::-1])}, "pulls are not those"),
        slow({"counts": lambda x: x._replace(regret=x.regret + 1)}, "must be 0"),
        slow({"counts": lambda x: x._replace(regret=-x.regret)}, "regret falls"),
        slow({"counts": lambda x: x._replace(regret=2 * x.regret)}, "largest_gap"),
    ],
)
def test_a_broken_contract_is_named(changes, complaint):
    with pytest.raises(AssertionError, match=complaint):
        klx.check_environment(dataclasses.replace(Altered(TWO), **changes), 20)


def test_what_is_no_environment_is_refused():
    with pytest.raises(klx.InputError, match="no klx"):
        klx.check_environment(TWO)
