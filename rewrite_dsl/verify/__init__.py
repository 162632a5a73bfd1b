"""Tests each rule on graphs generated from its own text.

This module stays light: onnxruntime and Hypothesis load only in the worker processes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewrite_dsl.verify.pool import verify
    from rewrite_dsl.verify.verdict import Counterexample, Verdict

__all__ = ["Counterexample", "Verdict", "verify"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rewrite_dsl.verify import pool, verdict

    return getattr(pool if name == "verify" else verdict, name)
