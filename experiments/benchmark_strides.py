"""The speed of long runs on one core, as a ratio to the C baseline's, and their agreement.

    python experiments/benchmark_strides.py [SECTION ...]

The sections are runs, sweeps, others, indices, hard, memory and agreement.
It needs Linux and a C compiler. Speeds are in CPU time, with compiling taken out. All but the last
section also run with an earlier klx on PYTHONPATH.
"""

import argparse
import functools
import importlib.util
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from baseline import TEN_ARMS, TWO_ARMS, rounds_per_second, timed, use_one_core

import klx
from klx import arms, policies

HORIZON = 100_000
INSTANCES = {"two arms": TWO_ARMS, "ten arms": TEN_ARMS}
PLUS_PLUS = "c * log+(T / (K * n) * (1 + log+(T / (K * n))^2))"


def spec(means, g, runs, horizon=HORIZON, cells=0, law="bernoulli"):
    grid = {"grid": {"c": np.linspace(0.5, 2, cells).tolist()}} if cells else {}
    text = f"{law}:{','.join(map(str, means))}"
    return {"arms": text, "g": g, "horizon": horizon, "runs": runs, "engine": "rounds", **grid}


def report(name, means, g, runs, horizon=HORIZON, cells=0, law="bernoulli"):
    """Time `klx.sweep`, which is also what `klx run` calls."""
    work = functools.partial(klx.sweep, spec(means, g, runs, horizon, cells, law))
    seconds, compiling = timed(work, repeats=1)
    speed = max(cells, 1) * runs * horizon / seconds
    ratio = speed / rounds_per_second(means, horizon)
    print(f"{name:<48}{speed / 1e6:>8.1f} M/s {ratio:>7.1f} × C {compiling:>6.1f} s", flush=True)


def single_runs():
    for name, means in INSTANCES.items():
        report(f"log(t), {name}", means, "log(t)", 4096)


def sweeps():
    for name, means in INSTANCES.items():
        report(f"256 values of c * log(t), {name}", means, "c * log(t)", 256, cells=256)


def others():
    for name, means in INSTANCES.items():
        report(f"256 values of c * log(t/n), {name}", means, "c * log(t/n)", 256, cells=256)
        report(f"256 multiples of kl-UCB++'s g, {name}", means, PLUS_PLUS, 256, cells=256)
    report("256 values, two Gaussian arms", TWO_ARMS, "c * log(t)", 16, cells=256, law="gaussian")
    hundred = tuple(np.linspace(0.1, 0.9, 100).round(4))
    report("256 values, a hundred arms", hundred, "c * log(t)", 2, cells=256)


def ucb_v(mean, variance, n, t, c=3):
    return mean + jnp.sqrt(2 * variance * jnp.log(t) / n) + c * jnp.log(t) / n


@klx.pytree
class UCBV(policies.IndexPolicy):
    c: float = 3.0

    def indices(self, state):
        return ucb_v(state.mean, state.variance, state.n, state.t, self.c)


def indices():
    """IMED and UCB-V. A klx with no typed index sweeps the class."""
    for name, means in INSTANCES.items():
        for label, policy in (("IMED", policies.imed()), ("a function", policies.index(ucb_v))):
            for horizon, runs in ((1000, 32_768), (HORIZON, 1024)):
                given = policy, arms.Bernoulli(means), jax.random.key(0), horizon, runs
                seconds, _ = timed(lambda x=given: jax.block_until_ready(klx.simulate(*x)))
                speed = runs * horizon / seconds / 1e6
                print(f"{f'{label}, {name}, horizon {horizon:,}':<48}{speed:>8.1f} M/s", flush=True)
        study = spec(means, "", 64) | {"grid": {"c": np.linspace(1, 4, 256).tolist()}}
        del study["g"]
        if importlib.util.find_spec("klx.engines.boxes"):
            study["index"] = "mean + sqrt(2 * variance * log(t) / n) + c * log(t) / n"
        else:
            study["policy"] = f"{__file__}:UCBV:c=c"
        seconds, _ = timed(functools.partial(klx.sweep, study), repeats=1)
        speed = 256 * study["runs"] * HORIZON / seconds / 1e6
        print(f"{f'256 values of an index, {name}':<48}{speed:>8.1f} M/s", flush=True)


def hard():
    """Where strides cannot gain much, and must lose nothing."""
    for horizon, runs in ((200, 200_000), (5000, 16_384), (10_000, 16_384)):
        report(f"two arms, horizon {horizon:,}", TWO_ARMS, "log(t)", runs, horizon)
    report("ten arms, horizon 10,000", TEN_ARMS, "log(t)", 16_384, 10_000)
    for means in ((0.5, 0.5), (0.5,) * 10):
        report(f"{len(means)} equal means", means, "log(t)", 1024)


def memory():
    """The peak of a process that plays a sweep, and of one that plays ten times as long."""
    for horizon in (HORIZON, 10 * HORIZON):
        # `getrusage` would give this process's peak, which a child inherits.
        program = f"import klx; klx.sweep({spec(TEN_ARMS, 'c * log(t)', 8, horizon, 256)})"
        program += "; print(open('/proc/self/status').read())"
        status = subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], text=True)
        peak = int(status.split("VmHWM:")[1].split()[0]) / 2**10
        print(f"horizon {horizon:,}: {peak:.0f} MiB", flush=True)


def agreement(runs=2048, horizon=20_000):
    """The share of runs with the plain loop's pulls at every kept time."""
    from klx._runtime.dispatch import compiler_options
    from klx.engines.problem import make_problem
    from klx.engines.registry import play

    problems = [("kl-UCB", policies.kl_ucb(), arms.Bernoulli(m)) for m in INSTANCES.values()]
    for make in (policies.ucb, policies.moss, policies.kl_ucb_plus, policies.kl_ucb_plus_plus):
        problems.append((make.__name__, make(), arms.Bernoulli(TWO_ARMS)))
    for laws in (arms.Poisson([3, 2]), arms.Exponential([5, 4]), arms.Gaussian([0, -0.3])):
        problems.append(("kl-UCB", policies.kl_ucb(family=laws.family), laws))
    bounded = arms.Discrete([0, 0.3, 1], [[0.2, 0.3, 0.5], [0.3, 0.3, 0.4]])
    problems.append(("kl-UCB", policies.kl_ucb(), bounded))
    for make in (policies.imed, policies.ucb_v):
        problems += [(make.__name__, make(), x) for x in (arms.Bernoulli(TEN_ARMS), bounded)]
    jit = functools.partial(jax.jit, compiler_options=compiler_options(jax.default_backend()))
    paths = jit(play), jit(functools.partial(play, engine="plain"))
    for name, policy, laws in problems:
        shares = []
        for x64 in (False, True):
            with jax.enable_x64(x64):
                problem = make_problem(policy, laws, jax.random.key(0), horizon, runs, None)
                fast, plain = (np.asarray(path(problem).pulls) for path in paths)
            shares.append(f"{(fast == plain).all((1, 2)).mean():.2%} in float{32 + 32 * x64}")
        print(f"{name} on {len(laws)} {type(laws).__name__} arms:", *shares, flush=True)


SECTIONS = {"runs": single_runs}
SECTIONS |= {
    section.__name__: section for section in (sweeps, others, indices, hard, memory, agreement)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    chosen = parser.parse_args().sections or SECTIONS
    use_one_core()
    jax.config.update("jax_enable_compilation_cache", False)
    warnings.simplefilter("ignore")
    for section in chosen:
        SECTIONS[section]()
