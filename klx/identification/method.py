"""A method is a sampling rule, a stopping rule and a threshold."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx._capabilities import offered
from klx._checks import as_floats, is_traced, quote, require, whole_number
from klx._errors import InputError
from klx._kernels.over_arms import add_to_arm, if_any, marked, once, untried_or
from klx._numerics import Sum
from klx._pytree import assign, pytree, static
from klx.arms import Arms
from klx.families import Family
from klx.families.base import mean_within
from klx.identification import thresholds
from klx.identification.sampling import AsPolicyDoes, RoundRobin, SamplingRule
from klx.identification.stopping import Chernoff, Elimination, Evidence, Standing, StoppingRule
from klx.policies.base import suited
from klx.policies.live import checked_update, compiled_when_live, first_counts, one_pull
from klx.policies.optimistic import as_family, require_family_fits
from klx.theory.allocation import require_shared

MOST_DRAWS = 10**6


class Advice(NamedTuple):
    """What a method advises after the draws so far.

    Attributes:
        stop: Whether the run may stop. It can be true only at the end of a round.
        answer: The arm that it names, counted from 0; or the arms, in rising order, if several.
            Until the run may stop, it is only the best so far.
        arm: The arm to draw next, if the run goes on. Under `jit`, -1 if a NaN leaves no choice.
    """

    stop: Any
    answer: Any
    arm: Any


@pytree
class MethodState:
    """The draws, each arm's draws and sum, the last standing, and the sampling rule's memory."""

    t: Array
    pulls: Array
    sums: Sum
    standing: Standing
    memory: Any


@pytree
class Method:
    """A way to name the best arm, written for one run. It first draws each arm once.

    Attributes:
        sampling: A `SamplingRule`, or any regret policy.
        stopping: A `StoppingRule`. It is Chernoff's unless given.
        threshold: A `threshold`, its text, or a JAX function of some of t, r, delta and K. The
            default has a proof.
        family: The family whose kl is used. Unless given it is the arms' own, or else Bernoulli.
        epsilon: An arm within this much of the best is a right answer too.
        best: The number of arms to name.

    Examples:
        >>> import klx
        >>> method, key = Method(klx.policies.ucb(), threshold="log(1 / delta)"), jax.random.key(0)
        >>> state, advice = method.advise(method.init(arms=2), key, delta=0.1)
        >>> while not advice.stop:
        ...     state = method.update(state, advice.arm, advice.arm == 1)
        ...     state, advice = method.advise(state, key, delta=0.1)
        >>> print(state.t, advice.answer)
        5 1
    """

    sampling: Any
    stopping: Any = None
    threshold: Any = None
    family: Any = None
    epsilon: Any = None
    best: int = static(default=1)
    _has_tolerance: bool = static(init=False, repr=False)

    def __post_init__(self) -> None:
        sampling, stopping = self.sampling, Chernoff() if self.stopping is None else self.stopping
        if not isinstance(sampling, SamplingRule):
            if not all(hasattr(sampling, name) for name in ("init", "select", "update")):
                raise InputError(f"{quote(sampling)} is neither a sampling rule nor a policy")
            sampling = AsPolicyDoes(sampling)
        if not isinstance(stopping, StoppingRule):
            raise InputError(f"{quote(stopping)} is not a stopping rule")
        in_passes = isinstance(sampling, RoundRobin) and sampling.in_passes
        if isinstance(stopping, Elimination) and not in_passes:
            raise InputError("Elimination needs the sampling rule RoundRobin(in_passes=True)")
        best = whole_number(self.best, "the number of arms to name", 1, 100)
        if best > 1 and not stopping.names_several:
            raise InputError(f"{type(stopping).__name__} names one arm: kl-lucb can name {best}")
        epsilon = as_floats(0 if self.epsilon is None else self.epsilon, "epsilon")
        require(epsilon, lambda x: (x >= 0) & (x < math.inf), "epsilon must be at least 0")
        family = None if self.family is None else require_shared(as_family(self.family))
        assign(self, sampling=sampling, stopping=stopping, family=family, best=best)
        assign(self, epsilon=None if self.epsilon is None else epsilon)
        assign(self, _has_tolerance=bool(is_traced(epsilon) or epsilon > 0))
        assign(self, threshold=thresholds.as_threshold(self.threshold))

    def suited_to(self, arms: Arms) -> "Method":
        """The same method, with its family and its threshold chosen for these arms."""
        if self.family is None and arms.family is None:
            raise InputError("these arms have no family of their own: give the method one")
        family, sampling = self.family or arms.family, self.sampling
        is_binary = offered(arms, "reward_law") == "bernoulli" and offered(family, "two_outcomes")
        if isinstance(sampling, AsPolicyDoes):
            sampling = AsPolicyDoes(suited(sampling.policy, arms))
        beta = self._threshold(bool(is_binary) and self._tolerance is None)
        return dataclasses.replace(self, sampling=sampling, family=family, threshold=beta)

    def check(self, arms: Arms, delta: Any, most: int) -> None:
        """Refuse, on the host, a problem that has no answer or that the method cannot play."""
        check_delta(delta)
        require_family_fits(self._family, arms)
        self._require_rivals(len(arms))
        if self._tolerance is not None and not is_traced((self._tolerance, self._family)):
            width = np.ptp(np.asarray(self._family.mean_range, float))
            require(self._tolerance, lambda x: x < width, "epsilon must be below the means' range")
        elif self._tolerance is None and not is_traced(arms):
            last, next_best = np.sort(arms.means)[::-1][self.best - 1 :][:2]
            if last == next_best:
                raise InputError(
                    f"the best arms are tied, at the mean {last:g}, so a run would never stop: "
                    "give an epsilon above 0"
                )
        if hasattr(policy := getattr(self.sampling, "policy", None), "check"):
            policy.check(arms, most)  # type: ignore[union-attr]
        t = np.r_[len(arms) + np.arange(64.0), np.geomspace(len(arms), most, 64).round()]
        t = np.sort(np.minimum(t, most))
        thresholds.refuse_nan(self._threshold(False), t, np.maximum(t, 2), delta, len(arms))

    def init(self, arms: int, key: Array | None = None, most: Any = MOST_DRAWS) -> MethodState:
        """The state before the first draw.

        Args:
            arms: The number of arms.
            key: A JAX random key, which matters only to a policy that draws as it learns.
            most: The horizon that a regret policy is given.

        Returns:
            The state.
        """
        (pulls, most), zero = first_counts(arms, most), jnp.int32(0)
        self._require_rivals(len(pulls))
        standing = Standing(-jnp.ones(()), pulls > 0, zero, zero, pulls == 0)
        memory = self.sampling.start(arms, most, jax.random.key(0) if key is None else key)
        return MethodState(zero, pulls, Sum.zeros(pulls.shape), standing, memory)

    def advise(self, state: MethodState, key: Array, delta: Any) -> tuple[MethodState, Advice]:
        """Say whether to stop, which arm to name, and which to draw next.

        Args:
            state: What `init` or `update` returned.
            key: One JAX random key, a new one for each draw.
            delta: The chance of error that is allowed. Keep it the same throughout a run.

        Returns:
            The state to go on from, and the `Advice`.
        """
        state, advice = self._advise(state, key, check_delta(delta))
        if not is_traced(advice) and advice.arm < 0:
            raise InputError(f"the threshold, a bound or an index gives NaN at t = {state.t}")
        return state, advice

    @compiled_when_live
    def _advise(self, state: MethodState, key: Array, delta: Any) -> tuple[MethodState, Advice]:
        state, stop, arm = self.consider(state, jax.random.fold_in(key, 1), key, delta)
        means = jnp.where(state.pulls > 0, state.sums.total / state.pulls, -jnp.inf)
        arms = jnp.sort(jax.lax.top_k(jnp.where(stop, state.standing.named, means), self.best)[1])
        return state, Advice(stop, arms[0] if self.best == 1 else arms, arm)

    def consider(
        self, state: MethodState, judging: Array, key: Array, delta: Any, in_step: bool = False
    ) -> Any:
        """The state after a test, whether to stop, and the next arm. Each rule has its own key.

        With `in_step`, the caller knows that a round has just ended.
        """
        family, arms, last = self._family, len(state.pulls), state.standing
        n = jnp.maximum(state.pulls, 1).astype(state.sums.total.dtype)
        mean = mean_within(family, state.sums.total, n)
        # An arm with no draw is given a mean in the range, which nothing then reads.
        mean = once(jnp.where(state.pulls == 0, _inside(family), mean))
        evidence = Evidence(state.t, n, mean, last.live, family, self._tolerance)
        untried = once(untried_or(state.pulls, jnp.int32(-1)))
        rounds, is_due = self.sampling.rounds(evidence)

        def judged() -> Standing:
            beta = once(thresholds.level(self._threshold(False), state.t, rounds, delta, arms))
            standing = self.stopping.judge(evidence, beta, self.best, judging)
            numbers = {name: getattr(standing, name) for name in ("margin", "leader", "challenger")}
            standing = standing._replace(**once(numbers))
            return jax.tree.map(lambda x, like: x.astype(like.dtype), standing, last)

        if is_due is True or in_step:
            standing = (fresh := judged())._replace(margin=jnp.where(untried < 0, fresh.margin, -1))
        else:
            standing = marked(is_due & (untried < 0), if_any(is_due, judged, last), last)
        memory, arm = self.sampling.choose(state.memory, evidence, standing, key)
        arm = jnp.where(untried < 0, jnp.where(jnp.isnan(standing.margin), -1, arm), untried)
        memory = marked(untried < 0, memory, state.memory) if memory is not state.memory else memory
        after = dataclasses.replace(state, standing=standing, memory=memory)
        return after, standing.margin > 0, once(arm.astype(jnp.int32))

    @checked_update
    def update(self, state: MethodState, arm: ArrayLike, reward: ArrayLike) -> MethodState:
        """Learn from one draw.

        Args:
            state: What `advise` returned.
            arm: The arm that was drawn, one integer counted from 0.
            reward: What it paid.

        Returns:
            The state after that draw.
        """
        arm, reward = one_pull(arm, reward, len(state.pulls), state.sums.total.dtype)
        pulls, sums = add_to_arm(state.pulls, state.sums, arm, reward)
        memory = self.sampling.learn(state.memory, arm, reward)
        return MethodState(state.t + 1, pulls, sums, state.standing, memory)

    @property
    def _tolerance(self) -> ArrayLike | None:
        return self.epsilon if self._has_tolerance else None

    @property
    def _family(self) -> Family:
        return as_family(self.family)

    def _require_rivals(self, arms: int) -> None:
        if self.best >= arms:
            raise InputError(f"naming {self.best} of {arms} arms leaves none out")

    def _rewards_taken(self) -> tuple[Any, Any, str]:
        return *self._family.mean_range, f"the {type(self._family).__name__} kl"

    def _threshold(self, is_binary: bool) -> Any:
        beta = (
            self.threshold
            if self.threshold is not None
            else self.stopping.proved_threshold(is_binary)
        )
        if beta is None:
            raise InputError(f"no threshold is proved for {type(self.stopping).__name__}: give one")
        return beta


def _inside(family: Family) -> Array:
    low, high = family.mean_range
    return jnp.clip(0.5, low, high)


def check_delta(delta: Any) -> Any:
    delta = as_floats(delta, "delta")
    require(delta, lambda x: (x > 0) & (x < 1), "delta must be strictly between 0 and 1")
    if delta.ndim:
        raise InputError("delta must be one number")
    return delta
