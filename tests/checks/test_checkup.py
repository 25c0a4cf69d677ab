"""`klx devices --check`: its stored truth, and its verdict."""

import mpmath
import pytest
from typer.testing import CliRunner

from klx import families
from klx.checks import checkup
from klx.cli.app import app


def xlog(p, q):
    return p * mpmath.log(p / q) if p else 0


KL = {
    families.Bernoulli: lambda p, q: xlog(p, q) + xlog(1 - p, 1 - q),
    families.Poisson: lambda p, q: q - p + xlog(p, q),
    families.Exponential: lambda p, q: p / q - 1 - mpmath.log(p / q),
}


def test_the_stored_bounds_are_true():
    with mpmath.workdps(40):
        for family, rows in checkup.TRUE_BOUNDS.items():
            for mean, radius, bound in (map(mpmath.mpf, row) for row in rows):
                below, above = (KL[family](mean, bound * (1 + x)) for x in (-4e-16, 4e-16))
                assert mean < bound
                assert below < radius < above


def test_a_wrong_bound_is_named_and_exits_with_1(monkeypatch):
    monkeypatch.setattr(checkup, "TRUE_BOUNDS", {families.Poisson: [(1, 0.5, 2.3577)]})
    first = next(checkup.findings())
    monkeypatch.setattr(checkup, "findings", lambda: [first])
    monkeypatch.setattr(checkup, "speeds", list)
    done = CliRunner().invoke(app, ["devices", "--check"])
    assert done.exit_code == 1
    assert "WRONG  Poisson bounds" in done.output


@pytest.mark.slow
def test_this_device_passes():
    done = CliRunner().invoke(app, ["devices", "--check"])
    assert done.exit_code == 0, done.output
    assert done.output.count("\nok ") == 8
    assert done.output.count("million rounds a second") >= 2
