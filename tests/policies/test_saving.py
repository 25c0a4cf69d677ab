"""Saved states: they go on exactly, they name their policy, and those of version 1 still load."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx import policies
from klx.policies import kl_ucb, load_state, save_state, sliding_window

KEY = jax.random.key(0)
# klx 0.2.0 wrote these files, each from `seeded(init(3, 100), KEY)` and the rewards below.
RELEASED = Path(__file__).parent / "released"
ARMS = [0, 1, 2, 0, 0, 1, 2, 0, 1, 0, 0, 2, 1]
REWARDS = [1, 0, 0.5, 1, 0.25, 0, 1, 0.5, 1, 0, 1, 0.25, 0.5]
POLICIES = {
    "kl_ucb": kl_ucb(),
    "thompson": policies.thompson(),
    "dmed": policies.dmed(),
    "tsallis_inf": policies.tsallis_inf(),
    "empirical_imed": policies.empirical_imed(4),
    "window": sliding_window(kl_ucb(), 5),
    "window_of_thompson": sliding_window(policies.thompson(), 5),
    "window_of_histogram": sliding_window(policies.empirical_imed(4), 5),
    "discount": policies.discounted(kl_ucb(), 0.9),
    "restart": policies.restarting(kl_ucb()),
}
pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.json"


def fed(name):
    policy, count = POLICIES[name], 6 if name == "tsallis_inf" else len(ARMS)
    return policy.update_many(
        policy.seeded(policy.init(3, 100), KEY), ARMS[:count], REWARDS[:count]
    )


def learnt(state):
    """What a policy reads of its state, as one vector."""
    state = getattr(state, "statistics", state)
    names = {"t", "pulls", "mean", "variance", "p", "chances"}.intersection(dir(state))
    return np.concatenate([np.ravel(getattr(state, name)) for name in sorted(names)])


@pytest.mark.parametrize("name", POLICIES)
def test_a_restored_state_is_the_saved_one(name, path):
    save_state(state := fed(name), path)
    restored = load_state(path, like=POLICIES[name].init(3, 1))
    assert jax.tree.structure(restored) == jax.tree.structure(state)
    for first, second in zip(jax.tree.leaves(state), jax.tree.leaves(restored), strict=True):
        assert_array_equal(first, second, strict=True)


@pytest.mark.parametrize("name", POLICIES)
def test_a_state_of_version_1_goes_on_as_if_never_saved(name):
    policy = POLICIES[name]
    states = fed(name), load_state(RELEASED / f"{name}.json", like=policy.init(3, 1))
    for arm, reward in zip(ARMS[:7], REWARDS[6:], strict=True):
        states = [policy.update(state, arm, reward) for state in states]
        assert_allclose(*map(learnt, states), 1e-5, 1e-6)


@pytest.mark.parametrize("name", ["restart", slow("window"), slow("empirical_imed")])
@pytest.mark.slow
def test_a_state_goes_from_float32_to_float64(name, path):
    policy, state = POLICIES[name], fed(name)
    save_state(state, path)
    expected = np.asarray(getattr(policy.update(state, 1, 1.0), "statistics", state).mean)[0]
    with jax.enable_x64():
        for file in (path, RELEASED / f"{name}.json"):
            after = policy.update(load_state(file, policy.init(3, 1)), 1, 1.0)
            mean = getattr(after, "statistics", after).mean
            assert mean.dtype == np.float64 and mean[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("saver", "loader"),
    [
        (sliding_window(kl_ucb(), 10), sliding_window(kl_ucb(), 12)),
        (policies.discounted(kl_ucb(), 0.9), policies.discounted(kl_ucb(), 0.99)),
        (kl_ucb(), policies.ucb_v()),
        (policies.ucb(), policies.ucb1()),
        (policies.rescaled(kl_ucb(), 0, 10), policies.rescaled(kl_ucb(), 0, 5)),
        (policies.rescaled(kl_ucb(), 0, 10), kl_ucb()),
    ],
)
def test_the_state_of_another_policy_is_refused(saver, loader, path):
    save_state(jax.jit(saver.update)(saver.init(3, 100), 0, 1.0), path)
    with pytest.raises(klx.InputError, match="was saved by"):
        load_state(path, loader.init(3, 100))


def test_the_file_names_its_policy(path):
    save_state(sliding_window(policies.ucb(), 10).init(2, 10), path)
    record = json.loads(path.read_text())
    inner = "KLUCB(g='c*log(t); c=0.5', family=Gaussian(variance=0.5))"
    assert record["version"] == 2
    assert record["policy"] == f"SlidingWindow(policy={inner}, window=10, plays=1)"


@pytest.mark.parametrize(
    ("file", "loader", "cause"),
    [
        ("window", sliding_window(kl_ucb(), 7), "another window"),
        ("discount", POLICIES["window"], "another kind"),
        ("restart", POLICIES["window"], "another kind"),
        ("window", POLICIES["restart"], "another kind"),
    ],
)
def test_a_version_1_state_that_cannot_be_this_policys_is_refused(file, loader, cause):
    with pytest.raises(klx.InputError, match=cause):
        load_state(RELEASED / f"{file}.json", loader.init(3, 100))


def test_a_state_of_ones_own_may_hold_keys_and_name_its_policy(path):
    save_state({"key": KEY, "best": jnp.array(-np.inf)}, path, policy=policies.ucb())
    like = {"key": jax.random.key(5), "best": jnp.ones(())}
    assert load_state(path, like, policies.ucb()) == {"key": KEY, "best": -np.inf}
    with pytest.raises(klx.InputError, match="was saved by"):
        load_state(path, like, policies.ucb1())


def test_what_is_not_a_good_state_leaves_the_file(path):
    policy = kl_ucb()
    save_state(state := policy.init(3, 100), path)
    text = path.read_text()
    for slip, cause in [
        (policy, "not a state"),
        (policies.ucb(), "not a state"),
        (policy.init, "not a state"),
        (None, "no numbers"),
        (jnp.int32(1), "would replace one"),
        (klx.arms.Bernoulli([0.9, 0.5]), "would replace one"),
        (policy.at_round(state, 1, [1, 0, 0]), "only for select"),
        (policies.Statistics.of_coins([1, 1], [1, np.nan], 10), "NaN"),
    ]:
        with pytest.raises(klx.InputError, match=cause):
            save_state(slip, path)
    assert path.read_text() == text


def test_another_layout_is_refused(path):
    policy = kl_ucb()
    with jax.enable_x64():
        save_state(policy.init(2, 10), path)
    text = path.read_text()
    record = json.loads(text)
    for like, written, cause in [
        (policy.init(2, 10), text, "JAX_ENABLE_X64"),
        (policy.init(3, 10), text, "number of arms"),
        (policies.thompson().init(2, 10), json.dumps(record | {"policy": None}), "another kind"),
        (policy.init(2, 10), text[:-20], "damaged"),
        (policy.init(2, 10), json.dumps(record | {"version": 3}), "reads versions 1 and 2"),
    ]:
        path.write_text(written)
        with pytest.raises(klx.InputError, match=cause):
            load_state(path, like)
