"""Inference for operators that have none of our own, by asking ONNX."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from onnx import NodeProto, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import MOST_ELEMENTS, Facts
from rewrite_dsl.analysis.operands import shape_of
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, targets, traits
from rewrite_dsl.operators.onnx_inference import RejectedError, TensorInfo, infer_node
from rewrite_dsl.operators.schemas import onnx_schema

_ANY_SHAPE = traits.SAME_SHAPE | {"Identity"}


def infer_with_onnx(node: Node, opset: int, graph: Graph) -> list[Facts]:
    try:
        facts = _ask_onnx(node, opset, graph)
    except RejectedError:
        return []
    if node.op == "NonZero" and facts:
        facts = [_counted(node, facts[0])]
    return _sized_by_constants(node, facts, graph) if node.op in traits.SIZED_BY_DATA else facts


def _counted(node: Node, facts: Facts) -> Facts:
    """The count gets its symbol once, and that says out of how many, for the costs."""
    flags, places = node.inputs[0], node.outputs[0]
    if not (flags and flags.shape and places) or places.shape:
        return facts
    count = dims.Symbol(f"{places.name}[1]", is_opaque=True, out_of=dims.product(flags.shape))
    return facts._replace(shape=(len(flags.shape), dims.single(count)))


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
    except RejectedError as error:
        return str(error).rpartition("] ")[2]
    return None


def as_shown(value: Value, graph: Graph) -> Hashable:
    """All that ONNX is told of an input."""
    return value.dtype, value.shape, _is_short_list(value) and graph.read(value).tobytes()


def _is_short_list(value: Value) -> bool:
    shape = value.shape if value.is_constant else None
    return shape is not None and len(shape) <= 1 and sum(shape) <= MOST_ELEMENTS


def _ask_onnx(node: Node, opset: int, graph: Graph) -> list[Facts]:
    domain, _, op_type = node.op.rpartition(".")
    if domain == targets.ML:
        imports = (entry for entry in graph.stored.proto.opset_import if entry.domain == domain)
        opset = next((entry.version for entry in imports), targets.imported_version(domain))
        if not onnx_schema(op_type, opset, domain):
            raise RejectedError(f"the model has {domain} at version {opset}, which lacks it")
    elif op_type != node.op:
        return []
    if any(value and not value.dtype for value in node.inputs):
        return []
    if any(attribute.ref_attr_name for attribute in node.proto.attribute):
        return []
    proto = NodeProto(op_type=op_type, domain=domain, attribute=node.proto.attribute)
    proto.input[:] = [f"in{i}" if value else "" for i, value in enumerate(node.inputs)]
    proto.output[:] = [f"out{i}" for i in range(len(node.outputs))]
    symbols: dict[Dim, str] = {}
    inputs = [_shown(value, symbols, graph) if value else None for value in node.inputs]
    found = infer_node(proto, opset, inputs)
    sizes: dict[str | None, Dim] = {name: size for size, name in symbols.items()}
    return [
        Facts(
            dtype,
            None if shape is None else [s if isinstance(s, int) else sizes.get(s) for s in shape],
        )
        for dtype, shape, _ in found
    ]


def _shown(value: Value, symbols: dict[Dim, str], graph: Graph) -> TensorInfo:
    contents = numpy_helper.from_array(graph.read(value)) if _is_short_list(value) else None
    return TensorInfo(value.dtype, spelled_shape(value, symbols), contents)


def spelled_shape(value: Value, symbols: dict[Dim, str]) -> list[int | str] | None:
    """With a name for each size that is no number. `symbols` keeps the names given so far."""
    if value.shape is None:
        return None
    return [
        size if isinstance(size, int) else symbols.setdefault(size, f"s{len(symbols)}")
        for size in value.shape
    ]
