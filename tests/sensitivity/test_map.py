"""The last split and its map, against paired runs."""

import jax
import numpy as np
import pytest

import klx
from klx import Estimate
from klx.sensitivity import SlopeWarning, regret_slopes, sensitivity_map
from klx.sensitivity.splits import Check

pytestmark = pytest.mark.filterwarnings("error::klx.sensitivity.SlopeWarning")

KEY = jax.random.key(0)
TWO = klx.arms.Bernoulli([0.9, 0.8])
TEN = klx.arms.Bernoulli([0.1] + [0.05] * 3 + [0.02] * 3 + [0.01] * 3)
C_LOG_T = klx.formula("c * log(t)", c=1.0)
POLICY = klx.policies.kl_ucb(C_LOG_T)


@pytest.fixture(scope="module")
def two_arms():
    return sensitivity_map(POLICY, TWO, KEY, 200, 200_000)


@pytest.mark.slow
def test_the_cells_sum_to_the_exact_secant(two_arms):
    assert two_arms.values.sum() == pytest.approx(two_arms.total.mean)
    assert two_arms.total.mean == pytest.approx(0.791, rel=0.1)
    assert abs(two_arms.paired.mean - 0.791) < 3 * two_arms.paired.stderr
    assert two_arms.trusted and two_arms.merged > 0.8


@pytest.mark.parametrize(
    ("t", "n"), [((2, 100), (1, 200)), ((180, 200), (1, 80)), ((100, 200), (80, 200))]
)
@pytest.mark.slow
@pytest.mark.long
def test_a_region_agrees_with_runs_that_move_g_only_there(two_arms, t, n):
    def regrets(c):
        text = "log(t) * (1 + c * (t >= t0) * (t < t1) * (n >= n0) * (n < n1))"
        g = klx.formula(text, c=c, t0=t[0], t1=t[1], n0=n[0], n1=n[1])
        return klx.simulate(klx.policies.kl_ucb(g), TWO, KEY, 200, 40_000, at=[]).regret[:, 0]

    direct, mapped = (
        Estimate.of(np.asarray(regrets(0.03) - regrets(-0.03)) / 0.06),
        two_arms.region(t, n),
    )
    noise = np.hypot(direct.stderr, mapped.stderr)
    assert abs(direct.mean) > 4 * noise
    assert abs(mapped.mean - direct.mean) < max(3 * noise, 0.1 * abs(direct.mean))


@pytest.mark.slow
def test_the_slope_by_name_is_the_total_of_the_map():
    total = sensitivity_map(POLICY, TWO, KEY, 12, 200_000).total
    out = regret_slopes(POLICY, TWO, KEY, 12, 200_000, method="last-split")
    found = float(out.slope.constants["c"]), float(out.stderr.constants["c"])
    assert found == pytest.approx(tuple(total), rel=1e-3)


@pytest.mark.slow
def test_the_picture_is_centred_on_zero(two_arms):
    mesh = klx.plots.sensitivity_map(two_arms).collections[0]
    assert mesh.norm.vmax == -mesh.norm.vmin == abs(two_arms.values).max()
    is_clear = abs(two_arms.values) > 2 * two_arms.stderr
    assert mesh.get_array().sum() == pytest.approx(two_arms.values[is_clear].sum())


@pytest.mark.slow
@pytest.mark.long
def test_ten_arms_agree_at_the_chosen_h_and_warn_at_a_large_one():
    out = sensitivity_map(POLICY, TEN, KEY, 150, 40_000)
    assert out.total.stderr < 0.08 * out.paired.mean
    assert abs(out.total.mean - out.paired.mean) < 3 * out.total.stderr
    with pytest.warns(SlopeWarning, match="paired runs give"):
        out = sensitivity_map(POLICY, TEN, KEY, 150, 40_000, h=0.1)
    assert not out.trusted and out.total.mean < 0.5 * out.paired.mean


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_the_last_split_differentiates_a_rescaled_empirical_policy():
    arms = klx.arms.Discrete([0, 5, 10], [[0.2, 0.3, 0.5], [0.5, 0.4, 0.1]])

    def loss(g):
        policy = klx.policies.rescaled(klx.policies.empirical_kl_ucb(g), 0, 10)
        return klx.expected_regret(policy, arms, KEY, 15, 1024, method="last-split", scale=0.3)

    # The check against paired runs is part of the call, and a warning fails this test.
    assert jax.grad(loss)(C_LOG_T).constants["c"] > 0.5


def test_a_failed_check_warns_under_jit_too():
    missed = Check(Estimate(1.0, 0.01), Estimate(1.2, 0.01), 0.01, 0.9)
    with pytest.warns(SlopeWarning):
        jax.jit(Check.warn_unless_passed)(missed)
        jax.effects_barrier()


def test_what_has_no_map_is_refused():
    with pytest.raises(klx.InputError, match="no exploration function"):
        sensitivity_map(klx.policies.thompson(), TWO, KEY, 200)
    with pytest.raises(klx.InputError, match="never used"):
        sensitivity_map(POLICY, TWO, KEY, 2)
    with pytest.raises(klx.InputError, match="on the host"):
        jax.jit(lambda key: sensitivity_map(POLICY, TWO, key, 200))(KEY)
