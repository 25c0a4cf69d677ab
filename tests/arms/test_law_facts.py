"""Variances, cumulants and tilts, against mpmath; and which arms are known to have them."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import klx
from klx import arms
from klx.arms.laws import kind_of, law_of, tiltable
from klx.arms.priors import beta_shapes

VALUES, CHANCES = [-1, 2, 5], [[0.25, 0.5, 0.25], [0.625, 0.375, 0]]


def finite(values, chances):
    return lambda t: sum(p * mp.exp(t * x) for x, p in zip(values, chances, strict=True))


def clipped(scale, clip):
    def generating(t):
        rate = 1 / mp.mpf(scale) - t
        return -mp.expm1(-rate * clip) / (rate * scale) + mp.exp(-rate * clip)

    return generating


# Arms, and the moment generating function of each.
LAWS = [
    (arms.Bernoulli([2**-20, 0.875]), [finite([0, 1], [1 - p, p]) for p in (2**-20, 0.875)]),
    (arms.Discrete(VALUES, CHANCES), [finite(VALUES, row) for row in CHANCES]),
    (
        arms.Gaussian([-3, 2], [4, 1]),
        [lambda t: mp.exp(2 * t * t - 3 * t), lambda t: mp.exp(t * t / 2 + 2 * t)],
    ),
    (arms.Poisson([0.25, 40]), [lambda t, m=m: mp.exp(m * mp.expm1(t)) for m in (0.25, 40)]),
    (arms.Exponential([0.125, 0.25]), [lambda t, m=m: 1 / (1 - m * t) for m in (0.125, 0.25)]),
    (arms.Exponential([0.75, 40], clip=3), [clipped(0.75, 3), clipped(40, 3)]),
]
THETAS = np.array([-200, -9, -1, -0.25, -(2**-10), -(2**-20), 2**-20, 2**-10, 0.25, 1, 3])


def facts(law, theta):
    return law.variances, law.cumulant(theta), law.tilted(theta).means


@pytest.mark.parametrize(("law", "functions"), LAWS, ids=[law.reward_law for law, _ in LAWS])
def test_facts_match_the_generating_function(law, functions):
    with mp.workdps(60):
        logs = [lambda t, f=f: mp.log(f(t)) for f in functions]
        thetas = [mp.mpf(t) for t in THETAS]
        variances = np.array([mp.diff(f, 0, 2) for f in logs], float)
        cumulants = np.array([[f(t) - t * mp.diff(f, 0) for f in logs] for t in thetas], float)
        means = np.array([[mp.diff(f, t) for f in logs] for t in thetas], float)
    theta = np.stack([THETAS, THETAS], axis=1)
    # A clipped cumulant is a difference, so it is right only to a rounding of theta × mean.
    slack = abs(theta * law.means) * (law.reward_law == "clipped exponential")
    for found, eps in [(facts(law, theta), 1e-14), (jax.jit(facts)(law, theta), 1e-6)]:
        np.testing.assert_allclose(found[0], variances, rtol=2 * eps)
        assert (abs(found[1] - cumulants) <= eps * (2 * cumulants + slack)).all()
        np.testing.assert_allclose(found[2], means, rtol=4 * eps, atol=1e-30)


@pytest.mark.parametrize(("law", "functions"), LAWS, ids=[law.reward_law for law, _ in LAWS])
def test_a_cumulant_about_the_least_reward_keeps_its_digits(law, functions):
    least, thetas = max(law.support[0], -5), [-1e14, -50, -1, -1e-6]
    with mp.workdps(60):
        expected = [
            [mp.log(f(mp.mpf(t))) - mp.mpf(t) * float(least) for f in functions] for t in thetas
        ]
    found = jax.jit(type(law).cumulant)(law, np.outer(thetas, [1, 1]), least)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=2e-6)


def test_bernoulli_arms_take_any_tilt():
    law = arms.Bernoulli([0, 0.3, 1])
    theta = np.array([-np.inf, -1e30, 0, 1e30, np.inf])[:, None] * np.ones(3)
    for _, cumulant, means in (facts(law, theta), jax.jit(facts)(law, theta)):
        np.testing.assert_allclose(means, [[0, p, 1] for p in (0, 0, 0.3, 1, 1)], rtol=1e-7)
        expected = [[0, x, 0] for x in (np.inf, 3e29, 0, 7e29, np.inf)]
        np.testing.assert_allclose(cumulant, expected, rtol=1e-6)


def test_tilted_clipped_arms_pay_by_their_law():
    law = arms.Exponential([2, 2, 2, 2, 2], clip=3)
    theta, keys = np.array([0, -4, 0.5, 0.625, 4]), jax.random.split(jax.random.key(0), 40_000)
    draws = jax.jit(
        jax.vmap(jax.vmap(lambda law, *x: law.draw(*x), (None, 0, None)), (None, None, 0))
    )
    tilted = np.asarray(draws(law.tilted(theta), jnp.arange(5), keys), float)
    natural = np.asarray(draws(law, jnp.arange(5), keys), float)
    np.testing.assert_allclose(tilted[:, 0], natural[:, 0], atol=1e-5)
    weights = np.exp(theta * (natural - law.means) - law.cumulant(theta))
    for level in (0.1, 1, 2, 2.9, 2.99999):
        difference = (tilted > level) - weights * (natural > level)
        assert (abs(difference.mean(0)) <= 4 * difference.std(0) / 200 + 1e-4).all()


@klx.pytree
class Halved(arms.Bernoulli):
    def draw(self, arm, key):
        return super().draw(arm, key) / 2


@klx.pytree
class Declared(arms.Arms):
    means: jax.Array
    reward_law = "poisson"

    def draw(self, arm, key):
        return jax.random.poisson(key, self.means[arm]).astype(float)


@klx.pytree
class Normal(arms.Arms):
    means: jax.Array
    variances: jax.Array

    def draw(self, arm, key):
        return self.means[arm] + 2 * jax.random.normal(key)

    def cumulant(self, theta):
        return 2 * theta**2

    def tilted(self, theta):
        return Normal(self.means + 4 * theta, self.variances)


def test_only_arms_that_pay_by_a_law_have_its_facts():
    means = np.array([0.5, 0.25])
    plain, own = arms.Bernoulli(means), Normal(means, np.full(2, 4))
    assert law_of(plain) is tiltable(plain) is plain
    assert type(law_of(Declared(means))) is type(tiltable(Declared(means))) is arms.Poisson
    assert law_of(own) is None and tiltable(own) is own
    for other in (Halved(means), arms.BetaPrior(), klx.environments.Environment(plain)):
        assert law_of(other) is tiltable(other) is None
    assert tiltable(arms.Beta([1, 2], [3, 4])) is None
    assert kind_of(arms.BetaPrior()) is arms.Bernoulli and kind_of(Halved(means)) is None


def test_beta_priors_are_told_from_others():
    @klx.pytree
    class Low(arms.BernoulliPrior):
        def fresh_arms(self, key):
            return arms.Bernoulli(super().fresh_arms(key).means / 2)

    assert beta_shapes(arms.BernoulliPrior()) == (1, 1)
    assert beta_shapes(arms.BetaPrior(2, 3, 4)) == (3, 4)
    assert beta_shapes(Low()) is beta_shapes(arms.GaussianPrior()) is None
