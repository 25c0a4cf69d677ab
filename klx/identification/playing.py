"""Admit a method to a problem, say what is known of it, and play its runs until each stops."""

import dataclasses
import functools
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from klx import environments, families
from klx._checks import is_traced, quote, require, whole_number
from klx._errors import InputError
from klx._estimate import Estimate, share_interval
from klx._kernels.over_arms import total
from klx._numerics import tolerant
from klx._pytree import pytree
from klx._runtime.driver import lanes_for, over_runs
from klx.arms.base import Arms, is_prior, require_mean_regret
from klx.arms.laws import kind_of, law_of
from klx.engines.block import Block
from klx.engines.loop import Run, play_round, start_runs, state_size
from klx.engines.problem import (
    MAX_HORIZON,
    Problem,
    check_key,
    check_numbers,
    check_precision,
    check_problem,
    is_precise,
    run_numbers,
)
from klx.engines.relay import relay
from klx.environments.base import Environment, as_arms, is_changing, is_plain, laws_in, layers_of
from klx.environments.streams import Streams
from klx.identification.method import DELTA, MAX_DRAWS, Method, MethodState
from klx.identification.sampling import AsPolicyDoes, BothSides, LeaderOfPair
from klx.identification.thresholds import refuse_nan, text_of
from klx.policies.base import Policy, require_family_fits, unwrapped
from klx.policies.optimistic import as_family
from klx.theory.allocation import characteristic_time
from klx.theory.conditions import is_per_arm, same_family

# Runs in one call of a compiled program, for each of its lanes.
_RELAYS = 32
# A policy's state is written anew whenever a lane takes its next run, so it must be small.
_MOST_NUMBERS = 2**17
# These pass on each arm's own rewards and no others, whatever their values.
_FAITHFUL = (
    Environment,
    environments.Delayed,
    environments.Batched,
    environments.MultiplePlays,
    environments.Cascade,
)


class Outcomes(NamedTuple):
    """The fields of `Identified`, but for delta."""

    draws: Array
    answer: Array
    pulls: Array
    wrong: Array
    capped: Array
    ok: Array


@pytree
class Identified:
    """The runs of one method. `print` sums them up.

    Attributes:
        draws: (runs,), the draws of each run, which is its stopping time unless it was capped.
        answer: (runs,), the arm that each run named; (runs, best) if it names several.
        pulls: (runs, arms), each arm's draws.
        wrong: (runs,), whether the run stopped with a wrong answer.
        capped: (runs,), whether it reached the cap on draws without stopping.
        ok: (runs,), false for a run that met a NaN. Outside `jit` that raises an error.
        delta: The chance of error that was allowed.
    """

    draws: Array
    answer: Array
    pulls: Array
    wrong: Array
    capped: Array
    ok: Array
    delta: Array

    @property
    def stopping_time(self) -> Array:
        """The mean of `draws`; NaN if a run was capped, since it is then only a lower bound."""
        return self._draws().mean

    @property
    def stderr(self) -> Array:
        """The standard error of `stopping_time`."""
        return self._draws().stderr

    @property
    def error_rate(self) -> Array:
        """The share of the runs that stopped with a wrong answer."""
        return self.wrong.mean(axis=-1)

    @property
    def error_interval(self) -> tuple[float, float]:
        """The 95% Clopper-Pearson interval of `error_rate`."""
        low, high = share_interval(np.sum(self.wrong), len(self.wrong))
        return float(low), float(high)

    def quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Find the draws below which these shares of the runs lie; infinite past the cap."""
        draws = np.where(self.capped, np.inf, self.draws)
        return np.quantile(draws, np.asarray(levels, float), method="inverted_cdf")

    def _draws(self) -> Estimate:
        return Estimate.of(jnp.where(self.capped | ~self.ok, jnp.nan, self.draws), axis=-1)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.draws) != 1:
            return "Identified(traced or batched)"
        time = f"{self.stopping_time:.5g} ± {self.stderr:.2g} draws"
        if capped := int(self.capped.sum()):
            time = f"over {np.mean(self.draws):.5g} draws, since {capped:,} were capped"
        wrong = "{:.2%} wrong, in [{:.2%}, {:.2%}]".format(
            float(self.error_rate), *self.error_interval
        )
        return f"Identified({len(self.draws):,} runs: {time}; {wrong})"


@pytree
class Task(Policy):
    """A method that is suited to its arms, and the chance of error that it is allowed.

    It is the loop's policy, but only learns there, since `_decide` chooses its arms.
    """

    method: Method
    delta: Array
    max_draws: int | Array

    @property
    def threshold_text(self) -> str:
        return text_of(self.method.threshold)

    def init(self, arms: int, horizon: ArrayLike) -> MethodState:
        return self.method.init(arms, most=horizon)

    def seeded(self, state: MethodState, key: Array) -> MethodState:
        return self.method.init(len(state.pulls), key, self.max_draws)

    def update(self, state: MethodState, arm: ArrayLike, reward: ArrayLike) -> MethodState:
        return self.method.update(state, arm, reward)


def identify(
    method: Method,
    arms: Arms | Environment,
    key: Array,
    delta: ArrayLike = 0.1,
    runs: int = 1000,
    *,
    max_draws: int = MAX_DRAWS,
    first_run: int | Array = 0,
) -> Identified:
    """Play independent runs of a method, each until it names the best arm.

    The k-th reward of an arm in a run is the one that `klx.simulate` draws with the same key, so
    methods are paired. Before it plays, it warns if the proof of a default threshold does not cover
    the arms. Afterwards it warns if runs reached the cap, or if the error rate is clearly above
    delta. It uses every core and device, and also works under `jit` and `vmap`.

    Args:
        method: Such as `klx.identification.track_and_stop()`. It carries its threshold.
        arms: Such as `klx.arms.Bernoulli([0.5, 0.4])`; or a prior, or an environment whose means
            do not change.
        key: A JAX random key.
        delta: The chance of error that is allowed.
        runs: The number of runs.
        max_draws: The cap on a run's draws.
        first_run: The number of the first run, with which a call continues an earlier one.

    Returns:
        An `Identified`, with each run's draws and answer, and their summaries.

    Examples:
        >>> import klx
        >>> method, arms = klx.identification.round_robin(), klx.arms.Bernoulli([0, 1])
        >>> identify(method, arms, jax.random.key(0), delta=0.1, runs=10)
        Identified(10 runs: 8 ± 0 draws; 0.00% wrong, in [0.00%, 30.85%])
    """
    task = admit(method, arms, delta, max_draws)
    key = check_key(key)
    run_ids = run_numbers(runs, first_run, 4 * len(arms) + 16)
    for line in warnings_before(task, arms):
        warnings.warn(f"this method {line}", stacklevel=2)
    shared = task, arms, key, is_precise(task, arms, int(max_draws))
    outcomes = over_runs(_play_rows, shared, jnp.asarray(run_ids), _RELAYS * _lanes(task, arms))
    result = Identified(*outcomes, task.delta)
    if not is_traced(result):
        if not np.all(result.ok):
            run = run_ids[result.ok.argmin()]
            raise InputError(f"run {run} met a NaN in a reward, a bound or a threshold")
        wrong, capped = int(result.wrong.sum()), int(result.capped.sum())
        for line in warnings_after(len(run_ids), wrong, capped, float(task.delta)):
            warnings.warn(f"this method {line}", stacklevel=2)
    return result


def admit(method: Method, arms: Arms | Environment, delta: ArrayLike, max_draws: int) -> Task:
    """Validate the problem and suit the method to its arms, or raise."""
    if not isinstance(method, Method):
        raise InputError(
            f"{quote(method)} is not a method: use one like klx.identification.track_and_stop(), "
            "or put a policy inside klx.identification.Method"
        )
    law = laws_in(arms)[0]
    if is_changing(arms):
        raise InputError("means that change have no best arm to name: ask for their regret instead")
    require_mean_regret(law, "naming the best arm")
    most = whole_number(max_draws, "the cap on draws", len(arms), MAX_HORIZON)
    check_numbers((method, arms))
    task = Task(method := method.suited_to(arms), DELTA.check(delta, "delta"), most)
    check_precision(task, arms, most)
    require_family_fits(family := as_family(method.family), as_arms(arms))
    if method.best >= len(arms):
        raise InputError(f"naming {method.best} of {len(arms)} arms leaves none out")
    if method.epsilon is not None and not is_traced((method.epsilon, family)):
        width = np.ptp(np.asarray(family.mean_range, float))
        require(method.epsilon, lambda x: x < width, "epsilon must be below the means' range")
    elif method.epsilon is None and not is_traced(law) and not is_prior(law):
        last, next_best = np.sort(law.means)[::-1][method.best - 1 :][:2]
        if last == next_best:
            raise InputError(
                f"the best arms are tied, at the mean {last:g}, so a run would never stop: "
                "give an epsilon above 0"
            )
    if isinstance(method.sampling, AsPolicyDoes):
        task = Task(_sized(method, method.sampling.policy, arms, most), task.delta, most)
    refuse_nan(method._threshold(), task.delta, len(arms), most)
    return task


def _sized(method: Method, policy: Policy, arms: Arms | Environment, most: int) -> Method:
    """Validate a method's regret policy, and size it for the cap on draws."""
    longer = policy.for_horizon(most)
    if longer is not policy and (size := state_size(longer, arms)) > _MOST_NUMBERS:
        raise InputError(
            f"{type(unwrapped(policy)).__name__} would keep {size:,} numbers in each run, and the "
            f"limit here is {_MOST_NUMBERS:,}: lower the cap on draws, which is {most:,}"
        )
    check_problem(policy, arms, most)
    return dataclasses.replace(method, sampling=AsPolicyDoes(longer))


def warnings_before(task: Task, arms: Arms | Environment) -> list[str]:
    """Say why a threshold that has a proof gives no guarantee on these arms, if it gives none."""
    method, law = task.method, laws_in(arms)[0]
    proved = method._proved_threshold(arms)
    if proved is None or text_of(proved) != task.threshold_text or is_traced((method.family, law)):
        return []
    start = "has no guarantee on these arms, and may be wrong more often than delta: its proof"
    if own := [type(x).__name__ for x in layers_of(arms) if type(x) not in _FAITHFUL]:
        return [f"{start} needs the arms' own rewards, and klx cannot tell what {own[0]} passes on"]
    # A proof holds for any law whose cumulant is below the family's at the same mean.
    family, known = method.family, law_of(law)
    natural = known.natural_family if known else law.family if kind_of(law) else None
    if same_family(family, natural) or type(family) is families.Bernoulli:
        return []
    # By Hoeffding's lemma, this variance covers any bounded rewards.
    variance = np.ptp(law.support) ** 2 / 4
    if isinstance(natural, families.Gaussian):
        variance = np.max(natural.variance)
    if type(family) is families.Gaussian and family.variance >= variance * (1 - 1e-6):
        return []
    remedy = f", as with family=gaussian:variance={variance:.7g}" if variance < np.inf else ""
    return [f"{start} needs rewards that vary no more than its family's{remedy}"]


def warnings_after(runs: int, wrong: int, capped: int, delta: float) -> list[str]:
    """Say if runs were capped, or if the answers were clearly wrong more often than delta."""
    lines = []
    if capped:
        lines.append(f"reached the cap on draws in {capped:,} of {runs:,} runs, so it has no mean")
    if share_interval(np.asarray(wrong), runs)[0] > delta:
        lines.append(f"is wrong in {wrong / runs:.2%} of runs, which is above delta = {delta:g}")
    return lines


class LowerBound(NamedTuple):
    """T*, the optimal weights, and the least mean draws of a valid method."""

    time: float
    weights: np.ndarray
    draws: float


def lower_bound(task: Task, arms: Arms | Environment) -> LowerBound:
    """Return the lower bound on the mean draws, with NaN where none is known."""
    law = law_of(laws_in(arms)[0]) if all(type(x) in _FAITHFUL for x in layers_of(arms)) else None
    family = law.natural_family if law and arms.family else None
    if not law or not family or is_per_arm(family) or task.method.epsilon or task.method.best > 1:
        return LowerBound(np.nan, np.full(len(arms), np.nan), np.nan)
    numbers, form = jax.tree.flatten(family)
    time, weights = _characteristic_time(form, tuple(map(float, numbers)), tuple(law.means))
    delta = min(float(task.delta), 0.5)
    # kl(delta, 1 - delta), where 1 - delta may round to 1.
    return LowerBound(time, weights, time * (1 - 2 * delta) * (np.log1p(-delta) - np.log(delta)))


@functools.lru_cache(256)
def _characteristic_time(
    form: jax.tree_util.PyTreeDef, numbers: tuple[float, ...], means: tuple[float, ...]
) -> tuple[float, np.ndarray]:
    with jax.enable_x64():
        time, weights = characteristic_time(form.unflatten(numbers), np.array(means))
        return float(time), np.asarray(weights)


def _lanes(task: Task, arms: Arms | Environment) -> int:
    return lanes_for(6 * len(arms), room=state_size(task, arms))


def _play_rows(
    shared: tuple[Task, Arms | Environment, Array, Array | bool], run_ids: Array
) -> Outcomes:
    task, arms, key, is_precise = shared
    outcomes = play_block(task, arms, key, task.max_draws, run_ids)
    return outcomes._replace(ok=outcomes.ok & is_precise)


def _decide(
    task: Task, environment: Environment, streams: Streams, run: Run, t: Array
) -> tuple[Run, Array, Array, tuple[Array, ...]]:
    """Test one run, and choose its next arms. Also say whether it is over, and with what result."""
    method, width, at_once = task.method, environment.width, is_plain(environment)
    pulls = run.state.pulls if at_once else environment.account(run.world).pulls
    evidence = method._evidence(run.heard, 0 if at_once else pulls - run.heard.pulls)
    ties = dataclasses.replace(streams, depth=0).for_environment(t)
    heard = method._test(run.heard, evidence, ties, task.delta)
    states, key = [], streams.for_round(t)
    # With batches, the states that have seen more take part in each choice, though they make none.
    for state in (run.state, *run.shown):
        state = dataclasses.replace(state, standing=heard.standing, tested=heard.tested)
        state, arm = method._choose(state, evidence, key, None if at_once else t, width)
        states.append(state)
    # A pair of draws is not begun unless it fits under the cap.
    is_pair = isinstance(method.sampling, BothSides | LeaderOfPair) & (heard.tested == heard.t)
    draws = t if at_once else jnp.maximum(t, total(pulls))
    is_capped = draws > task.max_draws - jnp.maximum(width, 1 + is_pair)
    stop = heard.standing.margin > 0
    run = run._replace(state=states[0], shown=tuple(states[1:]))
    return run, arm.squeeze(), stop | is_capped, (heard.standing.named, pulls, stop)


@tolerant
def play_block(
    task: Task, arms: Arms | Environment, key: Array, max_draws: int | Array, run_ids: Array
) -> Outcomes:
    """Play these runs, each until it stops. All the arguments may be traced."""
    method, count = task.method, len(arms)
    # Whole rounds of two draws make a step, which spares the second draw all that a test needs.
    if in_pairs := is_plain(arms) and type(method.sampling) is BothSides:
        method = dataclasses.replace(method, sampling=LeaderOfPair())
    task = Task(method, task.delta, max_draws)

    def start(block: Block) -> tuple[Run, Array]:
        runs, t = start_runs(block), jnp.zeros(block.lanes, jnp.int32)
        return (play_round(block, runs, t, t)[0], t + 1) if in_pairs and count % 2 else (runs, t)

    def step(
        block: Block, state: tuple[Run, Array]
    ) -> tuple[tuple[Run, Array], Array, tuple[Array, ...]]:
        runs, arm, is_over, result = block.each(_decide, *state)
        runs, t = play_round(block, runs, state[1], arm)[0], state[1] + 1
        is_over, result = is_over | ~runs.ok, (*result, runs.ok)
        if in_pairs:
            second = jnp.where(t < count, t, runs.state.standing.challenger)
            runs, t = play_round(block, runs, t, second)[0], t + 1
        return (runs, t), is_over, result

    def score(_: Task, environment: Environment, __: Streams, named: Array) -> tuple[Array, Array]:
        means = laws_in(environment)[0].means
        last = jnp.sort(means)[-method.best]
        # An arm that is just epsilon below is right, however the subtraction rounds.
        slack = 0 if method.epsilon is None else method.epsilon + 2 * jnp.spacing(abs(last))
        return (named & (means < last - slack)).any(), environment._is_valid()

    block = Block.of(Problem(task, arms, key, run_ids, jnp.array([max_draws]), max_draws))
    # An environment's own draws are kept apart from those that break the ties of a test.
    block = block._replace(streams=dataclasses.replace(block.streams, depth=1))
    named, pulls, stopped, ok = relay(block, start, step, _lanes(task, arms))
    is_wrong, is_valid = block.each(score, named)
    answer = jnp.argsort(~named.T, axis=1)[:, : method.best].astype(jnp.int32)
    answer = answer[:, 0] if method.best == 1 else answer
    return Outcomes(pulls.sum(0), answer, pulls.T, stopped & is_wrong, ~stopped, ok & is_valid)
