"""Tests of what each capability promises, which `check_policy` makes of all that is offered."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from klx import families
from klx._capabilities import offered
from klx._estimate import Estimate
from klx.arms import Arms
from klx.arms.laws import law_of
from klx.environments.streams import Streams
from klx.exploration.calling import Exploration, evaluate, reads_all_arms
from klx.families.series import has_series

_DRAWS = 4096


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def check_family(family: families.Family, means: np.ndarray) -> None:
    """The bounds invert the kl, and what the family offers is true near these means."""
    low, high = family.mean_range
    inside, radius = (low < means) & (means < high), 0.01
    at_mean, lower, upper, *divergences = map(np.asarray, _probe(family, means, radius))
    expect((abs(at_mean) <= 1e-6)[inside].all(), "the family's kl(p, p) is not 0")
    expect(((lower < means) & (means < upper))[inside].all(), "the bounds do not surround the mean")
    for bound, kl in zip((lower, upper), divergences, strict=True):
        clear = inside & (bound - low > 1e-4) & (high - bound > 1e-4)
        expect(np.allclose(kl[clear], radius, rtol=0.01), "kl(mean, bound) is not the radius")
    if family.two_outcomes:
        bernoulli = families.Bernoulli().kl(means, upper)
        expect(np.allclose(bernoulli, divergences[1], 1e-3), "two_outcomes: kl is not Bernoulli's")
    if (most := family.variance_bound) is not None:
        variances = family.variance_at(means)
        expect(not (variances > 1.001 * most).any(), "variance_bound is below a variance")
    if not any(map(np.ndim, jax.tree.leaves(family))) and inside.any():
        _check_shapes_of_bounds(family, np.linspace(means[inside].min(), upper[inside].max(), 9))


@jax.jit
def _probe(family: families.Family, means: jax.Array, radius: jax.Array) -> tuple[jax.Array, ...]:
    lower, upper = family.lower(means, radius), family.upper(means, radius)
    return family.kl(means, means), lower, upper, family.kl(means, lower), family.kl(means, upper)


def _check_shapes_of_bounds(family: families.Family, means: np.ndarray) -> None:
    mean, n, g = map(jnp.asarray, np.meshgrid(means, [3.0, 40.0], [0.5, 4.0], indexing="ij"))
    upper = np.asarray(jax.jit(lambda: family.upper(mean, g / n))())
    if family.sublinear_upper:
        ratios = (upper / np.asarray(mean))[means > 0]
        expect((ratios[1:] <= 1.0001 * ratios[:-1]).all(), "sublinear_upper: upper / mean rises")
    if family.shifted_upper:
        widths = upper - np.asarray(mean)
        is_level = np.allclose(widths, widths[:1], 1e-4, 1e-6 * abs(upper).max())
        expect(is_level, "shifted_upper: upper - mean changes with the mean")
    if has_series(family) and (score_series := family.score_series):
        series = jax.jit(lambda g: jnp.stack(score_series(mean * n, n, g, 2)))
        terms, moved = np.asarray(series(g)), np.asarray(series(1.1 * g))[0]
        higher = np.subtract.outer(upper, upper) > 1e-4 * np.ptp(upper)
        in_order = np.greater.outer(terms[0], terms[0])[higher].all()
        expect(in_order, "score_series: the score does not rise with the upper bound")
        miss = abs(np.polyval(terms[::-1], 0.1) - moved)
        is_close = miss <= 0.002 * abs(moved - terms[0]) + 1e-6 * abs(moved)
        expect(is_close.all(), "score_series: the terms are not the score's Taylor series")
        if upper_at := family.upper_at_score:
            is_bound = np.allclose(jax.jit(lambda: upper_at(jnp.asarray(terms[0])))(), upper, 1e-4)
            expect(is_bound, "upper_at_score: it is not the upper bound")
            # The coefficient of h is g times the slope in g.
            growth = np.asarray(series(4 * g))[1][terms[1] > 0] / terms[1][terms[1] > 0]
            is_gentle = ((growth > 1.999) & (growth < 4.001)).all()
            expect(is_gentle, "upper_at_score: the score is not concave, or bends more than a root")


def check_g(g: Exploration | None, arms: int, horizon: int) -> None:
    """Any `value_range` holds g, over short and long ranges."""
    if (value_range := offered(g, "value_range")) and not reads_all_arms(g):
        t, n = np.meshgrid(np.arange(arms, horizon, dtype=float), np.arange(1.0, horizon))
        for size in (0, 1, 5):
            low, high = value_range((t, t + size), (n, n + size), float(horizon), float(arms))
            for later, more in np.ndindex(size + 1, size + 1):
                value = _values(g, t + later, n + more, horizon, arms)
                outside = (value < low - 1e-5 * abs(low)) | (value > high + 1e-5 * abs(high))
                expect(not outside.any(), "value_range does not hold the values of g")


@jax.jit
def _values(g: Exploration, t: np.ndarray, n: np.ndarray, horizon: int, arms: int) -> jax.Array:
    return jnp.vectorize(lambda t, n: evaluate(g, t, n, horizon, arms))(t, n)


def check_law(arms: Arms, key: jax.Array) -> None:
    """Rewards have the means that the arms state, and the variances of any `reward_law`."""
    means, draws = np.asarray(arms.means, float), np.asarray(_draws(arms, key), float)
    samples = [draws - means[:, None]]
    if (law := law_of(arms)) is not None:
        samples.append(samples[0] ** 2 - np.asarray(law.variances, float)[:, None])
    # A value that is too rare to have been drawn may move a mean by about this much.
    reach = np.nan_to_num(np.ptp(arms.support), posinf=1 + abs(means).max())
    for power, (sample, name) in enumerate(zip(samples, ("means", "reward_law"), strict=False), 1):
        mean, stderr = Estimate.of(sample, axis=1)
        allowed = 6 * stderr + 16 * reach**power / _DRAWS
        expect((abs(mean) <= allowed).all(), f"the rewards do not fit the arms' {name}")


@jax.jit
def _draws(arms: Arms, key: jax.Array) -> jax.Array:
    draw = functools.partial(Streams.of(key, 0).reward, arms)
    return jnp.vectorize(draw)(jnp.arange(len(arms))[:, None], jnp.arange(_DRAWS)[None])
