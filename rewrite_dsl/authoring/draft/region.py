"""The nodes between some values and another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph


@dataclass(frozen=True)
class Region:
    """What depends on `starts` and leads to `end`. All else that it reads is from outside."""

    analysis: Analysis
    starts: list[Value]
    end: Value
    nodes: list[Node]  # each after those that it reads


def region_between(analysis: Analysis, start_names: Sequence[str], end_name: str) -> Region:
    graph = analysis.graph
    ends = _values_called(graph, end_name, "--to")
    if len(ends) > 1:
        refuse(graph, f"--to {end_name!r} names {len(ends)} values, in different subgraphs")
    end = ends[0]
    if end_name in start_names:
        refuse(graph, f"{end_name!r} is given for both --from and --to, so no node lies between")
    if end.producer is None or end.is_constant:
        kind = "a constant" if end.is_constant else "an input"
        refuse(graph, f"--to {end_name!r} is {kind}, so no node computes it")
    named = {name: _values_called(graph, name, "--from") for name in start_names}
    possible = {value for values in named.values() for value in values}
    nodes: dict[Node, None] = {}
    for node in _upstream(end.producer, possible):
        if any(v and (v in possible or v.producer in nodes) for v in node.dependencies()):
            nodes[node] = None
    read = {value for node in nodes for value in node.dependencies()}
    starts = []
    for name, values in named.items():
        if read.isdisjoint(values):
            refuse(graph, _why_unreached(name, values, end))
        starts += [value for value in values if value in read]
    for node in nodes:
        if node.subgraphs:
            refuse(graph, f"{node.op} {node.label!r} has subgraphs, which no pattern matches")
    return Region(analysis, starts, end, list(nodes))


def _upstream(last: Node, stops: set[Value]) -> list[Node]:
    """`last` and what it depends on in its own scope, in the order in which a reader meets them."""
    done: dict[Node, None] = {}
    stack = [(last, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            inner = [v for v in node.dependencies() if v not in stops and not v.is_constant]
            producers = [value.producer for value in reversed(inner) if value.producer]
            stack += [(producer, False) for producer in producers if producer.scope is last.scope]
    return list(done)


def _why_unreached(name: str, values: list[Value], end: Value) -> str:
    assert end.producer is not None
    everything = {v for node in _upstream(end.producer, set()) for v in node.dependencies()}
    if not everything.isdisjoint(values):
        return f"--from {name!r} leads to {end.name!r} only through another --from; leave one out"
    if any(v.producer and end.producer in _upstream(v.producer, set())[:-1] for v in values):
        return f"{name!r} is computed from {end.name!r}; swap --from and --to"
    where = " within its subgraph" if end.scope and end.scope.owner else ""
    return f"--to {end.name!r} does not depend on --from {name!r}{where}"


def _values_called(graph: Graph, name: str, flag: str) -> list[Value]:
    scopes = graph.scopes()
    nodes = [node for scope in scopes for node in scope.nodes]
    values = [value for scope in scopes for value in (*scope.inputs, *scope.constants)]
    values += [value for node in nodes for value in node.outputs if value]
    found = list(dict.fromkeys(value for value in values if value.name == name))
    if flag == "--to":
        found = [value for value in found if value.scope is graph.main] or found
    if found:
        return found
    if node := next((node for node in nodes if name and node.name == name), None):
        reads, gives = ([repr(v.name) for v in side if v] for side in (node.inputs, node.outputs))
        ends = f"it reads {', '.join(reads) or 'nothing'} and gives {', '.join(gives)}"
        refuse(graph, f"{flag} takes a value, and {name!r} is a node: {ends}")
    hint = suggestion(name, [str(value.name) for value in values])
    raise UsageError(f"{graph.stored.name}: {flag}: no value is called {name!r}{hint}")


def refuse(graph: Graph, message: str) -> NoReturn:
    raise UsageError(f"{graph.stored.name}: {message}")
