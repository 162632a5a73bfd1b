"""Elements that a mask may have made `-inf`, with the few operations that keep them exact."""

from __future__ import annotations

from dataclasses import dataclass

from rewrite_dsl.proof.algebra import functions, logic
from rewrite_dsl.proof.algebra import terms as t
from rewrite_dsl.proof.algebra.terms import Value


@dataclass(slots=True)
class Masked:
    """It has no hash, so it cannot become a part of a term unnoticed."""

    is_hidden: Value
    number: Value  # elsewhere


def is_masked(value: Value) -> bool:
    return type(value) is Masked or (type(value) is float and value == -t.INF)


def _masked(value: Value) -> Masked:
    if type(value) is Masked:
        return value
    if value == t.INF:
        raise t.NoFormulaError("it computes with a mask and with `inf`")
    return Masked(True, 0) if is_masked(value) else Masked(False, logic.number(value))


def choice(condition: Value, then: Value, otherwise: Value) -> Masked:
    a, b = _masked(then), _masked(otherwise)
    numbers = [side.number for side in (a, b) if side.is_hidden is not True] or [0]
    is_hidden = logic.choice(condition, a.is_hidden, b.is_hidden)
    return Masked(is_hidden, logic.choice(condition, numbers[0], numbers[-1]))


def add(left: Value, right: Value) -> Masked:
    a, b = _masked(left), _masked(right)
    return Masked(logic.either(a.is_hidden, b.is_hidden), t.add(a.number, b.number))


def exp(value: Masked) -> Value:
    return logic.choice(value.is_hidden, 0, functions.exp(value.number))


def as_formula(value: Value) -> Value:
    """Only for comparing two results: `-inf` becomes a number of which nothing is known."""
    if not is_masked(value):
        return value
    return logic.choice(_masked(value).is_hidden, functions.opaque("-inf"), _masked(value).number)
