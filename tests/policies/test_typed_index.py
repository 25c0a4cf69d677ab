"""An index or a g that reads the rewards, against NumPy models of the same text."""

import itertools
import json

import jax
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose
from policies import definitions
from policies.definitions import bernoulli_kl, kl_bound
from policies.test_definitions import assert_same_runs

import klx
from klx import families, formula, policies
from klx.exploration.typeset import as_mathematics
from klx.policies import Statistics, index, kl_ucb
from klx.policies.optimistic import kl_index_of
from klx.specs.recipes import Reader

pytestmark = pytest.mark.usefixtures("unoptimised")
TWO, KEY = klx.arms.Bernoulli([0.7, 0.5]), jax.random.key(0)
STATE = Statistics.of_coins([9, 4], [6, 1], 100)


def best(values):
    return values.max(axis=1, keepdims=True)


def upper(m, radius):
    return -np.expm1(-kl_bound(m, radius))


def with_gap(x, b=0.5):
    return upper(x.m, (np.log(x.t) + b * np.log(1 + x.n * (best(x.m) - x.m) ** 2)) / x.n)


def bernstein(x, c=1.0):
    return x.m + np.sqrt(2 * x.v * np.log(x.t) / x.n) + c / x.n


WITH_GAP = "log(t) + b * log(1 + n * (best_mean - mean)^2)"
BERNSTEIN = "mean + sqrt(2 * variance * log(t) / n) + c / n"
MODELS = {
    "kl(mean, best_mean) + kl(best_mean, 0.5)": lambda x: (
        bernoulli_kl(x.m, best(x.m)) + bernoulli_kl(best(x.m), 0.5)
    ),
    "lower(mean, log(T / K) / n) + upper(mean, -1)": lambda x: (
        1 - upper(1 - x.m, np.log(x.T / x.K) / x.n) + x.m
    ),
    "max_arms(mean_j - mean + variance_j / n_j) + min_arms(n_j)": lambda x: (
        best(x.m + x.v / x.n) - x.m - best(-x.n)
    ),
    "sum_arms(n_j * kl(mean_j, mean)) / t": lambda x: (
        (x.n[:, None] * bernoulli_kl(x.m[:, None], x.m[..., None])).sum(2) / x.t
    ),
}


def random_state(policy, arms):
    """The policy's state after seeded rewards in quarters, and its summary for the models."""
    rng = np.random.default_rng(arms)
    pulled = np.r_[np.arange(arms), rng.integers(arms, size=3 * arms)]
    rewards = rng.integers(1, 4, len(pulled)) / 4
    sums = (np.bincount(pulled, rewards**power)[None] for power in range(3))
    state = policy.update_many(policy.init(arms, 500), pulled, rewards)
    return state, definitions.summary(*sums, 500)


@pytest.mark.parametrize(("text", "arms"), [*((x, 3) for x in MODELS), slow([*MODELS][2], 20)])
def test_each_word_means_what_the_manual_says(text, arms):
    state, x = random_state(policies.ucb_v(), arms)
    assert_allclose(index(text).indices(state), MODELS[text](x)[0], 1e-5, 1e-6)


@pytest.mark.slow
def test_a_g_reads_the_variance_of_a_histogram():
    policy = policies.empirical_kl_ucb("n * variance + best_mean - mean")
    state, x = random_state(policy, 3)
    expected = x.n * x.v + best(x.m) - x.m
    assert_allclose(policies.statistics.exploration_at(policy.g, state), expected[0], 1e-5)


def test_each_arm_may_have_its_own_variance_and_constant():
    policy = index(formula("upper(mean, c / n)", c=[1, 2]), families.Gaussian([4, 1]))
    assert_allclose(policy.indices(STATE), [6 / 9 + np.sqrt(8 / 9), 1 / 4 + 1], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "model"),
    [(index(formula(BERNSTEIN, c=1)), bernstein), (kl_ucb(formula(WITH_GAP, b=0.5)), with_gap)],
    ids=["index", "g"],
)
def test_the_runs_are_those_of_the_model(policy, model):
    assert kl_index_of(policy) is None
    assert_same_runs(policy, model)


def enumerated_regret(model, horizon):
    """Regret on `TWO`, by carrying the chance of each state through a dictionary."""
    means, regret = (0.7, 0.5), 0.2
    states = {
        (1, 1, a, b): (0.7 if a else 0.3) * 0.5 for a, b in itertools.product((0, 1), repeat=2)
    }
    for _ in range(2, horizon):
        states, before = {}, states
        for state, mass in before.items():
            n, s = np.array([state[:2]]), np.array([state[2:]], float)
            values = model(definitions.summary(n, s, s, horizon))[0]
            chosen = np.flatnonzero(values >= values.max() - 1e-12)
            for arm, won in itertools.product(chosen, (0, 1)):
                after = tuple(state + np.eye(4, dtype=int)[[arm, 2 + arm]].T @ (1, won))
                share = mass / len(chosen) * (means[arm] if won else 1 - means[arm])
                states[after] = states.get(after, 0) + share
                regret += 0.2 * arm * share
    return regret


@pytest.mark.slow
def test_exact_regret_and_its_slope_are_those_of_an_enumeration():
    policy = index(formula(BERNSTEIN, c=1))
    low, middle, high = (
        enumerated_regret(lambda x, c=c: bernstein(x, c), 12) for c in (0.5, 1, 1.5)
    )
    assert klx.exact(policy, TWO, 12).mean_regret[-1] == pytest.approx(middle, abs=1e-9)
    found = klx.sensitivity.regret_slopes(policy, TWO, KEY, 12, 20_000, scale=0.5)
    slope, stderr = found.slope.constants["c"], found.stderr.constants["c"]
    assert abs(slope - (high - low)) < 4 * stderr < high - low


@pytest.mark.parametrize(
    ("policy", "label"),
    [
        (policies.ucb_tuned(), "UCBTuned()"),
        (policies.ucb_v(), "UCBV()"),
        (policies.moss_2011(), "MOSS2011()"),
        (policies.ada_ucb(families.Gaussian([4, 1])), "AdaUCB(variance=(4, 1))"),
        (policies.imed(families.Gaussian(2)), "IMED(family=Gaussian(variance=2))"),
        (index(formula("mean + c / n", c=2)), "index(f='mean+c/n; c=2')"),
    ],
)
def test_a_saved_state_names_its_policy_as_the_releases_did(policy, label, tmp_path):
    policies.save_state(policy.init(2, 10), path := tmp_path / "state.json")
    assert json.loads(path.read_text())["policy"] == label
    with pytest.raises(klx.InputError, match="was saved by"):
        policies.load_state(path, index(formula("mean + c / n", c=3)).init(2, 10))


def test_a_constant_keeps_a_name_that_is_also_a_word():
    g = formula("variance * upper * log(t) + mean", variance=2, upper=3, mean=1)
    assert g(np.e, 1) == pytest.approx(7) and kl_index_of(kl_ucb(g))
    swept = Reader(grid={"variance"}).kl_ucb("variance * log(t)").build({"variance": 2.0}, TWO)
    assert swept.g.constants == {"variance": 2}
    assert as_mathematics("variance * log(t); variance=2") is None


@pytest.mark.parametrize(
    ("text", "arms", "adapted"),
    [
        ("mean + 1 / n", "gaussian:0,1", ""),
        ("mean + 1 / n", "exponential:1,2; clip=4", "rewards rescaled from [0, 4]"),
        ("upper(mean, 1 / n)", "poisson:1,2", "family=poisson"),
    ],
)
def test_only_an_index_that_calls_the_family_is_given_the_arms_own(text, arms, adapted):
    assert Reader().index(text).adapted({}, Reader().arms(arms).build({})) == adapted


def test_the_statistics_are_typeset():
    shown = as_mathematics("kl(mean, best_mean) + max_arms(variance_j^2) / n")
    expected = r"\mathrm{kl}(\hat{\mu}, \hat{\mu}^{*}) + \max{}_{j}((\hat{\sigma}_{j}^{2})^{2})/n"
    assert shown == f"${expected}$"


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: formula("mean")(10, 2), "no function of t and n"),
        (lambda: formula("mean_j"), "no value for 'mean_j'"),
        (lambda: formula("max_arms(mean_j)", mean_j=1), "each arm's mean"),
        (lambda: formula("max_arms(min_arms(n_j))"), "inside another"),
        (lambda: formula("kl(mean, 1, 2)"), "kl takes 2"),
        (lambda: index(formula("c * mean", c=[1, 2, 3])).indices(STATE), "each of the 2"),
        (
            lambda: index("max_arms(lower(mean_j, 1))", families.Gaussian([1, 2])).indices(STATE),
            "one number for all the arms",
        ),
        (lambda: policies.chk("kl(mean, 1)").indices(STATE), "this policy has none"),
        (lambda: policies.epsilon_greedy("mean").check(TWO, 10), "may not read"),
        (lambda: index("upper(mean, 1)").check(klx.arms.Poisson([1, 2]), 10), r"in \[0, 1\]"),
        (lambda: klx.simulate(index("mean + exp(t) / n"), TWO, KEY, 200, 2), "overflows"),
        (lambda: klx.identification.threshold("kl(t, r)"), "cannot have kl"),
        (lambda: Reader(grid={"variance"}).index("mean + variance"), "an arm's or the grid's"),
        (lambda: Reader().policy("imed:g_scale=2").build({}, TWO), "has none"),
        (lambda: Reader(grid={"mean_j"}).kl_ucb("sum_arms(mean_j)"), "an arm's or the grid's"),
    ],
)
def test_refusals(use, cause):
    with pytest.raises(klx.InputError, match=cause):
        use()
