"""The mean that counts unlucky runs, against exact recursions and published true values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import first_passage, slow
from scipy import stats

import klx
from klx.arms import Bernoulli, BetaPrior, Discrete, Exponential, Gaussian, Poisson
from klx.environments import Batched, Changing, Delayed, Environment, MultiplePlays
from klx.policies import kl_ucb
from klx.unlucky.estimate import Parts, stages
from klx.unlucky.runs import FIRST_UNLUCKY, can_be_unlucky, luck_of
from klx.unlucky.tilts import Grid

KEY = jax.random.key(0)


def with_c(c):
    return kl_ucb(klx.formula("c * log(t)", c=c))


def assert_errors_hold(truth, policy, arms, horizon):
    keys = map(jax.random.key, range(30))
    found = [klx.mean_regret(policy, arms, key, horizon, 512, at=[]) for key in keys]
    means, errors = np.array([(x.mean_regret[-1], x.stderr[-1]) for x in found]).T
    assert abs(means.mean() - truth) < 4 * np.sqrt((errors**2).mean() / len(found))
    assert (abs(means - truth) < 2 * errors).sum() >= 25


@pytest.mark.parametrize(
    ("arms", "horizon", "constants"),
    [
        (Bernoulli([0.99, 0.3]), 200, (0.2, 1.0)),
        slow(BetaPrior(2, a=2, b=1), 60, (0.1, 1.0)),
        slow(Delayed(Bernoulli([0.95, 0.4]), 2), 30, (0.1, 1.0)),
    ],
)
def test_it_agrees_with_exact(arms, horizon, constants):
    for c in constants:
        truth = klx.exact(with_c(c), arms, horizon).mean_regret[-1]
        assert_errors_hold(truth, with_c(c), arms, horizon)


@pytest.mark.slow
def test_pulls_agree_with_the_regret_and_plain_runs_are_those_of_simulate():
    problem = with_c(0.2), Bernoulli([0.99, 0.3]), KEY, 200, 512, []
    found = klx.mean_regret(*problem)
    assert found.mean_pulls.sum(1) == pytest.approx(found.times)
    assert 0.69 * found.mean_pulls[:, 1] == pytest.approx(found.mean_regret, rel=1e-5)
    assert found.plain_regret == pytest.approx(np.array(klx.simulate(*problem).mean_regret), 1e-5)


@pytest.mark.slow
def test_a_starved_best_arm_is_counted_and_named():
    policy, horizon = kl_ucb("0.45 * log+(T / (K * n))"), 10**7
    found = klx.mean_regret(policy, Bernoulli([0.9, 0.8]), KEY, horizon, runs=512, at=[])
    chance = first_passage(0.45, 0.9, 0.8, horizon)
    truth = chance * 0.1 * horizon + 10.7
    assert truth == pytest.approx(120.7, abs=1)
    assert abs(found.mean_regret[-1] - truth) < 3 * found.stderr[-1] < 0.3 * truth
    assert found.rare_chance == pytest.approx(chance, rel=0.25)
    assert found.rare_share == pytest.approx(0.91, abs=0.03)
    assert "of this regret comes from 1 run in" in repr(found)


@pytest.mark.parametrize(
    "arms",
    [
        Bernoulli([0.6, 0.6, 0.6, 0.2]),
        slow(Bernoulli([0.9] + [0.5, 0.01, 0] * 7)),
        slow(Gaussian([1e3, 999, 0], variance=[1, 4, 1])),
        slow(Bernoulli([0.5, 0])),
        slow(Bernoulli([1, 0.5])),
        slow(Poisson([3, 1])),
        slow(Exponential([10, 1])),
        slow(Exponential([5, 1], clip=10)),
        slow(Discrete([1, 2, 9], [[0.1, 0.5, 0.4], [0.6, 0.3, 0.1]])),
        slow(BetaPrior(3, a=2, b=2)),
        slow(MultiplePlays(Bernoulli([0.9, 0.8, 0.8, 0.3]), 2)),
    ],
)
@pytest.mark.slow
def test_unlucky_runs_weigh_as_much_as_the_plain_runs_that_are_left_out(arms):
    runs = 20_000
    run_ids = np.r_[np.arange(runs), FIRST_UNLUCKY + np.arange(runs)].astype(np.int32)
    luck = jax.jit(luck_of)(arms, None, run_ids, KEY, Grid.of_rounds(1000))
    kept, weights = np.split(np.asarray(luck.weights[:, 0], float), 2)
    left_out, stood_for = klx.Estimate.of(1 - kept), klx.Estimate.of(weights)
    assert set(kept) == {0, 1} and not luck.length[:runs].any()
    assert left_out.mean > 10 * left_out.stderr
    assert abs(left_out.mean - stood_for.mean) < 4 * left_out.minus(stood_for).stderr


@pytest.mark.slow
def test_tied_best_arms_are_unlucky_together():
    """With g = 0 an arm whose first reward is 0 is left for good, and no other start is."""
    arms = Discrete([0, 0.01, 1], [[0.01, 0, 0.99]] * 3 + [[0, 1, 0]])
    found = klx.mean_regret(kl_ucb("0"), arms, KEY, 20_000, runs=512, at=[])
    truth = 0.98 * (1 + 1e-6 * (20_000 - 4))
    assert abs(found.mean_regret[-1] - truth) < 3 * found.stderr[-1] < 0.2 * (truth - 0.98)


@klx.pytree
class OwnDraw(klx.arms.Arms):
    means: jax.Array
    support, reward_law = (0.0, 1.0), "bernoulli"

    def draw(self, arm, key):
        return (jax.random.uniform(key) > 1 - self.means[arm]).astype(float)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "spreads", "pulls"),
    [([1, 0], [1, 1], 22), ([1, 0.5, 0.5, 0.5, 0], [0.3] * 4 + [1.3], 20), ([1] + [0] * 9, 1, 30)],
)
def test_a_policy_that_commits_errs_when_any_arm_meets_the_best(means, spreads, pulls):
    scores, gaps = np.linspace(-3, 3, 6001)[:, None], 1 - np.array(means)
    law = stats.norm(means, np.divide(spreads, pulls**0.5))
    others = np.exp(law.logcdf(scores).sum(1, keepdims=True) - law.logcdf(scores))
    chances = 0.001 * (law.pdf(scores) * others).sum(0)
    truth = pulls * gaps.sum() + (3000 - pulls * len(means)) * chances @ gaps
    policy = klx.policies.index(f"mean + 100 * (n < {pulls}) + 50 * (n > {pulls})")
    assert_errors_hold(truth, policy, Gaussian(means, variance=np.square(spreads)), 3000)


@pytest.mark.slow
def test_weights_are_those_of_the_rewards_that_a_users_arms_draw():
    truth = klx.exact(with_c(0.2), Bernoulli([0.99, 0.3]), 200).mean_regret[-1]
    assert_errors_hold(truth, with_c(0.2), OwnDraw(jnp.array([0.99, 0.3])), 200)


@klx.pytree
class Untilted(klx.arms.Arms):
    means: jax.Array
    support = (0.0, 1.0)

    def draw(self, arm, key):
        return self.means[arm] * jax.random.uniform(key, minval=0.9, maxval=1.1)


@klx.pytree
class Halved(Environment):
    def step(self, world, arm, streams):
        world, feedback = super().step(world, arm, streams)
        return world, feedback._replace(
            reward=streams.reward(Bernoulli(self.arms.means / 2), arm, 0)
        )


def test_only_arms_that_offer_a_tilt_and_pay_every_reward_can_be_unlucky():
    two = Bernoulli([0.9, 0.5])
    served = two, BetaPrior(2), Batched(Delayed(BetaPrior(2), 3), 5), MultiplePlays(two, 1)
    others = Untilted(jnp.array([0.9, 0.5])), Changing([two, two]), Halved(two)
    assert all(map(can_be_unlucky, served)) and not any(map(can_be_unlucky, others))


def test_arms_with_no_tilt_get_the_plain_mean_and_say_so():
    found = klx.mean_regret(klx.policies.ucb(), Untilted(jnp.array([0.9, 0.5])), KEY, 20, 32, [])
    assert found.mean_regret == pytest.approx(found.plain_regret) and not found.unlucky_runs
    assert "plain runs only" in repr(found)


@pytest.mark.parametrize("runs", [1, 500, 513, 2000, 10**8])
def test_the_stages_end_at_powers_of_two(runs):
    stops = [stage.stop for stage in stages(runs, 32)]
    assert [stage.start for stage in stages(runs, 32)] == [0, *stops[:-1]]
    assert all(stop.bit_count() == 1 for stop in stops) and stops[-1] < 2**30
    assert runs / 16 <= stops[0] <= max(32, runs / 8) and 2 * runs <= stops[-1]


@pytest.mark.parametrize(("disasters", "goes_on"), [(10, True), (100, False)])
def test_unlucky_runs_go_past_their_limit_only_while_few_of_them_hold_the_error(disasters, goes_on):
    values = np.r_[np.zeros(256), 1000.0 * (np.arange(512) < disasters)]
    weights = np.repeat([[1, 0], [0.01, 0]], [256, 512], 0)
    parts = Parts.of(values, weights, 256)
    assert parts.need_more(256, 512) == parts.is_fragile(8192) == goes_on
