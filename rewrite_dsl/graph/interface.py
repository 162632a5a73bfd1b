"""A model's inputs and outputs: their declared shapes, and how two models' differ."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from onnx import ModelProto, TypeProto, ValueInfoProto

from rewrite_dsl.graph.ir_versions import CONSTANT_INITIALIZERS
from rewrite_dsl.operators import dtypes

Dimension = int | str

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.floordiv,
}


def tensor_of(kind: TypeProto) -> TypeProto.Tensor:
    """The tensor type itself, or that of the elements of a sequence or optional."""
    if kind.HasField("sequence_type"):
        return tensor_of(kind.sequence_type.elem_type)
    if kind.HasField("optional_type"):
        return tensor_of(kind.optional_type.elem_type)
    return kind.tensor_type


def is_sequence(kind: TypeProto) -> bool:
    return any(t.HasField("sequence_type") for t in (kind, kind.optional_type.elem_type))


def dimensions(value: ValueInfoProto) -> list[Dimension] | None:
    """Sizes and names, an unnamed one being `input[axis]`. None if even the rank is unknown."""
    tensor = tensor_of(value.type)
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or f"{value.name}[{axis}]"
        for axis, dim in enumerate(tensor.shape.dim)
    ]


def size_of(dimension: Dimension, sizes: Mapping[str, int]) -> int | None:
    """The size of a dimension. Exporters also write arithmetic, such as `past + sequence`."""
    if isinstance(dimension, int):
        return dimension
    return sizes[dimension] if dimension in sizes else _evaluate(_parse(dimension), sizes)


@cache
def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text[:200].strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _evaluate(node: ast.expr | None, sizes: Mapping[str, int]) -> int | None:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return sizes.get(name)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = _evaluate(node.left, sizes), _evaluate(node.right, sizes)
            if left is None or right is None:
                return None
            try:
                return _ARITHMETIC[type(node.op)](left, right)
            except ZeroDivisionError:
                return None
    return None


def defaults(model: ModelProto) -> set[str]:
    graph = model.graph
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def feedable(model: ModelProto) -> dict[str, ValueInfoProto]:
    """The inputs that a caller can give. Before IR version 4 every weight was listed as one."""
    fixed = defaults(model) if model.ir_version < CONSTANT_INITIALIZERS else set()
    return {value.name: value for value in model.graph.input if value.name not in fixed}


def type_name(kind: TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"sequence of {type_name(kind.sequence_type.elem_type)}"
    if kind.HasField("optional_type"):
        return f"optional {type_name(kind.optional_type.elem_type)}"
    if kind.HasField("map_type"):
        key = dtypes.name_of(kind.map_type.key_type)
        return f"map from {key} to {type_name(kind.map_type.value_type)}"
    return dtypes.name_of(kind.tensor_type.elem_type)


def interface_differences(a: ModelProto, b: ModelProto, sizes: Mapping[str, int]) -> Iterator[str]:
    """Every way in which a caller of A, who keeps to `sizes`, could not call B just the same."""
    inputs_a, inputs_b = feedable(a), feedable(b)
    outputs_a, outputs_b = ({value.name: value for value in m.graph.output} for m in (a, b))
    for kind, old, new in (("input", inputs_a, inputs_b), ("output", outputs_a, outputs_b)):
        yield from (f"{kind} `{name}` is only in A" for name in old if name not in new)
        yield from (f"{kind} `{name}` is only in B" for name in new if name not in old)
        for name in old:
            if name in new and old[name].HasField("type") and new[name].HasField("type"):
                was, now = type_name(old[name].type), type_name(new[name].type)
                if was != now:
                    yield f"{kind} `{name}` is {was} in A and {now} in B"
    if outputs_a.keys() == outputs_b.keys() and list(outputs_a) != list(outputs_b):
        yield "the outputs are in a different order"
    lost_defaults = defaults(a) - defaults(b)
    for name in inputs_a:
        if name in inputs_b:
            before, after = dimensions(inputs_a[name]), dimensions(inputs_b[name])
            if not _accepts(after, before and [sizes.get(str(size), size) for size in before]):
                was, now = show_shape(before), show_shape(after)
                yield f"input `{name}` has shape {was} in A and {now} in B"
            if name in lost_defaults:
                yield f"input `{name}` has a default only in A"


def _accepts(new: list[Dimension] | None, old: list[Dimension] | None) -> bool:
    if new is None or old is None:
        return new is None
    return len(new) == len(old) and all(
        isinstance(now, str) or now == was for now, was in zip(new, old, strict=True)
    )


def show_shape(shape: list[Dimension] | None) -> str:
    return "unknown" if shape is None else f"[{', '.join(map(str, shape))}]"
