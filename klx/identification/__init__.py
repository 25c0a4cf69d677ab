"""Naming the best arm with few draws. Each function makes a method; the classes are its parts."""

from klx.identification.method import Advice, Method
from klx.identification.methods import (
    METHODS as METHODS,
    best_challenger,
    eb_tci,
    kl_lucb,
    kl_racing,
    round_robin,
    t3c,
    track_and_stop,
)
from klx.identification.playing import Identified, identify
from klx.identification.sampling import RoundRobin, SamplingRule
from klx.identification.stopping import (
    Chernoff,
    Elimination,
    Evidence,
    Separation,
    Standing,
    StoppingRule,
)
from klx.identification.thresholds import threshold

__all__ = [
    "Advice",
    "Chernoff",
    "Elimination",
    "Evidence",
    "Identified",
    "Method",
    "RoundRobin",
    "SamplingRule",
    "Separation",
    "Standing",
    "StoppingRule",
    "best_challenger",
    "eb_tci",
    "identify",
    "kl_lucb",
    "kl_racing",
    "round_robin",
    "t3c",
    "threshold",
    "track_and_stop",
]
