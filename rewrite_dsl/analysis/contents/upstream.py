"""Facts that follow from all that a value is computed from, found only when they are asked for."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Mapping
from typing import Generic, Self, TypeVar

from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph

Fact = TypeVar("Fact")
# Functions may call themselves, or each other so often that there is no end in sight.
_MOST_NESTED, _MOST_BODIES = 30, 10_000


class Upstream(abc.ABC, Generic[Fact]):
    """A rewrite keeps a value's meaning, so what is proved of it once stays true.

    A loop is judged by induction: if its operands are plain, and its body makes
    plain results of plain inputs, then so are its results and the inputs of every round.
    """

    plain: Fact  # what an input of the model is taken to be

    def __init__(self, graph: Graph, assumed: Mapping[Value, Fact] | None = None) -> None:
        self.graph = graph
        self.known: dict[Value, Fact] = dict(assumed or {})
        self._outer: Self | None = None
        self._body: Scope | None = None
        self._depth = 0
        self._bodies: dict[Hashable, Self] = {}

    @abc.abstractmethod
    def at_once(self, value: Value) -> Fact | None:
        """What can be said of the value without looking further back, if that is all."""

    @abc.abstractmethod
    def through(self, node: Node, value: Value) -> Fact:
        """Of an output of a node that has no body. The facts of `operands(node)` are known."""

    @abc.abstractmethod
    def one_of(self, node: Node, value: Value, options: list[Value]) -> Fact:
        """Of a value that is any of these, whose facts are known."""

    @abc.abstractmethod
    def after_rounds(self, node: Node, value: Value, facts: list[Fact]) -> Fact:
        """Of a value in or after a loop, from the facts of its operands and a round's results."""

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
        scopes = value.scope.outwards() if value.scope else ()
        if self._outer and not any(scope is self._body for scope in scopes):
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

    def _options(self, value: Value) -> list[Value]:
        """The values of which it is one: the results of branches, or the arguments of calls."""
        node, scope = value.producer, value.scope
        if node and node.op == "If":
            index = node.outputs.index(value)
            return [x for branch in node.subgraphs for x in branch.outputs[index : index + 1]]
        if scope and not (node or scope.owner):
            index = scope.inputs.index(value)
            return [x for call in self._makers(value) for x in call.inputs[index : index + 1] if x]
        return []

    def _sources(self, value: Value) -> list[Value]:
        return self._options(value) or self.operands(self._makers(value)[0])

    def _derived(self, value: Value) -> Fact:
        node, options = self._makers(value)[0], self._options(value)
        sources, function = options or self.operands(node), self.graph.function_of(node)
        if not all(source in self.known for source in sources):  # a function calls itself
            return self.unknown(node)
        if options:
            return self.one_of(node, value, options)
        if not (node.subgraphs or function):
            return self.through(node, value)
        if self._depth > _MOST_NESTED or len(self._bodies) > _MOST_BODIES:
            return self.unknown(node)
        if function:
            pairs = zip(function.inputs, node.inputs, strict=False)
            inner = self._inside(function, {own: self.known[x] for own, x in pairs if x})
            results = dict(zip(node.outputs, function.outputs, strict=False))
            return inner.of(results[value]) if value in results else self.unknown(node)
        facts = [self.known[source] for source in sources]
        for body in node.subgraphs:
            facts += map(self._inside(body, {}).of, body.outputs)
        return self.after_rounds(node, value, facts)

    def _inside(self, body: Scope, given: dict[Value, Fact]) -> Self:
        """The facts of a body whose inputs are as given, or else plain."""
        key = (body, body.owner and self, *given.items())
        if key not in self._bodies:
            inner = type(self)(self.graph, dict.fromkeys(body.inputs, self.plain) | given)
            inner._outer, inner._body = self, body
            inner._depth, inner._bodies = self._depth + 1, self._bodies
            self._bodies[key] = inner
        return self._bodies[key]
