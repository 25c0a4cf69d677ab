"""Stopping rules: when the draws so far are enough, and which arms to name."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from klx._kernels.over_arms import (
    argmax_by_word,
    entry,
    is_arm,
    largest,
    largest_by_words,
    once,
    spread,
    total,
    with_pulls,
)
from klx._kernels.proportions import pooled_in_runs
from klx._kernels.search import crossing
from klx._pytree import pytree
from klx._random import random_words
from klx.families import Family
from klx.families.series import score
from klx.identification import thresholds
from klx.identification.thresholds import AnyThreshold, threshold


class Evidence(NamedTuple):
    """What a run's draws have shown, and the terms on which it is judged.

    Attributes:
        t: The rewards seen so far, one integer.
        n: (arms,), each arm's number of rewards, as floats of at least 1.
        mean: (arms,), each arm's mean reward so far.
        live: (arms,), false for an arm that has been eliminated.
        family: The family whose kl is used.
        epsilon: The tolerance; None if there is none.
        pending: (arms,), the draws whose rewards have not been seen; 0 if rewards come at once.
        untested: The rewards that have been seen since the last test.
    """

    t: Array
    n: Array
    mean: Array
    live: Array
    family: Family
    epsilon: Array | None
    pending: Array | int = 0
    untested: Array | int = 0

    @property
    def drawn(self) -> Array:
        """Each arm's draws, with those that are pending, as floats of shape (arms,)."""
        return self.n + self.pending

    @property
    def _tolerance(self) -> Array | int:
        return 0 if self.epsilon is None else self.epsilon

    def against(self, leader: Array) -> Array:
        """Chernoff's statistic Z for each arm: the evidence that it is not better than the leader.

        Args:
            leader: An arm, as one integer.

        Returns:
            Z, of shape (arms,). It is infinite for the leader itself.
        """
        n, best = (spread(entry(x, leader), x) for x in (self.n, self.mean))
        if self.epsilon is None:
            own, other = pooled_in_runs(self.family, best, self.mean, self.n / n)
        else:
            own, other = self._within_epsilon(n, best)
        is_ahead = self.mean >= best + self._tolerance
        z = jnp.where(is_ahead, 0, n * own + self.n * other)
        return once(jnp.where(is_arm(leader, self.mean), jnp.inf, z))

    def _within_epsilon(self, n: Array, best: Array) -> tuple[Array, Array]:
        """Find the divergences to the likeliest two means, the rival's being epsilon the larger."""
        family, epsilon, (low, high) = self.family, self._tolerance, self.family.mean_range

        def slope(q: Array) -> Array:
            rival = self.n * (q + epsilon - self.mean) * family.variance_at(q)
            return rival - n * (best - q) * family.variance_at(q + epsilon)

        start, end = jnp.maximum(self.mean - epsilon, low), jnp.minimum(best, high - epsilon)
        q = crossing(slope, start, jnp.maximum(start, end))
        return family.kl(best, q), family.kl(self.mean, jnp.minimum(q + epsilon, high))


class Standing(NamedTuple):
    """What a stopping rule makes of the evidence.

    Attributes:
        margin: The run may stop if this number is positive. A NaN fails the run.
        named: (arms,), true for the arms that would be named.
        leader: Of those, the arm that is most in doubt.
        challenger: Of the others, the arm that is most in doubt.
        live: (arms,), the arms that have not been eliminated.
    """

    margin: Array
    named: Array
    leader: Array
    challenger: Array
    live: Array


class StoppingRule:
    """A test of the evidence against a threshold. A subclass is a `klx.pytree` with `judge`.

    Examples:
        >>> @pytree
        ... class AfterSoManyDraws(Chernoff):
        ...     def judge(self, evidence, level, best, key):
        ...         standing = super().judge(evidence, level, best, key)
        ...         return standing._replace(margin=evidence.t - level)
    """

    names_several = False

    def judge(self, evidence: Evidence, level: Array, best: int, key: Array) -> Standing:
        """Test the evidence.

        Args:
            evidence: What the draws have shown.
            level: The threshold's value.
            best: The number of arms to name.
            key: One JAX random key, for ties.

        Returns:
            The standing.
        """
        raise NotImplementedError

    def proved_threshold(self, is_binary: bool) -> AnyThreshold | None:
        """Return a threshold that keeps the chance of error below delta; or None."""
        return None


@pytree
class Chernoff(StoppingRule):
    """Stop when every rival's Z exceeds the threshold, and name the arm with the largest mean.

    Examples:
        >>> print(Chernoff().proved_threshold(is_binary=True).text)
        log(2 * t * (K - 1) / delta)
    """

    def judge(self, evidence: Evidence, level: Array, best: int, key: Array) -> Standing:
        words = random_words(key)
        leader = once(argmax_by_word(evidence.mean, words[0]))
        weakness = -evidence.against(leader)
        named, challenger = is_arm(leader, weakness), argmax_by_word(weakness, words[1])
        return Standing(-largest(weakness) - level, named, leader, challenger, evidence.live)

    def proved_threshold(self, is_binary: bool) -> AnyThreshold:
        return threshold(thresholds.FOR_BERNOULLI) if is_binary else thresholds.MixtureThreshold()


@pytree
class Separation(StoppingRule):
    """Stop when the lower bounds of the arms with the largest means clear all other upper bounds.

    The bounds are the family's, at the radius threshold / n.

    Examples:
        >>> Separation().names_several
        True
    """

    names_several = True

    def judge(self, evidence: Evidence, level: Array, best: int, key: Array) -> Standing:
        words, n, mean, family = random_words(key), evidence.n, evidence.mean, evidence.family
        if best == 1:
            leader = once(argmax_by_word(mean, words[0]))
            named = is_arm(leader, mean)
        else:
            ties = jnp.stack([random_words(key, 1 + place)[0] for place in range(best)])
            first = largest_by_words(mean, ties)
            named = with_pulls(jnp.zeros(len(mean), jnp.int32), first, first >= 0) > 0
            weakness = jnp.where(named, -family.lower(mean, spread(level, n) / n), -jnp.inf)
            leader = once(argmax_by_word(weakness, words[0]))
        upper_at, g = family.upper_at_score, spread(level, n)
        uppers = score(family, n * mean, n, g) if upper_at else family.upper(mean, g / n)
        uppers = once(jnp.where(named, -jnp.inf, uppers))
        highest = once((upper_at or jnp.asarray)(largest(uppers)) - evidence._tolerance)
        # The leader's lower bound is above a mean just when its kl to that mean exceeds the radius.
        own, low = once(entry(mean, leader)), family.mean_range[0]
        margin = entry(n, leader) * family.kl(own, jnp.clip(highest, low, own)) - level
        margin = jnp.where(highest < low, jnp.inf, margin)
        return Standing(margin, named, leader, argmax_by_word(uppers, words[1]), evidence.live)

    def proved_threshold(self, is_binary: bool) -> AnyThreshold:
        return threshold(thresholds.FOR_LUCB)


@pytree
class Elimination(StoppingRule):
    """Drop the worst live arm once the leader's lower bound clears its upper bound; stop at one.

    With a tolerance, stop once that lower bound is within it of every live rival's upper bound.
    It needs every live arm to be drawn in each round, as `RoundRobin` does. If more than a round's
    rewards come at once, as in a batch, it drops every arm that it can.

    Examples:
        >>> print(Elimination().proved_threshold(is_binary=False).text)
        log(11.1 * K * r^1.1 / delta)
    """

    def judge(self, evidence: Evidence, level: Array, best: int, key: Array) -> Standing:
        words, mean, live = random_words(key), evidence.mean, evidence.live
        leader = once(argmax_by_word(jnp.where(live, mean, -jnp.inf), words[0]))
        named = is_arm(leader, mean)
        worst = once(argmax_by_word(jnp.where(live & ~named, -mean, -jnp.inf), words[1]))
        family, radius = evidence.family, spread(level, mean) / evidence.n
        bounds = once(jnp.where(named, family.lower(mean, radius), family.upper(mean, radius)))
        floor, excess = entry(bounds, leader), evidence.untested - total(live.astype(mean.dtype))
        may_leave = (is_arm(worst, mean) | (spread(excess, mean) > 0)) & ~named
        live &= ~(may_leave & (spread(floor, mean) > bounds))
        # The last term lets a NaN through.
        margin = 1.5 - total(live.astype(mean.dtype)) + 0 * floor
        if evidence.epsilon is not None:
            margin = floor + evidence.epsilon - largest(jnp.where(live & ~named, bounds, -jnp.inf))
        return Standing(margin, named, leader, worst, live)

    def proved_threshold(self, is_binary: bool) -> AnyThreshold:
        return threshold(thresholds.FOR_RACING)
