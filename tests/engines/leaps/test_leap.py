"""`leap` against the exact law, `simulate`, and closed forms at a trillion rounds."""

import jax
import mpmath
import numpy as np
import pytest
from cases import long, slow
from scipy import optimize, special, stats

import klx
from klx.arms import Bernoulli, Exponential, Poisson
from klx.engines.leaps import playing
from klx.engines.problem import Problem, checkpoints, make_problem
from klx.engines.registry import ENGINES
from klx.exploration.parser import parse

KEY = jax.random.key(0)
TWO = Bernoulli([0.9, 0.8])
FORMULAS = {
    "log t": "log(t)",
    "c = 3": klx.exploration.log_t().text.replace("c", "3"),
    "plus": klx.exploration.log_ratio().text,
    "plus plus": klx.exploration.plus_plus().text,
    "budget": klx.exploration.log_budget().text,
    "jumps": "where(t < T / 2, 1, 6) + 2 * (n > 10)",
    "falls": "3 * log(T / t)",
    "greedy": "0",
    "hole": "log(t) + 0 * log(abs(t - 54321) - 0.5)",
}
UNBOUNDED = klx.families.Poisson, klx.families.Exponential
KL_UCBS = ["log t", "c = 3", "plus", "plus plus"]
# With "log t" and "budget", these families give UCB and MOSS.
UCB, MOSS = klx.families.Gaussian(0.25), klx.families.Gaussian(0.5)


# Strides rest on the certificate too, so they would be no independent witness.
by_rounds = jax.jit(ENGINES["one-solve"].play)


def policy_of(name, family=None):
    """One formula holds them all and a constant picks, so each family is compiled once."""
    names = KL_UCBS if isinstance(family, UNBOUNDED) else list(FORMULAS)
    parts = (f"where(abs(pick - {i}), 0, {FORMULAS[other]})" for i, other in enumerate(names))
    return klx.policies.kl_ucb(klx.formula(" + ".join(parts), pick=names.index(name)), family)


def assert_law(sample, law):
    """A chi-squared test on bins of at least 2% each, and no draw that the law forbids."""
    assert (law[sample] > 0).all()
    bins = np.unique(np.floor((law.cumsum() - law / 2) * 12), return_inverse=True)[1]
    seen = np.bincount(bins[sample], minlength=bins.max() + 1)
    expected = np.bincount(bins, law) * len(sample)
    used = expected > 1
    assert stats.chi2.sf(((seen - expected)[used] ** 2 / expected[used]).sum(), used.sum()) > 1e-4


def assert_alike(first, second):
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert stats.ttest_ind(first, second).pvalue > 1e-4
    assert stats.ttest_ind(*((x - x.mean()) ** 2 for x in (first, second))).pvalue > 1e-4
    assert stats.ks_2samp(first, second).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "family", "means"),
    [
        *((name, None, (0.9, 0.8)) for name in [*KL_UCBS, "jumps", "falls", "greedy"]),
        *[("log t", UCB, (0.9, 0.8)), ("budget", MOSS, (0.9, 0.8))],
        *(("log t", None, means) for means in [(0.5, 0.5), (0.99, 0.95), (0.05, 0.15), (1, 1)]),
    ],
)
@pytest.mark.slow
def test_the_exact_law_at_small_horizons(name, family, means):
    policy, arms, runs = policy_of(name, family), Bernoulli(means), 4000
    truth = klx.exact(policy, arms, 50, at=[0, 1, 2, 3, 7, 20])
    out = klx.leap(policy, arms, KEY, 50, runs, at=truth.times)
    assert_law(out.pulls[:, -1, 1], truth.final_law)
    for found, expected in [
        (out.pulls[:, :, 1], truth.mean_pulls[:, 1]),
        (out.realised_regret, truth.mean_regret),
    ]:
        assert (abs(found.mean(0) - expected) <= 4 * found.std(0) / runs**0.5 + 1e-9).all()


@pytest.mark.parametrize(
    ("name", "family", "arms"),
    [
        *(
            (slow if name == "log t" else long)(name, arms.family, arms)
            for arms in (TWO, Poisson([2, 1.5]), Exponential([4, 5, 2]))
            for name in KL_UCBS
        ),
        *[slow("log t", UCB, TWO), slow("budget", MOSS, TWO), slow("jumps", None, TWO)],
    ],
)
def test_the_law_of_rounds_at_a_hundred_thousand(name, family, arms):
    policy, at = policy_of(name, family), [100, 3000]
    leaps = klx.leap(policy, arms, KEY, 10**5, 256, at=at)
    rounds = by_rounds(make_problem(policy, arms, jax.random.key(1), 10**5, 256, at))
    worse = np.argsort(arms.means)[-2]
    for time in range(3):
        assert_alike(leaps.pulls[:, time, worse], rounds.pulls[:, time, worse])
    assert_alike(leaps.realised_regret[:, -1], rounds.realised_regret[:, -1])


@pytest.mark.parametrize(
    "arms", [Bernoulli([0.9, 0.1]), slow(Poisson([3, 0.1])), Exponential([5, 1, 1])]
)
@pytest.mark.slow
def test_rewards_add_up_to_their_normal_law(arms):
    """Stopping at the wrong failure, or a bias of one part in a million, would show here."""
    out = klx.leap(policy_of("plus plus", arms.family), arms, KEY, 10**12, 96, at=[10**4, 10**8])
    variance = (out.pulls * np.asarray(arms.family.variance_at(arms.means))).sum(axis=2)
    for noise in ((out.realised_regret - out.regret) / np.sqrt(variance)).T:
        assert stats.kstest(noise, "norm").pvalue > 1e-3


@pytest.mark.slow
def test_a_trillion_rounds_against_a_first_passage_law():
    """By then the leader's index is all but fixed: the rival is pulled until its own is lower."""
    horizon = 10**12
    g = np.log(horizon)

    def kl(p, q):
        return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)

    level = optimize.brentq(lambda q: horizon * kl(0.9, q) - g, 0.9, 0.91)
    alive, law = np.ones(1), np.zeros(3000)
    for n in range(1, len(law)):
        alive, mean = np.convolve(alive, [0.2, 0.8]), np.arange(n + 1) / n
        stops = (mean < level) & (n * kl(mean, level) > g)
        law[n], alive = alive[stops].sum(), np.where(stops, 0, alive)
    out = klx.leap(policy_of("log t"), TWO, KEY, horizon, 256, at=[])
    pulls = out.pulls[:, 0, 1]
    assert_law(pulls, law)
    assert abs(pulls.mean() - law @ np.arange(len(law))) < 4 * stats.sem(pulls)


@pytest.mark.slow
def test_sure_rewards_give_the_very_round_of_a_late_pull():
    """UCB on (1, 0) makes its 14th pull of the worse arm near t = 2e11."""
    with mpmath.workdps(40):

        def excess(t):
            bonus = mpmath.sqrt(mpmath.log(t) / 2)
            return bonus / mpmath.sqrt(13) - 1 - bonus / mpmath.sqrt(t - 13)

        t = int(mpmath.ceil(mpmath.findroot(excess, (1e11, 1e12), solver="anderson")))
    out = klx.leap(policy_of("log t", UCB), Bernoulli([1, 0]), KEY, 10**12, 2, at=[t, t + 1])
    assert out.pulls[:, :, 1].tolist() == [[13, 14, 14]] * 2


@pytest.mark.parametrize("name", ["log t", "plus", "plus plus", "jumps", "falls"])
def test_sure_rewards_give_the_path_of_a_plain_loop(name):
    policy, horizon = policy_of(name, klx.families.Gaussian(30.0)), 20_000
    out = klx.leap(policy, Bernoulli([0, 1]), KEY, horizon, 1, at=np.arange(1, 251) * 79)
    # Between two pulls of the worse arm, the later rounds are all looked at together.
    tree, t = parse(FORMULAS[name]), np.arange(horizon + 1.0)
    worse, start = np.ones(horizon + 1), 2

    def bonus(n):
        g = tree.evaluate({"t": t[start:-1], "n": n, "T": horizon, "K": 2}, np)
        return np.sqrt(60 * np.maximum(g, 0) / n)

    while (ahead := bonus(worse[-1]) > 1 + bonus(t[start:-1] - worse[-1])).any():
        start += ahead.argmax() + 1
        worse[start:] += 1
    np.testing.assert_array_equal(out.pulls[0, :, 0], worse[out.times])
    assert worse[-1] > 100


def test_the_result_is_in_64_bits_whatever_the_setting():
    out = klx.leap(policy_of("log t"), TWO, KEY, 1e10, 3)
    assert jax.numpy.zeros(()).dtype == np.float32
    assert all(isinstance(leaf, np.ndarray | np.bool_) for leaf in jax.tree.leaves(out))
    assert out.pulls.dtype == out.times.dtype == np.int64 and out.regret.dtype == np.float64
    assert out.ok and out.times[-1] == 10**10 and "10,000,000,000" in repr(out)
    assert (out.pulls.sum(axis=2) == out.times).all() and (np.diff(out.pulls, axis=1) >= 0).all()
    np.testing.assert_allclose(out.regret, 0.1 * out.pulls[:, :, 1], rtol=1e-14)
    with jax.enable_x64():
        again = klx.leap(policy_of("log t"), TWO, jax.random.key_data(KEY), 1e10, 3)
    np.testing.assert_array_equal(again.realised_regret, out.realised_regret)


@pytest.mark.parametrize("arms", [TWO, slow(Poisson([2, 1.5])), Exponential([4, 5, 2])])
def test_a_run_does_not_depend_on_the_others(arms, monkeypatch):
    monkeypatch.setattr(playing, "cores", lambda: 3)
    policy = policy_of("log t", arms.family)
    many = klx.leap(policy, arms, KEY, 10**5, 100)
    few = klx.leap(policy, arms, KEY, 10**5, 5, first_run=77)
    np.testing.assert_array_equal(few.pulls, many.pulls[77:82])
    np.testing.assert_array_equal(few.realised_regret, many.realised_regret[77:82])
    assert len(np.unique(many.realised_regret[:, -1])) > 70


def test_one_round_of_nan_is_not_leapt_over():
    with pytest.raises(klx.InputError, match=r"run 7 met a NaN in an index at t = 54,321$"):
        klx.leap(policy_of("hole"), TWO, KEY, 10**6, 1, first_run=7)


def test_rewards_that_overflow_are_reported():
    arms = Exponential([1e305, 1e304, 1e303])
    with pytest.raises(klx.InputError, match="overflows"):
        playing.play(
            Problem(
                policy_of("log t", arms.family), arms, KEY, np.arange(1), checkpoints(10**5), 10**5
            )
        )


def test_a_run_that_outlasts_the_limit_is_stopped(monkeypatch):
    monkeypatch.setattr("klx.engines.leaps.playing.MAX_RUN_STEPS", 10)
    with pytest.raises(klx.InputError, match="far more steps than the limit"):
        klx.leap(policy_of("log t"), TWO, KEY, 10**9, 100)


@pytest.mark.parametrize("policy", [slow(klx.policies.imed()), long(klx.policies.ucb_v())])
def test_any_index_leaps_with_the_exact_law_and_that_of_rounds(policy):
    pulls = klx.leap(policy, TWO, KEY, 20_000, 3000, at=[50]).pulls[..., 1]
    assert_law(pulls[:, 0], klx.exact(policy, TWO, 50).final_law)
    problem = make_problem(policy, TWO, KEY, 20_000, 3000, [])
    assert_alike(pulls[:, 1], jax.jit(ENGINES["plain"].play)(problem).pulls[:, -1, 1])


@pytest.mark.long
def test_imed_leaps_on_exponential_arms():
    policy, arms = klx.policies.imed(klx.families.Exponential()), Exponential([5, 3])
    truth = jax.jit(ENGINES["plain"].play)(make_problem(policy, arms, KEY, 20_000, 3000, []))
    assert_alike(klx.leap(policy, arms, KEY, 20_000, 3000, []).pulls[:, 0, 1], truth.pulls[:, 0, 1])
