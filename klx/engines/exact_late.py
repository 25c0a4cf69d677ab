"""The law of a run's state on two Bernoulli arms whose rewards come late.

A state is a column: each arm's rewards seen, its successes, and its rewards that are on their way.
A reward is drawn only as it arrives. With a delay, the last row has a bit for each of the pulls on
their way, which says whose it is.
"""

from collections.abc import Callable

import numpy as np

from klx._errors import InputError
from klx.environments import Batched, Delayed

MOST_STATES, _LONGEST_DELAY = 2_000_000, 20
_SEEN, _WINS, _WAITING, _QUEUE = 0, 2, 4, 6


def carry_late_law(
    chance_of_second: Callable[[np.ndarray], np.ndarray], late: Batched | Delayed, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean pulls after each number of rounds, and the law of the second arm's at the end.

    `chance_of_second` is given the rewards seen, the successes and the pulls, (3, 2, states).
    """
    if isinstance(late, Delayed) and late.delay > _LONGEST_DELAY:
        raise InputError(f"exact serves a delay of up to {_LONGEST_DELAY}: use klx.simulate")
    states, mass = np.zeros((7, 1), np.int64), np.ones(1)
    mean_pulls, means = np.zeros((horizon + 1, 2)), np.asarray(late.arms.means, float)
    for t in range(horizon):
        second = chance_of_second(np.stack([states[:2], states[2:4], _pulls(states)]))
        arm = np.repeat([0, 1], len(mass))
        states, mass = np.tile(states, 2), np.concatenate([mass * (1 - second), mass * second])
        states[_WAITING + arm, np.arange(len(arm))] += 1
        if isinstance(late, Delayed):
            states[_QUEUE] = 2 * states[_QUEUE] + arm
            if t >= late.delay:
                oldest, states[_QUEUE] = np.divmod(states[_QUEUE], 2 ** int(late.delay))
                states, mass = _arrived(states, mass, oldest, means)
        states, mass = _merged(states, mass)
        while isinstance(late, Batched) and late._ends_after(t + 1) and states[4:6].any():
            states, mass = _merged(*_arrived(states, mass, states[_WAITING] == 0, means))
        mean_pulls[t + 1] = _pulls(states) @ mass
    return mean_pulls, np.bincount(_pulls(states)[1], mass, horizon + 1)


def _pulls(states: np.ndarray) -> np.ndarray:
    return states[:2] + states[4:6]


def _arrived(
    states: np.ndarray, mass: np.ndarray, arm: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The states after one reward of each one's arm has arrived."""
    arm, columns, lost = arm.astype(int), np.arange(len(mass)), states.copy()
    lost[_WAITING + arm, columns] -= 1
    lost[_SEEN + arm, columns] += 1
    won = lost.copy()
    won[_WINS + arm, columns] += 1
    return np.hstack([lost, won]), np.concatenate([mass * (1 - means[arm]), mass * means[arm]])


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
