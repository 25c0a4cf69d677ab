"""The tail of regret, against exact chances."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import first_passage, slow
from numpy.testing import assert_allclose
from scipy import stats

import klx
from klx import arms, environments, policies
from klx.environments import Batched, Changing, Delayed, MultiplePlays
from klx.tails import estimate
from klx.tails.tilts import tilts_of

KEY, GREEDY = jax.random.key(0), policies.index(lambda mean: mean)
CAUTIOUS = policies.kl_ucb("2.5 * log(t)"), arms.Bernoulli([0.8, 0.4])


def assert_meets(found, truth, most=0.1):
    assert (abs(found.chance - truth) < 4 * found.stderr).all()
    assert (found.stderr < most * found.chance).all()


@pytest.mark.slow
def test_the_exact_chances_of_a_cautious_policy():
    found = klx.tail(*CAUTIOUS, KEY, 120, 100_000, 0.4 * np.array([44.5, 59.5, 79.5, 103.5]))
    assert_meets(found, [1.657860e-4, 5.254855e-6, 2.623556e-7, 2.495618e-8])
    assert abs(found.mean_regret - 0.4 * 12.323719) < 4 * found.mean_stderr


@pytest.mark.slow
def test_the_exact_chances_of_kl_ucb_and_of_ucb():
    policy, two = policies.kl_ucb(klx.formula("c * log(t)", c=1)), arms.Bernoulli([0.9, 0.5])
    found = klx.tail(policy, two, KEY, 120, 100_000, 0.4 * np.array([39.5, 59.5, 95.5, 113.5]))
    assert_meets(found, [6.81423e-4, 1.691686e-4, 2.942665e-5, 1.432150e-5])
    policy, two = policies.ucb(1), arms.Bernoulli([0.9, 0.4])
    truth = [klx.exact(policy, two, 120).final_law[80:].sum()]
    # A regret of just 39.5, from 79 pulls, does not exceed the level.
    assert_meets(klx.tail(policy, two, KEY, 120, 100_000, [39.5]), truth)
    assert truth[0] < 1e-9


@pytest.mark.slow
def test_intervals_hold_the_truth_over_many_seeds():
    found = [klx.tail(*CAUTIOUS, jax.random.key(x), 120, 20_000, [17.8, 41.4]) for x in range(20)]
    errors = np.array([(x.chance - [1.657860e-4, 2.495618e-8]) / x.stderr for x in found])
    assert (abs(errors) < 1.96).mean() >= 0.85 and (abs(errors.mean(0)) < 4 / 20**0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "means", "horizon", "level", "truth"),
    [
        (policies.thompson(), [0.9, 0.1], 60, 24, 2.3141e-7),
        (policies.kl_ucb("0.3 * log(t)"), [0.9] * 7 + [0.5], 60, 19, 5.8306e-9),
    ],
)
def test_disasters_that_need_the_policys_luck_or_that_of_many_arms(
    policy, means, horizon, level, truth
):
    # The true chances are from an exact recursion.
    assert_meets(klx.tail(policy, arms.Bernoulli(means), KEY, horizon, above=level), truth, 0.2)


@pytest.mark.slow
def test_leaps_give_the_exact_chances():
    levels = 0.4 * np.array([44.5, 59.5, 103.5])
    found = estimate.estimate(*CAUTIOUS, KEY, 120, 20_000, levels, leaps=True)
    assert_meets(found, [1.657860e-4, 5.254855e-6, 2.495618e-8], 0.25)
    assert abs(found.mean_regret - 0.4 * 12.323719) < 4 * found.mean_stderr


@pytest.mark.slow
def test_a_sweep_of_tails_leaps_past_the_horizons_of_rounds():
    """This g ignores t, so a best arm whose index falls below the other mean is left for good."""
    spec = {"question": "tail", "arms": "bernoulli:0.9,0.3", "g": "0.15*log+(T/(K*n))"}
    found = klx.sweep(spec | {"horizon": 1e10, "above": [3e9], "runs": 4000}).squeeze()
    truth = first_passage(0.15, 0.9, 0.3, 1e10)
    assert abs(found.chance - truth) < 4 * found.chance_stderr < truth < 1e-8


@pytest.mark.slow
def test_more_lanes_than_a_pilot_fills_change_nothing(monkeypatch):
    narrow = klx.tail(*CAUTIOUS, KEY, 120, 20_000, [17.8, 41.4])
    monkeypatch.setattr(estimate, "lanes_of", lambda *_: 2**18)
    done = []
    wide = klx.tail(*CAUTIOUS, KEY, 120, 20_000, [17.8, 41.4], progress=lambda x, _: done.append(x))
    assert done == [2000, 4000, 6000, 20_000]
    assert_allclose([wide.chance, wide.stderr], [narrow.chance, narrow.stderr], 1e-5)


@pytest.mark.slow
def test_three_arms_agree_with_enumeration(unoptimised):
    means, horizon = np.array([0.95, 0.8, 0.3]), 24
    law = {(1, 1, 1, *s): stats.bernoulli.pmf(s, means).prod() for s in np.ndindex(2, 2, 2)}
    for t in range(3, horizon):
        later = collections.defaultdict(float)
        for state, mass in law.items():
            n, s = np.reshape(state, (2, 3))
            indices = s / n + np.sqrt(np.log(t) / n)
            for step in (best := np.eye(3, dtype=int)[indices == indices.max()]):
                later[*(n + step), *s] += mass * (1 - step @ means) / len(best)
                later[*(n + step), *(s + step)] += mass * (step @ means) / len(best)
        law = later
    regrets, chances = np.array(list(law))[:, :3] @ (0.95 - means), np.array(list(law.values()))
    truth = [chances[regrets > level].sum() for level in (7.01, 9.51, 12.51)]
    found = klx.tail(
        policies.ucb(1), arms.Bernoulli(means), KEY, horizon, 50_000, [7.01, 9.51, 12.51]
    )
    assert_meets(found, truth)
    assert truth[-1] < 1e-8


def counts_overtaking(first, second):
    x = np.arange(200)
    return first.pmf(x) @ (second.sf(x) + second.pmf(x) / 2)


@pytest.mark.parametrize(
    ("instance", "truth"),
    [
        (arms.Discrete([0, 1, 5], [[1e-4, 1e-3, 0.9989], [0.999, 1e-3, 0]]), 5.055e-5),
        slow(arms.Gaussian([10, 0], [1, 3]), stats.norm.sf(5)),
        slow(arms.Poisson([25, 2]), counts_overtaking(stats.poisson(25), stats.poisson(2))),
        slow(arms.Exponential([1e4, 1]), 1 / (1e4 + 1)),
        slow(arms.Exponential([1e4, 1], clip=1e3), 1 / (1e4 + 1)),
    ],
)
def test_every_law_is_tilted_rightly(instance, truth, unoptimised):
    # In three rounds, the worse arm is pulled again if its first reward is the larger.
    assert_meets(klx.tail(GREEDY, instance, KEY, 3, 20_000, 1.5 * np.ptp(instance.means)), truth)


@pytest.mark.slow
def test_a_chance_that_was_not_reached_is_not_zero():
    with pytest.warns(UserWarning, match="too few runs had a regret above 47.7"):
        found = klx.tail(*CAUTIOUS, KEY, 120, 20_000, [47.7, 48])
    assert np.isnan([found.chance[0], found.stderr[0]]).all() and found.chance[1] == 0


@pytest.mark.slow
def test_a_chance_behind_few_runs_is_not_given(unoptimised):
    with pytest.warns(UserWarning, match="for its chance to be known"):
        found = klx.tail(GREEDY, arms.Bernoulli([0.9, 0.1]), KEY, 3, 100, 1)
    assert found.effective_runs[0] > 0 and np.isnan([found.chance, found.stderr]).all()


@pytest.mark.slow
def test_a_regret_at_the_level_is_not_above_it_though_the_means_are_float32():
    coins = arms.Bernoulli(np.float32([0.8, 0.7]))
    truth = klx.exact(GREEDY, arms.Bernoulli([0.8, 0.7]), 10).final_law[2:].sum()
    found = klx.tail(GREEDY, coins, KEY, 10, 4000, [0, 0.1])
    assert abs(found.chance[1] - truth) < 4 * found.stderr[1] < 0.1 and found.chance[0] <= 1


@pytest.mark.slow
def test_many_distinct_rewards_are_tilted_in_groups(unoptimised):
    values = np.linspace(0, 1, 100_000)
    chances = np.stack([values > 0.49, values < 0.51]) * 1.0
    chances /= chances.sum(1, keepdims=True)
    many, truth = (
        arms.Discrete(values, chances),
        chances[1] @ (chances[0].cumsum() - chances[0] / 2),
    )
    assert_meets(klx.tail(GREEDY, many, KEY, 3, 20_000, 1.5 * np.ptp(many.means)), truth)
    # All that the tilts add to the arms is about one more copy of them, and nothing for each run.
    assert truth < 1e-3 and sum(x.size for x in jax.tree.leaves(tilts_of(many, 5000))) < 4e5


@klx.pytree
class Laplace:
    """Plays the best of (wins + 1) / (n + 2); or, with the chance epsilon, the worst."""

    epsilon: float

    def init(self, arms, horizon):
        return jnp.zeros((2, arms))

    def update(self, state, arm, reward):
        return state.at[:, arm].add(jnp.array([1, reward]))

    def select(self, state, key):
        return self.select_several(state, key, 1)[0]

    def select_several(self, state, key, count):
        order = jnp.argsort(-(state[1] + 1) / (state[0] + 2) + 1e-4 * jnp.arange(state.shape[1]))
        return jnp.where(jax.random.uniform(key) < self.epsilon, order[::-1], order)[:count]


def laplace_by_enumeration(epsilon, means_at, seen_after, plays, horizon):
    """The regrets and their chances. `seen_after(t)` rounds are known after t have been played."""
    zeros = (0,) * len(means_at(0))
    law = {(zeros, zeros, (), 0.0): 1.0}
    for t in range(horizon):
        later, means = collections.defaultdict(float), np.array(means_at(t))
        due = plays * (seen_after(t + 1) - seen_after(t))
        for (n, wins, waiting, regret), mass in law.items():
            order = sorted(range(len(n)), key=lambda a: -(wins[a] + 1) / (n[a] + 2))
            for chosen, share in ((order[:plays], 1 - epsilon), (order[::-1][:plays], epsilon)):
                lost = round(regret + np.sort(means)[-plays:].sum() - means[chosen].sum(), 9)
                for paid in itertools.product((0, 1), repeat=plays):
                    news, seen, won = (*waiting, *zip(chosen, paid, strict=True)), [*n], [*wins]
                    for arm, reward in news[:due]:
                        seen[arm], won[arm] = seen[arm] + 1, won[arm] + reward
                    chance = np.where(paid, means[chosen], 1 - means[chosen]).prod()
                    later[tuple(seen), tuple(won), news[due:], lost] += mass * share * chance
        law = {state: mass for state, mass in later.items() if mass}
    return np.array([state[-1] for state in law]), np.array(list(law.values()))


@klx.pytree
class HalfFair(environments.Environment):
    """Pays from other laws than it holds, in every second round."""

    def step(self, world, arm, streams):
        after, feedback = super().step(world, arm, streams)
        other = streams.reward(arms.Bernoulli([0.5, 0.5]), arm, world.pulls[arm])
        return after, feedback._replace(reward=jnp.where(streams.t % 2, other, feedback.reward))


ONE, OTHER, THREE = (0.99, 0.02), (0.2, 0.999), (0.99, 0.95, 0.02)


def either(key):
    return arms.Bernoulli(jnp.where(jax.random.bernoulli(key), *jnp.array([ONE, OTHER])))


@pytest.mark.parametrize(
    ("make", "cases", "seen_after", "epsilon", "level"),
    [
        (
            lambda: Batched(Delayed(arms.Prior(either), 1), 2),
            [lambda t: ONE, lambda t: OTHER],
            lambda t: max(t // 2 * 2 - 1, 0),
            0.1,
            7.0,
        ),
        slow(lambda: arms.Bernoulli(ONE), [lambda t: ONE], lambda t: t, 0.2, 9.0),
        slow(
            lambda: Changing([arms.Bernoulli(ONE), arms.Bernoulli([0.9, 0.1])], [3]),
            [lambda t: ONE if t < 3 else (0.9, 0.1)],
            lambda t: t,
            0,
            7.0,
        ),
        slow(
            lambda: MultiplePlays(arms.Bernoulli(THREE), 2), [lambda t: THREE], lambda t: t, 0, 7.0
        ),
    ],
)
@pytest.mark.slow
def test_environments_and_priors_agree_with_enumeration(
    make, cases, seen_after, epsilon, level, unoptimised
):
    instance = make()
    plays = environments.Environment(instance).width
    laws = [laplace_by_enumeration(epsilon, means_at, seen_after, plays, 10) for means_at in cases]
    truth = np.mean([chances[regrets > level].sum() for regrets, chances in laws])
    found = klx.tail(Laplace(epsilon), instance, KEY, 10, 20_000, level)
    assert_meets(found, truth, 0.15)
    mean = np.mean([regrets @ chances for regrets, chances in laws])
    assert abs(found.mean_regret - mean) < 4 * found.mean_stderr and truth < 5e-3


@pytest.mark.slow
def test_an_environment_may_draw_from_laws_of_its_own(unoptimised):
    # The second arm is played twice if the first pays 0, and the fair coin of its own round pays 1.
    found = klx.tail(Laplace(0.0), HalfFair(arms.Bernoulli([0.9999, 0.5])), KEY, 3, 20_000, 0.7)
    assert_meets(found, 1e-4 / 2)


@pytest.mark.slow
def test_no_delay_gives_the_plain_result(unoptimised):
    two = arms.Bernoulli([0.9, 0.1])
    late, plain = (klx.tail(GREEDY, x, KEY, 10, 4000, [4]) for x in (Delayed(two, 0), two))
    assert_allclose([late.chance, late.stderr], [plain.chance, plain.stderr], 1e-5)


MANY = arms.Discrete(np.arange(100), np.full((2, 100), 0.01))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"above": -1}, "at least 0"),
        ({"runs": 10}, "between 100 and"),
        ({"arms": arms.Beta([1, 2], [1, 1])}, "Beta arms have no `cumulant`"),
        ({"arms": arms.Bernoulli(np.full(101, 0.5))}, "up to 100 arms"),
        ({"arms": Changing([MANY, MANY])}, "would cost too much"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(klx.InputError, match=cause):
        klx.tail(GREEDY, **{"arms": CAUTIOUS[1], "key": KEY, "horizon": 200} | given)
