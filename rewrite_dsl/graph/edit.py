"""The one way to change a graph: replace some values with a subgraph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from graphlib import CycleError
from itertools import repeat
from operator import attrgetter

import onnx.defs
from onnx import FunctionProto

from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import schemas
from rewrite_dsl.traversal import post_order

WIDE = 64  # inputs; looking at all of a node's whenever one changes would take quadratic time
_KNOWN_DOMAINS = ("ai.onnx.ml", "com.microsoft")
_ORDER = attrgetter("order")

Values = list[Value] | list[Value | None]


@dataclass(slots=True)
class Edit:
    """Each key of `replacements` is to be its value from now on.

    A replacement is a value of the graph, a new constant, or an output of new nodes. New things
    have no scope yet, and are found by following the replacements back.
    """

    replacements: dict[Value, Value]
    functions: list[FunctionProto] = field(default_factory=list)
    branch: Scope | None = None  # a subgraph whose contents move out to their owner's scope


@dataclass(slots=True)
class Change:
    """What an edit did."""

    added: list[Node] = field(default_factory=list)
    removed: list[Node] = field(default_factory=list)
    constants: list[Value] = field(default_factory=list)  # new ones
    redefined: list[Value] = field(default_factory=list)  # they have a new producer, or are gone
    rewired: list[Node] = field(default_factory=list)  # they read another value now
    reread: list[Value] = field(default_factory=list)  # their set of readers changed
    outputs_were: dict[Node, list[Value | None]] = field(default_factory=dict)


def new_nodes(values: Iterable[Value]) -> list[Node]:
    """The nodes outside the graph that these values need, each after those that it reads."""
    last = _new_producers(values)
    if not last or (len(last) == 1 and not _new_producers(last[0].inputs)):  # the usual cases
        return last
    return list(post_order(last, lambda node: _new_producers(node.inputs)))


def _new_producers(values: Iterable[Value | None]) -> list[Node]:
    nodes = []
    for value in values:
        if value and not value.scope and value.producer:
            nodes.append(value.producer)
    return nodes


def closes_cycle(edit: Edit) -> bool:
    replacements = edit.replacements
    earliest = min((old.producer.order if old.producer else -1) for old in replacements)

    def needs(value: Value) -> list[Value]:
        if value in replacements:
            return [replacements[value]]
        node = value.producer
        return node.dependencies() if node and (not node.scope or node.order >= earliest) else []

    try:
        list(post_order(replacements, needs))
    except CycleError:
        return True
    return False


def can_forward(old: Value, new: Value) -> bool:
    """Whether `old` can become the existing value `new` without a node between them."""
    if not old.exports:
        return True
    # An output keeps its name, so the other value has to be free to take it.
    return (
        new.producer is not None
        and new.scope is old.scope
        and not new.exports
        and old.scope is not None
        and old.exports == len(_slots(old.scope, old.scope.outputs).get(old, ()))
    )


def apply(graph: Graph, edit: Edit, rule: str, name_nodes: Callable[[list[Node]], None]) -> Change:
    """Make the edit, which cannot fail, and remove what it leaves unused.

    New values are named after `rule`. `name_nodes` is shown every new node before any change.
    """
    change = Change()
    root = next(iter(edit.replacements))
    scope = root.scope
    assert scope is not None
    if edit.branch:
        _move_out(graph, edit.branch, scope, change)
    defined, forwarded = _sort_out(edit.replacements)
    nodes = new_nodes(defined.keys())
    name_nodes(nodes)
    were = change.outputs_were
    for old in edit.replacements:
        if old.producer:
            were[old.producer] = list(old.producer.outputs)
    order = min(map(_ORDER, were), default=0)
    place = next(iter(were)).place if were else 0
    for new, old in defined.items():
        _redefine(old, new, change)
    reads: list[tuple[Value, Node]] = []
    for node in nodes:
        node.inputs = [value and defined.get(value, value) for value in node.inputs]
        node.order, node.place = order, place
        _link(graph, node, scope, graph.stems.get(root.name, root.name), rule, change)
        reads += zip(filter(None, node.inputs), repeat(node))
    for old, new in forwarded.items():
        reads += zip(repeat(defined.get(new, new)), old.readers)
        _forward(old, defined.get(new, new), change)
    _restore_order(reads)
    unused = [value for node in were for value in node.outputs if value]
    _release(graph, unused + list(forwarded), change)
    for node in were:
        if node.scope:
            _name_leftovers(graph, node, f"{root.name}/unused")
    for function in edit.functions:
        graph.new_functions.append(function)
        graph.pure_operators.add(f"{function.domain}.{function.name}")
    scope.changed = True
    return change


def remove_unused(graph: Graph, scope: Scope) -> Change:
    """Remove what no output of this scope or its subgraphs depends on."""
    change = Change()
    for inner in list(scope.inwards()):
        outputs = [value for node in inner.nodes for value in node.outputs if value]
        _release(graph, [v for v in (*inner.constants, *outputs) if not v.is_used], change)
    return change


def _sort_out(replacements: dict[Value, Value]) -> tuple[dict[Value, Value], dict[Value, Value]]:
    """Which new value becomes which old one, and which old values give way to another."""
    defined: dict[Value, Value] = {}
    forwarded: dict[Value, Value] = {}
    taken: set[Value] = set()
    for old, new in replacements.items():
        while new in replacements:
            new = replacements[new]
        if new.scope is None and new not in defined:
            defined[new] = old
        elif not old.exports or (can_forward(old, new) and new not in taken):
            forwarded[old] = new
            taken.add(new)
        else:
            copy = Node.new("Identity", [new]).outputs[0]
            assert copy is not None
            defined[copy] = old
    return defined, forwarded


def _redefine(old: Value, new: Value, change: Change) -> None:
    """`old` lives on, with the definition of `new`."""
    assert old.scope is not None
    if old.producer:
        leftover = Value("", old.scope)
        leftover.producer, leftover.dtype, leftover.shape = old.producer, old.dtype, old.shape
        _swap(old.producer.outputs, old, leftover)
    old.scope.constants.pop(old, None)
    old.producer, old.is_constant = new.producer, new.is_constant
    old.tensor, old.array = None, new.array
    if new.producer:
        _swap(new.producer.outputs, new, old)
    else:
        old.scope.constants[old] = None
        change.constants.append(old)
    old.scope.changed = True
    change.redefined.append(old)


def _link(graph: Graph, node: Node, scope: Scope, stem: str, rule: str, change: Change) -> None:
    node.scope, node.stale = scope, True
    scope.nodes[node] = None
    change.added.append(node)
    for value in (*node.inputs, *node.outputs):
        if value and value.scope is None:
            kind = node.proto.op_type if value.producer else value.name or "constant"
            value.name = graph.fresh_name(f"{stem}/{rule}/{kind}", graph.value_names)
            graph.stems[value.name] = stem
            value.scope = scope
            if value.producer is None:
                scope.constants[value] = None
                change.constants.append(value)
    for value in node.inputs:
        if value:
            value.readers[node] = None
            change.reread.append(value)


def _forward(old: Value, new: Value, change: Change) -> None:
    for reader in old.readers:
        _swap_in(reader, reader.inputs, old, new)
        new.readers[reader] = None
        _mark_stale(reader)
    change.rewired += old.readers
    change.redefined.append(old)
    change.reread.append(new)
    old.readers = {}
    if old.exports:
        assert old.scope is not None
        _swap_in(old.scope, old.scope.outputs, old, new)
        old.exports, new.exports = 0, old.exports
        if old.producer:
            # The report should still show the removed node with the output that it had.
            ghost = Value(old.name)
            _swap(change.outputs_were[old.producer], old, ghost)
        old.name, name = new.name, old.name
        rename(new, name)
        old.scope.gone.add(old.name)


def rename(value: Value, name: str) -> None:
    value.name = name
    for node in (*value.readers, value.producer):
        if node:
            _mark_stale(node)


def _mark_stale(node: Node) -> None:
    node.stale = True
    if node.scope:
        node.scope.changed = True


def _swap(values: Values, old: Value, new: Value) -> None:
    for index, value in enumerate(values):
        if value is old:
            values[index] = new


def _slots(owner: Node | Scope, values: Values) -> dict[Value, list[int]]:
    if owner.slots is None:
        owner.slots = {}
        for index, value in enumerate(values):
            if value:
                owner.slots.setdefault(value, []).append(index)
    return owner.slots


def _swap_in(owner: Node | Scope, values: Values, old: Value, new: Value) -> None:
    if owner.slots is None and len(values) <= WIDE:
        _swap(values, old, new)
        return
    slots = _slots(owner, values)
    for index in slots.pop(old, ()):
        values[index] = new
        slots.setdefault(new, []).append(index)


def _restore_order(reads: list[tuple[Value, Node]]) -> None:
    """After these new reads, push nodes later until none is ordered before one that it reads."""
    pushed = [(value.producer.order, node) for value, node in reversed(reads) if value.producer]
    while pushed:
        least, node = pushed.pop()
        if least > node.order:
            node.order = least
            pushed += [(least, reader) for v in node.outputs if v for reader in v.readers]
        owner = node.scope and node.scope.owner
        if owner and least > owner.order:
            pushed.append((least, owner))


def _release(graph: Graph, candidates: list[Value], change: Change) -> None:
    while candidates:
        value = candidates.pop()
        node, scope = value.producer, value.scope
        if value.readers or value.exports or scope is None:
            continue
        if value in scope.constants:
            del scope.constants[value]
            scope.gone.add(value.name)
            scope.changed = True
            value.array = None
        elif node and node.scope and _is_removable(graph, node):
            _remove(graph, node, candidates, change)


def _is_removable(graph: Graph, node: Node) -> bool:
    for value in node.outputs:
        if value and value.is_used:
            return False
    # An unknown operator may have effects, unless a rule file says what it means.
    return (
        node.op in graph.pure_operators
        or ("." not in node.op and (onnx.defs.has(node.op) or bool(schemas.versions(node.op))))
        or node.proto.domain in _KNOWN_DOMAINS
        or graph.function_of(node) is not None
    )


def _remove(graph: Graph, node: Node, candidates: list[Value], change: Change) -> None:
    scope = node.scope
    assert scope is not None
    going = [node]
    for subgraph in node.subgraphs:
        for inner in subgraph.inwards():
            going += inner.nodes
            candidates += inner.outputs
            for output in inner.outputs:
                output.exports -= 1
    del scope.nodes[node]
    for value in node.outputs:
        if value:
            scope.gone.add(value.name)
    scope.changed = True
    for gone in going:
        gone.scope = None
        graph.node_names[gone.name] -= 1
        change.removed.append(gone)
        for read in gone.inputs:
            if read:
                read.readers.pop(gone, None)
                candidates.append(read)
                change.reread.append(read)


def _name_leftovers(graph: Graph, node: Node, stem: str) -> None:
    """A node that stays for its other outputs still has to name those that were replaced."""
    for value in node.outputs:
        if value:
            rename(value, value.name or graph.fresh_name(stem, graph.value_names))


def _move_out(graph: Graph, branch: Scope, scope: Scope, change: Change) -> None:
    assert branch.owner is not None
    outputs = [value for node in branch.nodes for value in node.outputs if value]
    for value in (*branch.constants, *outputs):
        value.scope = scope
        if graph.value_names[value.name] > 1:
            rename(value, graph.fresh_name(value.name, graph.value_names))
    for value in branch.outputs:
        value.exports -= 1
    for node in branch.nodes:
        node.scope, node.place = scope, branch.owner.place
        if node.name and graph.node_names[node.name] > 1:
            graph.node_names[node.name] -= 1
            node.name, node.stale = graph.fresh_name(node.name, graph.node_names), True
    scope.nodes |= branch.nodes
    scope.constants |= branch.constants
    change.rewired += branch.nodes
    change.constants += branch.constants
    change.reread += branch.outputs
    branch.nodes, branch.constants, branch.outputs, branch.slots = {}, {}, [], None
