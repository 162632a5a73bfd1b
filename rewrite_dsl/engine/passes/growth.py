"""How much folding may add to a model."""

from __future__ import annotations

from collections.abc import Iterable

from rewrite_dsl.folding import size_in_bytes
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph

_SHARE = 0.05  # of the bytes of the model's constants, but at least
_LEAST = 64 << 10
_ONE_FOLD = 256 << 10
_NODE = 256  # about what a node takes in the file, so a fold that adds no more is free


class Growth:
    def __init__(self, graph: Graph, most: int | None) -> None:
        self._graph = graph
        self.is_capped = most is not None
        self._left = most
        self._one_fold = _ONE_FOLD if most is None else most

    def excess(self, nodes: Iterable[Node], results: Iterable[Value | None]) -> int:
        """The bytes that the model gains if constants like `results` replace the nodes."""
        nodes = set(nodes)
        inputs = {value for node in nodes for value in node.inputs if value and value.is_constant}
        going = (v for v in inputs if not v.exports and v.readers.keys() <= nodes)
        return _bytes(results) - _bytes(going)

    def spend(self, excess: int) -> None:
        if excess > _NODE and self._left is not None:
            self._left -= excess

    def has_room(self, excess: int) -> bool:
        if excess <= _NODE:
            return True
        return excess <= min(self.left(), self._one_fold)

    def left(self) -> int:
        if self._left is None:
            scopes = self._graph.scopes()
            outputs = (v for s in scopes for n in s.nodes for v in n.outputs if v and v.is_constant)
            weights = _bytes(outputs) + _bytes(v for scope in scopes for v in scope.constants)
            self._left = max(_LEAST, int(_SHARE * weights))
        return self._left


def _bytes(values: Iterable[Value | None]) -> int:
    return sum(size_in_bytes(value) or 0 for value in values)
