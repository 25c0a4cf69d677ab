"""Indices at states far from those that a short run reaches, and what each policy refuses."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from policies import definitions
from scipy import special

import klx
from klx import InputError, families, policies
from klx._numerics import Sum
from klx.policies import Statistics

HORIZON = 10**6
KEY = jax.random.key(0)


def states(scale=1.0, whole=False):
    """Random statistics of 20 arms, as NumPy sees them and as klx does; exact in float32."""
    rng = np.random.default_rng(0)
    n = np.round(np.exp(rng.uniform(0, np.log(50_000), (200, 20))))
    n[:50] = rng.integers(1, 4, (50, 20))
    m = rng.beta(0.4, 0.4, n.shape)
    s = np.float32(np.round(n * m * scale) if whole else n * m * scale).astype(float)
    squares = np.float32(s * np.where(whole, 1, (m + 1) / 2)).astype(float)
    x = definitions.summary(n, s, squares, HORIZON)
    x.t = n.sum(axis=1, keepdims=True)

    def state(n, s, squares):
        coins = Statistics.of_coins(n, s, HORIZON)
        return dataclasses.replace(coins, squares=Sum(squares, 0 * squares))

    return x, jax.jit(jax.vmap(state))(n, s, squares)


def indices(policy, state):
    return jax.jit(jax.vmap(policy.indices))(state)


@pytest.mark.parametrize(
    "name", ["ucb_tuned", "ucb_v", "moss_2011", "ada_ucb", "imed", "cp_ucb", "bayes_ucb"]
)
def test_indices_on_the_unit_interval(name):
    compiled = jax.jit(jax.vmap(getattr(policies, name)().indices))
    for whole in (True, False):
        x, state = states(whole=whole)
        expected = getattr(definitions, name)(x)
        if name == "ucb_v":
            # The variance is a difference of numbers up to 1, known to two roundings of 1.
            x.v += 1.2e-7
            slack = definitions.ucb_v(x) - expected
            np.testing.assert_array_less(abs(compiled(state) - expected), 3e-6 * expected + slack)
        else:
            np.testing.assert_allclose(compiled(state), expected, 3e-6, 1e-6 * (name == "imed"))


@pytest.mark.parametrize(
    "family", [families.Gaussian(4), families.Poisson(), families.Exponential()], ids=repr
)
def test_bayes_ucb_in_other_families(family):
    x, state = states(scale=3.0)
    expected = definitions.bayes_ucb(x, type(family).__name__)
    np.testing.assert_allclose(indices(policies.bayes_ucb(family), state), expected, rtol=3e-6)


@pytest.mark.parametrize(
    ("policy", "definition"),
    [
        (policies.imed(families.Poisson()), functools.partial(definitions.imed, kl=special.kl_div)),
        (
            policies.imed(families.Exponential()),
            functools.partial(definitions.imed, kl=definitions.exponential_kl),
        ),
        (policies.ada_ucb(families.Gaussian(4)), lambda x: definitions.ada_ucb(x, 4)),
        (policies.ada_ucb(families.Bernoulli()), lambda x: definitions.ada_ucb(x, 1 / 4)),
    ],
)
def test_a_family_is_obeyed(policy, definition):
    x, state = states(scale=3.0)
    np.testing.assert_allclose(indices(policy, state), definition(x), rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["cp_ucb", "imed"])
def test_means_next_to_one_stay_ordered(name):
    # The sums differ by one part in 2^24, so the means round alike or nearly.
    n = 2**23
    state = Statistics.of_coins([n, n + 1, n], [n - 1, n, n - 2], 10**8)
    scores = jax.jit(getattr(policies, name)()._scores)(state, None)
    assert scores[0] > scores[2] < scores[1]


@pytest.mark.parametrize("name", ["thompson", "cp_ucb", "imed", "dmed", "ucb_v"])
def test_a_bad_reward_is_never_passed_over(name):
    policy = getattr(policies, name)()

    @jax.jit
    def choice(reward):
        state = policy.update(policy.seeded(policy.init(2, 10), KEY), 0, reward)
        return policy.select(policy.update(state, 1, 1.0), KEY)

    assert choice(0.5) >= 0
    assert choice(jnp.nan) == choice(1.5) == choice(-0.5) == -1


@pytest.mark.parametrize(
    "name", ["ucb_tuned", "ucb_v", "cp_ucb", "dmed", "imed", "thompson", "bayes_ucb"]
)
def test_rewards_outside_the_unit_interval_are_refused(name):
    with pytest.raises(InputError, match=r"needs rewards in \[0, 1\].*rescaled\(policy, 0, 10\)"):
        klx.simulate(getattr(policies, name)(), klx.arms.Exponential([1, 2], clip=10), KEY, 10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: policies.thompson(families.Gamma(2)), "not that of Gamma"),
        (lambda: policies.bayes_ucb(families.Binomial(3)), "not that of Binomial"),
        (lambda: policies.ada_ucb(families.Poisson()), "bound on the variance"),
        (lambda: policies.imed("poisson"), "family must be like"),
        (lambda: policies.dmed(families.Poisson()), "g must be a formula"),
        (lambda: policies.dmed("sqrt(5 - t)").check(klx.arms.Bernoulli([1, 0]), 99), "gives NaN"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_dmed_always_lists_the_leader():
    policy = policies.dmed("0")
    state = jax.jit(lambda: policy.update(policy.update(policy.init(2, 9), 0, 0.0), 1, 1.0))()
    assert state.queued.tolist() == [False, True]


def test_slopes_through_dmed_are_refused():
    def regret(c):
        policy = policies.dmed(klx.formula("c * log(t)", c=c))
        return klx.simulate(policy, klx.arms.Bernoulli([1, 0]), KEY, 10, 2).mean_regret[-1]

    with pytest.raises(InputError, match="step function"):
        jax.grad(regret)(1.0)


def test_thompson_takes_raw_keys_too():
    policy = policies.thompson(families.Gaussian())

    @jax.jit
    def choice(key):
        return policy.select(policy.update(policy.update(policy.init(2, 9), 0, 0.0), 1, 50.0), key)

    assert choice(jax.random.PRNGKey(0)) == 1


@pytest.mark.parametrize(
    "policy",
    [
        policies.cp_ucb(),
        slow(policies.bayes_ucb(families.Exponential())),
        slow(policies.bayes_ucb(families.Poisson())),
        slow(policies.kl_ucb(family=families.Exponential())),
        slow(policies.kl_ucb(family=families.Poisson())),
    ],
)
def test_no_discounted_count_gives_nan(policy):
    n, share = (x.ravel() for x in np.meshgrid(np.geomspace(1e-12, 1e3, 300), [1e-3, 0.5, 0.999]))
    state = dataclasses.replace(Statistics.of_coins(n, n * share, 100), pulls=jnp.float32(n))
    at = jax.jit(jax.vmap(lambda t: policy.indices(dataclasses.replace(state, t=t))))
    assert (at(np.float32([1, 2, 2.01, 2.1, 2.5, 4, 100, 1e6])) > 0).all()
