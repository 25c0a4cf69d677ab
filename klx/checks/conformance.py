"""One check that a policy, with its g and its family, keeps the contracts of the engines."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np

from klx._capabilities import offered
from klx._random import call_with_key, key_of
from klx.arms import Arms, Bernoulli
from klx.arms.base import arms_of_run, require_arms
from klx.checks.promises import check_family, check_g, check_law, expect
from klx.engines.rounds import simulate
from klx.environments.streams import Streams
from klx.families import Family
from klx.policies.base import AnyPolicy, Policy, suited, unwrapped
from klx.policies.optimistic import kl_index_of

_HORIZON = 30
_RUNS = 64
_REPLAYED = 8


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
    policy, key = suited(policy, arms), key_of(0)
    _check_shapes(policy, len(arms), key)
    own, index = arms_of_run(arms, key), kl_index_of(policy)
    # With no kl index, a policy may still keep a g and a family in fields of those names.
    parts = vars(index or unwrapped(policy))
    check_law(own, key)
    check_g(parts.get("g"), len(arms), _HORIZON)
    if isinstance(family := parts.get("family"), Family):
        low, high = (index and index.unit) or (0, 1)
        check_family(family, (np.asarray(own.means) - low) / (high - low))
    pulls = simulate(policy, arms, key, _HORIZON, _RUNS, at=[]).pulls
    select = jax.jit(functools.partial(call_with_key, policy.select))
    update = jax.jit(policy.update)
    by_hand = [_by_hand(policy, select, update, arms, key, run) for run in range(_REPLAYED)]
    # Two compiled programs may round one near-tie differently.
    differing = (np.array(by_hand) != np.asarray(pulls)[:_REPLAYED, -1]).any(axis=1).sum()
    expect(differing <= 1, "calling init, select and update by hand does not repeat simulate")
    state = _first_state(policy, arms, key, 0)
    for arm in range(len(arms)):
        state = update(state, np.int32(arm), _in_run(_reward, key, 0, arms, 0, 0))
    if fair_ties:
        advice = "arms with the same history were chosen {} times: use klx.policies.fair_argmax"
        _check_choices(select, state, np.full(len(arms), 1 / len(arms)), key, advice)
    if chances := offered(policy, "choice_chances"):
        for arm in range(3 * len(arms)):
            state = update(state, np.int32(arm % len(arms)), _in_run(_reward, key, 0, arms, 0, arm))
        advice = "the arms were chosen {} times, which is not what choice_chances gives"
        _check_choices(select, state, np.asarray(chances(state)), key, advice)


def _check_shapes(policy: AnyPolicy, arms: int, key: jax.Array) -> None:
    state = jax.eval_shape(lambda horizon: policy.init(arms, horizon), _HORIZON)
    arm = jax.eval_shape(lambda state: call_with_key(policy.select, state, key), state)
    is_arm = (
        isinstance(arm, jax.ShapeDtypeStruct)
        and not arm.shape
        and jnp.issubdtype(arm.dtype, jnp.integer)
    )
    expect(is_arm, f"select must return one integer, not {arm}")
    after = jax.eval_shape(lambda *given: policy.update(*given), state, np.int32(0), np.float64(0))
    complaint = f"update changed the state from {state} to {after}"
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after, custom_message=complaint)


@functools.partial(jax.jit, static_argnums=0)
def _in_run(
    method: Callable[..., jax.Array], key: jax.Array, run: int, *arguments: object
) -> jax.Array:
    return method(Streams.of(key, run), *arguments)


def _reward(streams: Streams, arms: Arms, arm: int, earlier_pulls: int) -> jax.Array:
    return streams.reward(arms_of_run(arms, streams.for_instance()), arm, earlier_pulls)


def _first_state(policy: Policy, arms: Arms, key: jax.Array, run: int) -> object:
    state = policy.init(len(arms), _HORIZON)
    return call_with_key(policy.seeded, state, _in_run(Streams.for_policy, key, run))


def _by_hand(
    policy: Policy,
    select: Callable[..., jax.Array],
    update: Callable[..., object],
    arms: Arms,
    key: jax.Array,
    run: int,
) -> list[int]:
    state = _first_state(policy, arms, key, run)
    pulls = [0] * len(arms)
    for t in range(_HORIZON):
        arm = int(select(state, _in_run(Streams.for_round, key, run, t)))
        expect(0 <= arm < len(arms), f"select returned {arm}, which is not an arm")
        state = update(state, np.int32(arm), _in_run(_reward, key, run, arms, arm, pulls[arm]))
        pulls[arm] += 1
    return pulls


def _check_choices(
    select: Callable[..., jax.Array],
    state: object,
    chances: np.ndarray,
    key: jax.Array,
    complaint: str,
) -> None:
    draws = 300 * len(chances)
    chosen = [int(select(state, _in_run(Streams.for_round, key, run, 0))) for run in range(draws)]
    counts = np.bincount(chosen, minlength=len(chances))
    spreads = np.sqrt(draws * abs(chances * (1 - chances)))
    expect((abs(counts - draws * chances) <= 5 * spreads + 0.5).all(), complaint.format(counts))
