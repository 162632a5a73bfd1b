"""What each input is for, found by following it through the graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto

from rewrite_dsl.comparison.flow import Flow, integer_attribute
from rewrite_dsl.comparison.subject import Subject
from rewrite_dsl.operators import dtypes, traits

# Operators whose result holds elements of any input, or of their first.
_MOVES_ANY = frozenset({"Concat", "Max", "Min", "Where"})
_MOVES_FIRST = traits.MOVES_DATA - _MOVES_ANY - {"ConstantOfShape"} | {"Cast", "CastLike"}
_PRODUCTS = frozenset({"Einsum", "MatMul", "Mul"})
_LOGIC = frozenset({"And", "Not", "Or"})
# (operator, input that indexes) -> input that is indexed along its first axis, or `axis`.
_TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherND", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ScatterElements", 1): 0,
    ("ScatterND", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
}
_COUNTS = frozenset(
    {("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("OneHot", 1), ("Pad", 1), ("Pow", 1)}
    | {("Range", 1), ("Reshape", 1), ("Slice", 2), ("Tile", 1), ("TopK", 1)}
    | {("Resize", 3), ("DFT", 1), ("STFT", 3), ("HannWindow", 0), ("HammingWindow", 0)}
)
# Zero here can kill onnxruntime's process.
_DIVISORS = frozenset({("Div", 1), ("Mod", 1), ("STFT", 1), ("SplitToSequence", 1), ("Range", 2)})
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
        if (node.op_type, slot) in _TABLES:
            # A table of unknown height has at least one row, and nearly always two.
            limits.append(max(1, (_rows(flow, node, slot) or 2 + offset) - offset))
        elif node.op_type in ("Sin", "Cos") and is_whole:
            limits.append(_MOST_POSITIONS)
        role.is_count |= (node.op_type, slot) in _COUNTS and is_whole
        role.is_divisor |= (node.op_type, slot) in _DIVISORS and is_whole
        role.is_mask |= _fills_mask(subject, node, slot) or (is_whole and _reads_truth(node, slot))
    if limits and is_whole:
        role.limit, role.is_mask = min(limits), False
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
            elif (is_scaled and op in _PRODUCTS) or not _passes_on(op, slot):
                continue
            for result in node.output:
                if result not in seen:
                    seen.add(result)
                    pending.append((result, offset + added, is_scaled or op in _PRODUCTS))


def _passes_on(op: str, slot: int) -> bool:
    if op in _MOVES_FIRST:
        return slot == 0
    return op in _MOVES_ANY | _PRODUCTS and (op, slot) != ("Where", 0)


def _rows(flow: Flow, node: NodeProto, slot: int) -> int:
    table = _TABLES[node.op_type, slot]
    shape = flow.shape(node.input[table]) if table < len(node.input) else []
    if node.op_type.endswith("ND"):
        return min(shape, default=0)
    axis = integer_attribute(node, "axis", 0)
    return shape[axis] if -len(shape) <= axis < len(shape) else 0


def _reads_truth(node: NodeProto, slot: int) -> bool:
    if node.op_type == "Cast":
        return integer_attribute(node, "to", 0) == TensorProto.BOOL
    return node.op_type in _LOGIC or (node.op_type, slot) == ("Where", 0)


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
        if node.op_type.endswith(("Conv", "ConvInteger", "Pool")):
            steps = [step for a in node.attribute if a.name == "strides" for step in a.ints]
            stride = math.prod((max(stride, 1), max(steps, default=1)))
        strides |= dict.fromkeys(node.output, stride)
    return max(strides.values())
