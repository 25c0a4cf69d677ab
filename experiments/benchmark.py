"""klx's speed on one core, as a ratio to the C baseline's. It needs Linux and a C compiler.

python experiments/benchmark.py [core] [policies] [settings] [scaling]
"""

import argparse
import functools

import jax
import numpy as np
from baseline import TEN_ARMS, TWO_ARMS, rounds_per_second, timed, use_one_core

import klx
from klx import arms, policies
from klx._runtime.driver import lanes_for, over_runs
from klx.engines.problem import make_problem
from klx.engines.registry import play
from klx.specs import catalogue

HORIZON = 5000
RUNS = 8192
INSTANCES = {"two arms": TWO_ARMS, "ten arms": TEN_ARMS}
HUNDRED_ARMS = tuple(np.linspace(0.1, 0.9, 100))


def play_plain(problem, run_ids):
    return play(problem._replace(run_ids=run_ids), engine="plain").pulls


def scaled():
    return policies.kl_ucb(klx.formula("c * log(t)", c=1.0))


def report(name, policy, problem, means, runs=RUNS, plain=False):
    """Print one line. `means` are the Bernoulli arms that the C loop plays."""
    key = jax.random.key(0)
    if plain:
        posed = make_problem(policy, problem, key, HORIZON, runs, None)
        work = functools.partial(over_runs, play_plain, posed, posed.run_ids, lanes_for(len(means)))
    else:
        work = functools.partial(klx.simulate, policy, problem, key, HORIZON, runs)
    seconds, compiling = timed(lambda: jax.block_until_ready(work()), repeats=1 + (runs == RUNS))
    speed = runs * HORIZON / seconds
    ratio = speed / rounds_per_second(means, HORIZON)
    print(f"{name:<44}{speed / 1e6:>10.2f}{ratio:>9.2f}{compiling:>11.1f}", flush=True)


def core():
    """The one-solve and the plain path."""
    for name, means in INSTANCES.items():
        print(f"{'C baseline, ' + name:<44}{rounds_per_second(means, HORIZON) / 1e6:>10.2f}")
        problem = arms.Bernoulli(means)
        report(f"kl-UCB, {name}", scaled(), problem, means)
        report(f"kl-UCB, {name}, plain path", scaled(), problem, means, plain=True)
        report(f"UCB, {name}", policies.ucb(), problem, means)


def every_policy():
    """Every policy on (0.9, 0.8), and the empirical ones where they have more to do."""
    for name, make in catalogue.policies().items():
        report(name, make(), arms.Bernoulli(TWO_ARMS), TWO_ARMS, runs=1024)
    values = np.linspace(0, 1, 32)
    weights = np.stack([1 + values, 2 - values])
    problem = arms.Discrete(values, weights / weights.sum(axis=1, keepdims=True))
    for name, make in catalogue.policies().items():
        if "empirical" in name or "switch" in name:
            report(f"{name}, 32 support points", make(), problem, TWO_ARMS, runs=512)


def settings():
    """More arms, other g, other families, and float64."""
    ten, hundred = arms.Bernoulli(TEN_ARMS), arms.Bernoulli(HUNDRED_ARMS)
    report("kl-UCB, a hundred arms", scaled(), hundred, HUNDRED_ARMS, runs=1024)
    report("kl-UCB++, ten arms", policies.kl_ucb_plus_plus(), ten, TEN_ARMS, runs=2048)
    report("kl-UCB+, ten arms", policies.kl_ucb_plus(), ten, TEN_ARMS, runs=2048)
    report("Thompson sampling, ten arms", policies.thompson(), ten, TEN_ARMS, runs=1024)
    for problem in (arms.Gaussian([1, 0.8]), arms.Poisson([3, 2]), arms.Exponential([5, 4])):
        policy = policies.kl_ucb(family=problem.family)
        report(f"kl-UCB, two {type(problem).__name__} arms", policy, problem, TWO_ARMS, runs=2048)
    with jax.enable_x64():
        for name, means in INSTANCES.items():
            report(f"kl-UCB, {name}, float64", scaled(), arms.Bernoulli(means), means, runs=2048)


def scaling():
    """The same work at ten times the runs, and at ten times the arms."""
    for count, runs in ((10, 2048), (10, 20480), (100, 2048)):
        means = tuple(np.linspace(0.1, 0.9, count))
        report(f"{count} arms, {runs:,} runs", scaled(), arms.Bernoulli(means), means, runs=runs)


SECTIONS = {"core": core, "policies": every_policy, "settings": settings, "scaling": scaling}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    chosen = parser.parse_args().sections or SECTIONS
    use_one_core()
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"{'':<44}{'M rounds/s':>10}{'over C':>9}{'compile, s':>11}")
    for section in chosen:
        SECTIONS[section]()
