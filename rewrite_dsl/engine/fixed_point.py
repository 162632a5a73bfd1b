"""Applying passes and rules until none has anything left to do."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from rewrite_dsl.analysis.facts import facts_of
from rewrite_dsl.engine.dispatch import Dispatch, neighbours_of
from rewrite_dsl.engine.editor import Editor
from rewrite_dsl.engine.layout.stage import LayoutStage
from rewrite_dsl.engine.passes import definitions
from rewrite_dsl.engine.passes.tidying import Passes
from rewrite_dsl.engine.scopes import is_run
from rewrite_dsl.engine.worklist import CROWD, Delayed, Queue, Watchers
from rewrite_dsl.graph import edit as editing
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Change, Edit
from rewrite_dsl.language.checked import STAGES, Each, Rule
from rewrite_dsl.loading.ruleset import RuleSet
from rewrite_dsl.matching.likeness import likeness
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.replace import Cause, Obstacle, Plan
from rewrite_dsl.matching.sieve import Sieve

_MATCHES_TRIED = 8  # of one rule at one node, in case the first cannot be rewritten


class FixedPoint:
    """Passes run from the inputs on. Rules run from the outputs back, a stage at a time, so that
    a large pattern is met before the smaller ones inside it.
    """

    def __init__(self, editor: Editor, rules: RuleSet, layout: LayoutStage) -> None:
        self.graph, self.analysis, self.target = editor.graph, editor.analysis, editor.target
        self.editor, self.rules, self._layout = editor, rules, layout
        target = self.target
        self._passes = Passes(self.analysis, rules.passes, editor.growth, target)
        self._tidying = Queue(backwards=False)
        local = [rule for rule in rules if rule.stage != "layout" or target.is_trial]
        local = [rule for rule in local if rule.stage != "lower" or target.lowers]
        self._stages = [
            (Dispatch(rule for rule in local if rule.stage == stage), Queue(backwards=True))
            for stage in STAGES
        ]
        self._lowering = self._stages[STAGES.index("lower")][1] if target.lowers else None
        self._is_settled = False  # the stage `fast` waits for that
        self._queue = self._stages[0][1]  # that of the stage at work
        self._queues_at: dict[tuple[str, ...], list[Queue]] = {}  # by `neighbours_of`
        self._wide: dict[Node, None] = {}  # to be looked at again once all else is done
        self._new_constants: list[Value] = []
        self._outdated: set[Node] = set()  # the facts of their inputs have changed
        self._watching_values = Watchers()
        self._watching_readers = Watchers()
        self._delayed = Delayed()
        self._misses: set[Hashable] = set()  # see `likeness`

    def reach(self, scope: Scope) -> None:
        if "RemoveUnused" in self._passes.enabled and self.editor.has_room():
            change = editing.remove_unused(self.graph, scope)
            if change.removed:
                self.editor.record("RemoveUnused", (), change)
        if "MergeDuplicates" in self._passes.enabled:
            constants = [value for inner in scope.inwards() for value in inner.constants]
            self._new_constants = sorted(constants, key=lambda value: value.name, reverse=True)
        for node in scope.all_nodes():
            self._enqueue(node)
        self._layout.enter(scope)
        for self._is_settled in (False, True):
            while self.editor.has_room() and self._step():
                pass

    def tidy_up(self) -> None:
        """Only the passes, after edits that the rules must not see."""
        while (self._new_constants or self._tidying) and self.editor.has_room():
            self._step()

    def unfolded(self) -> list[int]:
        """The bytes of each fold that was too large."""
        return [size for node, size in self._passes.too_large.items() if node.scope]

    def failed_on(self, changed: Callable[[], Iterable[Value]]) -> Iterator[tuple[Rule, Node]]:
        """The attempts that rested on one of these values. They are not asked for if none did."""
        for node in self._watching_values.take(changed() if self._watching_values else ()):
            for dispatch, _ in self._stages if node.scope else ():
                yield from ((rule, node) for rule in dispatch.rules_for(node))

    def _step(self) -> bool:
        if self._new_constants:
            if edit := self._passes.duplicates.merge_constant(self._new_constants.pop()):
                self.apply("MergeDuplicates", edit, [])
            return True
        if self._tidying:
            self._tidy(self._tidying.pop())
            return True
        for stage, (dispatch, queue) in enumerate(self._stages):
            if STAGES[stage] == "fast" and not self._is_settled:
                break
            if self._layout.is_due and STAGES[stage] == "layout" and self._move_transposes():
                return True
            while queue:
                self._queue, node = queue, queue.pop()
                is_lowering = queue is self._lowering
                if node.scope is None or (is_lowering and not self._must_lower(node)):
                    continue
                self.editor.observer.visiting(stage)
                if self._visit(node, dispatch):
                    return True
                if is_lowering and self._write_out(node):
                    return True
            if waiting := self._delayed.take(queue):
                self._revisit(waiting, tidy=False)
                return True
        wide, self._wide = self._wide, {}
        again = wide or self.editor.objections.withdrawn()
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

    def _move_transposes(self) -> bool:
        self.editor.observer.visiting(STAGES.index("layout"))
        for found, outcome in self._layout.moves(self.editor.is_vetoed):
            if not self.editor.has_room():
                break
            self._rewrite(found, outcome)
        return self._layout.is_due

    def _must_lower(self, node: Node) -> bool:
        is_in_use = is_run(node.scope, self.graph, self.target)
        return is_in_use and self.target.must_lower(node, self.analysis)

    def _write_out(self, node: Node) -> bool:
        name = "InlineDefinitions"
        if name not in self._passes.enabled or self.editor.loops.forbids(name, node):
            return False
        edit = definitions.written_out(node, self.analysis, self.rules.operators)
        if edit and edit.replacements:
            self.apply(name, edit, [node])
        return bool(edit and edit.replacements)

    def _tidy(self, node: Node) -> None:
        if node.scope is None:
            return
        if node in self._outdated:
            self._outdated.remove(node)
            self._values_changed(self.analysis.infer(node, node.scope.opset))
        if found := self._passes.edit_for(node):
            name, edit = found
            if not (
                self.editor.loops.forbids(name, node) or self.editor.objections.trap(edit, [node])
            ):
                self.apply(name, edit, [node])

    def _try(self, rule: Rule, node: Node, sieve: Sieve) -> bool:
        has_siblings = isinstance(rule.repeat, Each) and rule.stage != "lower"
        if has_siblings and self._delayed.awaits_siblings(node, rule.name, self._queue):
            return False
        if not sieve.admits_rule(rule, node) or (alike := likeness(rule, node)) in self._misses:
            self.editor.declined.pop((node, rule), None)
            return False
        attempt = Attempt(rule, node, self.analysis, self.target, None, sieve)
        obstacle: Obstacle | None = None
        nodes: list[Node] = []
        for found in itertools.islice(attempt.matches(), _MATCHES_TRIED):
            outcome = self.editor.plan(found)
            if isinstance(outcome, Obstacle):
                obstacle, nodes = obstacle or outcome, nodes or found.nodes
            elif self._postpones(node, found, outcome.edit):
                return True
            elif self.editor.is_vetoed(found, outcome):
                obstacle = Obstacle(Cause.VETOED, "the caller vetoed it")
                break
            else:
                self.editor.declined.pop((node, rule), None)
                if any(value not in outcome.edit.replacements for value in node.outputs):
                    self._watching_values.add(node, sieve.seen)  # the node may stay
                self._rewrite(found, outcome)
                return True
        if obstacle:
            self.editor.decline(rule, node, nodes, obstacle)
            if obstacle.costs:  # it may pay once a node need no longer stay for another reader
                self._watching_readers.add(node, [v for n in nodes for v in n.outputs if v])
        else:
            self.editor.declined.pop((node, rule), None)
            self._misses.update([alike] if alike else ())
        self._watching_readers.add(node, attempt.readers_seen)
        return False

    def _rewrite(self, found: Found, outcome: Plan) -> None:
        self.editor.observer.rewriting(found)
        self.editor.objections.accept(found, outcome)
        self.apply(found.rule.name, outcome.edit, found.nodes, (found, outcome))

    def _postpones(self, node: Node, found: Found, edit: Edit) -> bool:
        """Some chains take quadratic time from their end, so the links before go first.

        No-ops would move ever more readers up each link. And where each link is read from outside
        and so stays, each would be rewritten once for every link before it.
        """
        before = [n.producer for old, n in edit.replacements.items() if len(old.readers) > CROWD]
        before += found.nodes[1:] if self.editor.loops.is_much_rewritten(node) else ()
        if waits := any(map(self._queue.is_ahead, before)):
            self._queue.postpone(node)
        return waits

    def apply(
        self, name: str, edit: Edit, matched: list[Node], by: tuple[Found, Plan] | None = None
    ) -> Change:
        change = self.editor.apply(name, edit, matched, by)
        self._layout.is_stale = True
        self._follow_up(name, edit, change)
        return change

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
        self.editor.objections.follow(edit, touched)
        self._revisit(touched)
        if crowded := [value for value in change.reread if len(value.readers) > CROWD]:
            self._delayed.add(self._watching_readers.take(crowded), self._queue)
        watching = self._watching_values.take(change.redefined)
        watching += self._watching_readers.take(change.reread)
        if watching:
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
        neighbours = neighbours_of(node)
        queues = self._queues_at.get(neighbours)
        if queues is None:
            queues = self._queues_at[neighbours] = [
                queue
                for dispatch, queue in self._stages
                if queue is self._lowering or dispatch.rules_at(neighbours)
            ]
        for queue in queues:
            queue.add(node)
