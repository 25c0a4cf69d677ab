"""What is kept of a run, and when the run is over."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jax import Array

from klx._pytree import pytree
from klx.environments import Account, Feedback


class Round(NamedTuple):
    """One round of one run, as a recorder sees it.

    Attributes:
        t: The number of rounds that were played before this one.
        state: The policy's state, from which it chose.
        arm: The arm that it chose; -1 from the round in which it could not choose. It is a vector
            where a round plays several.
        feedback: What it was then told.
        account: The run's pulls and regrets, this round included.
    """

    t: Array
    state: Any
    arm: Array
    feedback: Feedback
    account: Account


@pytree
class Recorder:
    """What `klx.record` keeps of each run. This class keeps its `Account`, as `simulate` does.

    A subclass is a `klx.pytree` that overrides the methods it needs. Each method is written for one
    run. The *record* is any pytree of arrays, whose shapes and dtypes never change.

    Examples:
        >>> import jax, jax.numpy as jnp, klx
        >>> @klx.pytree
        ... class Earnings(Recorder):
        ...     def start(self, round):
        ...         return jnp.zeros(())
        ...     def add(self, record, round):
        ...         return record + round.feedback.reward
        ...     def read(self, record, account):
        ...         return record
        >>> problem = klx.policies.ucb(), klx.arms.Bernoulli([1, 0]), jax.random.key(0)
        >>> print(klx.record(Earnings(), *problem, horizon=3, runs=1).values)
        [[1. 1. 2.]]
    """

    # If true, `start`, `add` and `read` take a whole block, with its runs on the last axis.
    across_runs = False

    def start(self, round: Round) -> Any:
        """Start a record.

        Args:
            round: A blank round, with the policy's first state. It is there to give shapes.

        Returns:
            The record before the first round.
        """
        return ()

    def add(self, record: Any, round: Round) -> Any:
        """Take note of a round.

        Args:
            record: The record before the round.
            round: What happened in it.

        Returns:
            The record after the round.
        """
        return record

    def is_over(self, record: Any) -> Array | bool:
        """Say whether the run should stop. Its record and its account then change no more.

        Args:
            record: The record so far.

        Returns:
            A single flag.
        """
        return False

    def read(self, record: Any, account: Account) -> Any:
        """Give what is to be kept, at each of the times that were asked for.

        Args:
            record: The record at that time.
            account: The run's pulls and regrets at that time.

        Returns:
            Any pytree of arrays.
        """
        return account


class Kept(NamedTuple):
    """What an engine keeps of a block. Lanes are on the last axis."""

    readings: object  # (times, ..., lanes)
    ok: Array  # (lanes,)
    over: Array  # (times, lanes)


@pytree
class Recorded:
    """What a recorder kept. It unpacks into `times`, `values` and `ok`.

    Attributes:
        times: (times,), the rounds played so far.
        values: What the recorder's `read` gave. Each array has two more axes in front, (runs,
            times). Floats are NaN in a run that failed.
        ok: (runs,), false for a run that met a NaN. Outside `jit` that raises an error.
        over: (runs, times), whether the recorder's `is_over` had ended the run. Where it had not,
            the values are those of a run that was cut short.
    """

    times: Array
    values: Any
    ok: Array
    over: Array

    def __iter__(self) -> Iterator[object]:
        return iter((self.times, self.values, self.ok))
