"""Policies that forget, where they meet late rewards, traced settings, gradients and tuning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klx
from klx import policies
from klx.arms import Bernoulli
from klx.environments import Batched, Changing

KEY, UCB = jax.random.key(0), policies.ucb()
ROWS = [Bernoulli([0.9, 0.5]), Bernoulli([0.1, 0.5])]
SWAP = Changing(ROWS)
pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize(
    "policy", [policies.sliding_window(UCB, 2), policies.discounted(UCB, 0.5)], ids=["w", "d"]
)
def test_what_is_pending_is_not_what_is_forgotten(policy):
    state = policy.update_many(policy.init(2, 100), [0, 0, 1, 0, 1], [1, 0, 1, 1, 0])
    shown = policy.inner_state(policy.at_round(state, 8, [4, 4]))
    assert_allclose(shown.pulls_made - shown.pulls, [1, 2])
    with pytest.raises(klx.InputError, match="already seen"):
        policy.at_round(state, 8, [2, 4])


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        (lambda w: (policies.sliding_window(UCB, w, longest=7), SWAP), [5, 0, 5.5, 8]),
        (lambda d: (policies.discounted(UCB, d), SWAP), [0.5, 0, 1.5, np.nan]),
        (lambda c: (UCB, Changing([*ROWS, ROWS[0]], c)), [[4, 8], [8, 4], [-5, 4], [4.5, 8]]),
        (lambda e: (UCB, Batched(ROWS[0], ends=e)), [[4, 8], [8, 4], [-5, 4], [4.5, 8]]),
    ],
    ids=["window", "discount", "changes", "ends"],
)
@pytest.mark.slow
def test_a_bad_traced_setting_fails_its_runs(problem, settings):
    ok = jax.jit(lambda x: klx.simulate(*problem(x), KEY, 12, 2, []).ok.any())
    assert [bool(ok(jnp.array(x, float))) for x in settings] == [True, False, False, False]


@pytest.mark.parametrize(
    "problem",
    [
        lambda w: (policies.sliding_window(UCB, w, longest=30), SWAP),
        lambda c: (UCB, Changing(ROWS, c[None])),
    ],
)
def test_a_whole_number_has_no_slope_of_zero(problem):
    with pytest.raises(klx.InputError, match="sweep it in a grid"):
        jax.grad(lambda x: klx.expected_regret(*problem(x), KEY, 50, 8))(jnp.array(20.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("discount", "ends"), [(0.9, [0.89, 0.91]), (0.5, [0.45, 0.55]), (1, [0.999, 1])]
)
def test_a_discount_moves_by_a_share_of_its_distance_from_one(discount, ends):
    def policy(discount):
        return policies.discounted(policies.thompson(), discount)

    found = klx.sensitivity.regret_slopes(policy(discount), SWAP, KEY, 100, 256)
    assert_allclose([found.low.discount, found.high.discount], ends, 1e-5)
    low, high = (klx.simulate(policy(x), SWAP, KEY, 100, 256).mean_regret[-1] for x in ends)
    assert_allclose(found.slope.discount, (high - low) / np.ptp(ends), 0.02)


@pytest.mark.slow
def test_a_tuned_discount_never_passes_one():
    policy = policies.discounted(policies.thompson(), 0.9)
    tuned = klx.tune(policy, ROWS[0], KEY, 100, 512, steps=40, test_runs=4096, worst=False)
    assert 0.97 < tuned.policy.discount <= 1 and tuned.regret < 0.7 * tuned.initial_regret
