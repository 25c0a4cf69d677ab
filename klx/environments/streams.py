"""Common random numbers: where each draw of a run comes from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import no_gradient
from klx._pytree import pytree, static
from klx._random import call_with_key, portable, random_bits
from klx.arms import Arms


class Start(NamedTuple):
    """The first rewards of some arms of one run, which were drawn beforehand."""

    arms: Array  # (rows,), with -1 for a row that is not used
    rewards: Array  # (rows, rewards)

    def reward(self, arm: Array, earlier_pulls: ArrayLike, otherwise: Array) -> Array:
        rows, length = self.rewards.shape
        row = sum(jnp.where(self.arms[i] == arm, i + 1, 0) for i in range(rows)) - 1
        place = jnp.clip(row * length + earlier_pulls, 0, rows * length - 1)
        return jnp.where(row >= 0, self.rewards.ravel()[place], otherwise)


class Tilted(NamedTuple):
    """The laws from which one run draws the first `length` rewards of each arm, but for `start`."""

    length: Array
    arms: Arms
    start: Start | None = None


@pytree
class Streams:
    """The random keys of one run, which depend on the user's key and the run's number alone.

    A key here is two of the run's own random words, offset by counters. Philox hashes it when it
    is used, so making one costs two additions, and keys in sequence give independent draws.
    """

    words: tuple[Array, ...]
    # In an environment's `step`, the rounds already played.
    t: Array | int = 0
    tilted: Tilted | None = None
    # How many environments that may draw are outside the one that is given these keys.
    depth: int = static(default=0, kw_only=True)

    @classmethod
    def of(cls, key: Array, run: ArrayLike) -> "Streams":
        return cls(tuple(random_bits(jax.random.fold_in(portable(key), run), 6)))

    @classmethod
    def of_runs(cls, key: Array, runs: Array) -> "Streams":
        """The keys of several runs, side by side."""
        return jax.vmap(cls.of, (None, 0))(key, runs)

    def reward(self, arms: Arms, arm: ArrayLike, earlier_pulls: ArrayLike) -> Array:
        """An arm's next reward."""
        arm, key = jnp.int32(arm), self.for_reward(arm, earlier_pulls)
        reward = call_with_key(arms.draw, arm, key)
        if self.tilted is not None:
            early = call_with_key(self.tilted.arms.draw, arm, key)
            if self.tilted.start is not None:
                early = self.tilted.start.reward(arm, earlier_pulls, early)
            reward = jnp.where(earlier_pulls < self.tilted.length, early, reward)
        return no_gradient(jnp.asarray(reward, float))

    def for_reward(self, arm: ArrayLike, earlier_pulls: ArrayLike) -> Array:
        """The key of an arm's next reward, whichever policy asks and whenever it does."""
        return self._key(0, arm, earlier_pulls)

    def for_round(self, t: ArrayLike) -> Array:
        """The key for ties and posterior draws after t rounds."""
        return self._key(2, 0, t)

    def for_instance(self) -> Array:
        """The key from which a prior draws this run's means."""
        return self._key(4, 0, 0)

    def for_policy(self) -> Array:
        """The key for draws that a policy makes as it updates."""
        return self._key(4, 1, 0)

    def for_environment(self, t: ArrayLike) -> Array:
        """A key for an environment's own draws, such as a delay, for each whole number t."""
        return self._key(4, 2 + (self.depth << 16), t)

    def for_delay(self, t: ArrayLike, earlier: int = 0) -> Array:
        """The key of a round's random delay, where `earlier` other random delays come before it."""
        return self._key(4, 3 + earlier, t)

    def for_luck(self) -> Array:
        """The key that decides whether a plain run is left for the unlucky runs to count."""
        return self._key(4, 2**32 - 1, 0)

    def _key(self, first: int, *counters: ArrayLike) -> Array:
        data = [self.words[first + i] + jnp.uint32(count) for i, count in enumerate(counters)]
        return jax.random.wrap_key_data(jnp.stack(data), impl="philox4x32")
