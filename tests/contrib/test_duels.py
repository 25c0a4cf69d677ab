"""A history of rewards, and the duels that read it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import klx
from klx import contrib
from klx.policies import History

KEY = jax.random.key(0)


def test_a_late_block_of_a_long_history_keeps_its_digits(unoptimised):
    random = np.random.default_rng(0)
    arms, rewards = random.integers(2, size=50_000), random.normal(10, size=50_000).astype("f")
    start = History.empty(2, len(arms))
    history = jax.lax.scan(lambda x, row: (x.add(*row), None), start, (arms, rewards))[0]
    own = rewards[arms == 1].astype(float)
    starts = len(own) - np.arange(3, 100)
    blocks, ends = jax.jit(lambda x: (x.between(1, starts, starts + 3), x.between(1, starts)))(
        history
    )
    np.testing.assert_allclose(blocks, [own[at : at + 3].sum() for at in starts], 3e-7)
    np.testing.assert_allclose(ends, [own[at:].sum() for at in starts], 3e-7)


def test_a_full_history_and_too_large_a_one_are_refused(unoptimised):
    full = History.empty(2, 1).add(0, 1.0)
    with pytest.raises(klx.InputError, match="is full"):
        full.add(0, 1.0)
    assert jnp.isnan(jax.jit(History.add)(full, 0, 1.0).total[0])
    with pytest.raises(klx.InputError, match="keeps 20,000,020 numbers in each run"):
        klx.simulate(contrib.lb_sda(), klx.arms.Bernoulli([0.5] * 10), KEY, 10**6)


def test_each_pass_pulls_the_winners_of_an_exact_model(unoptimised):
    # Sums of tenths that tie exactly often differ once they are rounded.
    arms = klx.arms.Discrete([0.1, 0.2, 0.3, 0.7], np.array([[3, 3, 3, 1], [4, 3, 2, 1]] * 2) / 10)
    ties = 0
    for run in range(8):
        trace = klx.trace(contrib.lb_sda(), arms, KEY, horizon=300, run=run)
        chosen, rewards = trace.arm.tolist(), trace.reward.tolist()
        paid, t, passes = [[] for _ in range(4)], 0, [{0, 1, 2, 3}]
        while t + 4 <= 300:
            # There are several possible passes where arms tie for the lead.
            pulled = next(x for x in passes if x == set(chosen[t : t + len(x)]))
            for at in range(t, t + len(pulled)):
                paid[chosen[at]].append(round(10 * rewards[at]))
            t += len(pulled)
            ranks, passes = [(len(x), sum(x)) for x in paid], []
            for leader in (arm for arm in range(4) if ranks[arm] == max(ranks)):
                margins = {a: sum(x) - sum(paid[leader][-len(x) :]) for a, x in enumerate(paid)}
                del margins[leader]
                ties += sum(x == 0 for x in margins.values())
                passes.append({a for a, x in margins.items() if x >= 0} or {leader})
    assert ties > 100


@pytest.mark.slow
def test_a_random_block_is_uniform(unoptimised):
    # Of the leader's four blocks of two, the second arm's total of 3 beats 1 + 1 alone.
    policy, draws = contrib.rb_sda(), 4000
    state = policy.update_many(policy.init(2, 10), [0, 0, 0, 0, 1, 1], [9, 9, 9, 1, 1, 2])
    state = state._replace(queued=np.array([True, False]))
    queue = jax.vmap(lambda key: policy.update(policy.seeded(state, key), 0, 1.0).queued)
    wins = int(jax.jit(queue)(jax.random.split(KEY, draws))[:, 1].sum())
    assert stats.binomtest(wins, draws, 1 / 4).pvalue > 1e-4
