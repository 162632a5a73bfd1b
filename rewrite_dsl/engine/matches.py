"""A match, as callers of the library see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto

from rewrite_dsl.analysis.dims import Poly
from rewrite_dsl.graph.core import Node, Value, in_flow_order
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.operators import dtypes


@dataclass(frozen=True)
class Tensor:
    """A value of the graph. A size that only a run reveals is a string."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None
    _read: Callable[[], NDArray[Any]] | None = field(default=None, repr=False, compare=False)

    @property
    def constant(self) -> NDArray[Any] | None:
        """Its contents, read when asked for, if it is a constant."""
        return self._read() if self._read else None


@dataclass(frozen=True)
class Match:
    """`bindings` has the rule's parameters, named values and dimensions; an absent one is None."""

    rule: str
    source: str
    values: tuple[str, ...]  # those that the rule would replace
    nodes: tuple[NodeProto, ...] = field(repr=False)  # copies, in data-flow order
    bindings: dict[str, Any] = field(repr=False)
    # For a veto: the nodes that would be added, and every value that these or `nodes` touch.
    replacement: tuple[NodeProto, ...] = field(default=(), repr=False)
    tensors: dict[str, Tensor] = field(default_factory=dict, repr=False)


def describe_match(found: Found, graph: Graph, edit: Edit | None = None) -> Match:
    added = new_nodes(edit.replacements.values()) if edit else []
    touched = [v for node in (*found.nodes, *added) for v in (*node.inputs, *node.outputs) if v]
    # New values have no names until the edit is made.
    new = dict.fromkeys(value for value in touched if value.scope is None)
    names = {value: f"<new {number}>" for number, value in enumerate(new, 1)}

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return type(item)(map(plain, item))
        if isinstance(item, dict):
            return {name: plain(part) for name, part in item.items()}
        if isinstance(item, Value):
            read = partial(graph.read, item) if item.is_constant else None
            return Tensor(
                names.get(item, item.name), dtypes.NAMES.get(item.dtype), plain(item.shape), read
            )
        if isinstance(item, int | float):
            return int(item) if isinstance(item, int) else float(item)
        return str(item) if isinstance(item, Poly) else item

    rule = found.rule
    bound = dict.fromkeys(rule.parameters) | found.bindings
    # A pattern's own names are not the rule's.
    named = {v.name: plain(item) for v, item in bound.items() if v in rule.names}
    nodes = tuple(_copy(node, names) for node in in_flow_order(found.nodes))
    values = tuple(value.name for value in found.roots)
    replacement = tuple(_copy(node, names) for node in added)
    tensors = {tensor.name: tensor for tensor in map(plain, touched)}
    return Match(rule.name, str(rule.position), values, nodes, named, replacement, tensors)


def _copy(node: Node, names: dict[Value, str]) -> NodeProto:
    proto = NodeProto()
    proto.CopyFrom(node.proto)
    proto.input[:] = [names.get(value, value.name) if value else "" for value in node.inputs]
    proto.output[:] = [names.get(value, value.name) if value else "" for value in node.outputs]
    if node.name:
        proto.name = node.name
    return proto
