"""The ways to take a value of the graph apart into the terms of one sum or product."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.arithmetic import SIGNS

Leaf = tuple[int, Value]  # with -1 it is subtracted, or is a divisor
Grouping = tuple[list[Node], list[Leaf]]  # the nodes that are taken apart, and what they read

_EXTRA_NODES = 8  # how many more numbers than the pattern a graph may spell
_NUMBERS_DEPTH = 3  # of nodes that only combine numbers


def is_scalar(value: Value) -> bool:
    shape = value.shape
    return value.is_constant and shape is not None and shape.count(1) == len(shape)


class Groupings:
    """The sums, or the products, of a graph as it stands. `seen` gets the values looked at."""

    def __init__(self, operator: str, seen: list[Value]) -> None:
        self._signs, self._seen = SIGNS[operator], seen
        self._parts: dict[Leaf, tuple[list[Leaf], int] | None] = {}
        self._leaves: dict[tuple[Value, int, int], list[Leaf]] = {}

    def of(
        self, root: Value, tensors: int, terms: int, step: Callable[[], None]
    ) -> Iterator[Grouping]:
        """Each with at most so many tensors, and numbers. The likelier ones come first."""
        start: tuple[list[Node], list[Leaf], list[Leaf], int] = [], [], [(1, root)], 0
        scope = root.producer and root.producer.scope
        stack = [start]  # each with the leaves that are undecided, and the tensors in them all
        while stack:
            step()
            nodes, leaves, waiting, count = stack.pop()
            if not waiting:
                yield nodes, leaves
                continue
            leaf, rest = waiting[0], waiting[1:]
            value = leaf[1]
            others = count - self._has_tensor(value) if nodes else 0
            options = [(nodes, [*leaves, leaf], rest, others + (not is_scalar(value)))]
            options *= bool(nodes)
            found = self._opened(leaf) if len(nodes) < terms + _EXTRA_NODES else None
            if found and value.producer and value.producer.scope is scope:
                opened = [*nodes, value.producer], leaves, found[0] + rest, others + found[1]
                # A value that others read is more likely a term than a part of this.
                options.insert(0 if len(value.readers) + value.exports > 1 else 1, opened)
            stack += [option for option in options if option[3] <= tensors]

    def leaves(self, root: Value, tensors: int, terms: int) -> list[Leaf]:
        """All that any of those groupings can have as a term, without going through them.

        If the sum or product may hold a leaf twice, all are listed twice.
        """
        key = root, tensors, terms
        if key not in self._leaves:
            level = {((1, root), tensors): None}  # each with the tensors that it may hold
            found: dict[Leaf, None] = {}
            has_repeats = False
            for _ in range(terms + _EXTRA_NODES):
                below: dict[tuple[Leaf, int], None] = {}
                for leaf, room in level:
                    parts, count = self._opened(leaf) or ((), 0)
                    for part in parts if count <= room else ():
                        has_repeats |= part in found
                        found[part] = None
                        if (node := part[1].producer) and node.op in self._signs:
                            below[part, room - count + self._has_tensor(part[1])] = None
                if not (level := below):
                    break
            self._leaves[key] = list(found) * (1 + has_repeats)
        return self._leaves[key]

    def _opened(self, leaf: Leaf) -> tuple[list[Leaf], int] | None:
        """The operands of its node, and how many of them hold a tensor."""
        if leaf not in self._parts:
            sign, value = leaf
            parts = [(sign * own, part) for own, part in self._operands(value)]
            count = sum([self._has_tensor(part) for _, part in parts])
            self._parts[leaf] = (parts, count) if parts else None
        return self._parts[leaf]

    def _operands(self, value: Value) -> list[Leaf]:
        self._seen.append(value)
        node = value.producer
        if node is None or node.op not in self._signs:
            return []
        signs = self._signs[node.op]
        parts = [(sign, part) for sign, part in zip(signs, node.inputs, strict=False) if part]
        return parts if len(parts) == len(node.inputs) == len(signs) else []

    def _has_tensor(self, value: Value, depth: int = _NUMBERS_DEPTH) -> bool:
        node = value.producer
        if node is None or node.op not in self._signs:
            self._seen.append(value)
            return not is_scalar(value)
        parts = self._operands(value) if depth else ()
        for _, part in parts:
            if self._has_tensor(part, depth - 1):
                return True
        return not parts and not is_scalar(value)
