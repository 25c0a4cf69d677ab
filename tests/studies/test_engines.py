"""Which cells leap, and what that does to their statistics."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klx
from klx import sweep
from klx.studies.spec import read_spec
from klx.studies.study import Study

TWO = {"arms": "bernoulli:0.9,0.8", "policy": ["kl-ucb", "dmed"]}


def cells(**spec):
    return Study(read_spec({**TWO, **spec})).points[0].cells


def test_auto_leaps_only_at_long_horizons_and_where_it_can(float64):
    assert [cell.engine for cell in cells(horizon=10**6)] == ["rounds", "rounds"]
    assert [cell.engine for cell in cells(horizon=10**7)] == ["leaps", "rounds"]
    assert [cell.engine for cell in cells(horizon=10**7, engine="rounds")] == ["rounds", "rounds"]
    for spec in ({"horizon": 10**12}, {"horizon": 100, "engine": "leaps"}):
        leaps, refused = cells(**spec)
        assert (leaps.engine, refused.engine) == ("leaps", "")
        assert "cannot leap" in refused.problem
    with pytest.raises(klx.InputError, match="steps a run"):
        cells(arms="bernoulli:0.5,0.5", horizon=10**12)


@pytest.mark.slow
def test_leaps_beside_rounds_agree_with_leap_and_are_unpaired():
    # The short horizon is played round by round in float32. The long one needs 64-bit counts.
    spec = {"arms": "bernoulli:0.9,0.1", "g": ["c*log(t); c=1", "c*log(t); c=2"], "runs": 40}
    result = sweep({**spec, "horizon": [100, 10**10], "at": [100]})
    assert result.engine.values.tolist() == [["rounds", "leaps"]] * 2

    near, far = result.sel(horizon=100, time=100), result.sel(horizon=10**10)
    assert near.difference_stderr[1] < np.hypot(*near.stderr.values)
    assert_allclose(far.difference_stderr[1], np.hypot(*far.stderr.values))
    policy = klx.policies.kl_ucb(klx.formula("c*log(t)", c=2))
    alone = klx.leap(policy, klx.arms.Bernoulli([0.9, 0.1]), jax.random.key(0), 10**10, 40, [100])
    assert_allclose(far.plain_regret[1], alone.regret.mean(0), rtol=1e-6)
    mean = klx.mean_regret(
        policy, klx.arms.Bernoulli([0.9, 0.1]), jax.random.key(0), 10**10, 40, [100]
    )
    assert_allclose(far.pulls[1], mean.mean_pulls, rtol=1e-7)
    assert_allclose((far.regret[1], far.stderr[1]), (mean.mean_regret, mean.stderr), rtol=1e-5)
