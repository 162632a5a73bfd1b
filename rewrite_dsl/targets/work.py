"""How much a node has to do, and the estimate of its cost that every target starts from.

All sizes are numbers here: see `typical.py`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from rewrite_dsl.graph.core import Node, Value
from rewrite_dsl.operators import dtypes, traits

# About one core of a server, in microseconds.
CALL, _BYTES_AT_ONCE, _PRODUCTS_AT_ONCE = 0.5, 50_000, 40_000
_STRETCHES_AT_ONCE = 280
_UNKNOWN_ELEMENTS = 1 << 14  # of a value whose rank is not known

_RENAMES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})  # copy nothing
_READS_A_PART = frozenset({"Gather", "GatherElements", "GatherND", "Slice"})


def estimate(node: Node, multiplications: int) -> float:
    if node.op in _RENAMES:
        return CALL / 2
    copying = traffic(node) / _BYTES_AT_ONCE + _stretches(node) / _STRETCHES_AT_ONCE
    return CALL + copying + multiplications / _PRODUCTS_AT_ONCE


def _stretches(node: Node) -> int:
    """The runs of adjoining elements that a Gather or Slice copies, one after another."""
    ends = (node.inputs[:1] + node.outputs) if node.op in ("Gather", "Slice") else ()
    shapes = [value.shape for value in ends if value and value.shape]
    if len(shapes) != 2:
        return 0
    whole, part = shapes
    pairs = zip(reversed(whole), reversed(part), strict=False)
    unpicked = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    # A Slice also takes its own axis in one go.
    return int(math.prod(part[: max(len(part) - unpicked - (node.op == "Slice"), 0)]))


def traffic(node: Node) -> int:
    """The bytes that the node reads and writes."""
    read = [] if node.op in traits.READS_SHAPE else node.inputs
    if node.op in _READS_A_PART:
        read = [*node.outputs, *read[1:]]
    bits = (_elements(v) * _bits(v) for v in (*read, *node.outputs) if v)
    return sum(count + 7 >> 3 for count in bits)


def products(node: Node) -> int:
    """The node's multiplications. Those inside an activation or a norm are not counted."""
    count = _COUNTS.get(node.op.removeprefix("com.microsoft."))
    try:
        return count(node) if count else 0
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # an unknown rank, or malformed
        return _elements(node.outputs[0]) * math.isqrt(_UNKNOWN_ELEMENTS)


def is_product(node: Node) -> bool:
    """Of matrices or windows, as in a convolution, an attention or a recurrent layer."""
    return node.op != "Mul" and node.op.removeprefix("com.microsoft.") in _COUNTS


def _bits(value: Value) -> int:
    return dtypes.bits(value.dtype) if value.dtype in dtypes.READABLE else 32


def _elements(value: Value | None) -> int:
    if value is None:
        return 0
    return _UNKNOWN_ELEMENTS if value.shape is None else math.prod(value.shape)


def _shape(node: Node, index: int) -> Sequence[int]:
    value = node.inputs[index]
    if value is None or value.shape is None:
        raise ValueError("the rank is not known")
    return value.shape


def _matrices(node: Node) -> int:
    left = _shape(node, 0)
    inner = left[-2 if node.attributes.get("transA") and len(left) > 1 else -1]
    return _elements(node.outputs[0]) * inner


def _windows(weight: int) -> Callable[[Node], int]:
    return lambda node: _elements(node.outputs[0]) * math.prod(_shape(node, weight)[1:])


def _einsum(node: Node) -> int:
    terms = str(node.attributes["equation"]).replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str | int, int] = {}  # by letter; the axes of a `...` count from its end
    for index, term in enumerate(terms):
        shape, (front, _, back) = _shape(node, index), term.partition("...")
        axes: list[str | int] = [*front, *range(len(shape) - len(front + back))[::-1], *back]
        for axis, size in zip(axes, shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 0))
    return math.prod(sizes.values()) * (len(terms) - 1)


def _attention(past: int) -> Callable[[Node], int]:
    """Each element of the queries meets every key, and each of the result every value."""

    def count(node: Node) -> int:
        cached = _shape(node, past)[-2] if any(node.inputs[past : past + 1]) else 0
        keys = _shape(node, 1)[-2] + cached
        return (_elements(node.inputs[0]) + _elements(node.outputs[0])) * keys

    return count


def _projected_attention(node: Node) -> int:
    x, w = _shape(node, 0), _shape(node, 1)
    return math.prod(x) * w[1] + 2 * _elements(node.outputs[0]) * x[1]


def _standard_or_projected(node: Node) -> int:
    return _projected_attention(node) if "." in node.op else _attention(4)(node)


def _recurrent(node: Node) -> int:
    """At each step, each sample meets both weights."""
    return math.prod(_shape(node, 0)[:2]) * (_elements(node.inputs[1]) + _elements(node.inputs[2]))


_MATRICES = """MatMul Gemm MatMulInteger QLinearMatMul FusedMatMul FusedGemm GemmFastGelu QGemm
    TransposeMatMul MatMulNBits MatMulIntegerToFloat DynamicQuantizeMatMul"""
_COUNTS: dict[str, Callable[[Node], int]] = {
    **dict.fromkeys(_MATRICES.split(), _matrices),
    **dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "FusedConv", "NhwcConv"), _windows(1)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    "QLinearConv": _windows(3),
    "ConvTranspose": lambda node: _elements(node.inputs[0]) * math.prod(_shape(node, 1)[1:]),
    "Einsum": _einsum,
    "Mul": lambda node: _elements(node.outputs[0]),
    "Attention": _standard_or_projected,
    "QAttention": _projected_attention,
    "MultiHeadAttention": _attention(6),
    "GroupQueryAttention": _attention(3),
}
