"""Is a policy better than its rivals, and where? `klx.compare` and its report."""

from klx.comparison.playing import compare
from klx.comparison.report import Comparison

__all__ = ["Comparison", "compare"]
