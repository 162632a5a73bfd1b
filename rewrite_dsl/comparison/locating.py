"""Finds where two models part ways, and which rules were at work there."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from onnx import NodeProto

from rewrite_dsl.comparison.flow import reads
from rewrite_dsl.comparison.judging import Judge, faults
from rewrite_dsl.comparison.result import Culprit
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.tolerance import Measure
from rewrite_dsl.graph import interface
from rewrite_dsl.operators import traits
from rewrite_dsl.runtime.sessions import RunFailure

_AT_ONCE = 96  # values held in memory in one round, for each model


class Locator:
    """Values keep their names through rewriting, so those in both models can be compared."""

    def __init__(self, a: Subject, b: Subject, made_by: Mapping[str, str]) -> None:
        self._a, self._b, self._made_by = a, b, made_by
        in_a = set(_values(a))
        self._common = {name: i for i, name in enumerate(_values(b)) if name in in_a}
        self._computed = {
            name for model in (a.model, b.model) for n in model.graph.node for name in n.output
        }

    def first_difference(self, judge: Judge, feed: Feed, output: str, fault: Measure) -> Culprit:
        """Walks back from a differing output to a value that differs while its sources agree."""
        agreeing: set[str] = set(feed)
        name = output
        while suspects := self._suspects(name, agreeing):
            step = -(-len(suspects) // _AT_ONCE)
            sample = suspects[step // 2 :: step]
            try:
                a, b = (LoadedModel(s, s.model, sample).run(feed) for s in (self._a, self._b))
            except RunFailure:
                break
            measures = judge.measure(feed, a, b, inner=sample)
            agreeing.update(value for value in sample if not faults(measures[value]))
            if first := next((value for value in sample if value not in agreeing), None):
                name, fault = first, faults(measures[first])[0]
        return self.culprit(name, fault.fault)

    def _suspects(self, name: str, agreeing: set[str]) -> list[str]:
        upstream = self._b.flow.ancestors([name], agreeing.__contains__)[1:]
        suspects = [value for value in upstream if value in self._common and value not in agreeing]
        # Weights come last: they are large, and seldom changed under the same name.
        computed = [value for value in suspects if value in self._computed]
        return sorted(computed or suspects, key=self._common.__getitem__)

    def culprit(self, name: str, fault: str) -> Culprit:
        """Blames the nodes and values that only one model has, just upstream of `name`."""
        rules: list[str] = []
        origins: list[str] = []
        for subject in (self._b, self._a):
            region = subject.flow.ancestors([name], lambda v: v != name and v in self._common)
            for value in region:
                if value == name or value not in self._common:
                    rules += [self._made_by[value]] if value in self._made_by else []
                    if subject is self._b and (node := subject.flow.producers.get(value)):
                        rules += _recorded(node, "rewrite_dsl.rules")
                        origins += _recorded(node, "rewrite_dsl.origins")
        was, now = (_describe(subject, name) for subject in (self._a, self._b))
        return Culprit(name, fault, was, now, _unique(rules), _unique(origins))

    def failing(self, error: RunFailure) -> Culprit | None:
        node = next((node for node in self._b.flow.nodes if node.name == error.node), None)
        return self.culprit(node.output[0], "") if node and error.node else None


def _values(subject: Subject) -> list[str]:
    """What the main graph holds or computes, in order. A weight that nothing reads is dropped."""
    graph = subject.model.graph
    used = {name for node in graph.node for name in reads(node)}
    weights = sorted(interface.defaults(subject.model) & (used | {v.name for v in graph.output}))
    return weights + [name for node in graph.node for name in node.output if name]


def _describe(subject: Subject, name: str) -> str:
    if node := subject.flow.producers.get(name):
        operator = traits.operator_of(node)
        return f"{operator} node `{node.name}`" if subject.is_named(node) else f"{operator} node"
    return "a constant" if name in subject.flow.constants else ""


def _recorded(node: NodeProto, key: str) -> list[str]:
    for entry in node.metadata_props:
        if entry.key == key:
            try:
                items = json.loads(entry.value)
            except (ValueError, RecursionError):
                return []
            return [str(item) for item in items] if isinstance(items, list) else []
    return []


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
