"""Changing means, late rewards, several plays and forgetting, against scalar NumPy programs."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import rel_entr

import klx
from klx import policies
from klx.arms import Bernoulli
from klx.cli.app import execute
from klx.engines.problem import check_players
from klx.environments import Batched, Cascade, Changing, Delayed, Drifting, MultiplePlays
from klx.policies.base import inner_state
from klx.specs.recipes import Reader
from klx.theory.lower import named_bound

KEY, TWO = jax.random.key(0), Bernoulli([0.9, 0.6])
UCB = policies.ucb()
pytestmark = pytest.mark.usefixtures("unoptimised")


def kl(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def built(arms, policy="ucb", **grid):
    arms = Reader(grid).arms(arms).build(grid)
    return Reader(grid).policy(policy).build(grid, arms), arms


@pytest.mark.parametrize(("setting", "pulls"), [("delay=3", 7.283072), slow("batch=5", 7.113287)])
@pytest.mark.slow
def test_late_rewards_have_the_enumerated_pulls(setting, pulls):
    policy, arms = built(f"bernoulli:0.9,0.6; {setting}", "kl-ucb")
    assert klx.exact(policy, arms, 40).mean_pulls[-1, 1] == pytest.approx(pulls, abs=1e-6)
    out = klx.simulate(policy, arms, KEY, 40, 20_000, at=[])
    mean, stderr = klx.Estimate.of(out.pulls[:, -1, 1].astype(float))
    assert abs(mean - pulls) < 4 * stderr < 0.04 * pulls


TRIVIAL = [
    lambda x: (x, Delayed(TWO, 0)),
    lambda x: (x, Delayed(TWO, mean_delay=0)),
    lambda x: (x, Batched(Delayed(MultiplePlays(Changing([TWO]), 1), 0), 1)),
    lambda x: (x, Cascade(TWO, 1)),
    lambda x: (policies.sliding_window(x, 60), TWO),
    lambda x: (policies.discounted(x, 1), TWO),
]


@pytest.mark.parametrize(
    ("policy", "case"),
    [
        *((UCB, case) for case in TRIVIAL[2::2]),
        *(slow(policies.kl_ucb(), case) for case in TRIVIAL[:2] + TRIVIAL[3:]),
        *(slow(policies.thompson(), case) for case in TRIVIAL[2::2]),
    ],
)
@pytest.mark.slow
def test_a_trivial_setting_gives_the_plain_runs(policy, case):
    plain, same = (klx.simulate(*pair, KEY, 60, 64) for pair in ((policy, TWO), case(policy)))
    assert_array_equal(plain.pulls, same.pulls)
    assert_allclose(plain.regret, same.regret, 1e-5, 1e-6)
    assert_allclose(plain.realised_regret, same.realised_regret, 1e-5, 1e-4)


@pytest.mark.parametrize("forgets", ["window=7", "discount=0.9"])
@pytest.mark.slow
def test_a_trace_has_the_indices_of_what_is_remembered(forgets):
    means = "gaussian:1,0,0.5 | 0,1,0.5; variance=0.25; changes=20; delay=2"
    run = jax.device_get(klx.trace(*built(means, f"ucb:{forgets}"), KEY, 50))
    assert run.arm[:3].tolist() == [0, 1, 2] and np.isnan(run.reward[:2]).all()
    assert run.means[[19, 20], 0].tolist() == [1, 0]
    for t in range(3, 50):
        arms, rewards, ages = run.arm[: t - 2], run.reward[2:t], np.arange(t - 2)[::-1]
        weights = ages < 7 if "window" in forgets else 0.9**ages
        n, total = (np.bincount(arms, weights * x, 3) for x in (1, rewards))
        time = min(t, 7) if "window" in forgets else (0.9 ** np.arange(t)).sum()
        with np.errstate(all="ignore"):
            indices = np.where(n > 0, total / n + np.sqrt(np.log(time) / (2 * n)), np.inf)
        assert_allclose(run.indices[t], indices, 1e-4, 1e-5)
        assert indices[run.arm[t]] == indices.max()


@pytest.mark.parametrize("points", [8, slow(3)])
@pytest.mark.slow
def test_a_window_on_a_histogram_is_the_histogram_of_the_window(points):
    inner, rng = policies.empirical_imed(points), np.random.default_rng(0)
    arms, rewards = rng.integers(2, size=40), rng.choice([0, 0.1, 0.3, 0.7, 1], 40)
    policy = policies.sliding_window(inner, 20)
    found = inner_state(policy, policy.update_many(policy.init(2, 99), arms, rewards))
    truth = inner.update_many(inner.init(2, 99), arms[-20:], rewards[-20:])
    assert_allclose(inner.indices(found), inner.indices(truth), 1e-4)


def test_the_glr_test_restarts_when_its_definition_does():
    policy, rng = policies.restarting(UCB), np.random.default_rng(1)
    chances = np.tile(np.repeat([0.9, 0.2, 0.5, 0.05], 300), 2)
    arms, rewards = rng.integers(2, size=len(chances)), 1.0 * (rng.random(len(chances)) < chances)

    def step(state, pull):
        state = policy.update(state, *pull)
        return state, state.statistics.pulls.sum()

    counts = jax.jit(lambda x: jax.lax.scan(step, policy.init(2, 5000), x)[1])((arms, rewards))
    history, restarts = [[], []], []
    for t, (arm, reward) in enumerate(zip(arms, rewards, strict=True)):
        history[arm].append(reward)
        sums, n = np.cumsum([0, *history[arm]]), len(history[arm])
        places = {(n // 2**j - back) * 2**j for j in range(12) for back in (0, 1)}
        s, c = np.array([x for x in places if 0 < x < n], int), sums[n] / n
        ratios = s * kl(sums[s] / s, c) + (n - s) * kl((sums[n] - sums[s]) / (n - s), c)
        if (ratios > np.log(n**1.5 * 5000**0.5)).any():
            history, restarts = [[], []], [*restarts, t]
    assert np.flatnonzero(np.asarray(counts) == 0).tolist() == restarts and len(restarts) >= 5


@pytest.mark.parametrize("kind", [Cascade, slow(MultiplePlays)])
@pytest.mark.slow
def test_lists_are_the_largest_indices_and_cost_what_they_lack(kind):
    means = np.array([0.3, 0.6, 0.1, 0.5, 0.5])
    page = kind(Bernoulli(means), 3)
    run = jax.device_get(klx.trace(UCB, page, KEY, 40))
    assert_array_equal(np.take_along_axis(run.indices, run.arm, 1), -np.sort(-run.indices)[:, :3])

    def worth(x):
        return 1 - np.prod(1 - x, -1) if kind is Cascade else x.sum(-1)

    out = klx.simulate(UCB, page, KEY, 40, 4096, at=[])
    assert out.regret[0, -1] == pytest.approx(
        (worth(means[[1, 3, 4]]) - worth(means[run.arm])).sum(), 1e-5
    )
    mean, stderr = klx.Estimate.paired(out.realised_regret[:, -1], out.regret[:, -1])
    assert abs(mean) < 4 * stderr


@pytest.mark.slow
def test_drift_and_priors_in_segments():
    swing = Drifting(TWO, lambda t: jnp.where(t < 20, jnp.array([0.9, 0.6]), jnp.array([0.2, 0.6])))
    steps = Changing([TWO, Bernoulli([0.2, 0.6])])
    first, second = (klx.simulate(UCB, x, KEY, 40, 64) for x in (swing, steps))
    assert_allclose(first.regret, second.regret, 1e-6)
    # The host looks at a sample of the rounds, which misses this one.
    blip = Drifting(TWO, lambda t: jnp.array([1 + (t == 1), 0.5]))
    with pytest.raises(klx.InputError, match="NaN"):
        klx.simulate(UCB, blip, KEY, 4000, 2)
    means = klx.trace(UCB, Changing([klx.arms.BernoulliPrior(2)] * 3), KEY, 6).means
    assert len(np.unique(means)) == 6


@pytest.mark.slow
def test_a_grid_sweeps_a_delay_and_a_window():
    spec = {"arms": "bernoulli:0.9,0.6; delay=delay", "horizon": 40, "runs": 32}
    spec |= {"g": "log(t); window=w", "grid": {"delay": [1, 5], "w": [8, 13]}}
    found = klx.sweep(spec).plain_regret.sel(delay=5, w=8, time=40).item()
    own = policies.sliding_window(policies.kl_ucb(), 8), Delayed(TWO, 5)
    assert found == pytest.approx(klx.simulate(*own, KEY, 40, 32).mean_regret[-1].item(), 1e-5)


@pytest.mark.slow
def test_the_command_reports_changes_and_bounds(capsys, tmp_path):
    flags = ["--policy", "ucb", "--horizon", "30", "--runs", "8", "--json"]
    picture = ["--plot", str(tmp_path / "a.svg")]
    assert execute(["run", "--arms", "bernoulli:0.9,0.5 | 0.1,0.5 | 1,0", *flags, *picture]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["changes"], report["lower_bound"]) == ([10, 20], None)
    assert "change at the dotted lines" in (tmp_path / "a.svg").read_text()
    arms = Bernoulli([0.7, 0.6, 0.5, 0.2])
    truth = 0.1 / kl(0.5, 0.6) + 0.4 / kl(0.2, 0.6)
    assert named_bound(Delayed(MultiplePlays(arms, 2), 3))[1] == pytest.approx(truth)
    assert named_bound(Batched(TWO, 5))[1] == pytest.approx(0.3 / kl(0.6, 0.9))
    assert named_bound(Cascade(arms, 2)) is None


def test_memory_does_not_grow_with_the_horizon():
    policy, arms = built("bernoulli:0.9,0.5 | 0.1,0.5; delay=3; batch=9", "ucb:window=20")

    def shapes(horizon):
        program = jax.make_jaxpr(lambda key: klx.simulate(policy, arms, key, horizon, 4, []))(KEY)
        return set(re.findall(r"\w+\[[\d,]*\]", str(program)))

    assert shapes(100) == shapes(10**6)


def test_live_rewards_may_be_late_and_in_batches():
    state = UCB.init(3, 100)
    assert [UCB.select(UCB.at_round(state, t, np.arange(3) < t), KEY) for t in range(3)] == [
        0,
        1,
        2,
    ]
    state = UCB.update_many(state, [0, 2, 1, 0], [1, 0, 1, 0])
    later = UCB.at_round(state, 9, [4, 4, 1])
    assert_allclose(UCB.indices(later), np.sqrt(np.log(9) / [4, 2, 2]) + np.r_[0.5, 1, 0], 1e-6)
    with pytest.raises(klx.InputError, match="as many rewards"):
        UCB.update_many(state, [0, 1], [1])


@pytest.mark.parametrize(
    ("arms", "policy", "cause"),
    [
        ("1,0 | 0,1 | 1,0; changes=20,10", "ucb", "10 follows 20"),
        ("1,0 | 0,1; changes=5,10", "ucb", "2 segments need 1 changes"),
        ("1,0 | 0,1,0", "ucb", "rows must be of equal length"),
        ("1,0 | 0", "ucb", "one has 2 numbers and another 1"),
        ("1,0 | bernoulli:0,1", "ucb", "name the kind of arms once"),
        ("sin(t),0", "ucb", "Drifting"),
        ("1,0", "SW-UCB", "kl-ucb:window="),
        ("1,0", "ucb:restart", "ucb:restart=glr"),
        ("1,0; changes=5", "ucb", "a row of means for each segment"),
        ("1,0; delay=-1", "ucb", "delay must be between 0"),
        ("1,0; delay=1.5", "ucb", "whole number"),
        ("1,0; delay=1; mean_delay=2", "ucb", "not both"),
        ("1,0; dealy=1", "ucb", "did you mean 'delay'"),
        ("1,0; batch=0", "ucb", "the batch must be between"),
        ("1,0; batch_ends=9,3", "ucb", "rising order"),
        ("1,0; plays=3", "ucb", "more than the 2 arms"),
        ("1,0,0; plays=2", "dmed", "DMED cannot play 2 arms"),
        ("1,0,0; plays=2", "ucb:restart=glr", "Restarting cannot play 2 arms"),
        ("1,0; batch=2", "tsallis-inf", "these come late"),
        ("1,0", "ucb:window=1e6", "between 1 and 100,000"),
        ("1,0", "ucb1:discount=1.5", "at most 1"),
        ("1,0", "ucb:window=5; discount=0.9", "not both"),
        ("1,0", "dmed:window=5", "not DMED"),
        ("1,0", "ucb:restart=cusum", "glr"),
    ],
)
def test_bad_input_gets_one_line(arms, policy, cause, capsys):
    assert execute(["run", "--arms", f"bernoulli:{arms}", "--policy", policy]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: klx.exact(UCB, Delayed(TWO, mean_delay=1), 9), "this Delayed"),
        (lambda: klx.exact(policies.sliding_window(UCB, 3), TWO, 9), "counts and sums"),
        (lambda: klx.leap(policies.discounted(UCB, 0.9), TWO, KEY, 9), "Discounted"),
        (lambda: klx.leap(UCB, Batched(TWO, 2), KEY, 9), "Batched"),
        (lambda: klx.sensitivity.sensitivity_map(policies.restarting(UCB), TWO, KEY, 9), "forgets"),
        (lambda: MultiplePlays(Cascade(TWO, 1), 2), "no meaning around the other"),
        (lambda: MultiplePlays(TWO, 0), "between 1 and 100,"),
        (lambda: Changing([Delayed(TWO, 1)]), "put Changing inside"),
        (lambda: Delayed(Batched(TWO, 2), mean_delay=2), "costs too much"),
        (lambda: Cascade(klx.arms.Poisson([1, 2]), 2), "Bernoulli clicks"),
        (lambda: Changing([TWO, klx.arms.Poisson([1, 2])]), "kind"),
        (lambda: Drifting(klx.arms.Beta([1, 2], [1, 1]), lambda t: jnp.ones(2)), "use Changing"),
        (lambda: Drifting(TWO, lambda t: [1, 0] if t < 5 else [0, 1]), "where in place of if"),
        (
            lambda: klx.simulate(UCB, Drifting(TWO, lambda t: jnp.array([t / 8, 0])), KEY, 20),
            "at t = 9 the changing means are out of range",
        ),
        (
            lambda: klx.simulate(
                UCB, Drifting(TWO, lambda t: 0.5 + t * jnp.array([1e-9, 0])), KEY, 20
            ),
            "enable_x64",
        ),
        (lambda: klx.simulate(*built("gaussian:0,1", "kl-ucb:restart=glr"), KEY, 9), "bounded"),
        (lambda: built("bernoulli:1,0; batch=b", b=4.6), r"batch=floor\(x\)"),
        (lambda: UCB.at_round(UCB.update(UCB.init(2, 9), 1, 1), 5, [4, 0]), "already seen"),
        (lambda: UCB.at_round(UCB.init(2, 9), 5, [1, 2, 2]), "each of the 2 arms"),
        (lambda: UCB.select_several(UCB.init(2, 9), KEY, 3), "between 1 and 2"),
        (lambda: jax.jit(lambda x: Batched(TWO, ends=x))(jnp.ones((2, 2))), "a list of rounds"),
        (lambda: jax.jit(lambda delay: Delayed(TWO, delay))(2), "longest="),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(call, cause):
    with pytest.raises(klx.InputError, match=cause):
        call()


def test_each_segment_may_have_one_variance():
    _, arms = built("gaussian:0,1 | 1,0; variance=1 | 4")
    assert [segment.variance for segment in arms.arms] == [1, 4]


def test_means_that_never_change_are_a_warning():
    with pytest.warns(UserWarning, match="the means never change"):
        check_players(*built("bernoulli:1,0 | 0,1; changes=300"), 300)


@pytest.mark.slow
def test_a_traces_pulls_in_a_cascade_are_those_that_were_read():
    page = Cascade(Bernoulli([0.9, 0.6, 0.5]), 2)
    truth = klx.simulate(UCB, page, KEY, 8, 1, range(1, 9)).pulls[0]
    assert_array_equal(klx.trace(UCB, page, KEY, 8).pulls, truth)
    assert truth[-1].sum() < 16
