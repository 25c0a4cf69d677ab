"""klx.tail against exact chances, the coverage of its intervals, and its gain over plain runs.

python experiments/tail_checks.py
"""

import time

import jax
import numpy as np

import klx
from klx.arms import Bernoulli

SEEDS = 40
# Chances that need the policy's own bad luck, or that of many arms. Each truth is by recursion.
HARD = [
    ("Thompson", klx.policies.thompson(), [0.9, 0.1], 60, 24, 2.3141e-7),
    ("kl-UCB", klx.policies.kl_ucb(), [0.9, 0.9, 0.9, 0.5], 100, 35, 3.8712e-12),
    ("kl-UCB", klx.policies.kl_ucb(), [0.8, 0.8, 0.8, 0.5], 100, 26, 3.5533e-9),
    ("0.3 log t", klx.policies.kl_ucb("0.3 * log(t)"), [0.9] * 7 + [0.5], 60, 19, 5.8306e-9),
]


def against_exact(policy, means, horizon, pulls, runs, seeds):
    """The chances that the worse arm has so many pulls: the truth, and a row for each seed."""
    arms, gap = Bernoulli(means), means[0] - means[1]
    truth = klx.exact(policy, arms, horizon).final_law[::-1].cumsum()[::-1][pulls]
    levels = gap * (np.array(pulls) - 0.5)
    found = [klx.tail(policy, arms, jax.random.key(x), horizon, runs, levels) for x in range(seeds)]
    return truth, np.array([x.chance for x in found]), np.array([x.stderr for x in found])


def coverage():
    for name, policy, means, horizon, level, truth in HARD:
        given = [(policy, Bernoulli(means), jax.random.key(x), horizon) for x in range(SEEDS)]
        found = [klx.tail(*x, above=level) for x in given]
        chance, stderr = np.array([(x.chance[0], x.stderr[0]) for x in found]).T / truth
        print(
            f"{name} {means}: {(abs(chance - 1) < 1.96 * stderr).sum()} of {SEEDS} hold the truth; "
            f"median error {np.median(stderr):.1%}, mean over the truth {chance.mean():.3f}",
            flush=True,
        )


def main():
    cautious = klx.policies.kl_ucb("2.5 * log(t)")
    for name, policy, means, pulls in (
        ("kl-UCB", klx.policies.kl_ucb(), (0.9, 0.5), [40, 60, 96, 114]),
        ("2.5 log t", cautious, (0.8, 0.4), [45, 60, 80, 104]),
        ("UCB", klx.policies.ucb(1.0), (0.9, 0.4), [30, 50, 80, 100]),
    ):
        truth, (chance,), (stderr,) = against_exact(policy, means, 120, pulls, 100_000, 1)
        for row in zip(pulls, truth, stderr / chance, (chance - truth) / stderr, strict=True):
            print(name, means, "k = {}: {:.3e}, error {:.1%}, off by {:+.1f} errors".format(*row))

    truth, chance, stderr = against_exact(cautious, (0.8, 0.4), 120, [45, 104], 20_000, SEEDS)
    print("coverage at k = 45 and 104:", (abs(chance - truth) < 1.96 * stderr).mean(0))
    print("mean over the seeds, over the truth:", chance.mean(0) / truth)

    arms, key, runs = Bernoulli([0.9, 0.8]), jax.random.key(0), 50_000
    seconds = []
    for play in (klx.simulate, lambda *given: klx.tail(*given, [400])):
        jax.block_until_ready(play(klx.policies.kl_ucb(), arms, key, 5000, runs))
        start = time.perf_counter()
        found = jax.block_until_ready(play(klx.policies.kl_ucb(), arms, key, 5000, runs))
        seconds.append(time.perf_counter() - start)
    gain = found.chance[0] / runs / found.stderr[0] ** 2
    print(f"P(regret > 400) = {found.chance[0]:.3e} ± {found.stderr[0] / found.chance[0]:.1%}")
    print(f"gain {gain:,.0f} at equal runs, {gain * seconds[0] / seconds[1]:,.0f} at equal time")

    bold = klx.policies.kl_ucb("0.5 * log(t / n)")
    plain = klx.simulate(bold, arms, key, 5000, runs, at=[])
    for above in ([], [400]):
        found = klx.tail(bold, arms, key, 5000, runs, above)
        print(
            f"0.5 log(t/n), above {above}: {found.mean_regret:.3f} ± {found.mean_stderr:.3f}, "
            f"plain {plain.mean_regret[-1]:.3f} ± {plain.stderr[-1]:.3f}; the variance is "
            f"{(plain.stderr[-1] / found.mean_stderr) ** 2:.1f} times smaller"
        )


if __name__ == "__main__":
    coverage()
    main()
