"""A site with the nodes around it, as a model of its own.

A node's speed depends on its neighbours: a runtime may fuse it with them, or keep a layout of its
own from one to the next. So a window reaches to the nearest product behind it, and before
each of its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from onnx import ModelProto, ValueInfoProto, helper

from rewrite_dsl.comparison.runner import Feed
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.targets.work import is_product

_REACH = 16  # nodes, on each side


class Window:
    def __init__(self, graph: Graph, site: Sequence[Node]) -> None:
        self._graph = graph
        near = {*site, *_until_product(site, _after)}
        for source in {n for node in site for n in _before(node) if not n.subgraphs} - {*site}:
            near.update([source] if is_product(source) else _until_product([source], _before))
        # As a DequantizeLinear does, such a node gives a weight.
        near |= {n for node in near for n in node.producers() if _reads_only_constants(n)}
        self.nodes = sorted(near, key=lambda node: node.place)
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs if value)
        self._outer = [value for value in read if value.producer not in near]
        self.inputs = [value for value in self._outer if not value.is_constant]
        made = (value for node in self.nodes for value in node.outputs if value)
        self._outputs = [v for v in made if v.exports or not v.readers.keys() <= near]

    def is_timeable(self) -> bool:
        is_plain = all(v.dtype and not v.held for v in self.inputs)
        return bool(is_plain and self.inputs and not any(node.subgraphs for node in self.nodes))

    def cut_out(self, runs: Sequence[Mapping[str, Any]]) -> tuple[StoredModel, list[Feed]]:
        """With a feed for each of the `runs`, which hold the values of the window's inputs."""
        stored, whole = self._graph.stored, self._graph.stored.proto
        feeds = [{value.name: run[value.name] for value in self.inputs} for run in runs]
        constants = [value for value in self._outer if value.is_constant]
        graph = helper.make_graph(
            [n.proto for n in (*filter(None, (v.producer for v in constants)), *self.nodes)],
            "window",
            [_declared(value, [feed[value.name].shape for feed in feeds]) for value in self.inputs],
            [ValueInfoProto(name=value.name) for value in self._outputs],
            [value.tensor for value in constants if value.tensor and not value.producer],
        )
        model = ModelProto(
            ir_version=max(whole.ir_version, 4),  # before that, each initializer is an input
            opset_import=whole.opset_import,
            functions=whole.functions,
            graph=graph,
        )
        return stored.with_skeleton(model), feeds


def _declared(value: Value, shapes: Sequence[tuple[int, ...]]) -> ValueInfoProto:
    """A free size stays free, as it decides how a rule is written. Equal ones share a name."""
    known = value.shape or [None] * len(shapes[0])
    sizes = [
        size if isinstance(size, int) else "n" + "_".join(map(str, seen))
        for size, seen in zip(known, zip(*shapes, strict=False), strict=False)
    ]
    return helper.make_tensor_value_info(value.name, value.dtype, sizes)


def _until_product(site: Sequence[Node], step: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nearest first."""
    found = list(site)
    for node in found:
        for other in step(node):
            if other not in found and other.scope is node.scope and not other.subgraphs:
                found.append(other)
                if is_product(other) or len(found) == len(site) + _REACH:
                    return found
    return found


def _before(node: Node) -> list[Node]:
    return [v.producer for v in node.inputs if v and v.producer and _is_data(v)]


def _after(node: Node) -> list[Node]:
    readers = (reader for value in node.outputs if value for reader in value.readers)
    return sorted((n for n in readers if n.op not in traits.READS_SHAPE), key=lambda n: n.order)


def _is_data(value: Value) -> bool:
    """As opposed to a weight, or to sizes and indices."""
    return not value.is_constant and value.dtype != dtypes.INT64


def _reads_only_constants(node: Node) -> bool:
    return any(node.inputs) and all(value.is_constant for value in node.inputs if value)
