"""Making int8 activations unsigned, where onnxruntime would fail on them from opset 21.

Its optimiser copies a quantized pair past the Reshape, or the like, that follows it. From opset
21 the copy states int8 in `output_dtype`. A later pass makes the copy's zero point unsigned and
leaves that attribute, so the model does not load. Adding 128 to the integers and to their zero
point changes no result, and is what that later pass does anyway.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from onnx import NodeProto, TensorProto

from rewrite_dsl.graph.opsets.node_conversion import NodeConversion
from rewrite_dsl.graph.opsets.views import BodyView, ModelView
from rewrite_dsl.operators.traits import STANDARD_DOMAINS

SINCE = 21
OPERATORS = ("QuantizeLinear", "DequantizeLinear")

COPIED_PAST = frozenset(("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))
# The optimiser, or a rule, may turn these into one of those, or put one before them.
_RESHAPED = frozenset(("DepthToSpace", "Einsum", "Flatten", "Gather", "MatMul", "SpaceToDepth"))
# Any other node may turn out to do nothing, and its removal brings up what follows.
LASTING = frozenset(
    {*OPERATORS, "Conv", "ConvTranspose", "Gemm", "Gelu", "Relu", "Sigmoid", "Softmax", "Tanh"}
)


class Signs:
    """If one pair has to change then all do, since a fused kernel wants one type on both sides."""

    def __init__(self, view: ModelView, scopes: list[BodyView]) -> None:
        exposed = _exposed_values(view)
        self._exposed: set[str] = set()
        self._pairs: set[str] = set()
        for scope in scopes:
            for node in scope.body.node:
                if _is_signed(node, scope, "DequantizeLinear") and node.output[0] in exposed:
                    self._exposed.add(node.output[0])
                elif _is_signed(node, scope, "QuantizeLinear") and _is_paired(node, scope):
                    self._pairs.add(node.output[0])

    def __bool__(self) -> bool:
        return bool(self._exposed)

    def make_unsigned(self, edit: NodeConversion) -> None:
        node = edit.node
        if node.op_type == "QuantizeLinear" and node.output[0] in self._pairs:
            edit.set_input(2, _shifted(edit, 2))
            for value in edit.into.body.value_info:
                if value.name == node.output[0]:
                    value.type.tensor_type.elem_type = TensorProto.UINT8
        elif node.op_type == "DequantizeLinear" and edit.input(0) in self._pairs:
            edit.set_input(2, _shifted(edit, 2))
        elif node.output[0] in self._exposed and _is_signed(node, edit.scope, "DequantizeLinear"):
            edit.set_input(0, _shifted(edit, 0))
            edit.set_input(2, _shifted(edit, 2))


def _is_signed(node: NodeProto, scope: BodyView, op_type: str) -> bool:
    """Whether it is `op_type` on int8 activations, with a single zero point."""
    if not (_is(node, op_type) and node.output and _has_zero_point(node)):
        return False
    data, scale, zero_point = node.input
    return (
        scope.element_type(zero_point) == TensorProto.INT8
        and all(size in (1, None) for size in scope.shape(scale) or ())
        and not _is_weight(data, scope)
    )


def _is_weight(name: str, scope: BodyView) -> bool:
    """The optimiser folds a QuantizeLinear of constants, and copies no pair from a constant."""
    node = scope.producer(name)
    if node is not None and _is(node, "QuantizeLinear"):
        return all(map(scope.is_constant, filter(None, node.input)))
    return scope.is_constant(name)


def _is_paired(node: NodeProto, scope: BodyView) -> bool:
    """Whether only DequantizeLinear nodes see the integers."""
    name, view = node.output[0], scope.view
    return (
        view.definitions[name] == 1
        and name not in view.outputs
        and all(
            _is(reader, "DequantizeLinear")
            and _has_zero_point(reader)
            and name not in reader.input[1:]
            for reader in view.readers.get(name, ())
        )
    )


def _exposed_values(view: ModelView) -> set[str]:
    """Those from which a pair may be copied past a node, for want of one of that node's own."""
    pending: list[str] = []
    sources: dict[str, list[str]] = defaultdict(list)
    for body in view.bodies:
        if body is not view.model.proto.graph:  # What follows is out of sight.
            pending += (value if isinstance(value, str) else value.name for value in body.output)
        for node in body.node:
            if (node.domain, node.op_type, node.overload) in view.functions:
                pending += node.input
            elif node.op_type in LASTING or _is_quantized(node, view):
                continue
            elif node.op_type in COPIED_PAST or node.op_type in _RESHAPED:
                pending += node.input
            else:
                for name in filter(None, node.output):
                    sources[name] += node.input
    exposed = set()
    while pending:
        exposed.add(name := pending.pop())
        pending += sources.pop(name, ())
    return exposed


def _is_quantized(node: NodeProto, view: ModelView) -> bool:
    """Whether all that the node gives is quantized at once."""
    readers = (reader for name in node.output if name for reader in view.readers.get(name, ()))
    return view.outputs.isdisjoint(node.output) and all(
        _is(reader, "QuantizeLinear") for reader in readers
    )


def _is(node: NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain in STANDARD_DOMAINS


def _has_zero_point(node: NodeProto) -> bool:
    return len(node.input) == 3 and bool(node.input[2])


def _shifted(edit: NodeConversion, index: int) -> str:
    """An int8 input plus 128, as uint8."""
    name = edit.input(index)
    if (value := edit.scope.constant(name)) is not None:
        return edit.constant("zero_point", value.astype(np.int32) + 128, np.uint8)
    wide = edit.prepend("Cast", name, to=TensorProto.INT32)
    moved = edit.prepend("Add", wide, edit.constant("offset", 128, np.int32))
    return edit.prepend("Cast", moved, to=TensorProto.UINT8)
