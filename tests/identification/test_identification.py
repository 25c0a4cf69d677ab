"""Naming the best arm, against SciPy, closed forms and enumeration."""

import json
import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import klx
from klx import arms, families, identification
from klx.cli.app import execute
from klx.environments.streams import Streams
from klx.figures import best_arm
from klx.figures.files import read_table
from klx.identification import Evidence, Method, thresholds
from klx.identification.playing import ask, least_draws
from klx.results.ranking import rank
from klx.specs.spec import read_spec
from klx.studies.questions import study_of
from klx.theory import characteristic_time

ROOT, KEY = Path(__file__).parents[2], jax.random.key(0)
FOUR, COINS = [0.5, 0.45, 0.43, 0.4], families.Bernoulli()
CUSTOMARY = "log((log(t) + 1) / delta)"
pytestmark = pytest.mark.usefixtures("unoptimised")


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def by_roots(kl, means):
    """Garivier and Kaufmann's two nested roots. The best mean is first."""

    def pair(mean, x):
        pooled = (means[0] + x * mean) / (1 + x)
        return kl(means[0], pooled), kl(mean, pooled)

    def ratios(y):
        def miss(x, mean):
            return np.dot(pair(mean, x), [1, x]) - y

        return [optimize.brentq(miss, 1e-14, 1e9, (mean,), xtol=1e-15) for mean in means[1:]]

    def excess(y):
        return sum(np.divide(*pair(*row)) for row in zip(means[1:], ratios(y), strict=True)) - 1

    most = min(sum(np.multiply(pair(mean, 1e4), [1, 1e4])) for mean in means[1:])
    y = optimize.brentq(excess, 1e-6 * most, most, xtol=1e-16)
    x = np.array([1, *ratios(y)])
    return x.sum() / y, x / x.sum()


def test_the_characteristic_time_is_the_published_one(float64):
    time, weights = characteristic_time(COINS, FOUR)
    assert float(time) == pytest.approx(989.79214026, abs=1e-8)
    assert_allclose(weights, [0.4165238712, 0.3902639059, 0.1362232049, 0.0569890180], 0, 1e-8)
    rng = np.random.default_rng(0)
    for means in ([1, 0.9, 0.1, 0], [0.99, 0.01, 0.001, 0], *-np.sort(-(rng.random((6, 4)) ** 3))):
        (time, weights), truth = characteristic_time(COINS, means[::-1]), by_roots(kl, means)
        assert_allclose([time, *weights[::-1]], [truth[0], *truth[1]], 1e-8)


@pytest.mark.slow
def test_other_families_and_the_gradient(float64):
    time, weights = characteristic_time(families.Gaussian(4), [0, 1, 0, 0, 0])
    assert_allclose([time, *weights], [2 * 4 * 3**2, 1 / 6, 1 / 3, 1 / 6, 1 / 6, 1 / 6], 1e-12)
    means = np.array([1000, 10, 1, 0.01])
    truth = by_roots(lambda p, q: p / q - 1 - np.log(p / q), means)
    assert_allclose(characteristic_time(families.Exponential(), means)[1], truth[1], 1e-8)

    slopes = jax.jit(jax.vmap(jax.jacrev(lambda x: characteristic_time(COINS, x))))(
        jnp.array([FOUR])
    )
    ends = [[np.r_[by_roots(kl, FOUR + x * side)] for x in 1e-6 * np.eye(4)] for side in (-1, 1)]
    assert_allclose(np.vstack([x[0] for x in slopes]).T, np.diff(ends, axis=0)[0] / 2e-6, 1e-5)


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
    evidence = Evidence(458, n, means, n > 0, COINS, epsilon)
    found, shift = jax.jit(lambda x: x.against(jnp.int32(0)))(evidence), epsilon or 0
    for arm in range(1, 5):
        q = np.linspace(0, 1 - shift, 200_001)[1:-1]
        least = (n[0] * kl(means[0], q) + n[arm] * kl(means[arm], q + shift)).min()
        assert float(found[arm]) == pytest.approx(least * (means[arm] < 0.7 + shift), 1e-4, 1e-6)


def test_round_robin_stops_as_enumeration_says():
    means, most, law = (0.8, 0.3), 60, np.zeros((62, 62))
    law[0, 0], mean, wrong = 1, 0, 0
    for t in range(1, most + 1):
        arm, n = (t - 1) % 2, np.array([(t + 1) // 2, t // 2])
        law = (1 - means[arm]) * law + means[arm] * np.roll(law, 1, arm)
        wins = np.minimum(np.indices(law.shape), n[:, None, None])
        m, pooled = wins / np.maximum(n, 1)[:, None, None], wins.sum(0) / t
        stops = (t > 1) & (n[0] * kl(m[0], pooled) + (n[1] or 1) * kl(m[1], pooled) > np.log(9.0))
        mean, wrong = mean + t * law[stops].sum(), wrong + law[stops & (m[1] > m[0])].sum()
        law[stops] = 0
    given = identification.round_robin("log(9)"), arms.Bernoulli(means), KEY, 0.1, 60_000
    with pytest.warns(UserWarning, match="reached the cap"):
        out = klx.identify(*given, max_draws=most)
    found = klx.Estimate.of(np.asarray(out.draws, float))
    assert abs(found.mean - mean - most * law.sum()) < 4 * found.stderr
    for events, chance in ((out.wrong, wrong), (out.capped, law.sum())):
        assert stats.binomtest(int(events.sum()), 60_000, chance).pvalue > 1e-3
    assert np.isnan(out.stopping_time) and "capped" in repr(out)


def test_live_advice_names_an_arm_or_a_cause():
    method = identification.kl_lucb()
    state = method.init(2)
    for arm in (0, 1, 0):
        state = method.update(state, arm, arm)
    assert method.advise(state, KEY, 0.05)[1][:2] == (False, 1)
    with pytest.raises(klx.InputError, match="gives NaN at t = 4"):
        identification.kl_lucb("log(-t/δ)").advise(method.update(state, 1, 1), KEY, 0.05)
    with pytest.raises(klx.InputError, match="leaves none out"):
        identification.kl_lucb(best=3).init(2)


@pytest.mark.slow
def test_the_bound_at_a_tiny_delta_and_a_gradient_with_no_jit():
    two = arms.Gaussian([1, 0])
    bound = least_draws(ask(identification.round_robin(), two, 1e-30, 100), two)[2]
    assert bound == pytest.approx(8 * 30 * np.log(10))
    slopes = jax.grad(lambda x: characteristic_time(two.family, x)[0])(jnp.array([1.0, 0]))
    assert_allclose(slopes, [-16, 16], 1e-4)


def test_each_tolerance_is_a_problem_of_its_own():
    spec = {"question": "identify", "arms": "bernoulli:0.4,0.7", "stop_threshold": "c * log(t)"}
    study = study_of(read_spec(spec | {"grid": {"epsilon": [0.1], "c": [1]}}))
    assert study.instance_names == {"epsilon"}


@pytest.mark.parametrize("name", ["kl_lucb", slow("track_and_stop")])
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


def test_the_gallery_agrees_with_an_independent_program():
    table = read_table(ROOT / "paper_figures" / "best-arm.csv").dropna(subset="independent")
    errors = np.hypot(table.stderr, table.independent_stderr)
    assert len(table) == 6 and (abs(table.stopping_time - table.independent) < 4 * errors).all()
    spec = tomllib.loads((ROOT / "experiments" / "best-arm.toml").read_text("utf-8"))
    assert spec == best_arm.SPEC


@pytest.mark.slow
@pytest.mark.parametrize("name", best_arm.REFERENCES)
def test_each_method_has_the_known_draws_and_its_proof_holds(name):
    # The factor is a leaf, so one program serves both thresholds.
    make = getattr(identification, name.replace("-", "_"))
    proved = make().suited_to(arms.Bernoulli(FOUR)).threshold.text

    def play(means, proof, delta):
        beta = identification.threshold(f"where(proof, {proved}, {CUSTOMARY})", proof=proof)
        return klx.identify(make(beta), arms.Bernoulli(means), KEY, delta, 256)

    _, truth, error = best_arm.REFERENCES[name]
    out = play(FOUR, 0, 0.1)
    assert not abs(out.stopping_time - truth) > 4 * np.hypot(out.stderr, error)
    assert 2000 < out.stopping_time < 11_000 and out.error_rate < 0.03
    assert play([0.05, 0, 0.2, 0.05], 1, 0.5).error_interval[1] < 0.05


@pytest.mark.parametrize(
    ("method", "instance", "right"),
    [
        (identification.kl_lucb(epsilon=0.3, best=2), arms.Poisson([3, 1, 4, 3]), {0, 2, 3}),
        slow(identification.track_and_stop(epsilon=0.2), arms.Bernoulli([0.5, 0.5, 0.25]), {0, 1}),
        slow(identification.kl_racing(epsilon=0.5), arms.Gaussian([1, 0.2, 1]), {0, 2}),
        slow(
            Method(klx.policies.ucb(50), family=families.Exponential()),
            arms.Exponential([1, 3]),
            {1},
        ),
    ],
)
def test_tolerances_several_arms_and_other_families(method, instance, right):
    out = klx.identify(method, instance, KEY, 0.3, 256)
    assert set(np.unique(out.answer)) == right and out.error_rate == 0 and out.stopping_time > 50


@pytest.mark.slow
def test_a_spec_resumes_grows_and_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    spec = {"question": "identify", "arms": "bernoulli:0.4,0.7", "policy": "round-robin"}
    spec |= {"stop_threshold": "c * log(1 / delta)", "runs": 256}
    klx.sweep(spec | {"grid": {"delta": [0.01], "c": [2]}}, "a.nc")
    spec |= {"grid": {"delta": [0.1, 0.01], "c": [0.1, 2]}}
    with pytest.warns(UserWarning, match="c=0.1 is wrong in .* above delta"):
        xarray.testing.assert_identical(result := klx.sweep(spec, "a.nc"), klx.sweep(spec))
    method = identification.round_robin("0.1 * log(1 / delta)")
    with pytest.warns(UserWarning, match="above delta"):
        own = klx.identify(method, arms.Bernoulli([0.4, 0.7]), KEY, 0.01, 256)
    cell = result.sel(delta=0.01, c=0.1).squeeze()
    assert_allclose(
        [cell.stopping_time, cell.error_rate], [own.stopping_time, own.error_rate], 1e-6
    )
    assert_allclose(cell.lower_bound, by_roots(kl, [0.7, 0.4])[0] * kl(0.01, 0.99))
    for flags in (
        "--plot a.png --latex a.tex",
        "--against delta --divide-by bound --heatmap b.png",
    ):
        assert execute(["show", "a.nc", *flags.split()]) == 0
    assert "has no rank" in capsys.readouterr().out
    ranks = rank(result).set_index(["delta", "c"]).loc[0.01]
    assert ranks.tied.to_dict() == {2: True, 0.1: False} and ranks["rank"].count() == 1
    table = (tmp_path / "a.tex").read_text()
    assert "wrong" in table and r"\dagger" in table and "regret" not in table

    flags = "--arms bernoulli:0.4,0.7 --policy round-robin --delta 0.01 --runs 256 --json"
    assert execute(["identify", *flags.split(), "--threshold", "c*log(1/delta); c=2"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (
        report["policies"][0]["stopping_time"] == result.stopping_time.sel(delta=0.01, c=2).item()
    )
    assert_allclose(report["weights"][::-1], by_roots(kl, [0.7, 0.4])[1])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--arms bernoulli:0.5,0.5,0.1", "give an epsilon"),
        ("--delta 1", "strictly between 0 and 1"),
        ("--threshold sqrt(9-t)", "gives NaN at t = 10"),
        ("--threshold log(n)", "no value for 'n'"),
        ("--best 2 --policy t3c", "kl-lucb can name 2"),
        ("--best 2", "leaves none out"),
        ("--epsilon -1", "at least 0"),
        ("--policy kl-lucd", "did you mean 'kl-lucb'"),
        ("--arms bernoulli-prior:3", "fixed arms"),
        ("--arms bernoulli:0.5,0.1;delay=2", "Delayed"),
        ("--arms gaussian:0,1;variance=1,4", "one Gaussian family"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, capsys):
    assert execute(["identify", "--arms", "bernoulli:0.5,0.1", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
