"""Keys under which an answer holds for every layer of a model, so that it is worked out once.

Most attempts are by small rules that find nothing to do, and most conditions ask about shapes.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.functions import PRIMITIVES, Reads
from rewrite_dsl.evaluation.numbers import Axis, Exact, Rounded
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.entrances import PATTERNS_KEPT
from rewrite_dsl.matching.namesakes import Verdict, judged, together

# The functions that look beyond the types, shapes and contents of their arguments.
_FAR_SEEING = {"metadata", "name", "producer", "question"} | {
    name for name, row in PRIMITIVES.items() if row.reads in (Reads.GRAPH, Reads.HISTORY)
} - {"elements", "zip"}
_LONGEST = 16  # list that is made into a key
_UNBOUND = object()
_OWN_KEYS = frozenset({int, str, Poly, type(None), object})
_NUMBERS = frozenset({bool, float, Axis, Exact, Rounded})


def likeness(rule: c.Rule, node: Node) -> Hashable | None:
    """All that decides whether the rule matches here. None if that is more than the node holds."""
    if rule.size != 1 or len(node.outputs) != 1 or node.subgraphs or not _sees_one_node(rule):
        return None
    key: list[object] = [rule, node.scope, node.op, node.attribute_bytes]
    places: dict[object, int] = {}  # a value that is read twice is equal to itself
    for v in node.inputs + node.outputs:
        if v and v.held:  # a sequence or an optional
            return None
        if v is None or v.is_constant:
            key.append(v)
        else:
            key.append((places.setdefault(v, len(places)), _key(v), v.is_used))
    return tuple(key)


@lru_cache(PATTERNS_KEPT)
def _sees_one_node(rule: c.Rule) -> bool:
    if rule.repeat or len(rule.roots) > 1 or rule.stage == "lower":
        return False
    for part in walk.patterns(rule.roots):
        if isinstance(part, c.Arithmetic) or getattr(part, "definition", None):
            return False
    return not any(map(_sees_far, walk.expressions_of(rule)))


def _sees_far(part: c.Expression) -> bool:
    return isinstance(part, c.Apply) and part.function in _FAR_SEEING


def holds(condition: c.Expression, rule: c.Rule, evaluator: Evaluator) -> Verdict:
    """As `judged`, but what is not known may be given as false, which is quicker."""
    if isinstance(condition, c.Apply) and condition.function == "and":
        return together(holds(part, rule, evaluator) for part in condition.arguments)
    variables, builder = _variables_in(condition, rule), evaluator.builder
    if variables is None:
        return judged(condition, evaluator)
    try:
        read = [_key(evaluator.bindings.get(variable, _UNBOUND)) for variable in variables]
    except _NoKeyError:
        return judged(condition, evaluator)
    key = condition, builder.target, builder.opset, builder.usual_dtype, evaluator.waits, *read
    answers, made = builder.analysis.answers, len(builder.made)
    if (answer := answers.get(key)) is None:
        try:
            answer = judged(condition, evaluator)
        except UnknownError:
            answer = False
        if len(builder.made) == made:  # whether a node can be built depends on more
            answers[key] = answer
    return answer


@lru_cache(PATTERNS_KEPT)
def _variables_in(condition: c.Expression, rule: c.Rule) -> list[c.Variable] | None:
    """All that the condition reads of a match. None if it looks further, or binds a size."""
    variables: dict[c.Variable, None] = {}
    roots = [condition]
    for root in roots:  # The list grows as it is walked.
        for part in walk.expressions([root], rule.lets):
            if _sees_far(part) or isinstance(part, c.Build) or getattr(part, "host", None):
                return None
            if isinstance(part, c.Reference) and (variable := part.variable) not in variables:
                variables[variable] = None
                if variable.kind is c.Kind.COMPUTED and variable.constraint:
                    return None
                roots += filter(None, [variable.default])
    return [variable for variable in variables if variable.kind is not c.Kind.COMPUTED]


class _NoKeyError(Exception):
    pass


def _key(item: Any) -> Hashable:
    """Equal only for two things that no function tells apart, unless it is far-seeing."""
    kind = type(item)
    if kind is Value and not item.held:
        return item if item.is_constant else (item.dtype, item.shape, item.elements, item.doubtful)
    if kind in _OWN_KEYS:
        return item  # type: ignore[no-any-return]
    if kind is list and len(item) <= _LONGEST:
        return (kind, *map(_key, item))
    if kind in _NUMBERS:  # as text, since 0.0 equals -0.0
        return kind, repr(item), *getattr(item, "__dict__", {}).items()
    raise _NoKeyError
