"""Optimise ONNX models by rules written as text. docs/library.md is the reference."""

from __future__ import annotations

import importlib
import logging
from typing import TYPE_CHECKING, Any

from rewrite_dsl._version import __version__
from rewrite_dsl.errors import (
    EndlessRulesError,
    ModelError,
    RewriteError,
    RuleError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from rewrite_dsl.authoring.draft import draft
    from rewrite_dsl.authoring.explain.explanation import explain
    from rewrite_dsl.authoring.lint import lint
    from rewrite_dsl.comparison import Comparison, compare
    from rewrite_dsl.engine import Result, find, optimize
    from rewrite_dsl.engine.matches import Match
    from rewrite_dsl.engine.report import Report
    from rewrite_dsl.loading.ruleset import RuleSet, load_rules, parse_rules
    from rewrite_dsl.proof.proving import prove
    from rewrite_dsl.proof.verdict import Proof
    from rewrite_dsl.verification.pool import verify
    from rewrite_dsl.verification.verdict import Counterexample, Verdict

__all__ = [
    "Comparison",
    "Counterexample",
    "EndlessRulesError",
    "Match",
    "ModelError",
    "Proof",
    "Report",
    "Result",
    "RewriteError",
    "RuleError",
    "RuleSet",
    "UnsupportedError",
    "UsageError",
    "Verdict",
    "__version__",
    "compare",
    "draft",
    "explain",
    "find",
    "lint",
    "load_rules",
    "optimize",
    "parse_rules",
    "prove",
    "verify",
]

# Importing onnx takes about a second, so nothing is imported before it is asked for.
_HOMES = {
    "Comparison": "comparison",
    "Counterexample": "verification.verdict",
    "Match": "engine.matches",
    "Proof": "proof.verdict",
    "Report": "engine.report",
    "Result": "engine",
    "RuleSet": "loading.ruleset",
    "Verdict": "verification.verdict",
    "compare": "comparison",
    "draft": "authoring.draft",
    "explain": "authoring.explain.explanation",
    "find": "engine",
    "lint": "authoring.lint",
    "load_rules": "loading.ruleset",
    "optimize": "engine",
    "parse_rules": "loading.ruleset",
    "prove": "proof.proving",
    "verify": "verification.pool",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})


logging.getLogger(__name__).addHandler(logging.NullHandler())
