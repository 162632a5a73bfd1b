"""Released names, whose code is in `rewrite_dsl.comparison`."""

from rewrite_dsl.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
