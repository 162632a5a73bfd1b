"""Inputs that may take a model's other branches, and the branches that no input took."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnx import helper

from rewrite_dsl.comparison.flow import Flow, ancestors, is_shape, source
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.bodies import all_nodes, subgraphs
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.runtime.sessions import RunFailure

_MARKER = "rewrite_dsl.branch/"
_LARGEST_SIZE = 1 << 16


class InputTrial(NamedTuple):
    """A value for every element of an input, or a size for a dimension."""

    is_size: bool
    name: str
    number: float


def probes(subject: Subject) -> Iterator[tuple[InputTrial, ...]]:
    """The constants that inputs are compared with: alone, beside their neighbours, and together."""
    found = list(dict.fromkeys(_compared(subject)))
    yield from ((probe,) for probe in found)
    near = [s._replace(number=s.number + step) for s in found for step in (1, -1)]
    near = [s for s in dict.fromkeys(near) if s not in found and (s.number > 0 or not s.is_size)]
    yield from ((probe,) for probe in near)
    # A branch inside another needs both conditions.
    for pool in (found, found + near):
        for count in (2, 3):
            for group in itertools.combinations(pool[:24], count):
                is_new = pool is found or not set(group) <= set(found)
                if is_new and len({probe[:2] for probe in group}) == count:
                    yield group


def _compared(subject: Subject) -> Iterator[InputTrial]:
    flow, inputs = subject.inlined_flow, interface.feedable(subject.model)
    shapes = {name: interface.dimensions(value) or [] for name, value in inputs.items()}
    numeric = dtypes.FLOATING | dtypes.INTEGER
    numbers = {n for n, value in inputs.items() if value.type.tensor_type.elem_type in numeric}
    deciding = set(ancestors(node.inputs[0] for node in flow.nodes if node.op == "If"))

    for node in flow.nodes:
        decides = not deciding.isdisjoint(node.outputs)
        for operand, number in _comparisons(flow, node, decides):
            sources = ancestors([operand], is_shape) if decides else [source(operand)]
            for name in (value.name for value in sources):
                # A large input that no branch hangs on is better left varied.
                if name in numbers and (decides or all(size == 1 for size in shapes[name])):
                    yield InputTrial(False, name, number)
            if decides and 0 <= number <= _LARGEST_SIZE:
                for value in ancestors(value for value in sources if is_shape(value)):
                    symbols = [size for size in shapes.get(value.name, ()) if isinstance(size, str)]
                    yield from (InputTrial(True, symbol, int(number)) for symbol in symbols)


def _comparisons(flow: Flow, node: Node, decides: bool) -> Iterator[tuple[Value, float]]:
    operands = [value for value in node.inputs if value]
    if node.op in traits.COMPARES:
        for operand, other in itertools.permutations(operands):
            yield from ((operand, x) for x in flow.numbers(other) if math.isfinite(x))
    elif decides and node.op == "Cast" and node.attributes.get("to") == dtypes.BOOL:
        yield operands[0], 0


def never_run(subject: Subject, feeds: Iterable[Feed]) -> list[str]:
    """The subgraphs that none of these feeds enters, less those inside such a subgraph."""
    model = copy.deepcopy(subject.inlined)
    labels: dict[str, str] = {}
    inside: dict[str, set[str]] = {}
    for node in list(all_nodes(model.graph.node)):
        for body in subgraphs(node):
            kind = next((a.name for a in node.attribute if a.g is body or a.g == body), "body")
            name = node.name if node.name and subject.is_named(node) else node.output[0]
            marker = f"{_MARKER}{len(labels)}"
            labels[marker] = f"the {kind} of {node.op_type} `{name}`"
            inside[marker] = {inner.name for inner in all_nodes(body.node)}
            # A branch may hold only constants, which leave no trace.
            zero = helper.make_tensor("", dtypes.FLOAT32, [], [0])
            body.node.add(op_type="Constant", output=[f"{marker}/zero"]).attribute.append(
                helper.make_attribute("value", zero)
            )
            body.node.add(op_type="Neg", input=[f"{marker}/zero"], output=[marker], name=marker)
    if not labels:
        return []
    traced = LoadedModel(subject, model, traced=True)
    for feed in feeds:
        with contextlib.suppress(RunFailure):
            traced.run(feed)
    missed = labels.keys() - traced.load().node_times().keys()
    hidden = {name for marker in missed for name in inside[marker]}
    return [label for marker, label in labels.items() if marker in missed - hidden]
