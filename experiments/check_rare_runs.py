"""How often the error of a mean regret holds the truth, where rare runs decide that mean.

    python experiments/check_rare_runs.py [seeds] [case ...]

The first two true values are a chance of first passage times gap × T, plus the plain mean. The
others are from importance sampling by scalar programs that share no code with klx; that of the
third is true_exponential_regret.cc. The case `slopes` checks two slopes against exact ones, and
`tuning` a tuned constant against first passage.
"""

import functools
import sys

import jax
import numpy as np
from scipy.special import rel_entr

import klx

CASES = {
    "close": ("bernoulli:0.5,0.45", {"g": "0.574*log+(T/(K*n))"}, 1e9, 800),
    "high": ("bernoulli:0.9,0.8", {"g": "0.45*log+(T/(K*n))"}, 1e7, 120.7),
    "kl-ucb": ("exponential:10,1", {"policy": "kl-ucb"}, 1e12, 189.18),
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


def slopes(seeds: int) -> None:
    policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=0.2))
    arms, keys = klx.arms.Bernoulli([0.99, 0.3]), map(jax.random.key, range(seeds))
    found = []
    for key in keys:
        in_c, in_arms = (
            klx.sensitivity.regret_slopes(policy, arms, key, 200, of=x) for x in ("g", "arms")
        )
        pairs = (in_c.slope, in_arms.slope), (in_c.stderr, in_arms.stderr)
        found.append([(g.constants["c"], laws.means[1]) for g, laws in pairs])
    for name, truth, (slope, error) in zip(
        ("c", "the second mean"), (-0.416, 0.355), np.transpose(found), strict=True
    ):
        print(
            f"slope in {name}: truth {truth}, mean {slope.mean():.3f}, median error "
            f"{np.median(error):.3f}; {(abs(slope - truth) < 1.96 * error).sum()} of {seeds} hold"
        )


def first_passage(c: float, best: float, second: float, horizon: int) -> float:
    """The chance that the best arm's index, with g = c log+(T / 2n), falls below the other mean."""

    def kl(p: np.ndarray | float, q: float) -> np.ndarray:
        return rel_entr(p, q) + rel_entr(1 - p, 1 - q)

    alive, lost = np.ones(1), 0.0
    for n in range(1, int(20 / kl(second, best))):
        alive, mean = np.convolve(alive, [1 - best, best]), np.arange(n + 1) / n
        is_lost = (mean < second) & (n * kl(mean, second) > c * np.log(horizon / 2 / n))
        lost, alive = lost + alive[is_lost].sum(), np.where(is_lost, 0, alive)
    return lost


def tuning(horizon: int = 10**6) -> None:
    """Tune on few runs, from the c that plain runs favour."""

    def with_c(c: float) -> klx.policies.Policy:
        return klx.policies.kl_ucb(klx.formula("c * log+(T / (K * n))", c=c))

    def usual_regret(c: float) -> float:
        regret = klx.leap(with_c(c), arms, key, horizon, 2048, at=[]).regret[:, -1]
        return regret[regret < starved / 2].mean()

    arms, key, starved = klx.arms.Bernoulli([0.5, 0.45]), jax.random.key(0), 0.05 * horizon
    sizes = {"runs": 128, "steps": 120, "test_runs": 256, "worst": False}
    tuned = float(klx.tune(with_c(0.574), arms, key, horizon, **sizes).g.constants["c"])
    constants, knots = np.r_[tuned, 0.574, np.linspace(0.5, 1.1, 25)], [0.5, 0.8, 1.1]
    truth = np.interp(constants, knots, [usual_regret(c) for c in knots])
    truth += [starved * first_passage(c, 0.5, 0.45, horizon) for c in constants]
    print(
        f"tuning: c went from 0.574 to {tuned:.3f}, and the true regret from {truth[1]:.1f} to "
        f"{truth[0]:.1f}; the least is {truth.min():.1f}, at {constants[truth.argmin()]:.3f}"
    )


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 40
    checks = {name: functools.partial(check, name, seeds) for name in CASES}
    checks |= {"slopes": functools.partial(slopes, seeds), "tuning": tuning}
    for name in sys.argv[2:] or checks:
        checks[name]()
