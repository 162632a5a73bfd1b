"""What each input is for, found by following it through the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto

from rewrite_dsl.comparison.flow import Flow, integer_attribute
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.operators import dtypes, traits

_MASK_FILL = 1000  # no ordinary factor is this large; an additive mask's is
_MOST_POSITIONS = 32


@dataclass(slots=True)
class Role:
    limit: int | None = None  # it indexes a table of this many rows
    is_mask: bool = False
    is_count: bool = False  # a size or a trip count: small and positive
    is_divisor: bool = False
    stride: int = 0  # by how much convolutions shrink it; 0 if none reads it
    growing_axes: set[int] = field(default_factory=set)  # a cache grows along these


def find_role(subject: Subject, name: str, dtype: int) -> Role:
    flow = subject.inlined_flow
    role = Role()
    limits = []
    is_whole = dtype not in dtypes.FLOATING
    for node, slot, offset in _uses(subject, name):
        if (node.op_type, slot) in traits.TABLES:
            # A table of unknown height has at least one row, and nearly always two.
            limits.append(max(1, (_rows(flow, node, slot) or 2 + offset) - offset))
        elif node.op_type in ("Sin", "Cos") and is_whole:
            limits.append(_MOST_POSITIONS)
        role.is_count |= (node.op_type, slot) in traits.COUNTS and is_whole
        role.is_divisor |= (node.op_type, slot) in traits.DIVISORS and is_whole
        role.is_mask |= _fills_mask(subject, node, slot) or (is_whole and _reads_truth(node, slot))
    if limits and is_whole:
        role.limit, role.is_mask = min(limits), False
    if not is_whole and all(size == 1 for size in flow.shape(name)):
        role.is_count = _sets_a_size(flow, name)
    if is_whole and "mask" in name.lower():
        role.is_mask = True
    if dtype in dtypes.FLOATING or dtype == TensorProto.UINT8:
        role.stride = _stride(flow, name)
    role.growing_axes = {
        integer_attribute(node, "axis", 0)
        for node, slot in flow.readers[name]
        if node.op_type == "Concat" and slot == 0 and node.input[-1] in flow.producers
    }
    return role


def _sets_a_size(flow: Flow, name: str) -> bool:
    """As a speaking rate does. A tiny one would make the result too large to compute."""
    counts = [
        value
        for node in flow.nodes
        for slot, value in enumerate(node.input)
        if (node.op_type, slot) in traits.COUNTS and node.op_type != "Pow"
    ]
    return name in flow.ancestors(counts, flow.is_shape)


def _uses(subject: Subject, name: str) -> Iterator[tuple[NodeProto, int, int]]:
    """Each reader of the input's elements, with the constant that was added to them on the way."""
    pending = [(name, 0, False)]
    seen = {name}
    for value, offset, is_scaled in pending:
        for node, slot in subject.inlined_flow.readers[value]:
            op, added = node.op_type, 0
            if not is_scaled or op in ("Sin", "Cos"):
                yield node, slot, offset
            if op == "Add" and (number := subject.scalar(node.input[1 - slot])) is not None:
                added = int(number) if 0 < number < 1 << 31 else 0
            elif (is_scaled and op in traits.MULTIPLIES) or not _passes_on(op, slot):
                continue
            for result in node.output:
                if result not in seen:
                    seen.add(result)
                    pending.append((result, offset + added, is_scaled or op in traits.MULTIPLIES))


def _passes_on(op: str, slot: int) -> bool:
    if op in traits.PICKS | traits.MULTIPLIES:
        return (op, slot) != ("Where", 0)
    return slot == 0 and op in traits.MOVES_DATA | traits.CASTS and op != "ConstantOfShape"


def _rows(flow: Flow, node: NodeProto, slot: int) -> int:
    table = traits.TABLES[node.op_type, slot]
    shape = flow.shape(node.input[table]) if table < len(node.input) else []
    if node.op_type.endswith("ND"):
        return min(shape, default=0)
    axis = integer_attribute(node, "axis", 0)
    return shape[axis] if -len(shape) <= axis < len(shape) else 0


def _reads_truth(node: NodeProto, slot: int) -> bool:
    if node.op_type == "Cast":
        return integer_attribute(node, "to", 0) == TensorProto.BOOL
    return node.op_type in traits.LOGIC or (node.op_type, slot) == ("Where", 0)


def _fills_mask(subject: Subject, node: NodeProto, slot: int) -> bool:
    """Whether this is the `1 - m` of `(1 - m) * huge`, or of `Where(1 - m, huge, ...)`."""
    if node.op_type != "Sub" or subject.scalar(node.input[1 - slot]) != 1:
        return False
    return any(
        _reads_truth(reader, place)
        or (
            reader.op_type == "Mul"
            and abs(subject.scalar(reader.input[1 - place]) or 0) >= _MASK_FILL
        )
        for reader, place, _ in _uses(subject, node.output[0])
    )


def _stride(flow: Flow, name: str) -> int:
    """The largest product of strides along any path from the input."""
    strides = {name: 0}
    for node in flow.nodes:
        reached = [strides[value] for value in node.input if value in strides]
        if not reached or node.op_type in traits.READS_SHAPE:
            continue
        stride = max(reached)
        if traits.operator_of(node) in traits.WINDOWED and node.op_type != "ConvTranspose":
            steps = [step for a in node.attribute if a.name == "strides" for step in a.ints]
            stride = math.prod((max(stride, 1), max(steps, default=1)))
        strides |= dict.fromkeys(node.output, stride)
    return max(strides.values())
