"""Sequences that grow a member at a time, and Concats of many Concats.

A rule lists all the members again at each step, which takes quadratic time. Here long lists are
made at once, and the short ones are left to the rules.
"""

from __future__ import annotations

import numpy as np

from rewrite_dsl.analysis.facts import MOST_ELEMENTS
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit
from rewrite_dsl.targets.target import Target

_STARTS = ("SequenceEmpty", "SequenceConstruct")
_STEPS = {"SequenceInsert": 1, "SequenceErase": -1}  # with what they add to the length
_OPERATORS = frozenset([*_STARTS, *_STEPS, "SequenceAt", "SequenceLength"])
_FEW_CONCATS = 8


class LongLists:
    """It is shown the nodes from the inputs on."""

    def __init__(self, analysis: Analysis, target: Target) -> None:
        self._analysis, self._target = analysis, target
        self._lengths: dict[Value, int] = {}
        self._long: set[Value] = set()  # with those that come of a long one

    def fold(self, node: Node, scope: Scope) -> Edit | None:
        if node.op == "Concat":
            return self._flatten(node)
        result = node.outputs[0] if node.op in _OPERATORS and len(node.outputs) == 1 else None
        if result is None or not result.is_used or sharding.is_sharded(node):
            return None
        if node.op in _STARTS:
            self._measure(result, len(node.inputs))
            return None
        source = node.inputs[0] if node.inputs else None
        if source is None or source not in self._lengths:
            return None
        length, at = self._lengths[source], self._position(node)
        if node.op in _STEPS and at is not None:
            self._measure(result, length + _STEPS[node.op], source)
            goes_on = any(r.op in _STEPS and r.scope is scope for r in result.readers)
            return None if goes_on else self._list(result)
        if source not in self._long:
            return None
        if node.op == "SequenceLength":
            return Edit({result: self._analysis.constant(np.array(length, np.int64))})
        if at is None:
            return self._list(source)
        member = self._member(source, at)
        return Edit({result: member}) if member else None

    def _measure(self, value: Value, length: int, source: Value | None = None) -> None:
        self._lengths[value] = length
        if length > MOST_ELEMENTS or source in self._long:
            self._long.add(value)

    def _position(self, node: Node) -> int | None:
        """Counted from the front. None unless it is a constant within the list."""
        source, inserts = node.inputs[0] if node.inputs else None, node.op == "SequenceInsert"
        rest = node.inputs[1:]
        if source not in self._lengths or (inserts and not (rest and rest.pop(0))):
            return None
        assert source is not None
        length, given = self._lengths[source], next(iter(rest), None)
        last = length - (not inserts)
        if given and not (given.is_constant and given.shape == () and given.elements):
            return None
        at = given.elements[0] if given and given.elements else last
        if not isinstance(at, int) or not -length <= at <= last or last < 0:
            return None
        return at + length * (at < 0)

    def _member(self, value: Value | None, index: int) -> Value | None:
        while value and (node := value.producer):
            if node.op == "SequenceConstruct":
                return node.inputs[index]
            if node.op not in _STEPS or (at := self._position(node)) is None:
                break
            if node.op == "SequenceInsert" and at == index:
                return node.inputs[1]
            index -= _STEPS[node.op] * (at <= index)
            value = node.inputs[0]
        return None

    def _list(self, whole: Value) -> Edit | None:
        if whole not in self._long:
            return None
        steps: list[tuple[Node, int]] = []
        node = whole.producer
        while node and node.op in _STEPS and (at := self._position(node)) is not None:
            steps.append((node, at))
            node = node.inputs[0].producer if node.inputs[0] else None
        if not (steps and node and node.op in _STARTS):
            return None
        members = list(node.inputs)
        for step, at in reversed(steps):
            if step.op == "SequenceInsert":
                members.insert(at, step.inputs[1])
            else:
                del members[at]
        return self._replace(whole, Node.new("SequenceConstruct", members)) if members else None

    def _flatten(self, node: Node) -> Edit | None:
        whole = node.outputs[0] if len(node.inputs) > _FEW_CONCATS and node.outputs else None
        inner = {v: v.producer for v in node.inputs if whole and v and _is_part(v, node)}
        if whole is None or len(inner) <= _FEW_CONCATS:
            return None
        parts = ((join.inputs if v and (join := inner.get(v)) else [v]) for v in node.inputs)
        joined = Node.new("Concat", [value for part in parts for value in part])
        joined.proto.attribute.extend(node.proto.attribute)
        return self._replace(whole, joined)

    def _replace(self, whole: Value, node: Node) -> Edit | None:
        assert whole.scope is not None
        self._analysis.infer(node, whole.scope.opset)
        node.scope = whole.scope  # by which the target finds its opset
        is_supported = self._target.supports(node, self._analysis)
        node.scope, result = None, node.outputs[0]
        return Edit({whole: result}) if result and is_supported else None


def _is_part(value: Value, outer: Node) -> bool:
    """Whether it is a Concat along the same axis that only `outer` reads."""
    inner = value.producer
    if inner is None or inner.op != "Concat" or inner.scope is not outer.scope:
        return False
    axes = [node.attributes.get("axis") for node in (inner, outer)]
    rank = len(value.shape or ())
    counted = {axis + rank * (axis < 0) if isinstance(axis, int) else None for axis in axes}
    is_private = len(value.readers) == 1 and not value.exports and not sharding.is_sharded(inner)
    return is_private and len(counted) == 1 and None not in counted
