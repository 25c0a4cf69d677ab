"""Runs against a step-by-step loop, and KL-UCRL against UCRL2."""

import chex
import jax
import numpy as np
import pytest

import klx
from klx import mdp

KEY = jax.random.key(0)
RUNS = 8


def play(learner, world, horizon, runs=RUNS, **options):
    at = [horizon // 10, horizon]
    return mdp.simulate(learner, world, KEY, horizon, runs, at=at, **options)


@pytest.mark.slow
def test_kl_ucrl_beats_ucrl2():
    world, horizon = mdp.riverswim(), 10**6
    kl, l1 = (play(learner, world, horizon) for learner in (mdp.kl_ucrl(), mdp.ucrl2()))
    assert kl.mean_regret[-1] < 0.022 * world.gain * horizon
    assert kl.mean_regret[-1] + 5 * np.hypot(kl.stderr, l1.stderr)[-1] < l1.mean_regret[-1]
    for out in (kl, l1):
        assert out.ok
        assert np.all(out.visits.sum((-2, -1)) == out.times)
        assert out.episodes.max() <= world.gaps.size * np.log2(8 * horizon / world.gaps.size)
        # The two regrets differ by a martingale, and by at most the span of the bias.
        apart = np.asarray(out.regret - out.realised_regret)[:, -1]
        assert abs(apart.mean()) < 2 + 4 * apart.std() / np.sqrt(RUNS)


def textbook_run(learner, world, run, horizon):
    """One step at a time on the same random words; returns visits, rewards and episodes."""
    moves_key, ties_key = jax.random.split(jax.random.fold_in(KEY, run))
    blocks = [jax.random.fold_in(moves_key, block) for block in range(horizon // 1024 + 1)]
    uniforms = np.concatenate([jax.random.bits(key, (1024,), np.uint32) for key in blocks]) / 2**32
    counts, earned = np.zeros(world.transitions.shape), np.zeros(world.gaps.shape)
    plan_for, bias = jax.jit(learner.plan), np.zeros(len(counts), np.float32)
    t = state = episodes = 0
    while t < horizon:
        plan, episodes = plan_for(counts, earned, horizon, bias), episodes + 1
        worth, bias = np.asarray(plan.worth), plan.bias
        lots = np.asarray(jax.random.bits(jax.random.fold_in(ties_key, t), worth.shape, np.uint32))
        actions = np.argmax((worth >= worth.max(1)[:, None] - 0.01 / (t + 1) ** 0.5) * lots, axis=1)
        before, since = counts.sum(-1), np.zeros_like(earned)
        while t < horizon and since[pair := (state, actions[state])] < max(1, before[pair]):
            state = np.searchsorted(np.cumsum(world.transitions[pair]), uniforms[t])
            counts[pair][state] += 1
            earned[pair] += world.rewards[pair][state]
            since[pair] += 1
            t += 1
    return counts.sum(-1), earned.sum(), episodes


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_runs_are_those_of_a_step_by_step_loop():
    learner, world, horizon = mdp.kl_ucrl(scale=0.2), mdp.riverswim(), 5000
    out = play(learner, world, horizon)
    for run in range(2):
        visits, rewards, episodes = textbook_run(learner, world, run, horizon)
        np.testing.assert_array_equal(out.visits[run, -1], visits)
        assert out.episodes[run, -1] == episodes
        assert out.realised_regret[run, -1] == pytest.approx(horizon * world.gain - rewards, 1e-4)


def test_a_run_is_the_same_in_any_batch_and_any_units():
    learner, world = mdp.ucrl2(scale=0.05), mdp.riverswim()
    out = play(learner, world, 5000)
    later = play(learner, world, 5000, first_run=3)
    np.testing.assert_array_equal(later.visits[:-3], out.visits[3:])
    assert len(np.unique(out.regret[:, -1])) == RUNS
    dearer = play(learner, mdp.Tabular(world.transitions, 1024 * world.rewards), 5000)
    np.testing.assert_array_equal(dearer.visits, out.visits)
    np.testing.assert_allclose(dearer.regret, 1024 * out.regret, rtol=1e-5)


@pytest.mark.usefixtures("unoptimised")
def test_the_scale_is_a_leaf():
    world, scales = mdp.riverswim(), np.array([0.02, 1.0, np.nan], np.float32)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def regrets(scales):
        return jax.vmap(lambda scale: play(mdp.ucrl2(scale), world, 3000).regret[:, -1])(scales)

    swept = regrets(scales)
    np.testing.assert_array_equal(regrets(scales[::-1]), swept[::-1])
    for scale, regret in zip(scales[:2], swept, strict=False):
        alone = play(mdp.ucrl2(scale), world, 3000).regret[:, -1]
        np.testing.assert_allclose(regret, alone, rtol=1e-5)
    assert swept[0].mean() < swept[1].mean() / 2
    assert np.isnan(swept[2]).all()


@pytest.mark.usefixtures("unoptimised")
def test_ties_between_actions_are_fair():
    world = mdp.Tabular(np.ones((1, 3, 1)), [[0.5, 0.5, 0.5]])
    with jax.enable_x64():
        out = mdp.simulate(mdp.ucrl2(), world, KEY, horizon=2, runs=3000, at=[2])
    np.testing.assert_allclose(np.mean(np.asarray(out.visits), axis=0).ravel(), 2 / 3, atol=0.05)
    assert not np.any(np.asarray(out.regret))


@pytest.mark.parametrize("options", [{"horizon": 1}, {"horizon": 1e10}, {"runs": 0}])
def test_bad_sizes_are_refused(options):
    with pytest.raises(klx.InputError, match="must be between"):
        mdp.simulate(mdp.ucrl2(), mdp.riverswim(), KEY, **{"horizon": 9, "runs": 1, **options})
