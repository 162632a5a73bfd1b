"""Records how near some rules come to matching, during an ordinary run of the engine."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rewrite_dsl.authoring.explain.lookalikes import QUOTED, Lookalikes
from rewrite_dsl.authoring.explain.nearest import Approach, could_start_at
from rewrite_dsl.engine.observer import Observer
from rewrite_dsl.engine.report import Rewrite
from rewrite_dsl.engine.run import Engine
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Change
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.matcher import Found
from rewrite_dsl.matching.replace import Obstacle

_NODES_DOWNSTREAM = 24  # nodes after an edit that are searched again for a pattern's root


@dataclass(frozen=True, eq=False)
class Sighting:
    """An approach at one moment, with the details that are needed after its nodes are gone."""

    root: Node
    place: str  # the name of the root, or of the original node that it stands for
    order: int  # of that node, in the data flow
    approach: Approach
    values: frozenset[Value]  # the outputs of its nodes; they outlive a rewrite
    gist: tuple[str, ...]  # its messages, less the names of this place
    obstacle: Obstacle | None
    time: int  # the number of rewrites before it


class Watch(Observer):
    """Looks before the run, after it, and whenever another rule is about to take nodes."""

    def __init__(
        self,
        engine: Engine,
        watched: Sequence[Rule],
        focus: Iterable[Node] = (),
        progress: Callable[[], object] | None = None,
    ) -> None:
        self._engine, self._progress = engine, progress
        self.graph, self.report = engine.graph, engine.report
        self.sightings: dict[Rule, dict[Node, list[Sighting]]] = {rule: {} for rule in watched}
        self.fired: dict[Rule, list[Sighting]] = {rule: [] for rule in watched}
        self.removals: dict[Node, tuple[int, Rewrite]] = {}
        self.focus = set(focus)  # and every node that comes of these
        self._first_producers: dict[Value, Node] = {}
        self._searches = {
            rule: Lookalikes(rule, engine.analysis, engine.target) for rule in watched
        }
        self._starts = {rule: could_start_at(rule) for rule in watched}
        self._grounds: dict[tuple[Rule, Node], tuple[list[Value], list[Any]]] = {}

    def entering(self, scope: Scope) -> None:
        nodes = scope.all_nodes()
        self._first_producers |= {value: node for node in nodes for value in node.outputs if value}
        self._look(nodes)

    def leaving(self, scope: Scope) -> None:
        self._look(scope.all_nodes())

    def rewriting(self, found: Found) -> None:
        rule, nodes = found.rule, found.nodes
        if rule in self.fired:
            approach = Approach(min(len(nodes), rule.size), (), tuple(nodes), len(nodes), True)
            self.fired[rule].append(self._sighting(nodes[0], approach))
        # An early rule that removes one node only tidies, and cannot spoil a match.
        if len(nodes) > 1 or rule.stage != "early":
            self._look(_with_readers(nodes), but=rule)

    def rewritten(self, rewrite: Rewrite, change: Change) -> None:
        self.removals |= dict.fromkeys(change.removed, (len(self.report.rewrites), rewrite))
        if not self.focus.isdisjoint(change.removed):
            self.focus.update(change.added)

    def _look(self, nodes: Sequence[Node], but: Rule | None = None) -> None:
        for rule, could_start in self._starts.items():
            for node in nodes if rule is not but else ():
                if node in self.focus or could_start(node):
                    self._look_at(rule, node)

    def _look_at(self, rule: Rule, node: Node) -> None:
        earlier = self._grounds.get((rule, node))
        if earlier and _state(earlier[0]) == earlier[1]:
            return
        approach, seen = self._searches[rule].nearest(node)
        seen = list(dict.fromkeys(seen))
        self._grounds[rule, node] = seen, _state(seen)
        if approach:
            self.sightings[rule].setdefault(node, []).append(self._sighting(node, approach))
        if self._progress:
            self._progress()

    def _sighting(self, root: Node, approach: Approach) -> Sighting:
        outcome = self._engine.plan(approach.found) if approach.found else None
        obstacle = outcome if isinstance(outcome, Obstacle) else None
        messages = [obstacle.reason] if obstacle else [f.message for f in approach.faults]
        if obstacle and obstacle.costs:  # these differ from place to place
            messages = [obstacle.cause]
        gist = tuple(QUOTED.sub(self._unnamed, message) for message in messages)
        values = frozenset(v for node in approach.nodes or [root] for v in node.outputs if v)
        first = self._first_producers.get(root.outputs[0] or Value(), root)
        place = first.label, first.order
        return Sighting(root, *place, approach, values, gist, obstacle, len(self.report.rewrites))

    def _unnamed(self, quoted: re.Match[str]) -> str:
        name = quoted[2]
        return "_" if name in self.graph.value_names or name in self.graph.node_names else name


def _state(values: list[Value]) -> list[Any]:
    """All that a match can learn from these values, to tell whether to look again."""
    return [
        v.is_constant
        or (v.producer, v.producer and list(v.producer.inputs), list(v.readers), v.shape)
        for v in values
    ]


def _with_readers(nodes: Sequence[Node]) -> list[Node]:
    reached = dict.fromkeys(nodes)
    waiting = deque(nodes)
    while waiting and len(reached) < len(nodes) + _NODES_DOWNSTREAM:
        readers = [r for value in waiting.popleft().outputs if value for r in value.readers]
        waiting += [reader for reader in readers if reader not in reached]
        reached |= dict.fromkeys(readers)
    return list(reached)
