"""The values and nodes of a sketch, and what ONNX or onnxruntime says that a node gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from rewrite_dsl.analysis import operands
from rewrite_dsl.graph import core
from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.attributes import encode_attribute
from rewrite_dsl.operators.onnx_inference import RejectedError, TensorInfo, infer_node
from rewrite_dsl.operators.schemas import Schema
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import RunFailure
from rewrite_dsl.verification.generate import values
from rewrite_dsl.verification.generate.spelling import PlannedNode
from rewrite_dsl.verification.generate.values import Array, Shape

_SMALL = 64  # inference reads the contents of operands up to this size
_CASTS: dict[int, Callable[[Array], Any]] = {
    AttributeProto.INT: lambda data: int(data.item()),
    AttributeProto.FLOAT: lambda data: float(data.item()),
    AttributeProto.STRING: lambda data: str(data.item()),
    AttributeProto.INTS: lambda data: [int(item) for item in data.ravel()],
    AttributeProto.FLOATS: lambda data: [float(item) for item in data.ravel()],
    AttributeProto.STRINGS: lambda data: [str(item) for item in data.ravel()],
    AttributeProto.TENSOR: numpy_helper.from_array,
}


@dataclass(eq=False)
class SketchValue:
    """A value, or an attribute. An input without `data` gets other contents in each feed."""

    dtype: int
    shape: Shape
    data: Array | None = None
    constant: bool = False
    role: str = ""
    node: SketchNode | None = None
    items: list[SketchValue] | None = None  # of a sequence, which has no shape of its own

    def as_value(self) -> core.Value:
        """As the engine's analysis would see it."""
        value = core.Value()
        if self.items is not None:
            return value
        value.dtype, value.shape = self.dtype, self.shape
        if self.constant:
            value.is_constant, value.array = True, self.data
        if self.data is not None and self.data.dtype.kind in "iub" and self.data.size <= _SMALL:
            value.elements = tuple(map(int, self.data.ravel()))
        return value


@dataclass(eq=False)
class SketchNode:
    step: PlannedNode
    schema: Schema
    operands: dict[str | int, SketchValue] = field(default_factory=dict)
    outputs: list[SketchValue] = field(default_factory=list)
    call: onnx.NodeProto | None = None  # of an author's own `op`, as the engine writes it

    def inputs(self) -> list[SketchValue | None]:
        found = [self.operands.get(slot.name) for slot in self.schema.inputs if not slot.variadic]
        run = sorted(name for name in self.operands if isinstance(name, int))
        found += [self.operands[place] for place in run]
        while found and found[-1] is None:
            found.pop()
        return found

    def proto(self, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
        domain, _, op = self.step.op.rpartition(".")
        proto = onnx.NodeProto(op_type=op, input=inputs, output=outputs)
        if domain:
            proto.domain = domain
        if self.call:
            proto.MergeFrom(onnx.NodeProto(attribute=self.call.attribute))
            if self.call.overload:
                proto.overload = self.call.overload
            return proto
        for name, tensor in self.operands.items():
            if name in self.schema.attributes and name not in self.schema.positions:
                assert isinstance(name, str) and tensor.data is not None
                kind = self.schema.attributes[name].type
                try:
                    value = _CASTS[kind](tensor.data)
                except (KeyError, ValueError, OverflowError):
                    raise RunFailure(f"`{name}` of {op} cannot be {tensor.data}") from None
                if isinstance(value, str):
                    value = self.schema.stored_words.get(value, value)
                stored = self.schema.stored_names.get(name, name)
                encode_attribute(proto.attribute.add(), stored, kind, value)
        return proto

    def default(self, name: str) -> Any:
        """What the engine takes a missing operand for, given those that the node has so far."""
        if name in self.schema.attributes and self.schema.attributes[name].default is not None:
            return None if self.step.op == "Clip" else self.schema.attributes[name].default
        if not operands.depends_on_node(self.step.op, name):
            return operands.fixed_default(self.step.op, name)
        view = self.as_node()
        try:
            return operands.effective(view, self.schema, name)
        except (operands.UnknownError, IndexError):
            return None

    def as_node(self) -> core.Node:
        """As the engine would see it."""
        view = core.Node(self.step.op, self._bare(0))
        view.inputs = [tensor.as_value() if tensor else None for tensor in self.inputs()]
        view.outputs = [None] * len(self.step.outputs)
        return view

    def _bare(self, outputs: int) -> onnx.NodeProto:
        inputs = [f"x{i}" if tensor else "" for i, tensor in enumerate(self.inputs())]
        return self.proto(inputs, [f"y{i}" for i in range(outputs)])

    def infer(self, opset: int, outputs: int) -> list[tuple[int, Shape]] | None:
        """Each output's type and shape; None if only a run can tell. May raise `RunFailure`."""
        if "." in self.step.op:
            return None
        described = tuple(t and (t.dtype, t.shape, _contents(t)) for t in self.inputs())
        found = _infer(self._bare(outputs).SerializeToString(), opset, described)
        if isinstance(found, str):
            raise RunFailure(found)
        return found

    def run(self, opset: int, outputs: int) -> list[Array]:
        """The outputs, on stand-ins for the inputs whose contents are not fixed."""
        inputs = [_stand_in(tensor) if tensor else None for tensor in self.inputs()]
        try:
            return sessions.run_node(self._bare(outputs), opset, inputs)
        except sessions.NoKernel:
            return sessions.run_node(self._bare(outputs), opset, inputs, sessions.load_reference)


def _stand_in(tensor: SketchValue) -> Array:
    if tensor.data is not None:
        return tensor.data
    is_index = tensor.dtype in dtypes.INTEGER and tensor.role != "divisor"
    return values.convert(np.full(tensor.shape, 0 if is_index else 1), tensor.dtype)


def _contents(tensor: SketchValue) -> bytes | None:
    if tensor.data is None or tensor.data.size > _SMALL or tensor.dtype not in dtypes.NUMERIC:
        return None
    return tensor.data.tobytes() if len(tensor.shape) < 2 else None


@lru_cache(maxsize=4096)
def _infer(
    data: bytes, opset: int, inputs: tuple[tuple[int, Shape, bytes | None] | None, ...]
) -> list[tuple[int, Shape]] | str | None:
    sessions.watch.entering(data)
    node = onnx.NodeProto.FromString(data)
    try:
        found = infer_node(node, opset, [described and _info(*described) for described in inputs])
    except RejectedError as error:
        return str(error)
    shapes = [tuple(size for size in t.shape or () if isinstance(size, int)) for t in found]
    pairs = list(zip(found, shapes, strict=True))
    is_fixed = all(t.shape == list(shape) for t, shape in pairs)
    return [(t.dtype, shape) for t, shape in pairs] if is_fixed else None


def _info(dtype: int, shape: Shape, raw: bytes | None) -> TensorInfo:
    contents = None if raw is None else onnx.TensorProto(data_type=dtype, dims=shape, raw_data=raw)
    return TensorInfo(dtype, shape, contents)
