"""Runs side by side, each with its own clock, alternating between surveys and leaps.

A survey solves the indices, chooses the leader as `simulate` would, and certifies it over a window.
Leaps then cross that window, and solve nothing. A run's draws are numbered by its own steps, so its
path does not depend on its neighbours, nor on how long it waits for them.
"""

from typing import Any, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from klx._checks import Floats
from klx._kernels.intervals import Interval
from klx._kernels.jaxprs import vmap_last
from klx._kernels.lanes import one_hot, settled
from klx._kernels.sampling import SPARE
from klx._numerics import Sum, select
from klx._random import random_words
from klx.arms.laws import Bernoulli, Law
from klx.engines.boxes import Box, certify_box
from klx.engines.certificate import Certificate, certificate, zeros_to_lose
from klx.engines.leaps.stretch import Stretch, leap_once, open_stretch, turn_back
from klx.engines.thinning.waits import Wait, drawn_arm, next_wait
from klx.environments.streams import Streams
from klx.exploration.calling import reads_data
from klx.exploration.intervals import range_of, why_unbounded
from klx.policies import Statistics
from klx.policies.base import AnyPolicy
from klx.policies.indexed import IndexPolicy
from klx.policies.optimistic import KLUCB
from klx.policies.posterior import Thompson, ThompsonState

# A window is sized so that the indices' drift across it takes this share of the lead.
_SHARE = 0.3
# From one survey to the next, a guess at that drift changes by at most this factor.
_ADAPTATION = 16
# How far below the leader's sum a box's floor lies: see `certify_box`.
_DEPTH = 1 / 32
# Then the host refills the lanes whose runs have ended, and sees any interrupt.
_SURVEYS_PER_CALL = 200
# A lead counts only beyond this share of the index, which is more than rounding can move it.
ROUNDING = 2.0**-46
TILT_LENGTHS = 2.0 ** np.arange(40)


class Course(NamedTuple):
    """What all runs share. `times` rises to the horizon, and is padded with later times."""

    # kl-UCB is certified by its floor, and any other index by boxes. Thompson sampling is thinned.
    policy: IndexPolicy | Thompson
    arms: Law
    times: Floats
    horizon: Array
    watched: Array | np.ndarray  # the arms whose first rewards are recorded


class Lanes(NamedTuple):
    """The runs in progress, on the last axis. Counts are floats, which are exact up to 2^53."""

    streams: Streams
    pulls: Array  # (arms, lanes), at the last survey
    totals: Array
    reach: Array  # (arms, lanes): the rounds in which a leader's lead would drift by 1
    arm: Array
    wait: Wait  # of Thompson sampling
    stretch: Stretch
    kept: Array  # how many of the times have been reached
    playing: Array | np.ndarray  # a run that stops before its last time has met a NaN
    # A stretch that opens before the leader has had so many pulls draws from these means.
    tilt_length: Array  # (lanes,), or (arms, lanes)
    tilted_means: Array  # (arms, lanes)
    # (watched arms, lengths, lanes): an arm's pulls and sum at the end of its first stretch that
    # reaches each of `TILT_LENGTHS`, or of its last stretch.
    first_pulls: Array
    first_totals: Array


class Records(NamedTuple):
    """What each lane's run has kept so far, in JAX arrays on the device or NumPy's on the host."""

    pulls: Any  # (lanes, times, arms)
    rewards: Any  # (lanes, times)


def restart(
    course: Course, lanes: Lanes | None, key: Array, runs: np.ndarray, length: Any, means: Any
) -> Lanes:
    """On the host, start these runs. A lane whose number is -1 is left as it is, or else empty."""
    nothing: Any = np.zeros((len(course.arms), len(runs)))
    zero: Any = np.zeros(len(runs), np.int32)
    firsts: Any = np.zeros((len(course.watched), len(TILT_LENGTHS), len(runs)))
    streams, stretch = _streams(key, np.maximum(runs, 0)), Stretch.empty(len(runs))
    counts = nothing, nothing, nothing + 1, zero, _first_waits(zero), stretch, zero
    new = Lanes(streams, *counts, runs >= 0, length, means, firsts, firsts)
    return jax.tree.map(lambda x, y: np.where(runs >= 0, x, y), new, lanes or new)


_streams, _first_waits = jax.jit(Streams.of_runs), jax.jit(Wait.ordinary)


def advance(course: Course, lanes: Lanes, records: Records) -> tuple[Lanes, Records]:
    """Play on for a few milliseconds, or until every run has ended."""

    def goes_on(carry: tuple[Array, Lanes, Records]) -> Array:
        return (carry[0] < _SURVEYS_PER_CALL) & carry[1].playing.any()

    def one_cycle(carry: tuple[Array, Lanes, Records]) -> tuple[Array, Lanes, Records]:
        lanes, records = _keep(course, *carry[1:])
        lanes = _survey(course, lanes)
        return carry[0] + 1, lanes._replace(stretch=_leap_for_a_while(course, lanes)), records

    return lax.while_loop(goes_on, one_cycle, (jnp.int32(0), lanes, records))[1:]


def survey_in_leaps(arms: int) -> float:
    """What a survey costs, in leaps."""
    return 2.0 + 1.5 * arms


def _keep(course: Course, lanes: Lanes, records: Records) -> tuple[Lanes, Records]:
    """Bring the counts up to date, record the runs that are at a kept time, and end the last."""
    led = one_hot(lanes.arm, len(course.arms))
    pulls = jnp.where(led, lanes.stretch.pulls, lanes.pulls)
    totals = jnp.where(led, lanes.stretch.total, lanes.totals)
    t = pulls.sum(axis=0)
    # Every lane writes, but only a run that has reached the time moves on from that place.
    place = jnp.arange(len(t)), lanes.kept
    records = Records(
        records.pulls.at[place].set(pulls.T), records.rewards.at[place].set(totals.sum(axis=0))
    )
    kept = lanes.kept + (t == course.times[lanes.kept])
    playing = lanes.playing & (t < course.horizon)
    is_short = lanes.stretch.over & (lanes.first_pulls < TILT_LENGTHS[:, None])
    return lanes._replace(
        pulls=pulls,
        totals=totals,
        kept=kept,
        playing=playing,
        first_pulls=jnp.where(is_short, pulls[course.watched, None], lanes.first_pulls),
        first_totals=jnp.where(is_short, totals[course.watched, None], lanes.first_totals),
    ), records


def _survey(course: Course, lanes: Lanes) -> Lanes:
    """Give a new stretch to each run that has ended its last one."""
    pulls, totals, steps = lanes.pulls, lanes.totals, lanes.stretch.steps
    keys = jax.vmap(Streams.for_round)(lanes.streams, steps)
    if isinstance(policy := course.policy, Thompson):
        thin = jax.vmap(_thin, (None, -1, -1, -1, -1))
        arm, window, wait = jax.tree.map(settled, thin(policy, pulls, totals, keys, lanes.wait))
    else:
        choose = jax.vmap(_choose, (None, -1, -1, -1, None))
        arm, wait = settled(choose(policy, pulls, totals, keys, course.horizon)), lanes.wait
        window = _choose_window(policy, course, lanes, arm)
    leads = one_hot(arm, len(pulls))
    n, total = pick_own(pulls, leads), pick_own(totals, leads)

    length = jnp.where(window.floor < jnp.inf, window.length + 1, 1)
    end = n + jnp.minimum(length, course.times[lanes.kept] - pulls.sum(axis=0))
    mean = pick_own(course.arms.means[:, None], leads)
    is_tilted = n < pick_own(lanes.tilt_length, leads)
    tilted = jnp.where(is_tilted, pick_own(lanes.tilted_means, leads), mean)
    stretch = open_stretch(
        course.arms, mean, tilted, n, total, window.floor, end, window.reserve, steps + 1
    )

    due = lanes.playing & lanes.stretch.over
    goes = due & (arm >= 0)
    return lanes._replace(
        reach=jnp.where(leads & goes[None], window.reach, lanes.reach),
        arm=jnp.where(goes, arm, lanes.arm),
        wait=select(goes, wait, lanes.wait),
        stretch=select(goes, stretch, lanes.stretch),
        playing=lanes.playing & (goes | ~due),
    )


def _choose(policy: IndexPolicy, pulls: Array, totals: Array, key: Array, horizon: Array) -> Array:
    """The policy's own choice in one run."""
    return policy.select(statistics_of(pulls, totals, horizon), key)


def statistics_of(pulls: Array, totals: Array, horizon: Array) -> Statistics:
    """One run's statistics. Their variance is right only for Bernoulli arms."""
    sums = Sum(totals, jnp.zeros_like(totals))
    return Statistics(pulls.sum(), horizon, pulls, sums, sums.error, sums)


def has_floor(policy: AnyPolicy) -> TypeGuard[KLUCB]:
    """Say whether the policy is kl-UCB itself, with a g and a family that `certify` serves."""
    if type(policy) is not KLUCB or reads_data(policy.g):
        return False
    is_shared = not any(map(np.ndim, jax.tree.leaves(policy.family)))
    return policy.family.sublinear_upper and is_shared and not why_unbounded(policy.g)


def box_for(
    policy: IndexPolicy, arms: Law, state: Statistics, arm: Array, reach: Array, longest: Array
) -> Box:
    """Certify one run's leader by a box. No reward is below 0, or ever near 1e30."""
    rewards = Interval(jnp.zeros(()), jnp.asarray(1.0 if isinstance(arms, Bernoulli) else 1e30))
    return certify_box(policy, state, arm, rewards, reach, longest, _DEPTH)


class _Window(NamedTuple):
    length: Array
    floor: Array
    reserve: Array
    reach: Array


def _thin(
    policy: Thompson, pulls: Array, totals: Array, key: Array, wait: Wait
) -> tuple[Array, _Window, Wait]:
    """Thompson sampling's choice in one run. Its window is the rest of a wait, to the challenge."""
    t, seed = pulls.sum(), random_words(key, SPARE + 1)
    state = ThompsonState(statistics_of(pulls, totals, t), seed)
    wait = select(wait.holds(t, pulls, totals), wait, next_wait(policy, state))
    draws, zero = wait.draws_at(t), jnp.zeros(())
    window = _Window(wait.end - t - 2, jnp.where(draws, jnp.inf, wait.floor), zero, zero)
    return jnp.where(draws, drawn_arm(policy, state, wait, key), wait.leader), window, wait


def _choose_window(policy: IndexPolicy, course: Course, lanes: Lanes, arm: Array) -> _Window:
    """Guess a good window, and certify it. A bad guess costs time, but cannot change the law."""
    n, reach = (pick_own(x, one_hot(arm, len(x))) for x in (lanes.pulls, lanes.reach))
    longest = jnp.minimum(jnp.maximum(n, 1), course.horizon - lanes.pulls.sum(axis=0) - 1)
    if not has_floor(policy):

        def of_run(pulls: Array, totals: Array, *run: Array) -> Box:
            return box_for(policy, course.arms, statistics_of(pulls, totals, course.horizon), *run)

        box = vmap_last(of_run, *[-1] * 5)(
            lanes.pulls, lanes.totals, jnp.maximum(arm, 0), reach, longest
        )
        floor = settled(jnp.where(lanes.pulls.min(0) > 0, jnp.maximum(box.floor, 0), jnp.inf))
        zeros = zeros_to_lose(n, pick_own(lanes.totals, one_hot(arm, len(lanes.pulls))), floor)
        reserve = jnp.where(floor > 0, jnp.fmax(jnp.floor(zeros / 8), 0), 0)
        return _Window(box.window, floor, reserve, box.reach)

    # The present lead is that over a window of 0. A loop of two turns compiles the solver once.
    def look(_: Array, looks: tuple[Array, ...]) -> tuple[Array, ...]:
        length, earlier_lead = looks[0], looks[-1]
        floor, lead = certify(policy, lanes.pulls, lanes.totals, arm, length, course.horizon)
        wanted = jnp.floor(jnp.fmax(_SHARE * lead * reach, 1))
        return jnp.minimum(wanted, longest), length, floor, earlier_lead, lead

    _, length, floor, lead, last_lead = lax.fori_loop(0, 2, look, (jnp.zeros_like(n),) * 5)
    drift, zeros = jnp.maximum(lead - last_lead, 0), jnp.maximum(last_lead, 0) * n
    # Drift may level off, as with sin(t). So a window is never kept shorter than a few leaps.
    seen = jnp.fmax(length / drift, 4 * zeros / (_SHARE * lead))
    reach = jnp.fmin(jnp.fmax(seen, reach / _ADAPTATION), reach * _ADAPTATION)
    # Nearer the floor than this, a shorter window would give much longer leaps.
    reserve = jnp.fmax(jnp.floor(jnp.minimum(drift * n, zeros) / 2), 0)
    return _Window(length, floor, reserve, jnp.clip(reach, 1, 1e30))


def _leap_for_a_while(course: Course, lanes: Lanes) -> Stretch:
    """Leap until the lanes that have stopped have waited for as long as a survey takes."""
    patience = survey_in_leaps(len(course.arms)) * lanes.playing.sum()

    def one_leap(carry: tuple[Array, Stretch]) -> tuple[Array, Stretch]:
        stretch = leap_once(course.arms, lanes.streams, carry[1])
        return carry[0] + (lanes.playing & ~stretch.moving).sum(), stretch

    def goes_on(carry: tuple[Array, Stretch]) -> Array:
        return (carry[0] < patience) & carry[1].moving.any()

    stretch = turn_back(course.arms, lanes.streams, lanes.stretch)
    return lax.while_loop(goes_on, one_leap, (jnp.zeros((), int), stretch))[1]


def certify(
    policy: KLUCB, pulls: Array, totals: Array, arm: Array, window: Array, horizon: Array
) -> Certificate:
    """Certify the arm for the present choice and the `window` choices after it."""
    t, leads = pulls.sum(axis=0), one_hot(arm, len(pulls))
    most = jnp.where(leads, pulls + window, pulls)
    box = Interval(t, t + window), Interval(pulls, most)
    g = vmap_last(lambda t, n: range_of(policy.g, t, n, horizon, len(pulls)), -1, -1)(*box)
    means = totals / pulls
    bounds = settled(policy.family.upper(means, jnp.where(leads, g.low, g.high) / most))
    rival = jnp.where(leads, 0, bounds).max(axis=0)
    return certificate(pick_own(means, leads), pick_own(bounds, leads), rival, ROUNDING)


def pick_own(values: Array, leads: Array) -> Array:
    """The leader's entry in each run."""
    return jnp.where(leads, values, 0).sum(axis=0)
