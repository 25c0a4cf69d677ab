"""The numbers of a policy that slopes are taken in, and how far each of them is moved."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from klx._checks import Floats, positive, quote, unknown
from klx._errors import InputError
from klx._pytree import Range, declared_ranges, pytree, static
from klx.exploration.calling import Exploration, evaluate, formulas_in, of_one_arm
from klx.exploration.formulas import Formula
from klx.policies.base import AnyPolicy, unwrapped
from klx.policies.indexed import FormulaIndex
from klx.policies.posterior import PosteriorPolicy

# Below this, g barely explores, and a change in it is measured against this and not against g.
_SMALLEST_G = 0.1
# A step is sought among these many halvings of the longest, to about four digits.
_HALVINGS, _BISECTIONS = 64.0, 22
SCALE = Range(0, 1, open_low=True, what="the scale")
_Tree = TypeVar("_Tree")


@runtime_checkable
class _HasG(Protocol):
    g: Exploration


def find_g(policy: Any) -> Exploration | None:
    """Return the exploration function among the policy's traced fields, or its typed index."""
    inner = unwrapped(policy)
    if isinstance(inner, FormulaIndex):
        return inner.formula
    if not isinstance(inner, _HasG) or not callable(g := inner.g):
        return None
    return g if any(part is g for part in jax.tree.leaves(policy, lambda x: x is g)) else None


def role_in(policy: Any) -> str:
    """Say whether what `find_g` finds is a "g" or an "index"."""
    return "index" if isinstance(unwrapped(policy), FormulaIndex) else "g"


def g_of(policy: AnyPolicy) -> Exploration:
    """Return the policy's exploration function, or raise."""
    if (g := find_g(policy)) is None:
        raise InputError(
            f"the policy {type(unwrapped(policy)).__name__} has no exploration function g: "
            "use kl-UCB, UCB, MOSS or an empirical KL-UCB"
        )
    return g


def replaced(tree: _Tree, old: object, new: object, rest: Callable = lambda leaf: leaf) -> _Tree:
    """Replace one part of a pytree, and apply `rest` to each leaf outside that part."""
    return jax.tree.map(lambda x: new if x is old else rest(x), tree, is_leaf=lambda x: x is old)


def with_g(policy: AnyPolicy, g: Exploration) -> AnyPolicy:
    return replaced(policy, g_of(policy), g)


def floating(tree: object) -> np.ndarray:
    """Say of each leaf whether it is a real number, and so has a slope."""
    leaves = jax.tree.leaves(tree)
    return np.array([jnp.issubdtype(jnp.result_type(x), jnp.floating) for x in leaves], bool)


def flattened(tree: object, chosen: tuple[bool, ...]) -> tuple[Array, Callable]:
    """Join the chosen leaves into one vector, and give the function that parts them again."""
    leaves = zip(jax.tree.leaves(tree), chosen, strict=True)
    return ravel_pytree([jnp.asarray(leaf, float) for leaf, is_chosen in leaves if is_chosen])


@pytree
class Settings:
    """Numbers by name, and the function that makes a policy of them."""

    numbers: dict[str, Floats]
    make: Callable[..., AnyPolicy] = static()


def policy_of(source: AnyPolicy | Settings) -> AnyPolicy:
    return source.make(**source.numbers) if isinstance(source, Settings) else source


def _in_g(source: AnyPolicy | Settings) -> np.ndarray:
    """Say of each leaf whether it lies in g."""
    if isinstance(source, Settings) or (g := find_g(source)) is None:
        return np.zeros(len(jax.tree.leaves(source)), bool)
    marked = replaced(source, g, jax.tree.map(lambda _: True, g), lambda _: False)
    return np.array(jax.tree.leaves(marked), bool)


def _declared(tree: object) -> Iterator[tuple[Range, Floats]]:
    """Yield each real number in a pytree that has a declared range, with that range."""
    if isinstance(tree, Formula):
        yield from ((allowed, tree.constants[name]) for name, allowed in tree.ranges)
    if isinstance(tree, PosteriorPolicy) and tree.prior is not None:
        yield from zip(tree.prior_ranges, tree.prior, strict=True)
    for name, allowed in declared_ranges(tree).items():
        if not allowed.whole and vars(tree)[name] is not None:
            yield allowed, vars(tree)[name]
    for child in jax.tree.leaves(tree, lambda part: part is not tree):
        yield from _declared(child) if child is not tree else ()


@pytree
class Parameters:
    """Some leaves of a policy, or of the settings that make one, as one vector.

    A number must keep the sign that `signs` gives it, where that is not 0.
    """

    source: Any
    moved: tuple[bool, ...] = static()
    signs: ArrayLike = 0.0

    @classmethod
    def of(cls, source: AnyPolicy | Settings, whose: str | None = None) -> "Parameters":
        """Take the real numbers of "g" or of the "policy"; by default g's, if it has any."""
        if whose not in (None, "g", "policy"):
            raise unknown("value for `of`", str(whose), ("g", "policy"))
        real, in_g, policy = floating(source), _in_g(source), policy_of(source)
        only_g = whose == "g" or (whose is None and (real & in_g).any())
        if (moved := real & in_g if only_g else real).any():
            return cls(source, tuple(moved.tolist()))
        if only_g or find_g(policy) is not None:
            g = g_of(policy)
            text = quote(g.text if isinstance(g, Formula) else g)
            raise InputError(
                f"{role_in(policy)} = {text} has no constants to move: "
                "give it some, as c is in 'c * log(t)'"
            )
        raise InputError(
            f"the policy {type(unwrapped(policy)).__name__} has no exploration function, and no "
            "other numbers to move: give it a setting that is one, such as a prior or a discount, "
            "or keep your own in the fields of a klx.pytree"
        )

    @property
    def values(self) -> Array:
        return flattened(self.source, self.moved)[0]

    @property
    def in_g(self) -> np.ndarray:
        """Whether each number lies in g."""
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(self.source)]
        return np.repeat(_in_g(self.source), np.multiply(sizes, self.moved))

    @property
    def is_sampled(self) -> bool:
        """Whether there is a g that can be evaluated before any reward is drawn."""
        g = find_g(policy := policy_of(self.source))
        reads_rewards = any(part._reads_rewards for part in formulas_in(g))
        return g is not None and role_in(policy) == "g" and not reads_rewards

    def at(self, values: Array) -> Any:
        """Return the source, with these values in the moved leaves."""
        new = iter(flattened(self.source, self.moved)[1](values))
        leaves, structure = jax.tree.flatten(self.source)
        pairs = zip(leaves, self.moved, strict=True)
        return jax.tree.unflatten(structure, [next(new) if moved else x for x, moved in pairs])

    def policy_at(self, values: Array) -> AnyPolicy:
        return policy_of(self.at(values))

    def by_name(self, values: Array) -> dict[str, Any]:
        """Name the moved leaves: by their settings or constants, or else by their paths."""
        source = self.at(values)
        if isinstance(source, Settings):
            return source.numbers
        moved = {id(x) for x, on in zip(jax.tree.leaves(source), self.moved, strict=True) if on}
        root = g_of(source) if self.in_g.all() else source
        paths = jax.tree.leaves_with_path(root.constants if isinstance(root, Formula) else root)
        named = {jax.tree_util.keystr(at, simple=True, separator="."): x for at, x in paths}
        return {name: leaf for name, leaf in named.items() if id(leaf) in moved}

    def allows(self, values: Array) -> Array:
        """Say whether every setting of the policy is in its range at these values."""
        holds = [jnp.all(allowed.holds(x)) for allowed, x in _declared(self.policy_at(values))]
        return jnp.array([*holds, (values * self.signs >= 0).all()]).all()

    def g_on_sample(self, values: Array, arms: int, horizon: ArrayLike) -> Array:
        """Evaluate g at some (t, n) that play can reach, log-spaced in both; or give 1."""
        if not self.is_sampled:
            return jnp.ones((1, 1))
        g = g_of(self.policy_at(values))
        ladder = jnp.round(jnp.maximum(horizon - arms, 1) ** jnp.linspace(0, 1, 12))
        times, counts = ladder + arms - 1, jnp.minimum(ladder, ladder[:, None])
        return jax.vmap(lambda t, n: evaluate(of_one_arm(g), t, n, horizon, arms))(times, counts)

    def each_alone(self, function: Callable[..., _Tree], *more: ArrayLike) -> _Tree:
        """Call `function(mask, *more[i])` for each number i, with a mask that singles it out."""
        places = jnp.arange(len(self.in_g))
        rows = places, *(jnp.broadcast_to(x, places.shape) for x in more)
        return lax.map(lambda row: function(places == row[0], *row[1:]), rows, batch_size=128)

    def half_widths(self, given: object) -> Array:
        """Read the half-widths that the user fixed, as a vector with NaN for the rest."""
        if given is None:
            return jnp.full(len(self.in_g), jnp.nan)
        widths = jax.tree.map(lambda width: positive(width, "a half-width"), given)
        policy, g = self.source, find_g(self.source)
        widths = widths.constants if isinstance(widths, Formula) else widths
        if isinstance(g, Formula) and isinstance(widths, dict):
            for name in widths.keys() - g.constants.keys():
                raise unknown("constant", str(name), g.constants)
            widths = replaced(g, g.constants, dict.fromkeys(g.constants, np.nan) | widths)
        if g is not None and type(widths) is type(g):
            widths = replaced(policy, g, widths, lambda _: np.nan)
        try:
            widths = jax.tree.broadcast(widths, policy)
            widths = jax.tree.map(
                lambda x, leaf: jnp.broadcast_to(x, np.shape(leaf)), widths, policy
            )
        except ValueError:
            raise InputError(
                "half_widths must be one number, a dict of a formula's constants, or a pytree "
                "like g or like the policy"
            ) from None
        return flattened(widths, self.moved)[0]


@jax.jit
def secant_ends(
    parameters: Parameters,
    arms: int,
    horizon: ArrayLike,
    scale: ArrayLike,
    fixed: ArrayLike = jnp.nan,
    least_size: ArrayLike = 0.0,
) -> tuple[Array, Array]:
    """Find the two values between which each number's secant is taken.

    The half-width is `scale` times the number's size, shortened until g changes nowhere by more
    than `scale` of its own size; or it is `fixed`, where that is not NaN. An end that is out of
    range, or at which g would be NaN, is left at the number itself.
    """
    values = parameters.values
    here = parameters.g_on_sample(values, arms, horizon)
    typical = jnp.mean(here, where=jnp.isfinite(here))
    most_change = 1.0001 * scale * jnp.maximum(here, jnp.fmax(typical, _SMALLEST_G))

    def judge(moved: Array) -> tuple[Array, Array]:
        there = parameters.g_on_sample(moved, arms, horizon)
        is_allowed = parameters.allows(moved)
        is_too_far = is_allowed & (abs(there - here) > most_change).any()
        return ~is_allowed | jnp.isnan(there).any(), is_too_far

    def distances_from_high(values: Array) -> Array:
        found = _declared(parameters.policy_at(values))
        distances = [jnp.ravel(allowed.high - x) for allowed, x in found if allowed.from_high]
        return jnp.concatenate([jnp.zeros(0), *distances])

    def ends(this: Array, value: Array, size: Array, fixed: Array) -> tuple[Array, Array]:
        def both_sides(width: Array) -> tuple[Array, Array]:
            return jax.vmap(judge)(jnp.where(this, value + jnp.array([[-1], [1]]) * width, values))

        def bisect(step: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            # The first try is the longest step itself, which then stands if it is short enough.
            middle = jnp.where(step == 0, 0, (bracket[0] + bracket[1]) / 2)
            undefined, too_far = both_sides(longest * jnp.exp2(-middle))
            shorten = undefined.all() | too_far.any()
            return jnp.where(shorten, middle, bracket[0]), jnp.where(shorten, bracket[1], middle)

        # The size of a discount is its distance from 1, in units of this number.
        distances, rates = jax.jvp(distances_from_high, (values,), (this.astype(values.dtype),))
        longest = scale * jnp.min(distances.clip(1 / horizon) / abs(rates), initial=size)
        bracket = jnp.zeros(()), jnp.full((), _HALVINGS)
        halvings = lax.fori_loop(0, _BISECTIONS, bisect, bracket)[1]
        width = jnp.where(jnp.isnan(fixed), longest * jnp.exp2(-halvings), fixed)
        down, up = jnp.where(both_sides(width)[0], 0, width)
        return value - down, value + up

    unit = (values == 0) & (least_size == 0) | parameters.in_g & parameters.is_sampled
    sizes = jnp.maximum(abs(values), jnp.where(unit, 1, least_size))
    return parameters.each_alone(ends, values, sizes, fixed)
