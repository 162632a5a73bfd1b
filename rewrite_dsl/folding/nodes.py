"""Computing a node whose inputs are all constant."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, numpy_helper

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError, given
from rewrite_dsl.folding import layers, ml, quantizing, resizing
from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.graph.index import Graph
from rewrite_dsl.operators import dtypes, kernels, traits
from rewrite_dsl.operators.attributes import AttributeReference
from rewrite_dsl.operators.registry import Registry, names_in
from rewrite_dsl.operators.schemas import schema_at

Array = NDArray[Any]

_MOST_STEPS = 4096
# The weights of the cosines of 0, 1 and 2 times the angle.
_WINDOWS: dict[str, tuple[float, ...]] = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (25 / 46, -21 / 46),
    "HannWindow": (0.5, -0.5),
}


def is_random(node: Node) -> bool:
    if node.op == "Dropout":
        mode = node.inputs[2] if len(node.inputs) > 2 else None
        return mode is not None and mode.elements != (0,)
    return node.op in traits.RANDOM


def size_in_bytes(value: Value | None) -> int | None:
    if value is None:
        return 0
    if value.shape is None or not dims.is_static(value.shape) or value.dtype not in dtypes.READABLE:
        return None
    return (int(math.prod(value.shape)) * dtypes.bits(value.dtype) + 7) // 8


def can_fold(node: Node, *, quantizers: bool = False) -> bool:
    """Whether `fold` is worth trying. The size of each output is then known."""
    is_quantizer = quantizers and node.op in quantizing.BY_NUMPY
    return (
        (node.op in FOLDED or is_quantizer)
        and all(not v or (v.is_constant and v.dtype in dtypes.READABLE) for v in node.inputs)
        and all(value and size_in_bytes(value) is not None for value in node.outputs)
        and not any(isinstance(value, AttributeReference) for value in node.attributes.values())
        and (node.op in _FOLDED_NARROW or is_quantizer or not _is_narrow(node))
    )


def _is_narrow(node: Node) -> bool:
    return any(value and value.dtype in dtypes.NARROW for value in (*node.inputs, *node.outputs))


def fold(node: Node, opset: int, graph: Graph, *, quantizers: bool = False) -> list[Array] | None:
    """The node's outputs, if they are certain. A model's own quantizers are for its runtime."""
    schema = schema_at(node.op, opset)
    if schema is None or not can_fold(node, quantizers=quantizers):
        return None
    is_wide = any(value and value.dtype == dtypes.FLOAT64 for value in node.outputs)
    if is_wide and schema.has_function and not kernels.runs(node, opset):
        return None  # the constants in a definition, such as HardSwish's 1/6, are float32
    arrays = [graph.read(value) if value else None for value in node.inputs]
    try:
        with np.errstate(all="ignore"):
            compute = _move_bits if node.op in traits.MOVES_DATA and _is_narrow(node) else _compute
            results = compute(NodeView(node, schema), opset, arrays)
            pairs = list(zip(node.outputs, results, strict=True))
            if all(value and value.shape == array.shape for value, array in pairs):
                typed = [a.astype(dtypes.to_numpy(v.dtype), copy=False) for v, a in pairs if v]
                return typed if _is_agreed(node.op, [*arrays, *typed]) else None
    except Exception:  # whatever cannot be computed here is left for the runtime to judge
        return None
    return None


def _compute(view: NodeView, opset: int, arrays: list[Array | None]) -> list[Array]:
    if view.node.op not in BY_NUMPY:
        return _by_reference(view, opset, arrays)
    results = BY_NUMPY[view.node.op](view, *arrays)
    return [np.asarray(part) for part in (results if isinstance(results, list) else [results])]


def _move_bits(view: NodeView, opset: int, arrays: list[Array | None]) -> list[Array]:
    """Narrow elements are moved as the bytes that hold them, which NumPy cannot misread."""
    output = view.node.outputs[0]
    assert output is not None
    if output.dtype == dtypes.EXPONENT_ONLY and view.node.op in ("Pad", "Trilu"):
        raise UnknownError("the type has no zero to fill with")
    narrow = dtypes.to_numpy(output.dtype)
    raw = [a.view(np.uint8) if a is not None and a.dtype == narrow else a for a in arrays]
    return [result.view(narrow) for result in _compute(view, opset, raw)]


def _is_agreed(op: str, arrays: list[Array | None]) -> bool:
    if op in traits.FIXED_BY_IEEE:
        return True
    present = [array for array in arrays if array is not None]
    if op in ("Max", "Min"):  # an infinity is ordered like any number
        return not any(np.isnan(array).any() for array in present)
    return all(np.isfinite(array).all() for array in present)


def _by_reference(view: NodeView, opset: int, arrays: list[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    node = view.node
    attributes = list(node.proto.attribute)
    if node.op in traits.FLATTENING and opset < traits.FLATTENING_UNTIL:
        assert arrays[0] is not None
        kept = arrays[0].shape[: view.axis(arrays[0].ndim)]
        arrays, attributes, opset = [arrays[0].reshape(*kept, -1)], [], traits.FLATTENING_UNTIL
    is_integral = view.input().dtype not in dtypes.FLOATING
    if any(a is not None and a.size == 0 for a in arrays) or (
        is_integral and node.op in traits.ROUNDS_INTEGERS
    ):
        raise UnknownError("runtimes disagree")
    if node.op in _AVOIDED and _AVOIDED[node.op](view):
        raise UnknownError("the reference is slow here, or differs from onnxruntime")
    if node.op == "Mod" and not np.all(arrays[1]):
        raise UnknownError("the divisor is zero")
    if (
        is_integral
        and node.op in traits.SATURATES_INTEGERS
        and not _stays_exact(node.op, arrays[0])
    ):
        raise UnknownError("the result may overflow")
    proto = NodeProto(op_type=node.op, attribute=attributes)
    proto.input[:] = ["" if array is None else f"in{i}" for i, array in enumerate(arrays)]
    proto.output[:] = [f"out{i}" for i in range(len(node.outputs))]
    feeds = {n: _widened(a) for n, a in zip(proto.input, arrays, strict=True) if a is not None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results: Any = ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)
    if node.op in traits.FLATTENING:
        return [np.reshape(results[0], _result_shape(view))]
    return [np.asarray(result) for result in results]


def _is_long(view: NodeView) -> bool:
    """For a reference that takes a step in Python for each element."""
    shapes = _result_shape(view), view.shape()
    return not all(dims.at_most(dims.product(shape), _MOST_STEPS) for shape in shapes)


_AVOIDED: dict[str, Callable[[NodeView], Any]] = {
    "AffineGrid": lambda view: view.input().dtype == dtypes.FLOAT64 or 1 in _result_shape(view)[1:],
    "Col2Im": _is_long,
    "DFT": lambda view: (
        (view.operand("inverse") and view.operand("onesided"))
        or (given(view.node, view.schema, "axis") is None and len(view.shape()) != 3)
    ),
    "GridSample": lambda view: (
        view.input().dtype != dtypes.FLOAT32 or view.operand("mode") != "linear" or _is_long(view)
    ),
}


def _stays_exact(op: str, array: Array | None) -> bool:
    """Whether the reduction would be exact even over all axes."""
    assert array is not None
    sizes = np.abs(array.astype(np.float64))
    sizes = sizes**2 if op == "ReduceSumSquare" else sizes
    most = np.maximum(sizes, 1).prod() if op == "ReduceProd" else sizes.sum()
    return bool(most <= min(2**53, np.iinfo(array.dtype).max))


def _widened(array: Array) -> Array:
    """Half precision is computed in float32 and rounded once, as onnxruntime does."""
    is_half = array.dtype.itemsize == 2 and dtypes.from_numpy(array.dtype) in dtypes.FLOATING
    return array.astype(np.float32) if is_half else array


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _view, *arrays: function(*map(_widened, arrays))


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _view, *arrays: functools.reduce(function, map(_widened, arrays))


def _divide(view: NodeView, left: Array, right: Array) -> Any:
    if view.input().dtype in dtypes.FLOATING:
        return _widened(left) / _widened(right)
    if not right.all():
        raise UnknownError("the divisor is zero")
    return (left - np.fmod(left, right)) // right


def _power(view: NodeView, base: Array, exponent: Array) -> Any:
    result = np.power(base.astype(np.float64), exponent.astype(np.float64))
    if view.input().dtype not in dtypes.FLOATING and not np.all(np.abs(result) < 2**31):
        raise UnknownError("the power may overflow")
    return result


def _cast(view: NodeView, array: Array, _like: Array | None = None) -> Array:
    output = view.node.outputs[0]
    assert output is not None
    source = view.input().dtype
    if source == output.dtype and source not in dtypes.NARROW_FLOATING:
        return array
    if output.dtype in dtypes.NARROW:
        return _cast_to_narrow(view, dtypes.widened(array), output.dtype)
    if source in dtypes.NARROW_FLOATING:
        array, source = dtypes.widened(array), dtypes.FLOAT32
        if output.dtype == dtypes.BOOL and np.signbit(array[array == 0]).any():
            raise UnknownError("onnxruntime takes this -0 for true")
    elif source in dtypes.NARROW_INTEGER:
        array = array.astype(np.int8)
    if source in dtypes.FLOATING and output.dtype in dtypes.INTEGER:
        low, high = dtypes.finite_range(output.dtype)
        wide = array.astype(np.float64)
        if not np.all((wide > low - 1) & (wide < high + 1)):
            raise UnknownError("the cast is out of range")
    return array.astype(dtypes.to_numpy(output.dtype), copy=False)


def _cast_to_narrow(view: NodeView, array: Array, dtype: int) -> Array:
    """Runtimes differ on NaN and infinity, on wrapping, and on how all but float8 round."""
    low, high = dtypes.finite_range(dtype)
    single = array.astype(np.float32)
    # A wider number is rounded twice by some, and once by others.
    if not (np.isfinite(single).all() and np.array_equal(single.astype(array.dtype), array)):
        raise UnknownError("the cast is not of finite float32 numbers")
    rounds = dtypes.bits(dtype) == 8 and dtype != dtypes.EXPONENT_ONLY
    if rounds and view.operand("saturate"):
        single = np.clip(single, np.float32(low), np.float32(high))
    if not np.all((single >= low) & (single <= high)):
        raise UnknownError("the cast is out of range")
    result = np.asarray(single).astype(dtypes.to_numpy(dtype))
    if not rounds and not np.array_equal(result.astype(np.float32), single):
        raise UnknownError("the cast rounds")
    return result


def _result_shape(view: NodeView) -> tuple[int, ...]:
    output = view.node.outputs[0]
    assert output is not None
    assert output.shape is not None
    return output.shape


def _reshape(view: NodeView, array: Array, *_: Any) -> Array:
    return array.reshape(_result_shape(view))


def _slice(view: NodeView, array: Array, *_: Any) -> Array:
    picks = [slice(None)] * array.ndim
    bounds = (view.integers(name) for name in ("axes", "starts", "ends", "steps"))
    for axis, start, end, step in zip(*bounds, strict=True):
        picks[axis] = slice(start, end, step)
    return array[tuple(picks)]


def _fill(view: NodeView, _shape: Array) -> Array:
    fill = view.operand("value")
    return np.full(_result_shape(view), numpy_helper.to_array(fill).ravel()[0] if fill else 0)


def _split(view: NodeView, array: Array, *_: Any) -> list[Array]:
    return np.split(array, np.cumsum(view.integers("split"))[:-1], view.operand("axis"))


def _range(view: NodeView, start: Array, _limit: Array, delta: Array) -> Any:
    """Each element is the one before plus `delta`, which in floats is not a multiple of it."""
    steps = np.full(_result_shape(view), delta)
    steps[:1] = start
    return np.add.accumulate(steps, dtype=steps.dtype)


def _window(view: NodeView, size: Array) -> Any:
    if view.operand("output_datatype") != dtypes.FLOAT32:
        raise UnknownError("onnxruntime's weights are float32")
    angles = 2 * np.pi * np.arange(size.item()) / (size.item() - 1 + view.operand("periodic"))
    weights = _WINDOWS[view.node.op]
    if "alpha" in view.schema.attributes:  # from opset 29
        weights = (view.operand("alpha"), -view.operand("beta"))
    return sum(weight * np.cos(k * angles) for k, weight in enumerate(weights))


def _top(view: NodeView, array: Array, *_: Any) -> list[Array]:
    """Of equal elements, the earlier comes first."""
    axis, (count,) = view.axis(array.ndim), view.integers("K" if view.optional_input(1) else "k")
    if view.operand("sorted") == 0 and count > 1:
        raise UnknownError("the order is left to the runtime")
    ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
    order = np.argsort(-ranks if view.operand("largest") else ranks, axis, kind="stable")
    indices = order.take(range(count), axis)
    return [np.take_along_axis(array, indices, axis), indices]


_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Exp": np.exp,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
_FOLDED_LEFT = {
    "Add": np.add,
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "MatMul": np.matmul,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Sum": np.add,
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": lambda view, *arrays: np.concatenate(arrays, view.operand("axis")),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Expand": lambda view, array, _: np.broadcast_to(array, _result_shape(view)).copy(),
    "Gather": lambda view, array, indices: array.take(indices, view.operand("axis")),
    "OptionalHasElement": lambda _, array=None: array is not None,
    "Pow": _power,
    "Range": _range,
    "Shape": lambda view, array: np.array(array.shape[view.operand("start") : view.operand("end")]),
    "Size": lambda _, array: array.size,
    "Slice": _slice,
    "Split": _split,
    "TopK": _top,
    "Transpose": lambda view, array: array.transpose(view.integers("perm")),
    "Where": lambda _, *arrays: np.where(*arrays),
}
BY_NUMPY: Registry[str, Callable[..., Any]] = Registry(
    [
        *((op, _elementwise(function)) for op, function in _UNARY.items()),
        *((op, _variadic(function)) for op, function in _FOLDED_LEFT.items()),
        *((op, _reshape) for op in names_in("Flatten Identity Reshape Squeeze Unsqueeze")),
        *((op, resizing.resize) for op in traits.RESIZES),
        *((op, _window) for op in _WINDOWS),
        *layers.BY_NUMPY.items(),
        *ml.BY_NUMPY.items(),
        *quantizing.BY_NUMPY.items(),
        *_OTHERS.items(),
    ]
)
# The others are left to the runtime, which folds them when it loads the model.
FOLDED = traits.AS_REFERENCE | (BY_NUMPY.keys() - quantizing.BY_NUMPY.keys())
_FOLDED_NARROW = traits.MOVES_DATA | traits.READS_SHAPE | traits.CASTS
