"""Regret in CVaR, M-CVTS, and what the rest of klx does with arms that define their own gaps."""

import jax
import numpy as np
import pytest
from cases import slow
from scipy import optimize, special

import klx
from klx import contrib
from klx.engines.problem import make_problem
from klx.environments import Changing, Delayed, MultiplePlays
from klx.sensitivity.likelihood import slopes_in_arms

KEY = jax.random.key(0)
# The first arm has the larger mean, and the second the larger CVaR.
RISKY = contrib.cvar(klx.arms.Discrete([1, 0, 0.5], [[0.85, 0.15, 0], [0.1, 0.02, 0.88]]), 0.2)
GAP = 0.45 - 0.25


def cvar(values, chances, alpha):
    """Rockafellar and Uryasev's form."""
    return max(x - chances @ np.maximum(x - values, 0) / alpha for x in values)


def test_cvar_is_the_variational_form():
    random = np.random.default_rng(0)
    for alpha in (0.01, 0.3, 1):
        values, chances = random.normal(size=6), random.dirichlet(np.ones(6), 5)
        arms = contrib.cvar(klx.arms.Discrete(values, chances), alpha)
        np.testing.assert_allclose(arms.arm_values, [cvar(values, x, alpha) for x in chances])


def test_the_bound_is_that_of_a_search_over_laws(unoptimised):
    def kl(q):
        return special.rel_entr(RISKY.probabilities[0], q).sum()

    def least(x):
        rules = [
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {"type": "ineq", "fun": lambda q: x - q @ np.maximum(x - RISKY.values, 0) / 0.2 - 0.45},
        ]
        bounds, start = [(1e-9, 1)] * 3, [0.98, 0.01, 0.01]
        return optimize.minimize(kl, start, bounds=bounds, constraints=rules, tol=1e-12).fun

    with jax.enable_x64():
        assert RISKY.regret_bound().constant == pytest.approx(GAP / min(least(0.5), least(1)), 1e-4)


@pytest.mark.parametrize(
    "arms",
    [pytest.param(RISKY, id="plain"), slow(Delayed(Changing([RISKY, RISKY]), 2), id="changing")],
)
def test_regret_counts_the_gaps_in_cvar(arms, unoptimised):
    policy = klx.policies.ucb() if arms is RISKY else contrib.m_cvts()
    out = klx.simulate(policy, arms, KEY, 1000, 32, [])
    np.testing.assert_allclose(out.regret, GAP * out.pulls[..., 0], 1e-5)
    assert (out.pulls[..., 0].mean() > 500) == (arms is RISKY)


@pytest.mark.slow
def test_m_cvts_at_1_is_thompson_sampling():
    runs, means = 4096, np.array([0.6, 0.45, 0.3])
    two_valued = klx.arms.Discrete([-2, 3], np.c_[1 - means, means])
    own = np.asarray(klx.simulate(contrib.m_cvts(1), two_valued, KEY, 100, runs, []).pulls[:, -1])
    random, (pulls, wins) = np.random.default_rng(0), np.zeros((2, runs, 3))
    for _ in range(100):
        is_pulled = np.eye(3)[random.beta(1 + wins, 1 + pulls - wins).argmax(1)]
        pulls, wins = pulls + is_pulled, wins + is_pulled * (random.random((runs, 3)) < means)
    error = np.hypot(own.std(0), pulls.std(0)) / runs**0.5
    assert (abs(own.mean(0) - pulls.mean(0)) < 4 * error).all()


@klx.pytree
class Hasty(klx.policies.IndexPolicy):
    """Leaves the second arm for good if it pays 0 four times at first."""

    def indices(self, state):
        return np.array([0, 1]) * (2 * ((state.pulls < 4) | (state.total > 0)) - 1)


@pytest.mark.slow
def test_unlucky_runs_tilt_the_arm_of_the_best_cvar():
    arms = contrib.cvar(klx.arms.Discrete([0, 0.5, 1], [[0.3, 0, 0.7], [0.1, 0.9, 0]]), 0.2)
    out = klx.mean_regret(Hasty(), arms, KEY, horizon=2000, runs=256, at=[])
    rare = 0.25 * 0.1**4 * (2000 - 5)
    assert out.plain_regret[-1] == pytest.approx(0.25)
    assert abs(out.mean_regret[-1] - 0.25 - rare) < 4 * out.stderr[-1] < rare


@klx.pytree
class Squared(klx.arms.Bernoulli):
    arm_values = property(lambda self: -((self.means - 0.5) ** 2))


@pytest.mark.parametrize("arms", [RISKY, Squared([0.9, 0.6])], ids=["cvar", "own"])
@pytest.mark.parametrize(
    "ask",
    [
        lambda p, arms: klx.exact(p, arms, 10),
        lambda p, arms: klx.leap(p, arms, KEY, 10**7, 2),
        lambda p, arms: klx.tail(p, arms, KEY, 100, 10_000, [5]),
        lambda p, arms: klx.identify(klx.identification.round_robin(), arms, KEY),
        lambda p, arms: klx.sensitivity.worst_case(p, arms, KEY, 100),
        lambda p, arms: slopes_in_arms(make_problem(p, arms, KEY, 10, 2, [])),
        lambda p, arms: klx.theory.lai_robbins(arms),
        lambda p, arms: MultiplePlays(arms, 2),
    ],
    ids=["exact", "leap", "tail", "identify", "worst", "slope", "theory", "plays"],
)
def test_what_rests_on_the_means_refuses_other_gaps(ask, arms):
    with pytest.raises(klx.InputError, match=type(arms).__name__):
        ask(klx.policies.kl_ucb(), arms)


@pytest.mark.parametrize("alpha", [0, 1.5, -1, np.nan])
def test_a_level_out_of_range_is_refused(alpha):
    for make in (contrib.m_cvts, lambda x: contrib.cvar(RISKY, x)):
        with pytest.raises(klx.InputError, match="above 0 and at most 1"):
            make(alpha)
