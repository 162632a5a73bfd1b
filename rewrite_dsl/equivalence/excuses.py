"""Tells a wrong rule from a fault of what runs it, and from inputs outside its promise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple, TypeGuard

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from rewrite_dsl.equivalence.node_by_node import Inputs, NodeByNode, NodeRun
from rewrite_dsl.equivalence.values import tensors
from rewrite_dsl.equivalence.wide_run import narrowed, roughly_equal
from rewrite_dsl.operators import traits
from rewrite_dsl.operators.onnx_inference import RejectedError, TensorInfo, infer_node
from rewrite_dsl.runtime import crashes, sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure
from rewrite_dsl.text import plural

_IN_FLOAT64 = traits.ROUNDS_INTEGERS | traits.SATURATES_INTEGERS | {"Pow"}
_EXACT_BELOW = 2**53


class Ground(Enum):
    """Why a set of inputs refutes nothing, in the words of the verdict's note."""

    EMPTY_TENSOR = "{} fails on an empty tensor"
    NOT_FINITE = "{} outside the match hands it an infinity or NaN"
    LARGE_INTEGERS = "{} meets integers that onnxruntime rounds or saturates"
    LOST_DIGITS = "{} loses digits that the original keeps, as the mean is far from zero"
    UNDEFINED_CAST = "{} meets a number that its integer type cannot hold"
    OPTIMISER = "{} break the original too"
    REFERENCE = "the reference evaluator gets {} wrong"
    INVALID_MODEL = "{} shows that the generated model is not valid"
    OLD_RUNTIME = "{} shows a difference, and the reference evaluator does not"


class Excuse(NamedTuple):
    ground: Ground
    culprit: str  # an operator, or the runtime


def notes(excused: Counter[Excuse]) -> Iterator[str]:
    for ground in Ground:
        if counts := {it.culprit: count for it, count in excused.items() if it.ground is ground}:
            total, why = sum(counts.values()), ground.value.format(" or ".join(sorted(counts)))
            yield f"left out {plural(total, 'run')} in which {why}"


def faulty_kernel(model: onnx.ModelProto, feed: Feed) -> Excuse | None:
    """An operator that departs from its specification on an empty tensor, as many kernels do."""
    runner = NodeByNode(model)
    for step in runner.steps(feed):
        values = [*step.inputs, *step.outputs]
        if any(isinstance(value, list) for value in values):
            continue  # a sequence's operators only move tensors
        if not all(array.size for array in tensors(values)) and _departs(step, runner.opset):
            return Excuse(Ground.EMPTY_TENSOR, step.node.op_type)
    return None


def faulty_reference(model: onnx.ModelProto, feed: Feed) -> str | None:
    """An operator on which the reference evaluator contradicts the float32 kernel."""
    runner, rng = NodeByNode(model), np.random.default_rng(0)
    for node, inputs, _, _ in runner.steps(feed, sessions.load_reference):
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
            narrow = sessions.run_node(node, runner.opset, narrowed(probe))
        except RunFailure:
            continue
        try:
            outputs = sessions.run_node(node, runner.opset, probe, sessions.load_reference)
        except RunFailure:
            return node.op_type
        if not all(map(roughly_equal, outputs, narrow)):
            return node.op_type
    return None


def non_finite_source(rewritten: onnx.ModelProto, feed: Feed) -> Excuse | None:
    """A node that was kept, and that makes an infinity or NaN for the new ones to read.

    A rule promises nothing for such inputs.
    """
    new = [node for node in rewritten.graph.node if node.metadata_props]
    read = {name for node in new for name in node.input} - {n for x in new for n in x.output}
    for node, inputs, outputs, _ in NodeByNode(rewritten).steps(feed):
        is_source = node.input and _are_finite(inputs) and not _are_finite(outputs)
        if is_source and read.intersection(node.output):
            return Excuse(Ground.NOT_FINITE, node.op_type)
    return None


def inexact_on_integers(model: onnx.ModelProto, feed: Feed) -> Excuse | None:
    """An operator that onnxruntime computes in float64, on integers too large for that."""
    runner = NodeByNode(model)
    if any(node.op_type in _IN_FLOAT64 for node in runner.graph.node):
        for node, inputs, outputs, failure in runner.steps(feed):
            if node.op_type in _IN_FLOAT64 and not failure and _are_too_large([*inputs, *outputs]):
                return Excuse(Ground.LARGE_INTEGERS, node.op_type)
    return None


def _are_too_large(arrays: Inputs) -> bool:
    return any(
        max(int(x.max()), -int(x.min())) >= min(_EXACT_BELOW, int(np.iinfo(x.dtype).max))
        for x in tensors(arrays)
        if x.dtype.kind in "iu" and x.size
    )


def _are_finite(arrays: Iterable[Array | None]) -> bool:
    return all(x.dtype.kind != "f" or np.isfinite(x).all() for x in tensors([*arrays]))


def _needs_reference(array: Array | None) -> TypeGuard[Array]:
    return isinstance(array, np.ndarray) and array.dtype.name in ("float64", "bfloat16")


def _departs(step: NodeRun, opset: int) -> bool:
    node, inputs, outputs, failure = step
    if node.domain:
        return crashes.gives_vendor_nothing(node, inputs)
    if failure:
        # Inference lets a Reshape to another number of elements through.
        return _is_valid(node, opset, inputs) and node.op_type != "Reshape"
    if not _is_valid(node, opset, inputs):
        return True
    if node.op_type == "QLinearMatMul" and outputs[0].size:
        return True  # it never writes a sum of no terms, so another run may be right by luck
    if node.op_type == "GatherND" and _points_outside(node, *tensors(inputs)):
        return True  # it checks no index where it has nothing to copy
    try:
        specified = sessions.run_node(node, opset, inputs, sessions.load_reference)
    except RunFailure:
        return any(array.size for array in outputs) and node.op_type not in traits.EXACT
    return not all(map(roughly_equal, specified, outputs))


def _points_outside(node: onnx.NodeProto, data: Array, indices: Array) -> bool:
    start = next((a.i for a in node.attribute if a.name == "batch_dims"), 0)
    sizes = np.array(data.shape[start : start + indices.shape[-1]], int)
    return bool(np.any((indices < -sizes) | (indices >= sizes)))


def _is_valid(node: onnx.NodeProto, opset: int, inputs: Inputs) -> bool:
    given = [
        None if x is None else TensorInfo(sessions.element_type(x), x.shape, from_array(x))
        for x in inputs
    ]
    try:
        infer_node(node, opset, given)
    except RejectedError:
        return False
    return True
