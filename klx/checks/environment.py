"""One check that an environment keeps the contracts of the engines."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._numerics import tolerant
from klx._random import key_of
from klx.arms.base import arms_of_run
from klx.checks.promises import check_law, expect
from klx.engines.block import environment_of_run
from klx.engines.problem import check_arms
from klx.environments import Account, Environment, Feedback
from klx.environments.base import blank_arm, laws_in
from klx.environments.late import require_batches_kept
from klx.environments.streams import Streams

_RUNS, _LONGEST = 32, 10_000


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
    expect(
        jax.tree.all(jax.tree.map(np.array_equal, first, second)),
        "the same keys gave another run: draw only from streams, and keep all else in the world",
    )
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
            _check_shapes(world, after, feedback)
            require_batches_kept(own, feedback)
            return after, (chosen, feedback._broadcast(), own.account(after))

        world = own.reset(streams)
        rounds = jax.lax.scan(one_round, world, jnp.arange(horizon, dtype=jnp.int32))[1]
        chosen, feedback, accounts = rounds
        return chosen, feedback, own.account(world), accounts

    return jax.device_get(jax.jit(jax.vmap(one_run))(jnp.arange(_RUNS)))


def _check_shapes(world: object, after: object, feedback: Feedback) -> None:
    forms = [
        jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", w)
        for w in (world, after)
    ]
    is_same = jax.tree.flatten(forms[0]) == jax.tree.flatten(forms[1])
    expect(is_same, f"step changed the world from {forms[0]} to {forms[1]}")
    expect(isinstance(feedback, Feedback), "step must return the world, and then a Feedback")
    shapes = {jnp.shape(field) for field in feedback} - {()}
    expect(
        len(shapes) <= 1 and all(len(x) == 1 and x[0] % feedback.rounds == 0 for x in shapes),
        "a feedback's fields must be single numbers, or vectors of one length",
    )
    expect(
        jnp.issubdtype(jnp.result_type(feedback.arm), jnp.integer),
        "a feedback's arm must be an integer",
    )


def _check_feedback(environment: Environment, feedback: Feedback) -> None:
    arms, rewards = feedback.arm[feedback.arrived], feedback.reward[feedback.arrived]
    expect(
        ((arms >= 0) & (arms < len(environment))).all(),
        "a feedback names an arm that does not exist",
    )
    expect(np.isfinite(rewards).all(), "a reward that arrived is not finite")
    low, high = np.asarray(environment.support, jnp.result_type(float))
    expect(
        ((rewards >= low) & (rewards <= high)).all(),
        f"a reward is outside support, which is [{low:g}, {high:g}]",
    )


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
    expect(
        (steps <= gap + rounding).all(),
        f"a round adds more to the regret than largest_gap, which is {gap:g}",
    )
