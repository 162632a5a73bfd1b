"""Norms, convolutions and pools on constants. Each works in float64, and is rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.analysis.shapes.contracting import window_padding, window_reach
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.registry import Registry, names_in

Array = NDArray[Any]

_MOST_CANCELLED = 100  # the squared mean over the variance; beyond it, runtimes lose digits
_SAFE_SQUARES = (1e-30, 1e30)  # a sum of squares that float32 neither flushes nor overflows
_MOST_PRODUCTS = 1 << 31  # of one convolution or pool: a few seconds
_MOST_OFFSETS = 1 << 16  # of a window, each of which is a step in Python

BY_NUMPY: Registry[str, Callable[..., Array]] = Registry()


def _computes(ops: str) -> Callable[[Callable[..., Array]], None]:
    def register(function: Callable[..., Array]) -> None:
        def widely(view: NodeView, *arrays: Array | None) -> Array:
            dtype = view.input().dtype
            if dtype not in dtypes.FLOATING or any(a is not None and not a.size for a in arrays):
                raise UnknownError("runtimes disagree on integers and on empty tensors")
            if dtype == dtypes.FLOAT64 and view.node.op in traits.STASHING:
                raise UnknownError("some runtimes work in float32 here")
            return function(view, *(a if a is None else a.astype(np.float64) for a in arrays))

        BY_NUMPY.register(names_in(ops))(widely)

    return register


def _root(square: Array) -> Array:
    if not np.all((square > _SAFE_SQUARES[0]) & (square < _SAFE_SQUARES[1])):
        raise UnknownError("the squares may leave the range of float32")
    return np.sqrt(square)


def _standardized(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True) + epsilon
    if np.any(mean**2 > _MOST_CANCELLED * variance):
        raise UnknownError("the variance is lost in the rounding of the mean")
    return np.asarray((x - mean) / _root(variance))


def _trailing(view: NodeView, x: Array) -> tuple[int, ...]:
    if view.operand("stash_type") not in (dtypes.FLOAT32, dtypes.FLOAT64):
        raise UnknownError("the statistics are taken in a narrow type")
    return tuple(range(view.axis(x.ndim), x.ndim))


def _spatial(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _by_channel(x: Array, numbers: Array) -> Array:
    return numbers.reshape(len(numbers), *[1] * (x.ndim - 2))


@_computes("LayerNormalization")
def _layer_norm(view: NodeView, x: Array, scale: Array, bias: Array | None = None) -> Array:
    scaled = _standardized(x, _trailing(view, x), view.operand("epsilon")) * scale
    return np.asarray(scaled if bias is None else scaled + bias)


@_computes("RMSNormalization")
def _rms_norm(view: NodeView, x: Array, scale: Array) -> Array:
    square = (x * x).mean(_trailing(view, x), keepdims=True)
    return np.asarray(x / _root(square + view.operand("epsilon")) * scale)


@_computes("InstanceNormalization GroupNormalization")
def _group_norm(view: NodeView, x: Array, scale: Array, bias: Array) -> Array:
    batch, channels = x.shape[:2]
    groups = x.reshape(batch, view.operand("num_groups") or channels, -1)
    normal = _standardized(groups, (2,), view.operand("epsilon")).reshape(batch, len(scale), -1)
    return np.reshape(normal * scale[:, None] + bias[:, None], x.shape)


@_computes("BatchNormalization")
def _batch_norm(view: NodeView, x: Array, *numbers: Array) -> Array:
    if view.operand("training_mode") or view.operand("spatial") == 0:
        raise UnknownError("the statistics are not one for each channel")
    scale, bias, mean, variance = (_by_channel(x, part) for part in numbers)
    return np.asarray((x - mean) / _root(variance + view.operand("epsilon")) * scale + bias)


@_computes("MeanVarianceNormalization")
def _mean_variance_norm(view: NodeView, x: Array) -> Array:
    axes = tuple(view.axes("axes", x.ndim))
    # ONNX adds 1e-9 to the deviation, and onnxruntime does not.
    if not axes or view.input().dtype == dtypes.FLOAT64 or x.std(axes).min() < 1e-2:
        raise UnknownError("runtimes disagree by more than rounding")
    return _standardized(x, axes, 0)


@_computes("LpNormalization")
def _lp_norm(view: NodeView, x: Array) -> Array:
    order = {1: 1, 2: 2}[view.operand("p")]
    return np.asarray(x / _root(np.linalg.norm(x, order, view.axis(x.ndim), keepdims=True) ** 2))


@_computes("LRN")
def _local_norm(view: NodeView, x: Array) -> Array:
    size = view.operand("size")
    ahead, behind = size // 2, (size - 1) // 2
    near = [(x[:, max(0, c - behind) : c + ahead + 1] ** 2).sum(1) for c in range(x.shape[1])]
    base = view.operand("bias") + view.operand("alpha") / size * np.stack(near, 1)
    return np.asarray(x / _root(base) ** (2 * view.operand("beta")))


@_computes("GlobalAveragePool GlobalMaxPool")
def _global_pool(view: NodeView, x: Array) -> Array:
    return np.asarray((np.max if "Max" in view.node.op else np.mean)(x, _spatial(x), keepdims=True))


@_computes("GlobalLpPool")
def _global_lp_pool(view: NodeView, x: Array) -> Array:
    return _lp(view, x, lambda powers: powers.sum(_spatial(x), keepdims=True))


def _lp(view: NodeView, x: Array, add: Callable[[Array], Array]) -> Array:
    p = view.operand("p")
    total = add(np.abs(x) ** p)
    _root(total[total != 0])
    return np.asarray(total ** (1 / p))


def _result_sizes(view: NodeView) -> list[Any]:
    return list(shape_of(view.node.outputs[0])[2:])


def _pads(view: NodeView, x: Array) -> list[tuple[int, int]]:
    """Before and after each axis. `auto_pad` adds what the windows need, half on each side."""
    pads, automatic = [(0, 0)] * 2, view.operand("auto_pad")
    for axis, (size, count) in enumerate(zip(x.shape[2:], _result_sizes(view), strict=True)):
        lack = (count - 1) * view.integers("strides")[axis] + window_reach(view, axis) - size
        if automatic.startswith("SAME"):
            before = (lack + (automatic == "SAME_LOWER")) // 2
            pads.append((before, lack - before))
        else:
            pads.append(window_padding(view, axis))
    return pads


def _offsets(view: NodeView, counts: list[int], cost: int) -> Iterator[tuple[Any, Any]]:
    """Each place in the kernel, with the slices of the padded image that it meets."""
    kernel, strides, dilations = map(view.integers, ("kernel_shape", "strides", "dilations"))
    if math.prod(kernel) > _MOST_OFFSETS or math.prod([*kernel, *counts, cost]) > _MOST_PRODUCTS:
        raise UnknownError("it would take too long")
    for place in np.ndindex(*kernel):
        steps = zip(place, dilations, strides, counts, strict=True)
        yield (..., *place), (..., *(slice(i * d, i * d + n * s, s) for i, d, s, n in steps))


def _padded(x: Array, pads: list[tuple[int, int]], fill: float) -> Array:
    if math.prod(size + sum(pad) for size, pad in zip(x.shape, pads, strict=True)) > 4 * x.size + (
        1 << 22
    ):
        raise UnknownError("the padding would take too much memory")
    return np.pad(x, pads, constant_values=fill)  # it refuses a negative pad, as we want


def _windows(view: NodeView, x: Array, fill: float, padding: float) -> Iterator[Array]:
    """With `ceil_mode`, the last window may reach beyond the padding. There it meets `fill`."""
    beyond = [(0, 0), (0, 0), *((0, stride - 1) for stride in view.integers("strides"))]
    image = _padded(_padded(x, _pads(view, x), padding), beyond, fill)
    return (image[met] for _, met in _offsets(view, _result_sizes(view), math.prod(x.shape[:2])))


@_computes("MaxPool")
def _max_pool(view: NodeView, x: Array) -> Array:
    return reduce(np.maximum, _windows(view, x, -np.inf, -np.inf))


@_computes("AveragePool")
def _average_pool(view: NodeView, x: Array) -> Array:
    ones, counts_pads = np.ones_like(x[:1, :1]), view.operand("count_include_pad")
    count = reduce(np.add, _windows(view, ones, 0, counts_pads))
    if counts_pads and count.min() != math.prod(view.integers("kernel_shape")):
        raise UnknownError("runtimes count a window that overhangs differently")
    return np.asarray(reduce(np.add, _windows(view, x, 0, 0)) / count)


@_computes("LpPool")
def _lp_pool(view: NodeView, x: Array) -> Array:
    return _lp(view, x, lambda powers: reduce(np.add, _windows(view, powers, 0, 0)))


def _mixed(groups: int, matrices: Array, x: Array) -> Array:
    """The channels of `x`, each group of them times its own matrix."""
    columns = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    return np.reshape(matrices @ columns, (len(x), -1, *x.shape[2:]))


@_computes("Conv")
def _conv(view: NodeView, x: Array, weight: Array, bias: Array | None = None) -> Array:
    groups, image = view.operand("group"), _padded(x, _pads(view, x), 0)
    blocks = weight.reshape(groups, -1, *weight.shape[1:])
    offsets = _offsets(view, _result_sizes(view), len(x) * math.prod(weight.shape[:2]))
    total = reduce(np.add, (_mixed(groups, blocks[place], image[met]) for place, met in offsets))
    return np.asarray(total if bias is None else total + _by_channel(x, bias))


@_computes("ConvTranspose")
def _conv_transpose(view: NodeView, x: Array, weight: Array, bias: Array | None = None) -> Array:
    """Each element adds a copy of the kernel to the result, from which the pads are then cut."""
    groups, pads = view.operand("group"), _pads(view, x)
    blocks = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    shape: Any = shape_of(view.node.outputs[0])
    total = _padded(np.zeros(shape), pads, 0)
    for place, met in _offsets(view, list(x.shape[2:]), len(x) * math.prod(weight.shape[:2])):
        total[met] += _mixed(groups, blocks[place], x)
    total = total[tuple(slice(a, a + size) for (a, _), size in zip(pads, shape, strict=True))]
    return total if bias is None else total + _by_channel(x, bias)
