"""The nodes by which ONNX defines an operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, defs


def definition(
    node: NodeProto, opset: int, inputs: Sequence[TypeProto] | None, *, or_later: bool = False
) -> tuple[FunctionProto, int] | None:
    """The function, and the opset that it is written for. Some need the types of the inputs.

    An old version of an operator may have a function only in the terms of a later opset.
    """
    if not defs.has(node.op_type, opset):
        return None
    schema: Any = defs.get_schema(node.op_type, opset)
    plain = schema.function_opset_versions
    versions = [*plain, *schema.context_dependent_function_opset_versions]
    later = min(versions, default=None) if or_later else None
    version = max((v for v in versions if v <= opset), default=later)
    if version is None:
        return None
    if version in plain:
        data = schema.get_function_with_opset_version(version)
    elif inputs is None or any(a.ref_attr_name for a in node.attribute):
        return None
    else:
        types = [declared.SerializeToString() for declared in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        data = build(version, node.SerializeToString(), types)
    function = FunctionProto.FromString(data)
    given = {attribute.name for attribute in function.attribute_proto}
    defaults = (a.default_value for name, a in schema.attributes.items() if name not in given)
    function.attribute_proto.extend(default for default in defaults if default.type)
    return (function, version) if function.node else None
