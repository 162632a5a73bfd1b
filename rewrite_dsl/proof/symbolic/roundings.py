"""What a proof lets pass as a rounding. The verdict names each kind that it has used.

They count only while `case.result_type` is set, which it is not on the way to a jump.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.proof.algebra import element_types as types
from rewrite_dsl.proof.algebra import functions, logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Term, Value
from rewrite_dsl.proof.symbolic import values as v
from rewrite_dsl.proof.symbolic.case import ProofCase
from rewrite_dsl.proof.symbolic.values import Node, Tensor
from rewrite_dsl.traversal import post_order

CAST = "a cast to a floating type that holds the result's only rounds, as arithmetic does"
_STEP = "an attention mask that is moved by one step of its type is only rounded"
_FILLS = "an attention mask below -1e25 drowns its score, so that only its order counts there"
_DROWNED = "a fill below -1e25 drowns a score that is added to it"
_HUGE = -(10**25)
JUMPS = traits.JUMPS | traits.STEPS | {"QLinearConv", "QLinearMatMul"}


def reader(case: ProofCase, node: Node, dtype: Value, read: v.Reader) -> v.Reader:
    """A comparison, a quantizer or a cast to integers can turn a rounding into a whole step."""

    def exactly(position: list[Value]) -> Any:
        return case.without_rounding(partial(read, position))

    def cast(position: list[Value]) -> Any:
        if case.result_type is None:
            return read(position)
        if not case.branch(types.among(dtype, dtypes.FLOATING)):
            return exactly(position)
        if node in case.casts_to_result:
            value = case.facts.resolve(v.element(case, node.given["input"], position))
            if is_count(value) or _comes_back(case, node):
                case.supposed.add(CAST)
                return value
            return exactly(position)
        return read(position)

    if node.op == "Where":
        return lambda position: _drowned(case, read(position))
    return exactly if node.op in JUMPS else cast if node.op in traits.CASTS else read


def _drowned(case: ProofCase, value: Any) -> Any:
    """`s + (0 if c else fill)` for `s if c else fill`, where `s` is a product of matrices."""
    if case.result_type is None or not t.is_a(value, "if") or not t.has(value, "sum"):
        return value
    condition, then, otherwise = value.args
    if t.has(otherwise, "sum"):
        condition, then, otherwise = logic.negation(condition), otherwise, then
    rows = t.table(then).items()
    scores = t.polynomial({m: c for m, c in rows if any(atom.kind == "sum" for atom, _ in m)})
    is_fill = scores != 0 and not t.free_indices(otherwise) and not t.has(otherwise, "sum")
    if not is_fill or case.is_possible(logic.less(_HUGE, otherwise)):
        return value
    case.supposed.add(_DROWNED)
    return t.add(scores, logic.choice(condition, t.subtract(then, scores), otherwise))


def is_count(value: Value) -> bool:
    return type(value) is Term and t.is_integer(value) and not t.owners(value)


def _types(case: ProofCase, cast: Node) -> list[Value]:
    return [v.dtype_of(case, x) for x in (cast.given["input"], *cast.outputs)]


def _comes_back(case: ProofCase, cast: Node) -> bool:
    """All that it reads came from its own type, so it rounds as arithmetic in that type would."""
    target = _types(case, cast)[1]
    inputs = (x for node in post_order([cast], v.nodes_before) for x in v.operands(node) if x.name)
    return all(types.lossless(v.dtype_of(case, x), target) is True for x in inputs)


def in_the_match(case: ProofCase, nodes: Sequence[Node], result: Value) -> bool:
    """Notes the casts that may only round. False if another one can lose something."""
    casts = [node for node in nodes if node.op in traits.CASTS]
    lossy = [node for node in casts if types.lossless(*_types(case, node)) is not True]
    is_float = types.options(result) <= dtypes.FLOATING
    case.casts_to_result = [x for x in lossy if is_float and _types(case, x)[1] == result]
    return all(node in case.casts_to_result and _comes_back(case, node) for node in lossy)


def as_mask(case: ProofCase, mask: Tensor, value: Value) -> Value:
    """An entry of a new mask, without the changes that keep it from a kernel's special cases."""
    if case.result_type is None or type(value := case.facts.resolve(value)) is not Term:
        return value
    if t.is_a(dtype := v.dtype_of(case, mask), "type") and t.has(value, "limit"):
        case.narrow_type(dtype, [frozenset({option}) for option in sorted(types.options(dtype))])
        value, dtype = case.facts.resolve(value), v.dtype_of(case, mask)
    step = Fraction(1, 2**53 if dtypes.FLOAT64 in types.options(dtype) else 2**24)
    for words, found in ((_STEP, _before_a_step(value, step)), (_FILLS, _before_drawing(value))):
        if found is not None:
            case.supposed.add(words)
            return found
    return value


def _before_a_step(value: Term, step: Fraction) -> Value | None:
    """`m` for `m * (1 - step)`, and for `c * (1 - step) if m == c else m`."""
    if all(c % (1 - step).numerator == 0 for c in (x.numerator for x in value.table.values())):
        return functions.divide(value, 1 - step)
    if value.kind == "if" and type(moved := value.args[1]) is not Term:
        condition, _, kept = value.args
        if condition is logic.equal(kept, moved / (1 - step)):
            return kept
    return None


def _before_drawing(value: Term) -> Value | None:
    """`m` for `max(m, m * a + b)`, if that rises with `m`, and differs only where both are huge."""
    sides = value.args if value.kind == "max" and len(value.args) == 2 else ()
    for kept, other in (sides, sides[::-1]) if sides else ():
        monomial, c = next(iter(t.table(kept).items()), ((), 0))
        slope = Fraction(t.table(other).get(monomial, 0)) / c if monomial else 0
        rest = t.subtract(other, t.multiply(kept, slope))
        if 0 < slope < 1 and type(rest) is not Term and rest / (1 - slope) <= _HUGE:
            return kept
    return None
