"""The published methods, each of which composes a sampling rule and a stopping rule."""

from jax.typing import ArrayLike

from klx.families import Family
from klx.identification.method import Method
from klx.identification.sampling import (
    BestChallenger,
    BothSides,
    DirectTracking,
    PenalisedTopTwo,
    RoundRobin,
    ThompsonTopTwo,
)
from klx.identification.stopping import Chernoff, Elimination, Separation
from klx.identification.thresholds import AnyThreshold, Threshold

GivenThreshold = Threshold | AnyThreshold | str | None


def track_and_stop(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """Draw the arm furthest behind its optimal weight, and stop by Chernoff's test.

    This is Track-and-Stop with D-tracking. An arm with fewer than sqrt(t) - K/2 draws goes first,
    and then one of any leaders that tie.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> track_and_stop("log(1 / delta)").stopping
        Chernoff()

    References:
        A. Garivier and E. Kaufmann, "Optimal Best Arm Identification with Fixed Confidence",
        Conference on Learning Theory (COLT), 2016. arXiv:1602.04589.
    """
    return Method(DirectTracking(), Chernoff(), threshold, family, epsilon)


def best_challenger(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """Draw the leader or its closest rival, by their optimal weights, and stop by Chernoff's test.

    It has the two exceptions of `track_and_stop`.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> best_challenger("log(1 / delta)").stopping
        Chernoff()

    References:
        A. Garivier and E. Kaufmann, "Optimal Best Arm Identification with Fixed Confidence",
        Conference on Learning Theory (COLT), 2016. arXiv:1602.04589.
    """
    return Method(BestChallenger(), Chernoff(), threshold, family, epsilon)


def kl_lucb(
    threshold: GivenThreshold = None,
    family: Family | None = None,
    epsilon: ArrayLike | None = None,
    best: int = 1,
) -> Method:
    """Draw the leader and the rival of highest upper bound, until their kl bounds part.

    This is KL-LUCB. With several arms to name, the leader is the one of them with the lowest lower
    bound.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.
        best: The number of arms to name.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> kl_lucb("log(1 / delta)").stopping
        Separation()

    References:
        E. Kaufmann and S. Kalyanakrishnan, "Information Complexity in Bandit Subset Selection",
        Conference on Learning Theory (COLT), 2013.
    """
    return Method(BothSides(), Separation(), threshold, family, epsilon, best)


def kl_racing(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """Draw every live arm, and drop the worst once its kl bounds part from the leader's.

    This is KL-racing.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> kl_racing("log(1 / delta)").stopping
        Elimination()

    References:
        E. Kaufmann and S. Kalyanakrishnan, "Information Complexity in Bandit Subset Selection",
        Conference on Learning Theory (COLT), 2013.
    """
    return Method(RoundRobin(in_passes=True), Elimination(), threshold, family, epsilon)


def eb_tci(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """On a fair coin, draw the leader or the rival of least Z + log n; stop by Chernoff's test.

    This is the top-two rule EB-TCI. Z is Chernoff's statistic, and n the rival's draws.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> eb_tci("log(1 / delta)").stopping
        Chernoff()

    References:
        M. Jourdan, R. Degenne, D. Baudry, R. de Heide and E. Kaufmann, "Top Two Algorithms
        Revisited", Neural Information Processing Systems, 2022. arXiv:2206.05979.
    """
    return Method(PenalisedTopTwo(), Chernoff(), threshold, family, epsilon)


def t3c(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """On a fair coin, draw Thompson's choice or its rival of least Z; stop by Chernoff's test.

    This is the top-two rule T3C. It needs a family that `klx.policies.thompson` knows.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> t3c("log(1 / delta)").stopping
        Chernoff()

    References:
        X. Shang, R. de Heide, E. Kaufmann, P. Ménard and M. Valko, "Fixed-Confidence Guarantees for
        Bayesian Best-Arm Identification", AISTATS, 2020. arXiv:1910.10945.
    """
    return Method(ThompsonTopTwo(), Chernoff(), threshold, family, epsilon)


def round_robin(
    threshold: GivenThreshold = None, family: Family | None = None, epsilon: ArrayLike | None = None
) -> Method:
    """Draw each arm in turn, and stop by Chernoff's test.

    This is the baseline that adapts nothing but its stop.

    Args:
        threshold: A formula of t, r, delta and K, or its text. The default has a proof.
        family: The family whose kl is used. It is the arms' own unless given.
        epsilon: An arm within this much of the best is a right answer too.

    Returns:
        The method, for `klx.identify` or for live use.

    Examples:
        >>> round_robin("log(1 / delta)").stopping
        Chernoff()

    References:
        A. Garivier and E. Kaufmann, "Optimal Best Arm Identification with Fixed Confidence",
        Conference on Learning Theory (COLT), 2016. arXiv:1602.04589.
    """
    return Method(RoundRobin(), Chernoff(), threshold, family, epsilon)


METHODS = {
    make.__name__.replace("_", "-"): make
    for make in (track_and_stop, best_challenger, kl_lucb, kl_racing, eb_tci, t3c, round_robin)
}
