"""Keeps a Transpose from coming before a product with a vector.

With its default options onnxruntime makes one FusedMatMul of the two, which gives wrong numbers.
It first moves Transposes past the nodes in between, where that leaves it fewer of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits

_PRODUCTS = ("MatMul", "com.microsoft.FusedMatMul")
_PASSED = {
    *traits.SAME_SHAPE,
    *traits.BROADCASTS,
    *traits.CASTS,
    *traits.UNORDERED_AXES,
    *"Concat Dropout Expand Identity Pad Slice Split Tile".split(),
}.difference(traits.CANCELLING)
_FARTHEST = 32  # nodes between the two; it keeps the cost of an edit from growing with the graph


class VectorProducts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._has_any: bool | None = None  # few models do, and shapes are inferred late

    def notice(self, nodes: Iterable[Node]) -> None:
        if any(map(_is_by_vector, nodes)):
            self._has_any = True

    def are_exposed_by(self, edit: Edit) -> bool:
        """Whether the edit writes such a pair, or a part of one."""
        if self._has_any is None:
            self._has_any = any(_is_by_vector(n) for s in self._graph.scopes() for n in s.nodes)
        changes = edit.replacements
        products = [node for node in new_nodes(changes.values()) if _is_by_vector(node)]
        if self._has_any:
            changed = [old for old, new in changes.items() if _is_transposed(new, {}, {})]
            products += _products_after(changed)
        return any(_is_transposed(node.inputs[0], changes, {}) for node in products)


def _is_by_vector(node: Node) -> bool:
    vector = node.inputs[1] if node.op in _PRODUCTS and len(node.inputs) == 2 else None
    return bool(vector and len(vector.shape or ()) == 1 and vector.dtype in dtypes.FLOATING)


def _is_flat(value: Value) -> bool:
    return value.shape is not None and len(value.shape) < 2


def _products_after(values: list[Value]) -> Iterator[Node]:
    seen = set(values)
    for _ in range(_FARTHEST):
        readers = [(value, node) for value in values for node in value.readers]
        yield from (n for value, n in readers if _is_by_vector(n) and n.inputs[0] is value)
        passed = (node for _, node in readers if node.op in _PASSED or node.op == "Transpose")
        values = list({v: None for node in passed for v in node.outputs if v and v not in seen})
        seen.update(values)


def _is_transposed(
    value: Value | None, changes: Mapping[Value, Value], known: dict[Node, bool], depth: int = 0
) -> bool:
    """Whether onnxruntime may have a Transpose give this value, once the changes are made."""
    value = value and changes.get(value, value)
    node = value and value.producer
    if node is None or node.op not in _PASSED or depth > _FARTHEST:
        return node is not None and node.op == "Transpose"
    if node not in known:
        # Constants, numbers and vectors are turned at no cost.
        data = [v for v in node.inputs if v and not v.is_constant and not _is_flat(v)]
        transposed = sum(_is_transposed(v, changes, known, depth + 1) for v in data)
        known[node] = 2 * transposed > len(data)
    return known[node]
