"""Which of the nodes that fit around one value can be replaced together."""

from __future__ import annotations

from collections.abc import Iterator

from rewrite_dsl.graph.core import Node, Value

_MOST_GROUPS = 4  # that are tried, where some siblings depend on others


def is_exposed(root: Value, nodes: list[Node], staying: set[Node]) -> bool:
    """Whether a value inside one sibling has a reader outside it, which would stop them all."""
    inner = (
        v for node in nodes if node not in staying for v in node.outputs if v and v is not root
    )
    return any(
        not value.is_constant and (value.exports or any(r not in nodes for r in value.readers))
        for value in inner
    )


def without_cycles(siblings: dict[Value, list[Node]]) -> Iterator[list[Value]]:
    """The siblings that read no earlier one's result; then the same of those that were left out."""
    waiting = list(siblings)
    for _ in range(_MOST_GROUPS):
        if not waiting:
            return
        earliest = min(value.producer.order for value in waiting if value.producer)
        depends: dict[Value, bool] = {}
        kept, left_out = [], []
        for root in waiting:
            reads = [value for node in siblings[root] for value in node.dependencies()]
            if any(_depends(value, depends, earliest) for value in reads):
                left_out.append(root)
            else:
                kept.append(root)
                depends[root] = True
        yield kept
        waiting = left_out


def _depends(start: Value, known: dict[Value, bool], earliest: int) -> bool:
    """Whether `start` comes of a value that `known` marks. It remembers all that it passes."""
    stack = [start]
    while stack:
        value = stack[-1]
        node = value.producer
        is_open = value not in known and node and node.order >= earliest
        sources = node.dependencies() if node and is_open else []
        if pending := [source for source in sources if source not in known]:
            stack += pending
        else:
            known.setdefault(stack.pop(), any(known[source] for source in sources))
    return known[start]
