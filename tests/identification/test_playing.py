"""Runs of the methods, against enumeration, a NumPy model and published numbers."""

import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import klx
from klx import arms, environments, families, identification
from klx.environments import Batched, Delayed, MultiplePlays
from klx.figures import best_arm
from klx.figures.files import read_table
from klx.identification import Method, playing
from klx.identification.playing import admit, lower_bound, warnings_before

ROOT, KEY = Path(__file__).parents[2], jax.random.key(0)
TWO, FOUR = arms.Bernoulli([0.8, 0.3]), [0.5, 0.45, 0.43, 0.4]
CUSTOMARY = "log((log(t) + 1) / delta)"
pytestmark = pytest.mark.usefixtures("unoptimised")


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def round_robin_by_enumeration(means, seen_after, cap):
    """The mean draws, and the chances of error and of the cap, at the threshold log 9.

    `seen_after(t)` rewards have been seen after t draws. With no means, they are uniform.
    """
    law, wins = np.zeros((cap, cap)), np.indices((cap, cap))
    law[0, 0], drawn, n, mean, wrong = 1, [], np.zeros(2, int), 0, 0
    for t in range(cap + 1):
        for arm in drawn[n.sum() : seen_after(t)]:
            chance = means[arm] if means else (wins[arm] + 1) / (n[arm] + 2)
            law, n[arm] = (1 - chance) * law + np.roll(chance * law, 1, arm), n[arm] + 1
        if n.all():
            s = np.minimum(wins, n[:, None, None])
            m, pooled = s / n[:, None, None], s.sum(0) / n.sum()
            stops = (law > 0) & (n[0] * kl(m[0], pooled) + n[1] * kl(m[1], pooled) > np.log(9))
            x = np.linspace(0, 1, 2001)[:, None]
            first, second = (
                stats.beta(1 + y[stops], 1 + k - y[stops]) for y, k in zip(s, n, strict=True)
            )
            is_first = 1 if means else np.trapezoid(first.pdf(x) * second.cdf(x), x, axis=0)
            wrong += law[stops] @ np.where((m[1] > m[0])[stops], is_first, 1 - is_first)
            mean, law[stops] = mean + t * law[stops].sum(), 0
        drawn.append(min((0, 1), key=lambda arm: (n[arm] > 0, drawn.count(arm))))
    return mean + cap * law.sum(), wrong, law.sum()


@pytest.mark.parametrize(
    ("instance", "means", "seen_after"),
    [
        (TWO, (0.8, 0.3), lambda t: t),
        (Batched(Delayed(arms.BernoulliPrior(2), 3), 5), None, lambda t: max(t // 5 * 5 - 3, 0)),
        slow(Delayed(TWO, 3), (0.8, 0.3), lambda t: max(t - 3, 0)),
        slow(arms.BernoulliPrior(2), None, lambda t: t),
        slow(MultiplePlays(TWO, 2), (0.8, 0.3), lambda t: t // 2 * 2),
    ],
)
@pytest.mark.slow
def test_round_robin_stops_as_enumeration_says(instance, means, seen_after):
    mean, wrong, capped = round_robin_by_enumeration(means, seen_after, 60)
    given = identification.round_robin("log(9)"), instance, KEY, 0.1, 40_000
    with pytest.warns(UserWarning, match="reached the cap"):
        out = klx.identify(*given, max_draws=60)
    found = klx.Estimate.of(np.asarray(out.draws, float))
    assert abs(found.mean - mean) < 4 * found.stderr
    for events, chance in ((out.wrong, wrong), (out.capped, capped)):
        assert stats.binomtest(int(events.sum()), 40_000, chance).pvalue > 1e-3
    assert np.isnan(out.stopping_time) and "capped" in repr(out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "instance"),
    [
        (identification.kl_lucb(CUSTOMARY), Delayed(arms.Bernoulli([0.4, 0.8, 0.5]), 0)),
        (identification.track_and_stop(CUSTOMARY), Batched(arms.Bernoulli([0.4, 0.8, 0.5]), 1)),
    ],
)
def test_no_lateness_gives_the_plain_runs(method, instance):
    with pytest.warns(UserWarning, match="reached the cap"):
        late, plain = (
            klx.identify(method, x, KEY, 0.1, 256, max_draws=150) for x in (instance, instance.arms)
        )
    jax.tree.map(assert_array_equal, late, plain)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "instance", "pulls"),
    [
        # One batch shows the four worse arms to be worse, and all of them leave at once.
        (identification.kl_racing(), Batched(arms.Bernoulli([0, 0, 1, 0, 0]), 200), [40] * 5),
        # The weights are 1/3 and 1/6, and a batch is shared by them, pending draws included.
        (
            identification.track_and_stop("40", families.Gaussian()),
            Batched(arms.Gaussian([0, 0, 1, 0, 0], 1e-6), ends=[5, 1200]),
            [200, 200, 400, 200, 200],
        ),
        # Only what is read is drawn. The bounds exp(-3 / 5) and 1 - exp(-3 / 4) are first to part.
        (identification.kl_lucb("3"), environments.Cascade(arms.Bernoulli([0, 1]), 2), [4, 5]),
        (
            Method(klx.policies.ucb(), threshold="2.7"),
            MultiplePlays(arms.Bernoulli([0, 1]), 2),
            [2, 2],
        ),
    ],
)
def test_the_draws_of_a_method_in_an_environment(method, instance, pulls):
    out = klx.identify(method, instance, KEY, 0.1, 32, max_draws=2000)
    assert_allclose(out.pulls, np.tile(pulls, (32, 1)), 0.01)
    assert out.error_rate == 0


def t3c_in_numpy(means, runs, rng):
    """Each run's pulls, at the customary threshold with delta = 0.1."""

    def largest(x):
        return np.where(x == x.max(1, keepdims=True), rng.random(x.shape), -1).argmax(1)

    def z_against(leader):
        k, s = (np.take_along_axis(x, leader[:, None], 1) for x in (n, wins))
        pooled = (s + wins) / (k + n)
        z = (k * kl(s / k, pooled) + n * kl(wins / n, pooled)) * (s / k > wins / n)
        return np.where(np.arange(len(means)) == leader[:, None], np.inf, z)

    n, pulls = np.ones((runs, len(means))), []
    wins = 1.0 * (rng.random(n.shape) < means)
    while len(n):
        goes_on = z_against(largest(wins / n)).min(1) <= np.log((np.log(n[0].sum()) + 1) / 0.1)
        pulls, n, wins = [*pulls, *n[~goes_on]], n[goes_on], wins[goes_on]
        leader = rng.beta(1 + wins, 1 + n - wins).argmax(1)
        arm = np.where(rng.random(len(n)) < 0.5, leader, largest(-z_against(leader)))
        is_drawn = np.arange(len(means)) == arm[:, None]
        n, wins = n + is_drawn, wins + is_drawn * (rng.random(n.shape) < means)
    return np.array(pulls)


def test_the_gallery_agrees_with_an_independent_program():
    table = read_table(ROOT / "paper_figures" / "best-arm.csv").dropna(subset="independent")
    errors = np.hypot(table.stderr, table.independent_stderr)
    assert len(table) >= 6 and (abs(table.stopping_time - table.independent) < 4 * errors).all()
    spec = tomllib.loads((ROOT / "experiments" / "best-arm.toml").read_text("utf-8"))
    assert spec == best_arm.SPEC


@pytest.mark.slow
@pytest.mark.parametrize("name", best_arm.REFERENCES)
def test_each_method_has_the_known_draws_and_its_proof_holds(name):
    # The factor is a leaf, so one program serves both thresholds.
    make = getattr(identification, name.replace("-", "_"))
    proved = make().suited_to(arms.Bernoulli(FOUR)).threshold.text

    def play(means, proof, delta, first_run=0):
        beta = identification.threshold(f"where(proof, {proved}, {CUSTOMARY})", proof=proof)
        return klx.identify(make(beta), arms.Bernoulli(means), KEY, delta, 256, first_run=first_run)

    out = play(FOUR, 0, 0.1)
    if name == "t3c":
        means = [0.8, 0.6, 0.5, 0.3]
        pulls = np.concatenate([play(means, 0, 0.1, 256 * x).pulls for x in range(16)])
        truth = klx.Estimate.of(t3c_in_numpy(means, 4096, np.random.default_rng(0)))
        miss = klx.Estimate.of(pulls.astype(float)).minus(truth)
        assert (abs(miss.mean) < 4 * miss.stderr).all()
    else:
        _, truth, error = best_arm.REFERENCES[name]
        assert abs(out.stopping_time - truth) < 4 * np.hypot(out.stderr, error)
    assert 2000 < out.stopping_time < 11_000 and out.error_rate < 0.03
    assert play([0.05, 0, 0.2, 0.05], 1, 0.5).error_interval[1] < 0.05


@pytest.mark.parametrize(
    ("method", "instance", "right"),
    [
        slow(identification.kl_lucb(epsilon=0.3, best=2), arms.Poisson([3, 1, 4, 3]), {0, 2, 3}),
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


@klx.pytree
class Noisy(environments.Environment):
    def step(self, world, arm, streams):
        world, feedback = super().step(world, arm, streams)
        return world, feedback._replace(reward=feedback.reward + 10 * (arm == 0))


@klx.pytree
class HeavyTailed(arms.Gaussian):
    def draw(self, arm, key):
        return self.means[arm] + jax.random.t(key, 2.0)


@pytest.mark.parametrize(
    ("instance", "family", "cause"),
    [
        (arms.Gaussian([0.5, 0], 100), families.Gaussian(), "family=gaussian:variance=100"),
        (Delayed(arms.GaussianPrior(2, 0, 1, 4), 5), families.Gaussian(), "variance=4"),
        (arms.Gaussian([0.5, 0], [1, 9]), families.Gaussian(5), "variance=9"),
        (TWO, families.Gaussian(0.1), "variance=0.25"),
        (arms.Exponential([1, 2]), families.Gaussian(100), "vary no more"),
        (arms.Exponential([1, 2]), families.Poisson(), "vary no more"),
        (HeavyTailed([0, 1]), None, "vary no more"),
        (Noisy(arms.Gaussian([0, 1])), None, "what Noisy passes on"),
        (arms.Gaussian([0.5, 0], 100), None, None),
        (arms.GaussianUnknownVariance([0.5, 0], [1, 9]), families.Gaussian(9), None),
        (TWO, families.Gaussian(0.25), None),
        (arms.Beta([1, 2], [1, 1]), None, None),
        (Batched(arms.Poisson([1, 2]), 5), None, None),
        (arms.BernoulliPrior(3), None, None),
    ],
)
def test_arms_that_a_proof_does_not_cover_are_named(instance, family, cause):
    lines = warnings_before(
        admit(identification.kl_lucb(family=family), instance, 0.1, 100), instance
    )
    assert [cause in line and "no guarantee" in line for line in lines] == [True] * bool(cause)


def test_the_lack_of_a_guarantee_is_said_before_any_run(monkeypatch):
    monkeypatch.delattr(playing, "over_runs")
    method, wide = identification.kl_lucb(family=families.Gaussian()), arms.Gaussian([0.5, 0], 100)
    with (
        pytest.warns(UserWarning, match="no guarantee"),
        pytest.raises(NameError, match="over_runs"),
    ):
        klx.identify(method, wide, KEY)
    own = identification.kl_lucb("sqrt(9 + t)", families.Gaussian())
    assert warnings_before(admit(own, wide, 0.1, 100), wide) == []


def test_the_lower_bound_is_solved_once_for_an_instance(monkeypatch):
    two = arms.Gaussian([1, 0])
    bound = lower_bound(admit(identification.kl_lucb(), two, 1e-30, 100), two)
    assert bound.draws == pytest.approx(8 * 30 * np.log(10))
    monkeypatch.delattr(playing, "characteristic_time")
    task, late = (
        admit(identification.kl_lucb(epsilon=0), two, 0.1, 100),
        Delayed(arms.Gaussian([1, 0]), 3),
    )
    assert lower_bound(task, late).draws == pytest.approx(8 * kl(0.1, 0.9))
    for other in (Noisy(two), arms.GaussianPrior(2), arms.Gaussian([1, 0], [1, 2])):
        assert np.isnan(lower_bound(task, other).draws)


def test_a_tpu_is_refused_float64(monkeypatch, float64):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(klx.InputError, match="a TPU has no true float64"):
        klx.identify(identification.kl_lucb(), TWO, KEY, max_draws=2e6)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"arms": arms.Bernoulli([0.5, 0.5, 0.1])}, "give an epsilon"),
        ({"arms": Delayed(arms.Bernoulli([0.5, 0.5]), 1)}, "give an epsilon"),
        ({"arms": arms.Gaussian([0, 1], [1, 4])}, "one Gaussian family"),
        ({"arms": Delayed(environments.Changing([TWO, TWO]), 1)}, "have no best arm"),
        ({"delta": 1}, "above 0 and below 1"),
        ({"method": identification.kl_lucb("sqrt(9 - t)")}, "gives NaN at t = 10"),
        ({"method": identification.kl_lucb(best=2)}, "leaves none out"),
        ({"method": identification.kl_lucb(epsilon=1)}, "below the means' range"),
        ({"method": klx.policies.ucb()}, "is not a method"),
        ({"method": Method(klx.policies.dmed()), "arms": Delayed(TWO, 1)}, "these come late"),
    ],
)
def test_a_problem_with_no_answer_is_refused(given, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.identify(**{"method": identification.kl_lucb(), "arms": TWO, "key": KEY} | given)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: identification.kl_lucb("log(n)"), "no value for 'n'"),
        (lambda: identification.kl_lucb(epsilon=-1), "at least 0"),
        (lambda: Method(identification.RoundRobin(), best=2), "kl-lucb can name 2"),
    ],
)
def test_a_bad_method_is_refused(make, cause):
    with pytest.raises(klx.InputError, match=cause):
        make()
