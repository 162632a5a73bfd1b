"""Applying passes and rules until none has anything left to do."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from rewrite_dsl.analysis.facts import facts_of
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.dispatch import Dispatch
from rewrite_dsl.engine.layout.stage import LayoutStage
from rewrite_dsl.engine.loops import LoopGuard
from rewrite_dsl.engine.matches import Match, describe_match
from rewrite_dsl.engine.misses import likeness
from rewrite_dsl.engine.naming import Namer
from rewrite_dsl.engine.objections import Objections
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.passes import definitions
from rewrite_dsl.engine.passes.even_ranks import with_even_ranks
from rewrite_dsl.engine.passes.functions import Calls
from rewrite_dsl.engine.passes.growth import Growth
from rewrite_dsl.engine.passes.tidying import Passes
from rewrite_dsl.engine.report import Declined, NodeRecord, Report, Rewrite, without_overlaps
from rewrite_dsl.engine.runtime_traps import trapped_products
from rewrite_dsl.engine.scopes import count_operators, enter_scopes, is_supported
from rewrite_dsl.engine.worklist import CROWD, Delayed, Queue, Watchers
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph import edit as editing
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Change, Edit
from rewrite_dsl.graph.write import write_back
from rewrite_dsl.language.checked import STAGES, Each, Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.assumptions import open_assumptions
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.replace import Cause, Obstacle, Plan, plan
from rewrite_dsl.matching.sieve import Sieve
from rewrite_dsl.operators.targets import is_declared
from rewrite_dsl.targets.costs import Costs, Scales
from rewrite_dsl.targets.target import Target
from rewrite_dsl.targets.typical import TypicalSizes

_log = logging.getLogger("rewrite_dsl")

_MATCHES_TRIED = 8  # of one rule at one node, in case the first cannot be rewritten
_ONLY_CLAIMED = Obstacle(
    Cause.UNAVAILABLE, "it rests on a stored shape that is not proved", ("--trust-shapes",)
)

_LOOPS = Obstacle(Cause.UNAVAILABLE, "it leads into a loop")


class Engine:
    """Passes run from the inputs on. Rules run from the outputs back, a stage at a time, so that
    a large pattern is met before the smaller ones inside it.
    """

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
    ) -> None:
        """`sizes` are those of the inputs' free dimensions, as costs should take them."""
        graph = self.graph = analysis.graph
        self.analysis = analysis
        self.target = target
        self.namer = Namer(graph)
        self.report = Report(target.name, graph.opset, count_operators(graph))
        self.report.overridable = sum(value.tensor is not None for value in graph.main.inputs)
        self._rules = rules
        self._max_rewrites = max_rewrites
        self._veto = veto
        self._progress = progress
        self._loops = LoopGuard(graph, self.report, is_capped=max_rewrites is not None)
        growth = self._growth = Growth(graph, max_growth)
        self._again = partial(
            Engine, rules=rules, target=target, max_growth=max_growth, assume_finite=assume_finite
        )
        self._passes = Passes(analysis, rules.passes, growth, target)
        self._objections = Objections(
            graph, growth, assume_finite=assume_finite, is_trial=target.is_trial
        )
        self._tidying = Queue(backwards=False)
        costs = Costs(analysis, target, TypicalSizes(graph, sizes or {}), rules.operators)
        # A rule on trial fires wherever it matches, whether that pays or not.
        self.scales: Scales | None = None if target.is_trial else costs
        planned = [rule for rule in rules if rule.stage == "layout" and not target.is_trial]
        # Rules take a few rows to be less than a free axis. The layout must agree, or undo them.
        large = TypicalSizes(graph, sizes or {}, are_large=True)
        prices = Costs(analysis, target, large, rules.operators)
        self._layout = LayoutStage(analysis, planned, rules, target, prices, self._objection)
        local = [rule for rule in rules if rule.stage != "layout" or target.is_trial]
        self._stages = [
            (Dispatch(rule for rule in local if rule.stage == stage), Queue(backwards=True))
            for stage in STAGES
            if stage != "lower" or target.lowers
        ]
        self._lowering = self._stages[-1][1] if target.lowers else None
        self._queue = self._stages[0][1]  # that of the stage at work
        self._wide: dict[Node, None] = {}  # to be looked at again once all else is done
        self._new_constants: list[Value] = []
        self._outdated: set[Node] = set()  # the facts of their inputs have changed
        self._watching_values = Watchers()
        self._watching_readers = Watchers()
        self._delayed = Delayed()
        self._misses: set[Hashable] = set()  # see `likeness`
        self._declined: dict[tuple[Node, Rule], tuple[Declined, frozenset[Node]]] = {}

    def run(self, observer: Observer | None = None) -> None:
        self._observer = observer or Observer()
        if not is_supported(self.graph.opset):
            self.report.stopped = "unsupported opset"
        elif self.graph.functions and "InlineFunctions" in self._passes.enabled:
            self._inline_functions()
        for scope in enter_scopes(self.analysis, self._rules):
            self._observer.entering(scope)
            self._run_scope(scope)
            self._observer.leaving(scope)
        if self.report.rewrites and "EvenRanks" in self._passes.enabled:
            self._even_ranks()
        self.report.unfolded = [size for n, size in self._passes.too_large.items() if n.scope]
        self._report_declined()
        for loop in self.report.loops:
            _log.warning("%s: %s", self.graph.stored.name, loop.warning)

    def _inline_functions(self) -> None:
        if not any(map(self._may_inline, {n.op for n in self.graph.main.all_nodes()})):
            return
        trial = self._again(self.analysis.afresh())
        trial._observer = calls = Calls(trial.graph, trial._may_inline)
        calls.inline(trial._inline, trial._growth.left())
        with suppress(EndlessRulesError):  # if it matters, the real run meets it too
            trial._run_scope(trial.graph.main)
        called = self.graph.called_functions()
        real = Calls(self.graph, self._may_inline)
        self._growth.spend(real.inline(self._inline, self._growth.left(), calls.worth_it()))
        self.graph.drop_functions(called - self.graph.called_functions())

    def _may_inline(self, op: str) -> bool:
        """Not where the rules or the target know the operator, and may have a kernel for it."""
        return is_declared(op) and op not in self._rules.operators and not self.target.names(op)

    def _inline(self, call: Node) -> Change | None:
        edit = definitions.written_out(call, self.analysis, {}) if self._has_room() else None
        if not (edit and edit.replacements) or self._objections.trap(edit, [call]):
            return None
        return self._apply("InlineFunctions", edit, [call])

    def write(self, *, tries_stored_shapes: bool = False) -> None:
        """Bring the model's protobuf up to date. The graph must not be used afterwards."""
        for scope in self.graph.scopes() if self.report.rewrites else ():
            self.analysis.claims.drop_false_shapes(scope)
        if tries_stored_shapes:
            self._try_stored_shapes()
        self.namer.finish(self.report)
        self.report.after = count_operators(self.graph)
        if constant_nodes := write_back(self.graph):
            self.report.after["Constant"] += constant_nodes

    def _try_stored_shapes(self) -> None:
        """After the run, note the matches that believing the stored shapes would add."""
        analysis, main = self.analysis, self.graph.main
        if (
            analysis.trust_shapes
            or self.report.stopped != "fixed point"
            or not self._watching_values
        ):
            return
        for node in self._watching_values.take(analysis.believe_stored_shapes()):
            for dispatch, _ in self._stages if node.scope and main in node.scope.outwards() else ():
                for rule in dispatch.rules_for(node):
                    found = next(Attempt(rule, node, analysis, self.target).matches(), None)
                    is_new = found and (node, rule) not in self._declined
                    if found and is_new and isinstance(self.plan(found), Plan):
                        self._decline(rule, node, found.nodes, _ONLY_CLAIMED)
        self._report_declined()

    def _report_declined(self) -> None:
        standing = [
            entry
            for (node, _), entry in self._declined.items()
            if node.scope or entry[0].cause is Cause.REFUSED
        ]
        self.report.declined = without_overlaps(standing)

    def _has_room(self) -> bool:
        if self._max_rewrites is not None and len(self.report.rewrites) >= self._max_rewrites:
            self.report.stopped = "max rewrites"
            return False
        return True

    def _run_scope(self, scope: Scope) -> None:
        if "RemoveUnused" in self._passes.enabled and self._has_room():
            change = editing.remove_unused(self.graph, scope)
            if change.removed:
                self._record("RemoveUnused", (), change)
        if "MergeDuplicates" in self._passes.enabled:
            constants = [value for inner in scope.inwards() for value in inner.constants]
            self._new_constants = sorted(constants, key=lambda value: value.name, reverse=True)
        for node in scope.all_nodes():
            self._enqueue(node)
        self._layout.enter(scope)
        while self._has_room() and self._step():
            pass

    def _step(self) -> bool:
        if self._new_constants:
            if edit := self._passes.duplicates.merge_constant(self._new_constants.pop()):
                self._apply("MergeDuplicates", edit, [])
            return True
        if self._tidying:
            self._tidy(self._tidying.pop())
            return True
        for stage, (dispatch, queue) in enumerate(self._stages):
            if self._layout.is_due and STAGES[stage] == "layout" and self._move_transposes():
                return True
            while queue:
                self._queue, node = queue, queue.pop()
                is_lowering = queue is self._lowering
                if node.scope is None or (is_lowering and not self._must_lower(node)):
                    continue
                self._observer.visiting(stage)
                if self._visit(node, dispatch):
                    return True
                if is_lowering and self._write_out(node):
                    return True
            if waiting := self._delayed.take(queue):
                self._revisit(waiting, tidy=False)
                return True
        wide, self._wide = self._wide, {}
        again = wide or self._objections.withdrawn()
        for node in again:
            self._enqueue(node)
        return bool(again) or self._layout.look_again()

    def _visit(self, node: Node, dispatch: Dispatch) -> bool:
        sieve = Sieve()
        for rule in dispatch.candidates(node, self.graph, sieve.seen):
            if self._try(rule, node, sieve):
                return True
        self._watching_values.add(node, sieve.seen)
        return False

    def _even_ranks(self) -> None:
        """Last of all, so that no rule takes the new axes away again."""
        for node in trapped_products(self.graph.main.all_nodes()):
            if (edit := with_even_ranks(node, self.analysis, self.target)) and self._has_room():
                self._apply("EvenRanks", edit, [node])
        while (self._new_constants or self._tidying) and self._has_room():
            self._step()

    def _move_transposes(self) -> bool:
        self._observer.visiting(STAGES.index("layout"))
        for found, outcome in self._layout.moves(self._is_vetoed):
            if not self._has_room():
                break
            self._rewrite(found, outcome)
        return self._layout.is_due

    def _must_lower(self, node: Node) -> bool:
        return self._is_run(node.scope) and self.target.must_lower(node, self.analysis)

    def _is_run(self, scope: Scope | None) -> bool:
        """A target that extends none runs a function whole, if at all."""
        return bool(scope and (self.target.extends_built_in or self.graph.main in scope.outwards()))

    def _write_out(self, node: Node) -> bool:
        name = "InlineDefinitions"
        if name not in self._passes.enabled or self._loops.forbids(name, node):
            return False
        edit = definitions.written_out(node, self.analysis, self._rules.operators)
        if edit and edit.replacements:
            self._apply(name, edit, [node])
        return bool(edit and edit.replacements)

    def note_unsupported(self) -> None:
        supports, analysis = self.target.supports, self.analysis
        nodes = (node for s in filter(self._is_run, self.graph.scopes()) for node in s.nodes)
        left = [node for node in nodes if not supports(node, analysis)]
        self.report.unsupported = [NodeRecord.of(n) for n in sorted(left, key=lambda n: n.order)]

    def _tidy(self, node: Node) -> None:
        if node.scope is None:
            return
        if node in self._outdated:
            self._outdated.remove(node)
            self._values_changed(self.analysis.infer(node, node.scope.opset))
        if found := self._passes.edit_for(node):
            name, edit = found
            if not (self._loops.forbids(name, node) or self._objections.trap(edit, [node])):
                self._apply(name, edit, [node])

    def _try(self, rule: Rule, node: Node, sieve: Sieve) -> bool:
        has_siblings = isinstance(rule.repeat, Each) and rule.stage != "lower"
        if has_siblings and self._delayed.awaits_siblings(node, rule.name, self._queue):
            return False
        if not sieve.admits_rule(rule, node) or (alike := likeness(rule, node)) in self._misses:
            self._declined.pop((node, rule), None)
            return False
        attempt = Attempt(rule, node, self.analysis, self.target, None, sieve)
        obstacle: Obstacle | None = None
        nodes: list[Node] = []
        for found in itertools.islice(attempt.matches(), _MATCHES_TRIED):
            outcome = self.plan(found)
            if isinstance(outcome, Obstacle):
                obstacle, nodes = obstacle or outcome, nodes or found.nodes
            elif self._postpones(node, found, outcome.edit):
                return True
            elif self._is_vetoed(found, outcome):
                obstacle = Obstacle(Cause.VETOED, "the caller vetoed it")
                break
            else:
                self._declined.pop((node, rule), None)
                if any(value not in outcome.edit.replacements for value in node.outputs):
                    self._watching_values.add(node, sieve.seen)  # the node may stay
                self._rewrite(found, outcome)
                return True
        if obstacle:
            self._decline(rule, node, nodes, obstacle)
            if obstacle.costs:  # it may pay once a node need no longer stay for another reader
                self._watching_readers.add(node, [v for n in nodes for v in n.outputs if v])
        else:
            self._declined.pop((node, rule), None)
            self._misses.update([alike] if alike else ())
        self._watching_readers.add(node, attempt.readers_seen)
        return False

    def _is_vetoed(self, found: Found, outcome: Plan) -> bool:
        return bool(self._veto and self._veto(describe_match(found, self.graph, outcome.edit)))

    def _rewrite(self, found: Found, outcome: Plan) -> None:
        self._observer.rewriting(found)
        self._objections.accept(found, outcome.edit)
        self._apply(found.rule.name, outcome.edit, found.nodes, (found, outcome))

    def plan(self, found: Found) -> Plan | Obstacle:
        outcome = plan(found, self.analysis, self.target, self.scales)
        return (self._objection(found, outcome) if isinstance(outcome, Plan) else None) or outcome

    def _objection(self, found: Found, outcome: Plan) -> Obstacle | None:
        if self._loops.forbids(found.rule.name, found.nodes[0]):
            return _LOOPS
        return self._objections.to(found, outcome.edit)

    def _decline(self, rule: Rule, node: Node, nodes: list[Node], obstacle: Obstacle) -> None:
        _log.debug("%s matched at %r, but %s", rule.name, node.label, obstacle.reason)
        details = obstacle.cause, obstacle.reason, obstacle.flags, obstacle.costs
        item = Declined(rule.name, rule.position, node.label, *details)
        self._declined[node, rule] = item, frozenset(nodes)
        self._observer.declined(item, node, self._declined[node, rule][1])

    def _postpones(self, node: Node, found: Found, edit: Edit) -> bool:
        """Some chains take quadratic time from their end, so the links before go first.

        No-ops would move ever more readers up each link. And where each link is read from outside
        and so stays, each would be rewritten once for every link before it.
        """
        before = [n.producer for old, n in edit.replacements.items() if len(old.readers) > CROWD]
        before += found.nodes[1:] if self._loops.is_much_rewritten(node) else ()
        if waits := any(map(self._queue.is_ahead, before)):
            self._queue.postpone(node)
        return waits

    def _apply(
        self, name: str, edit: Edit, matched: list[Node], by: tuple[Found, Plan] | None = None
    ) -> Change:
        named = by[0].bindings.get(by[0].rule.origin) if by and by[0].rule.origin else None
        origin = named.producer if isinstance(named, Value) and named.producer in matched else None
        values = tuple(value.name for value in edit.replacements)
        if by:
            self.graph.pure_operators.update(node.op for node in matched)
        change = editing.apply(
            self.graph, edit, name, lambda nodes: self.namer.name(nodes, name, matched, origin)
        )
        self._record(name, values, change, by)
        self._loops.follow(change, matched)
        self.namer.forget(change.removed)
        self._layout.is_stale = True
        self._follow_up(name, edit, change)
        return change

    def _record(
        self,
        name: str,
        values: tuple[str, ...],
        change: Change,
        by: tuple[Found, Plan] | None = None,
    ) -> None:
        removed = tuple(NodeRecord.of(n, change.outputs_were.get(n)) for n in change.removed[::-1])
        added = tuple(NodeRecord.of(node) for node in change.added)
        source = by[0].rule.position if by else None
        assumes = open_assumptions(by[0], self.analysis, self.target) if by else ()
        details = (by[1].clause, by[0].choices, assumes, by[1].within, by[1].costs) if by else ()
        self.report.rewrites.append(Rewrite(name, source, values, removed, added, *details))
        self._observer.rewritten(self.report.rewrites[-1], change)
        _log.debug("%s replaced %s", name, values)
        if self._progress:
            self._progress()

    def _follow_up(self, name: str, edit: Edit, change: Change) -> None:
        """Bring the facts up to date, and look again at what the edit may have made possible."""
        learned = [old for old, new in edit.replacements.items() if self._learn(old, new)]
        for old, new in edit.replacements.items():
            if new.scope and new.shape is None and self.analysis.learn(new, facts_of(old)):
                learned.append(new)
        if learned:
            self._values_changed(learned)
        self._outdated.update(change.rewired)
        readers = [reader for value in change.redefined for reader in value.readers]
        touched = [*change.added, *change.rewired, *readers]
        self._objections.follow(edit, touched)
        self._revisit(touched)
        if crowded := [value for value in change.reread if len(value.readers) > CROWD]:
            self._delayed.add(self._watching_readers.take(crowded), self._queue)
        watching = self._watching_values.take(change.redefined)
        watching += self._watching_readers.take(change.reread)
        self._revisit(self._delayed.without_sums(watching, name, self._queue), tidy=False)
        if "MergeDuplicates" in self._passes.enabled:
            self._new_constants += change.constants
        if self._passes.enabled:
            # A fold that was too large may fit once its node is a constant's last reader.
            for value in change.reread:
                if value.is_constant and len(value.readers) == 1:
                    self._tidying.add(next(iter(value.readers)))

    def _learn(self, old: Value, new: Value) -> bool:
        if not old.is_used:
            return False
        if old.is_constant:
            self.analysis.describe_constant(old)
            return True
        return self.analysis.learn(old, facts_of(new), prefer_old=True)

    def _values_changed(self, values: Sequence[Value]) -> None:
        for value in values:
            readers = list(value.readers)
            if value.exports and value.scope and value.scope.owner:
                readers.append(value.scope.owner)
            self._outdated.update(readers)
            self._revisit(readers)
        self._revisit(self._watching_values.take(values), tidy=False)

    def _revisit(self, nodes: Iterable[Node], *, tidy: bool = True) -> None:
        for node in nodes:
            if len(node.inputs) > editing.WIDE:
                self._wide[node] = None
            else:
                self._enqueue(node, tidy=tidy)

    def _enqueue(self, node: Node, *, tidy: bool = True) -> None:
        if tidy and (self._passes.enabled or node in self._outdated):
            self._tidying.add(node)
        for dispatch, queue in self._stages:
            if queue is self._lowering or (
                node.op in dispatch.by_operator and dispatch.rules_for(node)
            ):
                queue.add(node)
