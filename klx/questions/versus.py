"""Set policies against a rival: the ratio of their regrets, and a win, a tie or a loss."""

from typing import TYPE_CHECKING

import numpy as np
from pandas import DataFrame
from scipy.special import stdtr

from klx._checks import unknown
from klx._errors import InputError
from klx.questions.catalogue import question_of
from klx.results import ranking
from klx.specs.syntax import find

if TYPE_CHECKING:
    from xarray import Dataset

# Regrets that agree to this share are equal but for rounding.
_ROUNDING = 1e-6


def ratios(result: "Dataset", rival: str, policy: str | None = None) -> DataFrame:
    """Divide each policy's regret by a rival's, at each point of a sweep's grid.

    The error is paired if either policy is the sweep's baseline. Otherwise it is the smaller of the
    unpaired error and the sum of the two paired ones. The ratio's error is by the delta method.

    Args:
        result: A dataset from `klx.sweep`, `klx.load` or `select`. If its cells are ranked by some
            other quantity, such as draws, that takes the place of regret,
            and `quantity` names it.
        rival: The name of one of its policies.
        policy: The one policy to set against the rival. By default, all the others are.

    Returns:
        A row for each policy and point, with the grid's names, `policy`, `versus`, `horizon`,
            `regret`, `rival_regret`, `difference`, `difference_stderr`, `ratio` and its `stderr`.
            Two regrets of 0 have the ratio 1. `problem` says why a row has no ratio.

    Examples:
        >>> import klx
        >>> spec = {"arms": "bernoulli:0.9,0.5", "policy": ["ucb", "ucb1"], "horizon": 20}
        >>> lines = judged(ratios(klx.sweep(spec | {"engine": "exact"}), "ucb1"))
        >>> print(*lines.loc[0, ["policy", "verdict"]])
        ucb win
    """
    settings, instance = (ranking.grid_names(result, x) for x in ("policy", "instance"))
    names, rival = [*settings, *instance], _policy(result, rival)
    policy = policy and _policy(result, policy)
    if len(result.policy) == 1 and not policy:
        raise InputError("this result has no policy to set against its rival: keep two or more")
    question = question_of(result)
    cells = question.cells(ranking.apart(result, names))
    cells = cells.assign(problem=cells.problem.where(cells.problem != "", cells.unranked))
    own = cells[cells.policy == policy if policy else cells.policy != rival].reset_index(drop=True)
    points = ["horizon", *(name for name in names if name != "horizon")]
    other = own[points].merge(cells[cells.policy == rival], how="left", on=points)

    problem = own.problem.where(own.problem != "", other.problem)
    mine, theirs = (x[question.quantity(result)].where(problem == "") for x in (own, other))
    is_paired = (own.policy == result.attrs["baseline"]) | (rival == result.attrs["baseline"])
    paired = own.difference_stderr + other.difference_stderr
    unpaired = np.hypot(own.stderr, other.stderr)
    error = np.fmin(paired, unpaired.mask(is_paired & paired.notna()))
    ratio = (mine / theirs).mask(mine == theirs, 1.0)
    # The variance of mine - ratio × theirs, whose covariance comes from the difference's error.
    variance = (1 - ratio) * (own.stderr**2 - ratio * other.stderr**2) + ratio * error**2
    is_exact = (own.engine == "exact") & (other.engine == "exact")
    found = {
        "versus": rival,
        "quantity": question.quantity(result),
        "regret": mine,
        "rival_regret": theirs,
        "difference": mine - theirs,
        "difference_stderr": error,
        "ratio": ratio,
        "stderr": (variance.clip(lower=0) ** 0.5 / theirs.abs()).mask(variance == 0, 0.0),
        "runs": np.where(is_exact, np.inf, result.attrs["runs"]),
        "fragile": own.fragile | other.fragile,
        "problem": problem,
    }
    if clashes := [name for name in names if name in (*found, "verdict")]:
        raise InputError(f"{clashes[0]!r} has a meaning in a comparison: rename it in the grid")
    lines = own[["policy", "adapted", *names, *({"horizon"} - {*names})]].assign(**found)
    lines.loc[~np.isfinite(ratio), "stderr"] = np.nan
    for name in settings:
        if rival not in (users := ranking.policies_using(result, name)):
            lines[name] = lines[name].where(lines.policy.isin(users))
    return lines.drop_duplicates(["policy", *names], ignore_index=True)


def _policy(result: "Dataset", name: str) -> str:
    """Return the policy that a name means: kl-ucb++ finds kl-UCB++, unless it could be another."""
    policies = result.policy.values.tolist()
    meant = [name] if name in policies else [x for x in policies if find(name, [x])]
    if len(meant) != 1:
        raise unknown("policy", name, policies)
    return meant[0]


def judged(lines: DataFrame) -> DataFrame:
    """Give each row of `ratios` a verdict, at a risk of 5% that is shared among all the rows.

    A row is a win or a loss if Student's test, with Bonferroni's correction, tells its difference
    from 0. So the chance that any of the verdicts names the wrong winner is about 5% at most.

    Args:
        lines: What `ratios` returns, or several of its results joined by `pandas.concat`.

    Returns:
        The same rows with `verdict`: "win", "tie" or "loss", or "" where there is no ratio.

    Examples:
        >>> lines = DataFrame({"difference": [-5, 1], "difference_stderr": 1, "rival_regret": 20})
        >>> judged(lines.assign(runs=1000)).verdict.tolist()
        ['win', 'tie']
    """
    difference, runs = lines.difference, lines.runs
    chance = 2 * stdtr(runs - 1, -abs(difference / lines.difference_stderr))
    # A few runs may all differ alike by luck, and then have no spread: the sign test bounds that.
    chance = np.maximum(chance, 0.5 ** (runs - 1))
    # A line that is repeated, where neither policy uses some name in the grid, is one test.
    tests = lines[["difference", "difference_stderr", "rival_regret"]].dropna().drop_duplicates()
    is_clear = chance * len(tests) < ranking.RISK
    is_clear &= abs(difference) > _ROUNDING * abs(lines.rival_regret)
    cases = [difference.isna(), ~is_clear, difference < 0]
    return lines.assign(verdict=np.select(cases, ["", "tie", "win"], "loss"))
