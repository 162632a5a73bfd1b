"""Inference for products, reductions, windows and attention."""

from __future__ import annotations

from collections.abc import Sequence

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim, Shape
from rewrite_dsl.analysis.facts import Facts, NodeView, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, shape_of, weight_of
from rewrite_dsl.operators import traits


def _product_shape(left: Shape, right: Shape) -> Shape:
    columns = right[-1:] if len(right) > 1 else ()
    return (*dims.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


@infers("MatMul MatMulInteger ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul")
@infers("ms.MatMulInteger16 ms.GemmFastGelu")
def _matmul(view: NodeView) -> Facts:
    return Facts(0, _product_shape(view.shape(0), view.shape(1)))


@infers("Gemm ms.FusedGemm ms.FusedMatMul ms.TransposeMatMul")
def _transposed_product(view: NodeView) -> Facts:
    shapes = []
    for index, side in enumerate("AB"):
        shape = view.shape(index)
        if view.operand(f"transBatch{side}") and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        if view.operand(f"trans{side}") and len(shape) > 1:
            shape = (*shape[:-2], shape[-1], shape[-2])
        shapes.append(shape)
    return Facts(0, _product_shape(*shapes))


@infers("Einsum")
def _einsum(view: NodeView) -> Facts:
    """ONNX's own inference takes a letter's first size, though it may be a 1 that broadcasts."""
    given, arrow, wanted = view.operand("equation").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batches = []
    for index, term in enumerate(given.split(",")):
        shape, (head, dots, tail) = view.shape(index), term.partition("...")
        end = len(shape) - len(tail) if dots else len(head)
        batches.append(shape[len(head) : end])
        for letter, size in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            sizes[letter] = dims.broadcast_sizes(sizes.get(letter, 1), size)
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in sizes if given.count(letter) == 1))
    head, dots, tail = wanted.partition("...")
    batch = dims.broadcast(batches)
    if batch and not dots:
        raise UnknownError("runtimes disagree on an ellipsis that the result leaves out")
    return Facts(
        0, (*(sizes[letter] for letter in head), *batch, *(sizes[letter] for letter in tail))
    )


def _reduced(view: NodeView, axes: list[int]) -> list[Dim]:
    keep = view.operand("keepdims")
    if keep not in (0, 1):
        raise UnknownError("runtimes disagree on a `keepdims` that is neither 0 nor 1")
    return [
        1 if i in axes else size for i, size in enumerate(view.shape()) if keep or i not in axes
    ]


@infers(" ".join(traits.REDUCTIONS))
def _reduce(view: NodeView) -> Facts:
    rank, elements = len(view.shape()), view.elements()
    axes = view.axes("axes", rank)
    if not axes and not view.operand("noop_with_empty_axes"):
        axes = list(range(rank))
    known = [element for element in elements or () if element is not None]
    if (
        view.node.op == "ReduceProd"
        and len(axes) == rank
        and elements
        and len(known) == len(elements)
    ):
        total = dims.product(known)
        fits = not isinstance(total, int) or abs(total) < 2**31
        return Facts(0, _reduced(view, axes), [total] if fits else None)
    return Facts(0, _reduced(view, axes))


@infers("ArgMax ArgMin")
def _arg_reduce(view: NodeView) -> Facts:
    return Facts(0, _reduced(view, [view.axis(len(view.shape()))]))


@infers("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(view: NodeView) -> Facts:
    shape = view.shape()
    return Facts(0, (*shape[:2], *[1] * (len(shape) - 2)))


@infers("QLinearMatMul")
def _quantized_matmul(view: NodeView) -> Facts:
    return Facts(0, _product_shape(view.shape(0), view.shape(3)))


@infers("Conv ConvInteger QLinearConv ms.FusedConv AveragePool LpPool MaxPool")
def _window(view: NodeView) -> list[Facts]:
    batch, channels, *sizes = view.shape()
    if "Conv" in view.node.op:
        channels = shape_of(weight_of(view.node))[0]
    return [Facts(0, (batch, channels, *window_counts(view, sizes)))] * 2


def window_counts(view: NodeView, sizes: Sequence[Dim]) -> Sizes:
    try:
        return [_window_count(view, size, axis) for axis, size in enumerate(sizes)]
    except UnknownError:
        return [None] * len(sizes)


def window_reach(view: NodeView, axis: int) -> int:
    return (view.integers("kernel_shape")[axis] - 1) * view.integers("dilations")[axis] + 1


def window_padding(view: NodeView, axis: int) -> tuple[int, int]:
    if view.operand("auto_pad") == "VALID":
        return 0, 0
    pads = view.integers("pads")
    return pads[axis], pads[len(pads) // 2 + axis]


def _window_count(view: NodeView, size: Dim, axis: int) -> Dim | None:
    stride, reach = view.integers("strides")[axis], window_reach(view, axis)
    ceil_mode = view.operand("ceil_mode")
    if view.operand("auto_pad").startswith("SAME"):
        # onnxruntime pads a dilated pool as if it were not dilated.
        plain = "Conv" in view.node.op or view.integers("dilations")[axis] == 1
        return dims.floor_divide(size + stride - 1, stride) if plain and not ceil_mode else None
    before, after = window_padding(view, axis)
    span = size + before + after - reach
    if isinstance(span, int) and span < 0:
        return None
    steps = dims.floor_divide(span + (stride - 1 if ceil_mode else 0), stride)
    if steps is None or (ceil_mode and not dims.at_most(steps * stride + 1, size + before)):
        return None  # whether a last window that starts in the padding counts varies
    if "Conv" not in view.node.op and stride > 1 and not dims.at_most(0, span):
        return None  # a pool rounds a negative span towards zero, where a convolution fails
    return steps + 1


@infers("ConvTranspose")
def _conv_transpose(view: NodeView) -> Facts:
    batch, _, *sizes = view.shape()
    spatial: Sizes = [None] * len(sizes)
    if view.operand("output_shape") is None and not view.operand("auto_pad").startswith("SAME"):
        strides, extra = view.integers("strides"), view.integers("output_padding")
        spatial = [
            strides[axis] * (size - 1)
            + extra[axis]
            + window_reach(view, axis)
            - sum(window_padding(view, axis))
            for axis, size in enumerate(sizes)
        ]
    return Facts(0, (batch, view.shape(1)[1] * view.operand("group"), *spatial))


def _with_heads(shape: Shape, heads: int | None) -> Sizes:
    """`[B, S, H * D]` as `[B, H, S, D]`; a shape that already has heads stays."""
    if len(shape) == 4:
        return shape
    batch, length, width = shape
    return batch, heads, length, dims.exact_quotient(width, heads or 0)


def _attend(view: NodeView, heads: tuple[int | None, int | None], past: int) -> list[Facts]:
    """The context and both caches, from Q, K and V at inputs 0 to 2 and the past keys at `past`."""
    batch, query_heads, length, _ = _with_heads(view.shape(0), heads[0])
    key, value = (_with_heads(view.shape(index), heads[1]) for index in (1, 2))
    depth = value[3]
    context: Sizes = (batch, query_heads, length, depth)
    if len(view.shape(0)) == 3:
        context = (batch, length, None if depth is None or not heads[0] else depth * heads[0])
    earlier = view.shape(past)[2] if view.optional_input(past) else 0
    caches = [(b, h, None if t is None else earlier + t, d) for b, h, t, d in (key, value)]
    return [Facts(0, context), *(Facts(view.input(1 + i).dtype, s) for i, s in enumerate(caches))]


@infers("Attention")
def _attention(view: NodeView) -> list[Facts]:
    return _attend(view, (view.operand("q_num_heads"), view.operand("kv_num_heads")), 4)


@infers("ms.MultiHeadAttention")
def _multi_head_attention(view: NodeView) -> list[Facts]:
    facts = _attend(view, (view.operand("num_heads"),) * 2, 6)
    return facts[:1] if view.optional_input(8) else facts


@infers("ms.Attention ms.QAttention")
def _packed_attention(view: NodeView) -> Facts:
    widths = view.operand("qkv_hidden_sizes")
    width = widths[2] if widths else dims.exact_quotient(view.shape(1)[1], 3)
    return Facts(0, (*view.shape()[:2], width))
