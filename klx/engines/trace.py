"""One run, round by round, for finding out why a policy does what it does."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import is_traced, whole_number
from klx._numerics import tolerant
from klx._pytree import pytree
from klx.arms import Arms
from klx.engines.block import Block
from klx.engines.loop import play_plain
from klx.engines.problem import MAX_RUNS, Problem, make_problem
from klx.engines.recorders import Recorder, Round
from klx.engines.thinning.admission import Thinning
from klx.engines.thinning.playing import by_rounds
from klx.environments import Account, Environment
from klx.environments.base import is_changing
from klx.policies.base import AnyPolicy, Policy
from klx.policies.indexed import shown_indices

MAX_ENTRIES = 10**8
# The arm, the reward, the indices and the pulls of one round.
_Row = tuple[Array, Array, Array | None, Array | None]


@pytree
class Trace:
    """Every round of one run.

    Row t is the round that follows t others. `print` shows the first and last rounds.

    Attributes:
        arm: (horizon,), the arm pulled; -1 from the round in which the policy could not choose.
            It is (horizon, plays) where a round plays several.
        reward: (horizon,). In an environment, the sum of those that the policy was told of in the
            round, or NaN if there were none. A reward that waits for the end of a batch is shown in
            the round that paid it.
        indices: (horizon, arms), as they stood before the pull; infinite for an untried arm.
            None for a policy that has no indices.
        means: (arms,), the true means of this run; or (horizon, arms), if they change.
    """

    arm: Array
    reward: Array
    indices: Array | None
    means: Array
    _pulls: Array | None = None

    @property
    def pulls(self) -> Array:
        """(horizon, arms), the pulls after each round. A cascade's are the items that were read."""
        if self._pulls is not None:
            return self._pulls
        return (self.arm[:, None] == jnp.arange(self.means.shape[-1])[None]).cumsum(axis=0)

    def table(self, start: int = 0, stop: int | None = None) -> str:
        """Write some of the rounds as text.

        Args:
            start: The first round to show.
            stop: The round after the last one; by default, the horizon.

        Returns:
            A heading, and then a line for each round.
        """
        arm, reward = np.asarray(self.arm), np.asarray(self.reward)
        indices = np.zeros((len(arm), 0)) if self.indices is None else np.asarray(self.indices)
        lines = [f"{'t':>8}  {'arm':>3}  {'reward':>9}" + "  indices" * (self.indices is not None)]
        for t in range(len(arm))[start:stop]:
            cells = "".join(f"  {value:<9.6g}" for value in indices[t])
            chosen = ",".join(map(str, arm[t].flat))
            lines.append(f"{t:>8}  {chosen:>3}  {reward[t]:>9.4g}{cells}".rstrip())
        return "\n".join(lines)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.reward) != 1:
            return "Trace(traced or batched)"
        failed = np.nonzero(np.asarray(self.arm) < 0)[0]
        end = failed[0] + 1 if failed.size else len(self.arm)
        if end <= 16:
            return self.table(0, end)
        last = self.table(end - 4, end).split("\n", 1)[1]
        return f"{self.table(0, 10)}\n{'...':>8}\n{last}"


def trace(
    policy: AnyPolicy, arms: Arms | Environment, key: Array, horizon: int, run: int = 0
) -> Trace:
    """Replay one run of `simulate`, and keep every round of it.

    Args:
        policy: Such as `klx.policies.kl_ucb()`.
        arms: Arms, a prior, or an environment.
        key: The key that `simulate` was given.
        horizon: The number of rounds.
        run: The number of the run, counted from 0.

    Returns:
        A `Trace`, with a row for each round.

    Examples:
        >>> import klx
        >>> trace(klx.policies.ucb(), klx.arms.Bernoulli([1, 0]), jax.random.key(0), horizon=3)
               t  arm     reward  indices
               0    0          1  inf        inf
               1    1          0  1          inf
               2    0          1  1.58871    0.588705
    """
    run = run if is_traced(run) else whole_number(run, "run", 0, MAX_RUNS)
    problem = make_problem(policy, arms, key, horizon, 1, [], run)
    most = MAX_ENTRIES // len(arms)
    horizon = whole_number(problem.horizon, f"a trace's horizon on {len(arms)} arms", 1, most)
    return _trace(problem._replace(times=np.arange(1, horizon + 1)))


@pytree
class _LastRound(Recorder):
    """Read after every round, this keeps them all."""

    policy: Policy

    def start(self, round: Round) -> _Row:
        return self.add(None, round)

    def add(self, record: _Row | None, round: Round) -> _Row:
        pulls, (_, rewards, arrived) = round.account.pulls, round.feedback
        own = (jnp.arange(len(pulls))[:, None] == round.arm.reshape(1, -1)).any(axis=1)
        told = jnp.any(arrived) & jnp.all(round.arm >= 0)
        reward = jnp.where(told, jnp.where(arrived, rewards, 0).sum(), jnp.nan)
        indices = shown_indices(self.policy, round.state, pulls - own)
        return round.arm, reward, indices, pulls if round.arm.ndim else None

    def read(self, record: _Row, account: Account) -> _Row:
        return record


@jax.jit
@tolerant
def _trace(problem: Problem) -> Trace:
    block = Block.of(problem)
    played = by_rounds(block) if isinstance(problem.pace, Thinning) else block
    kept = play_plain(played, _LastRound(block.policy), jnp.asarray(problem.times)).readings

    def truth(_: Policy, environment: Environment, __: object) -> tuple[Array, Array]:
        means = jax.vmap(lambda t: environment.arms_at(t).means)(problem.times - 1)
        return means if is_changing(environment) else means[0], environment._is_valid()

    (arm, reward, indices, counts), (means, ok) = jax.tree.map(
        lambda x: x[..., 0], (kept, block.each(truth))
    )
    ok &= problem.precise
    return Trace(jnp.where(ok, arm, -1), jnp.where(ok, reward, jnp.nan), indices, means, counts)
