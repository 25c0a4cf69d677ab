import functools
import math

import jax
import numpy as np
import pytest

import klx
from klx import policies
from klx.arms import Bernoulli, BernoulliPrior

TWO = Bernoulli([0.9, 0.8])


def test_known_laws():
    short = klx.exact(policies.kl_ucb(), TWO, 20)
    mean = short.final_law @ np.arange(21)
    assert mean == pytest.approx(7.188055512937, abs=1e-11)
    assert short.mean_pulls[-1] == pytest.approx([20 - mean, mean])
    assert short.mean_regret[-1] == pytest.approx(0.1 * mean, rel=1e-12)
    spread = math.sqrt(short.final_law @ (np.arange(21) - mean) ** 2)
    assert spread == pytest.approx(5.526646568697, abs=1e-11)
    for policy, pulls in [
        (policies.kl_ucb(), 23.742782716032),
        (policies.kl_ucb_plus_plus(), 29.118564347053),
    ]:
        assert klx.exact(policy, TWO, 100).mean_pulls[-1, 1] == pytest.approx(pulls, abs=1e-10)
    assert short.mean_regret.dtype == np.float64 and not short.stderr.any()
    assert not jax.config.jax_enable_x64


def test_ties_are_split_and_sure_arms_are_learnt():
    equal = klx.exact(policies.kl_ucb(), Bernoulli([0.5, 0.5]), 20)
    assert equal.mean_pulls[-1, 1] == pytest.approx(10, abs=1e-12)
    assert not equal.mean_regret.any()
    assert klx.exact(policies.kl_ucb(), Bernoulli([1, 0]), 100).mean_pulls[-1].tolist() == [99, 1]


def test_bayes_regret_against_a_recursion_and_quadrature():
    horizon = 9

    def regret(means):
        @functools.cache
        def onward(pulls, wins):
            t = sum(pulls)
            if t == horizon:
                return 0
            if t < 2:
                best = [t]
            else:
                ucb = [
                    s / n + math.sqrt(math.log(t) / (2 * n))
                    for n, s in zip(pulls, wins, strict=True)
                ]
                best = [arm for arm in (0, 1) if ucb[arm] == max(ucb)]
            total = 0
            for arm in best:
                more = (pulls[0] + 1 - arm, pulls[1] + arm)
                total += max(means) - means[arm] + (1 - means[arm]) * onward(more, wins)
                total += means[arm] * onward(more, (wins[0] + 1 - arm, wins[1] + arm))
            return total / len(best)

        return onward((0, 0), (0, 0))

    got = klx.exact(policies.ucb(), Bernoulli([0.3, 0.65]), horizon).mean_regret[-1]
    assert got == pytest.approx(regret((0.3, 0.65)), rel=1e-12)
    # Regret is a polynomial on each side of the diagonal, so Gauss's rule is exact there.
    nodes, weights = np.polynomial.legendre.leggauss(7)
    rule = list(zip((nodes + 1) / 2, weights / 2, strict=True))
    bayes = sum(2 * v * w * x * regret((x, x * y)) for x, v in rule for y, w in rule)
    got = klx.exact(policies.ucb(), BernoulliPrior(2), horizon).mean_regret[-1]
    assert got == pytest.approx(bayes, rel=1e-12)


@pytest.mark.parametrize(
    ("policy", "arms", "horizon", "cause"),
    [
        (policies.kl_ucb(), TWO, 501, "500"),
        (policies.kl_ucb(), Bernoulli([0.1, 0.2, 0.3]), 20, "two Bernoulli arms"),
        (policies.ucb(), klx.arms.Poisson([1, 2]), 20, "two Bernoulli arms"),
        (policies.rescaled(policies.ucb(), 0, 1), TWO, 20, "index policy"),
        (policies.kl_ucb("sqrt(20 - t)"), TWO, 30, "NaN at t = 21"),
        (policies.index(lambda mean: mean / mean), TWO, 20, "NaN"),
    ],
)
def test_refusals(policy, arms, horizon, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.exact(policy, arms, horizon)
