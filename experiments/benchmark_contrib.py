"""The speed of `klx.contrib` on one core, beside scalar C. It needs Linux and cc.

python experiments/benchmark_contrib.py
"""

import jax
import numpy as np
from baseline import TWO_ARMS, c_program, timed, use_one_core

import klx
from klx import contrib

FACTOR = (0.75, 0.25, 0.25, 0.25)
TEN_ARMS = (0.1, *(0.05, 0.03, 0.01) * 3)


def played(policy, arms, horizon, runs):
    """The CPU seconds, those of compiling, and the mean regret with its standard error."""
    results = []

    def work():
        out = klx.simulate(policy, arms, jax.random.key(0), horizon, runs, at=[])
        results.append(np.asarray(out.regret[:, -1]))

    return *timed(work, repeats=1), *map(float, klx.Estimate.of(results[-1]))


def against_c(name, policy, arms, horizon, runs, rows=0):
    seconds, _, regret, stderr = played(policy, arms, horizon, runs)
    speed = horizon * runs / seconds
    c_speed, c_regret, c_stderr = c_program(
        "scalar_contrib.c", name, horizon, runs, rows, *arms.means
    )
    print(
        f"{name} on {len(arms)} arms: {speed / 1e6:.1f} million rounds a second, and in C "
        f"{c_speed / 1e6:.1f}, a ratio of {speed / c_speed:.2f}; regret {regret:.1f} ± {stderr:.1f}"
        f", and in C {c_regret:.1f} ± {c_stderr:.1f}"
    )


if __name__ == "__main__":
    use_one_core()
    osub = contrib.osub("rank-one", rows=4, g="log(t) + 3*log(log(t))")
    against_c("osub", osub, contrib.rank_one(FACTOR, FACTOR), 30_000, 480, rows=4)
    for means in (TWO_ARMS, TEN_ARMS):
        against_c("lb-sda", contrib.lb_sda(), klx.arms.Bernoulli(means), 20_000, 384)
    seconds, compiling, regret, stderr = played(
        contrib.ids(), klx.arms.BernoulliPrior(10), 1000, 1000
    )
    print(
        f"ids, 1,000 runs of 1,000 rounds on 10 arms: {seconds:.0f} s, and {compiling:.0f} s to "
        f"compile; regret {regret:.1f} ± {stderr:.1f}"
    )
