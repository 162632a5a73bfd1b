"""Making int8 activations unsigned, where onnxruntime would fail on them from opset 21.

Its optimiser copies a quantized pair past the Reshape, or the like, that follows it. From opset
21 the copy states int8 in `output_dtype`. A later pass makes the copy's zero point unsigned and
leaves that attribute, so the model does not load. Adding 128 to the integers and to their zero
point changes no result, and is what that later pass does anyway.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.opsets.node_conversion import NodeConversion
from rewrite_dsl.opsets.views import BodyView, ModelView
from rewrite_dsl.traversal import post_order

SINCE = 21
OPERATORS = ("QuantizeLinear", "DequantizeLinear")

COPIED_PAST = frozenset(("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))
# The optimiser, or a rule, may turn these into one of those, or put one before them.
_RESHAPED = frozenset(("DepthToSpace", "Einsum", "Flatten", "Gather", "MatMul", "SpaceToDepth"))
# Any other node may turn out to do nothing, and its removal brings up what follows.
LASTING = frozenset(
    {*OPERATORS, "Conv", "ConvTranspose", "Gemm", "Gelu", "Relu", "Sigmoid", "Softmax", "Tanh"}
)


def is_copied_wrongly(dequantize: Node, opset: int) -> bool:
    """Whether the optimiser breaks this DequantizeLinear if one of `COPIED_PAST` reads it."""
    data, scale, zero = (*dequantize.inputs, None, None, None)[:3]
    if scale and dequantize.attributes.get("output_dtype", 0) not in (0, scale.dtype):
        return True  # the copy loses that attribute
    if data is None or data.dtype != TensorProto.INT8:
        # The copy starts with a QuantizeLinear, which has no int32.
        return bool(data and data.dtype == TensorProto.INT32)
    # Without a zero point, that QuantizeLinear has no sign.
    return not data.is_constant and (opset >= SINCE or zero is None)


class Signs:
    """If one pair has to change then all do, since a fused kernel wants one type on both sides."""

    def __init__(self, view: ModelView, scopes: list[BodyView]) -> None:
        exposed = _exposed_values(view)
        self._exposed: set[Value | None] = set()
        self._pairs: set[Value | None] = set()
        for scope in scopes:
            for node in scope.nodes:
                if _is_signed(node, scope, "DequantizeLinear") and node.outputs[0] in exposed:
                    self._exposed.add(node.outputs[0])
                elif _is_signed(node, scope, "QuantizeLinear") and _is_paired(node.outputs[0]):
                    self._pairs.add(node.outputs[0])

    def __bool__(self) -> bool:
        return bool(self._exposed)

    def make_unsigned(self, edit: NodeConversion) -> None:
        data, result = map(edit.scope.value, (edit.input(0), edit.node.output[0]))
        if result in self._pairs:
            edit.set_input(2, _shifted(edit, 2))
            for info in edit.into.body.value_info:
                if info.name == result.name:
                    info.type.tensor_type.elem_type = TensorProto.UINT8
        elif data in self._pairs:
            edit.set_input(2, _shifted(edit, 2))
        elif result in self._exposed:
            edit.set_input(0, _shifted(edit, 0))
            edit.set_input(2, _shifted(edit, 2))


def _is_signed(node: Node, scope: BodyView, op: str) -> bool:
    """Whether it is `op` on int8 activations, with a single zero point."""
    if not (node.op == op and node.outputs and _has_zero_point(node)):
        return False
    data, scale, zero_point = node.proto.input
    return (
        scope.element_type(zero_point) == TensorProto.INT8
        and all(size in (1, None) for size in scope.shape(scale) or ())
        and not _is_weight(scope.value(data))
    )


def _is_weight(value: Value) -> bool:
    """The optimiser folds a QuantizeLinear of constants, and copies no pair from a constant."""
    node = value.producer
    sources = node.inputs if node and node.op == "QuantizeLinear" else [value]
    # One whose file was not loaded is a constant to the optimiser too.
    return all(v.is_constant or (v.tensor is not None and not v.is_input) for v in sources if v)


def _is_paired(value: Value | None) -> bool:
    """Whether only DequantizeLinear nodes see the integers."""
    return (
        value is not None
        and not value.exports
        and all(
            node.op == "DequantizeLinear" and _has_zero_point(node) and value not in node.inputs[1:]
            for node in value.readers
        )
    )


def _exposed_values(view: ModelView) -> set[Value]:
    """Those from which a pair may be copied past a node, for want of one of that node's own."""
    ends: list[Value | None] = []
    sources: dict[Value | None, list[Value | None]] = {}
    for scope in view.scopes:
        if scope is not view.graph.main:  # What follows is out of sight.
            ends += scope.outputs
        for node in scope.nodes:
            op = node.proto.op_type
            if view.graph.function_of(node):
                ends += node.inputs
            elif op in LASTING or _is_quantized(node):
                continue
            elif op in COPIED_PAST or op in _RESHAPED:
                ends += node.inputs
            else:
                sources |= dict.fromkeys(filter(None, node.outputs), node.inputs)
    return set(filter(None, post_order(ends, lambda value: sources.get(value, ()))))


def _is_quantized(node: Node) -> bool:
    """Whether all that the node gives is quantized at once."""
    return all(
        not value.exports and all(reader.op == "QuantizeLinear" for reader in value.readers)
        for value in node.outputs
        if value
    )


def _has_zero_point(node: Node) -> bool:
    return len(node.inputs) == 3 and bool(node.inputs[2])


def _shifted(edit: NodeConversion, index: int) -> str:
    """An int8 input plus 128, as uint8."""
    name = edit.input(index)
    if (value := edit.scope.constant(name)) is not None:
        return edit.constant("zero_point", value.astype(np.int32) + 128, np.uint8)
    wide = edit.prepend("Cast", name, to=TensorProto.INT32)
    moved = edit.prepend("Add", wide, edit.constant("offset", 128, np.int32))
    return edit.prepend("Cast", moved, to=TensorProto.UINT8)
