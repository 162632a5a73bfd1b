"""What onnxruntime runs, and so what may be written, for the element types at hand."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Protocol

from rewrite_dsl.operators import dtypes
from rewrite_dsl.operators.schemas import Schema, onnx_schema, runtime_table, schema_at

NEWEST_RUNNABLE_OPSET = 28
MIXED_RUNS = ("com.microsoft.QLinearConcat",)  # their variadic inputs differ in type


class Support(enum.Enum):
    NONE = enum.auto()
    KERNEL = enum.auto()
    DEFINITION = enum.auto()  # It runs the nodes by which ONNX defines the operator.


class _Typed(Protocol):
    dtype: int


class TypedNode(Protocol):
    """What this layer needs of a graph's node."""

    op: str

    @property
    def inputs(self) -> Sequence[_Typed | None]: ...

    @property
    def outputs(self) -> Sequence[_Typed | None]: ...


def types_of(node: TypedNode, schema: Schema) -> tuple[dict[str, int], str]:
    """The element type of each type parameter, and two that clash, if any do."""
    types: dict[str, int] = {}
    for values, slot_at in ((node.inputs, schema.input_slot), (node.outputs, schema.output_slot)):
        for index, value in enumerate(values):
            slot = slot_at(index)
            if slot and slot.variadic and node.op in MIXED_RUNS:
                continue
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


def runs(node: TypedNode, opset: int) -> bool:
    """False only if onnxruntime is known not to run the node, or ONNX lacks its standard name."""
    schema = schema_at(node.op, opset)
    if schema is None:
        return "." in node.op or onnx_schema(node.op, opset) is not None
    if "." in node.op or schema.is_vendor:
        return has_kernel(schema, types_of(node, schema)[0])
    inputs, outputs = ([v.dtype if v else 0 for v in side] for side in (node.inputs, node.outputs))
    return support(node.op, opset, inputs, outputs) is not Support.NONE


def support(op: str, opset: int, inputs: Sequence[int], outputs: Sequence[int]) -> Support:
    """How onnxruntime runs a standard operator on these element types, where 0 is any."""
    return _support(op, min(opset, NEWEST_RUNNABLE_OPSET), tuple(inputs), tuple(outputs))


@cache
def _support(op: str, opset: int, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Support:
    schema: Any = onnx_schema(op, opset)
    if schema is None:
        return Support.NONE
    reads, gives = _type_names(schema)
    slots = [*zip(reads, inputs, strict=False), *zip(gives, outputs, strict=False)]
    types = tuple(slot for slot in slots if slot[1])
    if op == "Constant" or _is_served(op, schema.since_version, types, widens=False):
        return Support.KERNEL
    # It tries a definition before it casts float16, and does not always recover if that fails.
    is_defined = schema.has_function or schema.has_context_dependent_function
    if is_defined and not _expands(op, opset, inputs[0] if inputs else 0):
        return Support.NONE
    if _is_served(op, schema.since_version, types, widens=True):
        return Support.KERNEL
    return Support.DEFINITION if is_defined else Support.NONE


@cache
def _type_names(schema: Any) -> list[list[str]]:
    return [[slot.type_str for slot in side] for side in (schema.inputs, schema.outputs)]


def _expands(op: str, opset: int, first: int) -> bool:
    """Whether it loads without a kernel for the type of its first input, which may be 0."""
    if op == "SequenceMap":  # It is a Loop, whatever the types.
        return True
    return any(
        opset in opsets and first in (0, dtypes.BY_SCHEMA_NAME.get(name))
        for name, opsets in runtime_table()["expansions"].get(op, {}).items()
    )


def expands_at(schema: Schema, opset: int) -> bool:
    """False if the runtime lacks a kernel and will not use the operator's definition either."""
    if not schema.has_function or schema.op in runtime_table()["kernels"]:
        return True
    return _expands(schema.op, min(opset, NEWEST_RUNNABLE_OPSET), dtypes.FLOAT32)


def has_kernel(schema: Schema, types: Mapping[str, int]) -> bool:
    """Whether onnxruntime runs `schema` on the CPU, given a type for its type parameters.

    It is for choosing what to write. So, unlike `support`, it does not count on a definition for
    the types that an operator's kernels lack.
    """
    if schema.op == "Constant":
        return True
    standard = "." not in schema.op
    if schema.op in runtime_table()["kernels"]:
        return _is_served(schema.op, schema.since, tuple(types.items()), widens=standard)
    # The runtime expands the operator's definition, whose parts all run in these types.
    fits = schema.op == "CastLike" or set(types.values()) <= {dtypes.FLOAT32, dtypes.FLOAT16}
    return standard and schema.has_function and fits


@cache
def _is_served(op: str, since: int, types: tuple[tuple[str, int], ...], *, widens: bool) -> bool:
    return any(
        first <= since <= last
        and all(_serves(allowed[name], t, widens=widens) for name, t in types if name in allowed)
        for first, last, allowed in runtime_table()["kernels"].get(op, ())
    )


@cache
def _serves(kernel_types: str, dtype: int, *, widens: bool) -> bool:
    served = {dtypes.BY_SCHEMA_NAME.get(name) for name in kernel_types.split()}
    # The runtime casts around a float32 kernel where float16 has none.
    return dtype in served or (widens and dtype == dtypes.FLOAT16 and dtypes.FLOAT32 in served)
