"""The graphs and functions of a model's protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

Body = GraphProto | FunctionProto
_Body = TypeVar("_Body", bound=Body)


def roots(model: ModelProto) -> list[Body]:
    """The bodies that no node holds."""
    training = [g for info in model.training_info for g in (info.initialization, info.algorithm)]
    return [model.graph, *model.functions, *training]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    graphs: list[GraphProto] = []
    for attribute in node.attribute[:]:
        kind = attribute.type
        if kind == AttributeProto.GRAPHS:
            graphs += attribute.graphs
        elif kind in (AttributeProto.GRAPH, AttributeProto.UNDEFINED) and attribute.HasField("g"):
            graphs.append(attribute.g)
    return graphs


def all_bodies(model: ModelProto) -> list[Body]:
    return with_subgraphs(*roots(model))


def with_subgraphs(*outermost: _Body) -> list[_Body | GraphProto]:
    bodies: list[_Body | GraphProto] = list(outermost)
    for body in bodies:  # The list grows as it is walked.
        for node in body.node:
            if node.attribute:
                bodies.extend(subgraphs(node))
    return bodies


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, each after those of its subgraphs."""
    for node in nodes:
        for body in subgraphs(node):
            yield from all_nodes(body.node)
        yield node
