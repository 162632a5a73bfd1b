"""A read-only view of where values come from and go to, across subgraphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from onnx import GraphProto, NodeProto, TensorProto

from rewrite_dsl.graph.bodies import all_nodes, with_subgraphs
from rewrite_dsl.operators import traits


def reads(node: NodeProto) -> list[str]:
    """The node's inputs and whatever its subgraphs read."""
    return [name for inner in all_nodes([node]) for name in inner.input if name]


def integer_attribute(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


class Flow:
    """Scopes are flattened: the answers guide guesses, and every guess is tried by running it."""

    def __init__(self, graph: GraphProto) -> None:
        self.nodes = list(all_nodes(graph.node))
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self.constants: dict[str, TensorProto] = {}
        self._shapes: dict[str, list[int]] = {}
        for scope in with_subgraphs(graph):
            self.constants |= {tensor.name: tensor for tensor in scope.initializer}
            for value in (*scope.input, *scope.value_info):
                self._shapes[value.name] = [d.dim_value for d in value.type.tensor_type.shape.dim]
        for node in self.nodes:
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self.constants[node.output[0]] = node.attribute[0].t

    def source(self, name: str) -> str:
        """The value that this one is a copy of, in whatever element type."""
        for _ in range(8):
            node = self.producers.get(name)
            if not node or node.op_type not in ("Cast", "DequantizeLinear", "Identity"):
                break
            name = node.input[0]
        return name

    def shape(self, name: str) -> list[int]:
        """The stored shape, with 0 for each size that is not fixed."""
        tensor = self.constants.get(self.source(name))
        return list(tensor.dims) if tensor is not None else self._shapes.get(name, [])

    def is_shape(self, name: str) -> bool:
        return name in self.producers and self.producers[name].op_type in traits.READS_SHAPE

    def ancestors(
        self, names: Iterable[str], stop: Callable[[str], bool] = lambda _: False
    ) -> list[str]:
        """These values and all that they depend on, as far back as those where `stop` holds."""
        found = list(dict.fromkeys(names))
        seen = set(found)
        for name in found:
            if name in self.producers and not stop(name):
                fresh = [n for n in dict.fromkeys(reads(self.producers[name])) if n not in seen]
                seen.update(fresh)
                found += fresh
        return found
