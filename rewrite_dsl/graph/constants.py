"""Constants as nodes, for functions and for IR version 3, where initializers will not do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, helper

from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators.attributes import decode_attribute

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_LARGEST_EXACT = 2**53
_ATTRIBUTE_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_string": object,
    "value_strings": object,
}


def constant_value(node: NodeProto) -> TensorProto | NDArray[Any] | None:
    """What a Constant node holds, unless that is sparse or comes from a function's caller."""
    for attribute in node.attribute:
        content = decode_attribute(attribute)
        if isinstance(content, TensorProto):
            return content
        dtype = _ATTRIBUTE_TYPES.get(attribute.name)
        if dtype and isinstance(content, str | list if dtype is object else int | float | list):
            return np.array(content, dtype)
    return None


def constant_node(tensor: TensorProto) -> NodeProto:
    node = NodeProto(op_type="Constant", output=[tensor.name])
    node.attribute.add(name="value", type=AttributeProto.TENSOR).t.CopyFrom(tensor)
    return node


def fits_a_node(tensor: TensorProto, opset: int) -> bool:
    """Before opset 9 a Constant node holds floating types only."""
    return opset >= 9 or tensor.data_type in _FLOATS


def constant_nodes(
    tensor: TensorProto, opset: int, model: StoredModel, fresh: Callable[[str], str]
) -> list[NodeProto] | None:
    """Valid nodes that give `tensor` under its name, if there are any."""
    if fits_a_node(tensor, opset):
        return [constant_node(tensor)]
    array = model.read(tensor)
    if not _is_exact_as_double(array):
        return None
    wide = model.hold(array.astype(np.float64), fresh(f"{tensor.name}/double"))
    cast = helper.make_node("Cast", [wide.name], [tensor.name], to=tensor.data_type)
    return [constant_node(wide), cast]


def _is_exact_as_double(array: NDArray[Any]) -> bool:
    if array.dtype.kind not in "biu":
        return False
    return max(-int(array.min(initial=0)), int(array.max(initial=0))) <= _LARGEST_EXACT
