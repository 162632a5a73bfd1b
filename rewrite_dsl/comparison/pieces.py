"""Compares each changed part of a model where it is made, on the original's inputs to it.

No error then carries from one part to the next. That tells a wrong part from a right one where the
outputs cannot: because the model magnifies rounding, is in half precision, or has declared errors.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from rewrite_dsl.comparison.judging import Judge, Measures
from rewrite_dsl.comparison.runner import BRIDGED, Feed, LoadedModel, element_types, nameless
from rewrite_dsl.comparison.samples import Sample
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence import halves, values
from rewrite_dsl.equivalence.tolerance import Within
from rewrite_dsl.graph.bodies import all_nodes

_GIVEN = "/from_A"
_MOST_ELEMENTS = 30_000  # in the outputs of the sets of inputs that are compared part by part


def affordable(samples: Sequence[Sample]) -> Iterator[Sample]:
    """The smallest first, and only some of a large model's: every part's result is held."""
    spent = 0
    for sample in sorted(samples, key=lambda sample: sample.bulk):
        # The smallest may have one token, on which attention does nothing.
        is_needed = sample is samples[0] or sample.seeks_branch
        if is_needed or not spent or spent + sample.bulk <= _MOST_ELEMENTS:
            spent += sample.bulk
            yield sample


class Pieces:
    def __init__(
        self,
        a: Subject,
        b: Subject,
        borders: Sequence[str],
        judge: Judge,
        within: Mapping[str, Within],
        *,
        as_on_gpu: bool = False,
    ) -> None:
        """With `as_on_gpu`, half precision rounds and overflows after each node."""
        self._whole = LoadedModel(a, nameless(a.model), borders)
        types = element_types(self._whole)
        self._cuts = {n: types[n] for n in borders if types[n] and types[n] not in BRIDGED}
        cut_a, cut_b = (subject.edited(_cut(subject.model, self._cuts)) for subject in (a, b))
        self._cut_b = on_gpu(cut_b) if as_on_gpu else LoadedModel(cut_b, cut_b.model)
        self._rounded_a = on_gpu(cut_a) if as_on_gpu else None
        perturbed = PerturbedCopy(cut_a, judge.perturbed.seed, within)
        self._judge = replace(judge, perturbed=perturbed, usual_sizes={})
        self._order = [name for node in b.model.graph.node for name in node.output]
        self._outputs = [value.name for value in a.model.graph.output]

    def judge(self, feed: Feed) -> Measures:
        """The values at the cuts and the outputs, in the order in which B computes them."""
        a = self._whole.run(feed)
        feed = feed | {name + _GIVEN: a[name] for name in self._cuts}
        b = self._cut_b.run(feed)
        a = {name: a[name] for name in (*self._order, *self._outputs) if name in b}
        if self._rounded_a is None:
            return self._judge.measure(feed, a, b)
        # B need do no better than A does, and where A overflows there is nothing to keep.
        own = self._rounded_a.run(feed)
        a = {name: value for name, value in a.items() if _is_finite_alike(value, own[name])}
        return self._judge.measure(feed, a, b, also_right=own, start=a)


def on_gpu(subject: Subject) -> LoadedModel:
    return LoadedModel(subject, halves.as_on_gpu(nameless(subject.inlined)))


def _is_finite_alike(first: Any, second: Any) -> bool:
    if values.other_form(first, second):
        return False
    pairs = zip(values.tensors(first), values.tensors(second), strict=True)
    return all(np.isfinite(values.distance(*pair)).all() for pair in pairs)


def _cut(original: ModelProto, cuts: Mapping[str, int]) -> ModelProto:
    """Each of these values becomes an output, and its readers get a new input instead."""
    model = nameless(original)
    graph = model.graph
    for node in all_nodes(graph.node):
        node.input[:] = [name + _GIVEN if name in cuts else name for name in node.input]
    graph.input.extend(helper.make_tensor_value_info(n + _GIVEN, t, None) for n, t in cuts.items())
    outputs = {value.name for value in graph.output}
    graph.output.extend(ValueInfoProto(name=name) for name in cuts if name not in outputs)
    return model
