"""Building the use-def index of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, ModelProto, TensorProto

from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import subgraphs, with_subgraphs
from rewrite_dsl.graph.constants import constant_value
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.operators.traits import STANDARD_DOMAINS
from rewrite_dsl.traversal import post_order

_CACHED_BYTES = 4096


class Graph:
    """A model's main graph and functions. Change it only through `graph.edit.apply`."""

    def __init__(self, stored: StoredModel) -> None:
        model = stored.proto
        self.stored = stored
        self.value_names: Counter[str] = Counter()  # sibling subgraphs may share a name
        self.node_names: Counter[str] = Counter()
        self.shadowing: list[Value] = []  # values that hide an outer one's name
        self.new_functions: list[FunctionProto] = []
        self.dropped_functions: set[tuple[str, str, str]] = set()
        self.pure_operators: set[str] = set()  # rules have matched or defined these
        self.stems: dict[str, str] = {}  # by the name of a new value, the old one that it serves
        self._suffixes: dict[str, int] = {}
        self._clock = 0
        self._local = {(function.domain, function.name) for function in model.functions}
        self.opset = standard_opset(model)
        self.main = self.index(model.graph, self.opset)
        self.functions = {
            (f.domain, f.name, f.overload): self.index(f, standard_opset(f) or self.opset)
            for f in model.functions
        }

    def index(
        self, proto: GraphProto | FunctionProto, opset: int, sees: Scope | None = None
    ) -> Scope:
        """Index a graph or function that no node holds. One for training `sees` the main graph."""
        scope = Scope(proto, opset, None)
        self._fill(scope, [{v.name: v for v in (*sees.values(), *sees.constants)}] if sees else [])
        self._number(scope)
        return scope

    def scopes(self) -> list[Scope]:
        """The main graph, the functions, and all their subgraphs."""
        return [scope for root in (self.main, *self.functions.values()) for scope in root.inwards()]

    def function_of(self, node: Node) -> Scope | None:
        if not self.functions:
            return None
        return self.functions.get((node.proto.domain, node.proto.op_type, node.proto.overload))

    def called_functions(self) -> set[Scope]:
        """By the main graph, or by another of them."""
        found: set[Scope] = set()
        callers = [self.main]
        while callers:
            called = set(filter(None, map(self.function_of, callers.pop().all_nodes()))) - found
            found |= called
            callers += called
        return found

    def drop_functions(self, unwanted: set[Scope]) -> None:
        """Those stay that the file's other functions or its training steps may still call."""
        kept = [scope for scope in self.functions.values() if scope not in unwanted]
        for scope in kept:  # The list grows as it is walked.
            called = unwanted.intersection(map(self.function_of, scope.all_nodes()))
            unwanted = unwanted - called
            kept += called
        if not self.stored.proto.training_info:
            self.dropped_functions |= {
                k for k, scope in self.functions.items() if scope in unwanted
            }
            self.functions = {k: s for k, s in self.functions.items() if s not in unwanted}

    def read(self, value: Value) -> NDArray[Any]:
        """The contents of a constant. Large ones are read anew each time."""
        if value.array is not None:
            return value.array
        assert value.tensor is not None
        array = self.stored.read(value.tensor)
        if array.nbytes <= _CACHED_BYTES:
            value.array = array
        return array

    def fresh_name(self, wanted: str, taken: Counter[str]) -> str:
        """Reserve `wanted`, or that name with a number, among value names or node names."""
        name = wanted
        while taken.get(name):
            self._suffixes[wanted] = number = self._suffixes.get(wanted, 1) + 1
            name = f"{wanted}_{number}"
        taken[name] = 1
        return name

    def release_node_names(self, names: list[str]) -> None:
        """Make them free for `fresh_name`, whose numbers start over."""
        self.node_names.subtract(names)
        self._suffixes.clear()

    def _fault(self, message: str) -> ModelError:
        return ModelError(f"{self.stored.name}: {message}")

    def _fill(self, scope: Scope, outer: list[dict[str, Value]]) -> None:
        values: dict[str, Value] = {}

        def define(name: str) -> Value:
            if name in values:
                raise self._fault(f"the value {name!r} is defined twice")
            value = values[name] = Value(name, scope)
            return value

        def find(name: str, reader: Node | None) -> Value:
            for visible in (values, *outer):
                if name in visible:
                    return visible[name]
            what = f"node {reader.label!r} reads" if reader else "the graph's outputs include"
            raise self._fault(f"{what} the value {name!r}, which nothing produces")

        proto = scope.proto
        for declared in proto.input:
            scope.inputs.append(define(declared if isinstance(declared, str) else declared.name))
            scope.inputs[-1].is_input = True
        if isinstance(proto, GraphProto):
            for tensor in proto.initializer:
                value = values.get(tensor.name)
                if value is None or not value.is_input:
                    value = define(tensor.name)
                    value.is_constant = self.stored.readable(tensor)
                    scope.constants[value] = None
                value.tensor = tensor
            for sparse in proto.sparse_initializer:
                if sparse.values.name not in values:
                    define(sparse.values.name)
        names: dict[str, str] = {}  # one string for each operator, which is hashed only once
        for place, item in enumerate(proto.node[:]):
            domain, op = item.domain, item.op_type
            if domain not in STANDARD_DOMAINS or (self._local and (domain, op) in self._local):
                op = f"{domain}.{op}"
            node = Node(names.setdefault(op, op), item, item.name)
            node.scope, node.place = scope, place
            scope.nodes[node] = None
            for name in item.output[:]:
                output = define(name) if name else None
                node.outputs.append(output)
                if output:
                    output.producer = node
            if op == "Constant":
                self._read_constant(node)
        for node in scope.nodes:
            for name in node.proto.input[:]:
                node.inputs.append((values.get(name) or find(name, node)) if name else None)
            if not node.proto.attribute:
                node.known_bytes = ()
            elif bodies := subgraphs(node.proto):
                node.subgraphs = [Scope(body, scope.opset, node) for body in bodies]
                scope.may_nest = True
                for subgraph in node.subgraphs:
                    self._fill(subgraph, [values, *outer])
        for declared in proto.output:
            scope.outputs.append(
                find(declared if isinstance(declared, str) else declared.name, None)
            )
            scope.outputs[-1].exports += 1
        if isinstance(proto, GraphProto):
            self._pin(proto, values, is_main=proto is self.stored.proto.graph)
        self._check_text(scope, values)
        self.value_names.update(values.keys())
        self.value_names.update(info.name for info in proto.value_info if info.name not in values)
        self.node_names.update([node.name for node in scope.nodes])
        for visible in outer:
            self.shadowing += [value for name, value in values.items() if name in visible]

    def _check_text(self, scope: Scope, values: dict[str, Value]) -> None:
        """Protobuf gives bytes for a string that is not UTF-8, and will not take them back."""
        names = [*values, *[node.name for node in scope.nodes], *{n.op for n in scope.nodes}]
        if set(map(type, names)) - {str}:
            garbled = next(name for name in names if not isinstance(name, str))
            raise self._fault(f"the name {garbled!r} is not UTF-8")

    def _read_constant(self, node: Node) -> None:
        value = node.outputs[0] if node.outputs else None
        if value is None or node.proto.input or len(node.proto.attribute) != 1:
            return
        content = constant_value(node.proto)
        if isinstance(content, TensorProto):
            value.tensor, value.is_constant = content, self.stored.readable(content)
        elif content is not None and content.dtype != object:
            value.array, value.is_constant = content, True

    def _pin(self, proto: GraphProto, values: dict[str, Value], *, is_main: bool) -> None:
        """Keep the values that annotations and training steps refer to by name."""
        annotations = proto.quantization_annotation
        pinned = {entry.value for a in annotations for entry in a.quant_parameter_tensor_names}
        for training in self.stored.proto.training_info:
            trained = {b.key for b in (*training.update_binding, *training.initialization_binding)}
            for name in trained & values.keys():
                values[name].is_constant = False
            if is_main:
                mentioned = _names_in(training.algorithm) | _names_in(training.initialization)
                pinned |= mentioned | trained
                self.value_names.update(mentioned - values.keys())
        for name in pinned & values.keys():
            values[name].exports += 1

    def _number(self, scope: Scope) -> None:
        """Order the nodes depth first from the outputs, so that the file's order has no effect."""
        ordered: dict[Node, None] = {}

        def starts() -> Iterator[Node]:
            yield from (v.producer for v in scope.outputs if v.producer and v.scope is scope)
            dead = [node for node in scope.nodes if node not in ordered]
            yield from sorted(dead, key=lambda n: ([v.name for v in n.outputs if v], n.name))

        try:
            for node in post_order(starts(), _producers_in_canonical_order):
                for subgraph in node.subgraphs:
                    self._number(subgraph)
                node.order = self._clock = self._clock + 1
                ordered[node] = None
                for value in node.inputs:
                    if value:
                        value.readers[node] = None
        except CycleError as cycle:
            label = cycle.args[1].label
            raise self._fault(f"the graph has a cycle through node {label!r}") from None
        scope.nodes = ordered


def _producers_in_canonical_order(node: Node) -> list[Node]:
    values = node.inputs
    if node.subgraphs:
        values = [*values, *sorted(node.dependencies(), key=lambda value: value.name)]
    producers = []
    for value in values:
        if value and value.producer and value.scope is node.scope:
            producers.append(value.producer)
    return producers


def _names_in(graph: GraphProto) -> set[str]:
    names: set[str] = set()
    for body in with_subgraphs(graph):
        names.update(item.name for item in (*body.input, *body.output))
        names.update(tensor.name for tensor in body.initializer)
        names.update(name for node in body.node for name in (*node.input, *node.output))
    return names


def standard_opset(proto: ModelProto | FunctionProto) -> int:
    return max((o.version for o in proto.opset_import if o.domain in STANDARD_DOMAINS), default=0)
