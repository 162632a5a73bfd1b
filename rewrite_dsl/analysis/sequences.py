"""Inference for sequences and optionals. An optional is a sequence of at most one member."""

from __future__ import annotations

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import (
    MOST_ELEMENTS,
    Facts,
    Held,
    Site,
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
def _construct(site: Site) -> Facts:
    return _exactly([facts_of(value) for value in site.node.inputs if value])


@infers("SequenceInsert")
def _insert(site: Site) -> Facts:
    held = _held(site.input())
    members = [*held.members, facts_of(site.input(1))]
    is_appended = held.is_exact and site.optional_input(2) is None
    return _exactly(members) if is_appended else Facts(held=any_number_of(members))


@infers("SequenceErase")
def _erase(site: Site) -> Facts:
    return Facts(held=any_number_of(_held(site.input()).members))


@infers("SequenceAt")
def _at(site: Site) -> Facts:
    held, (position,) = _held(site.input()), site.elements(1) or [None]
    if held.is_exact and isinstance(position, int):
        return held.members[position]
    return any_member(facts_of(site.input()))


@infers("SequenceLength")
def _length(site: Site) -> Facts:
    held = site.input().held
    return Facts(0, (), [len(held.members)] if held and held.is_exact else None)


@infers("OptionalGetElement")
def _element(site: Site) -> Facts:
    """From opset 18 the input may also be a tensor or a sequence, which comes back as it is."""
    value = site.input()
    if value.dtype:
        return facts_of(value)
    is_optional = site.schema.since < 18 or (value.producer and value.producer.op == "Optional")
    return any_member(facts_of(value)) if is_optional else Facts()


@infers("SplitToSequence")
def _split(site: Site) -> Facts:
    shape, split = site.shape(), site.optional_input(1)
    axis, keeps = site.axis(len(shape)), site.operand("keepdims")
    if split and not keeps:
        raise UnknownError("onnxruntime drops the axis, where ONNX keeps it")

    def part(size: Dim | None) -> Facts:
        middle = [size] if keeps else []
        return Facts(site.input().dtype, (*shape[:axis], *middle, *shape[axis + 1 :]))

    if split and split.shape != ():
        return _exactly([part(size) for size in site.sizes("split")])
    (step,), total = (split.elements or [None]) if split else [1], shape[axis]
    if isinstance(step, int) and isinstance(total, int) and 0 < total <= step * MOST_ELEMENTS:
        return _exactly([part(min(step, total - start)) for start in range(0, total, step)])
    return Facts(held=any_number_of([part(1 if step == 1 else None)]))


@infers("ConcatFromSequence")
def _concat(site: Site) -> Facts:
    held, member = _held(site.input()), any_member(facts_of(site.input()))
    if member.shape is None:
        return Facts(member.dtype)
    shape = list(member.shape)
    if site.operand("new_axis"):
        shape.insert(site.axis(len(shape) + 1), len(held.members) if held.is_exact else None)
    else:
        axis = site.axis(len(shape))
        sizes = [s for m in held.members if m.shape and (s := m.shape[axis]) is not None]
        is_known = held.is_exact and len(sizes) == len(held.members)
        shape[axis] = dims.total(sizes) if is_known else None
    return Facts(member.dtype, shape, doubtful=member.doubtful)
