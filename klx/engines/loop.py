"""The plain loop: choose, pay, learn, record. It serves every policy, environment and recorder."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from klx._capabilities import offered, overrides
from klx._kernels.lanes import any_lane, pick, settled
from klx._kernels.over_arms import smallest
from klx._kernels.window import without_rings
from klx._numerics import select, tolerant
from klx._random import call_with_key, key_of
from klx.arms import Arms
from klx.engines.block import Block
from klx.engines.problem import Problem
from klx.engines.recorders import Kept, Recorder, Round
from klx.environments import Environment, Feedback
from klx.environments.base import blank_arm, is_plain
from klx.environments.late import require_batches_kept
from klx.environments.streams import Streams
from klx.policies.base import AnyPolicy, Policy, choice_changes_state

# Feedback with more slots than this is searched for those that have arrived.
_FEW_SLOTS = 7


class Run(NamedTuple):
    """One run, between two rounds."""

    state: Any
    world: Any
    ok: Array
    # For each layer of batches, from the inside out, the state as it was when the last one ended.
    shown: tuple[Any, ...] = ()

    @property
    def heard(self) -> Any:
        """The state on which the policy may act."""
        return self.shown[-1] if self.shown else self.state


def start_runs(block: Block) -> Run:
    """Return each lane's run before its first round."""
    return _start(block)[0]


def _start(block: Block) -> tuple[Run, Round]:
    """Return each lane's run, and a blank round that has the shapes of the real ones."""

    def start(policy: Policy, environment: Environment, streams: Streams) -> tuple[Run, Round]:
        state = policy.init(len(environment), block.horizon)
        state = call_with_key(policy.seeded, state, streams.for_policy())
        streams = dataclasses.replace(streams, t=(zero := jnp.int32(0)))
        world, arm = environment.reset(streams), blank_arm(environment)
        news = jax.eval_shape(lambda: environment.step(world, arm, streams)[1])
        require_batches_kept(environment, news)
        run = Run(state, world, jnp.array(True), (without_rings(state),) * len(news.held))
        blank = jax.tree.map(jnp.zeros_like, news), environment.account(world)
        return run, Round(zero, _known(policy, environment, run, zero), arm, *blank)

    return block.each(start)


def state_size(policy: AnyPolicy, arms: Arms | Environment) -> int:
    """Return how many numbers a run keeps between rounds. A long window or delay keeps many."""
    return sum(leaf.size for leaf in jax.tree.leaves(_one_run.eval_shape(policy, arms)))


@jax.jit
@tolerant
def _one_run(policy: AnyPolicy, arms: Arms | Environment) -> Run:
    one = jnp.ones(1, jnp.int32)
    return start_runs(Block.of(Problem(policy, arms, key_of(0), one, one, one[0])))


def play_round(block: Block, runs: Run, t: Array, arm: Array | None = None) -> tuple[Run, Round]:
    """In every lane, play the round that follows t others.

    t is one number, or one for each lane. An `arm` for each lane replaces the policy's choice.
    """

    def pay(
        policy: Policy,
        environment: Environment,
        streams: Streams,
        run: Run,
        arm: Array | None,
        t: Array = t,
    ) -> tuple[Run, Round]:
        known = _known(policy, environment, run, t)
        if arm is None and choice_changes_state(policy):
            arm, state = call_with_key(policy.select_with_state, known, streams.for_round(t))
            arm, run = _one_arm(arm), run._replace(state=state)
        elif arm is None:
            arm = _choice(policy, known, streams.for_round(t), environment.width)
        ok = run.ok & _are_arms(arm, len(environment))
        arm = jnp.clip(arm, 0, len(environment) - 1)
        world, news = environment.step(run.world, arm, dataclasses.replace(streams, t=t))
        chex.assert_rank(list(news), {0, 1}, custom_message="feedback is a number or a vector")
        told = Round(t, known, jnp.where(ok, arm, -1), news, environment.account(world))
        if not any(map(jnp.ndim, news)):
            run = run._replace(
                state=policy._observe(run.state, news.arm, news.reward, news.arrived, True)
            )
        return run._replace(world=world, ok=ok), told

    runs, rounds = block.each(pay, runs, arm, *([t] if jnp.ndim(t) else []))
    news = rounds.feedback
    if any(jnp.ndim(field) > 1 for field in news):
        runs = runs._replace(state=_learn_slots(block, runs.state, news._broadcast()))
    # Each layer of batches, as one ends, shows what the layer inside it has shown.
    states = [without_rings(runs.state)]
    for is_held, old in zip(news.held, runs.shown, strict=True):
        states.append(select(is_held, old, states[-1]))
    return runs._replace(shown=tuple(states[1:])), rounds


def _are_arms(arm: Array, arms: int) -> Array:
    """Say whether a choice is of arms that exist, and of none twice."""
    chosen = list(arm) if arm.ndim else [arm]
    tests = [(one >= 0) & (one < arms) for one in chosen]
    if len(chosen) > _FEW_SLOTS:
        tests.append((arm[:, None] == arm[None]).sum() == len(arm))
    else:
        tests += [first != second for first, second in itertools.combinations(chosen, 2)]
    return functools.reduce(jnp.logical_and, tests)


def choice(policy: Policy, environment: Environment, run: Run, t: Array, key: Array) -> Array:
    """Return what the policy would choose with this key, in one run that has played t rounds."""
    return _choice(policy, _known(policy, environment, run, t), key, environment.width)


def _known(policy: Policy, environment: Environment, run: Run, t: Array) -> object:
    """Return the state from which the policy chooses."""
    if is_plain(environment) or choice_changes_state(policy):
        return run.state
    return policy.at_round(run.heard, t, environment.account(run.world).pulls)


def _choice(policy: Policy, state: object, key: Array, width: int) -> Array:
    if width == 1:
        return _one_arm(call_with_key(policy.select, state, key))
    select_several = offered(policy, "select_several")
    arms = call_with_key(lambda key: select_several(state, key, width), key)
    chex.assert_shape(arms, (width,), custom_message="select_several must return `count` arms")
    return jnp.int32(arms)


def _one_arm(arm: Array) -> Array:
    chex.assert_rank(arm := jnp.int32(arm), 0, custom_message="select must return one arm")
    return settled(arm)


def _learn_slots(block: Block, state: object, news: Feedback) -> object:
    """Return each lane's state after the rewards, (slots, lanes), that have arrived.

    The loop is outside `vmap`, which would otherwise move the lanes to the front of the state.
    """
    slots, entries = len(news.arm), [news.arm, news.reward]
    if slots > news.rounds:
        by_round = news.arrived.reshape(news.rounds, -1, block.lanes)
        entries.append((by_round.cumsum(1, jnp.int32) == 1).reshape(slots, -1))

    def observe(
        policy: Policy,
        _: Environment,
        __: Streams,
        state: object,
        arrived: Array,
        arm: Array,
        reward: Array,
        opens_round: Array | bool = True,
    ) -> object:
        return policy._observe(state, arm, reward, arrived, opens_round)

    def take(state: object, arrived: Array, entry: list[Array]) -> object:
        return block.each(observe, state, arrived, *entry)

    if slots <= _FEW_SLOTS:
        rows = news.arrived, entries
        return lax.scan(lambda state, row: (take(state, *row), None), state, rows, unroll=4)[0]

    def next_from(start: Array) -> Array:
        places = jnp.arange(slots, dtype=jnp.int32)[:, None]
        return settled(smallest(jnp.where(news.arrived & (places >= start), places, slots)))

    def take_next(now: tuple[Array, object]) -> tuple[Array, object]:
        place = jnp.minimum(now[0], slots - 1)
        entry = [settled(pick(field, place)) for field in entries]
        return next_from(now[0] + 1), take(now[1], now[0] == place, entry)

    first = next_from(jnp.zeros(block.lanes, jnp.int32)), state
    return lax.while_loop(lambda now: any_lane(now[0] < slots), take_next, first)[1]


class _Clocked(NamedTuple):
    t: Array
    runs: Run
    records: object


def play_plain(block: Block, recorder: Recorder, times: Array) -> Kept:
    """Play a block to each of the times."""
    may_stop = overrides(recorder, Recorder, "is_over")

    def in_lanes(method: Callable[..., object]) -> Callable[..., object]:
        return method if recorder.across_runs else jax.vmap(method, -1, -1)

    def are_over(records: object) -> Array:
        if not may_stop:
            return jnp.zeros(block.lanes, bool)
        return block.each(lambda _, __, ___, x: jnp.asarray(recorder.is_over(x)), records)

    def goes_on(stop: Array, now: _Clocked) -> Array:
        return (now.t < stop) & (any_lane(~are_over(now.records)) if may_stop else True)

    def one_round(now: _Clocked) -> _Clocked:
        after, rounds = play_round(block, now.runs, now.t)
        later = after, in_lanes(recorder.add)(now.records, rounds)
        return _Clocked(
            now.t + 1, *(select(are_over(now.records), now[1:], later) if may_stop else later)
        )

    def until(now: _Clocked, stop: Array) -> tuple[_Clocked, tuple[object, Array, Array]]:
        now = lax.while_loop(functools.partial(goes_on, stop), one_round, now)
        accounts = block.each(lambda _, environment, __, x: environment.account(x.world), now.runs)
        readings = in_lanes(recorder.read)(now.records, accounts)
        return now, (readings, accounts.realised_regret, are_over(now.records))

    runs, blank = _start(block)
    first = _Clocked(jnp.int32(0), runs, in_lanes(recorder.start)(blank))
    last, kept = lax.scan(until, first, times)
    readings, realised, over = kept
    return Kept(readings, last.runs.ok & jnp.isfinite(realised[-1]), over)
