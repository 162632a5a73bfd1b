"""Expressions that the declarations already show to have no clear meaning."""

from __future__ import annotations

from collections.abc import Iterator

from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.namespace import RuleState
from rewrite_dsl.language.vocabulary import ARRAY_ASSUMED

_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**", "neg")
_OF_EACH_ELEMENT = (*_ARITHMETIC, "==", "!=", "<", "<=", ">", ">=")
_OF_LISTS = ("max", "min", "prod", "sum")
_TENSORS = (c.Kind.TENSOR, c.Kind.CONST)


def check_arithmetic(rule_state: RuleState, call: c.Apply) -> None:
    if call.function in _ARITHMETIC and all(map(_is_boolean_tensor, call.arguments)):
        message = "booleans have no arithmetic; use `And`, `Or`, `Xor` or `Not`, or a `Cast`"
        rule_state.error(call.position, message)


def _is_boolean_tensor(part: c.Expression) -> bool:
    if not isinstance(part, c.Reference) or part.variable.kind not in _TENSORS:
        return False
    return bool(part.variable.constraint and part.variable.constraint.dtypes == frozenset({"bool"}))


def check_assumption(rule_state: RuleState, condition: c.Expression) -> None:
    if any(map(_is_declared_array, _deciding_shape(rule_state, condition))):
        rule_state.error(condition.position, ARRAY_ASSUMED)


def _deciding_shape(rule_state: RuleState, condition: c.Expression) -> Iterator[c.Variable]:
    """The variables whose elements reach a truth value one by one."""
    seen, stack = set(), [condition]
    while stack:
        if (part := stack.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, c.Reference):
            yield part.variable
            stack += filter(None, [rule_state.lets.get(part.variable)])
        elif isinstance(part, c.Apply) and not part.host and _keeps_shape(rule_state, part):
            stack += walk.subexpressions(part)


def _keeps_shape(rule_state: RuleState, call: c.Apply) -> bool:
    if call.function in _OF_LISTS:
        return len(call.arguments) > 1
    row = rule_state.vocabulary.functions.get(call.function)
    return bool(row.operator) if row else call.function in (*_OF_EACH_ELEMENT, "and", "or", "not")


def _is_declared_array(variable: c.Variable) -> bool:
    """With no declared axis it may be meant for one element, and `verify` judges each case."""
    shape = (variable.constraint and variable.constraint.shape) or ()
    axes = (size for size in shape if not isinstance(size, c.Run))
    return variable.kind in _TENSORS and any(getattr(size, "value", 0) != 1 for size in axes)
