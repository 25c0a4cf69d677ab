"""Priors: arms that are drawn afresh for each run, so that mean regret is Bayes regret."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx import families
from klx._checks import Floats, as_floats, is_traced, library_for, quote
from klx._errors import InputError
from klx._kernels import sampling
from klx._pytree import as_pytree, assign, declared_ranges, pytree, setting, static
from klx._random import call_with_key, uniform
from klx.arms.base import MAX_ARMS, Arms, Limit, is_prior, require_arms, still_holds
from klx.arms.laws import Bernoulli, Gaussian, gaussian_family, kind_of, law_name

# `Prior` learns the size of its numbers from this many draws, and allows for gaps this much larger.
_PILOT_DRAWS = 64
_GAP_MARGIN = 64


@pytree
class _Counted(Arms):
    """A prior that is told its number of arms. Its other numbers are shared, or one for each."""

    arms: int = setting(
        default=2,
        low=2,
        high=MAX_ARMS,
        whole=True,
        static=True,
        what="a prior's number of arms, which comes first,",
    )

    def __post_init__(self) -> None:
        for name in declared_ranges(self):
            if np.shape(getattr(self, name)) not in ((), (self.arms,)):
                raise InputError(f"give one {name}, or one for each of the {self.arms} arms")

    def __len__(self) -> int:
        return self.arms

    def _each(self, draw: Callable[..., Array], key: Array, *numbers: Floats) -> Array:
        """Draw for each arm, in a way that does not depend on how many arms follow it."""
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(self.arms))
        return jax.vmap(draw)(keys, *(jnp.broadcast_to(x, self.arms) for x in numbers))


@pytree
class BernoulliPrior(_Counted):
    """Bernoulli arms whose means are drawn afresh for each run, uniformly and independently.

    It stands wherever arms do. Mean regret is then Bayes regret, which is regret averaged over
    means that are uniform on [0, 1].

    Attributes:
        arms: The number of arms, 2 unless given.

    Examples:
        >>> len(BernoulliPrior(arms=10))
        10
    """

    support = (0.0, 1.0)
    reward_law = "bernoulli"
    uniform_means = True

    def fresh_arms(self, key: Array) -> Bernoulli:
        """The arms of the run that has this key.

        Args:
            key: One JAX random key.

        Returns:
            Bernoulli arms whose means, of shape (arms,), are independent and uniform on [0, 1].

        Examples:
            >>> BernoulliPrior(arms=3).fresh_arms(jax.random.key(0)).means.shape
            (3,)
        """
        return Bernoulli(jax.vmap(uniform, (None, 0))(key, jnp.arange(self.arms)))


@pytree
class BetaPrior(_Counted):
    """Bernoulli arms whose means are drawn afresh for each run, independently, from Beta(a, b).

    Attributes:
        arms: The number of arms, 2 unless given.
        a: The first shape parameter, of shape () or (arms,), from 1e-15 to 1e15.
        b: The second shape parameter, of the same shapes and range. The means average a / (a + b).

    Examples:
        >>> len(BetaPrior(10, a=2, b=8))
        10
    """

    a: Any = setting(default=1.0, low=1e-15, high=1e15, many=True, what="a shape")
    b: Any = setting(default=1.0, low=1e-15, high=1e15, many=True, what="a shape")
    support = (0.0, 1.0)
    reward_law = "bernoulli"

    def fresh_arms(self, key: Array) -> Bernoulli:
        means = self._each(sampling.beta, key, self.a, self.b)
        return Bernoulli(jnp.where(self._is_valid(), means, jnp.nan))

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        total = self.a + self.b
        mean = self.a / total
        yield _too_close(mean, (mean * (self.b / total) / (total + 1)) ** 0.5)
        yield (mean < 1e-15).all(), "the prior's means are below 1e-15"


@pytree
class GaussianPrior(_Counted):
    """Gaussian arms whose means are drawn afresh for each run, independently, from a normal law.

    Attributes:
        arms: The number of arms, 2 unless given.
        mean: The mean of the normal law of the means, of shape () or (arms,).
        spread: The standard deviation of that law. It is positive, and of the same shapes.
        variance: The variance of one reward. It is positive, and of the same shapes.

    Examples:
        >>> print(GaussianPrior(10, mean=0, spread=1, variance=4).family.variance)
        4.0
    """

    mean: Any = setting(default=0.0, many=True, what="the prior's mean")
    spread: Any = setting(default=1.0, low=0, open_low=True, many=True, what="the spread")
    variance: Any = setting(default=1.0, low=0, open_low=True, many=True, what="the variance")
    reward_law = "gaussian"

    @property
    def family(self) -> families.Gaussian:
        return gaussian_family(self.variance)

    def fresh_arms(self, key: Array) -> Gaussian:
        means = self.mean + self.spread * self._each(sampling.normal, key)
        return Gaussian(jnp.where(self._is_valid(), means, jnp.nan), self.variance)

    def _largest_gap(self) -> float:
        # The sampler's tails end at about 9 standard deviations.
        return np.ptp(self.mean) + 20 * np.max(self.spread)

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        yield _too_close(self.mean, self.spread)
        farthest = abs(self.mean).max() + 5 * self.spread.max()
        yield from Gaussian(farthest * np.ones(self.arms), self.variance)._float32_limits(horizon)


def beta_shapes(prior: object) -> tuple[Floats, Floats] | None:
    """Give a and b if this is a prior that draws Bernoulli means from Beta(a, b); or None."""
    if not isinstance(prior, Arms) or kind_of(prior) is not Bernoulli:
        return None
    if isinstance(prior, BetaPrior) and type(prior).fresh_arms is BetaPrior.fresh_arms:
        return prior.a, prior.b
    is_uniform = still_holds(prior, "uniform_means", "fresh_arms") and prior.uniform_means
    return (np.ones(()), np.ones(())) if is_uniform else None


def _too_close(mean: Floats, deviation: Floats) -> Limit:
    spoilt = float(np.finfo(np.float32).eps) * library_for(mean).abs(mean) > 1e-3 * deviation
    return spoilt.any(), "the prior's means are large beside their spread"


@pytree
class Prior(Arms):
    """Arms that a function of yours draws afresh for each run.

    The policies are given the family of the drawn arms, unless that family's own numbers are
    drawn too. Then there is none, since it would tell the policy what was drawn.

    Args:
        draw_arms: A JAX function `draw_arms(key, **numbers)` that returns the arms of one run.
        **numbers: The function's other arguments. They are float leaves, so other values need no
            new compilation. The number of arms cannot be one: write it in the function.

    Examples:
        Here five Poisson arms have means from a gamma law.

        >>> import klx
        >>> def draw_arms(key, shape):
        ...     return klx.arms.Poisson(jax.random.gamma(key, shape, (5,)))
        >>> prior = Prior(draw_arms, shape=2)
        >>> len(prior), prior.support, prior.family
        (5, (0.0, inf), Poisson())
    """

    _draw_arms: Callable[..., Arms]
    _numbers: dict[str, Floats]
    _family: families.Family | None
    _count: int = static()
    _support: tuple[float, float] = static()
    _law: str | None = static()

    def __init__(self, draw_arms: Callable[..., Arms], **numbers: ArrayLike) -> None:
        if not callable(draw_arms):
            raise InputError(f"a prior needs a function from a key to arms, not {quote(draw_arms)}")
        floats = {name: as_floats(value, name) for name, value in numbers.items()}
        assign(self, _draw_arms=as_pytree(draw_arms), _numbers=floats)
        try:
            jax.eval_shape(self._read_structure, _key())
        except TypeError as error:
            if not numbers:
                raise
            cause = f"a prior's function failed with {quote(str(error))}"
            raise InputError(f"{cause}: its numbers are floats, and cannot set a shape") from error

    def _read_structure(self, key: Array) -> None:
        # What does not depend on the key is computed at once, and so is not traced.
        with jax.ensure_compile_time_eval():
            arms = self.fresh_arms(key)
            if not isinstance(arms, Arms) or is_prior(arms):
                raise InputError(
                    "a prior's function must return arms with fixed means, such as "
                    f"klx.arms.Bernoulli(means), not a {type(arms).__name__}"
                )
            if not is_traced(arms):
                raise InputError(
                    "a prior's function does not use its key, so every run would get the same "
                    "arms: draw them with jax.random, and not with NumPy"
                )
            is_known = not is_traced(arms.support)
            low, high = arms.support if is_known else (-math.inf, math.inf)
            family = arms.family if is_known else None
            assign(self, _count=len(require_arms(arms)), _support=(float(low), float(high)))
        assign(self, _family=None if is_traced(family) else family, _law=law_name(arms))

    def __len__(self) -> int:
        return self._count

    @property
    def support(self) -> tuple[float, float]:
        return self._support

    @property
    def family(self) -> families.Family | None:
        return self._family

    @property
    def reward_law(self) -> str | None:
        """The name of the law of the drawn arms' rewards, if they declare one."""
        return self._law

    def fresh_arms(self, key: Array) -> Arms:
        return call_with_key(functools.partial(self._draw_arms, **self._numbers), key)

    def _pilot(self) -> list[Arms]:
        """Draw some arms, on the host and in float64. Their key is fixed, and is no run's."""
        with jax.enable_x64(), jax.ensure_compile_time_eval():
            drawn = jax.tree.map(np.asarray, _draw_many(self))
        pilot = [jax.tree.map(lambda x, i=i: x[i], drawn) for i in range(_PILOT_DRAWS)]
        try:
            for arms in pilot:
                arms._validate()
        except InputError as error:
            raise InputError(f"in the arms that the prior draws, {error}") from None
        return pilot

    def _largest_gap(self) -> float:
        if math.isfinite(width := super()._largest_gap()):
            return width
        return _GAP_MARGIN * max(np.ptp(np.asarray(arms.means)) for arms in self._pilot())

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        if is_traced(self):
            return
        pilot = self._pilot()
        # Any prior now and then draws means that are very close, which costs next to no regret.
        for limits in zip(*(arms._float32_limits(horizon) for arms in pilot), strict=True):
            is_usual = np.mean([spoilt for spoilt, _ in limits]) > 0.1
            yield is_usual, f"in the arms that the prior draws, {limits[0][1]}"


def _key() -> Array:
    """Make a key of the kind that the engines give a prior."""
    return jax.random.key(0, impl="philox4x32")


@jax.jit
def _draw_many(prior: Prior) -> Arms:
    return jax.vmap(prior.fresh_arms)(jax.random.split(_key(), _PILOT_DRAWS))
