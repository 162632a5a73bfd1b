"""Which graphs and functions of a model the engine works on, and in what order."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph.core import Node, Scope
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language import walk
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.operators import schemas
from rewrite_dsl.targets.target import Target


def is_supported(opset: int) -> bool:
    return schemas.OLDEST_OPSET <= opset <= schemas.NEWEST_OPSET


def enter_scopes(analysis: Analysis, rules: Iterable[Rule] = ()) -> Iterator[Scope]:
    """The main graph, then each function once all that call it are done, with its facts.

    The body of an `op` that the rules write is left out, or they would make it call itself.
    """
    graph = analysis.graph
    if not is_supported(graph.opset):
        return
    yield graph.main
    if not graph.functions:
        return
    callers: dict[Scope, list[Scope]] = {scope: [] for scope in graph.functions.values()}
    for scope in callers:
        for function in filter(None, map(graph.function_of, scope.all_nodes())):
            callers[function].append(scope)
    try:
        functions = list(graphlib.TopologicalSorter(callers).static_order())
    except graphlib.CycleError:
        return
    written = walk.own_operators(rules)
    closed = {graph.main} | {
        scope for key, scope in graph.functions.items() if f"{key[0]}.{key[1]}" in written
    }
    calls: dict[Scope | None, list[Node]] = {}
    for scope in [graph.main, *functions]:
        own = calls.get(scope, [])
        # An input that a call leaves out is absent in the body, which no rule would expect.
        is_complete = all(sum(map(bool, call.inputs)) == len(scope.inputs) for call in own)
        if scope not in closed and is_complete and is_supported(scope.opset):
            analysis.enter_function(scope, own)
            yield scope
        for node in scope.all_nodes():
            calls.setdefault(graph.function_of(node), []).append(node)


def count_operators(graph: Graph) -> Counter[str]:
    return Counter([node.op for scope in graph.scopes() for node in scope.nodes])


def is_run(scope: Scope | None, graph: Graph, target: Target) -> bool:
    """Whether the target runs its nodes. One that extends none runs a function whole, if at all."""
    return bool(scope and (target.extends_built_in or graph.main in scope.outwards()))
