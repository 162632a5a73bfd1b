"""Do two whole models compute the same thing?"""

from rewrite_dsl.verify.compare.comparing import compare
from rewrite_dsl.verify.compare.result import Comparison

__all__ = ["Comparison", "compare"]
