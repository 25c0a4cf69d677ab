"""The tail of regret, against exact chances."""

import collections
import json
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from cases import slow
from numpy.testing import assert_allclose
from scipy import special, stats

import klx
from klx import arms, policies
from klx.cli.app import execute
from klx.figures.files import read_table
from klx.specs.commands import remedy_for_fragile
from klx.theory import tail_exponent

KEY, GREEDY = jax.random.key(0), policies.index(lambda mean: mean)
CAUTIOUS = policies.kl_ucb("2.5 * log(t)"), arms.Bernoulli([0.8, 0.4])


def assert_meets(found, truth, most=0.1):
    assert (abs(found.chance - truth) < 4 * found.stderr).all()
    assert (found.stderr < most * found.chance).all()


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
@pytest.mark.long
def test_intervals_hold_the_truth_over_many_seeds():
    found = [klx.tail(*CAUTIOUS, jax.random.key(x), 120, 20_000, [17.8, 41.4]) for x in range(20)]
    errors = np.array([(x.chance - [1.657860e-4, 2.495618e-8]) / x.stderr for x in found])
    assert (abs(errors) < 1.96).mean() >= 0.85 and (abs(errors.mean(0)) < 4 / 20**0.5).all()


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
        policies.ucb(1), arms.Bernoulli(means), KEY, horizon, 100_000, [7.01, 9.51, 12.51]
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
    ],
)
def test_every_law_is_tilted_rightly(instance, truth, unoptimised):
    # In three rounds, the worse arm is pulled again if its first reward is the larger.
    assert_meets(klx.tail(GREEDY, instance, KEY, 3, 20_000, 1.5 * np.ptp(instance.means)), truth)


def test_a_chance_that_was_not_reached_is_not_zero():
    with pytest.warns(UserWarning, match="no run had a regret above 47.7"):
        found = klx.tail(*CAUTIOUS, KEY, 120, 100_000, [47.7, 48])
    assert np.isnan([found.chance[0], found.stderr[0]]).all() and found.chance[1] == 0


def test_a_chance_behind_few_runs_has_no_error(unoptimised):
    with pytest.warns(UserWarning, match="too few for an error"):
        found = klx.tail(GREEDY, arms.Bernoulli([0.9, 0.1]), KEY, 3, 100, 1)
    assert found.chance[0] > 0 and np.isnan(found.stderr[0])


@pytest.mark.slow
def test_a_regret_at_the_level_is_not_above_it_though_the_means_are_float32():
    coins = arms.Bernoulli(np.float32([0.8, 0.7]))
    truth = klx.exact(GREEDY, arms.Bernoulli([0.8, 0.7]), 10).final_law[2:].sum()
    found = klx.tail(GREEDY, coins, KEY, 10, 4000, [0, 0.1])
    assert abs(found.chance[1] - truth) < 4 * found.stderr[1] < 0.1 and found.chance[0] <= 1


def test_the_exponent():
    found = [tail_exponent(arms.Bernoulli([0.4, x])) for x in (0.475, 0.5, 0.525)]
    assert_allclose(found, [1.2614, 1.3569, 1.4573], atol=5e-5)
    z = np.geomspace(1e-12, 0.99, 1000)
    least = [(special.kl_div(z, mean) / special.kl_div(z, 1)).min() for mean in (3, 2)]
    assert_allclose(tail_exponent(arms.Poisson([2, 1, 3]), c=2, rank=3), 2 * sum(least), 1e-6)
    assert tail_exponent(arms.Gaussian([1, 0])) == 1
    table = read_table(Path(__file__).parents[2] / "paper_figures" / "fragility.csv")
    late = table[table.pulls > table.horizon / 2]
    assert (np.log(late.chance) / np.log(late.pulls) - late.limit).between(0, 0.2).all()


def test_a_spec_grows_and_is_shown(tmp_path, monkeypatch, capsys, unoptimised):
    monkeypatch.chdir(tmp_path)
    spec = {"question": "tail", "arms": "bernoulli:0.9,0.5", "g": "c * log(t)", "horizon": 40}
    spec |= {"runs": 4000, "above": [6, 12]}
    klx.sweep(spec | {"grid": {"c": [1]}}, "a.nc")
    spec |= {"grid": {"c": [0.5, 1]}}
    xarray.testing.assert_identical(result := klx.sweep(spec, "a.nc"), klx.sweep(spec))
    with pytest.raises(klx.InputError, match="differs in its runs"):
        klx.sweep(spec | {"runs": 8000}, "a.nc")
    for flags in ("--plot a.png --latex a.tex --csv a.csv", "--against c"):
        assert execute(["show", "a.nc", *flags.split()]) == 0
    assert "P(regret > 12)" in capsys.readouterr().out
    assert (tmp_path / "a.tex").read_text().count("P(") == 2
    with pytest.raises(klx.InputError, match="differs in its above"):
        klx.sweep(spec | {"above": [6]}, "a.nc")

    plain = {"arms": "bernoulli:0.9,0.9-gap", "policy": {}, "g": {"mine": "c * log(t); c=c"}}
    remedy = remedy_for_fragile(plain, "mine", "", {"c": 0.5, "gap": 0.4}, 40)
    command = shlex.split(remedy.removeprefix("settle it with: klx "))
    assert execute([*command, *shlex.split("--above 6 --above 12 --runs 4000 --json")]) == 0
    (cell,) = json.loads(capsys.readouterr().out)["policies"]
    assert_allclose(cell["chance"], result.chance.sel(c=0.5).squeeze(), 1e-6)
    assert cell["tail_exponent"] == pytest.approx(0.5 * np.log(0.1) / np.log(0.5))
    assert remedy_for_fragile(plain | {"arms": "beta-prior:2"}, "mine", "", {}, 40) == "add runs"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--above -1", "at least 0"),
        ("--above 10,20", "its own --above"),
        ("--above ten", "neither a number"),
        ("--runs 10", "between 100 and"),
        ("--arms bernoulli-prior:2", "BernoulliPrior"),
        ("--arms bernoulli:0.9,0.8;delay=1", "Delayed"),
        ("--plot a.png", "add --above"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, capsys):
    assert execute(["tail", "--arms", "bernoulli:0.9,0.8", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
