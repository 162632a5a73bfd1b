"""What a pattern needs of the nodes at its top, to rule most nodes out at a glance."""

from __future__ import annotations

from functools import cache
from weakref import WeakKeyDictionary

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import checked as c
from rewrite_dsl.language import walk
from rewrite_dsl.language.arithmetic import SIGNS

OPERATOR_OF = {op: operator for operator, ops in SIGNS.items() for op in ops}
EXTRA_NODES = 8  # how many more numbers than the pattern a graph may spell
_MOST_SURVEYED = 500

_tops: WeakKeyDictionary[walk.Part, frozenset[str] | None] = WeakKeyDictionary()


def top_operators(pattern: walk.Part) -> frozenset[str] | None:
    """The operators that can produce what this matches; None if it needs no node."""
    if pattern not in _tops:
        found: set[str] | None = set()
        for top in walk.outermost(pattern):
            if found is not None and isinstance(top, c.OpPattern | c.Arithmetic):
                found |= {top.op} if isinstance(top, c.OpPattern) else SIGNS[top.operator].keys()
            else:
                found = None
        _tops[pattern] = None if found is None else frozenset(found)
    return _tops[pattern]


def could_match(pattern: c.Pattern, op: str, producers: frozenset[str]) -> bool:
    """Whether a node of `op` could match, given the operators that produce its inputs."""
    for top in walk.outermost(pattern):
        if isinstance(top, c.OpPattern) and top.op == op:
            deeper: frozenset[str] = frozenset()
        elif isinstance(top, c.Arithmetic) and op in SIGNS[top.operator]:
            deeper = frozenset(SIGNS[top.operator])
        else:
            continue
        needs = [top_operators(part) for part in walk.subpatterns(top)]
        # A term of the same kind may dissolve, and leave no node of its own.
        if all(need is None or need & deeper or (need | deeper) & producers for need in needs):
            return True
    return False


def reach(pattern: walk.Part, operator: str) -> int:
    """How many levels of one sum or product of the graph a match can take apart."""
    parts = walk.patterns([pattern], lambda part: _dissolves(part, operator))
    sums = [p for p in parts if isinstance(p, c.Arithmetic) and p.operator == operator]
    return 1 + sum(len(part.terms) + EXTRA_NODES for part in sums)


def _dissolves(part: walk.Part, operator: str) -> bool:
    if isinstance(part, c.Arithmetic):
        return part.operator == operator
    return not isinstance(part, c.OpPattern)


def survey(root: Node, levels: int) -> list[Value] | None:
    """The values inside the sum or product at `root` and its terms; None if they are too many."""
    inside = SIGNS[OPERATOR_OF[root.op]]
    values: dict[Value, None] = {}
    nodes = [root]
    while nodes and levels:
        new = [v for node in nodes for v in node.inputs if v and v not in values]
        values.update(dict.fromkeys(new))
        if len(values) > _MOST_SURVEYED:
            return None
        nodes = [v.producer for v in dict.fromkeys(new) if v.producer and v.producer.op in inside]
        levels -= 1
    return list(values)


def has_terms(pattern: c.Pattern, operator: str, producers: frozenset[str]) -> bool:
    """Whether a sum or product could match, given the operators that `survey` found in it."""

    @cache
    def is_met(part: walk.Part) -> bool:
        if not _dissolves(part, operator):
            return not producers.isdisjoint(top_operators(part) or ())
        below = map(is_met, walk.subpatterns(part))
        return any(below) if isinstance(part, c.Choice) else all(below)

    return is_met(pattern)
