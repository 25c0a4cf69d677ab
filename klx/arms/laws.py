"""The built-in laws of reward, and the facts about each that engines and theorems use."""

import copy
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from klx import families
from klx._checks import Floats, is_traced, library_for
from klx._errors import InputError
from klx._kernels import sampling
from klx._kernels.over_arms import entry
from klx._numerics import tolerant
from klx._pytree import Range, assign, pytree, setting, static
from klx._random import uniform
from klx.arms.base import Arms, Limit, Rule, has_own_gaps, is_prior, per_arm, still_holds


class Law(Arms):
    """Built-in arms. Read their facts through `law_of`, since a subclass may override `draw`."""

    # About what share of a round's time on a CPU goes to a draw. A sampler that rejects takes most.
    draw_cost: ClassVar[float] = 0.7

    @property
    def natural_family(self) -> families.Family | None:
        """The one-parameter exponential family to which the laws belong, if there is one."""
        return None

    @property
    def sums_at_once(self) -> bool:
        """Whether rewards are never negative, and `draw_sum` or a binomial draw gives their sum."""
        return False

    def draw_sum(self, key: Array, mean: Array, count: Array) -> Array:
        """Draw the sum of `count` rewards, at least 1, from the law of this kind with this mean."""
        raise NotImplementedError

    def quadrature(self) -> tuple[Floats, Floats] | None:
        """Give values, and a row of weights for each arm, that stand for bounded laws; or None."""
        return None

    def _with(self, **fields: Floats) -> Self:
        """Copy the arms with other numbers, which are not checked."""
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed


class ByMeans(Law):
    """Built-in arms that are made from their means, and whose likelihood is smooth in them."""

    def __post_init__(self) -> None:
        per_arm(self.means, "the means")

    def log_likelihood(self, reward: Array) -> Array:
        """Give each arm's log chance or log density of a reward, less any term in it alone."""
        raise NotImplementedError


class _Finite(Law):
    """Laws on a few values, whose `quadrature` is exact."""

    draw_cost = 0.125

    def quadrature(self) -> tuple[Floats, Floats]:
        raise NotImplementedError

    @tolerant
    def cumulant(self, theta: Floats, about: Floats | None = None) -> Floats:
        xp, (values, chances) = library_for((self, theta, about)), self.quadrature()
        origin = xp.asarray(self.means if about is None else about, float)[..., None]
        powers = _times(xp.asarray(theta, float)[..., None], values[..., None, :] - origin)
        powers = xp.where(chances > 0, powers, 0)
        # About the mean the powers average 0, and without them the sum has only positive terms.
        terms = _exp_remainder(powers) if about is None else xp.expm1(powers)
        near = xp.log1p((chances * terms).sum(-1))
        top = powers.max(-1, keepdims=True)
        scaled = chances * xp.exp(xp.where(powers == top, 0, powers - top))
        return xp.where((near > -1) & (near < 60), near, top[..., 0] + xp.log(scaled.sum(-1)))

    @tolerant
    def _tilted_chances(self, theta: Floats) -> Floats:
        xp, (values, chances) = library_for((self, theta)), self.quadrature()
        slope = xp.asarray(theta, float)[..., None]
        # Powers are measured from the end that theta favours, so none overflows.
        signed = xp.where(chances > 0, xp.where(slope < 0, -1, 1) * values[..., None, :], -np.inf)
        weights = chances * xp.exp(_times(abs(slope), signed - signed.max(-1, keepdims=True)))
        return weights / weights.sum(-1, keepdims=True)


@pytree
class Bernoulli(_Finite, ByMeans):
    """Each arm pays 1 with the chance given by its mean, and else 0.

    Attributes:
        means: Each arm's chance of paying 1, of shape (arms,), in [0, 1].

    Examples:
        >>> arms = Bernoulli([0.9, 0.8])
        >>> len(arms), arms.support, arms.family
        (2, (0.0, 1.0), Bernoulli())
    """

    means: Any = setting(low=0, high=1, many=True, what="a Bernoulli mean")
    support = (0.0, 1.0)
    reward_law = "bernoulli"
    natural_family = families.Bernoulli()
    sums_at_once = True

    def draw(self, arm: Array, key: Array) -> Array:
        return (uniform(key) < entry(self.means, arm)).astype(float)

    @property
    def variances(self) -> Floats:
        return self.means * (1 - self.means)

    def tilted(self, theta: Floats) -> Self:
        return self._with(means=self._tilted_chances(theta)[..., 1])

    def log_likelihood(self, reward: Array) -> Array:
        return jnp.log(jnp.where(reward == 1, self.means, 1 - self.means))

    def quadrature(self) -> tuple[Floats, Floats]:
        return np.array([0.0, 1.0]), library_for(self).stack([1 - self.means, self.means], -1)


@pytree
class Beta(Law):
    """Arm i pays a draw from Beta(a[i], b[i]), whose mean is a / (a + b).

    The rewards are continuous in [0, 1], with a density proportional to x^(a - 1) (1 - x)^(b - 1).

    Attributes:
        a: Each arm's first shape parameter, of shape (arms,), from 1e-15 to 1e15.
        b: Each arm's second shape parameter, of the same shape and range.

    Examples:
        >>> Beta([2, 1], [2, 3]).means
        array([0.5 , 0.25])
    """

    a: Any = setting(low=1e-15, high=1e15, many=True, what="a shape")
    b: Any = setting(low=1e-15, high=1e15, many=True, what="a shape")
    support = (0.0, 1.0)
    reward_law = "beta"

    def __post_init__(self) -> None:
        if per_arm(self.a, "a").shape != np.shape(self.b):
            raise InputError(f"a has shape {self.a.shape} and b {self.b.shape}: they must match")

    @property
    def means(self) -> Floats:
        """Each arm's mean reward, a / (a + b), of shape (arms,)."""
        return self.a / (self.a + self.b)

    def draw(self, arm: Array, key: Array) -> Array:
        return sampling.beta(key, entry(self.a, arm), entry(self.b, arm))

    @property
    def variances(self) -> Floats:
        total = self.a + self.b
        return self.means * (self.b / total) / (total + 1)

    def quadrature(self) -> tuple[Floats, Floats]:
        if is_traced(self):
            raise InputError("the quantiles of Beta arms are found on the host, not under jit")
        levels, weights = _tanh_sinh()
        return special.betaincinv(self.a[:, None], self.b[:, None], levels), weights


@pytree
class Gaussian(ByMeans):
    """Normal rewards. The variance is one number, or one for each arm.

    An arm pays its mean plus sqrt(variance) times a standard normal draw.

    Attributes:
        means: Each arm's mean reward, of shape (arms,).
        variance: The variance of one reward, 1 unless given. It is positive, and of shape () or
            (arms,).

    Examples:
        >>> print(Gaussian([0, 1], variance=[1, 4]).family.variance)
        [1. 4.]
    """

    means: Any = setting(many=True, what="a mean")
    variance: Any = setting(default=1.0, low=0, open_low=True, many=True, what="a variance")
    reward_law = "gaussian"
    draw_cost = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.variance.shape not in ((), self.means.shape, self.means.shape[:-1]):
            raise InputError(f"give one variance, or one for each of the {len(self)} arms")

    @property
    def family(self) -> families.Family | None:
        """The Gaussian family, with each arm's own variance."""
        return self.natural_family

    @property
    def natural_family(self) -> families.Gaussian:
        return gaussian_family(self.variance)

    def draw(self, arm: Array, key: Array) -> Array:
        spreads = jnp.broadcast_to(jnp.sqrt(self.variance), len(self))
        return entry(self.means, arm) + entry(spreads, arm) * sampling.normal(key)

    @property
    def variances(self) -> Floats:
        return library_for(self).broadcast_to(self.variance, self.means.shape)

    @tolerant
    def cumulant(self, theta: Floats, about: Floats | None = None) -> Floats:
        return theta * (self.variance * theta / 2 + (0 if about is None else self.means - about))

    @tolerant
    def tilted(self, theta: Floats) -> Self:
        return self._with(means=self.means + theta * self.variance)

    def log_likelihood(self, reward: Array) -> Array:
        return -((reward - self.means) ** 2 / self.variance + jnp.log(self.variance)) / 2

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        yield from super()._float32_limits(horizon)
        least, most = self.variance.min(), self.variance.max()
        yield (least <= 1e-30) | (most >= 1e30), "a variance is outside 1e-30 to 1e30"
        rounding = float(np.finfo(np.float32).eps) * abs(self.means).max()
        cause = "the means are large beside their standard errors at this horizon"
        yield rounding > 0.1 * (least / horizon) ** 0.5, cause


@pytree
class GaussianUnknownVariance(Gaussian):
    """Normal rewards, whose variances the policies are not told.

    They pay just what `Gaussian` arms pay, but they have no family, since a family would hold the
    variances. `klx.policies.chk` estimates them, and `klx.theory.burnetas_katehakis` is the lower
    bound for a policy that must.

    Attributes:
        means: Each arm's mean reward, of shape (arms,).
        variance: The true variance of one reward, 1 unless given. It is positive, and of shape ()
            or (arms,).

    Examples:
        >>> print(GaussianUnknownVariance([0, 1], variance=[1, 4]).family)
        None
    """

    family = None


@pytree
class Poisson(ByMeans):
    """Counts with the given means.

    An arm of mean m pays the whole number k with the chance exp(-m) m^k / k!.

    Attributes:
        means: Each arm's mean count, of shape (arms,), from 0 to 1e9.

    Examples:
        >>> arms = Poisson([3, 2.5])
        >>> arms.support, arms.family
        ((0.0, inf), Poisson())
    """

    means: Any = setting(low=0, high=1e9, many=True, what="a Poisson mean")
    support = (0.0, math.inf)
    family = natural_family = families.Poisson()
    sums_at_once = True
    reward_law = "poisson"

    def draw(self, arm: Array, key: Array) -> Array:
        return sampling.poisson(key, entry(self.means, arm))

    def draw_sum(self, key: Array, mean: Array, count: Array) -> Array:
        return sampling.poisson(key, count * mean)

    @property
    def variances(self) -> Floats:
        return self.means

    @tolerant
    def cumulant(self, theta: Floats, about: Floats | None = None) -> Floats:
        if about is None:
            return _times(self.means, _exp_remainder(theta))
        return _times(self.means, library_for(theta).expm1(theta)) - _times(theta, about)

    @tolerant
    def tilted(self, theta: Floats) -> Self:
        return self._with(means=_times(self.means, library_for(theta).exp(theta)))

    def log_likelihood(self, reward: Array) -> Array:
        return reward * jnp.log(self.means) - self.means

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        yield from super()._float32_limits(horizon)
        yield self.means.max() > 1e6, "a Poisson mean is over 1e6"


@pytree
class Exponential(ByMeans):
    """Exponential rewards X with the given means (not rates); with `clip`, min(X, clip).

    The attribute `scales` keeps the means of X, and `means` are those of what is paid. With `clip`,
    these are scales × (1 - exp(-clip / scales)).

    Args:
        means: Each arm's mean of X, of shape (arms,). They are positive.
        clip: The greatest reward, one positive number that is not traced. There is none unless
            given.
        scales: Another name for the means of X, used only if `means` is not given.

    Examples:
        >>> Exponential([5, 1], clip=10).means.round(4)
        array([4.3233, 1.    ])
    """

    scales: Any = setting(low=0, open_low=True, many=True, what="an exponential mean")
    clip: float | None = setting(low=0, open_low=True, static=True)
    draw_cost = 0.3

    def __init__(
        self, means: object = None, clip: float | None = None, *, scales: object = None
    ) -> None:
        # `dataclasses.replace` passes the old `scales` beside any new `means`.
        means = scales if means is None else means
        if is_traced(clip):
            raise InputError("clip must be one number, fixed in advance")
        assign(self, scales=per_arm(means, "the means"), clip=clip)

    @property
    def means(self) -> Floats:
        """Each arm's mean reward after any clipping, of shape (arms,)."""
        if self.clip is None:
            return self.scales
        return -self.scales * library_for(self).expm1(-self.clip / self.scales)

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, self.clip or math.inf

    @property
    def reward_law(self) -> str:
        """The name of the law of `draw`."""
        return "exponential" if self.clip is None else "clipped exponential"

    @property
    def family(self) -> families.Family | None:
        return families.Exponential() if self.clip is None else super().family

    def draw(self, arm: Array, key: Array) -> Array:
        return jnp.minimum(-jnp.log(uniform(key)) * entry(self.scales, arm), self.support[1])

    @property
    def natural_family(self) -> families.Exponential | None:
        return families.Exponential() if self.clip is None else None

    @property
    def sums_at_once(self) -> bool:
        return self.clip is None

    def draw_sum(self, key: Array, mean: Array, count: Array) -> Array:
        return mean * sampling.gammas(key, count[None])[0]

    @property
    def variances(self) -> Floats:
        if self.clip is None:
            return self.scales**2
        # 1 - exp(-2x) - 2x exp(-x), whose terms cancel at small x unless written as a remainder.
        xp, x = library_for(self), self.clip / self.scales
        square = xp.minimum(x, 1) ** 2
        series = sum(square**k * (2 / math.factorial(2 * k + 1)) for k in range(1, 10))
        share = xp.where(x < 1, x * xp.exp(-x) * series, 1 - xp.exp(-2 * x) - 2 * x * xp.exp(-x))
        return self.scales**2 * share

    @tolerant
    def cumulant(self, theta: Floats, about: Floats | None = None) -> Floats:
        xp = library_for((self, theta))
        if self.clip is not None:
            shift = theta * (self.means if about is None else about)
            return _TiltedClipped(self.scales, theta, self.clip).log_mass - shift
        log = xp.log1p(-xp.minimum(theta * self.scales, 1))
        return _exp_remainder(log) if about is None else -log - _times(theta, about)

    @tolerant
    def tilted(self, theta: Floats) -> Arms:
        if self.clip is not None:
            return _TiltedClipped(self.scales, theta, self.clip)
        return self._with(scales=self.scales / (1 - theta * self.scales))

    def log_likelihood(self, reward: Array) -> Array:
        return -reward / self.scales - (reward < self.support[1]) * jnp.log(self.scales)

    def quadrature(self) -> tuple[Floats, Floats] | None:
        if self.clip is None:
            return None
        levels, weights = _tanh_sinh()
        scales = jnp.asarray(self.scales)[:, None]
        below, at_clip = -jnp.expm1(-self.clip / scales), jnp.exp(-self.clip / scales)
        values = (-scales * jnp.log1p(-below * levels[None])).at[:, -1].set(self.clip)
        return values, jnp.concatenate([below * weights[None, :-1], at_clip], axis=1)


@pytree
class _TiltedClipped(Arms):
    """Clipped exponential arms after a tilt: a density exp(-rate x) below the clip, and an atom."""

    scales: Floats
    theta: Floats
    clip: float = static()

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, self.clip

    @property
    def _decay(self) -> Floats:
        """rate × clip. It is kept from 0, where the formulas have only a limit."""
        decay = (1 / self.scales - self.theta) * self.clip
        xp = library_for(self)
        return xp.where(xp.abs(decay) < 1e-15, 1e-15, decay)

    @property
    def _masses(self) -> tuple[Floats, Floats]:
        """The weights below the clip and at it, times exp(min(decay, 0)) against overflow."""
        xp = library_for(self)
        size = xp.abs(self._decay)
        return -xp.expm1(-size) / size * self.clip / self.scales, xp.exp(
            -xp.maximum(self._decay, 0)
        )

    @property
    def log_mass(self) -> Floats:
        """log E exp(theta X) under the law before the tilt."""
        xp, decay = library_for(self), self._decay
        excess = -self.theta * self.clip * xp.expm1(-decay) / decay
        far = xp.log(sum(self._masses)) - xp.minimum(decay, 0)
        return xp.where(abs(excess) < 0.5, xp.log1p(excess), far)

    @property
    @tolerant
    def means(self) -> Floats:
        xp, size, (below, atom) = library_for(self), abs(self._decay), self._masses
        capped = xp.minimum(size, 50)
        # The mean distance from the denser end, as a share of the clip.
        share = _exp_remainder(capped) / (size * xp.expm1(capped))
        share = xp.where(self._decay > 0, share, 1 - share)
        return self.clip * (below * share + atom) / (below + atom)

    def draw(self, arm: Array, key: Array) -> Array:
        decay, below, atom = (entry(x, arm) for x in (self._decay, *self._masses))
        # As before the tilt, a small uniform is a large reward, and the atom takes the smallest.
        above = jnp.clip((uniform(key) * (below + atom) - atom) / below, 0, 1)
        further, size = jnp.where(decay > 0, above, 1 - above), abs(decay)
        near = jnp.log1p((1 - further) * jnp.expm1(-size))
        share = -jnp.where(size < 1, near, jnp.log(further + (1 - further) * jnp.exp(-size))) / size
        share = jnp.clip(jnp.where(decay > 0, share, 1 - share), 0, 1)
        return self.clip * jnp.where(above > 0, share, 1)


@pytree
class Discrete(_Finite):
    """Arm a pays values[i] with the chance probabilities[a, i].

    Attributes:
        values: The rewards that the arms share, of shape (points,).
        probabilities: Each arm's chance of each value, of shape (arms, points). Each row sums to 1.

    Examples:
        >>> Discrete([0, 0.5, 1], [[0.2, 0.6, 0.2], [0.7, 0, 0.3]]).means
        array([0.5, 0.3])
    """

    values: Any = setting(many=True, what="a value")
    probabilities: Any = setting(low=0, many=True, what="a probability")
    reward_law = "discrete"

    def __post_init__(self) -> None:
        values, chances = np.shape(self.values), np.shape(self.probabilities)
        if not values or len(chances) < 2 or chances[-1] != values[-1]:
            raise InputError(
                "the probabilities need a row for each arm and a column for each value, "
                f"but have shape {chances} for values of shape {values}"
            )
        per_arm(self.probabilities.sum(-1), "the probabilities")
        self._validate()

    @property
    def means(self) -> Floats:
        """Each arm's mean reward, the sum of chance × value, of shape (arms,)."""
        weighted = self.probabilities * self.values[..., None, :]
        return weighted.sum(-1) / self.probabilities.sum(-1)

    @property
    def support(self) -> tuple[float, float]:
        return self.values.min(), self.values.max()

    def draw(self, arm: Array, key: Array) -> Array:
        # Counted from the last value, so that on the values (0, 1) this pays what Bernoulli does.
        return sampling.discrete(key, self._tails(jnp), jnp.asarray(self.values)[::-1], arm)

    @property
    def variances(self) -> Floats:
        squares = (self.values[..., None, :] - self.means[..., None]) ** 2
        is_random = (self.probabilities > 0).sum(-1) > 1
        return (self.probabilities * squares).sum(-1) / self.probabilities.sum(-1) * is_random

    def tilted(self, theta: Floats) -> Self:
        return self._with(probabilities=self._tilted_chances(theta))

    def quadrature(self) -> tuple[Floats, Floats]:
        return self.values, self.probabilities / self.probabilities.sum(-1, keepdims=True)

    def _tails(self, xp: ModuleType) -> Array:
        tails = xp.cumsum(xp.asarray(self.probabilities, float)[:, ::-1], axis=1)
        return tails / tails[:, -1:]

    def _rules(self) -> Iterator[Rule]:
        yield from super()._rules()
        totals = self.probabilities.sum(-1)
        yield totals, Range(1 - 1e-5, 1 + 1e-5).holds, "an arm's probabilities must sum to 1"

    def _float32_limits(self, horizon: int) -> Iterator[Limit]:
        yield from super()._float32_limits(horizon)
        xp, largest = library_for(self.probabilities), abs(self.values).max()
        played = xp.diff(self._tails(xp).astype(np.float32), prepend=np.float32(0))
        chances = self.probabilities[:, ::-1]
        # A traced chance is let through if no run is likely to meet its error.
        allowed = 0.01 * chances + (1e-6 if is_traced(chances) else 0)
        cause = "rounding changes the chance of a rare value by over 1%"
        yield (abs(played - chances) > allowed).any(), cause
        outside = ((largest != 0) & (largest < 1e-15)) | (largest > 1e15)
        yield outside, "the largest value is outside 1e-15 to 1e15 in size"
        spread = self.values.max() - self.values.min()
        rounded = abs(self.values.astype(np.float32) - self.values).max()
        cause = "rounding changes the values by over 0.1% of their range"
        yield (spread > 0) & (rounded > 1e-3 * spread), cause


# Each `reward_law`: its class, and how to make that from arms of a user's which declare it.
_DECLARED: dict[str, tuple[type[Law], Callable[[Any], Law]]] = {
    "bernoulli": (Bernoulli, lambda arms: Bernoulli(arms.means)),
    "beta": (Beta, lambda arms: Beta(arms.a, arms.b)),
    "gaussian": (Gaussian, lambda arms: Gaussian(arms.means, arms.variance)),
    "poisson": (Poisson, lambda arms: Poisson(arms.means)),
    "exponential": (Exponential, lambda arms: Exponential(arms.means)),
    "clipped exponential": (Exponential, lambda arms: Exponential(arms.scales, arms.clip)),
    "discrete": (Discrete, lambda arms: Discrete(arms.values, arms.probabilities)),
}


def law_name(arms: object) -> str | None:
    """Read the `reward_law` of arms or a prior, unless `draw` has been overridden since."""
    name = arms.reward_law if isinstance(arms, Arms) and still_holds(arms, "reward_law") else None
    return name if name in _DECLARED else None


def kind_of(arms: object) -> type[Law] | None:
    """Give the built-in class whose rewards these arms, or this prior's draws, pay; or None."""
    name = law_name(arms)
    return None if name is None else _DECLARED[name][0]


def law_of(arms: object) -> Law | None:
    """Give built-in arms that pay by the same laws; or None, as for a prior or an environment."""
    name = law_name(arms)
    if name is None or is_prior(arms):
        return None
    kind, make = _DECLARED[name]
    return arms if isinstance(arms, kind) and type(arms).draw is kind.draw else make(arms)


def tiltable(arms: object) -> Arms | None:
    """Give arms that pay by the same laws and have `cumulant` and `tilted`; or None."""
    # Built-in arms of the same laws would not know which arms are best by other gaps.
    is_own = isinstance(arms, Arms) and has_own_gaps(arms)
    for own in (arms, None if is_own else law_of(arms)):
        if isinstance(own, Arms) and not is_prior(own) and still_holds(own, "tilted"):
            return own
    return None


def gaussian_family(variance: Floats) -> families.Gaussian:
    """Make the Gaussian family, with one variance if the host can see that the arms share it."""
    is_shared = not is_traced(variance) and np.ptp(variance) == 0
    return families.Gaussian(variance.max() if is_shared else variance)


def _times(x: Floats, y: Floats) -> Floats:
    """Multiply, with 0 × infinity taken as 0."""
    return library_for((x, y)).where((x == 0) | (y == 0), 0, x * y)


def _exp_remainder(x: ArrayLike) -> Floats:
    """Compute exp(x) - 1 - x, by its series where the terms would cancel."""
    xp = library_for(x)
    small = xp.clip(xp.asarray(x, float), -0.5, 0.5)
    series = xp.zeros_like(small)
    for k in range(9 if small.dtype.itemsize <= 4 else 16, 1, -1):
        series = series * small + 1 / math.factorial(k)
    return xp.where(small == x, series * small * small, xp.expm1(x) - xp.minimum(x, 1e3))


def _tanh_sinh() -> tuple[np.ndarray, np.ndarray]:
    """Give nodes and weights on (0, 1) that stay accurate for an integrand singular at the ends."""
    steps = np.linspace(-3.1, 3.1, 321)
    logits = np.pi * np.sinh(steps)
    weights = np.cosh(steps) / np.cosh(logits / 2) ** 2
    return special.expit(logits), weights / weights.sum()
