"""No override in a subclass of a built-in family is ignored."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klx
from klx import families

PROMISES = [
    "two_outcomes",
    "conjugate_prior",
    "variance_bound",
    "sublinear_upper",
    "shifted_upper",
    "score_series",
    "upper_at_score",
]


class Quadratic:
    def kl(self, p, q):
        return 2 * (p - q) ** 2


@pytest.mark.parametrize(
    ("base", "arguments"),
    [
        (families.Bernoulli, ()),
        (families.Binomial, (3,)),
        (families.Poisson, ()),
        (families.Gamma, (2,)),
        (families.NegativeBinomial, ()),
        (families.Gaussian, ()),
        (families.LogPartition, (jnp.exp,)),
    ],
)
def test_everything_follows_an_overridden_kl(base, arguments):
    family = klx.pytree(type("Mine", (Quadratic, base), {}))(*arguments)
    assert not any(getattr(family, name) for name in PROMISES)
    found = jax.jit(lambda x: (family.upper(x, 0.08), family.lower(x, 0.08), family.variance_at(x)))
    np.testing.assert_allclose(found(0.5), [0.7, 0.3, 0.25], rtol=1e-6)


def test_the_bounds_keep_to_an_overridden_range():
    @klx.pytree
    class Capped(families.Gaussian):
        mean_range = (0.0, 1.0)

    assert Capped().upper(0.5, 2) == 1 and Capped().score_series is None


def test_only_what_rests_on_an_override_is_lost():
    @klx.pytree
    class Wider(families.Bernoulli):
        def upper(self, mean, radius):
            return super().upper(mean, 2 * radius)

    @klx.pytree
    class Again(Quadratic, families.Bernoulli):
        variance_bound = 0.25

    assert Wider().two_outcomes and Wider().score_series is Wider().upper_at_score is None
    assert Again().variance_bound == 0.25 and not Again().two_outcomes
    for family in (families.Bernoulli(), families.Binomial(2), families.Exponential()):
        assert family.score_series and family.upper_at_score and family.sublinear_upper


def test_kl_ucb_plays_an_overridden_kl():
    """With this kl the index is mean + sqrt(log(t) / (2 n)), and the regret is 12.79."""

    @klx.pytree
    class Mine(families.Bernoulli):
        kl = Quadratic.kl

    policy, arms = klx.policies.kl_ucb(family=Mine()), klx.arms.Bernoulli([0.1, 0.05])
    regret = np.asarray(klx.simulate(policy, arms, jax.random.key(0), 1000, 256).regret)[:, -1]
    assert abs(regret.mean() - 12.79) < 4 * regret.std() / 16 < 1
