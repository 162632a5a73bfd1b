"""A quick look at whether a pattern could match a value, before any backtracking.

It goes by operators, constness, types and ranks. It binds no name and computes no condition, so an
answer holds however the rest is matched, and is worked out once. It errs only by saying yes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from rewrite_dsl.evaluation import constraints
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.language import arithmetic, walk
from rewrite_dsl.language import checked as c
from rewrite_dsl.language.arithmetic import SIGNS, is_number
from rewrite_dsl.matching.groupings import Groupings, Leaf, is_scalar
from rewrite_dsl.operators import dtypes, schemas, traits

PATTERNS_KEPT = 1 << 14  # in a cache of what holds for a part of a pattern
splices = lru_cache(PATTERNS_KEPT)(arithmetic.splices)


@lru_cache(PATTERNS_KEPT)
def top_operators(pattern: walk.Part) -> frozenset[str] | None:
    """The operators that can produce what this matches; None if it needs no node."""
    if isinstance(pattern, c.OpPattern):
        return frozenset([pattern.op])
    if isinstance(pattern, c.Arithmetic):
        return frozenset(SIGNS[pattern.operator])
    found: frozenset[str] = frozenset()
    if isinstance(pattern, (c.Capture, c.Shared, c.Guarded, c.Choice)):
        for part in pattern.options if isinstance(pattern, c.Choice) else [pattern.inner]:
            if part is None or (tops := top_operators(part)) is None:
                return None
            found |= tops
    return found or None


class Sieve:
    """Its answers hold until the graph is edited."""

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
        if isinstance(pattern, c.Capture):
            if pattern.inner and not self.admits(pattern.inner, value):
                return False
            variable, rank = pattern.variable, None if value.shape is None else len(value.shape)
            if variable.kind is c.Kind.SCALAR and not is_scalar(value):
                return False
            facts = value.is_constant, value.dtype, rank
            return not variable.constraint or _type_fits(variable, *facts)
        tops = top_operators(pattern)
        if tops and not (value.producer and value.producer.op in tops):
            return False
        key = pattern, value
        answer = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = self._admits(pattern, value)
        return answer

    def _admits(self, pattern: c.Pattern, value: Value) -> bool:
        if isinstance(pattern, c.OpPattern):
            return self._operands(pattern, value.producer)
        if isinstance(pattern, c.Choice):
            return any(self.admits(option, value) for option in pattern.options)
        if isinstance(pattern, c.Arithmetic):
            if value.dtype not in dtypes.FLOATING:
                return self.admits(pattern.as_written, value)
            operator = pattern.operator
            leaves = self.groupings(operator).leaves(value, *_count_terms(pattern, operator))
            return self._has_term(pattern, 1, operator, leaves)
        if isinstance(pattern, (c.Shared, c.Guarded)):
            return self.admits(pattern.inner, value)
        return isinstance(pattern, c.Anything) or value.is_constant or value.elements is not None

    def _operands(self, pattern: c.OpPattern, node: Node | None) -> bool:
        assert node is not None
        schema = node.scope and schemas.schema_at(node.op, node.scope.opset)
        if not schema or pattern.definition:
            return True
        inputs = node.inputs
        if pattern.variadic:
            return self._somewhere(pattern.variadic, inputs[len(schema.inputs) - 1 :])
        self.seen += filter(None, inputs)
        if self._in_order(pattern, schema, inputs):
            return True
        return node.op in traits.COMMUTATIVE and self._in_order(pattern, schema, inputs[::-1])

    def _in_order(
        self, pattern: c.OpPattern, schema: schemas.Schema, inputs: list[Value | None]
    ) -> bool:
        count = len(inputs)
        for name, part in pattern.operands:
            place = schema.positions.get(name, count)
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

    def _has_term(self, term: c.Pattern, sign: int, operator: str, leaves: list[Leaf]) -> bool:
        if not splices(term, operator):
            for own, value in leaves:
                if own == sign and self.admits(term, value):
                    return True
            return is_number(term)
        if isinstance(term, c.Choice):
            return any(self._has_term(option, sign, operator, leaves) for option in term.options)
        if isinstance(term, c.Arithmetic):
            return all(self._has_term(part, sign * s, operator, leaves) for s, part in term.terms)
        assert isinstance(term, c.Guarded)
        return self._has_term(term.inner, sign, operator, leaves)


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
