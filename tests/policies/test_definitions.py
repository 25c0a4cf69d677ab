"""Every policy keeps the contracts, and plays as its definition does on the same rewards."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from policies import definitions
from scipy import stats

import klx
from klx import families, policies
from klx._random import random_words
from klx.environments.streams import Streams

# These are the shapes that check_policy simulates, so one compilation serves both.
RUNS, HORIZON = 64, 200
MEANS = np.array([0.6, 0.5, 0.2])
ARMS = klx.arms.Bernoulli(MEANS)
KEY = jax.random.key(7)
pytestmark = pytest.mark.usefixtures("unoptimised")
INDEXED = [
    *("kl_ucb", "kl_ucb_plus", "kl_ucb_plus_plus", "ucb", "ucb1", "moss", "moss_2011"),
    *("ucb_tuned", "ucb_v", "ada_ucb", "imed", "cp_ucb", "bayes_ucb", "ocucb_n"),
]


@functools.cache
def chances():
    """The rewards and the tie-breaking uniforms that the engine uses."""

    def of_run(run):
        streams, counts = Streams.of(KEY, run), jnp.arange(HORIZON)
        draw = jax.vmap(lambda arm, k: ARMS.draw(arm, streams.for_reward(arm, k)), (None, 0))
        ties = jax.vmap(lambda t: random_words(streams.for_round(t))[0])(counts)
        return jax.vmap(draw, (0, None))(jnp.arange(len(ARMS)), counts), ties

    rewards, ties = jax.jit(jax.vmap(of_run))(jnp.arange(RUNS))
    return np.asarray(rewards, float), np.asarray(ties) / 2**32


def final_pulls(policy, arms=ARMS, horizon=HORIZON, runs=RUNS):
    return np.asarray(klx.simulate(policy, arms, KEY, horizon, runs, at=[]).pulls)[:, -1]


def assert_same_runs(policy, scores):
    agree = (final_pulls(policy) == definitions.play(scores, *chances())).all(axis=1)
    # Float32 may round one near-tie the other way.
    assert agree.sum() >= RUNS - 1


def assert_same_law(pulls, others):
    for ours, theirs in zip(pulls.T, others.T, strict=True):
        assert stats.ttest_ind(ours, theirs, equal_var=False).pvalue > 1e-3
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


def test_no_policy_is_left_out():
    factories = {name: getattr(policies, name) for name in policies.__all__}
    own = {
        name
        for name, item in factories.items()
        if inspect.isfunction(item) and not item.__module__.endswith("empirical")
    }
    tools = {"index", "rescaled", "fair_argmax", "load_state", "save_state"}
    tools |= {"sliding_window", "discounted", "restarting", "at_arm", "for_each_arm", "plus_one"}
    in_test_rivals = {"kl_ms", "epsilon_greedy", "tsallis_inf", "cp_ucb_2011"}
    assert own == {*INDEXED, "dmed", "dmed_plus", "thompson", "chk", *in_test_rivals, *tools}


@pytest.mark.parametrize(
    "name", [x if x in ("kl_ucb", "ucb_v", "imed") else slow(x) for x in INDEXED]
)
@pytest.mark.slow
def test_index_policy(name):
    policy = getattr(policies, name)()
    klx.check_policy(policy)
    assert_same_runs(policy, getattr(definitions, name))


@pytest.mark.parametrize("name", ["dmed", slow("dmed_plus")])
def test_dmed(name):
    policy = getattr(policies, name)()
    # Its queue is played in order, by definition.
    klx.check_policy(policy, fair_ties=False)
    assert_same_runs(policy, definitions.dmed(plus=name == "dmed_plus"))


def test_chk():
    assert_same_runs(policies.chk(), definitions.chk)


def test_a_formula_that_sums_over_the_arms_plays_ada_ucb():
    y = "(e + T / sum_arms(min(n, sqrt(n * n_j))))"
    policy = policies.kl_ucb(f"log({y} * sqrt(log{y}))", families.Gaussian())
    assert_same_runs(policy, definitions.ada_ucb)


@pytest.mark.slow
def test_thompson():
    klx.check_policy(policies.thompson())
    rng, runs, horizon = np.random.default_rng(0), 3200, 60
    rewards = (rng.random((runs, 3, horizon)) < MEANS[:, None]).astype(float)
    ties = rng.random((runs, horizon))
    expected = definitions.play(lambda x: definitions.thompson(x, "Bernoulli", rng), rewards, ties)
    assert_same_law(final_pulls(policies.thompson(), ARMS, horizon, runs), expected)

    # Binarised, arms that always pay their means are Bernoulli arms: each run tosses its own coins.
    steady = klx.arms.Discrete(10 * MEANS, np.eye(3))
    rescaled = policies.rescaled(policies.thompson(), 0, 10)
    assert_same_law(final_pulls(rescaled, steady, horizon, runs), expected)


@pytest.mark.parametrize(
    "family", [families.Gaussian(4), families.Poisson(), families.Exponential()], ids=repr
)
@pytest.mark.slow
def test_thompson_in_other_families(family):
    policy, draws = policies.thompson(family), 100_000
    history = [(0, 2.0), (1, 0.5), (2, 3.0), (1, 4.0), (2, 1.0), (2, 4.5), (2, 2.0)]

    @jax.jit
    def choices(arms, rewards):
        def step(state, pull):
            return policy.update(state, *pull), None

        state, _ = jax.lax.scan(step, policy.init(3, 100), (arms, rewards))
        return jax.vmap(policy.select, (None, 0))(state, jax.random.split(KEY, draws))

    arms, rewards = map(np.array, zip(*history, strict=True))
    n, s = (np.tile(np.bincount(arms, weights), (draws, 1)) for weights in (None, rewards))
    x, rng = definitions.summary(n, s, s, 100), np.random.default_rng(1)
    expected = definitions.thompson(x, type(family).__name__, rng).argmax(axis=1)
    table = [np.bincount(choices(arms, rewards)), np.bincount(expected)]
    assert stats.chi2_contingency(table).pvalue > 1e-3
