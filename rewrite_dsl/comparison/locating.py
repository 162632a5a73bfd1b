"""Finds where two models part ways, and which rules were at work there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Mapping

from rewrite_dsl.comparison.flow import ancestors, reads
from rewrite_dsl.comparison.judging import Judge, faults
from rewrite_dsl.comparison.result import Culprit
from rewrite_dsl.comparison.runner import Feed, LoadedModel
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.engine.naming import ORIGINS_KEY, RULES_KEY, recorded
from rewrite_dsl.equivalence.tolerance import Measure
from rewrite_dsl.errors import ModelError
from rewrite_dsl.graph import interface
from rewrite_dsl.graph.core import Value
from rewrite_dsl.runtime.sessions import RunFailure

AT_ONCE = 96  # values held in memory in one round, for each model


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
            step = -(-len(suspects) // AT_ONCE)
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
        found = ancestors([self._b.flow.values.get(name)], lambda value: value.name in agreeing)
        upstream = [value.name for value in found[1:]]
        suspects = [value for value in upstream if value in self._common and value not in agreeing]
        # Weights come last: they are large, and seldom changed under the same name.
        computed = [value for value in suspects if value in self._computed]
        return sorted(computed or suspects, key=self._common.__getitem__)

    def culprit(self, name: str, fault: str) -> Culprit:
        """Blames the nodes and values that only one model has, just upstream of `name`."""
        rules: list[str] = []
        origins: list[str] = []

        def is_border(value: Value) -> bool:
            return value.name != name and value.name in self._common

        for subject in (self._b, self._a):
            region = ancestors([subject.flow.values.get(name)], is_border)
            for value in itertools.filterfalse(is_border, region):
                rules += [self._made_by[value.name]] if value.name in self._made_by else []
                if subject is self._b and value.producer:
                    rules += recorded(value.producer, RULES_KEY)
                    origins += recorded(value.producer, ORIGINS_KEY)
        was, now = (describe(subject, name) for subject in (self._a, self._b))
        return Culprit(name, fault, was, now, _unique(rules), _unique(origins))

    def failing(self, error: RunFailure) -> Culprit | None:
        with contextlib.suppress(ModelError):  # B is malformed, as the error already says
            for node in self._b.flow.nodes:
                if node.name == error.node:
                    return self.culprit(node.proto.output[0], "")
        return None


def _values(subject: Subject) -> list[str]:
    """What the main graph holds or computes, in order. A weight that nothing reads is dropped."""
    graph = subject.model.graph
    used = {name for node in graph.node for name in reads(node)}
    weights = sorted(interface.defaults(subject.model) & (used | {v.name for v in graph.output}))
    return weights + [name for node in graph.node for name in node.output if name]


def describe(subject: Subject, name: str) -> str:
    value = subject.flow.values.get(name)
    if node := value and value.producer:
        return f"{node.op} node" + f" `{node.name}`" * subject.is_named(node.proto)
    return "a constant" if name in subject.weights else ""


def _unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
