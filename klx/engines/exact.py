"""Expected regret on two Bernoulli arms with no sampling, by carrying the state's whole law."""

import functools
import itertools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from klx._capabilities import offered
from klx._checks import no_gradient, whole_number
from klx._errors import InputError
from klx._pytree import pytree
from klx._random import key_of
from klx._runtime.dispatch import host_device, in_float64, require_host
from klx.arms import Arms
from klx.arms.base import require_mean_regret
from klx.arms.laws import Bernoulli, law_of
from klx.arms.priors import beta_shapes
from klx.engines.problem import Problem, Times, check_players, check_precision, checkpoints
from klx.engines.result import Curve
from klx.environments import Batched, Delayed
from klx.environments.base import Environment, as_arms, is_plain, laws_in, regret_of
from klx.environments.late import is_only_late
from klx.policies import IndexPolicy, Statistics
from klx.policies.base import AnyPolicy, suited

MAX_HORIZON = 500
# States less likely than this are dropped; all of them together weigh under 1e-15.
NEGLIGIBLE = 1e-25
_BATCH = 4096
MOST_STATES, _LONGEST_DELAY = 2_000_000, 20
# The rows of a state when rewards come late: each arm's rewards seen, its successes, and its
# rewards on their way. With a delay, the last row has a bit for each of those, to say whose it is.
_SEEN, _WINS, _WAITING, _QUEUE = 0, 2, 4, 6

# Of each arm's rewards seen and successes, (2, states), the chance of its next success.
_Chance = Callable[[np.ndarray, np.ndarray], np.ndarray]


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

    times: np.ndarray
    mean_regret: np.ndarray
    stderr: np.ndarray
    mean_pulls: np.ndarray
    final_law: np.ndarray

    __repr__ = Curve.__repr__

    def _title(self) -> str:
        return "Exact result"


def exact(
    policy: AnyPolicy, arms: Arms | Environment, horizon: int, at: Times = None
) -> ExactResult:
    """Compute the true expected pulls and regret of a policy on two Bernoulli arms.

    Nothing is sampled. The chance of every state, which is each arm's pulls and successes, is
    carried from one round to the next, and ties are split evenly. It runs on the host, in float64
    whatever JAX's setting, and its cost grows as horizon⁴.

    Args:
        policy: An index policy; or any policy of counts and sums that offers `choice_chances`.
        arms: Two Bernoulli arms; or a Beta prior on them, for which the regret is Bayes regret.
            They may be inside `Batched`, or `Delayed` by a fixed number of rounds.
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
    admit(policy, arms, horizon)
    times = checkpoints(int(horizon), at)
    return play(Problem(policy, arms, key_of(0), np.arange(0), times, int(horizon)))


def admit(policy: AnyPolicy, arms: Arms | Environment, horizon: int, runs: int = 1) -> float:
    """Raise if `exact` does not serve the problem. Else return its cost, shared among the runs."""
    horizon = whole_number(horizon, "the horizon of an exact calculation", 1, MAX_HORIZON)
    require_host("exact", (policy, arms))
    with jax.enable_x64(), jax.default_device(host_device("exact")):
        check_players(policy, arms, horizon)
        check_precision(policy, arms, horizon)
        require_mean_regret(laws_in(arms)[0], "exact")
        if cause := _why_not_arms(arms):
            raise InputError(f"exact {cause}: use klx.simulate for this {type(arms).__name__}")
        policy = suited(policy, as_arms(arms))
        start = policy.seeded(policy.init(2, horizon), key_of(0))
        if not isinstance(start, Statistics) or not _alike(start, Statistics.empty(2, horizon)):
            raise InputError("exact needs an index policy of counts and sums: use klx.simulate")
        if not offered(policy, "choice_chances"):
            raise InputError(
                f"exact needs an index policy, and cannot tell what {type(policy).__name__} "
                "chooses: give the class a method choice_chances(state), or use klx.simulate"
            )
    # At most horizon⁴ / 24 states are visited, and each takes about as long as ten plain rounds.
    return 10 * horizon**4 / 24 / runs


def _why_not_arms(arms: Arms | Environment) -> str:
    if isinstance(arms, Delayed) and (arms.is_geometric or arms.delay > _LONGEST_DELAY):
        return f"would carry too many states for a random delay, or one of over {_LONGEST_DELAY}"
    if not is_plain(arms.arms if is_only_late(arms) else arms):
        return "would carry too many states in any environment but one fixed delay or one batching"
    (law,) = laws_in(arms)
    if len(law) != 2 or not (isinstance(law_of(law), Bernoulli) or beta_shapes(law)):
        return "would carry too many states for any but two Bernoulli arms, or a Beta prior on them"
    return ""


def play(problem: Problem) -> ExactResult:
    """Do what `exact` does, without its checks. The times may repeat."""
    arms, horizon, times = problem.arms, int(problem.horizon), np.asarray(problem.times)
    (law,) = laws_in(arms)
    if shapes := beta_shapes(law):
        a, b = (np.broadcast_to(np.asarray(x, float), 2)[:, None] for x in shapes)
    else:
        means = np.asarray(law.means, float)

    def chance(seen: np.ndarray, wins: np.ndarray) -> np.ndarray:
        return (
            (wins + a) / (seen + a + b) if shapes else np.broadcast_to(means[:, None], seen.shape)
        )

    with jax.enable_x64(), jax.default_device(host_device("exact")):
        policy = jax.device_put(in_float64(suited(problem.policy, as_arms(arms))))
        second = functools.partial(_chance_of_second, policy, horizon=horizon)
        carry = functools.partial(_carry_late, arms) if is_only_late(arms) else _carry
        pulls, earned, final_law = carry(second, chance, horizon)
    regret = (
        _mean_of_best(a, b) * times - earned[times] if shapes else regret_of(pulls[times], means)
    )
    return ExactResult(times, regret, np.zeros(len(times)), pulls[times], final_law)


def _mean_of_best(a: np.ndarray, b: np.ndarray) -> float:
    """Return E max(X, Y) = E X + ∫ P(X < x) P(Y > x) dx, for Beta laws with shapes of (2, 1).

    Gauss's rule is applied between the quantiles of both laws, on pieces that shrink at 0 and 1.
    """
    levels = special.expit(np.linspace(-36, 36, 145))
    cuts = np.unique(np.r_[0, 1, levels, np.nan_to_num(special.betaincinv(a, b, levels)).ravel()])
    (nodes, weights), widths = np.polynomial.legendre.leggauss(12), np.diff(cuts)
    x = cuts[:-1, None] + widths[:, None] * (nodes + 1) / 2
    heights = special.betainc(a[0], b[0], x) * special.betaincc(a[1], b[1], x)
    return (a[0] / (a[0] + b[0])).item() + widths @ heights @ weights / 2


def _alike(first: Statistics, second: Statistics) -> Array:
    """Whether two states agree in all that a policy may read."""
    pairs = map(operator.attrgetter("t", "horizon", "pulls", "total", "variance"), (first, second))
    return jnp.stack([jnp.allclose(x, y, 1e-12, 1e-12) for x, y in zip(*pairs, strict=True)]).all()


def _carry(
    chance_of_second: Callable[[np.ndarray], np.ndarray], chance: _Chance, horizon: int
) -> tuple[np.ndarray, ...]:
    """Return the mean pulls and rewards by each time, and the law of the second arm's pulls."""
    # Each column is a state that can be reached: both arms' pulls and successes, and its chance.
    pulls, wins, mass = np.zeros((2, 1), int), np.zeros((2, 1), int), np.ones(1)
    mean_pulls, collected = np.zeros((horizon + 1, 2)), np.zeros(horizon + 1)
    for t in range(horizon):
        second = chance_of_second(np.stack([pulls, wins]))
        flow = mass * np.stack([1 - second, second])
        success = chance(pulls, wins)
        won, lost = flow * success, flow * (1 - success)
        mean_pulls[t + 1] = mean_pulls[t] + flow.sum(axis=1)
        collected[t + 1] = collected[t] + won.sum()
        pulls, wins, mass = _next_states(pulls, wins, won, lost, t + 1)
    return mean_pulls, collected, np.bincount(pulls[1], mass, horizon + 1)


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
def _chances(policy: IndexPolicy, states: Array, horizon: Array) -> Array:
    """For each state, both arms' chances, and whether `update` leads where counting does."""

    def of_state(counts: Array) -> Array:
        state, counted = Statistics.of_coins(counts[0], counts[1], horizon), jnp.array(True)
        if type(policy).update is not IndexPolicy.update:
            for arm, reward in itertools.product((0, 1), (0.0, 1.0)):
                counted &= _alike(policy.update(state, arm, reward), state.add(arm, reward))
        if len(counts) > 2:
            state = policy.at_round(state, counts[2].sum(), counts[2])
        return jnp.append(no_gradient(policy.choice_chances(state)), counted)

    return jax.vmap(of_state, -1, -1)(states)


def _carry_late(
    late: Batched | Delayed,
    chance_of_second: Callable[[np.ndarray], np.ndarray],
    chance: _Chance,
    horizon: int,
) -> tuple[np.ndarray, ...]:
    """Do what `_carry` does when rewards come late. A reward is drawn only as it arrives."""
    states, mass = np.zeros((7, 1), np.int64), np.ones(1)
    mean_pulls, collected = np.zeros((horizon + 1, 2)), np.zeros(horizon + 1)
    for t in range(horizon):
        second = chance_of_second(np.stack([states[:2], states[2:4], _pulls(states)]))
        arm, flow = np.repeat([0, 1], len(mass)), mass * np.stack([1 - second, second])
        collected[t + 1] = collected[t] + (flow * chance(states[:2], states[2:4])).sum()
        states, mass = np.tile(states, 2), flow.ravel()
        states[_WAITING + arm, np.arange(len(arm))] += 1
        if isinstance(late, Delayed):
            states[_QUEUE] = 2 * states[_QUEUE] + arm
            if t >= late.delay:
                oldest, states[_QUEUE] = np.divmod(states[_QUEUE], 2 ** int(late.delay))
                states, mass = _arrived(states, mass, oldest, chance)
        states, mass = _merged(states, mass)
        while isinstance(late, Batched) and late._ends_after(t + 1) and states[4:6].any():
            states, mass = _merged(*_arrived(states, mass, states[_WAITING] == 0, chance))
        mean_pulls[t + 1] = _pulls(states) @ mass
    return mean_pulls, collected, np.bincount(_pulls(states)[1], mass, horizon + 1)


def _pulls(states: np.ndarray) -> np.ndarray:
    return states[:2] + states[4:6]


def _arrived(
    states: np.ndarray, mass: np.ndarray, arm: np.ndarray, chance: _Chance
) -> tuple[np.ndarray, np.ndarray]:
    """The states after one reward of each one's arm has arrived."""
    arm, columns, lost = arm.astype(int), np.arange(len(mass)), states.copy()
    lost[_WAITING + arm, columns] -= 1
    lost[_SEEN + arm, columns] += 1
    won = lost.copy()
    won[_WINS + arm, columns] += 1
    success = chance(states[:2], states[2:4])[arm, columns]
    return np.hstack([lost, won]), np.concatenate([mass * (1 - success), mass * success])


def _merged(states: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    states, mass = states[:, mass > 0], mass[mass > 0]
    # All the states have as many rewards seen, and as many on their way.
    telling = states[[0, 2, 3, 4, 6]]
    codes = np.ravel_multi_index(tuple(telling), telling.max(axis=1) + 1)
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    if len(firsts) > MOST_STATES:
        raise InputError(
            f"exact would carry over {MOST_STATES:,} states: shorten the horizon or the wait, or "
            "use klx.simulate"
        )
    return states[:, firsts], np.bincount(places, mass)
