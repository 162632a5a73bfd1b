"""Compares each changed part of a model where it is made, on the original's inputs to it.

No error then carries from one part to the next. That tells a wrong part from a right one where the
outputs cannot: because the model magnifies rounding, or because rules declare an error.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import replace

from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from rewrite_dsl.comparison.flow import reads
from rewrite_dsl.comparison.judging import Judge, Measures
from rewrite_dsl.comparison.runner import BRIDGED, Feed, LoadedModel, element_types
from rewrite_dsl.comparison.sensitivity import PerturbedCopy
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.equivalence.tolerance import Within
from rewrite_dsl.graph.bodies import all_nodes

_GIVEN = "/from_A"


class Pieces:
    def __init__(
        self,
        a: Subject,
        b: Subject,
        judge: Judge,
        within: Mapping[str, Within],
        uncut: Collection[str] = (),
    ) -> None:
        borders = [name for name in _borders(a.model, b.model) if name not in uncut]
        self._whole = LoadedModel(a, a.model, borders)
        types = element_types(self._whole)
        self._cuts = {n: types[n] for n in borders if types[n] and types[n] not in BRIDGED}
        cut_a, cut_b = (subject.edited(_cut(subject.model, self._cuts)) for subject in (a, b))
        self._cut_b = LoadedModel(cut_b, cut_b.model)
        perturbed = PerturbedCopy(cut_a, judge.perturbed.seed, within)
        self._judge = replace(judge, perturbed=perturbed, usual_sizes={})
        self._order = [name for node in b.model.graph.node for name in node.output]
        self._outputs = [value.name for value in a.model.graph.output]

    def judge(self, feed: Feed) -> Measures:
        """The values at the cuts and the outputs, in the order in which B computes them."""
        a = self._whole.run(feed)
        feed = feed | {name + _GIVEN: a[name] for name in self._cuts}
        b = self._cut_b.run(feed)
        names = [name for name in (*self._order, *self._outputs) if name in b]
        return self._judge.measure(feed, {name: a[name] for name in names}, b)


def _borders(a: ModelProto, b: ModelProto) -> list[str]:
    """What both models compute, and a node that only one of them has reads or writes."""
    old, new = ({_identity(node): node for node in model.graph.node} for model in (a, b))
    changed = [node for key, node in (old | new).items() if (key in old) != (key in new)]
    touched = {name for node in changed for name in (*reads(node), *node.output)}
    in_a = {name for node in a.graph.node for name in node.output}
    return [n for node in b.graph.node for n in node.output if n and n in touched and n in in_a]


def _identity(node: NodeProto) -> tuple[object, ...]:
    attributes = sorted(attribute.SerializeToString() for attribute in node.attribute)
    return node.domain, node.op_type, (*node.input,), (*node.output,), *attributes


def _cut(original: ModelProto, cuts: Mapping[str, int]) -> ModelProto:
    """Each of these values becomes an output, and its readers get a new input instead."""
    model = copy.deepcopy(original)
    graph = model.graph
    for node in all_nodes(graph.node):
        node.input[:] = [name + _GIVEN if name in cuts else name for name in node.input]
    graph.input.extend(helper.make_tensor_value_info(n + _GIVEN, t, None) for n, t in cuts.items())
    outputs = {value.name for value in graph.output}
    graph.output.extend(ValueInfoProto(name=name) for name in cuts if name not in outputs)
    return model
