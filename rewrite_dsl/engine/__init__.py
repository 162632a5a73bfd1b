"""The worklist, the fixed point, the passes, naming and the report."""

from rewrite_dsl.engine.api import Result, find, optimize

__all__ = ["Result", "find", "optimize"]
