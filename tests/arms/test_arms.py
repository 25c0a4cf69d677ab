import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import klx
from klx import arms
from klx._random import uniform_from
from klx.environments.streams import Streams

DRAWS = 200_000


@jax.jit
def rewards(problem):
    """The first rewards of each arm in one run: (arms, DRAWS)."""
    streams = Streams.of(jax.random.key(0), 0)
    draw = jax.vmap(lambda arm, k: problem.draw(arm, streams.for_reward(arm, k)), (None, 0))
    return jax.vmap(draw, (0, None))(jnp.arange(len(problem)), jnp.arange(DRAWS))


def discrete(values, rows):
    laws = [stats.rv_discrete(values=(values, row)) for row in rows]
    return arms.Discrete(values, rows), laws


@pytest.mark.parametrize(
    ("problem", "laws"),
    [
        (arms.Bernoulli([0, 1e-3, 0.8, 1]), [stats.bernoulli(p) for p in (0, 1e-3, 0.8, 1)]),
        (arms.Gaussian([-3, 2], [4, 0.25]), [stats.norm(-3, 2), stats.norm(2, 0.5)]),
        (arms.Poisson([0.3, 40]), [stats.poisson(0.3), stats.poisson(40)]),
        (arms.Exponential([0.5, 3]), [stats.expon(scale=0.5), stats.expon(scale=3)]),
        discrete([-1, 2, 5], [[0.2, 0.5, 0.3], [0.6, 0, 0.4]]),
        discrete(np.arange(37), np.random.default_rng(0).dirichlet(np.ones(37), 2)),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.slow
def test_rewards_follow_their_laws(problem, laws):
    samples = np.asarray(rewards(problem), float)
    np.testing.assert_allclose(problem.means, [law.mean() for law in laws], atol=1e-12)
    for sample, law in zip(samples, laws, strict=True):
        assert abs(sample.mean() - law.mean()) <= 4 * law.std() / math.sqrt(DRAWS)
        points = law.ppf([1e-4, *np.linspace(0.02, 0.98, 25), 1 - 1e-4])
        chance = law.cdf(points).clip(0, 1)
        error = abs((sample[:, None] <= points).mean(axis=0) - chance)
        assert (error <= 4 * np.sqrt(chance * (1 - chance) / DRAWS) + 1e-12).all()
        assert problem.support[0] <= sample.min() and sample.max() <= problem.support[1]


def test_draws_are_independent_across_pulls_and_arms():
    first, second = np.asarray(rewards(arms.Gaussian([0, 0], [1, 1])), float)
    for x, y in [(first, second), (first[1:], first[:-1]), (first[1:], second[:-1])]:
        assert abs(np.mean(x * y)) < 4 / math.sqrt(DRAWS)
        assert abs(np.mean((x**2 - 1) * (y**2 - 1))) < 8 / math.sqrt(DRAWS)


def test_clipped_arms_know_their_clipped_means():
    problem = arms.Exponential([1, 2, 3, 4, 5], clip=10)
    expected = [0.999954600070, 1.986524106002, 2.892978019958, 3.671660005504, 4.323323583817]
    np.testing.assert_allclose(problem.means, expected, rtol=1e-12)
    samples = np.asarray(rewards(problem), float)
    assert (abs(samples.mean(axis=1) - expected) < 4 * samples.std(axis=1) / DRAWS**0.5).all()
    assert samples.max() == 10


@pytest.mark.parametrize("mean", [1e-15, 1e-10, 1e-7, 0.3])
def test_rare_rewards_keep_their_chance_in_float32(mean):
    # The uniform rises with its 64 bits, so bisection counts the words that are a success.
    low, high = 0, 2**64
    while high - low > 1:
        middle = (low + high) // 2
        words = jnp.uint32(middle >> 32), jnp.uint32(middle % 2**32)
        low, high = (middle, high) if uniform_from(*words) < mean else (low, middle)
    assert high / 2**64 == pytest.approx(mean, rel=1e-4, abs=0)


def test_uniforms_are_never_0_or_1():
    words = jnp.array([0, 2**32 - 1], jnp.uint32)
    least, greatest = uniform_from(words, words)
    assert least > 0 and greatest < 1


def test_one_law_pays_alike_in_either_dtype_and_either_class():
    single = rewards(arms.Bernoulli([0.1, 0.2, 0.8, 0.9]))
    table = arms.Discrete([0, 1], [[0.9, 0.1], [0.8, 0.2], [0.2, 0.8], [0.1, 0.9]])
    np.testing.assert_array_equal(rewards(table), single)
    with jax.enable_x64():
        np.testing.assert_array_equal(rewards(arms.Bernoulli([0.1, 0.2, 0.8, 0.9])), single)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: arms.Bernoulli([0.5, 1.8]), "between 0 and 1, but got 1.8"),
        (lambda: arms.Bernoulli([0.5, math.nan]), "nan"),
        (lambda: arms.Bernoulli([0.5]), "from 2 to"),
        (lambda: arms.Bernoulli(0.5), "from 2 to"),
        (lambda: arms.Bernoulli("0.9,0.8"), "numeric"),
        (lambda: arms.Gaussian([0, math.inf]), "finite"),
        (lambda: arms.Gaussian([0, 1], 0), "positive"),
        (lambda: arms.Gaussian([0, 1], [1, 1, 1]), "one for each"),
        (lambda: arms.Poisson([1, -1]), "-1"),
        (lambda: arms.Exponential([1, 0]), "positive"),
        (lambda: arms.Exponential([1, 2], clip=-1), "clip"),
        (lambda: arms.Discrete([0, 1], [[0.5, 0.4], [1, 0]]), "sum to 1"),
        (lambda: arms.Discrete([0, 1], [[1.5, -0.5], [1, 0]]), "at least 0"),
        (lambda: arms.Discrete([0, 1, 2], [[0.5, 0.5], [1, 0]]), "a column for each value"),
        (lambda: arms.Discrete([0, 1], [[1], [1, 0]]), "equal length"),
        (lambda: arms.BernoulliPrior(1), "between 2"),
    ],
)
def test_bad_arms_are_refused(make, cause):
    with pytest.raises(klx.InputError, match=cause):
        make()


def test_a_traced_gap_that_float32_loses_is_not_ok():
    def play(gap):
        problem = arms.Bernoulli(jnp.array([0.5 + gap, 0.5]))
        return klx.simulate(klx.policies.ucb(), problem, jax.random.key(0), 4, 2)

    runs = jax.jit(jax.vmap(play))(jnp.array([1e-8, 1e-7, 1e-4]))
    assert runs.ok.tolist() == [False, False, True]
    assert np.isnan(runs.regret[:2]).all()
