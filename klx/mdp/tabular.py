"""Tabular MDPs from arrays, solved on the host, and the two benchmarks."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import as_floats, is_traced, require, whole_number
from klx._errors import InputError
from klx._pytree import assign, pytree

WORD_BITS = 31  # of a random word: a certain event's threshold, 2^31, must fit in a uint32
_MOST_TRANSITIONS = 10**7
_LONGEST_DETOUR = 1e6  # the greatest span of the bias, in rewards


@pytree
class Tabular:
    """A Markov decision process with finitely many states and actions.

    The best long-run reward must be the same from every state, as it is when each state can be
    reached from each other. The process is solved as it is built, in float64, so its arrays cannot
    be traced. The solution is the gain and the relative values h of the states in

        gain + h(s) = max over a of (mean reward of (s, a) + transitions[s, a] · h)

    Args:
        transitions: (states, actions, states); `transitions[s, a]` is the law of the next state.
        rewards: (states, actions), or (states, actions, states) if they depend on the next state.
            Learners see them mapped onto [0, 1] from the least interval that holds them, 0 and 1.
        start: the first state.

    Attributes:
        gain: the best long-run reward a step.
        gaps: (states, actions), what an action loses against the best one in the long run.

    Examples:
        Action 0 stays, and action 1 swaps the two states. It is best to stay in the second.

        >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> print(f"{Tabular(stay_or_swap, [[0.2, 0.0], [0.7, 0.0]]).gain:.6f}")
        0.700000
    """

    transitions: Array
    rewards: Array
    start: Array
    gain: Array
    gaps: Array
    _unit_rewards: Array
    _thresholds: Array

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, start: ArrayLike = 0) -> None:
        if is_traced((transitions, rewards, start)):
            raise InputError("a Tabular is solved on the host: build it outside jit and vmap")
        p = _checked_transitions(transitions)
        r = as_floats(rewards, "rewards")
        if r.shape not in (p.shape, p.shape[:2]):
            raise InputError(f"rewards must have shape {p.shape[:2]} or {p.shape}, not {r.shape}")
        require(r, lambda x: np.abs(x) < 1e20, "rewards must be numbers of size below 1e20")
        r = np.broadcast_to(r if r.ndim == 3 else r[..., None], p.shape).copy()
        low, high = min(r.min(), 0), max(r.max(), 1)
        gain, gaps = _solve(p, np.sum(p * r, axis=-1))
        assign(
            self,
            transitions=p,
            rewards=r,
            start=np.int32(whole_number(start, "the start", 0, len(p) - 1)),
            gain=gain,
            gaps=gaps,
            _unit_rewards=(r - low) / (high - low),
            _thresholds=np.round(np.cumsum(p, axis=-1) * 2**WORD_BITS).astype(np.uint32),
        )


def _checked_transitions(transitions: ArrayLike) -> np.ndarray:
    p = np.asarray(as_floats(transitions, "transitions"))
    if p.ndim != 3 or p.shape[0] != p.shape[2] or not p.size:
        raise InputError(f"transitions must have shape (states, actions, states), not {p.shape}")
    if p.size > _MOST_TRANSITIONS:
        raise InputError(f"transitions may have {_MOST_TRANSITIONS:,} entries, not {p.size:,}")
    require(p, lambda x: x >= 0, "transitions must be probabilities")
    totals = p.sum(axis=-1)
    state, action = np.unravel_index(np.argmax(np.abs(totals - 1)), totals.shape)
    if abs(totals[state, action] - 1) > 1e-5:
        raise InputError(
            f"transitions[{state}, {action}] must sum to 1, but sums to {totals[state, action]:.6g}"
        )
    return p / totals[..., None]


def _solve(p: np.ndarray, r: np.ndarray) -> tuple[np.float64, np.ndarray]:
    """Return the optimal gain and the gaps, by policy iteration.

    A discount of 1e-11 keeps the equations of a policy with several closed classes solvable, and
    moves the gain by at most that times the span of the bias.
    """
    p = (1 - 1e-11) * p
    least, spread = r.min(), np.ptp(r) or 1.0
    r = (r - least) / spread
    states, actions, tried = np.arange(len(p)), r.argmax(axis=1), set()
    while actions.tobytes() not in tried:
        tried.add(actions.tobytes())
        # gain + bias = r + P bias. The first state's bias is 0, and the gain takes its column.
        equations = np.eye(len(p)) - p[states, actions]
        equations[:, 0] = 1
        bias = np.linalg.solve(equations, r[states, actions])
        gain, bias[0] = bias[0], 0
        worth = r + p @ bias
        gaps = worth.max(axis=1, keepdims=True) - worth
        actions = np.where(gaps[states, actions] > 1e-12, worth.argmax(axis=1), actions)
    if np.ptp(bias) > _LONGEST_DETOUR:
        raise InputError(
            f"state {bias.argmin()} cannot earn what state {bias.argmax()} earns, or only after "
            f"over {_LONGEST_DETOUR:,.0f} steps: regret needs one best gain from every state"
        )
    return least + spread * gain, spread * gaps


def riverswim() -> Tabular:
    """The benchmark RiverSwim, with six states in a row and a current to the left.

    Action 0 goes left, and pays 5 in the first state. Action 1 tries to go right, and pays 10,000
    when it stays in the last. Rewards are divided by 10,000. The numbers are not checked against
    the paper.

    Returns:
        The process, with 6 states and 2 actions. It starts in the first state.

    Examples:
        >>> print(f"{riverswim().gain:.5f}")
        0.06688

    References:
        A. L. Strehl and M. L. Littman, "An analysis of model-based interval estimation for Markov
        decision processes", Journal of Computer and System Sciences 74(8), 1309–1331, 2008.
    """
    p, r = np.zeros((2, 6, 2, 6))
    for state in range(6):
        p[state, 0, max(state - 1, 0)] = 1
    for state in range(1, 5):
        p[state, 1, state - 1 : state + 2] = 0.1, 0.6, 0.3
    p[0, 1, :2] = p[5, 1, 4:] = 0.7, 0.3
    r[0, 0, 0], r[5, 1, 5] = 5, 10_000
    return Tabular(p, r / r.max())


def sixarms() -> Tabular:
    """The benchmark SixArms, with a hub and six rooms that pay more the rarer the entry.

    From the hub, state 0, action i tries to enter room i + 1, with a chance that falls from 1 to
    0.01. Staying in a room pays from 50 to 6,000. Rewards are divided by 6,000. The numbers are not
    checked against the paper.

    Returns:
        The process, with 7 states and 6 actions. It starts in the hub.

    Examples:
        >>> print(f"{sixarms().gain:.5f}")
        1.00000

    References:
        A. L. Strehl and M. L. Littman, "An analysis of model-based interval estimation for Markov
        decision processes", Journal of Computer and System Sciences 74(8), 1309–1331, 2008.
    """
    p, r = np.zeros((7, 6, 7)), np.zeros((7, 6))
    rooms = [(1, 50), (0.15, 133), (0.10, 300), (0.05, 800), (0.03, 1660), (0.01, 6000)]
    for action, (chance, pay) in enumerate(rooms):
        room = action + 1
        staying = [0, 1, 2, 3, 5] if room == 1 else [action]
        p[0, action, room], p[room, staying, room], r[room, staying] = chance, 1, pay
    p[:, :, 0] = 1 - p.sum(axis=-1)
    return Tabular(p, r / r.max())
