"""Play many runs of a method, each until it stops."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from klx._capabilities import offered
from klx._checks import is_traced, no_gradient, quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate, share_interval
from klx._kernels.over_arms import next_reward
from klx._numerics import tolerant
from klx._pytree import pytree
from klx._runtime.driver import lanes_for, over_runs
from klx.arms import Arms
from klx.arms.base import is_prior
from klx.engines.precision import check_precision, is_precise
from klx.engines.problem import MAX_HORIZON, check_key, check_numbers, run_numbers
from klx.engines.relay import relay
from klx.environments.streams import Streams
from klx.identification.method import MOST_DRAWS, Method, MethodState, check_delta
from klx.theory.allocation import characteristic_time

# Runs in one call of a compiled program, for each of its lanes.
_RELAYS = 32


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

    draws: Any
    answer: Any
    pulls: Any
    wrong: Any
    capped: Any
    ok: Any
    delta: Any

    @property
    def stopping_time(self) -> Any:
        """The mean of `draws`; NaN if a run was capped, since it is then only a lower bound."""
        return self._draws().mean

    @property
    def stderr(self) -> Any:
        """The standard error of `stopping_time`."""
        return self._draws().stderr

    @property
    def error_rate(self) -> Any:
        """The share of the runs that stopped with a wrong answer."""
        return self.wrong.mean(axis=-1)

    @property
    def error_interval(self) -> tuple[float, float]:
        """The 95% Clopper-Pearson interval of `error_rate`."""
        low, high = share_interval(np.sum(self.wrong), len(self.wrong))
        return float(low), float(high)

    def quantiles(self, levels: Any) -> np.ndarray:
        """The stopping times below which these shares of the runs lie; infinite past the cap."""
        draws = np.where(self.capped, np.inf, self.draws)
        return np.quantile(draws, levels, method="inverted_cdf")

    def _draws(self) -> Estimate:
        return Estimate.of(jnp.where(self.capped | ~self.ok, jnp.nan, self.draws), axis=-1)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.draws) != 1:
            return "Identified(traced or batched)"
        time = f"{self.stopping_time:.5g} ± {self.stderr:.2g} draws"
        if capped := int(self.capped.sum()):
            time = f"over {np.mean(self.draws):.5g} draws, since {capped:,} were capped"
        wrong = "{:.2%} wrong, in [{:.2%}, {:.2%}]".format(self.error_rate, *self.error_interval)
        return f"Identified({len(self.draws):,} runs: {time}; {wrong})"


class Task(NamedTuple):
    """A method that is suited to its arms, and the chance of error that it is allowed."""

    method: Method
    delta: Any

    @property
    def threshold_text(self) -> str:
        return getattr(self.method.threshold, "text", "a function")


class Outcomes(NamedTuple):
    """The fields of `Identified`, but for delta."""

    draws: Array
    answer: Array
    pulls: Array
    wrong: Array
    capped: Array
    ok: Array


class LowerBound(NamedTuple):
    """T*, the optimal weights, and the least mean draws of a valid method."""

    time: float
    weights: np.ndarray
    draws: float


def warnings_before(task: Task, arms: Arms) -> list[str]:
    """What must be said of a method before it is played on these arms."""
    return []


def admit(method: Method, arms: Any, delta: Any, most: Any) -> Task:
    """The question, unless the method cannot answer it on these arms."""
    if not isinstance(method, Method):
        raise InputError(
            f"{quote(method)} is not a method: use one like klx.identification.track_and_stop(), "
            "or put a policy inside klx.identification.Method"
        )
    if not isinstance(arms, Arms) or is_prior(arms) or np.ndim(arms.means) != 1:
        raise InputError(f"naming the best arm needs one set of fixed arms, not {quote(arms)}")
    most = whole_number(most, "the cap on draws", len(arms), MAX_HORIZON)
    check_numbers((method, arms))
    asked = Task(method.suited_to(arms), check_delta(delta))
    check_precision(asked, arms, most)  # type: ignore[arg-type]
    asked.method.check(arms, asked.delta, most)
    return asked


def identify(
    method: Method,
    arms: Arms,
    key: Array,
    delta: Any = 0.1,
    runs: int = 1000,
    *,
    max_draws: int = MOST_DRAWS,
    first_run: Any = 0,
) -> Identified:
    """Play independent runs of a method, each until it names the best arm.

    The k-th reward of an arm in a run is the one that `klx.simulate` draws with the same key, so
    methods are paired. It warns if runs reach the cap, or if the error rate is clearly above delta.
    It uses every core and device, and also works under `jit` and `vmap`.

    Args:
        method: Such as `klx.identification.track_and_stop()`. It carries its threshold.
        arms: Such as `klx.arms.Bernoulli([0.5, 0.4])`.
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
    asked = admit(method, arms, delta, max_draws)
    check_key(key)
    run_ids = run_numbers(runs, first_run, 4 * len(arms) + 16)
    shared = asked, arms, key, int(max_draws), is_precise(asked, arms, int(max_draws))  # type: ignore[arg-type]
    kept = over_runs(_play_rows, shared, run_ids, _RELAYS * lanes_for(6 * len(arms)))
    result = Identified(*kept, asked.delta)  # type: ignore[call-arg]
    if not is_traced(result):
        if not np.all(result.ok):
            raise InputError(
                f"run {run_ids[result.ok.argmin()]} met a NaN in a bound or a threshold"
            )
        wrong, capped = int(result.wrong.sum()), int(result.capped.sum())
        for doubt in warnings_after(len(run_ids), wrong, capped, asked.delta):
            warnings.warn(f"this method {doubt}", stacklevel=2)
    return result


def warnings_after(runs: int, wrong: int, capped: int, delta: float) -> list[str]:
    """What a reader of these counts must be told."""
    lines = []
    if capped:
        lines.append(f"reached the cap on draws in {capped:,} of {runs:,} runs, so it has no mean")
    if share_interval(np.asarray(wrong), runs)[0] > delta:
        lines.append(f"is wrong in {wrong / runs:.2%} of runs, which is above delta = {delta:g}")
    return lines


def _play_rows(shared: tuple[Any, ...], run_ids: Array) -> tuple[Array, ...]:
    asked, arms, key, most, precise = shared
    *results, ok = play_block(asked, arms, key, most, run_ids)
    return *results, ok & precise


@tolerant
def play_block(asked: Task, arms: Arms, key: Array, most: Any, run_ids: Array) -> Outcomes:
    """The fields of `Identified`, but for delta, for these runs."""
    (method, delta), arms = no_gradient(jax.tree.map(jnp.asarray, (asked, arms)))

    # Whole rounds of two draws make a step, which spares the second draw all that a test needs.
    in_pairs = bool(offered(method.sampling, "draws_both_sides"))

    def draw(streams: Streams, state: MethodState, arm: Array) -> MethodState:
        arm = jnp.clip(arm, 0, len(arms) - 1)
        reward = next_reward(state.pulls, arm, lambda k: streams.reward(arms, arm, k))
        return method.update(state, arm, reward)

    def start(streams: Streams) -> MethodState:
        state = method.init(len(arms), streams.for_policy(), most)
        return draw(streams, state, jnp.int32(0)) if in_pairs and len(arms) % 2 else state

    def step(streams: Streams, state: MethodState) -> tuple[MethodState, Array, Any]:
        keys = streams.for_environment(state.t), streams.for_round(state.t)
        state, stop, arm = method.consider(state, *keys, delta, in_pairs)
        ok = (arm >= 0) & (arm < len(arms))
        result = state.standing.named, state.pulls, stop, ok
        is_over, after = stop | ~ok | (state.t >= most - in_pairs), draw(streams, state, arm)
        if in_pairs:
            second = jnp.where(after.t < len(arms), after.t, state.standing.challenger)
            after = draw(streams, after, second)
        return after, is_over, result

    streams = Streams.of_runs(key, jnp.asarray(run_ids, jnp.int32))
    named, pulls, stopped, ok = relay(start, step, streams, lanes_for(6 * len(arms)))
    answer = jnp.argsort(~named, axis=1)[:, : method.best].astype(jnp.int32)
    last = jnp.sort(arms.means)[-method.best]
    # An arm that is just epsilon below is right, however the subtraction rounds.
    slack = 0 if method._tolerance is None else method._tolerance + 2 * jnp.spacing(abs(last))
    wrong = stopped & (named & (arms.means < last - slack)[None]).any(axis=1)
    answer = answer[:, 0] if method.best == 1 else answer
    return Outcomes(pulls.sum(1), answer, pulls, wrong, ~stopped, ok & arms._keeps_rules())


def lower_bound(asked: Task, arms: Arms) -> LowerBound:
    """T*, the optimal weights and the lower bound on the mean draws; NaN where none is known."""
    is_plain = asked.method._tolerance is None and asked.method.best == 1
    if not is_plain or offered(arms, "reward_law") not in _ONE_PARAMETER or arms.family is None:
        return LowerBound(np.nan, np.full(len(arms), np.nan), np.nan)
    if np.ndim(getattr(arms.family, "variance", 0)):
        return LowerBound(np.nan, np.full(len(arms), np.nan), np.nan)
    with jax.enable_x64():
        time, weights = characteristic_time(arms.family, arms.means)
        delta = min(asked.delta, 0.5)
        # kl(delta, 1 - delta), where 1 - delta may round to 1.
        odds = (1 - 2 * delta) * (np.log1p(-delta) - np.log(delta))
        return LowerBound(float(time), np.asarray(weights), float(time) * odds)


_ONE_PARAMETER = ("bernoulli", "gaussian", "poisson", "exponential")

Asked, ask, doubts, least_draws = Task, admit, warnings_after, lower_bound
