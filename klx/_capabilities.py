"""What a policy, arms, a family or a g may offer, so that a fast or an exact path can serve it.

A capability is a method or an attribute with one of the names below, and offering it makes the
promise beside that name. `klx.check_policy` tests the promises. A subclass that overrides a method
on which a promise rests loses the capability, unless it declares it again.
"""

from typing import Any

_PLAYS = ("init", "seeded", "select", "update", "indices", "to_unit")

# Each capability, and the methods on which its promise rests.
RESTS_ON = {
    # A policy. `kl_index()` gives (g, family): the policy pulls each arm once, in order, and then
    # plays `fair_argmax` of family.upper(mean, g / n), with the key that `select` is given.
    "kl_index": _PLAYS,
    # `choice_chances(state)` gives the chance, of shape (arms,), that `select` pulls each arm.
    "choice_chances": ("select",),
    # `select_several(state, key, count)` gives so many different arms, the most wanted first.
    "select_several": ("select",),
    # `needs_rewards_at_once = True`: the rule has no meaning if a reward comes after later pulls.
    "needs_rewards_at_once": (),
    # `_as_counted(state, reward)`: `update` adds this to the statistics, and does nothing else.
    "_as_counted": ("update",),
    # `wraps` names a field that holds another policy, whose choices are this one's. So is its
    # state, unless this one has a method `inner_state(state)` that gives it.
    "wraps": ("init", "select"),
    # `_scores(state)` orders the arms as `indices` does, and keeps apart some that round alike.
    "_scores": ("indices",),
    # `_as_bernoulli_kl_ucb()` gives a kl-UCB that makes the same choices when rewards are 0 or 1.
    "_as_bernoulli_kl_ucb": _PLAYS,
    # A family. `score_series(total, n, g, order)` gives the coefficients of h⁰ to h^order in a
    # score at g (1 + h), each of total's shape. The score rises with upper(total / n, g / n), and
    # its coefficients fall at least as fast as those of a square root.
    "score_series": ("kl", "upper"),
    # `upper_at_score(score)` gives the upper bound that has that score. The score is concave in g,
    # and its slope in g, times sqrt(g), does not fall as g grows.
    "upper_at_score": ("kl", "upper", "score_series"),
    # `shifted_upper = True`: at any radius, upper(mean, radius) - mean is the same for every mean.
    "shifted_upper": ("kl", "upper"),
    # `sublinear_upper = True`: at any radius, upper(mean, radius) / mean falls as the mean grows.
    "sublinear_upper": ("kl", "upper"),
    # `two_outcomes = True`: `kl` is the Bernoulli divergence.
    "two_outcomes": ("kl",),
    # `conjugate_prior` is "beta", "normal", "gamma" or "inverse-gamma", as in `thompson`.
    "conjugate_prior": (),
    # `variance_bound` is a variance that no law of the family exceeds.
    "variance_bound": (),
    # A g. `value_range(t, n, T, K)` takes (low, high) pairs for t and n, and gives such a pair that
    # holds max(g, 0) wherever t and n are in their ranges; or NaN. It acts entry by entry.
    "value_range": ("__call__",),
    # `_with_even_rivals`, unless None: g takes `pulls=`, those of all the arms. This is the g of
    # one arm that it becomes when the others have equal pulls.
    "_with_even_rivals": (),
    # Arms. `reward_law` names the law of `draw`. It is "bernoulli", "poisson" or "exponential", at
    # `means`; or "gaussian", "beta", "discrete" or "clipped exponential", with the fields of the
    # built-in class.
    "reward_law": ("draw",),
    # `fresh_arms(key)` gives the arms of one run: these are a prior, and have no fixed means.
    "fresh_arms": (),
    # `uniform_means = True`: `fresh_arms` draws each mean uniformly from [0, 1], independently.
    "uniform_means": ("fresh_arms",),
    # An environment. `pays_at_once = True`: it plays and counts just as its plain `arms` do.
    "pays_at_once": ("reset", "step", "account"),
    # `releases(t)`: the policy chooses as if it had been told nothing since this was last true.
    "releases": (),
    # `tells_late`, if true: a reward may reach the policy after later pulls.
    "tells_late": (),
    # A sampling rule. `draws_both_sides = True`: a round is the leader and then the challenger.
    "draws_both_sides": ("choose", "rounds"),
    # A recorder. `reads_only_accounts = True`: it keeps no record, and so needs to see no round.
    "reads_only_accounts": ("start", "add", "is_over"),
    # `never_stops = True`: `is_over` is always false.
    "never_stops": ("is_over",),
    # `across_runs = True`: `start`, `add` and `read` take a whole block, its runs on the last axis.
    "across_runs": (),
}


def offered(thing: Any, capability: str) -> Any:
    """The capability, if the object's class offers it and has not lost it; or else None."""
    for cls in type(thing).__mro__:
        if capability in vars(cls):
            return getattr(thing, capability)
        if not vars(cls).keys().isdisjoint(RESTS_ON[capability]):
            break
    return None
