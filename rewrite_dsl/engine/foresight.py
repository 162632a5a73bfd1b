"""Judging a rewrite of `stage rows` together with those that it leads to.

A pick of rows that passes a sum is two picks, and pays only at the product before it. So the
rewrites that would follow are played through on the graph, until the whole pays or none is left,
and then every link is put back as it was.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.dispatch import Dispatch
from rewrite_dsl.engine.worklist import CROWD
from rewrite_dsl.evaluation.equality import same_constant
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.language.checked import STAGES, Rule
from rewrite_dsl.matching.matcher import Attempt
from rewrite_dsl.matching.replace import Plan, plan
from rewrite_dsl.operators import traits
from rewrite_dsl.targets.costs import Costs, Exchange, Weighing
from rewrite_dsl.targets.target import Target

_MOST_STEPS = 32  # looked ahead; a layer of a transformer has its first product well within them
_PICKS = frozenset({"Gather", "GatherND", "Slice", "Squeeze"})
_EPILOGUES = traits.BROADCASTS | traits.SAME_SHAPE


class Foresight:
    """The target's costs, as scales that see where a step leads."""

    def __init__(
        self, analysis: Analysis, rules: Iterable[Rule], target: Target, costs: Costs
    ) -> None:
        self._analysis, self._rules, self._target, self._costs = analysis, rules, target, costs

    @cached_property
    def _stages(self) -> dict[str, Dispatch]:
        local = (stage for stage in STAGES if stage not in ("layout", "lower", "fast"))
        return {stage: Dispatch(r for r in self._rules if r.stage == stage) for stage in local}

    def weigh(self, exchange: Exchange) -> Weighing:
        stage = exchange.rule.stage
        if not (stage == "rows" or (stage == "fast" and self._starts_pick(exchange))):
            return self._costs.weigh(exchange)
        total = self._alone(exchange)
        if total.is_cheaper or total.after == math.inf:
            return total
        best, rehearsal = total, _Rehearsal(self._analysis.graph)
        try:
            for _ in range(_MOST_STEPS):
                merged = rehearsal.make(exchange)
                saved = sum(self._costs.of(node, exchange.scope) for node in merged)
                total = Weighing(total.before + saved, total.after)
                best = min(best, total, key=lambda costs: costs.after - costs.before)
                following = None if best.is_cheaper else self._next(rehearsal)
                if following is None:
                    break
                exchange, costs = following, self._alone(following)
                total = Weighing(total.before + costs.before, total.after + costs.after)
        finally:
            rehearsal.undo()
        return best

    def _starts_pick(self, exchange: Exchange) -> bool:
        return any(node.op in _PICKS for node in exchange.coming)

    def _alone(self, exchange: Exchange) -> Weighing:
        costs = self._costs.weigh(exchange)
        return costs._replace(after=math.inf) if self._parts_fusion(exchange) else costs

    def _parts_fusion(self, exchange: Exchange) -> bool:
        """Whether a pick would come between two nodes that the target runs as one."""
        affirms = partial(self._target.affirms, analysis=self._analysis)
        for pick in (node for node in exchange.coming if node.op in _PICKS):
            x = pick.inputs[0]
            had = {node.op for node in exchange.going if x in node.inputs} - _PICKS
            if had and affirms("fused", about=[x]):
                return True
            if had & _EPILOGUES and affirms("fuses_epilogue", about=[x]):
                return True
        return False

    def _next(self, rehearsal: _Rehearsal) -> Exchange | None:
        for node in rehearsal.touched():
            # An older node may have work of its own ahead, which is no merit of this step.
            stages = self._stages.values() if node in rehearsal.added else [self._stages["rows"]]
            for rule in (rule for dispatch in stages for rule in dispatch.rules_for(node)):
                found = next(Attempt(rule, node, self._analysis, self._target).matches(), None)
                if found and not rehearsal.added.isdisjoint(found.nodes):
                    outcome = plan(found, self._analysis, self._target, self._costs)
                    if isinstance(outcome, Plan) and node.scope:
                        return Exchange(outcome.edit, node.scope, rule, outcome.clause)
        return None


class _Rehearsal:
    """Edits that change only the links between nodes and values, and can be taken back."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._were: dict[tuple[Node | Value, str], Any] = {}
        self._touched: dict[Node, None] = {}
        self.added: set[Node] = set()

    def make(self, exchange: Exchange) -> list[Node]:
        """Returns the new nodes that the graph has already, and that would be merged."""
        results, coming, going = exchange.edit.replacements, exchange.coming, exchange.going
        order = min((old.producer.order for old in results if old.producer), default=0)
        for node in going:
            self._set(node, scope=None)
            for value in _computed(node.inputs):
                self._set(value, readers={n: None for n in value.readers if n is not node})
                self._touch(value.readers)
        twins: dict[Value | None, Value | None] = {}
        merged = []
        for node in coming:
            self._set(node, inputs=[twins.get(value, value) for value in node.inputs])
            if twin := self._twin_of(node):
                twins.update(zip(node.outputs, twin.outputs, strict=True))
                merged.append(node)
                self._touch([twin])
                self.added.add(twin)
                continue
            self._set(node, scope=exchange.scope, order=order)
            for value in _computed(node.inputs):
                self._set(value, readers=value.readers | {node: None})
            for value in filter(None, (*node.inputs, *node.outputs)):
                self._set(value, scope=value.scope or exchange.scope)
            self._touch([node])
            self.added.add(node)
        for old, new in results.items():
            self._redirect(old, twins.get(new) or new)
        return merged

    def _redirect(self, old: Value, new: Value) -> None:
        for reader in old.readers:
            self._set(reader, inputs=[new if value is old else value for value in reader.inputs])
        self._touch(old.readers)
        self._set(new, readers=new.readers | old.readers, exports=new.exports + old.exports)
        self._set(new, scope=new.scope or old.scope)
        self._set(old, readers={}, exports=0)

    def _twin_of(self, node: Node) -> Node | None:
        def is_same(one: Value | None, other: Value | None) -> bool:
            return one is other or bool(one and other and same_constant(self._graph, one, other))

        readers = min((value.readers for value in _computed(node.inputs)), key=len, default={})
        for other in readers if len(readers) <= CROWD else ():
            is_alike = (
                _outline(other) == _outline(node) and other.proto.attribute == node.proto.attribute
            )
            if is_alike and all(map(is_same, other.inputs, node.inputs)):
                return other
        return None

    def touched(self) -> Iterator[Node]:
        """Where a rule may have come to match, the latest first."""
        while self._touched:
            node, _ = self._touched.popitem()
            if node.scope:
                yield node

    def _touch(self, nodes: Collection[Node]) -> None:
        self._touched.update(dict.fromkeys(nodes if len(nodes) <= CROWD else ()))

    def _set(self, item: Node | Value, **fields: Any) -> None:
        for name, content in fields.items():
            self._were.setdefault((item, name), getattr(item, name))
            setattr(item, name, content)

    def undo(self) -> None:
        for (item, name), content in self._were.items():
            setattr(item, name, content)


def _outline(node: Node) -> tuple[str, int, int]:
    return node.op, len(node.inputs), len(node.outputs)


def _computed(values: Iterable[Value | None]) -> Iterator[Value]:
    """A constant's readers are left as they are: there may be thousands, and no step needs them."""
    return (value for value in values if value and not value.is_constant)
