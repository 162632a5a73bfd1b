"""Telling many rules with one root apart, without trying each.

A probe reads something near a node: the operators behind a path, an attribute, or a constant.
A rule whose pattern fixes that thing is tried only where the probe finds it. Probes err only by
letting a rule through.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence

from rewrite_dsl.engine.dispatch.probes import Needs, Probe, observe
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph

_LEAST_SAVING = 4  # attempts that a probe must save to be worth making
_MOST_PROBES = 24  # in a row


class DecisionTree:
    """A decision tree over numbered rules, grown as far as nodes lead into it."""

    def __init__(self, rules: Sequence[tuple[int, Needs]], used: frozenset[Probe] = frozenset()):
        self._rules = rules
        self._used = used
        self._probe: Probe | None = None
        self._keys: list[float] = []
        self._branches: list[DecisionTree] = []
        self._others: DecisionTree | None = None
        self._is_grown = len(rules) <= _LEAST_SAVING or len(used) >= _MOST_PROBES

    def select(self, node: Node, graph: Graph, seen: list[Value]) -> Iterator[int]:
        """The rules that may match, some more than once. `seen` gets the values looked at."""
        if not self._is_grown:
            self._grow()
        found = self._probe and observe(self._probe, node, graph, seen)
        if found is None or self._others is None:
            yield from (number for number, _ in self._rules)
            return
        yield from self._others.select(node, graph, seen)
        for low, high in found:
            first, last = bisect.bisect_left(self._keys, low), bisect.bisect_right(self._keys, high)
            for branch in self._branches[first:last]:
                yield from branch.select(node, graph, seen)

    def _grow(self) -> None:
        self._is_grown = True
        askers: Counter[Probe] = Counter()
        answers: dict[Probe, Counter[float]] = {}
        for _, needs in self._rules:
            for probe in (probe for probe in needs if probe not in self._used):
                askers[probe] += 1
                answers.setdefault(probe, Counter()).update(needs[probe])
        savings = {probe: askers[probe] - max(answers[probe].values()) for probe in askers}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _LEAST_SAVING:
            return
        by_key: dict[float, list[tuple[int, Needs]]] = {key: [] for key in sorted(answers[best])}
        for rule in self._rules:
            for key in rule[1].get(best, ()):
                by_key[key].append(rule)
        used = self._used | {best}
        self._probe, self._keys = best, list(by_key)
        self._branches = [DecisionTree(rules, used) for rules in by_key.values()]
        self._others = DecisionTree([rule for rule in self._rules if best not in rule[1]], used)
