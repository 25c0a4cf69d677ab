"""Moved to `problem`."""

from klx.engines.problem import check_precision, is_precise

__all__ = ["check_precision", "is_precise"]
