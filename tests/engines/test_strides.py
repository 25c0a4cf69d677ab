"""Strides against the plain loop, on the same rewards; and their certificate against mpmath."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from cases import long, random_text, slow

import klx
from klx import arms, families, policies
from klx.engines import rounds
from klx.engines.block import Block
from klx.engines.counts import Counts
from klx.engines.problem import Problem, make_problem
from klx.engines.registry import play
from klx.engines.strides.pace import Pace
from klx.engines.strides.pool import furthest_behind, play_strides
from klx.engines.strides.survey import ByFloor
from klx.sensitivity.paired import Scaled

KEY = jax.random.key(3)
# It counts a cycle as nearly free, so that strides are taken however short they are.
EAGER = Pace(survey_cost=0.01, draw_cost=0)
# One program serves a g that is smooth, that jumps both ways, and that falls to 0.
OF_T = "a * log(t) + jump * (t > 900) * (t < 1300) - fall * t"
SHAPES = [(1, 0, 0), (1, 9, 0), (2, 0, 0.007)]
DATA_G = "log(t) + log(1 + n * (best_mean - mean)^2) / 2"
STATISTICS = ["t", "n", "mean", "variance", "best_mean", "(t - 900)", "(mean - 0.8)", "0.5", "(-2)"]
# A jump, an oscillation and a pole.
ROUGH = ["3 * (t > 900) * (mean < 0.81)", "2 * sin(n / 7)", "1 / (t - 1000.5)"]
MEANS = [(0.9, 0.8, 0.1), (0.5, 0.5, 0.5), (1, 0, 0.9), (1, 1, 0), (0, 0, 0), (0.02, 0.01, 0)]


@jax.jit
def by_strides(problem):
    (account, ok, _), effort = play_strides(
        Block.of(problem), klx.Recorder(), problem.times, problem.pace
    )
    return jnp.moveaxis(account.pulls, -1, 0), account.realised_regret.T, ok, effort


plain = jax.jit(functools.partial(play, engine="plain"))


def compare(policy, problem, runs=1024, horizon=2500, pace=EAGER):
    posed = make_problem(policy, problem, KEY, horizon, runs, None)
    pulls, realised, ok, effort = by_strides(posed._replace(pace=pace))
    truth = plain(posed)
    same = (np.asarray(pulls) == np.asarray(truth.pulls)).all((1, 2))
    assert np.asarray(ok).all()
    assert same.mean() >= 0.999
    found, true = np.asarray(realised)[same], np.asarray(truth.realised_regret)[same]
    np.testing.assert_allclose(found, true, atol=0.02)
    return int(effort.rounds) / horizon


@pytest.mark.parametrize("x64", [False, slow(True)])
@pytest.mark.slow
def test_same_pulls_on_bernoulli_arms_whatever_g_and_the_means(x64):
    cases = [(shape, MEANS[0]) for shape in SHAPES] + [(SHAPES[0], means) for means in MEANS[1:]]
    with jax.enable_x64(x64):
        for (a, jump, fall), means in cases:
            policy = policies.kl_ucb(klx.formula(OF_T, a=a, jump=jump, fall=fall))
            assert compare(policy, arms.Bernoulli(means)) < 0.4


@pytest.mark.parametrize(
    ("policy", "problem", "x64"),
    [
        slow(policies.kl_ucb_plus(families.Gaussian(2)), arms.Gaussian([-1, -1.3], 2), False),
        slow(policies.kl_ucb_plus_plus(families.Poisson()), arms.Poisson([3, 2.5]), False),
        slow(policies.kl_ucb(family=families.Exponential()), arms.Exponential([5, 4]), True),
        slow(policies.rescaled(policies.moss(), -1, 10), arms.Exponential([5, 3], clip=10), False),
    ],
    ids=["gaussian", "poisson", "exponential", "rescaled"],
)
def test_same_pulls_in_other_families(policy, problem, x64):
    with jax.enable_x64(x64):
        assert compare(policy, problem) < 0.4


@pytest.mark.slow
def test_strides_that_do_not_pay_are_given_up_and_change_nothing():
    policy = policies.kl_ucb(klx.formula(OF_T, a=1, jump=0, fall=0))
    assert compare(policy, arms.Bernoulli([1, 1, 0]), pace=Pace()) == 1
    assert compare(policy, arms.Bernoulli([0.9, 0.2, 0.1]), pace=Pace()) < 0.4


@pytest.mark.slow
def test_simulate_takes_strides_under_jit_and_vmap():
    def pulls(c, horizon, at):
        policy = policies.kl_ucb(klx.formula("c * log(t)", c=c))
        return klx.simulate(policy, arms.BernoulliPrior(2), KEY, horizon, 32, at).pulls[:, 0]

    cs = jnp.array([0.5, 1.0])
    long = jax.jit(jax.vmap(lambda c: pulls(c, 10_000, [9999])))(cs)
    np.testing.assert_array_equal(long, [pulls(c, 9999, []) for c in cs])


def test_who_gets_strides():
    def pace(policy, horizon=10_000, problem=None):
        return make_problem(policy, problem or arms.Bernoulli([0.9, 0.8]), KEY, horizon, 1, []).pace

    formula = klx.formula("log(t)")
    assert all(pace(make()) for make in (policies.kl_ucb, policies.moss, policies.kl_ucb_plus))
    assert pace(policies.kl_ucb(Scaled(formula, 2.0)))
    assert not pace(policies.kl_ucb(), horizon=5000)
    assert pace(policies.kl_ucb(lambda t, n: jnp.log(t)))
    assert pace(policies.kl_ucb(family=families.Gaussian([1, 2])))
    assert all(pace(make()) for make in (policies.imed, policies.ucb_v, policies.ada_ucb))
    assert pace(policies.index(lambda mean, n: mean + 1 / n))
    assert not pace(policies.kl_ucb(lambda t, n: jnp.arctan(t)))
    assert not pace(policies.index(lambda mean, n: mean + n % 3))
    assert not any(pace(make()) for make in (policies.bayes_ucb, policies.dmed, LooksAhead, Wraps))


@klx.pytree
class LooksAhead(policies.IndexPolicy):
    """It reads a changed copy of the statistics, whose variance is not that of the box."""

    def indices(self, state):
        return dataclasses.replace(state, pulls=jnp.maximum(state.pulls, 9)).variance


@klx.pytree
class Wraps(policies.IndexPolicy):
    """Its integers overflow."""

    def indices(self, state):
        return state.mean + (state.t * state.t > 0) / state.n


@klx.pytree
class ByTotals(policies.IndexPolicy):
    def indices(self, state):
        return state.total / state.n + (state.total < 200) / jnp.sqrt(state.pulls.astype(float))


@pytest.mark.parametrize(
    ("policy", "problem", "x64"),
    [
        slow(policies.imed(), arms.Bernoulli([0.9, 0.8, 0.1]), False),
        slow(policies.ucb_v(), arms.Discrete([0, 0.3, 1], [[1, 0, 0], [0.2, 0.3, 0.5]]), False),
        long(policies.imed(families.Gaussian(2)), arms.Gaussian([-1, -1.5], 2), False),
        long(policies.imed(families.Exponential()), arms.Exponential([5, 3]), True),
        long(policies.ada_ucb(), arms.Bernoulli([0.9, 0.6, 0.1]), False),
        long(policies.kl_ucb(DATA_G), arms.Bernoulli([0.9, 0.7]), False),
        long(ByTotals(), arms.Bernoulli([0.9, 0.5]), False),
    ],
    ids=["imed", "variance", "gaussian", "exponential", "other arms", "g", "subclass"],
)
def test_same_pulls_for_other_indices(policy, problem, x64):
    with jax.enable_x64(x64):
        assert compare(policy, problem, runs=256) < 0.4


@pytest.mark.parametrize("seed", [slow(0), long(1), long(2), long(3)])
def test_same_pulls_for_random_indices(seed):
    """One program holds them all, and a constant picks. Their NaNs must stop the same runs."""
    rng = np.random.default_rng(seed)
    texts = [*ROUGH, *(random_text(rng, 2, STATISTICS) for _ in range(8))]
    bonus = " + ".join(f"where(abs(pick - {i}), 0, {text})" for i, text in enumerate(texts))
    shares = []
    for pick in range(len(texts)):
        text = f"mean + sqrt(log(t) / n) * (0.5 + 0.3 * tanh({bonus}))"
        policy = policies.index(klx.formula(text, pick=pick))
        posed = make_problem(policy, arms.Bernoulli([0.8, 0.6]), KEY, 2500, 128, [700])
        (pulls, _, ok, effort), truth = by_strides(posed._replace(pace=EAGER)), plain(posed)
        np.testing.assert_array_equal(ok, np.isfinite(truth.regret[:, -1]), texts[pick])
        np.testing.assert_array_equal(pulls[ok], truth.pulls[ok], texts[pick])
        shares.append(effort.rounds / 2500)
    assert np.median(shares) < 0.4


@pytest.mark.slow
def test_a_table_gives_any_index_the_pulls_of_plain_rounds():
    text = "mean + sqrt(c * variance * log(t) / n) + log(t) / n"
    policy = policies.index(klx.formula(text, c=np.repeat([0.1, 1, 2, 4], 32)))
    problem = Problem(policy, arms.Gaussian([1, 0.5]), KEY, np.tile(np.arange(32), 4), [2500], 2500)
    found, truth = (
        jax.jit(functools.partial(play, policy_axes=-1))(problem._replace(pace=pace)).pulls
        for pace in (EAGER.with_table(32, 2500, used_lanes=96), None)
    )
    np.testing.assert_array_equal(found[:96], truth[:96])
    assert (found[96:].sum(-1) < 2500).all()


def test_a_small_job_is_spared_the_compiling_of_strides(monkeypatch):
    paces = []

    def note(recorder, problem):
        paces.append(problem.pace is not None)
        return rounds.Recorded(None, None, np.ones(1, bool), None)

    def record(key, horizon, runs):
        klx.record(klx.Recorder(), policies.kl_ucb(), arms.Bernoulli([1, 0]), key, horizon, runs)

    monkeypatch.setattr(rounds, "record_runs", note)
    for horizon, runs in ((20_000, 500), (20_000, 5000), (100_000, 1)):
        record(KEY, horizon, runs)
    jax.eval_shape(lambda key: record(key, 20_000, 500), KEY)
    assert paces == [False, True, True, True]


def test_the_runs_furthest_behind_are_chosen():
    rng, choose = np.random.default_rng(0), jax.jit(furthest_behind, static_argnums=1)
    for most in (1, 2, 40, 10**6):
        for finished in (0, 0.5, 0.95):
            left = (rng.integers(0, most, 512) * (rng.random(512) > finished)).astype(np.float32)
            places = np.asarray(choose(left, 128))
            others = np.delete(left, places)
            assert len(others) == 512 - 128
            assert others.max() <= left[places].min() + np.ptp(left) / 32
            assert left[places].max() == left.max()


def xlog(p, q):
    return p * mpmath.log(p / q) if p else 0


KL = {
    families.Bernoulli(): lambda p, q: xlog(p, q) + xlog(1 - p, 1 - q) if q < 1 else mpmath.inf,
    families.Poisson(): lambda p, q: q - p + xlog(p, q),
    families.Gamma(2): lambda p, q: 2 * (p / q - 1 - mpmath.log(p / q)),
    families.NegativeBinomial(2): lambda p, q: xlog(p, q) - xlog(2 + p, 2 + q),
    families.Gaussian(2): lambda p, q: (p - q) ** 2 / 4,
}


@pytest.mark.parametrize("family", KL, ids=lambda family: type(family).__name__)
@pytest.mark.slow
def test_a_leader_at_its_floor_still_leads_at_the_end_of_its_window(family):
    rng, count = np.random.default_rng(1), 128
    pulls = np.exp(rng.uniform(0, [[12], [6]], (2, count))).astype(np.int32) + 1
    totals = (pulls * np.sort(rng.uniform(0.02, 0.98, (2, count)), 0)[::-1]).astype(np.float32)
    policy = policies.kl_ucb("0.5 * log(t)", family)
    problem = Problem(policy, arms.Bernoulli([0.5, 0.5]), KEY, np.arange(count), [1], 10**6)

    @jax.jit
    def leaders(pulls, totals):
        runs = ByFloor(Block.of(problem))
        sums = dataclasses.replace(runs.start().sums, total=totals)
        arm, certify = runs.survey(Counts(pulls.sum(0), pulls, sums, True))
        return arm, certify(None, jnp.inf, jnp.full(count, 65535.0))

    def index(mean, n, t):
        low, high, radius = mpmath.mpf(mean), mpmath.mpf(mean) + 1000, mpmath.log(t) / (2 * n)
        for _ in range(48):
            middle = (low + high) / 2
            low, high = (middle, high) if KL[family](mean, middle) < radius else (low, middle)
        return low

    chosen, found = jax.tree.map(lambda x: x.tolist(), leaders(pulls, totals))
    certain = np.flatnonzero(np.isfinite(found.floor))
    assert len(certain) > 0.8 * count
    for run in certain:
        arm, window, t = chosen[run], found.window[run], int(pulls[:, run].sum())
        n, rival = int(pulls[1 - arm, run]), float(totals[1 - arm, run])
        own = index(found.floor[run], int(pulls[arm, run]) + window, t)
        assert own > index(rival / n, n, t + window)
