"""The least and greatest values of any g while t and n range over intervals."""

import jax.numpy as jnp
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._kernels.intervals import Interval, Value, enclose, ends_of, missing_rule
from klx.exploration.calling import Exploration, evaluate


def range_of(g: Exploration, t: Interval, n: Value, T: ArrayLike, K: ArrayLike) -> Interval:
    """Bound max(g, 0) at each entry of n. Both ends are NaN where g may be NaN or divide by 0."""
    if value_range := offered(g, "value_range"):
        low, high = value_range(t, ends_of(n), jnp.asarray(T, float), jnp.asarray(K, float))
        return Interval(jnp.asarray(low, float), jnp.asarray(high, float))
    return enclose(evaluate, g, t, n, T, K)


def why_unbounded(g: Exploration) -> str:
    """Name a step of g that interval arithmetic has no rule for; or return an empty text."""
    box = Interval(jnp.ones(()), jnp.ones(()))
    return missing_rule(range_of, g, box, box, box.low, box.low)
