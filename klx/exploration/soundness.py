"""Look for NaN, overflow and lost digits in g, on a sample of the (t, n) that play can reach."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, Var

from klx._checks import Floats, is_traced, quote
from klx._errors import InputError
from klx._numerics import tolerant
from klx._runtime.programs import small_program
from klx.exploration.calling import Exploration, evaluate, formulas_in, of_one_arm
from klx.exploration.formulas import Formula

# The operations that can overflow. Of finite operands, they give a true infinity only from a 0.
_GROWING = {"add", "sub", "mul", "div", "exp", "exp2", "expm1", "pow", "integer_pow", "square"}
_GROWING |= {"sinh", "cosh"}


def refuse_nan(g: Exploration, arms: int, horizon: int, symbol: str = "g") -> None:
    """Refuse a g that is NaN somewhere on the sample, which has all the early rounds.

    One that reads the rewards is left to play: it may be NaN only at means that no run meets.
    """
    if is_traced(g) or horizon <= arms or any(x._reads_rewards for x in formulas_in(g)):
        return
    t, n, values, _ = _sample(of_one_arm(g), arms, horizon)
    if not is_traced(values) and np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        place = f"t = {t[row]:.0f}, n = {n[row, column]:.0f}"
        raise InputError(f"{_name(g, symbol)} gives NaN at {place}")


def limits_of(
    g: Exploration, arms: int, horizon: int, most_radius: float = np.inf
) -> Iterator[tuple[Floats | np.bool_, str]]:
    """Yield whether JAX's dtype spoils g in some way, traced or not, and that way in words."""
    if horizon <= arms:
        return
    g = of_one_arm(g)
    t, n, values, overflowed = _sample(g, arms, horizon)
    yield overflowed, f"{_name(g)} overflows within this horizon"
    # So large a g has the arms pulled about equally often, so those are the counts that matter.
    radii = values / np.where(n * 2 * arms >= t[:, None], n, np.nan)
    yield ((radii > most_radius) & (radii < np.inf)).any(), f"{_name(g)} dwarfs the means"
    if isinstance(g, Formula) and not is_traced((g, values)):
        given = {"t": t[:, None], "n": n, "T": float(horizon), "K": float(arms)}
        true = np.maximum(g.tree.evaluate(given | g.constants, np), 0)
        # A jump may round to either side of a few points; cancellation spoils many.
        spoiled = ~np.isclose(values, true, rtol=0.01, atol=0) & (true > 0)
        yield spoiled.mean() > 0.25, f"rounding changes {_name(g)} by over 1%"


def _name(g: Exploration, symbol: str = "g") -> str:
    return f"{symbol} = {quote(g.text)}" if isinstance(g, Formula) else "the policy's function"


def _sample(g: Exploration, arms: int, horizon: int) -> tuple[np.ndarray, np.ndarray, Array, Array]:
    """Give times, the counts at each, g there, and whether an overflow changed any value."""
    steps = np.concatenate([np.arange(1, 65), np.geomspace(1, horizon - arms, 64).round()])
    steps = np.sort(np.minimum(steps, horizon - arms))
    if is_traced(g):  # The check then runs with every call, so it takes fewer points.
        steps = steps[[0, *range(7, len(steps), 8)]]
    t, n = steps + arms - 1, np.minimum(steps, steps[:, None])
    with jax.ensure_compile_time_eval(), jax.debug_nans(False), jax.debug_infs(False):
        found = _tabulate(jax.lax.stop_gradient(g), t, n, float(horizon), float(arms))
    return t, n, *(found if is_traced(found) else jax.device_get(found))


@small_program
@tolerant
def _tabulate(g: Exploration, *variables: Array) -> tuple[Array, Array]:
    def table(*variables: Array) -> Array:
        return jax.vmap(evaluate, in_axes=(None, 0, 0, None, None))(g, *variables)

    values = table(*variables)
    (capped,) = _capped(jax.make_jaxpr(table)(*variables), *variables)
    return values, (jnp.isfinite(capped) & ~jnp.isclose(values, capped, rtol=1e-3)).any()


def _capped(program: ClosedJaxpr, *inputs: Array) -> list[Array]:
    """Run a program in which overflow gives the largest float. An infinity that is meant stays."""
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(names: Sequence[Var | Literal]) -> list[Any]:
        return [name.val if isinstance(name, Literal) else known[name] for name in names]

    for step in jaxpr.eqns:
        operation, operands = step.primitive, read(step.invars)
        inner = step.params.get("jaxpr" if operation.name == "jit" else "call_jaxpr")
        if inner is not None:
            results = _capped(inner, *operands)
        else:
            results = operation.bind(*operands, **step.params)
            results = results if operation.multiple_results else [results]
        if operation.name in _GROWING and jnp.issubdtype(results[0].dtype, jnp.floating):
            meant = sum(jnp.isinf(x) | (x == 0) for x in map(jnp.asarray, operands)) > 0
            most = jnp.finfo(results[0].dtype).max
            results = [jnp.where(meant, results[0], jnp.clip(results[0], -most, most))]
        known.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)
