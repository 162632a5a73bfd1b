"""A node's inputs and attributes by name, the same in every opset, with their defaults."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import schemas, traits
from rewrite_dsl.operators.schemas import Schema


class UnknownError(Exception):
    """Something cannot be known without running the model. Its text says what."""


# Defaults that the specification gives only in words.
_FIXED_DEFAULTS: dict[tuple[str, str], Any] = {
    ("DFT", "axis"): -2,
    ("Dropout", "ratio"): 0.5,
    ("Dropout", "training_mode"): 0,
    ("Pad", "constant_value"): 0,
    ("Trilu", "k"): 0,
    ("com.microsoft.MultiHeadAttention", "mask_filter_value"): -10000.0,
    ("com.microsoft.Attention", "mask_filter_value"): -10000.0,
    ("com.microsoft.RotaryEmbedding", "interleaved"): 0,
}


@cache
def implied_names(schema: Schema) -> tuple[str, ...]:
    """Attributes that this old version lacks, though it does not do what their defaults say."""
    return tuple(
        name for op, name in _BEFORE_ATTRIBUTE if op == schema.op and name not in schema.attributes
    )


def is_empty_if_absent(op: str, name: str) -> bool:
    """Resize 11 needs these inputs, and takes an empty tensor for one that is left out."""
    return op == "Resize" and name in ("roi", "scales")


def matters(node: Node, name: str) -> bool:
    return name != "nearest_mode" or node.attributes.get("mode", "nearest") == "nearest"


def few_numbers(value: Value | None) -> NDArray[Any] | None:
    """The contents of a constant that is too small to have been left in its file."""
    if value is None or not value.is_constant or value.array is not None:
        return value.array if value and value.is_constant else None
    is_loaded = value.tensor and value.tensor.data_location != TensorProto.EXTERNAL
    return numpy_helper.to_array(value.tensor) if value.tensor and is_loaded else None


def _old_rounding(node: Node) -> str | None:
    """Resize 10 leaves it open. onnxruntime rounds down on an axis that grows, and else up."""
    if not matters(node, "nearest_mode"):
        return None
    factors = few_numbers(node.inputs[1] if len(node.inputs) > 1 else None)
    if factors is None or factors.min(initial=1) < 1 < factors.max(initial=1):
        raise UnknownError("how this Resize rounds depends on its scales")
    return "floor" if factors.min(initial=1) >= 1 else "ceil"


# What old versions did before an attribute let one choose.
_BEFORE_ATTRIBUTE: dict[tuple[str, str], Callable[[Node], Any]] = {
    ("Resize", "coordinate_transformation_mode"): lambda _: "asymmetric",
    ("Resize", "nearest_mode"): _old_rounding,
    ("RoiAlign", "coordinate_transformation_mode"): lambda _: "output_half_pixel",
}


def given(node: Node, schema: Schema, name: str) -> Any:
    """An input's Value or an attribute's value, or None if the node leaves it out."""
    position = schema.positions.get(name)
    if position is not None:
        return node.inputs[position] if position < len(node.inputs) else None
    value = node.attributes.get(schema.stored_names.get(name, name))
    return schemas.newest_word(schema.op, schema.since, value) if type(value) is str else value


def effective(node: Node, schema: Schema, name: str) -> Any:
    """As `given`, with the default filled in. None if there is neither."""
    value = given(node, schema, name)
    if value is not None:
        return value
    attribute = schema.attributes.get(name)
    if attribute and attribute.default is not None and node.op != "Clip":
        return attribute.default
    implied = None if attribute else _BEFORE_ATTRIBUTE.get((node.op, name))
    return (implied and implied(node)) or default(node, schema, name)


def default(node: Node, schema: Schema, name: str) -> Any:
    """What leaving an operand out means in a rule, which is what it means in the newest opset."""
    if compute := _computed_default(node.op, name):
        return compute(node, schema)
    if name in schema.attributes and not schemas.versions(node.op):  # a rule file declares it
        return schema.attributes[name].default
    return fixed_default(node.op, name)


def depends_on_node(op: str, name: str) -> bool:
    """Whether leaving this operand out can mean anything but its `fixed_default`."""
    return (op, name) in _BEFORE_ATTRIBUTE or _computed_default(op, name) is not None


@cache
def fixed_default(op: str, name: str) -> Any:
    # The bounds of an old Clip default to float32's, where a new one has none.
    for schema in () if op == "Clip" else reversed(schemas.versions(op)):
        if name in schema.attributes and (op, name) not in _FIXED_DEFAULTS:
            return schema.attributes[name].default
    return _FIXED_DEFAULTS.get((op, name))


def changed_default(schema: Schema, name: str) -> Any:
    """What a rule means by leaving an attribute out, if this version has another default."""
    meant = fixed_default(schema.op, name)
    return None if schema.attributes[name].default in (None, meant) else meant


def rank_of(value: Value | None) -> int:
    return len(shape_of(value))


def shape_of(value: Value | None) -> dims.Shape:
    if value is None or value.shape is None:
        raise UnknownError(f"the rank of `{value.name if value else '?'}` is not known")
    return value.shape


def axis_rank(node: Node, schema: Schema, name: str) -> int | None:
    """The rank that this operand counts axes of; None if it is no axis or that is unknown."""
    if name not in ("axis", "axes") or not node.inputs:
        return None
    data = node.inputs[0]
    if data is None or data.shape is None:
        ranks = [len(v.shape) for v in node.inputs if v and v.shape is not None]
        return ranks[0] if ranks and node.op == "Concat" else None
    if node.op == "Unsqueeze":
        axes = given(node, schema, "axes")
        count = _length(axes) if axes is not None else None
        return None if count is None else len(data.shape) + count
    return len(data.shape) + (node.op == "OneHot")


def _length(operand: Any) -> int | None:
    if isinstance(operand, Value):
        size = None if operand.shape is None else dims.product(operand.shape)
        return size if isinstance(size, int) else None
    return len(operand) if isinstance(operand, list) else None


Default = Callable[[Node, Schema], Any]


@cache
def _computed_default(op: str, name: str) -> Default | None:
    if op in traits.WINDOWED:
        return _WINDOW_DEFAULTS.get(name)
    if op in traits.REDUCTIONS and name == "axes":
        return _reduced_axes
    return _COMPUTED_DEFAULTS.get((op, name))


def weight_of(node: Node) -> Value | None:
    """The weight of a convolution. A quantized one has the input's scale and zero point first."""
    position = 3 if "QLinear" in node.op else 1
    return node.inputs[position] if position < len(node.inputs) else None


def _spatial_rank(node: Node) -> int:
    kernel = node.attributes.get("kernel_shape")
    if isinstance(kernel, list):
        return len(kernel)
    known = [v for v in (node.inputs[0], weight_of(node)) if v and v.shape is not None]
    return rank_of(known[0] if known else node.inputs[0]) - 2


def _window_pads(node: Node, _schema: Schema) -> list[int] | None:
    # Explicit pads are not allowed beside these.
    automatic = node.attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "")
    return None if automatic or "output_shape" in node.attributes else [0] * 2 * _spatial_rank(node)


def _kernel_shape(node: Node, _schema: Schema) -> list[dims.Dim] | None:
    kernel = list(shape_of(weight)[2:]) if (weight := weight_of(node)) else None
    if kernel and not dims.is_static(kernel):
        raise UnknownError("the kernel's size is not known")
    return kernel


def _reduced_axes(node: Node, _schema: Schema) -> list[int]:
    return [] if node.attributes.get("noop_with_empty_axes") else _all_axes(node, _schema)


def _all_axes(node: Node, _schema: Schema) -> list[int]:
    return list(range(rank_of(node.inputs[0])))


def _squeezed_axes(node: Node, _schema: Schema) -> list[int]:
    shape = shape_of(node.inputs[0])
    if not all(size == 1 or dims.differ(size, 1) for size in shape):
        raise UnknownError("which axes have size 1 is not known")
    return [axis for axis, size in enumerate(shape) if size == 1]


def _slice_count(node: Node, schema: Schema) -> int:
    count = _length(given(node, schema, "starts"))
    if count is None:
        raise UnknownError("the number of sliced axes is not known")
    return count


def _even_split(node: Node, schema: Schema) -> list[dims.Dim]:
    axis = effective(node, schema, "axis")
    shape, parts = shape_of(node.inputs[0]), len(node.outputs)
    if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        raise UnknownError("the split axis is not known")
    size = shape[axis]
    part = -(-size // parts) if isinstance(size, int) else dims.exact_quotient(size, parts)
    if part is None or not dims.at_most(part * (parts - 1), size):
        raise UnknownError("the sizes of the split are not known")
    return [part] * (parts - 1) + [size - part * (parts - 1)]


_WINDOW_DEFAULTS: dict[str, Default] = {
    "dilations": lambda node, _: [1] * _spatial_rank(node),
    "strides": lambda node, _: [1] * _spatial_rank(node),
    "output_padding": lambda node, _: [0] * _spatial_rank(node),
    "pads": _window_pads,
    "kernel_shape": _kernel_shape,
}
_COMPUTED_DEFAULTS: dict[tuple[str, str], Default] = {
    ("Pad", "axes"): _all_axes,
    ("Resize", "axes"): _all_axes,
    ("Slice", "axes"): lambda node, schema: list(range(_slice_count(node, schema))),
    ("Slice", "steps"): lambda node, schema: [1] * _slice_count(node, schema),
    ("Split", "split"): _even_split,
    ("Squeeze", "axes"): _squeezed_axes,
    ("Transpose", "perm"): lambda node, schema: _all_axes(node, schema)[::-1],
}
