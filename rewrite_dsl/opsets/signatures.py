"""Whether a node fits a version of its operator: its attributes, its arity and its types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema

from rewrite_dsl.operators.attributes import decode_attribute
from rewrite_dsl.operators.schemas import onnx_schema
from rewrite_dsl.opsets.node_conversion import NodeConversion, RefusalError, require

_Option = OpSchema.FormalParameterOption


def check_attributes(edit: NodeConversion, schema: OpSchema) -> None:
    """Refuse a malformed node, which the steps could only misread."""
    formals = schema.attributes
    given = {attribute.name: attribute.type for attribute in edit.node.attribute}
    for name, formal in formals.items():
        require(name in given or not formal.required, f"it lacks the attribute {name}")
        if name in given:
            kind = getattr(OpSchema.AttrType, AttributeProto.AttributeType.Name(given[name]), None)
            require(kind == formal.type, f"its attribute {name} has the wrong type")
    require(len(edit.node.input) >= schema.min_input, "it has too few inputs")
    require(edit.node.output, "it has no output")


def fit_to_older(edit: NodeConversion, newer: OpSchema, older: OpSchema) -> None:
    """Drop the defaults and empty slots that `older` lacks, and refuse anything else it lacks."""
    node = edit.node
    for name in [attribute.name for attribute in node.attribute]:
        if name in newer.attributes and name not in older.attributes:
            default = newer.attributes[name].default_value
            value = edit.pop(name)
            is_default = default.type and value == decode_attribute(default)
            require(is_default, f"its attribute {name} does not exist there")
    for kind, names, most in (
        ("input", node.input, older.max_input),
        ("output", node.output, older.max_output),
    ):
        require(not any(names[most:]), f"it has more than the {most} {kind}s that exist there")
        del names[most:]
    for index, formal in enumerate(older.inputs):
        is_needed = formal.option == _Option.Single
        require(edit.input(index) or not is_needed, f"its input {formal.name} is required there")


@cache
def moved_operands(op_type: str, version: int) -> list[tuple[str, int, type]]:
    """The attributes that are inputs from `version` on, each with its place and element type."""
    old, new = onnx_schema(op_type, version - 1), onnx_schema(op_type, version)
    assert old and new
    return [
        (slot.name, index, np.int64 if "tensor(int64)" in slot.types else np.float32)
        for index, slot in enumerate(new.inputs)
        if slot.name in old.attributes
    ]


@cache
def types_may_be_lost(op_type: str, source: int, target: int) -> bool:
    """Whether some types that suit the operator at `source` do not suit it at `target`."""
    old, new = onnx_schema(op_type, source), onnx_schema(op_type, target)
    if old is None or new is None or (op_type == "Resize" and source < 11):  # Its inputs move.
        return False
    pairs = [
        *zip(old.inputs, new.inputs, strict=False),
        *zip(old.outputs, new.outputs, strict=False),
    ]
    if op_type == "Dropout":  # Its step deals with the mask.
        pairs = pairs[:1]
    merged = {(a.type_str, b.type_str) for a, b in pairs if len(a.types) > 1 and len(b.types) > 1}
    return any(a.types - b.types for a, b in pairs) or len(merged) > len({b for _, b in merged})


def outputs_that_keep_types(node: NodeProto) -> list[str]:
    """Dropout's step gives its mask another type."""
    return node.output[: 1 if node.op_type == "Dropout" else None]


def check_types(edit: NodeConversion, source: int, target: int) -> None:
    node = edit.node
    old, new = onnx_schema(node.op_type, source), onnx_schema(node.op_type, target)
    if old is None or new is None or not types_may_be_lost(node.op_type, source, target):
        return
    slots = [
        *_slots(node.input, old.inputs, new.inputs),
        *_slots(outputs_that_keep_types(node), old.outputs, new.outputs),
    ]
    bound: dict[str, str] = {}
    for name, _, formal in slots:
        if actual := edit.scope.type_name(name):
            require(actual in formal.types, f"{name!r} is a {actual}, which it does not take there")
            if formal.is_homogeneous:
                other = bound.setdefault(formal.type_str, actual)
                require(other == actual, f"it cannot mix {other} and {actual} there")
    if target > source:
        return  # The few types that were ever withdrawn are integers where only floats make sense.
    for name, was, formal in slots:
        if formal.type_str not in bound and not edit.scope.type_name(name):
            # A value can hardly have a type that nothing else in the model has.
            lost = (was.types - formal.types) & edit.scope.view.types_in_use
            if lost:
                raise RefusalError(f"{name!r} may be a {min(lost)}, which it does not take there")


def _slots(
    names: Sequence[str],
    old: Sequence[OpSchema.FormalParameter],
    new: Sequence[OpSchema.FormalParameter],
) -> Iterator[tuple[str, OpSchema.FormalParameter, OpSchema.FormalParameter]]:
    """Each value that has a place in both schemas, with those places."""
    for index, name in enumerate(names):
        was, formal = (
            formals[min(index, len(formals) - 1)]
            if formals and (index < len(formals) or formals[-1].option == _Option.Variadic)
            else None
            for formals in (old, new)
        )
        if name and was and formal:
            yield name, was, formal
