"""From a node to the few rules that could match there."""

from __future__ import annotations

from collections.abc import Iterable

from rewrite_dsl.graph.core import Node
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.outline import could_match, top_operators


class Dispatch:
    """Larger patterns come first, then the order of the files."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.by_operator: dict[str, list[Rule]] = {}
        self._by_neighbours: dict[tuple[str, ...], list[Rule]] = {}
        for rule in sorted(rules, key=lambda rule: -rule.size):
            for op in top_operators(rule.roots[0]) or ():
                self.by_operator.setdefault(op, []).append(rule)

    def rules_for(self, node: Node) -> list[Rule]:
        key = (node.op, *[value.producer.op for value in node.inputs if value and value.producer])
        rules = self._by_neighbours.get(key)
        if rules is None:
            producers = frozenset(key[1:])
            options = self.by_operator.get(node.op, ())
            rules = [rule for rule in options if could_match(rule.roots[0], node.op, producers)]
            self._by_neighbours[key] = rules
        return rules
