"""Finding constants and nodes that the graph already has."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np
from onnx import numpy_helper

from rewrite_dsl import folding
from rewrite_dsl.analysis.facts import INFERENCES
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit, can_forward, closes_cycle
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.schemas import schema_at

_KEY_BYTES = 256  # of a constant, by which it is told from most others without being read
_STEPS_TO_DEQUANTIZE = 3  # of reshaping and casting, which folding will take away


class Duplicates:
    def __init__(self, graph: Graph, *, keeps_quantizers: bool) -> None:
        self._graph, self._keeps_quantizers = graph, keeps_quantizers
        self._nodes: dict[Hashable, Node] = {}
        self._contents: dict[Hashable, Value] = {}
        self._constants: dict[Hashable, Value] = {}
        self._common_heads: set[Hashable] = set()

    def merge(self, node: Node, scope: Scope) -> Edit | None:
        if sharding.is_sharded(node):
            return None
        value = node.outputs[0] if node.outputs else None
        if value and value.is_constant:
            return self.merge_constant(value)
        return (value and self._merge_contents(value)) or self._merge_nodes(node, scope)

    def merge_constant(self, value: Value) -> Edit | None:
        if not (value.is_constant and value.is_used and value.dtype in dtypes.READABLE):
            return None
        is_weight = any(size != 1 for size in value.shape or ())
        if self._keeps_quantizers and is_weight and _is_dequantized(value):
            return None
        key = self._key(value)
        twin = self._constants.setdefault(key, value)
        if twin is value or (value.exports and twin.exports):
            return None
        if value.exports or not twin.is_used:  # an output keeps its name, so it is the one to stay
            self._constants[key] = value
            return _unless_sharded({twin: value}) if twin.is_used else None
        return _unless_sharded({value: twin})

    def _key(self, value: Value) -> Hashable:
        """Equal only for equal constants. One is read whole only if another begins like it."""
        if value.array is None and value.tensor is not None:
            head = self._graph.stored.peek(value.tensor, _KEY_BYTES)
        else:
            bits = dtypes.bits(value.dtype)
            start = self._graph.read(value).flat[: 8 * _KEY_BYTES // bits]
            head = numpy_helper.from_array(start).raw_data if bits < 8 else start.tobytes()
        key = value.scope, value.dtype, value.shape, head
        if len(head) < _KEY_BYTES:
            return key
        if key not in self._common_heads:
            first = self._constants.get(key, value)
            if first is value or not first.is_used:
                return key
            self._common_heads.add(key)
            self._constants[key, self._digest(first)] = self._constants.pop(key)
        return key, self._digest(value)

    def _digest(self, value: Value) -> bytes:
        return hashlib.sha256(np.ravel(self._graph.read(value)).view(np.uint8).data).digest()

    def _merge_contents(self, value: Value) -> Edit | None:
        """Shape arithmetic that comes to the same sizes, however it is spelled."""
        if value.elements is None or None in value.elements or value.doubtful or not value.is_used:
            return None
        key = value.scope, value.dtype, value.shape, value.elements
        twin = self._contents.setdefault(key, value)
        if twin is value or not (twin.is_used and twin.producer and value.producer):
            self._contents[key] = value
            return None
        is_better = _expense(value.producer) < _expense(twin.producer)
        kept, dropped = (value, twin) if is_better else (twin, value)
        for old, new in ((dropped, kept), (kept, dropped)):
            edit = Edit({old: new})
            if can_forward(old, new) and not closes_cycle(edit):
                self._contents[key] = new
                return _unless_sharded(edit.replacements)
        return None

    def _merge_nodes(self, node: Node, scope: Scope) -> Edit | None:
        is_known = node.op in INFERENCES or ("." not in node.op and schema_at(node.op, scope.opset))
        if not is_known or node.subgraphs or not node.inputs or folding.is_random(node):
            return None
        if self._keeps_quantizers and (node.op in traits.QUANTIZES or _follows_quantizing(node)):
            return None
        key = _identity(node)
        twin = self._nodes.setdefault(key, node)
        if twin is node or twin.scope is None or _identity(twin) != key:
            self._nodes[key] = node
            return None
        for old, new in ((node, twin), (twin, node)):
            pairs = zip(old.outputs, new.outputs, strict=True)
            replacements = {a: b for a, b in pairs if a and b and a.is_used}
            if all(can_forward(*pair) for pair in replacements.items()):
                self._nodes[key] = new
                return _unless_sharded(replacements)
        return None


def _unless_sharded(replacements: dict[Value, Value]) -> Edit | None:
    return None if sharding.disturbed(replacements) else Edit(replacements)


def _is_dequantized(value: Value, steps: int = _STEPS_TO_DEQUANTIZE) -> bool:
    for reader in value.readers:
        if reader.op in traits.QUANTIZES:
            return True
        moves = steps and (reader.op in traits.MOVES_DATA or reader.op == "Cast")
        results = reader.outputs if moves and reader.inputs[0] is value else ()
        if any(result and _is_dequantized(result, steps - 1) for result in results):
            return True
    return False


def _follows_quantizing(node: Node) -> bool:
    for value in node.inputs:
        if value and value.producer and value.producer.op in traits.QUANTIZES:
            return node.op != "Shape"
    return False


def _expense(node: Node) -> tuple[bool, bool, int]:
    """Sizes are cheapest when they are read straight from a shape, and early.

    A sum of two, such as the length of a cache, stays one. Read from a shape it is only a name to
    onnxruntime's `quant_pre_process`, which then cannot subtract from it, and gives up.
    """
    is_sum = node.op == "Add" and not any(value and value.is_constant for value in node.inputs)
    return not is_sum, node.op != "Shape", node.order


def _identity(node: Node) -> Hashable:
    commutes = node.op in traits.COMMUTATIVE and len(node.inputs) == 2
    inputs: Any = frozenset(node.inputs) if commutes else tuple(node.inputs)
    return node.scope, node.op, inputs, node.attribute_bytes, tuple(map(bool, node.outputs))
