"""The exact sums, and the estimates that are made from them."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from klx.results import statistics
from klx.results.sums import MOST_RUNS, Histogram, Layout, Number, add_up, carry

REGRET = Number(bound=2**20, scale=1, paired=True)


def layout_of(numbers, histogram=None, dtype="float32"):
    return Layout.holding([(numbers, histogram)], {"time": 3}, dtype, True, True)


LAYOUT = layout_of({"x": REGRET}, Histogram("x", 2**-8, (0,)))
summed = jax.jit(add_up, static_argnums=0)


def totals_of(values, number=REGRET):
    """The totals of one cell of 1,000 runs."""
    layout, units = layout_of({"x": number}, Histogram("x", 2**-8, (0,))), np.array([number.unit])
    row = summed(layout, {"x": values}, {"x": values}, 1000, units, np.zeros(1))
    rows = np.asarray(row, np.int64)[None, None]
    return statistics.Totals(layout, rows, 1000, units[None], 0, np.zeros((1, 1), bool))


def histogram(regret):
    return np.histogram(regret, LAYOUT.edges)[0]


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 21), ("float64", 61)])
def test_sums_are_exact_and_cannot_overflow(dtype, bits):
    fraction, bound = np.finfo(dtype).nmant + 1, 2 ** (bits - 2)
    numbers = {
        "x": Number(("time",), bound, 1, paired=True),
        "n": Number(("time",), bound, whole=True),
    }
    layout, random = layout_of(numbers, dtype=dtype), np.random.default_rng(0)
    values = np.exp2(random.uniform(-1, bits - 1, (2, MOST_RUNS, 3))).astype(dtype)
    # As many digits of 255 as a float can have, in every run; and values of either sign.
    values[..., 0] = 2.0**bits * (1 - np.finfo(dtype).epsneg)
    values[..., 1] *= random.choice([-1, 1], (2, MOST_RUNS))
    counts = random.integers(-(2**bits), 2**bits, size=(MOST_RUNS, 3))
    given = {"x": values[0], "n": counts}, {"x": values[1]}
    with jax.enable_x64(dtype == "float64"):
        sums = layout.unpack(
            np.asarray(summed(layout, *given, MOST_RUNS - 1, np.ones(2), np.zeros(0)))
        )

    whole = np.vectorize(lambda x: int(Fraction(float(x)) * 2**fraction), [object])
    (own, baseline), counts = whole(values[:, :-1]), counts[:-1].astype(object)
    for name, terms in {
        "x": own,
        "x/squares": own * own,
        "x/by baseline": own * baseline,
        "n": counts,
        "n/squares": counts * counts,
    }.items():
        assert_array_equal(carry(sums[name]), terms.sum(0))
    assert sums["/failed"] == 0


def test_a_small_spread_about_a_large_mean_is_not_lost():
    values = np.full(1000, 1e6, np.float32)
    values[0] += 0.0625
    assert_allclose(totals_of(values).mean("x").stderr, 0.0625 / 1000, rtol=1e-12)


@pytest.mark.parametrize("size", [1e-14, 1.0, 1e13])
def test_a_number_that_declares_no_bound_keeps_its_precision(size):
    values = (size * np.random.default_rng(0).normal(size=1000)).astype(np.float32)
    found = totals_of(values, Number()).mean("x")
    assert_allclose(
        np.ravel(found), [values.mean(dtype=float), stats.sem(values.astype(float))], 1e-6
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_a_value_that_cannot_be_held_gives_no_mean(value):
    totals = totals_of(np.r_[value, np.ones(999)].astype(np.float32))
    assert np.isnan(totals.mean("x").mean) and totals.failed == 1


def test_a_quantile_is_one_that_the_runs_could_have():
    def quantiles(*values, number=REGRET):
        runs = np.repeat(values, 1000 // len(values)).astype(int if number.whole else np.float32)
        return totals_of(runs, number).quantiles()["quantiles"].ravel()

    nan = np.nan
    assert_array_equal(quantiles(5.0), 5)
    assert_array_equal(quantiles(0.0, -1e-9), 0)
    assert_allclose(quantiles(-3, 0, 1e-4, 7), [nan, nan, 0, nan, 7, 7, 7], 0.0055)
    assert_allclose(quantiles(1, 1e7), [1, 1, 1, nan, nan, nan, nan], 0.0055)
    assert set(quantiles(907, 908, number=Number(bound=10**6, whole=True))) <= {907, 908}


def with_pieces(runs, cells, **pieces):
    rows = LAYOUT.pack({f"/{name}": x for name, x in pieces.items()}, cells)[:, None]
    return statistics.Totals(LAYOUT, rows, runs, np.ones((cells, 1)), 0, np.zeros((cells, 1), bool))


def test_intervals_of_quantiles_cover():
    law, trials = stats.lognorm(1.0), 1500
    counts = np.array([histogram(x) for x in law.rvs((trials, 400), random_state=0)])
    found = with_pieces(400, trials, bins=counts).quantiles()
    truth = law.ppf(statistics.LEVELS)
    coverage = ((found["quantiles_low"] <= truth) & (truth <= found["quantiles_high"])).mean((0, 1))
    assert (coverage > 0.95 - 3 * (0.95 * 0.05 / trials) ** 0.5).all()
    assert coverage[2] < 0.985


def test_chances_at_the_ends():
    found = with_pieces(100, 2, exceeded=[[0], [100]]).exceedance()
    assert_allclose(found["exceedance_low"].ravel(), [0, 0.025 ** (1 / 100)])
    assert_allclose(found["exceedance_high"].ravel(), [1 - 0.025 ** (1 / 100), 1])


@pytest.mark.parametrize(
    ("runs", "locked", "fragile"),
    [(20, 0, False), (20, 1, True), (2000, 0, False), (2000, 3, True), (2000, 300, False)],
)
def test_a_mean_is_fragile_when_a_few_runs_carry_it(runs, locked, fragile):
    regret = np.random.default_rng(0).gamma(3, 4, runs)
    regret[:locked] = 1000
    assert statistics.is_fragile(histogram(regret), LAYOUT.edges, runs) == fragile
