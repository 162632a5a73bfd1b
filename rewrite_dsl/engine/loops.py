"""Telling a long run from one that will never end, and ending it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rewrite_dsl.diagnostics import Position
from rewrite_dsl.engine.fingerprint import Fingerprint
from rewrite_dsl.engine.report import Report
from rewrite_dsl.errors import EndlessRulesError
from rewrite_dsl.graph.core import Node
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language import limits
from rewrite_dsl.loading.ruleset import is_built_in

_RECENT = 200  # rewrites that are read to name the rules at fault
_WATCHED_FROM = 3  # generation. Many runs never get there, and pay for no fingerprint.


class _Step(NamedTuple):
    rule: str
    source: Position | None  # a pass has none
    root: int | None  # its mark
    growth: int  # in nodes


class LoopGuard:
    """Edits that shrink the graph, or use up a node of the input, are free: they must run out.

    After any other, a graph that has been there before shows a loop. Rules that go on without
    repeating themselves are counted in all, and along each line of descent. A loop in one place
    reaches that second limit first, however large the graph is.

    A loop with a user's rule is an error, unless each of its steps was found to be cheaper: costs
    that depend on a node's neighbours may go round too. Any other is cut, as each step leaves a
    right model.
    """

    def __init__(self, graph: Graph, report: Report, *, is_capped: bool) -> None:
        """A run that `is_capped` at some number of rewrites may be there to look at a loop."""
        self._graph, self._report, self._is_capped = graph, report, is_capped
        self._allowance = limits.SPARE_REWRITES + limits.REWRITES_PER_NODE * report.before.total()
        self._left = self._allowance
        self._generations: dict[Node, int] = {}  # 0, for a node of the input, is left out
        self._fingerprint: Fingerprint | None = None
        self._steps: list[_Step] = []
        self._states: dict[tuple[int, _Step], int] = {}  # with the number of steps until then
        self._cuts: set[tuple[str, int | None]] = set()  # a rule, and the mark of its root
        self._confined: set[str] = set()  # to the nodes of the input
        self._unweighed: set[tuple[str, Position | None]] = set()  # fired whatever that costs

    def forbids(self, rule: str, root: Node) -> bool:
        """Whether this rewrite has been found to lead into a loop."""
        if self._fingerprint is None:
            return False
        if rule in self._confined:
            return root in self._generations
        return (rule, self._fingerprint.mark_of(root)) in self._cuts

    def is_much_rewritten(self, node: Node) -> bool:
        return self._generations.get(node, 0) >= _WATCHED_FROM

    def follow(self, change: Change, matched: Sequence[Node]) -> None:
        """For the report's last rewrite. `matched` starts with the root."""
        generations = self._generations
        if not (last := self._report.rewrites[-1]).costs:
            self._unweighed.add((last.rule, last.source))
        used_up = [generations.get(node, 0) for node in matched if node.scope is None]
        for node in change.removed:
            generations.pop(node, None)
        shrinks = len(change.added) < len(change.removed)
        generation = min(used_up, default=1) + (not shrinks)
        is_free = shrinks or generation <= 1 or not matched
        self._left -= not is_free
        if change.added:
            generations.update(dict.fromkeys(change.added, max(generation, 1)))
        if self._fingerprint:
            self._watch(self._fingerprint, change, matched, is_free=is_free)
        elif generation >= _WATCHED_FROM or self._left < 0:
            self._fingerprint = Fingerprint(self._graph)
        if not is_free and (self._left < 0 or generation > limits.GENERATIONS):
            self._end_growth()

    def _watch(
        self, fingerprint: Fingerprint, change: Change, matched: Sequence[Node], *, is_free: bool
    ) -> None:
        last, growth = self._report.rewrites[-1], len(change.added) - len(change.removed)
        root = fingerprint.mark_of(matched[0]) if matched else None
        self._steps.append(step := _Step(last.rule, last.source, root, growth))
        fingerprint.follow(change)
        if not is_free:
            since = self._states.setdefault((fingerprint.total, step), len(self._steps))
            if circle := self._steps[since:]:
                self._end_circle(circle)

    def _end_circle(self, circle: list[_Step]) -> None:
        """Forbid the steps that add nodes, so that it comes to rest where the graph is small."""
        self._steps, self._states = [], {}
        circle = [step for step in circle if step.root is not None]
        rules = {(step.rule, step.source) for step in circle}
        if self._is_capped and not _are_built_in(rules):
            return
        self._blame(rules)
        growing = [step for step in circle if step.growth > 0]
        self._cuts.update((step.rule, step.root) for step in growing or circle)

    def _end_growth(self) -> None:
        """No graph came twice, so there is no one step to forbid."""
        recent = self._report.rewrites[-_RECENT:]
        counts = Counter((rewrite.rule, rewrite.source) for rewrite in recent)
        rules = [key for key, count in counts.items() if count > 2] or list(counts)
        self._blame(rules)
        growing = {item.rule for item in recent if len(item.added) >= len(item.removed)}
        self._confined.update(growing.intersection(rule for rule, _ in rules) or growing)
        self._left, self._generations = self._allowance, dict.fromkeys(self._generations, 1)

    def _blame(self, rules: Collection[tuple[str, Position | None]]) -> None:
        ordered = sorted(rules, key=lambda key: key[0])
        if _are_built_in(key for key in rules if key in self._unweighed):
            names = tuple(rule for rule, _ in ordered)
            self._report.note_loop(names, is_built_in=_are_built_in(rules))
            return
        named = ", ".join(f"{rule} ({source or 'an engine pass'})" for rule, source in ordered)
        alone, count = len(rules) == 1, len(self._report.rewrites)
        fault = "this rule keeps feeding itself" if alone else "these rules undo or feed each other"
        raise EndlessRulesError(
            f"rewriting does not stop: after {count:,} rewrites, {fault}: {named}",
            [rule for rule, _ in ordered],
        )


def _are_built_in(rules: Iterable[tuple[str, Position | None]]) -> bool:
    return all(source is None or is_built_in(source) for _, source in rules)
