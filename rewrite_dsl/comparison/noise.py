"""Measures how far rounding alone can move the original's results.

A copy of the model jolts each operand of each inexact operator by a random few units in the last
place. Whatever magnifies rounding (cancellation, half precision, a quantizer's steps) magnifies
the jolts as well.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from rewrite_dsl.comparison import interface
from rewrite_dsl.comparison.flow import integer_attribute, reads
from rewrite_dsl.comparison.runner import Feed, Runner, random_nodes
from rewrite_dsl.comparison.subject import CannotRun, Subject
from rewrite_dsl.graph.bodies import subgraphs, with_subgraphs
from rewrite_dsl.operators import dtypes, traits

_log = logging.getLogger(__name__)

# In units of epsilon: ordinary operators, long sums, steps. Half precision sums in float32.
_WIDE_JOLTS = (2, 4, 64)
_NARROW_JOLTS = (1, 1, 2)
_FIRST_OPSET_WITH_WHERE = 9
_FIRST_OPSET_WITH_EMPTY_RESHAPE = 14
_POOL = "rewrite_dsl.jolt/pool"  # an input of random numbers in (-1, 1), repeated as needed
_POOL_LENGTH = 8191  # a prime, so that no two rows of a tensor start alike


class Noise:
    """Runs of the jolted copy, which is built on first use."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self._subject, self._seed = subject, seed
        self._model: ModelProto | None = None
        self._runners: dict[tuple[str, ...], Runner] = {}
        self._runs = 0
        self.failure = ""
        self.has_steps = False  # then a rare run may move the results far more than the others

    def run(self, feed: Feed, extra: Sequence[str] = ()) -> dict[str, Any] | None:
        """None if the copy cannot run; `failure` then says why."""
        self._runs += 1
        try:
            # A random model gets a new session for each run, which would repeat the same jolts.
            if self._model is None or random_nodes(self._subject.model):
                jolter = _Jolter(self._subject, self._seed + self._runs)
                self._model, self.has_steps = jolter.model, jolter.has_steps
                self._runners = {}
            key = tuple(extra)
            if key not in self._runners:
                self._runners = {key: Runner(self._subject, self._model, extra)}
            rng = np.random.default_rng([self._seed % 2**64, self._runs])
            pool = rng.uniform(-1, 1, _POOL_LENGTH).astype(np.float32)
            return self._runners[key].run(feed | {_POOL: pool})
        except CannotRun as error:
            _log.debug("the jolted copy of %s cannot run: %s", self._subject.label, error)
            self.failure = str(error)
            return None


class _Jolter:
    def __init__(self, subject: Subject, seed: int) -> None:
        self.model = ModelProto()
        self.model.CopyFrom(subject.inlined)
        self._types = _element_types(subject)
        self.has_steps = False
        self._count = seed % 1000 * 10_007
        versions = [o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")]
        self._opset = max(versions, default=0)
        # What depends on shapes alone often sits exactly on a step, and no rewrite may move it.
        self._varying = set(interface.feedable(self.model))
        self._varying.update(node.output[0] for node in random_nodes(self.model))
        pool = helper.make_tensor_value_info(_POOL, dtypes.FLOAT32, [_POOL_LENGTH])
        self.model.graph.input.append(pool)
        if self._opset:
            self._jolt_graph(self.model.graph)

    def _jolt_graph(self, graph: GraphProto) -> None:
        nodes: list[NodeProto] = []
        jolted: dict[tuple[str, float], str] = {}
        for node in graph.node:
            for body in subgraphs(node):
                self._varying.update(value.name for value in body.input)
                self._jolt_graph(body)
            if node.op_type not in traits.READS_SHAPE and not self._varying.isdisjoint(reads(node)):
                self._varying.update(node.output)
            for slot, name in enumerate(
                node.input[: 1 if traits.operator_of(node) in traits.HAS_SETTINGS else None]
            ):
                if name in self._varying and (size := self._size(node, self._types.get(name, 0))):
                    if (name, size) not in jolted:
                        jolted[name, size] = self._jolt(name, size, nodes)
                    node.input[slot] = jolted[name, size]
                    self.has_steps |= traits.operator_of(
                        node
                    ) in traits.STEPS or node.op_type.startswith("Cast")
            nodes.append(node)
        copies = GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(copies.node)

    def _size(self, reader: NodeProto, dtype: int) -> float:
        op = traits.operator_of(reader)
        is_exact = op in traits.EXACT - traits.STEPS and not op.startswith("Cast")
        if dtype not in dtypes.FLOATING or is_exact or "Sequence" in op or "Optional" in op:
            return 0
        epsilon = dtypes.epsilon(dtype)
        ordinary, summed, step = _WIDE_JOLTS if epsilon < 1e-6 else _NARROW_JOLTS
        if op in ("Cast", "CastLike"):
            target = integer_attribute(reader, "to", self._types.get(reader.output[0], 0))
            if target in dtypes.FLOATING:
                return dtypes.epsilon(target) if dtypes.epsilon(target) > epsilon else 0
            return step * epsilon
        return epsilon * (
            step if op in traits.STEPS else summed if op in traits.LONG_SUMS else ordinary
        )

    def _jolt(self, name: str, size: float, into: list[NodeProto]) -> str:
        def add(op: str, *inputs: str, **attributes: Any) -> str:
            self._count += 1
            result = f"rewrite_dsl.jolt/{self._count}"
            into.append(helper.make_node(op, inputs, [result], **attributes))
            return result

        dtype = self._types[name]
        wide = dtype if dtype == dtypes.FLOAT64 else dtypes.FLOAT32
        value = name if dtype == wide else add("Cast", name, to=wide)
        if self._opset < _FIRST_OPSET_WITH_EMPTY_RESHAPE:
            seed = float(self._count % (1 << 24))
            share = add("RandomUniformLike", value, low=-size, high=size, seed=seed, dtype=wide)
        else:  # Faster, and onnxruntime has no random kernels for the newest opsets.
            length = add("Constant", value_ints=[_POOL_LENGTH])
            start = add("Constant", value_ints=[self._count * 997 % _POOL_LENGTH])
            stop = add("Add", start, add("Size", value))
            pool = add("Cast", add("Mul", _POOL, add("Constant", value_float=size)), to=wide)
            tiled = add("Tile", pool, add("Div", add("Add", stop, length), length))
            share = add(
                "Reshape", add("Slice", tiled, start, stop), add("Shape", value), allowzero=1
            )
        result = add("Add", value, add("Mul", value, share))
        if self._opset >= _FIRST_OPSET_WITH_WHERE:
            # Whole numbers are mostly exact, and a mask's huge fill must not drown the scores.
            result = add("Where", add("Less", add("Floor", value), value), result, value)
        return result if dtype == wide else add("Cast", result, to=dtype)


def _element_types(subject: Subject) -> dict[str, int]:
    model = subject.inlined
    try:
        model = onnx.shape_inference.infer_shapes(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        _log.debug("onnx cannot infer the types of %s", subject.label)
    types: dict[str, int] = {}
    for graph in with_subgraphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            dtype = value.type.tensor_type.elem_type
            # Sibling scopes may use one name for values of different types.
            types[value.name] = dtype if types.get(value.name, dtype) == dtype else 0
    missing = [n for node in model.graph.node for n in node.output if n and not types.get(n)]
    if missing:  # onnxruntime knows its own operators
        for name, kind in Runner(subject, subject.inlined, missing).types().items():
            spelling = kind.removeprefix("tensor(").removesuffix(")")
            types[name] = types.get(name) or dtypes.BY_SCHEMA_NAME.get(
                spelling, TensorProto.UNDEFINED
            )
    return types
