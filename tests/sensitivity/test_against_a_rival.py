"""The search and tuning against a rival, and a scaled g, checked by exact regrets."""

import jax
import numpy as np
import pytest
from cases import long
from scipy.special import rel_entr

import klx
from klx.sensitivity import worst_case
from klx.specs.recipes import Reader

KEY = jax.random.key(0)


def c_log_t(c):
    return klx.policies.kl_ucb(klx.formula("c * log(t)", c=float(c)))


def exact(policy, arms, horizon):
    return klx.exact(policy, arms, horizon).mean_regret[-1]


def regrets_on_grid(g, horizon, means):
    """Give kl-UCB's exact regret on every pair of means, by counting the paths to each state."""
    counts = np.arange(horizon + 1)
    n, wins = np.meshgrid(counts, counts, indexing="ij")
    mean = np.minimum(wins / np.maximum(n, 1), 1)
    # paths[n, s, r]: the first arm has n pulls and s successes, and the second r successes.
    paths = np.zeros((horizon + 1,) * 3)
    paths[1, :2, :2] = 1
    for t in range(2, horizon):
        radius = np.maximum(g(t, np.maximum(n, 1), horizon, 2), 0) / np.maximum(n, 1)
        low, high = mean, np.ones_like(mean)
        for _ in range(45):
            q = (low + high) / 2
            is_far = rel_entr(mean, q) + rel_entr(1 - mean, 1 - q) > radius
            low, high = np.where(is_far, low, q), np.where(is_far, q, high)
        index = np.where(radius > 0, low, mean)
        lead = index[: t + 1, : t + 1, None] - index[t::-1, None, : t + 1]
        now = paths[: t + 1, : t + 1, : t + 1].copy()
        first = now * (1 + np.sign(lead)) / 2
        paths[:] = 0
        for won in (0, 1):
            paths[1 : t + 2, won : t + 1 + won, : t + 1] += first
            paths[: t + 1, : t + 1, won : t + 1 + won] += now - first
    chances = means[:, None, None] ** wins * (1 - means[:, None, None]) ** (n - wins).clip(0)
    pulls = sum((horizon - i) * chances[:, i] @ paths[i] @ chances[:, -1 - i].T for i in counts)
    return np.tril(np.subtract.outer(means, means) * pulls)


@pytest.mark.parametrize(
    ("own", "rival", "horizon"),
    [
        long("c*log(t); c=0.3", "c*log(t); c=1", 100),
        long("c*log(t); c=1", "c*log(t); c=0.5", 100),
        long("c*log(t); c=0.5", "c*log(t); c=1", 100),
    ],
)
def test_the_search_finds_the_largest_loss_on_a_fine_grid(own, rival, horizon):
    policies = [Reader().kl_ucb(g).build({}, klx.arms.BernoulliPrior(2)) for g in (own, rival)]
    means = np.linspace(0, 1, 201)
    with jax.enable_x64():
        mine, theirs = (regrets_on_grid(x.g, horizon, means) for x in policies)
    top = means[list(np.unravel_index((mine - theirs).argmax(), mine.shape))]

    def loss(arms):
        return exact(policies[0], arms, horizon) - exact(policies[1], arms, horizon)

    most = loss(klx.arms.Bernoulli(top))
    assert most == pytest.approx((mine - theirs).max(), rel=1e-3)
    found = worst_case(policies[0], 2, KEY, horizon, versus=policies[1])
    assert loss(found.arms) > 0.9 * most
    assert abs(found.difference.mean - loss(found.arms)) < 4 * found.difference.stderr


@pytest.mark.long
def test_tuning_against_a_rival_lowers_the_largest_ratio():
    instances = [klx.arms.Bernoulli([0.9, 0.6]), klx.arms.Bernoulli([0.9, 0.05])]
    rival = [exact(c_log_t(1), arms, 40) for arms in instances]

    def largest(policy):
        return max(np.divide([exact(policy, arms, 40) for arms in instances], rival))

    sizes = {"steps": 100, "test_runs": 16_384, "worst": False}
    tuned = klx.tune(c_log_t(2), instances, KEY, 40, 1024, versus=c_log_t(1), **sizes)
    assert largest(tuned.policy) < 1.02 * min(largest(c_log_t(c)) for c in np.arange(1, 13) / 10)
    for found, truth in zip(tuned.rival, rival, strict=True):
        assert abs(found.mean - truth) < 4 * found.stderr


def test_g_scale_multiplies_g():
    arms = klx.arms.Bernoulli([0.9, 0.6])
    scaled = Reader().policy("kl-ucb:g_scale=0.5").build({}, arms)
    assert exact(scaled, arms, 12) == pytest.approx(exact(c_log_t(0.5), arms, 12))
    for text, cause in (("thompson:g_scale=2", "no exploration"), ("ucb:g_scale=0", "g_scale")):
        with pytest.raises(klx.InputError, match=cause):
            Reader().policy(text).build({}, arms)
