"""Values as a user names them with `--from` and `--to`, and the nodes that lie between."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

from rewrite_dsl.diagnostics import suggestion
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.traversal import post_order


def end_called(graph: Graph, name: str, start_names: Collection[str]) -> Value:
    ends = values_called(graph, name, "--to")
    if len(ends) > 1:
        refuse(graph, f"--to {name!r} names {len(ends)} values, in different subgraphs")
    end = ends[0]
    if name in start_names:
        refuse(graph, f"{name!r} is given for both --from and --to, so no node lies between")
    if end.producer is None or end.is_constant:
        kind = "a constant" if end.is_constant else "an input"
        refuse(graph, f"--to {name!r} is {kind}, so no node computes it")
    return end


def upstream(ends: Sequence[Value], stops: Collection[Value] = ()) -> list[Node]:
    """What `ends` depend on in their own scope, in the order in which a reader meets it.

    The search does not go past `stops` or constants.
    """

    def needs(node: Node) -> list[Node]:
        inner = [v for v in node.dependencies() if v not in stops and not v.is_constant]
        return [v.producer for v in inner if v.producer and v.producer.scope is node.scope]

    return list(post_order([end.producer for end in ends if end.producer], needs))


def why_unreached(name: str, values: Sequence[Value], ends: Sequence[Value]) -> str:
    """For the `values` that `--from` calls `name`, which no node on the way to `ends` reads."""
    shown = " or ".join(repr(end.name) for end in ends[:3]) + " or another" * (len(ends) > 3)
    if any(value in values for node in upstream(ends) for value in node.dependencies()):
        return f"--from {name!r} leads to {shown} only through another --from; leave one out"
    before = {value for node in upstream(values) for value in node.dependencies()}
    if end := next((end for end in ends if end in before), None):
        return f"{name!r} is computed from {end.name!r}; swap --from and --to"
    where = " within its subgraph" if any(end.scope and end.scope.owner for end in ends) else ""
    return f"--to {shown} does not depend on --from {name!r}{where}"


def values_called(graph: Graph, name: str, flag: str) -> list[Value]:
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
