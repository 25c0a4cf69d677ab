"""The speed of Thompson sampling on one core, in millions of rounds a second (Linux).

    python experiments/benchmark_thompson.py [thinning] [hard] [own] [leaps]

The first two sections also run with an earlier klx on PYTHONPATH. The last times two cores.
"""

import argparse
import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from baseline import TEN_ARMS, TWO_ARMS, timed, use_one_core

import klx
from klx import arms, policies

CORES = sorted(os.sched_getaffinity(0))[:2]
INSTANCES = {"two arms": arms.Bernoulli(TWO_ARMS), "ten arms": arms.Bernoulli(TEN_ARMS)}


@klx.pytree
class OwnThompson(policies.Policy):
    def init(self, arms, horizon):
        return jnp.ones(arms), jnp.ones(arms)

    def select(self, state, key):
        return jnp.argmax(klx.random.beta(key, *state))

    def update(self, state, arm, reward):
        return state[0].at[arm].add(reward), state[1].at[arm].add(1 - reward)


def report(name, problem, horizon, runs, policy=None):
    policy = policy or policies.thompson(problem.family)
    play = functools.partial(klx.simulate, policy, problem, jax.random.key(0), horizon)
    seconds, compiling = timed(lambda: jax.block_until_ready(play(runs)), repeats=1)
    speed = runs * horizon / seconds / 1e6
    print(
        f"{name:<32} T = {horizon:<8,}{speed:>8.1f} M/s, {compiling:.1f} s to compile", flush=True
    )


def thinning():
    for name, problem in INSTANCES.items():
        report(name, problem, 1000, 8192)
        report(name, problem, 100_000, 1024)


def hard():
    """Where rewards are slow to draw, or the lead stays open."""
    report("two Gaussian arms", arms.Gaussian([1, 0.8]), 100_000, 1024)
    report("two equal arms", arms.Bernoulli([0.5, 0.5]), 50_000, 1024)
    report("a prior on ten arms", arms.BernoulliPrior(10), 50_000, 512)
    report("forty arms", arms.Bernoulli(np.linspace(0.1, 0.9, 40)), 50_000, 256)


def own():
    for name, problem in INSTANCES.items():
        report(f"built in, {name}", problem, 1000, 8192)
        report(f"with klx.random, {name}", problem, 1000, 8192, OwnThompson())


def leaps():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_leaps, CORES).result()


def _leaps(cores):
    os.sched_setaffinity(0, cores)
    for name, problem in INSTANCES.items():
        for seed in range(2):
            start, used = time.perf_counter(), time.process_time()
            far = klx.leap(policies.thompson(), problem, jax.random.key(seed), 10**9, 256)
        print(
            f"256 runs to 1e9, {name}: {time.perf_counter() - start:.2f} s after compiling "
            f"({time.process_time() - used:.2f} s of CPU), regret {far.mean_regret[-1]:.1f}"
        )


SECTIONS = {"thinning": thinning, "hard": hard, "own": own, "leaps": leaps}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    chosen = parser.parse_args().sections or ["thinning", "own", "leaps"]
    use_one_core()
    for section in chosen:
        SECTIONS[section]()
