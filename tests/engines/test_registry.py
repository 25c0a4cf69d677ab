"""Each engine of the registry admits what it serves, and `simulate` takes the fastest."""

import jax
import numpy as np
import pytest

import klx
from klx import policies
from klx.engines import registry
from klx.engines.problem import Problem, make_problem
from klx.engines.registry import ENGINES, state_size
from klx.environments import Delayed

KEY, TWO = jax.random.key(0), klx.arms.Bernoulli([0.9, 0.8])
PROBLEMS = [
    (policies.kl_ucb(), TWO, "strides one-solve plain rounds leaps exact"),
    (policies.imed(), TWO, "strides plain rounds leaps exact"),
    (policies.kl_ucb(lambda t: t % 2), TWO, "one-solve plain rounds exact"),
    (policies.kl_ucb(), Delayed(TWO, 1), "plain rounds exact"),
    (policies.dmed(), TWO, "plain rounds"),
]


@pytest.mark.parametrize(("policy", "arms", "names"), PROBLEMS)
def test_an_engine_admits_what_it_serves(policy, arms, names):
    for name, engine in ENGINES.items():
        if name in names.split():
            assert engine.admit(policy, arms, 100, 10) > 0
        else:
            with pytest.raises(klx.InputError, match=name.removesuffix("s")):
                engine.admit(policy, arms, 100, 10)


@pytest.mark.parametrize(("policy", "arms", "names"), PROBLEMS)
def test_rounds_are_played_by_the_fastest_engine_that_serves(policy, arms, names, monkeypatch):
    def stop(name):
        def play(*_):
            raise RuntimeError(name)

        return play

    monkeypatch.setattr(registry, "play_strides", stop("strides"))
    monkeypatch.setattr(registry.one_solve, "play_one_solve", stop("one-solve"))
    monkeypatch.setattr(registry, "play_plain", stop("plain"))
    problem = make_problem(policy, arms, KEY, 10_000, 2, [])
    with pytest.raises(RuntimeError, match=names.split()[0]):
        jax.eval_shape(lambda: ENGINES["rounds"].play(problem))


def test_exact_plays_a_problem_whose_times_repeat():
    found = ENGINES["exact"].play(Problem(policies.kl_ucb(), TWO, KEY, [], [2, 20, 20], 20))
    np.testing.assert_allclose(found.mean_pulls[:, 1], [1, 7.188055512937, 7.188055512937], 1e-11)
    assert not found.stderr.any()


def test_the_size_of_a_run_counts_the_rewards_that_it_keeps():
    assert state_size(policies.ucb(), TWO) < 100
    assert state_size(policies.ucb(), Delayed(TWO, 5000)) > 10_000
    assert state_size(policies.sliding_window(policies.ucb(), 5000), TWO) > 5000
