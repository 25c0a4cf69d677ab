"""The contributed policies and arms in the command, in environments, and by hand."""

import json
import shlex

import jax
import numpy as np
import pytest
from cases import long, slow

import klx
from klx import contrib
from klx.cli.app import execute
from klx.specs.recipes import Reader

RATINGS = "discrete:1,2,5; probabilities=0.2,0,0.8|0.02,0.9,0.08"


def run(capsys, line):
    status = execute(shlex.split(line))
    return status, *capsys.readouterr()


@pytest.mark.parametrize(
    "make",
    [
        slow(contrib.osub),
        slow(contrib.rb_sda),
        *map(long, (contrib.uts, contrib.imed_ub, contrib.lb_sda, contrib.ids, contrib.m_cvts)),
    ],
)
def test_a_policy_keeps_the_contracts(make, unoptimised):
    # On a line, the middle arm has more neighbours than the others.
    on_graph = make in (contrib.osub, contrib.uts, contrib.imed_ub)
    # A duel draws its leader in update, so one state does not show that its ties are fair.
    is_duel = make in (contrib.lb_sda, contrib.rb_sda)
    klx.check_policy(make("complete") if on_graph else make(), fair_ties=not is_duel)


@pytest.mark.slow
def test_the_command_names_the_regret_and_its_bound(capsys, unoptimised):
    line = f'run --arms "{RATINGS}; cvar=0.1" --policy m-cvts --horizon 50 --runs 32'
    report = json.loads(run(capsys, line + " --json")[1])
    (policy,) = report["policies"]
    assert policy["regret"] == pytest.approx(0.8 * policy["pulls"][0], 1e-4)
    assert not policy["adapted"] and report["lower_bound"]["name"] == "CVaR"
    assert "CVaR regret" in run(capsys, line)[1]


@pytest.mark.slow
def test_the_command_gives_a_graphs_bound_only_where_it_holds(capsys, unoptimised):
    line = "run --policy imed-ub --horizon 50 --runs 32 --arms bernoulli:"
    assert "assuming means that are unimodal on a line" in run(capsys, line + "0.1,0.9,0.8")[1]
    status, out, _ = run(capsys, line + "0.9,0.1,0.8")
    assert status == 0 and "No lower bound is given, as the means are not unimodal" in out
    assert json.loads(run(capsys, line + "0.9,0.1,0.8 --json")[1])["lower_bound"] is None


def test_rank_one_arms_are_read_row_by_row():
    arms = Reader().arms("rank-one:1,0.5 | 0.8,0.4,0.2").build({})
    np.testing.assert_allclose(arms.means, [0.8, 0.4, 0.2, 0.4, 0.2, 0.1])
    assert arms.rows == 2


@pytest.mark.parametrize(
    ("arms", "policy", "cause"),
    [
        ("bernoulli:0.9,0.1,0.8", "osub:graph=rank-one; rows=2", "do not fill 2 equal rows"),
        ("bernoulli:0.9,0.8", "m-cvts:alpha=1.5", "above 0 and at most 1"),
        ("bernoulli:0.9,0.8; cvar=0", "m-cvts", "above 0 and at most 1"),
        ("gaussian:0.9,0.8; cvar=0.5", "kl-ucb", "Bernoulli or discrete"),
        ("gaussian:0.9,0.8", "m-cvts", "Bernoulli or discrete"),
        ("rank-one:0.9,2|0.8,1", "kl-ucb", "two lists of numbers in [0, 1]"),
        ("bernoulli:0.9,0.8; delay=3", "osub", "before its next choice"),
        ("bernoulli:0.9,0.8; batch=3", "lb-sda", "before its next choice"),
        ("bernoulli:0.9,0.8,0.3; plays=2", "ids", "cannot play 2 arms"),
        ("bernoulli:0.9,0.8", "imed-ub:window=20", "can forget"),
    ],
)
def test_what_cannot_be_played_gets_one_line(arms, policy, cause, capsys):
    status, _, err = run(capsys, f'run --arms "{arms}" --policy "{policy}" --horizon 100')
    assert status == 2 and cause in err and len(err.splitlines()) == 1


@klx.pytree
class Turns(klx.policies.Policy):
    """Takes the arms in turn, by counting its own choices."""

    def init(self, arms, horizon):
        return np.int32(0)

    def select_with_state(self, state, key):
        return state % 2, state + 1

    def select(self, state, key):
        return state % 2

    def update(self, state, arm, reward):
        return state


def test_a_choice_changes_the_state_under_a_delay_but_not_in_batches(unoptimised):
    arms, key = klx.arms.Bernoulli([0.9, 0.8]), jax.random.key(0)
    policy = klx.policies.rescaled(Turns(), 0, 2)
    assert klx.trace(policy, klx.environments.Delayed(arms, 3), key, 4).arm.tolist() == [0, 1, 0, 1]
    with pytest.raises(klx.InputError, match="no batches"):
        klx.simulate(policy, klx.environments.Batched(arms, 3), key, 4)
