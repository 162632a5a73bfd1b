"""Quantizers between float32 and integers. Runtimes round other floating types differently."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.operators import dtypes

Array = NDArray[Any]


def _spread(view: NodeView, numbers: Array | None, x: Array) -> Any:
    """A scale or a zero point, as float32 that broadcasts to `x`."""
    if numbers is None or numbers.size == 1:
        return np.float32(0 if numbers is None else numbers.astype(np.float32).item())
    axis = view.axis(x.ndim)
    if block := view.operand("block_size"):
        return numbers.astype(np.float32).take(np.arange(x.shape[axis]) // block, axis)
    return numbers.astype(np.float32).reshape(-1, *[1] * (x.ndim - 1 - axis))


def _types(view: NodeView) -> tuple[int, int]:
    """Those of the input and of the result."""
    result = view.node.outputs[0]
    assert result is not None
    pair = {view.input().dtype, result.dtype}
    is_plain = dtypes.FLOAT32 in pair and pair & (dtypes.INTEGER | dtypes.NARROW_INTEGER)
    if not is_plain or view.input(1).dtype != dtypes.FLOAT32 or view.operand("precision"):
        raise UnknownError("runtimes round this differently")
    return view.input().dtype, result.dtype


def _quantize(view: NodeView, x: Array, scale: Array, zero: Array | None = None) -> Any:
    low, high = dtypes.finite_range(_types(view)[1])
    if not scale.all():
        raise UnknownError("the scale is zero")
    return np.clip(np.rint(x / _spread(view, scale, x)) + _spread(view, zero, x), low, high)


def _dequantize(view: NodeView, x: Array, scale: Array, zero: Array | None = None) -> Any:
    _types(view)
    return (x.astype(np.float32) - _spread(view, zero, x)) * _spread(view, scale, x)


def _quantize_dynamically(_view: NodeView, x: Array) -> list[Any]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    zero = np.rint(np.clip(-low / scale, 0, 255))
    return [np.clip(np.rint(x / scale) + zero, 0, 255), scale, zero]


BY_NUMPY: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
}
