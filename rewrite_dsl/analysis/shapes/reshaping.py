"""Inference for operators that move or make elements, and so for shape arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from rewrite_dsl.analysis import dims, named_sizes
from rewrite_dsl.analysis.dims import Dim, Poly
from rewrite_dsl.analysis.facts import MOST_ELEMENTS, Facts, NodeView, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, few_numbers, shape_of
from rewrite_dsl.analysis.shapes.picking import BEYOND_ANY_SIZE, moved
from rewrite_dsl.operators import dtypes


@infers("Shape")
def _shape(view: NodeView) -> Facts:
    if view.input().shape is None:
        return Facts(0, [None])
    sizes = view.shape()[view.operand("start") : view.operand("end")]
    return Facts(0, [len(sizes)], sizes)


@infers("Size")
def _size(view: NodeView) -> Facts:
    shape = view.input().shape
    return Facts(0, (), None if shape is None else [dims.product(shape)])


@infers("Reshape")
def _reshape(view: NodeView) -> Facts:
    """A computed size that turns out to be 0 copies the input's size instead.

    That needs an empty tensor somewhere. Where Reshape could then succeed, the result is doubtful.
    """
    source, target = view.input().shape, view.sizes("shape")
    copies_zeros = not view.operand("allowzero")
    shape: list[Dim | None] = []
    doubtful = False
    for axis, size in enumerate(target):
        copied = source[axis] if source is not None and axis < len(source) else None
        if size == 0 and copies_zeros:
            size = copied
        elif isinstance(size, Poly):
            bound = dims.shifted(size, dims.least_values(source or ())) or size
            may_copy = copies_zeros and not dims.at_most(1, bound) and not _empty_with(copied, size)
            may_copy = may_copy and not _copy_fails(source, target, axis, size)
            doubtful |= not (dims.at_most(0, bound) or size in (source or ()))
            if may_copy and copied and named_sizes.are_namesakes(copied, size):
                size = named_sizes.or_else(size, copied)
            else:
                doubtful |= may_copy
        shape.append(size)
    if -1 in shape:
        rest = [size for size in shape if size != -1]
        known = [size for size in rest if size is not None]
        solvable = source is not None and len(known) == len(shape) - 1
        free = _quotient(dims.product(source or ()), dims.product(known)) if solvable else None
        shape = [free if size == -1 else size for size in shape]
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise UnknownError("the target shape is invalid")
    elements = view.elements()
    fits = elements is not None and None not in shape and _count(shape) == len(elements)
    return Facts(0, shape, elements if fits else None, doubtful)


def _copy_fails(source: dims.Shape | None, target: Sizes, axis: int, size: Poly) -> bool:
    """There may be no axis to copy. Else, with no -1, empty data fits only an empty result.

    So another of its axes must be empty. One that is empty by another size is left out of account:
    that takes two empty dimensions.
    """
    if source is None or axis >= len(source):
        return source is not None
    if -1 in target:
        return False
    pairs = zip(source, target, strict=False)
    copies = [had for had, asked in pairs if asked == 0 or _empty_with(asked, size)]
    stays_empty = 0 in source or any(_empty_with(had, size) for had in copies)
    return _empty_with(dims.product(source), size) and not stays_empty


def _count(shape: Sizes) -> Dim:
    return dims.product(size for size in shape if size is not None)


@dims.remembered
def _empty_with(copied: Dim | None, size: Poly) -> bool:
    """Whether `copied` is 0 whenever `size` is."""
    if copied is None:
        return False
    # A product is 0 only if one of its factors is.
    factors = list(map(dims.single, dims.atoms(size))) if len(size.terms) == 1 else [size]
    return all(_has_factor(copied, factor) for factor in factors)


def _has_factor(size: Dim, factor: Poly) -> bool:
    """A broadcast is 0 whenever one of its parts is."""
    if dims.exact_quotient(size, factor) is not None:
        return True
    atoms = dims.atoms(size) if isinstance(size, Poly) and len(size.terms) == 1 else ()
    parts = [dims.broadcast_parts(dims.single(atom)) for atom in atoms]
    return any(
        all(
            any(dims.exact_quotient(part, each) is not None for part in group)
            for each in dims.broadcast_parts(factor)
        )
        for group in parts
    )


def _quotient(total: Dim, rest: Dim) -> Dim | None:
    exact = dims.exact_quotient(total, rest)
    if exact is not None or not isinstance(total, Poly):
        return exact
    if isinstance(rest, int):
        return dims.floor_divide(total, rest)
    return named_sizes.quotient(total, rest)


@infers("Flatten")
def _flatten(view: NodeView) -> Facts:
    if view.input().shape is None:
        return Facts(0, [None, None])
    shape, axis = view.shape(), view.operand("axis")
    return Facts(0, [dims.product(shape[:axis]), dims.product(shape[axis:])], view.elements())


@infers("Squeeze")
def _squeeze(view: NodeView) -> Facts:
    shape = view.shape()
    axes = view.axes("axes", len(shape))
    if not axes and any(size == 1 or isinstance(size, Poly) for size in shape):
        raise UnknownError("runtimes disagree on an empty list of axes")
    return Facts(0, [size for axis, size in enumerate(shape) if axis not in axes], view.elements())


@infers("Unsqueeze")
def _unsqueeze(view: NodeView) -> Facts:
    shape: list[Dim] = list(view.shape())
    for axis in sorted(view.axes("axes", len(shape) + len(view.sizes("axes")))):
        shape.insert(axis, 1)
    return Facts(0, shape, view.elements())


@infers("Transpose")
def _transpose(view: NodeView) -> Facts:
    perm = view.integers("perm")
    if view.input().shape is None:
        return Facts(0, [None] * len(perm))
    shape = view.shape()
    if sorted(perm) != list(range(len(shape))):
        raise UnknownError("the permutation is invalid")
    return moved([view.input()], [shape[axis] for axis in perm], lambda x: x.transpose(perm))


@infers("Concat")
def _concat(view: NodeView) -> Facts:
    values = [view.input(index) for index in range(len(view.node.inputs))]
    shape = concatenated(view, [shape_of(value) for value in values])
    axis = view.axis(len(shape))
    if len(shape) == 1 and isinstance(shape[0], int) and shape[0] <= MOST_ELEMENTS:
        parts = [v.elements or [None] * (v.shape or (0,))[0] for v in values]
        if any(value.elements for value in values):
            return Facts(0, shape, [element for part in parts for element in part])
    return moved(values, shape, lambda *grids: np.concatenate(grids, axis))


def concatenated(view: NodeView, shapes: Sequence[dims.Shape]) -> list[Dim]:
    if len({len(shape) for shape in shapes}) != 1:
        raise UnknownError("the ranks differ")
    axis = view.axis(len(shapes[0]))
    # onnxruntime does not compare the other sizes of an input that is empty.
    voters = [shape for shape in shapes if 0 not in shape] or shapes
    voters = [shape for shape in voters if dims.at_most(1, shape[axis])] or voters
    # Of parts that may be empty, a cache comes first and the new rows last.
    columns = zip(*voters, strict=True)
    shape = [next((s for s in sizes if isinstance(s, int)), sizes[-1]) for sizes in columns]
    shape[axis] = dims.total(s[axis] for s in shapes)
    return shape


@infers("Expand")
def _expand(view: NodeView) -> Facts:
    source, target = view.shape(), view.sizes("shape")
    rank = max(len(source), len(target))
    pairs = zip(_padded(source, rank), _padded(target, rank), strict=True)
    shape: list[Dim | None] = []
    for size, wanted in pairs:
        assert size is not None
        if wanted is not None and dims.at_most(0, wanted):
            shape.append(dims.broadcast_sizes(size, wanted))
        else:
            shape.append(size if dims.differ(size, 1) else None)
    return moved([view.input()], shape, lambda x: np.broadcast_to(x, shape))  # type: ignore[arg-type]


def _padded(sizes: Sizes, rank: int) -> Sizes:
    return [*[1] * (rank - len(sizes)), *sizes]


@infers("Tile")
def _tile(view: NodeView) -> Facts:
    pairs = zip(view.shape(), view.sizes("repeats"), strict=True)
    return Facts(0, [None if repeats is None else size * repeats for size, repeats in pairs])


@infers("Pad")
def _pad(view: NodeView) -> Facts:
    shape: list[Dim | None] = list(view.shape())
    try:
        axes, pads = view.axes("axes", len(shape)), view.sizes("pads")
    except UnknownError:
        return Facts(0, [None] * len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = shape[axis]
        shape[axis] = (
            None if size is None or before is None or after is None else size + before + after
        )
    return Facts(0, shape)


@infers("ConstantOfShape")
def _constant_of_shape(view: NodeView) -> Facts:
    fill, shape = view.operand("value"), view.sizes("input")
    if not isinstance(fill, TensorProto):
        return Facts(dtypes.FLOAT32, shape)
    count = _count(shape)
    is_whole = fill.data_type in dtypes.INTEGER or fill.data_type == dtypes.BOOL
    if is_whole and dims.is_static(shape) and isinstance(count, int) and count <= MOST_ELEMENTS:
        return Facts(fill.data_type, shape, [int(numpy_helper.to_array(fill).item())] * count)
    return Facts(fill.data_type, shape)


@infers("Range")
def _range(view: NodeView) -> Facts:
    if view.input().dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        return Facts(0, [_float_steps(*(few_numbers(view.input(index)) for index in range(3)))])
    (start,), (limit,), (delta,) = (view.elements(index) or [None] for index in range(3))
    if start is None or limit is None or not isinstance(delta, int) or delta == 0:
        return Facts(0, [None])
    if isinstance(start, int) and isinstance(limit, int):
        return Facts(0, [max(0, -((start - limit) // delta))])
    span = limit - start if delta > 0 else start - limit
    known = dims.at_most(0, span)
    return Facts(0, [dims.floor_divide(span + abs(delta) - 1, abs(delta)) if known else None])


def _float_steps(start: Any, limit: Any, delta: Any) -> int | None:
    """The length of a Range, if it is the same in whichever precision each step is taken."""
    if start is None or limit is None or delta is None:
        return None
    with np.errstate(all="ignore"):
        spans = (limit - start, (limit - start).astype("d"), limit.astype("d") - start)
        count, *others = {np.ceil(span / delta).item() for span in spans}
    return max(0, int(count)) if not others and abs(count) < BEYOND_ANY_SIZE else None
