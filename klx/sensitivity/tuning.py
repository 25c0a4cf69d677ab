"""Fit a policy's numbers to an instance, a prior, or the worst of a set, with optax."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import compiler_options, in_float64, require_host, strongly_typed
from klx._runtime.driver import Progress
from klx.arms import Arms
from klx.engines.problem import MAX_RUNS, Problem, make_problem
from klx.environments import Environment
from klx.exploration.calling import Exploration
from klx.policies.base import AnyPolicy
from klx.sensitivity import splits
from klx.sensitivity.gradient import check_method, unchecked_regret
from klx.sensitivity.paired import refuse_failure, secants
from klx.sensitivity.parameters import (
    SCALE,
    Parameters,
    Settings,
    find_g,
    policy_of,
    role_in,
    secant_ends,
)
from klx.sensitivity.worst import WorstCase, instances_like, search_key, worst_case
from klx.unlucky.mean import weighted_runs

if TYPE_CHECKING:
    import optax

MAX_STEPS, MAX_INSTANCES = 10**6, 1000
# An instance whose regret is this share below the largest has 1/e of its weight.
_SOFTNESS = 0.03
_FEW_CONSTANTS = 16
# Tuning suffers more from noise than from bias, so its twins may be level less often.
_LEVEL = 0.9
# A secant keeps at least this share of its first width, so that a number near 0 has a slope.
_LEAST_WIDTH = 0.1
# A number that ends below this share of its first size is tried beyond 0, on so many runs.
_NEAR_ZERO, _TRIAL_RUNS = 0.02, 16_384
# The tuned numbers, and the largest regret that each step saw.
_Outcome = tuple[Array, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What `tune` found. Regrets are from runs that tuning did not use.

    Attributes:
        policy, g: the tuned policy, and its exploration function or typed index, if it has one.
        regret, stderr: of the tuned policy; for a set of instances, on the worst of them.
        initial_regret, initial_stderr: the same before tuning.
        by_instance: the tuned policy's (mean, stderr) on each instance.
        worst: `worst_case` of the tuned policy; None if it was not sought, or the arms' means
            cannot be varied.
        method: how the slopes were taken.
        history: (steps,), the regret that each step saw, with g moved. It is noisy.
        numbers: the tuned numbers, by their names.
        rival: the (mean, stderr) of the rival's regret on each instance; empty if there is none.
    """

    policy: AnyPolicy = dataclasses.field(repr=False)
    g: Exploration | None
    regret: float
    stderr: float
    initial_regret: float
    initial_stderr: float
    by_instance: tuple[Estimate, ...] = dataclasses.field(repr=False)
    worst: WorstCase | None
    method: str
    history: np.ndarray = dataclasses.field(repr=False)
    numbers: dict[str, np.ndarray] = dataclasses.field(repr=False)
    rival: tuple[Estimate, ...] = dataclasses.field(default=(), repr=False)


def tune(
    policy: AnyPolicy | Settings,
    arms: Arms | Environment | Sequence[Arms | Environment],
    key: Array,
    horizon: int,
    runs: int | None = None,
    *,
    steps: int = 300,
    optimiser: "optax.GradientTransformation | None" = None,
    scale: float = 0.1,
    method: str | None = None,
    test_runs: int | None = None,
    worst: bool = True,
    progress: Progress | None = None,
    of: str | None = None,
    versus: AnyPolicy | None = None,
) -> Tuned:
    """Lower the regret at the horizon by moving every floating leaf of the policy, or of its g.

    Each step takes a slope, as `expected_regret` does, from new runs. The optimiser sees the regret
    divided by the initial regret, and each constant in units of its first half-width over `scale`,
    so that one rate suits constants of all sizes. Each number stays in the range that it
    declares. It runs on the host.

    The result is measured as `klx.mean_regret(tuned, arms, key, horizon, test_runs)` would, on runs
    that tuning has not seen. A tuned g has no guarantee, so its worst case is sought too.

    Args:
        policy: Any policy that has numbers in its fields.
        arms: Arms, a prior or an environment; or a list of them, whose largest regret is to be
            lowered.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The pairs of runs in a step, on each instance. The default is 2²⁷ / horizon, from 128
            up to 2,048.
        steps: The number of steps.
        optimiser: Any optax optimiser. The default is Adam, at a rate that falls from 0.1 along a
            cosine.
        scale: The width of the secants, as in `expected_regret`.
        method: As in `expected_regret`. The default is paired runs, or the last split for a g with
            over 16 numbers.
        test_runs: The number of fresh runs on which the result is measured. The default is
            2³¹ / horizon, from 2,048 up to 100,000.
        worst: Whether to search for the tuned policy's worst case.
        progress: A function that is called as `progress(done, total)` after each step.
        of: Whose numbers to move: "g" or "policy". The default is g, or the policy if its numbers
            are all outside g.
        versus: A rival. The worst of several instances is then the one with the largest ratio of
            the policy's regret to the rival's, and the search is for the largest excess over it.

    Returns:
        A `Tuned`, with the policy, its g, and the regrets before and after.

    Examples:
        >>> import klx
        >>> policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=1.0))
        >>> arms, key = klx.arms.BernoulliPrior(2), jax.random.key(0)
        >>> out = tune(policy, arms, key, 100, runs=512, steps=30, test_runs=10_000, worst=False)
        >>> print(f"{1 - out.regret / out.initial_regret:.1f}")  # the share of regret saved
        0.2
    """
    import optax  # not at the top: reading a saved g should not wait for it

    instances = list(arms) if isinstance(arms, Sequence) else [arms]
    whole_number(len(instances), "the number of instances", 1, MAX_INSTANCES)
    require_host("tune", (policy, versus, instances, key, scale))
    scale, steps = SCALE.check(scale, "scale"), whole_number(steps, "steps", 1, MAX_STEPS)
    runs, test_runs = run_counts(horizon, runs, test_runs)
    start = policy_of(policy)
    problems = [make_problem(start, x, key, horizon, runs, []) for x in instances]
    parameters = Parameters.of(policy, of)
    method = _method_for(method, parameters, instances)
    if optimiser is None:
        optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps))
    if not isinstance(optimiser, optax.GradientTransformation):
        raise InputError(f"the optimiser must be like optax.adam(0.05), not {quote(optimiser)}")

    rival = () if versus is None else tuple(_measured(x, versus, test_runs) for x in problems)
    # Regrets are divided by these.
    norms = np.array([x.mean for x in rival] or [1.0] * len(problems))
    if norms.min() <= 0:
        raise InputError("the rival has no regret on some instance, so there is no ratio: drop it")
    before = [_measured(problem, start, test_runs) for problem in problems]
    optimiser = optax.with_extra_args_support(optimiser)
    regrets = jnp.array([x.mean for x in before] / norms)
    descend = functools.partial(
        _descend, problems, norms, regrets, optimiser, scale, method, steps, progress
    )
    values, history = _on_either_side_of_zero(descend, problems, norms, parameters)
    on_host = in_float64((parameters.at(values), parameters.by_name(values)))
    source, numbers = jax.tree.map(lambda leaf: leaf[()], on_host)
    tuned = policy_of(source)
    after = tuple(_measured(problem, tuned, test_runs) for problem in problems)
    last, first = (np.argmax([x.mean for x in found] / norms) for found in (after, before))
    hardest = problems[last]._replace(policy=tuned)
    if method == "last-split":
        splits.checked_splits(hardest, scale)[1].warn_unless_passed()
    found = _worst_like(hardest, instances, test_runs, versus) if worst else None
    summary = *after[last], *before[first], after
    return Tuned(tuned, find_g(tuned), *summary, found, method, history, numbers, rival)


def run_counts(horizon: int, runs: int | None, test_runs: int | None) -> tuple[int, int]:
    """Check the runs of a step and of the test. By default, a long horizon has fewer of both."""
    horizon = whole_number(horizon, "the horizon", 1, 10**18)
    if runs is None:
        runs = min(max(2**27 // horizon, 128), 2048)
    if test_runs is None:
        test_runs = min(max(2**31 // horizon, 2048), 100_000)
    runs = whole_number(runs, "runs", 2, MAX_RUNS)
    return runs, whole_number(test_runs, "test_runs", 2, MAX_RUNS)


def _method_for(
    method: str | None, parameters: Parameters, instances: list[Arms | Environment]
) -> str:
    """Choose the method if none is given, and check that it serves every instance."""
    policy = policy_of(parameters.source)
    if method is None:
        has_many = len(parameters.in_g) > _FEW_CONSTANTS and parameters.in_g.all()
        is_split = has_many and not any(splits.obstacle_to_slopes(policy, x) for x in instances)
        method = "last-split" if is_split else "paired"
    for arms in instances:
        method = check_method(method, policy, arms)
    if method == "last-split":
        splits.require_in_g(parameters)
    return "one-at-a-time" if isinstance(parameters.source, Settings) else method


def _measured(problem: Problem, policy: AnyPolicy, runs: int) -> Estimate:
    """Estimate a policy's regret on the problem's arms as `klx run` does, in Python's floats."""
    horizon = int(problem.horizon)
    played = weighted_runs(policy, problem.arms, problem.key, horizon, runs, [], "rounds")
    return Estimate(*map(float, played.parts(played.account.regret[:, -1]).estimate))


def _on_either_side_of_zero(
    descend: Callable[[Parameters, Array], _Outcome],
    problems: list[Problem],
    norms: np.ndarray,
    parameters: Parameters,
) -> _Outcome:
    """Tune with each number outside g keeping its sign; then across 0, for any that ends there.

    Momentum alone would carry a number over, often to where the policy fails or no slope leads
    back. So the other side has a search of its own, which counts only if it does better.
    """
    start = parameters.values
    is_free = parameters.in_g & (role_in(policy_of(parameters.source)) == "g")
    sizes = jnp.where(start == 0, 1, start) * ~is_free
    values, history = descend(dataclasses.replace(parameters, signs=jnp.sign(sizes)), start)
    beyond = -_NEAR_ZERO * sizes
    may_cross = parameters.each_alone(
        lambda this: parameters.allows(jnp.where(this, beyond, values))
    )
    crosses = (abs(values) < abs(beyond)) & may_cross

    def largest_regret(values: Array) -> float:
        policy, runs = parameters.policy_at(values), _TRIAL_RUNS
        found = [_measured(x._replace(key=search_key(x.key)), policy, runs) for x in problems]
        return max([x.mean for x in found] / norms)

    if crosses.any():
        flipped = dataclasses.replace(parameters, signs=jnp.sign(jnp.where(crosses, beyond, sizes)))
        # A user's policy may refuse the other sign, or be NaN there.
        with contextlib.suppress(InputError):
            other = descend(flipped, jnp.where(crosses, beyond, values))
            if largest_regret(other[0]) < largest_regret(values):
                return other
    return values, history


def _worst_like(
    problem: Problem, instances: list[Arms | Environment], test_runs: int, versus: AnyPolicy | None
) -> WorstCase | None:
    """Search for the worst case over the means that any of the instances spans."""
    policy, arms, key, horizon = problem.policy, problem.arms, problem.key, int(problem.horizon)
    spaces = [instances_like(one) for one in instances if one.support == arms.support]
    ends = [end for space in spaces if space for end in space[1]]
    if len(set(ends)) < 2 or not instances_like(arms):
        return None
    between = None if np.isfinite(arms.support[1]) else (min(ends), max(ends))
    runs = min(test_runs, 16_384)
    return worst_case(policy, arms, key, horizon, runs, versus=versus, between=between)


def _descend(
    problems: list[Problem],
    norms: np.ndarray,
    regrets: Array,
    optimiser: "optax.GradientTransformationExtraArgs",
    scale: float,
    method: str,
    steps: int,
    progress: Progress | None,
    parameters: Parameters,
    start: Array,
) -> _Outcome:
    """Run the optimiser from `start`. The units are those of `parameters`.

    `regrets` are theirs, divided by `norms`.
    """
    arms, horizon = max(len(problem.arms) for problem in problems), problems[0].horizon
    ends = secant_ends(dataclasses.replace(parameters, signs=0.0), arms, horizon, scale)
    units = abs(jnp.stack(ends) - parameters.values).max(0) / scale
    origin, initial_regret = start / units, regrets.max() or 1.0
    compiled = functools.partial(jax.jit, compiler_options=compiler_options(jax.default_backend()))

    def values_at(position: Array) -> Array:
        # A number that has not moved is exactly as it was, and so cannot round out of its range.
        return jnp.where(position == origin, start, position * units)

    def at(position: Array, key: Array, problem: Problem) -> Problem:
        return problem._replace(policy=parameters.policy_at(values_at(position)), key=key)

    @compiled
    def estimate(position: Array, key: Array, problem: Problem, h: Array) -> tuple[Array, ...]:
        """Give the slopes on one instance, the regret there, and the h for the next step."""
        here = dataclasses.replace(parameters, source=parameters.at(values_at(position)))
        problem = at(position, key, problem)
        if method == "last-split":
            found, h = splits.last_splits(problem, scale, h, _LEVEL)
            slopes, regret = splits.slopes_from(found, problem, here), found.regret.mean()
            return slopes.mean, regret, splits.next_h(h, found.merged.mean(), _LEVEL)
        ends = secant_ends(here, arms, horizon, scale, least_size=_LEAST_WIDTH * units)
        slopes, regret = secants(problem, here, ends, method)
        return slopes.mean, regret, h

    @jax.jit
    def regret_at(position: Array, key: Array, problem: Problem) -> Array:
        return unchecked_regret(at(position, key, problem), scale, method)

    @compiled
    def move(
        position: Array, state: "optax.OptState", key: Array, slopes: Array, regrets: Array
    ) -> tuple[Array, "optax.OptState"]:
        weights = jax.nn.softmax(regrets / (_SOFTNESS * regrets.max() + 1e-30)) / initial_regret
        weights /= norms.astype(weights.dtype)
        gradient = weights @ slopes * units

        def loss(position: Array) -> Array:
            """For optimisers that ask for values. For the others, the compiler drops it."""
            return weights @ jnp.stack([regret_at(position, key, x) for x in problems])

        extra = {"value": loss(position), "grad": gradient, "value_fn": loss}
        update, state = optimiser.update(gradient, state, position, **extra)
        update = _allowed_part(update, lambda x: values_at(position + x), parameters, arms, horizon)
        return position + update, state

    position, state = jax.tree.map(strongly_typed, (origin, optimiser.init(origin)))
    hs: np.ndarray = np.full(len(problems), splits.FIRST_H, regrets.dtype)
    training_key = jax.random.fold_in(search_key(problems[0].key), 2**31)
    history = np.zeros(steps)
    for step in range(steps):
        key = jax.random.fold_in(training_key, step)
        found = [estimate(position, key, x, h) for x, h in zip(problems, hs, strict=True)]
        slopes, seen, hs = map(np.stack, zip(*found, strict=True))
        history[step] = seen.max()
        refuse_failure(history[step], f"at step {step}: lower the scale, or move one at a time")
        # The weights come from earlier steps, so that they do not follow this step's noise.
        position, state = move(position, state, key, slopes, regrets)
        regrets = (regrets + seen / norms.astype(seen.dtype)) / 2
        if progress:
            progress(step + 1, steps)
    return values_at(position), history


def _allowed_part(
    update: Array,
    after: Callable[[Array], Array],
    here: Parameters,
    arms: int,
    horizon: Array | int,
) -> Array:
    """Shorten an update, so that each number goes at most halfway to the end of its range.

    Then leave out what would make g NaN, or 0 throughout, from where no slope leads back. `after`
    gives the numbers after an update.
    """
    shares = 0.5 ** jnp.arange(12)

    def largest_share(this: Array) -> Array:
        twice = jnp.where(this, 2 * shares[:, None] * update, 0)
        return jnp.where(jax.vmap(here.allows)(jax.vmap(after)(twice)), shares, 0).max()

    def is_sound(update: Array) -> Array:
        g = here.g_on_sample(after(update), arms, horizon)
        return (g.max() > 0) & jnp.isfinite(update).all() & here.allows(after(update))

    def in_part() -> Array:
        part = jnp.where(
            here.each_alone(lambda this: is_sound(jnp.where(this, short, 0))), short, 0
        )
        return jnp.where(is_sound(part), part, 0)

    short = update * here.each_alone(largest_share)
    return lax.cond(is_sound(short), lambda: short, in_part)
