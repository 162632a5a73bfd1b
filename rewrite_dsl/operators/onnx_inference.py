"""Asking ONNX what one node gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx import NodeProto, TensorProto, TypeProto, checker, helper, shape_inference

from rewrite_dsl.operators.schemas import onnx_schema

_REJECTIONS = (
    shape_inference.InferenceError,
    checker.ValidationError,
    RuntimeError,
    ValueError,
    IndexError,
)


class RejectedError(Exception):
    """ONNX holds the node to be invalid. The text is its reason."""


class TensorInfo(NamedTuple):
    """A size is a number, a name, or None. A dtype of 0, and a shape of None, mean unknown."""

    dtype: int = 0
    shape: Sequence[int | str | None] | None = None
    contents: TensorProto | None = None


def infer_node(
    node: NodeProto, opset: int, inputs: Sequence[TensorInfo | None]
) -> list[TensorInfo]:
    """One for each output. `opset` is of the node's domain. If ONNX lacks it, nothing is known."""
    schema = onnx_schema(node.op_type, opset, node.domain)
    if schema is None:
        return [TensorInfo()] * len(node.output)
    given = {name: info for name, info in zip(node.input, inputs, strict=True) if info}
    types = {name: helper.make_tensor_type_proto(t.dtype, t.shape) for name, t in given.items()}
    contents = {name: t.contents for name, t in given.items() if t.contents is not None}
    imports = [helper.make_opsetid(node.domain, opset)]
    try:
        found = shape_inference.infer_node_outputs(schema, node, types, contents, None, imports)
    except _REJECTIONS as error:
        raise RejectedError(" ".join(str(error).split())) from None
    return [_info(found[name]) if name in found else TensorInfo() for name in node.output]


def _info(found: TypeProto) -> TensorInfo:
    tensor = found.tensor_type
    sizes = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    return TensorInfo(tensor.elem_type, sizes if tensor.HasField("shape") else None)
