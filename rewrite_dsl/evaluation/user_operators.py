"""Calls of an author's own `op` or `extern op`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Protocol

from onnx import AttributeProto, FunctionProto, TensorProto

from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.analysis.facts import Facts, facts_of
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.evaluation import constraints, conversions, own_functions
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.write import sync_names
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.vocabulary import ATTRIBUTE_TYPES, DTYPES
from rewrite_dsl.operators.attributes import AttributeReference, encode_attribute
from rewrite_dsl.operators.definitions import instantiate
from rewrite_dsl.operators.schemas import Attribute, Schema, Slot


class Evaluation(Protocol):
    """The part of `evaluate.Evaluator` that is needed here."""

    bindings: dict[c.Variable, Any]

    def value(self, expression: c.Expression) -> Any: ...
    def contents(self, item: Any) -> Any: ...


Make = Callable[..., Evaluation]  # the Evaluator class, which calls this module
_KINDS = {name: AttributeProto.AttributeType.Value(name.upper()) for name in ATTRIBUTE_TYPES}


def call(builder: Builder, operator: c.Operator, given: dict[str, Any], make: Make) -> list[Value]:
    node, arguments = _new_call(builder, operator, given, make)
    if operator.is_extern:
        found = results(builder, operator, arguments, make)
    else:
        function, found = _function(builder, operator, node, arguments, make)
        if overload := own_functions.register(builder, function):
            node.proto.overload = overload
    outputs = [value for value in node.outputs if value]
    for output, result in zip(outputs, found, strict=True):
        builder.analysis.learn(output, facts_of(result))
    builder.check_support(node, builder.opset)
    return outputs


def arguments_of(node: Node, operator: c.Operator) -> dict[str, Any]:
    """What a node of the graph gives for each parameter, and its other attributes."""
    given = dict(node.attributes)
    for index, parameter in enumerate(_inputs(operator)):
        rest = node.inputs[index:]
        is_run = parameter.kind is c.Kind.INPUTS
        given[parameter.name] = rest if is_run else next(iter(rest), None)
    return given


def meaning_of(builder: Builder, operator: c.Operator, node: Node, make: Make) -> list[Value]:
    """New values that equal the outputs of a node of the graph, or at least are like them."""
    _, arguments = _new_call(builder, operator, arguments_of(node, operator), make)
    return results(builder, operator, arguments, make)


def results(
    caller: Builder, operator: c.Operator, arguments: dict[c.Variable, Any], make: Make
) -> list[Value]:
    builder = Builder(caller.analysis, caller.scope, caller.target, caller.matched)
    builder.is_free, builder.functions = True, caller.functions if caller.is_free else []
    builder.needs = caller.needs if caller.is_free else {}
    builder.size_sources = _tensors(arguments.values())
    evaluator = _bound(operator, arguments, builder, make)
    if operator.results:
        return [builder.tensor(evaluator.value(result), 0) for result in operator.results]
    usual = next((value.dtype for value in builder.size_sources), 0)
    return [_declared(builder, result, usual, evaluator) for result in operator.signature]


def _declared(builder: Builder, result: c.Constraint, usual: int, evaluator: Evaluation) -> Value:
    names = result.dtypes or ()
    allowed = [DTYPES[name] for name in names] or [usual]
    dtype = allowed[0] if len(allowed) == 1 else usual if usual in allowed else 0
    shape: list[Any] | None = None if result.shape is None else []
    for size in result.shape or ():
        if isinstance(size, c.Run):
            run = evaluator.bindings.get(size.variable) if size.variable else None
            shape = None if run is None or shape is None else shape + run
        elif shape is not None:
            found = None if isinstance(size, c.Anything) else evaluator.value(size)
            shape.append(found if isinstance(found, int | Poly) else None)
    value = Value()
    builder.analysis.learn(value, Facts(dtype, shape))
    return value


def _bound(
    operator: c.Operator, arguments: dict[c.Variable, Any], builder: Builder, make: Make
) -> Evaluation:
    evaluator = make(dict(arguments), operator.lets, builder)
    for parameter in _inputs(operator):
        for value in _tensors([arguments.get(parameter)]):
            constraints.check(parameter, value, evaluator.bindings, evaluator.value)
    return evaluator


def is_call_of(node: Node, operator: c.Operator, builder: Builder, make: Make) -> bool:
    """False if the model defines the node's operator, and not as the rule file does."""
    graph, proto = builder.graph, node.proto
    key = (proto.domain, proto.op_type, proto.overload)
    known = (*graph.stored.proto.functions, *graph.new_functions)
    theirs = next((f for f in known if (f.domain, f.name, f.overload) == key), None)
    if theirs is None or not operator.results:
        return theirs is None
    builder.is_free = True
    try:
        twin, arguments = _new_call(builder, operator, arguments_of(node, operator), make)
        ours, _ = _function(builder, operator, twin, arguments, make)
    except (UnknownError, conversions.InvalidError, TypeError, ValueError):
        return False
    for each in (twin, node):
        sync_names(each, each.proto)
    return own_functions.are_alike(instantiate(ours, twin.proto), instantiate(theirs, proto), graph)


def _inputs(operator: c.Operator) -> list[c.Variable]:
    return [p for p in operator.parameters if p.kind not in (c.Kind.ATTR, c.Kind.ATTRS)]


def _tensors(items: Iterable[Any]) -> list[Value]:
    runs = (item if isinstance(item, list) else [item] for item in items)
    return [item for run in runs for item in run if isinstance(item, Value)]


def _new_call(
    builder: Builder, operator: c.Operator, given: dict[str, Any], make: Make
) -> tuple[Node, dict[c.Variable, Any]]:
    """A node outside the graph, and what it gives each parameter."""
    outer = make({}, operator.lets, builder)
    usual = next((value.dtype for value in _tensors(given.values())), 0)
    node = Node.new(operator.name, [], operator.outputs)

    def tensor(item: Any) -> Value:
        return builder.tensor(item, usual if isinstance(item, int | float) else 0)

    def attribute(name: str, item: Any, declared: str = "") -> Any:
        item = outer.contents(item)
        is_proto = isinstance(item, TensorProto)
        kind = (
            AttributeProto.TENSOR
            if is_proto
            else _KINDS.get(declared) or conversions.attribute_kind(item)
        )
        content = conversions.to_attribute(item, kind, name, usual)
        encode_attribute(node.proto.attribute.add(), name, kind, content)
        return content

    arguments: dict[c.Variable, Any] = {}
    for parameter in operator.parameters:
        name, item = parameter.name, given.get(parameter.name)
        item = outer.value(parameter.default) if item is None and parameter.default else item
        if parameter.kind is c.Kind.ATTRS:
            others = sorted(given.keys() - {p.name for p in operator.parameters})
            item = {key: attribute(key, given[key]) for key in others if given[key] is not None}
        elif parameter.kind is c.Kind.INPUTS:
            item = [tensor(part) for part in item or ()]
            node.inputs += item
        elif item is None and not parameter.optional:
            raise UnknownError(f"`{operator.name}` needs `{name}`, which is absent")
        elif parameter.kind is c.Kind.ATTR:
            item = None if item is None else attribute(name, item, parameter.attribute_type)
        else:
            item = None if item is None else tensor(item)
            node.inputs.append(item)
        arguments[parameter] = item
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    return node, arguments


def _function(
    caller: Builder, operator: c.Operator, node: Node, arguments: dict[c.Variable, Any], make: Make
) -> tuple[FunctionProto, list[Value]]:
    """The function for a call, and the values of its results."""
    kinds = {attribute.name: attribute.type for attribute in node.proto.attribute}
    references = {
        p: AttributeReference(p.name, kinds[p.name]) for p in arguments if p.name in kinds
    }
    try:
        return _define(caller, operator, node, arguments | references, make)
    except UnknownError:
        # The body computes with an attribute, so this call gets a body of its own.
        return _define(caller, operator, node, arguments, make)


def _define(
    caller: Builder, operator: c.Operator, node: Node, arguments: dict[c.Variable, Any], make: Make
) -> tuple[FunctionProto, list[Value]]:
    builder = Builder(caller.analysis, caller.scope, caller.target, caller.matched)
    builder.functions, builder.needs = caller.functions, caller.needs
    # A target of one's own that lists the operator runs it whole.
    builder.is_free = caller.is_free or not caller.target.extends_built_in
    evaluator = _bound(operator, arguments, builder, make)
    inputs: list[Value] = []

    def stand_in(name: str, argument: Value | None) -> Value | None:
        inputs.append(Value(name, caller.scope))
        if argument:
            inputs[-1].dtype, inputs[-1].shape = argument.dtype, argument.shape
        return argument and inputs[-1]

    for parameter in _inputs(operator):
        name, item = parameter.name, arguments[parameter]
        evaluator.bindings[parameter] = (
            [stand_in(f"{name}_{index}", part) for index, part in enumerate(item)]
            if isinstance(item, list)
            else stand_in(name, item)
        )
    builder.size_sources = inputs = inputs[: len(node.inputs)]
    found = [builder.tensor(evaluator.value(result), 0) for result in operator.results]
    return own_functions.function_of(builder, operator, node, inputs, found)


@cache
def own_schema(operator: c.Operator) -> Schema:
    inputs = tuple(Slot(p.name, "", p.optional, p.kind is c.Kind.INPUTS) for p in _inputs(operator))
    attributes = {
        p.name: Attribute(0, False, _literal(p.default))
        for p in operator.parameters
        if p.kind is c.Kind.ATTR
    }
    outputs = (Slot("", "", False, False),) * operator.outputs
    positions = {slot.name: index for index, slot in enumerate(inputs)}
    return Schema(operator.name, 1, inputs, outputs, attributes, {}, positions, {})


def _literal(expression: c.Expression | None) -> Any:
    if isinstance(expression, c.Apply) and expression.function == "list":
        return [_literal(item) for item in expression.arguments]
    return expression.value if isinstance(expression, c.Constant) else None
