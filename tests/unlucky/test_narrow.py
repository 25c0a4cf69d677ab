"""Narrow starts, against the noncentral t law and exact enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from scipy import stats

import klx
from klx.arms import Discrete, Exponential, Gaussian, Poisson
from klx.arms.scores import scores_of
from klx.engines.block import with_tilt
from klx.environments.streams import Streams
from klx.unlucky.runs import FIRST_UNLUCKY, luck_of, shared_mixture
from klx.unlucky.tilts import Grid

KEY, HORIZON = jax.random.key(0), 20_000
FIVE = Discrete([4, 1, 2, 3, 0], [[0.25, 0.15, 0.25, 0.25, 0.1], [0.1, 0.3, 0.3, 0.1, 0.2]])


def gaussian_chance(gap, pulls, c):
    """The chance that mean + c × sd, of so many rewards, is below the next arm's mean."""
    return stats.nct.cdf(-c * np.sqrt(pulls - 1), pulls - 1, gap * np.sqrt(pulls))


def enumerated_chance(values, chances, pulls, c, bar):
    picks = np.array(list(itertools.product(range(len(values)), repeat=pulls)))
    rewards, chances = np.asarray(values, float)[picks], np.asarray(chances, float)[picks].prod(1)
    return chances[rewards.mean(1) + c * rewards.std(1) < bar].sum()


@pytest.mark.parametrize(
    ("arms", "law"),
    [
        (Gaussian([3, 0], variance=4), stats.norm(3, 2)),
        (Exponential([2, 1]), stats.expon(scale=2)),
        (Poisson([7, 1]), stats.poisson(7)),
        (Poisson([1000, 1]), stats.poisson(1000)),
        (FIVE, stats.rv_discrete(values=(range(5), [0.1, 0.15, 0.25, 0.25, 0.25]))),
    ],
)
def test_a_score_gives_the_laws_quantile_and_comes_back(arms, law):
    @jax.jit
    def there_and_back(z):
        scores = scores_of(arms, 0)
        rewards = scores.reward(z)
        return rewards, scores.of_reward(rewards, 0.0), scores.of_reward(rewards, 1.0)

    z = np.linspace(-3, 3, 13)
    rewards, least, most = there_and_back(z)
    assert np.array(rewards) == pytest.approx(law.ppf(stats.norm.cdf(z)), rel=1e-4, abs=1e-6)
    assert np.all((least < z + 1e-3) & (z - 1e-3 < most))


@pytest.mark.parametrize(
    ("arms", "pulls", "c", "truth"),
    [
        (Gaussian([0.3, 0]), 10, 1.4, gaussian_chance(0.3, 10, 1.4)),
        slow(Gaussian([1, 1, 0]), 2, 4, gaussian_chance(1, 2, 4) ** 2),
        slow(FIVE, 5, 3, enumerated_chance(FIVE.values, FIVE.probabilities[0], 5, 3, 1.6)),
        slow(
            Poisson([10, 7]),
            4,
            4,
            enumerated_chance(range(20), stats.poisson.pmf(range(20), 10), 4, 4, 7),
        ),
    ],
)
def test_the_weights_give_the_chance_of_a_narrow_start(arms, pulls, c, truth):
    runs, best, grid = 40_000, jnp.arange(len(arms) - 1), Grid.of_rounds(HORIZON)

    def is_left(streams, luck):
        reward = lambda arm, k: with_tilt(streams, arms, luck).reward(arms, arm, k)  # noqa: E731
        rewards = jax.vmap(jax.vmap(reward, (None, 0)), (0, None))(best, jnp.arange(pulls))
        return jnp.all(rewards.mean(1) + c * rewards.std(1) < arms.means[-1] - 1e-4)

    @jax.jit
    def terms(mixture, run_ids):
        luck = luck_of(arms, mixture, run_ids, KEY, grid)
        return luck.weights[:, 0] * jax.vmap(is_left)(Streams.of_runs(KEY, run_ids), luck)

    run_ids = (FIRST_UNLUCKY + np.arange(runs)).astype(np.int32)
    found = klx.Estimate.of(np.array(terms(shared_mixture(arms, grid), run_ids), float))
    assert abs(found.mean - truth) < 4 * found.stderr < 0.25 * truth


@klx.pytree
class Judge(klx.policies.IndexPolicy):
    """Leaves the first arm for good if its first five rewards have mean + 2 sd < 0."""

    def indices(self, state):
        is_left = (state.n == 5) & (state.mean + 2 * state.variance**0.5 < 0)
        return jnp.where(is_left, -1.0, 1.0).at[1].set(0)


@pytest.mark.slow
def test_the_error_holds_for_a_policy_that_reads_the_variance():
    truth = 1 + gaussian_chance(1, 5, 2) * (HORIZON - 6)
    keys = map(jax.random.key, range(12))
    found = [klx.mean_regret(Judge(), Gaussian([1, 0]), key, HORIZON, 256, []) for key in keys]
    means, errors = np.array([(x.mean_regret[-1], x.stderr[-1]) for x in found]).T
    assert (abs(means - truth) < 2 * errors).sum() >= 10
    assert abs(means.mean() - truth) < 3 * errors.mean() / len(found) ** 0.5 < (truth - 1) / 2
