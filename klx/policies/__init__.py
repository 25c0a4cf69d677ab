"""Who chooses. Each function here makes a policy; the classes are for writing your own."""

from klx.policies.base import Policy, at_arm, fair_argmax, for_each_arm, plus_one
from klx.policies.closed_forms import ada_ucb, chk, moss_2011, ocucb_n, ucb_tuned, ucb_v
from klx.policies.empirical import (
    empirical_imed,
    empirical_kl_ucb,
    empirical_kl_ucb_plus,
    kl_ucb_switch,
    kl_ucb_switch_anytime,
    npts,
)
from klx.policies.forgetting import discounted, restarting, sliding_window
from klx.policies.history import History
from klx.policies.indexed import IndexPolicy, index
from klx.policies.minimum_divergence import dmed, dmed_plus, imed
from klx.policies.optimistic import kl_ucb, kl_ucb_plus, kl_ucb_plus_plus, moss, ucb, ucb1
from klx.policies.posterior import bayes_ucb, cp_ucb, cp_ucb_2011, thompson
from klx.policies.randomised import epsilon_greedy, kl_ms, tsallis_inf
from klx.policies.rescaling import rescaled
from klx.policies.saving import load_state, save_state
from klx.policies.statistics import Statistics

__all__ = [
    "History",
    "IndexPolicy",
    "Policy",
    "Statistics",
    "ada_ucb",
    "at_arm",
    "bayes_ucb",
    "chk",
    "cp_ucb",
    "cp_ucb_2011",
    "discounted",
    "dmed",
    "dmed_plus",
    "empirical_imed",
    "empirical_kl_ucb",
    "empirical_kl_ucb_plus",
    "epsilon_greedy",
    "fair_argmax",
    "for_each_arm",
    "imed",
    "index",
    "kl_ms",
    "kl_ucb",
    "kl_ucb_plus",
    "kl_ucb_plus_plus",
    "kl_ucb_switch",
    "kl_ucb_switch_anytime",
    "load_state",
    "moss",
    "moss_2011",
    "npts",
    "ocucb_n",
    "plus_one",
    "rescaled",
    "restarting",
    "save_state",
    "sliding_window",
    "thompson",
    "tsallis_inf",
    "ucb",
    "ucb1",
    "ucb_tuned",
    "ucb_v",
]
