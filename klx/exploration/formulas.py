"""An exploration function or an index written as text, whose constants are pytree leaves."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._checks import Floats, as_floats, is_traced, quote, require
from klx._errors import InputError
from klx._numerics import broadcast_floats
from klx._pytree import Range, pytree, static
from klx.exploration.parser import (
    ALL_ARMS,
    FUNCTION_NAMES,
    KNOWN_NUMBERS,
    OF_FAMILY,
    OF_REWARDS,
    OVER_ARMS,
    VARIABLES,
    Expression,
    parse,
)


@pytree
class Formula:
    """An exploration function or an index written as text, which `formula` makes.

    Call it as g(t, n), or as g(t, n, T, K) if it reads the horizon T or the number of arms K. t is
    the number of rounds already played, and n the arm's number of pulls. The arguments broadcast.
    A formula with `sum_arms` also needs `pulls=`, the pulls of all the arms, of shape (arms,).
    One that reads the rewards, or calls the family's functions, can be evaluated only by a policy.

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
        if self._reads_rewards:
            raise InputError(
                f"{quote(self.text)} reads the rewards or the family, so it is no function of t "
                "and n: give it to an index policy, and call that policy's indices(state)"
            )
        if self._reads_data and pulls is None:
            raise InputError(
                f"{quote(self.text)} goes over the arms, so it is no function of one arm alone: "
                "give it the pulls of all the arms, as in g(t, n, T, K, pulls=[90, 10])"
            )
        data = {} if pulls is None else {ALL_ARMS: {"n_j": jnp.asarray(pulls, float)}}
        return self._at(data, t, n, T, K)

    def _at(self, data: Mapping[str, object], *variables: ArrayLike | None) -> Array:
        """Evaluate it at t, n, T and K, with the other values that it reads in `data`."""
        given = dict(zip(VARIABLES, variables, strict=True)) | self.constants
        used = {name: given[name] for name in sorted(self.tree.names) if name in given}
        if missing := [name for name, value in used.items() if value is None]:
            raise InputError(f"{quote(self.text)} needs {missing[0]}: call it as g(t, n, T, K)")
        values = {name: broadcast_floats(x)[0] for name, x in used.items() if x is not None}
        return broadcast_floats(self.tree.evaluate({**data, **values}))[0]

    @property
    def _statistics(self) -> frozenset[str]:
        """The statistics of the rewards that it reads, of its own arm or of each."""
        own = self.tree.names.intersection(OF_REWARDS).difference(self.constants)
        return own | self.tree.names_of_each - {"n_j"}

    @property
    def _reads_rewards(self) -> bool:
        return bool(self._statistics) or self.tree.calls(*OF_FAMILY)

    @property
    def _reads_data(self) -> bool:
        """Whether it is no function of t, n, T and K alone."""
        return self._reads_rewards or self.tree.calls(*OVER_ARMS)

    def __repr__(self) -> str:
        def show(value: Floats) -> str:
            return repr(value if is_traced(value) else np.asarray(value).tolist())

        settings = "".join(f", {name}={show(value)}" for name, value in self.constants.items())
        return f"formula({self.text!r}{settings})"


def formula(text: str, /, **constants: ArrayLike) -> Formula:
    """Make an exploration function or an index from text, in t, n, T, K and named constants.

    t counts the rounds already played and n the arm's pulls; T is the horizon and K the number of
    arms. The text is parsed, and never executed. A policy counts a negative g as 0.

    It may also read the arm's `mean` and biased `variance`, and the largest mean, `best_mean`; a
    constant of one of those names takes its place. It may call `kl(p, q)`, `upper(mean, radius)`
    and `lower(mean, radius)` of the policy's family.

    Args:
        text: Arithmetic with `+ - * / ^`, the comparisons `< <= > >=`, and functions such as `log`,
            `sqrt`, `min` and `where`. `log+(x)` is max(log x, 0). `sum_arms(x)`, `max_arms(x)` and
            `min_arms(x)` go over all the arms, and inside them `n_j`, `mean_j` and `variance_j`
            are each arm's in turn.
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
    for name in sorted(tree.names_of_each.intersection(constants)):
        what = "pulls" if name == "n_j" else name.removesuffix("_j")
        raise InputError(f"{name} is each arm's {what} inside a sum: call the constant otherwise")
    if missing := sorted(tree.names - {*VARIABLES, *OF_REWARDS, *KNOWN_NUMBERS, *constants}):
        raise InputError(
            f"the formula {quote(text)} has no value for {quote(missing[0])}: "
            "use t, n, T, K, mean, variance and best_mean, or give it as a constant"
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
