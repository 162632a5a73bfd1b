"""What `when` and `assume` ask of a sketch, on top of the rule's conditions."""

from __future__ import annotations

from functools import lru_cache

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.verification.generate.conditions import testable
from rewrite_dsl.verification.generate.decisions import Chooser


def leading_to(clause: int, rule: c.Rule, draw: Chooser) -> list[c.Expression]:
    """Mostly, that this `rewrite` clause's `when` holds and the earlier ones do not.

    Not always, as an earlier clause may be passed over for another reason.
    """
    wanted = list(_assumed_of_constants(rule))
    for index, replacement in enumerate(rule.replacements[: clause + 1]):
        if replacement.condition and draw.chance(0.8):
            wanted += _outcome(replacement.condition, rule, truth=index == clause)
    return wanted


@lru_cache(maxsize=256)
def _outcome(condition: c.Expression, rule: c.Rule, *, truth: bool) -> tuple[c.Expression, ...]:
    at = condition.position
    wanted = condition if truth else c.Apply(at, "not", (condition,))
    return testable(c.Guarded(at, c.Anything(at), (wanted,)), rule)


@lru_cache(maxsize=64)
def _assumed_of_constants(rule: c.Rule) -> tuple[c.Expression, ...]:
    """No choice of inputs can make these hold."""
    return tuple(
        part
        for assumption in rule.assumptions
        for part in _outcome(assumption.condition, rule, truth=True)
        if not any(map(_is_fed, walk.expressions([part], rule.lets)))
    )


def _is_fed(part: c.Expression) -> bool:
    if not isinstance(part, c.Reference):
        return False
    constraint, kind = part.variable.constraint, part.variable.kind
    return kind in (c.Kind.TENSOR, c.Kind.INPUTS) and not (constraint and constraint.constant)
