"""Environments and recorders: every tool serves them rightly, or refuses them by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx.environments import Environment, Feedback

KEY, TWO = jax.random.key(0), klx.arms.Bernoulli([0.75, 0.5])
POLICY = klx.policies.ucb()
pytestmark = pytest.mark.usefixtures("unoptimised")


@klx.pytree
class Padded(Environment):
    """The true reward, between two that have not arrived."""

    def step(self, world, arm, streams):
        world, (arm, reward, _) = super().step(world, arm, streams)
        return world, Feedback(arm, jnp.array([1, reward, 1]), jnp.array([False, True, False]))


@klx.pytree
class Taxed(Environment):
    tax: float = 1.0

    def account(self, world):
        own = super().account(world)
        return own._replace(regret=own.regret * self.tax)


@pytest.mark.parametrize("arms", [TWO, slow(klx.arms.BernoulliPrior(2))], ids=["fixed", "prior"])
@pytest.mark.slow
def test_feedback_that_has_not_arrived_changes_nothing(arms):
    plain, padded = (klx.simulate(POLICY, x, KEY, 30, 64) for x in (arms, Padded(arms)))
    assert_array_equal(plain.pulls, padded.pulls)
    assert_allclose(plain.regret, padded.regret, rtol=1e-6)
    assert_allclose(plain.realised_regret, padded.realised_regret, atol=1e-5)
    first, second = (klx.trace(POLICY, x, KEY, 30, run=5) for x in (arms, Padded(arms)))
    assert_array_equal(first.reward, second.reward)
    assert_array_equal(second.pulls[-1], plain.pulls[5, -1])


@pytest.mark.slow
def test_a_sweep_varies_an_environment_and_fails_a_regret_that_it_cannot_hold():
    spec = {"arms": lambda tax: Taxed(TWO, tax), "policy": "ucb", "horizon": 30, "runs": 64}
    with pytest.warns(UserWarning, match="no result"):
        result = klx.sweep({**spec, "grid": {"tax": [0.5, 1, -1, 1000]}})
    plain = klx.mean_regret(POLICY, TWO, KEY, 30, 64).mean_regret[-1]
    assert_allclose(result.final_regret[0], [plain / 2, plain, -plain, np.nan], rtol=1e-6)
    assert "largest_gap" in result.problem[0, -1].item()


@pytest.mark.slow
def test_paired_slopes_see_the_environment():
    slopes = [klx.sensitivity.regret_slopes(POLICY, Taxed(TWO, x), KEY, 30, 64) for x in (1, 3)]
    plain, taxed = (float(found.slope.constants["c"]) for found in slopes)
    assert taxed == pytest.approx(3 * plain) and plain != 0


@pytest.mark.parametrize(
    "call",
    [
        lambda world: klx.exact(POLICY, world, 10),
        lambda world: klx.leap(POLICY, world, KEY, 10),
        lambda world: klx.tune(POLICY, world, KEY, 10, method="last-split"),
        lambda world: klx.check_policy(POLICY, world),
        lambda world: klx.sensitivity.worst_case(POLICY, world, KEY, 10),
        lambda world: klx.sensitivity.sensitivity_map(POLICY, world, KEY, 10),
        lambda world: klx.theory.lai_robbins(world),
    ],
)
def test_no_tool_ignores_an_environment(call):
    with pytest.raises(klx.InputError, match="Taxed"):
        call(Taxed(TWO))


def test_what_is_no_recorder_or_no_environment_is_refused():
    class Bare(klx.Recorder):
        pass

    with pytest.raises(klx.InputError, match=r"must be a klx\.Recorder"):
        klx.record(POLICY, POLICY, TWO, KEY, 10)
    with pytest.raises(klx.InputError, match=r"@klx\.pytree"):
        klx.record(Bare(), POLICY, TWO, KEY, 10)
    with pytest.raises(klx.InputError, match="arms must be like"):
        klx.simulate(POLICY, Taxed([0.9, 0.8]), KEY, 10)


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


@pytest.mark.slow
def test_a_greedy_policy_that_hears_late():
    greedy, key = klx.policies.index(lambda mean: mean), jax.random.key(0)
    late = OneRoundLate(klx.arms.Bernoulli([0.7, 0.0]))
    # The third pull is of the second arm, of which it has not heard. After a failure of the first
    # arm the means tie, and a coin decides: the fourth pull is of the second with chance 0.3 / 2.
    out = klx.simulate(greedy, late, key, horizon=4, runs=100_000, at=[3])
    assert (out.pulls[:, 0] == jnp.array([1, 2])).all()
    assert abs(out.mean_regret[-1] - 0.7 * (2 + 0.3 / 2)) < 4 * out.stderr[-1] < 0.004
