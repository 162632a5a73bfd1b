"""Deciding whether a match may be rewritten, making one edit, and recording either."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.foresight import Foresight
from rewrite_dsl.engine.loops import LoopGuard
from rewrite_dsl.engine.matches import Match, describe_match
from rewrite_dsl.engine.naming import Namer
from rewrite_dsl.engine.objections import Objections
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.passes.growth import Growth
from rewrite_dsl.engine.report import Declined, NodeRecord, Report, Rewrite, without_overlaps
from rewrite_dsl.engine.scopes import count_operators
from rewrite_dsl.graph import edit as editing
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.edit import Change, Edit
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.assumptions import open_assumptions
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.matching.replace import Cause, Obstacle, Plan, plan
from rewrite_dsl.targets.costs import Exchange, Scales, Weighing
from rewrite_dsl.targets.target import Target

_log = logging.getLogger("rewrite_dsl")

_LOOPS = Obstacle(Cause.UNAVAILABLE, "it leads into a loop")


class Editor:
    def __init__(
        self,
        analysis: Analysis,
        target: Target,
        foresight: Foresight | None,
        *,
        max_rewrites: int | None,
        max_growth: int | None,
        assume_finite: bool,
        veto: Callable[[Match], object] | None,
        progress: Callable[[], object] | None,
    ) -> None:
        graph = self.graph = analysis.graph
        self.timed: Callable[[Found, int], Weighing | None] | None = None  # see `plan`
        self.analysis, self.target, self._foresight = analysis, target, foresight
        self.scales: Scales | None = foresight
        self.namer = Namer(graph)
        self.report = Report(target.name, graph.opset, count_operators(graph))
        self.observer = Observer()
        self.loops = LoopGuard(graph, self.report, is_capped=max_rewrites is not None)
        self.growth = Growth(graph, max_growth)
        affirms = partial(target.affirms, analysis=analysis)
        self.objections = Objections(
            graph, self.growth, affirms, assume_finite=assume_finite, is_trial=target.is_trial
        )
        self.declined: dict[tuple[Node, Rule], tuple[Declined, frozenset[Node]]] = {}
        self._max_rewrites, self._veto, self._progress = max_rewrites, veto, progress

    def has_room(self) -> bool:
        if self._max_rewrites is not None and len(self.report.rewrites) >= self._max_rewrites:
            self.report.stopped = "max rewrites"
            return False
        return True

    def plan(self, found: Found) -> Plan | Obstacle:
        outcome = plan(found, self.analysis, self.target, self.scales, self.timed)
        if isinstance(outcome, Obstacle):
            return outcome
        return self.objection(found, outcome) or self._loss(found, outcome) or outcome

    def _loss(self, found: Found, outcome: Plan) -> Obstacle | None:
        """A pick of rows may move at no gain: it only ever goes up, so it cannot go round."""
        scope = found.nodes[0].scope
        if found.rule.stage != "rows" or outcome.costs or not (self._foresight and scope):
            return None
        costs = self._foresight.weigh(Exchange(outcome.edit, scope, found.rule, outcome.clause))
        reason = f"with all that it leads to, it would cost {costs}"
        return Obstacle(Cause.NOT_CHEAPER, reason, costs=costs) if costs.is_dearer else None

    def objection(self, found: Found, outcome: Plan) -> Obstacle | None:
        if self.loops.forbids(found.rule.name, found.nodes[0]):
            return _LOOPS
        return self.objections.to(found, outcome)

    def is_vetoed(self, found: Found, outcome: Plan) -> bool:
        return bool(self._veto and self._veto(describe_match(found, self.graph, outcome.edit)))

    def decline(self, rule: Rule, node: Node, nodes: list[Node], obstacle: Obstacle) -> None:
        _log.debug("%s matched at %r, but %s", rule.name, node.label, obstacle.reason)
        details = obstacle.cause, obstacle.reason, obstacle.flags, obstacle.costs
        item = Declined(rule.name, rule.position, node.label, *details)
        self.declined[node, rule] = item, frozenset(nodes)
        self.observer.declined(item, node, self.declined[node, rule][1])

    def report_declined(self) -> None:
        standing = [
            entry
            for (node, _), entry in self.declined.items()
            if node.scope or entry[0].cause is Cause.REFUSED
        ]
        self.report.declined = without_overlaps(standing)

    def apply(
        self, name: str, edit: Edit, matched: list[Node], by: tuple[Found, Plan] | None = None
    ) -> Change:
        named = by[0].bindings.get(by[0].rule.origin) if by and by[0].rule.origin else None
        origin = named.producer if isinstance(named, Value) and named.producer in matched else None
        values = tuple([value.name for value in edit.replacements])
        if by:
            self.graph.pure_operators.update([node.op for node in matched])
        change = editing.apply(
            self.graph, edit, name, lambda nodes: self.namer.name(nodes, name, matched, origin)
        )
        self.record(name, values, change, by)
        self.loops.follow(change, matched)
        if by and by[0].rule.stage == "rows":
            self.objections.choices.follow_pick(change, matched)
        else:
            self.objections.choices.follow(change, matched, is_choice=bool(by and by[1].costs))
        self.namer.forget(change.removed)
        return change

    def record(
        self,
        name: str,
        values: tuple[str, ...],
        change: Change,
        by: tuple[Found, Plan] | None = None,
    ) -> None:
        gone = change.removed[::-1]
        removed = tuple(map(NodeRecord.of, gone, map(change.outputs_were.get, gone)))
        added = tuple(map(NodeRecord.of, change.added))
        source = by[0].rule.position if by else None
        assumes = open_assumptions(by[0], self.analysis, self.target) if by else ()
        details = (by[1].clause, by[0].choices, assumes, by[1].within, by[1].costs) if by else ()
        self.report.rewrites.append(Rewrite(name, source, values, removed, added, *details))
        self.observer.rewritten(self.report.rewrites[-1], change)
        _log.debug("%s replaced %s", name, values)
        if self._progress:
            self._progress()
