"""Operators that make, change or read a sequence of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from rewrite_dsl.operators import dtypes
from rewrite_dsl.verification.generate.node_draft import NodeDraft
from rewrite_dsl.verification.generate.nodes import SketchValue
from rewrite_dsl.verification.generate.operators.layout import parts, replaced
from rewrite_dsl.verification.generate.operators.registry import proposes
from rewrite_dsl.verification.generate.state import Partial
from rewrite_dsl.verification.generate.values import Shape


def _read(n: NodeDraft, like: Partial | None = None, least: int = 0) -> list[Shape]:
    """The shapes in the node's input sequence, which is made here unless a node computes it."""
    name, sketch = "input_sequence", n.sketch
    term = n.step.operands[name]
    if term.step is None and term not in sketch.tensors:
        shapes = [tuple(n.size() if s is None else s for s in like or n.any_shape(0, 3))]
        count = max(least, n.pick((1, 2, 2, 3, 4, 0)))
        shapes += [_sibling(n, shapes[0]) for _ in range(count - 1)]
        items = [SketchValue(sketch.dtype(term), shape) for shape in shapes[:count]]
        sketch.record(term, SketchValue(sketch.dtype(term), (), items=items))
    value = n.node.operands[name] = sketch.tensor(term, like)
    n.answers[name] = ()
    if value.items is None or len(value.items) < least:
        raise n.fail("needs a sequence" + " that is not empty" * least)
    return [item.shape for item in value.items]


def _sibling(n: NodeDraft, shape: Shape) -> Shape:
    """Mostly the same shape, so that the items can be joined."""
    return (n.size(), *shape[1:]) if shape and n.chance(0.25) else shape


def _write(n: NodeDraft, shapes: Sequence[Shape], dtype: int = 0) -> None:
    dtype = dtype or n.sketch.dtype(n.step.outputs[0])
    items = [SketchValue(dtype, shape) for shape in shapes]
    n.node.outputs = [SketchValue(dtype, (), node=n.node, items=items)]


def _position(n: NodeDraft, length: int, last: int) -> int:
    """From 0 to `last`, which is also the default."""
    position = n.number("position", [*range(last + 1), *range(-length, 0)])
    position = last if position is None else position
    if not (isinstance(position, int) and -length <= position <= last):
        raise n.fail("has a position out of range")
    return position + length * (position < 0)


@proposes("SequenceEmpty")
def empty(n: NodeDraft) -> None:
    _write(n, [], n.number("dtype", [n.sketch.dtype(n.step.outputs[0])]) or dtypes.FLOAT32)


@proposes("SequenceConstruct")
def construct(n: NodeDraft) -> None:
    first = n.tensor(n.variadic[0], n.want)
    _write(n, [first, *(n.tensor(place, _sibling(n, first)) for place in n.variadic[1:])])


@proposes("SequenceInsert")
def insert(n: NodeDraft) -> None:
    shapes = _read(n, n.want)
    new = n.tensor("tensor", _sibling(n, shapes[0]) if shapes else n.want)
    shapes.insert(_position(n, len(shapes), len(shapes)), new)
    _write(n, shapes)


@proposes("SequenceErase")
def erase(n: NodeDraft) -> None:
    shapes = _read(n, n.want, least=1)
    del shapes[_position(n, len(shapes), len(shapes) - 1)]
    _write(n, shapes)


@proposes("SequenceAt")
def item_at(n: NodeDraft) -> Shape:
    shapes = _read(n, n.want, least=1)
    return shapes[_position(n, len(shapes), len(shapes) - 1)]


@proposes("SequenceLength")
def length(n: NodeDraft) -> Shape:
    _read(n)
    return ()


@proposes("SplitToSequence")
def split(n: NodeDraft) -> None:
    shape = n.tensor("input", n.want, least=1)
    size = shape[axis := n.axis(len(shape))]
    keeps = n.number("keepdims", (1, 0))
    sizes = n.operand(
        "split", lambda: parts(n, size, n.between(1, 3)) if n.chance(0.5) else n.between(1, size)
    )
    if sizes in (None, 1):  # onnxruntime heeds `keepdims` beside a width too
        _write(n, [(*shape[:axis], *[1] * bool(keeps), *shape[axis + 1 :])] * size)
        return
    if isinstance(sizes, int) and sizes > 0:
        sizes = [min(sizes, size - start) for start in range(0, size, sizes)]
    if sum(sizes) != size or min(sizes, default=0) < 0:
        raise n.fail("needs parts that add up to its axis")
    _write(n, [(*shape[:axis], part, *shape[axis + 1 :]) for part in sizes])


@proposes("ConcatFromSequence")
def concat(n: NodeDraft) -> Shape:
    shapes = _read(n, least=1)
    stacks = n.number("new_axis", (0, 1))
    axis = n.axis(len(shapes[0]) + bool(stacks))
    if stacks:
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    if len({replaced(shape, axis, None) for shape in shapes}) > 1:
        raise n.fail("needs items that differ along its axis only")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
