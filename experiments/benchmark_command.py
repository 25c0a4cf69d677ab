"""The time that the commands take. It needs Linux, idle cores and a C compiler.

    benchmark_command.py start [CHECKOUT ...]    the README's commands, cold and warm
    benchmark_command.py paper [CHECKOUT ...]    the commands of docs/paper.md, likewise
    benchmark_command.py cores                   what a second core gains

A cold call finds nothing compiled, and a warm one is the same call again. The checkouts, of which
this one is the default, take turns, and each is compared with the first. `taskset` sets the cores.
"""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from baseline import TEN_ARMS, TWO_ARMS, rounds_per_second

HORIZON = 100_000
ROOT = Path(__file__).resolve().parents[1]
README = {
    "run": [
        "run --arms bernoulli:0.9,0.8 --policy kl-ucb --policy thompson --g 0.5*log(t/n) "
        "--horizon 1000"
    ],
    "identify": ["identify --arms bernoulli:0.5,0.3,0.2 --policy kl-lucb --delta 0.1 --runs 200"],
    "tail": ["tail --arms bernoulli:0.9,0.5 --g log(t) --horizon 120 --above 40"],
}
PAPER = {
    "sweep": [f"sweep '{ROOT}/experiments/paper-section/spec.toml' --out section.nc"],
    "show": [
        'show section.nc --where "instance=high,low,close,uniform prior,low prior" --latex t.tex',
        "show section.nc --where instance=high,low --plot time.png",
        "show section.nc --against k --divide-by sqrt-kt --plot arms.png",
        "show section.nc --against gap --divide-by bound --plot gap.png",
        'show section.nc --where "instance=uniform prior,low prior" --plot bayes.png',
    ],
}
SIMULATION = """
import timeit, jax, klx
given = klx.policies.kl_ucb(), klx.arms.Bernoulli({means}), jax.random.key(0), 5000, 32_768
print(min(timeit.repeat(lambda: jax.block_until_ready(klx.simulate(*given)), number=1, repeat=4)))
"""


def wall_and_cpu(checkout, folder, commands):
    """The seconds that commands take in a folder, which also holds klx's cache."""
    settings = {x: y for x, y in os.environ.items() if not x.startswith(("JAX_", "XLA_"))}
    settings |= {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": str(folder)}

    def clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = clocks()
    for command in commands:
        words = [sys.executable, "-m", "klx", *shlex.split(command)]
        subprocess.run(words, cwd=folder, env=settings, check=True, capture_output=True)
    return [after - start for after, start in zip(clocks(), before, strict=True)]


def cold_and_warm(steps, checkouts):
    """Print the times of steps that share a folder."""
    first = {}
    for checkout in checkouts:
        # Python's own compiling is done once, when a package is installed.
        subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "klx"], check=True)
        with tempfile.TemporaryDirectory() as folder:
            for state in ("cold", "warm"):
                Path(folder, "section.nc").unlink(missing_ok=True)
                for name, commands in steps.items():
                    wall, cpu = wall_and_cpu(checkout, folder, commands)
                    base = first.setdefault((name, state), (wall, cpu))
                    print(
                        f"{name:9}{state}  {wall:6.1f} s ({wall / base[0]:.2f}), {cpu:6.1f} s of "
                        f"CPU ({cpu / base[1]:.2f})  {checkout}",
                        flush=True,
                    )


def python(cores, cache, *words):
    return subprocess.check_output(
        [sys.executable, *words],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def seconds(cores, cache, means, horizon, runs, *flags):
    arms = "bernoulli:" + ",".join(map(str, means))
    sizes = "--horizon", str(horizon), "--runs", str(runs)
    start = time.perf_counter()
    python(cores, cache, "-m", "klx", "run", "--arms", arms, *sizes, *flags)
    return time.perf_counter() - start


def speed(cores, means, runs):
    """Rounds a second, from the difference between a short and a long command, each at its best."""
    flags = "--g", "log(t)", "--engine", "rounds"
    with tempfile.TemporaryDirectory() as cache:
        short, long = (
            min(seconds(cores, cache, means, HORIZON, n * runs, *flags) for _ in range(3))
            for n in (1, 10)
        )
    return 9 * runs * HORIZON / (long - short)


def gain_of_simulate(both, means):
    """The best time of `klx.simulate` on one core, over its best time on two."""
    program = SIMULATION.format(means=means)
    with tempfile.TemporaryDirectory() as cache:
        one, two = (float(python(cores, cache, "-c", program)) for cores in (both[:1], both))
    return one / two


def gain_of_cores():
    both = sorted(os.sched_getaffinity(0))[:2]
    with tempfile.TemporaryDirectory() as cache:
        cold = seconds(both, cache, TWO_ARMS, 5000, 50_000, "--policy", "kl-ucb")
    print(f"50,000 runs of 5,000 rounds on two cores, from a cold start: {cold:.1f} s")
    for name, means in (("two arms", TWO_ARMS), ("ten arms", TEN_ARMS)):
        one, two = speed(both[:1], means, 4096), speed(both, means, 4096)
        print(
            f"{name}: {one / 1e6:.1f} M rounds/s on one core, "
            f"{one / rounds_per_second(means, HORIZON):.1f} times C; two cores give "
            f"{two / one:.2f} times one, and {gain_of_simulate(both, means):.2f} in klx.simulate",
            flush=True,
        )


if __name__ == "__main__":
    part, *paths = sys.argv[1:] or ["start"]
    checkouts = [Path(path).resolve() for path in paths] or [ROOT]
    if part == "cores":
        gain_of_cores()
    elif part in ("start", "paper"):
        for steps in [PAPER] if part == "paper" else [{x: README[x]} for x in README]:
            cold_and_warm(steps, checkouts)
    else:
        sys.exit(__doc__)
