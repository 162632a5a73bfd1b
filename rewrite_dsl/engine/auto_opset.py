"""`opset="auto"`: the lowest opset at which the rules that match can be written.

A run starts at the model's own opset. If a match waits for a later one, the run is given up and
starts again there, so the result is the one that naming that opset would give. Going on from the
half-rewritten graph would keep the second-best spellings that the old opset forced.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rewrite_dsl.engine import compatibility, lowering
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.report import AutoOpset, Declined, HeldBack, opset_in
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.errors import ModelError, UsageError
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import standard_opset
from rewrite_dsl.graph.storage import StoredModel
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.operators import schemas

# Nodes to look at after a match asks for a later opset. Models repeat themselves, so a few layers
# show what all will ask for. If they do not, the next run finds the rest.
_LOOK_AHEAD = 300


class _Wish(NamedTuple):
    rule: str
    opset: int
    nodes: frozenset[Node]
    results: list[Value]


class _GivenUpError(Exception):
    """The run is to start again at a later opset."""


def run_at_lowest_opset(
    source: StoredModel, rules: RuleSet, start: Callable[[StoredModel], Engine]
) -> Engine:
    """An engine that has run on a copy of `source`. `start` makes one for a model."""
    conversions = _Conversions(source, rules)
    opset = own = standard_opset(source.proto)
    needed_by: tuple[str, ...] = ()
    if 0 < own < schemas.OLDEST_OPSET and not conversions.refusal(schemas.OLDEST_OPSET):
        opset = schemas.OLDEST_OPSET
    while True:
        engine = start(conversions.take(opset))
        scout = _Scout(engine, own, conversions)
        with suppress(_GivenUpError):
            engine.run(scout)
            scout.decide()
        if not scout.chosen:
            newest = engine.target.newest_opset if engine.target.onnxruntime else None
            engine.report.auto_opset = AutoOpset(own, needed_by, tuple(scout.held_back), newest)
            return engine
        opset, needed_by = scout.chosen


class _Conversions:
    """The source at other opsets. Only trying tells whether it can be converted."""

    def __init__(self, source: StoredModel, rules: RuleSet) -> None:
        self._source, self._rules = source, rules
        self._models: dict[int, StoredModel] = {}
        self.refusals: dict[int, str] = {}

    def refusal(self, opset: int) -> str | None:
        if opset not in self._models and opset not in self.refusals:
            try:
                self._models[opset] = self.take(opset)
            except (ModelError, UsageError) as error:
                self.refusals[opset] = str(error).removeprefix(f"{self._source.name}: ")
        return self.refusals.get(opset)

    def take(self, opset: int) -> StoredModel:
        if opset in self._models:
            return self._models.pop(opset)
        model = self._source.with_skeleton(self._source.proto)
        if opset != standard_opset(model.proto):
            lowering.convert(model, opset, self._rules)
        return model


class _Scout(Observer):
    """Collects the matches that wait for a later opset, and ends a run that will not be kept."""

    def __init__(self, engine: Engine, source_opset: int, conversions: _Conversions) -> None:
        self._engine, self._source_opset, self._conversions = engine, source_opset, conversions
        self._wishes: dict[Node, dict[str, _Wish]] = {}  # by root, then by rule
        self._asked_for: set[int] = set()
        self._stage = self._visits = 0
        self._deadline: tuple[int, int] | None = None  # the last stage and visit before deciding
        self.chosen: tuple[int, tuple[str, ...]] | None = None  # with the rules that need it
        self.held_back: list[HeldBack] = []

    def visiting(self, stage: int) -> None:
        self._stage, self._visits = stage, self._visits + 1
        # A later stage could take a waiting match apart.
        if self._deadline and (stage > self._deadline[0] or self._visits > self._deadline[1]):
            self._deadline = None
            self.decide()
            if self.chosen:
                raise _GivenUpError

    def declined(self, item: Declined, root: Node, nodes: frozenset[Node]) -> None:
        opsets = [n for n in map(opset_in, item.flags) if n and n > self._engine.graph.opset]
        if not opsets:
            return
        wish = _Wish(item.rule, min(opsets), nodes, [value for value in root.outputs if value])
        self._wishes.setdefault(root, {})[item.rule] = wish
        if wish.opset not in self._asked_for:
            self._asked_for.add(wish.opset)
            self._deadline = self._stage, self._visits + _LOOK_AHEAD

    def rewriting(self, found: Found) -> None:
        """A rule that takes all the nodes of a waiting match does as well without the opset."""
        for root in filter(self._wishes.__contains__, found.nodes):
            wishes = self._wishes[root].values()
            self._wishes[root] = {w.rule: w for w in wishes if not w.nodes.issubset(found.nodes)}

    def decide(self) -> None:
        wishes = [
            wish
            for by_rule in self._wishes.values()
            for wish in by_rule.values()
            if any(value.is_used and not value.is_constant for value in wish.results)
        ]
        self.held_back = []
        while wishes:
            outermost = _outermost(wishes)
            opset = max(wish.opset for wish in outermost)
            rules = tuple(sorted({wish.rule for wish in outermost if wish.opset == opset}))
            if not (reason := self._objection(opset)):
                self.chosen = opset, rules
                return
            self.held_back.insert(0, HeldBack(opset, rules, reason))
            wishes = [wish for wish in wishes if wish.opset != opset]

    def _objection(self, opset: int) -> str | None:
        graph, target = self._engine.graph, self._engine.target
        if lost := target.lost_at(opset, graph.main.all_nodes(), self._engine.analysis):
            return f"at opset {opset}, {target.name} lacks the {lost.op} node {lost.label!r}"
        known = compatibility.objection_to_opset(graph, self._source_opset, opset, target)
        return known or self._conversions.refusal(opset)


def _outermost(wishes: list[_Wish]) -> list[_Wish]:
    """Without those whose nodes a larger match will take, as a layer norm holds an RMS norm."""
    taken: set[Node] = set()
    kept = []
    for wish in sorted(wishes, key=lambda wish: (-len(wish.nodes), wish.opset)):
        if taken.isdisjoint(wish.nodes):
            taken |= wish.nodes
            kept.append(wish)
    return kept
