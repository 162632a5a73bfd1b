"""The graphs and functions of a model's protobuf."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

Body = GraphProto | FunctionProto


def roots(model: ModelProto) -> list[Body]:
    """The bodies that no node holds."""
    training = [g for info in model.training_info for g in (info.initialization, info.algorithm)]
    return [model.graph, *model.functions, *training]


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == attribute.GRAPHS:
            yield from attribute.graphs


def all_bodies(model: ModelProto) -> list[Body]:
    return with_subgraphs(*roots(model))


def with_subgraphs(*outermost: Body) -> list[Body]:
    bodies = list(outermost)
    for body in bodies:  # The list grows as it is walked.
        for node in body.node:
            if node.attribute:
                bodies.extend(subgraphs(node))
    return bodies
