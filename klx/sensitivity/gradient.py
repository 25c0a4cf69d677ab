"""Mean regret as a function that JAX can differentiate, and its slopes with their errors."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from klx._checks import is_traced, no_gradient, unknown
from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import pytree
from klx.arms import Arms
from klx.engines.problem import Problem, make_problem
from klx.environments import Environment
from klx.policies.base import AnyPolicy
from klx.sensitivity import paired, splits
from klx.sensitivity.constants import (
    Constants,
    check_scale,
    g_of,
    has_g,
    is_g,
    knobs_of,
    opened,
    read_half_widths,
    window,
)
from klx.sensitivity.laws import slopes_in_arms
from klx.sensitivity.paired import regrets

METHODS = ("paired", "one-at-a-time", "last-split")


def check_method(method: str, policy: AnyPolicy, arms: Any, half_widths: Any = None) -> str:
    """The method's name as `METHODS` spells it."""
    name = str(method).strip().lower().replace("_", "-").replace(" ", "-")
    if name not in METHODS:
        raise unknown("method", str(method), METHODS)
    if name == "last-split":
        splits.check_splittable(policy, arms)
        if half_widths is not None:
            raise InputError("the last split moves no constant, so it takes no half_widths")
    return name


def check_knobs(method: str, knobs: Any) -> None:
    if method == "last-split" and not is_g(knobs):
        raise InputError("the last split has slopes in the numbers of g alone: use paired runs")


def refuse_failure(value: Any, what: str) -> None:
    if not is_traced(value) and not np.isfinite(value).all():
        raise InputError(f"a run met a NaN in an index or a reward, {what}")


def _estimate(
    problem: Problem, constants: Constants, scale: Any, half_widths: Any, method: str
) -> tuple[Estimate, tuple[Array, Array] | None]:
    """The slopes; and, for paired runs, the ends of the secants."""
    check_knobs(method, constants.knobs)
    ends = None
    if method == "last-split":
        partings, check = splits.checked_splits(problem, scale)
        slopes = splits.slopes_from(partings, problem, constants)
    else:
        fixed = constants.flatten(read_half_widths(constants.knobs, half_widths))
        ends = window(constants, len(problem.arms), problem.horizon, scale, fixed)
        slopes = paired.ESTIMATORS[method](problem, constants, *ends)[0]
    refuse_failure(
        slopes.mean, "once its numbers were moved: lower the scale, or move one at a time"
    )
    if ends is None:
        check.warn_unless_passed()
    return slopes, ends


def _regret(problem: Problem) -> Estimate:
    regret = Estimate.of(regrets(problem))
    refuse_failure(regret.mean, "and klx.simulate names it")
    return regret


def mean_regret(problem: Problem, scale: Any, method: str, half_widths: Any = None) -> Array:
    """`expected_regret`, without the checks."""
    return _mean_regret(method, problem._replace(policy=opened(problem.policy)), scale, half_widths)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean_regret(method: str, problem: Problem, scale: Any, half_widths: Any) -> Array:
    return _regret(problem).mean


def _moved(tangents: Any) -> tuple[bool, ...]:
    leaves = jax.tree.leaves(tangents)
    return tuple(not isinstance(x, SymbolicZero) and x.dtype != jax.dtypes.float0 for x in leaves)


@functools.partial(_mean_regret.defjvp, symbolic_zeros=True)
def _mean_regret_jvp(method: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    if any(_moved(tangents[1:])):
        raise InputError("expected_regret has no slope in its scale or its half_widths")
    # A second derivative would pass through here.
    problem, scale, half_widths = no_gradient(primals)
    policy, in_policy, in_arms = problem.policy, tangents[0].policy, tangents[0].arms
    regret = _regret(problem).mean
    change = jnp.zeros_like(regret)
    if any(_moved(in_policy)):
        if has_g(policy) and sum(_moved(g_of(in_policy))) == sum(_moved(in_policy)):
            policy, in_policy = g_of(policy), g_of(in_policy)
        constants = Constants(policy, _moved(in_policy))
        slopes, _ = _estimate(problem, constants, scale, half_widths, method)
        change += (slopes.mean * constants.flatten(in_policy)).sum()
    if any(_moved(in_arms)):
        flatten = Constants(problem.arms, _moved(in_arms)).flatten
        change += (flatten(slopes_in_arms(problem).mean) * flatten(in_arms)).sum()
    return regret, change


def expected_regret(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    *,
    scale: Any = 0.1,
    method: str = "paired",
    half_widths: Any = None,
    first_run: Any = 0,
) -> Array:
    """Give a policy's mean regret at the horizon, which `jax.grad` can differentiate.

    Regret is a staircase in a policy's numbers, so the derivative in a number c is a secant of the
    real policy: (R(high) - R(low)) / (high - low), with both regrets played on the same rewards.
    Only the numbers that are being differentiated are moved. In the means of Bernoulli, Gaussian,
    Poisson or exponential arms, the derivative is the true one, from likelihood ratios.
    `regret_slopes` gives the same slopes with their errors.

    Args:
        policy: Any policy. Its g, or the function of `klx.policies.index`, may close over numbers.
        arms: Arms, a prior, or an environment.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of runs.
        scale: Each number of the policy is moved both ways, until it or g has changed by this share
            of its size.
        method: "paired" plays two more runs for each run, which move all the constants at once.
            "one-at-a-time" plays two for each constant. "last-split" is a heuristic for a g with
            many numbers, which warns if it disagrees with paired runs.
        half_widths: How far to move the constants, in place of `scale`: one number, a dict of a
            formula's constants, or a pytree like g or like the policy.
        first_run: The number of the first run.

    Returns:
        One number: the mean regret that `klx.simulate` gives with the same key.

    Examples:
        >>> import klx
        >>> def loss(c):
        ...     policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=c))
        ...     arms = klx.arms.Bernoulli([0.9, 0.8])
        ...     return expected_regret(policy, arms, jax.random.key(0), horizon=200, runs=50_000)
        >>> print(f"{jax.grad(loss)(1.0):.1f}")
        0.8
    """
    method, scale = check_method(method, policy, arms, half_widths), check_scale(scale)
    problem = make_problem(opened(policy), arms, key, horizon, runs, [], first_run)
    return _mean_regret(method, problem, scale, half_widths)


@pytree
class Slopes:
    """Regret and its slopes. `slope`, `stderr`, `low` and `high` are pytrees like what was moved.

    Attributes:
        regret, regret_stderr: the policy's own mean regret at the horizon, and its standard error.
        slope, stderr: in each floating leaf. For a formula, `slope.constants["c"]`.
        low, high: the values between which each secant is taken; None for the last split, and for
            the arms.
    """

    regret: Any
    regret_stderr: Any
    slope: Any
    stderr: Any
    low: Any
    high: Any


def regret_slopes(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    *,
    scale: Any = 0.1,
    method: str = "paired",
    half_widths: Any = None,
    first_run: Any = 0,
    of: str | None = None,
) -> Slopes:
    """Give what `jax.value_and_grad` of `expected_regret` does, with standard errors.

    Args:
        policy: Any policy.
        arms: Arms, a prior, or an environment.
        key: A JAX random key.
        horizon: The number of rounds in a run.
        runs: The number of runs.
        scale: Each number of the policy is moved both ways, until it or g has changed by this share
            of its size.
        method: "paired", "one-at-a-time" or "last-split", as in `expected_regret`.
        half_widths: How far to move the constants, in place of `scale`: one number, a dict of a
            formula's constants, or a pytree like g or like the policy.
        first_run: The number of the first run.
        of: Whose numbers to take the slopes in: "g", "policy" or "arms". The default is g, or the
            policy if its numbers are all outside g.

    Returns:
        A `Slopes`, whose `slope` and `stderr` are pytrees like that g, policy or arms.

    Examples:
        >>> import klx
        >>> policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=1.0))
        >>> arms = klx.arms.Bernoulli([0.9, 0.8])
        >>> out = regret_slopes(policy, arms, jax.random.key(0), horizon=200, runs=50_000)
        >>> print(f"{out.slope.constants['c']:.1f} ± {out.stderr.constants['c']:.2f}")
        0.8 ± 0.02
    """
    method, scale = check_method(method, policy, arms, half_widths), check_scale(scale)
    problem = make_problem(policy, arms, key, horizon, runs, [], first_run)
    if of == "arms":
        return Slopes(*_regret(problem), *slopes_in_arms(problem), None, None)
    constants = Constants.of(knobs_of(policy, of))
    read_half_widths(constants.knobs, half_widths)  # A mistake is refused before any run is played.
    regret = _regret(problem)
    slopes, ends = _estimate(problem, constants, scale, half_widths, method)
    low, high = (None, None) if ends is None else map(constants.at, ends)
    slope, stderr = map(constants.at, slopes)
    return Slopes(regret.mean, regret.stderr, slope, stderr, low, high)
