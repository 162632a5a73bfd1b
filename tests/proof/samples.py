"""Nodes of the operators that ONNX's own cases leave out.

Each is its inputs and its call. An input without a value is drawn, and `@` names an opset.
One called `parts` is the sequence of its rows.
"""

import re

import numpy as np
import onnx

STEP = "float s = 0.05, uint8 z = 120, float t = 0.11, uint8 u = 7"
WEIGHT = "int8[4, 3] w, float[3] sw, int8[3] zw"
HEADS = "float[2, 3, 4] q, float[2, 5, 4] k, float[2, 5, 6] v"
SKIP = "float[2, 3, 4] x, float[1, 3, 4] skip, float[4] g, float[4] b"
SAMPLES = [
    "bool[2, 3] x: y = Not(x)",
    "float[3] x: y = IsNaN(x)",
    "float[3] x: y = IsInf(x)",
    "float[4] x = -2.7 2.7 0.5 100: y = Cast<to = 3>(x)",
    "int32[3] x = -129 300 7: y = Cast<to = 3>(x)",
    "float[3] x = 0 -0.5 2, bool[1] like: y = CastLike(x, like)",
    "float[2] x: y = Optional(x)",
    ": y = SequenceEmpty()",
    "float[2] a, float[3] b: y = SequenceConstruct(a, b)",
    "float[3, 2] parts, int64 i = -1: y = SequenceAt(parts, i)",
    "float[3, 2] parts, int64 i = -2: y = SequenceErase(parts, i)",
    "float[3, 2] parts: y = SequenceLength(parts)",
    "float[3, 2] parts: y = ConcatFromSequence<axis = 1, new_axis = 1>(parts)",
    "float[2, 3, 4] x: y = GlobalLpPool<p = 3>(x)",
    "float[1, 2, 6, 6] x, float[1, 5] r = 0 0 0 4 4: y = MaxRoiPool<pooled_shape = [2, 3]>(x, r)",
    "float[2, 3] x, int64[1, 2] i = 1 0, float[1, 2] u: y = Scatter(x, i, u) @9",
    "float[1, 1, 2, 3] x, float[4] s = 1 1 2 1.5: y = Upsample(x, s) @9",
    "float[2, 3, 4] x, float[3, 4] g: y, inverse = SimplifiedLayerNormalization<axis = 1>(x, g)",
    "float[2, 3] x: y = com.microsoft.Gelu(x)",
    "float[2, 3] x: y = com.microsoft.QuickGelu(x)",
    "float[2, 3] x, float[3] b: y = com.microsoft.BiasGelu(x, b)",
    "float[2, 3] x, float[3] b: y = com.microsoft.FastGelu(x, b)",
    "float[2, 4, 3] a, float[5, 4] b:"
    " y = com.microsoft.FusedMatMul<alpha = 0.5, transA = 1, transB = 1>(a, b)",
    "float[3, 4] a, float[5, 4] b, float[5] c: y = com.microsoft.FusedGemm"
    '<transB = 1, beta = 2.0, activation = "LeakyRelu", activation_alpha = 0.3>(a, b, c)',
    "float[1, 2, 4, 4] x, float[3, 2, 2, 2] w, float[3] b, float[1, 3, 3, 3] z:"
    ' y = com.microsoft.FusedConv<activation = "Tanh">(x, w, b, z)',
    f"{SKIP}: y, , , total = com.microsoft.SkipLayerNormalization(x, skip, g, g, b)",
    f"{SKIP}: y, , , total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, g, b)",
    f"{HEADS}, float[1, 2, 3, 5] m:"
    " y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, , , m)",
    "float[2, 3, 4] x, float[4, 14] w, float[14] b, float[1, 1, 3, 3] m: y ="
    " com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(x, w, b, , , m)",
    "float[1, 3, 4] x, float[4, 12] w, float[12] b: y ="
    " com.microsoft.Attention<num_heads = 2, unidirectional = 1, scale = 0.3>(x, w, b)",
    "float[1, 2, 8] x, int64[1, 2] p = 2 0, float[3, 2] c, float[3, 2] s:"
    " y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, p, c, s)",
    "float[2, 16] a, uint8[3, 1, 8] b, float[3] s:"
    " y = com.microsoft.MatMulNBits<K = 16, N = 3, block_size = 16>(a, b, s)",
    f"uint8[2, 3] a, uint8[3] b, {STEP}: y = com.microsoft.QLinearAdd(a, s, z, b, s, u, t, u)",
    f"uint8[2, 3] a, uint8[3] b, {STEP}: y = com.microsoft.QLinearMul(a, s, z, b, s, z, t, z)",
    f"uint8[6] x, float r = 0.004, {STEP}: y = com.microsoft.QLinearSigmoid(x, s, z, r, u)",
    f"uint8[6] x, {STEP}: y = com.microsoft.QLinearLeakyRelu<alpha = 0.3>(x, s, z, t, z)",
    f"uint8[2, 3] x, float r = 0.004, {STEP}:"
    " y = com.microsoft.QLinearSoftmax<opset = 13>(x, s, z, r, u)",
    f"bool[3] c, uint8[2, 3] a, uint8[3] b, {STEP}:"
    " y = com.microsoft.QLinearWhere(c, a, s, z, b, t, u, t, z)",
    f"uint8[2] a, uint8[3] b, {STEP}:"
    " y = com.microsoft.QLinearConcat<axis = 0>(t, z, a, s, z, b, t, u)",
    f"uint8[1, 3, 2, 3] x, {STEP}: y = com.microsoft.QLinearGlobalAveragePool(x, s, z, t, z)",
    f"uint8[1, 2, 5] x, {STEP}:"
    " y = com.microsoft.QLinearAveragePool<kernel_shape = [3], pads = [1, 0]>(x, s, z, t, z)",
    f"uint8[2, 4] a, {WEIGHT}, int32[3] c, {STEP}: y = com.microsoft.QGemm(a, s, z, w, sw, zw, c)",
    f"uint8[4, 2] a, {WEIGHT}, float r = 9, {STEP}:"
    " y = com.microsoft.QGemm<transA = 1, alpha = 2.0>(a, s, z, w, sw, zw, , r, z)",
    f"uint8[2, 4] a, {WEIGHT}, float[3] b, {STEP}:"
    " y = com.microsoft.MatMulIntegerToFloat(a, w, s, sw, z, zw, b)",
    f"float[2, 4] a, {WEIGHT}, float[3] b:"
    " y = com.microsoft.DynamicQuantizeMatMul(a, w, sw, zw, b)",
    "float[3, 2, 4] x, float[2, 2, 4] skip, float[4] g:"
    " y, , , total = com.microsoft.SkipLayerNormalization(x, skip, g)",
]
_INPUT = re.compile(r"(\w+)(?:\[(.*?)\])? (\w+)(?: = ([^,]*))?")


def drawn(dtype, shape, random):
    if dtype.kind == "f":
        return random.normal(size=shape)
    # Some processors saturate a sum of two products of full bytes.
    return random.integers(*{"b": (0, 2), "i": (-60, 60), "u": (0, 256)}[dtype.kind], size=shape)


def sample_model(text, random):
    declared, call, opset = re.fullmatch(r"(.*): (.*?)(?: @(\d+))?", text).groups()
    node, inputs = onnx.parser.parse_node(call), {}
    for kind, sizes, name, numbers in _INPUT.findall(declared):
        dtype = np.dtype("float32" if kind == "float" else kind)
        shape = [int(size) for size in sizes.split(",") if size]
        array = np.float64(numbers.split()) if numbers else drawn(dtype, shape, random)
        if name in node.input:
            inputs[name] = np.reshape(array, shape).astype(dtype)
    infos = [
        onnx.helper.make_tensor_value_info(
            n, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
        )
        for n, a in inputs.items()
    ]
    if "parts" in inputs:
        infos[0] = onnx.helper.make_tensor_sequence_value_info(
            "parts", onnx.TensorProto.FLOAT, None
        )
        inputs["parts"] = list(inputs["parts"])
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    imports = [("", int(opset or 21)), ("com.microsoft", 1)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "sample", infos, outputs),
        opset_imports=[onnx.helper.make_opsetid(*pair) for pair in imports],
        ir_version=10,
    )
    return model, inputs
