"""An exploration function written as text, whose constants are pytree leaves."""

import dataclasses
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import Floats, as_floats, is_traced, library_for, quote, require
from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx._pytree import Range, pytree, static
from klx.exploration.intervals import Interval, range_of
from klx.exploration.parser import (
    ALL_PULLS,
    EACH,
    FUNCTION_NAMES,
    KNOWN_NUMBERS,
    VARIABLES,
    Expression,
    parse,
)


@pytree
class Formula:
    """An exploration function written as text, which `formula` makes.

    Call it as g(t, n), or as g(t, n, T, K) if it reads the horizon T or the number of arms K. t is
    the number of rounds already played, and n the arm's number of pulls. The arguments broadcast.
    A formula with `sum_arms` also needs `pulls=`, the pulls of all the arms, of shape (arms,).

    Attributes:
        constants: The value of each named constant. These are the pytree's leaves.
        text: The formula as it was typed, but for its spacing.
        tree: The parsed text, for klx's own use.
        ranges: What `within` has declared.

    Examples:
        >>> g = formula("c * log(t)", c=2)
        >>> print(g.text, g.constants["c"], f"{g(100, 10):.4f}")
        c * log(t) 2.0 9.2103
    """

    constants: dict[str, Floats]
    text: str = static()
    tree: Expression = static()
    ranges: tuple[tuple[str, Range], ...] = static(default=())

    def within(self, **ranges: Range) -> "Formula":
        """Declare the range of some constants, which slopes and tuning then keep to.

        Args:
            **ranges: The `Range` of each of those constants.

        Returns:
            The same formula, if its constants are in those ranges.

        Examples:
            >>> formula("rho * log(t)", rho=2).within(rho=Range(0, 1))
            Traceback (most recent call last):
            klx._errors.InputError: rho must be between 0 and 1, but got 2
        """
        for name, allowed in ranges.items():
            dataclasses.replace(allowed, many=True).check(self.constants[name], name)
        return dataclasses.replace(self, ranges=tuple(sorted(ranges.items())))

    def __call__(
        self,
        t: ArrayLike,
        n: ArrayLike,
        T: ArrayLike | None = None,
        K: ArrayLike | None = None,
        *,
        pulls: ArrayLike | Sequence[float] | None = None,
    ) -> Array:
        given = {"t": t, "n": n, "T": T, "K": K, **self.constants}
        used = {name: given[name] for name in sorted(self.tree.names) if name in given}
        if missing := [name for name, value in used.items() if value is None]:
            raise InputError(f"{quote(self.text)} needs {missing[0]}: call it as g(t, n, T, K)")
        values = {name: broadcast_floats(x)[0] for name, x in used.items() if x is not None}
        if self.tree.has_sum:
            if pulls is None:
                raise InputError(
                    f"{quote(self.text)} has sum_arms, so it is no function of one arm alone: "
                    "give it the pulls of all the arms, as in g(t, n, T, K, pulls=[90, 10])"
                )
            values[ALL_PULLS] = jnp.asarray(pulls, float)
        return broadcast_floats(self.tree.evaluate(values))[0]

    def value_range(
        self, t: Iterable[Floats], n: Iterable[Floats], T: ArrayLike, K: ArrayLike
    ) -> Interval:
        """Bounds on max(g, 0) while t and n each stay in a range.

        The true range lies inside the one returned, which may be wider.

        Args:
            t: The least and the greatest number of rounds played, as a pair of numbers or of
                arrays.
            n: The same pair for the arm's pulls. All four ends broadcast.
            T: The horizon.
            K: The number of arms.

        Returns:
            A (low, high) pair, entry by entry. Both are NaN where g may be NaN or divide by 0, and
                if it has `sum_arms`.

        Examples:
            >>> low, high = formula("t / n").value_range((100, 200), (10, 20), T=1000, K=2)
            >>> print(low, high)
            5.0 20.0
        """
        points, xp = {"T": T, "K": K, **self.constants}, library_for((self, t, n, T, K))
        return range_of(self.tree, Interval(*t), Interval(*n), points, xp)

    def __repr__(self) -> str:
        def show(value: Floats) -> str:
            return repr(value if is_traced(value) else np.asarray(value).tolist())

        settings = "".join(f", {name}={show(value)}" for name, value in self.constants.items())
        return f"formula({self.text!r}{settings})"


def formula(text: str, /, **constants: ArrayLike) -> Formula:
    """Make an exploration function from text, in t, n, T, K and named constants.

    t counts the rounds already played and n the arm's pulls; T is the horizon and K the number of
    arms. The text is parsed, and never executed. A policy counts a negative value as 0.

    Args:
        text: Arithmetic with `+ - * / ^`, the comparisons `< <= > >=`, and functions such as `log`,
            `sqrt`, `min` and `where`. `log+(x)` is max(log x, 0). `sum_arms(x)` is the sum of x
            over all the arms, and inside it `n_j` is each arm's pulls in turn.
        **constants: A number for each other name in the text. Constants are pytree leaves, so
            changing them compiles nothing.

    Returns:
        The function, to be called as g(t, n) or as g(t, n, T, K).

    Raises:
        InputError: If the text cannot be read, a name has no value, or a constant is unused,
            reserved or not finite.

    Examples:
        >>> g = formula("c * log+(t / n)", c=0.5)
        >>> print(f"{g(100, 10):.4f}")
        1.1513
    """
    tree = parse(text)
    for name in constants:
        if name in VARIABLES or name in FUNCTION_NAMES:
            raise InputError(f"{name} is reserved, so a constant cannot have that name")
    if EACH in constants and tree.has_sum:
        raise InputError(f"{EACH} is each arm's pulls inside a sum: call the constant otherwise")
    if missing := sorted(tree.names - {*VARIABLES, *KNOWN_NUMBERS, *constants}):
        raise InputError(
            f"the formula {quote(text)} has no value for {quote(missing[0])}: "
            "use t, n, T and K, or give it as a constant"
        )
    if unused := sorted(set(constants) - tree.names):
        raise InputError(f"the constant {quote(unused[0])} is not in the formula {quote(text)}")
    leaves = {name: as_floats(value, f"the constant {name}") for name, value in constants.items()}
    for name, value in leaves.items():
        require(value, np.isfinite, f"the constant {name} must be finite")
    return Formula(leaves, " ".join(text.split()), tree)


def log_t(c: ArrayLike = 0.0) -> Formula:
    """log t + c log log t, the exploration of kl-UCB.

    t is the number of rounds already played. It is raised to 3 if below it, so that log log t is
    positive.

    Args:
        c: The weight of the second term, one number. The theorems on kl-UCB take c = 3.

    Returns:
        The formula, with the constant `c`.

    Examples:
        >>> print(f"{log_t()(100, 10):.4f} {log_t(c=3)(100, 10):.4f}")
        4.6052 9.1867

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return formula("log(max(t, 3)) + c * log(log(max(t, 3)))", c=c)


def log_ratio() -> Formula:
    """log+(t / n), the exploration of kl-UCB+.

    t is the number of rounds already played, n the arm's number of pulls, and log+ x is
    max(log x, 0).

    Returns:
        The formula, to be called as g(t, n).

    Examples:
        >>> print(f"{log_ratio()(100, 10):.4f}")
        2.3026

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return formula("log+(t / n)")


def log_budget() -> Formula:
    """log+(T / (K n)), the exploration of MOSS.

    T is the horizon, K the number of arms, n the arm's number of pulls, and log+ x is
    max(log x, 0). It is 0 once an arm has had its even share T / K of the rounds.

    Returns:
        The formula, to be called as g(t, n, T, K).

    Examples:
        >>> print(f"{log_budget()(100, 10, T=1000, K=2):.4f}")  # log 50
        3.9120

    References:
        J.-Y. Audibert and S. Bubeck, "Minimax Policies for Adversarial and Stochastic Bandits",
        Conference on Learning Theory (COLT), 2009.
    """
    return formula("log+(T / (K * n))")


def plus_plus() -> Formula:
    """log+(x (1 + (log+ x)²)) with x = T / (K n), the exploration of kl-UCB++.

    T is the horizon, K the number of arms, n the arm's number of pulls, and log+ x is
    max(log x, 0).

    Returns:
        The formula, to be called as g(t, n, T, K).

    Examples:
        >>> print(f"{plus_plus()(100, 10, T=1000, K=2):.4f}")
        6.7034

    References:
        P. Ménard and A. Garivier, "A Minimax and Asymptotically Optimal Algorithm for Stochastic
        Bandits", Algorithmic Learning Theory (ALT), 2017. arXiv:1702.07211.
    """
    return formula("log+(T / (K * n) * (1 + log+(T / (K * n))^2))")
