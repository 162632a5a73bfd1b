"""Runs of the engine that only lower: for an older opset, and to run an `extern op`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx import defs

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.definitions import infer_declared
from rewrite_dsl.engine.fixed_point import Engine
from rewrite_dsl.engine.report import Report
from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.graph.index import Graph, standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.matching.ruleset import RuleSet, load_rules
from rewrite_dsl.matching.target import Without
from rewrite_dsl.operators import schemas, traits

_BY_DEFINITION = RuleSet((), ("InlineDefinitions",))


def analysis_of(stored: StoredModel, rules: RuleSet, **options: bool) -> Analysis:
    declared = {name: partial(infer_declared, op) for name, op in rules.operators.items()}
    return Analysis(Graph(stored), declared=declared, **options)


def convert(stored: StoredModel, opset: int, rules: RuleSet) -> None:
    """Change the opset. On the way down, operators that the older one lacks are lowered first."""
    from rewrite_dsl.graph.opsets import convert_opset

    def is_missing(op: str) -> bool:
        return "." not in op and defs.has(op) and schemas.schema_at(op, opset) is None

    is_down = isinstance(opset, int) and schemas.OLDEST_OPSET <= opset < standard_opset(
        stored.proto
    )
    if is_down and _has(stored, is_missing):
        both = rules + load_rules("default")
        lowering = RuleSet(tuple(r for r in both if r.stage == "lower"), (), both.declarations)
        # Folding is left to the main run, and so to the passes that the caller chose.
        _lower(stored, lowering + _BY_DEFINITION, is_missing)
    original = Graph(stored)  # so that a malformed graph is refused as such
    convert_opset(stored, opset, lambda: _ranks(original))


def write_out_meanings(stored: StoredModel, rules: RuleSet) -> Report | None:
    meant = {name for name, op in rules.operators.items() if op.is_extern and op.results}
    if not (meant and _has(stored, meant.__contains__)):
        return None
    return _lower(stored, rules.only() + _BY_DEFINITION, meant.__contains__)


def _has(stored: StoredModel, test: Callable[[str], bool]) -> bool:
    used = {traits.operator_of(node) for body in all_bodies(stored.proto) for node in body.node}
    return any(map(test, used))


def _lower(stored: StoredModel, rules: RuleSet, is_unwanted: Callable[[str], bool]) -> Report:
    target = Without(lambda node: is_unwanted(node.op))
    engine = Engine(analysis_of(stored, rules), rules, target)
    engine.run()
    engine.write()
    return engine.report


def _ranks(graph: Graph) -> dict[str, int]:
    Analysis(graph)
    values = [value for scope in graph.main.inwards() for value in scope.values()]
    unique = (value for value in values if graph.value_names[value.name] == 1)
    return {value.name: len(value.shape) for value in unique if value.shape is not None}
