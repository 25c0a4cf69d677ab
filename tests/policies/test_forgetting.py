"""Windows, discounts and restarts, against a plain NumPy model that keeps every reward."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from policies import definitions
from scipy import stats

import klx
from klx import policies
from klx.arms import Bernoulli
from klx.environments import Batched, Cascade, Changing, Delayed, MultiplePlays
from klx.policies.base import inner_state, method_of
from klx.policies.statistics import statistics_in, with_statistics

KEY, UCB, KL_UCB = jax.random.key(0), policies.ucb(), policies.kl_ucb()
ROWS = [Bernoulli([0.9, 0.5]), Bernoulli([0.1, 0.5])]
SWAP = Changing(ROWS)
SIX = Bernoulli([0.8, 0.7, 0.6, 0.4, 0.3, 0.2])
ARMS, PLAYS, STEPS, HISTORIES = 4, 3, 400, 6
pytestmark = pytest.mark.usefixtures("unoptimised")


def histories(is_binary):
    """Random feedback, (histories, steps): arm, reward, whether it arrived and opens a round.

    Some arms fall idle, so that they fade. Rewards come in long runs, which cause restarts.
    """
    rng, shape = np.random.default_rng(0), (HISTORIES, STEPS)
    active = np.repeat(rng.integers(1, ARMS + 1, (HISTORIES, 4)), STEPS // 4, axis=1)
    arm = np.where(np.arange(STEPS) < ARMS, np.arange(STEPS), rng.integers(0, active))
    level = np.repeat(rng.choice([0.02, 0.5, 0.98], (HISTORIES, 8)), STEPS // 8, axis=1)
    reward = rng.binomial(1, level) if is_binary else rng.binomial(4, level) / 4
    arrived = (rng.random(shape) < 0.8) | (np.arange(STEPS) < ARMS)
    opens = (rng.random(shape) < 0.5) | ((arrived.cumsum(axis=1) - 1) % PLAYS == 0)
    return arm.astype(np.int32), reward.astype(float), arrived, opens


def has_changed(rewards):
    """The GLR test, at the last two multiples of each power of two."""
    n, kl = len(rewards), definitions.bernoulli_kl
    places = {(n >> j) - back << j for j in range(10) for back in (0, 1)} & set(range(1, n))
    ratios = [
        s * kl(np.mean(rewards[:s]), np.mean(rewards))
        + (n - s) * kl(np.mean(rewards[s:]), np.mean(rewards))
        for s in places
    ]
    return max(ratios, default=0) > np.log(n**1.5 * np.sqrt(10**6))


@functools.cache
def modelled(wrapper, is_binary):
    """Each arm's count and sum after every step, as (2, histories, steps, arms)."""
    found = np.zeros((2, HISTORIES, STEPS, ARMS))
    for run, history in enumerate(zip(*histories(is_binary), strict=True)):
        kept, setting = np.zeros((0, 3)), SETTINGS[wrapper][run]  # arm, reward, age in rounds
        for step, (arm, reward, arrived, opens) in enumerate(zip(*history, strict=True)):
            if arrived:
                kept = np.vstack([kept + np.array([0, 0, opens]), [arm, reward, 0]])
            if wrapper == "restart" and arrived and has_changed(kept[kept[:, 0] == arm, 1]):
                kept = kept[:0]
            weights = kept[:, 2] < setting if wrapper == "window" else setting ** kept[:, 2]
            arms = kept[:, 0].astype(int)
            counts = np.bincount(arms, weights, ARMS)
            found[:, run, step] = counts, np.bincount(arms, weights * kept[:, 1], ARMS)
            kept = kept[counts[arms] >= 2.0**-40]
    return found


SETTINGS = {
    "window": np.array([1, 2, 5, 17, 64, 500]),
    "discount": np.array([0.01, 0.3, 0.5, 0.9, 0.99, 1]),
    "restart": np.ones(HISTORIES),
}
WRAPPERS = {
    "window": lambda policy, x: policies.sliding_window(policy, x, longest=500, plays=PLAYS),
    "discount": policies.discounted,
    "restart": lambda policy, _: policies.restarting(policy),
}
CAN_FORGET = [
    *("kl_ucb", "kl_ucb_plus", "kl_ucb_plus_plus", "ucb", "moss", "moss_2011", "ucb_tuned"),
    *("ucb_v", "ada_ucb", "ocucb_n", "chk", "imed", "cp_ucb", "bayes_ucb", "thompson", "npts"),
    *("empirical_kl_ucb", "kl_ucb_switch_anytime", "empirical_imed"),
]


@functools.cache
def remembered(wrapper, kind):
    """The state that an inner policy is shown after each step, with its counts and t as floats."""
    inner = {"sums": UCB, "rounded": policies.thompson(), "histogram": policies.npts(5)}[kind]

    def play(setting, history):
        policy = WRAPPERS[wrapper](inner, setting)

        def step(state, news):
            state = policy._observe(state, *news)
            shown = statistics_in(whole := inner_state(policy, state))
            counts = shown.t, shown.pulls, shown._made, shown._pulls_ever
            t, pulls, made, ever = (jnp.asarray(x, float) for x in counts)
            shown = dataclasses.replace(shown, t=t, pulls=pulls, _made=made, _ever=ever)
            return state, (with_statistics(whole, shown), shown.pulls, shown.total)

        return jax.lax.scan(step, policy.init(ARMS, 10**6), history)[1]

    return jax.jit(jax.vmap(play))(SETTINGS[wrapper], histories(kind == "rounded"))


@pytest.mark.parametrize("name", [x if x in ("kl_ucb", "ucb_v") else slow(x) for x in CAN_FORGET])
@pytest.mark.slow
def test_forgetting_follows_the_model(name):
    has_points = name.startswith(("empirical", "npts", "kl_ucb_switch"))
    inner = getattr(policies, name)(**({"points": 5} if has_points else {}))
    kind = "histogram" if has_points else "rounded" if name == "thompson" else "sums"

    @jax.jit
    @jax.vmap
    def choose(state, key):
        indices = inner.indices(state) if method_of(inner, "indices") else jnp.zeros(ARMS)
        return indices, inner.select(state, key)

    for wrapper in WRAPPERS:
        states, counts, sums = jax.tree.map(np.asarray, remembered(wrapper, kind))
        assert_allclose([counts, sums], modelled(wrapper, kind == "rounded"), 2e-5, 1e-12)
        states = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), states)
        indices, chosen = map(np.asarray, choose(states, jax.random.split(KEY, HISTORIES * STEPS)))
        counts = counts.reshape(-1, ARMS)
        assert (counts >= 0).all() and (chosen >= 0).all()
        assert not np.isnan(indices[counts > 0]).any()
        # A restart pulls the arms in order, and NPTS owes no arm a pull.
        if wrapper != "restart" and name != "npts":
            is_free = statistics_in(states)._ever.min(axis=1) >= (3 if name == "chk" else 1)
            assert_uniform_among(counts[is_free] == 0, chosen[is_free])


def assert_uniform_among(empty, chosen):
    """Where arms have nothing remembered, the choice is uniform among them."""
    steps = np.flatnonzero(empty.any(axis=1))
    assert empty[steps, chosen[steps]].all()
    expected = (empty[steps] / empty[steps].sum(axis=1, keepdims=True)).sum(axis=0)
    found = np.bincount(chosen[steps], minlength=ARMS)
    assert stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_equal_finite_indices_tie_fairly(wrapper):
    policy = WRAPPERS[wrapper](UCB, {"window": 2, "discount": 0.5, "restart": 0}[wrapper])
    state = policy.init(3, 10**6)
    for rewards in ([0, 0, 1], [1, 1, 0], [1, 1, 0], [1, 1, 0]):
        state = policy.update_round(state, [0, 1, 2], rewards)
    assert_array_equal(policy.choice_chances(state), [0.5, 0.5, 0])


ENVIRONMENTS = {
    "plays": MultiplePlays(SIX, 3),
    "delay": Delayed(SIX, 7),
    "plain": SIX,
    "cascade": Cascade(SIX, 3),
    "random delays": Delayed(SIX, mean_delay=4),
    "batches": Batched(SIX, 9),
    "all": Batched(Delayed(MultiplePlays(Changing([SIX, Bernoulli(SIX.means[::-1])]), 2), 3), 5),
}


@pytest.mark.parametrize("name", ["plays", *map(slow, list(ENVIRONMENTS)[1:])])
@pytest.mark.slow
def test_forgetting_nothing_is_the_plain_policy(name):
    plain, *others = (
        klx.simulate(policy, ENVIRONMENTS[name], KEY, 500, 32, at=[]).pulls
        for policy in (UCB, policies.sliding_window(UCB, 500), policies.discounted(UCB, 1))
    )
    assert_array_equal(others, [plain, plain])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "truth"),
    [(policies.sliding_window(KL_UCB, 100), 81.1), (policies.discounted(KL_UCB, 0.99), 82.1)],
    ids=["window", "discount"],
)
def test_several_plays_forget_by_rounds(policy, truth):
    """The regrets under the papers' rules are known with a standard error of 0.6."""
    arms = MultiplePlays(Changing([SIX, Bernoulli(SIX.means[::-1])]), 3)
    out = klx.simulate(policy, arms, KEY, 500, 500, at=[])
    assert abs(out.mean_regret[-1] - truth) < 4 * np.hypot(out.stderr[-1], 0.6)


@pytest.mark.slow
def test_an_arm_that_has_faded_has_nothing_remembered():
    arms = Batched(Bernoulli([0.6, 0.4]), 500)
    out = klx.simulate(policies.discounted(KL_UCB, 0.9), arms, KEY, 2000, 32, at=[])
    assert out.ok.all() and 150 < out.mean_regret[-1] < 250


@pytest.mark.slow
def test_a_window_shorter_than_the_arms_starves_none():
    """At least five arms have nothing remembered, so the best has a tenth of the rounds."""
    out = klx.simulate(
        policies.sliding_window(KL_UCB, 5), Bernoulli([0.1] * 9 + [0.9]), KEY, 1000, 64
    )
    assert abs(out.mean_regret[-1] - 720) < 4 * out.stderr[-1] + 0.8


def test_restarts_pull_every_one_of_many_arms():
    policy = policies.restarting(UCB)
    state = policy.init(40, 120)
    for _ in range(41):
        state = policy.update(state, policy.select(state, KEY), 1.0)
    assert state.seen.min() == 1


@pytest.mark.parametrize("outlier", [1e4, -1e12])
def test_a_reward_that_has_left_the_window_leaves_no_rounding(outlier):
    policy = policies.sliding_window(UCB, 5)
    for earlier in range(6):
        rewards = [0.3] * earlier + [outlier, 1, 2, 3, 4, 5]
        state = policy.update_many(policy.init(2, 100), [0] * len(rewards), rewards)
        assert (state.statistics.mean[0], state.statistics.variance[0]) == (3, 2)


@pytest.mark.parametrize("wrapper", ["window", "discount"])
def test_variances_keep_their_digits_as_the_scale_changes(wrapper):
    rng, policy = (
        np.random.default_rng(0),
        WRAPPERS[wrapper](UCB, 30 if wrapper == "window" else 0.5),
    )
    scales = np.repeat([1e4, 1, 1e-3, 1e2, 1], 200)
    rewards = np.float32(scales * (10 + rng.normal(size=1000)))

    def step(state, reward):
        state = policy.update(state, 1, reward)
        return state, (state.statistics.mean[1], state.statistics.variance[1])

    means, variances = jax.lax.scan(step, policy.init(2, 1000), rewards)[1]
    ages = np.subtract.outer(range(1000), range(1000))
    weights = (ages >= 0) * (ages < 30 if wrapper == "window" else 0.5 ** abs(ages))
    weights = weights / weights.sum(axis=1, keepdims=True)
    truth = weights @ rewards
    assert_allclose(means, truth, 1e-6)
    assert_allclose(
        variances[5:], (weights * (rewards - truth[:, None]) ** 2).sum(axis=1)[5:], 2e-3
    )


def test_a_round_with_too_many_rewards_is_refused():
    policy = policies.rescaled(policies.sliding_window(UCB, 5), 0, 10)
    with pytest.raises(klx.InputError, match="plays=1"):
        policy.update_round(policy.init(2, 100), [0, 1], [3, 4])


@pytest.mark.parametrize(
    "policy", [policies.sliding_window(UCB, 2), policies.discounted(UCB, 0.5)], ids=["w", "d"]
)
def test_what_is_pending_is_not_what_is_forgotten(policy):
    state = policy.update_many(policy.init(2, 100), [0, 0, 1, 0, 1], [1, 0, 1, 1, 0])
    shown = inner_state(policy, policy.at_round(state, 8, [4, 4]))
    assert_allclose(shown.pulls_made - shown.pulls, [1, 2])
    with pytest.raises(klx.InputError, match="already seen"):
        policy.at_round(state, 8, [2, 4])


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        (lambda w: (policies.sliding_window(UCB, w, longest=7), SWAP), [5, 0, 5.5, 8]),
        (lambda d: (policies.discounted(UCB, d), SWAP), [0.5, 0, 1.5, np.nan]),
        (lambda c: (UCB, Changing([*ROWS, ROWS[0]], c)), [[4, 8], [8, 4], [-5, 4], [4.5, 8]]),
        (lambda e: (UCB, Batched(ROWS[0], ends=e)), [[4, 8], [8, 4], [-5, 4], [4.5, 8]]),
    ],
    ids=["window", "discount", "changes", "ends"],
)
@pytest.mark.slow
def test_a_bad_traced_setting_fails_its_runs(problem, settings):
    ok = jax.jit(lambda x: klx.simulate(*problem(x), KEY, 12, 2, []).ok.any())
    assert [bool(ok(jnp.array(x, float))) for x in settings] == [True, False, False, False]


@pytest.mark.parametrize(
    "problem",
    [
        lambda w: (policies.sliding_window(UCB, w, longest=30), SWAP),
        lambda c: (UCB, Changing(ROWS, c[None])),
    ],
)
def test_a_whole_number_has_no_slope_of_zero(problem):
    with pytest.raises(klx.InputError, match="sweep it in a grid"):
        jax.grad(lambda x: klx.expected_regret(*problem(x), KEY, 50, 8))(jnp.array(20.0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("discount", "ends"), [(0.9, [0.89, 0.91]), (0.5, [0.45, 0.55]), (1, [0.999, 1])]
)
def test_a_discount_moves_by_a_share_of_its_distance_from_one(discount, ends):
    def policy(discount):
        return policies.discounted(policies.thompson(), discount)

    found = klx.sensitivity.regret_slopes(policy(discount), SWAP, KEY, 100, 256)
    assert_allclose([found.low.discount, found.high.discount], ends, 1e-5)
    low, high = (klx.simulate(policy(x), SWAP, KEY, 100, 256).mean_regret[-1] for x in ends)
    assert_allclose(found.slope.discount, (high - low) / np.ptp(ends), 0.02)


@pytest.mark.slow
def test_a_tuned_discount_never_passes_one():
    policy = policies.discounted(policies.thompson(), 0.9)
    tuned = klx.tune(policy, ROWS[0], KEY, 100, 512, steps=40, test_runs=4096, worst=False)
    assert 0.97 < tuned.policy.discount <= 1 and tuned.regret < 0.7 * tuned.initial_regret
