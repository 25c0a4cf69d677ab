"""Replay certified leaps with the worst rewards: the leader never changes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klx
from klx._numerics import Sum
from klx.engines.certificate import zeros_to_lose
from klx.engines.leaps.lanes import certify
from klx.families import (
    Bernoulli,
    Binomial,
    Exponential,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
)
from klx.policies import Statistics

pytestmark = pytest.mark.usefixtures("float64")
CASES, PLACES, HORIZON = 1500, 17, 2e13
# Its constants make it rise, fall or jump in t, and fall in n.
G = "a * log+(t / n^b) + c * (t < 3 * n) + d * log+(T / t)"
SETTINGS = [(1, 0, 0, 0), (1, 1, 0, 0), (0, 0, 0, 1), (0.5, 0.5, 3, 0), (0, 0, 0, 0)]


@jax.jit
def scores(policy, pulls, totals):
    def of_state(pulls, totals):
        sums = Sum(totals, 0 * totals)
        return policy._scores(Statistics(pulls.sum(), HORIZON, pulls, sums, jnp.zeros(()), sums))

    return jax.vmap(of_state, -1, -1)(pulls, totals)


def close_races(rng, policy, top):
    """Three arms, with counts up to 1e12. The first has the largest count and leads by a little."""
    n = np.floor(10 ** rng.uniform(0, 12, CASES))
    pulls = np.stack([n, *np.ceil(n ** rng.uniform(0.2, 1, (2, CASES)))])
    totals = np.floor(pulls * top * rng.uniform(0, 0.7 if top == 1 else 0.1, pulls.shape))
    low, high = np.zeros(CASES), n * top
    for _ in range(45):
        totals[0] = np.floor((low + high) / 2)
        found = np.asarray(scores(policy, pulls, totals))
        ahead = found[0] > found[1:].max(axis=0)
        low, high = np.where(ahead, low, totals[0]), np.where(ahead, totals[0], high)
    totals[0] = np.minimum(high + np.floor((n / 30) ** rng.uniform(-0.2, 1, CASES)), n * top)
    return pulls, totals


def leads_after(policy, pulls, totals, more, reward):
    first = np.array([1, 0, 0])[:, None]
    found = np.asarray(scores(policy, pulls + first * more, totals + first * reward))
    return found[0] > found[1:].max(axis=0)


@pytest.mark.parametrize(
    ("family", "top"),
    [(Bernoulli(), 1), (Gaussian(0.5), 1), (Poisson(), 50), (Exponential(), 50)],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.slow
def test_zero_rewards_never_change_a_certified_leader(family, top):
    rng = np.random.default_rng(0)
    for setting in SETTINGS:
        g = klx.formula(G, **dict(zip("abcd", setting, strict=True)))
        policy = klx.policies.kl_ucb(g, family)
        pulls, totals = close_races(rng, policy, top)
        window = np.floor(pulls[0] ** rng.uniform(0, 1, CASES))
        first = np.zeros(CASES, np.int32)
        floor = np.asarray(jax.jit(certify)(policy, pulls, totals, first, window, HORIZON).floor)
        spare = np.asarray(jax.jit(zeros_to_lose)(pulls[0], totals[0], floor))
        last = np.minimum(spare - 1, window)
        certified = last >= 1
        assert certified.mean() > 0.3

        # Every round of a short leap; of a long one, rounds from its first to its last.
        for place in np.linspace(0, 1, PLACES):
            zeros = np.where(certified, np.round(place * last), 0)
            assert leads_after(policy, pulls, totals, zeros, 0)[certified].all()
            if top == 1:
                wins = np.floor(rng.random(CASES) * (window - zeros + 1))
                assert leads_after(policy, pulls, totals, zeros + wins, wins)[certified].all()

        # The replay could fail: where the zeros are the limit, thrice as many mostly lose the lead.
        limited = certified & (spare <= window)
        too_many = np.where(limited, 3 * spare, 0)
        assert leads_after(policy, pulls, totals, too_many, 0)[limited].mean() < 0.5


@pytest.mark.parametrize("family", [Binomial(3), Gamma(2.5), NegativeBinomial(2)])
def test_in_the_other_families_too_the_index_falls_no_faster_than_the_mean(family):
    means, radii = np.geomspace(1e-6, 3, 60)[:, None], np.geomspace(1e-12, 10, 40)[None]
    ratio = np.asarray(family.upper(means, radii)) / means
    assert (ratio[1:] <= ratio[:-1] * (1 + 1e-14)).all()


def test_ties_untried_arms_and_nans_certify_nothing():
    policy = klx.policies.kl_ucb(klx.formula("log(t) + 0 * log(1000 - t)"))
    pulls = np.array([[50.0, 50, 50, 900], [50, 0, 5, 90]])
    totals = np.array([[40.0, 40, 50, 900], [40, 0, 0, 0]])
    window = np.array([0.0, 1, 20, 20])
    floor = jax.jit(certify)(policy, pulls, totals, np.zeros(4, np.int32), window, 2000.0).floor
    assert list(np.isinf(floor)) == [True, True, False, True]
