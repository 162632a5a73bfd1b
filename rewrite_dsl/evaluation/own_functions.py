"""The ONNX functions that give an author's own operators their meaning in a model."""

from __future__ import annotations

from collections.abc import Hashable

from onnx import FunctionProto, TensorProto, helper, numpy_helper

from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.graph.constants import constant_node
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.write import sync_names
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import traits
from rewrite_dsl.operators.attributes import decode_attribute
from rewrite_dsl.operators.targets import imported_version


def function_of(
    builder: Builder, operator: c.Operator, call: Node, inputs: list[Value], found: list[Value]
) -> tuple[FunctionProto, list[Value]]:
    """The function that computes `found` from `inputs`, and the values of its results."""
    results: list[Value] = []
    for result in found:
        if result.producer is None or result in results:
            copy = Node.new("Identity", [result])
            builder.analysis.infer(copy, builder.opset)
            result = next(value for value in copy.outputs if value)
        results.append(result)
    domain, _, name = operator.name.rpartition(".")
    function = FunctionProto(domain=domain, name=name, doc_string=operator.doc or None)
    function.input.extend(value.name for value in inputs)
    function.attribute.extend(attribute.name for attribute in call.proto.attribute)
    nodes = new_nodes(results)
    named = set(inputs)
    for node in nodes:
        for value in (*node.inputs, *node.outputs):
            if value and value not in named:
                value.name = f"{name}/{len(named)}"
                named.add(value)
                if value.array is not None:
                    tensor = numpy_helper.from_array(value.array, value.name)
                    function.node.append(constant_node(tensor))
        sync_names(node, node.proto)
        function.node.append(node.proto)
    function.output.extend(value.name for value in results)
    for used in sorted({node.proto.domain for node in nodes} | {""}):
        function.opset_import.append(
            helper.make_opsetid(used, imported_version(used) if used else builder.opset)
        )
    return function, results


def register(builder: Builder, function: FunctionProto) -> str:
    """Reuse an equal function, else add this one under a free overload, and return that."""
    graph = builder.graph
    everything = (*graph.stored.proto.functions, *graph.new_functions, *builder.functions)
    taken = {
        other.overload: other
        for other in everything
        if (other.domain, other.name) == (function.domain, function.name)
    }
    for overload in ["", *map(str, range(2, len(taken) + 2))]:
        if overload:
            function.overload = overload
        if overload not in taken:
            builder.functions.append(function)
        if taken.get(overload, function) == function:
            break
    return overload


def are_alike(first: FunctionProto, second: FunctionProto, graph: Graph) -> bool:
    numbers: dict[Hashable, int] = {}
    return _meaning(first, graph, numbers) == _meaning(second, graph, numbers)


def _meaning(body: FunctionProto, graph: Graph, numbers: dict[Hashable, int]) -> list[object]:
    """A number for each output, the same for the same computation under any names."""
    values: dict[str, object] = {name: ("input", i) for i, name in enumerate(body.input)}
    for node in body.node:
        inputs = tuple(values.get(name) for name in node.input)
        attributes = {a.name: decode_attribute(a) for a in node.attribute}
        for name, item in attributes.items():
            if isinstance(item, TensorProto) and graph.stored.readable(item):
                array = graph.stored.read(item)
                attributes[name] = (array.dtype, array.shape, array.tobytes())
        commutes = node.op_type in traits.COMMUTATIVE and len(inputs) == 2
        operands = frozenset(inputs) if commutes else inputs
        key = node.domain, node.op_type, node.overload, operands, repr(sorted(attributes.items()))
        for index, name in enumerate(node.output):
            values[name] = numbers.setdefault((key, index), len(numbers))
    return [values.get(name) for name in body.output]
