"""Every exception that the library raises on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rewrite_dsl.diagnostics import Diagnostic


class RewriteError(Exception):
    """The base class. Its text is a complete message for the user."""


class UsageError(RewriteError, ValueError):
    """An argument or flag makes no sense."""


class ModelError(RewriteError):
    """A model cannot be read, converted or written."""


class RuleError(RewriteError):
    """Rule text is malformed, or passes a limit. It holds every fault that was found."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = tuple(diagnostics)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.diagnostics,)


class RuleLimitError(RuleError):
    """A rule passes a limit on a model. A built-in one then just does not fire."""


class EndlessRulesError(RewriteError):
    """Rules undo or feed each other forever. `rules` names them."""

    def __init__(self, message: str, rules: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.rules = tuple(rules)


class CheckError(ModelError):
    """With `tune`, even the untuned result differs from the original. `comparison` says how."""

    def __init__(self, message: str, comparison: Any = None) -> None:
        super().__init__(message)
        self.comparison = comparison


class UnsupportedError(ModelError):
    """With `strict`, nodes are left that the target does not support. `report` lists them."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report
