"""An index from a node to the few rules that could match there.

It is keyed by the node's operator, then by the operators of its inputs, and where many rules are
left, by the probes of a decision tree. So its time does not grow with the number of rules.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from rewrite_dsl.engine.dispatch.decision_tree import DecisionTree
from rewrite_dsl.engine.dispatch.probes import needs_of
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language import limits
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.language.entrances import Entrances
from rewrite_dsl.loading.dormant import entrances

_FEW = 5  # rules that are as quickly tried as told apart


class Dispatch:
    """Larger patterns come first, then the order of the files."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.by_operator: dict[str, list[Rule]] = {}
        self._entrances: dict[Rule, Entrances] = {}
        self._by_neighbours: dict[tuple[str, ...], list[Rule]] = {}
        self._trees: dict[int, DecisionTree] = {}  # by the identity of one of those lists
        self._needs_of = cache(needs_of)
        for rule in sorted(rules, key=lambda rule: -rule.size):
            # The rules may come from another process, whose stack was the one made deep enough.
            limits.reserve_stack(min(rule.size, limits.NESTING))
            self._entrances[rule] = entrances(rule)
            for op in self._entrances[rule]:
                self.by_operator.setdefault(op, []).append(rule)

    def rules_for(self, node: Node) -> list[Rule]:
        """Judged by the node's operator and those of its inputs."""
        return self.rules_at(neighbours_of(node))

    def rules_at(self, neighbours: tuple[str, ...]) -> list[Rule]:
        rules = self._by_neighbours.get(neighbours)
        if rules is None:
            op, producers = neighbours[0], set(neighbours[1:])
            rules = self._by_neighbours[neighbours] = [
                rule
                for rule in self.by_operator.get(op, ())
                if any(not any(map(producers.isdisjoint, way)) for way in self._entrances[rule][op])
            ]
        return rules

    def candidates(self, node: Node, graph: Graph, seen: list[Value]) -> list[Rule]:
        """Fewer still, judged by values further off too. Those are added to `seen`."""
        rules = self.rules_at(neighbours_of(node))
        if len(rules) <= _FEW:
            return rules
        tree = self._trees.get(id(rules))
        if tree is None:
            needs = [self._needs_of(rule.roots[0]) for rule in rules]
            tree = self._trees[id(rules)] = DecisionTree(list(enumerate(needs)))
        return [rules[number] for number in sorted(set(tree.select(node, graph, seen)))]


def neighbours_of(node: Node) -> tuple[str, ...]:
    """Its operator, then those of its inputs."""
    ops = [node.op]
    for value in node.inputs:
        if value and value.producer:
            ops.append(value.producer.op)
    return tuple(ops)
