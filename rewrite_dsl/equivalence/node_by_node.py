"""Runs a small model one node at a time, so that every value can be seen or changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx
from onnx import inliner, numpy_helper

from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.runtime import sessions
from rewrite_dsl.runtime.sessions import Array, Feed, RunFailure

Inputs = list[Array | None]  # None for one that is left out
Compute = Callable[[onnx.NodeProto, Inputs], list[Array]]


class NodeRun(NamedTuple):
    node: onnx.NodeProto
    inputs: Inputs
    outputs: list[Array]
    failure: RunFailure | None = None  # then there are no outputs, and no further steps


class NodeByNode:
    """Each result is stored in its own type, so float16 rounds and overflows after each node.

    In a whole model, onnxruntime's CPU computes a run of such nodes in float32.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = (inliner.inline_local_functions(model) if model.functions else model).graph
        self.opset = standard_opset(model)
        self.constants = {t.name: numpy_helper.to_array(t) for t in self.graph.initializer}

    def steps(self, feed: Feed, loader: sessions.Loader = sessions.load) -> Iterator[NodeRun]:
        """A node runs only when its step is asked for."""
        return self._walk(
            {**self.constants, **feed},
            lambda node, inputs: sessions.run_node(node, self.opset, inputs, loader),
        )

    def fill_in(self, values: dict[str, Array], compute: Compute) -> list[Array]:
        """Adds each node's results to the inputs and constants in `values`. Gives the outputs."""
        for step in self._walk(values, compute):
            if step.failure:
                raise step.failure
        return [values[output.name] for output in self.graph.output]

    def _walk(self, values: dict[str, Array], compute: Compute) -> Iterator[NodeRun]:
        for node in self.graph.node:
            inputs = [values.get(name) for name in node.input]
            try:
                outputs = compute(node, inputs)
            except RunFailure as failure:
                yield NodeRun(node, inputs, [], failure)
                return
            values.update(zip(filter(None, node.output), outputs, strict=True))
            yield NodeRun(node, inputs, outputs)
