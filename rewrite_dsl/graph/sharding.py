"""A node's sharding specification: how its inputs and outputs, by name, lie on several devices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import NodeProto

from rewrite_dsl.graph.core import Node, Value


def is_sharded(node: Node) -> bool:
    return bool(node.proto.device_configurations)


def disturbed(replacements: Mapping[Value, Value], matched: Iterable[Node] = ()) -> Node | None:
    """A sharded node that an edit would take away, or leave with one name for two operands."""
    for node in (*matched, *[old.producer for old in replacements]):
        if node and node.proto.device_configurations:
            return node
    for old, new in replacements.items():
        if not new.readers:
            continue
        # The shorter list is walked, as a common constant may have thousands of readers.
        few, many = sorted((old.readers, new.readers), key=len)
        for node in few:
            if node in many and is_sharded(node):
                return node
    return None


def named_tensors(node: NodeProto) -> set[str]:
    return {spec.tensor_name for each in node.device_configurations for spec in each.sharding_spec}


def follow(node: NodeProto, names: Mapping[str, str]) -> None:
    """Rename tensors in the node's specification. One that is renamed to "" leaves it."""
    for configuration in node.device_configurations:
        specs = configuration.sharding_spec
        for index in reversed(range(len(specs))):
            name = names.get(specs[index].tensor_name)
            if name:
                specs[index].tensor_name = name
            elif name is not None:
                del specs[index]
