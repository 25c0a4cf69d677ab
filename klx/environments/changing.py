"""Arms whose laws change as a run goes on. Regret is against the best arm of each round."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, library_for, quote, whole_number
from klx._errors import InputError
from klx._pytree import as_pytree, assign, pytree
from klx.arms.base import Arms, is_prior, require_arms
from klx.environments.base import Environment, are_in_order, layers_of, rising_rounds
from klx.families import Family

MOST_SEGMENTS = 1000


@pytree
class Changing(Environment):
    """Segments of rounds, each with arms of its own.

    Attributes:
        arms: The arms of each segment, up to 1,000. They are of one kind, and as many in each. Each
            run draws each segment of a prior anew.
        changes: The rounds after which each next segment holds, in rising order. With none, the
            segments share the horizon equally.

    Examples:
        >>> import klx
        >>> swap = Changing([klx.arms.Bernoulli([1, 0]), klx.arms.Bernoulli([0, 1])], changes=[3])
        >>> print(klx.simulate(klx.policies.ucb(), swap, jax.random.key(0), 4, 1, [3]).regret)
        [[1. 2.]]
    """

    arms: Sequence[Arms]  # type: ignore[assignment]
    changes: Array | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.arms, Sequence):
            raise InputError(f"Changing needs a list of arms, not {quote(self.arms)}")
        count = whole_number(len(self.arms), "the number of segments", 1, MOST_SEGMENTS)
        first, *others = segments = tuple(_require_law(one, self) for one in self.arms)
        for place, one in enumerate(others, 2):
            if len(one) != len(first):
                raise InputError(
                    f"segment {place} has {len(one):,} arms, and the first has {len(first):,}: "
                    "the rows must be of equal length"
                )
            if _form(one) != _form(first):
                raise InputError(f"segment {place} is not of the first one's kind and shapes")
        changes = None if self.changes is None else rising_rounds(self.changes, "changes")
        if changes is not None and len(changes) != count - 1:
            raise InputError(f"{count} segments need {count - 1} changes, not {len(changes)}")
        assign(self, arms=segments, changes=changes)

    def __len__(self) -> int:
        return len(self.arms[0])

    @property
    def support(self) -> tuple[float, float]:
        lows, highs = zip(*(one.support for one in self.arms), strict=True)
        xp = library_for((lows, highs))
        return xp.min(xp.asarray(lows)), xp.max(xp.asarray(highs))

    @property
    def family(self) -> Family | None:
        """The family that all the segments have, or None."""
        first, *others = (one.family for one in self.arms)
        return first if all(_is_same(first, other) for other in others) else None

    @property
    def largest_gap(self) -> float:
        return max(one._largest_gap() for one in self.arms)

    def _check(self, horizon: int) -> None:
        changes = np.asarray(
            [] if self.changes is None or is_traced(self.changes) else self.changes
        )
        if len(changes) and changes[0] >= horizon:
            warnings.warn(
                f"the means never change: the first change is after round {changes[0]:,}, and the "
                f"horizon is {horizon:,}",
                stacklevel=2,
            )

    def until(self, horizon: Array | int) -> "Changing":
        if self.changes is not None:
            return self
        count, places = len(self.arms), np.arange(1, len(self.arms), dtype=np.int32)
        # Set without the checks, since a short horizon leaves some segments empty.
        timed = dataclasses.replace(self)
        assign(timed, changes=horizon // count * places + horizon % count * places // count)
        return timed

    def arms_at(self, t: Array | int) -> Arms:
        segment = (t >= jnp.asarray(self.changes)).sum()
        return jax.tree.map(lambda *leaves: jnp.stack(leaves)[segment], *self.arms)

    def _has_valid_settings(self) -> Array | bool:
        return are_in_order(self.changes)


def _require_law(arms: Arms | Environment, holder: Environment) -> Arms:
    if isinstance(arms, Environment):
        name, inner = type(holder).__name__, type(arms).__name__
        raise InputError(
            f"{name} changes the laws of the rewards, which has no meaning for {inner}, an "
            f"environment: put {name} inside it"
        )
    return require_arms(arms)


def _is_same(first: Family | None, second: Family | None) -> bool:
    """Say whether two families are of one kind and, as far as the host can see, equal."""
    if _form(first) != _form(second):
        return False
    return is_traced((first, second)) or jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _form(tree: object) -> Hashable:
    return jax.tree.structure(tree), *map(np.shape, jax.tree.leaves(tree))


@pytree
class Drifting(Environment):
    """Arms whose means are any JAX function of t, the number of rounds already played.

    A mean that leaves its family's range fails the run.

    Attributes:
        arms: Bernoulli, Gaussian, Poisson or exponential arms, or others that are built from their
            `means`. They give the kind and the number of the arms.
        means: The function. It is given one float, and returns a mean for each arm.

    Examples:
        >>> import klx
        >>> def means(t):
        ...     return jnp.array([1 - t / 4, 0.0])
        >>> fading = Drifting(klx.arms.Bernoulli([1, 0]), means)
        >>> print(klx.simulate(klx.policies.ucb(), fading, jax.random.key(0), 2, 1, []).regret)
        [[0.75]]
    """

    arms: Arms
    means: Callable[[Array], ArrayLike]

    def __post_init__(self) -> None:
        if is_prior(_require_law(self.arms, self)) or not callable(self.means):
            raise InputError("Drifting needs arms with fixed means, and then a function of t")
        assign(self, means=as_pytree(self.means))
        try:
            shape = jax.eval_shape(lambda t: jnp.asarray(self.means(t)), 0.0).shape
        except jax.errors.JAXTypeError:
            raise InputError(
                "the means must be a JAX function of t: use jax.numpy, and its where in place of if"
            ) from None
        if shape != (len(self.arms),):
            raise InputError(f"the function must give {len(self.arms)} means, not shape {shape}")
        try:
            jax.eval_shape(self.arms_at, 0)
        except TypeError:
            name = type(self.arms).__name__
            raise InputError(f"{name} arms are not built from their means: use Changing") from None

    def arms_at(self, t: Array | int) -> Arms:
        means = jnp.asarray(self.means(jnp.asarray(t, float)), float)
        return dataclasses.replace(self.arms, means=means)  # type: ignore[type-var]


def changes_of(arms: Arms | Environment, horizon: int) -> list[int]:
    """Return the rounds, before the horizon, after which a new segment holds."""
    segments = [layer.until(horizon) for layer in layers_of(arms) if isinstance(layer, Changing)]
    return [int(t) for layer in segments for t in np.asarray(layer.changes) if t < horizon]
