"""The same key gives the same runs as klx 0.2.0, for every built-in policy, law and environment.

Run as a script with that release installed, this file prints `same_runs.json`.
"""

import json
import pathlib

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

import klx
from klx import arms, environments, policies

MEANS = [0.7, 0.5, 0.4]
THREE = arms.Bernoulli(MEANS)
GRADES = arms.Discrete([0, 0.25, 1], [[0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0.5, 0.2, 0.3]])
SWAP = environments.Changing([THREE, arms.Bernoulli(MEANS[::-1])])
UCB, KL_UCB = policies.ucb(), policies.kl_ucb()
ON_BERNOULLI_ARMS = """ada_ucb bayes_ucb cp_ucb cp_ucb_2011 dmed dmed_plus epsilon_greedy imed kl_ms
    kl_ucb kl_ucb_plus kl_ucb_plus_plus moss moss_2011 ocucb_n tsallis_inf ucb ucb1"""
ON_GRADES = """empirical_imed empirical_kl_ucb empirical_kl_ucb_plus kl_ucb_switch
    kl_ucb_switch_anytime npts thompson ucb_tuned ucb_v"""


def drift(t):
    return jnp.array([0.7 - t / 80, 0.5, 0.4])


def of_its_family(make, law):
    return make(family=law.family), law


CASES = {
    **{name: (vars(policies)[name](), THREE) for name in ON_BERNOULLI_ARMS.split()},
    **{name: (vars(policies)[name](), GRADES) for name in ON_GRADES.split()},
    "chk, Gaussian": (policies.chk(), arms.Gaussian(MEANS, 0.1)),
    "index, Beta": (policies.index(lambda mean, n: mean + 1 / n), arms.Beta([3, 2, 1], [2, 2, 2])),
    "rescaled, clipped": (policies.rescaled(UCB, 0, 4), arms.Exponential([3, 2, 1], clip=4)),
    "Poisson": of_its_family(policies.thompson, arms.Poisson([3, 2, 1])),
    "window, Changing": (policies.sliding_window(UCB, 25), SWAP),
    "discount, Drifting": (policies.discounted(UCB, 0.95), environments.Drifting(THREE, drift)),
    "restarting": (policies.restarting(UCB), THREE),
    "Delayed, Batched": (UCB, environments.Batched(environments.Delayed(THREE, 2), 3)),
    "random delays, prior": (UCB, environments.Delayed(arms.BetaPrior(3, 2, 2), mean_delay=2)),
    "MultiplePlays": (UCB, environments.Batched(environments.MultiplePlays(SWAP, 2), ends=[5, 20])),
    "Cascade": (UCB, environments.Delayed(environments.Cascade(THREE, 2), 1)),
    "leaps": (KL_UCB, THREE),
    "leaps, exponential": of_its_family(policies.kl_ucb, arms.Exponential([4, 5, 2])),
}


def played(name):
    engine, horizon = (klx.leap, 10**6) if name.startswith("leaps") else (klx.simulate, 40)
    out = engine(*CASES[name], jax.random.key(7), horizon, 8, at=[])
    realised = [round(x, 4) for x in out.realised_regret[:, -1].tolist()]
    return {"pulls": out.pulls[:, -1].tolist(), "realised_regret": realised}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_runs_are_those_of_the_release(name, unoptimised):
    stored = json.loads(pathlib.Path(__file__).with_name("same_runs.json").read_text())[name]
    found = played(name)
    assert found["pulls"] == stored["pulls"]
    assert_allclose(found["realised_regret"], stored["realised_regret"], atol=1e-3)


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    lines = [f" {json.dumps(name)}: {json.dumps(played(name))}" for name in CASES]
    print("{\n" + ",\n".join(lines) + "\n}")
