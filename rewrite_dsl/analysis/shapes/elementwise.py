"""Inference for operators that keep or broadcast a shape, with arithmetic on small integers."""

from __future__ import annotations

import operator
from collections.abc import Callable

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import MOST_ELEMENTS, Facts, NodeView, facts_of, infers
from rewrite_dsl.analysis.operands import shape_of
from rewrite_dsl.operators import dtypes, traits

_WIDE = (dtypes.INT32, dtypes.INT64)  # sizes are taken to fit these


def _divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """ONNX rounds towards zero, which is the floor only where nothing is negative."""
    if dims.at_most(0, dividend) and dims.at_most(0, divisor):
        return dims.floor_divide(dividend, divisor)
    return dims.exact_quotient(dividend, divisor)


def _remainder(dividend: Dim, divisor: Dim) -> Dim | None:
    positive = dims.at_most(0, dividend) and dims.at_most(0, divisor)
    quotient = dims.floor_divide(dividend, divisor) if positive else None
    return None if quotient is None else dividend - quotient * divisor


def _decide(yes: bool, no: bool) -> int | None:
    return int(yes) if yes or no else None


def _at_most(low: Dim, high: Dim) -> int | None:
    return _decide(dims.at_most(low, high), dims.at_most(high + 1, low))


def _maximum(left: Dim, right: Dim) -> Dim | None:
    return right if dims.at_most(left, right) else left if dims.at_most(right, left) else None


_ON_ELEMENTS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: a if dims.at_most(0, a) else None,
    "Add": operator.add,
    "And": operator.mul,
    "Div": _divide,
    "Equal": lambda a, b: _decide(a == b, dims.differ(a, b)),
    "Greater": lambda a, b: _at_most(b + 1, a),
    "GreaterOrEqual": lambda a, b: _at_most(b, a),
    "Less": lambda a, b: _at_most(a + 1, b),
    "LessOrEqual": _at_most,
    "Max": _maximum,
    "Min": dims.minimum,
    "Mod": _remainder,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": _maximum,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}


def _elements(view: NodeView, shape: dims.Shape) -> list[Dim | None] | None:
    op, inputs = view.node.op, view.node.inputs
    columns = [value.elements for value in inputs if value and value.elements is not None]
    if len(columns) < len(inputs) or op not in _ON_ELEMENTS:
        return None
    count, dtype = dims.product(shape), view.input(len(inputs) - 1).dtype
    if not isinstance(count, int) or count > MOST_ELEMENTS or dtype not in (*_WIDE, dtypes.BOOL):
        return None
    if any(len(c) not in (1, count) for c in columns) or (
        op in ("Max", "Min") and len(inputs) != 2
    ):
        return None
    rows = [[column[i % len(column)] for column in columns] for i in range(count)]
    return [None if None in row else _within(_ON_ELEMENTS[op](*row), dtype) for row in rows]


def _within(element: Dim | None, dtype: int) -> Dim | None:
    """Integers wrap around, so a result outside the type is not the result."""
    low, high = dtypes.finite_range(dtype)
    if isinstance(element, dims.Poly):
        small = all(abs(number) < 2**31 for number in element.terms.values())
        return element if small else None
    return element if element is not None and low <= element <= high else None


@infers(" ".join(traits.SAME_SHAPE))
def _same_shape(view: NodeView) -> Facts:
    value = view.input()
    if value.elements is None or value.shape is None:
        return Facts(0, value.shape)
    return Facts(0, value.shape, _elements(view, value.shape))


@infers(" ".join(traits.BROADCASTS - traits.SAME_SHAPE))
def _broadcast(view: NodeView) -> Facts:
    shape = dims.broadcast([shape_of(value) for value in view.node.inputs])
    if any(type(size) is not int for size in shape) and shape != view.input().shape:
        usual = tuple(map(dims.unless_empty, shape))
        return Facts(0, usual, None, doubtful=usual != shape)
    return Facts(0, shape, None if view.elements() is None else _elements(view, shape))


@infers("Identity")
def _identity(view: NodeView) -> Facts:
    return facts_of(view.input())


@infers("Cast CastLike")
def _cast(view: NodeView) -> Facts:
    value = view.input()
    dtype = view.operand("to") if view.node.op == "Cast" else view.input(1).dtype
    if value.elements is None or dtype not in _WIDE:
        return Facts(dtype, value.shape)
    return Facts(dtype, value.shape, [_within(element, dtype) for element in value.elements])


@infers("Dropout")
def _dropout(view: NodeView) -> list[Facts]:
    return [Facts(0, view.input().shape)] * 2


@infers("BatchNormalization LayerNormalization ms.SkipLayerNormalization")
@infers("ms.SkipSimplifiedLayerNormalization")
def _normalization(view: NodeView) -> list[Facts]:
    same = Facts(0, view.input().shape)
    return [same, Facts(), Facts(), same if "Skip" in view.node.op else Facts()]


@infers("RMSNormalization SimplifiedLayerNormalization")
def _rms_normalization(view: NodeView) -> Facts:
    return Facts(view.input(1).dtype, view.input().shape)


@infers("DequantizeLinear ms.DequantizeLinear")
def _dequantize(view: NodeView) -> Facts:
    return Facts(view.operand("output_dtype") or view.input(1).dtype, view.input().shape)


@infers("QuantizeLinear ms.QuantizeLinear")
def _quantize(view: NodeView) -> Facts:
    zero_point = view.optional_input(2)
    declared = view.operand("output_dtype") or dtypes.UINT8
    return Facts(zero_point.dtype if zero_point else declared, view.input().shape)


@infers("DynamicQuantizeLinear")
def _dynamic_quantize(view: NodeView) -> list[Facts]:
    return [Facts(0, view.input().shape), Facts(0, ()), Facts(0, ())]
