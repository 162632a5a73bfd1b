"""The worklist, the fixed point, the passes, naming and the report."""

from rewrite_dsl.engine.api import find, optimize
from rewrite_dsl.engine.result import Result

__all__ = ["Result", "find", "optimize"]
