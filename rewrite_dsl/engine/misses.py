"""Not trying a rule again at a node that is just like one where it did not match.

Layers repeat, and most attempts are those of small rules that find nothing to do.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

from rewrite_dsl.evaluation.functions import PRIMITIVES, Reads
from rewrite_dsl.graph.core import Node
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.entrances import PATTERNS_KEPT

# The functions that look beyond the types, shapes and contents of their arguments.
_FAR_SEEING = {"metadata", "name", "producer", "question"} | {
    name for name, row in PRIMITIVES.items() if row.reads in (Reads.GRAPH, Reads.HISTORY)
} - {"elements", "zip"}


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
            place = places.setdefault(v, len(places))
            key.append((place, v.dtype, v.shape, v.elements, v.doubtful, v.is_used))
    return tuple(key)


@lru_cache(PATTERNS_KEPT)
def _sees_one_node(rule: c.Rule) -> bool:
    if rule.repeat or len(rule.roots) > 1 or rule.stage == "lower":
        return False
    for part in walk.patterns(rule.roots):
        if isinstance(part, c.Arithmetic) or getattr(part, "definition", None):
            return False
    calls = (part for part in walk.expressions_of(rule) if isinstance(part, c.Apply))
    return not any(call.function in _FAR_SEEING for call in calls)
