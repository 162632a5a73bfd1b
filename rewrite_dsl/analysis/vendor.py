"""Inference for the `com.microsoft` operators that quantizers and exporters write.

Those that are like a standard operator in their shapes are listed with that operator.
"""

from __future__ import annotations

from rewrite_dsl.analysis import dims, dtypes
from rewrite_dsl.analysis.contracting import window_counts
from rewrite_dsl.analysis.facts import Facts, Site, Sizes, infers
from rewrite_dsl.analysis.operands import UnknownError, shape_of
from rewrite_dsl.analysis.reshaping import concatenated


@infers("ms.QLinearLeakyRelu ms.QLinearSigmoid ms.QLinearSoftmax ms.BiasAdd ms.BiasSoftmax")
@infers("ms.GroupNorm ms.MoE ms.QMoE ms.GatedRMSNorm")
def _same_shape(site: Site) -> Facts:
    return Facts(0, site.input().shape)


@infers("ms.SkipGroupNorm")
def _skip_group_norm(site: Site) -> list[Facts]:
    return [Facts(0, site.input().shape)] * 2


@infers("ms.QLinearAdd ms.QLinearMul")
def _binary(site: Site) -> Facts:
    return Facts(0, dims.broadcast([site.shape(0), site.shape(3)]))


@infers("ms.QLinearWhere")
def _where(site: Site) -> Facts:
    return Facts(0, dims.broadcast([site.shape(0), site.shape(1), site.shape(4)]))


@infers("ms.QLinearConcat")
def _concat(site: Site) -> Facts:
    return Facts(0, concatenated(site, [shape_of(value) for value in site.node.inputs[2::3]]))


@infers("ms.MatMulNBits ms.MatMulBnb4")
def _packed_product(site: Site) -> Facts:
    if site.operand("transB") == 0 or not site.shape():
        raise UnknownError("the weight is not laid out as usual")
    return Facts(0, (*site.shape()[:-1], site.operand("N")))


@infers("ms.QGemm")
def _gemm(site: Site) -> Facts:
    rows = site.shape(0)[1 if site.operand("transA") else 0]
    columns = site.shape(3)[0 if site.operand("transB") else 1]
    zero_point = site.optional_input(8)
    dtype = zero_point.dtype if zero_point else 0 if site.optional_input(7) else dtypes.FLOAT32
    return Facts(dtype, (rows, columns))


@infers("ms.GatherBlockQuantized")
def _gather(site: Site) -> Facts:
    shape = list(site.shape())
    (axis,) = site.axes("gather_axis", len(shape))
    if site.input().dtype == dtypes.UINT8:  # each byte packs several elements of the last axis
        shape[-1] *= 8 // site.operand("bits")
    elif not site.input().dtype:
        raise UnknownError("how the elements are packed is not known")
    return Facts(0, (*shape[:axis], *site.shape(1), *shape[axis + 1 :]))


@infers("ms.QLinearGlobalAveragePool ms.QLinearAveragePool ms.QLinearConv")
def _windowed(site: Site) -> Facts:
    batch, *rest = site.shape()
    is_last = site.operand("channels_last")
    channels, sizes = (rest[-1], rest[:-1]) if is_last else (rest[0], rest[1:])
    spatial: Sizes = [1] * len(sizes) if "Global" in site.node.op else window_counts(site, sizes)
    if "Conv" in site.node.op:
        channels = site.shape(3)[0]
    return Facts(0, (batch, *spatial, channels) if is_last else (batch, channels, *spatial))


@infers("ms.EmbedLayerNormalization ms.QEmbedLayerNormalization")
def _embedding(site: Site) -> list[Facts]:
    batch, length = site.shape()
    embedded = Facts(0, (batch, length, site.shape(2)[1]))
    return [embedded, Facts(0, (batch,)), embedded]


@infers("ms.DynamicQuantizeLSTM")
def _lstm(site: Site) -> list[Facts]:
    length, batch, _ = site.shape()
    state = (1 + (site.operand("direction") == "bidirectional"), batch, site.operand("hidden_size"))
    return [Facts(0, (length, *state)), Facts(0, state), Facts(0, state)]
