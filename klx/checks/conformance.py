"""Checks that a user's policy, g, family, arms or environment keeps the engines' contracts."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx import families
from klx._capabilities import offered
from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._numerics import tolerant
from klx._random import call_with_key, key_of
from klx.arms import Arms, Bernoulli
from klx.arms.base import arms_of_run, require_arms
from klx.arms.laws import law_of
from klx.engines.block import environment_of_run
from klx.engines.problem import check_arms
from klx.engines.rounds import simulate
from klx.environments import Account, Environment, Feedback
from klx.environments.base import blank_arm, laws_in
from klx.environments.late import require_batches_kept
from klx.environments.streams import Streams
from klx.exploration.calling import Exploration, evaluate
from klx.families import Family
from klx.families.series import has_series
from klx.policies.base import AnyPolicy, Policy, sized, suited, unwrapped
from klx.policies.optimistic import kl_index_of

_HORIZON, _LONGEST = 30, 10_000
_RUNS, _REPLAYED, _DRAWS = 32, 8, 4096


def check_policy(policy: AnyPolicy, arms: Arms | None = None, *, fair_ties: bool = True) -> None:
    """Check that a policy keeps the contracts on which the engines rest.

    The state must keep its shapes and dtypes, and `select` must give an arm. Calling the three
    methods by hand must give the pulls of `simulate`, which shows that they are pure and that any
    fast path is right. The policy's family, if it has one, must have bounds that invert its kl. The
    capabilities that are declared are tested too, except `conjugate_prior`, `uniform_means` and
    `wraps`.

    Args:
        policy: The policy to check.
        arms: The arms on which it is played: three Bernoulli ones unless given.
        fair_ties: Whether arms with the same history must be chosen equally often.

    Raises:
        AssertionError: If a check fails. The message says which.

    Examples:
        >>> import klx
        >>> check_policy(klx.policies.kl_ucb(lambda t, n: jnp.sqrt(t / n)))
    """
    arms = require_arms(Bernoulli([0.6, 0.5, 0.2]) if arms is None else arms)
    policy, key = suited(sized(policy, arms, _HORIZON), arms), key_of(0)
    _check_shapes(policy, len(arms), key)
    own, index = arms_of_run(arms, key), kl_index_of(policy)
    # With no kl index, a policy may still keep a g and a family in fields of those names.
    parts = vars(index or unwrapped(policy))
    check_law(own, key)
    check_g(parts.get("g"), len(arms), _HORIZON)
    if isinstance(family := parts.get("family"), Family):
        low, high = (index and index.unit) or (0, 1)
        check_family(family, (np.asarray(own.means) - low) / (high - low))
    pulls = np.asarray(simulate(policy, arms, key, _HORIZON, _RUNS, at=[]).pulls)
    by_hand = _ByHand(policy, arms, key)
    # Two compiled programs may round one near-tie differently.
    differing = sum((by_hand.pulls(run) != pulls[run, -1]).any() for run in range(_REPLAYED))
    expect(differing <= 1, "calling init, select and update by hand does not repeat simulate")
    state, count = by_hand.start(0), len(arms)
    for arm in range(count):
        state = by_hand.update(state, np.int32(arm), by_hand.reward(0, 0, 0))
    if fair_ties:
        advice = "arms with the same history were chosen {} times: use klx.policies.fair_argmax"
        by_hand.check_choices(state, np.full(count, 1 / count), advice)
    if chances := offered(policy, "choice_chances"):
        for pull in range(3 * count):
            state = by_hand.update(state, np.int32(pull % count), by_hand.reward(0, 0, pull))
        advice = "the arms were chosen {} times, which is not what choice_chances gives"
        by_hand.check_choices(state, np.asarray(chances(state)), advice)


class _ByHand:
    """A policy's methods, called one at a time with the keys and the rewards of `simulate`."""

    def __init__(self, policy: Policy, arms: Arms, key: Array) -> None:
        def start(run: int) -> object:
            state = policy.init(len(arms), _HORIZON)
            return call_with_key(policy.seeded, state, Streams.of(key, run).for_policy())

        def select(state: object, run: int, t: int) -> tuple[Array, tuple[Array, object]]:
            given = state, Streams.of(key, run).for_round(t)
            arm = call_with_key(policy.select, *given)
            return arm, call_with_key(policy.select_with_state, *given)

        def reward(run: int, arm: int, earlier_pulls: int) -> Array:
            streams = Streams.of(key, run)
            return streams.reward(arms_of_run(arms, streams.for_instance()), arm, earlier_pulls)

        self.start, self.select, self.reward = jax.jit(start), jax.jit(select), jax.jit(reward)
        self.update, self.arms = jax.jit(policy.update), len(arms)

    def pulls(self, run: int) -> np.ndarray:
        state, pulls = self.start(run), np.zeros(self.arms, int)
        for t in range(_HORIZON):
            chosen, (again, state) = self.select(state, run, t)
            expect((arm := int(chosen)) == again, "select and select_with_state chose differently")
            expect(0 <= arm < self.arms, f"select returned {arm}, which is not an arm")
            state = self.update(state, np.int32(arm), self.reward(run, arm, int(pulls[arm])))
            pulls[arm] += 1
        return pulls

    def check_choices(self, state: object, chances: np.ndarray, complaint: str) -> None:
        draws = 300 * self.arms
        chosen = [int(self.select(state, run, 0)[0]) for run in range(draws)]
        counts = np.bincount(chosen, minlength=self.arms)
        allowed = 5 * np.sqrt(draws * abs(chances * (1 - chances))) + 0.5
        expect((abs(counts - draws * chances) <= allowed).all(), complaint.format(counts))


def _check_shapes(policy: AnyPolicy, arms: int, key: Array) -> None:
    state = jax.eval_shape(lambda horizon: policy.init(arms, horizon), _HORIZON)
    arm = jax.eval_shape(lambda state: call_with_key(policy.select, state, key), state)
    is_arm = isinstance(arm, jax.ShapeDtypeStruct) and not arm.shape and arm.dtype.kind in "iu"
    expect(is_arm, f"select must return one integer, not {arm}")
    after = jax.eval_shape(lambda *given: policy.update(*given), state, np.int32(0), np.float64(0))
    complaint = f"update changed the state from {state} to {after}"
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after, custom_message=complaint)


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def check_family(family: Family, means: np.ndarray) -> None:
    """The bounds invert the kl, and what the family offers is true near these means."""
    low, high = family.mean_range
    inside, radius = (low < means) & (means < high), 0.01
    at_mean, lower, upper, *divergences = map(np.asarray, _probe(family, means, radius))
    expect((abs(at_mean) <= 1e-6)[inside].all(), "the family's kl(p, p) is not 0")
    expect(((lower < means) & (means < upper))[inside].all(), "the bounds do not surround the mean")
    for bound, kl in zip((lower, upper), divergences, strict=True):
        clear = inside & (bound - low > 1e-4) & (high - bound > 1e-4)
        expect(np.allclose(kl[clear], radius, rtol=0.01), "kl(mean, bound) is not the radius")
    if family.two_outcomes:
        bernoulli = families.Bernoulli().kl(means, upper)
        expect(np.allclose(bernoulli, divergences[1], 1e-3), "two_outcomes: kl is not Bernoulli's")
    if (most := family.variance_bound) is not None:
        variances = family.variance_at(means)
        expect(not (variances > 1.001 * most).any(), "variance_bound is below a variance")
    if not any(map(np.ndim, jax.tree.leaves(family))) and inside.any():
        _check_shapes_of_bounds(family, np.linspace(means[inside].min(), upper[inside].max(), 9))


@jax.jit
def _probe(family: Family, means: Array, radius: Array) -> tuple[Array, ...]:
    lower, upper = family.lower(means, radius), family.upper(means, radius)
    return family.kl(means, means), lower, upper, family.kl(means, lower), family.kl(means, upper)


def _check_shapes_of_bounds(family: Family, means: np.ndarray) -> None:
    mean, n, g = map(jnp.asarray, np.meshgrid(means, [3.0, 40.0], [0.5, 4.0], indexing="ij"))
    upper = np.asarray(jax.jit(lambda: family.upper(mean, g / n))())
    if family.sublinear_upper:
        ratios = (upper / np.asarray(mean))[means > 0]
        expect((ratios[1:] <= 1.0001 * ratios[:-1]).all(), "sublinear_upper: upper / mean rises")
    if family.shifted_upper:
        widths = upper - np.asarray(mean)
        is_level = np.allclose(widths, widths[:1], 1e-4, 1e-6 * abs(upper).max())
        expect(is_level, "shifted_upper: upper - mean changes with the mean")
    if has_series(family) and (score_series := family.score_series):
        series = jax.jit(lambda g: jnp.stack(score_series(mean * n, n, g, 2)))
        terms, moved = np.asarray(series(g)), np.asarray(series(1.1 * g))[0]
        higher = np.subtract.outer(upper, upper) > 1e-4 * np.ptp(upper)
        in_order = np.greater.outer(terms[0], terms[0])[higher].all()
        expect(in_order, "score_series: the score does not rise with the upper bound")
        miss = abs(np.polyval(terms[::-1], 0.1) - moved)
        is_close = miss <= 0.002 * abs(moved - terms[0]) + 1e-6 * abs(moved)
        expect(is_close.all(), "score_series: the terms are not the score's Taylor series")
        if upper_at := family.upper_at_score:
            is_bound = np.allclose(jax.jit(lambda: upper_at(jnp.asarray(terms[0])))(), upper, 1e-4)
            expect(is_bound, "upper_at_score: it is not the upper bound")
            # The coefficient of h is g times the slope in g.
            growth = np.asarray(series(4 * g))[1][terms[1] > 0] / terms[1][terms[1] > 0]
            is_gentle = ((growth > 1.999) & (growth < 4.001)).all()
            expect(is_gentle, "upper_at_score: the score is not concave, or bends more than a root")


def check_g(g: Exploration | None, arms: int, horizon: int) -> None:
    """Any `value_range` holds g, over short and long ranges."""
    if value_range := offered(g, "value_range"):
        t, n = np.meshgrid(np.arange(arms, horizon, dtype=float), np.arange(1.0, horizon))
        for size in (0, 1, 5):
            low, high = value_range((t, t + size), (n, n + size), float(horizon), float(arms))
            for later, more in np.ndindex(size + 1, size + 1):
                value = _values(g, t + later, n + more, horizon, arms)
                outside = (value < low - 1e-5 * abs(low)) | (value > high + 1e-5 * abs(high))
                expect(not outside.any(), "value_range does not hold the values of g")


@jax.jit
def _values(g: Exploration, t: np.ndarray, n: np.ndarray, horizon: int, arms: int) -> Array:
    return jnp.vectorize(lambda t, n: evaluate(g, t, n, horizon, arms))(t, n)


def check_law(arms: Arms, key: Array) -> None:
    """Rewards have the means that the arms state, and the variances of any `reward_law`."""
    means, draws = np.asarray(arms.means, float), np.asarray(_draws(arms, key), float)
    samples = [draws - means[:, None]]
    if (law := law_of(arms)) is not None:
        samples.append(samples[0] ** 2 - np.asarray(law.variances, float)[:, None])
    # A value that is too rare to have been drawn may move a mean by about this much.
    reach = np.nan_to_num(np.ptp(arms.support), posinf=1 + abs(means).max())
    for power, (sample, name) in enumerate(zip(samples, ("means", "reward_law"), strict=False), 1):
        mean, stderr = Estimate.of(sample, axis=1)
        allowed = 6 * stderr + 16 * reach**power / _DRAWS
        expect((abs(mean) <= allowed).all(), f"the rewards do not fit the arms' {name}")


@jax.jit
def _draws(arms: Arms, key: Array) -> Array:
    draw = functools.partial(Streams.of(key, 0).reward, arms)
    return jnp.vectorize(draw)(jnp.arange(len(arms))[:, None], jnp.arange(_DRAWS)[None])


def check_environment(environment: Environment, horizon: int = 200) -> None:
    """Check that an environment keeps the contracts on which the engines rest.

    It is played with arms chosen at random. The world must keep its shapes and dtypes, and the same
    keys must give the same run. A feedback must name arms that exist, with rewards inside
    `support`, and must pass on any batches. The account must start at 0 and count the pulls that
    were made, and each round must add from 0 to `largest_gap` to the regret.

    Args:
        environment: The environment to check.
        horizon: The number of rounds for which it is played, at most 10,000.

    Raises:
        AssertionError: If a check fails. The message says which.

    Examples:
        >>> import klx
        >>> check_environment(klx.environments.Delayed(klx.arms.Bernoulli([0.9, 0.6]), 3))
    """
    if not isinstance(environment, Environment):
        raise InputError(f"this is no klx.environments.Environment: {quote(environment)}")
    horizon = whole_number(horizon, "the horizon of a check", 1, _LONGEST)
    try:
        check_arms(environment, horizon)
        # Each call traces the methods afresh, which shows a draw that does not come from the keys.
        first, second = (_play(environment, horizon) for _ in range(2))
    except InputError as error:
        raise AssertionError(str(error)) from None
    chosen, feedback, before, accounts = first
    _check_feedback(environment, feedback)
    _check_accounts(environment, chosen, before, accounts)
    is_repeated = jax.tree.all(jax.tree.map(np.array_equal, first, second))
    expect(is_repeated, "the same keys gave another run: draw only from streams")
    check_law(arms_of_run(laws_in(environment)[0], key_of(0)), key_of(0))


def _play(environment: Environment, horizon: int) -> tuple[Array, Feedback, Account, Account]:
    """Return the choices, the feedback, the first account and the later ones, with runs first."""

    @tolerant
    def one_run(run: Array) -> tuple[Array, Feedback, Account, Account]:
        streams = dataclasses.replace(Streams.of(key_of(0), run), t=jnp.int32(0))
        timed = jax.tree.map(jnp.asarray, environment.until(horizon))
        own = environment_of_run(timed, streams)

        def one_round(world: object, t: Array) -> tuple[object, tuple[Array, Feedback, Account]]:
            chosen = jax.random.permutation(streams.for_round(t), len(own))[: own.width]
            arm = jnp.int32(chosen).reshape(blank_arm(own).shape)
            after, feedback = own.step(world, arm, dataclasses.replace(streams, t=t))
            _check_step(world, after, feedback)
            require_batches_kept(own, feedback)
            return after, (chosen, feedback._broadcast(), own.account(after))

        world = own.reset(streams)
        rounds = jax.lax.scan(one_round, world, jnp.arange(horizon, dtype=jnp.int32))[1]
        chosen, feedback, accounts = rounds
        return chosen, feedback, own.account(world), accounts

    return jax.device_get(jax.jit(jax.vmap(one_run))(jnp.arange(_RUNS)))


def _check_step(world: object, after: object, feedback: Feedback) -> None:
    complaint = (
        "step changed the world's shapes or dtypes; if it keeps a feedback, let reset begin with "
        "self.no_feedback(streams)"
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(
        *jax.tree.map(jnp.asarray, (world, after)), custom_message=complaint
    )
    expect(isinstance(feedback, Feedback), "step must return the world, and then a Feedback")
    shapes = {jnp.shape(field) for field in feedback} - {()}
    is_flat = len(shapes) <= 1 and all(len(x) == 1 and x[0] % feedback.rounds == 0 for x in shapes)
    expect(is_flat, "a feedback's fields must be single numbers, or vectors of one length")
    expect(jnp.result_type(feedback.arm).kind in "iu", "a feedback's arm must be an integer")


def _check_feedback(environment: Environment, feedback: Feedback) -> None:
    arms, rewards = feedback.arm[feedback.arrived], feedback.reward[feedback.arrived]
    expect(np.isin(arms, range(len(environment))).all(), "a feedback's arm does not exist")
    expect(np.isfinite(rewards).all(), "a reward that arrived is not finite")
    low, high = np.asarray(environment.support, jnp.result_type(float))
    expect((rewards.clip(low, high) == rewards).all(), "a reward is outside support")


def _check_accounts(
    environment: Environment, chosen: Array, before: Account, accounts: Account
) -> None:
    expect(isinstance(before, Account), "account must return an Account")
    shapes, arms = [np.shape(field)[1:] for field in before], len(environment)
    expect(shapes == [(arms,), (), ()], "an account has pulls for each arm, and two single regrets")
    expect(not any(map(np.any, before)), "the account must be 0 before the first round")
    added = np.diff(accounts.pulls, axis=1, prepend=0)
    own = np.take_along_axis(added, np.asarray(chosen), 2)
    is_counted = np.isin(own, (0, 1)).all() and own.any(2).all() and abs(added).sum() == own.sum()
    expect(is_counted, "the account's pulls are not those that were made")
    expect(np.isfinite(accounts[1:]).all(), "a regret is not finite")
    steps, gap = np.diff(accounts.regret, axis=1, prepend=0), environment.largest_gap
    rounding = 1e-5 * (gap + abs(accounts.regret))
    expect((steps >= -rounding).all(), "the regret falls in some round")
    expect((steps <= gap + rounding).all(), f"a round costs over largest_gap, which is {gap:g}")
