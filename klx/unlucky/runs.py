"""Which runs are unlucky, and what each run weighs.

Let M be the likelihood of a run's rewards under the mixture of tilts, over their natural
likelihood, and let h = 1 / (1 + (M / 3)⁴). Any mean is E[h x] + E[(1 - h) x]. A plain run is *kept*
with the chance h, which gives the first term. An *unlucky* run is drawn from the mixture and weighs
(1 - h) / M, which gives the second. M reads the rewards' streams, and not what a policy did with
them, so policies share their weights and stay paired.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, no_gradient
from klx._numerics import tolerant
from klx._pytree import pytree, static
from klx._random import portable, random_words, uniform
from klx._runtime.dispatch import Effort, host_device, in_float64
from klx._runtime.driver import lanes_for, over_runs
from klx._runtime.programs import Program
from klx.arms import Arms
from klx.arms.base import is_prior
from klx.arms.laws import law_of, tiltable
from klx.engines.block import environment_of_run, tilted_size
from klx.engines.leaps.lanes import TILT_LENGTHS
from klx.engines.leaps.playing import play_watching, result_of
from klx.engines.problem import Luck, Problem
from klx.engines.result import Result
from klx.environments.base import Environment, as_environment, blank_arm, is_plain, laws_in
from klx.environments.streams import Streams
from klx.unlucky.mixture import Mixture
from klx.unlucky.narrow import can_be_narrow
from klx.unlucky.tilts import Grid, Tilts, tilts_of

# Runs with this number or a higher one are unlucky. In a program's int32 they are negative.
FIRST_UNLUCKY = 2**31
# About the rounds that are played in the time that one more program takes to compile.
_WORTH_A_PROGRAM = _WORTH_THREADS = 10**8
_FEW_NUMBERS = 1024
# Only a few of the narrow starts mislead any one policy, so it takes more runs to meet them.
_FEWEST, _FEWEST_IF_NARROW, _FEWEST_FIXED = 32, 128, 256
# The likelihood ratio at which a start is counted half by plain runs and half by unlucky ones.
_EVEN_RATIO = 3.0
# Multiples of the golden ratio spread any number of runs evenly over the tilts.
_GOLDEN_WORD = np.uint32(0x9E3779B9)
# The depths and the arms of a leap's tilts. Each arm that may be tilted slows every leap.
_LEAP_DEPTHS = _LEAP_ARMS = 12


@pytree
class _Watched(Streams):
    """Streams that note the arms from which each reward is drawn."""

    drawn: list[Arms] = static(default_factory=list)

    def reward(self, arms: Arms, arm: ArrayLike, earlier_pulls: ArrayLike) -> Array:
        self.drawn.append(arms)
        return super().reward(arms, arm, earlier_pulls)


def can_be_unlucky(arms: Arms | Environment) -> bool:
    """Say whether all the rewards are drawn from one set of arms, which offer a tilt."""
    if is_plain(arms) and tiltable(laws_in(arms)[0]) is not None:
        return True
    answers = []

    def play_one_round(environment: Environment) -> None:
        streams = _Watched((jnp.uint32(0),) * 6, jnp.int32(0))
        environment = environment_of_run(environment.until(len(environment)), streams)
        environment.step(environment.reset(streams), blank_arm(environment), streams)
        law = laws_in(environment)[0]
        answers.append(tiltable(law) is not None and {*map(id, streams.drawn)} == {id(law)})

    jax.eval_shape(play_one_round, as_environment(arms))
    return answers[0]


def fewest_unlucky(arms: Arms | Environment) -> int:
    """Give the unlucky runs that must be played to see whether more are needed."""
    return _FEWEST_IF_NARROW if can_be_narrow(laws_in(arms)[0]) else _FEWEST


def shared_mixture(arms: Arms | Environment, grid: Grid) -> Mixture | None:
    """Choose the mixture that all the runs have; or None, if each draws its own arms."""
    return _SHARED_MIXTURE[tilted_size(arms) <= _FEW_NUMBERS](arms, grid)


def _shared_mixture(arms: Arms | Environment, grid: Grid) -> Mixture | None:
    law = no_gradient(laws_in(arms)[0])
    return None if is_prior(law) else Mixture.of(law, as_environment(arms).width, grid)


_BRIEFLY = functools.partial(Program, effort=Effort.LEAST)
_SHARED_MIXTURE = Program(_shared_mixture), _BRIEFLY(_shared_mixture)


@tolerant
def luck_of(
    arms: Arms | Environment,
    shared: Mixture | None,
    run_ids: Array,
    key: Array,
    grid: Grid,
    all_plain: bool = False,
) -> Luck:
    """Give the start and the weights of each of a block's runs, whose `shared_mixture` is given."""
    environment = no_gradient(jax.tree.map(jnp.asarray, as_environment(arms)))

    def of_run(streams: Streams, run: Array) -> Luck:
        own = laws_in(environment_of_run(environment, streams))[0]
        mixture = shared or Mixture.of(own, environment.width, grid)
        luck, ratio = mixture.draw(own, streams, _position(key, run), not all_plain and run < 0)
        luck = Luck(0 * ratio, 0 * ratio, luck.weights) if all_plain else luck
        return luck._replace(weights=_weights(ratio, streams, run))

    return jax.vmap(of_run)(Streams.of_runs(key, run_ids), run_ids)


def is_small_job(arms: Arms | Environment, rounds: float) -> bool:
    """Say whether plain runs should be played by the program of the unlucky runs.

    That program is a little slower, and much slower for a law with many values, but it then need
    not be compiled twice.
    """
    return rounds < _WORTH_A_PROGRAM and tilted_size(arms) <= _FEW_NUMBERS


def with_luck(problem: Problem, all_plain: bool = False) -> Problem:
    """Return the problem with the luck of its runs, found on all the cores and devices."""
    arms, horizon, grid = problem.arms, problem.horizon, Grid.of_rounds(problem.horizon)
    shared = arms, shared_mixture(arms, grid), problem.key, grid
    most = lanes_for(len(arms), room=0 if all_plain else tilted_size(arms))
    brief = not is_traced(horizon) and len(problem.run_ids) * int(horizon) < _WORTH_THREADS
    luck = over_runs(_LUCK_OF_ROWS[all_plain], shared, problem.run_ids, most, brief=brief)
    return problem._replace(luck=luck)


def unlucky_count(runs: int) -> int:
    """Give the unlucky runs to play where their number must be fixed beforehand, as under `jit`."""
    return max(runs // 4, _FEWEST_FIXED)


def with_unlucky_runs(problem: Problem) -> tuple[Problem, Array]:
    """Add a fixed number of unlucky runs after a problem's own, if its arms offer a tilt.

    This also gives a factor for each run. The plain mean of factor × value is then the mean that
    `Parts` gives. Its plain error is a little too large, unless the values are spread about 0.
    """
    plain, runs = jnp.asarray(problem.run_ids, jnp.int32), len(problem.run_ids)
    if not can_be_unlucky(problem.arms):
        return problem, jnp.ones(runs)
    # Calls of one size, whose plain runs do not overlap, then share no unlucky run either.
    count = unlucky_count(runs)
    first = plain[0] * -(-count // runs)
    unlucky = first + np.arange(count, dtype=np.int32) | np.int32(-FIRST_UNLUCKY)
    problem = with_luck(problem._replace(run_ids=jnp.concatenate([plain, unlucky])))
    assert problem.luck is not None
    kept, weights = jnp.split(problem.luck.weights[:, 0], [runs])
    kept = jnp.where(kept.sum() > 1, kept, 1)
    shares = kept * (1 - weights.mean()) / kept.sum(), weights / count
    return problem, jnp.concatenate(shares) * (runs + count)


def _luck_of_rows(all_plain: bool, shared: tuple[Any, ...], run_ids: Array) -> Luck:
    arms, mixture, key, grid = shared
    return luck_of(arms, mixture, run_ids, key, grid, all_plain)


_LUCK_OF_ROWS = [functools.partial(_luck_of_rows, flag) for flag in (False, True)]


def leap_with_weights(problem: Problem) -> tuple[Result, np.ndarray]:
    """Leap over plain or unlucky runs, and return them with their weights.

    Leaps draw no single rewards, so a tilt lasts to the end of the stretch that passes its length,
    and the weights are found from what was drawn.
    """
    law, runs = in_float64(law_of(problem.arms)), len(problem.run_ids)
    # Whole blocks, so that few programs serve all numbers of runs.
    padded = np.minimum(np.arange(256 * -(-runs // 256)), runs - 1)
    run_ids = np.asarray(problem.run_ids).astype(np.int32)[padded]
    with jax.enable_x64(), jax.default_device(host_device("leaping")):
        tilts, length, theta = _leap_tilts(law, problem.key, run_ids, float(problem.horizon))
        luck = jax.tree.map(lambda x: np.asarray(x)[:runs], Luck(length, theta, 0 * length))
        leapt = play_watching(problem._replace(luck=luck), np.asarray(tilts.arms, np.int32))
        firsts = leapt.first_totals[padded], leapt.first_pulls[padded]
        weights = _leap_weights(tilts, problem.key, run_ids, *firsts)
    return result_of(problem, leapt), np.asarray(weights)[:runs]


@_BRIEFLY
def _leap_tilts(
    law: Arms, key: Array, run_ids: Array, horizon: Array
) -> tuple[Tilts, Array, Array]:
    tilts = tilts_of(law, 1, Grid(horizon, TILT_LENGTHS, _LEAP_DEPTHS, _LEAP_ARMS))
    length, theta = jax.vmap(lambda run: tilts.pick(_position(key, run), len(law)))(run_ids)
    return tilts, length * (run_ids < 0), theta


@_BRIEFLY
def _leap_weights(tilts: Tilts, key: Array, run_ids: Array, *firsts: Array) -> Array:
    ratios = jax.vmap(tilts.likelihood_ratio)(*firsts)
    return jax.vmap(_weights)(ratios, Streams.of_runs(key, run_ids), run_ids)


def _position(key: Array, run: Array) -> Array:
    """Give the place in (0, 1) at which a run finds its start in the mixture."""
    # No run has the number that is folded in here.
    word = random_words(portable(key), np.uint32(2**32 - 3))[0] + jnp.uint32(run) * _GOLDEN_WORD
    return ((word >> 8) + 0.5) * 2.0**-24


def _weights(ratio: Array, streams: Streams, run: Array) -> Array:
    """Give a run's two weights, which `Parts.of` describes."""
    odds = (ratio / _EVEN_RATIO) ** 4
    is_kept = uniform(streams.for_luck()) * (1 + odds) < 1
    in_mean = jnp.where(odds > 0, 1 / (ratio * (1 + 1 / odds)), 0)
    # It is h / M where M > 1. Plain runs meet the other starts often enough, so those fade out.
    in_variance = jnp.minimum(ratio, 1 / ratio) / (1 + odds)
    return jnp.where(run < 0, jnp.stack([in_mean, in_variance]), jnp.array([1, 0]) * is_kept)
