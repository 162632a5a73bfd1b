"""Constants and attributes as rule text that reads back as exactly the same value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewrite_dsl.evaluation.numbers import rounded_to
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, traits
from rewrite_dsl.operators.schemas import Schema

_LONGEST_LIST = 12  # a longer constant is data, and becomes a parameter


def literal(item: Any, dtype: int = dtypes.FLOAT32) -> str | None:
    """None for what the language cannot spell. `dtype` says how many digits a float needs."""
    if isinstance(item, list):
        parts = [literal(part, dtype) for part in item]
        return None if None in parts else f"[{', '.join(map(str, parts))}]"
    if isinstance(item, str):
        quote = next((mark for mark in "\"'" if mark not in item), None)
        return f"{quote}{item}{quote}" if quote and item.isprintable() else None
    if isinstance(item, int):
        return str(item).lower()
    if not isinstance(item, float) or math.isnan(item) or (not item and math.copysign(1, item) < 0):
        return None
    shortened = (float(f"{item:.{digits}g}") for digits in range(1, 18))
    return repr(next((short for short in shortened if rounded_to(short, dtype) == item), item))


def input_literal(graph: Graph, node: Node, schema: Schema, index: int) -> str | None:
    """A small constant input, if its text alone would give it the same type and effect."""
    value = node.inputs[index]
    if value is None or not value.is_constant or value.dtype not in dtypes.NUMERIC:
        return None
    shape = value.shape or ()
    if math.prod(shape) > _LONGEST_LIST or not _is_typed_by_its_place(node, schema, index, value):
        return None
    array: NDArray[Any] = graph.read(value)
    if value.dtype in dtypes.FLOATING:
        array = array.astype(np.float64)
    others = [other for other in node.inputs if other and other is not value]
    is_absorbed = node.op in traits.BROADCASTS and any(
        len(v.shape or ()) >= len(shape) for v in others
    )
    if not shape or (array.size == 1 and is_absorbed):
        return literal(array.item(), value.dtype)
    is_weight = value.dtype in dtypes.FLOATING and node.op != "Resize"
    is_list = len(shape) == 1 and not is_weight and node.op not in traits.BROADCASTS
    return literal(array.tolist(), value.dtype) if is_list else None


def _is_typed_by_its_place(node: Node, schema: Schema, index: int, value: Value) -> bool:
    slot = schema.input_slot(index)
    if slot is None:
        return False
    for position, other in enumerate(node.inputs):
        twin = schema.input_slot(position)
        if other and not other.is_constant and twin and twin.type == slot.type:
            return True
    if len(schema.types[slot.type]) == 1 or (node.op == "Pow" and index == 1):
        return True
    # Indices, which mean the same in any integer type.
    return schema.types[slot.type] <= {dtypes.INT32, dtypes.INT64} and value.dtype == dtypes.INT64
