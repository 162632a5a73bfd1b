"""Sequences that grow a member at a time, to more than rules can follow in linear time.

A rule lists all the members again for each one that is added. Here they are listed only once.
"""

from __future__ import annotations

import numpy as np

from rewrite_dsl.analysis.facts import MOST_ELEMENTS
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.graph import sharding
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit

_STARTS = ("SequenceEmpty", "SequenceConstruct")
_STEPS = {"SequenceInsert": 1, "SequenceErase": -1}  # with what they add to the length
_OPERATORS = frozenset([*_STARTS, *_STEPS, "SequenceAt", "SequenceLength"])


class LongLists:
    """It is shown the nodes from the inputs on."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._lengths: dict[Value, int] = {}
        self._long: set[Value] = set()  # with those that come of a long one

    def fold(self, node: Node, scope: Scope) -> Edit | None:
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
        return member and Edit({result: member})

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
        if whole not in self._long or whole.scope is None:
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
        if not members:
            return None
        listed = Node.new("SequenceConstruct", members)
        self._analysis.infer(listed, whole.scope.opset)
        (result,) = listed.outputs
        return result and Edit({whole: result})
