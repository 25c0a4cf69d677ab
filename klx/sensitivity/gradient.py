"""Mean regret as a function that JAX can differentiate, and its slopes with their errors."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from klx._checks import no_gradient, unknown
from klx._errors import InputError
from klx._estimate import Estimate
from klx._pytree import pytree, static
from klx.arms import Arms
from klx.engines.problem import Problem, make_problem
from klx.environments import Environment
from klx.exploration.calling import call_by_name
from klx.exploration.formulas import Formula
from klx.exploration.parser import VARIABLES
from klx.policies.base import AnyPolicy, unwrapped
from klx.policies.indexed import FunctionIndex
from klx.sensitivity import splits
from klx.sensitivity.likelihood import slopes_in_arms
from klx.sensitivity.paired import refuse_failure, regret_of, secants
from klx.sensitivity.parameters import (
    SCALE,
    Parameters,
    Settings,
    find_g,
    flattened,
    g_of,
    policy_of,
    replaced,
    secant_ends,
)

METHODS = ("paired", "one-at-a-time", "last-split")


def check_method(
    method: str, policy: AnyPolicy, arms: Arms | Environment, half_widths: object = None
) -> str:
    """Return the method's name as `METHODS` spells it; raise if it cannot serve the problem."""
    name = str(method).strip().lower().replace("_", "-").replace(" ", "-")
    if name not in METHODS:
        raise unknown("method", str(method), METHODS)
    if name == "last-split" and (obstacle := splits.obstacle_to_slopes(policy, arms)):
        raise InputError(f"the last split cannot serve {obstacle}: use paired runs")
    if name == "last-split" and half_widths is not None:
        raise InputError("the last split moves no constant, so it takes no half_widths")
    return name


def _slopes(
    problem: Problem, parameters: Parameters, scale: ArrayLike, half_widths: object, method: str
) -> tuple[Estimate, tuple[Array, Array] | None]:
    """Estimate the slopes in a policy's numbers; for paired runs, give the secants' ends too."""
    advice = "once its numbers were moved: lower the scale, or move one at a time"
    if method == "last-split":
        splits.require_in_g(parameters)
        found, check = splits.checked_splits(problem, scale)
        slopes = splits.slopes_from(found, problem, parameters)
        refuse_failure(slopes.mean, advice)
        check.warn_unless_passed()
        return slopes, None
    fixed = parameters.half_widths(half_widths)
    ends = secant_ends(parameters, len(problem.arms), problem.horizon, scale, fixed)
    slopes, _ = secants(problem, parameters, ends, method)
    refuse_failure(slopes.mean, advice)
    return slopes, ends


@pytree
class _Converted:
    """A user's function, with the traced values that it closed over as leaves."""

    function: Callable[..., ArrayLike]
    values: list[Array]
    converted: Callable[..., Array] = static()

    def __call__(self, **variables: Array) -> Array:
        return self.converted(self.function, variables, *self.values)


def _without_closures(policy: AnyPolicy) -> AnyPolicy:
    """Make a leaf of every differentiated value that the policy's g or index closes over."""
    function, names = find_g(policy), list(VARIABLES)
    if isinstance(inner := unwrapped(policy), FunctionIndex):
        function, names = inner.f, ["mean", "variance", *VARIABLES]
    if function is None or isinstance(function, Formula):
        return policy
    converted, values = jax.closure_convert(
        lambda f, given: call_by_name(f, given, "the policy's function"),
        function,
        dict.fromkeys(names, jnp.ones(())),
    )
    return replaced(policy, function, _Converted(function, values, converted)) if values else policy


def unchecked_regret(problem: Problem, scale: ArrayLike, method: str) -> Array:
    """Give `expected_regret`, without the checks."""
    policy = _without_closures(problem.policy)
    return _mean_regret(method, problem._replace(policy=policy), scale, None)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean_regret(method: str, problem: Problem, scale: ArrayLike, half_widths: object) -> Array:
    return regret_of(problem).mean


def _moved(tangents: object) -> tuple[bool, ...]:
    leaves = jax.tree.leaves(tangents)
    return tuple(not isinstance(x, SymbolicZero) and x.dtype != jax.dtypes.float0 for x in leaves)


@functools.partial(_mean_regret.defjvp, symbolic_zeros=True)
def _mean_regret_jvp(method: str, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    if any(_moved(tangents[1:])):
        raise InputError("expected_regret has no slope in its scale or its half_widths")
    # A second derivative would pass through here.
    problem, scale, half_widths = no_gradient(primals)
    regret = regret_of(problem).mean
    change = jnp.zeros_like(regret)
    if any(moved := _moved(tangents[0].policy)):
        slopes, _ = _slopes(problem, Parameters(problem.policy, moved), scale, half_widths, method)
        change += (slopes.mean * flattened(tangents[0].policy, moved)[0]).sum()
    if any(moved := _moved(tangents[0].arms)):
        in_arms, _ = flattened(slopes_in_arms(problem).mean, moved)
        change += (in_arms * flattened(tangents[0].arms, moved)[0]).sum()
    return regret, change


def expected_regret(
    policy: AnyPolicy,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    *,
    scale: ArrayLike = 0.1,
    method: str = "paired",
    half_widths: object = None,
    first_run: Array | int = 0,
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
        One number: the mean regret of the runs of `klx.simulate` with the same key, and of a
            quarter as many unlucky runs, or 256 if that is more, weighted as in `klx.mean_regret`.

    Examples:
        >>> import klx
        >>> def loss(c):
        ...     policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=c))
        ...     arms = klx.arms.Bernoulli([0.9, 0.8])
        ...     return expected_regret(policy, arms, jax.random.key(0), horizon=200, runs=50_000)
        >>> print(f"{jax.grad(loss)(1.0):.1f}")
        0.8
    """
    method, scale = check_method(method, policy, arms, half_widths), SCALE.check(scale, "scale")
    problem = make_problem(_without_closures(policy), arms, key, horizon, runs, [], first_run)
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

    regret: Array
    regret_stderr: Array
    slope: Any
    stderr: Any
    low: Any
    high: Any


def regret_slopes(
    policy: AnyPolicy | Settings,
    arms: Arms | Environment,
    key: Array,
    horizon: int,
    runs: int = 1000,
    *,
    scale: ArrayLike = 0.1,
    method: str = "paired",
    half_widths: object = None,
    first_run: Array | int = 0,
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
            policy if its numbers are all outside g. The formula of a typed index counts as its g.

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
    problem = make_problem(policy_of(policy), arms, key, horizon, runs, [], first_run)
    method = check_method(method, problem.policy, arms, half_widths)
    scale = SCALE.check(scale, "scale")
    if of == "arms":
        return Slopes(*regret_of(problem), *slopes_in_arms(problem), None, None)
    parameters = Parameters.of(policy, of)
    parameters.half_widths(half_widths)  # A mistake is refused before any run is played.
    regret = regret_of(problem)
    slopes, ends = _slopes(problem, parameters, scale, half_widths, method)

    def as_tree(values: Array) -> object:
        whole = parameters.at(values)
        return g_of(whole) if of != "policy" and parameters.in_g.all() else whole

    low, high = (None, None) if ends is None else map(as_tree, ends)
    return Slopes(*regret, as_tree(slopes.mean), as_tree(slopes.stderr), low, high)
