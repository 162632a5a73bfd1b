"""What a conversion may ask about the model as it was, by the names in its protobuf.

The answers are the graph's and the analysis's. The analysis runs only when a step needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, TypeProto

from rewrite_dsl.analysis.facts import Facts
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph import bodies, ir_versions
from rewrite_dsl.graph.core import Scope, Value
from rewrite_dsl.graph.index import Graph, standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators import dtypes, schemas

_Typing = dict[str, int]
"""Element types by value name."""

_TENSOR_TYPES = {
    number: f"tensor({name})" for name, number in dtypes.BY_SCHEMA_NAME.items() if number
}


class ModelView:
    def __init__(self, model: StoredModel) -> None:
        self.model = model
        self.graph = graph = Graph(model)
        self.roots = [graph.main]  # one for each of `bodies.roots`
        for body in bodies.roots(model.proto)[1:]:
            if isinstance(body, FunctionProto):
                self.roots.append(graph.index(body, standard_opset(body) or graph.opset))
            else:
                self.roots.append(graph.index(body, graph.opset, sees=graph.main))
        self.scopes = [scope for root in self.roots for scope in root.inwards()]
        if model.proto.ir_version < ir_versions.CONSTANT_INITIALIZERS:
            # Every weight is listed as an input there, but no caller can give one.
            for scope in self.scopes:
                for value in scope.inputs:
                    if value.tensor is not None:
                        value.is_constant = model.readable(value.tensor)
                        scope.constants[value] = None

    @cached_property
    def analysis(self) -> Analysis:
        analysis = Analysis(self.graph)
        for root in self.roots[1:]:
            analysis.enter(root)
        return analysis

    @cached_property
    def typings(self) -> dict[tuple[str, str, str], dict[tuple[int, ...], _Typing]]:
        """The element types within each function, by those of the arguments of its calls."""
        found: dict[tuple[str, str, str], dict[tuple[int, ...], _Typing]] = defaultdict(dict)
        analysis, callers = self.analysis, [self.graph.main]
        for caller in callers:  # The list grows as it is walked.
            for node in caller.all_nodes():
                key = node.proto.domain, node.proto.op_type, node.proto.overload
                given = tuple(value.dtype if value else 0 for value in node.inputs)
                if (function := self.graph.functions.get(key)) and given not in found[key]:
                    callers.append(body := self.graph.index(function.proto, function.opset))
                    analysis.enter(body, [Facts(dtype) for dtype in given])
                    found[key][given] = _typing(body)
        return found

    def type_name(self, value: Value) -> str | None:
        """As schemas spell it, such as `seq(tensor(float))`."""
        declared = self.analysis.claims.declared_type(value)
        return _TENSOR_TYPES.get(value.dtype) or _spelled(declared)

    @cached_property
    def types_in_use(self) -> set[str]:
        """Every type that is declared, inferred or asked for anywhere in the model."""
        found = {
            self.type_name(v) for scope in self.scopes for v in (*scope.values(), *scope.constants)
        }
        collections: set[str] = set()
        for scope in self.scopes:
            for node in scope.nodes:
                collections |= _collections_made(node.op, scope.opset)
                for attribute in node.proto.attribute:
                    is_type = attribute.name in ir_versions.TYPE_ATTRIBUTES
                    found.add(_TENSOR_TYPES.get(attribute.i if is_type else attribute.t.data_type))
        # The analysis does not tell a sequence from an optional, but their makers' schemas do.
        used = {name for name in found if name}
        members = {name.rstrip(")").rpartition("(")[2] for name in used}
        return used | {c for c in collections if c.rstrip(")").rpartition("(")[2] in members}

    @cached_property
    def elements_in_use(self) -> set[int]:
        return {number for number, name in _TENSOR_TYPES.items() if name in self.types_in_use}

    @cached_property
    def possible_types(self) -> dict[Value, set[int]]:
        """What the schemas, onnxruntime's among them, leave of those types for each output."""
        possible: dict[Value, set[int]] = {}
        in_use = self.elements_in_use
        for node in (node for root in self.roots for node in root.all_nodes()):
            for schema in schemas.versions(node.op)[-1:]:
                for value, result in zip(node.outputs, schema.outputs, strict=False):
                    left = in_use & schema.types[result.type]
                    for read, slot in zip(node.inputs, schema.inputs, strict=False):
                        if read and slot.type == result.type and not slot.variadic:
                            left &= possible.get(read, in_use)
                    if value:
                        possible[value] = left
        return possible


class BodyView:
    """The values that the nodes of one body read and give. Any other name is unknown."""

    def __init__(self, view: ModelView, scope: Scope) -> None:
        self.view = view
        self.nodes = sorted(scope.nodes, key=lambda node: node.place)
        *_, root = scope.outwards()
        self.function = root.proto if isinstance(root.proto, FunctionProto) else None
        self._values = {v.name: v for n in self.nodes for v in (*n.inputs, *n.outputs) if v}

    def inwards(self) -> Iterator[BodyView]:
        """This body, and all within it."""
        yield self
        for node in self.nodes:
            for scope in node.subgraphs:
                yield from BodyView(self.view, scope).inwards()

    def value(self, name: str) -> Value:
        return self._values.get(name) or Value(name)

    def _inferred(self, name: str) -> Value:
        _ = self.view.analysis  # Making it fills in every value's type and shape.
        return self.value(name)

    def type_name(self, name: str) -> str | None:
        return self.view.type_name(self.value(name))

    def element_types(self, names: Sequence[str]) -> set[tuple[int, ...]]:
        """Those of the values, with 0 for unknown. In a function, calls may differ in them."""
        f = self.function
        calls = self.view.typings[f.domain, f.name, f.overload].values() if f else ()
        return {
            tuple(self._inferred(name).dtype or typing.get(name, 0) for name in names)
            for typing in calls or [{}]
        }

    def element_type(self, name: str) -> int:
        """Zero if it is unknown, or not always the same."""
        (first,), *others = self.element_types([name])
        return 0 if others else first

    def possible_types(self, name: str) -> set[int]:
        """A value of unknown type can hardly have one that nothing else in the model has."""
        return self.view.possible_types.get(self.value(name)) or self.view.elements_in_use

    def shape(self, name: str) -> list[int | None] | None:
        """With the sizes that are the same in every run."""
        value = self._inferred(name)
        if value.shape is None:
            return None
        return [s if isinstance(s, int) and not value.doubtful else None for s in value.shape]

    def rank(self, name: str) -> int | None:
        shape = self.shape(name)
        return None if shape is None else len(shape)

    def constant(self, name: str) -> NDArray[Any] | None:
        value = self.value(name)
        return self.view.graph.read(value) if value.is_constant else None

    def is_always_given(self, parameter: str) -> bool:
        """Whether this attribute of the enclosing function has a value in every call."""
        function = self.function
        if function is None:
            return False
        return any(default.name == parameter for default in function.attribute_proto) or all(
            any(given.name == parameter and not given.ref_attr_name for given in call.attribute)
            for call in (node.proto for scope in self.view.scopes for node in scope.nodes)
            if (call.op_type, call.domain) == (function.name, function.domain)
        )


def _typing(body: Scope) -> _Typing:
    typing: _Typing = {}
    for scope in body.inwards():
        for value in (*scope.values(), *scope.constants):
            if typing.setdefault(value.name, value.dtype) != value.dtype:  # Siblings may share one.
                typing[value.name] = 0
    return typing


@cache
def _collections_made(op: str, opset: int) -> set[str]:
    """The types that it may give, if it gives a sequence or an optional whatever it reads."""
    schema = schemas.onnx_schema(op, opset)
    types = schema.outputs[0].types if schema and schema.outputs else set()
    return set() if any(name.startswith("tensor") for name in types) else set(types)


def _spelled(proto: TypeProto) -> str | None:
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if proto.HasField(field):
            inner = _spelled(getattr(proto, field).elem_type)
            return inner and f"{word}({inner})"
    return _TENSOR_TYPES.get(proto.tensor_type.elem_type)
