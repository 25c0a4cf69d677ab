"""JAX's debugging flags, generators, samplers and devices change no result, or are refused."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import slow

import klx
from klx import arms, empirical, families, policies
from klx._random import key_of
from klx.engines.problem import make_problem
from klx.environments.streams import Streams

KEY = jax.random.key(0)
TWO = arms.Bernoulli([0.9, 0.5])
WEIGHTS = np.array([[1.0, 2.0, 1.0], [3.0, 0.0, 1.0]])


def live(policy):
    state = policy.init(2, 10)
    for reward in (0.0, 1.0, 1.0):
        state = policy.update(state, policy.select(state, KEY), reward)
    return policy.select(state, KEY)


CALLS = {
    "upper": lambda: families.Bernoulli().upper(0.5, 0.1),
    "edges": lambda: (families.Poisson().lower(0.0, 0.1), families.Bernoulli().kl(0.0, 0.5)),
    "gaussian": lambda: families.Gaussian().upper(jnp.zeros((2, 2)), jnp.ones(2)),
    "slope": lambda: jax.grad(families.Exponential().upper, 1)(2.0, 0.1),
    "empirical upper": lambda: empirical.upper([0, 0.5, 1], WEIGHTS, 0.1),
    "kinf": lambda: empirical.kinf([0, 0.5, 1], WEIGHTS, 0.7),
    "max_kl": lambda: empirical.max_kl([0, 0.5, 1], WEIGHTS, 0.1),
    "kl-ucb": lambda: live(policies.kl_ucb()),
    "thompson": lambda: live(policies.thompson()),
    "simulate": lambda: klx.simulate(policies.ucb(), TWO, KEY, 4, 2, at=[]).mean_regret,
    "lower bound": lambda: klx.theory.burnetas_katehakis(TWO),
}
EAGER = ["upper", "edges", "gaussian", "slope", "kl-ucb", "simulate"]


@pytest.mark.parametrize("name", [x if x in EAGER[:3] else slow(x) for x in CALLS])
@pytest.mark.slow
def test_debugging_flags_change_nothing(name, unoptimised):
    plain = CALLS[name]()
    eagerly = jax.disable_jit() if name in EAGER else contextlib.nullcontext()
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"), eagerly:
        watched = CALLS[name]()
    for first, second in zip(*map(jax.tree.leaves, (plain, watched)), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-5)


def test_debug_nans_still_sees_a_result_that_is_nan():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        families.Bernoulli().upper(1.5, 0.1)


@klx.pytree
class Counts(arms.Arms):
    means: jax.Array
    support = (0.0, np.inf)

    def draw(self, arm, key):
        return jax.random.poisson(key, self.means[arm])


@klx.pytree
class PoissonChoice(policies.Policy):
    def init(self, arms, horizon):
        return ()

    def select(self, state, key):
        return jnp.minimum(jax.random.poisson(key, np.log(2)), 1)

    def update(self, state, arm, reward):
        return state


@pytest.mark.slow
def test_jax_random_poisson_takes_the_keys_that_klx_gives(unoptimised):
    rounds = klx.trace(PoissonChoice(), Counts(jnp.array([3.0, 1.0])), KEY, 4000)
    assert abs(rounds.arm.mean() - 0.5) < 4 * 0.5 / 4000**0.5
    for arm, mean in enumerate((3, 1)):
        paid = rounds.reward[rounds.arm == arm]
        assert abs(paid.mean() - mean) < 4 * (mean / len(paid)) ** 0.5
    policy = policies.kl_ucb(family=families.Poisson())
    assert klx.simulate(policy, Counts(jnp.array([3.0, 1.0])), KEY, 10, 2).ok


def an_index(c):
    return policies.index(jax.tree_util.Partial(lambda c, mean, n: mean + c / n, c))


@pytest.mark.parametrize(
    "loss",
    [
        lambda c: klx.simulate(an_index(c), TWO, KEY, 10, 2).mean_regret[-1],
        lambda c: klx.exact(policies.moss(c), TWO, 10).mean_regret[-1],
    ],
)
def test_a_refused_gradient_names_a_way_that_works(loss):
    with pytest.raises(klx.InputError, match="expected_regret has slopes in the fields"):
        jax.grad(loss)(1.0)


def test_work_on_the_host_needs_a_cpu_device(monkeypatch):
    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return jax.devices()

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    for call in (
        lambda: klx.exact(policies.kl_ucb(), TWO, 10),
        lambda: klx.leap(policies.kl_ucb(), TWO, KEY, 10),
    ):
        with pytest.raises(klx.InputError, match="JAX_PLATFORMS=cuda,cpu"):
            call()


def test_float64_on_a_tpu_is_refused(monkeypatch, float64):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(klx.InputError, match=r"TPU.*JAX_PLATFORMS=cpu"):
        klx.simulate(policies.kl_ucb(), TWO, KEY, 10)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.default_prng_impl("rbg"),
        lambda: jax.default_prng_impl("unsafe_rbg"),
        lambda: jax.threefry_partitionable(False),
    ],
)
@pytest.mark.slow
def test_a_seed_gives_the_same_runs_whatever_the_generator(setting):
    truth = [jax.random.bits(jax.random.fold_in(KEY, run), (6,), jnp.uint32) for run in range(3)]
    with setting():
        for key in (jax.random.key(0), jax.random.PRNGKey(0), key_of(0)):
            problem = make_problem(policies.ucb(), TWO, key, 10, 3, [])
            words = Streams.of_runs(problem.key, problem.run_ids).words
            np.testing.assert_array_equal(np.transpose(words), truth)


def test_a_method_that_is_missing_is_not_taken_for_a_sampler_that_needs_threefry():
    with pytest.raises(NotImplementedError):
        Streams.of(KEY, 0).reward(arms.Arms(), 0, 0)
