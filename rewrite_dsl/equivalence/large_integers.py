"""Where onnxruntime's result for integers is an artefact of computing them in float64."""

from __future__ import annotations

import contextlib

import numpy as np
import onnx
from onnx import inliner, numpy_helper

from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

_IN_FLOAT64 = traits.ROUNDS_INTEGERS | traits.SATURATES_INTEGERS | {"Pow"}
_EXACT_BELOW = 2**53


def loses_integers(model: onnx.ModelProto, feed: Feed) -> bool:
    """Whether such a node meets an integer that float64 cannot hold, or saturates."""
    opset = standard_opset(model)
    graph = (inliner.inline_local_functions(model) if model.functions else model).graph
    if not any(node.op_type in _IN_FLOAT64 for node in graph.node):
        return False
    values = {**{t.name: numpy_helper.to_array(t) for t in graph.initializer}, **feed}
    with contextlib.suppress(RunFailure):
        for node in graph.node:
            inputs = [values.get(name) for name in node.input]
            outputs = sessions.run_node(node, opset, inputs)
            if node.op_type in _IN_FLOAT64 and any(map(_is_too_large, (*inputs, *outputs))):
                return True
            values.update(zip(filter(None, node.output), outputs, strict=True))
    return False


def _is_too_large(array: Array | None) -> bool:
    if array is None or array.dtype.kind not in "iu" or not array.size:
        return False
    largest = max(int(array.max()), -int(array.min()))
    return largest >= min(_EXACT_BELOW, int(np.iinfo(array.dtype).max))
