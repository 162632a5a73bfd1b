"""Inference for operators that have none of our own: ONNX's, and the bodies of functions."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx.defs
import onnx.shape_inference
from onnx import FunctionProto, NodeProto, TypeProto, helper, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import MOST_ELEMENTS, Facts
from rewrite_dsl.analysis.operands import shape_of
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits

# onnxruntime's own operators in the standard domain, with the shape of their first input and the
# type of their scale.
_UNLISTED = ("LayerNormalization", "SimplifiedLayerNormalization")
_ANY_SHAPE = traits.SAME_SHAPE | {"Identity"}
_REJECTIONS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
)


def infer_with_onnx(node: Node, opset: int, graph: Graph) -> list[Facts]:
    if node.op in _UNLISTED and len(node.inputs) > 1 and node.inputs[0] and node.inputs[1]:
        return [Facts(node.inputs[1].dtype, node.inputs[0].shape)]
    try:
        facts = _ask_onnx(node, opset, graph)
    except _REJECTIONS:
        return []
    return _sized_by_constants(node, facts, graph) if node.op in traits.SIZED_BY_DATA else facts


def _sized_by_constants(node: Node, facts: list[Facts], graph: Graph) -> list[Facts]:
    """How many elements are selected is known where a constant selects them."""
    selector = node.inputs[-1]
    if not (facts and selector and selector.is_constant and selector.dtype in dtypes.READABLE):
        return facts
    array, axis, shape = graph.read(selector), node.attributes.get("axis"), facts[0].shape
    if node.op == "NonZero" and array.ndim:  # runtimes disagree on a scalar
        return [facts[0]._replace(shape=(array.ndim, int(np.count_nonzero(array))))]
    if node.op == "Compress" and shape is not None:
        data, sizes = shape_of(node.inputs[0]), list(shape)
        # onnxruntime ignores the part of a condition that is longer than the axis.
        if dims.at_most(array.size, dims.product(data) if axis is None else data[axis]):
            sizes[axis or 0] = int(np.count_nonzero(array))
        return [facts[0]._replace(shape=sizes)]
    if node.op == "Unique" and array.size and np.isfinite(array).all():
        found = np.unique(
            array, return_index=True, return_inverse=True, return_counts=True, axis=axis
        )
        shapes = [found[0].shape, *((part.size,) for part in found[1:])]
        return [old._replace(shape=new) for old, new in zip(facts, shapes, strict=False)]
    return facts


def why_invalid(node: Node, opset: int, graph: Graph) -> str | None:
    """ONNX's own complaint about a new node, if it has one."""
    if len(node.inputs) == 1 and not node.proto.attribute and node.op in _ANY_SHAPE:
        return None
    try:
        _ask_onnx(node, opset, graph)
    except _REJECTIONS as error:
        return " ".join(str(error).split()).rpartition("] ")[2]
    return None


def as_shown(value: Value, graph: Graph) -> Hashable:
    """All that ONNX is told of an input."""
    return value.dtype, value.shape, _is_short_list(value) and graph.read(value).tobytes()


def _is_short_list(value: Value) -> bool:
    shape = value.shape if value.is_constant else None
    return shape is not None and len(shape) <= 1 and sum(shape) <= MOST_ELEMENTS


def _ask_onnx(node: Node, opset: int, graph: Graph) -> list[Facts]:
    if "." in node.op or any(value and not value.dtype for value in node.inputs):
        return []
    if any(attribute.ref_attr_name for attribute in node.proto.attribute):
        return []
    try:
        schema = onnx.defs.get_schema(node.op, opset, "")
    except onnx.defs.SchemaError:
        return []
    proto = NodeProto(op_type=node.op, attribute=node.proto.attribute)
    proto.input[:] = [f"in{i}" if value else "" for i, value in enumerate(node.inputs)]
    proto.output[:] = [f"out{i}" for i in range(len(node.outputs))]
    symbols: dict[Dim, str] = {}
    named = [(name, value) for name, value in zip(proto.input, node.inputs, strict=True) if value]
    types = {name: type_of(value, symbols) for name, value in named}
    data = {
        name: numpy_helper.from_array(graph.read(value), name)
        for name, value in named
        if _is_short_list(value)
    }
    found = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, data, opset_imports=[helper.make_opsetid("", opset)]
    )
    sizes = {name: size for size, name in symbols.items()}
    return [_facts_of(found.get(name), sizes) for name in proto.output]


def type_of(value: Value, symbols: dict[Dim, str]) -> TypeProto:
    shape = value.shape and [
        size if isinstance(size, int) else symbols.setdefault(size, f"s{len(symbols)}")
        for size in value.shape
    ]
    return helper.make_tensor_type_proto(value.dtype, shape)


def _facts_of(found: TypeProto | None, sizes: dict[str, Dim]) -> Facts:
    if found is None or not found.tensor_type.HasField("shape"):
        return Facts(found.tensor_type.elem_type if found else 0)
    shape = [
        size.dim_value if size.HasField("dim_value") else sizes.get(size.dim_param)
        for size in found.tensor_type.shape.dim
    ]
    return Facts(found.tensor_type.elem_type, shape)


def instantiate(function: FunctionProto, call: NodeProto) -> FunctionProto:
    """A copy of the function with this call's attributes, and without its absent inputs."""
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
    return body
