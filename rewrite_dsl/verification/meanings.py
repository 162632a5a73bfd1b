"""Running a rule's `extern op`s, for which onnxruntime has no kernel."""

from __future__ import annotations

import onnx

from rewrite_dsl.engine.api import runnable
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.loading.ruleset import RuleSet


def written_out(model: onnx.ModelProto, rules: RuleSet) -> onnx.ModelProto:
    """The model itself, if it has no `extern op` with a meaning."""
    is_declared = any(operator.is_extern for operator in rules.operators.values())
    return (runnable(model, rules) if is_declared else None) or model


def lacking_meaning(rule: c.Rule) -> c.Operator | None:
    """An operator that the rule matches or writes, and that has only a signature."""
    parts = (*walk.patterns(rule.patterns), *walk.expressions_of(rule))
    operators = (part.definition for part in parts if isinstance(part, c.OpPattern | c.Build))
    return next((operator for operator in operators if operator and not operator.results), None)
