"""Which values are on their way to a test for NaN or infinity.

A rule promises equal results only where the original is finite. That is not enough before a node
that tells the difference, so such values are computed just as the model spells them.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rewrite_dsl.analysis.contents.finiteness import Finiteness, range_of
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.registry import names_in

_TESTS = traits.COMPARES | {"IsInf", "IsNaN"}
# These can give an ordinary result for NaN.
_ORDERING = traits.COMPARES | set(
    names_in("ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin TopK")
)
_BEFORE_A_GUARD = ("Cast", "Gather", "GatherND", "Reshape", "Slice", "Squeeze", "Transpose")
_WITH_NEUTRAL_OPERAND = ("Add", "Div", "Mul", "Sub")


class Reach(enum.IntEnum):
    """How far back a test looks."""

    NONE = 0
    # An ordering passes over the NaN of a row with no key, but not over `Attention`'s zeros for it.
    # It looks back through suspects, and keeps only that operator from being written.
    ROWS = 1
    SUSPECTS = 2  # only through values that are not proved finite
    # Attention tests for a row in which the mask hides every key. Behind the product of the queries
    # and the keys that comes down to suspects, or no layer before such a test could be optimised.
    MASK = 3
    ALL = 4


class NonFiniteTests:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tests: dict[Value, tuple[Reach, Node]] = {}
        self._calls: dict[Scope, list[Node]] = {}
        # None until the first question. Constants are folded by then, which clears many suspects.
        self._finiteness: Finiteness | None = None
        self._has_softmax = False  # without one, no weight need be read to judge a maximum

    def refresh(self) -> None:
        """Start again from the graph as it stands, which may have lost a test."""
        nodes = [node for scope in self._graph.scopes() for node in scope.nodes]
        self._tests, self._calls, self._finiteness = {}, {}, Finiteness(self._graph)
        self._has_softmax = any(node.op in ("Exp", "Softmax") for node in nodes)
        for node in nodes if self._graph.functions else ():
            if function := self._graph.function_of(node):
                self._calls.setdefault(function, []).append(node)
        self.notice(nodes)

    def test_after(self, values: Iterable[Value], least: Reach) -> Node | None:
        """A test of at least this reach that one of the values flows into."""
        if self._finiteness is None:
            self.refresh()
        found = (self._tests[value] for value in values if value in self._tests)
        return next((test for reach, test in found if reach >= least), None)

    def notice(self, nodes: Iterable[Node]) -> None:
        """Take in nodes that are new, or whose inputs are."""
        for node in nodes if self._finiteness else ():
            if node.op in _TESTS and (reach := self._reach_of(node)):
                self._spread(node.inputs, reach, node)
            elif node.op in _ORDERING and self._has_softmax and self._reads_masked_rows(node):
                self._spread(node.inputs, Reach.ROWS, node)

    def replace(self, old: Value, new: Value) -> None:
        """`new` has taken the place of `old`, or given it its definition."""
        if old in self._tests:
            self._spread([old, new], *self._tests.pop(old))

    def _reads_masked_rows(self, node: Node) -> bool:
        """Whether it may read a NaN that comes of a -inf."""
        assert self._finiteness is not None
        facts = self._finiteness.of
        read = [facts(value) for value in node.inputs if value]
        causes = (fact.cause for fact in read if fact.nan and fact.cause)
        made = (facts(value) for cause in causes for value in cause.outputs if value)
        return any(fact.below and not fact.nan for fact in made)

    def _reach_of(self, node: Node) -> Reach:
        inputs = [value for value in node.inputs if value and _may_be_floating(value)]
        if not inputs or node.op == "IsInf":
            return Reach.ALL
        if node.op == "IsNaN":
            return Reach.MASK if _guards_attention(node, inputs[0]) else Reach.ALL
        if len(inputs) == 2 and inputs[0] is inputs[1]:  # `x == x` fails only for NaN
            return Reach.ALL
        for value in inputs:
            array = self._graph.read(value) if value.is_constant else None
            if array is not None and not np.isfinite(array).all():
                return Reach.MASK if (array == -np.inf).all() else Reach.ALL
        return Reach.NONE

    def _spread(self, values: Iterable[Value | None], reach: Reach, test: Node) -> None:
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if value is None or not _may_be_floating(value):
                continue
            if reach == Reach.MASK and value.producer and value.producer.op in traits.PRODUCTS:
                if not self._is_finite(value, scores=value):
                    self._spread(value.producer.inputs, Reach.SUSPECTS, test)
                continue
            if reach <= Reach.SUSPECTS and self._is_finite(value):
                continue
            if value not in self._tests or self._tests[value][0] < reach:
                self._tests[value] = reach, test
                waiting += self._sources(value, reach)

    def _is_finite(self, value: Value, scores: Value | None = None) -> bool:
        assert self._finiteness is not None
        return range_of(self._finiteness, value, scores, []).is_finite

    def _sources(self, value: Value, reach: Reach) -> Iterator[Value | None]:
        node, scope = value.producer, value.scope
        if node:
            is_attention = reach == Reach.MASK and node.op in traits.ATTENTION
            yield from node.inputs[3:] if is_attention else node.inputs
            for body in filter(None, (*node.subgraphs, self._graph.function_of(node))):
                yield from body.outputs
        elif value.is_input and scope and scope.owner:
            yield from (*scope.owner.inputs, *scope.outputs)  # from outside, or the round before
        elif value.is_input and scope:
            for call in self._calls.get(scope, ()):
                yield from call.inputs


def least_reach(old: Sequence[Node], new: Sequence[Node]) -> Reach:
    """That of the tests which could tell `new` from `old`."""
    clears_rows = any(node.op == "Attention" for node in new)
    had_cleared = any(node.op in ("Attention", "IsNaN") for node in old)
    return Reach.ROWS if clears_rows and not had_cleared else Reach.SUSPECTS


def keeps_non_finite(old: Sequence[Node], new: Sequence[Node]) -> bool:
    """Whether `new`, which is equal to `old` on finite numbers, must be so on the others too."""
    before, after = _computing(old), _computing(new)
    if len(before) > 1:
        return False
    if before and not after and before[0].op in _WITH_NEUTRAL_OPERAND:
        return any(value and value.is_constant for value in before[0].inputs)
    return Counter(node.op for node in before) == Counter(node.op for node in after)


def _computing(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if not _is_exact(node)]


def _is_exact(node: Node) -> bool:
    if node.op in traits.MOVES_DATA | traits.READS_SHAPE or node.op in ("Dropout", "Neg"):
        return True
    if node.op in traits.CASTS and node.inputs[0] and node.outputs[0]:
        return dtypes.is_lossless(node.inputs[0].dtype, node.outputs[0].dtype)
    return not any(value and _may_be_floating(value) for value in node.inputs)


def _may_be_floating(value: Value) -> bool:
    return value.dtype not in dtypes.INTEGER and value.dtype not in (dtypes.BOOL, dtypes.STRING)


def _guards_attention(test: Node, value: Value) -> bool:
    """Whether the test only chooses what stands in for the NaN weights or results of attention."""
    source = value.producer
    while source and source.op in _BEFORE_A_GUARD and source.inputs[0]:
        source = source.inputs[0].producer
    flags = test.outputs[0]
    return bool(
        source
        and (source.op in ("Softmax", *traits.ATTENTION) or _is_lowered_softmax(source))
        and flags
        and not flags.exports
        and all(reader.op == "Where" for reader in flags.readers)
    )


def _is_lowered_softmax(node: Node) -> bool:
    """Exponentials over their sum. Otherwise lowering it would stop every layer before it."""
    if node.op != "Div" or len(node.inputs) != 2:
        return False
    powers, total = (value and value.producer for value in node.inputs)
    is_quotient = powers and total and (powers.op, total.op) == ("Exp", "ReduceSum")
    return bool(is_quotient and total and total.inputs[:1] == node.inputs[:1])
