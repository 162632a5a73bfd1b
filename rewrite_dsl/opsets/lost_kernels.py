"""Keeping a node that the runtime runs at the old opset runnable at the new one."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from onnx import FunctionProto, NodeProto, TensorProto, helper

from rewrite_dsl.graph.bodies import subgraphs
from rewrite_dsl.operators import definitions, dtypes
from rewrite_dsl.operators.kernels import Support, support
from rewrite_dsl.operators.schemas import onnx_schema
from rewrite_dsl.opsets.node_conversion import NodeConversion, RefusalError, require
from rewrite_dsl.opsets.signatures import outputs_that_keep_types


class _Loss(NamedTuple):
    """A way of calling a node that runs at the old opset and not at the new."""

    was: Support
    culprit: int  # an element type, or 0 if none would run
    types: tuple[tuple[int, ...], tuple[int, ...]]  # of the inputs and of the outputs


@cache
def may_be_lost(op_type: str, source: int, target: int) -> bool:
    """Whether it is worth inferring the types of a node of this operator."""
    old, new = onnx_schema(op_type, source), onnx_schema(op_type, target)
    if old is None or new is None or new.deprecated:
        return False
    is_defined = old.has_function or old.has_context_dependent_function  # type: ignore[attr-defined]
    if old.since_version == new.since_version and not is_defined:  # the same kernels serve it
        return False
    slots = [*old.inputs, *old.outputs]
    for index, slot in enumerate(slots):
        for element in (0, *(dtypes.BY_SCHEMA_NAME.get(name[7:-1], 0) for name in slot.types)):
            types = tuple(element if other == index else 0 for other in range(len(slots)))
            sides = types[: len(old.inputs)], types[len(old.inputs) :]
            was, now = (support(op_type, opset, *sides) for opset in (source, target))
            if was is not Support.NONE and now is Support.NONE:
                return True
    return False


def check(edit: NodeConversion, source: int) -> None:
    """Refuse a node that would no longer run."""
    for _, element, types in _losses(edit, source):
        op_type, target = edit.node.op_type, edit.into.opset
        step = 1 if source < target else -1
        first_lost = next(
            opset
            for opset in range(source, target + step, step)
            if support(op_type, opset, *types) is Support.NONE
        )
        on = f" on {TensorProto.DataType.Name(element).lower()}" if element else ""
        reach = f"up to opset {first_lost - 1}" if step > 0 else f"from opset {first_lost + 1}"
        raise RefusalError(f"onnxruntime runs it{on} only {reach}")


def write_out(edit: NodeConversion, source: int) -> None:
    """Replace a node that would no longer run by its definition, if that is what ran before."""
    if any(loss.was is Support.DEFINITION for loss in _losses(edit, source)):
        elements = [edit.element_type(index) for index in range(len(edit.node.input))]
        types = [helper.make_tensor_type_proto(element, None) for element in elements]
        found = definitions.definition(edit.node, source, types if all(elements) else None)
        if found and not any(map(subgraphs, found[0].node)):
            _require_values(edit, found[0])
            _replace(edit, definitions.instantiate(found[0], edit.node, elements))


def _losses(edit: NodeConversion, source: int) -> list[_Loss]:
    node, target = edit.node, edit.into.opset
    if not may_be_lost(node.op_type, source, target):
        return []
    losses = []
    for types in _typings(edit):
        sides = types[: len(node.input)], types[len(node.input) :]
        was = support(node.op_type, source, *sides)
        if was is not Support.NONE and support(node.op_type, target, *sides) is Support.NONE:
            to_blame = (
                types[count - 1]
                for count in range(1, len(node.input) + 1)
                if support(node.op_type, target, types[:count], ()) is Support.NONE
            )
            runs_at_all = support(node.op_type, target, (), ()) is not Support.NONE
            losses.append(_Loss(was, next(to_blame, types[-1]) if runs_at_all else 0, sides))
    return losses


def _typings(edit: NodeConversion) -> Iterator[tuple[int, ...]]:
    """The types of the inputs and outputs. For an unknown first one, each that it may be."""
    node = edit.node
    for types in sorted(edit.scope.element_types([*node.input, *outputs_that_keep_types(node)])):
        yield types
        if edit.input(0) and not types[0]:
            yield from ((t, *types[1:]) for t in sorted(edit.scope.possible_types(edit.input(0))))


def _replace(edit: NodeConversion, body: FunctionProto) -> None:
    node = edit.node
    names = {"": "", **dict(zip(body.input, node.input, strict=False))}
    names |= (pair for pair in zip(body.output, node.output, strict=False) if pair[1])
    for part in body.node:
        names |= {name: edit.fresh(name) for name in part.output if name not in names}
        new = NodeProto(
            op_type=part.op_type, attribute=part.attribute, metadata_props=node.metadata_props
        )
        new.input.extend(names[name] for name in part.input)
        new.output.extend(names[name] for name in part.output)
        edit.before.append(edit.named(new))
    edit.is_replaced = True


def _require_values(edit: NodeConversion, definition: FunctionProto) -> None:
    """Where a call leaves an attribute out, a Constant has no default to fall back on."""
    used = {attribute.ref_attr_name for part in definition.node for attribute in part.attribute}
    for attribute in edit.node.attribute:
        if attribute.name in used and attribute.ref_attr_name:
            is_given = edit.scope.is_always_given(attribute.ref_attr_name)
            require(is_given, f"its attribute {attribute.name} is a parameter of the function")
