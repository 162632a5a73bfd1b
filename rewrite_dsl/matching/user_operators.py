"""Calls of an author's own `op`, and the ONNX function that gives each its meaning."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from onnx import FunctionProto, TensorProto, helper, numpy_helper

from rewrite_dsl.analysis.facts import facts_of
from rewrite_dsl.analysis.fallback import instantiate
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.graph.constants import constant_node
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.write import sync_names
from rewrite_dsl.language import checked as c
from rewrite_dsl.matching import constraints, conversions
from rewrite_dsl.matching.build import Builder
from rewrite_dsl.operators import traits
from rewrite_dsl.operators.attributes import AttributeReference, decode_attribute, encode_attribute


class Evaluation(Protocol):
    """The part of `evaluate.Evaluator` that is needed here."""

    bindings: dict[c.Variable, Any]

    def value(self, expression: c.Expression) -> Any: ...
    def contents(self, item: Any) -> Any: ...


def call(
    builder: Builder, operator: c.Operator, given: dict[str, Any], make: Callable[..., Evaluation]
) -> list[Value]:
    """`make` is the Evaluator class, which calls this and so cannot be imported here."""
    node, function, results = _instantiate(builder, operator, given, make)
    if overload := _register(builder, function):
        node.proto.overload = overload
    outputs = [value for value in node.outputs if value]
    for output, result in zip(outputs, results, strict=True):
        builder.analysis.learn(output, facts_of(result))
    return outputs


def is_call_of(
    node: Node, operator: c.Operator, builder: Builder, make: Callable[..., Evaluation]
) -> bool:
    """False if the model defines the node's operator, and not as the rule file does."""
    graph, proto = builder.graph, node.proto
    key = (proto.domain, proto.op_type, proto.overload)
    functions = (*graph.stored.proto.functions, *graph.new_functions)
    theirs = next((f for f in functions if (f.domain, f.name, f.overload) == key), None)
    if theirs is None:
        return True
    names = [p.name for p in operator.parameters if p.kind is not c.Kind.ATTR]
    given = {**node.attributes, **dict(zip(names, node.inputs, strict=False))}
    try:
        call, ours, _ = _instantiate(builder, operator, given, make)
    except (UnknownError, conversions.InvalidError, TypeError, ValueError):
        return False
    for each in (call, node):
        sync_names(each, each.proto)
    numbers: dict[Hashable, int] = {}
    bodies = instantiate(ours, call.proto), instantiate(theirs, proto)
    return _meaning(bodies[0], graph, numbers) == _meaning(bodies[1], graph, numbers)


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


def _instantiate(
    builder: Builder, operator: c.Operator, given: dict[str, Any], make: Callable[..., Evaluation]
) -> tuple[Node, FunctionProto, list[Value]]:
    """A call, the function for it, and the values of that function's results."""
    outer = make({}, operator.lets, builder)
    usual = next((item.dtype for item in given.values() if isinstance(item, Value)), 0)
    inputs: dict[c.Variable, Value] = {}
    attributes: dict[c.Variable, tuple[int, Any]] = {}
    for parameter in operator.parameters:
        item = given.get(parameter.name)
        item = outer.value(parameter.default) if item is None and parameter.default else item
        if item is None:
            raise UnknownError(f"`{operator.name}` needs `{parameter.name}`, which is absent")
        if parameter.kind is c.Kind.ATTR:
            item = outer.contents(item)
            kind = conversions.attribute_kind(item)
            attributes[parameter] = (
                kind,
                conversions.to_attribute(item, kind, parameter.name, usual),
            )
        else:
            inputs[parameter] = builder.tensor(item, usual if isinstance(item, int | float) else 0)
    references = {p: AttributeReference(p.name, kind) for p, (kind, _) in attributes.items()}
    try:
        function, results = _define(builder, operator, inputs, references, make)
    except UnknownError:
        # The body computes with an attribute, so this call gets a body of its own.
        values = {parameter: content for parameter, (_, content) in attributes.items()}
        function, results = _define(builder, operator, inputs, values, make)
    node = Node.new(operator.name, list(inputs.values()), len(results))
    for parameter, (kind, content) in attributes.items():
        encode_attribute(node.proto.attribute.add(), parameter.name, kind, content)
    return node, function, results


def _define(
    caller: Builder,
    operator: c.Operator,
    arguments: dict[c.Variable, Value],
    attributes: dict[c.Variable, Any],
    make: Callable[..., Evaluation],
) -> tuple[FunctionProto, list[Value]]:
    builder = Builder(caller.analysis, caller.scope, caller.target, caller.matched)
    builder.functions, builder.needs = caller.functions, caller.needs
    evaluator = make(dict(attributes), operator.lets, builder)
    inputs = builder.size_sources = []
    for parameter, argument in arguments.items():
        constraints.require(parameter, argument, evaluator.bindings, evaluator.value)
        inputs.append(Value(parameter.name, caller.scope))
        inputs[-1].dtype, inputs[-1].shape = argument.dtype, argument.shape
        evaluator.bindings[parameter] = inputs[-1]
    results: list[Value] = []
    for expression in operator.results:
        result = builder.tensor(evaluator.value(expression), 0)
        if result.producer is None or result in results:
            copy = Node.new("Identity", [result])
            caller.analysis.infer(copy, builder.opset)
            result = next(value for value in copy.outputs if value)
        results.append(result)
    domain, _, name = operator.name.rpartition(".")
    function = FunctionProto(domain=domain, name=name, doc_string=operator.doc or None)
    function.input.extend(value.name for value in inputs)
    function.attribute.extend(parameter.name for parameter in attributes)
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
        function.opset_import.append(helper.make_opsetid(used, 1 if used else builder.opset))
    return function, results


def _register(builder: Builder, function: FunctionProto) -> str:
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
