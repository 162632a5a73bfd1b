"""ONNX's inference, given nothing that the file only claims."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    TypeProto,
    ValueInfoProto,
    checker,
    helper,
    shape_inference,
)

from rewrite_dsl.graph import ir_versions
from rewrite_dsl.graph.bodies import Body, all_bodies, with_subgraphs

FunctionKey = tuple[str, str, str]
Typing = dict[str, int]
"""Element types by value name."""


def infer(original: ModelProto) -> ModelProto:
    """A copy with the types and shapes that follow from the main graph's inputs.

    Stored element types stay, since no runtime loads a model that is wrong about one.
    """
    model = ModelProto()
    model.CopyFrom(original)
    contract = model.graph
    for body in all_bodies(model):
        claims = list(body.value_info)
        if isinstance(body, GraphProto):
            claims += body.output if body is contract else (*body.input, *body.output)
            if model.ir_version >= ir_versions.CONSTANT_INITIALIZERS:
                _drop_defaults(body)
        for value in claims:
            _forget_shape(value.type)
    return _inferred(model)


def declared_types(body: Body) -> dict[str, TypeProto]:
    types = {value.name: value.type for value in body.value_info}
    if isinstance(body, GraphProto):
        types |= {v.name: v.type for v in body.output if v.type.WhichOneof("value")}
        for tensor in body.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims[:])
        types |= {value.name: value.type for value in body.input}
    return types


def key_of(function: FunctionProto) -> FunctionKey:
    return function.domain, function.name, function.overload


def typings_of_functions(inferred: ModelProto) -> dict[FunctionKey, list[Typing]]:
    """The element types within each function, once for each way in which it is called."""
    functions = {key_of(function): function for function in inferred.functions}
    found: dict[FunctionKey, dict[tuple[int, ...], Typing]] = defaultdict(dict)
    callers = [(inferred.graph, _typing(inferred.graph))]
    for graph, typing in callers:  # The list grows as it is walked.
        for node in (node for body in with_subgraphs(graph) for node in body.node):
            key = node.domain, node.op_type, node.overload
            given = tuple(typing.get(name, 0) for name in node.input)
            if key in functions and given not in found[key]:
                callee = _called(functions[key], given, inferred)
                found[key][given] = _typing(callee)
                callers.append((callee, found[key][given]))
    return {key: list(typings.values()) for key, typings in found.items()}


def _called(function: FunctionProto, given: Sequence[int], model: ModelProto) -> GraphProto:
    graph = GraphProto(node=function.node, value_info=function.value_info)
    for name, element in zip(function.input, given, strict=False):
        typed = helper.make_tensor_value_info(name, element, None)
        graph.input.append(typed if element else ValueInfoProto(name=name))
    alone = ModelProto(ir_version=model.ir_version, graph=graph, functions=model.functions)
    alone.opset_import.extend(function.opset_import)
    return _inferred(alone).graph


def _typing(graph: GraphProto) -> Typing:
    typing: Typing = {}
    for body in with_subgraphs(graph):
        for name, proto in declared_types(body).items():
            element = proto.tensor_type.elem_type
            if typing.setdefault(name, element) != element:  # Siblings may share a name.
                typing[name] = 0
    return typing


def _inferred(model: ModelProto) -> ModelProto:
    try:
        return shape_inference.infer_shapes(model)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return model


def _drop_defaults(graph: GraphProto) -> None:
    """Inference would read them as constants, though a caller can override them."""
    inputs = {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in inputs:
            del graph.initializer[index]


def _forget_shape(proto: TypeProto) -> None:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        getattr(proto, kind).ClearField("shape")
    elif kind in ("sequence_type", "optional_type"):
        _forget_shape(getattr(proto, kind).elem_type)
    elif kind == "map_type":
        _forget_shape(proto.map_type.value_type)
