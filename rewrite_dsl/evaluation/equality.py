"""Whether what a node holds is what a pattern, or an earlier use of a name, asks for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from rewrite_dsl.analysis import dims, operands
from rewrite_dsl.evaluation.numbers import Rounded, as_axes, is_close, typed_number
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.schemas import Schema

_MOST_LISTED = 4096  # elements of a constant that is compared with a list
_PEEKED_BYTES = 64


@dataclass(slots=True)
class Operand:
    """The place in a node where something was found."""

    node: Node
    schema: Schema
    name: str

    @property
    def axis_rank(self) -> int | None:
        return operands.axis_rank(self.node, self.schema, self.name)

    def raises_rank(self, value: Value) -> bool:
        """Whether a one-element constant here may give a higher rank than a rank-0 one would."""
        rank, node = len(value.shape or ()), self.node
        if rank == 0:
            return False
        if node.op in traits.BROADCASTS:
            return all(v is value or not v or len(v.shape or ()) < rank for v in node.inputs)
        return rank > 1 or node.op.startswith("Gather") or value is node.inputs[0]


def same_constant(graph: Graph, left: Value, right: Value) -> bool:
    if not (left.is_constant and right.is_constant):
        return False
    if left.dtype != right.dtype or left.shape != right.shape:
        return False
    if left.array is None and right.array is None and left.tensor and right.tensor:
        heads = {graph.stored.peek(tensor, _PEEKED_BYTES) for tensor in (left.tensor, right.tensor)}
        if len(heads) > 1:
            return False
    first, second = graph.read(left), graph.read(right)
    if left.dtype == dtypes.STRING:
        return bool(np.array_equal(first, second))
    # By their bits, since -0.0 is not 0.0 to a division and a NaN is itself.
    return bool(np.array_equal(np.ravel(first).view(np.uint8), np.ravel(second).view(np.uint8)))


def as_attribute(graph: Graph, found: Any, place: Operand | None) -> Any:
    """An attribute or a constant input as numbers and lists; None if it is neither."""
    if isinstance(found, TensorProto):
        return graph.stored.read(found)
    if isinstance(found, Value):
        size = dims.product(found.shape or ())
        if not found.is_constant or not dims.at_most(size, _MOST_LISTED):
            return None
        found = with_types(graph.read(found).tolist(), found.dtype)
    else:
        found = with_types(found, dtypes.FLOAT32)
    return as_axes(found, place.axis_rank) if place else found


def with_types(item: Any, dtype: int) -> Any:
    if isinstance(item, list):
        return [with_types(part, dtype) for part in item]
    is_stored = isinstance(item, float) and dtype in dtypes.FLOATING
    return typed_number(item, dtype) if is_stored else item


def same_operand(
    found: Any, wanted: Any, place: Operand | None, slack: float | None = None
) -> bool:
    """`found` comes from `as_attribute`. Axes compare by the axis that they mean.

    A number may be off by a rounding, or by `slack`. With a `slack` of 0 it may not be off at all.
    """
    rank = place.axis_rank if place else None
    if isinstance(found, np.ndarray):
        dtype = dtypes.from_numpy(found.dtype)
        is_number = isinstance(wanted, (int, float)) and found.size == 1
        found = with_types(found.item() if is_number else found.tolist(), dtype)
    if isinstance(wanted, np.ndarray):
        wanted = wanted.tolist()
    if rank is not None:
        found, wanted = _from_front(found, rank), _from_front(wanted, rank)
    is_set = place and place.name == "axes" and place.node.op in traits.UNORDERED_AXES
    if is_set and all(isinstance(side, list) and dims.is_static(side) for side in (found, wanted)):
        found, wanted = sorted(found), sorted(wanted)
    return _same(found, wanted, slack)


def _from_front(axes: Any, rank: int) -> Any:
    if isinstance(axes, list):
        return [_from_front(axis, rank) for axis in axes]
    return axes + rank if isinstance(axes, int) and axes < 0 else axes


def _same(found: Any, wanted: Any, slack: float | None) -> bool:
    if isinstance(found, list) and isinstance(wanted, list):
        pairs = zip(found, wanted, strict=False)
        return len(found) == len(wanted) and all(_same(*pair, slack) for pair in pairs)
    if not (isinstance(found, (int, float)) and isinstance(wanted, (int, float))):
        return bool(found == wanted)
    if slack and abs(found - wanted) <= slack:
        return True
    dtype = found.dtype if isinstance(found, Rounded) else 0
    return is_close(found, wanted, dtype, roundings=0 if slack == 0 else 1)
