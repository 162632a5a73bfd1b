"""What each input is for, found by following it through the graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import TensorProto

from rewrite_dsl.comparison.flow import Flow, ancestors, is_shape, readers
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import dtypes, traits

_MASK_FACTOR = 1000  # no ordinary factor is this large; an additive mask's is
_MOST_POSITIONS = 32


@dataclass(slots=True)
class Role:
    limit: int | None = None  # it indexes a table of this many rows
    is_mask: bool = False
    is_count: bool = False  # a size or a trip count: small and positive
    is_divisor: bool = False
    stride: int = 0  # by how much convolutions shrink it; 0 if none reads it
    growing_axes: set[int] = field(default_factory=set)  # a cache grows along these


def find_role(flow: Flow, name: str, dtype: int) -> Role:
    value, role = flow.values[name], Role()
    limits = []
    is_whole = dtype not in dtypes.FLOATING
    for node, slot, offset in _uses(flow, value):
        use = node.proto.op_type, slot
        if use in traits.TABLES:
            # A table of unknown height has at least one row, and nearly always two.
            limits.append(max(1, (_rows(flow, node, traits.TABLES[use]) or 2 + offset) - offset))
        elif node.op in ("Sin", "Cos") and is_whole:
            limits.append(_MOST_POSITIONS)
        role.is_count |= use in traits.COUNTS and is_whole
        role.is_divisor |= use in traits.DIVISORS and is_whole
        role.is_mask |= _fills_mask(flow, node, slot) or (is_whole and _reads_truth(node, slot))
    if limits and is_whole:
        role.limit, role.is_mask = min(limits), False
    if not is_whole and all(size == 1 for size in flow.shape(value)):
        role.is_count = _sets_a_size(flow, value)
    if is_whole and "mask" in name.lower():
        role.is_mask = True
    if dtype in dtypes.FLOATING or dtype == TensorProto.UINT8:
        role.stride = _stride(flow, value)
    role.growing_axes = {
        node.attributes.get("axis", 0)
        for node, slot in readers(value)
        if node.op == "Concat" and slot == 0 and node.inputs[-1] and node.inputs[-1].producer
    }
    return role


def _sets_a_size(flow: Flow, value: Value) -> bool:
    """As a speaking rate does. A tiny one would make the result too large to compute."""
    counts = [
        operand
        for node in flow.nodes
        for slot, operand in enumerate(node.inputs)
        if (node.proto.op_type, slot) in traits.COUNTS and node.op != "Pow"
    ]
    return value in ancestors(counts, is_shape)


def _uses(flow: Flow, start: Value) -> Iterator[tuple[Node, int, int]]:
    """Each reader of the value's elements, with the constant that was added to them on the way."""
    pending = [(start, 0, False)]
    seen = {start}
    for value, offset, is_scaled in pending:
        for node, slot in readers(value):
            op, added = node.proto.op_type, 0
            if not is_scaled or op in ("Sin", "Cos"):
                yield node, slot, offset
            if op == "Add" and (number := flow.scalar(node.inputs[1 - slot])) is not None:
                added = int(number) if 0 < number < 1 << 31 else 0
            elif (is_scaled and op in traits.MULTIPLIES) or not _passes_on(op, slot):
                continue
            for result in node.outputs:
                if result and result not in seen:
                    seen.add(result)
                    pending.append((result, offset + added, is_scaled or op in traits.MULTIPLIES))


def _passes_on(op: str, slot: int) -> bool:
    if op in traits.PICKS | traits.MULTIPLIES:
        return (op, slot) != ("Where", 0)
    return slot == 0 and op in traits.MOVES_DATA | traits.CASTS and op != "ConstantOfShape"


def _rows(flow: Flow, node: Node, table: int) -> int:
    shape = flow.shape(node.inputs[table]) if table < len(node.inputs) else []
    if node.op.endswith("ND"):
        return min(shape, default=0)
    axis: int = node.attributes.get("axis", 0)
    return shape[axis] if -len(shape) <= axis < len(shape) else 0


def _reads_truth(node: Node, slot: int) -> bool:
    if node.op == "Cast":
        return node.attributes.get("to") == dtypes.BOOL
    return node.op in traits.LOGIC or (node.op, slot) == ("Where", 0)


def _fills_mask(flow: Flow, node: Node, slot: int) -> bool:
    """Whether this is the `1 - m` of `(1 - m) * huge`, or of `Where(1 - m, huge, ...)`."""
    if node.op != "Sub" or flow.scalar(node.inputs[1 - slot]) != 1 or not node.outputs[0]:
        return False
    return any(
        _reads_truth(reader, place)
        or (reader.op == "Mul" and abs(flow.scalar(reader.inputs[1 - place]) or 0) >= _MASK_FACTOR)
        for reader, place, _ in _uses(flow, node.outputs[0])
    )


def _stride(flow: Flow, start: Value) -> int:
    """The largest product of strides along any path from the input."""
    strides = {start: 0}
    for node in flow.nodes:
        reached = [strides[value] for value in node.inputs if value in strides]
        if not reached or node.op in traits.READS_SHAPE:
            continue
        stride = max(reached)
        if node.op in traits.WINDOWED and node.op != "ConvTranspose":
            stride = max(stride, 1) * max(node.attributes.get("strides", ()), default=1)
        strides |= dict.fromkeys(filter(None, node.outputs), stride)
    return max(strides.values())
