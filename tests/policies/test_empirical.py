"""The empirical policies against plain versions that keep every reward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from scipy import optimize

import klx
from klx.policies import empirical as policies

KEY = jax.random.key(0)
VALUES = [0.0, 0.13, 1 / 3, 0.62, 0.9]
ARMS = klx.arms.Discrete(VALUES, [[0.1, 0.1, 0.2, 0.3, 0.3], [0, 0.3, 0.2, 0.5, 0], [0.2] * 5])
T, K = 120, 3


def plain_kinf(rewards, mean):
    def loss(share):
        return -np.mean(np.log1p(-share * (rewards - mean) / (1 - mean)))

    found = optimize.minimize_scalar(loss, bounds=(0, 1), options={"xatol": 1e-10})
    return max(-found.fun, -loss(1), 0)


def plain_upper(rewards, radius):
    def excess(mean):
        return plain_kinf(rewards, mean) - radius

    mean = rewards.mean()
    return optimize.brentq(excess, mean, 1 - 1e-9, xtol=1e-9) if radius else mean


def logp(x):
    return max(np.log(x), 0)


def plain_switch(rewards, g, last):
    n = len(rewards)
    return plain_upper(rewards, g / n) if n <= last else rewards.mean() + np.sqrt(g / (2 * n))


def plain_anytime(x, t, best):
    ratio = t / (K * len(x))
    return plain_switch(x, logp(ratio * (1 + logp(ratio) ** 2)), np.floor((t / K) ** (8 / 9)))


# Each rule is a function of an arm's rewards x, the time, and the best mean so far.
RULES = {
    "empirical_kl_ucb": ({}, lambda x, t, best: plain_upper(x, np.log(t) / len(x))),
    "empirical_kl_ucb_plus": ({}, lambda x, t, best: plain_upper(x, logp(T / K / len(x)) / len(x))),
    "kl_ucb_switch": ({}, lambda x, t, best: plain_switch(x, logp(T / K / len(x)), 2)),
    "kl_ucb_switch_anytime": ({"exponent": 8 / 9}, plain_anytime),
    "empirical_imed": ({}, lambda x, t, best: -len(x) * plain_kinf(x, best) - np.log(len(x))),
}
CASES = [x if x == "empirical_kl_ucb" else slow(x) for x in RULES]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_indices_and_choices_are_those_of_the_definition(name):
    settings, rule = RULES[name]
    rounds = jax.tree.map(np.asarray, klx.trace(getattr(policies, name)(**settings), ARMS, KEY, T))
    assert sorted(rounds.arm[:K]) == [0, 1, 2]
    for t in [*range(K, 16), *range(16, T, 7)]:
        seen = [rounds.reward[:t][rounds.arm[:t] == arm].astype(float) for arm in range(K)]
        indices = np.array([rule(x, t, max(map(np.mean, seen))) for x in seen])
        np.testing.assert_allclose(rounds.indices[t], indices, rtol=3e-6)
        assert indices[rounds.arm[t]] > indices.max() - 1e-5


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_conformance(name):
    klx.check_policy(getattr(policies, name)(), ARMS)


@pytest.mark.parametrize(("c", "means"), [(1, [0.9, 0.8, 0.1]), (40, [0.99, 0.9, 0.5])])
@pytest.mark.slow
def test_on_bernoulli_rewards_it_plays_as_kl_ucb(c, means):
    """With the larger g, every index is within 1e-30 of 1 for a time."""
    arms = klx.arms.Bernoulli(means)
    g = klx.formula("c * log(t)", c=c)
    ours, theirs = (
        np.asarray(klx.simulate(policy, arms, KEY, horizon=400, runs=1000, at=[]).pulls)
        for policy in (policies.empirical_kl_ucb(g, points=2), klx.policies.kl_ucb(g))
    )
    assert (ours == theirs).all(axis=(1, 2)).mean() >= 0.995


def fed(policy, rewards, arms=1, horizon=1000):
    """The state after the arms, in turn, have paid these rewards."""
    steps = jnp.arange(len(rewards)) % arms, jnp.asarray(rewards, float)
    state = policy.init(arms, horizon)
    return jax.lax.scan(lambda state, step: (policy.update(state, *step), None), state, steps)[0]


@pytest.mark.usefixtures("unoptimised")
def test_the_switch_happens():
    policy = policies.kl_ucb_switch()
    assert policy.indices(fed(policy, [0.5] * 200, 2))[0] == pytest.approx(0.589706128899705)
    # (64 / 2)^(1/5) is exactly 2, so two pulls still get the empirical bound.
    for horizon, index in [(64, 1 - 0.5 / 4), (63, 0.5 + np.sqrt(np.log(63 / 4) / 4))]:
        assert policy.indices(fed(policy, [0.5] * 4, 2, horizon))[0] == pytest.approx(index)


@pytest.mark.usefixtures("unoptimised")
def test_the_grid_keeps_each_mean_and_splits_each_reward():
    rng = np.random.default_rng(0)
    rewards = (rng.beta(2, 5, (100_000, 2)) * [1, 1e-9]).astype(np.float32)
    rewards[:2, 0] = 0, 1
    state = fed(policies.empirical_kl_ucb(), rewards.ravel(), arms=2)
    np.testing.assert_allclose(state.mean, rewards.mean(0, float), rtol=1e-6)
    grid = np.linspace(0, 1, 32)
    np.testing.assert_allclose(state.values, grid, rtol=1e-7)
    shares = np.maximum(1 - 31 * abs(rewards[:, 0] - grid[:, None]), 0).mean(1)
    np.testing.assert_allclose(state.p[:, 0], shares, rtol=1e-4, atol=1e-9)


@pytest.mark.usefixtures("unoptimised")
def test_runs_overflow_the_table_each_at_its_own_time():
    policy = policies.empirical_imed(points=3)
    rewards = np.array([[0.1, 0.7, 0.1, 0.2, 0.7], [0.1, 0.7, 0.2, 0.25, 1], [0, 0, 0, 0.3, 0.3]])
    states = jax.vmap(lambda rewards: fed(policy, rewards))(rewards)
    np.testing.assert_allclose(states.values, [[0.1, 0.7, 0.2], [0, 0.5, 1], [0, 0.3, 0]])
    np.testing.assert_allclose(5 * states.p[..., 0], [[2, 2, 1], [1.9, 1.7, 1.4], [3, 2, 0]], 1e-6)


@pytest.mark.usefixtures("unoptimised")
def test_the_grid_raises_the_bound_by_the_variance_that_it_adds():
    rewards = np.random.default_rng(1).beta(2, 5, 2000)
    policy = policies.empirical_kl_ucb(lambda t, n: 2.0)
    index = policy.indices(fed(policy, rewards))[0]
    bonus = klx.empirical.upper(rewards, np.ones(2000), 0.001) - rewards.mean()
    growth = (index - rewards.mean()) / bonus - 1
    assert growth == pytest.approx(1 / 31**2 / 12 / rewards.var(), rel=0.1)


def test_the_table_is_sized_to_the_arms():
    many = klx.arms.Discrete(np.linspace(0, 1, 50) ** 2, np.full((2, 50), 0.02))
    coins = klx.arms.Bernoulli([0.5, 0.4])
    assert policies.empirical_kl_ucb().suited_to(many).points == 50
    assert policies.empirical_kl_ucb(points=8).suited_to(many).points == 8
    assert policies.empirical_imed().suited_to(coins).points == 2
    assert isinstance(policies.empirical_kl_ucb().suited_to(coins).family, klx.families.Bernoulli)


@pytest.mark.parametrize("name", ["empirical_kl_ucb", "kl_ucb_switch", "empirical_imed"])
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_a_bad_reward_stops_the_choice(name):
    policy = getattr(policies, name)(points=2)
    rewards = np.tile([0.5, 0.2], (4, 10))
    rewards[:, -1] = 0.3, np.nan, 1.5, -0.1
    arms = jax.jit(jax.vmap(lambda rewards: policy.select(fed(policy, rewards, 2), KEY)))(rewards)
    assert arms.tolist() == [0, -1, -1, -1]


@pytest.mark.parametrize(
    ("policy", "arms", "cause"),
    [
        (policies.empirical_imed, klx.arms.Poisson([1, 2]), r"needs rewards in \[0, 1\]"),
        (lambda: policies.empirical_kl_ucb("sqrt(5 - t)"), ARMS, "gives NaN"),
        (lambda: policies.empirical_kl_ucb(points=1), ARMS, "points must be between"),
        (lambda: policies.kl_ucb_switch(exponent=0), ARMS, "exponent must be positive"),
    ],
)
def test_bad_input_is_refused(policy, arms, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.simulate(policy(), arms, KEY, horizon=20, runs=2)


def test_a_grid_that_would_swamp_the_variances_is_refused():
    close = klx.arms.Beta([1250, 1249], [1250, 1250])
    with pytest.raises(klx.InputError, match="more points"):
        policies.empirical_kl_ucb().check(close, 10**5)
    policies.empirical_kl_ucb(points=1024).check(close, 10**5)
    policies.empirical_kl_ucb().check(close, 1000)
