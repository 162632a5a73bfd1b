"""Inference for the `com.microsoft` operators that quantizers and exporters write.

Those that are like a standard operator in their shapes are listed with that operator.
"""

from __future__ import annotations

from rewrite_dsl.analysis import dims
from rewrite_dsl.analysis.facts import Facts, NodeView, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.analysis.shapes.contracting import window_counts
from rewrite_dsl.analysis.shapes.reshaping import concatenated
from rewrite_dsl.operators import dtypes


@infers("ms.SkipGroupNorm")
def _skip_group_norm(view: NodeView) -> list[Facts]:
    return [Facts(0, view.input().shape)] * 2


@infers("ms.QLinearAdd ms.QLinearMul")
def _binary(view: NodeView) -> Facts:
    return Facts(0, dims.broadcast([view.shape(0), view.shape(3)]))


@infers("ms.QLinearWhere")
def _where(view: NodeView) -> Facts:
    return Facts(0, dims.broadcast([view.shape(0), view.shape(1), view.shape(4)]))


@infers("ms.QLinearConcat")
def _concat(view: NodeView) -> Facts:
    return Facts(0, concatenated(view, [shape_of(value) for value in view.node.inputs[2::3]]))


@infers("ms.MatMulNBits ms.MatMulBnb4")
def _packed_product(view: NodeView) -> Facts:
    if view.operand("transB") == 0 or not view.shape():
        raise UnknownError("the weight is not laid out as usual")
    return Facts(0, (*view.shape()[:-1], view.operand("N")))


@infers("ms.QGemm")
def _gemm(view: NodeView) -> Facts:
    rows = view.shape(0)[1 if view.operand("transA") else 0]
    columns = view.shape(3)[0 if view.operand("transB") else 1]
    zero_point = view.optional_input(8)
    dtype = zero_point.dtype if zero_point else 0 if view.optional_input(7) else dtypes.FLOAT32
    return Facts(dtype, (rows, columns))


@infers("ms.GatherBlockQuantized")
def _gather(view: NodeView) -> Facts:
    shape = list(view.shape())
    (axis,) = view.axes("gather_axis", len(shape))
    if view.input().dtype == dtypes.UINT8:  # each byte packs several elements of the last axis
        shape[-1] *= 8 // view.operand("bits")
    elif not view.input().dtype:
        raise UnknownError("how the elements are packed is not known")
    return Facts(0, (*shape[:axis], *view.shape(1), *shape[axis + 1 :]))


@infers("ms.QLinearGlobalAveragePool ms.QLinearAveragePool ms.QLinearConv")
def _windowed(view: NodeView) -> Facts:
    batch, *rest = view.shape()
    is_last = view.operand("channels_last")
    channels, sizes = (rest[-1], rest[:-1]) if is_last else (rest[0], rest[1:])
    spatial: Sizes = [1] * len(sizes) if "Global" in view.node.op else window_counts(view, sizes)
    if "Conv" in view.node.op:
        channels = view.shape(3)[0]
    return Facts(0, (batch, *spatial, channels) if is_last else (batch, channels, *spatial))


@infers("ms.EmbedLayerNormalization ms.QEmbedLayerNormalization")
def _embedding(view: NodeView) -> list[Facts]:
    batch, length = view.shape()
    embedded = Facts(0, (batch, length, view.shape(2)[1]))
    return [embedded, Facts(0, (batch,)), embedded]


@infers("ms.GroupQueryAttention")
def _group_query_attention(view: NodeView) -> list[Facts]:
    batch, length, width = view.shape()
    heads, shared = view.operand("num_heads"), view.operand("kv_num_heads")
    is_packed = view.optional_input(1) is None  # K and V are behind Q
    depth = dims.exact_quotient(width, heads + 2 * shared if is_packed else heads)
    context = (batch, length, None if depth is None else depth * heads)
    # A cache has the type of the past one, and may pack two numbers into a byte. It may also be
    # the past one's buffer, or a window, so its length is not the sum.
    is_quantized = any(view.operand(f"{side}_quant_type") != "NONE" for side in "kv")
    cache = Facts(0, (batch, shared, None, None if is_quantized else depth))
    return [Facts(0, context if is_packed else view.shape()), cache, cache]


@infers("ms.DynamicQuantizeLSTM")
def _lstm(view: NodeView) -> list[Facts]:
    length, batch, _ = view.shape()
    state = (1 + (view.operand("direction") == "bidirectional"), batch, view.operand("hidden_size"))
    return [Facts(0, (length, *state)), Facts(0, state), Facts(0, state)]
