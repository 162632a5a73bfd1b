"""A number that is the same whenever the graph is, kept up to date edit by edit."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.engine.worklist import Queue
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.graph.index import Graph

_SMALL = 1024  # bytes of a constant that is read although no edit has just computed it


class Fingerprint:
    """The sum of the nodes' marks. A node's mark goes by what it does and by its inputs' marks.

    A value that is computed in a way not seen before keeps the mark that it had. So an edit seldom
    changes more than its own nodes, and yet a graph that comes back has the marks that it had.
    """

    def __init__(self, graph: Graph) -> None:
        self.total = 0
        self._random = Random(0)
        self._nodes: dict[Node, int] = {}
        self._values: dict[Value, Hashable] = {}
        self._seen: dict[Hashable, tuple[int, list[Hashable]]] = {}  # with the outputs' marks
        scopes = list(graph.scopes())
        for value in (value for scope in scopes for value in scope.constants):
            if value.array is not None and value.array.nbytes <= _SMALL:
                self._values[value] = _contents(value.array)
        self._refresh(node for scope in scopes for node in scope.nodes)

    def mark_of(self, node: Node) -> int | None:
        return self._nodes.get(node)

    def follow(self, change: Change) -> None:
        for node in change.removed:
            self.total -= self._nodes.pop(node, 0)
        touched = [*change.added, *change.rewired]
        for value in change.constants:
            if value.array is not None:
                self._values[value] = _contents(value.array)
                touched += value.readers
        self._refresh(touched)

    def _refresh(self, nodes: Iterable[Node]) -> None:
        waiting = Queue(backwards=False)
        for node in nodes:
            if node.scope:
                waiting.add(node)
        while waiting:
            node = waiting.pop()
            key = self._key(node)
            if key not in self._seen:
                self._seen[key] = self._random.getrandbits(128), self._marks(node.outputs)
            mark, outputs = self._seen[key]
            self.total += mark - self._nodes.get(node, 0)
            self._nodes[node] = mark
            for value, new in zip(node.outputs, outputs, strict=True):
                if value and self._values.get(value, value) != new:
                    self._values[value] = new
                    for reader in value.readers:
                        waiting.add(reader)

    def _marks(self, values: list[Value | None]) -> list[Hashable]:
        return [value and self._values.get(value, value) for value in values]

    def _key(self, node: Node) -> Hashable:
        if node.subgraphs or node.op == "Constant":  # large, and no edit makes them
            return node
        # Rules can read and write metadata, so it is a part of what the graph is.
        details = [*node.proto.attribute, *node.proto.metadata_props]
        written = tuple(sorted([part.SerializeToString() for part in details]))
        outputs = tuple(map(bool, node.outputs))
        return node.scope, node.op, written, tuple(self._marks(node.inputs)), outputs


def _contents(array: NDArray[Any]) -> Hashable:
    if array.dtype == object:
        return array.shape, tuple(array.flat)
    return array.dtype, array.shape, hashlib.sha256(np.ravel(array).view(np.uint8).data).digest()
