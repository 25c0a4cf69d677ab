"""The simulator against the exact law, and the contracts that it keeps."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow

import klx
from klx import arms, policies
from klx.engines.problem import Problem
from klx.engines.registry import play

KEY = jax.random.key(0)
TWO = arms.Bernoulli([0.9, 0.8])


def scaled(c=1.0):
    return policies.kl_ucb(klx.formula("c * log(t)", c=c))


def many(policy, problem, horizon=60):
    """One shape for every test that wants precision, so that each g compiles once."""
    return klx.simulate(policy, problem, KEY, horizon, runs=200_000, at=[10])


def few(policy=None, problem=TWO, horizon=300, runs=400, **options):
    return klx.simulate(policy or scaled(), problem, KEY, horizon, runs, at=[100], **options)


def assert_agrees_with_exact(policy, problem):
    out, truth = many(policy, problem), klx.exact(policy, problem, 60, at=[10])
    assert out.regret.dtype == np.float32
    assert (
        abs(out.mean_regret - truth.mean_regret) <= 4 * out.stderr + 1e-6 * truth.mean_regret
    ).all()
    pulls = np.asarray(out.pulls[:, -1, 1])
    chance = truth.final_law.cumsum().clip(0, 1)
    seen = np.bincount(pulls, minlength=61).cumsum() / len(pulls)
    assert (abs(seen - chance) <= 4.5 * np.sqrt(chance * (1 - chance) / len(pulls)) + 2e-5).all()
    noise = np.asarray(out.realised_regret[:, -1] - out.regret[:, -1], float)
    assert abs(noise.mean()) <= 4 * noise.std() / math.sqrt(len(noise))


POLICIES = [
    scaled(),
    scaled(12),  # its indices round to 1 in float32
    scaled(0.2),
    policies.kl_ucb_plus(),
    policies.kl_ucb_plus_plus(),
    policies.kl_ucb("3 - t/15 + 5*(t > 50)"),
    policies.ucb(),
]


@pytest.mark.parametrize(
    ("policy", "means"),
    [
        (pytest.param if policy in POLICIES[:2] else slow)(policy, means, id=f"{policy.g}, {means}")
        for policy in POLICIES
        for means in [(0.9, 0.8), (0.45, 0.5), (0.002, 0.02), (0.9999, 0.995)]
    ],
)
def test_agrees_with_the_exact_law(policy, means):
    assert_agrees_with_exact(policy, arms.Bernoulli(means))


@pytest.mark.parametrize("prior", [arms.BetaPrior(2, [0.5, 3], 2), slow(arms.BernoulliPrior(2))])
@pytest.mark.slow
def test_a_prior_agrees_with_the_exact_law(prior):
    assert_agrees_with_exact(scaled(), prior)


@pytest.mark.slow
def test_spread_and_ties():
    pulls = np.asarray(many(scaled(), TWO, horizon=20).pulls[:, -1, 1])
    assert pulls.std() == pytest.approx(5.526646568697, abs=0.025)
    equal = many(scaled(), arms.Bernoulli([0.5, 0.5]), horizon=20)
    assert equal.mean_pulls[-1, 1] == pytest.approx(
        10, abs=4 * float(equal.pulls[:, -1].std()) / 447
    )
    assert not equal.regret.any()
    sure = few(problem=arms.Bernoulli([1, 0]))
    assert (sure.pulls[:, 0] == np.array([99, 1])).all()


@pytest.mark.parametrize("count", [5, 40])
def test_a_tie_is_uniform_among_the_exact_maxima(count):
    top = np.array([1, 3, count - 1])
    scores = jnp.full(count, np.nextafter(np.float32(1), 0)).at[top].set(1)
    choose = jax.jit(jax.vmap(policies.fair_argmax, (None, 0)))
    keys = jax.random.split(KEY, 90_000)
    chosen = np.bincount(choose(scores, keys), minlength=count)
    assert chosen[top].sum() == 90_000
    assert (abs(chosen[top] - 30_000) < 4 * math.sqrt(20_000)).all()
    assert (choose(scores.at[2].set(math.nan), keys) == -1).all()
    assert len(np.unique(choose(jnp.full(count, -math.inf), keys))) == count


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.usefixtures("unoptimised")
def test_the_best_is_found_where_copies_of_a_score_would_round_differently(count):
    """XLA may fuse a product and a sum in one copy of an expression, and not in another."""
    a, b, c = np.random.default_rng(0).random((3, 4096, count), np.float32)
    choose = jax.jit(jax.vmap(lambda a, b, c: policies.fair_argmax(-(a * b + jnp.log(c)), KEY)))
    np.testing.assert_array_equal(choose(a, b, c), np.argmin(a * b + np.log(c), axis=1))


def test_whole_scores_keep_the_digits_that_a_float_would_lose():
    choose = jax.vmap(policies.fair_argmax, (None, 0))
    assert (choose(jnp.array([2**30, 2**30 + 1]), jax.random.split(KEY, 50)) == 1).all()


@pytest.mark.slow
def test_a_runs_regrets_are_rounded_alike_in_narrow_and_wide_blocks():
    problem = policies.ucb(), arms.Bernoulli(np.linspace(0.11, 0.83, 11)), KEY, 60
    narrow, wide = (klx.simulate(*problem, runs, at=[]) for runs in (32, 4096))
    np.testing.assert_array_equal(narrow.regret, wide.regret[:32])
    np.testing.assert_array_equal(narrow.realised_regret, wide.realised_regret[:32])
    truth = np.asarray(wide.pulls) @ np.linspace(0.72, 0, 11)
    np.testing.assert_allclose(wide.regret, truth, rtol=1e-6)


@pytest.mark.slow
def test_a_run_depends_on_its_number_alone():
    out = few()
    chex.assert_trees_all_equal(out, few())
    np.testing.assert_array_equal(few(first_run=150).pulls[:250], out.pulls[150:])
    np.testing.assert_array_equal(few(runs=4).pulls[3], out.pulls[3])
    assert len(np.unique(out.realised_regret[:, -1] + 1000 * out.regret[:, -1])) > 300
    rounds = klx.trace(scaled(), TWO, KEY, 300, run=7)
    np.testing.assert_array_equal(rounds.pulls[np.array([99, 299])], out.pulls[7])
    assert 300 * 0.9 - rounds.reward.sum() == pytest.approx(
        float(out.realised_regret[7, -1]), abs=1e-3
    )


def test_policies_see_the_same_rewards():
    bold, shy = (klx.trace(scaled(c), TWO, KEY, 300, run=7) for c in (5, 0.3))
    assert (bold.arm != shy.arm).any()
    for arm in (0, 1):
        first, second = (np.asarray(run.reward)[np.asarray(run.arm) == arm] for run in (bold, shy))
        shared = min(len(first), len(second))
        np.testing.assert_array_equal(first[:shared], second[:shared])
    indices, arm = np.asarray(shy.indices), np.asarray(shy.arm)
    np.testing.assert_array_equal(indices[np.arange(300), arm], indices.max(axis=1))


def test_many_constants_means_and_horizons_compile_once():
    traces = []

    @klx.pytree
    class Counted:
        c: float

        def __call__(self, t, n):
            traces.append(t)
            return self.c * jnp.log(t)

    def regret(c):
        policy, problem = policies.kl_ucb(Counted(c)), arms.Bernoulli([c, 0.5])
        return float(few(policy, problem, horizon=101 + int(9 * c), runs=2).regret.sum())

    regret(0.5)
    first = len(traces)
    assert len({regret(c) for c in np.linspace(0, 1, 200).tolist()}) > 100
    assert len(traces) == first


@pytest.mark.slow
def test_memory_does_not_grow_with_the_horizon():
    def peak(horizon):
        run = jax.jit(lambda key: klx.simulate(scaled(), TWO, key, horizon, 64, at=[]))
        return run.lower(KEY).compile().memory_analysis().temp_size_in_bytes

    assert peak(100_000) == peak(1_000_000) < 100_000


def test_under_jit_and_vmap_a_failure_is_data(unoptimised):
    def run(c, mean):
        policy = policies.kl_ucb(klx.formula("sqrt(c - t)", c=c))
        return few(policy, arms.Bernoulli([mean, 0.5]), runs=8)

    # A g that is NaN only at the horizon is never used there.
    out = jax.jit(jax.vmap(run))(jnp.array([299.0, 298.0, 400.0]), jnp.array([0.6, 0.6, 1.8]))
    assert out.ok.tolist() == [True, False, False]
    assert np.isfinite(out.regret[0]).all() and np.isnan(out.regret[1:]).all()
    assert out.mean_regret.shape == out.stderr.shape == (3, 2)


def test_a_nan_index_is_an_error_that_the_trace_explains(unoptimised):
    policy = policies.index(lambda mean, t: mean + jnp.sqrt(20 - t))
    with pytest.raises(klx.InputError, match=r"run 0 met a NaN.*klx.trace"):
        few(policy)
    rounds = klx.trace(policy, TWO, KEY, 40)
    assert rounds.arm[20] >= 0 and rounds.arm[21] == -1
    assert repr(rounds).splitlines()[-1].split() == ["21", "-1", "nan", "nan", "nan"]


@pytest.mark.parametrize("engine", [functools.partial(klx.simulate, key=KEY, runs=4), klx.exact])
@pytest.mark.parametrize(
    "policy_of",
    [
        scaled,
        policies.ucb,
        lambda c: policies.kl_ucb(lambda t, n: c * jnp.log(t)),
        lambda c: policies.index(lambda mean, n: mean + c / n),
    ],
)
@pytest.mark.slow
def test_a_gradient_that_would_be_zero_raises(engine, policy_of):
    with pytest.raises(klx.InputError, match="expected_regret"):
        jax.grad(lambda c: engine(policy_of(c), TWO, horizon=20).mean_regret[-1])(1.0)


def test_a_gradient_in_the_means_raises():
    with pytest.raises(klx.InputError, match="would give 0"):
        jax.grad(lambda mean: few(problem=arms.Bernoulli([mean, 0.5])).mean_regret[-1])(0.9)


@pytest.mark.slow
def test_default_times_and_printing(unoptimised):
    out = klx.simulate(scaled(), TWO, KEY, 300, 16)
    assert out.times[0] == 1 and out.times[-1] == 300 and (np.diff(out.times) > 0).all()
    assert (out.times[5:] / out.times[4:-1]).max() < 1.4
    np.testing.assert_array_equal(out.pulls.sum(axis=2), np.tile(out.times, (16, 1)))
    np.testing.assert_allclose(out.regret, 0.1 * out.pulls[..., 1], rtol=1e-6)
    np.testing.assert_allclose(out.stderr, np.std(out.regret, axis=0, ddof=1) / 4, atol=1e-6)
    assert repr(out).startswith("Result of 16 runs") and len(repr(out).splitlines()) == 8


@pytest.mark.slow
def test_real_rewards_do_not_drift_in_float32():
    constant = arms.Discrete([0.1, 0.05], [[1, 0], [0, 1]])
    for engine in ("one-solve", "plain"):
        run = jax.jit(functools.partial(play, engine=engine))
        out = run(Problem(scaled(), constant, KEY, np.arange(1), np.array([200_000]), 200_000))
        assert abs(np.full(200_000, 0.1, np.float32).cumsum()[-1] - 20_000) > 10  # a bare sum
        assert out.realised_regret[0, 0] == pytest.approx(float(out.regret[0, 0]), abs=0.01)


@pytest.mark.slow
def test_a_hundred_arms():
    means = np.linspace(0.1, 0.9, 100)
    out = few(problem=arms.Bernoulli(means), horizon=3000, runs=32)
    assert (out.pulls[:, 0] == 1).all()
    np.testing.assert_allclose(out.regret, np.asarray(out.pulls) @ (0.9 - means), rtol=1e-5)
    assert out.mean_pulls[-1, 90:].sum() > 5 * out.mean_pulls[-1, :10].sum()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"horizon": 1}, "below the number of arms"),
        ({"horizon": 2.5}, "whole number"),
        ({"runs": 0}, "between 1"),
        ({"runs": 2 * 10**9}, "GiB of memory"),
        ({"first_run": -1}, "first_run"),
        ({"at": [50, 301]}, "between 0 and 300"),
        ({"key": 0}, "jax.random.key"),
        ({"arms": [0.9, 0.8]}, "klx.arms.Bernoulli"),
        ({"arms": arms.Bernoulli([[0.9, 0.8]] * 3)}, "vmap"),
        ({"arms": arms.Poisson([1, 2])}, "Bernoulli kl needs rewards in"),
        ({"arms": arms.Exponential([1, 2], clip=10)}, r"rescaled\(policy, 0, 10\)"),
        ({"policy": policies.rescaled(scaled(), 0, 0.5)}, "rescaled policy needs"),
        ({"policy": policies.kl_ucb}, "call it first"),
        ({"policy": policies.kl_ucb("sqrt(20 - t)")}, "NaN at t = 21, n = 1"),
        ({"policy": scaled([1, 2])}, "one number"),
    ],
)
def test_bad_input_is_refused_early(changes, cause):
    given = {"policy": scaled(), "arms": TWO, "key": KEY, "horizon": 300, "runs": 4}
    with pytest.raises(klx.InputError, match=cause) as caught:
        klx.simulate(**given | changes)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("problem", "horizon"),
    [
        (TWO, 2 * 10**6),
        (arms.Bernoulli([1 - 1e-8, 1 - 2e-8]), 100),
        (arms.Bernoulli([1e-30, 2e-30]), 100),
        (arms.Gaussian([1e6, 1e6 + 1]), 100),
        (arms.Discrete([0, 1e6, 1], [[0.5, 1e-10, 0.5], [1, 0, 0]]), 100),
    ],
)
def test_float32_refuses_what_it_would_distort(problem, horizon):
    with pytest.raises(klx.PrecisionError, match="enable_x64"):
        klx.simulate(policies.ucb(), problem, KEY, horizon, 1)
    with jax.enable_x64():
        assert klx.engines.problem.check_problem(policies.ucb(), problem, horizon) == horizon


def test_a_misspelt_parameter_of_an_index_is_named():
    with pytest.raises(klx.InputError, match="parameter 'maen'"):
        policies.index(lambda maen: maen)
