"""What nodes demand of their inputs' sizes: whenever such a node runs, these relations hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from rewrite_dsl.analysis import dims, named_sizes
from rewrite_dsl.analysis.dims import Dim
from rewrite_dsl.analysis.facts import NodeView
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.graph.core import Node, Scope
from rewrite_dsl.graph.regions import upstream
from rewrite_dsl.operators import schemas, traits


class Demand(NamedTuple):
    """`size` equals `other`; or, if it `may_stretch`, it is 1."""

    size: Dim
    other: Dim
    may_stretch: bool = False


def holds(wanted: Demand, given: Iterable[Demand]) -> bool:
    """Whether one demand follows from others."""
    return _follows(wanted, frozenset(given))


@lru_cache(maxsize=1024)  # every layer asks the same
def _follows(wanted: Demand, given: frozenset[Demand]) -> bool:
    stretches: list[tuple[Dim, Dim]] = []  # the first is 1, or equals the second
    for size, other, may_stretch in given:
        stretches.append((size, other))
        if not may_stretch:
            left, right = dims.cancelled(size, other)
            stretches += [(other, size), (left, right), (right, left)]

    parts = [(dims.broadcast_parts(low), dims.broadcast_parts(high)) for low, high in stretches]

    def stretches_to(size: Dim, goal: Dim) -> bool:
        reached, count = {1, *dims.broadcast_parts(goal)}, 0
        while count < (count := len(reached)):
            for low, high in parts:
                if reached.issuperset(high):
                    reached.update(low)
        return reached.issuperset(dims.broadcast_parts(size))

    size, other, may_stretch = wanted
    if may_stretch:
        return stretches_to(size, other)
    forms = (size, other), dims.cancelled(size, other)
    return any(stretches_to(left, right) and stretches_to(right, left) for left, right in forms)


def of_nodes(nodes: Iterable[Node], opset: int) -> list[Demand]:
    found: list[Demand] = []
    for node in nodes:
        if node.op in _DEMANDS:
            # A replacement may be built with an operator of a later opset, to ask for that opset.
            schema = schemas.schema_at(node.op, opset) or schemas.versions(node.op)[0]
            # A node that is malformed, or whose shapes are unknown, shows nothing more.
            with suppress(UnknownError, LookupError, ValueError, TypeError):
                found += _DEMANDS[node.op](NodeView(node, schema))
    return [demand for demand in found if demand.size != demand.other]


def without_stretching(nodes: Iterable[Node]) -> Iterator[Demand]:
    """What the nodes' broadcasts would demand if they could not stretch a free size of 1."""
    for node in nodes:
        matrix = 2 if node.op == "MatMul" else 0
        if not (matrix or node.op == "Expand" or node.op in traits.BROADCASTS):
            continue
        result = node.outputs[0].shape if node.outputs[0] else None
        shapes = [value.shape for value in node.inputs if value]
        if node.op == "Expand":
            shapes[1:] = [value.elements for value in node.inputs[1:] if value]
        for shape in shapes:
            if shape == result or not shape:
                continue
            pairs = list(zip(reversed(shape), reversed(result or ()), strict=False))[matrix:]
            yield from (Demand(size, full) for size, full in pairs if size not in (None, 1, full))


def equal_in_every_run(scope: Scope) -> Iterator[tuple[Dim, Dim]]:
    """By the demands of the nodes that the scope's outputs need. A branch may never run."""
    nodes = sorted(upstream(scope.outputs), key=lambda node: node.order)
    for node in nodes:
        for size, other, may_stretch in (
            of_nodes([node], scope.opset) if node.op in _DEMANDS else ()
        ):
            if isinstance(size, int) or isinstance(other, int):
                number, free = (size, other) if isinstance(size, int) else (other, size)
                assert isinstance(number, int)
                yield from named_sizes.equal_if_usual(free, number, or_one=may_stretch)
            elif not may_stretch and is_always_checked(node):
                yield dims.cancelled(size, other)
    for size, result, _ in without_stretching(nodes):
        if isinstance(result, int):
            yield from named_sizes.equal_if_usual(size, result, or_one=True)


def is_always_checked(node: Node) -> bool:
    """onnxruntime's Concat passes over an empty input, and callers give it dummy caches."""
    if node.op != "Concat":
        return True
    axis = node.attributes.get("axis")
    shapes = [value.shape if value else None for value in node.inputs]
    return isinstance(axis, int) and all(
        shape and -len(shape) <= axis < len(shape) and dims.at_most(1, shape[axis])
        for shape in shapes
    )


def _product(view: NodeView) -> Iterator[Demand]:
    left, right = view.shape(0), view.shape(1)
    is_gemm = view.node.op == "Gemm"
    turned = [is_gemm and view.operand(flag) for flag in ("transA", "transB")]
    yield Demand(left[0 if turned[0] else -1], right[-1 if turned[1] or len(right) == 1 else -2])


def _concat(view: NodeView) -> Iterator[Demand]:
    shapes = [shape for value in view.node.inputs if 0 not in (shape := shape_of(value))]
    axis = view.axis(len(view.shape()))
    for shape in shapes[1:]:
        pairs = enumerate(zip(shape, shapes[0], strict=True))
        yield from (Demand(*pair) for index, pair in pairs if index != axis)


def _attention(view: NodeView) -> Iterator[Demand]:
    """The heads are axis 1 or a part of the last, so the length is always the last axis but one."""
    mask, past = traits.MASK_INPUT[view.node.op], 4 if view.node.op == "Attention" else 6
    query, key, value = view.shape(0), view.shape(1), view.shape(2)
    if max(map(len, (query, key, value))) > 4:  # packed together
        return
    parts = [(key, value)]
    if view.optional_input(past):
        parts.append((view.shape(past), view.shape(past + 1)))
    for keys, values in parts:
        yield from (Demand(keys[0], query[0]), Demand(values[0], query[0]))
        yield Demand(values[-2], keys[-2])
    length = dims.total(keys[-2] for keys, _ in parts)
    yield Demand(dims.total(values[-2] for _, values in parts), length)
    # With the real lengths given apart, the mask may be shorter than the keys.
    if view.optional_input(mask) and not any(view.node.inputs[past + 2 :]):
        yield from _mask(view.shape(mask), query, length)


def _packed_attention(view: NodeView) -> Iterator[Demand]:
    if view.optional_input(5) and not view.optional_input(4):
        yield from _mask(view.shape(5), view.shape(0), view.shape(0)[-2])


def _mask(mask: dims.Shape, query: dims.Shape, keys: Dim) -> Iterator[Demand]:
    if len(mask) == 4:
        yield Demand(mask[0], query[0], may_stretch=True)
        # ONNX lets a mask stretch here too, and onnxruntime does not.
        yield from (
            Demand(*pair) for pair in ((mask[2], query[-2]), (mask[3], keys)) if pair[0] != 1
        )


def _rotary(view: NodeView) -> Iterator[Demand]:
    """It takes a row for each position of each sequence, or the number of such a row."""
    data, is_standard = view.shape(), view.node.op == "RotaryEmbedding"
    places = (1,) if not is_standard else (3,) if view.optional_input(3) else (1, 2)
    for rows in map(view.shape, places):
        if len(rows) > 1:
            yield from (Demand(rows[0], data[0]), Demand(rows[1], data[-2]))


def _skip_norm(view: NodeView) -> Iterator[Demand]:
    """It gives the batch of its first input, and never checks that of the second."""
    yield Demand(view.shape(1)[-2], view.shape(0)[-2])


# Kernels that refuse sizes which the nodes that they stand for would stretch.
FUSED_KERNELS: dict[str, Callable[[NodeView], Iterator[Demand]]] = {
    "Attention": _attention,
    "com.microsoft.MultiHeadAttention": _attention,
    "com.microsoft.Attention": _packed_attention,
    "RotaryEmbedding": _rotary,
    "com.microsoft.RotaryEmbedding": _rotary,
    "com.microsoft.SkipLayerNormalization": _skip_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm,
}
_DEMANDS = {"MatMul": _product, "Gemm": _product, "Concat": _concat, **FUSED_KERNELS}
