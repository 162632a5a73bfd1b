"""Changing a model's opset, with the help of the analysis."""

from __future__ import annotations

from rewrite_dsl.analysis import targets
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.graph.opsets import convert_opset
from rewrite_dsl.graph.storage import StoredModel


def convert(stored: StoredModel, opset: int) -> None:
    original = Graph(stored)  # so that a malformed graph is refused as such
    convert_opset(stored, opset, lambda: _ranks(original), targets.support)


def _ranks(graph: Graph) -> dict[str, int]:
    Analysis(graph)
    values = [value for node in graph.main.all_nodes() for value in node.outputs if value]
    values += [value for scope in graph.main.inwards() for value in scope.inputs]
    unique = (value for value in values if graph.value_names[value.name] == 1)
    return {value.name: len(value.shape) for value in unique if value.shape is not None}
