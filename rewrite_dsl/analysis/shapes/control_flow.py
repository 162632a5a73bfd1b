"""Inference through If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from onnx import GraphProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import Facts, NodeView, any_number_of, facts_of, infers, join
from rewrite_dsl.analysis.shapes.sequences import any_member
from rewrite_dsl.graph.core import Node, Value

# Infers the body anew, from these facts of its inputs.
InferBody = Callable[[Sequence[Facts]], None]


def infer_body(view: NodeView, infer: InferBody, may_guess: Callable[[], bool]) -> None:
    """Find what is true of the body's inputs in every round, and leave it inferred from that.

    A carried value is first assumed to stay as it starts. Whatever the body's result does not
    bear out is given up, until the assumption holds after a round if it held before.
    """
    before, carried, after = _BODY_INPUTS[view.node.op](view)
    while may_guess():
        infer([*before, *carried, *after])
        results = _results(view.node)[: len(carried)]
        wider = [join(pair) for pair in zip(carried, results, strict=True)]
        if wider == carried:
            return
        carried = wider
    infer([*before, *(Facts(facts.dtype) for facts in carried), *after])


def has_rounds(node: Node) -> bool:
    return node.op in _BODY_INPUTS and len(node.subgraphs) == 1


def _facts(values: Sequence[Value | None]) -> list[Facts]:
    return [facts_of(value) if value else Facts() for value in values]


def _results(node: Node) -> list[Facts]:
    """The carried values after a round, and then those that are collected."""
    return _facts(node.subgraphs[0].outputs)[node.op == "Loop" :]


def _loop_inputs(view: NodeView) -> tuple[list[Facts], list[Facts], list[Facts]]:
    # onnxruntime gives the count the rank that the body declares. The condition takes any shape.
    declared = cast("GraphProto", view.node.subgraphs[0].proto).input[0].type.tensor_type
    is_scalar = declared.HasField("shape") and not declared.shape.dim
    return [Facts(0, () if is_scalar else None), Facts()], _facts(view.node.inputs[2:]), []


def _scanned(view: NodeView) -> tuple[int, list[tuple[Facts, int]]]:
    """The number of states, and each scanned input with its axis."""
    states = len(view.node.inputs) - view.operand("num_scan_inputs")
    scanned = _facts(view.node.inputs[states:])
    axes = view.operand("scan_input_axes") or [0] * len(scanned)
    return states, list(zip(scanned, axes, strict=True))


def _scan_inputs(view: NodeView) -> tuple[list[Facts], list[Facts], list[Facts]]:
    states, scanned = _scanned(view)
    slices = []
    for facts, axis in scanned:
        shape = None if facts.shape is None else list(facts.shape)
        if shape is not None:
            del shape[axis]
        slices.append(Facts(facts.dtype, shape, doubtful=facts.doubtful))
    return [], _facts(view.node.inputs[:states]), slices


def _map_inputs(view: NodeView) -> tuple[list[Facts], list[Facts], list[Facts]]:
    return [f if f.dtype else any_member(f) for f in _facts(view.node.inputs)], [], []


_BODY_INPUTS = {"Loop": _loop_inputs, "Scan": _scan_inputs, "SequenceMap": _map_inputs}


@infers("If")
def _if(view: NodeView) -> list[Facts]:
    branches = [_facts(branch.outputs) for branch in view.node.subgraphs]
    return [join(options) for options in zip(*branches, strict=True)]


@infers("Loop")
def _loop(view: NodeView) -> list[Facts]:
    starts, results = _facts(view.node.inputs[2:]), _results(view.node)
    count, condition = view.optional_input(0), view.optional_input(1)
    (most,) = (count.elements or [None]) if count else [1]
    # With no round at all, onnxruntime takes the rank of what is collected from the stored shape.
    runs = most is not None and dims.at_most(1, most) and not (count and count.doubtful)
    runs = runs and (not condition or (condition.elements == (1,) and not condition.doubtful))
    return [
        *(join(pair) for pair in zip(starts, results, strict=False)),
        *(_stacked(f, 0, None) if runs else Facts(f.dtype) for f in results[len(starts) :]),
    ]


@infers("Scan")
def _scan(view: NodeView) -> list[Facts]:
    states, ((first, axis), *_) = _scanned(view)
    length = None if first.shape is None else first.shape[axis]
    starts, results = _facts(view.node.inputs[:states]), _results(view.node)
    axes = view.operand("scan_output_axes") or [0] * (len(results) - states)
    return [
        *(join(pair) for pair in zip(starts, results, strict=False)),
        *(_stacked(f, axis, length) for f, axis in zip(results[states:], axes, strict=True)),
    ]


@infers("SequenceMap")
def _sequence_map(view: NodeView) -> list[Facts]:
    return [Facts(held=any_number_of([_in_every_round(f)])) for f in _results(view.node)]


def _in_every_round(facts: Facts) -> Facts:
    """A size that is made inside the body may be another in each round."""
    if facts.shape is None:
        return Facts(facts.dtype)
    shape = [None if size is None or dims.is_opaque(size) else size for size in facts.shape]
    return Facts(facts.dtype, shape, doubtful=facts.doubtful)


def _stacked(facts: Facts, axis: int, length: Dim | None) -> Facts:
    facts = _in_every_round(facts)
    if facts.shape is None:
        return facts
    shape = list(facts.shape)
    shape.insert(axis % (len(shape) + 1), length)
    return facts._replace(shape=shape)
