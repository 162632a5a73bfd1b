"""Operators that can make a finite result of NaN or an infinity, as `Max(Log(x), -100)` does.

A proof assumes that the original is defined, which for most operators says the same of their
operands. For these it does not. Where such an operand is undefined it counts as some number, which
is the same only for the same computation, so a replacement has to keep the guard.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.registry import names_in
from rewrite_dsl.proof.algebra import functions, logic, masks
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Value
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.values import Node, Tensor
from rewrite_dsl.traversal import post_order

# What is not finite stays so in these. `Where` reads only the side that it takes.
_STRICT = frozenset(
    names_in(
        "Abs Add Ceil Conv ConvTranspose Cos CumSum Floor Log Mean Mul Neg ReduceL1 ReduceL2"
        " ReduceMean ReduceProd ReduceSum ReduceSumSquare Round Sin Sqrt Sub Sum Tan"
        " AveragePool BatchNormalization GlobalAveragePool"
    )
).union(traits.MOVES_DATA, traits.PRODUCTS, traits.CENTRES, traits.NORMALIZES)
# These pass NaN on, but may have a limit at infinity.
_KEEP_NAN = frozenset(
    names_in(
        "Atan Clip Div Exp HardSigmoid HardSwish LeakyRelu LogSoftmax Max Min PRelu Reciprocal"
        " ReduceLogSumExp ReduceMax ReduceMin Relu Softmax"
    )
).union(traits.APPROXIMATED, traits.GATED, traits.ATTENTION)
_TESTS = ("IsInf", "IsNaN")
# These are infinite where they reduce nothing. A mean of nothing is NaN.
_INFINITE_IF_EMPTY = frozenset(
    names_in("GlobalMaxPool ReduceLogSum ReduceLogSumExp ReduceMax ReduceMin Log")
)


@dataclass(frozen=True, slots=True)
class _Guard:
    case: ProofCase
    op: str
    operand: Tensor
    steps: tuple[str, ...]

    def read(self, position: list[Value]) -> Value:
        value, is_defined, instead = self.parts(position)
        return logic.choice(is_defined, value, instead)

    def parts(self, position: list[Value]) -> tuple[Value, Value, Value]:
        """The element, where it is defined, and what stands for it elsewhere."""
        case, name = self.case, f"{self.op} after {' '.join(self.steps)}"
        value, needs = case.noting(partial(v.element, case, self.operand, position), closed=True)
        parts = logic.conjuncts(case.facts.resolve(logic.both(*(need for need, _ in needs))))
        doubtful = [need for need in parts if self._may_save(need) and self._may_fail(need)]
        case.need(logic.both(*(need for need in parts if need not in doubtful)))
        if (is_defined := logic.both(*doubtful)) is True:
            return value, True, 0
        is_saved = logic.truth(functions.opaque(f"whether {name} is finite", value))
        case.need(logic.either(is_defined, is_saved))
        return value, is_defined, functions.opaque(f"the operand of {name}", value)

    def _may_fail(self, need: Value) -> bool:
        """An operand that is read has elements, so a Softmax before it divides by more than 0."""
        has_elements = logic.none_empty(v.shape_of(self.case, self.operand))
        return self.case.is_possible(logic.both(has_elements, logic.negation(need)))

    def _may_save(self, need: Value) -> bool:
        """Division and `Log` rule out a 0, which may give an infinity. `Sqrt` gives only NaN."""
        if self.op not in _KEEP_NAN or not _INFINITE_IF_EMPTY.isdisjoint(self.steps):
            return True
        is_of_sizes = all(t.is_a(x, "variable") and x.sort == t.INT for x in t.symbols(need))
        return t.has(need, "not") and not is_of_sizes


def acts_as(op: str, given: dict[str, Any]) -> str:
    """An operator that treats what is not finite as this node does."""
    if op == "Pow" and type(power := given.get("Y")) in (int, Fraction, v.Real) and power:
        return "Mul" if power > 0 else "Reciprocal"
    return "Identity" if op == "Cast" and given.get("to") in dtypes.NUMERIC - {dtypes.BOOL} else op


def guarded(case: ProofCase, op: str, given: dict[str, Any], *, is_new: bool) -> dict[str, Any]:
    """The operands as their operator reads them."""
    if op in _STRICT or op in _TESTS:
        return given

    def as_read(item: Any) -> Any:
        if type(item) is list:
            return [*map(as_read, item)]
        guard = _guard(case, op, item, is_new=is_new)
        return replace(item, read=guard.read, memo={}) if guard else item

    return {name: x if (op, name) == ("Div", "A") else as_read(x) for name, x in given.items()}


def tested(case: ProofCase, node: Node, result: Any, *, is_new: bool) -> Any:
    """The result of a test for NaN or infinity, whose meaning speaks only of real numbers."""
    guard = node.op in _TESTS and _guard(case, node.op, node.given["X"], is_new=is_new)
    if not guard:
        return result
    options = [node.values.get(name) for name in sorted(node.defaults)]

    def read(position: list[Value]) -> Value:
        value, is_defined, instead = guard.parts(position)
        if node.op == "IsInf" and masks.is_masked(value):
            raise t.NoFormulaError("it tests a mask for `-inf`")
        answer = logic.truth(functions.opaque(node.op, instead, *options))
        return logic.both(logic.negation(is_defined), answer)

    return replace(result, read=read, memo={})


def _guard(case: ProofCase, op: str, item: Any, *, is_new: bool) -> _Guard | None:
    """A new node is taken to guard only as the match did. Otherwise its operand must be defined."""
    if type(item) is not Tensor or item.node is None or (is_new and not case.guards):
        return None
    steps = _steps_to(item.node)
    if is_new and (op, steps) not in case.guards:
        return None
    case.guards.add((op, steps))
    return _Guard(case, op, item, steps)


def _steps_to(node: Node) -> tuple[str, ...]:
    """The operators that compute an operand. Equal formulas may differ where they are undefined."""
    found = (step.op for step in post_order([node], v.nodes_before))
    return tuple(sorted(op for op in found if op not in traits.MOVES_DATA))
