"""Fit a policy's numbers to an instance, a prior, or the worst of a set, with optax."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._runtime.dispatch import (
    compiler_options,
    for_each,
    in_float64,
    require_host,
    strongly_typed,
    structure,
)
from klx._runtime.driver import Progress, side_by_side
from klx.arms import Arms
from klx.engines.problem import MAX_RUNS, Problem, make_problem
from klx.environments.base import laws_in
from klx.policies.base import AnyPolicy
from klx.sensitivity import paired, splits
from klx.sensitivity.constants import (
    Constants,
    Settings,
    check_scale,
    each_alone,
    g_of,
    has_g,
    is_g,
    knobs_of,
    on_sample,
    turned,
    window,
)
from klx.sensitivity.gradient import check_knobs, check_method, mean_regret, refuse_failure
from klx.sensitivity.paired import using
from klx.sensitivity.worst import (
    WorstCase,
    instances_like,
    measure,
    search_key,
    worst_case,
)

MAX_STEPS, MAX_INSTANCES = 10**6, 1000
# An instance whose regret is this share below the largest has 1/e of its weight.
_SOFTNESS = 0.03
_HELD_AT_ZERO = (
    "tuning drove a number to 0, where it stopped, since a number outside g keeps its sign: "
    "if it may have either sign, start it at 0"
)
_FEW_CONSTANTS = 16
# Tuning suffers more from noise than from bias, so its twins may be level less often.
_LEVEL = 0.9


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What `tune` found. Regrets are from runs that tuning did not use.

    Attributes:
        policy, g: the tuned policy, and its exploration function if it has one.
        regret, stderr: of the tuned policy; for a set of instances, on the worst of them.
        initial_regret, initial_stderr: the same before tuning.
        by_instance: the tuned policy's (mean, stderr) on each instance.
        worst: `worst_case` of the tuned policy; None if it was not sought, or the arms' means
            cannot be varied.
        method: how the slopes were taken.
        history: (steps,), the regret that each step saw, with g moved. It is noisy.
        numbers: the tuned numbers, by their names.
    """

    policy: AnyPolicy = dataclasses.field(repr=False)
    g: Any
    regret: float
    stderr: float
    initial_regret: float
    initial_stderr: float
    by_instance: tuple[Estimate, ...] = dataclasses.field(repr=False)
    worst: WorstCase | None
    method: str
    history: np.ndarray = dataclasses.field(repr=False)
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)


class _State(NamedTuple):
    position: Array  # the constants, each in its own unit
    optimiser: Any
    regrets: Array  # (instances,), smoothed over steps
    h: Array  # (instances,), for the last split


def tune(
    policy: AnyPolicy,
    arms: Arms | Sequence[Arms],
    key: Array,
    horizon: int,
    runs: int = 2048,
    *,
    steps: int = 300,
    optimiser: Any = None,
    scale: float = 0.1,
    method: str | None = None,
    test_runs: int = 100_000,
    worst: bool = True,
    progress: Progress | None = None,
    of: str | None = None,
) -> Tuned:
    """Lower the regret at the horizon by moving every floating leaf of the policy, or of its g.

    Each step takes a slope, as `expected_regret` does, from new runs. The optimiser sees the regret
    divided by the initial regret, and each constant in units of its first half-width over `scale`,
    so that one rate suits constants of all sizes. A number outside g keeps its sign. It runs on the
    host.

    The result is measured on the runs of `klx.simulate(tuned, arms, key, horizon, test_runs)`,
    which tuning has not seen. A tuned g has no guarantee, so its worst case is sought too.

    Args:
        policy: Any policy that has numbers in its fields.
        arms: Arms, a prior or an environment; or a list of them, whose largest regret is to be
            lowered.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The pairs of runs in a step, on each instance.
        steps: The number of steps.
        optimiser: Any optax optimiser. The default is Adam, at a rate that falls from 0.1 along a
            cosine.
        scale: The width of the secants, as in `expected_regret`.
        method: As in `expected_regret`. The default is paired runs, or the last split for a g with
            over 16 numbers.
        test_runs: The number of fresh runs on which the result is measured.
        worst: Whether to search for the tuned policy's worst case.
        progress: A function that is called as `progress(done, total)` after each step.
        of: Whose numbers to move: "g" or "policy". The default is g, or the policy if its numbers
            are all outside g.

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

    instances = _instances(arms)
    require_host("tune", (policy, instances, key, scale))
    scale = check_scale(scale)
    steps = whole_number(steps, "steps", 1, MAX_STEPS)
    runs = whole_number(runs, "runs", 2, MAX_RUNS)
    test_runs = whole_number(test_runs, "test_runs", 2, MAX_RUNS)
    knobs: Any = policy if isinstance(policy, Settings) else None
    policy = turned(policy, knobs) if knobs else policy
    problems = [
        make_problem(policy, one, key, horizon, max(runs, test_runs), []) for one in instances
    ]
    constants = Constants.of(knobs or knobs_of(policy, of))
    many = len(constants.values) > _FEW_CONSTANTS
    if method is None:
        method = "last-split" if many and _can_split(policy, constants, instances) else "paired"
    for one in instances:
        method = check_method(method, policy, one)
    check_knobs(method, constants.knobs)
    # A policy that is made of settings may close over them, and so cannot differ between lanes.
    method = "one-at-a-time" if knobs else method
    if optimiser is None:
        optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps))
    if not isinstance(optimiser, optax.GradientTransformation):
        raise InputError(f"the optimiser must be like optax.adam(0.05), not {quote(optimiser)}")

    kinds: dict[Any, list[int]] = {}
    for place, one in enumerate(instances):
        kinds.setdefault((len(one), structure(one)), []).append(place)

    def measured(problems: list[Problem]) -> tuple[Estimate, ...]:
        found: dict[int, Estimate] = {}
        for places in kinds.values():
            alike = [instances[place] for place in places]
            found |= zip(places, measure(problems[places[0]], alike, test_runs), strict=True)
        return tuple(found[place] for place in range(len(instances)))

    before = measured(problems)
    training = [
        problems[places[0]]._replace(
            arms=jax.tree.map(lambda *x: jnp.stack(x), *(instances[place] for place in places)),
            key=jax.random.fold_in(search_key(key), 2**31),
            run_ids=np.arange(runs, dtype=np.int32),
        )
        for places in kinds.values()
    ]
    optimiser = optax.with_extra_args_support(optimiser)
    regrets = jnp.array([before[place].mean for places in kinds.values() for place in places])
    sizes = list(map(len, kinds.values()))
    descent = _Descent(
        training, sizes, constants, optimiser, scale, method, max(before).mean or 1.0
    )
    state, history = descent.start(regrets), []
    for step in range(steps):
        state, regret = descent.step(state, step)
        history.append(float(regret))
        refuse_failure(history[-1], f"at step {step}: lower the scale, or move one at a time")
        if progress:
            progress(step + 1, steps)

    knobs = jax.tree.map(lambda x: x[()], in_float64(constants.at(state.position * descent.units)))
    is_held = abs(state.position * descent.units) < 1e-3 * abs(constants.values)
    if (is_held & ~constants.are_in_g).any():
        warnings.warn(_HELD_AT_ZERO, stacklevel=2)
    problems = [using(problem, knobs) for problem in problems]
    after = measured(problems)
    hardest = problems[after.index(max(after))]
    if method == "last-split":
        few = hardest._replace(run_ids=training[0].run_ids)
        splits.checked_splits(few, scale)[1].warn_unless_passed()
    found = _worst_like(hardest, instances, test_runs) if worst else None
    g = g_of(hardest.policy) if has_g(hardest.policy) else None
    steps_seen, numbers = np.array(history), _by_name(knobs, constants.moved)
    return Tuned(
        hardest.policy, g, *max(after), *max(before), after, found, method, steps_seen, numbers
    )


def _can_split(policy: AnyPolicy, constants: Constants, instances: list[Arms]) -> bool:
    try:
        for one in instances:
            splits.check_splittable(policy, one)
    except InputError:
        return False
    return is_g(constants.knobs)


def _by_name(knobs: Any, moved: tuple[bool, ...]) -> dict[str, Any]:
    named = getattr(knobs, "numbers" if isinstance(knobs, Settings) else "constants", knobs)
    places = zip(jax.tree.leaves_with_path(named), moved, strict=True)
    return {jax.tree_util.keystr(at, simple=True, separator="."): x for (at, x), on in places if on}


def _instances(arms: Any) -> list[Arms]:
    instances = list(arms) if isinstance(arms, list | tuple) else [arms]
    for one in instances:
        laws_in(one)
    whole_number(len(instances), "the number of instances", 1, MAX_INSTANCES)
    return instances


def _worst_like(problem: Problem, instances: list[Arms], test_runs: int) -> WorstCase | None:
    """The worst case over the means that any of the instances spans."""
    spaces = [instances_like(one) for one in instances if one.support == problem.arms.support]
    ends = [end for space in spaces if space for end in space[1]]
    if len(set(ends)) < 2 or not instances_like(problem.arms):
        return None
    between = None if np.isfinite(problem.arms.support[1]) else (min(ends), max(ends))
    runs = min(test_runs, 16_384)
    return worst_case(
        problem.policy, problem.arms, problem.key, problem.horizon, runs, between=between
    )


def _count_of_arms(stacked: Problem) -> int:
    return len(jax.tree.map(lambda leaf: leaf[0], stacked.arms))


class _Descent:
    """One step of tuning, compiled. Each problem's arms have a first axis over instances."""

    def __init__(
        self,
        problems: list[Problem],
        sizes: list[int],
        constants: Constants,
        optimiser: Any,
        scale: float,
        method: str,
        initial_regret: float,
    ) -> None:
        self.problems, self.constants, self.optimiser = problems, constants, optimiser
        self.scale, self.method, self.initial_regret = scale, method, initial_regret
        self.cuts = np.cumsum(sizes)[:-1]
        self.arms, self.horizon = max(map(_count_of_arms, problems)), problems[0].horizon
        low, high = window(constants, self.arms, self.horizon, scale)
        self.units = jnp.maximum(high - constants.values, constants.values - low) / scale
        self.step = jax.jit(self._step, compiler_options=compiler_options(jax.default_backend()))

    def start(self, regrets: Array) -> _State:
        position = self.constants.values / self.units
        h = jnp.full_like(regrets, splits.FIRST_H)
        return jax.tree.map(
            strongly_typed, _State(position, self.optimiser.init(position), regrets, h)
        )

    def _knobs(self, position: Array) -> Any:
        return self.constants.at(position * self.units)

    def _step(self, state: _State, number: Any) -> tuple[_State, Array]:
        problems = [x._replace(key=jax.random.fold_in(x.key, number)) for x in self.problems]
        at_here = functools.partial(self._slopes, self._knobs(state.position))
        parts = map(at_here, problems, jnp.split(state.h, self.cuts))
        slopes, regrets, h = map(jnp.concatenate, zip(*parts, strict=True))
        # The weights come from earlier steps, so that they do not follow this step's noise.
        weights = jax.nn.softmax(state.regrets / (_SOFTNESS * state.regrets.max() + 1e-30))
        weights /= self.initial_regret
        gradient = weights @ slopes * self.units

        def loss(position: Array) -> Array:
            """For optimisers that ask for values. For the others, the compiler drops it."""

            def regret(problem: Problem, row: tuple[Arms, Array]) -> Array:
                moved = using(problem._replace(arms=row[0]), self._knobs(position))
                return row[1] * mean_regret(moved, self.scale, self.method)

            rows = zip(problems, jnp.split(weights, self.cuts), strict=True)
            each = [lax.map(functools.partial(regret, x), (x.arms, own)) for x, own in rows]
            return jnp.concatenate(each).sum()

        extra = {"value": loss(state.position), "grad": gradient, "value_fn": loss}
        update, inner = self.optimiser.update(gradient, state.optimiser, state.position, **extra)
        position = state.position + self._safe(state.position, update)
        smoothed = (state.regrets + regrets) / 2
        return _State(position, inner, smoothed, h), regrets.max()

    def _slopes(self, knobs: Any, problem: Problem, h: Array) -> tuple[Array, Array, Array]:
        """On each instance: the slopes, the regret, and the h for the next step."""
        problem, constants = using(problem, knobs), Constants(knobs, self.constants.moved)
        ends = window(constants, self.arms, problem.horizon, self.scale)

        def on(row: tuple[Arms, Array]) -> tuple[Array, Array, Array]:
            one, h = problem._replace(arms=row[0]), row[1]
            if self.method != "last-split":
                slopes, regret = paired.ESTIMATORS[self.method](one, constants, *ends)
                return slopes.mean, regret, h
            found, h = splits.last_splits(one, self.scale, h, _LEVEL)
            slopes = splits.slopes_from(found, one, constants)
            return slopes.mean, found.regret.mean(), splits.next_h(h, found.merged.mean(), _LEVEL)

        return for_each(
            on, (problem.arms, h), side_by_side(2 * len(problem.run_ids), _count_of_arms(problem))
        )

    def _safe(self, position: Array, update: Array) -> Array:
        """The update, less what would make g NaN, or 0 throughout, where no slope leads back."""
        is_free = self.constants.are_in_g | (self.constants.values == 0)
        update = jnp.where(is_free | (update / position > -0.5), update, -position / 2)
        # A share goes at most half the way to 1, and stays clear of it by a few roundings.
        top = (self.constants.ceilings - 1e-6) / self.units
        update = jnp.minimum(update, (top - position) / 2)

        def is_sound(update: Array) -> Array:
            g = on_sample(self._knobs(position + update), self.arms, self.horizon)
            return (g.max() > 0) & jnp.isfinite(update).all()

        def in_part() -> Array:
            alone = each_alone(self.constants, lambda this: is_sound(jnp.where(this, update, 0)))
            part = jnp.where(alone, update, 0)
            return jnp.where(is_sound(part), part, 0)

        return lax.cond(is_sound(update), lambda: update, in_part)
