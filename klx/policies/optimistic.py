"""One index, sup{q : n kl(mean, q) <= g}, and the famous policies that are cases of it."""

from inspect import signature

from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import positive, quote
from klx._errors import InputError
from klx._pytree import Range, as_pytree, assign, pytree, static
from klx.exploration import formula, log_budget, log_ratio, plus_plus
from klx.exploration.calling import Exploration, named_parameters, reads_data
from klx.families import Family, Gaussian
from klx.families.base import mean_within
from klx.families.series import score
from klx.policies.base import AnyPolicy
from klx.policies.indexed import IndexPolicy, as_family
from klx.policies.live import Requirements
from klx.policies.statistics import Statistics, exploration_at

POSITIVE = Range(0, open_low=True)


def as_exploration(g: object) -> Exploration:
    """Validate a g, or raise. Text is a formula, and None is log t."""
    if g is None or isinstance(g, str):
        return formula("log(t)" if g is None else g)
    if isinstance(g, Family) or not callable(g):
        raise InputError(f"g must be a formula or a function of (t, n), not {quote(g)}")
    if (wrapped := as_pytree(g)) is not g:
        named_parameters(g)
    return wrapped


@pytree
class KLUCB(IndexPolicy):
    """The index policy of a family and an exploration function; `kl_ucb` makes one."""

    g: Exploration
    family: Family

    def __post_init__(self) -> None:
        assign(self, g=as_exploration(self.g), family=as_family(self.family))

    def indices(self, state: Statistics) -> Array:
        mean = mean_within(self.family, state.total, state.n)
        return self.family.upper(mean, exploration_at(self.g, state, self.family) / state.n)

    def kl_index(self) -> tuple[Exploration, Family]:
        """The g and the family, by which the engines can play this policy faster."""
        return self.g, self.family

    def _scores(self, state: Statistics, key: Array | None = None) -> Array:
        if type(self).indices is not KLUCB.indices:
            return self.indices(state)
        g = exploration_at(self.g, state, self.family)
        return score(self.family, state.total, state.n, g)

    def _requirements(self) -> Requirements:
        return Requirements.of(self.family, self.g)


@pytree
class KLIndex:
    """What a policy's `kl_index` declares. Any `unit` is a range to be mapped onto [0, 1]."""

    g: Exploration
    family: Family
    unit: tuple[float, float] | None = static(default=None)


def kl_index_of(policy: AnyPolicy) -> KLIndex | None:
    """The policy's kl index, if it offers one whose g is a function of t, n, T and K."""
    method = offered(policy, "kl_index")
    # A user's helper may have this name too, and then it takes arguments.
    declared = method() if callable(method) and not signature(method).parameters else None
    index = KLIndex(as_exploration(declared[0]), *declared[1:]) if declared else None
    return None if index is None or reads_data(index.g) else index


def kl_ucb(g: Exploration | str | None = None, family: Family | None = None) -> KLUCB:
    """sup{q : n kl(mean, q) <= g}, with g = log t unless given.

    This is the index of kl-UCB: the greatest mean q that an arm's rewards leave plausible. The
    policy pulls each arm once, and then always an arm with the largest index. Here mean is an arm's
    mean reward so far, n its number of pulls, and t the number of rounds already played.

    Args:
        g: The exploration function: a formula, its text, or any JAX function of (t, n) or
            (t, n, T, K), where T is the horizon and K the number of arms. A negative value counts
            as 0.
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The index policy, with the attributes `g` and `family`.

    Examples:
        Of two arms with the mean 1/2, the one with fewer pulls has the larger index.

        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in kl_ucb().indices(state)))
        0.656 0.888
        >>> kl_ucb("0.5 * log(t)")
        KLUCB(g=formula('0.5 * log(t)'), family=Bernoulli())

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.

        O. Cappé, A. Garivier, O.-A. Maillard, R. Munos and G. Stoltz, "Kullback-Leibler Upper
        Confidence Bounds for Optimal Sequential Allocation", Annals of Statistics 41(3), 2013.
        arXiv:1210.1136.
    """
    return KLUCB(as_exploration(g), as_family(family))


def kl_ucb_plus(family: Family | None = None) -> KLUCB:
    """kl-UCB with g = log+(t / n).

        index = sup{q : n kl(mean, q) <= g}

    This is kl-UCB+. Here mean is an arm's mean reward so far, n its number of pulls, and t the
    number of rounds already played. log+ x is max(log x, 0), so an arm that has had most of the
    rounds gets almost no bonus.

    Args:
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in kl_ucb_plus().indices(state)))
        0.524 0.804

    References:
        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return kl_ucb(log_ratio(), family)


def kl_ucb_plus_plus(family: Family | None = None) -> KLUCB:
    """kl-UCB with g = log+(x (1 + (log+ x)²)), x = T / (K n).

        index = sup{q : n kl(mean, q) <= g}

    This is kl-UCB++, which is both minimax and asymptotically optimal. Here mean is an arm's mean
    reward so far, n its number of pulls, T the horizon and K the number of arms. log+ x is
    max(log x, 0).

    Args:
        family: The family whose divergence is kl. It is Bernoulli unless given, which serves any
            rewards in [0, 1].

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in kl_ucb_plus_plus().indices(state)))
        0.629 0.930

    References:
        P. Ménard and A. Garivier, "A Minimax and Asymptotically Optimal Algorithm for Stochastic
        Bandits", Algorithmic Learning Theory (ALT), 2017. arXiv:1702.07211.
    """
    return kl_ucb(plus_plus(), family)


def ucb(c: ArrayLike = 0.5) -> KLUCB:
    """mean + sqrt(c log t / n), with c = 1/2 unless given.

    This is the index of UCB, which is kl-UCB with a Gaussian divergence. Here mean is an arm's mean
    reward so far, n its number of pulls, and t the number of rounds already played.

    Args:
        c: A positive number. 1/2 is the constant which Pinsker's inequality gives for rewards in
            [0, 1]; `ucb1` has c = 2.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ucb().indices(state)))
        0.660 0.980

    References:
        P. Auer, N. Cesa-Bianchi and P. Fischer, "Finite-time Analysis of the Multiarmed Bandit
        Problem", Machine Learning 47, 2002.

        A. Garivier and O. Cappé, "The KL-UCB Algorithm for Bounded Stochastic Bandits and Beyond",
        Conference on Learning Theory (COLT), 2011. arXiv:1102.2490.
    """
    return kl_ucb(formula("c * log(t)", c=positive(c, "c")).within(c=POSITIVE), Gaussian(0.5))


def ucb1() -> KLUCB:
    """mean + sqrt(2 log t / n).

    This is the index of UCB1, which is `ucb` with c = 2. Here mean is an arm's mean reward so far,
    n its number of pulls, and t the number of rounds already played.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in ucb1().indices(state)))
        0.820 1.460

    References:
        P. Auer, N. Cesa-Bianchi and P. Fischer, "Finite-time Analysis of the Multiarmed Bandit
        Problem", Machine Learning 47, 2002.
    """
    return ucb(2.0)


def moss(c: ArrayLike = 1.0) -> KLUCB:
    """mean + sqrt(c log+(T / (K n)) / n), with c = 1 unless given.

    This is the index of MOSS, Audibert and Bubeck's minimax policy. Here mean is an arm's mean
    reward so far, n its number of pulls, T the horizon and K the number of arms. log+ x is
    max(log x, 0).

    Args:
        c: A positive number. The MOSS inside KL-UCB-switch has c = 1/2.

    Returns:
        The index policy.

    Examples:
        >>> state = Statistics.of_coins(pulls=[90, 10], successes=[45, 5], horizon=1000)
        >>> print(*(f"{x:.3f}" for x in moss().indices(state)))
        0.638 1.125

    References:
        J.-Y. Audibert and S. Bubeck, "Minimax Policies for Adversarial and Stochastic Bandits",
        Conference on Learning Theory (COLT), 2009.
    """
    return kl_ucb(log_budget(), Gaussian(positive(c, "c") / 2))
