"""Every reward of every arm, in order, for a policy that needs more than their sums."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, whole_number
from klx._errors import InputError
from klx._kernels import ring
from klx._kernels.over_arms import add_to_arm, entry, once, spread
from klx._numerics import Sum
from klx._pytree import pytree
from klx.policies import live
from klx.policies.base import require_room


@pytree
class History:
    """Each arm's rewards in order, kept so that any block of them is summed in one step.

    It holds 2 × arms × (horizon + 1) floats, and at most 2²³ of them. A policy that keeps one gets
    its horizon from `Policy.for_horizon`.

    Attributes:
        pulls: Each arm's number of rewards, as integers of shape (arms,).
        sums: The running sums behind `total`, for klx's own use.
        partial_sums: Their value after each reward of each arm, for klx's own use.

    Examples:
        >>> history = History.empty(arms=2, horizon=10).add(0, 1.0).add(1, 5.0).add(0, 2.0)
        >>> print(history.pulls, history.total, history.between(0, start=1, stop=2))
        [2 1] [3. 5.] 2.0
    """

    pulls: Array
    sums: Sum
    partial_sums: Sum  # (arms × (horizon + 1),), an arm's k-th at k × arms + arm

    @classmethod
    def empty(cls, arms: int, horizon: ArrayLike) -> "History":
        """The history before the first round.

        Args:
            arms: The number of arms.
            horizon: The most rewards that one arm can pay. It cannot be traced.

        Returns:
            A history with no rewards.
        """
        if is_traced(horizon):
            raise InputError(
                "a History needs a horizon that is not traced: play policy.for_horizon(horizon), "
                "which must keep it in a static field for init"
            )
        horizon = whole_number(horizon, "the horizon", 0, 2**31 - 1)
        pulls = live.first_counts(arms, horizon)[0]
        require_room(2 * arms * (horizon + 1), f"a history of {horizon:,} rounds on {arms:,} arms")
        return cls(pulls, Sum.zeros((arms,)), Sum.zeros((arms * (horizon + 1),)))

    @property
    def total(self) -> Array:
        """Each arm's sum of rewards, of shape (arms,)."""
        return self.sums.total

    def add(self, arm: ArrayLike, reward: ArrayLike) -> "History":
        """The history one round later.

        Args:
            arm: The arm that was pulled, one integer counted from 0.
            reward: What it paid, one finite number.

        Returns:
            A new history. If the arm has no room left this raises, or under `jit` its sum is NaN.
        """
        arm, reward = live.checked_pull(arm, reward, len(self.pulls), live.Requirements())
        if not is_traced((self, arm)) and np.asarray(self.pulls)[arm] >= self._horizon:
            raise InputError(
                f"this history holds {self._horizon:,} rewards of an arm, and is full: give init "
                "a longer horizon and the same rewards"
            )
        return self._added(arm, reward)

    @live.compiled_when_live
    def between(self, arm: ArrayLike, start: ArrayLike, stop: ArrayLike | None = None) -> Array:
        """Sum a block of one arm's rewards. However late the block is, it loses no digits.

        Args:
            arm: The arm, one integer counted from 0.
            start: The number of the arm's rewards that come before the block, of any shape.
            stop: That number and the block's length, of the same shape, and at most the arm's
                pulls. Unless it is given, the block runs to the arm's last reward.

        Returns:
            The sum of each block.
        """

        own, starts = jnp.int32(arm), jnp.ravel(jnp.asarray(start, jnp.int32))

        def before(counts: Array) -> Sum:
            places = counts.clip(0, self._horizon) * len(self.pulls) + spread(own, counts)
            return jax.tree.map(lambda rows: ring.entries(rows, places), self.partial_sums)

        first = before(starts)
        if stop is None:
            last = jax.tree.map(lambda sums: spread(entry(sums, own), starts), self.sums)
        else:
            last = before(jnp.ravel(jnp.asarray(stop, jnp.int32)))
        return ((last.total - first.total) - (last.error - first.error)).reshape(jnp.shape(start))

    @property
    def _horizon(self) -> int:
        return len(self.partial_sums.total) // len(self.pulls) - 1

    @live.compiled_when_live
    def _added(self, arm: Array, reward: Array) -> "History":
        count = entry(self.pulls, arm) + 1
        reward = jnp.where(count <= self._horizon, reward, jnp.nan)
        pulls, sums = add_to_arm(self.pulls, self.sums, arm, reward)
        place = jnp.minimum(count, self._horizon) * len(pulls) + arm

        def write(rows: Array, now: Array) -> Array:
            return ring.put(rows, place, once(entry(now, arm)))

        return History(pulls, sums, jax.tree.map(write, self.partial_sums, sums))
