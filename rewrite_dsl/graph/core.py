"""Values, nodes and scopes: a thin index over the protobuf."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from numpy.typing import NDArray
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from rewrite_dsl.operators.attributes import decode_attribute


class Value:
    """A tensor, or anything else that flows along an edge."""

    __slots__ = (
        "array",
        "doubtful",
        "dtype",
        "elements",
        "exports",
        "held",
        "is_constant",
        "is_input",
        "name",
        "producer",
        "readers",
        "scope",
        "shape",
        "tensor",
    )

    def __init__(self, name: str = "", scope: Scope | None = None) -> None:
        self.name = name
        self.scope = scope  # None until an edit puts the value in the graph
        self.producer: Node | None = None
        self.readers: dict[Node, None] = {}  # an ordered set; nodes of subgraphs are among them
        self.exports = 0  # uses that are no node's, such as being a graph output
        self.is_input = False
        self.is_constant = False
        self.tensor: TensorProto | None = None  # a constant as stored, or an input's default
        self.array: NDArray[Any] | None = None  # a constant that was computed, or is small
        # What the analysis has proved; see `rewrite_dsl.analysis.facts.Facts`.
        self.dtype = 0
        self.shape: tuple[Any, ...] | None = None
        self.elements: tuple[Any, ...] | None = None
        self.doubtful = False
        self.held: Any = None

    @property
    def is_used(self) -> bool:
        return bool(self.readers or self.exports)

    def __repr__(self) -> str:
        return f"<Value {self.name!r}>"


class Node:
    __slots__ = (
        "_attributes",
        "inputs",
        "known_bytes",
        "name",
        "op",
        "order",
        "outputs",
        "place",
        "proto",
        "scope",
        "slots",
        "stale",
        "subgraphs",
    )

    def __init__(self, op: str, proto: NodeProto, name: str = "") -> None:
        self.op = op  # with its domain in front, outside the standard one
        self.proto = proto
        self.name = name
        self.inputs: list[Value | None] = []
        self.outputs: list[Value | None] = []
        self.scope: Scope | None = None  # None before an edit adds it and after one removes it
        self.subgraphs: Sequence[Scope] = ()
        self.order = -1  # from the data flow alone, and never below that of a node it reads
        self.place = 0  # in the file; used only for writing
        self.stale = False  # whether the names in `proto` are out of date
        # Where each value stands among the inputs. Made by the first edit of a wide node.
        self.slots: dict[Value, list[int]] | None = None
        self._attributes: dict[str, Any] | None = None
        self.known_bytes: tuple[bytes, ...] | None = None  # see `attribute_bytes`

    @classmethod
    def new(cls, op: str, inputs: Sequence[Value | None], outputs: int = 1) -> Node:
        """A node outside any graph, for an edit to add. Set its attributes on `proto`."""
        domain, _, op_type = op.rpartition(".")
        proto = NodeProto(op_type=op_type, domain=domain or None)
        node = cls(op, proto)
        node.inputs = list(inputs)
        for _ in range(outputs):
            value = Value()
            value.producer = node
            node.outputs.append(value)
        return node

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that are present, decoded."""
        if self._attributes is None:
            stored = () if self.known_bytes == () else self.proto.attribute[:]
            self._attributes = {a.name: decode_attribute(a) for a in stored}
        return self._attributes

    @property
    def attribute_bytes(self) -> tuple[bytes, ...]:
        """The same for nodes whose attributes are written alike, in whatever order."""
        if self.known_bytes is None:
            stored = self.proto.attribute
            written = sorted([a.SerializeToString() for a in stored[:]]) if stored else ()
            self.known_bytes = tuple(written)
        return self.known_bytes

    @property
    def label(self) -> str:
        """Its name; an unnamed node goes by its first output's."""
        return self.name or next((value.name for value in self.outputs if value), self.op)

    def dependencies(self) -> list[Value]:
        """Its inputs, and the outer values that its subgraphs read."""
        values = [value for value in self.inputs if value]
        for scope in self.subgraphs:
            read = [value for node in scope.nodes for value in node.dependencies()]
            values += [value for value in read + scope.outputs if value.scope is not scope]
        return values

    def producers(self) -> list[Node]:
        """The nodes of its own scope that give its dependencies."""
        values = self.dependencies() if self.subgraphs else self.inputs
        return [v.producer for v in values if v and v.producer and v.scope is self.scope]

    def __repr__(self) -> str:
        return f"<Node {self.label!r}: {self.op}>"


def in_flow_order(matched: Sequence[Node]) -> list[Node]:
    """Matched nodes, which come readers first. New nodes may have the same `order`."""
    nodes = list(reversed(matched))
    nodes.sort(key=attrgetter("order"))
    return nodes


class Scope:
    """The main graph, a subgraph, or the body of a function."""

    __slots__ = (
        "changed",
        "constants",
        "gone",
        "inputs",
        "may_nest",
        "nodes",
        "opset",
        "outputs",
        "owner",
        "proto",
        "slots",
    )

    def __init__(self, proto: GraphProto | FunctionProto, opset: int, owner: Node | None) -> None:
        self.proto = proto
        self.opset = opset  # of the standard domain; 0 if it is not imported
        self.owner = owner  # the node whose attribute this subgraph is
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.nodes: dict[Node, None] = {}  # an ordered set
        self.constants: dict[Value, None] = {}  # initializers, and constants that edits made
        self.gone: set[str] = set()  # names that edits removed
        self.changed = False
        self.may_nest = False  # whether any of its nodes has, or has had, a subgraph
        self.slots: dict[Value, list[int]] | None = None  # see `Node.slots`; these are outputs

    @property
    def parent(self) -> Scope | None:
        return self.owner.scope if self.owner else None

    def outwards(self) -> Iterator[Scope]:
        """This scope and those that it can see, innermost first."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def inwards(self) -> Iterator[Scope]:
        """This scope and all those inside it, outermost first."""
        yield self
        for node in self.nodes if self.may_nest else ():
            for scope in node.subgraphs:
                yield from scope.inwards()

    def values(self) -> list[Value]:
        """Its inputs and the outputs of its nodes."""
        return [*self.inputs, *(value for node in self.nodes for value in node.outputs if value)]

    def all_nodes(self) -> list[Node]:
        """Its nodes and those of its subgraphs, each after the nodes that it reads."""
        nodes = chain.from_iterable(scope.nodes for scope in self.inwards())
        return sorted(nodes, key=attrgetter("order"))
