"""One reward at a time, with no `jit` by the user."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow

import klx
from klx import families, policies
from klx.specs import catalogue

KEY = jax.random.key(0)
EVERY = {
    **catalogue.policies(),
    "index": lambda: policies.index(lambda mean, n, t: mean + jnp.log(t) / n),
    "rescaled": lambda: policies.rescaled(policies.kl_ucb(), 0, 1),
    "window": lambda: policies.sliding_window(policies.kl_ucb(), 2),
    "discount": lambda: policies.discounted(policies.thompson(), 0.7),
    "restart": lambda: policies.restarting(policies.ucb()),
}
# The contributed policies do not offer the chances of their choices.
CORE = [name for name, make in EVERY.items() if "contrib" not in make.__module__]
COMMON = ["kl-ucb", "thompson", "dmed", "rescaled", "window"]


@pytest.fixture
def compilations():
    seen = []

    def listen(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def play(policy, state, steps):
    for t in steps:
        arm = policy.select(state, jax.random.fold_in(KEY, t))
        reward = (float, int, bool, np.float64)[t % 4](t % 3 == 0)
        state = policy.update(state, arm if t % 2 else int(arm), reward)
    return state


@pytest.mark.parametrize("name", [x if x in COMMON else slow(x) for x in EVERY])
@pytest.mark.slow
def test_a_thousand_steps_compile_and_keep_nothing(name, compilations, unoptimised):
    policy = EVERY[name]()
    state = play(policy, policy.init(3, 2000), range(4))
    compilations.clear()
    arrays = len(jax.live_arrays())
    state = play(policy, state, range(4, 1004))
    assert not compilations
    assert len(jax.live_arrays()) <= arrays
    assert getattr(state, "statistics", state).t == 1004


def test_the_count_of_compilations_sees_one(compilations):
    jax.jit(lambda x: x + 1)(1.0)
    assert compilations


@pytest.mark.parametrize(
    "name", ["kl-ucb", "thompson", "dmed", "empirical-imed", "ucb-v", "rescaled"]
)
@pytest.mark.parametrize(
    ("arm", "reward", "cause"),
    [
        (2, 1, "one of 0 to 1, but got 2"),
        (-1, 1, "select gives -1"),
        (0.5, 1, "one of 0 to 1"),
        (np.array([0, 1]), 1, "arm must be one number"),
        ("a", 1, "numeric"),
        (0, [1, 0], "reward must be one number"),
        (0, 7, r"rewards in \[0, 1\], but got 7"),
        (0, np.nan, "finite"),
        (0, None, "numeric"),
    ],
)
def test_a_bad_step_is_refused(name, arm, reward, cause):
    policy = EVERY[name]()
    state = policy.init(2, 10)
    with pytest.raises(klx.InputError, match=cause):
        policy.update(state, arm, reward)
    assert getattr(state, "statistics", state).t == 0


@pytest.mark.parametrize("make", [policies.kl_ucb, policies.empirical_kl_ucb])
def test_a_bad_start_is_refused(make):
    for arms, horizon, cause in [(0, 10, "arms"), (2, -5, "horizon"), (2, 10**10, "horizon")]:
        with pytest.raises(klx.InputError, match=cause):
            make().init(arms, horizon)


def test_a_reward_that_float32_cannot_hold_is_refused():
    with pytest.raises(klx.InputError, match="finite float32"):
        policies.Statistics.empty(2, 10).add(0, 1e39)


def test_under_jit_a_bad_arm_stops_the_policy():
    policy = policies.ucb()
    state = jax.jit(policy.update)(play(policy, policy.init(2, 10), range(2)), 2, 1.0)
    assert jax.jit(policy.select)(state, KEY) == -1


def test_a_class_that_cannot_be_compiled_still_plays():
    class InNumPy(policies.IndexPolicy):
        def indices(self, state):
            return np.asarray(state.mean)

    policy = InNumPy()
    state = policy.update(policy.update(policy.init(2, 10), 0, 0.25), arm=1, reward=0.5)
    assert policy.select(state, KEY) == 1


@pytest.mark.parametrize(
    "choose",
    [
        lambda state: policies.ucb().select(state, KEY),
        lambda state: policies.ucb().select_several(state, KEY, 2),
        lambda state: policies.fair_argmax(state.mean, KEY),
    ],
    ids=["select", "select_several", "fair_argmax"],
)
def test_a_nan_index_raises_outside_jit(choose):
    state = policies.Statistics.of_coins([2, 2], [1, np.nan], 10)
    with pytest.raises(klx.InputError, match="is NaN"):
        choose(state)


@pytest.mark.parametrize("name", ["kl-ucb", "ucb-v", "rescaled", "window", "tsallis-inf"])
def test_under_jit_a_reward_out_of_range_spoils_the_state(name, unoptimised):
    policy = EVERY[name]()
    state = play(policy, policy.init(3, 2000), range(9))
    choice = jax.jit(lambda reward: policy.select(policy.update(state, 0, reward), KEY))
    assert [choice(reward) >= 0 for reward in (1.0, 1.5, -0.01, np.inf)] == [True] + [False] * 3


def test_tsallis_inf_refuses_rewards_of_arms_that_it_would_not_choose(unoptimised):
    policy, arms = policies.tsallis_inf(), np.arange(60) % 3
    rewards = np.where(arms == 0, 1.0, 0.0)
    with pytest.raises(klx.InputError, match="only from its own choices"):
        policy.update_many(policy.init(3, 2000), arms, rewards)
    learn = lambda state, pull: (policy.update(state, *pull), None)  # noqa: E731
    chances = policy.choice_chances(jax.lax.scan(learn, policy.init(3, 2000), (arms, rewards))[0])
    assert chances.min() >= 0 and chances.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["dmed", "tsallis-inf"])
def test_a_policy_that_cannot_wait_refuses_pending_rewards(name, unoptimised):
    policy = EVERY[name]()
    state = policy.init(3, 2000)
    with pytest.raises(klx.InputError, match="pending"):
        policy.at_round(state, 1, [1, 0, 0])
    choice = jax.jit(lambda pulls: policy.select(policy.at_round(state, pulls.sum(), pulls), KEY))
    assert choice(np.array([0, 0, 0])) >= 0 and choice(np.array([1, 0, 0])) == -1


@pytest.mark.parametrize(
    "wrap",
    [lambda x: x, lambda x: policies.rescaled(policies.discounted(x, 0.9), 0, 2)],
    ids=["plain", "wrapped"],
)
def test_thompson_sampling_needs_a_key_to_round_rewards(wrap, unoptimised):
    policy = wrap(policies.thompson())
    state = policy.init(3, 2000)
    with pytest.raises(klx.InputError, match="seeded"):
        policy.update(state, 0, 0.5)
    assert np.isnan(jax.jit(policy.update)(state, 0, 0.5).statistics.total[0])
    assert policy.update(policy.seeded(state, KEY), 0, 0.5).statistics.total[0] in (0, 1)


def test_float32_is_refused_where_a_simulation_refuses_it(unoptimised):
    policy = policies.ucb()
    state = policies.Statistics.of_coins([10**6 - 9, 9], [9e5, 1], 10**7)
    assert policy.select(state, KEY) >= 0
    state = policy.update(state, 0, 1.0)
    with pytest.raises(klx.PrecisionError, match="1,000,000 rounds"):
        policy.select(state, KEY)
    assert jax.jit(policy.select)(state, KEY) == -1
    with pytest.raises(klx.PrecisionError, match="size of the reward"):
        policy.update(state, 0, 1e20)


@pytest.mark.parametrize(
    ("policy", "reads_horizon"),
    [
        (policies.moss(), True),
        (policies.ucb(), False),
        (policies.dmed("log(T)"), True),
        (policies.dmed(), False),
        (policies.index(lambda mean, n, T: mean + T / n), True),
        (policies.restarting(policies.ucb()), True),
        (policies.sliding_window(policies.ucb(), 3), False),
        slow(policies.kl_ucb(), False),
        slow(policies.thompson(), False),
        slow(policies.empirical_kl_ucb(), False),
    ],
)
def test_only_a_policy_that_reads_the_horizon_must_keep_to_it(policy, reads_horizon, unoptimised):
    state = play(policy, policy.init(3, 6), range(6))
    if reads_horizon:
        with pytest.raises(klx.InputError, match="horizon of 6 rounds"):
            policy.select(state, KEY)
        with pytest.raises(klx.InputError, match="horizon of 6 rounds"):
            policy.choice_chances(state)
    else:
        assert policy.select(state, KEY) >= 0


def test_other_numbers_and_several_arms_compile_nothing_more(compilations, unoptimised):
    def step(a):
        policy = policies.thompson(families.Gaussian(a))
        return policy.select_several(play(policy, policy.init(3, 99), range(4)), KEY, 2)

    step(1.0)
    compilations.clear()
    assert len(set(step(2.0).tolist())) == 2 and not compilations


@pytest.mark.parametrize("name", [x if x in COMMON else slow(x) for x in CORE])
def test_choices_have_the_chances_that_are_given(name, unoptimised):
    policy, draws = EVERY[name](), 4000
    choose = jax.jit(jax.vmap(policy.select, (None, 0)))
    for steps in (1, 12):
        state = play(policy, policy.init(3, 2000), range(steps))
        chances = np.asarray(policy.choice_chances(state))
        found = np.bincount(choose(state, jax.random.split(KEY, draws)), minlength=3)
        assert chances.sum() == pytest.approx(1)
        assert (
            abs(found - draws * chances) <= 4.5 * np.sqrt(draws * chances * (1 - chances))
        ).all()
