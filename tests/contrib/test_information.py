"""Information-directed sampling, against integrals of Beta densities."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import klx
from klx import contrib
from klx.contrib.information import best_mixture, grid, regret_and_information


def by_integration(wins, losses):
    """The regret and the information, on a fine even grid, from SciPy's Beta laws."""
    x = (np.arange(20_000) + 0.5) / 20_000
    a, b = wins[:, None] + 1, losses[:, None] + 1
    below, means = stats.beta.cdf(x, a, b) + 1e-300, a / (a + b)
    best_at = stats.beta.pdf(x, a, b) / below * below.prod(0)
    is_best = (best_at := best_at / best_at.sum()).sum(1)
    given = (means * stats.beta.cdf(x, a + 1, b) / below) @ best_at.T / is_best
    np.fill_diagonal(given, best_at @ x / is_best)
    kl = special.rel_entr(given, means) + special.rel_entr(1 - given, 1 - means)
    return given.diagonal() @ is_best - means[:, 0], kl @ is_best


@pytest.mark.parametrize(
    ("wins", "losses", "horizon"),
    [
        ([0, 0, 0], [0, 0, 0], 1000),
        ([3, 0, 12], [2, 1, 9], 1000),
        ([800, 40, 2], [90, 9, 3], 1000),
        ([5, 2, 0], [500, 400, 90], 1000),
        ([45_000, 4400, 30], [45_000, 4600, 50], 100_000),
    ],
)
def test_regret_and_information_are_the_integrals(wins, losses, horizon, unoptimised):
    wins, losses = np.array(wins), np.array(losses)
    x = grid(contrib.ids().for_horizon(horizon).points)
    logs = np.outer(wins + 0.5, np.log(x)) + np.outer(losses + 0.5, np.log1p(-x))
    found = jax.jit(regret_and_information)(logs - logs.max(1, keepdims=True))
    np.testing.assert_allclose(found, by_integration(wins, losses), 0.05)


def test_no_law_on_the_arms_has_a_lower_ratio(unoptimised):
    random = np.random.default_rng(0)
    for regret, information in random.random((20, 2, 4)) ** 3:
        first, second, chance = jax.device_get(jax.jit(best_mixture)(regret, information))
        law = np.bincount([first, second], [chance, 1 - chance], 4)
        laws = np.r_[[law], random.dirichlet([0.1] * 4, 5000)]
        ratios = (laws @ regret) ** 2 / (laws @ information)
        assert ratios[0] <= ratios.min() * (1 + 1e-4)


def test_other_rewards_are_refused():
    with pytest.raises(klx.InputError, match="needs Bernoulli arms"):
        klx.simulate(contrib.ids(), klx.arms.Beta([1, 2], [1, 1]), jax.random.key(0), 10)
    with pytest.raises(klx.InputError, match="0 or 1"):
        contrib.ids().update(contrib.ids().init(2, 10), 0, 0.5)
