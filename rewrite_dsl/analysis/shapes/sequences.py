"""Inference for sequences and optionals. An optional is a sequence of at most one member."""

from __future__ import annotations

from onnx import FunctionProto

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import (
    MOST_ELEMENTS,
    Facts,
    Held,
    NodeView,
    any_number_of,
    facts_of,
    infers,
    join,
)
from rewrite_dsl.analysis.operands import UnknownError
from rewrite_dsl.graph.core import Value


def _held(value: Value) -> Held:
    held: Held | None = value.held
    if held is None:
        raise UnknownError("its members are not known")
    return held


def any_member(facts: Facts) -> Facts:
    return join(facts.held.members) if facts.held and facts.held.members else Facts()


def _exactly(members: list[Facts]) -> Facts:
    is_short = len(members) <= MOST_ELEMENTS
    return Facts(held=Held(tuple(members), True) if is_short else any_number_of(members))


@infers("SequenceEmpty SequenceConstruct Optional")
def _construct(view: NodeView) -> Facts:
    return _exactly([facts_of(value) for value in view.node.inputs if value])


@infers("SequenceInsert")
def _insert(view: NodeView) -> Facts:
    held = _held(view.input())
    members = list(held.members)
    position = _position(view, 2, len(members))
    members.insert(position or 0, facts_of(view.input(1)))
    is_exact = held.is_exact and position is not None
    return _exactly(members) if is_exact else Facts(held=any_number_of(members))


def _position(view: NodeView, index: int, default: int) -> int | None:
    value = view.optional_input(index)
    (position,) = (value.elements or [None]) if value else [default]
    return position if isinstance(position, int) else None


@infers("SequenceErase")
def _erase(view: NodeView) -> Facts:
    held, position = _held(view.input()), _position(view, 1, -1)
    if not held.is_exact or position is None:
        return Facts(held=any_number_of(held.members))
    members = list(held.members)
    del members[position]
    return _exactly(members)


@infers("SequenceAt")
def _at(view: NodeView) -> Facts:
    held, position = _held(view.input()), _position(view, 1, 0)
    if held.is_exact and position is not None:
        return held.members[position]
    return any_member(facts_of(view.input()))


@infers("SequenceLength")
def _length(view: NodeView) -> Facts:
    held = view.input().held
    return Facts(0, (), [len(held.members)] if held and held.is_exact else None)


@infers("OptionalHasElement")
def _has_element(view: NodeView) -> Facts:
    """From opset 18 a tensor or a sequence counts as present, and an omitted input does not."""
    value = view.optional_input(0)
    if value is None or (value.producer and value.producer.op == "Optional"):
        return Facts(0, (), [int(value is not None and bool(_held(value).members))])
    is_tensor = value.dtype and (value.producer or not _may_be_omitted(value))
    is_filled = value.held and value.held.is_exact and value.held.members
    return Facts(0, (), [1] if is_tensor or is_filled else None)


def _may_be_omitted(value: Value) -> bool:
    return value.scope is not None and isinstance(value.scope.proto, FunctionProto)


@infers("OptionalGetElement")
def _element(view: NodeView) -> Facts:
    """From opset 18 the input may also be a tensor or a sequence, which comes back as it is."""
    value = view.input()
    if value.dtype:
        return facts_of(value)
    is_optional = view.schema.since < 18 or (value.producer and value.producer.op == "Optional")
    return any_member(facts_of(value)) if is_optional else Facts()


@infers("SplitToSequence")
def _split(view: NodeView) -> Facts:
    shape, split = view.shape(), view.optional_input(1)
    axis, keeps = view.axis(len(shape)), view.operand("keepdims")
    if split and not keeps:
        raise UnknownError("onnxruntime drops the axis, where ONNX keeps it")

    def part(size: Dim | None) -> Facts:
        middle = [size] if keeps else []
        return Facts(view.input().dtype, (*shape[:axis], *middle, *shape[axis + 1 :]))

    if split and split.shape != ():
        return _exactly([part(size) for size in view.sizes("split")])
    (step,), total = (split.elements or [None]) if split else [1], shape[axis]
    if isinstance(step, int) and isinstance(total, int) and 0 < total <= step * MOST_ELEMENTS:
        return _exactly([part(min(step, total - start)) for start in range(0, total, step)])
    return Facts(held=any_number_of([part(1 if step == 1 else None)]))


@infers("ConcatFromSequence")
def _concat(view: NodeView) -> Facts:
    held, member = _held(view.input()), any_member(facts_of(view.input()))
    if member.shape is None:
        return Facts(member.dtype)
    shape = list(member.shape)
    if view.operand("new_axis"):
        shape.insert(view.axis(len(shape) + 1), len(held.members) if held.is_exact else None)
    else:
        axis = view.axis(len(shape))
        sizes = [s for m in held.members if m.shape and (s := m.shape[axis]) is not None]
        is_known = held.is_exact and len(sizes) == len(held.members)
        shape[axis] = dims.total(sizes) if is_known else None
    return Facts(member.dtype, shape, doubtful=member.doubtful)
