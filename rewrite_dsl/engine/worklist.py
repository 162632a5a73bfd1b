"""The nodes that are still to be looked at, and who to tell when a value changes."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.arithmetic import SIGNS

CROWD = 16  # readers
_ARITHMETIC = frozenset().union(*SIGNS.values())


class Queue:
    """Nodes in data-flow order, or against it. Each is in it at most once."""

    def __init__(self, *, backwards: bool) -> None:
        self._sign = -1 if backwards else 1
        self._heap: list[tuple[int, int, Node]] = []
        self._postponed: list[Node] = []
        self._members: set[Node] = set()
        self._serials = itertools.count()

    def __len__(self) -> int:
        return len(self._members)

    def is_ahead(self, node: Node | None) -> bool:
        """Whether the node would have its turn before one that is postponed now."""
        return bool(self._heap) and node in self._members

    def add(self, node: Node) -> None:
        if node not in self._members:
            self._members.add(node)
            sign = self._sign
            heapq.heappush(self._heap, (sign * node.order, sign * next(self._serials), node))

    def postpone(self, node: Node) -> None:
        """Put a node back until the others are done. The last postponed is the first to return."""
        self._members.add(node)
        self._postponed.append(node)

    def pop(self) -> Node:
        node = heapq.heappop(self._heap)[2] if self._heap else self._postponed.pop()
        self._members.remove(node)
        return node


class Watchers:
    """The nodes at which a match failed, by the values that the failure rested on."""

    def __init__(self) -> None:
        self._nodes: dict[Value, dict[Node, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def add(self, node: Node, values: Iterable[Value]) -> None:
        for value in set(values):
            self._nodes[value][node] = None

    def take(self, values: Iterable[Value]) -> list[Node]:
        watched = filter(self._nodes.__contains__, values)
        return [node for value in watched for node in self._nodes.pop(value)]


class Delayed:
    """Nodes that one edit after another would queue again. They wait until that stage is done."""

    def __init__(self) -> None:
        self._disturbed: set[tuple[Node, str]] = set()
        self._gathering: set[tuple[Node, str]] = set()
        self._waiting: dict[Queue, dict[Node, None]] = {}

    def add(self, nodes: Iterable[Node], stage: Queue) -> None:
        self._waiting.setdefault(stage, {}).update(dict.fromkeys(nodes))

    def without_sums(self, nodes: list[Node], rule: str, stage: Queue) -> list[Node]:
        """A long sum watches all its terms, and a rule may go through them one by one.

        So a sum or product waits if this rule has disturbed it before. The others are returned.
        """
        is_again = {node: (node, rule) in self._disturbed for node in nodes}
        self._disturbed.update((node, rule) for node in is_again if node.op in _ARITHMETIC)
        self.add((node for node in is_again if is_again[node]), stage)
        return [node for node in is_again if not is_again[node]]

    def awaits_siblings(self, node: Node, rule: str, stage: Queue) -> bool:
        """Of many siblings made one by one, each would gather all before it. So it waits once."""
        if (node, rule) in self._gathering or not node.stale:
            return False
        if waits := any(v and not v.is_constant and len(v.readers) > CROWD for v in node.inputs):
            self._gathering.add((node, rule))
            self.add([node], stage)
        return waits

    def take(self, stage: Queue) -> list[Node]:
        return [node for node in self._waiting.pop(stage, ()) if node.scope]
