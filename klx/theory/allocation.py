"""How many draws it takes, at the least, to name the best arm."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from klx._checks import is_traced
from klx._errors import InputError
from klx._kernels.proportions import better_ratios, pooled_divergences
from klx._numerics import tolerant
from klx._runtime.programs import small_program
from klx.arms.base import per_arm
from klx.families import Family
from klx.theory.conditions import mean_of, shared_family

_STEPS = 200


def characteristic_time(family: Family, means: ArrayLike) -> tuple[Array, Array]:
    """T* and the optimal weights, of the lower bound E[draws] >= T* kl(δ, 1 - δ).

    The bound holds for any method that names the best arm with a chance of error of at most δ, on
    every instance of the family. To attain it as δ falls to 0, a method must draw the arms in
    proportion to the weights w. With c the mean of the best arm and arm a under those weights,

        1 / T* = max over w of min over a of  w_best kl(best mean, c) + w_a kl(mean of a, c).

    It works under `jit`, `vmap` and `grad`.

    Args:
        family: A one-parameter family, whose numbers are the same for every arm.
        means: The means, of shape (arms,), in any order. Just one is the largest.

    Returns:
        T*, and the weights, of shape (arms,), which sum to 1.

    Examples:
        >>> import klx
        >>> time, weights = characteristic_time(klx.families.Bernoulli(), [0.5, 0.45, 0.43, 0.4])
        >>> print(f"{time:.1f}", *(f"{w:.3f}" for w in weights))
        989.8 0.417 0.390 0.136 0.057

    References:
        A. Garivier and E. Kaufmann, "Optimal Best Arm Identification with Fixed Confidence",
        Conference on Learning Theory (COLT), 2016. arXiv:1602.04589.
    """
    family, given = shared_family(family, "naming the best arm"), per_arm(means, "the means")
    if given.ndim != 1:
        raise InputError(f"the means have shape {given.shape}: vmap over many instances")
    means = mean_of(family, given)
    if not is_traced(given) and (given == given.max()).sum() > 1:
        raise InputError("two arms have the best mean, so no number of draws can tell them apart")
    return _solved(family, means)


@small_program
@tolerant
def _solved(family: Family, means: Array) -> tuple[Array, Array]:
    is_rival = jnp.arange(len(means)) != means.argmax()

    def divergences(x: Array) -> tuple[Array, Array]:
        # The leader is set against a rival too, so that no derivative meets kl at its edge.
        return pooled_divergences(family, means.max(), jnp.where(is_rival, means, means.min()), x)

    def miss(x: Array) -> Array:
        return x - better_ratios(*divergences(x), x, is_rival, steps=6)

    def solve(miss: Callable[[Array], Array], start: Array) -> Array:
        return lax.fori_loop(0, _STEPS, lambda _, x: jnp.sqrt(x * (x - miss(x))), start)

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(value), value)

    x = lax.custom_root(miss, jnp.ones_like(means), solve, divide)
    own, other = divergences(x)
    return x.sum() / jnp.mean(own + x * other, where=is_rival), x / x.sum()
