"""Which calls of the model's own functions to inline.

Only trying tells whether that lets a rule fire. So a copy of the model is run with every call
inlined, and the calls that gained nothing there stay in the real run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from graphlib import CycleError

from rewrite_dsl.engine.fixed_point import FixedPoint
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.passes import definitions
from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph.core import Node, Scope
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.operators.targets import is_declared
from rewrite_dsl.traversal import post_order

Call = tuple[int, ...]
"""A call in either run: its number in the main graph, then in each body on the way to it."""


def inline_functions(real: FixedPoint, copy: Callable[[], FixedPoint]) -> None:
    graph, growth = real.graph, real.editor.growth
    calls = _Calls(real)
    if not any(map(calls.is_open, {node.op for node in graph.main.all_nodes()})):
        return
    trial = copy()
    trial.editor.observer = tried = _Calls(trial)
    tried.inline()
    with suppress(EndlessRulesError):  # if it matters, the real run meets it too
        trial.reach(trial.graph.main)
    called = graph.called_functions()
    growth.spend(calls.inline(tried.worth_it()))
    graph.drop_functions(called - graph.called_functions())


class _Calls(Observer):
    """Inlines calls, and follows where their nodes end up."""

    def __init__(self, run: FixedPoint) -> None:
        self._run, self._graph = run, run.graph
        self._homes: dict[Node, Call] = {}  # the innermost call that each node comes from
        self._given: set[Node] = set()  # they read a constant or an attribute of their caller
        self._gained: set[Call] = set()
        self._inlined: list[Call] = []
        self._is_following = False

    def is_open(self, op: str) -> bool:
        """Not where the rules or the target know the operator, and may have a kernel for it."""
        rules, target = self._run.rules, self._run.target
        return is_declared(op) and op not in rules.operators and not target.names(op)

    def inline(self, only: set[Call] | None = None) -> int:
        """Returns the bytes that it adds, as far as there is room. One copy of a body is free."""
        room = self._run.editor.growth.left()
        sizes = self._sizes_in_full()
        free = sum(function.proto.ByteSize() for function in sizes)
        spent = 0
        waiting: list[tuple[Call, Node]] = self._numbered((), self._graph.main.all_nodes())
        for call, node in waiting:  # The list grows as it is walked.
            function = self._graph.function_of(node)
            if not (function and function in sizes and node.scope):
                continue
            size = sizes[function] if len(call) == 1 else 0
            if (only is not None and call not in only) or spent + size > room + free:
                continue
            constants = {value for value in node.inputs if value and value.is_constant}
            has_attributes = any(a.ref_attr_name for n in function.nodes for a in n.proto.attribute)
            if change := self._write_out(node):
                spent += size
                self._inlined.append(call)
                self._homes.pop(node, None)
                self._homes |= dict.fromkeys(change.added, call)
                given = (n for n in change.added if has_attributes or constants & {*n.inputs})
                self._given.update(given)
                waiting += self._numbered(call, change.added)
        self._is_following = True
        return max(spent - free, 0)

    def _write_out(self, call: Node) -> Change | None:
        editor = self._run.editor
        edit = definitions.written_out(call, editor.analysis, {}) if editor.has_room() else None
        if not (edit and edit.replacements) or editor.objections.trap(edit, [call]):
            return None
        return self._run.apply("InlineFunctions", edit, [call])

    def _numbered(self, caller: Call, nodes: Iterable[Node]) -> list[tuple[Call, Node]]:
        calls = (node for node in nodes if self._graph.function_of(node) and self.is_open(node.op))
        return [((*caller, number), node) for number, node in enumerate(calls)]

    def _sizes_in_full(self) -> dict[Scope, int]:
        """The bytes of each function with all that it calls. Recursive ones are never inlined."""

        def called(scope: Scope) -> list[Scope]:
            return list(filter(None, map(self._graph.function_of, scope.all_nodes())))

        sizes: dict[Scope, int] = {}
        try:
            for function in post_order(called(self._graph.main), called):
                sizes[function] = function.proto.ByteSize() + sum(
                    sizes[f] for f in called(function)
                )
        except CycleError:
            return {}
        return sizes

    def rewriting(self, found: Found) -> None:
        homes = {self._homes.get(node, ()) for node in found.nodes}
        if len(homes) > 1 or not self._given.isdisjoint(found.nodes):
            self._gained |= homes

    def rewritten(self, rewrite: Rewrite, change: Change) -> None:
        if self._is_following:
            home = next((self._homes[node] for node in change.removed if node in self._homes), ())
            self._homes |= dict.fromkeys(change.added, home)

    def worth_it(self) -> set[Call]:
        """Those in which a rule needed to see across the call, or of which one node is left."""
        homes = (home for node, home in self._homes.items() if node.scope)
        left = Counter(call for home in homes for call in _with_callers(home))
        small = {call for call in self._inlined if len(call) == 1 and left[call] <= 1}
        chosen = {call for home in self._gained for call in _with_callers(home)} | small
        for call in self._inlined:  # callers come first
            if call[:-1] in chosen and left[call] <= 1:
                chosen.add(call)
        return chosen


def _with_callers(call: Call) -> list[Call]:
    return [call[:length] for length in range(1, len(call) + 1)]
