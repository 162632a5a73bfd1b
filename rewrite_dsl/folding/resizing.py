"""Resize and Upsample on constants.

Runtimes round positions in different precisions. Where that shows, the node is not folded.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.analysis.shapes.resizing import coordinates_of, resized_axes, scales_of
from rewrite_dsl.operators import dtypes

Array = NDArray[Any]

_MOST_TAPS = 1 << 22  # weights of one axis, which a tiny scale with `antialias` multiplies
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def resize(view: NodeView, array: Array, *_: Any) -> Array:
    """One axis after another, as interpolation along each is independent of the others."""
    result, axes, mode = view.node.outputs[0], resized_axes(view), view.operand("mode")
    lengths, scales = shape_of(result), scales_of(view)
    if (
        not array.size
        or 0 in lengths
        or (mode != "nearest" and view.input().dtype not in dtypes.FLOATING)
    ):
        raise UnknownError("runtimes disagree on empty tensors, and on rounding to integers")
    for place, axis in enumerate(axes):
        old, new = array.shape[axis], lengths[axis]
        assert isinstance(new, int)
        scale = new / old if scales is None else scales[place]
        if new == old and (scale != 1 or coordinates_of(view) == "tf_half_pixel_for_nn"):
            raise UnknownError("onnxruntime may leave this axis as it is, and ONNX does not")
        if new == old:
            continue
        positions = partial(_positions, coordinates_of(view), old, new, scale)
        if mode == "nearest":
            array = array.take(_nearest(view, positions, old), axis)
            continue
        taps, weights = _taps(view, positions(np.float32).astype(np.float64), old, scale)
        rows = np.moveaxis(array, axis, -1).astype(np.float64)
        mixed = sum(rows[..., tap] * weight for tap, weight in zip(taps, weights, strict=True))
        array = np.moveaxis(np.asarray(mixed), -1, axis)
    return array


def _positions(coordinates: str, old: int, new: int, scale: float, real: Any) -> Array:
    """Where each element of the result lies on the input's axis, computed in the type `real`."""
    index, half = np.arange(new, dtype=real), real(0.5)
    if coordinates == "asymmetric":
        return np.asarray(index / real(scale))
    if coordinates == "tf_half_pixel_for_nn":
        return np.asarray((index + half) / real(scale))
    is_whole = abs(old * scale - new) < 1e-9
    if coordinates == "align_corners" and is_whole:
        return np.asarray(index * real(old - 1) / real(max(new - 1, 1)))
    if (
        coordinates == "half_pixel"
        or (coordinates == "pytorch_half_pixel" and new > 1)
        or (coordinates == "half_pixel_symmetric" and is_whole)
    ):
        return np.asarray((index + half) / real(scale) - half)
    raise UnknownError("runtimes disagree on these coordinates")


def _nearest(view: NodeView, positions: Callable[[Any], Array], length: int) -> Array:
    if coordinates_of(view) == "half_pixel_symmetric":
        raise UnknownError("onnxruntime rounds these positions in its own way")
    rounding = _ROUNDINGS[view.operand("nearest_mode") or "floor"]
    single, double = (
        rounding(positions(real).astype(np.float64)).clip(0, length - 1)
        for real in (np.float32, np.float64)
    )
    if not np.array_equal(single, double):
        raise UnknownError("which element is the nearest depends on rounding")
    return single.astype(np.int64)


def _taps(view: NodeView, positions: Array, length: int, scale: float) -> tuple[Array, Array]:
    """The elements that each position mixes, and their weights: a row for each neighbour."""
    is_cubic = {"linear": False, "cubic": True}[view.operand("mode")]
    squeeze = min(scale, 1) if view.operand("antialias") else 1  # antialiasing widens the filter
    reach = int(np.ceil((1 + is_cubic) / squeeze))
    if reach * len(positions) > _MOST_TAPS:
        raise UnknownError("the filter is too wide")
    taps = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - positions) * squeeze
    weights = (
        _cubic(distance, view.operand("cubic_coeff_a")) if is_cubic else np.maximum(1 - distance, 0)
    )
    if view.operand("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps < length))
    return taps.clip(0, length - 1), weights / weights.sum(0)


def _cubic(x: Array, a: float) -> Array:
    """Keys's convolution kernel."""
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x <= 1, near, np.where(x < 2, far, 0))
