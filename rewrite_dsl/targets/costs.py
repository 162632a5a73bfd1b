"""What a node costs on a target, and whether an edit pays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.diagnostics import Diagnostic
from rewrite_dsl.errors import RuleError
from rewrite_dsl.evaluation import user_operators
from rewrite_dsl.evaluation.build import Builder
from rewrite_dsl.evaluation.conversions import InvalidError
from rewrite_dsl.evaluation.evaluate import Evaluator
from rewrite_dsl.evaluation.numbers import show
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.language import checked as c
from rewrite_dsl.operators import traits
from rewrite_dsl.targets import work
from rewrite_dsl.targets.target import Clause, Measures, Target
from rewrite_dsl.targets.typical import TypicalSizes

_ROUNDING = 1e-9  # two costs that are closer than this share are equal


class Weighing(NamedTuple):
    """The costs of the nodes that an edit takes away, and of those that it adds."""

    before: float
    after: float

    @property
    def is_cheaper(self) -> bool:
        return self.after < self.before * (1 - _ROUNDING)

    @property
    def is_dearer(self) -> bool:
        return self.before < self.after * (1 - _ROUNDING)

    def __str__(self) -> str:
        return f"{self.after:.6g} in place of {self.before:.6g}"

    def to_dict(self) -> dict[str, float | None]:
        """JSON has no infinity."""
        return {key: cost if cost < math.inf else None for key, cost in self._asdict().items()}


class Timed(Weighing):
    """A clock's answer. Its numbers only say which way that went."""

    def __str__(self) -> str:
        return f"{'less' if self.is_cheaper else 'no less'} by the clock"


@dataclass(frozen=True)
class Exchange:
    """An edit that is not made yet, as the nodes that would go and those that would come."""

    edit: Edit
    scope: Scope
    rule: c.Rule
    clause: int

    @cached_property
    def coming(self) -> list[Node]:
        """Each after those that it reads."""
        return new_nodes(self.edit.replacements.values())

    @cached_property
    def going(self) -> list[Node]:
        """Each after those that it reads. One that something else still needs is not among them."""
        results = self.edit.replacements
        kept = {*results.values(), *(value for node in self.coming for value in node.inputs)}
        gone: dict[Node, None] = {}

        def is_released(value: Value) -> bool:
            is_read = value in kept or value.exports or not all(n in gone for n in value.readers)
            return value in results or not is_read

        waiting: list[Value | None] = [*results]
        while waiting:
            node = (value := waiting.pop()) and value.producer
            if node and node not in gone and all(is_released(v) for v in node.outputs if v):
                gone[node] = None
                waiting += node.inputs
        return list(gone)[::-1]


class Scales(Protocol):
    """Answers `cheaper`."""

    def weigh(self, exchange: Exchange) -> Weighing: ...


class Costs:
    """The scales of a target's `cost` clauses, for one model."""

    def __init__(
        self,
        analysis: Analysis,
        target: Target,
        sizes: TypicalSizes,
        operators: Mapping[str, c.Operator],
    ) -> None:
        self._analysis, self._target, self._sizes = analysis, target, sizes
        self._meant = {name: operator for name, operator in operators.items() if operator.results}

    def weigh(self, exchange: Exchange) -> Weighing:
        readers = _future_readers(exchange)
        before = (self.of(node, exchange.scope) for node in _running(exchange.going))
        after = (self.of(node, exchange.scope, readers) for node in _running(exchange.coming))
        return Weighing(math.fsum(before), math.fsum(after))

    def of(self, node: Node, scope: Scope, readers: dict[Value, Value] | None = None) -> float:
        """For a node outside the graph, `readers` has the readers that its values would have."""
        twin = self._sizes.stand_in(node)
        ends = zip((*node.inputs, *node.outputs), (*twin.inputs, *twin.outputs), strict=True)
        for value, copy in ends if readers else ():
            if value and copy and readers and copy is not value and value in readers:
                copy.readers, copy.exports = readers[value].readers, readers[value].exports
        builder = Builder(self._analysis, scope, self._target)
        builder.is_free = True
        return self._by(self._target.clauses_about(node.op, costs=True), twin, builder)

    def _by(self, clauses: Sequence[Clause], node: Node, builder: Builder) -> float:
        """A clause whose cost cannot be computed covers nothing, like one whose `where` cannot."""
        for index, clause in enumerate(clauses):
            about = (
                node,
                builder,
                builder.opset,
                self._measures(clauses[index + 1 :], node, builder),
            )
            if clause.covers.cost and clause.applies(*about):
                with suppress(UnknownError, InvalidError):
                    return _number(clause.evaluator(*about), clause.covers.cost, node)
        return work.estimate(node, self._products(node, builder))

    def _measures(self, earlier: Sequence[Clause], node: Node, builder: Builder) -> Measures:
        """`usual` is computed once, or a chain of clauses that ask twice would never end."""
        return {
            "products": partial(self._products, node, builder),
            "traffic": partial(work.traffic, node),
            "usual": cache(partial(self._by, earlier, node, builder)),
        }

    def _products(self, node: Node, builder: Builder) -> int:
        """An operator of a rule file multiplies as often as its meaning."""
        if node.op not in self._meant:
            return work.products(node)
        try:
            values = user_operators.meaning_of(builder, self._meant[node.op], node, Evaluator)
        except (UnknownError, InvalidError):
            return 0
        given = {value.producer for value in node.inputs if value}
        before = set(new_nodes(v for n in given if n for v in n.outputs if v))
        inside = (part for part in new_nodes(values) if part not in before)
        return sum(self._products(self._sizes.stand_in(part), builder) for part in inside)


def _number(evaluator: Evaluator, cost: c.Expression, node: Node) -> float:
    """A negative cost would pay rules to add nodes for ever."""
    item = evaluator.contents(evaluator.value(cost))
    number = item.item() if isinstance(item, np.ndarray) and item.size == 1 else item
    if not (isinstance(number, int | float) and number >= 0):
        message = f"a cost is one number from 0 up, and that of a `{node.op}` comes to {show(item)}"
        raise RuleError([Diagnostic(cost.position, message)])
    return float(number) if number < 1e300 else math.inf


def _running(nodes: Sequence[Node]) -> Iterator[Node]:
    """Without those that fold to a constant."""
    folded: set[Node | None] = set()
    for node in nodes:
        is_fixed = all(not v or v.is_constant or v.producer in folded for v in node.inputs)
        if is_fixed and node.op not in traits.RANDOM and not node.subgraphs:
            folded.add(node)
        else:
            yield node


def _future_readers(exchange: Exchange) -> dict[Value, Value]:
    """For each value that a new node gives, one that has the readers which it would have."""
    future = {value: Value() for node in exchange.coming for value in node.outputs if value}
    for node in exchange.coming:
        for value in filter(future.__contains__, filter(None, node.inputs)):
            future[value].readers[node] = None
    for old, new in exchange.edit.replacements.items():
        if new in future:
            future[new].readers |= old.readers
            future[new].exports += old.exports
    return future
