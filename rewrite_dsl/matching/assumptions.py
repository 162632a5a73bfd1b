"""Which of a rule's `assume` clauses a rewrite really rests on."""

from __future__ import annotations

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.targets.target import Target


def open_assumptions(found: Found, analysis: Analysis, target: Target) -> tuple[str, ...]:
    """Their texts, but for those that are about another runtime."""
    if not found.rule.assumptions:
        return ()

    def is_settled(condition: c.Expression) -> bool:
        parts = walk.expressions([condition], found.rule.lets)
        if not any(map(walk.asks_for_target, parts)):
            return False
        builder = Builder(analysis, analysis.graph.main, target)
        builder.is_free = True
        try:
            return Evaluator(dict(found.bindings), found.rule.lets, builder).holds(condition)
        except (UnknownError, InvalidError):
            return False

    return tuple(item.text for item in found.rule.assumptions if not is_settled(item.condition))
