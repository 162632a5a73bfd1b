"""Which operators may be written, for a target and for the element types at hand."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx

from rewrite_dsl.analysis import dtypes
from rewrite_dsl.analysis.schemas import Schema, runtime_table, schema_at
from rewrite_dsl.graph.core import Node

TARGETS = ("onnx", "ort")
NEWEST_RUNNABLE_OPSET = 28


def types_of(node: Node, schema: Schema) -> tuple[dict[str, int], str]:
    """The element type of each type parameter, and two that clash, if any do."""
    types: dict[str, int] = {}
    for values, slot_at in ((node.inputs, schema.input_slot), (node.outputs, schema.output_slot)):
        for index, value in enumerate(values):
            slot = slot_at(index)
            if (
                value
                and slot
                and value.dtype
                and types.setdefault(slot.type, value.dtype) != value.dtype
            ):
                return (
                    types,
                    f"{dtypes.name_of(types[slot.type])} and {dtypes.name_of(value.dtype)}",
                )
    return types, ""


def runs(node: Node, opset: int) -> bool:
    """False only if onnxruntime is known to have no CPU kernel for the node."""
    schema = schema_at(node.op, opset)
    if schema is None:
        return True
    return has_kernel(schema, types_of(node, schema)[0]) and expands_at(schema, opset)


@cache
def expands_at(schema: Schema, opset: int) -> bool:
    """False if the runtime lacks a kernel and will not use the operator's definition either.

    It takes a definition only while none of the operators in it has had a newer version.
    """
    if not schema.has_function or schema.op in runtime_table()["kernels"]:
        return True
    defined: Any = onnx.defs.get_schema(schema.op, opset, "")
    written = max((v for v in defined.function_opset_versions if v <= opset), default=None)
    if written is None:
        return True
    body = onnx.FunctionProto.FromString(defined.get_function_with_opset_version(written))
    return all(schema_at(n.op_type, opset) is schema_at(n.op_type, written) for n in body.node)


def has_kernel(schema: Schema, types: Mapping[str, int]) -> bool:
    """Whether onnxruntime runs `schema` on the CPU, given a type for its type parameters."""
    return _has_kernel(schema, tuple(types.items()))


@cache
def _has_kernel(schema: Schema, types: tuple[tuple[str, int], ...]) -> bool:
    if schema.op == "Constant":
        return True
    kernels = runtime_table()["kernels"].get(schema.op, ())
    standard = "." not in schema.op
    if not kernels:
        # The runtime expands the operator's definition, whose parts all run in these types.
        expands = {dtypes.FLOAT32, dtypes.FLOAT16}
        fits = schema.op == "CastLike" or all(dtype in expands for _, dtype in types)
        return standard and schema.has_function and fits
    for first, last, allowed in kernels:
        if first <= schema.since <= last and all(
            _serves(allowed[name], dtype, widens=standard)
            for name, dtype in types
            if name in allowed
        ):
            return True
    return False


def _serves(kernel_types: str, dtype: int, *, widens: bool) -> bool:
    served = {dtypes.BY_SCHEMA_NAME.get(name) for name in kernel_types.split()}
    # The runtime casts around a float32 kernel where float16 has none.
    return dtype in served or (widens and dtype == dtypes.FLOAT16 and dtypes.FLOAT32 in served)
