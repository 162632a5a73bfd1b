"""The nodes by which ONNX defines an operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, defs


def definition(
    node: NodeProto, opset: int, inputs: Sequence[TypeProto] | None
) -> tuple[FunctionProto, int] | None:
    """The function, and the opset that it is written for. Some need the types of the inputs."""
    if not defs.has(node.op_type, opset):
        return None
    schema: Any = defs.get_schema(node.op_type, opset)
    if versions := [v for v in schema.function_opset_versions if v <= opset]:
        data = schema.get_function_with_opset_version(max(versions))
    else:
        versions = [v for v in schema.context_dependent_function_opset_versions if v <= opset]
        if not versions or inputs is None or any(a.ref_attr_name for a in node.attribute):
            return None
        types = [declared.SerializeToString() for declared in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        data = build(max(versions), node.SerializeToString(), types)
    function = FunctionProto.FromString(data)
    given = {attribute.name for attribute in function.attribute_proto}
    defaults = (a.default_value for name, a in schema.attributes.items() if name not in given)
    function.attribute_proto.extend(default for default in defaults if default.type)
    return (function, max(versions)) if function.node else None
