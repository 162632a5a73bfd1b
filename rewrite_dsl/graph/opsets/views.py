"""What a conversion may ask about the model as it was. Each answer is worked out on demand."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    helper,
)

from rewrite_dsl.graph.bodies import Body, all_bodies, subgraphs
from rewrite_dsl.graph.ir_versions import TYPE_ATTRIBUTES
from rewrite_dsl.graph.opsets import inferred
from rewrite_dsl.graph.opsets.inferred import FunctionKey, Typing, declared_types
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators import schemas
from rewrite_dsl.operators.attributes import decode_attribute
from rewrite_dsl.operators.traits import STANDARD_DOMAINS, operator_of

Ranks = Callable[[], Mapping[str, int]]

_CONSTANT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_string": object,
    "value_strings": object,
}


class ModelView:
    def __init__(self, model: StoredModel, ranks: Ranks | None) -> None:
        self.model = model
        self._ranks = ranks

    @cached_property
    def typed(self) -> ModelProto:
        """The skeleton with the types and shapes that ONNX can infer."""
        return inferred.infer(self.model.proto)

    @cached_property
    def typings(self) -> dict[FunctionKey, list[Typing]]:
        return inferred.typings_of_functions(self.typed)

    @cached_property
    def engine_ranks(self) -> Mapping[str, int]:
        return self._ranks() if self._ranks else {}

    @cached_property
    def bodies(self) -> list[Body]:
        return all_bodies(self.model.proto)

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
    def readers(self) -> dict[str, list[NodeProto]]:
        """By name alone, so with those of any other value of that name."""
        readers = defaultdict(list)
        for body in self.bodies:
            for node in body.node:
                for name in node.input:
                    readers[name].append(node)
        return dict(readers)

    @cached_property
    def outputs(self) -> set[str]:
        return {v if isinstance(v, str) else v.name for body in self.bodies for v in body.output}

    @cached_property
    def read_values(self) -> set[str]:
        return self.outputs.union(self.readers)

    @cached_property
    def types_in_use(self) -> set[str]:
        """Every type that is declared, inferred or asked for anywhere in the model."""
        types, elements = set(), set()
        for body in all_bodies(self.typed):
            types |= set(map(type_name, declared_types(body).values()))
            for node in body.node:
                for attribute in node.attribute:
                    if attribute.name in TYPE_ATTRIBUTES:
                        elements.add(attribute.i)
                    elif attribute.HasField("t"):
                        elements.add(attribute.t.data_type)
        elements &= set(TensorProto.DataType.values())  # an attribute can hold any number
        types |= {type_name(helper.make_tensor_type_proto(element, None)) for element in elements}
        return {name for name in types if name}

    @cached_property
    def elements_in_use(self) -> set[int]:
        numbers = TensorProto.DataType.items()
        return {n for name, n in numbers if f"tensor({name.lower()})" in self.types_in_use}

    @cached_property
    def functions(self) -> set[FunctionKey]:
        return set(map(inferred.key_of, self.model.proto.functions))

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


class BodyView:
    """The values that one body can see. `locate` finds that body in any copy of the model."""

    def __init__(
        self, view: ModelView, locate: Callable[[ModelProto], Body], outer: BodyView | None = None
    ) -> None:
        self.view = view
        self.locate = locate
        self._outer = outer
        self.body = body = locate(view.model.proto)
        own = body if isinstance(body, FunctionProto) else None
        self.function: FunctionProto | None = outer.function if outer else own

    def inner(self, node: int, subgraph: int) -> BodyView:
        def locate(model: ModelProto) -> Body:
            return list(subgraphs(self.locate(model).node[node]))[subgraph]

        return BodyView(self.view, locate, self)

    def inwards(self) -> Iterator[BodyView]:
        """This scope, and all within it."""
        yield self
        for index, node in enumerate(self.body.node):
            for number, _ in enumerate(subgraphs(node)):
                yield from self.inner(index, number).inwards()

    def type(self, name: str) -> TypeProto:
        """The type of a value, which is empty where nothing is known."""
        if name in self._types:
            return self._types[name]
        return self._outer.type(name) if self._outer else TypeProto()

    def element_types(self, names: Sequence[str]) -> set[tuple[int, ...]]:
        """Those of the values, with 0 for unknown. In a function, calls may differ in them."""
        calls = self.view.typings.get(inferred.key_of(self.function)) if self.function else None
        own = {name: self.type(name).tensor_type.elem_type for name in names}
        return {tuple(own[n] or typing.get(n, 0) for n in names) for typing in calls or [{}]}

    def element_type(self, name: str) -> int:
        """Zero if it is unknown, or not always the same."""
        (first,), *others = self.element_types([name])
        return 0 if others else first

    def possible_types(self, name: str) -> set[int]:
        """A value of unknown type can hardly have one that nothing else in the model has."""
        if name not in self._allowed and self._outer:
            return self._outer.possible_types(name)
        return self._allowed.get(name) or self.view.elements_in_use

    @cached_property
    def _allowed(self) -> dict[str, set[int]]:
        """What the schemas, onnxruntime's among them, leave of those types for each output."""
        allowed: dict[str, set[int]] = {}
        in_use = self.view.elements_in_use
        for node in self.body.node:
            for schema in schemas.versions(operator_of(node))[-1:]:
                for name, result in zip(node.output, schema.outputs, strict=False):
                    allowed[name] = in_use & schema.types[result.type]
                    for read, slot in zip(node.input, schema.inputs, strict=False):
                        if read and slot.type == result.type and not slot.variadic:
                            known = self.element_type(read)
                            allowed[name] &= {known} if known else allowed.get(read, in_use)
        return allowed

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
        if self.function is not None or self.view.definitions[name] != 1:
            return None  # The engine's ranks go by name alone.
        return self.view.engine_ranks.get(name)

    def is_always_given(self, parameter: str) -> bool:
        return self.function is None or self.view.is_always_given(self.function, parameter)

    def producer(self, name: str) -> NodeProto | None:
        return self._producers.get(name) or (self._outer.producer(name) if self._outer else None)

    def is_constant(self, name: str) -> bool:
        if name not in self._constants:
            return self._outer is not None and self._outer.is_constant(name)
        return self._constants[name] is not None

    def constant(self, name: str) -> NDArray[Any] | None:
        if name not in self._constants:
            return self._outer.constant(name) if self._outer else None
        value = self._constants[name]
        if not isinstance(value, TensorProto):
            return value
        return self.view.model.read(value) if self.view.model.readable(value) else None

    @cached_property
    def _producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.body.node for name in node.output}

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return declared_types(self.locate(self.view.typed))

    @cached_property
    def _constants(self) -> dict[str, TensorProto | NDArray[Any] | None]:
        body, model = self.body, self.view.model.proto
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
