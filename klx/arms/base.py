"""What a set of arms is, and the checks that all kinds share."""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx import families
from klx._capabilities import declarer
from klx._checks import Floats, as_floats, is_traced, library_for, quote, require
from klx._errors import InputError
from klx._pytree import Range, declared_ranges
from klx._random import call_with_key

MAX_ARMS = 100_000

# Some numbers, a test of them that NumPy and JAX can both run, and the rule in words.
Rule = tuple[Floats, Callable[[Floats], ArrayLike], str]
# Whether the dtype spoils a problem, as a flag that may be traced, and the way in words.
Limit = tuple[ArrayLike, str]


class Bound(NamedTuple):
    """A lower bound C log T on the regret after T rounds, as T grows.

    Attributes:
        name: Whose bound it is.
        constant: C. It is NaN if the bound does not hold for these arms.
        note: What it assumes, as in "if the means are unimodal"; or why it does not hold.
    """

    name: str
    constant: float
    note: str


class Arms:
    """A law of rewards for each arm. A subclass is a `klx.pytree` with `means` and `draw`.

    One object is all the arms of a problem, and `len` gives their number.

    Attributes:
        means: Each arm's true mean reward, of shape (arms,). Regret is measured against the
            largest.
        variances: The variance of each arm's reward, needed only by arms that can be tilted.
        arm_values: What each arm is worth, of shape (arms,), if that is not its mean. Regret then
            counts each arm's gap to the largest of these.
        regret_name: What tables and plots call the regret.

    Examples:
        >>> import jax, klx
        >>> @klx.pytree
        ... class Uniform(Arms):
        ...     means: jax.Array
        ...     support = (0.0, 1.0)
        ...     def draw(self, arm, key):
        ...         return self.means[arm] + jax.random.uniform(key, minval=-0.1, maxval=0.1)
        >>> arms = Uniform(jnp.array([0.5, 0.4]))
        >>> len(arms), arms.family
        (2, Bernoulli())
    """

    means: Any
    variances: Any
    arm_values: Any = None
    regret_name = "regret"
    reward_law: Any = None
    uniform_means: ClassVar[bool] = False

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest reward."""
        return -math.inf, math.inf

    @property
    def family(self) -> families.Family | None:
        """The family whose kl suits these arms: Bernoulli for any law on [0, 1], or else None."""
        low, high = self.support
        return families.Bernoulli() if low >= 0 and high <= 1 else None

    def draw(self, arm: Array, key: Array) -> Array:
        """Draw one reward of one arm.

        Args:
            arm: The arm, one integer counted from 0. It may be traced.
            key: One JAX random key. The same arm and key give the same reward.

        Returns:
            The reward, as one float.

        Examples:
            >>> import jax, klx
            >>> print(klx.arms.Bernoulli([0, 1]).draw(1, jax.random.key(0)))
            1.0
        """
        raise NotImplementedError

    def fresh_arms(self, key: Array) -> "Arms":
        """Give the arms of one run. A class that overrides this method is a prior.

        Args:
            key: One JAX random key.

        Returns:
            Arms with fixed means. They are these arms themselves, unless these are a prior.
        """
        return self

    def cumulant(self, theta: Floats, about: Floats | None = None) -> Floats:
        """Compute log E exp(theta (X - about)) for each arm's reward X.

        A subclass need not define this. With it, `tilted` and `variances`, klx can sample rare
        runs.

        Args:
            theta: Numbers whose last axis is over the arms.
            about: The origin of the rewards. It is each arm's mean unless given.

        Returns:
            The cumulant, of theta's shape. It is infinite where the expectation is.
        """
        raise NotImplementedError(f"{type(self).__name__} arms have no cumulant")

    def tilted(self, theta: Floats) -> "Arms":
        """Multiply the chance of each reward x by exp(theta (x - mean) - cumulant(theta)).

        Args:
            theta: Numbers whose last axis is over the arms, at which the cumulant is finite.

        Returns:
            The arms that pay by those chances.
        """
        raise NotImplementedError(f"{type(self).__name__} arms cannot be tilted")

    def regret_bound(self) -> Bound | None:
        """Give the arms' own lower bound on regret. It is called on the host, in float64.

        Returns:
            The bound. Unless a subclass says otherwise it is None, and klx then gives the bound
                that it knows for the arms' law, if their regret is in their means.
        """
        return None

    def __len__(self) -> int:
        return np.shape(self.means)[-1]

    def _rules(self) -> Iterator[Rule]:
        """Yield what the numbers must satisfy: the range of each setting, and finite means."""
        ranges = {} if is_prior(self) else {"means": Range(what="a mean")}
        for name, allowed in (ranges | declared_ranges(self)).items():
            if (value := getattr(self, name)) is not None:
                yield value, allowed.holds, f"{allowed.what or name} must be {allowed}"

    def _validate(self) -> None:
        for rule in self._rules():
            require(*rule)

    def _is_valid(self) -> Array:
        """Check the rules as one flag, for numbers that the host cannot see."""
        return jnp.stack([jnp.all(holds(value)) for value, holds, _ in self._rules()]).all()

    def _largest_gap(self) -> float:
        """Give a gap that no run exceeds."""
        return np.ptp(np.asarray(self.support if is_prior(self) else values_of(self), float))

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        """Yield the ways in which float32 would play a noticeably different problem."""
        if is_prior(self):
            return
        xp = library_for(self.means)
        means = xp.asarray(self.means, float)
        # Traced, a negligible mean beside others is let through: nothing could be done about it.
        sizes = abs(means).max() if is_traced(means) else abs(means)
        outside = ((sizes != 0) & (sizes < 1e-15)) | (sizes > 1e15)
        yield outside.any(), "a mean is outside 1e-15 to 1e15 in size"
        means = xp.asarray(values_of(self), float)
        rounded = means.astype(np.float32).astype(means.dtype)
        gaps, played = means.max() - means, rounded.max() - rounded
        # The second term lets through means that differ only by float64's own rounding.
        spoilt = abs(played - gaps) > 0.01 * gaps + 1e-14 * abs(means)
        yield spoilt.any(), "rounding the means changes a gap by over 1%"
        if is_traced(means):
            # These were rounded before klx saw them, so a tie may be a gap that was lost.
            rounding = float(np.finfo(np.float32).eps) * sizes
            yield gaps.max() < 50 * rounding, "every gap is within the rounding of the means"


def require_arms(arms: object) -> Arms:
    """Return the arms, or raise if they are something else or several instances at once."""
    if not isinstance(arms, Arms):
        raise InputError(f"arms must be like klx.arms.Bernoulli([0.9, 0.8]), not {quote(arms)}")
    if not is_prior(arms) and np.ndim(arms.means) != 1:
        raise InputError(f"the means have shape {np.shape(arms.means)}: vmap over many instances")
    return arms


def values_of(arms: Arms) -> Floats:
    """Give the numbers whose gaps regret counts: the arms' own, or else their means."""
    return arms.means if arms.arm_values is None else arms.arm_values


def has_own_gaps(arms: Arms) -> bool:
    """Say whether regret counts gaps in something other than the means."""
    return inspect.getattr_static(arms, "arm_values") is not None


def require_mean_regret(arms: Arms, who: str) -> None:
    """Refuse arms that define their own gaps."""
    if has_own_gaps(arms):
        raise InputError(
            f"{who} is about the arms' means, and {type(arms).__name__} arms define other gaps: "
            "give plain arms, or ask for the mean regret of these"
        )


def is_prior(arms: object) -> bool:
    """Say whether each run draws arms of its own."""
    return isinstance(arms, Arms) and type(arms).fresh_arms is not Arms.fresh_arms


def still_holds(arms: Arms, promise: str, method: str = "draw") -> bool:
    """Say whether a subclass of `Arms` defines a name, and no later one overrides the method."""
    return declarer(type(arms), promise, (method,)) not in (None, Arms)


def arms_of_run(arms: Arms, key: Array) -> Arms:
    """Give the arms that one run plays, which are these unless they are a prior."""
    return call_with_key(arms.fresh_arms, key) if is_prior(arms) else arms


def per_arm(values: object, what: str) -> Floats:
    """Return numbers as floats, or raise unless their last axis can be that of a bandit's arms."""
    floats = as_floats(values, what)
    count = floats.shape[-1] if floats.ndim else 1
    if not 2 <= count <= MAX_ARMS:
        raise InputError(f"a bandit needs from 2 to {MAX_ARMS:,} arms, but got {count:,}")
    return floats
