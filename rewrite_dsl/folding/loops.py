"""Running a Loop that reads only constants."""

from __future__ import annotations

import numpy as np

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.folding.nodes import Array, fold, size_in_bytes
from rewrite_dsl.graph.core import Node, Scope, Value

# In all the rounds. A longer loop, like an endless one, is left to the runtime.
_MOST_NODES = 4096
_MOST_BYTES = 64 << 20


def run_loop(loop: Node, analysis: Analysis) -> list[Value] | None:
    """A new constant for each output, if all of them are certain."""
    if len(loop.subgraphs) != 1 or not all(value.is_constant for value in loop.dependencies()):
        return None
    try:
        results = _Run(analysis).loop(loop.inputs, loop.subgraphs[0])
    except (UnknownError, ValueError):  # the latter from a malformed loop
        return None
    return list(map(analysis.constant, results)) if len(results) == len(loop.outputs) else None


class _Run:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._read = analysis, analysis.graph.read
        self._nodes, self._bytes = _MOST_NODES, _MOST_BYTES

    def loop(self, inputs: list[Value | None], body: Scope) -> list[Array]:
        count, condition, *starts = (self._read(value) if value else None for value in inputs)
        carried = [start for start in starts if start is not None]
        going = np.array(True) if condition is None else condition
        if any(value.shape != () for value in body.inputs[:1] if value.readers) or going.ndim:
            raise UnknownError("runtimes differ on the rank of what the body is given")
        rounds: list[list[Array]] = []
        while going.item() and (count is None or len(rounds) < count.item()):
            going, *results = self._round(body, [np.array(len(rounds), np.int64), going, *carried])
            if condition is None and not going.item():
                raise UnknownError("ONNX ignores this condition, and onnxruntime does not")
            rounds.append(results[len(carried) :])
            carried = results[: len(carried)]
        # With no round, nothing tells the shape of what is collected, and so it is missing here.
        return [*carried, *map(np.stack, zip(*rounds, strict=True))]

    def _round(self, body: Scope, given: list[Array]) -> list[Array]:
        known = dict(zip(body.inputs, map(self._analysis.constant, given), strict=True))

        def constant(value: Value) -> Value:
            if not (value in known or value.is_constant):
                raise UnknownError("a constant of the body cannot be read")
            return known.get(value, value)

        self._nodes -= len(body.nodes) + 1
        for node in body.all_nodes():
            if node.subgraphs or node.scope is not body:
                raise UnknownError("the body has subgraphs")
            if node.op != "Constant":
                arrays = self._node(node, [v and constant(v) for v in node.inputs], body.opset)
                pairs = zip(node.outputs, arrays, strict=True)
                known |= {value: self._analysis.constant(array) for value, array in pairs if value}
        if self._nodes < 0:
            raise UnknownError("it runs too long")
        return [self._read(constant(value)) for value in body.outputs]

    def _node(self, node: Node, inputs: list[Value | None], opset: int) -> list[Array]:
        twin = Node.new(node.op, inputs, len(node.outputs))
        twin.proto.attribute.extend(node.proto.attribute)
        self._analysis.infer(twin, opset)
        self._bytes -= sum(size_in_bytes(value) or 0 for value in (*inputs, *twin.outputs))
        arrays = fold(twin, opset, self._analysis.graph) if self._bytes >= 0 else None
        if arrays is None:
            raise UnknownError("a node of the body cannot be computed")
        return arrays
