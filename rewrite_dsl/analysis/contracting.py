"""Inference for products, reductions, windows and attention."""

from __future__ import annotations

from collections.abc import Sequence

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.dims import Dim, Shape
from rewrite_dsl.analysis.facts import Facts, Site, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, shape_of, weight_of


def _product_shape(left: Shape, right: Shape) -> Shape:
    columns = right[-1:] if len(right) > 1 else ()
    return (*dims.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


@infers("MatMul MatMulInteger ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul")
@infers("ms.MatMulInteger16 ms.GemmFastGelu")
def _matmul(site: Site) -> Facts:
    return Facts(0, _product_shape(site.shape(0), site.shape(1)))


@infers("Gemm ms.FusedGemm ms.FusedMatMul ms.TransposeMatMul")
def _transposed_product(site: Site) -> Facts:
    shapes = []
    for index, side in enumerate("AB"):
        shape = site.shape(index)
        if site.operand(f"transBatch{side}") and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        if site.operand(f"trans{side}") and len(shape) > 1:
            shape = (*shape[:-2], shape[-1], shape[-2])
        shapes.append(shape)
    return Facts(0, _product_shape(*shapes))


def _reduced(site: Site, axes: list[int]) -> list[Dim]:
    keep = site.operand("keepdims")
    return [
        1 if i in axes else size for i, size in enumerate(site.shape()) if keep or i not in axes
    ]


@infers("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
@infers("ReduceProd ReduceSum ReduceSumSquare")
def _reduce(site: Site) -> Facts:
    rank, elements = len(site.shape()), site.elements()
    axes = site.axes("axes", rank)
    if not axes and not site.operand("noop_with_empty_axes"):
        axes = list(range(rank))
    known = [element for element in elements or () if element is not None]
    if (
        site.node.op == "ReduceProd"
        and len(axes) == rank
        and elements
        and len(known) == len(elements)
    ):
        total = dims.product(known)
        fits = not isinstance(total, int) or abs(total) < 2**31
        return Facts(0, _reduced(site, axes), [total] if fits else None)
    return Facts(0, _reduced(site, axes))


@infers("ArgMax ArgMin")
def _arg_reduce(site: Site) -> Facts:
    return Facts(0, _reduced(site, [site.axis(len(site.shape()))]))


@infers("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(site: Site) -> Facts:
    shape = site.shape()
    return Facts(0, (*shape[:2], *[1] * (len(shape) - 2)))


@infers("QLinearMatMul")
def _quantized_matmul(site: Site) -> Facts:
    return Facts(0, _product_shape(site.shape(0), site.shape(3)))


@infers("Conv ConvInteger QLinearConv ms.FusedConv AveragePool LpPool MaxPool")
def _window(site: Site) -> list[Facts]:
    batch, channels, *sizes = site.shape()
    if "Conv" in site.node.op:
        channels = shape_of(weight_of(site.node))[0]
    return [Facts(0, (batch, channels, *window_counts(site, sizes)))] * 2


def window_counts(site: Site, sizes: Sequence[Dim]) -> Sizes:
    try:
        return [_window_count(site, size, axis) for axis, size in enumerate(sizes)]
    except UnknownError:
        return [None] * len(sizes)


def _reach(site: Site, axis: int) -> int:
    return (site.integers("kernel_shape")[axis] - 1) * site.integers("dilations")[axis] + 1


def _padding(site: Site, axis: int) -> tuple[int, int]:
    if site.operand("auto_pad") == "VALID":
        return 0, 0
    pads = site.integers("pads")
    return pads[axis], pads[len(pads) // 2 + axis]


def _window_count(site: Site, size: Dim, axis: int) -> Dim | None:
    stride, reach = site.integers("strides")[axis], _reach(site, axis)
    ceil_mode = site.operand("ceil_mode")
    if site.operand("auto_pad").startswith("SAME"):
        # onnxruntime pads a dilated pool as if it were not dilated.
        plain = "Conv" in site.node.op or site.integers("dilations")[axis] == 1
        return dims.floor_divide(size + stride - 1, stride) if plain and not ceil_mode else None
    before, after = _padding(site, axis)
    span = size + before + after - reach
    if isinstance(span, int) and span < 0:
        return None
    steps = dims.floor_divide(span + (stride - 1 if ceil_mode else 0), stride)
    if steps is None or (ceil_mode and not dims.at_most(steps * stride + 1, size + before)):
        return None  # whether a last window that starts in the padding counts varies
    if "Conv" not in site.node.op and stride > 1 and not dims.at_most(0, span):
        return None  # a pool rounds a negative span towards zero, where a convolution fails
    return steps + 1


@infers("ConvTranspose")
def _conv_transpose(site: Site) -> Facts:
    batch, _, *sizes = site.shape()
    spatial: Sizes = [None] * len(sizes)
    if site.operand("output_shape") is None and not site.operand("auto_pad").startswith("SAME"):
        strides, extra = site.integers("strides"), site.integers("output_padding")
        spatial = [
            strides[axis] * (size - 1)
            + extra[axis]
            + _reach(site, axis)
            - sum(_padding(site, axis))
            for axis, size in enumerate(sizes)
        ]
    return Facts(0, (batch, site.shape(1)[1] * site.operand("group"), *spatial))


def _with_heads(shape: Shape, heads: int | None) -> Sizes:
    """`[B, S, H * D]` as `[B, H, S, D]`; a shape that already has heads stays."""
    if len(shape) == 4:
        return shape
    batch, length, width = shape
    return batch, heads, length, dims.exact_quotient(width, heads or 0)


def _attend(site: Site, heads: tuple[int | None, int | None], past: int) -> list[Facts]:
    """The context and both caches, from Q, K and V at inputs 0 to 2 and the past keys at `past`."""
    batch, query_heads, length, _ = _with_heads(site.shape(0), heads[0])
    key, value = (_with_heads(site.shape(index), heads[1]) for index in (1, 2))
    depth = value[3]
    context: Sizes = (batch, query_heads, length, depth)
    if len(site.shape(0)) == 3:
        context = (batch, length, None if depth is None or not heads[0] else depth * heads[0])
    earlier = site.shape(past)[2] if site.optional_input(past) else 0
    caches = [(b, h, None if t is None else earlier + t, d) for b, h, t, d in (key, value)]
    return [Facts(0, context), *(Facts(site.input(1 + i).dtype, s) for i, s in enumerate(caches))]


@infers("Attention")
def _attention(site: Site) -> list[Facts]:
    return _attend(site, (site.operand("q_num_heads"), site.operand("kv_num_heads")), 4)


@infers("ms.MultiHeadAttention")
def _multi_head_attention(site: Site) -> list[Facts]:
    facts = _attend(site, (site.operand("num_heads"),) * 2, 6)
    return facts[:1] if site.optional_input(8) else facts


@infers("ms.GroupQueryAttention")
def _group_query_attention(site: Site) -> list[Facts]:
    heads = site.operand("num_heads"), site.operand("kv_num_heads")
    if site.optional_input(1) is None:  # K and V are packed behind Q
        batch, length, width = site.shape()
        depth = dims.exact_quotient(width, heads[0] + 2 * heads[1])
        return [Facts(0, (batch, length, None if depth is None else depth * heads[0]))]
    # Its caches may share a buffer with the past, so their length is not the sum.
    context, *caches = _attend(site, heads, 3)
    return [context, *(Facts(c.dtype, (*c.shape[:2], None, c.shape[3])) for c in caches if c.shape)]


@infers("ms.Attention ms.QAttention")
def _packed_attention(site: Site) -> Facts:
    widths = site.operand("qkv_hidden_sizes")
    width = widths[2] if widths else dims.exact_quotient(site.shape(1)[1], 3)
    return Facts(0, (*site.shape()[:2], width))
