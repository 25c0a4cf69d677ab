"""Thinning has the law of Thompson sampling, and a run's numbers depend on nothing but the run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import klx
from klx import arms, families, policies
from klx._numerics import tolerant
from klx._runtime.driver import lanes_for, over_runs
from klx.engines.problem import Luck, make_problem
from klx.engines.recorders import Recorder
from klx.engines.registry import Thinning, choose_engine, play, record_block
from klx.engines.thinning import waits
from klx.engines.thinning.posteriors import Beta, Normal
from klx.environments import Delayed
from klx.policies.posterior import ThompsonState

KEY, THOMPSON, TWO = jax.random.key(0), policies.thompson(), arms.Bernoulli([0.8, 0.55])
GAUSSIAN = arms.Gaussian([1.0, 0.5, 0.0], variance=[1.0, 2.0, 0.5])
LONG = 50_000


def _thinned(problem, runs):
    return play(problem._replace(run_ids=runs), engine="thinning").pulls


def _plain(problem, runs):
    return play(problem._replace(run_ids=runs), engine="plain").pulls


def pulls_by(engine, policy, problem, horizon, runs, at=()):
    posed = make_problem(policy, problem, KEY, horizon, runs, at)
    shared = posed._replace(run_ids=posed.run_ids[:0])
    return np.asarray(over_runs(engine, shared, posed.run_ids, lanes_for(len(problem))))


@pytest.mark.parametrize(
    ("policy", "problem", "horizon", "engine"),
    [
        (THOMPSON, TWO, LONG, "thinning"),
        (THOMPSON, TWO, LONG - 1, "rounds"),
        (THOMPSON, TWO, 10**7, "leaps"),
        (policies.thompson(prior=(0.5, 0.5)), arms.BernoulliPrior(3), LONG, "thinning"),
        (policies.thompson(GAUSSIAN.family), GAUSSIAN, 10**7, "thinning"),
        (THOMPSON, arms.Beta([1, 2], [2, 1]), LONG, "rounds"),
        (THOMPSON, Delayed(TWO, 1), LONG, "rounds"),
        (policies.thompson(families.Poisson()), arms.Poisson([1, 2]), LONG, "rounds"),
        (policies.sliding_window(THOMPSON, 100), TWO, LONG, "rounds"),
    ],
)
def test_which_problems_are_thinned(policy, problem, horizon, engine):
    assert choose_engine("auto", policy, problem, horizon)[0] == engine
    if horizon <= LONG:
        pace = make_problem(policy, problem, KEY, horizon, 1, []).pace
        assert isinstance(pace, Thinning) == (engine == "thinning")


def log_beta_density(a, b, y):
    return a * special.log_expit(y) + b * special.log_expit(-y) - special.betaln(a, b)


@jax.jit
@tolerant
def bounds_of(laws, mean):
    return waits.bounds_against(laws, jnp.zeros(len(mean), jnp.int32), mean)


def test_in_float32_the_beta_bound_covers_every_later_state():
    """Over the leader's later states and all draws, the density ratio is at most C M / slope."""
    random, count = np.random.default_rng(0), 200_000
    pulls = np.floor(10 ** random.uniform(0, 5.7, (2, count)))
    best = special.expit(random.normal(0, 5, count))
    second = special.expit(special.logit(best) - 10 ** random.uniform(-2.5, 1, count))
    wins = random.binomial(pulls.astype(int), [best, second])
    prior = np.where(random.random(count) < 0.5, 1, 10 ** random.uniform(-3, 3, (2, count)))
    laws = Beta(*np.float32([prior[0] + wins, prior[1] + (pulls - wins)]))
    floor, slopes, bounds = map(np.float64, bounds_of(laws, np.float32(wins[0] / pulls[0])))
    used = (bounds[1] < 1) & (bounds[1] > 1e-30)
    assert used.mean() > 0.1

    slope, a, b = slopes[1], np.float64(laws.a[1]), np.float64(laws.b[1])
    with np.errstate(all="ignore"):
        touch = np.log((a + slope) / (b - slope))
        tangent = log_beta_density(a, b, touch) + slope * touch - np.log(slope * bounds[1])
        for later in pulls[0] + 1, pulls[0] + 30, 2 * pulls[0], pulls[0] + 1e6, pulls[0]:
            least = np.ceil(np.float32(floor) * np.float32(later))
            a, b = prior[0] + least, prior[1] + later - least
            excess = (tangent + special.betaln(a - slope, b + slope) - special.betaln(a, b))[used]
            assert excess.max() < 0
    assert np.median(excess) > -0.4


def test_in_float32_the_normal_bound_covers_every_later_state():
    random, count = np.random.default_rng(1), 200_000
    variances = np.float32(10 ** random.uniform(-6, 0, (2, count)))
    best = np.float32(random.choice([-1, 1], count) * 10 ** random.uniform(-3, 3, count))
    means = np.float32([best, best - random.uniform(0, 8, count) * variances.sum(0) ** 0.5])
    floor, slopes, bounds = map(np.float64, bounds_of(Normal(means, variances), best))
    used = (bounds[1] < 1) & (bounds[1] > 1e-30)
    least, slope = floor - 2.0**-23 * abs(floor), slopes[1]
    most = slope * (means[1] - least) + slope**2 * variances.sum(0, float) / 2
    excess = (most - np.log(slope * np.sqrt(2 * np.pi * variances[1]) * bounds[1]))[used]
    assert used.mean() > 0.4 and excess.max() < 0 and np.median(excess) > -0.1


def test_in_float32_the_density_ratio_is_that_of_scipy():
    random = np.random.default_rng(2)
    rival = np.array([[0.01, 1, 40, 3, 9e3, 5], [7, 30, 9, 2e4, 1100, 1e-3 + 1]], np.float32)
    leader = np.array([[900, 50, 9e5, 600, 9e5, 1e6], [900, 60, 1e5, 9e5, 1e5, 1]], np.float32)
    slope = np.array([3.5, 8, 4, 10, 90, 0.5], np.float32)
    (a, b), excess = np.float64(leader), np.float32(random.exponential(size=(50, 6)))
    own = np.float32(np.log(random.gamma(a - slope, size=(50, 6)) / random.gamma(b + slope)))
    ratio = jax.vmap(waits.density_ratio, (None, None, None, 0, 0))
    ours = jax.jit(tolerant(ratio))(Beta(*rival), Beta(*leader), slope, own, excess)
    logs = log_beta_density(*np.float64(rival), np.float64(own) + excess / slope) + excess
    logs += log_beta_density(a, b, own) - log_beta_density(a - slope, b + slope, own)
    np.testing.assert_allclose(ours, np.exp(logs) / slope, rtol=1e-3)


@pytest.mark.parametrize(
    ("policy", "pulls", "sums"),
    [
        (policies.thompson(prior=(0.3, 0.6)), [200, 3, 30, 60], [130, 0, 13, 30]),
        (policies.thompson(prior=(0.3, 0.6)), [60, 3, 400, 2000], [59, 2, 360, 1790]),
        (
            policies.thompson(families.Gaussian([1, 4, 1, 9]), (0, 2)),
            [50, 9, 9, 90],
            [50, -5, 1, 10],
        ),
    ],
)
@pytest.mark.slow
def test_one_round_pulls_each_arm_with_its_chance(policy, pulls, sums):
    """The truth is the integral of an arm's density times the others' distribution functions."""
    count, statistics = 400_000, policies.Statistics.of_coins(pulls, sums, 10**4)
    a, b = np.float64(policy._posterior(statistics))[..., None]
    law = stats.beta(a, b) if policy._kind == "beta" else stats.norm(a, b**0.5)
    points = law.ppf(special.expit(np.linspace(-20, 20, 4000)))
    widths = np.gradient(special.expit(np.linspace(-20, 20, 4000)))
    truth = np.array([np.delete(law.cdf(x), i, 0).prod(0) @ widths for i, x in enumerate(points)])

    keys = jax.random.split(jax.random.key(1, impl="philox4x32"), (count, 2))
    chosen, is_thinned = _one_round(policy, statistics, keys)
    assert is_thinned.all() and truth[1:].min() > 2e-3
    seen = np.bincount(chosen, minlength=4) / count
    assert (abs(seen - truth) < 4 * np.sqrt(truth * (1 - truth) / count)).all()


@jax.jit
@tolerant
def _one_round(policy, statistics, keys):
    def one(keys):
        state = policy.seeded(ThompsonState(statistics, ()), keys[0])
        state = waits._ThinnedState(statistics, state.seed, waits.next_wait(policy, state))
        return waits.Thinned(policy).select(state, keys[1]), state.wait.leader == 0

    return jax.lax.map(one, keys, batch_size=2000)


def exact_law(means, horizon):
    """The law of the second arm's pulls, from the chance of every state in turn."""
    nodes, weights = np.polynomial.legendre.leggauss(horizon // 2 + 2)
    x, laws = (
        (nodes + 1) / 2,
        [stats.beta(*np.c_[1 : n + 2, n + 1 : 0 : -1].T[..., None]) for n in range(horizon)],
    )
    below, density = [law.cdf(x) for law in laws], [law.pdf(x) * weights / 2 for law in laws]

    def pulled(chances, arm):
        lost, won = ([(0, 0)] * arm + [x] + [(0, 0)] * (1 - arm) for x in ((0, 1), (1, 0)))
        return (1 - means[arm]) * np.pad(chances, lost) + means[arm] * np.pad(chances, won)

    # For each count of the second arm, the chances of the two arms' successes.
    states = {1: pulled(pulled(np.ones((1, 1)), 0), 1)}
    for t in range(2, horizon):
        later = dict.fromkeys(range(1, t + 1), 0)
        for n, chances in states.items():
            second = chances * (below[t - n] @ density[n].T)
            later[n] += pulled(chances - second, 0)
            later[n + 1] += pulled(second, 1)
        states = later
    return np.array([0, *(x.sum() for x in states.values()), 0])


@pytest.mark.parametrize(("engine", "runs"), [("thinning", 100_000), ("leaps", 10_000)])
@pytest.mark.slow
def test_the_pulls_have_the_law_of_an_exact_recursion(engine, runs):
    horizon, law = 160, exact_law(TWO.means, 160)
    if engine == "leaps":
        pulls = klx.leap(THOMPSON, TWO, KEY, horizon, runs, [70, 100]).pulls[:, -1, 1]
    else:
        pulls = pulls_by(_thinned, THOMPSON, TWO, horizon, runs)[:, -1, 1]
    assert abs(pulls.mean() - law @ np.arange(horizon + 1)) < 4 * stats.sem(pulls)
    edges = [*range(1, 30), 35, 45, 70]
    seen = np.add.reduceat(np.bincount(pulls, minlength=horizon + 1), edges)
    assert stats.chisquare(seen, runs * np.add.reduceat(law, edges)).pvalue > 1e-3


@klx.pytree
class SeesEachRound(Recorder):
    def add(self, record, round):
        return record


@pytest.mark.parametrize(
    ("policy", "problem"),
    [(THOMPSON, arms.BernoulliPrior(2)), (policies.thompson(GAUSSIAN.family, (0, 3)), GAUSSIAN)],
)
@pytest.mark.slow
def test_a_run_is_the_same_however_it_is_played(policy, problem):
    """The plain loop, on the same tilted rewards, and with other neighbours and kept times."""
    posed = make_problem(policy, problem, KEY, 1500, 256, [0, 1, 65, 100, 101, 700])
    luck = Luck(np.resize([0, 4, 300], 256), np.full((256, len(problem)), -0.5), np.ones((256, 2)))
    posed = posed._replace(pace=Thinning(), luck=luck)
    fast = jax.jit(record_block)(Recorder(), posed).values
    some = jax.tree.map(lambda x: x[100:132], (posed.run_ids, luck))
    posed = posed._replace(run_ids=some[0], luck=some[1], times=posed.times[-2:])
    slow = jax.jit(record_block)(SeesEachRound(), posed).values
    np.testing.assert_array_equal(
        fast.pulls.sum(-1), np.tile([0, 1, 65, 100, 101, 700, 1500], (256, 1))
    )
    np.testing.assert_array_equal(fast.pulls[100:132, -2:], slow.pulls)
    np.testing.assert_allclose(fast.realised_regret[100:132, -2:], slow.realised_regret, atol=0.01)


@pytest.mark.long
def test_simulate_a_trace_a_mean_and_a_sweep_play_the_same_runs():
    out = klx.simulate(THOMPSON, TWO, KEY, LONG, 64, at=[])
    np.testing.assert_array_equal(
        klx.trace(THOMPSON, TWO, KEY, LONG, 5).pulls[-1], out.pulls[5, -1]
    )
    mean = klx.mean_regret(THOMPSON, TWO, KEY, LONG, 64)
    spec = {"arms": "bernoulli:0.8,0.55", "policy": "thompson", "runs": 64}
    swept = klx.sweep({**spec, "grid": {"horizon": [1000, LONG]}})
    assert list(swept.engine.values.ravel()) == ["rounds", "thinning"]
    short = klx.simulate(THOMPSON, TWO, KEY, 1000, 64, at=[])
    found = [*swept.plain_regret.sel(time=1000).values.flat[:1], swept.plain_regret.values.flat[-1]]
    np.testing.assert_allclose(found, [short.mean_regret[-1], out.mean_regret[-1]], rtol=1e-5)
    np.testing.assert_allclose(mean.plain_regret[-1], out.mean_regret[-1], rtol=1e-5)


@pytest.mark.long
def test_cells_that_are_played_side_by_side_are_those_of_simulate(float64):
    spec = {"arms": "bernoulli:0.8,m", "policy": "thompson:prior=0.5,2", "grid": {"m": [0.5, 0.7]}}
    swept = klx.sweep({**spec, "runs": 32, "horizon": LONG})
    policy = policies.thompson(prior=(0.5, 2))
    for mean in 0.5, 0.7:
        out = klx.simulate(policy, arms.Bernoulli([0.8, mean]), KEY, LONG, 32)
        np.testing.assert_allclose(swept.plain_regret.sel(m=mean).squeeze(), out.mean_regret, 1e-5)


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        (THOMPSON, arms.Bernoulli([0.9, 0.75])),
        (policies.thompson(prior=(0.5, 0.5)), arms.Bernoulli([0.4, 0.2, 0.1, 0.02])),
        (policies.thompson(GAUSSIAN.family), GAUSSIAN),
    ],
)
@pytest.mark.long
def test_the_mean_and_the_law_are_those_of_plain_rounds(policy, problem):
    thinned, plain = (pulls_by(x, policy, problem, 1000, 2**18)[:, -1] for x in (_thinned, _plain))
    assert (thinned != plain).any(1).mean() > 0.5
    regret, truth = (x @ (problem.means.max() - problem.means) for x in (thinned, plain))
    distance = max(stats.ks_2samp(x, y).statistic for x, y in zip(thinned.T, plain.T, strict=True))
    error, stderr = (regret - truth).mean() / truth.mean(), stats.sem(regret - truth) / truth.mean()
    print(f"mean: {error:+.3%} ± {stderr:.3%}; largest distance between laws: {distance:.3%}")
    assert abs(error) < min(0.003, 4 * stderr) and distance < 0.003


@pytest.mark.long
def test_leaps_have_the_law_of_thinning():
    problem = arms.Bernoulli([0.9, 0.8, 0.5])
    thinned = pulls_by(_thinned, THOMPSON, problem, 10**6, 4096, [10**4])
    leapt = klx.leap(THOMPSON, problem, KEY, 10**6, 4096, [10**4]).pulls
    for arm in 1, 2:
        late = [np.diff(x[..., arm])[:, 0] for x in (thinned, leapt)]
        assert stats.ks_2samp(*late).pvalue > 1e-3 and stats.ttest_ind(*late).pvalue > 1e-3
