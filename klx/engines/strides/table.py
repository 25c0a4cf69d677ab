"""Moved to `stride`."""

from klx.engines.strides.stride import table_bytes

__all__ = ["table_bytes"]
