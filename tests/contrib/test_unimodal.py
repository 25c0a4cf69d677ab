"""OSUB, UTS and IMED-UB, against a NumPy model; and the lower bound on a graph."""

import jax
import numpy as np
import pytest
from cases import slow
from scipy import optimize, special, stats

import klx
from klx import contrib
from klx.theory.lower import named_bound

KEY = jax.random.key(0)
MEANS = [0.3, 0.5, 0.7, 0.55, 0.35, 0.2]
ROW, COLUMN = np.divmod(range(6), 3)
EDGES = {
    "complete": np.ones((6, 6), bool),
    "line": abs(np.subtract.outer(range(6), range(6))) <= 1,
    "rank-one": np.equal.outer(ROW, ROW) | np.equal.outer(COLUMN, COLUMN),
}


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def osub_scores(n, mean, leads):
    def upper(m, radius):
        if not 0 < radius < kl(m, top := 1 - 1e-15):
            return top if radius else m
        return optimize.brentq(lambda q: kl(m, q) - radius, m, top)

    return np.array(list(map(upper, mean, np.log(leads) / n)))


def imed_scores(n, mean, leads):
    return -(n * kl(mean, mean.max()) + np.log(n))


@pytest.mark.parametrize(
    ("make", "scores", "graph", "gamma"),
    [
        (contrib.osub, osub_scores, "complete", 6),
        (contrib.imed_ub, imed_scores, "complete", None),
        slow(lambda x: contrib.osub(x, rows=2), osub_scores, "rank-one", 4),
        slow(lambda x: contrib.osub(EDGES[x]), osub_scores, "line", 3),
        slow(contrib.imed_ub, imed_scores, "line", None),
    ],
)
def test_every_choice_is_the_models(make, scores, graph, gamma, unoptimised):
    # Continuous rewards never tie, so the model is left no freedom.
    arms = klx.arms.Beta(3 * np.array(MEANS), 3 - 3 * np.array(MEANS))
    for run in range(3):
        trace = klx.trace(make(graph), arms, KEY, horizon=150, run=run)
        n, total, leads = np.zeros((3, 6))
        for t, (arm, reward) in enumerate(
            zip(trace.arm.tolist(), trace.reward.tolist(), strict=True)
        ):
            if t < 6:
                assert arm == t
            else:
                leads[leader := np.argmax(total / n)] += 1
                own = np.where(EDGES[graph][leader], scores(n, total / n, leads[leader]), -np.inf)
                is_due = gamma and leads[leader] % gamma == 0
                assert arm == leader if is_due else own[arm] > own.max() - 1e-5
            n[arm], total[arm] = n[arm] + 1, total[arm] + reward


@pytest.mark.slow
def test_uts_draws_among_the_neighbours_of_the_leader_that_it_counts(unoptimised):
    policy, draws = contrib.uts("line", gamma=3), 4000
    # The first and the last arm tie for the lead.
    state = policy.update_many(policy.init(4, 100), range(4), [1, 0, 0, 1])
    choose = jax.jit(jax.vmap(policy.select_with_state, (None, 0)))
    arms, after = choose(state, jax.random.split(KEY, draws))
    assert (after.counts.sum(1) == 1).all()
    pairs = np.bincount(4 * after.counts.argmax(1) + arms, minlength=16)
    assert pairs[[0, 1, 14, 15]].sum() == draws
    # A draw of Beta(2, 1) exceeds one of Beta(1, 2) with the chance 5/6.
    assert stats.chisquare(pairs[[0, 1, 14, 15]], np.array([5, 1, 1, 5]) * draws / 12)[1] > 1e-4
    due = state._replace(counts=np.array([2, 0, 0, 2], np.int32))
    arms, after = choose(due, jax.random.split(KEY, draws))
    assert (arms == after.counts.argmax(1)).all()


@pytest.mark.slow
def test_a_round_is_counted_once_with_or_without_the_choices_state(unoptimised):
    policy = contrib.osub()
    state = policy.update_many(policy.init(3, 100), range(3), [0, 1, 0])
    assert not state.counts.any()
    arm, chosen = policy.select_with_state(state, KEY)
    for before in (state, chosen):
        assert policy.update(before, arm, 1).counts.tolist() == [0, 1, 0]


def test_the_bound_counts_the_best_arms_neighbours():
    arms, means = klx.arms.Bernoulli(MEANS), np.array(MEANS)
    terms = (0.7 - means) / np.where(means < 0.7, kl(means, 0.7), 1)
    line, complete = contrib.osub(), contrib.uts(EDGES["complete"])
    assert named_bound(arms, [complete]).constant == pytest.approx(terms.sum())
    # The least bound holds for all the policies.
    bound = named_bound(klx.environments.Delayed(arms, 3), [klx.policies.ucb(), complete, line])
    assert bound.constant == pytest.approx(terms[[1, 3]].sum()) and "a line" in bound.note
    assert "no structure" in named_bound(arms, [klx.policies.ucb()]).note
    # Proposition 1 of Trinh and others.
    u = [0.75, 0.25, 0.25, 0.25]
    truth = 6 * 0.375 / kl(0.1875, 0.5625)
    assert named_bound(contrib.rank_one(u, u)).constant == pytest.approx(truth)


@pytest.mark.parametrize("means", [[0.9, 0.1, 0.8], [0.1, 0.1, 0.8], [0.8, 0.8, 0.1]])
def test_means_that_are_not_unimodal_have_no_bound(means):
    bound = named_bound(klx.arms.Bernoulli(means), [klx.policies.ucb(), contrib.imed_ub()])
    assert np.isnan(bound.constant) and "not unimodal" in bound.note


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (np.ones((3, 3)), "has 3 arms, and the bandit 6"),
        (np.kron(np.eye(2), np.ones((3, 3))), "in 2 pieces"),
        (np.triu(np.ones((6, 6))), "symmetric"),
        (np.full((6, 6), 0.5), "0s and 1s"),
        ([[1], [0, 2]], "square"),
        ("ring", "a graph is line"),
        ("rank-one", "rows"),
    ],
)
def test_a_bad_graph_gets_one_line(graph, cause):
    with pytest.raises(klx.InputError, match=cause) as error:
        klx.simulate(contrib.osub(graph), klx.arms.Bernoulli(MEANS), KEY, 100)
    assert "\n" not in str(error.value)
