"""Thresholds β(t, r, δ, K): formulas, and the ones that have proofs."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import Floats, as_floats, is_traced, quote, require
from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx._pytree import as_pytree, pytree, static
from klx._runtime.programs import small_program
from klx.exploration.calling import call_by_name
from klx.exploration.parser import KNOWN_NUMBERS, OF_FAMILY, OVER_ARMS, Expression, parse

VARIABLES = ("t", "r", "delta", "K")
AnyThreshold = Callable[..., ArrayLike]

# Garivier and Kaufmann (2016), Theorem 10: for rewards of 0 or 1.
FOR_BERNOULLI = "log(2 * t * (K - 1) / delta)"
# Kaufmann and Kalyanakrishnan (2013), Theorem 1, with α = 1.1.
FOR_RACING = "log(11.1 * K * r^1.1 / delta)"
_Z = "(log(405.5 * K / delta) + 1.1 * log(r))"
FOR_LUCB = f"{_Z} + log{_Z}"


@pytree
class Threshold:
    """What `threshold` returns."""

    constants: dict[str, Floats]
    text: str = static()
    tree: Expression = static()

    def __call__(self, t: Array, r: Array, delta: Array, K: Array) -> Array:
        constants = {name: jnp.asarray(value, float) for name, value in self.constants.items()}
        return self.tree.evaluate({"t": t, "r": r, "delta": delta, "K": K, **constants})


def threshold(text: str, /, **constants: ArrayLike) -> Threshold:
    """Make a threshold from text, in t, r, delta, K and named constants.

    t counts the draws so far, r the rounds, delta is the chance of error that is allowed, and K the
    number of arms. A round is one draw, but two in KL-LUCB, and one of each live arm in KL-racing.

    Args:
        text: Arithmetic, as in `klx.formula`.
        **constants: A number for each other name in the text. They are pytree leaves.

    Returns:
        The threshold, to be called with t, r, delta and K.

    Examples:
        >>> customary = threshold("log((log(t) + 1) / delta)")
        >>> print(f"{customary(t=1000.0, r=1000.0, delta=0.1, K=4.0):.3f}")
        4.370
    """
    tree = parse(text := text.replace("δ", "delta"))
    for name in filter(tree.calls, (*OVER_ARMS, *OF_FAMILY)):
        raise InputError(f"a threshold cannot have {name}, as {quote(text)} has")
    for name in sorted(tree.names - {*VARIABLES, *KNOWN_NUMBERS, *constants}):
        raise InputError(
            f"the threshold {quote(text)} has no value for {quote(name)}: use t, r, delta and K, "
            "or give it as a constant"
        )
    for name in sorted(constants.keys() - tree.names.difference(VARIABLES)):
        raise InputError(f"{quote(name)} is not a constant of the threshold {quote(text)}")
    leaves = {name: as_floats(value, f"the constant {name}") for name, value in constants.items()}
    for name, value in leaves.items():
        require(value, np.isfinite, f"the constant {name} must be finite")
    return Threshold(leaves, " ".join(text.split()), tree)


def as_threshold(given: AnyThreshold | str) -> AnyThreshold:
    """Turn text or a function into a threshold that can cross `jit`."""
    if not isinstance(given, str) and not callable(given):
        raise InputError(f"a threshold must be a formula or a function, not {quote(given)}")
    return threshold(given) if isinstance(given, str) else as_pytree(given)


def text_of(beta: AnyThreshold | None) -> str:
    """Return a threshold's formula, or "a function"."""
    return beta.text if isinstance(beta, Threshold | MixtureThreshold) else "a function"


def level(beta: AnyThreshold, *variables: ArrayLike) -> Array:
    """Compute max(β, 0) at (t, r, delta, K). They are not broadcast, so constants cost less."""
    values = {name: broadcast_floats(x)[0] for name, x in zip(VARIABLES, variables, strict=True)}
    return jnp.maximum(jnp.asarray(call_by_name(beta, values, "the threshold"), float), 0)


def refuse_nan(beta: AnyThreshold, delta: ArrayLike, arms: int, max_draws: int) -> None:
    """Raise if a threshold is NaN in the first draws, or in a sample of the later ones."""
    t = np.r_[arms + np.arange(64.0), np.geomspace(arms, max_draws, 64).round()]
    t = np.sort(np.minimum(t, max_draws))
    values = _levels(beta, t, delta, arms)
    if not is_traced(values) and np.isnan(values).any():
        first = t[np.isnan(values).argmax()]
        raise InputError(f"the threshold, {quote(text_of(beta))}, gives NaN at t = {first:.0f}")


@small_program
def _levels(beta: AnyThreshold, t: Array, *others: Array) -> Array:
    return jax.vmap(lambda t: level(beta, t, t, *others))(t)


@pytree
class MixtureThreshold:
    """Kaufmann and Koolen (2021), equations 9, 10 and 25: for any one-parameter family."""

    text = "6 log(log(t/2) + 1) + 2 C(log((K-1)/delta) / 2)"

    def __call__(self, t: Array, delta: Array, K: Array) -> Array:
        x = (_inverse_h(1 + jnp.log((K - 1) / delta) / 2) + math.log(math.pi**2 / 3)) / 2
        root, bend = _inverse_h(x), 1 / math.log(1.5)
        is_large = x >= bend - math.log(bend)
        smooth = jnp.where(is_large, jnp.exp(1 / root) * root, 1.5 * (x + math.log(bend)))
        return 6 * jnp.log(jnp.log(t / 2) + 1) + 4 * smooth


def _inverse_h(x: Array) -> Array:
    """Find the u >= 1 with u - log u = x, by Newton's steps from above."""
    u = x + jnp.log(x + jnp.sqrt(2 * (x - 1)))
    for _ in range(3):
        u -= (u - jnp.log(u) - x) * u / (u - 1)
    return u
