"""Finds the small subgraphs that occur again and again.

A fusion pays by keeping values out of memory. So the candidates are chains of light operators, and
then a heavy one with what is left of the light ones after it.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from rewrite_dsl.authoring.draft.literals import input_literal
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import schemas, traits

# A subgraph with one result: the node that gives it, and then nodes that lead to that one.
Cone = tuple[Node, ...]

_MOST_NODES = 8
_MOST_CONES = 48  # that end in one node


@dataclass(frozen=True)
class Repeat:
    """One occurrence of a subgraph. `count` and `weight`, the time taken, cover all of them."""

    nodes: list[Node]  # each after those that it reads
    inputs: list[Value]
    end: Value
    count: int
    weight: float


def repeats(
    graph: Graph, nodes: Sequence[Node], time_of: Callable[[Node], float] | None
) -> list[Repeat]:
    """The heaviest first, or without times the most frequent. No two share a node."""
    outline = cache(partial(_outline, graph))
    free = {node: None for node in nodes if _can_be_written(node)}
    found: list[Repeat] = []
    for takes_heavy in (False, True):
        groups: dict[Any, list[Cone]] = {}
        for node in free:
            for cone in _cones(node, free, takes_heavy=takes_heavy):
                groups.setdefault(_form(cone, outline), []).append(cone)
        found += _chosen([*groups.values()], free, time_of or (lambda _: 1))
    return sorted(found, key=lambda r: (-r.weight if time_of else -r.count, -len(r.nodes)))


def _can_be_written(node: Node) -> bool:
    is_known = node.scope and schemas.schema_at(node.op, node.scope.opset)
    is_single = len(node.outputs) == 1 and node.outputs[0] and not node.outputs[0].is_constant
    return bool(is_known and is_single and not node.subgraphs)


def _is_light(node: Node) -> bool:
    kinds = (traits.SAME_SHAPE, traits.BROADCASTS, traits.MOVES_DATA, traits.CASTS)
    is_fused = node.op in traits.CENTRES | traits.NORMALIZES
    return (any(node.op in kind for kind in kinds) or node.op.startswith("Reduce")) and not is_fused


def _inputs(cone: Cone) -> list[Value]:
    read = (value for node in reversed(cone) for value in node.inputs if value)
    return [*dict.fromkeys(v for v in read if v.producer not in cone and not v.is_constant)]


def _cones(root: Node, free: dict[Node, None], *, takes_heavy: bool) -> Iterator[Cone]:
    """Subgraphs of which nothing outside reads any value but the root's, the smaller first."""
    queue: list[Cone] = [(root,)] if _is_light(root) else []
    seen = {frozenset(cone) for cone in queue}
    for cone in queue:
        if len(cone) > 1:
            yield cone
        inputs = _inputs(cone)
        # A cone that reads its only input twice, as an activation does, is not extended.
        is_whole = len(inputs) == 1 and len(inputs[0].readers) > 1
        for value in () if is_whole or len(cone) == _MOST_NODES else inputs:
            node = value.producer
            if node not in free or value.exports or any(r not in cone for r in value.readers):
                continue
            assert node is not None
            is_fed = all(_is_light(reader) for reader in value.readers) and node.scope is root.scope
            members = frozenset((*cone, node))
            may_join = _is_light(node) or (takes_heavy and all(map(_is_light, cone)))
            if is_fed and may_join and len(queue) < _MOST_CONES and members not in seen:
                seen.add(members)
                queue.append((*cone, node))


def _outline(graph: Graph, node: Node) -> tuple[Any, ...]:
    """All that a drafted pattern says of the node: its attributes, and each input's kind."""
    assert node.scope is not None
    schema = schemas.schema_at(node.op, node.scope.opset)
    assert schema is not None
    inputs = [
        value
        and (
            input_literal(graph, node, schema, index)
            or (value.is_constant, value.dtype, value.shape and len(value.shape))
        )
        for index, value in enumerate(node.inputs)
    ]
    return node.op, repr(sorted(node.attributes.items())), *inputs


def _form(cone: Cone, outline: Callable[[Node], Any]) -> Any:
    """A key that is equal for two cones if one drafted pattern matches both."""
    numbers: dict[Value, int] = {}

    def of_value(value: Value | None) -> Any:
        if value is None or value.is_constant:
            return None
        if value in numbers:
            return numbers[value]
        numbers[value] = len(numbers)
        return of_node(value.producer) if value.producer in cone and value.producer else "input"

    def of_node(node: Node) -> Any:
        return outline(node), *map(of_value, node.inputs)

    return of_node(cone[0])


def _chosen(
    groups: list[list[Cone]], free: dict[Node, None], weigh: Callable[[Node], float]
) -> Iterator[Repeat]:
    """Takes the best group again and again, and its nodes out of `free`."""

    def apart(group: list[Cone]) -> list[Cone]:
        used: set[Node] = set()
        kept = []
        for cone in group:
            if used.isdisjoint(cone) and all(node in free for node in cone):
                used.update(cone)
                kept.append(cone)
        return kept if len(kept) > 1 else []

    def weight(cones: list[Cone]) -> float:
        return sum(weigh(node) for cone in cones for node in cone)

    queue = [(-weight(apart(group)), index) for index, group in enumerate(groups) if group[1:]]
    heapq.heapify(queue)
    while queue:
        claimed, index = heapq.heappop(queue)
        cones = apart(groups[index])
        if cones and weight(cones) < -claimed:  # others have taken some of its nodes
            heapq.heappush(queue, (-weight(cones), index))
        elif cones:
            for node in (node for cone in cones for node in cone):
                del free[node]
            first, end = cones[0], cones[0][0].outputs[0]
            assert end is not None
            yield Repeat([*reversed(first)], _inputs(first), end, len(cones), weight(cones))
