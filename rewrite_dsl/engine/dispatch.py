"""From a node to the few rules that could match there."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from rewrite_dsl.engine.decision_tree import DecisionTree
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language import limits
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.outline import (
    OPERATOR_OF,
    could_match,
    has_terms,
    reach,
    survey,
    top_operators,
)
from rewrite_dsl.matching.probes import needs_of

_FEW = 5  # rules that are as quickly tried as told apart


class Dispatch:
    """Larger patterns come first, then the order of the files."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.by_operator: dict[str, list[Rule]] = {}
        self._by_neighbours: dict[tuple[str, ...], list[Rule]] = {}
        # These go by the identity of a list of rules, which is kept for as long as they are.
        self._reaches: dict[int, int] = {}
        self._by_terms: dict[tuple[int, frozenset[str]], list[Rule]] = {}
        self._trees: dict[int, DecisionTree] = {}
        self._needs_of = cache(needs_of)
        for rule in sorted(rules, key=lambda rule: -rule.size):
            # The rules may come from another process, whose stack was the one made deep enough.
            limits.reserve_stack(min(rule.size, limits.NESTING))
            for op in top_operators(rule.roots[0]) or ():
                self.by_operator.setdefault(op, []).append(rule)

    def rules_for(self, node: Node) -> list[Rule]:
        """Judged by the node's operator and those of its inputs."""
        key = (node.op, *[value.producer.op for value in node.inputs if value and value.producer])
        rules = self._by_neighbours.get(key)
        if rules is None:
            producers = frozenset(key[1:])
            options = self.by_operator.get(node.op, ())
            rules = [rule for rule in options if could_match(rule.roots[0], node.op, producers)]
            self._by_neighbours[key] = rules
        return rules

    def candidates(self, node: Node, graph: Graph, seen: list[Value]) -> list[Rule]:
        """Fewer still, judged by values further off too. Those are added to `seen`."""
        rules = self.rules_for(node)
        if rules and node.op in OPERATOR_OF:
            rules = self._with_terms(rules, node, seen)
        if len(rules) <= _FEW:
            return rules
        tree = self._trees.get(id(rules))
        if tree is None:
            needs = [self._needs_of(rule.roots[0]) for rule in rules]
            tree = self._trees[id(rules)] = DecisionTree(list(enumerate(needs)))
        return [rules[number] for number in sorted(set(tree.select(node, graph, seen)))]

    def _with_terms(self, rules: list[Rule], node: Node, seen: list[Value]) -> list[Rule]:
        """Without this, each rule would try every way to group a long sum or product."""
        operator = OPERATOR_OF[node.op]
        if id(rules) not in self._reaches:
            self._reaches[id(rules)] = max(reach(rule.roots[0], operator) for rule in rules)
        values = survey(node, self._reaches[id(rules)])
        if values is None:
            return rules
        seen += values
        found = frozenset([node.op, *[value.producer.op for value in values if value.producer]])
        if (id(rules), found) not in self._by_terms:
            fitting = [rule for rule in rules if has_terms(rule.roots[0], operator, found)]
            self._by_terms[id(rules), found] = fitting
        return self._by_terms[id(rules), found]
