"""The nodes between some values and another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.regions import end_called, refuse, upstream, values_called, why_unreached


@dataclass(frozen=True)
class Region:
    """What depends on `starts` and leads to `end`. All else that it reads is from outside."""

    analysis: Analysis
    starts: list[Value]
    end: Value
    nodes: list[Node]  # each after those that it reads


def region_between(analysis: Analysis, start_names: Sequence[str], end_name: str) -> Region:
    graph = analysis.graph
    end = end_called(graph, end_name, start_names)
    named = {name: values_called(graph, name, "--from") for name in start_names}
    possible = {value for values in named.values() for value in values}
    nodes: dict[Node, None] = {}
    for node in upstream([end], possible):
        if any(v and (v in possible or v.producer in nodes) for v in node.dependencies()):
            nodes[node] = None
    read = {value for node in nodes for value in node.dependencies()}
    starts = []
    for name, values in named.items():
        if read.isdisjoint(values):
            refuse(graph, why_unreached(name, values, [end]))
        starts += [value for value in values if value in read]
    for node in nodes:
        if node.subgraphs:
            refuse(graph, f"{node.op} {node.label!r} has subgraphs, which no pattern matches")
    return Region(analysis, starts, end, list(nodes))
