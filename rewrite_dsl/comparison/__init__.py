"""Do two whole models compute the same thing?"""

from rewrite_dsl.comparison.comparing import compare
from rewrite_dsl.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
