"""What is inferred of onnxruntime's own operators is what their kernels give."""

import re

import numpy as np
import onnx
import pytest

import rewrite_dsl
from rewrite_dsl.analysis.facts import INFERENCES
from rewrite_dsl.engine.api import analyse
from rewrite_dsl.graph.storage import open_model
from rewrite_dsl.operators.schemas import runtime_table
from tests.analysis.test_observed import check_facts
from tests.support import model_of, operators, session

CONSTANTS = """float s = {0.5}, float[1] k = {0.5}, uint8 z = {3}, int8 i = {1}, uint8[1] p = {1},
    int32[1] last = {4}, int32 total = {5}, int32[1] none = {1}, int32 two = {2}"""
QUERIES = "float[1,2,64] q"
QKV = f"{QUERIES}, float[1,2,32] a, float[1,2,32] b"
GROUPED = "y, c, d = GroupQueryAttention<num_heads=4, kv_num_heads=2"
QUANTIZED = f'{GROUPED}, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR", kv_cache_bit_width'
POOL = "y = QLinearAveragePool<kernel_shape=[3,2], strides=[2,3]"
CONV = "(x, s, z, w, s, z, s, z)"
CASES = [
    (f"{QKV}, float[1,2,3,16] e", f"{GROUPED}>(q, a, b, e, e, last, total)"),
    (f"{QKV}, float[1,2,9,16] e", f"{GROUPED}>(q, a, b, e, e, last, total)"),
    (QKV, f"{GROUPED}>(q, a, b, , , none, two)"),
    ("float[1,2,128] q, float[1,2,3,16] e", f"{GROUPED}>(q, , , e, e, last, total)"),
    (
        f"{QUERIES}, float[1,0,32] a, float[1,2,5,16] e",
        f"{GROUPED}>(q, a, a, e, e, last, total)",
    ),
    (f"{QKV}, int8[1,2,3,16] e", f"{QUANTIZED}=8>(q, a, b, e, e, last, total, , , , , , k, k)"),
    (f"{QKV}, uint8[1,2,3,8] e", f"{QUANTIZED}=4>(q, a, b, e, e, last, total, , , , , , k, k)"),
    (
        f"{QKV}, float[1,2,4,16] e",
        f"{GROUPED}, sliding_window_cache=1, local_window_size=3>(q, a, b, e, e, last, total)",
    ),
    (
        "float[2,3,8] q, float[2,5,8] a, float[2,5,4] b",
        "y, c, d = MultiHeadAttention<num_heads=2>(q, a, b)",
    ),
    ("float[2,3,8] q, float[2,2,5,4] a", "y, c, d = MultiHeadAttention<num_heads=2>(q, a, a)"),
    (
        "float[2,3,8] q, float[2,2,5,4] e",
        "y, c, d = MultiHeadAttention<num_heads=2>(q, q, q, , , , e, e)",
    ),
    (
        "float[2,3,8] q, float[2,2,5,4] a, float[2,2,6,4] e",
        "y, c, d = MultiHeadAttention<num_heads=2>(q, a, a, , , , e, e)",
    ),
    (
        "float[1,1,8] q, float[1,2,9,4] e, int32[1,1,9] beams",
        "y, c, d = MultiHeadAttention<num_heads=2>(q, q, q, , , , e, e, two, beams)",
    ),
    ("float[2,3,5] x, float[5,12] w, float[12] b", "y = Attention<num_heads=2>(x, w, b)"),
    (
        "float[2,3,5] x, float[5,14] w, float[14] b",
        "y = Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>(x, w, b)",
    ),
    (
        "uint8[2,3,5] x, uint8[5,12] w, float[12] b, float[2,2,2,4,2] e",
        "y, c = QAttention<num_heads=2>(x, w, b, s, s, , z, z, e)",
    ),
    ("float[2,3,8] x, int64[1] n, float[9,2] t", "y = RotaryEmbedding<num_heads=2>(x, n, t, t)"),
    ("float[2,2,3,4] x, int64[2,3] n, float[9,2] t", "y = RotaryEmbedding(x, n, t, t)"),
    ("float[2,3,4] x, float[3,4] r, float[4] g", "y, m, v, t = SkipLayerNormalization(x, r, g)"),
    (
        "float[2,3,4] x, float[1,3,4] r, float[4] g",
        "y, , , t = SkipSimplifiedLayerNormalization(x, r, g)",
    ),
    ("float[2,3,8] x, float[4] g", "y = GatedRMSNorm(x, g, x)"),
    (
        "int32[2,3] x, float[9,4] w, float[4] g, int32[1,3] n",
        "y, m, t = EmbedLayerNormalization(x, , w, w, , g, g, x, n)",
    ),
    (
        "int32[2,3] x, uint8[9,4] w, uint8[4] g",
        "y, m = QEmbedLayerNormalization(x, x, w, w, w, g, g, x, s, s, s, s, s, z, z, z, z, z)",
    ),
    ("float[2,3] x", "y = Gelu(x) c = QuickGelu(x)"),
    ("float[2,3] x, float[3] b", "y = BiasGelu(x, b) c = FastGelu(x, b)"),
    ("float[2,3,4] a, float[5,3] b", "y = FusedMatMul<transA=1, transB=1>(a, b)"),
    ("float[3] a, float[2,3,4] b", "y = FusedMatMul<transA=1>(a, b)"),
    ("float[2,4,3] a, float[3] b", "y = FusedMatMul<transB=1>(a, b)"),
    (
        "float[3,2,6,4] a, float[5,2,6,3] b",
        "y = FusedMatMul<transBatchA=1, transBatchB=1, transA=1, transB=1>(a, b)",
    ),
    ("float[2,3,4] a, float[3,5] b", "y = TransposeMatMul<transA=1>(a, b)"),
    ("float[3,4] a, float[5,3] b", 'y = FusedGemm<transA=1, transB=1, activation="Relu">(a, b)'),
    (
        "float[1,4,7,8] x, float[6,2,3,2] w",
        'y = FusedConv<activation="Relu", group=2, strides=[2,3], pads=[1,0,0,2]>(x, w)',
    ),
    ("int16[2,3] a, int16[3,4] b", "y = MatMulInteger16(a, b)"),
    ("uint8[2,1,3] a, uint8[3,4] b", "y = MatMulIntegerToFloat(a, b, s, s)"),
    ("float[3] a, uint8[2,3,4] b", "y = DynamicQuantizeMatMul(a, b, s)"),
    (
        "float[16] x, uint8[3,1,4] w, float[3] t",
        "y = MatMulNBits<K=16, N=3, bits=2, block_size=16>(x, w, t)",
    ),
    (
        "float[2,5,16] x, uint8[24] w, float[3] t",
        "y = MatMulBnb4<K=16, N=3, block_size=16, quant_type=1>(x, w, t)",
    ),
    ("uint8[3,2] a, uint8[4,3] b", "y = QGemm<transA=1, transB=1>(a, s, z, b, s, z)"),
    ("int8[2,3] a, int8[3,4] b", "y = QGemm(a, s, i, b, s, i, , s, i)"),
    *(
        (
            f"int64[2,3] x, uint8[5,{4 * bits}] w, float16[5,2] t",
            f"y = GatherBlockQuantized<block_size=16, bits={bits}>(w, x, t)",
        )
        for bits in (2, 4, 8)
    ),
    (
        "uint8[2,1] a, uint8[3] b",
        "y = QLinearAdd(a, s, z, b, s, z, s, z) c = QLinearMul(a, s, z, b, s, z, s, z)",
    ),
    ("bool[2,1,1] c, uint8[3,1] a, uint8[4] b", "y = QLinearWhere(c, a, s, z, b, s, z, s, z)"),
    ("int8[2,3] a, int8[2,4] b", "y = QLinearConcat<axis=-1>(s, i, a, s, i, b, s, i)"),
    ("uint8[2,3] x", "y = QLinearSigmoid(x, s, z, s, z) c = QLinearLeakyRelu(x, s, z, s, z)"),
    ("uint8[2,3,4] x", "y = QLinearSoftmax<axis=1, opset=11>(x, s, z, s, z)"),
    ("uint8[2,3,4,5] x", "y = QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)"),
    *(
        ("uint8[1,6,8,7] x", f"{POOL}{more}>(x, s, z, s, z)")
        for more in (
            "",
            ", channels_last=1, pads=[1,0,2,1]",
            ", ceil_mode=1, pads=[0,1,2,1]",
            ', auto_pad="SAME_LOWER"',
            ', auto_pad="VALID", ceil_mode=1',
        )
    ),
    ("uint8[1,2,7,8] x, uint8[5,2,3,2] w", f"y = QLinearConv<dilations=[2,1]>{CONV}"),
    (
        "uint8[1,7,8,2] x, uint8[5,2,3,2] w",
        f"y = QLinearConv<channels_last=1, strides=[2,3]>{CONV}",
    ),
    (
        "float[2,3] x",
        "y = QuantizeLinear(x, s, i) c = DequantizeLinear(y, s, i) d = QuantizeLinear(x, s)",
    ),
    (
        "float[4,5,3] x, uint8[2,3,12] w, uint8[2,3,12] r, float[2] t, uint8[2] n",
        'y, c, d = DynamicQuantizeLSTM<hidden_size=3, direction="bidirectional">'
        "(x, w, r, , , , , , t, n, t, n)",
    ),
    (
        "float[2,3,8] x, float[6,2] r, float[2,16,8] u, float[2,8,8] w",
        'y = MoE<k=1, activation_type="swiglu", swiglu_fusion=1>(x, r, u, , w)',
    ),
    (
        "float[2,3,8] x, float[6,2] r, uint8[2,16,4] u, float[2,16] t, "
        "uint8[2,8,4] w, float[2,8] n",
        'y = QMoE<k=1, activation_type="swiglu", swiglu_fusion=1>(x, r, u, t, , w, n)',
    ),
]


def vendor_model(inputs, nodes):
    model = model_of(f"({inputs}) => (float y) <{CONSTANTS}> {{ {nodes} }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    del model.graph.output[:]
    for node in model.graph.node:
        node.domain = "com.microsoft"
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    return model


def ones(info):
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return np.full([d.dim_value for d in tensor.shape.dim], info.name != "beams", dtype)


@pytest.mark.parametrize(("inputs", "nodes"), CASES)
def test_types_and_shapes_are_those_of_the_kernel(inputs, nodes):
    model = vendor_model(inputs, nodes)
    feed = {info.name: ones(info) for info in model.graph.input}
    names = [info.name for info in model.graph.output]
    results = dict(zip(names, session(model).run(None, feed), strict=True))
    assert check_facts(model, [results])


def test_each_operator_with_an_inference_and_a_kernel_has_a_case():
    tested = {f"com.microsoft.{op}" for _, nodes in CASES for op in re.findall(r"= (\w+)", nodes)}
    runnable = {op for op in INFERENCES if "microsoft" in op and op in runtime_table()["kernels"]}
    assert runnable <= tested


def test_a_compiled_partition_need_not_give_the_type_that_it_takes():
    text = """(int64[2] x) => (int64[2] y) { c = com.microsoft.EPContext(x) y = Cast<to=7>(c) }"""
    assert operators(rewrite_dsl.optimize(model_of(text)).model)["Cast"] == 1


@pytest.mark.parametrize("op", ["SimplifiedLayerNormalization", "LayerNormalization"])
def test_an_unlisted_norm_has_the_type_of_its_scale(op):
    model = model_of(f"(float16[2,4] x, float[4] g) => (float[2,4] y) {{ y = {op}(x, g) }}", 14)
    feed = {info.name: ones(info) for info in model.graph.input}
    assert session(model).run(None, feed)[0].dtype == np.float32
    assert analyse(open_model(model)).graph.main.outputs[0].dtype == onnx.TensorProto.FLOAT
