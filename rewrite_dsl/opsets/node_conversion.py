"""One node under conversion, and the edits that a step may make around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.bodies import Body
from rewrite_dsl.graph.constants import constant_nodes
from rewrite_dsl.graph.ir_versions import CONSTANT_INITIALIZERS
from rewrite_dsl.operators.attributes import decode_attribute
from rewrite_dsl.operators.registry import Registry
from rewrite_dsl.opsets.views import BodyView

_CONSTANT_ATTRIBUTES = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
}


class RefusalError(Exception):
    """The node has no exact form at the other opset. The text says why, and calls it "it"."""


@dataclass
class ConvertedBody:
    """The body that is being converted, in the copy of the model that replaces the original."""

    body: Body
    scope: BodyView
    opset: int
    ir_version: int
    constants: dict[tuple[str, tuple[int, ...], bytes], str] = field(default_factory=dict)


class NodeConversion:
    """New nodes are written as the opset that the node has just reached would have them.

    `convert` then takes each of them the rest of the way.
    """

    def __init__(
        self, node: NodeProto, into: ConvertedBody, convert: Callable[[NodeConversion, int], None]
    ) -> None:
        self.node = node
        self.into = into
        self.scope = into.scope
        self.before: list[NodeProto] = []
        self.after: list[NodeProto] = []
        self.version = 0
        self.is_replaced = False  # by the nodes before and after it
        self._convert = convert

    def nodes(self) -> list[NodeProto]:
        """All that take the node's place."""
        return [*self.before, *([] if self.is_replaced else [self.node]), *self.after]

    @contextmanager
    def keeping_sharding(self) -> Iterator[None]:
        """Around a change to the node. New constants may stand in for those that it shards."""
        node = self.node
        if not node.device_configurations:
            yield
            return
        inputs, before = node.input[:], {*node.input, *node.output}
        yield
        gone = (sharding.named_tensors(node) & before) - {*node.input, *node.output}
        is_wrapped = any(part.op_type != "Constant" for part in (*self.before, *self.after))
        if self.is_replaced or (gone and is_wrapped):
            raise RefusalError("other nodes would take over the tensors that it shards")
        pairs = zip(inputs, node.input, strict=False)
        fresh = {old: new for old, new in pairs if new not in before}
        sharding.follow(node, {name: fresh.get(name, "") for name in gone})

    def attribute(self, name: str) -> AttributeProto | None:
        return next((found for found in self.node.attribute if found.name == name), None)

    def is_parameter(self, name: str) -> bool:
        attribute = self.attribute(name)
        return attribute is not None and bool(attribute.ref_attr_name)

    def get(self, name: str, default: Any = None) -> Any:
        if self.is_parameter(name):
            raise RefusalError(f"its attribute {name} is a parameter of the function")
        attribute = self.attribute(name)
        return default if attribute is None else decode_attribute(attribute)

    def drop(self, *names: str) -> None:
        for index in reversed(range(len(self.node.attribute))):
            if self.node.attribute[index].name in names:
                del self.node.attribute[index]

    def pop(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.drop(name)
        return value

    def set(self, name: str, value: Any) -> None:
        kind = AttributeProto.INTS if value == [] else None
        try:
            new = helper.make_attribute(name, value, attr_type=kind)
        except (TypeError, ValueError) as error:
            raise RefusalError(f"no attribute can hold its {name}") from error
        if (old := self.attribute(name)) is None:
            self.node.attribute.append(new)
            return
        if old.doc_string:
            new.doc_string = old.doc_string
        old.CopyFrom(new)

    def input(self, index: int) -> str:
        return self.node.input[index] if index < len(self.node.input) else ""

    def set_input(self, index: int, name: str) -> None:
        inputs = self.node.input
        inputs.extend([""] * (index + 1 - len(inputs)))
        inputs[index] = name
        while inputs and not inputs[-1]:
            del inputs[-1]

    def rank(self, index: int = 0) -> int:
        rank = self.scope.rank(self.input(index))
        if rank is None:
            raise RefusalError(f"the rank of its input {self.input(index)!r} is unknown")
        return rank

    def element_type(self, index: int = 0) -> int:
        """Zero if it is unknown."""
        return self.scope.element_type(self.input(index))

    def constant_input(self, index: int) -> NDArray[Any]:
        value = self.scope.constant(self.input(index))
        if value is None:
            raise RefusalError(f"its input {self.input(index)!r} is not a constant")
        return value

    def take_input(self, index: int) -> NDArray[Any] | None:
        """Remove an optional input, which must be a constant, and give its value."""
        if not self.input(index):
            return None
        value = self.constant_input(index)
        self.set_input(index, "")
        return value

    def attribute_value(self, name: str, dtype: type) -> str:
        """A value that equals an attribute, even one that only a call of the function fixes."""
        attribute = self.attribute(name)
        if (
            attribute is None
            or not attribute.ref_attr_name
            or self.into.opset < 12
            or attribute.type not in _CONSTANT_ATTRIBUTES
            or not self.scope.is_always_given(attribute.ref_attr_name)
        ):
            return self.constant(name, self.get(name), dtype)
        node = self._new_node("Constant", [], self.fresh(name))
        node.attribute.append(attribute)
        node.attribute[0].name = _CONSTANT_ATTRIBUTES[attribute.type]
        self.before.append(node)
        return node.output[0]

    def constant(self, role: str, value: Any, dtype: Any = np.int64) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self.into.constants:
            name = self.into.constants[key] = self.fresh(role)
            tensor = self.scope.view.model.hold(array, name)
            body = self.into.body
            if isinstance(body, GraphProto) and self.into.ir_version >= CONSTANT_INITIALIZERS:
                body.initializer.append(tensor)
            else:
                self._give_by_nodes(tensor)
        return self.into.constants[key]

    def _give_by_nodes(self, tensor: TensorProto) -> None:
        graph = self.scope.view.graph
        fresh = partial(graph.fresh_name, taken=graph.value_names)
        nodes = constant_nodes(tensor, self.into.opset, graph.stored, fresh)
        if nodes is None:
            raise RefusalError("it needs a constant that no node can hold there")
        self.before += map(self.named, nodes)

    def prepend(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node before this one, and give its output."""
        output = self.fresh(op_type)
        self._add(self._new_node(op_type, list(inputs), output, **attributes), self.before)
        return output

    def append(self, op_type: str, *other_inputs: str, **attributes: Any) -> None:
        """Pass this node's first output through a new node, which takes over its name."""
        inner, outer = self.fresh(self.node.op_type), self.node.output[0]
        later, self.after = self.after, []  # they read what the new node now gives
        self._add(self._new_node(op_type, [inner, *other_inputs], outer, **attributes), self.after)
        self.after += later
        self.node.output[0] = inner

    def fresh(self, role: str) -> str:
        origin = next(filter(None, self.node.output), self.node.op_type)
        graph = self.scope.view.graph
        return graph.fresh_name(f"{origin}/{role}", graph.value_names)

    def _new_node(
        self, op_type: str, inputs: list[str], output: str, **attributes: Any
    ) -> NodeProto:
        node = helper.make_node(op_type, inputs, [output])
        for name, value in attributes.items():
            is_proto = isinstance(value, AttributeProto)
            node.attribute.append(value if is_proto else helper.make_attribute(name, value))
        return self.named(node)

    def named(self, node: NodeProto) -> NodeProto:
        """Name a new node after this one."""
        if self.node.name:
            graph = self.scope.view.graph
            node.name = graph.fresh_name(f"{self.node.name}/{node.op_type}", graph.node_names)
        return node

    def _add(self, node: NodeProto, nodes: list[NodeProto]) -> None:
        edit = NodeConversion(node, self.into, self._convert)
        self._convert(edit, self.version)
        self.before += edit.before
        nodes += [node, *edit.after]


VersionStep = Callable[[NodeConversion], None]
Steps = Registry[tuple[str, int], VersionStep]
"""Keyed by an operator and the version that brought the change, in either direction."""


def step(steps: Steps, version: int, *op_types: str) -> Callable[[VersionStep], VersionStep]:
    return steps.register((op_type, version) for op_type in op_types)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise RefusalError(otherwise)
