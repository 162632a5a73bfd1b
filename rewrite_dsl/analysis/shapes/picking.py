"""Inference for operators that pick some of a tensor's elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import MOST_ELEMENTS, Facts, NodeView, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.graph.core import Value

BEYOND_ANY_SIZE = 2**31 - 1  # exporters write "to the end" as the largest int32 or int64


def _grid(value: Value) -> NDArray[Any]:
    return np.array(value.elements, dtype=object).reshape(shape_of(value))  # type: ignore[arg-type]


def moved(values: Sequence[Value], shape: Sizes, move: Callable[..., Any]) -> Facts:
    """Facts for a result whose elements NumPy can pick from those of `values`."""
    sizes = [size for size in shape if isinstance(size, int)]
    small = len(sizes) == len(shape) and math.prod(sizes) <= MOST_ELEMENTS
    if not small or any(value.elements is None for value in values):
        return Facts(0, shape)
    return Facts(0, shape, list(np.array(move(*map(_grid, values)), dtype=object).ravel()))


@infers("Split")
def _split(view: NodeView) -> list[Facts]:
    shape, elements = view.shape(), view.elements()
    axis = view.axis(len(shape))
    try:
        sizes = view.sizes("split")
    except UnknownError:
        sizes = [None] * len(view.node.outputs)
    facts, start = [], 0
    for size in sizes:
        part = None
        if elements is not None and len(shape) == 1 and dims.is_static(sizes):
            assert isinstance(size, int)
            part, start = elements[start : start + size], start + size
        facts.append(Facts(0, (*shape[:axis], size, *shape[axis + 1 :]), part))
    return facts


@infers("Gather")
def _gather(view: NodeView) -> Facts:
    shape, indices = view.shape(), view.elements(1)
    axis = view.axis(len(shape))
    result = (*shape[:axis], *view.shape(1), *shape[axis + 1 :])
    if not dims.is_static(indices):
        return Facts(0, result)
    picks = _grid(view.input(1)).astype(np.int64)
    return moved([view.input()], result, lambda x: x.take(picks, axis))


@infers("GatherElements")
def _gather_elements(view: NodeView) -> Facts:
    return Facts(0, view.shape(1))


@infers("GatherND")
def _gather_nd(view: NodeView) -> Facts:
    *outer, depth = view.shape(1)
    if not isinstance(depth, int):
        raise UnknownError("the length of an index is not known")
    return Facts(0, (*outer, *view.shape()[view.operand("batch_dims") + depth :]))


@infers("Slice")
def _slice(view: NodeView) -> Facts:
    source = view.shape()
    shape: list[Dim | None] = list(source)
    try:
        axes = view.axes("axes", len(source))
        bounds = list(
            zip(view.sizes("starts"), view.sizes("ends"), view.sizes("steps"), strict=True)
        )
    except UnknownError:
        return Facts(0, [None] * len(source))
    picks: list[Any] = [slice(None)] * len(source)
    for axis, (start, end, step) in zip(axes, bounds, strict=True):
        size = source[axis]
        if start is None or end is None or not isinstance(step, int) or step == 0:
            shape[axis], picks = None, []
        elif isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            taken = _slice_range(size, start, end, step)
            shape[axis] = None if taken is None else len(taken)
            if picks and taken is not None:
                picks[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, step)
        else:
            shape[axis], picks = _sliced_size_given(source, size, start, end, step), []
    return moved([view.input()], shape, lambda x: x[tuple(picks)]) if picks else Facts(0, shape)


def _slice_range(size: int, start: int, end: int, step: int) -> range | None:
    """The indices that Slice takes, or None where runtimes disagree."""
    if step < 0 and (start < -size or end >= BEYOND_ANY_SIZE):
        return None
    return range(*slice(start, end, step).indices(size))


def _sliced_size_given(
    source: dims.Shape, size: Dim, start: Dim, end: Dim, step: int
) -> Dim | None:
    """With each symbol counted from the least that `source` allows, more bounds are in order."""
    least = dims.least_values(source)
    later = [new for old in (size, start, end) if (new := dims.shifted(old, least)) is not None]
    length = _sliced_size(later[0], later[1], later[2], step) if least and len(later) == 3 else None
    back = None if length is None else dims.shifted(length, {a: -n for a, n in least.items()})
    return _sliced_size(size, start, end, step) if back is None else back


def _sliced_size(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if step < 0:
        whole = start == -1 and isinstance(end, int) and end <= -BEYOND_ANY_SIZE
        return size if whole and step == -1 else None
    if start == -size and _position(size, end) == size:  # the last N of N, even if N is 0
        length: Dim | None = size
    elif isinstance(start, int) and start < 0 and _position(size, end) == size:
        length = dims.minimum(size, -start) if start > -BEYOND_ANY_SIZE else size
    else:
        first, last = _position(size, start), _position(size, end)
        if first is None or last is None:
            return None
        # Each was clamped to the size, which keeps their order.
        ordered = last == size or (dims.at_most(0, start) and dims.at_most(start, end))
        length = last - first if ordered or dims.at_most(first, last) else None
        if ordered and last != size and first != start:
            length = dims.least(end - start, size - first)  # shows that it is at most the span
    return None if length is None else dims.floor_divide(length + step - 1, step)


def _position(size: Dim, bound: Dim) -> Dim | None:
    """Where a bound of a forward slice lies, between 0 and `size`."""
    if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_SIZE:
        return size if bound > 0 else 0
    if dims.at_most(0, bound):
        return dims.minimum(bound, size)
    cut = dims.minimum(-bound, size) if dims.at_most(bound, -1) else None
    return None if cut is None else size - cut
