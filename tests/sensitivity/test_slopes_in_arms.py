"""Slopes in the arms' means and variances."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from scipy import stats

import klx
from klx import policies
from klx.sensitivity import regret_slopes

RUNS = 500_000
KEY = jax.random.key(0)
TWO = klx.arms.Bernoulli([0.7, 0.5])
GREEDY = policies.index(lambda mean: mean)


@pytest.mark.slow
def test_the_slopes_in_the_means_are_the_exact_ones():
    truth = np.array([1.271240, -2.882676])
    out = regret_slopes(policies.kl_ucb(), TWO, KEY, 50, RUNS, of="arms")
    assert (out.stderr.means < 0.02 * abs(truth)).all()
    assert (abs(out.slope.means - truth) < 4 * out.stderr.means).all()


def greedy_regret(law, first, second):
    """In three rounds, the worse arm is pulled again if its first reward is the larger."""
    one, two = law(first), law(second)
    tie = one.expect(lambda x: two.pmf(x) / 2) if hasattr(one.dist, "pmf") else 0
    return (one.mean() - two.mean()) * (1 + one.expect(two.sf) + tie)


@pytest.mark.parametrize(
    ("arms", "law"),
    [
        (klx.arms.Gaussian([2, 1], 3), lambda mean: stats.norm(mean, 3**0.5)),
        slow(klx.arms.Poisson([2, 1]), stats.poisson),
        slow(klx.arms.Exponential([2, 1]), lambda mean: stats.expon(scale=mean)),
    ],
)
@pytest.mark.slow
def test_slopes_in_other_families(arms, law, unoptimised):
    out = regret_slopes(GREEDY, arms, KEY, 3, 200_000, of="arms")
    steps = 1e-3 * np.eye(2)
    truth = [
        (greedy_regret(law, *(arms.means + x)) - greedy_regret(law, *(arms.means - x))) / 2e-3
        for x in steps
    ]
    assert (abs(out.slope.means - np.array(truth)) < 4 * out.stderr.means).all()
    assert (out.stderr.means < 0.003).all()
    if hasattr(arms, "variance"):  # The regret is 1 + Φ(-1 / sqrt(2 variance)).
        assert abs(out.slope.variance - stats.norm.pdf(6**-0.5) * 6**-1.5) < 4 * out.stderr.variance


@pytest.mark.slow
def test_one_gradient_has_the_means_and_the_policy(unoptimised):
    def loss(means, c):
        return klx.expected_regret(policies.moss(c), klx.arms.Bernoulli(means), KEY, 20, 256)

    in_means, in_c = jax.grad(loss, (0, 1))(jnp.array([0.7, 0.5]), 2.0)
    known = regret_slopes(policies.moss(2.0), TWO, KEY, 20, 256, of="arms")
    assert np.asarray(in_means) == pytest.approx(np.asarray(known.slope.means), rel=1e-3)
    assert in_c == pytest.approx(float(loss(TWO.means, 2.2) - loss(TWO.means, 1.8)) / 0.4, rel=1e-3)


@pytest.mark.slow
def test_a_mean_at_the_end_of_its_range_is_refused():
    with pytest.raises(klx.InputError, match="strictly inside"):
        regret_slopes(policies.ucb(), klx.arms.Bernoulli([1, 0.5]), KEY, 5, 8, of="arms")


@pytest.mark.slow
def test_tied_best_arms_have_no_slope():
    with pytest.raises(klx.InputError, match="where the best arms tie"):
        regret_slopes(klx.policies.ucb(), klx.arms.Bernoulli([0.5, 0.5]), KEY, 20, 8, of="arms")


@pytest.mark.slow
def test_a_reward_too_rare_to_be_met_is_refused():
    with pytest.raises(klx.InputError, match="play more runs"):
        regret_slopes(policies.kl_ucb(), klx.arms.Bernoulli([0.5, 1e-6]), KEY, 3, RUNS, of="arms")


@pytest.mark.slow
def test_a_rare_reward_that_is_met_has_its_part_of_the_slope():
    # In three rounds the regret is (p - q) (1 + (1 + q - p) / 2), whose slope in q is p - q - 3/2.
    out = regret_slopes(policies.kl_ucb(), klx.arms.Bernoulli([0.5, 1e-3]), KEY, 3, RUNS, of="arms")
    assert abs(out.slope.means[1] - (0.5 - 1e-3 - 1.5)) < 4 * out.stderr.means[1] < 0.1
