"""Twins: two runs on the same rewards, in the two halves of a block, and where they last split."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from klx._kernels.lanes import lanes_last, settled
from klx._numerics import select
from klx._pytree import pytree
from klx.engines.recorders import Recorder, Round
from klx.environments import Account


@lanes_last
def perturbed(g: Array, n: Array, factor: Array, h: Array, word: Array) -> Array:
    """g × factor × (1 + h ε), where the word gives a random sign ε to each count n."""
    # Every arm needs its sign in every round, so this is a short hash and not a generator.
    bits = word + n.astype(jnp.int32).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return settled(g * (factor + factor * jnp.where(bits >> 31 == 1, h, -h)))


class Split(NamedTuple):
    """A round in which level twins chose different arms: the first twin's state and pulls."""

    t: Array
    taken: Array  # (2, pairs)
    state: object
    pulls: Array  # that round included


# A pair's last split, whether it is level, and the late rounds that it began level.
_Record = tuple[Split, Array, Array]


@pytree
class LastSplit(Recorder):
    """Keeps each pair's last split, and counts the rounds from `late` on that it began level."""

    late: Array
    across_runs = True

    def start(self, round: Round) -> _Record:
        never = _split_at(round)
        return never, jnp.ones_like(never.t), never.t

    def add(self, record: _Record, round: Round) -> _Record:
        (last, level, level_rounds), now = record, _split_at(round)
        splits = (level > 0) & (now.taken[0] != now.taken[1])
        first, second = jnp.split(round.account.pulls, 2, axis=-1)
        is_level = settled((first == second).all(0).astype(jnp.int32))
        return select(splits, now, last), is_level, level_rounds + level * (now.t >= self.late)

    def read(self, record: _Record, account: Account) -> tuple[Split, Array, Array]:
        last, rounds = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf], -1), record[::2])
        return last, rounds, account.regret


def _split_at(round: Round) -> Split:
    own = round.t, round.state, round.account.pulls
    t, state, pulls = jax.tree.map(lambda leaf: jnp.split(leaf, 2, axis=-1)[0], own)
    return Split(t, round.arm.reshape(2, -1), state, pulls)
