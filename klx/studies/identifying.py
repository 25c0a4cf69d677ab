"""A study of how many draws it takes to name the best arm.

It is played and summed as regret is. In place of three times, a run has three measures: whether it
was wrong, whether it was capped, and its draws.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from klx._estimate import share_interval
from klx.engines.problem import Problem
from klx.engines.registry import Engine
from klx.engines.result import Result
from klx.identification import thresholds
from klx.identification.playing import Asked, ask, doubts, least_draws, play_block
from klx.results.statistics import LEVELS, estimates
from klx.specs.methods import read_method
from klx.specs.recipes import Reader, Recipe
from klx.studies.study import Cell, Point, Study

_WRONG, _CAPPED, _DRAWS = range(3)


def _play(problem: Problem) -> Result:
    asked: Any = problem.policy
    played = play_block(asked, problem.arms, problem.key, problem.times[-1], problem.run_ids)
    draws, _, pulls, wrong, capped, ok = played
    measures = jnp.where(ok[:, None], jnp.stack([wrong, capped, draws], 1).astype(float), jnp.nan)
    return Result(problem.times, pulls[:, None].repeat(3, 1), measures, measures, ok.all())


_NAN = "a NaN stopped {failed:,} of its {runs:,} runs"


class Identifying(Study):
    """A study whose cells are methods, each with its delta. Its horizon is the cap on draws."""

    ENGINES: ClassVar = {"draws": Engine(lambda *_: 1, _play, True, True, 2**31 - 1, _NAN)}
    VARIABLES: ClassVar = {
        "stopping_time": ((), "mean draws; NaN if a run reached the cap"),
        "stderr": ((), "standard error of stopping_time"),
        "capped": ((), "runs that reached the cap on draws"),
        "at_least": ((), "mean draws, with a capped run counted at the cap"),
        "difference": ((), "stopping_time minus the baseline's"),
        "difference_stderr": ((), "standard error of difference, paired"),
        "error_rate": ((), "share of runs that stopped with a wrong answer"),
        "error_low": ((), "lower end of its 95% Clopper-Pearson interval"),
        "error_high": ((), "upper end of its 95% Clopper-Pearson interval"),
        "pulls": (("arm",), "mean draws of each arm"),
        "pulls_stderr": (("arm",), "standard error of pulls"),
        "histogram": (("bin",), "runs whose draws are in [bin_low, bin_high)"),
        "quantiles": (("level",), "quantile of the draws: the centre of its bin; inf past the cap"),
        "allowed_error": ((), "delta"),
        "characteristic_time": ((), "T*; NaN with a tolerance, or several arms to name"),
        "weights": (("arm",), "the optimal proportions of the draws"),
        "lower_bound": ((), "T* kl(delta, 1 - delta), which no valid method's mean is below"),
        "engine": ((), "draws; empty if the cell was not played"),
        "problem": ((), "why the cell has no result; empty if it has one"),
    }
    side_by_side = False

    def _read_policies(self, reader: Reader) -> list[Recipe]:
        spec = self.spec
        delta = reader.number(spec.asked["delta"], "delta")
        shared: dict[str, Recipe] = {
            key: reader.number(spec.asked[key], key)
            for key in ("epsilon", "best")
            if key in spec.asked
        }
        if "stop_threshold" in spec.asked:
            shared["threshold"] = reader.threshold(spec.asked["stop_threshold"])

        def with_delta(method: Recipe) -> Recipe:
            def build(values: Any, arms: Any) -> Asked:
                return Asked(method.build(values, arms), delta.build(values))

            return Recipe(build, method.names | delta.names, method.origin)

        # These are parts of the problem, so cells are ranked apart for each of their values.
        names = delta.names.union(*(x.names for key, x in shared.items() if key != "threshold"))
        self.horizon = Recipe(self.horizon.build, self.horizon.names | names)
        return [
            with_delta(read_method(reader, x, spec.family, shared)) for x in spec.policy.values()
        ]

    def _cell(self, index: int, policy: Any, arms: Any, horizon: int) -> Cell:
        return Cell(ask(policy.method, arms, policy.delta, horizon), "draws", 1)

    def _times(self, playable: list[Point], at: list[int] | None) -> np.ndarray:
        return np.full(3, max(point.horizon for point in playable))

    def _scale(self, point: Point) -> float:
        return 1.0

    def summary(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        runs = self.spec.runs
        found = estimates(self.layout, sums, runs, self.scales, self.baseline)
        wrong, capped = (
            np.rint(runs * found["regret"][..., x]).astype(int) for x in (_WRONG, _CAPPED)
        )
        is_whole = np.where(capped == 0, 1, np.nan)
        both_whole = is_whole * is_whole[:, [self.baseline]]
        cells = [[self._least(point, cell) for cell in point.cells] for point in self.points]
        bounds = ("allowed_error", "characteristic_time", "weights", "lower_bound")
        is_past = 1 - capped[..., None] / runs < LEVELS
        return {
            "stopping_time": found["regret"][..., _DRAWS] * is_whole,
            "stderr": found["stderr"][..., _DRAWS] * is_whole,
            "capped": capped,
            "at_least": found["regret"][..., _DRAWS],
            **{x: found[x][..., _DRAWS] * both_whole for x in ("difference", "difference_stderr")},
            "error_rate": wrong / runs,
            **dict(zip(("error_low", "error_high"), share_interval(wrong, runs), strict=True)),
            **{name: found[name][:, :, _DRAWS] for name in ("pulls", "pulls_stderr")},
            **{name: found[name] for name in ("histogram", "failed_runs")},
            "quantiles": np.where(is_past, np.inf, found["quantiles"]),
            **{
                x: np.array([[cell[i] for cell in row] for row in cells])
                for i, x in enumerate(bounds)
            },
        }

    def _least(self, point: Point, cell: Cell) -> tuple[Any, ...]:
        weights = np.full(self.layout.arms, np.nan)
        if not cell.engine:
            return np.nan, np.nan, weights, np.nan
        time, weights[: len(point.arms)], bound = least_draws(cell.policy, point.arms)
        return cell.policy.delta, time, weights, bound

    def doubts(self, summary: dict[str, np.ndarray]) -> Iterator[str]:
        runs = self.spec.runs
        for cell in map(tuple, np.argwhere(summary["problem"] == "")):
            counts = round(runs * summary["error_rate"][cell]), summary["capped"][cell]
            for doubt in doubts(runs, *counts, summary["allowed_error"][cell]):
                yield f"{self.label(*cell)} {doubt}"

    def threshold_of(self, policy: int) -> str:
        """Return the text of a method's threshold, at the first point."""
        beta: thresholds.AnyThreshold = self.points[0].cells[policy].policy.method.threshold
        return getattr(beta, "text", "a function")
