"""Searching once for all the layers of a model that look alike."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.authoring.explain.nearest import Approach, nearest
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.matcher import Attempt
from rewrite_dsl.matching.state import Check
from rewrite_dsl.targets.target import Target

QUOTED = re.compile(r"([`'])(.*?)\1", re.DOTALL)  # how messages name values and nodes
_SMALL = 16  # elements of a constant whose contents count towards a likeness
_MOST_KEPT = 64  # searches, for each operator


@dataclasses.dataclass(frozen=True)
class _Searched:
    """The part of the graph that a search saw, in the order of `_walk`, and what it found."""

    names: list[str]
    producers: list[Node | None]
    opened: list[bool]
    looks: list[Any]
    approach: Approach


class Lookalikes:
    """`nearest` for one rule. A miss caused by a wrong operator is reused in look-alike layers.

    Those searches are the costly ones, and they do not depend on conditions or weights.
    """

    def __init__(self, rule: Rule, analysis: Analysis, target: Target) -> None:
        self._rule, self._analysis, self._target = rule, analysis, target
        self._searched: dict[str, list[_Searched]] = {}

    def nearest(self, node: Node) -> tuple[Approach | None, list[Value]]:
        known = self._searched.setdefault(node.op, [])
        for searched in reversed(known):
            if values := self._alike(searched, node):
                if next(Attempt(self._rule, node, self._analysis, self._target).matches(), None):
                    break
                return _moved(searched, values), values
        approach, seen = nearest(self._rule, node, self._analysis, self._target)
        is_structural = approach and any(f.check is Check.STRUCTURE for f in approach.faults)
        if approach and is_structural and len(self._rule.roots) == 1 and not self._rule.repeat:
            opened = set(seen)
            values, looks = zip(*self._walk(node, lambda _, v: v in opened), strict=True)
            producers = [value.producer for value in values]
            if set(producers).issuperset([*approach.nodes, *(f.node for f in approach.faults)]):
                names, flags = [v.name for v in values], [v in opened for v in values]
                known.append(_Searched(names, producers, flags, [*looks], approach))
                del known[:-_MOST_KEPT]
        return approach, seen

    def _alike(self, searched: _Searched, node: Node) -> list[Value] | None:
        values: list[Value] = []
        for value, look in self._walk(node, lambda index, _: searched.opened[index]):
            if len(values) == len(searched.looks) or look != searched.looks[len(values)]:
                return None
            values.append(value)
        return values if len(values) == len(searched.looks) else None

    def _walk(self, root: Node, opens: Callable[[int, Value], bool]) -> Iterator[tuple[Value, Any]]:
        """The root's outputs, and the inputs behind each value that `opens`, with their looks."""
        values = [value for value in root.outputs if value]
        numbers = {value: index for index, value in enumerate(values)}
        unknown_sizes: dict[dims.Dim, int] = {}
        for index, value in enumerate(values):
            node = None if value.is_constant else value.producer
            shape = value.shape and [
                (unknown_sizes.setdefault(size, len(unknown_sizes)),)
                if dims.is_opaque(size)
                else size
                for size in value.shape
            ]
            look: list[Any] = [node and node.op, value.dtype, shape, value.scope is root.scope]
            if not value.is_constant:
                look += [len(value.readers), value.exports, value.elements]
            elif dims.at_most(dims.product(value.shape or ()), _SMALL):
                look += [self._analysis.graph.read(value).tolist()]
            if node and opens(index, value):
                for operand in filter(None, node.inputs):
                    if operand not in numbers:
                        numbers[operand] = len(values)
                        values.append(operand)
                look += [node.attributes, len(node.outputs), node.outputs.index(value)]
                look += [operand and numbers[operand] for operand in node.inputs]
            yield value, look


def _moved(searched: _Searched, values: list[Value]) -> Approach:
    """The same approach, in terms of the nodes and names of another place."""
    pairs = zip(searched.producers, values, strict=True)
    nodes = {old: new.producer for old, new in pairs if old and new.producer}
    names = {old: new.name for old, new in zip(searched.names, values, strict=True)}

    def reworded(message: str) -> str:
        return QUOTED.sub(lambda q: f"{q[1]}{names.get(q[2], q[2])}{q[1]}", message)

    approach = searched.approach
    faults = tuple(
        dataclasses.replace(fault, node=nodes[fault.node], message=reworded(fault.message))
        for fault in approach.faults
    )
    moved = tuple(nodes[node] for node in approach.nodes)
    return dataclasses.replace(approach, faults=faults, nodes=moved)
