"""The nodes by which ONNX defines an operator, and those that a call of a function stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, helper

from rewrite_dsl.operators.schemas import onnx_schema
from rewrite_dsl.operators.traits import operator_of


def definition(
    node: NodeProto, opset: int, inputs: Sequence[TypeProto] | None, *, or_later: bool = False
) -> tuple[FunctionProto, int] | None:
    """The function, and the opset that it is written for. Some need the types of the inputs.

    An old version of an operator may have a function only in the terms of a later opset.
    """
    schema: Any = onnx_schema(node.op_type, opset)
    if schema is None:
        return None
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


def instantiate(
    function: FunctionProto, call: NodeProto, dtypes: Sequence[int] = ()
) -> FunctionProto:
    """A copy of the function with this call's attributes, and without its absent inputs.

    `dtypes` are those of the inputs, or 0. A CastLike to one of them becomes a Cast, which is in
    every opset and in more targets.
    """
    known = dict(zip(function.input, dtypes, strict=False))
    given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    absent = {n for i, n in enumerate(function.input) if i >= len(call.input) or not call.input[i]}
    body = FunctionProto()
    body.CopyFrom(function)
    for node in body.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in [a for a in node.attribute if a.ref_attr_name]:
            name, actual = attribute.name, given.get(attribute.ref_attr_name)
            if actual is None:
                node.attribute.remove(attribute)
            else:
                attribute.CopyFrom(actual)
                attribute.name = name
        if operator_of(node) == "CastLike" and node.input and (to := known.get(node.input[-1])):
            node.op_type = "Cast"
            del node.input[1:]
            node.attribute.append(helper.make_attribute("to", to))
    return body
