"""Facts that follow from all that a value is computed from, found only when they are asked for."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping
from typing import Generic, Self, TypeVar

from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph

Fact = TypeVar("Fact")
_MOST_NESTED = 30  # bodies; a function that calls itself has no end


class Upstream(abc.ABC, Generic[Fact]):
    """A rewrite keeps a value's meaning, so what is proved of it once stays true.

    A loop or a function is judged by induction: if its operands are plain, and its body makes
    plain results of plain inputs, then so are its results and the inputs of every round.
    """

    plain: Fact  # what an input of the model is taken to be

    def __init__(self, graph: Graph, assumed: Mapping[Value, Fact] | None = None) -> None:
        self.graph = graph
        self.known: dict[Value, Fact] = dict(assumed or {})
        self._outer: Self | None = None
        self._body: Scope | None = None
        self._depth = 0

    @abc.abstractmethod
    def at_once(self, value: Value) -> Fact | None:
        """What can be said of the value without looking further back, if that is all."""

    @abc.abstractmethod
    def through(self, node: Node, value: Value) -> Fact:
        """Of an output of a node that has no body. The facts of `operands(node)` are known."""

    @abc.abstractmethod
    def around(self, node: Node, value: Value, facts: list[Fact]) -> Fact:
        """Of a value that comes in or out of the node's body, from the facts that it rests on."""

    @abc.abstractmethod
    def unknown(self, node: Node) -> Fact: ...

    def operands(self, node: Node) -> list[Value]:
        return [value for value in node.inputs if value]

    def is_current(self, fact: Fact) -> bool:
        """False if an edit may have made a better one provable."""
        return True

    def of(self, start: Value) -> Fact:
        waiting, opened = [start], set()
        fresh: set[Value] = set()
        while waiting:
            value = waiting[-1]
            if value in fresh or (value in self.known and self.is_current(self.known[value])):
                waiting.pop()
            elif value in opened:
                self.known[value] = self._derived(value)
                fresh.add(value)
            elif (fact := self._given(value)) is not None:
                self.known[value] = fact
                fresh.add(value)
            else:
                opened.add(value)
                waiting += [source for source in self._sources(value) if source not in opened]
        fact = self.known[start]
        for value in fresh:
            if value.scope is None:  # a replacement that may never be used
                del self.known[value]
        return fact

    def _given(self, value: Value) -> Fact | None:
        if self._outer and not (value.scope and self._body in value.scope.outwards()):
            return self._outer.of(value)
        fact = self.at_once(value)
        return self.plain if fact is None and not self._makers(value) else fact

    def _makers(self, value: Value) -> list[Node]:
        """Its producer, or the nodes that run the body of which it is an input."""
        scope = value.scope
        if value.producer or scope is None or scope is self.graph.main:
            return [value.producer] if value.producer else []
        if scope.owner:
            return [scope.owner]
        nodes = (node for other in self.graph.scopes() for node in other.nodes)
        return [node for node in nodes if self.graph.function_of(node) is scope]

    def _sources(self, value: Value) -> list[Value]:
        if value.producer and value.producer.op == "If":
            return _in_branches(value.producer, value)
        return [source for node in self._makers(value) for source in self.operands(node)]

    def _derived(self, value: Value) -> Fact:
        node, sources = self._makers(value)[0], self._sources(value)
        if not all(source in self.known for source in sources):  # a call feeds the next
            return self.unknown(node)
        bodies = [*node.subgraphs, *filter(None, [self.graph.function_of(node)])]
        if not bodies:
            return self.through(node, value)
        facts = [self.known[source] for source in sources]
        if node.op != "If":
            facts += [fact for body in bodies for fact in self._after_a_round(node, body)]
        return self.around(node, value, facts)

    def _after_a_round(self, node: Node, body: Scope) -> Iterable[Fact]:
        if self._depth > _MOST_NESTED:
            return [self.unknown(node)]
        inner = type(self)(self.graph, dict.fromkeys(body.inputs, self.plain))
        inner._outer, inner._body, inner._depth = self, body, self._depth + 1
        return [inner.of(value) for value in body.outputs]


def _in_branches(node: Node, value: Value) -> list[Value]:
    index = node.outputs.index(value)
    return [result for branch in node.subgraphs for result in branch.outputs[index : index + 1]]
