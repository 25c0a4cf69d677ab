"""What `klx devices --check` runs: klx's numbers on JAX's default device, against the truth."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from klx import arms, families, policies
from klx._estimate import Estimate
from klx._random import key_of
from klx._runtime.dispatch import compiler_options
from klx._runtime.driver import lanes_for
from klx.engines.exact import exact
from klx.engines.leaps import leap
from klx.engines.problem import Problem, make_problem
from klx.engines.registry import play
from klx.engines.rounds import simulate

# Rows of (mean, radius, upper bound). A test computes each bound again, with forty digits.
TRUE_BOUNDS: dict[type[families.Family], list[tuple[float, float, float]]] = {
    families.Bernoulli: [
        (0, 0.5, 0.3934693402873666),
        (2**-10, 2**-7, 0.011112050427528351),
        (0.125, 2**-13, 0.13022837770479398),
        (0.5, 0.125, 0.7351591040809367),
        (0.875, 2**-17, 0.8762880539688485),
        (0.875, 0.5, 0.9990952256685236),
    ],
    families.Poisson: [(0, 0.5, 0.5), (1, 0.5, 2.357676673945899), (64, 2**-10, 64.35420473175019)],
    families.Exponential: [
        (0.25, 2**-12, 0.2556066362479769),
        (1, 0.5, 3.3144458236686756),
        (64, 4, 9434.224608886965),
    ],
}
_MOST_ROUNDINGS, _MOST_ERRORS, _LEAST_SHARE = 32, 5, 0.99
_RUNS, _SHORT, _LONG = 2**16, 40, 10_000
_ARMS = (0.9, 0.8)


class Finding(NamedTuple):
    text: str
    ok: bool


def findings() -> Iterator[Finding]:
    """Check the bounds, the engines and the strides, one after another."""
    for family, rows in TRUE_BOUNDS.items():
        mean, radius, truth = np.transpose(rows)
        found = np.asarray(family().upper(mean, radius))
        off = np.max(abs(found / truth - 1)) / np.finfo(found.dtype).eps
        yield Finding(f"{family.__name__} bounds: {off:.1f} roundings off", off < _MOST_ROUNDINGS)

    problem = _problem(_SHORT, _RUNS)
    truth = exact(*problem[:2], _SHORT).mean_pulls[-1, 1]
    for name, engine in (("one solve a round", "one-solve"), ("the plain loop", "plain")):
        yield _against(f"kl-UCB by {name}, against exact", _program(engine)(problem), truth)
    leapt = leap(*problem[:3], _SHORT, _RUNS // 8)
    yield _against("kl-UCB by leaps, against exact", leapt.pulls, truth)
    # In round 3, a draw of Beta(1, 2) beats one of Beta(2, 1) with the chance 1/6.
    drawn = simulate(policies.thompson(), arms.Bernoulli([1, 0]), problem.key, 3, _RUNS)
    yield _against("Thompson sampling, against a closed form", drawn.pulls, 1 + 1 / 6)

    problem = _problem(_LONG, lanes_for(2))
    strides, rounds = (np.asarray(_program(engine)(problem)) for engine in ("strides", "plain"))
    same = (strides == rounds).all((1, 2)).mean()
    yield Finding(f"strides: the plain loop's pulls in {same:.2%} of runs", same >= _LEAST_SHARE)


def speeds() -> Iterator[tuple[str, float]]:
    """Rounds a second of kl-UCB, on one device or one core."""
    problem = _problem(_LONG, lanes_for(2))
    programs = {"the plain loop": _program("plain"), "strides": _program("strides")}
    if jax.default_backend() == "gpu":
        programs["strides, without klx's command buffers"] = _program("strides", options=False)
    for name, program in programs.items():
        jax.block_until_ready(program(problem))
        start = time.perf_counter()
        jax.block_until_ready(program(problem))
        yield name, _LONG * len(problem.run_ids) / (time.perf_counter() - start)


def _problem(horizon: int, runs: int) -> Problem:
    return make_problem(policies.kl_ucb(), arms.Bernoulli(_ARMS), key_of(0), horizon, runs, [])


@functools.cache
def _program(engine: str, options: bool = True) -> Callable[[Problem], jax.Array]:
    chosen = compiler_options(jax.default_backend()) if options else None
    return jax.jit(lambda problem: play(problem, engine=engine).pulls, compiler_options=chosen)


def _against(name: str, pulls: jax.Array | np.ndarray, truth: float) -> Finding:
    mean, stderr = Estimate.of(np.asarray(pulls, float)[:, -1, 1])
    text = f"{name}: {mean:.4f} ± {stderr:.4f} pulls, for {truth:.4f}"
    return Finding(text, abs(mean - truth) < _MOST_ERRORS * stderr)
