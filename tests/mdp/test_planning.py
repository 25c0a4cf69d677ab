"""Extended value iteration against linear programmes, and the widths against their formulas."""

import jax
import numpy as np
import pytest
from scipy import optimize, special

import klx
from klx import mdp

pytestmark = pytest.mark.usefixtures("unoptimised")

BALLS = pytest.mark.parametrize("ball", [mdp.KLBall(), mdp.L1Ball()], ids=["kl", "l1"])


def random_model(rng, states=6, actions=2):
    """Sparse transitions, with a cycle through the states so that they communicate."""
    p = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.3)
    p[np.arange(states), 0, np.roll(np.arange(states), -1)] += 0.2
    p[np.arange(states), 1:, np.arange(states)] += 0.05
    return p / p.sum(-1, keepdims=True), rng.random((states, actions))


def arrays(world):
    return world.transitions, np.sum(world.transitions * world.rewards, axis=-1)


def programme_gain(p, r):
    """The greatest mean reward of a stationary law on the state-action pairs."""
    states, actions = r.shape
    balance = np.repeat(np.eye(states), actions, axis=1) - p.reshape(-1, states).T
    equations = np.vstack([balance, np.ones(r.size)])
    return -optimize.linprog(-r.ravel(), A_eq=equations, b_eq=np.eye(states + 1)[-1]).fun


def models():
    rng = np.random.default_rng(0)
    periodic = np.stack([np.roll(np.eye(6), 1, axis=1)] * 2, axis=1), rng.random((6, 2))
    fixed = [arrays(mdp.riverswim()), arrays(mdp.sixarms()), periodic]
    return fixed + [random_model(rng) for _ in range(20)]


@BALLS
def test_radius_zero_gives_the_gain_of_the_linear_programme(ball):
    with jax.enable_x64():
        for p, r in models():
            plan = mdp.extended_value_iteration(p, r, 0.0, ball, tolerance=1e-10)
            assert float(plan.gain) == pytest.approx(programme_gain(p, r), abs=1e-9)


def test_a_world_knows_its_gain_and_gaps():
    for p, r in models():
        world = mdp.Tabular(p, 30 * r - 7)
        assert world.gain == pytest.approx(30 * programme_gain(p, r) - 7, abs=1e-7)
        assert np.all(world.gaps.min(axis=1) == 0)
        # Under any policy, the stationary mean of the gaps is the gain that it loses.
        chain = p.mean(axis=1)
        law = np.linalg.matrix_power((chain + np.eye(len(p))) / 2, 2**20)[0]
        loss = world.gain - law @ (30 * r - 7).mean(axis=1)
        assert law @ world.gaps.mean(axis=1) == pytest.approx(loss, abs=1e-6)
    # Swimming right, the chain's balance equations give these weights.
    weights = np.array([1, 3, 9, 27, 81, 81 * 3 / 7])
    assert mdp.riverswim().gain == pytest.approx(0.3 * weights[-1] / weights.sum(), abs=1e-9)


@BALLS
def test_optimism_whenever_the_truth_is_in_the_ball(ball):
    rng = np.random.default_rng(1)
    for p, r in models():
        for n in (1, 10, 1000):
            seen = rng.multinomial(n, p) / n
            divergence = np.maximum(special.rel_entr(seen, p).sum(-1), 0)
            # The truth lies on the very edge of each ball.
            radius = divergence if isinstance(ball, mdp.KLBall) else np.abs(seen - p).sum(-1)
            with jax.enable_x64():
                plan = mdp.extended_value_iteration(seen, r, radius, ball, tolerance=1e-10)
            assert float(plan.gain) >= programme_gain(p, r) - 1e-9


def test_the_optimistic_gain_is_that_of_a_model_in_the_ball():
    with jax.enable_x64():
        for p, r in [arrays(mdp.riverswim()), random_model(np.random.default_rng(2))]:
            plan = mdp.extended_value_iteration(p, r, 0.05, mdp.KLBall(), tolerance=1e-10)
            q = np.asarray(klx.empirical.max_kl(plan.bias, p, 0.05)[1])
            assert special.rel_entr(p, q).sum(-1).max() <= 0.05 + 1e-9
            assert float(plan.gain) == pytest.approx(programme_gain(q, r), abs=1e-8)


def test_the_l1_maximum_is_that_of_a_linear_programme():
    rng = np.random.default_rng(3)
    p, _ = random_model(rng)
    values, radius = rng.normal(size=6), rng.uniform(0, 1.6, (6, 2)) ** 2
    best = jax.jit(mdp.L1Ball().best)(values, p, radius)
    for pair in np.ndindex(6, 2):
        # The unknowns are the mass given to each state, then the mass taken from it.
        found = optimize.linprog(
            np.r_[-values, values],
            A_ub=[np.ones(12)],
            b_ub=[radius[pair]],
            A_eq=[np.repeat([1, -1], 6)],
            b_eq=[0],
            bounds=[(0, None)] * 6 + [(0, mass) for mass in p[pair]],
        )
        assert best[pair] == pytest.approx(p[pair] @ values - found.fun, abs=1e-6)


def test_widths():
    n, t, T, delta = np.full((6, 2), 50.0), 999.0, 1e5, 0.05
    B = np.log(2 * np.e * 36 * 2 * np.log(T) / delta)
    c_p = 6 * (B + np.log(B + 1 / np.log(T)) * (1 + 1 / (B + 1 / np.log(T))))
    c_r = np.sqrt(np.log(4 * 12 * np.log(T) / delta) / 1.99)
    kl = [c_p / n, c_r / np.sqrt(n)]
    l1 = [np.sqrt(84 * np.log(4000 / delta) / n), np.sqrt(7 * np.log(24000 / delta) / (2 * n))]
    np.testing.assert_allclose(mdp.KLBall().widths(n, t, T, delta), kl, rtol=1e-5)
    np.testing.assert_allclose(mdp.L1Ball().widths(n, t, T, delta), l1, rtol=1e-5)


def test_a_gain_that_depends_on_the_start_is_a_failure():
    plan = mdp.extended_value_iteration(np.eye(2)[:, None], [[0.0], [1.0]], 0.0, mdp.L1Ball())
    assert not plan.ok
    assert np.isnan(plan.gain)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: mdp.Tabular(np.eye(2), [0, 1]), "must have shape"),
        (lambda: mdp.Tabular(np.full((2, 1, 2), 0.4), [[0], [1]]), r"\[0, 0\] must sum to 1"),
        (lambda: mdp.Tabular([[[1.5, -0.5]], [[1, 0]]], [[0], [1]]), "must be probabilities"),
        (lambda: mdp.Tabular(np.full((2, 1, 2), 0.5), [0, 1]), "rewards must have shape"),
        (lambda: mdp.Tabular(np.full((2, 1, 2), 0.5), [[0], [np.nan]]), "rewards must be numbers"),
        (lambda: mdp.Tabular(np.full((2, 1, 2), 0.5), [[0], [1]], 2), "start must be between"),
        (lambda: mdp.Tabular(np.eye(2)[:, None], [[0], [1]]), "state 0 cannot earn"),
        (lambda: jax.jit(mdp.Tabular)(np.ones((1, 1, 1)), np.ones((1, 1))), "outside jit"),
        (lambda: mdp.kl_ucrl(scale=0), "scale must be positive"),
        (lambda: mdp.kl_ucrl(scale=[1, 2]), "one number"),
        (lambda: mdp.ucrl2(delta=1), "below 1"),
        (lambda: mdp.extended_value_iteration([[[1]]], [[0]], -1, mdp.L1Ball()), "negative"),
        (lambda: mdp.extended_value_iteration([[[1]]], [0], 0, mdp.L1Ball()), "shapes"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises(klx.InputError, match=cause):
        build()
