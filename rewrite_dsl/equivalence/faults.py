"""Tells a wrong rule from a fault of what runs it, and from inputs outside its promise."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeGuard

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper, shape_inference

from rewrite_dsl.equivalence.rounding import narrowed, roughly_equal
from rewrite_dsl.equivalence.values import tensors
from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

_Visit = tuple[onnx.NodeProto, list[Array | None], list[Array] | None]


def faulty_kernel(model: onnx.ModelProto, feed: Feed) -> str | None:
    """An operator that departs from its specification on an empty tensor, as many kernels do."""
    opset = standard_opset(model)
    for node, inputs, outputs in _visits(model, feed, sessions.load):
        if any(isinstance(value, list) for value in (*inputs, *(outputs or ()))):
            continue  # a sequence's operators only move tensors
        has_empties = not all(array.size for array in tensors([inputs, outputs]))
        if has_empties and _departs(node, opset, inputs, outputs):
            return node.op_type
    return None


def faulty_reference(model: onnx.ModelProto, feed: Feed) -> str | None:
    """An operator on which the reference evaluator contradicts the float32 kernel."""
    opset = standard_opset(model)
    rng = np.random.default_rng(0)
    for node, inputs, _ in _visits(model, feed, sessions.load_reference):
        # Values of one magnitude, which neither hide a fault nor cancel in float32.
        wide = {
            i: rng.uniform(1, 2, x.shape).astype("f").astype("d")
            for i, x in enumerate(inputs)
            if _needs_reference(x)
        }
        # What has a window is easy to get wrong, even if it only picks elements.
        has_window = any(attribute.name == "kernel_shape" for attribute in node.attribute)
        if not wide or (node.op_type in traits.EXACT and not has_window):
            continue
        probe = [wide.get(i, array) for i, array in enumerate(inputs)]
        try:
            narrow = sessions.run_node(node, opset, narrowed(probe))
        except RunFailure:
            continue
        try:
            outputs = sessions.run_node(node, opset, probe, sessions.load_reference)
        except RunFailure:
            return node.op_type
        if not all(map(roughly_equal, outputs, narrow)):
            return node.op_type
    return None


def non_finite_source(rewritten: onnx.ModelProto, feed: Feed) -> str | None:
    """A node that was kept, and that makes an infinity or NaN for the new ones to read.

    A rule promises nothing for such inputs.
    """
    new = [node for node in rewritten.graph.node if node.metadata_props]
    read = {name for node in new for name in node.input} - {n for x in new for n in x.output}
    for node, inputs, outputs in _visits(rewritten, feed, sessions.load):
        is_source = node.input and _are_finite(inputs) and not _are_finite(outputs or ())
        if is_source and read.intersection(node.output):
            return node.op_type
    return None


def _are_finite(arrays: Iterable[Array | None]) -> bool:
    return all(x.dtype.kind != "f" or np.isfinite(x).all() for x in tensors([*arrays]))


def _needs_reference(array: Array | None) -> TypeGuard[Array]:
    return isinstance(array, np.ndarray) and array.dtype.name in ("float64", "bfloat16")


def _visits(model: onnx.ModelProto, feed: Feed, loader: sessions.Loader) -> Iterator[_Visit]:
    """Each node with its inputs and outputs, up to the first that fails."""
    opset = standard_opset(model)
    graph = (inliner.inline_local_functions(model) if model.functions else model).graph
    values = {**{t.name: numpy_helper.to_array(t) for t in graph.initializer}, **feed}
    for node in graph.node:
        inputs = [values.get(name) for name in node.input]
        try:
            outputs = sessions.run_node(node, opset, inputs, loader)
        except RunFailure:
            yield node, inputs, None
            return
        yield node, inputs, outputs
        values.update(zip(filter(None, node.output), outputs, strict=True))


def _departs(
    node: onnx.NodeProto, opset: int, inputs: list[Array | None], outputs: list[Array] | None
) -> bool:
    if node.domain:
        return sessions.starves(node, inputs)
    if outputs is None:
        # Inference lets a Reshape to another number of elements through.
        return _is_valid(node, opset, inputs) and node.op_type != "Reshape"
    if not _is_valid(node, opset, inputs):
        return True
    if node.op_type == "QLinearMatMul" and outputs[0].size:
        return True  # it never writes a sum of no terms, so another run may be right by luck
    try:
        specified = sessions.run_node(node, opset, inputs, sessions.load_reference)
    except RunFailure:
        return any(array.size for array in outputs) and node.op_type not in traits.EXACT
    return not all(map(roughly_equal, specified, outputs))


def _is_valid(node: onnx.NodeProto, opset: int, inputs: list[Array | None]) -> bool:
    given = {
        name: array for name, array in zip(node.input, inputs, strict=True) if array is not None
    }
    types = {
        n: helper.make_tensor_type_proto(dtypes.from_numpy(a.dtype), a.shape)
        for n, a in given.items()
    }
    contents = {name: numpy_helper.from_array(array) for name, array in given.items()}
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, "")
        shape_inference.infer_node_outputs(
            schema,
            node,
            {"": onnx.TypeProto(), **types},
            contents,
            None,
            [helper.make_opsetid("", opset)],
        )
    except Exception:
        return False
    return True
