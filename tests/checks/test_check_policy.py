"""A new g, a new family and a new policy, each written as a user would, outside the package."""

import math

import jax
import jax.numpy as jnp
import pytest
from cases import slow

import klx
from klx import policies

KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("unoptimised")


@klx.pytree
class Rayleigh(klx.families.Family):
    mean_range = (0.0, math.inf)

    def kl(self, p, q):
        return (p / q) ** 2 - 1 - 2 * jnp.log(p / q)


@klx.pytree
class EpsilonGreedy(policies.Policy):
    epsilon: float = 0.1

    def init(self, arms, horizon):
        return jnp.ones(arms), jnp.ones(arms)

    def select(self, state, key):
        coin, tie = jax.random.split(key)
        explore = jax.random.uniform(coin) < self.epsilon
        return policies.fair_argmax(jnp.where(explore, 0, state[1] / state[0]), tie)

    def update(self, state, arm, reward):
        return state[0].at[arm].add(1), state[1].at[arm].add(reward)


@pytest.mark.slow
def test_a_new_g():
    klx.check_policy(policies.kl_ucb(lambda t, n: jnp.sqrt(t / n)))


@pytest.mark.slow
def test_a_new_family():
    klx.check_policy(policies.kl_ucb(family=Rayleigh()), klx.arms.Exponential([1, 2]))


@pytest.mark.slow
def test_a_family_from_its_log_partition():
    klx.check_policy(policies.kl_ucb(family=klx.families.LogPartition(jax.nn.softplus)))


def test_a_new_policy():
    klx.check_policy(EpsilonGreedy())


@klx.pytree
class TiesByPosition(EpsilonGreedy):
    def select(self, state, key):
        return jnp.argmax(state[1] / state[0])


@klx.pytree
class GrowingState(EpsilonGreedy):
    def update(self, state, arm, reward):
        return state[0], jnp.append(state[1], reward)


@klx.pytree
class FloatArm(EpsilonGreedy):
    def select(self, state, key):
        return state[0][0]


@klx.pytree
class WrongBounds(klx.families.Bernoulli):
    def upper(self, mean, radius):
        return mean + jnp.sqrt(radius / 2) / 2


@klx.pytree
class Boastful(policies.IndexPolicy):
    def indices(self, state):
        return state.mean

    def choice_chances(self, state):
        return jnp.ones(state.arms) / state.arms


@klx.pytree
class NoCoin(Rayleigh):
    two_outcomes = True


@klx.pytree
class Calm(Rayleigh):
    variance_bound = 0.01


@klx.pytree
class FlatSeries(klx.families.Gaussian):
    def score_series(self, total, n, g, order):
        score, *terms = super().score_series(total, n, g, order)
        return score, *(0.9 * term for term in terms)


@klx.pytree
class Unshifted(Rayleigh):
    shifted_upper = True


@klx.pytree
class Misread(klx.families.Gaussian):
    def upper_at_score(self, score):
        return 1.1 * super().upper_at_score(score)


@klx.pytree
class Wavy:
    def __call__(self, t, n):
        return 2 + jnp.sin(t)

    def value_range(self, t, n, T, K):
        return self(t[0], n[0]), self(t[1], n[1])


@klx.pytree
class NotPoisson(klx.arms.Bernoulli):
    reward_law = "poisson"


@klx.pytree
class Stingy(klx.arms.Bernoulli):
    def draw(self, arm, key):
        return 0.9 * super().draw(arm, key)


@pytest.mark.parametrize(("kind", "complaint"), [(NotPoisson, "reward_law"), (Stingy, "means")])
def test_the_check_catches_arms(kind, complaint):
    with pytest.raises(AssertionError, match=complaint):
        klx.check_policy(policies.kl_ucb(), kind([0.9, 0.5]))


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        (TiesByPosition(), "fair_argmax"),
        (GrowingState(), "changed the state"),
        (FloatArm(), "one integer"),
        (policies.kl_ucb(family=WrongBounds()), "not the radius"),
        slow(Boastful(), "choice_chances"),
        (policies.kl_ucb(family=NoCoin()), "two_outcomes"),
        (policies.kl_ucb(family=Calm()), "variance_bound"),
        (policies.kl_ucb(family=FlatSeries(0.25)), "Taylor series"),
        (policies.kl_ucb(family=Unshifted()), "shifted_upper"),
        (policies.kl_ucb(family=Misread(0.25)), "upper_at_score"),
        (policies.kl_ucb(Wavy()), "value_range"),
    ],
)
def test_the_check_catches(policy, complaint):
    with pytest.raises(AssertionError, match=complaint):
        klx.check_policy(policy)


def index_after(policy, rewards, t, horizon=1000):
    """The first arm's index, once it has paid these rewards and t rounds have been played."""
    state, update = policy.init(2, horizon), jax.jit(policy.update)
    for played in range(t):
        state = update(state, *((0, rewards[played]) if played < len(rewards) else (1, 0.0)))
    return float(policy.indices(state)[0])


@pytest.mark.parametrize(
    ("policy", "rewards", "expected"),
    [
        (policies.kl_ucb(), [0.1] * 10, 0.553917396637721),
        (policies.kl_ucb(), [0.0, 1.0] * 5, 0.887908761645861),
        (policies.ucb(), [0.0, 1.0] * 5, 0.979852591218808),
        (policies.ucb1(), [0.0, 1.0] * 5, 1.459705182437616),
        (policies.moss(), [0.0, 1.0] * 5, 0.5 + math.sqrt(math.log(50) / 10)),
        (policies.index(lambda variance, T, K: variance + T / K), [1e8, 1e8 + 2], 501),
    ],
)
def test_indices_on_live_data(policy, rewards, expected, float64):
    assert index_after(policy, rewards, t=100) == pytest.approx(expected, rel=1e-13)


@pytest.mark.slow
def test_a_subclass_of_a_family_plays_its_own_bounds():
    state = policies.Statistics.of_coins([10, 40], [5, 24], 100)
    assert policies.kl_ucb().select(state, KEY) == 0
    timid = policies.kl_ucb(klx.formula("log(t) / 3"), WrongBounds())
    assert timid.select(state, KEY) == timid.indices(state).argmax() == 1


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


@pytest.mark.slow
def test_the_declared_policy_plays_the_same_runs_without_being_asked():
    problem = klx.arms.Bernoulli([0.6, 0.5, 0.3]), jax.random.key(0), 200, 2000
    slow, fast = (klx.simulate(policy, *problem) for policy in (RootLog(), FastRootLog()))
    assert set(ASKED) == {RootLog}
    assert (slow.pulls == fast.pulls).all(axis=(1, 2)).mean() >= 0.999
    klx.check_policy(FastRootLog())
