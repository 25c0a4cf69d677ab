"""A method is a sampling rule, a stopping rule and a threshold."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from klx._checks import is_traced, quote
from klx._errors import InputError
from klx._kernels.over_arms import add_to_arm, if_any, largest_by_words, marked, once, untried_or
from klx._numerics import Sum
from klx._pytree import Range, assign, pytree, setting, static
from klx.arms.base import Arms
from klx.arms.laws import Bernoulli, kind_of
from klx.environments.base import Environment, as_arms, laws_in
from klx.families import Family
from klx.families.base import mean_within
from klx.identification.sampling import AsPolicyDoes, RoundRobin, SamplingRule
from klx.identification.stopping import Chernoff, Elimination, Evidence, Standing, StoppingRule
from klx.identification.thresholds import AnyThreshold, as_threshold, level
from klx.policies.base import AnyPolicy, as_policy, suited
from klx.policies.live import checked_pull, compiled_when_live, first_counts
from klx.policies.optimistic import as_family
from klx.theory.conditions import shared_family

MAX_DRAWS = 10**6
DELTA = Range(0, 1, open_low=True, open_high=True)


class Advice(NamedTuple):
    """What a method advises after the draws so far.

    Attributes:
        stop: Whether the run may stop. It can be true only at the end of a round.
        answer: The arm that it names, counted from 0; or the arms, in rising order, if several.
            Until the run may stop, it is only the best so far.
        arm: The arm to draw next, if the run goes on. Under `jit`, -1 if a NaN leaves no choice.
    """

    stop: Array
    answer: Array
    arm: Array


@pytree
class MethodState:
    """The rewards seen, their count and sum by arm, the last test, and the rule's memory."""

    t: Array
    pulls: Array
    sums: Sum
    standing: Standing
    memory: object
    tested: Array  # t at the last test


@pytree
class Method:
    """A way to name the best arm, written for one run. It first draws each arm once.

    Args:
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

    sampling: SamplingRule
    stopping: StoppingRule
    threshold: AnyThreshold | None
    family: Family | None
    epsilon: Array | None = setting(low=0)
    best: int = setting(low=1, high=100, whole=True, static=True, what="the number of arms to name")
    _has_tolerance: bool = static(init=False, repr=False)

    def __init__(
        self,
        sampling: SamplingRule | AnyPolicy,
        stopping: StoppingRule | None = None,
        threshold: AnyThreshold | str | None = None,
        family: Family | None = None,
        epsilon: ArrayLike | None = None,
        best: int = 1,
    ) -> None:
        if not isinstance(sampling, SamplingRule):
            sampling = AsPolicyDoes(as_policy(sampling))
        if not isinstance(stopping := Chernoff() if stopping is None else stopping, StoppingRule):
            raise InputError(f"{quote(stopping)} is not a stopping rule")
        in_passes = isinstance(sampling, RoundRobin) and sampling.in_passes
        if isinstance(stopping, Elimination) and not in_passes:
            raise InputError("Elimination needs the sampling rule RoundRobin(in_passes=True)")
        assign(self, sampling=sampling, stopping=stopping, epsilon=epsilon, best=best)
        if self.best > 1 and not stopping.names_several:
            raise InputError(f"{type(stopping).__name__} names one arm: kl-lucb can name {best}")
        assign(self, threshold=None if threshold is None else as_threshold(threshold))
        family = None if family is None else shared_family(family, "naming the best arm")
        assign(self, family=family, _has_tolerance=is_traced(epsilon) or bool(self.epsilon))

    def suited_to(self, arms: Arms | Environment) -> "Method":
        """Return the same method, with its family and its threshold chosen for these arms."""
        if (family := self.family or arms.family) is None:
            raise InputError("these arms have no family of their own: give the method one")
        sampling, epsilon = self.sampling, self.epsilon if self._has_tolerance else None
        if isinstance(sampling, AsPolicyDoes):
            sampling = AsPolicyDoes(suited(sampling.policy, as_arms(arms)))
        own = dataclasses.replace(self, sampling=sampling, family=family, epsilon=epsilon)
        return dataclasses.replace(own, threshold=self.threshold or own._proved_threshold(arms))

    def init(self, arms: int, key: Array | None = None, most: ArrayLike = MAX_DRAWS) -> MethodState:
        """Make the state before the first draw.

        Args:
            arms: The number of arms.
            key: A JAX random key, which matters only to a policy that draws as it learns.
            most: The horizon that a regret policy is given.

        Returns:
            The state.
        """
        (pulls, most), zero = first_counts(arms, most), jnp.int32(0)
        if self.best >= len(pulls):
            raise InputError(f"naming {self.best} of {len(pulls)} arms leaves none out")
        standing = Standing(-jnp.ones(()), pulls > 0, zero, zero, pulls == 0)
        memory = self.sampling.start(arms, most, jax.random.key(0) if key is None else key)
        return MethodState(zero, pulls, Sum.zeros(pulls.shape), standing, memory, zero)

    def advise(
        self, state: MethodState, key: Array, delta: ArrayLike
    ) -> tuple[MethodState, Advice]:
        """Say whether to stop, which arm to name, and which to draw next.

        You need not draw the arm that is advised: the test is valid for draws in any order.

        Args:
            state: What `init` or `update` returned.
            key: One JAX random key, a new one for each draw.
            delta: The chance of error that is allowed. Keep it the same throughout a run.

        Returns:
            The state to go on from, and the `Advice`.
        """
        state, advice = self._advise(state, key, DELTA.check(delta, "delta"))
        if not is_traced(advice) and advice.arm < 0:
            raise InputError(f"the threshold, a bound or an index gives NaN at t = {state.t}")
        return state, advice

    def update(self, state: MethodState, arm: ArrayLike, reward: ArrayLike) -> MethodState:
        """Learn from one draw.

        Args:
            state: What `advise` returned.
            arm: The arm that was drawn, one integer counted from 0.
            reward: What it paid.

        Returns:
            The state after that draw.
        """
        arm, reward = checked_pull(arm, reward, len(state.pulls), as_family(self.family))
        return self._update(state, arm, reward)

    @compiled_when_live
    def _update(self, state: MethodState, arm: Array, reward: Array) -> MethodState:
        pulls, sums = add_to_arm(state.pulls, state.sums, arm, reward)
        memory = self.sampling.learn(state.memory, arm, reward)
        return dataclasses.replace(state, t=state.t + 1, pulls=pulls, sums=sums, memory=memory)

    @compiled_when_live
    def _advise(self, state: MethodState, key: Array, delta: Array) -> tuple[MethodState, Advice]:
        evidence = self._evidence(state)
        state = self._test(state, evidence, jax.random.fold_in(key, 1), delta)
        (state, arm), stop = self._choose(state, evidence, key), state.standing.margin > 0
        means = jnp.where(state.pulls > 0, evidence.mean, -jnp.inf)
        arms = jnp.sort(jax.lax.top_k(jnp.where(stop, state.standing.named, means), self.best)[1])
        return state, Advice(stop, arms[0] if self.best == 1 else arms, arm)

    def _evidence(self, state: MethodState, pending: Array | int = 0) -> Evidence:
        family, n = as_family(self.family), jnp.maximum(state.pulls, 1).astype(float)
        # An arm with no reward is given a mean in the range, which nothing then reads.
        inside = jnp.clip(0.5, *family.mean_range)
        mean = once(jnp.where(state.pulls == 0, inside, mean_within(family, state.sums.total, n)))
        epsilon, untested = self.epsilon if self._has_tolerance else None, state.t - state.tested
        return Evidence(state.t, n, mean, state.standing.live, family, epsilon, pending, untested)

    def _test(
        self, state: MethodState, evidence: Evidence, key: Array, delta: Array
    ) -> MethodState:
        """Apply the stopping rule, if a round has ended and every arm has paid a reward."""
        is_ready, (rounds, is_due) = _unseen(state) < 0, self.sampling.rounds(evidence)
        last = state.standing, state.tested

        def tested() -> tuple[Standing, Array]:
            beta = once(level(self._threshold(), state.t, rounds, delta, len(state.pulls)))
            standing = self.stopping.judge(evidence, beta, self.best, key)
            margin, leader, challenger = once((standing.margin, *standing[2:4]))
            standing = standing._replace(leader=leader, challenger=challenger)
            standing = standing._replace(margin=jnp.where(is_ready, margin, -1))
            return jax.tree.map(lambda x, like: x.astype(like.dtype), (standing, state.t), last)

        due = is_due & is_ready
        standing, t = tested() if is_due is True else marked(due, if_any(due, tested, last), last)
        return dataclasses.replace(state, standing=standing, tested=t)

    def _choose(
        self,
        state: MethodState,
        evidence: Evidence,
        key: Array,
        t: Array | None = None,
        count: int = 1,
    ) -> tuple[MethodState, Array]:
        """Choose the next arm; or, after t rounds of an environment, a vector of `count` arms."""
        given, first = (state.memory, evidence, state.standing, key), _unseen(state)
        is_ready = first < 0
        if t is None:
            memory, arm = self.sampling.choose(*given)
        else:
            memory, arm = self.sampling._choose_several(*given, t, count)
            # Until every arm has paid, the least drawn of those that have not go first.
            drawn = state.pulls + evidence.pending
            urgency = jnp.where(state.pulls == 0, 1 / (1 + drawn), -drawn)
            first = largest_by_words(urgency, jnp.zeros(count, jnp.uint32))
        arm = jnp.where(is_ready, jnp.where(jnp.isnan(state.standing.margin), -1, arm), first)
        memory = memory if memory is state.memory else marked(is_ready, memory, state.memory)
        return dataclasses.replace(state, memory=memory), once(arm.astype(jnp.int32))

    def _proved_threshold(self, arms: Arms | Environment) -> AnyThreshold | None:
        is_binary = kind_of(laws_in(arms)[0]) is Bernoulli and as_family(self.family).two_outcomes
        return self.stopping.proved_threshold(is_binary and not self._has_tolerance)

    def _threshold(self) -> AnyThreshold:
        if (beta := self.threshold or self.stopping.proved_threshold(False)) is None:
            raise InputError(f"no threshold is proved for {type(self.stopping).__name__}: give one")
        return beta


def _unseen(state: MethodState) -> Array:
    """Return the first arm that has paid no reward, or -1."""
    return once(untried_or(state.pulls, jnp.int32(-1)))
