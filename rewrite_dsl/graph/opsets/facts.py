"""What a conversion may ask about the model as it was. Each answer is worked out on demand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    helper,
    shape_inference,
)

from rewrite_dsl.graph.attributes import decode_attribute
from rewrite_dsl.graph.storage import StoredModel

Body = GraphProto | FunctionProto
Ranks = Callable[[], Mapping[str, int]]
STANDARD_DOMAINS = ("", "ai.onnx")

_CONSTANT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_string": object,
    "value_strings": object,
}


def roots(model: ModelProto) -> list[Body]:
    """The bodies that no node holds."""
    training = [g for info in model.training_info for g in (info.initialization, info.algorithm)]
    return [model.graph, *model.functions, *training]


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == attribute.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == attribute.GRAPHS:
            yield from attribute.graphs


class Facts:
    def __init__(self, model: StoredModel, ranks: Ranks | None) -> None:
        self.model = model
        self._ranks = ranks

    @cached_property
    def inferred(self) -> ModelProto:
        """The skeleton with the types and shapes that ONNX can infer."""
        model = ModelProto()
        model.CopyFrom(self.model.proto)
        # Sizes in annotations go stale when someone makes a model's inputs dynamic.
        for body in _bodies(model):
            outputs = body.output if isinstance(body, GraphProto) else ()
            for value in (*body.value_info, *outputs):
                for dim in value.type.tensor_type.shape.dim:
                    dim.Clear()
        try:
            return shape_inference.infer_shapes(model)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
            return model

    @cached_property
    def engine_ranks(self) -> Mapping[str, int]:
        return self._ranks() if self._ranks else {}

    @cached_property
    def bodies(self) -> list[Body]:
        return _bodies(self.model.proto)

    @cached_property
    def definitions(self) -> Counter[str]:
        """How many scopes define each value name."""
        names: list[str] = []
        for body in self.bodies:
            if isinstance(body, FunctionProto):
                names += body.input
            else:
                stored = (*body.initializer, *(sparse.values for sparse in body.sparse_initializer))
                names += {value.name for value in body.input} | {tensor.name for tensor in stored}
            for node in body.node:
                names += node.output[:]
        return Counter(names)

    @cached_property
    def names(self) -> set[str]:
        """Every name of a value, even one that only a stale annotation still mentions."""
        stale = {value.name for body in self.bodies for value in body.value_info}
        return stale.union(self.definitions)

    @cached_property
    def node_names(self) -> set[str]:
        return {node.name for body in self.bodies for node in body.node}

    @cached_property
    def read_values(self) -> set[str]:
        names = {name for body in self.bodies for node in body.node for name in node.input}
        for body in self.bodies:
            names.update(v if isinstance(v, str) else v.name for v in body.output)
        return names

    @cached_property
    def types_in_use(self) -> set[str]:
        """Every type that is declared, inferred or asked for anywhere in the model."""
        types, elements = set(), set()
        for body in _bodies(self.inferred):
            types |= set(map(type_name, _declared_types(body).values()))
            for node in body.node:
                for attribute in node.attribute:
                    if attribute.name in ("to", "dtype", "output_dtype", "output_datatype"):
                        elements.add(attribute.i)
                    elif attribute.HasField("t"):
                        elements.add(attribute.t.data_type)
        types |= {type_name(helper.make_tensor_type_proto(element, None)) for element in elements}
        return {name for name in types if name}

    def is_always_given(self, function: FunctionProto, parameter: str) -> bool:
        """Whether an attribute of a function has a value in every call."""
        if any(default.name == parameter for default in function.attribute_proto):
            return True
        return all(
            any(given.name == parameter and not given.ref_attr_name for given in node.attribute)
            for body in self.bodies
            for node in body.node
            if (node.op_type, node.domain) == (function.name, function.domain)
        )


class Scope:
    """The values that one body can see. `locate` finds that body in any copy of the model."""

    def __init__(
        self, facts: Facts, locate: Callable[[ModelProto], Body], outer: Scope | None = None
    ) -> None:
        self.facts = facts
        self._locate = locate
        self._outer = outer
        self.body = body = locate(facts.model.proto)
        own = body if isinstance(body, FunctionProto) else None
        self.function: FunctionProto | None = outer.function if outer else own

    def inner(self, node: int, subgraph: int) -> Scope:
        def locate(model: ModelProto) -> Body:
            return list(subgraphs(self._locate(model).node[node]))[subgraph]

        return Scope(self.facts, locate, self)

    def type(self, name: str) -> TypeProto:
        """The type of a value, which is empty where nothing is known."""
        if name in self._types:
            return self._types[name]
        return self._outer.type(name) if self._outer else TypeProto()

    def shape(self, name: str) -> list[int | None] | None:
        tensor = self.type(name).tensor_type
        if not tensor.HasField("shape"):
            return None
        return [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None
            for d in tensor.shape.dim
        ]

    def rank(self, name: str) -> int | None:
        if (shape := self.shape(name)) is not None:
            return len(shape)
        if self.function is not None or self.facts.definitions[name] != 1:
            return None  # The engine's ranks go by name alone.
        return self.facts.engine_ranks.get(name)

    def constant(self, name: str) -> NDArray[Any] | None:
        if name not in self._constants:
            return self._outer.constant(name) if self._outer else None
        value = self._constants[name]
        if not isinstance(value, TensorProto):
            return value
        return self.facts.model.read(value) if self.facts.model.readable(value) else None

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return _declared_types(self._locate(self.facts.inferred))

    @cached_property
    def _constants(self) -> dict[str, TensorProto | NDArray[Any] | None]:
        body, model = self.body, self.facts.model.proto
        constants: dict[str, TensorProto | NDArray[Any] | None] = {}
        if isinstance(body, GraphProto):
            inputs = dict.fromkeys(value.name for value in body.input)
            stored = {tensor.name: tensor for tensor in body.initializer}
            # From IR version 4 on, an initializer that is also an input can be overridden.
            constants |= inputs | stored if model.ir_version < 4 else stored | inputs
            trained = (pair.key for info in model.training_info for pair in info.update_binding)
            constants |= dict.fromkeys(trained)
        for node in body.node:
            if node.op_type == "Constant" and node.domain in STANDARD_DOMAINS and node.output:
                constants[node.output[0]] = constant_value(node)
        return constants


def constant_value(node: NodeProto) -> TensorProto | NDArray[Any] | None:
    for attribute in node.attribute:
        if attribute.name == "value" and not attribute.ref_attr_name:
            return attribute.t
        if attribute.name in _CONSTANT_TYPES and not attribute.ref_attr_name:
            return np.array(decode_attribute(attribute), _CONSTANT_TYPES[attribute.name])
    return None


def type_name(proto: TypeProto) -> str | None:
    """A type as operator schemas spell it, such as `seq(tensor(float))`."""
    if proto.HasField("sequence_type"):
        kind, inner = "seq", type_name(proto.sequence_type.elem_type)
    elif proto.HasField("optional_type"):
        kind, inner = "optional", type_name(proto.optional_type.elem_type)
    elif (element := proto.tensor_type.elem_type) and element in TensorProto.DataType.values():
        kind, inner = "tensor", TensorProto.DataType.Name(element).lower()
    else:
        return None
    return inner and f"{kind}({inner})"


def _bodies(model: ModelProto) -> list[Body]:
    bodies = roots(model)
    for body in bodies:  # The list grows as it is walked.
        for node in body.node:
            if node.attribute:
                bodies.extend(subgraphs(node))
    return bodies


def _declared_types(body: Body) -> dict[str, TypeProto]:
    types = {value.name: value.type for value in body.value_info}
    if isinstance(body, GraphProto):
        for tensor in body.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims[:])
        types |= {v.name: v.type for v in body.output if v.type.WhichOneof("value")}
        types |= {value.name: value.type for value in body.input}
    return types
