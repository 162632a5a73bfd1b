"""Runs of the engine that only lower: for an older opset, and to run an `extern op`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.passes.definitions import infer_declared
from rewrite_dsl.engine.report import Report
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph.bodies import all_bodies
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.index import Graph, standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.loading.ruleset import RuleSet, load_rules
from rewrite_dsl.operators import traits
from rewrite_dsl.targets.target import Target, Without

_BY_DEFINITION = RuleSet((), ("InlineDefinitions",))
_FOLDS = ("FoldConstants", "FoldShapes", "InlineBranches", "RemoveUnused")
_MOST_ROUNDS = 16  # far more than the built-in hierarchy is deep, in case a user's rules go round


def analysis_of(stored: StoredModel, rules: RuleSet, **options: bool) -> Analysis:
    declared = {name: partial(infer_declared, op) for name, op in rules.operators.items()}
    return Analysis(Graph(stored), declared=declared, **options)


def convert(stored: StoredModel, opset: int, rules: RuleSet) -> None:
    """Change the opset. On the way down, what the converter refuses is folded, or else lowered."""
    from rewrite_dsl.opsets import convert_opset, refused_nodes

    origins: dict[str, str] = {}
    rounds = 0
    while True:
        try:
            convert_opset(stored, opset, origins)
        except ModelError:
            rounds += 1
            if opset > standard_opset(stored.proto) or rounds > _MOST_ROUNDS:
                raise
            if rounds == 1 and _fold(stored, rules):
                continue
            if not _lower_refused(stored, refused_nodes(stored, opset), rules, origins):
                raise
        else:
            return


def _fold(stored: StoredModel, rules: RuleSet) -> bool:
    """Operands that must become attributes are small, so the model need not grow for them."""
    folds = RuleSet((), tuple(name for name in rules.passes if name in _FOLDS), rules.declarations)
    engine = Engine(analysis_of(stored, folds), folds, Target(), max_growth=0)
    engine.run()
    engine.write()
    return bool(engine.report.rewrites)


def _lower_refused(
    stored: StoredModel, refused: set[str], rules: RuleSet, origins: dict[str, str]
) -> bool:
    """Lower the nodes with these outputs by one step, and note where their parts come from."""
    from rewrite_dsl.opsets import describe

    both = rules + load_rules("default")
    # Folding is left to the main run, and so to the passes that the caller chose.
    lowering = RuleSet(tuple(r for r in both if r.stage == "lower"), (), both.declarations)
    analysis = analysis_of(stored, lowering)
    unwanted = {
        node
        for scope in analysis.graph.scopes()
        for node in scope.nodes
        if any(value and value.name in refused for value in node.outputs)
    }
    # A part keeps the name of the value that it gives, so an earlier origin stands.
    described = {
        value.name: origins.get(value.name) or describe(node.op, node.name, value.name)
        for node in unwanted
        for value in node.outputs
        if value
    }
    report = _lower(analysis, lowering + _BY_DEFINITION, unwanted.__contains__)
    for rewrite in report.rewrites:
        if origin := next(filter(None, map(described.get, rewrite.values)), None):
            origins |= {name: origin for part in rewrite.added for name in part.outputs}
    return bool(report.rewrites)


def write_out_meanings(stored: StoredModel, rules: RuleSet) -> Report | None:
    meant = {name for name, op in rules.operators.items() if op.is_extern and op.results}
    if not (meant and _has(stored, meant.__contains__)):
        return None
    by_definition = rules.only() + _BY_DEFINITION
    return _lower(analysis_of(stored, by_definition), by_definition, lambda node: node.op in meant)


def _has(stored: StoredModel, test: Callable[[str], bool]) -> bool:
    used = {traits.operator_of(node) for body in all_bodies(stored.proto) for node in body.node}
    return any(map(test, used))


def _lower(analysis: Analysis, rules: RuleSet, is_unwanted: Callable[[Node], bool]) -> Report:
    engine = Engine(analysis, rules, Without(is_unwanted))
    engine.run()
    engine.write()
    return engine.report
