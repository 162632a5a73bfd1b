"""Where a model's values come from. The answers guide guesses, and every guess is tried."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

from onnx import GraphProto, NodeProto

from rewrite_dsl.graph.bodies import all_nodes
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits

_MOST_NUMBERS = 8


class Flow:
    """The main graph with its subgraphs, and the values by name, which is how two models pair."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes = graph.main.all_nodes()
        scopes = [*graph.main.inwards()][::-1]  # an outer value hides an inner one of its name
        self.values = {v.name: v for scope in scopes for v in (*scope.constants, *scope.values())}
        self._shapes = {
            info.name: [size.dim_value for size in info.type.tensor_type.shape.dim]
            for scope in scopes
            if isinstance(scope.proto, GraphProto)
            for info in (*scope.proto.input, *scope.proto.value_info)
        }

    def shape(self, value: Value | None) -> list[int]:
        """The stored shape, with 0 for each size that is not fixed."""
        if value is None:
            return []
        tensor = source(value).tensor
        return self._shapes.get(value.name, []) if tensor is None else list(tensor.dims)

    def numbers(self, value: Value | None) -> list[float]:
        """The elements of a small constant, or of an input's default."""
        value = value and source(value)
        if value and value.array is not None:
            return [x.item() for x in value.array.flat[:_MOST_NUMBERS]]
        if value and (tensor := value.tensor) and tensor.data_type in dtypes.NUMERIC:
            is_small = math.prod(tensor.dims) <= _MOST_NUMBERS
            return [x.item() for x in self._graph.read(value).flat] if is_small else []
        return []

    def scalar(self, value: Value | None) -> float | None:
        numbers = self.numbers(value)
        return float(numbers[0]) if len(numbers) == 1 else None


def reads(node: NodeProto) -> list[str]:
    """The node's inputs and whatever its subgraphs read."""
    return [name for inner in all_nodes([node]) for name in inner.input if name]


def readers(value: Value) -> Iterator[tuple[Node, int]]:
    """Each with the place of the value among its inputs."""
    return ((n, slot) for n in value.readers for slot, v in enumerate(n.inputs) if v is value)


def source(value: Value) -> Value:
    """The value that this one is a copy of, in whatever element type."""
    while (node := value.producer) and node.inputs and (operand := node.inputs[0]):
        if node.proto.op_type not in ("Cast", "DequantizeLinear", "Identity"):
            break
        value = operand
    return value


def is_shape(value: Value) -> bool:
    return value.producer is not None and value.producer.op in traits.READS_SHAPE


def ancestors(
    values: Iterable[Value | None], stop: Callable[[Value], bool] = lambda _: False
) -> list[Value]:
    """These and all that they depend on, the nearest first, as far as those where `stop` holds."""
    found = list(dict.fromkeys(filter(None, values)))
    seen = set(found)
    for value in found:
        if (node := value.producer) and not stop(value):
            inner = [v for scope in node.subgraphs for v in scope.outputs]
            fresh = [v for v in dict.fromkeys((*inner, *node.inputs)) if v and v not in seen]
            seen.update(fresh)
            found += fresh
    return found
