"""A sweep's numbers, against the runs of `klx.simulate` reduced by NumPy and SciPy."""

import json
import math
import re
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from cases import slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import klx
from klx import load, sweep
from klx._runtime import driver
from klx.questions import question_of
from klx.questions.regret import Regret
from klx.results.ranking import by_policy
from klx.studies import plan, runner
from klx.studies.spec import read_spec
from klx.studies.study import Study
from klx.unlucky.mean import weighted_runs
from klx.unlucky.runs import FIRST_UNLUCKY

HERE = Path(__file__).parent


def simulate(c, gap):
    policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=c))
    arms = klx.arms.Bernoulli([0.5, 0.5 - gap])
    return klx.simulate(policy, arms, jax.random.key(4), 200, runs=3072, at=[20, 100])


@klx.pytree
class Stubborn(klx.policies.Policy):
    """Pulls the second arm in the first `rounds` rounds, and gives up at round `fails`."""

    rounds: float
    fails: float = np.inf

    def init(self, arms, horizon):
        return jnp.zeros(())

    def select(self, t, key):
        return jnp.where(t >= self.fails, -1, (t < self.rounds).astype(jnp.int32))

    def update(self, t, arm, reward):
        return t + 1


def weighted(c, gap):
    policy = klx.policies.kl_ucb(klx.formula("c * log(t)", c=c))
    arms = klx.arms.Bernoulli([0.5, 0.5 - gap])
    return weighted_runs(policy, arms, jax.random.key(4), 200, 3072, [20, 100])


def by_hand(played, values):
    """The mean of the kept plain runs, plus the weighted excess of the unlucky runs over it."""
    plain, unlucky = np.split(np.asarray(values, float), [played.runs])
    is_kept, weights = np.split(played.weights[:, 0], [played.runs])
    kept = plain[is_kept == 1]
    excess = ((unlucky - kept.mean(0)).T * weights).T
    variance = (((unlucky - kept.mean(0)) ** 2).T * played.weights[played.runs :, 1]).T.mean(0)
    usual = np.maximum((1 - weights.mean()) * stats.sem(kept), np.sqrt(variance / played.runs))
    errors = usual, stats.sem(excess)
    return kept.mean(0) + excess.mean(0), np.hypot(*errors)


@pytest.mark.parametrize(("c", "gap"), [(0.75, 0.125), (1.0, 0.0625), (1.5, 0.0625)])
def test_a_cell_agrees_with_simulate(c, gap, unbroken):
    cell, alone = unbroken.sel(policy="c * log(t)", c=c, gap=gap), simulate(c, gap)
    regret = np.asarray(alone.regret, float)
    assert_array_equal(cell.time, [20, 100, 200])
    assert_allclose(cell.plain_regret, regret.mean(0), rtol=1e-12)

    own, baseline = weighted(c, gap), weighted(1.0, gap)
    assert cell.unlucky_runs == len(own.weights) - own.runs
    assert_allclose((cell.regret, cell.stderr), by_hand(own, own.account.regret), rtol=1e-6)
    assert_allclose((cell.pulls, cell.pulls_stderr), by_hand(own, own.account.pulls), rtol=1e-5)
    other = by_hand(baseline, baseline.account.regret)[0]
    assert_allclose(cell.difference, cell.regret - other, atol=1e-6)
    if len(own.weights) == len(baseline.weights):
        difference = own.account.regret - baseline.account.regret
        assert_allclose(cell.difference_stderr, by_hand(own, difference)[1], rtol=1e-5)

    final = regret[:, -1]
    edges = np.append(cell.bin_low, cell.bin_high[-1])
    assert_array_equal(cell.histogram, np.histogram(final, edges)[0])
    quantiles = np.quantile(final, cell.level.values, method="inverted_cdf")
    assert_allclose(cell.quantiles, quantiles, rtol=0.0055)
    assert ((cell.quantiles_low <= quantiles) & (quantiles <= cell.quantiles_high)).all()
    test = stats.binomtest(int((final > 10).sum()), len(final))
    chances = [cell[f"exceedance{end}"].item() for end in ("", "_low", "_high")]
    assert_allclose(chances, [test.statistic, *test.proportion_ci()], rtol=1e-6)


def test_the_result_is_labelled_and_can_be_rerun(unbroken):
    assert unbroken.regret.dims == ("policy", "c", "gap", "time")
    assert_array_equal(unbroken.means.sel(c=1, gap=0.125), [0.5, 0.375])
    assert (unbroken.attrs["seed"], unbroken.attrs["dtype"]) == (4, "float32")
    assert json.loads(unbroken.attrs["versions"])["jax"] == jax.__version__
    xarray.testing.assert_identical(sweep(json.loads(unbroken.attrs["spec"])), unbroken)


@pytest.mark.parametrize(("lanes", "cores"), [(96, 1), (8192, 3)])
@pytest.mark.slow
def test_chunks_and_threads_change_nothing(lanes, cores, spec, unbroken, monkeypatch):
    monkeypatch.setattr(plan, "lanes_for", lambda *_: lanes)
    monkeypatch.setattr(driver, "cores", lambda: cores)
    xarray.testing.assert_identical(sweep(spec), unbroken)


@pytest.mark.slow
def test_a_thousand_cells_compile_once(monkeypatch):
    traces = []
    play = Regret.play
    counting = staticmethod(lambda *given: traces.append(1) or play(*given))
    monkeypatch.setattr(Regret, "play", counting)
    grid = {"c": {"from": 0.5, "to": 2, "count": 50}, "gap": {"from": 0.1, "to": 0.3, "count": 10}}
    spec = {"arms": "bernoulli:0.5,0.5-gap", "g": "c*log(t)", "horizon": [20, 30], "runs": 32}
    result = sweep({**spec, "grid": grid})
    assert result.final_regret.size == 1000
    assert len(traces) == 1

    # Against the exact law, at a horizon that the program was padded past.
    policy, arms = klx.policies.kl_ucb("2*log(t)"), klx.arms.Bernoulli([0.5, 0.2])
    cell = result.sel(policy="c*log(t)", c=2, gap=0.3, horizon=20)
    assert (
        abs(cell.final_regret - klx.exact(policy, arms, 20).mean_regret[-1]) < 4 * cell.final_stderr
    )
    assert cell.regret.sel(time=20) == cell.final_regret
    assert cell.pulls.sel(time=20).sum() == pytest.approx(20)
    assert cell.regret.sel(time=[25, 30]).isnull().all()


def test_a_policy_that_ignores_the_grid_is_played_once(spec, monkeypatch):
    speeds, calls = [], []

    class Counting(runner.Runner):
        def _play(self, policy, jobs, *where):
            calls.extend([policy] * (jobs[0].first < FIRST_UNLUCKY))
            return super()._play(policy, jobs, *where)

    monkeypatch.setattr(runner, "Runner", Counting)
    monkeypatch.setattr(driver, "cores", lambda: 2)
    unlucky = sweep(spec, progress=speeds.append).unlucky_runs.sum()
    assert calls.count(0) == 3 * calls.count(1)
    assert speeds[-1].done == speeds[-1].total == (12 * 3072 + unlucky) * 200
    assert speeds[-1].seconds_left == 0


@pytest.mark.slow
def test_memory_does_not_grow_with_the_runs():
    spec = {"arms": "bernoulli:0.9,0.8", "policy": {"p": Stubborn(3.0)}, "horizon": 4}

    def peak(runs):
        tracemalloc.start()
        sweep({**spec, "runs": runs})
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2**16), peak(2**20)  # A small sweep and a large one have programs of their own.
    assert peak(2**20) < 1.5 * peak(2**16) + 2**18


def test_the_seed_means_one_key_whatever_jaxs_default(spec, unbroken):
    with jax.default_prng_impl("rbg"):
        xarray.testing.assert_identical(sweep(spec), unbroken)


def test_a_name_that_sets_both_the_arms_and_a_policy_is_in_its_label(spec):
    spec |= {"g": {"blind": "c * log(t)", "told": "c * log(t); c=8*gap"}, "baseline": "blind"}
    cells = question_of(result := sweep(spec)).cells(result)
    assert set(by_policy(cells, result, but="c")) == {"blind", "told (told the arms' gap)"}


@pytest.mark.slow
def test_own_objects_and_functions_of_the_grid():
    result = sweep(
        {
            "arms": lambda gap: klx.arms.Bernoulli([0.5, 0.5 - gap]),
            "policy": {"$five$": Stubborn(5.0), "m of them": lambda m: Stubborn(m)},
            "horizon": 10,
            "runs": 7,
            "grid": {"m": [0, 2, 10], "gap": [0.25, 0.5]},
        }
    )
    assert_array_equal(result.final_regret.sel(policy="m of them"), result.m * result.gap)
    assert_array_equal(result.difference[1, :, :, -1], (result.m - 5) * result.gap)
    assert (result.stderr == 0).all()
    assert (result.quantiles.sel(policy="m of them", m=0) == 0).all()


@pytest.mark.slow
def test_bad_cells_are_named_and_cost_no_others():
    spec = {
        "arms": "bernoulli:0.5,0.5-gap",
        "policy": {"flaky": lambda end: Stubborn(2.0, end), "sound": Stubborn(5.0)},
        "horizon": 10,
        "runs": 7,
        "grid": {"end": [4, 50], "gap": [0.25, 0.75]},
    }
    with pytest.warns(UserWarning) as caught:
        result = sweep(spec)
    lines = [str(warning.message) for warning in caught]
    assert "no result for 'flaky' at end=4, gap=0.25: a NaN stopped 7 of its 7 runs" in lines
    assert sum("gap=0.75: a Bernoulli mean must be between 0 and 1" in line for line in lines) == 4
    nan = np.nan
    assert_array_equal(result.final_regret, [[[nan, nan], [0.5, nan]], [[1.25, nan], [1.25, nan]]])
    assert_array_equal(result.difference[1, :, 0, -1], [nan, 0.75])
    assert_array_equal(result.problem != "", result.final_regret.isnull())

    with pytest.raises(klx.InputError, match=r"gap=0.75: a Bernoulli mean"):
        sweep({**spec, "grid": {"end": [50], "gap": [0.75]}})


@pytest.mark.slow
def test_runs_that_lock_on_are_counted_and_named(spec):
    result = sweep({**spec, "grid": {"c": [0.3, 1.0], "gap": [0.3]}, "horizon": 5000, "runs": 200})
    question = klx.questions.question_of(result)
    (note,) = question.notes(result, question.rank(result))
    assert re.fullmatch(r"'c \* log\(t\)' at c=0.3, gap=0.3: \d\d% of this .* 1 run in \d+\.", note)
    assert not result.fragile.any() and result.unlucky_runs[0, 0] > result.unlucky_runs[0, 1]


@pytest.mark.slow
def test_a_plain_mean_says_so_and_warns_of_runs_that_lock_on(spec):
    same_twice = {"arms": "bernoulli:0.5,0.2|0.5,0.2", "g": "0.3 * log(t)", "runs": 200, "seed": 4}
    with pytest.warns(UserWarning, match=r"rests on a handful of runs.*add runs"):
        result = sweep(same_twice | {"horizon": 5000, "at": [20]})
    question = klx.questions.question_of(result)
    assert result.fragile.all() and not result.unlucky_runs.any()
    assert_allclose(result.regret, result.plain_regret, rtol=1e-12)
    assert "plain runs only" in question.notes(result, question.rank(result))[0]


@pytest.mark.slow
def test_a_prior_in_float64_and_every_run_of_it():
    policy, prior = Stubborn(3.0), klx.arms.BernoulliPrior(3)
    with jax.enable_x64():
        result = sweep({"arms": prior, "policy": {"p": policy}, "horizon": 10, "runs": 5000})
        each = jax.device_get(klx.simulate(policy, prior, jax.random.key(0), 10, 5000))
        every = weighted_runs(policy, prior, jax.random.key(0), 10, 5000, None)
        alone = jax.jit(lambda key: klx.simulate(policy, prior, key, 10, 5000))(jax.random.key(0))
    assert result.attrs["dtype"] == "float64"
    assert_array_equal(each.regret, alone.regret)
    assert_allclose(result.plain_regret[0], each.regret.mean(0), rtol=1e-13)
    assert_allclose(
        (result.regret[0], result.stderr[0]), by_hand(every, every.account.regret), 1e-12
    )
    # The best of three uniform means is 3/4, and any one of them 1/2.
    assert abs(result.final_regret - 10 / 4) < 4 * result.final_stderr


def test_the_library_refuses_what_needs_float64():
    with pytest.raises(klx.PrecisionError):
        sweep({"arms": "bernoulli:0.5,0.5-gap", "grid": {"gap": [0.1, 1e-9]}})


@pytest.mark.parametrize(
    "path",
    [
        slow(path) if path.stem in ("gpu", "thousand-cells") else path
        for path in sorted(HERE.parents[1].glob("experiments/*.toml"))
    ],
    ids=lambda path: path.stem,
)
def test_the_shipped_specs_have_no_bad_cell(path):
    study = Study(spec := read_spec(path))
    assert len(study.points) >= math.prod(map(len, spec.grid.values()))
    assert list(study.refusals()) == []


def test_the_shipped_family_runs_from_kl_ucb_to_plus_plus():
    study = Study(read_spec(HERE.parents[1] / "experiments/towards-plus-plus.toml"))
    t, n = np.array([10.0, 400, 4000]), np.array([3.0, 100, 3000])
    for point, end in ((study.points[0], 0), (study.points[-1], 1)):
        between, named = (point.cells[i].policy.g(t, n, 5000, 2) for i in (2, end))
        assert_allclose(between, named, rtol=1e-6)


def test_a_file_of_format_1_still_loads():
    result = load(HERE.parent / "released/format-1.nc")
    assert result.attrs["klx_format"] == 1
    assert result.regret.dims == ("policy", "gap", "time")
    # Two arms, each pulled once.
    assert_array_equal(result.regret.sel(time=2), [[0.25, 0.5]] * 2)
    assert len(question_of(result).rank(result)) == 4


def test_what_is_not_a_result_is_refused(tmp_path):
    xarray.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    xarray.Dataset(attrs={"klx_format": 99}).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    (tmp_path / "cut.nc").write_bytes((HERE.parent / "released/format-1.nc").read_bytes()[:9000])
    (tmp_path / "early.nc.parts").mkdir()
    for name, cause in {
        "other.nc": "not a klx result",
        "new.nc": "format 99.*upgrade",
        "cut.nc": "damaged",
        "early.nc": "has not finished",
    }.items():
        with pytest.raises(klx.InputError, match=cause):
            load(tmp_path / name)
