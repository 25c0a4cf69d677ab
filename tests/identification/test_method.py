"""A method's statistic and thresholds, and its advice in live use."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_array_equal
from scipy import special

import klx
from klx import arms, families, identification
from klx.environments.streams import Streams
from klx.identification import Evidence, thresholds

KEY = jax.random.key(0)
pytestmark = pytest.mark.usefixtures("unoptimised")


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def test_the_mixture_threshold_is_its_definition():
    def inverse_h(x):
        return -special.lambertw(-np.exp(-x), -1).real

    for delta, count in ((0.9, 2), (0.1, 4), (1e-9, 100)):
        x = (inverse_h(1 + np.log((count - 1) / delta) / 2) + np.log(np.pi**2 / 3)) / 2
        is_large = x >= 1 / np.log(1.5) + np.log(np.log(1.5))
        h = np.exp(1 / inverse_h(x)) * inverse_h(x) if is_large else 1.5 * (x - np.log(np.log(1.5)))
        found = thresholds.level(thresholds.MixtureThreshold(), 100, 100, delta, count)
        assert float(found) == pytest.approx(6 * np.log(np.log(50) + 1) + 4 * h, 1e-5)


@pytest.mark.parametrize("epsilon", [None, 0.1])
def test_chernoffs_statistic_is_the_least_cost_of_an_alternative(epsilon):
    n, means = np.array([30.0, 7, 400, 12, 9]), np.array([0.7, 0, 0.69, 0.75, 1])
    evidence = Evidence(458, n, means, n > 0, families.Bernoulli(), epsilon)
    found, shift = jax.jit(lambda x: x.against(jnp.int32(0)))(evidence), epsilon or 0
    for arm in range(1, 5):
        q = np.linspace(0, 1 - shift, 200_001)[1:-1]
        least = (n[0] * kl(means[0], q) + n[arm] * kl(means[arm], q + shift)).min()
        assert float(found[arm]) == pytest.approx(least * (means[arm] < 0.7 + shift), 1e-4, 1e-6)


def test_live_advice_names_an_arm_or_a_cause():
    method = identification.kl_lucb()
    state = method.init(3)
    for arm in (0, 1, 0):
        state = method.update(state, arm, arm)
    assert method.advise(state, KEY, 0.05)[1] == (False, 1, 2)
    with pytest.raises(klx.InputError, match="leaves none out"):
        identification.kl_lucb(best=3).init(2)


@pytest.mark.slow
def test_live_advice_refuses_a_threshold_of_nan():
    method = identification.kl_lucb("log(-t/δ)")
    state = method.init(2)
    for arm in (0, 1, 0, 1):
        state = method.update(state, arm, arm)
    with pytest.raises(klx.InputError, match="gives NaN at t = 4"):
        method.advise(state, KEY, 0.05)


@pytest.mark.parametrize("make", [identification.kl_lucb, identification.kl_racing])
@pytest.mark.parametrize(
    ("order", "rewards", "most"),
    [
        (lambda advised, step: [advised] * 10, (0, 0, 1), 130),
        # With these, neither the leader's draws alone nor the rivals' could ever part the bounds.
        (lambda advised, step: [advised] * 10, (0.3, 0.3, 0.7), 1000),
        (lambda advised, step: [advised] * 2, (0.3, 0.3, 0.7), 1000),
        (lambda advised, step: [0, 1, 2, 2][: 3 + step % 2], (0, 0, 1), 130),
        (lambda advised, step: [0] * 40 + [1] * 50 + [2] if step == 0 else [2], (0, 0, 1), 130),
    ],
)
def test_live_use_stops_whatever_the_order_of_the_draws(make, order, rewards, most):
    method = make()
    state, advice = method.advise(method.init(3), KEY, 0.05)
    for step in range(most):
        for arm in order(advice.arm, step):
            state = method.update(state, arm, rewards[arm])
        # Asking twice changes nothing.
        state, first = method.advise(state, KEY, 0.05)
        state, advice = method.advise(state, KEY, 0.05)
        assert first == advice
        if advice.stop or state.t > most:
            break
    assert advice.stop and advice.answer == 2
    # It stops no sooner than the proof allows, in which r is at least each arm's draws.
    n = np.asarray(state.pulls)
    least = np.log(11.1 * 3 * n**1.1 / 0.05)
    q = np.linspace(0, 1, 1001)[:, None]
    is_plausible = n * kl(np.array(rewards, float), q) <= least
    assert not (is_plausible[:, 2:] & is_plausible[:, :2]).any()


@pytest.mark.parametrize("name", [slow("kl_lucb"), slow("track_and_stop")])
def test_live_use_repeats_a_run(name):
    method, three = getattr(identification, name)("log(t / delta)"), arms.Gaussian([0, 1.5, 0.5])
    out, method = klx.identify(method, three, KEY, 0.1, 300), method.suited_to(three)
    reward = jax.jit(lambda *where: Streams.of(KEY, 299).reward(three, *where))
    state, advice = method.advise(method.init(3), KEY, 0.1)
    while not advice.stop:
        state = method.update(state, advice.arm, reward(advice.arm, state.pulls[advice.arm]))
        state, advice = method.advise(state, KEY, 0.1)
    assert_array_equal(state.pulls, out.pulls[299])
    assert advice.answer == out.answer[299] == 1
