"""Which problems are thinned. The number of runs has no say, so that runs can be added later."""

import dataclasses

from klx._pytree import pytree
from klx.arms import Arms
from klx.arms.laws import Bernoulli, Gaussian, kind_of
from klx.engines.strides.pace import LEAST_HORIZON, Pace, pace_for
from klx.environments.base import Environment, as_environment, is_plain
from klx.policies.base import AnyPolicy
from klx.policies.posterior import Thompson

NEEDS = "Thompson sampling on Bernoulli or Gaussian arms in their own family, and no environment"
# Below these, a job of the usual size is over before thinning would be compiled.
_LEAST_HORIZON, _ROUNDS_FOR_EACH_ARM = 50_000, 1000
_LAWS = {"beta": Bernoulli, "normal": Gaussian}


@pytree
class Thinning(Pace):
    """The pace of a problem that is to be thinned."""

    @classmethod
    def on(cls, platform: str = "") -> "Thinning":
        """The sizes of short strides on this platform, with smaller groups, which stay alike."""
        sizes = dataclasses.asdict(pace_for(LEAST_HORIZON, 2, platform) or Pace())
        return cls(**sizes | {"groups": 8})


def serves(policy: AnyPolicy, arms: Arms | Environment) -> bool:
    """Say whether the policy is `thompson` itself, with a posterior that has a bound."""
    if type(policy) is not Thompson or policy._kind not in _LAWS:
        return False
    return is_plain(arms) and kind_of(as_environment(arms).arms) is _LAWS[policy._kind]


def is_thinned(policy: AnyPolicy, arms: Arms | Environment, horizon: int) -> bool:
    """Say whether the problem is thinned unless another engine is asked for."""
    return serves(policy, arms) and horizon >= max(_LEAST_HORIZON, _ROUNDS_FOR_EACH_ARM * len(arms))
