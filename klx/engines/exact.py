"""Expected regret on two Bernoulli arms with no sampling, by carrying the state's whole law."""

import itertools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._capabilities import offered
from klx._checks import no_gradient, whole_number
from klx._errors import InputError
from klx._pytree import pytree
from klx._runtime.dispatch import host_device, in_float64, require_host
from klx.arms import Arms
from klx.arms.base import is_prior
from klx.engines.exact_late import carry_late_law
from klx.engines.precision import check_precision
from klx.engines.problem import check_players, checkpoints
from klx.engines.result import Curve
from klx.environments import Batched, Delayed
from klx.environments.base import regret_of
from klx.policies import IndexPolicy, Statistics
from klx.policies.base import AnyPolicy, at_round, seeded, suited

MAX_HORIZON = 500
# States less likely than this are dropped; all of them together weigh under 1e-15.
NEGLIGIBLE = 1e-25
_BATCH = 4096


@pytree
class ExactResult(Curve):
    """Expectations, as NumPy arrays in float64.

    Attributes:
        times: (times,).
        mean_regret: (times,).
        stderr: (times,), zeros, so that this stands wherever a simulation's result does.
        mean_pulls: (times, 2).
        final_law: (horizon + 1,), the chance that the second arm ends with each number of pulls.
    """

    times: Any
    mean_regret: Any
    stderr: Any
    mean_pulls: Any
    final_law: Any

    __repr__ = Curve.__repr__

    def _title(self) -> str:
        return "Exact result"


def exact(policy: AnyPolicy, arms: Any, horizon: int, at: Any = None) -> ExactResult:
    """Compute the true expected pulls and regret of a policy on two Bernoulli arms.

    Nothing is sampled. The chance of every state, which is each arm's pulls and successes, is
    carried from one round to the next, and ties are split evenly. It runs on the host, in float64
    whatever JAX's setting, and its cost grows as horizon⁴.

    Args:
        policy: An index policy; or any policy of counts and sums that offers `choice_chances`.
        arms: Two Bernoulli arms; or `BernoulliPrior(2)`, for which the regret is Bayes regret.
            Fixed arms may be inside `Batched`, or `Delayed` by a fixed number of rounds.
        horizon: The number of rounds, at most 500.
        at: The times to keep, beside the horizon. By default there are ten in each factor of ten.

    Returns:
        An `ExactResult`, whose `mean_regret` has the shape (times,), and `mean_pulls` (times, 2).

    Examples:
        >>> import klx
        >>> truth = exact(klx.policies.kl_ucb(), klx.arms.Bernoulli([0.9, 0.8]), horizon=20)
        >>> print(f"{truth.mean_pulls[-1, 1]:.9f}")
        7.188055513
    """
    horizon = whole_number(horizon, "the horizon of an exact calculation", 1, MAX_HORIZON)
    require_host("exact", (policy, arms))
    with jax.enable_x64(), jax.default_device(host_device("exact")):
        check_players(policy, arms, horizon)
        check_precision(policy, arms, horizon)
        policy = suited(policy, arms)
        is_late = type(arms) is Batched or (type(arms) is Delayed and not arms.is_geometric)
        laws = arms.arms if is_late else arms
        is_known = (offered(arms, "uniform_means") and not is_late) or not is_prior(laws)
        if offered(laws, "reward_law") != "bernoulli" or not is_known or len(arms) != 2:
            raise InputError(
                "exact needs two Bernoulli arms, with at most a fixed delay or batches: use "
                f"klx.simulate for this {type(arms).__name__}"
            )
        start = seeded(policy, policy.init(2, horizon), jax.random.key(0))
        if not isinstance(start, Statistics) or not _alike(start, Statistics.empty(2, horizon)):
            raise InputError("exact needs an index policy of counts and sums: use klx.simulate")
        if not offered(policy, "choice_chances"):
            raise InputError(
                f"exact needs an index policy, and cannot tell what {type(policy).__name__} "
                "chooses: give the class a method choice_chances(state), or use klx.simulate"
            )
        carry, times = _carry_late if is_late else _carry_law, checkpoints(horizon, at)
        regret, pulls, law = carry(jax.device_put(in_float64(policy)), arms, horizon)
        return ExactResult(times, regret[times], np.zeros(len(times)), pulls[times], law)


def _carry_late(policy: IndexPolicy, late: Any, horizon: int) -> tuple[np.ndarray, ...]:
    pulls, law = carry_late_law(lambda x: _chance_of_second(policy, x, horizon), late, horizon)
    return regret_of(pulls, np.asarray(late.arms.means, float)), pulls, law


def _alike(first: Statistics, second: Statistics) -> Array:
    """Whether two states agree in all that a policy may read."""
    pairs = map(operator.attrgetter("t", "horizon", "pulls", "total", "variance"), (first, second))
    return jnp.stack([jnp.allclose(x, y, 1e-12, 1e-12) for x, y in zip(*pairs, strict=True)]).all()


def _carry_law(policy: IndexPolicy, arms: Arms, horizon: int) -> tuple[np.ndarray, ...]:
    """The regret and the pulls after each number of rounds, and the law of the last pulls."""
    # Each column is a state that can be reached: both arms' pulls and successes, and its chance.
    pulls, wins, mass = np.zeros((2, 1), int), np.zeros((2, 1), int), np.ones(1)
    mean_pulls, collected = np.zeros((horizon + 1, 2)), np.zeros(horizon + 1)
    for t in range(horizon):
        second = _chance_of_second(policy, np.stack([pulls, wins]), horizon)
        flow = mass * np.stack([1 - second, second])
        if is_prior(arms):
            chance = (wins + 1) / (pulls + 2)
        else:
            chance = np.asarray(arms.means, float)[:, None]
        won, lost = flow * chance, flow * (1 - chance)
        mean_pulls[t + 1] = mean_pulls[t] + flow.sum(axis=1)
        collected[t + 1] = collected[t] + won.sum()
        pulls, wins, mass = _next_states(pulls, wins, won, lost, t + 1)
    # The better of two uniform means is 2/3 on average.
    bayes = 2 / 3 * np.arange(horizon + 1) - collected
    regret = bayes if is_prior(arms) else regret_of(mean_pulls, chance[:, 0])
    return regret, mean_pulls, np.bincount(pulls[1], mass, horizon + 1)


def _next_states(
    pulls: np.ndarray, wins: np.ndarray, won: np.ndarray, lost: np.ndarray, t: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the four outcomes of every state into the states after t rounds."""
    # States are numbered by the first arm's pulls, then by its successes, then by the second's.
    columns = t + 1 - np.arange(t + 1)
    starts = np.concatenate([[0], np.cumsum(np.arange(1, t + 2) * columns)])
    mass = np.zeros(starts[-1])
    for arm, first_pulls in enumerate((pulls[0] + 1, pulls[0])):
        row = columns[first_pulls]
        place = starts[first_pulls] + wins[0] * row + wins[1]
        mass[place] += lost[arm]
        mass[place + (row if arm == 0 else 1)] += won[arm]
    (live,) = np.nonzero(mass > NEGLIGIBLE)
    first_pulls = np.repeat(np.arange(t + 1), np.diff(np.searchsorted(live, starts)))
    wins = np.stack(np.divmod(live - starts[first_pulls], columns[first_pulls]))
    return np.stack([first_pulls, t - first_pulls]), wins, mass[live]


def _chance_of_second(policy: IndexPolicy, counts: np.ndarray, horizon: int) -> np.ndarray:
    """In each state, the chance that the second arm is pulled.

    `counts` has the rewards seen, the successes and, if rewards come late, the pulls made.
    """
    (pulls, wins), states = counts[:2], counts.shape[-1]
    # Batches of one size, so that one compilation serves every round.
    padded = np.pad(counts, ((0, 0), (0, 0), (0, -states % _BATCH)), mode="edge")
    batches = np.split(padded.astype(np.int32), padded.shape[-1] // _BATCH, axis=-1)
    chances = [_chances(policy, batch, horizon) for batch in batches]
    first, second, counted = np.concatenate(chances, axis=1)[:, :states]
    if not counted.all():
        raise InputError(
            f"exact needs a state of counts and sums, and the update of {type(policy).__name__} "
            "keeps something else: use klx.simulate"
        )
    (broken,) = np.nonzero(~((abs(first + second - 1) < 1e-9) & (first * second >= 0)))
    if broken.size:
        at = broken[0]
        cause = "an index is NaN" if np.isnan(first[at] + second[at]) else "the chances are no law"
        raise InputError(f"{cause} after pulls {pulls[:, at]} with successes {wins[:, at]}")
    return second


@jax.jit
def _chances(policy: Any, states: Array, horizon: Array) -> Array:
    """For each state, both arms' chances, and whether `update` leads where counting does."""

    def of_state(counts: Array) -> Array:
        state, counted = Statistics.of_coins(counts[0], counts[1], horizon), jnp.array(True)
        if type(policy).update is not IndexPolicy.update:
            for arm, reward in itertools.product((0, 1), (0.0, 1.0)):
                counted &= _alike(policy.update(state, arm, reward), state.add(arm, reward))
        if len(counts) > 2:
            state = at_round(policy, state, counts[2].sum(), counts[2])
        return jnp.append(no_gradient(policy.choice_chances(state)), counted)

    return jax.vmap(of_state, -1, -1)(states)
