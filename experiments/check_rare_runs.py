"""How often the error of a mean regret holds the truth, where rare runs decide that mean.

    python experiments/check_rare_runs.py [seeds] [case ...]

The first two true values are a chance of first passage times gap × T, plus the plain mean. The
others are from importance sampling by a scalar program that shares no code with klx.
"""

import sys

import numpy as np

import klx

CASES = {
    "close": ("bernoulli:0.5,0.45", {"g": "0.574*log+(T/(K*n))"}, 1e9, 800),
    "high": ("bernoulli:0.9,0.8", {"g": "0.45*log+(T/(K*n))"}, 1e7, 120.7),
    "kl-ucb": ("exponential:10,1", {"policy": "kl-ucb"}, 1e12, 189.9),
    "kl-ucb+": ("exponential:10,1", {"policy": "kl-ucb+"}, 1e5, 68.07),
}


def check(name: str, seeds: int) -> None:
    arms, policy, horizon, truth = CASES[name]
    spec = {"arms": arms, "horizon": horizon} | policy
    results = [klx.sweep(spec | {"seed": seed}).isel(policy=0, time=-1) for seed in range(seeds)]
    mean, error, plain, unlucky = (
        np.array([result[x] for result in results])
        for x in ("regret", "stderr", "plain_regret", "unlucky_runs")
    )
    print(
        f"{name}: truth {truth}, mean {mean.mean():.2f} ± {mean.std(ddof=1) / seeds**0.5:.2f}; "
        f"{(abs(mean - truth) < 2 * error).sum()} of {seeds} within two errors; median error "
        f"{np.median(error) / truth:.2%}, plain mean {np.median(plain):.1f}, and "
        f"{np.median(unlucky):.0f} unlucky runs",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        check(name, int(sys.argv[1]) if sys.argv[1:] else 40)
