"""`optimize` and `find`."""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from onnx import ModelProto

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.dispatch import Dispatch
from rewrite_dsl.engine.fixed_point import Engine, count_operators, enter_scopes
from rewrite_dsl.engine.matches import Match, describe_match
from rewrite_dsl.engine.naming import NAMINGS, name_after_values
from rewrite_dsl.engine.report import Report
from rewrite_dsl.errors import UsageError
from rewrite_dsl.graph.index import Graph, standard_opset
from rewrite_dsl.graph.storage import StoredModel, open_model
from rewrite_dsl.graph.write import drop_inputs_with_defaults, write_back
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.ruleset import RuleSet, load_rules
from rewrite_dsl.operators import targets

ModelSource = ModelProto | str | os.PathLike[str]

_NEVER = 2**30
_log = logging.getLogger("rewrite_dsl")


@contextmanager
def _young_collections_only() -> Iterator[None]:
    """The index is large and lasts the whole run, so searching it for garbage is wasted time."""
    young, older, oldest = gc.get_threshold()
    if older == _NEVER:  # another thread, or an outer call, will restore it
        yield
        return
    gc.set_threshold(young, _NEVER, oldest)
    try:
        yield
    finally:
        gc.set_threshold(young, older, oldest)


class Result:
    """An optimised model and the report of how it came about."""

    def __init__(self, stored: StoredModel, report: Report) -> None:
        self._stored = stored
        self.report = report

    @cached_property
    def model(self) -> ModelProto:
        """The whole model in memory. `save` needs no such copy of the weights."""
        return self._stored.to_proto()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, with any changes that were made to `model`."""
        (open_model(self.model) if "model" in vars(self) else self._stored).save(path)


@_young_collections_only()
def optimize(
    model: ModelSource,
    rules: RuleSet | None = None,
    *,
    target: str = targets.DEFAULT,
    opset: int | None = None,
    naming: str = "origin",
    disable: Iterable[str] = (),
    max_rewrites: int | None = None,
    max_growth: int | None = None,
    freeze_defaults: bool = False,
    trust_shapes: bool = False,
    distinct_dims: bool = False,
    assume_finite: bool = False,
    veto: Callable[[Match], object] | None = None,
    progress: Callable[[], object] | None = None,
) -> Result:
    """Apply `rules`, or the set `default`, until none fires. `model` is not changed.

    `freeze_defaults` makes constants of the inputs that have an initializer.
    `max_growth` is the number of bytes that folding may add to the model.
    `trust_shapes` believes the shapes that the file stores, where they cannot be proved.
    With `distinct_dims`, dimensions of the inputs that share a name may differ in size.
    `assume_finite` lets rules change values that the model tests for NaN or infinity.
    `veto` sees each match that is about to be rewritten, and returns True to prevent that.
    `progress` is called after each rewrite.
    """
    _check_choice("target", target, tuple(targets.BUILT_IN))
    _check_choice("naming", naming, NAMINGS)
    for name, limit in (("max_rewrites", max_rewrites), ("max_growth", max_growth)):
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise UsageError(f"{name} is a number from 0 up, not {limit!r}")
    rules = _rule_set(rules).without(*([disable] if isinstance(disable, str) else disable))
    stored = open_model(model)
    if freeze_defaults:
        drop_inputs_with_defaults(stored.proto)
    engine = Engine(
        analyse(stored, opset, trust_shapes=trust_shapes, distinct_dims=distinct_dims),
        rules,
        target,
        max_rewrites=max_rewrites,
        max_growth=max_growth,
        assume_finite=assume_finite,
        veto=veto,
        progress=progress,
    )
    engine.run()
    report = engine.report
    for scope in engine.graph.scopes() if report.rewrites else ():
        engine.analysis.claims.drop_false_shapes(scope)
    engine.try_stored_shapes()
    engine.namer.write_metadata()
    report.after = count_operators(engine.graph)
    if constant_nodes := write_back(engine.graph):
        report.after["Constant"] += constant_nodes
    if naming == "value":
        name_after_values(stored.proto, report)
    _log.info(
        "%s: %d rewrites took %d nodes to %d",
        *(stored.name, len(report.rewrites), report.before.total(), report.after.total()),
    )
    return Result(stored, report)


@_young_collections_only()
def find(
    model: ModelSource, rules: RuleSet | None = None, *, target: str = targets.DEFAULT
) -> list[Match]:
    """Where the rules match the model as it stands, in data-flow order. Matches may overlap."""
    _check_choice("target", target, tuple(targets.BUILT_IN))
    rules = _rule_set(rules)
    dispatch = Dispatch(rules)
    analysis = analyse(open_model(model))
    matches: dict[object, Found] = {}
    for scope in enter_scopes(analysis, rules):
        for node in scope.all_nodes():
            for rule in dispatch.candidates(node, analysis.graph, []):
                if found := next(Attempt(rule, node, analysis, target).matches(), None):
                    # Several roots may match in any order, which is still one match.
                    matches.setdefault((rule, frozenset(found.roots)), found)
    return [describe_match(found, analysis.graph) for found in matches.values()]


@_young_collections_only()
def analyse(
    stored: StoredModel,
    opset: int | None = None,
    *,
    trust_shapes: bool = False,
    distinct_dims: bool = False,
) -> Analysis:
    """Convert the model to `opset`, if one is given, then index it and infer its facts."""
    if opset is not None and opset != standard_opset(stored.proto):
        from rewrite_dsl.graph.opsets import convert_opset

        original = Graph(stored)  # so that a malformed graph is refused as such
        convert_opset(stored, opset, lambda: _ranks(original))
    return Analysis(Graph(stored), trust_shapes=trust_shapes, distinct_dims=distinct_dims)


def _ranks(graph: Graph) -> dict[str, int]:
    Analysis(graph)
    values = [value for scope in graph.main.inwards() for value in scope.values()]
    unique = (value for value in values if graph.value_names[value.name] == 1)
    return {value.name: len(value.shape) for value in unique if value.shape is not None}


def _rule_set(rules: RuleSet | None) -> RuleSet:
    if rules is not None and not isinstance(rules, RuleSet):
        raise UsageError(f"rules come from load_rules or parse_rules, not {type(rules).__name__}")
    return load_rules("default") if rules is None else rules


def _check_choice(name: str, given: str, options: tuple[str, ...]) -> None:
    if given not in options:
        raise UsageError(f"{name} is {' or '.join(map(repr, options))}, not {given!r}")
