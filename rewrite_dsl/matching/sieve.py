"""A quick look at whether a pattern could match a value, before any backtracking.

It goes by operators, constness, types and ranks. It binds no name and computes no condition, so an
answer holds however the rest is matched, and is worked out once. It errs only by saying yes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rewrite_dsl.evaluation import constraints
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import arithmetic
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.arithmetic import is_number
from rewrite_dsl.language.entrances import PATTERNS_KEPT, top_operators
from rewrite_dsl.matching.groupings import Groupings, Leaf, is_scalar
from rewrite_dsl.operators import dtypes, schemas, traits

splices = lru_cache(PATTERNS_KEPT)(arithmetic.splices)


class Sieve:
    """Its answers hold until the graph is edited."""

    __slots__ = ("_answers", "_groupings", "seen")

    def __init__(self) -> None:
        self.seen: list[Value] = []  # what the answers rest on
        self._answers: dict[tuple[c.Pattern, Value], bool] = {}
        self._groupings: dict[str, Groupings] = {}

    def groupings(self, operator: str) -> Groupings:
        if operator not in self._groupings:
            self._groupings[operator] = Groupings(operator, self.seen)
        return self._groupings[operator]

    def admits_rule(self, rule: c.Rule, root: Node) -> bool:
        for value in root.outputs:
            if value:
                self.seen.append(value)
                if self.admits(rule.roots[0], value):
                    return True
        return False

    def admits(self, pattern: c.Pattern, value: Value) -> bool:
        node, shape = value.producer, value.shape
        for variable, core in _options(pattern, node and node.op):
            if variable:
                rank = None if shape is None else len(shape)
                if not _type_fits(variable, value.is_constant, value.dtype, rank) or (
                    variable.kind is c.Kind.SCALAR and not is_scalar(value)
                ):
                    continue
            if core is None:
                return True
            answer = self._answers.get((core, value))
            if answer is None:
                answer = self._answers[core, value] = self._admits(core, value)
            if answer:
                return True
        return False

    def _admits(self, core: c.Pattern, value: Value) -> bool:
        if isinstance(core, c.OpPattern):
            node = value.producer
            assert node is not None
            operands = _operands(core, node.scope.opset) if node.scope else None
            if operands is None:
                return True
            inputs = node.inputs
            if isinstance(operands, int):
                return self._somewhere(core.variadic, inputs[operands:])
            self.seen += filter(None, inputs)
            if self._in_order(operands, inputs):
                return True
            return node.op in traits.COMMUTATIVE and self._in_order(operands, inputs[::-1])
        if isinstance(core, c.Arithmetic):
            if value.dtype not in dtypes.FLOATING:
                return self.admits(core.as_written, value)
            operator = core.operator
            leaves = self.groupings(operator).leaves(value, *_count_terms(core, operator))
            return self._has_terms(_needed_terms(core, 1, operator), leaves)
        if isinstance(core, (c.Equals, c.ListPattern)):
            return value.is_constant or value.elements is not None
        return self.admits(core, value)

    def _in_order(self, operands: list[tuple[int, c.Pattern]], inputs: list[Value | None]) -> bool:
        count = len(inputs)
        for place, part in operands:
            if place < count and (value := inputs[place]) and not self.admits(part, value):
                return False
        return True

    def _somewhere(
        self, items: Sequence[c.Pattern | c.Run | c.Each], inputs: list[Value | None]
    ) -> bool:
        self.seen += filter(None, inputs)
        for item in items:
            part = item.inner if isinstance(item, c.Each) else item
            if isinstance(part, c.Run):
                continue
            if not any(value is None or self.admits(part, value) for value in inputs):
                return False
        return True

    def _has_terms(self, needed: _Terms, leaves: list[Leaf]) -> bool:
        is_one_enough, plain, nested = needed
        taken: dict[int, arithmetic.SignedTerm] = {}  # by the place of its first leaf
        for term in plain:
            place = self._place_of(term, leaves, 0)
            if (place is not None) == is_one_enough:
                return is_one_enough
            if place is not None and (rival := taken.setdefault(place, term)) is not term:
                others = (self._place_of(one, leaves, place + 1) for one in (term, rival))
                if all(other is None for other in others):  # two terms cannot share one leaf
                    return False
        for terms in nested:
            if self._has_terms(terms, leaves) == is_one_enough:
                return is_one_enough
        return not is_one_enough

    def _place_of(self, term: arithmetic.SignedTerm, leaves: list[Leaf], start: int) -> int | None:
        sign, pattern = term
        tops = top_operators(pattern)
        for place, (own, value) in enumerate(leaves[start:], start):
            may_fit = not tops or (value.producer and value.producer.op in tops)
            if may_fit and own == sign and self.admits(pattern, value):
                return place
        return None


_Option = tuple[c.Variable | None, c.Pattern | None]  # whose type must fit, and what must match


@lru_cache(PATTERNS_KEPT)
def _options(pattern: c.Pattern, op: str | None) -> tuple[_Option, ...]:
    """The ways to match a value that `op` gives, with names, guards and choices looked through."""
    tops = top_operators(pattern)
    if tops and op not in tops:
        return ()
    if isinstance(pattern, c.Choice):
        return tuple({way: None for option in pattern.options for way in _options(option, op)})
    if isinstance(pattern, c.Capture):
        variable = pattern.variable
        if variable.constraint or variable.kind is c.Kind.SCALAR:
            return ((variable, pattern.inner),)
    if isinstance(pattern, (c.Capture, c.Shared, c.Guarded)):
        return _options(pattern.inner, op) if pattern.inner else ((None, None),)
    return ((None, None if isinstance(pattern, c.Anything) else pattern),)


@lru_cache(PATTERNS_KEPT)
def _operands(pattern: c.OpPattern, opset: int) -> list[tuple[int, c.Pattern]] | int | None:
    """Its inputs' places and patterns; or where its variadic ones begin; or None if unknown."""
    schema = schemas.schema_at(pattern.op, opset)
    if not schema or pattern.definition:
        return None
    if pattern.variadic:
        return len(schema.inputs) - 1
    places = schema.positions
    inputs = ((places[name], part) for name, part in pattern.operands if name in places)
    return [(place, part) for place, part in inputs if (None, None) not in _options(part, None)]


class _Terms(NamedTuple):
    """What a sum or product needs among its leaves: one of these, or all."""

    is_one_enough: bool
    plain: list[arithmetic.SignedTerm]
    nested: list[_Terms]


@lru_cache(PATTERNS_KEPT)
def _needed_terms(term: c.Pattern, sign: int, operator: str) -> _Terms:
    """For a term that splices. A number needs no leaf."""
    if isinstance(term, c.Guarded):
        return _needed_terms(term.inner, sign, operator)
    assert isinstance(term, (c.Choice, c.Arithmetic))
    is_choice = isinstance(term, c.Choice)
    parts = [(1, option) for option in term.options] if isinstance(term, c.Choice) else term.terms
    needed = _Terms(is_choice, [], [])
    for own, part in parts:
        if splices(part, operator):
            needed.nested.append(_needed_terms(part, sign * own, operator))
        elif not is_number(part):
            needed.plain.append((sign * own, part))
        elif is_choice:
            return _Terms(False, [], [])
    return needed


@lru_cache(PATTERNS_KEPT)
def _type_fits(variable: c.Variable, is_constant: bool, dtype: int, rank: int | None) -> bool:
    like = Value()
    like.is_constant, like.dtype = is_constant, dtype
    like.shape = None if rank is None else (1,) * rank
    return not constraints.type_fault(variable, like)


@lru_cache(PATTERNS_KEPT)
def _count_terms(term: c.Pattern, operator: str) -> tuple[int, int]:
    """The most tensors, and the most terms of any kind, that this brings to a sum or product."""
    if isinstance(term, c.Guarded):
        return max(_count_terms(term.inner, operator), (1, 1))
    if isinstance(term, c.Choice):
        tensors, terms = zip(*(_count_terms(part, operator) for part in term.options), strict=True)
        return max(tensors), max(terms)
    if isinstance(term, c.Arithmetic) and term.operator == operator:
        tensors, terms = zip(*(_count_terms(part, operator) for _, part in term.terms), strict=True)
        return sum(tensors), sum(terms)
    return int(not is_number(term)), 1
