"""On random problems, float32, the plain path in float64, and `exact` agree or refuse.

A seed draws one structure, which compiles once, and then many sets of numbers for it.
"""

import functools

import jax
import numpy as np
import pytest
from cases import slow

import klx
from klx import arms, families, policies
from klx.engines.problem import Problem, check_problem
from klx.engines.registry import play

HORIZON, RUNS, DRAWS = 40, 1024, 12
TERMS = ["log(t)", "log+(t/n)", "log+(T/(K*n))", "sqrt(t)", "t/n", "1", "1/n", "(t > 20)"]
TERMS += ["exp(t*b/4)/n", "t^b", "log(1 + b/n)", "log(t)^b", "(sin(b*t) + 1)", "exp(-b*n)"]
plain = jax.jit(functools.partial(play, engine="plain"))


def size(random, decades):
    """Mostly near 1, and now and then far from it."""
    return 10 ** (random.uniform(-1, 1) * random.choice([0.5, 0.5, decades / 5, decades]))


def bernoullis(random, count):
    means = random.uniform(0, 1, count) * min(size(random, 8), 1)
    return arms.Bernoulli(random.choice([means, 1 - means, means.round(1)]))


def gaussians(random, count):
    scale, offset = size(random, 20), random.choice([0, size(random, 8)])
    spreads = scale * random.uniform(0.3, 2, count)
    return arms.Gaussian(scale * (offset + random.uniform(0, 1, count)), spreads**2)


def discrete(random, count):
    values = size(random, 20) * (random.choice([0, size(random, 8)]) + random.uniform(0, 1, 3))
    return arms.Discrete(values, random.dirichlet(np.ones(3), count))


ARMS = [
    bernoullis,
    bernoullis,
    gaussians,
    discrete,
    lambda random, count: arms.Poisson(size(random, 8) * random.uniform(0.3, 1, count)),
    lambda random, count: arms.Exponential(size(random, 20) * random.uniform(0.3, 1, count)),
    lambda random, count: arms.Beta(*(size(random, 6) * random.uniform(0.3, 1, (2, count)))),
]


def bernstein(c, mean, variance, n, t):
    return mean + c * jax.numpy.sqrt(variance * jax.numpy.log(t) / n)


POLICIES = [
    policies.kl_ucb,
    policies.kl_ucb,
    policies.kl_ucb,
    policies.dmed,
    lambda g, family: policies.imed(family),
    lambda g, family: policies.bayes_ucb(family),
    lambda g, family: policies.thompson(family),
    lambda g, family: policies.index(jax.tree_util.Partial(bernstein, g.constants["a"])),
]


def problems(seed):
    random = np.random.default_rng(seed)
    make_arms, make_policy = ARMS[seed % len(ARMS)], POLICIES[seed % len(POLICIES)]
    first, second = random.choice(TERMS, 2)
    count, text = random.choice([2, 2, 3]), f"a * {first} + c * {second} + 0 * b"
    for _ in range(DRAWS):
        g = klx.formula(text, a=size(random, 12), b=size(random, 2), c=size(random, 12))
        problem = make_arms(random, count)
        family = problem.family or families.Gaussian(np.ptp(problem.support) ** 2 / 4)
        yield make_policy(g, family), problem


def unless_refused(call):
    try:
        return call()
    except klx.InputError:
        return None


def assert_agree(policy, problem, key):
    """Return whether float32 served."""

    def in_float64():
        check_problem(policy, problem, HORIZON)
        out = plain(Problem(policy, problem, key, np.arange(RUNS), np.array([HORIZON]), HORIZON))
        return np.asarray(out.regret[:, -1]) if out.ok else None

    single = unless_refused(lambda: klx.simulate(policy, problem, key, HORIZON, RUNS, at=[]))
    with jax.enable_x64():
        double = unless_refused(in_float64)
    truth = unless_refused(lambda: klx.exact(policy, problem, HORIZON).mean_regret[-1])
    if double is None:
        assert single is None, (policy, problem)
        return False
    # What one run in `RUNS` can do to a mean, where none of these happened to.
    unseen = np.ptp(problem.means) * HORIZON / RUNS
    if truth is not None:
        assert abs(double.mean() - truth) <= 4 * double.std() / RUNS**0.5 + unseen, (
            policy,
            problem,
        )
    if single is not None:
        gaps = np.max(problem.means) - problem.means
        difference = np.asarray(single.pulls[:, -1]) @ gaps - double
        error = 4 * difference.std() / RUNS**0.5 + 1e-9 * unseen
        assert abs(difference.mean()) <= error, (policy, problem)
        assert single.mean_regret[-1] == pytest.approx((difference + double).mean(), rel=0.011)
    return single is not None


@pytest.mark.parametrize("seed", [0, *map(slow, (1, 2, 3, 4, 5, 6, 7, 10, 17))])
@pytest.mark.slow
def test_the_paths_agree_or_refuse(seed):
    served = [assert_agree(*problem, jax.random.key(seed)) for problem in problems(seed)]
    assert sum(served) >= DRAWS / 4
