"""Inference for sequences and optionals. An optional is a sequence of at most one member."""

from __future__ import annotations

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
    members = [*held.members, facts_of(view.input(1))]
    is_appended = held.is_exact and view.optional_input(2) is None
    return _exactly(members) if is_appended else Facts(held=any_number_of(members))


@infers("SequenceErase")
def _erase(view: NodeView) -> Facts:
    return Facts(held=any_number_of(_held(view.input()).members))


@infers("SequenceAt")
def _at(view: NodeView) -> Facts:
    held, (position,) = _held(view.input()), view.elements(1) or [None]
    if held.is_exact and isinstance(position, int):
        return held.members[position]
    return any_member(facts_of(view.input()))


@infers("SequenceLength")
def _length(view: NodeView) -> Facts:
    held = view.input().held
    return Facts(0, (), [len(held.members)] if held and held.is_exact else None)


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
