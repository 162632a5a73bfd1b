"""An `extern op` for each operator of a region that no known domain has."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx import AttributeProto

from rewrite_dsl.authoring.draft.region import Region
from rewrite_dsl.authoring.draft.writer import is_name
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.regions import refuse
from rewrite_dsl.language.vocabulary import ATTRIBUTE_TYPES
from rewrite_dsl.operators import dtypes, schemas

_NOTE = """\
# Rules believe a signature, so check each result's type, and give its shape if you know it.
# A result with no element type has that of the first input.
"""


def declarations(region: Region) -> str:
    by_operator: dict[str, list[Node]] = {}
    for node in region.nodes:
        if node.scope and not schemas.schema_at(node.op, node.scope.opset):
            if reason := _objection(node, region):
                refuse(region.analysis.graph, f"{node.label!r} is a {node.op}, {reason}")
            by_operator.setdefault(node.op, []).append(node)
    lines = [_declaration(nodes, region) for nodes in by_operator.values()]
    return _NOTE + "\n".join(lines) + "\n\n" if lines else ""


def _objection(node: Node, region: Region) -> str | None:
    if schemas.versions(node.op) or node.op.rpartition(".")[0] == "com.microsoft":
        return "which rules do not know at this opset"
    if region.analysis.graph.function_of(node):
        return "a function of the model, which only an `op` with the same body matches"
    if not all(map(is_name, [*node.op.split("."), *node.attributes])):
        return "whose name or attributes cannot be written in a rule"
    if any(
        other.op == node.op and len(other.outputs) != len(node.outputs) for other in region.nodes
    ):
        return "which has a different number of outputs elsewhere in the subgraph"
    return None


def _declaration(nodes: list[Node], region: Region) -> str:
    results = [_result(value, region) for value in nodes[0].outputs]
    return f"extern op {nodes[0].op}({', '.join(_parameters(nodes))}) -> {', '.join(results)}"


def _parameters(nodes: list[Node]) -> Iterator[str]:
    kinds = {item.name: item.type for node in nodes for item in node.proto.attribute}
    names = (name for n in itertools.count(1) if (name := f"x{n}") not in kinds)
    for column in itertools.zip_longest(*(node.inputs for node in nodes)):
        yield next(names) + "?" * (None in column)
    for name, kind in kinds.items():
        word = AttributeProto.AttributeType.Name(kind).lower()
        mark = "?" * any(name not in node.attributes for node in nodes)
        yield f"{name}{mark}: attr {word if word in ATTRIBUTE_TYPES else ''}"


def _result(value: Value | None, region: Region) -> str:
    """Only the element type that the file stores. One node's shape says nothing of the next's."""
    graph = region.analysis.graph.stored.proto.graph
    stored = (
        info for info in (*graph.output, *graph.value_info) if value and info.name == value.name
    )
    dtype = next((info.type.tensor_type.elem_type for info in stored), 0)
    return f"{dtypes.NAMES.get(dtype, '')}[...]"
