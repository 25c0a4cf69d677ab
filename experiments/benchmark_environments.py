"""The speed of environments and of policies that forget, on one core. It needs Linux and cc.

python experiments/benchmark_environments.py
"""

import jax
from baseline import TEN_ARMS, TWO_ARMS, c_program, timed, use_one_core

import klx
from klx import environments, policies
from klx._runtime.driver import lanes_for, over_runs
from klx.arms import Bernoulli
from klx.engines.problem import make_problem
from klx.engines.registry import play

HORIZON, RUNS, KEY = 5000, 2048, 0
PROBLEM_1 = [[0.9, 0.5, 0.3], [0.9, 0.2, 0.3], [0.1, 0.2, 0.3], [0.1, 0.7, 0.3], [0.1, 0.7, 0.5]]


def play_plain(problem, run_ids):
    return play(problem._replace(run_ids=run_ids), engine="plain").pulls


def speed(policy, arms, horizon=HORIZON, plain=False):
    """Millions of rounds a second."""
    problem = make_problem(policy, arms, jax.random.key(KEY), horizon, RUNS, None)

    def work():
        if plain:
            return over_runs(play_plain, problem, problem.run_ids, lanes_for(len(arms)))
        return klx.simulate(policy, arms, problem.key, horizon, RUNS).pulls

    return RUNS * horizon / timed(lambda: jax.block_until_ready(work()))[0] / 1e6


def against_plain(means):
    arms, policy = Bernoulli(means), policies.kl_ucb()
    plain = speed(policy, arms, plain=True)
    print(f"{len(arms)} arms: the plain path {plain:.1f}, one solve {speed(policy, arms):.1f}")
    cases = {
        "delay of 100": (policy, environments.Delayed(arms, 100)),
        "geometric delay of mean 3": (policy, environments.Delayed(arms, mean_delay=3)),
        "batch of 100": (policy, environments.Batched(arms, 100)),
        "five segments": (
            policy,
            environments.Changing([arms, Bernoulli(means[::-1])] * 2 + [arms]),
        ),
        "window of 206": (policies.sliding_window(policy, 206), arms),
        "discount of 0.993": (policies.discounted(policy, 0.993), arms),
    }
    for name, case in cases.items():
        own = speed(*case)
        print(f"  {name:<28}{own:>7.1f}{own / plain:>7.2f} of the plain path", flush=True)


def against_c():
    cases = {
        "GLR restarts, problem 1": (
            policies.restarting(policies.kl_ucb()),
            environments.Changing(list(map(Bernoulli, PROBLEM_1))),
            HORIZON,
            ("glr", HORIZON, 1000, 3, *(mean for row in PROBLEM_1 for mean in row)),
        )
    }
    for plays in (2, 4):
        means = [0.2] * plays + [0.05] * (16 - plays)
        cases[f"cascade of {plays} among 16"] = (
            policies.kl_ucb("log(t) + 3 * log(log(max(t, 1)))"),
            environments.Cascade(Bernoulli(means), plays),
            20_000,
            ("cascade", 20_000, 200, plays, *means),
        )
    for name, (policy, arms, horizon, flags) in cases.items():
        own, (rate, regret) = speed(policy, arms, horizon), c_program("scalar_others.c", *flags)
        print(
            f"{name:<30}{own:>7.1f}{1e6 * own / rate:>7.2f} times C, whose regret is {regret:.1f}"
        )


if __name__ == "__main__":
    use_one_core()
    against_plain(TWO_ARMS)
    against_plain(TEN_ARMS)
    against_c()
