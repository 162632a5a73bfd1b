"""Optimise ONNX models by rules written as text. docs/library.md is the reference."""

from __future__ import annotations

import importlib
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rewrite_dsl._version import __version__ as __version__
    from rewrite_dsl.authoring.draft import draft as draft
    from rewrite_dsl.authoring.explain.explanation import Explanation as Explanation
    from rewrite_dsl.authoring.explain.explanation import explain as explain
    from rewrite_dsl.authoring.lint import lint as lint
    from rewrite_dsl.comparison import Comparison as Comparison
    from rewrite_dsl.comparison import compare as compare
    from rewrite_dsl.engine import Result as Result
    from rewrite_dsl.engine import find as find
    from rewrite_dsl.engine import optimize as optimize
    from rewrite_dsl.engine.matches import Match as Match
    from rewrite_dsl.engine.report import Declined as Declined
    from rewrite_dsl.engine.report import Report as Report
    from rewrite_dsl.engine.report import Rewrite as Rewrite
    from rewrite_dsl.engine.timed_answers import TunedChoice as TunedChoice
    from rewrite_dsl.engine.timed_answers import Tuning as Tuning
    from rewrite_dsl.errors import CheckError as CheckError
    from rewrite_dsl.errors import EndlessRulesError as EndlessRulesError
    from rewrite_dsl.errors import ModelError as ModelError
    from rewrite_dsl.errors import RewriteError as RewriteError
    from rewrite_dsl.errors import RuleError as RuleError
    from rewrite_dsl.errors import UnsupportedError as UnsupportedError
    from rewrite_dsl.errors import UsageError as UsageError
    from rewrite_dsl.language.checked import Rule as Rule
    from rewrite_dsl.loading.ruleset import RuleSet as RuleSet
    from rewrite_dsl.loading.ruleset import load_rules as load_rules
    from rewrite_dsl.loading.ruleset import parse_rules as parse_rules
    from rewrite_dsl.proof.proving import prove as prove
    from rewrite_dsl.proof.verdict import Proof as Proof
    from rewrite_dsl.verification.pool import verify as verify
    from rewrite_dsl.verification.verdict import Counterexample as Counterexample
    from rewrite_dsl.verification.verdict import Verdict as Verdict
else:
    # Importing onnx takes about a second, so nothing is imported before it is asked for.
    _NAMES = {
        "_version": "__version__",
        "authoring.draft": "draft",
        "authoring.explain.explanation": "Explanation explain",
        "authoring.lint": "lint",
        "comparison": "Comparison compare",
        "engine": "Result find optimize",
        "engine.timed_answers": "TunedChoice Tuning",
        "engine.matches": "Match",
        "engine.report": "Declined Report Rewrite",
        "errors": "CheckError EndlessRulesError ModelError RewriteError RuleError UnsupportedError"
        " UsageError",
        "language.checked": "Rule",
        "loading.ruleset": "RuleSet load_rules parse_rules",
        "proof.proving": "prove",
        "proof.verdict": "Proof",
        "verification.pool": "verify",
        "verification.verdict": "Counterexample Verdict",
    }
    _HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*__all__, *globals()})


logging.getLogger(__name__).addHandler(logging.NullHandler())
