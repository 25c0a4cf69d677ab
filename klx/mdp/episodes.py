"""Play a learner in a tabular MDP, episode by episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import is_traced, no_gradient, whole_number
from klx._errors import InputError
from klx._pytree import pytree
from klx._runtime.driver import Progress, lanes_for, over_runs
from klx.engines.problem import check_key, checkpoints
from klx.engines.result import Sampled
from klx.mdp.planning import UCRL
from klx.mdp.tabular import WORD_BITS, Tabular

_BLOCK = 1024  # steps whose random words are drawn together
_MOST_COUNTS = 10**9  # in a result
_STEPS_A_BLOCK = 10**7  # of all the runs in one, on a CPU: then progress shows


@pytree
class Result(Sampled):
    """What happened in each run. A run in which planning failed has NaN regrets.

    Attributes:
        times: (times,).
        visits: (runs, times, states, actions), integers.
        regret: (runs, times), the sum of gap × visits. Its mean differs from the realised
            regret's by at most the span of the optimal bias, and it is far less noisy.
        realised_regret: (runs, times), t × gain minus the rewards collected.
        episodes: (runs, times), the number of plans made.
        ok: false if planning failed in any run.
    """

    times: Array
    visits: Array
    regret: Array
    realised_regret: Array
    episodes: Array
    ok: Array

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.times) != 1:
            return "Result(traced or batched)"
        return (
            f"Result of {len(self.regret):,} runs: regret {self.mean_regret[-1]:.5g} "
            f"± {self.stderr[-1]:.2g} at time {self.times[-1]:,}"
        )


def simulate(
    learner: UCRL,
    world: Tabular,
    key: Array,
    horizon: int,
    runs: int,
    at: ArrayLike | None = None,
    first_run: int = 0,
) -> Result:
    """Play independent runs of a learner, and keep their regrets at the times in `at`.

    An episode ends on reaching a state whose planned action has had its count doubled in it.
    Step t of run r draws on (key, r, t) alone, so learners share their random numbers, and a run
    is the same whatever the number of runs. Transition probabilities are resolved to 2^-31.

    Args:
        learner: such as `kl_ucrl()` or `ucrl2()`.
        world: the true process.
        key: a JAX random key.
        horizon: steps in a run, at most 1e9.
        runs: how many.
        at: by default about log-spaced; the horizon is always the last.
        first_run: the number of the first run, to split a batch.

    Returns:
        A `Result`, whose `regret` has the shape (runs, times).

    Examples:
        >>> import klx
        >>> out = simulate(klx.mdp.ucrl2(), klx.mdp.riverswim(), jax.random.key(0), 100, 2, at=[])
        >>> print(out.visits.sum(axis=(-2, -1)))
        [[100]
         [100]]
    """
    return play(learner, world, key, horizon, runs, at, first_run)


def play(
    learner: UCRL,
    world: Tabular,
    key: Array,
    horizon: int,
    runs: int,
    at: ArrayLike | None,
    first_run: int = 0,
    progress: Progress | None = None,
) -> Result:
    """Do the work of `simulate`. A command gives `progress`, and gets no visits: they are large."""
    if not isinstance(learner, UCRL) or not isinstance(world, Tabular):
        raise InputError("simulate needs a learner, like kl_ucrl(), and then a Tabular")
    key = check_key(key)
    horizon = whole_number(horizon, "the horizon", 2, 10**9)
    runs = whole_number(runs, "the number of runs", 1, 10**6)
    first_run = whole_number(first_run, "the first run", 0, 2**31 - 1 - runs)
    times = checkpoints(horizon, at)
    if not progress and runs * len(times) * world.gaps.size > _MOST_COUNTS:
        raise InputError(
            f"the result would hold over {_MOST_COUNTS:,} counts: ask for fewer runs or times"
        )
    is_cpu = jax.default_backend() == "cpu"
    most = max(_STEPS_A_BLOCK // max(horizon, 10**5), 1) if is_cpu else lanes_for(world.gaps.size)
    shared = learner, world, key, times.astype(np.int32), np.arange(0 if progress else len(times))
    run_ids = first_run + np.arange(runs)
    visits, regret, realised, episodes, ok = over_runs(_play, shared, run_ids, most, 1, progress)
    return Result(jnp.asarray(times, jnp.int32), visits, regret, realised, episodes, ok.all())


def _play(
    shared: tuple[UCRL, Tabular, Array, np.ndarray, np.ndarray], run_ids: Array | np.ndarray
) -> tuple[Array, ...]:
    learner, world, key, times, times_of_visits = no_gradient(shared)

    def one_run(run_id: Array) -> tuple[Array, ...]:
        return _run(learner, world, jax.random.fold_in(key, run_id), jnp.asarray(times))

    # Runs in lockstep wait for each other's episodes, which only an accelerator's width repays.
    together = None if jax.default_backend() == "cpu" else len(run_ids)
    visits, realised, episodes, ok = lax.map(one_run, run_ids, batch_size=together)
    regret = jnp.sum(visits * world.gaps, axis=(-2, -1))
    ok = ok[:, -1]
    regret, realised = (jnp.where(ok[:, None], x, jnp.nan) for x in (regret, realised))
    return visits[:, times_of_visits], regret, realised, episodes, ok


class _Run(NamedTuple):
    t: Array
    state: Array
    counts: Array  # (states, actions, states)
    actions: Array  # (states,), the episode's policy
    plays_left: Array  # (states,), the plays of each state's action that the episode has left
    bias: Array
    episodes: Array
    ok: Array


def _run(learner: UCRL, world: Tabular, key: Array, times: Array) -> tuple[Array, ...]:
    moves_key, ties_key = jax.random.split(key)
    states = jnp.arange(len(world.gaps))

    def replan(run: _Run) -> _Run:
        earned = jnp.sum(run.counts * world._unit_rewards, axis=-1)
        plan = learner.plan(run.counts, earned, times[-1], run.bias)
        priorities = jax.random.bits(jax.random.fold_in(ties_key, run.t), earned.shape, jnp.uint32)
        # While optimism saturates, many actions are equal but for rounding, which must not choose
        # among them. The margin is a hundredth of the plan's own tolerance.
        best = plan.worth >= plan.worth.max(axis=1, keepdims=True) - 0.01 * lax.rsqrt(run.t + 1.0)
        actions = jnp.argmax(jnp.where(best, priorities | 1, 0), axis=1).astype(jnp.int32)
        return run._replace(
            actions=actions,
            plays_left=jnp.maximum(run.counts[states, actions].sum(-1, dtype=jnp.int32), 1),
            bias=plan.bias,
            episodes=run.episodes + 1,
            ok=plan.ok,
        )

    def until(run: _Run, stop: Array) -> tuple[_Run, tuple[Array, ...]]:
        def episode(run: _Run) -> _Run:
            run = lax.cond(run.plays_left[run.state] == 0, replan, lambda run: run, run)
            return _follow(run, world._thresholds[states, run.actions], moves_key, stop)

        run = lax.while_loop(lambda run: run.ok & (run.t < stop), episode, run)
        realised = jnp.sum(run.counts * (world.gain - world.rewards))
        return run, (run.counts.sum(-1, dtype=jnp.int32), realised, run.episodes, run.ok)

    zero, zeros = jnp.int32(0), jnp.zeros(len(states), jnp.int32)
    counts = jnp.zeros(world.transitions.shape, jnp.int32)
    start = _Run(zero, world.start, counts, zeros, zeros, jnp.zeros(len(states)), zero, zero == 0)
    return lax.scan(until, start, times)[1]


def _follow(run: _Run, thresholds: Array, key: Array, stop: Array) -> _Run:
    """Walk the policy's Markov chain until the episode ends, or the time `stop`."""

    def block(walk: tuple[Array, ...]) -> tuple[Array, ...]:
        number = walk[0] // _BLOCK
        words = jax.random.bits(jax.random.fold_in(key, number), (_BLOCK,), jnp.uint32)
        words >>= 32 - WORD_BITS

        def step(walk: tuple[Array, ...]) -> tuple[Array, ...]:
            t, state, plays_left, moves = walk
            following = jnp.sum(words[t % _BLOCK] >= thresholds[state], dtype=jnp.int32)
            return t + 1, following, plays_left.at[state].add(-1), moves.at[state, following].add(1)

        end = jnp.minimum(stop, (number + 1) * _BLOCK)
        return lax.while_loop(lambda walk: goes_on(walk, end), step, walk)

    def goes_on(walk: tuple[Array, ...], end: Array) -> Array:
        t, state, plays_left, _ = walk
        return (t < end) & (plays_left[state] > 0)

    no_moves = jnp.zeros(thresholds.shape, jnp.int32)
    start: tuple[Array, ...] = run.t, run.state, run.plays_left, no_moves
    t, state, plays_left, moves = lax.while_loop(lambda walk: goes_on(walk, stop), block, start)
    counts = run.counts.at[jnp.arange(len(moves)), run.actions].add(moves)
    return run._replace(t=t, state=state, plays_left=plays_left, counts=counts)
