"""Which of the nodes that fit around one value can be replaced together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.matching.state import Check, MatchObserver, Ways

Group = dict[Value, list[Node]]  # each sibling with its nodes, the root first

_MOST_GROUPS = 4  # that are tried, where some siblings depend on others
_NEIGHBOURS = 4  # among the readers of a value, for groups of siblings that take turns


class FurthestMiss(MatchObserver):
    """Notes why a node is no sibling."""

    def __init__(self, matched: Sized) -> None:
        self.miss_found: tuple[Position, str] | None = None
        self._matched, self._reach = matched, (-1, 0)

    def miss(self, check: Check, position: Position, describe: Callable[[], str]) -> Ways:
        if (len(self._matched), check) > self._reach:
            self._reach, self.miss_found = (len(self._matched), check), (position, describe())
        return iter(())


def turn_of(node: Node) -> tuple[int, str]:
    """Siblings are listed by this. The nodes of one rewrite share their `order`."""
    return node.order, node.label


def likely_later(own: Node, shared: Value, depth: int, seen: list[Value]) -> Iterator[Node]:
    """A few nodes that may be siblings after `own`. `seen` gets the values whose readers told."""
    way, entry = [own], None
    for _ in range(depth):  # up to the node of this sibling that reads `shared`
        if entry := next((node for node in way if node in shared.readers), None):
            break
        way = list({v.producer: None for node in way for v in node.inputs if v and v.producer})
    readers = list(shared.readers)
    at = readers.index(entry) + 1 if entry else len(readers)
    seen.append(shared)
    for start in dict.fromkeys([*readers[at : at + _NEIGHBOURS], *readers[-1:]]):
        node: Node | None = start
        for _ in range(depth):
            if node is None:
                break
            if turn_of(node) > turn_of(own):
                yield node
            result = next(iter(node.outputs), None)
            seen += filter(None, [result])
            node = next(reversed(result.readers), None) if result else None


def inner_values(root: Value, nodes: list[Node], staying: set[Node]) -> list[Value]:
    going = (value for node in nodes if node not in staying for value in node.outputs)
    return [value for value in going if value and value is not root and not value.is_constant]


def exposed(inner: list[Value], nodes: list[Node]) -> Value | None:
    """A value inside one sibling that has a reader outside it, which would stop them all."""
    return next((v for v in inner if v.exports or any(r not in nodes for r in v.readers)), None)


def outermost(siblings: Group) -> Group:
    """Without those that are a part of another, as with `Relu(Conv(x, w)) | Conv(x, w)`."""
    inside = {node for nodes in siblings.values() for node in nodes[1:]}
    return {root: nodes for root, nodes in siblings.items() if nodes[0] not in inside}


def without_cycles(siblings: Group) -> Iterator[list[Value]]:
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
