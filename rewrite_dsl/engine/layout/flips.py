"""Asking the rules whether a node could work in another layout, and at what price.

A rule of `stage layout` moves a Transpose past a node. It is tried on a copy of the node that
reads `Transpose(Transpose(x, inverse), perm)` for `x`, so the Transpose need not be there yet.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx import AttributeProto

from rewrite_dsl.analysis.facts import facts_of
from rewrite_dsl.analysis.inference import Analysis
from rewrite_dsl.engine.dispatch import Dispatch
from rewrite_dsl.graph.core import Node, Scope, Value
from rewrite_dsl.graph.edit import Edit, new_nodes
from rewrite_dsl.language.checked import Rule
from rewrite_dsl.matching.matcher import Attempt, Found
from rewrite_dsl.matching.replace import Plan, plan
from rewrite_dsl.targets.costs import Costs
from rewrite_dsl.targets.target import Target

_PRICE_OF_ONE, _DEAREST = 2**80, 1e30

Perm = tuple[int, ...]
# A value, seen as the Transpose by that permutation of another: its twin.
View = tuple[Value, Perm]


def inverse(perm: Perm) -> Perm:
    return tuple(map(perm.index, range(len(perm))))


def perm_of(node: Node | None) -> Perm | None:
    """None for any other operator than Transpose, and for a malformed one."""
    if node is None or node.op != "Transpose" or len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    data = node.inputs[0]
    if data is None or node.outputs[0] is None:
        return None
    perm = node.attributes.get("perm", list(range(len(data.shape or ())))[::-1])
    if not isinstance(perm, list | tuple) or not all(isinstance(axis, int) for axis in perm):
        return None
    fits = data.shape is None or len(data.shape) == len(perm)
    return tuple(perm) if perm and fits and sorted(perm) == list(range(len(perm))) else None


@dataclass(frozen=True, slots=True)
class Flip:
    """A rewrite after which a node reads twins, and gives twins or what it gave before."""

    found: Found
    plan: Plan
    reads: dict[Value, View]  # by the value that stands for the twin in the plan
    gives: list[View]
    price: int  # what it adds to the model's cost, but for the Transposes of those twins

    @property
    def is_outdated(self) -> bool:
        """Whether an edit has since taken away its node, or a value that it reads."""
        results = self.plan.edit.replacements.values()
        read = [*results, *(value for value, _ in self.reads.values())]
        read += [value for node in new_nodes(results) for value in node.inputs if value]
        return self.found.nodes[0].scope is None or any(map(_is_gone, read))


def _is_gone(value: Value) -> bool:
    if value.scope is None or value.is_input:
        return False
    return value.producer.scope is None if value.producer else value not in value.scope.constants


class Flips:
    def __init__(
        self,
        analysis: Analysis,
        moving: Iterable[Rule],
        rules: Iterable[Rule],
        target: Target,
        costs: Costs,
    ) -> None:
        self._analysis, self._target, self._costs = analysis, target, costs
        self._twin_prices: dict[tuple[object, ...], int] = {}
        self._moving = Dispatch(moving)
        self._others = Dispatch(
            rule for rule in rules if rule.stage not in ("layout", "lower", "fast")
        )
        self.unabsorbed: set[Value] = set()  # `nodes_for_twin` has been wrong about these
        self._merging: dict[Perm, bool] = {}
        self._known: dict[tuple[object, ...], Flip | None] = {}

    def of(self, node: Node, perm: Perm) -> Flip | None:
        if node.op not in self._moving.by_operator or node.op == "Transpose" or node.subgraphs:
            return None
        facts = [v and (v, v.shape, v.dtype, v.is_constant, v.producer) for v in node.inputs]
        key = (node, perm, *facts)
        if key not in self._known or ((known := self._known[key]) and known.is_outdated):
            self._known[key] = self._try(node, perm)
        return self._known[key]

    def price_of_twin(self, view: View, scope: Scope) -> int:
        """That of the Transpose between the two."""
        value, perm = view
        key = value.shape, value.dtype, perm
        if key not in self._twin_prices:
            node = self.transposed(value, inverse(perm), scope).producer
            assert node is not None
            self._twin_prices[key] = self._price(node, scope)
        return self._twin_prices[key]

    def _price(self, node: Node, scope: Scope) -> int:
        """A whole number, so that the sums of a cut are exact and a tie is one."""
        return int(min(self._costs.of(node, scope), _DEAREST) * _PRICE_OF_ONE)

    def nodes_for_twin(self, view: View) -> int | None:
        """How many nodes a rule writes for the twin, if it needs no Transpose to do so."""
        value, perm = view
        assert value.scope is not None
        rules = value.producer and self._others.rules_for(Node.new("Transpose", [value]))
        if not rules or value in self.unabsorbed:
            return None
        node = self.transposed(value, inverse(perm), value.scope).producer
        assert node is not None
        for _, outcome in self._probe(self._others, node, value.scope):
            written = _operators(outcome)
            return None if "Transpose" in written else len(written)
        return None

    def absorbing(self, node: Node) -> tuple[Found, Plan] | None:
        """The rewrite that `nodes_for_twin` foresaw, once that Transpose is in the graph."""
        plans = self._plans(self._others, node)
        return next((each for each in plans if "Transpose" not in _operators(each[1])), None)

    def merges(self, node: Node, perm: Perm) -> bool:
        """Whether a rule would make one of this Transpose and another that came beside it.

        None may be loaded, and one that has left it beside another is not to be counted on.
        """
        data, result = node.inputs[0], node.outputs[0]
        assert data and result and node.scope
        if perm not in self._merging:
            there = self.transposed(data, perm, node.scope)
            back = self.transposed(there, inverse(perm), node.scope).producer
            assert there.producer and back
            there.producer.scope, there.readers = node.scope, {back: None}
            plans = self._probe(self._others, back, node.scope)
            self._merging[perm] = any(len(_operators(outcome)) < 2 for _, outcome in plans)
        return self._merging[perm] and not any(map(perm_of, (data.producer, *result.readers)))

    def transposed(self, value: Value, perm: Perm, scope: Scope) -> Value:
        node = Node.new("Transpose", [value])
        node.proto.attribute.add(name="perm", type=AttributeProto.INTS, ints=perm)
        self._analysis.infer(node, scope.opset)
        assert node.outputs[0] is not None
        return node.outputs[0]

    def _probe(self, rules: Dispatch, node: Node, scope: Scope) -> Iterator[tuple[Found, Plan]]:
        """For a node outside the graph."""
        node.scope = scope
        for value in filter(None, node.outputs):
            value.exports = 1
        return self._plans(rules, node)

    def _plans(self, rules: Dispatch, node: Node) -> Iterator[tuple[Found, Plan]]:
        scales = None if rules is self._moving else self._costs  # the cut judges moves as a whole
        for rule in rules.rules_for(node):
            found = next(Attempt(rule, node, self._analysis, self._target).matches(), None)
            outcome = found and plan(found, self._analysis, self._target, scales)
            if found and isinstance(outcome, Plan):
                yield found, outcome

    def _try(self, node: Node, perm: Perm) -> Flip | None:
        scope, data = node.scope, _data_of(node, len(perm))
        outputs = [value for value in node.outputs if value]
        if scope is None or data is None or len(outputs) != len(node.outputs):
            return None
        again = self.transposed(self.transposed(data, inverse(perm), scope), perm, scope)
        copy = Node.new(node.op, node.inputs, len(outputs))
        copy.proto, copy.name, copy.order = node.proto, node.name, node.order
        copy.inputs[copy.inputs.index(data)] = again
        assert again.producer is not None
        again.name, again.producer.scope, again.readers = data.name, scope, {copy: None}
        real = dict(zip(filter(None, copy.outputs), outputs, strict=True))
        for stand_in, value in real.items():
            stand_in.name = value.name
            self._analysis.learn(stand_in, facts_of(value))
        for found, outcome in self._probe(self._moving, copy, scope):
            results = outcome.edit.replacements
            # A node that only reads constants, such as a weight's DequantizeLinear, has no layout.
            moved = {n for n in found.nodes if not _reads_only_constants(n)}
            is_local = moved <= {copy, again.producer} <= set(found.nodes)
            is_local = is_local and results.keys() == real.keys()
            if is_local and again.producer not in new_nodes(results.values()):
                edit = Edit(
                    {real[old]: new for old, new in results.items()}, outcome.edit.functions
                )
                here = dataclasses.replace(found, roots=outputs, nodes=[node])
                # The new nodes are priced without readers, so a cost that those add is no saving.
                saved = min(self._price(each, scope) for each in (node, copy))
                return self._priced(here, Plan(outcome.clause, edit, outcome.within), perm, saved)
        return None

    def _priced(self, found: Found, outcome: Plan, perm: Perm, saved: int) -> Flip:
        results, scope = outcome.edit.replacements, found.nodes[0].scope
        assert scope is not None
        reads: dict[Value, View] = {}
        for node in new_nodes(results.values()):
            if perm_of(node) == inverse(perm):
                data, twin = node.inputs[0], node.outputs[0]
                if data and twin and data.scope:
                    twin.producer, reads[twin] = None, (data, perm)
        new = {old: value.producer for old, value in results.items() if not value.scope}
        gives = [(old, p) for old, node in new.items() if (p := perm_of(node))]
        others = set(new_nodes(results.values())) - {new[old] for old, _ in gives}
        price = sum(self._price(node, scope) for node in others)
        return Flip(found, outcome, reads, gives, price - saved)


def _operators(outcome: Plan) -> list[str]:
    return [node.op for node in new_nodes(outcome.edit.replacements.values())]


def _reads_only_constants(node: Node) -> bool:
    return all(value.is_constant for value in node.inputs if value)


def _data_of(node: Node, rank: int) -> Value | None:
    """The input to transpose. A constant serves if it can be folded without leaving a copy."""
    inputs = [value for value in node.inputs if value]
    if _reads_only_constants(node):
        inputs = [value for value in inputs[:1] if len(value.readers) == 1 and not value.exports]
    else:
        inputs = [value for value in inputs if not value.is_constant]
    return next((v for v in inputs if v.shape is not None and len(v.shape) == rank), None)
