"""The randomised rivals and the priors, against laws that NumPy and SciPy work out."""

import collections
import dataclasses
import functools

import jax
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose
from policies import definitions
from scipy import integrate, optimize, special, stats

import klx
from klx import families, policies
from klx._kernels.over_arms import drawn_by_weight
from klx.policies import Statistics
from klx.policies.randomised import _inverse_squares
from klx.specs.recipes import Reader

KEY = jax.random.key(3)
DRAWS = 100_000
TWO = klx.arms.Bernoulli([0.9, 0.5])
# The last arm is never pulled.
COINS = [(0, 1.0), (1, 0.0), (0, 0.0), (0, 1.0), (1, 0.0)]
GRADES = [(0, 0.5), (1, 0.25), (2, 0.0), (0, 0.75), (2, 1.0), (1, 0.75), (0, 0.5), (2, 0.25)]


def after(policy, history, arms=3):
    state = policy.init(arms, 100)
    for arm, reward in history:
        state = policy.update(state, arm, reward)
    return state


def counts_of_choices(policy, state):
    choose = jax.jit(jax.vmap(policy.select, (None, 0)))
    return np.bincount(choose(state, jax.random.split(KEY, DRAWS)), minlength=3)


def assert_chooses_like(policy, state, scores):
    table = [counts_of_choices(policy, state), np.bincount(scores.argmax(axis=1), minlength=3)]
    assert stats.chi2_contingency(table).pvalue > 1e-3


def enumerated(chances, means, horizon):
    """Regret on two arms, from the chance of every (pulls, successes)."""
    law = {(1, 1, *s): stats.bernoulli.pmf(s, means).prod() for s in np.ndindex(2, 2)}
    regret = means[0] - means[1]
    for t in range(2, horizon):
        later = collections.defaultdict(float)
        for x, mass in law.items():
            n, s = np.array(x[:2]), np.array(x[2:])
            for arm, chance in enumerate(chances(n, s / n, t)):
                regret += mass * chance * (means[0] - means[arm])
                step = np.eye(2, dtype=int)[arm]
                later[*(n + step), *s] += mass * chance * (1 - means[arm])
                later[*(n + step), *(s + step)] += mass * chance * means[arm]
        law = later
    return regret


@pytest.mark.slow
def test_kl_ms_has_the_published_regret():
    assert klx.exact(policies.kl_ms(), TWO, 100).mean_regret[-1] == pytest.approx(
        3.367221, abs=1e-6
    )


def test_epsilon_greedy_agrees_with_enumeration():
    def chances(n, m, t):
        epsilon = min(1, 3 * 2 / t)
        return epsilon / 2 + (1 - epsilon) * (m == m.max()) / (m == m.max()).sum()

    policy = Reader().policy("epsilon-greedy:epsilon=c*K/t; c=3").build({}, TWO)
    truth = enumerated(chances, (0.9, 0.5), 14)
    assert klx.exact(policy, TWO, 14).mean_regret[-1] == pytest.approx(truth, rel=1e-12)


def tsallis_chances(losses, round):
    def chances(x):
        return 4 / (2 / np.sqrt(round) * (losses - x)) ** 2

    least = losses.min() - np.sqrt(round * len(losses)) - 1, losses.min() - np.sqrt(round) / 2
    return chances(optimize.brentq(lambda x: chances(x).sum() - 1, *least, xtol=1e-14))


def true_chances(name):
    arms, rewards = map(np.array, zip(*GRADES, strict=True))
    n = np.bincount(arms)
    m = np.bincount(arms, rewards) / n
    if name == "kl_ms":
        weights = np.exp(-n * definitions.bernoulli_kl(m, m.max()))
        return weights / weights.sum()
    if name == "epsilon_greedy":
        return 0.1 / 3 + 0.9 * (m == m.max())
    losses = np.zeros(3)
    for round, (arm, reward) in enumerate(GRADES, 1):
        losses[arm] += (1 - reward) / tsallis_chances(losses, round)[arm]
    return tsallis_chances(losses, len(GRADES) + 1)


@pytest.mark.parametrize("name", ["kl_ms", "epsilon_greedy", "tsallis_inf"])
def test_choices_have_the_chances_of_the_definition(name, unoptimised):
    policy, truth = getattr(policies, name)(), true_chances(name)
    state = after(policy, GRADES)
    assert_allclose(policy.choice_chances(state), truth, rtol=1e-5)
    assert stats.chisquare(counts_of_choices(policy, state), DRAWS * truth).pvalue > 1e-3


def test_a_tiny_weight_keeps_its_chance():
    weights, word = np.array([1, 1e-12, 1, 0], np.float32), np.uint32(0)
    assert [drawn_by_weight(weights, u, word) for u in (4e-13, 6e-13)] == [1, 0]


def test_tsallis_chances_are_solved_for_any_losses(float64):
    rng, arms = np.random.default_rng(0), 10_000
    far = [np.full(arms, y, float) for y in (0, 1, 50, 99, 100, 101, 300, 1e9)]
    for behind in [*far, *(rng.exponential(scale, arms) for scale in (1, 100, 1e4))]:
        behind[0] = 0
        assert_allclose(jax.jit(_inverse_squares)(behind), tsallis_chances(behind, 1), rtol=1e-10)


@pytest.mark.parametrize("points", [5, slow(3)])
@pytest.mark.slow
def test_npts_draws_dirichlet_means(points, unoptimised):
    rng, policy = np.random.default_rng(0), policies.npts(points)
    rewards = [[1] + [x for arm, x in GRADES if arm == own] for own in range(3)]
    scores = [rng.dirichlet(np.ones(len(x)), DRAWS) @ x for x in rewards]
    if points == 3:  # Each reward is split between its neighbours among 0, 1/2 and 1.
        grid = np.array([0, 0.5, 1])
        counts = [np.maximum(1 - 2 * abs(np.subtract.outer(x, grid)), 0).sum(0) for x in rewards]
        scores = [rng.dirichlet(x, DRAWS) @ grid for x in counts]
    assert_chooses_like(policy, after(policy, GRADES), np.transpose(scores))
    truth = np.bincount(np.argmax(scores, axis=0)) / DRAWS
    assert_allclose(policy.choice_chances(after(policy, GRADES)), truth, atol=0.01)


def test_cp_ucb_2011_has_its_level():
    n, s = np.array([[90, 10, 7]]), np.array([[45, 10, 0]])
    found = policies.cp_ucb_2011().indices(Statistics.of_coins(n[0], s[0], 1000))
    assert_allclose(found, definitions.cp_ucb_2011(definitions.summary(n, s, s, 1000))[0], 1e-5)


def posterior(family, first, second):
    n, s = np.array([3, 2, 0]), np.array([2, 0, 0])
    if isinstance(family, families.Gaussian):
        precision = 1 / second + n / 4
        return stats.norm((first / second + s / 4) / precision, precision**-0.5)
    if isinstance(family, families.Poisson):
        return stats.gamma(first + s, scale=1 / (second + n))
    if isinstance(family, families.Exponential):
        return stats.invgamma(first + n, scale=second + s)
    return stats.beta(first + s, second + n - s)


def chances_of_largest(law):
    def wins(u, arm):
        return np.delete(law.cdf(law.ppf(u)[arm]), arm).prod()

    return [integrate.quad(wins, 0, 1, (arm,), epsabs=1e-7, epsrel=1e-6)[0] for arm in range(3)]


@pytest.mark.parametrize(
    ("n", "s"), [([9e5, 12], [81e4, 3]), ([5e4, 5e4], [49990, 49997]), ([1, 2], [1, 0])]
)
def test_thompsons_chances_are_right_for_narrow_posteriors_and_small_chances(n, s):
    policy, (a, b) = policies.thompson(), (np.add(s, 1), np.subtract(n, s) + 1)
    state = dataclasses.replace(policy.init(2, 10**6), statistics=Statistics.of_coins(n, s, 10**6))
    # The chance that the second arm's draw is the larger is a finite sum.
    k = np.arange(a[1])
    logs = (
        special.betaln(a[0] + k, b.sum()) - special.betaln(1 + k, b[1]) - special.betaln(a[0], b[0])
    )
    second = (np.exp(logs) / (b[1] + k)).sum()
    assert_allclose(policy.choice_chances(state), [1 - second, second], 2e-3)


PRIORS = [
    (families.Bernoulli(), (0.5, 0.7)),
    (families.Gaussian(4), (-0.3, 2)),
    slow(families.Bernoulli(), (2, 8)),
    slow(families.Poisson(), (0.6, 1.5)),
    slow(families.Exponential(), (0.8, 0.4)),
]


@pytest.mark.parametrize(("family", "prior"), PRIORS)
@pytest.mark.slow
def test_a_prior_gives_its_posterior_and_no_first_pull(family, prior, unoptimised):
    law, policy = posterior(family, *prior), policies.thompson(family, prior)
    assert_chooses_like(policy, after(policy, COINS), law.rvs((DRAWS, 3), random_state=0))
    assert_allclose(policy.choice_chances(after(policy, COINS)), chances_of_largest(law), 5e-4)
    policy = policies.bayes_ucb(family, prior)
    state, quantiles = after(policy, COINS), law.isf(1 / 5)
    assert_allclose(policy.indices(state), quantiles, 1e-5)
    assert policy.select(state, KEY) == quantiles.argmax() == policy.choice_chances(state).argmax()


@pytest.mark.slow
@pytest.mark.parametrize("text", ["kl-ms", "tsallis-inf", "npts", "thompson:prior=2,8"])
def test_a_rival_keeps_the_contracts(text, unoptimised):
    klx.check_policy(Reader().policy(text).build({}, TWO), fair_ties=text != "tsallis-inf")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: policies.thompson(prior=2), "two numbers, its a and b"),
        (lambda: policies.thompson(prior=(1, 0)), "prior's b must be positive"),
        (lambda: policies.thompson(families.Gaussian(), (np.nan, 1)), "finite"),
        (lambda: policies.bayes_ucb(prior=(0.1, 1)), "at least 0.5"),
        (lambda: policies.epsilon_greedy(1.5), "between 0 and 1"),
        (lambda: policies.epsilon_greedy("1 / n").check(TWO, 10), "may not read pulls"),
        (lambda: policies.epsilon_greedy("sqrt(5 - t)").check(TWO, 10), "epsilon = .* NaN"),
        (lambda: policies.ocucb_n(rho=2), "rho must be"),
        (lambda: policies.ocucb_n(family=families.Poisson()), "OCUCB-n needs a bound"),
        (lambda: policies.tsallis_inf().check(klx.arms.Poisson([1, 2]), 10), "rewards in"),
        (lambda: klx.exact(policies.tsallis_inf(), TWO, 10), "counts and sums"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(klx.InputError, match=cause):
        make()


class TestSumsOverArms:
    g = functools.partial(klx.formula, "log(t / sum_arms(min(n, n_j)))")

    def test_the_value(self):
        found = self.g()(106, np.array([90, 10, 6]), pulls=[90, 10, 6])
        assert_allclose(found, np.log(106 / np.array([106, 26, 18])), atol=1e-6)

    def test_ocucb_n_with_other_numbers(self):
        n, s = np.array([[90, 10, 7]]), np.array([[45, 10, 0]])
        found = policies.ocucb_n(1.5, 0.5).indices(Statistics.of_coins(n[0], s[0], 1000))
        assert_allclose(
            found, definitions.ocucb_n(definitions.summary(n, s, s, 0), 1.5, 0.5)[0], 1e-5
        )

    def test_a_users_constants_keep_their_names(self):
        assert klx.formula("n_j * sum_arms", n_j=2, sum_arms=3)(1, 1) == 6

    @pytest.mark.parametrize("make", [policies.dmed, slow(policies.empirical_kl_ucb)])
    def test_the_sum_of_the_pulls_is_the_time(self, make, unoptimised):
        arms = klx.arms.Discrete([0, 0.5, 1], [[0.2, 0.3, 0.5], [0.3, 0.3, 0.4]])
        summed, plain = (
            klx.simulate(make(g), arms, KEY, 60, 16, at=[]).pulls
            for g in ("log(sum_arms(n_j))", "log(t)")
        )
        assert (summed == plain).all()

    @pytest.mark.parametrize(
        ("use", "cause"),
        [
            (lambda g: g(10, 2), "pulls of all the arms"),
            (
                lambda g: klx.expected_regret(
                    policies.kl_ucb(g), TWO, KEY, 50, method="last-split"
                ),
                "the other arms",
            ),
            (lambda _: klx.formula("n_j"), "no value for 'n_j'"),
            (lambda _: klx.formula("sum_arms(sum_arms(n_j))"), "inside another"),
            (lambda _: policies.kl_ucb("log(9 - sum_arms(n_j))").check(TWO, 50), "NaN at t = 10"),
            (lambda _: Reader().arms("bernoulli:0.5,sum_arms(1)").build({}), "only in an expl"),
        ],
    )
    def test_refusals(self, use, cause):
        with pytest.raises(klx.InputError, match=cause):
            use(self.g())
