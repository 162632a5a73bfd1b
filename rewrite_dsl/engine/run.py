"""One run of the engine on a model: its parts, and what comes before and after the rules."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.editor import Editor
from rewrite_dsl.engine.fixed_point import FixedPoint
from rewrite_dsl.engine.foresight import Foresight
from rewrite_dsl.engine.inlining import inline_functions
from rewrite_dsl.engine.layout.stage import LayoutStage
from rewrite_dsl.engine.matches import Match
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.passes.even_ranks import even_products
from rewrite_dsl.engine.report import NodeRecord
from rewrite_dsl.engine.scopes import count_operators, enter_scopes, is_run, is_supported
from rewrite_dsl.engine.timed_answers import Answers, answer
from rewrite_dsl.graph.write import write_back
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.matcher import Attempt
from rewrite_dsl.matching.replace import Cause, Obstacle, Plan
from rewrite_dsl.targets.costs import Costs
from rewrite_dsl.targets.target import Target
from rewrite_dsl.targets.typical import TypicalSizes

_log = logging.getLogger("rewrite_dsl")

_ONLY_CLAIMED = Obstacle(
    Cause.UNAVAILABLE, "it rests on a stored shape that is not proved", ("--trust-shapes",)
)


class Engine:
    def __init__(
        self,
        analysis: Analysis,
        rules: RuleSet,
        target: Target,
        *,
        max_rewrites: int | None = None,
        max_growth: int | None = None,
        assume_finite: bool = False,
        veto: Callable[[Match], object] | None = None,
        progress: Callable[[], object] | None = None,
        sizes: Mapping[str, int] | None = None,
        answers: Answers | None = None,
    ) -> None:
        """`sizes` are those of the inputs' free dimensions, as costs should take them.

        `answers` are a clock's to `cheaper`, and go before the costs.
        """
        graph = self.graph = analysis.graph
        self.analysis, self.target, self._rules = analysis, target, rules
        costs = Costs(analysis, target, TypicalSizes(graph, sizes or {}), rules.operators)
        editor = self.editor = Editor(
            analysis,
            target,
            # A rule on trial fires whether that pays or not.
            None if target.is_trial else Foresight(analysis, rules, target, costs),
            max_rewrites=max_rewrites,
            max_growth=max_growth,
            assume_finite=assume_finite,
            veto=veto,
            progress=progress,
        )
        if answers is not None:
            editor.timed = partial(answer, answers, editor.report.offers)
        self.report, self.plan = editor.report, editor.plan
        self.report.overridable = sum(value.tensor is not None for value in graph.main.inputs)
        planned = [rule for rule in rules if rule.stage == "layout" and not target.is_trial]
        layout = LayoutStage(analysis, planned, rules, target, costs, editor.objection)
        self._fixed_point = FixedPoint(editor, rules, layout)
        self._again = partial(
            Engine,
            rules=rules,
            target=target,
            max_growth=max_growth,
            assume_finite=assume_finite,
            answers=answers,
        )

    def run(self, observer: Observer | None = None) -> None:
        editor, fixed_point, passes = self.editor, self._fixed_point, self._rules.passes
        editor.observer = observer or Observer()
        if not is_supported(self.graph.opset):
            self.report.stopped = "unsupported opset"
        elif self.graph.functions and "InlineFunctions" in passes:
            inline_functions(fixed_point, lambda: self._again(self.analysis.afresh())._fixed_point)
        for scope in enter_scopes(self.analysis, self._rules):
            editor.observer.entering(scope)
            fixed_point.reach(scope)
            editor.observer.leaving(scope)
        # Last of all, so that no rule takes the new axes away again.
        if self.report.rewrites and "EvenRanks" in passes:
            for node, edit in even_products(self.analysis, self.target):
                if editor.has_room():
                    fixed_point.apply("EvenRanks", edit, [node])
            fixed_point.tidy_up()
        self.report.unfolded = fixed_point.unfolded()
        editor.report_declined()
        for loop in self.report.loops:
            _log.warning("%s: %s", self.graph.stored.name, loop.warning)

    def note_unsupported(self) -> None:
        graph, target = self.graph, self.target
        nodes = (node for s in graph.scopes() if is_run(s, graph, target) for node in s.nodes)
        left = [node for node in nodes if not target.supports(node, self.analysis)]
        self.report.unsupported = [NodeRecord.of(n) for n in sorted(left, key=lambda n: n.order)]

    def write(self, *, tries_stored_shapes: bool = False) -> None:
        """Bring the model's protobuf up to date. The graph must not be used afterwards."""
        for scope in self.graph.scopes() if self.report.rewrites else ():
            self.analysis.claims.drop_false_shapes(scope)
        if tries_stored_shapes:
            self._try_stored_shapes()
        self.editor.namer.finish(self.report)
        self.report.after = count_operators(self.graph)
        if constant_nodes := write_back(self.graph):
            self.report.after["Constant"] += constant_nodes

    def _try_stored_shapes(self) -> None:
        """After the run, note the matches that believing the stored shapes would add."""
        analysis, editor = self.analysis, self.editor
        if analysis.trust_shapes or self.report.stopped != "fixed point":
            return
        for rule, node in self._fixed_point.failed_on(analysis.believe_stored_shapes):
            is_in_main = node.scope and self.graph.main in node.scope.outwards()
            if is_in_main and (node, rule) not in editor.declined:
                found = next(Attempt(rule, node, analysis, self.target).matches(), None)
                if found and isinstance(editor.plan(found), Plan):
                    editor.decline(rule, node, found.nodes, _ONLY_CLAIMED)
        editor.report_declined()
