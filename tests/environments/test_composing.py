"""Any environment wraps any other: against a plain NumPy model of when each reward is seen."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import klx
from klx.arms import Bernoulli
from klx.engines.block import Block
from klx.engines.loop import play_round, start_runs
from klx.engines.problem import make_problem
from klx.environments import Batched, Changing, Delayed, Environment, Feedback, MultiplePlays

KEY, TWO, THREE = jax.random.key(0), Bernoulli([0.9, 0.6]), Bernoulli([0.9, 0.6, 0.3])
UCB, ROUNDS = klx.policies.ucb(), 24
pytestmark = pytest.mark.usefixtures("unoptimised")


@klx.pytree
class PassedOn(Environment):
    def reset(self, streams):
        return self.arms.reset(streams)

    def step(self, world, arm, streams):
        return self.arms.step(world, arm, streams)

    def account(self, world):
        return self.arms.account(world)


@klx.pytree
class OneRoundLate(Environment):
    def reset(self, streams):
        return super().reset(streams), self.no_feedback(streams)

    def step(self, world, arm, streams):
        inner, fresh = super().step(world[0], arm, streams)
        return (inner, fresh), world[1]

    def account(self, world):
        return super().account(world[0])


@klx.pytree
class Swapped(Environment):
    def arms_at(self, t):
        return Bernoulli(jnp.where(t < 500, self.arms.means, self.arms.means[::-1]))


@klx.pytree
class Seen(klx.Recorder):
    """Keeps the number of rewards from which the policy made its last choice."""

    def start(self, round):
        return jnp.int32(0)

    def add(self, record, round):
        return round.state.pulls.sum(dtype=jnp.int32)

    def read(self, record, account):
        return record


def delay(rounds):
    return lambda t: t + rounds


def batch(size):
    return lambda t: -(-t // size) * size


@pytest.mark.parametrize(
    ("environment", "stages"),
    [
        (Delayed(Batched(TWO, 4), 3), [batch(4), delay(3)]),
        (Batched(PassedOn(Batched(TWO, 3)), 5), [batch(3), batch(5)]),
        slow(Batched(Delayed(Batched(TWO, 3), 1), 4), [batch(3), delay(1), batch(4)]),
        slow(OneRoundLate(MultiplePlays(Batched(THREE, 4), 2)), [batch(4), delay(1)]),
        slow(MultiplePlays(Batched(Delayed(THREE, 2), 3), 2), [delay(2), batch(3)]),
    ],
)
@pytest.mark.slow
def test_a_reward_is_seen_once_it_has_passed_every_layer(environment, stages):
    arrivals = np.arange(1, ROUNDS + 1)
    for stage in stages:
        arrivals = stage(arrivals)
    kept = klx.record(Seen(), UCB, environment, KEY, ROUNDS, 2, at=range(1, ROUNDS))
    seen = (arrivals[:, None] <= np.arange(ROUNDS)).sum(0)
    assert_array_equal(kept.values[0], environment.width * seen)


@klx.pytree
class Heard(klx.Recorder):
    """Counts the rewards that have arrived."""

    def start(self, round):
        return jnp.zeros(())

    def add(self, record, round):
        return record + round.feedback.arrived.sum()

    def read(self, record, account):
        return record


@pytest.mark.parametrize(
    ("environment", "layers"),
    [
        (Delayed(TWO, mean_delay=3), 1),
        slow(Delayed(MultiplePlays(THREE, 2), mean_delay=3), 1),
        slow(Delayed(Delayed(TWO, mean_delay=3), mean_delay=3), 2),
    ],
)
@pytest.mark.slow
def test_random_delays_have_their_law(environment, layers):
    kept = klx.record(Heard(), UCB, environment, KEY, 12, 4096, at=[1, 2, 5])
    arrived = stats.nbinom(layers, 0.25).cdf(np.arange(12))
    truth = environment.width * np.cumsum(arrived)[np.asarray(kept.times) - 1]
    mean, stderr = klx.Estimate.of(kept.values)
    assert (abs(mean - truth) < 4 * stderr).all()


@pytest.mark.parametrize(
    ("own", "built_in", "regret"),
    [
        (PassedOn(Batched(TWO, 200)), Batched(TWO, 200), 30.02),
        slow(Swapped(TWO), Changing([TWO, Bernoulli([0.6, 0.9])], [500]), 24.06),
    ],
)
@pytest.mark.slow
def test_a_users_environment_plays_as_the_built_in_one(own, built_in, regret):
    found, truth = (
        klx.simulate(klx.policies.kl_ucb(), x, KEY, 1000, 512, []) for x in (own, built_in)
    )
    assert_array_equal(found.pulls, truth.pulls)
    assert_allclose(found.regret, truth.regret, 1e-6)
    assert abs(found.mean_regret[-1] - regret) < 4 * found.stderr[-1] < 0.2 * regret


@klx.pytree
class Lossy(Environment):
    def step(self, world, arm, streams):
        world, feedback = super().step(world, arm, streams)
        is_kept = jax.random.bernoulli(streams.for_environment(streams.t))
        return world, feedback._replace(arrived=feedback.arrived & is_kept)


@pytest.mark.slow
def test_the_draws_of_two_layers_are_independent():
    kept = klx.record(Heard(), UCB, Lossy(Delayed(Lossy(TWO), 0)), KEY, 12, 4096, at=[])
    mean, stderr = klx.Estimate.of(kept.values[:, -1])
    assert abs(mean - 12 / 4) < 4 * stderr


def test_a_wrapper_passes_on_all_that_its_environment_says():
    inner = MultiplePlays(Changing([THREE, Bernoulli([0.1, 0.6, 0.9])]), 2)
    outer = PassedOn(inner)
    assert (outer.width, outer.largest_gap, len(outer)) == (2, inner.largest_gap, 3)
    assert outer.until(10).arms_at(5).means[0] == pytest.approx(0.1)


@klx.pytree
class Rebuilt(Environment):
    def step(self, world, arm, streams):
        world, feedback = super().step(world, arm, streams)
        return world, Feedback(*feedback)


@pytest.mark.parametrize(
    ("policy", "environment", "cause"),
    [
        (UCB, Rebuilt(Batched(TWO, 2)), "loses the batches"),
        (UCB, PassedOn(Swapped(Delayed(TWO, 1))), "put Delayed outside"),
        (UCB, Delayed(Delayed(TWO, mean_delay=500), mean_delay=500), "cost too much"),
        (klx.policies.dmed(), PassedOn(Batched(TWO, 2)), "these come late"),
    ],
)
def test_what_would_be_played_wrongly_is_refused(policy, environment, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.simulate(policy, environment, KEY, 10, 2)


@pytest.mark.slow
def test_each_lane_may_have_its_own_clock():
    @jax.jit
    def pulls(starts):
        block = Block.of(make_problem(UCB, Batched(Delayed(TWO, 2), 3), KEY, 20, 4, []))

        def one_round(now, step):
            runs, t = now
            goes = (step >= starts) & (t < 20)
            after = play_round(block, runs, t)[0]
            return (jax.tree.map(lambda x, y: jnp.where(goes, x, y), after, runs), t + goes), None

        (runs, _), _ = jax.lax.scan(one_round, (start_runs(block), 0 * starts), jnp.arange(30))
        return runs.world[0].pulls.T

    truth = klx.simulate(UCB, Batched(Delayed(TWO, 2), 3), KEY, 20, 4, []).pulls[:, -1]
    assert_array_equal(pulls(jnp.array([0, 1, 5, 7], jnp.int32)), truth)


@pytest.mark.slow
def test_batches_hold_back_a_window_as_they_do_any_state():
    windowed = klx.policies.sliding_window(UCB, 500)
    found, truth = (klx.simulate(x, Batched(TWO, 7), KEY, 60, 64, []) for x in (windowed, UCB))
    assert_array_equal(found.pulls, truth.pulls)
