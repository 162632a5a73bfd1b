"""What operators and functions mean on tensors: ONNX nodes, whether or not those are constants.

The engine and the prover both run `compute`, each with a `Tensors` of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, NoReturn, Protocol

from rewrite_dsl.evaluation.functions import PRIMITIVES
from rewrite_dsl.operators import dtypes

OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "**": "Pow",
    "neg": "Neg",
    **{name: row.operator for name, row in PRIMITIVES.items() if row.operator},
}
# Those in which an integer can leave the range of its type.
WRAPPING = ("Abs", "Add", "Mul", "Neg", "Sub")
_COMPARISONS = {"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_OF_LISTS = ("max", "min", "prod", "sum")
NAMES = frozenset({*OPERATORS, "//", "%"})


class Tensors(Protocol):
    """Element types are numbers in the engine, and may be variables in a proof."""

    def node(self, op: str, *inputs: Any) -> Any: ...
    def cast(self, tensor: Any, dtype: Any) -> Any: ...
    def type_of(self, item: Any) -> Any:
        """None for a number or a list, which takes the type of the tensor that it meets."""

    def number_type(self, item: Any) -> Any: ...
    def is_constant(self, tensor: Any) -> bool: ...
    def is_among(self, dtype: Any, allowed: Collection[int]) -> bool: ...
    def is_lossless(self, source: Any, target: Any) -> bool: ...
    def refuse(self, reason: str) -> NoReturn: ...


def operands(name: str, arguments: list[Any], is_tensor: Callable[[Any], bool]) -> list[Any]:
    """What `compute` takes for a call of one of `NAMES`. Nothing if no tensor is in it."""
    if name in _OF_LISTS and len(arguments) == 1:  # of one tensor, they give a number
        arguments = arguments[0] if isinstance(arguments[0], list) else []
    if not any(map(is_tensor, arguments)):
        return []
    return sorted(arguments, key=lambda x: not is_tensor(x)) if name in _OF_LISTS else arguments


def compute(on: Tensors, name: str, items: list[Any]) -> Any:
    if name in _OF_LISTS or name in ("+", "-", "*", "/"):
        return functools.reduce(lambda a, b: on.node(OPERATORS[name], *_alike(on, a, b)), items)
    if name in ("//", "%"):
        return _floor_division(on, name, *_alike(on, *items))
    if name in ("**", "neg", "abs") or not _has_type(on, items[0], dtypes.INTEGER):
        return on.node(OPERATORS[name], *items)
    if name in ("floor", "ceil"):
        return items[0]
    return on.node(OPERATORS[name], on.cast(items[0], dtypes.FLOAT64))


def comparison(on: Tensors, symbol: str, left: Any, right: Any) -> Any:
    result = on.node(_COMPARISONS.get(symbol, "Equal"), *_alike(on, left, right, may_round=False))
    return on.node("Not", result) if symbol == "!=" else result


def _floor_division(on: Tensors, name: str, left: Any, right: Any) -> Any:
    """Python's. Div rounds integers towards zero, and Mod of floats has the dividend's sign."""
    if any(_has_type(on, side, dtypes.FLOATING) for side in (left, right)):
        times = on.node("Floor", on.node("Div", left, right))
        return times if name == "//" else on.node("Sub", left, on.node("Mul", times, right))
    rest = on.node("Mod", left, right)
    if name == "%":
        return rest
    quotient = on.node("Div", left, right)
    is_low = on.node("Equal", rest, on.node("Sub", left, on.node("Mul", quotient, right)))
    return on.node("Sub", quotient, on.cast(on.node("Not", is_low), on.type_of(quotient)))


def _has_type(on: Tensors, item: Any, allowed: Collection[int]) -> bool:
    return (dtype := on.type_of(item)) is not None and on.is_among(dtype, allowed)


def _alike(on: Tensors, left: Any, right: Any, *, may_round: bool = True) -> list[Any]:
    """Two operands in one type. This is the only place where the language adds a Cast."""
    sides = [left, right]
    types = [on.type_of(side) for side in sides]
    if types[0] == types[1]:
        return sides
    if None in types:
        number, tensor = sides if types[0] is None else sides[::-1]
        if not _has_type(on, tensor, {dtypes.BOOL}):
            return sides
        common = on.number_type(number)
    else:
        common = _common_type(on, sides, types, may_round=may_round)
    pairs = zip(sides, types, strict=True)
    return [side if dtype in (None, common) else on.cast(side, common) for side, dtype in pairs]


def _common_type(on: Tensors, sides: list[Any], types: list[Any], *, may_round: bool) -> Any:
    floating = [dtype for dtype in types if on.is_among(dtype, dtypes.FLOATING)]
    if len(floating) == 1:
        other = types[types[0] == floating[0]]
        return floating[0] if may_round or on.is_lossless(other, floating[0]) else dtypes.FLOAT64
    computed = [on.type_of(side) for side in sides if not on.is_constant(side)]
    if floating and may_round and len(computed) == 1:
        return computed[0]  # rounding the constant once spares every run two Casts
    for source, target in (types, types[::-1]):
        if on.is_lossless(source, target):
            return target
    return dtypes.FLOAT32 if floating else on.refuse("neither integer type holds the other")
